//! What is measured, against which peer, and how its output is checked.

use super::recordings::{
    CC1, EDGES, ETM, ETM_DENSE, HUGE, MIXED_CYC, PT, PT_PER_THREAD, REAL_MIX, Recording, SCALE_LARGE, SCALE_SMALL,
    SYSTEM,
};
use crate::common::files;
use crate::tasks::commands::read_output;
use anyhow::{Context, Result, ensure};
use std::fmt;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::process::Command;

pub struct Work {
    pub name: &'static str,
    pub recordings: &'static [Recording],
    pub arguments: &'static str,
    pub peer: Peer,
    pub proof: Proof,
}

pub enum Peer {
    /// With the same arguments.
    Perf,
    PerfWith(&'static str),
    Libipt,
    Iptr,
    ItselfWith(&'static str),
    ItselfOn(&'static Recording),
}

/// What shows that unspool did the whole job.
pub enum Proof {
    SummaryHasTrueCount,
    ReportHasTrueCount,
    LineForEachBranch,
    /// The truth of CoreSight counts branch instructions only, and exceptions have lines too.
    LineForEachTakenBranch,
    /// Within 1%, since perf is wrong on some lines.
    AsManyLinesAsPeer,
    /// Or more, since a tail call ends one slice and begins another.
    PacketForEachLineOfPeer,
    /// At least a ten-thousandth, for a window of a thousandth of the time.
    SomeOfTheLinesOfPeer,
    /// Within 5%, since perf also loses its way in a kernel.
    AboutAsManyLinesAsPeer,
    /// Most of them, since a profile is of one file.
    ProfileHasTheBranches,
    /// Within 5% of the sum of the periods of its samples.
    ReportHasPeersCount,
}

const fn work(
    name: &'static str,
    recordings: &'static [Recording],
    arguments: &'static str,
    peer: Peer,
    proof: Proof,
) -> Work {
    Work { name, recordings, arguments, peer, proof }
}

const SUMMARY: &str = "summary --json";
const PERF_COUNT: &str = "script --itrace=i100000000i -F ip";
const BRANCHES: &str = "script --itrace=b";

#[rustfmt::skip]
pub const WORKS: [Work; 24] = {
    use {Peer::*, Proof::*};
    [
        work("pt-count", &PT_PER_THREAD, SUMMARY, Libipt, SummaryHasTrueCount),
        work("pt-text", &PT, BRANCHES, Perf, LineForEachBranch),
        work("pt-text-cyc", &[MIXED_CYC], "script --ns --itrace=b", Perf, LineForEachBranch),
        work("pt-brstack", &PT, "script --itrace=i1000il64 -F ip,brstack", Perf, AsManyLinesAsPeer),
        work("pt-brstackinsn", &PT, "script --itrace=i10000il32 -F ip,brstackinsn", Perf, AsManyLinesAsPeer),
        work("pt-calls", &PT, "script --call-trace", Perf, AsManyLinesAsPeer),
        work("pt-report", &PT, "report --stdio", PerfWith("report --stdio --itrace=i1000i"), ReportHasTrueCount),
        work("pt-page", &[CC1], "report --html -", PerfWith("report --stdio --itrace=i1000i"), ReportHasTrueCount),
        work("pt-timeline", &[CC1], "timeline -o -", PerfWith("script --call-ret-trace"), PacketForEachLineOfPeer),
        work("pt-edges", &EDGES, "profile --format bolt -o - -j1", Iptr, ProfileHasTheBranches),
        work("pt-mix-count", &[REAL_MIX], SUMMARY, Libipt, SummaryHasTrueCount),
        work("pt-mix-text", &[REAL_MIX], BRANCHES, Perf, LineForEachBranch),
        work("system-text", &[SYSTEM], BRANCHES, Perf, AboutAsManyLinesAsPeer),
        work("system-calls", &[SYSTEM], "script --call-ret-trace", Perf, AboutAsManyLinesAsPeer),
        work("system-report", &[SYSTEM], "report --stdio -g", PerfWith("report --stdio -g --itrace=i1000ig"), ReportHasPeersCount),
        work("etm-count", &ETM, SUMMARY, PerfWith(PERF_COUNT), SummaryHasTrueCount),
        work("etm-text", &ETM, BRANCHES, Perf, LineForEachTakenBranch),
        work("etm-dense-count", &[ETM_DENSE], SUMMARY, PerfWith(PERF_COUNT), SummaryHasTrueCount),
        work("etm-dense-text", &[ETM_DENSE], BRANCHES, Perf, LineForEachTakenBranch),
        work("workers", &[CC1], "script --itrace=b -j64", ItselfWith("script --itrace=b -j2"), LineForEachBranch),
        work("scaling", &[HUGE], "script --itrace=b -j2", ItselfWith("script --itrace=b -j1"), LineForEachBranch),
        work("seek", &[HUGE], "script --itrace=b --time 50%-50.1%", ItselfWith(BRANCHES), SomeOfTheLinesOfPeer),
        work("scale-count", &[SCALE_SMALL], SUMMARY, ItselfOn(&SCALE_LARGE), SummaryHasTrueCount),
        work("scale-text", &[SCALE_SMALL], BRANCHES, ItselfOn(&SCALE_LARGE), LineForEachBranch),
    ]
};

impl Work {
    pub fn all_recordings(&self) -> impl Iterator<Item = &Recording> {
        self.recordings.iter().chain(self.peer.own_recording())
    }
}

impl Peer {
    pub fn own_recording(&self) -> Option<&Recording> {
        if let Peer::ItselfOn(recording) = self { Some(recording) } else { None }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Peer::Perf => write!(out, "perf"),
            Peer::PerfWith(arguments) => write!(out, "perf {arguments}"),
            Peer::Libipt => write!(out, "libipt's block decoder"),
            Peer::Iptr => write!(out, "iptr's cached edge analyser"),
            Peer::ItselfWith(arguments) => write!(out, "unspool {arguments}"),
            Peer::ItselfOn(recording) => write!(out, "unspool on {}", recording.name),
        }
    }
}

impl Proof {
    pub fn check(&self, ours: &mut Command, peer: &mut Command, recording: &Path) -> Result<()> {
        match self {
            Proof::SummaryHasTrueCount => {
                let summary: serde_json::Value = read_output(ours, |output| Ok(serde_json::from_reader(output)?))?;
                let (found, expected) = (&summary["instructions"], truth(recording, "instructions")?);
                ensure!(*found == expected, "{found} instructions, not {expected}");
            }
            Proof::ReportHasTrueCount => {
                let report = read_output(ours, |output| Ok(io::read_to_string(output)?))?;
                let expected = truth(recording, "instructions")?.to_string();
                ensure!(report.contains(&expected), "the report does not give the total of {expected} instructions");
            }
            Proof::LineForEachBranch => {
                let (lines, branches) = (count_lines(ours)?, truth(recording, "branches")?);
                ensure!(lines == branches, "{lines} lines for {branches} branches");
            }
            Proof::LineForEachTakenBranch => {
                let (lines, branches) = (count_lines(ours)?, truth(recording, "taken_branches")?);
                ensure!(lines >= branches, "{lines} lines for {branches} branches");
            }
            Proof::ProfileHasTheBranches => {
                let profile = read_output(ours, |output| Ok(io::read_to_string(output)?))?;
                let counts =
                    profile.lines().filter_map(|line| line.strip_prefix("B ")?.split(' ').nth(2)?.parse::<u64>().ok());
                let (taken, all) = (counts.sum::<u64>(), truth(recording, "branches")?);
                ensure!((all / 100 * 85..=all).contains(&taken), "the profile has {taken} of {all} branches");
            }
            Proof::ReportHasPeersCount => {
                let total = |command: &mut Command, heading: &str| {
                    let report = read_output(command, |output| Ok(io::read_to_string(output)?))?;
                    let totals = report.lines().filter_map(|line| line.strip_prefix(heading)?.parse::<u64>().ok());
                    totals.max().context("a report has no total")
                };
                let exact = total(ours, "# Exact count of instructions: ")?;
                let sampled = total(peer, "# Event count (approx.): ")?;
                ensure!(exact.abs_diff(sampled) <= sampled / 20, "{exact} instructions, and the peer {sampled}");
            }
            Proof::AsManyLinesAsPeer | Proof::AboutAsManyLinesAsPeer => {
                let percent = if matches!(self, Proof::AsManyLinesAsPeer) { 1 } else { 5 };
                let (lines, expected) = (count_lines(ours)?, count_lines(peer)?);
                ensure!(
                    lines > 0 && lines.abs_diff(expected) <= expected * percent / 100,
                    "{lines} lines, and the peer {expected}"
                );
            }
            Proof::PacketForEachLineOfPeer => {
                let (packets, lines) = (count_packets(ours)?, count_lines(peer)?);
                ensure!(packets >= lines - lines / 100, "{packets} packets, and the peer {lines} lines");
            }
            Proof::SomeOfTheLinesOfPeer => {
                let (lines, all) = (count_lines(ours)?, count_lines(peer)?);
                ensure!((all / 10_000..all / 100).contains(&lines), "{lines} lines of {all}");
            }
        }
        Ok(())
    }
}

/// Those of a Perfetto trace, each of which is a key, a length and that many bytes.
fn count_packets(command: &mut Command) -> Result<u64> {
    read_output(command, |output| {
        let (mut bytes, mut packets) = (output.bytes().map_while(Result::ok), 0);
        while bytes.next().is_some() {
            let mut length = 0;
            for (shift, byte) in (0..usize::BITS).step_by(7).zip(&mut bytes) {
                length |= usize::from(byte & 0x7f) << shift;
                if byte < 0x80 {
                    break;
                }
            }
            ensure!(bytes.by_ref().take(length).count() == length, "the last packet is cut short");
            packets += 1;
        }
        Ok(packets)
    })
}

fn truth(recording: &Path, key: &str) -> Result<u64> {
    let path = recording.join("truth.txt");
    let text = files::read_text(&path)?;
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
    value.with_context(|| format!("{} has no count of {key}", path.display()))
}

fn count_lines(command: &mut Command) -> Result<u64> {
    read_output(command, |mut output| {
        let mut lines = 0;
        while output.skip_until(b'\n')? > 0 {
            lines += 1;
        }
        Ok(lines)
    })
}
