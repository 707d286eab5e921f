//! The flags of perf 7.3 that we lack, so that they are not taken for slips of the user's.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};

use crate::output::NotImplemented;

/// For each command, long names with perf's letter after a slash. Some of the letters mean something else here.
const LACKING: [(&str, &str); 3] = [
    (
        "script",
        "addr2line all-cpus/a debug-mode/d demangle-kernel dump-unsorted-raw-trace gen-script/g guestmodules \
        Latency/L list/l list-dlfilters merge-callchains per-event-dump script/s show-info/I show-kernel-path \
        show-on-off-events show-round-events stitch-lbr switch-off switch-on unwind-style verbose/v",
    ),
    (
        "report",
        "addr2line addr2line-style asm-raw column-widths/w demangle-kernel disable-order disassembler-style/M \
        dump-raw-trace/D exclude-other/x fields/F full-source-path group group-sort-idx gtk \
        hide-unresolved/U hierarchy/H ignore-callees ignore-vmlinux inverted/G latency mem-mode mmaps \
        modules/m ns objdump parallelism parent/p percent-type percentage prefix prefix-strip pretty raw-trace \
        samples show-cpu-utilization show-info/I show-on-off-events show-ref-call-graph skip-empty socket-filter \
        source stats stdio-color stitch-lbr switch-off switch-on symbol-filter tasks threads/T time-quantum \
        total-cycles tui unwind-style verbose/v",
    ),
    (
        "inject",
        "aslr buildid-all convert-callchain guest-data ignore-vmlinux jit/j known-build-ids mmap2-buildid-all \
        mmap2-buildids/B sched-stat/s unwind-style verbose/v vm-time-correlation",
    ),
];

/// The flags that run or write Python and Perl.
const SCRIPTING: [&str; 2] = ["--script", "--gen-script"];

/// What to do without a flag that [`find`] has named.
pub fn remedy(flag: &NotImplemented) -> &'static str {
    if SCRIPTING.iter().any(|name| flag.0.contains(name)) {
        "unspool's Python package gives branches and calls as Arrow tables (see docs/python.md), or use perf for that"
    } else {
        "leave it out, or use perf for that"
    }
}

/// The flag of perf's that made the parser turn down the command line `words`, if one did.
pub fn find(words: &[OsString], error: &clap::Error) -> Option<NotImplemented> {
    let (command, flags) = LACKING.into_iter().find(|(command, _)| words.get(1).is_some_and(|word| word == command))?;
    let culprit = error.get(ContextKind::InvalidArg)?.to_string();
    // perf's `-d` and `-j` take no value, and ours do.
    let is_bare = |short: &str| {
        let lacks_value = error.kind() == ErrorKind::InvalidValue
            && error.get(ContextKind::InvalidValue).is_some_and(|value| value.to_string().is_empty());
        lacks_value && culprit.starts_with(&format!("-{short}")) && words.iter().any(|word| word == short)
    };
    flags.split_whitespace().find_map(|flag| {
        let (name, letter) = flag.split_once('/').map_or((flag, None), |(name, letter)| (name, Some(letter)));
        let (long, short) = (format!("--{name}"), letter.map(|letter| format!("-{letter}")));
        match short.filter(|short| *short == culprit || is_bare(short)) {
            Some(short) => Some(NotImplemented(format!("`perf {command} {short}` ({long})"))),
            None => (long == culprit).then(|| NotImplemented(format!("`perf {command} {long}`"))),
        }
    })
}
