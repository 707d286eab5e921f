//! `script --json`.

use std::collections::BTreeSet;

use crate::support::command::{objects, on, once, refusal, text, trace};
use crate::support::demo::{folder_with, running_demo};

#[test]
fn json_has_what_the_text_has() {
    let words = "script --itrace=c --ns -F comm,tid,time,flags,ip,addr,sym,symoff";
    let (lines, json) = (once(&trace("pt-demo"), words), text(&trace("pt-demo"), &format!("{words} --json")));
    assert_eq!(lines.lines().count(), json.lines().count());
    for (line, object) in lines.lines().zip(objects(&json)) {
        let word = |key: &str| object[key].as_str().unwrap();
        let place = |key: &str, prefix: &str| match object[format!("{prefix}symoff")].as_u64() {
            Some(offset) => format!("{} {}+{offset:#x}", &word(key)[2..], word(&format!("{prefix}sym"))),
            None => format!("{} [unknown]", &word(key)[2..]),
        };
        let (time, from, to) = (object["time"].as_u64().unwrap(), place("ip", ""), place("addr", "addr_"));
        let time = format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000);
        let expected = format!("{} {} {time}: {} {from} => {to}", word("comm"), object["tid"], word("flags"));
        assert!(line.split_whitespace().eq(expected.split_whitespace()), "{line} is not {object}");
    }
}

#[test]
fn every_line_of_json_is_an_object_whatever_it_holds() {
    let name = "</b>\"\\\n";
    let case = folder_with(running_demo(name).sample(0x5555_5555_5010));
    let [record, sample] = &objects(&once(case.path(), "script --json --show-task-events"))[..] else { panic!() };
    assert_eq!((&record["type"], &sample["comm"], &sample["sym"]), (&"record".into(), &name.into(), &"main".into()));

    let fields = "+insn,+insnlen,+disasm,+srcline,+srccode,+brstacksym,+brstackdisasm,+callindent,+dsoff,+ipc";
    let all = objects(&text(&trace("pt-multi"), &format!("script --json --itrace=i2000igl3pe -F {fields}")));
    let kinds: BTreeSet<_> = all.iter().filter_map(|object| object["type"].as_str()).collect();
    assert_eq!(kinds, BTreeSet::from(["error", "sample"]));
    let sample = all.iter().find(|object| object["period"] == 2000).unwrap();
    assert_eq!((&sample["callchain"][0]["ip"], sample["brstack"].as_array().unwrap().len()), (&sample["ip"], 3));
}

#[test]
fn json_has_no_relative_times() {
    assert!(refusal(&mut on(&trace("pt-demo"), "script --json --reltime")).contains("--reltime"));
}
