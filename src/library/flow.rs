//! The flow item by item: in order, or folded in parallel.

use std::convert::Infallible;
use std::ops::ControlFlow;

use unspool_flow::{Address, Cause, Flags};

use super::{Trace, as_result, known};
use crate::analysis::Stamp;
use crate::decode::{ReorderBuffer, Request};
use crate::output::losses;
use crate::recording::Nanos;
use crate::synth::{Branches, Itrace, Period, Sample, SampleKind, Samples, Synth, Wanted};

/// Who was running, where and when.
#[derive(Clone, Copy, Debug)]
pub struct Context(pub(super) Stamp);

impl Context {
    /// The process, if it is known.
    pub fn pid(&self) -> Option<i32> {
        known(self.0.pid)
    }

    /// The thread, if it is known.
    pub fn tid(&self) -> Option<i32> {
        known(self.0.tid)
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
    /// What made it.
    pub fn kind(&self) -> Transfer {
        Transfer::of(self.flags)
    }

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
    /// The cause, to match on.
    pub kind: Cause,
}

/// What made a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transfer {
    /// A jump without a condition.
    Jump,
    /// A jump with one.
    Conditional,
    /// A call instruction.
    Call,
    /// A return instruction.
    Return,
    /// A system call.
    SystemCall,
    /// The return from one.
    SystemReturn,
    /// An interrupt or an exception.
    Interrupt,
    /// The return from one.
    InterruptReturn,
    /// A transaction was aborted.
    Abort,
    /// A virtual machine was entered.
    VmEntry,
    /// It was left.
    VmExit,
    /// The trace begins, or goes on after code that it leaves out.
    TraceBegin,
    /// It ends, for none of the reasons above.
    TraceEnd,
}

impl Transfer {
    /// Every kind, in the order of their discriminants.
    pub const ALL: &[Transfer] = {
        use Transfer::*;
        &[
            Jump,
            Conditional,
            Call,
            Return,
            SystemCall,
            SystemReturn,
            Interrupt,
            InterruptReturn,
            Abort,
            VmEntry,
            VmExit,
            TraceBegin,
            TraceEnd,
        ]
    };

    pub(super) fn of(flags: Flags) -> Transfer {
        let has = |any| flags.intersects(any);
        match has(Flags::RETURN) {
            _ if has(Flags::TRACE_BEGIN) => Transfer::TraceBegin,
            _ if has(Flags::TX_ABORT) => Transfer::Abort,
            _ if has(Flags::VM_ENTRY) => Transfer::VmEntry,
            _ if has(Flags::VM_EXIT) => Transfer::VmExit,
            true if has(Flags::SYSTEM) => Transfer::SystemReturn,
            true if has(Flags::INTERRUPT) => Transfer::InterruptReturn,
            true => Transfer::Return,
            _ if has(Flags::SYSTEM) => Transfer::SystemCall,
            _ if has(Flags::INTERRUPT | Flags::ASYNC) => Transfer::Interrupt,
            _ if has(Flags::CALL) => Transfer::Call,
            _ if has(Flags::TRACE_END) => Transfer::TraceEnd,
            _ if has(Flags::CONDITIONAL) => Transfer::Conditional,
            _ => Transfer::Jump,
        }
    }

    /// Its word among perf's `flags`, such as `jcc`.
    pub fn name(self) -> &'static str {
        match self {
            Transfer::Jump => "jmp",
            Transfer::Conditional => "jcc",
            Transfer::Call => "call",
            Transfer::Return => "return",
            Transfer::SystemCall => "syscall",
            Transfer::SystemReturn => "sysret",
            Transfer::Interrupt => "int",
            Transfer::InterruptReturn => "iret",
            Transfer::Abort => "tx abrt",
            Transfer::VmEntry => "vmentry",
            Transfer::VmExit => "vmexit",
            Transfer::TraceBegin => "tr strt",
            Transfer::TraceEnd => "tr end",
        }
    }
}

/// Hands the selected samples and gaps to a closure, as items.
struct ItemSink<'a, F>(&'a Trace, F);

impl<F: FnMut(&Context, Item)> ItemSink<'_, F> {
    #[inline]
    fn offer(&mut self, stamp: &Stamp, item: Item) {
        if self.0.filter.has_stamp(&self.0.session, stamp) {
            self.1(&Context(*stamp), item);
        }
    }
}

impl<F: FnMut(&Context, Item)> Samples for ItemSink<'_, F> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>) {
        let item = match sample.what {
            SampleKind::Branch => Item::Branch(Branch { from: sample.ip.0, to: sample.addr.0, flags: sample.flags }),
            SampleKind::Instructions => Item::Instruction(sample.ip.0),
            _ => return,
        };
        self.offer(sample.stamp, item);
    }

    fn gap(&mut self, stamp: &Stamp, cause: Cause, address: Address) {
        self.offer(stamp, Item::Gap(Gap { address: address.0, cause: losses::key(cause), kind: cause }));
    }
}

impl Trace {
    /// Hands the flow of all CPUs to `visit` in order of time, until it breaks.
    ///
    /// Decoding runs ahead on other threads, by a bounded amount. `visit` is called on any of them, one call at a time.
    pub fn for_each(&self, visit: impl FnMut(&Context, Item) -> ControlFlow<()> + Send) {
        self.in_order(self.all_items(), visit);
    }

    /// The same for the gaps alone, which is quicker.
    pub fn for_each_gap(&self, mut visit: impl FnMut(&Context, Gap) -> ControlFlow<()> + Send) {
        self.in_order(Itrace::of(Wanted::ALL_ERRORS, Branches::None), |context, item| match item {
            Item::Gap(gap) => visit(context, gap),
            _ => ControlFlow::Continue(()),
        });
    }

    /// Folds the flow on all cores. Each worker gets a state from `new` and `add`s its items to that, and `merge` joins
    /// the states. Which worker gets which items varies from run to run, so the result must not depend on that.
    pub fn fold<T: Send>(
        &self,
        new: impl Fn() -> T + Sync,
        add: impl Fn(&mut T, &Context, Item) + Sync,
        merge: impl FnMut(T, T) -> T,
    ) -> T {
        let (synth, request) = self.synth(self.all_items());
        let Ok(workers) = self.pass(|| {
            self.session.for_each_slice(
                &request,
                || (synth.scratch(), new()),
                |(scratch, state), slice| {
                    synth.run(slice, scratch, &mut ItemSink(self, |context: &Context, item| add(state, context, item)));
                    Ok::<(), Infallible>(())
                },
            )
        });
        workers.into_iter().map(|(_, state)| state).reduce(merge).unwrap_or_else(new)
    }

    fn all_items(&self) -> Itrace {
        let mut itrace = Itrace::of(Wanted::ALL_ERRORS, Branches::All);
        itrace.wanted.set(Wanted::INSTRUCTIONS, self.instructions);
        itrace.period = Period::Instructions(1);
        itrace
    }

    fn synth(&self, itrace: Itrace) -> (Synth<'_>, Request) {
        let synth = Synth::new(&self.session, itrace);
        let request = synth.request(&self.filter.selection, |_| false, 4 * size_of::<(Context, Item)>());
        (synth, request)
    }

    fn in_order(&self, itrace: Itrace, mut visit: impl FnMut(&Context, Item) -> ControlFlow<()> + Send) {
        let (synth, request) = self.synth(itrace);
        let reorder = ReorderBuffer::new(|items: &mut Vec<(Context, Item)>| {
            as_result(items.drain(..).try_for_each(|(context, item)| visit(&context, item)))
        });
        // The only error is the one that stands for a break.
        let _ = self.pass(|| {
            self.session.for_each_slice(
                &request,
                || (synth.scratch(), Vec::new()),
                |(scratch, items), slice| {
                    synth.run(
                        slice,
                        scratch,
                        &mut ItemSink(self, |context: &Context, item| items.push((*context, item))),
                    );
                    reorder.finish(slice.number, items)
                },
            )
        });
    }
}
