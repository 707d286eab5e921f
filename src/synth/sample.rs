//! Samples, and the sink that they go to.

use unspool_flow::{Address, Cause, Flags, Note, Site};

use super::Crossings;
use crate::decode::{Session, Stretch, Task};
use crate::recording::{self, BranchEntry, Moment, Nanos, Record};

/// The marks in a call chain that say whose addresses follow.
pub mod context {
    pub const KERNEL: u64 = -128i64 as u64;
    pub const USER: u64 = -512i64 as u64;
    /// No address is this high.
    pub const LOWEST: u64 = -4095i64 as u64;
}

/// Who, where and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub task: Task,
    /// -1 if unknown.
    pub pid: i32,
    /// -1 if unknown.
    pub tid: i32,
    pub cpu: Option<u32>,
    /// Zero if unknown.
    pub time: Nanos,
}

impl Stamp {
    /// Without a time.
    #[inline]
    pub fn of_task(session: &Session, stream: usize, task: Task) -> Stamp {
        let machine = &session.machine;
        let (pid, tid) = task.runner().map_or((-1, -1), |thread| (machine.pid(thread), machine.tid(thread)));
        Stamp { task, pid, tid, cpu: session.streams()[stream].cpu, time: Nanos(0) }
    }

    #[inline]
    pub fn of_stretch(session: &Session, stretch: &Stretch<'_>) -> Stamp {
        Stamp { time: session.nanos(stretch.time), ..Stamp::of_task(session, stretch.stream, stretch.task) }
    }

    /// For a thread of a guest, its hypervisor's process and its virtual CPU, which is -1 if unknown.
    pub fn guest(&self, session: &Session) -> Option<(i32, i32)> {
        let machine = &session.machine;
        let guest = machine.machine_pid(self.task.thread()?)?;
        let host = self.cpu.and_then(|cpu| machine.running(cpu, self.task.moment).value);
        Some((guest, host.and_then(|host| machine.vcpu(host)).map_or(-1, |vcpu| vcpu as i32)))
    }

    /// As things stand once the record with this index has happened.
    pub fn of_record(session: &Session, index: usize, record: &Record<'_>) -> Stamp {
        let recording::Origin { pid, tid, cpu, time, machine_pid, .. } = record.origin;
        let moment = Moment(index as u32 + 1);
        let thread = match machine_pid {
            Some(guest) => session.machine.guest_thread(guest, tid, moment),
            None => session.machine.thread(tid, moment),
        };
        Stamp { task: Task::new(thread.value, moment), pid, tid, cpu, time }
    }
}

#[derive(Clone, Copy)]
pub enum What<'a> {
    Branch,
    Instructions,
    Cycles,
    /// Something that the hardware reported beside the flow.
    Note(&'a Note),
    /// A sample that the recording's event with this index wrote into the trace.
    Counter(usize),
    /// A sample that is in the recording as such, with its index there.
    Recorded(usize, &'a Record<'a>, &'a recording::Sample<'a>),
}

#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub stamp: &'a Stamp,
    pub what: What<'a>,
    pub ip: Address,
    /// The target, if the instruction branched. For a recorded sample, whatever its event puts there.
    pub addr: Address,
    pub flags: Flags,
    pub period: u64,
    /// A cost that the hardware measured, such as a latency.
    pub weight: u64,
    /// That of the instruction; zero if it was not decoded.
    pub length: u8,
    /// The block that holds the instruction, if it was decoded. [`Resolver::isa_of`](super::Resolver::isa_of) asks it.
    pub block: Option<Site>,
    /// Instructions and cycles since the last sample of this kind that had them.
    pub ipc: Option<(u64, u64)>,
    /// How many calls are open after it, if calls are followed and the thread has made a branch.
    pub depth: Option<usize>,
    /// Innermost first, with [`context`] marks.
    pub callchain: Option<&'a [u64]>,
    /// Newest first.
    pub branches: &'a [BranchEntry],
}

impl<'a> Sample<'a> {
    #[inline]
    pub(super) fn new(stamp: &'a Stamp, what: What<'a>, ip: Address) -> Sample<'a> {
        let (addr, flags) = (Address::NONE, Flags::empty());
        Sample {
            stamp,
            what,
            ip,
            addr,
            flags,
            period: 1,
            weight: 0,
            length: 0,
            block: None,
            ipc: None,
            depth: None,
            callchain: None,
            branches: &[],
        }
    }
}

/// The sample of a plain call or return, with no more than its line in a trace of calls needs.
#[derive(Clone, Copy)]
pub struct Leap {
    pub is_return: bool,
    /// The function that it is made in, and the one that it calls or returns from, as [`Crossings`] numbers them.
    pub source: u32,
    pub function: u32,
    /// The target of a call, or the address of a return.
    pub address: Address,
    /// How many calls are open after it.
    pub depth: u32,
}

/// Takes the samples of a slice, in order and unfiltered.
pub trait Samples {
    fn sample(&mut self, sample: &Sample<'_>);

    /// A gap that `--itrace=e` asks for.
    fn gap(&mut self, _stamp: &Stamp, _cause: Cause, _address: Address) {}

    /// A record that was asked for and is no sample.
    fn record(&mut self, _index: usize, _record: &Record<'_>) {}

    /// Offers the taken steps among `stretch.exits()[exits]` all at once, as branch samples that have only addresses
    /// and flags. Returns false to get them one by one.
    fn branches(&mut self, _stretch: &Stretch<'_>, _exits: std::ops::Range<usize>) -> bool {
        false
    }

    /// Whether plain calls and returns in this stretch are to come as [`leaps`](Self::leaps).
    fn takes_leaps(&self, _stretch: &Stretch<'_>) -> bool {
        false
    }

    fn leaps(&mut self, _stamp: &Stamp, _leaps: &[Leap], _crossings: &Crossings<'_>) {}
}
