//! `benchmark`: times unspool beside a peer in one run, after checking that it did the work.

mod inputs;
mod measure;
mod recordings;
mod works;

use super::commands::{command, decoder, read_output, repository, run_to_end};
use crate::common::count::count;
use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use measure::{Cost, measure};
use recordings::{Recording, Store};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use works::{Peer, WORKS, Work};

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: all]
    #[arg(value_name = "WORK", value_parser = PossibleValuesParser::new(WORKS.iter().map(|work| work.name)))]
    works: Vec<String>,
    /// Where recordings are made, and kept for the next run [default: target/benchmark in the repository]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
    /// The unspool to measure [default: a release build of the repository]
    #[arg(long, value_name = "PROGRAM", env = "UNSPOOL")]
    unspool: Option<PathBuf>,
    /// The perf to measure it against
    #[arg(long, value_name = "PROGRAM", env = "PERF", default_value = "perf")]
    perf: PathBuf,
    /// Cut each program short after N instructions, for a quick trial
    #[arg(long, value_name = "N", value_parser = count)]
    max_insns: Option<u64>,
    /// Make the recordings, and measure nothing
    #[arg(long)]
    make_only: bool,
    /// Run no peer, and show the share of unspool's processor time that only one thread at a time can do
    #[arg(long, conflicts_with = "make_only")]
    serial_shares: bool,
}

/// The least of these is taken. perf runs once, since it takes minutes and varies little.
const RUNS: usize = 3;

struct Bench<'a> {
    options: &'a Options,
    store: Store,
    unspool: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let chosen = |work: &&Work| options.works.is_empty() || options.works.iter().any(|name| name == work.name);
    let works: Vec<&Work> = WORKS.iter().filter(chosen).collect();
    let store =
        Store::new(options.dir.clone().unwrap_or_else(|| repository().join("target/benchmark")), options.max_insns)?;
    for work in &works {
        work.all_recordings().try_for_each(|recording| store.make(recording))?;
    }
    if options.make_only {
        return Ok(());
    }
    let bench =
        Bench { options, store, unspool: options.unspool.clone().map_or_else(|| build("--package unspool"), Ok)? };
    if options.serial_shares {
        return works.iter().try_for_each(|work| bench.show_serial_shares(work));
    }
    let columns = |who: &str| format!("{:>8} {:>8} {:>6}", format!("{who}s"), "CPU s", "MiB");
    println!("{:<15} {:<22} {} {} {:>8}", "work", "recording", columns(""), columns("peer "), "ratio");
    for work in works {
        let ratios =
            work.recordings.iter().map(|recording| bench.compare(work, recording)).collect::<Result<Vec<_>>>()?;
        println!("{}: {:.1} times as fast as {}\n", work.name, geometric_mean(&ratios), work.peer);
    }
    Ok(())
}

/// Builds the program that these options of cargo choose.
fn build(options: &str) -> Result<PathBuf> {
    let mut cargo = command("cargo", &format!("build --release {options} --message-format=json-render-diagnostics"));
    read_output(cargo.current_dir(repository()), |output| {
        let messages: Vec<serde_json::Value> =
            serde_json::Deserializer::from_reader(output).into_iter().collect::<Result<_, _>>()?;
        Ok(messages.iter().find_map(|message| message["executable"].as_str()).context("cargo built no program")?.into())
    })
}

fn geometric_mean(ratios: &[f64]) -> f64 {
    ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64)
}

impl Bench<'_> {
    /// Prints a row, and returns the peer's time as a multiple of ours.
    fn compare(&self, work: &Work, recording: &Recording) -> Result<f64> {
        let folder = self.store.folder(recording);
        let ours = || decoder(&self.unspool, work.arguments, &folder);
        let (mut peer, peer_runs) = self.peer(work, recording)?;
        let wrong = |recording: &Recording| format!("{} on {}: the output is wrong", work.name, recording.name);
        work.proof.check(&mut ours(), &mut peer, &folder).with_context(|| wrong(recording))?;
        if let Some(other) = work.peer.own_recording() {
            work.proof.check(&mut peer, &mut ours(), &self.store.folder(other)).with_context(|| wrong(other))?;
        }

        let (our_cost, peer_cost) = (measure(&mut ours(), RUNS)?, measure(&mut peer, peer_runs)?);
        let ratio = peer_cost.seconds / our_cost.seconds;
        let columns = |cost: Cost| format!("{:8.3} {:8.3} {:6.0}", cost.seconds, cost.processor_seconds, cost.peak_mib);
        println!("{:<15} {:<22} {} {} {ratio:8.1}", work.name, recording.name, columns(our_cost), columns(peer_cost));
        Ok(ratio)
    }

    fn show_serial_shares(&self, work: &Work) -> Result<()> {
        for recording in work.recordings {
            let mut ours = decoder(&self.unspool, work.arguments, &self.store.folder(recording));
            let said =
                ours.env("UNSPOOL_SERIAL_SHARES", "1").stdout(Stdio::null()).stderr(Stdio::piped()).output()?.stderr;
            let said = String::from_utf8_lossy(&said);
            let shares = said.lines().find_map(|line| line.strip_prefix("unspool: serial shares: "));
            println!("{:<15} {:<22} {}", work.name, recording.name, shares.with_context(|| said.to_string())?);
        }
        Ok(())
    }

    /// The peer's command, and how many times to run it.
    fn peer(&self, work: &Work, recording: &Recording) -> Result<(Command, usize)> {
        let folder = self.store.folder(recording);
        Ok(match work.peer {
            Peer::Perf => (decoder(&self.options.perf, work.arguments, &folder), 1),
            Peer::PerfWith(arguments) => (decoder(&self.options.perf, arguments, &folder), 1),
            Peer::ItselfWith(arguments) => (decoder(&self.unspool, arguments, &folder), RUNS),
            Peer::ItselfOn(other) => (decoder(&self.unspool, work.arguments, &self.store.folder(other)), RUNS),
            Peer::Iptr => {
                let manifest = "tools/simulators/workloads/iptr-edges/Cargo.toml";
                let mut counter =
                    Command::new(build(&format!("--locked --manifest-path {manifest} --target-dir target/iptr"))?);
                counter.arg(folder);
                (counter, RUNS)
            }
            Peer::Libipt => {
                let mut counter = Command::new(self.build_libipt_count()?);
                counter.arg(folder);
                (counter, RUNS)
            }
        })
    }

    fn build_libipt_count(&self) -> Result<PathBuf> {
        let program = self.store.inputs().join("libipt-count");
        let mut compiler = command("cc", "-O2 -Wall -Wextra -Werror -o");
        run_to_end(compiler.arg(&program).arg(inputs::workload("libipt-count.c")).arg("-lipt"))?;
        Ok(program)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_mean_of_ratios_is_geometric() {
        assert!((super::geometric_mean(&[1.0, 10.0, 100.0]) - 10.0).abs() < 1e-9);
    }
}
