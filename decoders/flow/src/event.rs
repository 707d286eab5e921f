//! What a decoder reports, and the sink that it reports to.

use std::fmt;

use crate::{Address, BlockRef, Reads, Scope, Step, Steps, Ticks};

/// Takes the flow from a decoder.
///
/// Steps and events come in the order in which they happened. A taken step leads to the next step or, if an event
/// that is not [`Now::before_exit`] comes first, to that event's [`Now::address`].
pub trait Sink {
    /// What [`steps`](Self::steps) looks at.
    #[doc(hidden)]
    const READS: Reads = Reads::Steps;

    /// A block ran.
    fn step(&mut self, step: Step);

    /// Several blocks ran, which the TNT cache holds as one entry.
    #[doc(hidden)]
    #[inline(always)]
    fn steps(&mut self, steps: Steps<'_>) {
        if Self::READS.is_ordered() {
            steps.padded().into_iter().take(steps.count()).for_each(|step| self.step(step));
        }
    }

    /// For a sink that [`Reads::Hits`]: a step has led to `next` this many more times.
    #[doc(hidden)]
    fn hits(&mut self, _step: Step, _next: BlockRef, _count: u64) {}

    /// Something happened that steps cannot express.
    fn event(&mut self, now: &Now, event: Event);

    /// Asks the decoder to halt soon. It can be run again afterwards.
    fn is_full(&self) -> bool {
        false
    }
}

/// The state of the flow at an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Now {
    /// Where the steps so far have led, or [`Address::NONE`]. Meaningless if `before_exit`.
    pub address: Address,
    /// The event falls inside the next step, just before its last instruction.
    /// Timing packets date the branch that follows them, not the instructions that lead up to it.
    pub before_exit: bool,
    /// Instructions since the decoder began its stream.
    pub instructions: u64,
    /// Taken steps and [`Event::Branch`]es since the decoder began its stream.
    pub branches: u64,
    /// The time from here on; zero if there is none yet.
    pub time: Ticks,
    /// The scope from here on.
    pub scope: Scope,
    /// Flags that every instruction has from here on.
    pub mode: Flags,
}

bitflags::bitflags! {
    /// What kind of branch something is. The bits are those of perf's dlfilter interface.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Flags: u32 {
        /// Any branch.
        const BRANCH = 1;
        /// It enters a function or handler.
        const CALL = 1 << 1;
        /// It leaves one.
        const RETURN = 1 << 2;
        /// It has a condition.
        const CONDITIONAL = 1 << 3;
        /// It is a system call, or the return from one.
        const SYSTEM = 1 << 4;
        /// No instruction asked for it.
        const ASYNC = 1 << 5;
        /// It is an interrupt or exception, or the return from one.
        const INTERRUPT = 1 << 6;
        /// It aborts a transaction.
        const TX_ABORT = 1 << 7;
        /// The trace begins at its target.
        const TRACE_BEGIN = 1 << 8;
        /// The trace ends at its source.
        const TRACE_END = 1 << 9;
        /// It is in a transaction.
        const IN_TX = 1 << 10;
        /// It enters a virtual machine.
        const VM_ENTRY = 1 << 11;
        /// It leaves one.
        const VM_EXIT = 1 << 12;
        /// Interrupts are off.
        const INTERRUPTS_OFF = 1 << 13;
        /// It turns interrupts on or off.
        const INTERRUPTS_TOGGLED = 1 << 14;
    }
}

/// Something in the flow other than a block.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Only the time, scope or mode has changed, or the decoder has halted.
    Changed,
    /// A branch that is no taken step: an interrupt, an abort, an edge of the trace.
    Branch(Branch),
    /// Some of the flow is unknown.
    Gap(Gap),
    /// Something that the hardware says beside the flow, and the address that it belongs to.
    Note(Address, Note),
}

/// A transfer of control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Branch {
    /// Its source, or [`Address::NONE`] where the trace begins.
    pub from: Address,
    /// Its target, or [`Address::NONE`] if that is not traced.
    pub to: Address,
    /// Its kind.
    pub flags: Flags,
    /// If the last instruction of the step before made it, the length of that; otherwise zero.
    pub length: u8,
    /// For an exception, where the flow goes on after its handler, if the trace says; otherwise [`Address::NONE`].
    pub back: Address,
}

impl Branch {
    /// A branch that no instruction made.
    pub fn new(from: Address, to: Address, flags: Flags) -> Branch {
        Branch { from, to, flags: flags | Flags::BRANCH, length: 0, back: Address::NONE }
    }

    /// The trace begins at `address`.
    pub fn begin(address: Address) -> Branch {
        Branch::new(Address::NONE, address, Flags::TRACE_BEGIN)
    }
}

/// A hole in the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// Why.
    pub cause: Cause,
    /// The last address known, or [`Address::NONE`].
    pub address: Address,
    /// How far into its stream the decoder was.
    pub position: u64,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (at offset {:#x} of the trace", self.cause, self.position)?;
        if self.address == Address::NONE { f.write_str(")") } else { write!(f, ", address {:#x})", self.address) }
    }
}

impl std::error::Error for Gap {}

/// Why some flow is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The hardware made trace faster than it could write it.
    Overflow,
    /// The recorder did not empty the buffer in time.
    LostData,
    /// Bytes that are no packet.
    BadPacket,
    /// The code cannot have made this trace.
    Mismatch,
    /// What ran since the flow before was not traced or not kept: the trace was paused, or goes on in another
    /// snapshot, or the thread may have run on another CPU in between.
    Unrecorded,
    /// A return is traced only as such, and its call fell into an earlier gap.
    UnknownCaller,
    /// The code loops for ever without leaving any trace.
    EndlessLoop,
    /// Nothing is known to be mapped at the address.
    Unmapped,
    /// The bytes of a file are not to be had.
    NoCode {
        /// The file, as [`Region::owner`](crate::Region::owner) numbers it.
        owner: u32,
    },
    /// The bytes at the address are no instruction that we know.
    UnknownInstruction,
    /// More distinct blocks ran than a decode can hold.
    TooMuchCode,
    /// The 64 branches of an emulated PTWRITE are incomplete.
    BrokenPayload,
    /// The trace starts between two sync marks, so what precedes the first cannot be read.
    Unsynced,
    /// The trace unit was told to leave these instructions out, and at most counted them.
    Elided,
    /// The address had different code at different times, and the trace does not tell at which of them it ran.
    Ambiguous,
    /// The recorder had the trace, but did not write it.
    Dropped,
}

impl Cause {
    /// Whether the trace is sound but the code could not be read.
    pub fn is_lack_of_code(self) -> bool {
        matches!(
            self,
            Cause::Unmapped | Cause::NoCode { .. } | Cause::UnknownInstruction | Cause::TooMuchCode | Cause::Ambiguous
        )
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cause::Overflow => "the trace unit overflowed",
            Cause::LostData | Cause::Dropped => "the recorder lost trace",
            Cause::BadPacket => "the trace has bytes that are no packet",
            Cause::Mismatch => "the trace does not match the code",
            Cause::Unrecorded => "some of the flow was not recorded",
            Cause::UnknownCaller => "a return goes to a call that fell into an earlier gap",
            Cause::EndlessLoop => "the code loops for ever without leaving trace",
            Cause::Unmapped | Cause::NoCode { .. } => "there is no code at the address",
            Cause::UnknownInstruction => "the code has an unknown instruction",
            Cause::TooMuchCode => "more code ran than a decoder can hold",
            Cause::BrokenPayload => "an emulated PTWRITE is incomplete",
            Cause::Unsynced => "trace that precedes the first sync mark cannot be read",
            Cause::Elided => "the trace unit left instructions out",
            Cause::Ambiguous => "the address had different code at different times",
        })
    }
}

/// Something that the hardware says beside the flow.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Note {
    /// A sync mark at this position of the stream.
    Sync(u64),
    /// The core now runs at this multiple of the bus clock.
    Frequency(u8),
    /// The trace's clock reads this. Only where asked for: it runs ahead of [`Now::time`].
    Clock(Ticks),
    /// This many more cycles have passed. Only where asked for.
    Cycles {
        /// The number of cycles.
        count: u64,
        /// Whether the count ends exactly at this point of the flow.
        exact: bool,
    },
    /// The flow passed here. Only from a quick decode, which walks no code.
    Visit,
    /// The program wrote a value to the trace.
    Payload {
        /// The value.
        value: u64,
        /// Whether the address is that of the instruction that wrote it.
        exact: bool,
    },
    /// A transaction began, committed or aborted; the flags are those from then on.
    Transaction(Flags),
    /// MWAIT ran with these hints (low word) and extensions (high word).
    Wait(u64),
    /// The core entered a sleep state; the payload of Intel's PWRE packet.
    Sleep(u64),
    /// Execution stopped.
    Stopped {
        /// Whether the address is exact.
        exact: bool,
    },
    /// The core woke; the payload of Intel's PWRX packet.
    Wake(u64),
    /// An interrupt, VM exit or the like, as Intel's event trace numbers them.
    Control {
        /// Its type.
        kind: u8,
        /// Its vector.
        vector: u8,
        /// Whether the address is exact.
        exact: bool,
        /// What came with it.
        data: Box<[EventData]>,
    },
    /// Interrupts were turned on or off.
    Interrupts {
        /// Whether they are on now.
        enabled: bool,
        /// The branch that did it, if one did.
        by: Option<Branch>,
    },
    /// A sample of a performance counter, written into the trace.
    Counter(Box<Registers>),
    /// Events that the trace unit was set to watch for have happened, one for each bit.
    Trigger(u8),
    /// This branch was taken, but an exception came before its target ran. As in perf, the [`Event::Branch`] that
    /// follows stands for both.
    Preempted(Branch),
}

/// The type and the value of a datum that came with a [`Note::Control`].
pub type EventData = (u8, u64);

/// The values of a [`Note::Counter`]: the group, the item within the group, and the value.
pub type Registers = [(u8, u8, u64)];
