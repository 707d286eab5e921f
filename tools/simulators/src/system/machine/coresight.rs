//! Drives an ETMv4 or ETE for each CPU, and their sinks: a TRBE each, or one ETR.

use super::MOST_CPUS;
use super::guest::Register;
use super::hardware::{CpuState, Hardware, Setup, flag, keep_oldest};
use super::insn::{Insn, InsnKind};
use crate::etm::frames;
use crate::etm::isa::Isa;
use crate::etm::packets::{Address, CYCLE_THRESHOLD, Encoder, Exception, TidField};
use crate::system::in_kernel;

// Bits of the event's `config` in Linux 6.12.
const CYCLE_ACCURATE: u64 = 1 << 12;
const CONTEXT_ID_EL1: u64 = 1 << 14;
const CONTEXT_ID_EL2: u64 = 1 << 15;
const TIMESTAMPS: u64 = 1 << 28;
const RETURN_STACK: u64 = 1 << 29;

/// As Linux sets TRCSYNCPR.
const BYTES_BETWEEN_SYNCS: usize = 4096;
/// Linux asks for a timestamp in every cycle. One at the first waypoint after this many instructions gives one about
/// every nine, as real cores do.
const LEAST_BETWEEN_TIMESTAMPS: u64 = 6;
/// The generic timer runs at 62.5 MHz. The other clock runs at 25 MHz, and started earlier.
const NANOSECONDS_PER_TICK: u64 = 16;
const OTHER_NANOSECONDS_PER_TICK: u64 = 40;
const OTHER_CLOCK_AT_START: u64 = 0x0001_2345_6789;
/// A unit hands the ETR its bytes in bursts.
const BURST: usize = 64;

/// The trace unit of one CPU, from a start to a stop.
#[derive(Default)]
struct Source {
    encoder: Encoder,
    to_etr: bool,
    is_on: bool,
    handed_over: usize,
    next_sync: usize,
    /// The exception level and thread that the trace stated last.
    context: (u8, u32),
    /// The time of the last timestamp.
    stamped: u64,
    last_cycle_count: Option<u64>,
}

fn a64(pc: u64) -> Address {
    Address { pc, isa: Isa::A64 }
}

fn context(state: &CpuState) -> (u8, u32) {
    let kernel_level = if state.setup.has(flag::KERNEL_AT_EL2) { 2 } else { 1 };
    let traces_threads = state.setup.config & (CONTEXT_ID_EL1 | CONTEXT_ID_EL2) != 0;
    (if in_kernel(state.next) { kernel_level } else { 0 }, if traces_threads { state.tid } else { 0 })
}

impl Source {
    fn written(&self) -> usize {
        self.handed_over + self.encoder.out.len()
    }

    fn sync(&mut self) {
        self.encoder.sync();
        self.next_sync = self.written() + BYTES_BETWEEN_SYNCS;
    }

    fn timestamp(&mut self, state: &CpuState) {
        if state.setup.config & TIMESTAMPS != 0 {
            self.stamped = self.stamped.max(state.now);
            let ticks = match state.setup.has(flag::OTHER_CLOCK) {
                true => OTHER_CLOCK_AT_START + self.stamped / OTHER_NANOSECONDS_PER_TICK,
                false => self.stamped / NANOSECONDS_PER_TICK,
            };
            self.encoder.timestamp(ticks, self.last_cycle_count.map_or(0, |then| state.now.saturating_sub(then)));
        }
    }

    fn address_and_context(&mut self, state: &CpuState) {
        self.context = context(state);
        self.encoder.exception_level = self.context.0;
        self.encoder.address_and_context(a64(state.next), state.tid, false);
    }

    /// Says where an exception or a return from one led.
    fn target(&mut self, state: &CpuState) {
        if context(state) == self.context {
            self.encoder.address(a64(state.next));
        } else {
            self.address_and_context(state);
        }
    }

    fn trace_on(&mut self, state: &CpuState) {
        if self.written() >= self.next_sync {
            self.sync();
        }
        self.encoder.trace_on();
        self.last_cycle_count = None;
        self.address_and_context(state);
        self.timestamp(state);
    }

    fn waypoint(&mut self, insn: Insn, state: &CpuState) {
        let (to, goes_on) = (a64(state.next), state.setup.traces(state.next));
        self.encoder.atom(insn.kind != InsnKind::Conditional || state.next != insn.end);
        match insn.kind {
            InsnKind::IndirectCall => self.encoder.address(to),
            InsnKind::IndirectJump | InsnKind::Return if !self.encoder.predict_return(to) => self.encoder.address(to),
            InsnKind::Isb if context(state) != self.context => self.address_and_context(state),
            InsnKind::ExceptionReturn => {
                if !state.setup.has(flag::ETE) {
                    self.encoder.exception_return();
                }
                if goes_on {
                    self.target(state);
                }
            }
            _ => {}
        }
        if matches!(insn.kind, InsnKind::Call | InsnKind::IndirectCall) && state.setup.config & RETURN_STACK != 0 {
            self.encoder.push_return(a64(insn.end));
        }
        let cycles = self.last_cycle_count.map(|then| state.now.saturating_sub(then));
        if state.setup.config & CYCLE_ACCURATE != 0 && cycles.is_none_or(|cycles| cycles >= CYCLE_THRESHOLD) {
            self.encoder.cycle_count(cycles);
            self.last_cycle_count = Some(state.now);
        }
        if goes_on && self.written() >= self.next_sync {
            self.sync();
            self.address_and_context(state);
            self.timestamp(state);
        } else if !goes_on || state.now >= self.stamped + LEAST_BETWEEN_TIMESTAMPS {
            self.timestamp(state);
        }
    }
}

/// The type that ETMv4 gives the exception that is being taken.
fn exception_type(is_interrupt: bool, state: &CpuState) -> Exception {
    let syndrome = if state.setup.has(flag::KERNEL_AT_EL2) { Register::EsrEl2 } else { Register::EsrEl1 };
    match state.guest.get(syndrome) >> 26 & 63 {
        _ if is_interrupt => Exception::Irq,
        0x15 => Exception::Call,
        0x20 | 0x21 => Exception::InstructionFault,
        0x24 | 0x25 => Exception::DataFault,
        0x30..=0x33 | 0x3c => Exception::InstructionDebug,
        _ => Exception::Trap,
    }
}

/// The CoreSight components of a machine.
pub struct CoreSight {
    sources: Vec<Source>,
    /// Each byte with its trace ID before it.
    etr: Vec<(u8, u8)>,
}

impl CoreSight {
    pub fn new() -> CoreSight {
        CoreSight { sources: (0..MOST_CPUS).map(|_| Source::default()).collect(), etr: Vec::new() }
    }

    fn feed_etr(&mut self, cpu: usize, least: usize) {
        let source = &mut self.sources[cpu];
        if source.to_etr && source.encoder.out.len() >= least {
            let trace_id = 0x10 + 2 * cpu as u8;
            source.handed_over += source.encoder.out.len();
            self.etr.extend(source.encoder.out.drain(..).map(|byte| (trace_id, byte)));
        }
    }
}

impl Hardware for CoreSight {
    fn has_fine_clock(&self, setup: &Setup) -> bool {
        setup.config & TIMESTAMPS != 0
    }

    fn start(&mut self, state: &CpuState) {
        let config = state.setup.config;
        let tid_field = match () {
            () if config & CONTEXT_ID_EL2 != 0 => TidField::Vmid,
            () if config & CONTEXT_ID_EL1 != 0 => TidField::ContextId,
            () => TidField::None,
        };
        let encoder = Encoder::new(tid_field, config & CYCLE_ACCURATE != 0);
        let source = &mut self.sources[state.cpu];
        *source = Source { encoder, to_etr: state.setup.has(flag::TO_ETR), is_on: true, ..Source::default() };
        source.sync();
        if state.setup.traces(state.next) {
            source.trace_on(state);
        }
    }

    /// The driver stops just after an ISB, so every instruction has had its waypoint.
    fn stop(&mut self, state: &CpuState) {
        self.sources[state.cpu].encoder.flush_atoms();
        self.sources[state.cpu].is_on = false;
        self.feed_etr(state.cpu, 0);
    }

    fn retire(&mut self, insn: Insn, state: &CpuState) {
        use InsnKind::{Call, Conditional, ExceptionReturn, IndirectCall, IndirectJump, Isb, Jump, Return, Wait};
        let is_waypoint = match insn.kind {
            Conditional | Jump | IndirectJump | Call | IndirectCall | Return | ExceptionReturn | Isb => true,
            // The ETE has TRCIDR2.WFXMODE.
            Wait => state.setup.has(flag::ETE),
            _ => false,
        };
        if is_waypoint && state.setup.traces(insn.address) {
            self.sources[state.cpu].waypoint(insn, state);
            self.feed_etr(state.cpu, BURST);
        } else if is_waypoint && state.setup.traces(state.next) {
            self.sources[state.cpu].trace_on(state);
        }
    }

    fn exception(&mut self, resume: u64, is_interrupt: bool, state: &CpuState) {
        let (source, goes_on) = (&mut self.sources[state.cpu], state.setup.traces(state.next));
        if state.setup.traces(resume) {
            source.encoder.exception(exception_type(is_interrupt, state), a64(resume), false);
            if goes_on {
                source.target(state);
            }
            source.timestamp(state);
        } else if goes_on {
            source.trace_on(state);
        }
    }

    /// An ETR raises no interrupt, so nothing is ever pending in it.
    fn pending(&self, cpu: usize) -> usize {
        if self.sources[cpu].to_etr { 0 } else { self.sources[cpu].written() }
    }

    /// Linux empties an ETR only when its last source stops. By then it may have wrapped.
    fn collect(&mut self, cpu: usize, room: usize) -> (Vec<u8>, bool) {
        if !self.sources[cpu].to_etr {
            return keep_oldest(std::mem::take(&mut self.sources[cpu].encoder.out), room);
        }
        if self.sources.iter().any(|source| source.is_on && source.to_etr) {
            return (Vec::new(), false);
        }
        let mut trace = frames::format(&std::mem::take(&mut self.etr));
        trace.extend(frames::PADDING);
        let overwritten = trace.len().saturating_sub(room).next_multiple_of(frames::BARRIER.len());
        trace.drain(..overwritten);
        if let Some(first) = trace.first_chunk_mut().filter(|_| overwritten != 0) {
            *first = frames::BARRIER;
        }
        (trace, overwritten != 0)
    }
}
