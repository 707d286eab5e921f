//! Long names, inlined functions and the search.

use crate::support::command::{once, trace};
use crate::{NAMES, ORDERS, browse, grouped, is_in_sight, items, search};

#[test]
#[ignore = "needs Chromium and Firefox"]
fn a_name_is_short_and_its_whole_is_within_reach() {
    let report = once(&trace(ORDERS), "report -q --sort sym --no-inline");
    let names = report.lines().filter_map(|line| Some(line.split_once("[.] ")?.1.trim_end()));
    let longest = names.filter(|name| name.contains("::_M_erase(")).max_by_key(|name| name.len()).unwrap();
    assert!(longest.find("_M_erase").unwrap() > 400);
    browse(&trace(ORDERS), "", |page| {
        search(page, "_M_erase");
        assert!(page.texts(NAMES).iter().all(|name| name.chars().count() <= 64 && name.contains("_M_erase")));
        assert!(items(&page.map(NAMES, "it.title")).any(|title| title == longest));
        let mut visit_next = |_| {
            page.press("Enter");
            page.text("#inspector-name") == longest
        };
        assert!((0..20).any(&mut visit_next));
        assert!(page.text("#flame-name") == longest && page.text("#flame-readout").contains(" instructions ("));
        assert!(is_in_sight(page, "#flame-readout", "#stacks"));
        assert_eq!(page.map("#flame-readout", "it.scrollWidth <= it.clientWidth")[0], true);

        page.click("#annotated button", "exchange::Engine::handle");
        assert!(page.text("#code-title").starts_with("exchange::Engine::handle(std::basic_string_view<char, "));
        let jumps: Vec<_> = page.texts("#listing td").into_iter().filter(|text| text.starts_with("jne")).collect();
        assert!(!jumps.is_empty() && jumps.iter().all(|text| text.starts_with("jne +0x")), "{jumps:?}");
        assert_eq!(page.map("#listing", "it.scrollWidth <= it.clientWidth")[0], true);
    });
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn the_first_listing_fits_and_a_name_is_found_without_its_arguments() {
    browse(&trace(ORDERS), "", |page| {
        assert_eq!(page.map("#listing", "it.scrollWidth <= it.clientWidth")[0], true);
        search(page, "basic_string::append");
        let names = page.texts(NAMES);
        assert!(!names.is_empty() && names.iter().all(|name| name.contains("append")), "{names:?}");
    });
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn a_search_leads_to_callers_callees_and_code() {
    browse(&trace(ORDERS), "", |page| {
        // In the source, `take_number` leads to it, twice for each of the 160 orders of three threads.
        search(page, "from_chars_alnum<true");
        assert_eq!(page.texts("#table-body .tag"), ["inlined"]);
        let share = page.text("#table-body td:nth-child(4) .share");
        assert!(page.text("#matches").starts_with(&format!("{share} in ")));
        assert!(page.text("#callers .name").contains("from_chars"));
        assert_eq!([page.text("#callers .quiet"), page.text("#callers .share")], ["960 calls", "100.0%"]);
        assert!(page.texts("#callees .name")[0].contains("__from_chars_alnum_to_val"));
        let total = page.map("#table-body td:nth-child(4)", "it.firstChild.data")[0].take();
        page.click("#open-code", "");
        let marked = page.texts("#listing .chosen .count");
        let marked = marked.iter().map(|count| count.replace(',', "").parse::<u64>().unwrap()).sum();
        assert!(
            page.text("#code-title").starts_with("exchange::take_number") && total == grouped(marked),
            "{total} {marked}"
        );
        page.press("Escape");

        // It is called from many places, and each of its frames is too narrow to draw.
        search(page, "exchange::reserve");
        assert!(page.texts(".sliver").len() > 1);
        page.press("Enter");
        assert!(page.text(".frame.current.match").starts_with("exchange::reserve"));
        let shares = page.texts("#callers .share");
        let sum: f64 = shares.iter().map(|share| share.trim_end_matches('%').parse::<f64>().unwrap()).sum();
        assert!(shares.len() > 2 && (sum - 100.0).abs() < 0.5, "{shares:?}");
        page.press("Escape");

        page.click(NAMES, "memcmp");
        assert!(page.text("#inspector-name") == "memcmp" && is_in_sight(page, "#callers", "#inspector"));
    });
}
