//! Drives an Intel PT unit for each CPU.

use super::MOST_CPUS;
use super::guest::Register;
use super::hardware::{CpuState, Hardware, Setup, flag, keep_oldest};
use super::insn::{Insn, InsnKind};
use crate::pt::UnitOptions;
use crate::pt::clock::Clocks;
use crate::pt::unit::Unit;
use crate::system::in_kernel;

/// The core and the TSC both run at 1 GHz. The driver tells perf the same.
pub const CLOCKS: Clocks = Clocks { tsc_at_start: 0, tsc_ratio: 10, core_ratio: 10, tsc_per_ctc: 40 };

/// The Intel PT units of a machine.
pub struct IntelPt {
    units: Vec<Unit>,
}

impl IntelPt {
    pub fn new() -> IntelPt {
        IntelPt { units: (0..MOST_CPUS).map(|cpu| Unit::new(UnitOptions::default(), CLOCKS, cpu as u64)).collect() }
    }

    /// The CPU's unit, once it has sent the timing packets that are due.
    fn unit(&mut self, state: &CpuState) -> &mut Unit {
        let unit = &mut self.units[state.cpu];
        unit.advance(state.now.saturating_sub(unit.now));
        unit
    }
}

/// The event's `config` has the bits of IA32_RTIT_CTL.
fn options(config: u64) -> UnitOptions {
    let bit = |number: u32| config >> number & 1 == 1;
    UnitOptions {
        cyc: bit(1),
        no_mtc: !bit(9),
        no_tsc: !bit(10),
        noretcomp: bit(11),
        mtc_period: config >> 14 & 15,
        cyc_thresh: config >> 19 & 15,
        psb_period: config >> 24 & 15,
        keep_ret_stack: true,
        ..UnitOptions::default()
    }
}

fn traced_cr3(state: &CpuState) -> Option<u64> {
    state.setup.has(flag::KERNEL).then(|| state.guest.get(Register::Cr3))
}

fn trace_branch(unit: &mut Unit, insn: Insn, state: &CpuState) {
    let to = state.next;
    match insn.kind {
        InsnKind::Conditional => unit.conditional(to != insn.end),
        // A call to the next instruction only fetches the IP, and is not stacked.
        InsnKind::Call if to != insn.end => unit.call(insn.end),
        InsnKind::IndirectCall => {
            unit.call(insn.end);
            unit.indirect(to);
        }
        InsnKind::IndirectJump | InsnKind::SystemCall | InsnKind::ExceptionReturn => unit.indirect(to),
        InsnKind::Return => unit.ret(to),
        InsnKind::WriteCr3 => unit.switch_page_tables(state.guest.get(Register::Cr3)),
        _ => {}
    }
}

impl Hardware for IntelPt {
    fn has_fine_clock(&self, setup: &Setup) -> bool {
        options(setup.config).cyc
    }

    fn start(&mut self, state: &CpuState) {
        let unit = &mut self.units[state.cpu];
        unit.program(options(state.setup.config));
        unit.now = unit.now.max(state.now);
        unit.cr3 = traced_cr3(state);
        unit.enable(state.setup.has(flag::FIRST_START));
        if state.setup.traces(state.next) {
            unit.enter(state.next);
        }
    }

    fn stop(&mut self, state: &CpuState) {
        let unit = self.unit(state);
        if state.setup.traces(state.next) {
            unit.leave(Some(state.next));
        }
        unit.disable();
    }

    fn retire(&mut self, insn: Insn, state: &CpuState) {
        if insn.kind == InsnKind::Wait {
            self.units[state.cpu].wake(state.now);
        }
        let (unit, to) = (self.unit(state), state.next);
        let goes_on = state.setup.traces(to);
        match (state.setup.traces(insn.address), goes_on) {
            (true, true) => trace_branch(unit, insn, state),
            (true, false) if in_kernel(insn.address) == in_kernel(to) => unit.leave_range(to),
            (true, false) => unit.leave(None),
            (false, true) => unit.enter(to),
            (false, false) => {}
        }
        if unit.psb_due() {
            unit.cr3 = traced_cr3(state);
            unit.psb(goes_on.then_some(to));
        }
    }

    fn exception(&mut self, resume: u64, _: bool, state: &CpuState) {
        let unit = self.unit(state);
        match (state.setup.traces(resume), state.setup.traces(state.next)) {
            (true, true) => unit.interrupt(resume, state.next),
            (true, false) => unit.leave(Some(resume)),
            (false, true) => unit.enter(state.next),
            (false, false) => {}
        }
    }

    fn pending(&self, cpu: usize) -> usize {
        self.units[cpu].bytes.len()
    }

    fn collect(&mut self, cpu: usize, room: usize) -> (Vec<u8>, bool) {
        keep_oldest(self.units[cpu].take_bytes(), room)
    }
}
