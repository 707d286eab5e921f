//! Fits a foreign counter to perf's clock.
//!
//! Each reading of the counter is known to lie between two records. Every straight line that passes through all those
//! windows could be the true one. The steepest is taken, since tracing starts right after one record and stops right
//! before another. A duration is then never too short, and the flattest line says by how much it may be too long.

use unspool_flow::Ticks;

use super::{Clock, ClockKind, Nanos};

/// Two crystals drift apart by less than this share.
const DRIFT: f64 = 1e-3;
/// Without a reading that closely follows its record, the steepest line is no better than any other. The rate then has
/// to be known within this share.
const MOST_DOUBT: f64 = 0.25;

/// A record of one CPU may be this many nanoseconds off the trace of another. No other counter comes so close by chance.
const MOST_SKEW: u64 = 100_000;

/// A reading of the counter, and the times between which it was taken.
#[derive(Clone, Copy, Debug)]
pub(super) struct CounterReading {
    pub ticks: Ticks,
    pub after: Option<Nanos>,
    pub before: Option<Nanos>,
    /// Tracing started at `after`, and no trace is missing between then and the reading.
    pub follows_start: bool,
}

/// Whether `clock` puts every reading in its window. It takes a window with both ends to tell.
pub(super) fn agrees(clock: Clock, readings: &[CounterReading]) -> bool {
    let (first, last) =
        (readings.iter().filter_map(|it| it.after).min(), readings.iter().filter_map(|it| it.before).max());
    let span = first.zip(last).map_or(0, |(first, last)| last.0.saturating_sub(first.0));
    let slack = (span / 20).min(MOST_SKEW).saturating_add(clock.span_to_nanos(1));
    let is_inside = |reading: &CounterReading| {
        let time = clock.to_nanos(reading.ticks).0;
        reading.after.is_none_or(|after| after.0 <= time.saturating_add(slack))
            && reading.before.is_none_or(|before| time.saturating_sub(slack) <= before.0)
    };
    readings.iter().all(is_inside) && readings.iter().any(|reading| reading.after.and(reading.before).is_some())
}

/// `None` if no line passes through the windows, or too many do. The work grows with the square of the readings.
pub(super) fn fit(readings: &[CounterReading]) -> Option<(Clock, ClockKind)> {
    let floors = || readings.iter().filter_map(|reading| Some((reading.ticks, reading.after?)));
    let ceilings = || readings.iter().filter_map(|reading| Some((reading.ticks, reading.before?)));
    let difference = |later: u64, earlier: u64| (i128::from(later) - i128::from(earlier)) as f64;
    let (mut flattest, mut steepest) = (0.0_f64, f64::INFINITY);
    for ((low_ticks, low), (high_ticks, high)) in floors().flat_map(|floor| ceilings().map(move |it| (floor, it))) {
        let slope = difference(high.0, low.0) / difference(high_ticks.0, low_ticks.0);
        match high_ticks.cmp(&low_ticks) {
            std::cmp::Ordering::Greater => steepest = steepest.min(slope),
            std::cmp::Ordering::Less => flattest = flattest.max(slope),
            std::cmp::Ordering::Equal if high < low => return None,
            std::cmp::Ordering::Equal => {}
        }
    }
    let doubt = steepest / flattest - 1.0;
    let is_anchored = readings.iter().any(|reading| reading.follows_start);
    if steepest <= 0.0 || doubt < -DRIFT || doubt > MOST_DOUBT && !is_anchored {
        return None;
    }
    let clock = Clock::with_tick(steepest)?;
    // The lowest line of that slope which no floor lies above.
    let height = |&(ticks, floor): &(Ticks, Nanos)| i128::from(floor.0) - i128::from(clock.span_to_nanos(ticks.0));
    let (ticks, time) = floors().max_by_key(height)?;
    let excess = (doubt < 1.0).then(|| (doubt.max(0.0) * 1000.0).ceil() as u16);
    // The steepest and the flattest line cross among the readings, and every other line lies between them at both ends.
    let all_ticks = || readings.iter().map(|reading| reading.ticks.0);
    let span = clock.span_to_nanos(all_ticks().max()? - all_ticks().min()?);
    let error = excess.map(|excess| (span / 1000 + 1).saturating_mul(excess.max(1).into()));
    Some((clock.through(ticks, time), ClockKind::Fitted { excess, error }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Beyond what a float holds exactly, as on a Neoverse N1.
    const BASE: u64 = 0x79c_f2fe_5c4f_7100;

    /// The first and the last reading of a piece that ran from `after` to `before`.
    fn piece(ticks: [u64; 2], after: u64, before: u64, follows_start: bool) -> [CounterReading; 2] {
        let (after, before) = (Some(Nanos(after)), Some(Nanos(before)));
        ticks.map(|ticks| CounterReading { ticks: Ticks(BASE + ticks), after, before, follows_start })
    }

    #[test]
    fn one_piece_fills_its_window_and_gives_upper_bounds() {
        let (clock, kind) = fit(&piece([0, 80_000_000], 5_000, 45_000, true)).unwrap();
        assert_eq!(clock.to_nanos(Ticks(BASE)), Nanos(5_000));
        assert!((44_998..=45_000).contains(&clock.to_nanos(Ticks(BASE + 80_000_000)).0));
        assert_eq!(kind, ClockKind::Fitted { excess: None, error: None });
    }

    #[test]
    fn pieces_far_apart_pin_the_rate() {
        // A tick takes 40 ns, and each piece is traced from 400 ns after its first record to 400 ns before its last.
        let pieces = [piece([10, 90], 1000, 5000, false), piece([100_010, 100_090], 4_001_000, 4_005_000, false)];
        let (clock, kind) = fit(pieces.as_flattened()).unwrap();
        assert!((40_000..40_010).contains(&clock.span_to_nanos(1000)));
        // The readings span 4,003.2 us, and the error is a thousandth of that, rounded up.
        assert_eq!(kind, ClockKind::Fitted { excess: Some(1), error: Some(4004) });
    }

    #[test]
    fn what_the_records_do_not_settle_is_not_fitted() {
        assert_eq!(fit(&piece([0, 1000], 5_000, 45_000, false)), None);
        assert_eq!(fit(&piece([7, 7], 5_000, 45_000, true)), None);
        let backwards = [piece([500, 600], 1000, 2000, true), piece([100, 200], 3000, 4000, true)];
        assert_eq!(fit(backwards.as_flattened()), None);
    }
}
