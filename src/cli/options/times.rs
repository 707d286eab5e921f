//! Times on the command line: `--time`'s ranges, and durations.

use std::ops::RangeInclusive;

use crate::recording::Nanos;

/// What a user's times count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeUnit {
    Nanoseconds,
    Ticks,
}

/// The argument of `--last`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tail {
    Time(u64, TimeUnit),
    Instructions(u64),
}

impl Tail {
    pub fn parse(text: &str) -> Result<Tail, String> {
        let lower = text.trim().to_lowercase();
        let count = |unit| lower.strip_suffix(unit)?.trim().parse().ok().filter(|count| *count != 0);
        match (count('i'), count('t')) {
            (Some(count), _) => Ok(Tail::Instructions(count)),
            (_, Some(ticks)) => Ok(Tail::Time(ticks, TimeUnit::Ticks)),
            _ => duration(text)
                .map(|span| Tail::Time(span, TimeUnit::Nanoseconds))
                .map_err(|why| format!("{why}; or give instructions, such as 1000i, or ticks, such as 1000t")),
        }
    }
}

/// The argument of `--time`.
#[derive(Clone, Debug, PartialEq)]
pub enum TimeRanges {
    Absolute(Vec<RangeInclusive<Nanos>>, TimeUnit),
    /// Parts of the trace's span, from 0 to 1.
    Shares(Vec<RangeInclusive<f64>>),
}

impl TimeRanges {
    pub fn parse(text: &str) -> Result<TimeRanges, String> {
        if text.contains('%') {
            return text.split(',').map(share).collect::<Result<_, _>>().map(TimeRanges::Shares);
        }
        // Spaces part ranges, but may also follow the comma inside one.
        let text = text.split(',').map(str::trim_start).collect::<Vec<_>>().join(",");
        let unit = if text.contains(['t', 'T']) { TimeUnit::Ticks } else { TimeUnit::Nanoseconds };
        let mut ranges = text.split_whitespace().map(|range| absolute(range, unit)).collect::<Result<Vec<_>, _>>()?;
        ranges.sort_by_key(|range| *range.start());
        if ranges.is_empty() { Err("give START,END in seconds".into()) } else { Ok(TimeRanges::Absolute(ranges, unit)) }
    }

    pub fn unit(&self) -> Option<TimeUnit> {
        if let TimeRanges::Absolute(_, unit) = self { Some(*unit) } else { None }
    }

    /// The ranges in order. `span` gives that of the trace, which absolute times count from if `relative`.
    pub fn resolve(
        &self,
        relative: bool,
        span: impl FnOnce() -> Option<RangeInclusive<Nanos>>,
    ) -> Option<Vec<RangeInclusive<Nanos>>> {
        match self {
            TimeRanges::Absolute(ranges, _) => {
                let origin = if relative { span()?.start().0 } else { 0 };
                let shift = |time: &Nanos| Nanos(time.0.saturating_add(origin));
                Some(ranges.iter().map(|range| shift(range.start())..=shift(range.end())).collect())
            }
            TimeRanges::Shares(shares) => {
                let (first, last) = span()?.into_inner();
                let at = |share: f64| first.0 + (share * (last.0 - first.0) as f64).round() as u64;
                // Neighbouring shares must not both have the time at which they meet.
                let end = |share: f64| if at(share) >= last.0 { u64::MAX } else { at(share).saturating_sub(1) };
                let start = |share: f64| if share == 0.0 { 0 } else { at(share) };
                let mut ranges: Vec<_> =
                    shares.iter().map(|part| Nanos(start(*part.start()))..=Nanos(end(*part.end()))).collect();
                ranges.sort_by_key(|range| *range.start());
                Some(ranges)
            }
        }
    }
}

fn absolute(text: &str, unit: TimeUnit) -> Result<RangeInclusive<Nanos>, String> {
    let (start, end) = text.split_once(',').ok_or(format!("`{text}` is not START,END; either may be left out"))?;
    let time = |text: &str| match unit {
        _ if text.is_empty() => Ok(0),
        TimeUnit::Nanoseconds => scaled(text, 9),
        TimeUnit::Ticks => {
            text.trim_end_matches(['t', 'T']).parse().map_err(|_| format!("`{text}` is no number of ticks"))
        }
    };
    let (start, end) = (time(start)?, Some(time(end)?).filter(|end| *end != 0).unwrap_or(u64::MAX));
    if start <= end { Ok(Nanos(start)..=Nanos(end)) } else { Err(format!("`{text}` ends before it starts")) }
}

/// `10%/2` is the second tenth, `10%` the first, and `5%-30%` what it says.
fn share(text: &str) -> Result<RangeInclusive<f64>, String> {
    let percent = |text: &str| Some(text.trim().strip_suffix('%')?.parse::<f64>().ok()? / 100.0);
    let range = match (text.split_once('/'), text.split_once('-')) {
        (Some((size, nth)), _) => percent(size)
            .zip(nth.trim().parse::<u32>().ok())
            .map(|(size, nth)| size * (f64::from(nth) - 1.0)..=size * f64::from(nth)),
        (None, Some((start, end))) => percent(start).zip(percent(end)).map(|(start, end)| start..=end),
        (None, None) => percent(text).map(|size| 0.0..=size),
    };
    let is_sound = |range: &RangeInclusive<f64>| {
        0.0 <= *range.start() && range.start() < range.end() && *range.end() <= 1.0 + 1e-9
    };
    range.filter(is_sound).ok_or(format!("`{text}` is no part of the trace, such as 10%/2 or 0%-30%"))
}

/// A decimal number times 10 to the power of `places`, exactly.
fn scaled(text: &str, places: usize) -> Result<u64, String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_number = text.bytes().any(|byte| byte.is_ascii_digit()) && fraction.len() <= places;
    let value = format!("{whole}{fraction:0<places$}").parse().ok().filter(|_| is_number);
    value.ok_or(format!("`{text}` is no time, or is finer than a nanosecond"))
}

/// Nanoseconds, from a number with a unit such as `5ms`.
pub fn duration(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let units = [("ns", 0), ("us", 3), ("µs", 3), ("ms", 6), ("s", 9)];
    let found = units.iter().find_map(|(unit, places)| Some((lower.strip_suffix(unit)?, *places)));
    let (number, places) = found.ok_or("a duration ends in ns, us, ms or s")?;
    scaled(number.trim(), places)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(text: &str) -> Vec<(u64, u64)> {
        let ranges = TimeRanges::parse(text).unwrap().resolve(false, || Some(Nanos(1000)..=Nanos(2000))).unwrap();
        ranges.iter().map(|range| (range.start().0, range.end().0)).collect()
    }

    #[test]
    fn ranges_may_be_open_and_several() {
        assert_eq!(resolved("1.5, 2"), [(1_500_000_000, 2_000_000_000)]);
        assert_eq!(resolved(",0.000000007 3,"), [(0, 7), (3_000_000_000, u64::MAX)]);
    }

    #[test]
    fn shares_divide_the_span_without_overlap() {
        assert_eq!(resolved("10%/2,10%/3"), [(1100, 1199), (1200, 1299)]);
        assert_eq!(resolved("0%-25%,90%-100%"), [(0, 1249), (1900, u64::MAX)]);
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["5", "2,1", "10%/11", "10%/0", "1.0000000001,", "x,y", ""] {
            assert!(TimeRanges::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_have_units() {
        assert_eq!(
            ["5ms", "1.5 US", "2s", "7"].map(|text| duration(text).ok()),
            [Some(5_000_000), Some(1500), Some(2_000_000_000), None]
        );
    }
}
