//! The mouse, the keyboard and the layout.

use std::fs;

use tempfile::NamedTempFile;

use crate::support::browser::{Browser, Engine};
use crate::support::command::trace;
use crate::support::truth;
use crate::{
    COMMENT, MARKUP, NAMES, ORDERS, browse, grouped, in_each_browser, is_in_sight, marked_up, page_file, search,
};

#[test]
#[ignore = "needs Chromium and Firefox"]
fn the_mouse_zooms_sorts_and_opens_code() {
    let counts = truth::instructions_by_function("pt-demo");
    browse(&trace("pt-demo"), "--no-inline", |page| {
        assert_eq!(page.text("#verdict-word"), "Complete");
        assert!(page.texts("#figures dd").contains(&grouped(counts.values().sum())));

        page.click(".frame", "rebuild_cache");
        assert_eq!(page.texts(".frame.outer"), ["look_up", "handle_request", "main", "_start", "all"]);
        assert_eq!(page.texts(".frame:not(.outer)"), ["rebuild_cache", "checksum", "next_random"]);
        assert_eq!(
            page.eval("document.querySelector('.current').offsetWidth"),
            page.eval("document.getElementById('flame').clientWidth")
        );
        page.click(".frame", "checksum");
        assert!(page.text("#flame-readout").contains("256 calls"));
        page.click("#reset", "");
        assert!(page.texts(".frame.outer") == ["all"] && page.texts("#reset").is_empty());

        assert!(page.texts(NAMES).is_sorted_by_key(|name| std::cmp::Reverse(counts[name])));
        page.click("#table th button", "Function");
        assert!(page.texts(NAMES).iter().eq(counts.keys()));
        page.click("#table th button", "Function");
        assert!(page.texts(NAMES).iter().eq(counts.keys().rev()));
        page.click("#table th button", "Calls");
        assert!(page.texts(NAMES)[0] == "next_random" && page.text("[aria-sort=descending]") == "Calls");

        page.click(NAMES, "look_up");
        page.click("#open-code", "");
        assert_eq!(page.text("#code-title"), "look_up");
        assert_eq!(page.text("#annotated [aria-pressed=true] .name"), "look_up");
        assert!(page.text("#listing").contains("if (id == STALE_AT)") && page.text("#listing").contains("taken 1 "));

        let background = "getComputedStyle(document.body).backgroundColor";
        let first = page.eval(background);
        page.click("#scheme", "");
        let second = page.eval(background);
        assert_ne!(second, first);
        let path = page.eval("location.pathname");
        page.open(path.as_str().unwrap().as_ref());
        assert_eq!(page.eval(background), second);
    });
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn the_keyboard_alone_searches_zooms_and_sorts() {
    let counts = truth::instructions_by_function("pt-demo");
    let tab_to = |page: &mut Browser, selector: &str| {
        let mut press = |_| {
            page.press("Tab");
            page.eval(&format!("document.activeElement.matches('{selector}')")) == true
        };
        assert!((0..40).any(&mut press), "Tab does not reach {selector}");
    };
    browse(&trace("pt-demo"), "--no-inline", |page| {
        page.press("/ F i b");
        assert_eq!(page.texts(NAMES), ["fibonacci"]);
        let share = 100.0 * counts["fibonacci"] as f64 / counts.values().sum::<u64>() as f64;
        assert!(page.text("#matches").starts_with(&format!("{share:.1}%")));
        assert!(page.texts(".frame.match").contains(&"fibonacci".into()));
        assert!(!page.texts(".frame:not(.match)").contains(&"fibonacci".into()));
        page.press("Escape");
        assert_eq!(page.texts(NAMES).len(), counts.len());

        tab_to(page, "#lanes");
        page.press("End");
        assert!(page.text("#activity-readout").starts_with("CPU 0at "));
        page.press("ArrowDown");
        assert!(page.text("#activity-readout").starts_with("CPU 1at "));

        tab_to(page, "#flame");
        page.press("ArrowDown ArrowDown ArrowDown ArrowDown");
        assert_eq!(page.text("#flame-readout strong"), "look_up");
        page.press("ArrowRight Enter");
        assert_eq!(page.texts(".frame:not(.outer)")[0], "execute");
        page.press("ArrowUp");
        assert!(
            page.text("#flame-readout").starts_with("handle_request")
                && page.text("#flame-readout").contains("200 calls")
        );
        page.press("Escape");
        assert_eq!(page.texts(".frame.outer"), ["all"]);

        tab_to(page, "#table th button");
        page.press("Enter");
        assert!(page.texts(NAMES).iter().eq(counts.keys()));
    });
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn a_symbol_stays_text_in_the_page() {
    browse(marked_up().path(), "", |page| {
        for place in [".frame", NAMES, "#annotated .name"] {
            assert!([MARKUP, COMMENT].iter().all(|name| page.texts(place).contains(&name.to_string())), "{place}");
        }
        page.click(".frame", MARKUP);
        page.click("#grouping button", "Threads");
        page.click("#annotated button", "main");
        for place in ["#title", "#flame-name", "#inspector-name", ".lane-name", "#listing"] {
            assert!(page.text(place).contains(MARKUP), "{place}");
        }
        page.press("/ < b >");
        assert_eq!(page.texts(NAMES), [MARKUP]);
        assert_eq!(page.eval("document.querySelectorAll('b').length"), 0);
    });
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn every_kind_of_recording_fits_a_narrow_window() {
    let cases = [("pt-multi", "9 gaps"), ("pt-kernel", "Complete"), ("etm-thumb", "Complete"), (ORDERS, "Complete")];
    let files = cases.map(|(name, _)| page_file(&trace(name), ""));
    in_each_browser(|page| {
        for ((name, verdict), file) in cases.iter().zip(&files) {
            page.open(file.path());
            assert_eq!(page.text("#verdict-word"), *verdict, "{name}");
            for width in [380, 683] {
                page.resize(width);
                let overflows = page.map("html, .card, #table", "it.scrollWidth > it.clientWidth + 1");
                assert!(!overflows.as_array().unwrap().contains(&true.into()), "{name} at {width}: {overflows}");
            }
            // There is never a choice of one.
            assert!(page.map(".choice", "it.children.length").as_array().unwrap().iter().all(|count| count == 2));
        }
        let cut = page.map("#table-body .name > span", "it.scrollWidth > it.clientWidth");
        assert!(!cut.as_array().unwrap().contains(&true.into()), "{cut}");
    });
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn the_reader_keeps_their_place() {
    browse(&trace(ORDERS), "", |page| {
        page.eval("scrollTo(0, 300)");
        search(page, "std::");
        assert_eq!(page.eval("scrollY"), 300);
        page.click("#more", "");
        let focused = page.map("#table-body tr", "it.contains(document.activeElement)");
        assert_eq!(focused.as_array().unwrap().iter().position(|it| it == true), Some(15));
        page.press("Escape");
        assert!(page.map("#search", "it.value")[0] == "" && page.texts(".frame.match").is_empty());

        // A map of books erases the maps within them, far below the first screen of frames.
        search(page, "::_M_erase(");
        let goes_deep = |_| {
            page.press("Enter");
            page.texts(".frame.outer").len() >= 20
        };
        assert!((0..10).any(goes_deep));
        assert!(
            is_in_sight(page, ".frame.current", "#flame") && is_in_sight(page, ".frame.current + .frame", "#flame")
        );
    });
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn the_browser_notices_errors_and_requests() {
    let file = NamedTempFile::with_suffix(".html").unwrap();
    fs::write(file.path(), "<link rel=icon href=data:,><img src=absent.png><script>absent()</script>").unwrap();
    for (engine, wanted) in
        [(Engine::Chromium, &["absent.png", "ReferenceError"][..]), (Engine::Firefox, &["ReferenceError"])]
    {
        let mut browser = Browser::start(engine);
        browser.open(file.path());
        let complaints = browser.complaints().concat();
        assert!(wanted.iter().all(|word| complaints.contains(word)), "{engine:?}: {complaints}");
    }
}
