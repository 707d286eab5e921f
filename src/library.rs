//! The flow for Rust programs: the engine's samples, in types that can stay as they are.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use unspool_flow::{Address, Cause, Flags};

use crate::analysis::{AddrLocation, Stamp};
use crate::decode::{ReorderBuffer, Request, Selection, Session, Tuning};
use crate::dso::Search;
use crate::output::losses::{self, Losses};
use crate::output::script::{self, Script};
use crate::recording::{Nanos, Recording};
use crate::synth::{Branches, Itrace, Period, Sample, SampleKind, Samples, Synth, Wanted};

/// Why a recording could not be opened. Its text names the file and the remedy.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(anyhow::Error);

/// Where to find code, and how to decode.
#[derive(Clone, Default)]
pub struct Options {
    search: Search,
    tuning: Tuning,
    instructions: bool,
}

impl Options {
    /// Looks for code where perf does, uses every core, and reports branches and gaps.
    pub fn new() -> Options {
        Options::default()
    }

    /// Looks for code under this copy of the traced machine's root, not at its recorded paths. A link out of it is
    /// followed only to a file with the recorded build ID. Source text has to lie under it too.
    pub fn symfs(mut self, folder: impl Into<PathBuf>) -> Options {
        self.search.symfs = Some(folder.into());
        self
    }

    /// Also finds any file under this folder by its build ID.
    pub fn search_dir(mut self, folder: impl Into<PathBuf>) -> Options {
        self.search.search_dirs.push(folder.into());
        self
    }

    /// Decodes with this many threads. The results are the same for any number.
    pub fn jobs(mut self, jobs: NonZeroUsize) -> Options {
        self.tuning.jobs = jobs.get();
        self
    }

    /// Whether [`Trace::for_each`] reports every instruction too.
    pub fn instructions(mut self, instructions: bool) -> Options {
        self.instructions = instructions;
        self
    }

    /// Opens whatever `unspool -i` takes.
    pub fn open(self, path: impl AsRef<Path>) -> Result<Trace, Error> {
        let open = || {
            anyhow::Ok(Session::new(
                crate::threads::install(self.tuning.jobs, || Recording::open(path.as_ref(), &self.search.folders()))?,
                self.search,
                self.tuning,
            )?)
        };
        Ok(Trace { session: open().map_err(Error)?, instructions: self.instructions })
    }
}

/// Who was running, where and when.
#[derive(Clone, Copy, Debug)]
pub struct Context(Stamp);

impl Context {
    /// The process, if it is known.
    pub fn pid(&self) -> Option<i32> {
        Some(self.0.pid).filter(|pid| *pid != -1)
    }

    /// The thread, if it is known.
    pub fn tid(&self) -> Option<i32> {
        Some(self.0.tid).filter(|tid| *tid != -1)
    }

    /// The CPU, unless the recording follows threads.
    pub fn cpu(&self) -> Option<u32> {
        self.0.cpu
    }

    /// The time on perf's clock, if the trace has one. Where `unspool summary` says that the clock has ticks at an
    /// unknown rate, it counts those.
    pub fn nanoseconds(&self) -> Option<u64> {
        (self.0.time != Nanos(0)).then_some(self.0.time.0)
    }
}

/// One thing in the flow.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Item {
    /// The instruction at this address ran. If it branched, that comes next.
    Instruction(u64),
    /// A taken branch, an interrupt, or an edge of the trace.
    Branch(Branch),
    /// Some of the flow is unknown.
    Gap(Gap),
}

/// A transfer of control.
#[derive(Clone, Copy, Debug)]
pub struct Branch {
    /// Its source; zero where the trace begins.
    pub from: u64,
    /// Its target; zero if that is not traced.
    pub to: u64,
    flags: Flags,
}

impl Branch {
    /// Whether it enters a function or a handler.
    pub fn is_call(&self) -> bool {
        self.flags.contains(Flags::CALL)
    }

    /// Whether it leaves one.
    pub fn is_return(&self) -> bool {
        self.flags.contains(Flags::RETURN)
    }

    /// Whether it might not have been taken.
    pub fn is_conditional(&self) -> bool {
        self.flags.contains(Flags::CONDITIONAL)
    }

    /// Whether no instruction asked for it.
    pub fn is_interrupt(&self) -> bool {
        self.flags.contains(Flags::ASYNC)
    }
}

/// A hole in the flow.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Gap {
    /// The last address known, or zero.
    pub address: u64,
    /// The cause, as a key of `gaps` in `unspool summary --json`.
    pub cause: &'static str,
}

/// A function, and a place in it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Symbol<'a> {
    /// Demangled.
    pub name: &'a str,
    /// How far into the function the address lies.
    pub offset: u64,
    /// The file that has it, as it was recorded.
    pub file: &'a str,
}

/// How much ran.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Counts {
    /// Instructions.
    pub instructions: u64,
    /// Taken branches, interrupts and edges of the trace.
    pub branches: u64,
}

/// An open recording. It can be decoded any number of times.
pub struct Trace {
    session: Session,
    instructions: bool,
}

#[derive(Default)]
struct Items(Vec<(Context, Item)>);

impl Samples for Items {
    fn sample(&mut self, sample: &Sample<'_>) {
        let item = match sample.what {
            SampleKind::Branch => Item::Branch(Branch { from: sample.ip.0, to: sample.addr.0, flags: sample.flags }),
            SampleKind::Instructions => Item::Instruction(sample.ip.0),
            _ => return,
        };
        self.0.push((Context(*sample.stamp), item));
    }

    fn gap(&mut self, stamp: &Stamp, cause: Cause, address: Address) {
        self.0.push((Context(*stamp), Item::Gap(Gap { address: address.0, cause: losses::key(cause) })));
    }
}

impl Trace {
    /// Hands the flow of all CPUs to `visit` in order of time, until it breaks.
    ///
    /// Decoding runs ahead on other threads, by a bounded amount. `visit` is called on any of them, one call at a time.
    pub fn for_each(&self, mut visit: impl FnMut(&Context, Item) -> ControlFlow<()> + Send) {
        let mut itrace = Itrace::of(Wanted::ALL_ERRORS, Branches::All);
        itrace.wanted.set(Wanted::INSTRUCTIONS, self.instructions);
        itrace.period = Period::Instructions(1);
        let synth = Synth::new(&self.session, itrace);
        let request = synth.request(&Selection::default(), |_| false, 4 * size_of::<(Context, Item)>());
        let reorder = ReorderBuffer::new(|Items(items): &mut Items| {
            let stopped = items.drain(..).try_for_each(|(context, item)| visit(&context, item)).is_break();
            if stopped { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
        });
        // The only error is the one that stands for a break.
        let _ = self.session.for_each_slice(
            &request,
            || (synth.scratch(), Items::default()),
            |(scratch, items), slice| {
                synth.run(slice, scratch, items);
                reorder.finish(slice.number, items)
            },
        );
    }

    /// Counts what ran, which is far quicker than visiting it.
    pub fn count(&self) -> Counts {
        let mut total = crate::decode::FlowCounts::default();
        self.session
            .count(&Request::default())
            .iter()
            .flat_map(|tally| tally.tasks.values())
            .for_each(|counts| total += *counts);
        Counts { instructions: total.instructions, branches: total.branches }
    }

    /// Writes the text of `perf script --itrace=b`.
    pub fn write_branches(&self, mut out: impl Write + Send) -> io::Result<()> {
        let options = script::ScriptOptions::new(Itrace::of(Wanted::empty(), Branches::All));
        Script::new(&self.session, options).map_err(io::Error::other)?.write(&mut out).map(drop)
    }

    /// The function that lay at `address` for the thread and at the time of `context`.
    pub fn symbol(&self, context: &Context, address: u64) -> Option<Symbol<'_>> {
        let spot = AddrLocation::at(&self.session, self.session.locate(context.0.task, Address(address)));
        Some(Symbol { name: spot.symbol?.name(), offset: spot.symbol_offset()?, file: spot.dso(&self.session)?.path() })
    }

    /// What the latest decode lost and why, as the command would say it.
    pub fn losses(&self) -> Vec<String> {
        Losses::of(&self.session, true).lines
    }
}
