//! Feeds timing packets to the clock, and dates the flow by it.

use unspool_flow::{Address, Code, Event, Note, Reason, Shape, Sink, Ticks};

use crate::Packet;
use crate::decoder::{Run, State};

impl<C: Code, S: Sink> Run<'_, C, S> {
    /// TSC, TMA, MTC, CYC and CBR, inside a PSB+ or not.
    pub(crate) fn on_timing(&mut self, packet: Packet) {
        let State { clock, cycles, .. } = &mut *self.state;
        match packet {
            Packet::Cyc(count) => return self.on_cyc(count),
            Packet::Mtc(mtc) => self.on_mtc(mtc),
            Packet::Tsc(low) => {
                clock.on_tsc(low, self.chunk.reference);
                self.clock_was_read();
            }
            Packet::Tma { ctc, fast_counter } => {
                clock.on_tma(ctc, fast_counter, self.config);
                self.derive_cycles();
            }
            Packet::Cbr(ratio) if ratio != clock.ratio => {
                clock.on_cbr(ratio, self.config);
                cycles.restart(clock, self.config);
            }
            _ => {}
        }
        self.state.clock.after_cyc = false;
    }

    #[inline]
    pub(crate) fn on_cyc(&mut self, count: u64) {
        // Damage can look like one. Seams do not compare what it would count from.
        if !self.config.cycle_accurate {
            return;
        }
        if self.config.report_cycles {
            let traced = if self.is_enabled() { count } else { 0 };
            self.state.cycles.add(traced);
        }
        if self.state.clock.on_cyc(count) {
            self.clock_was_read();
        }
        self.state.clock.after_cyc = true;
    }

    #[inline]
    pub(crate) fn on_mtc(&mut self, mtc: u8) {
        if self.state.clock.on_mtc(mtc, &self.packets, self.config) {
            self.derive_cycles();
            self.clock_was_read();
        }
    }

    #[inline]
    fn derive_cycles(&mut self) {
        if self.config.report_cycles && !self.config.cycle_accurate && self.is_enabled() {
            self.state.cycles.derive(&self.state.clock, self.config);
        }
    }

    /// Under a cycle threshold, a count is exact only for the packet right after its CYC.
    #[inline]
    pub(crate) fn age_cycles(&mut self) {
        if self.config.cycle_threshold {
            self.state.cycles.fresh &= self.state.clock.after_cyc;
        }
    }

    #[inline]
    pub(crate) fn clock_was_read(&mut self) {
        self.state.clocked_at = self.walker.cursor.instructions;
        if self.config.report_clock {
            self.walker.event(Event::Note(Address::NONE, Note::Clock(self.state.clock.now)));
        }
    }

    /// Whether timing packets have come that the next branch with a packet has to be dated by.
    #[inline]
    pub(crate) fn is_undated(&self) -> bool {
        let cycles = &self.state.cycles;
        (self.state.clock.now > self.walker.cursor.time) | cycles.fresh | (cycles.pending != 0)
    }

    #[inline]
    pub(crate) fn set_time(&mut self, time: Ticks) {
        if self.walker.set_time(time) {
            self.state.returns.make_stale();
        }
    }

    pub(crate) fn rescope(&mut self, reason: Reason) {
        if self.walker.rescope(reason) {
            self.state.returns.make_stale();
        }
    }

    /// Moves to the scope that `address` points to, and returns whether that is another.
    pub(crate) fn rescope_at(&mut self, address: Address) -> bool {
        let moved = self.walker.rescope_at(address);
        if moved {
            self.state.returns.make_stale();
        }
        moved
    }

    /// Brings the time up to the clock's, and returns the event that says so.
    #[inline(always)]
    fn catch_up(&mut self) -> Event {
        self.set_time(self.walker.cursor.time.max(self.state.clock.now));
        self.take_cycles()
    }

    /// The event that reports the cycles since the last such event, if they are wanted.
    #[inline]
    pub(crate) fn take_cycles(&mut self) -> Event {
        if !self.config.report_cycles {
            return Event::Changed;
        }
        let cycles = &mut self.state.cycles;
        let note =
            Note::Cycles { count: std::mem::take(&mut cycles.pending), exact: std::mem::take(&mut cycles.fresh) };
        Event::Note(Address::NONE, note)
    }

    /// Dates the last instruction of the next step, which has this shape.
    #[inline(always)]
    pub(crate) fn date_exit(&mut self, shape: Shape) {
        if self.is_undated() {
            let event = self.catch_up();
            self.walker.event_before_exit(shape, event);
        }
    }

    /// Dates the event that is reported next.
    pub(crate) fn date_event(&mut self) {
        if self.is_undated()
            && let cycles @ Event::Note(..) = self.catch_up()
        {
            self.walker.event(cycles);
        }
    }

    /// Sets the time to the clock's plus a guess at how long the instructions since its last reading took,
    /// with `ahead` more than the cursor has counted.
    pub(crate) fn estimate_time(&mut self, ahead: u8) {
        let unclocked = self.walker.cursor.instructions + u64::from(ahead) - self.state.clocked_at;
        self.set_time(self.state.clock.estimate(unclocked, self.config));
    }

    pub(crate) fn tell_frequency(&mut self, address: Address) {
        let ratio = self.state.clock.ratio;
        if ratio != self.state.told_ratio {
            self.state.told_ratio = ratio;
            self.date_event();
            self.walker.event(Event::Note(address, Note::Frequency(ratio)));
        }
    }
}
