//! The TSC, as TSC, TMA, MTC, CYC and CBR packets give it, and the count of cycles.
//!
//! Each finer source counts on from the last coarser one. The rounding is perf's, since its times are the reference.

use unspool_flow::Ticks;

use crate::{Config, Packet, Packets};

/// A TSC packet may read this much earlier than the finer sources had reached without the counter having wrapped.
const SLIP: u64 = 0x10000;
/// A TSC packet leaves out the top byte.
const WRAP: u64 = 1 << 56;
/// A measured rate this many times the nominal one means that the core slept.
const IMPLAUSIBLE: f64 = 1.25;
/// Calibration gives up if the next MTC is not within this many bytes.
const LOOKAHEAD: usize = 1 << 17;

/// The crystal clock, tied to the TSC by a TMA.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Crystal {
    /// The TSC at the MTC period's start before the TMA.
    origin: Ticks,
    elapsed: u64,
    last_mtc: u32,
    /// `last_mtc` came from the TMA, which has only 16 bits of the counter.
    from_tma: bool,
}

impl Crystal {
    fn advance(&mut self, mtc: u8, config: &Config) -> Ticks {
        let (mtc, shift) = (u32::from(mtc), u32::from(config.mtc_period & 15));
        if std::mem::take(&mut self.from_tma) && shift > 8 {
            let lowest_unknown = 1 << (16 - shift);
            self.last_mtc |= mtc & !(lowest_unknown - 1);
            if self.last_mtc >= mtc {
                self.last_mtc = self.last_mtc.wrapping_sub(lowest_unknown) & 0xff;
            }
        }
        let periods = if mtc > self.last_mtc { mtc - self.last_mtc } else { mtc + 256 - self.last_mtc };
        self.elapsed = self.elapsed.wrapping_add(u64::from(periods) << shift);
        self.last_mtc = mtc;
        self.origin + crystal_to_tsc(self.elapsed, config)
    }
}

fn crystal_to_tsc(ticks: u64, config: &Config) -> u64 {
    let (numerator, denominator) = (u64::from(config.tsc_per_crystal.0), u64::from(config.tsc_per_crystal.1));
    ticks.wrapping_mul(numerator).checked_div(denominator).unwrap_or(0)
}

/// Cycles since a point whose time is known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Stopwatch {
    origin: Ticks,
    cycles: u64,
    /// TSC ticks for each cycle, measured up to the next MTC.
    measured: Option<f64>,
}

/// The TSC at the latest timing packet.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Clock {
    /// Zero until the first TSC packet.
    pub(crate) now: Ticks,
    /// What the last TSC packet said.
    pub(crate) tsc: Ticks,
    /// The core's frequency as a multiple of the bus clock's; zero until the first CBR packet.
    pub(crate) ratio: u8,
    /// The last packet was a CYC.
    pub(crate) after_cyc: bool,
    /// TSC ticks for each cycle, going by `ratio`.
    nominal: f64,
    crystal: Option<Crystal>,
    stopwatch: Stopwatch,
}

impl Clock {
    pub(crate) fn agrees(&self, other: &Clock, config: &Config) -> bool {
        let coarse = |clock: &Clock| (clock.now, clock.tsc, clock.ratio, clock.crystal);
        coarse(self) == coarse(other) && (!config.cycle_accurate || self.stopwatch == other.stopwatch)
    }

    /// Trace was lost, so MTCs mean nothing until the next TMA.
    pub(crate) fn lose_crystal(&mut self) {
        self.crystal = None;
    }

    /// `reference` is a time shortly after, or zero.
    pub(crate) fn on_tsc(&mut self, low: u64, reference: Ticks) {
        self.crystal = None;
        let near = if self.now == Ticks(0) { reference } else { self.now };
        // Of the values with these low bits, the nearest.
        let distance = (low.wrapping_sub(near.0) << 8) as i64 >> 8;
        self.tsc = if near == Ticks(0) { Ticks(low) } else { near + distance as u64 };
        let implausible = reference != Ticks(0) && self.tsc.0 > reference.0.saturating_add(WRAP / 4);
        if !implausible && (self.tsc > self.now || reference == Ticks(0) && self.now - self.tsc >= SLIP) {
            self.now = self.tsc;
        }
        if self.after_cyc {
            self.stopwatch = Stopwatch { origin: self.now, ..Stopwatch::default() };
        }
    }

    pub(crate) fn on_tma(&mut self, ctc: u16, fast_counter: u16, config: &Config) {
        if config.tsc_per_crystal.0 == 0 || config.tsc_per_crystal.1 == 0 {
            return;
        }
        let shift = config.mtc_period & 15;
        let into_period = crystal_to_tsc(u64::from(ctc) & ((1 << shift) - 1), config);
        let origin = Ticks(self.tsc.0.wrapping_sub(fast_counter.into()).wrapping_sub(into_period));
        self.crystal = Some(Crystal { origin, elapsed: 0, last_mtc: u32::from(ctc) >> shift & 0xff, from_tma: true });
    }

    /// Returns whether the packet gave a time. `ahead` are the packets after it.
    #[inline]
    pub(crate) fn on_mtc(&mut self, mtc: u8, ahead: &Packets<'_>, config: &Config) -> bool {
        let Some(crystal) = &mut self.crystal else { return false };
        self.now = self.now.max(crystal.advance(mtc, config));
        if self.after_cyc {
            self.stopwatch = Stopwatch { origin: self.now, cycles: 0, measured: self.measure(ahead, config) };
        }
        true
    }

    /// Returns whether the packet gave a time.
    #[inline]
    pub(crate) fn on_cyc(&mut self, cycles: u64) -> bool {
        let watch = &mut self.stopwatch;
        watch.cycles = watch.cycles.wrapping_add(cycles);
        if watch.origin == Ticks(0) || watch.measured.is_none() && self.ratio == 0 {
            return false;
        }
        // The sum is taken in floating point, as perf takes it. Signed conversions are single instructions.
        let time = watch.origin.0 as i64 as f64 + watch.cycles as i64 as f64 * watch.measured.unwrap_or(self.nominal);
        self.now = self.now.max(Ticks((time as i64).max(0) as u64));
        true
    }

    pub(crate) fn on_cbr(&mut self, ratio: u8, config: &Config) {
        if ratio != self.ratio {
            self.ratio = ratio;
            self.nominal = f64::from(config.nominal_ratio) / f64::from(ratio.max(1));
            (self.stopwatch.origin, self.stopwatch.cycles) = (self.now, 0);
        }
    }

    /// TSC ticks for each cycle from this MTC to the next that a CYC dates, if the core runs evenly in between.
    fn measure(&self, ahead: &Packets<'_>, config: &Config) -> Option<f64> {
        let (mut crystal, mut reached) = (self.crystal?, self.now);
        let (mut cycles, mut after_cyc, mut ratio) = (0u64, false, None);
        let mut packets = *ahead;
        while let Some(left) = (ahead.at + LOOKAHEAD).checked_sub(packets.at) {
            let (more, ends_with_cyc) = packets.pass_common(left);
            (cycles, after_cyc) = (cycles.wrapping_add(more), ends_with_cyc.unwrap_or(after_cyc));
            let packet = packets.next()?.ok()?;
            match packet {
                Packet::Pad => continue,
                Packet::Cyc(count) => cycles = cycles.wrapping_add(count),
                Packet::Mtc(mtc) => {
                    reached = Some(crystal.advance(mtc, config)).filter(|time| *time >= reached)?;
                    if after_cyc {
                        let rate = (reached - self.now) as f64 / cycles as f64;
                        let ratio = ratio.unwrap_or(self.ratio);
                        let nominal = f64::from(config.nominal_ratio) / f64::from(ratio);
                        return (cycles != 0 && (ratio == 0 || rate / nominal <= IMPLAUSIBLE)).then_some(rate);
                    }
                }
                Packet::Cbr(new) if *ratio.get_or_insert(new) != new => return None,
                Packet::Psb if config.errata.skl168 => return None,
                Packet::Tsc(_) | Packet::Tma { .. } | Packet::TipPgd(_) | Packet::TraceStop | Packet::Ovf => {
                    return None;
                }
                Packet::Exstop { .. } | Packet::Mwait(_) | Packet::Pwre(_) | Packet::Pwrx(_) => return None,
                _ => {}
            }
            after_cyc = matches!(packet, Packet::Cyc(_));
        }
        None
    }

    /// The time after `instructions` more have run, at two cycles each.
    pub(crate) fn estimate(&self, instructions: u64, config: &Config) -> Ticks {
        let cycles = instructions.wrapping_mul(2);
        let known = self.ratio != 0 && config.nominal_ratio != 0;
        match self.now {
            Ticks(0) => Ticks(0),
            now if known => now + cycles.wrapping_mul(config.nominal_ratio.into()) / u64::from(self.ratio),
            now => now + cycles,
        }
    }
}

/// Counts the cycles spent in traced code: from CYC packets, or else from time and frequency.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CycleCount {
    /// Not yet reported.
    pub(crate) pending: u64,
    /// A packet has just brought the count up to date.
    pub(crate) fresh: bool,
    /// When tracing began or the frequency changed, and the cycles that have been derived since.
    since: (Ticks, u64),
}

impl CycleCount {
    pub(crate) fn add(&mut self, cycles: u64) {
        self.pending = self.pending.wrapping_add(cycles);
        self.fresh = true;
    }

    pub(crate) fn restart(&mut self, clock: &Clock, config: &Config) {
        if config.report_cycles && !config.cycle_accurate {
            self.since = (clock.now, 0);
        }
    }

    pub(crate) fn derive(&mut self, clock: &Clock, config: &Config) {
        let rate = f64::from(clock.ratio) / f64::from(config.nominal_ratio.max(1));
        let total = ((clock.now.0.saturating_sub(self.since.0.0) as f64 * rate) as u64).max(self.since.1);
        self.add(total - self.since.1);
        self.since.1 = total;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Errata;

    /// The TSC runs at 100 crystal ticks and at half the core's speed. An MTC comes every 8 crystal ticks.
    fn start() -> (Clock, Config) {
        let config = Config { mtc_period: 3, tsc_per_crystal: (200, 2), nominal_ratio: 20, ..Config::default() };
        let mut clock = Clock::default();
        clock.on_tsc(1_000_250, Ticks(0));
        clock.on_tma(10_002, 50, &config);
        clock.on_cbr(40, &config);
        (clock, config)
    }

    fn mtc(crystal: u32) -> u8 {
        (crystal / 8) as u8
    }

    #[test]
    fn an_mtc_counts_from_the_tma_across_a_wrap() {
        let (mut clock, config) = start();
        let nothing = Packets::new(&[], Errata::default());
        clock.on_mtc(mtc(10_008), &nothing, &config);
        assert_eq!(clock.now, Ticks(1_000_800));
        clock.on_mtc(mtc(12_000), &nothing, &config);
        assert_eq!(clock.now, Ticks(1_200_000));
    }

    #[test]
    fn cycles_go_by_the_ratio_until_they_are_measured() {
        let (mut clock, config) = start();
        clock.on_cyc(100);
        assert_eq!(clock.now, Ticks(1_000_300));
        // 3,200 cycles follow before the next MTC, 800 ticks later.
        let ahead = [0x07, 100 << 1, 0x59, mtc(10_016)];
        clock.after_cyc = true;
        clock.on_mtc(mtc(10_008), &Packets::new(&ahead, Errata::default()), &config);
        clock.on_cyc(400);
        assert_eq!(clock.now, Ticks(1_000_900));
    }

    #[test]
    fn the_top_byte_comes_from_the_reference() {
        let mut clock = Clock::default();
        clock.on_tsc(WRAP - 5, Ticks(3 * WRAP + 100));
        assert_eq!(clock.now, Ticks(3 * WRAP - 5));
        clock.on_tsc(7, Ticks(3 * WRAP + 100));
        assert_eq!(clock.now, Ticks(3 * WRAP + 7));
    }

    #[test]
    fn a_tsc_that_lags_does_not_turn_time_back() {
        let (mut clock, _) = start();
        clock.on_tsc(1_000_240, Ticks(0));
        assert_eq!((clock.now, clock.tsc), (Ticks(1_000_250), Ticks(1_000_240)));
    }
}
