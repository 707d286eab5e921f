//! Feeds timing packets to the clock and the count of cycles, and knows how much of them the sink has been told.

use unspool_flow::internal::Walker;
use unspool_flow::{Address, Code, Cursor, Event, Note, Sink, Ticks};

use crate::clock::{Clock, CycleCount};
use crate::{Config, Packet, Packets};

/// The time of a stream as its packets give it. It runs ahead of the cursor's, which advances at branches only.
///
/// Where a method takes `enabled`, that says whether traced code is running. Only then do cycles count.
#[derive(Clone, Debug)]
pub(crate) struct Timing {
    config: Config,
    clock: Clock,
    cycles: CycleCount,
    /// The frequency that the sink has been told.
    told_ratio: u8,
    /// The cursor's instructions at the last reading of the clock.
    read_at: u64,
}

impl Timing {
    pub(crate) fn new(config: Config) -> Timing {
        Timing { config, clock: Clock::default(), cycles: CycleCount::default(), told_ratio: 0, read_at: 0 }
    }

    /// Forgets the time, since the trace that follows is unrelated.
    pub(crate) fn restart(&mut self) {
        *self = Timing { told_ratio: self.told_ratio, ..Timing::new(self.config) };
    }

    /// Whether both will give the same times from here on. Each comes with its own cursor.
    pub(crate) fn agrees(&self, cursor: &Cursor, other: &Timing, other_cursor: &Cursor) -> bool {
        let summary = |timing: &Timing, cursor: &Cursor| {
            let since_read = (timing.now() != Ticks(0)).then(|| cursor.instructions - timing.read_at);
            (timing.told_ratio, timing.cycles, since_read)
        };
        summary(self, cursor) == summary(other, other_cursor) && self.clock.agrees(&other.clock, &self.config)
    }

    /// Zero until the first TSC packet.
    #[inline]
    pub(crate) fn now(&self) -> Ticks {
        self.clock.now
    }

    /// What the last TSC packet said.
    pub(crate) fn last_tsc(&self) -> Ticks {
        self.clock.tsc
    }

    /// Takes TSC, TMA, MTC, CYC and CBR, inside a PSB+ or not. `ahead` are the packets after it, and `reference` is the
    /// chunk's.
    pub(crate) fn on_packet(
        &mut self,
        packet: Packet,
        ahead: &Packets<'_>,
        reference: Ticks,
        enabled: bool,
        walker: &mut Walker<'_, impl Code, impl Sink>,
    ) {
        match packet {
            Packet::Cyc(count) => return self.on_cyc(count, enabled, walker),
            Packet::Mtc(mtc) => self.on_mtc(mtc, ahead, enabled, walker),
            Packet::Tsc(low) => {
                self.clock.on_tsc(low, reference);
                self.was_read(walker);
            }
            Packet::Tma { ctc, fast_counter } => {
                self.clock.on_tma(ctc, fast_counter, &self.config);
                self.derive_cycles(enabled);
            }
            Packet::Cbr(ratio) if ratio != self.clock.ratio => {
                self.clock.on_cbr(ratio, &self.config);
                self.restart_cycles();
            }
            _ => {}
        }
        self.clock.after_cyc = false;
    }

    #[inline]
    pub(crate) fn on_cyc(&mut self, count: u64, enabled: bool, walker: &mut Walker<'_, impl Code, impl Sink>) {
        // Without CYCEn this is damage. It must not move the clock, since seams do not compare the state it counts from.
        if !self.config.cycle_accurate {
            return;
        }
        if self.config.report_cycles {
            self.cycles.add(if enabled { count } else { 0 });
        }
        if self.clock.on_cyc(count) {
            self.was_read(walker);
        }
        self.clock.after_cyc = true;
    }

    #[inline]
    pub(crate) fn on_mtc(
        &mut self,
        mtc: u8,
        ahead: &Packets<'_>,
        enabled: bool,
        walker: &mut Walker<'_, impl Code, impl Sink>,
    ) {
        if self.clock.on_mtc(mtc, ahead, &self.config) {
            self.derive_cycles(enabled);
            self.was_read(walker);
        }
        self.clock.after_cyc = false;
    }

    /// Under a cycle threshold, a count is exact only for the packet right after its CYC.
    #[inline]
    pub(crate) fn age_cycles(&mut self) {
        if self.config.cycle_threshold {
            self.cycles.fresh &= self.clock.after_cyc;
        }
    }

    /// A packet other than CYC or PAD has been taken, so the next one does not directly follow a CYC.
    #[inline]
    pub(crate) fn on_flow_packet(&mut self) {
        self.clock.after_cyc = false;
    }

    /// Trace was lost, so MTCs mean nothing until the next TMA.
    pub(crate) fn lose_crystal(&mut self) {
        self.clock.lose_crystal();
    }

    /// Tracing has begun, or the frequency has changed. Cycles that are derived from the time count from here.
    pub(crate) fn restart_cycles(&mut self) {
        self.cycles.restart(&self.clock, &self.config);
    }

    #[inline]
    fn derive_cycles(&mut self, enabled: bool) {
        if self.config.report_cycles && !self.config.cycle_accurate && enabled {
            self.cycles.derive(&self.clock, &self.config);
        }
    }

    /// The clock is right for the point that the flow has reached.
    #[inline]
    pub(crate) fn was_read(&mut self, walker: &mut Walker<'_, impl Code, impl Sink>) {
        self.read_at = walker.cursor.instructions;
        if self.config.report_clock {
            walker.event(Event::Note(Address::NONE, Note::Clock(self.clock.now)));
        }
    }

    /// Whether there is a later time than `told`, or a count of cycles, for the sink to be told.
    #[inline]
    pub(crate) fn is_ahead_of(&self, told: Ticks) -> bool {
        (self.clock.now > told) | self.cycles.fresh | (self.cycles.pending != 0)
    }

    /// The event that reports the cycles since the last such event, if they are wanted.
    #[inline]
    pub(crate) fn take_cycles(&mut self) -> Event {
        if !self.config.report_cycles {
            return Event::Changed;
        }
        let (count, exact) = (std::mem::take(&mut self.cycles.pending), std::mem::take(&mut self.cycles.fresh));
        Event::Note(Address::NONE, Note::Cycles { count, exact })
    }

    /// The core's frequency, if the sink has yet to be told of it.
    pub(crate) fn take_frequency(&mut self) -> Option<u8> {
        let ratio = self.clock.ratio;
        (std::mem::replace(&mut self.told_ratio, ratio) != ratio).then_some(ratio)
    }

    /// A guess at the time by which the stream has run this many instructions.
    pub(crate) fn estimate(&self, instructions: u64) -> Ticks {
        self.clock.estimate(instructions - self.read_at, &self.config)
    }
}
