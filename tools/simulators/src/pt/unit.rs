//! One trace unit: decides which packets to write, and when.

use super::clock::Clocks;
use super::options::UnitOptions;
use super::packets::{IpKind, Outcomes, Packet};
use crate::common::random::FoldMix;
use std::collections::VecDeque;

const RETURN_STACK_DEPTH: usize = 64;
const NEVER: u64 = u64::MAX;

/// The packet generator of one CPU.
pub struct Unit {
    options: UnitOptions,
    clocks: Clocks,
    random: FoldMix,
    pub bytes: Vec<u8>,
    pub psb_offsets: Vec<usize>,
    /// In core cycles.
    pub now: u64,
    /// The width of the code that runs.
    pub bits: u32,
    /// What PSB+ states of the page tables, which is nothing unless the kernel is traced.
    pub cr3: Option<u64>,
    next_psb: usize,
    next_mtc: u64,
    last_cyc: u64,
    /// `None` when the next address must be sent whole.
    last_ip: Option<u64>,
    mode_sent: bool,
    waiting: Outcomes,
    waiting_since: u64,
    deferred_tips: Vec<u64>,
    returns: VecDeque<u64>,
}

impl Unit {
    pub fn new(options: UnitOptions, clocks: Clocks, seed: u64) -> Unit {
        Unit {
            options,
            clocks,
            random: FoldMix(seed),
            bytes: Vec::new(),
            psb_offsets: Vec::new(),
            now: 0,
            bits: 64,
            cr3: None,
            next_psb: 0,
            next_mtc: NEVER,
            last_cyc: 0,
            last_ip: None,
            mode_sent: false,
            waiting: Outcomes::NONE,
            waiting_since: 0,
            deferred_tips: Vec::new(),
            returns: VecDeque::new(),
        }
    }

    #[inline]
    fn put(&mut self, packet: Packet) {
        packet.encode(&mut self.bytes);
    }

    fn put_ip(&mut self, kind: IpKind, ip: u64) {
        if self.options.padding != 0 {
            self.pad(u64::from(self.options.padding) + 1);
        }
        let last_ip = self.last_ip.replace(ip);
        self.put(Packet::Ip { kind, ip, last_ip });
    }

    fn put_mode(&mut self) {
        self.put(Packet::ModeExec { bits: self.bits });
        self.mode_sent = true;
    }

    fn pad(&mut self, fewer_than: u64) {
        let len = self.bytes.len() + self.random.below(fewer_than) as usize;
        self.bytes.resize(len, 0);
    }

    /// The CYC packet that goes before a cycle-eligible packet about `time`.
    fn put_cyc(&mut self, time: u64) {
        let cycles = time.saturating_sub(self.last_cyc);
        if self.options.cyc && cycles >= 1 << self.options.cyc_thresh.saturating_sub(1) {
            self.last_cyc = time;
            self.put(Packet::Cyc(cycles));
        }
    }

    fn put_clocks(&mut self) {
        if !self.options.no_tsc {
            let (tsc, ratio) = (self.clocks.tsc(self.now), self.clocks.tsc_per_ctc);
            self.put_cyc(self.now);
            self.put(Packet::Tsc(tsc));
            if !self.options.no_mtc {
                self.put(Packet::Tma { ctc: (tsc / ratio) as u16, fast_counter: (tsc % ratio) as u8 });
            }
        }
        self.put(Packet::Cbr(self.clocks.core_ratio as u8));
    }

    /// Sends the waiting branch outcomes, then any TIPs held back behind them.
    pub fn flush(&mut self) {
        if self.waiting == Outcomes::NONE {
            return;
        }
        self.put_cyc(self.waiting_since);
        self.put(Packet::Tnt(self.waiting));
        self.waiting = Outcomes::NONE;
        for ip in std::mem::take(&mut self.deferred_tips) {
            self.put_ip(IpKind::Tip, ip);
        }
    }

    fn schedule_mtc(&mut self) {
        if !self.options.no_mtc {
            let period = self.clocks.tsc_per_ctc << self.options.mtc_period;
            self.next_mtc = self.clocks.cycle_of((self.clocks.tsc(self.now) / period + 1) * period);
        }
    }

    /// Lets time pass.
    #[inline]
    pub fn advance(&mut self, cycles: u64) {
        let until = self.now + cycles;
        while self.next_mtc <= until {
            self.flush();
            self.now = self.next_mtc;
            self.put_cyc(self.now);
            let ctc = self.clocks.tsc(self.now) / self.clocks.tsc_per_ctc;
            self.put(Packet::Mtc((ctc >> self.options.mtc_period) as u8));
            self.schedule_mtc();
        }
        self.now = until;
    }

    #[inline]
    pub fn psb_due(&self) -> bool {
        self.bytes.len() >= self.next_psb
    }

    /// PSB+. `ip` is the next instruction, or `None` outside the traced privilege level.
    pub fn psb(&mut self, ip: Option<u64>) {
        self.flush();
        self.psb_offsets.push(self.bytes.len());
        self.next_psb = self.bytes.len() + self.options.bytes_between_psbs();
        self.put(Packet::Psb);
        self.pad(4);
        // Real traces give the next address in full, though the SDM lets it be compressed against 0.
        self.last_ip = self.options.short_psb_ip.then_some(0);
        self.returns.clear();
        self.mode_sent = false;
        self.put_clocks();
        if let Some(cr3) = self.cr3 {
            self.put(Packet::Pip(cr3));
        }
        if let Some(ip) = ip {
            self.put_mode();
            self.put_ip(IpKind::Fup, ip);
        }
        self.put(Packet::PsbEnd);
    }

    /// The kernel loads CR3.
    pub fn switch_page_tables(&mut self, cr3: u64) {
        self.flush();
        self.put(Packet::Pip(cr3));
    }

    /// The core wakes at `now` from a sleep in which it sent no MTC.
    pub fn wake(&mut self, now: u64) {
        self.flush();
        self.now = self.now.max(now);
        self.last_cyc = self.now;
        self.schedule_mtc();
        self.put_clocks();
    }

    /// The kernel sets the unit up for an event whose buffer may hold another CPU's trace.
    pub fn program(&mut self, options: UnitOptions) {
        self.options = options;
        self.last_ip = None;
    }

    /// Hands over what was written. The count of bytes until the next PSB goes on.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        self.next_psb = self.next_psb.saturating_sub(self.bytes.len());
        self.psb_offsets.clear();
        std::mem::take(&mut self.bytes)
    }

    /// The kernel sets TraceEn.
    pub fn enable(&mut self, with_psb: bool) {
        self.last_cyc = self.now;
        self.mode_sent = false;
        self.schedule_mtc();
        if with_psb || self.psb_due() {
            self.psb(None);
        } else {
            self.put_clocks();
        }
    }

    /// The kernel clears TraceEn.
    pub fn disable(&mut self) {
        self.flush();
        self.pad(16);
        self.returns.clear();
        self.next_mtc = NEVER;
    }

    /// Execution enters the traced privilege level.
    pub fn enter(&mut self, ip: u64) {
        self.put_cyc(self.now);
        if !self.mode_sent {
            self.put_mode();
        }
        self.put_ip(IpKind::TipPge, ip);
    }

    /// Execution leaves it: by a far branch, or by an interrupt before the instruction `interrupted`.
    pub fn leave(&mut self, interrupted: Option<u64>) {
        self.flush();
        if let Some(ip) = interrupted {
            self.put_ip(IpKind::Fup, ip);
        }
        self.put_cyc(self.now);
        self.put(Packet::TipPgd);
        if !self.options.keep_ret_stack {
            self.returns.clear();
        }
    }

    /// A branch to `target` leaves the ranges of the address filter.
    pub fn leave_range(&mut self, target: u64) {
        self.flush();
        self.put_cyc(self.now);
        self.put_ip(IpKind::TipPgd, target);
        self.returns.clear();
    }

    /// An interrupt before the instruction at `ip` leads to a handler that is traced too.
    pub fn interrupt(&mut self, ip: u64, handler: u64) {
        self.flush();
        self.put_ip(IpKind::Fup, ip);
        self.tip(handler);
    }

    /// Packets were dropped for the last `cycles`. `ip` is where they start again, if that is traced.
    pub fn overflow(&mut self, cycles: u64, ip: Option<u64>) {
        self.now += cycles;
        self.schedule_mtc();
        self.last_cyc = self.now;
        self.put(Packet::Ovf);
        self.last_ip = None;
        self.returns.clear();
        if let Some(ip) = ip {
            self.put_ip(IpKind::Fup, ip);
        }
    }

    #[inline]
    pub fn conditional(&mut self, taken: bool) {
        if self.waiting == Outcomes::NONE {
            self.waiting_since = self.now;
        }
        self.waiting = self.waiting.and(taken);
        let capacity = if self.options.long_tnt { Outcomes::LONG_CAPACITY } else { Outcomes::SHORT_CAPACITY };
        if self.waiting.count() == capacity {
            self.flush();
        }
    }

    fn tip(&mut self, target: u64) {
        self.flush();
        if self.random.below(32) == 0 {
            self.pad(4);
        }
        self.put_cyc(self.now);
        self.put_ip(IpKind::Tip, target);
    }

    pub fn indirect(&mut self, target: u64) {
        if self.options.defer_tip && self.waiting != Outcomes::NONE {
            self.deferred_tips.push(target);
        } else {
            self.tip(target);
        }
    }

    pub fn call(&mut self, return_address: u64) {
        if self.returns.len() == RETURN_STACK_DEPTH {
            self.returns.pop_front();
        }
        self.returns.push_back(return_address);
    }

    /// Every RET pops the stack, whether or not it goes where the stack says.
    pub fn ret(&mut self, target: u64) {
        if self.returns.pop_back() == Some(target) && !self.options.noretcomp {
            self.conditional(true);
        } else {
            self.tip(target);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pt::clock::CLOCKS;

    /// What the unit writes, less its seeded padding. The last address starts as 0x1111.
    fn trace(options: UnitOptions, events: impl FnOnce(&mut Unit)) -> Vec<u8> {
        let mut unit = Unit::new(UnitOptions { no_tsc: true, no_mtc: true, ..options }, CLOCKS, 1);
        unit.last_ip = Some(0x1111);
        events(&mut unit);
        unit.flush();
        unit.bytes.into_iter().filter(|&byte| byte != 0).collect()
    }

    #[test]
    fn only_the_last_64_calls_have_compressed_returns() {
        let bytes = trace(UnitOptions::default(), |unit| {
            (0..65).for_each(|_| unit.call(0x2222));
            (0..65).for_each(|_| unit.ret(0x2222));
        });
        assert_eq!(bytes, [[0xfe; 10].as_slice(), &[0b0011_1110, 0x2d, 0x22, 0x22]].concat());
    }

    #[test]
    fn a_deferred_tip_follows_the_tnt_that_spans_it() {
        let events = |unit: &mut Unit| {
            unit.conditional(true);
            unit.indirect(0x2222);
            unit.conditional(false);
        };
        assert_eq!(trace(UnitOptions::default(), events), [0b110, 0x2d, 0x22, 0x22, 0b100]);
        assert_eq!(
            trace(UnitOptions { defer_tip: true, ..UnitOptions::default() }, events),
            [0b1100, 0x2d, 0x22, 0x22]
        );
    }

    #[test]
    fn a_psb_restates_mode_and_address_and_empties_the_return_stack() {
        let bytes = trace(UnitOptions::default(), |unit| {
            unit.call(0x2222);
            unit.psb(Some(0x3333));
            unit.ret(0x2222);
        });
        assert_eq!(bytes[..16], [0x02, 0x82].repeat(8));
        assert_eq!(bytes[16..], [0x02, 0x03, 32, 0x99, 0x01, 0x7d, 0x33, 0x33, 0x02, 0x23, 0x2d, 0x22, 0x22]);
    }

    #[test]
    fn an_interrupt_is_a_fup_and_a_tip_pgd() {
        assert_eq!(trace(UnitOptions::default(), |unit| unit.leave(Some(0x2222))), [0x3d, 0x22, 0x22, 0x01]);
    }

    #[test]
    fn the_address_after_an_overflow_is_whole() {
        assert_eq!(
            trace(UnitOptions::default(), |unit| unit.overflow(9, Some(0x2222))),
            [0x02, 0xf3, 0x7d, 0x22, 0x22]
        );
    }
}
