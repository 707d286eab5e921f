//! What tools that were written for branch-stack samples need of `perf script` on a trace.

use clap::ArgMatches;

use super::options::Invocation;
use crate::cli::outcome::say;
use crate::synth::Itrace;

/// A sample's instructions cannot take more branches than its stack holds, so no branch falls between two stacks.
const BRANCH_STACKS: [&str; 2] = ["--itrace=i1000il1024", "--disjoint-stacks"];

/// Command lines, up to the name of the recording, whose authors read nothing that comes from a trace.
const SIDEBAND_ONLY: [&[&str]; 2] = [
    // llvm-profgen looks for the process that mapped its binary.
    &["--show-mmap-events", "-F", "comm,pid", "-i"],
    // perf2bolt looks for samples of memory loads.
    &["-F", "pid,event,addr,ip", "-f", "-i"],
];

pub fn adapt(invocation: &mut Invocation, given: &ArgMatches) {
    if invocation.command != "script" {
        return;
    }
    let values = |option| given.get_many::<String>(option).into_iter().flatten();
    let is_sideband_only = |(_, words): (_, &[_])| SIDEBAND_ONLY.iter().any(|known| words == *known);
    if invocation.arguments.split_last().is_some_and(is_sideband_only) {
        say("the trace is left undecoded, since a profile converter reads none of it here; pass --itrace to decode it");
        return invocation.add(&["--no-itrace"]);
    }
    let mut fields = values("fields").flat_map(|list| list.split([',', ':']));
    if !fields.any(|field| field.trim().trim_start_matches('+').starts_with("brstack")) || given.get_flag("no_itrace") {
        return;
    }
    let letters = values("itrace").map(String::as_str).collect::<String>();
    match Itrace::parse(&letters) {
        _ if !given.contains_id("itrace") => invocation.add(&BRANCH_STACKS),
        Ok(itrace) if itrace.has_periodic_samples() && itrace.branch_stacks.synthesised == 0 => {
            invocation.add(&["--itrace=l1024", "--disjoint-stacks"]);
        }
        _ => {}
    }
}
