//! The kinds of clock, and conversion between ticks and nanoseconds as `perf_event_mmap_page` defines it.

use unspool_flow::Ticks;

use super::Nanos;
use super::io::cursor::ByteCursor;

/// What a trace's times are worth. It decides the unit in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockKind {
    /// The counter that perf's clock is made from.
    Perf,
    /// Another counter, which the records tie to perf's clock.
    Fitted {
        /// By how many thousandths a duration may be too long, if the records set a limit.
        excess: Option<u16>,
        /// By how many nanoseconds a time may then be off.
        error: Option<u64>,
    },
    /// A counter whose rate is given, but that has nothing to do with any other clock.
    Rated,
    /// A counter whose rate is unknown. A [`Nanos`] then holds ticks.
    Ticks,
    /// The trace has timestamps, but they stand still.
    Stopped,
    None,
}

impl ClockKind {
    /// The name of the unit of its times.
    pub fn unit(self) -> &'static str {
        if self == ClockKind::Ticks { "ticks" } else { "ns" }
    }
}

/// Turns ticks into nanoseconds. All arithmetic wraps: `zero` is usually negative, and damaged values must not panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    shift: u32,
    /// Never zero.
    mult: u64,
    zero: u64,
    /// A counter narrower than 64 bits counts from `base`, modulo `mask + 1`.
    base: u64,
    mask: u64,
}

impl Clock {
    /// A tick is a nanosecond.
    pub const IDENTITY: Clock = Clock { shift: 0, mult: 1, zero: 0, base: 0, mask: u64::MAX };

    /// `None` for values that no kernel gives.
    pub fn new(shift: u64, mult: u64, zero: u64) -> Option<Clock> {
        let valid = shift <= 32 && (1..=u32::MAX.into()).contains(&mult);
        valid.then_some(Clock { shift: shift as u32, mult, zero, ..Clock::IDENTITY })
    }

    /// A clock whose tick takes no more than `nanoseconds`, and as nearly that as can be. `None` if there is none.
    pub(super) fn with_tick(nanoseconds: f64) -> Option<Clock> {
        (0..=32).rev().find_map(|shift| Clock::new(shift, (nanoseconds * (1_u64 << shift) as f64) as u64, 0))
    }

    /// The same rate, set so that it reads `time` at `ticks`.
    pub(super) fn through(self, ticks: Ticks, time: Nanos) -> Clock {
        Clock { zero: self.zero.wrapping_add(time.0.wrapping_sub(self.to_nanos(ticks).0)), ..self }
    }

    pub(super) fn from_time_conv(mut body: ByteCursor<'_>) -> Option<Clock> {
        let clock = Clock::new(body.u64()?, body.u64()?, body.u64()?)?;
        Some(match (body.u64(), body.u64(), body.array()) {
            (Some(base), Some(mask), Some([_, 1])) => Clock { base, mask, ..clock },
            _ => clock,
        })
    }

    #[inline]
    pub fn to_nanos(self, ticks: Ticks) -> Nanos {
        let ticks = self.base.wrapping_add(ticks.0.wrapping_sub(self.base) & self.mask);
        // The remainder changes nothing, but lets the compiler leave out the case of a shift by 64 or more.
        let scaled = (u128::from(ticks) * u128::from(self.mult)) >> (self.shift % u64::BITS);
        Nanos(self.zero.wrapping_add(scaled as u64))
    }

    /// The same, but zero stays zero, which stands for no time on both clocks.
    #[inline]
    pub fn stamp(self, time: Ticks) -> Nanos {
        if time == Ticks(0) { Nanos(0) } else { self.to_nanos(time) }
    }

    /// A time before the counter started gives zero.
    #[inline]
    pub fn to_ticks(self, time: Nanos) -> Ticks {
        if time.0 < self.zero && self.zero < 1 << 63 {
            return Ticks(0);
        }
        Ticks(self.span_to_ticks(time.0.wrapping_sub(self.zero)))
    }

    /// The nanoseconds in so many ticks.
    pub fn span_to_nanos(self, ticks: u64) -> u64 {
        u64::try_from((u128::from(ticks) * u128::from(self.mult)) >> self.shift).unwrap_or(u64::MAX)
    }

    /// The ticks in a length of time.
    #[inline]
    pub fn span_to_ticks(self, nanoseconds: u64) -> u64 {
        let (whole, rest) = (nanoseconds / self.mult, nanoseconds % self.mult);
        (whole << self.shift).wrapping_add((rest << self.shift) / self.mult)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converts_both_ways_with_a_negative_zero() {
        // 2.5 GHz, to the precision of 31 bits.
        let clock = Clock::new(31, 858_993_459, (-5_000i64) as u64).unwrap();
        assert_eq!(clock.to_nanos(Ticks(2_500_000_000)), Nanos(999_994_999));
        assert_eq!(clock.to_ticks(Nanos(999_995_000)), Ticks(2_500_000_000));
        assert_eq!(clock.span_to_ticks(1_000), 2_500);
    }

    #[test]
    fn a_short_counter_wraps_forward() {
        let body = [0u64, 1, 0, 0x1f0, 0xff, 0x101].map(u64::to_le_bytes).concat();
        assert_eq!(Clock::from_time_conv(ByteCursor(&body)).unwrap().to_nanos(Ticks(0x10)), Nanos(0x210));
    }
}
