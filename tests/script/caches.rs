//! The renderers that copy cached text, against the one that writes field by field.
//!
//! `insnlen` cannot be cached and only adds to the end of a line, so it selects the general renderer.

use crate::support::command::{once, trace};
use crate::support::truth::recordings;

/// Each recording takes every third of `variants`, so that each variant meets several recordings.
fn compare(always: &str, variants: &[&str]) {
    for (index, name) in recordings().iter().enumerate() {
        for variant in variants.iter().skip(index % 3).step_by(3).chain([&""]) {
            let words = format!("script {always} {variant}");
            let [cached, general] = ["", "-F +insnlen"].map(|more| once(&trace(name), &format!("{words} {more}")));
            let general = general.lines().map(|line| line.rsplit_once(" ilen: ").map_or(line, |parts| parts.0));
            let difference = general.clone().zip(cached.lines()).find(|(general, cached)| general != cached);
            assert_eq!((difference, general.count()), (None, cached.lines().count()), "{name}: {words}");
            assert!(!cached.is_empty(), "{name}: {words}");
        }
    }
}

#[test]
fn lines_of_branches_are_the_same() {
    compare(
        "--itrace=be -F +addr",
        &[
            "-F ip",
            "-F addr",
            "-F tid,ip,addr",
            "-F pid,tid,flags,ip,sym",
            "-F comm,event,period",
            "-F ip,addr,dso,dsoff",
            "-F +flags,+pid,+misc --ns",
            "-F -comm,-sym,-symoff",
            "-S main,checksum,do_work",
        ],
    );
}

#[test]
fn traces_of_calls_are_the_same() {
    compare("--call-trace", &["-F -dso", "-F +flags", "-F -comm,+pid"]);
    compare("--call-ret-trace", &["-F +event,+period", "-F -flags", "-F -dso,-tid"]);
}
