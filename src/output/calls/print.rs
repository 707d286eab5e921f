//! The text of `calls`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use super::contrast::Contrast;
use super::query::CallTarget;
use super::{Call, Calls, NoSuchCall};
use crate::analysis::calls::{CallEvents, Wait};
use crate::output::clock;
use crate::output::terminal::{fit_name, printable};

const BAR: u64 = 40;
const MOST_MATCHES: usize = 20;
/// How wide the figures of a call path are.
const CONTRAST_COLUMNS: usize = 60;

const CUTS: &str = "a gap, a switch of stacks or the end of the trace";

impl Calls<'_> {
    /// All about the chosen call, or else about all calls and the `slowest` few.
    pub fn explain(&self, slowest: usize) -> Result<String, NoSuchCall> {
        let (contrasts, mut out) = (self.contrasts(slowest)?, String::new());
        // Writing to memory cannot fail.
        let _ = self.write(&mut out, &contrasts);
        Ok(out)
    }

    fn write(&self, out: &mut String, contrasts: &[Contrast]) -> fmt::Result {
        let name = printable(&self.query.name);
        writeln!(out, "{name}: {} call{}", self.count, if self.count == 1 { "" } else { "s" })?;
        self.write_matches(out)?;
        if self.unfinished != 0 {
            let is_stretch = matches!(self.query.target, CallTarget::Stretch(_));
            let cuts = if is_stretch { "a return to the first line, a gap or the end of the trace" } else { CUTS };
            writeln!(out, "Calls with no duration, cut by {cuts}: {}", self.unfinished)?;
        }
        if self.found_running != 0 {
            writeln!(out, "Times that it was found running, which are not counted: {}", self.found_running)?;
        }
        if self.slowest.is_empty() && contrasts.is_empty() {
            return Ok(());
        }
        if !CallEvents::are_timed(self.session) {
            let lack = if clock::lack_of_durations(&self.session.recording).is_some() { "durations" } else { "time" };
            writeln!(out, "The trace has no {lack}, so times are in instructions of the thread.")?;
        }
        clock::caveat(CallEvents::clock_kind(self.session)).iter().try_for_each(|caveat| writeln!(out, "{caveat}"))?;
        if let (Some(_), [Contrast { pair: [call, _], .. }]) = (self.query.choice, contrasts) {
            let remark = if self.is_cut(call) { ", as far as the trace shows it" } else { "" };
            self.write_calls(out, &format!("{}{remark}", printable(&self.name_of(call))), [call].into_iter())?;
        } else {
            self.write_distribution(out)?;
            self.write_calls(out, "Slowest", self.slowest.iter().rev())?;
        }
        contrasts.iter().try_for_each(|contrast| self.write_contrast(out, contrast))
    }

    /// The functions whose calls were counted, unless the name says it all.
    fn write_matches(&self, out: &mut String) -> fmt::Result {
        let rows = self.matches();
        if matches!(&rows[..], [(_, name, _)] if *name == self.query.name) {
            return Ok(());
        }
        for (Reverse(count), name, file) in rows.iter().take(MOST_MATCHES) {
            writeln!(out, "{count:10} {} in {}", fit_name(name, 15 + file.chars().count()), printable(file))?;
        }
        if rows.len() > MOST_MATCHES {
            writeln!(out, "and {} more, which `unspool functions` lists", rows.len() - MOST_MATCHES)?;
        }
        Ok(())
    }

    fn duration(&self, span: u64) -> String {
        clock::duration(CallEvents::clock_kind(self.session), span)
    }

    /// The kinds of wait that any of the calls had.
    fn waits(&self) -> impl Iterator<Item = Wait> {
        Wait::ALL.into_iter().filter(|wait| self.waits[*wait as usize] != 0)
    }

    fn write_distribution(&self, out: &mut String) -> fmt::Result {
        let (mean, total) = self.mean();
        let at = |percent| self.percentile(percent).map_or(0, |call| call.duration);
        let figures =
            [("min", at(0)), ("median", at(50)), ("mean", mean), ("90%", at(90)), ("99%", at(99)), ("max", at(100))];
        let figures = figures.map(|(label, span)| format!("{label} {}", self.duration(span)));
        writeln!(out, "\nDurations: {}", figures.join(", "))?;
        if self.waits().next().is_some() {
            let waited = self.waits.iter().map(|span| u128::from(*span)).sum();
            let own = format!("own {}", self.duration(total.saturating_sub(waited) as u64));
            let waits =
                self.waits().map(|wait| format!(", {} {}", wait.name(), self.duration(self.waits[wait as usize])));
            writeln!(out, "In all: {own}{}", waits.collect::<String>())?;
        }

        // Buckets double in width; the first holds zero.
        let mut buckets = BTreeMap::new();
        for (span, (count, _)) in &self.durations {
            *buckets.entry(u64::BITS - span.leading_zeros()).or_insert(0) += count;
        }
        let most = buckets.values().copied().max().unwrap_or(1);
        let (first, last) = (buckets.keys().next().unwrap_or(&0), buckets.keys().next_back().unwrap_or(&0));
        for bits in *first..=*last {
            let (count, least) = (buckets.get(&bits).copied().unwrap_or(0), (1u128 << bits >> 1) as u64);
            let bar = "#".repeat((count * BAR).div_ceil(most) as usize);
            writeln!(out, "{}", format!("  >= {:>10} {count:9}  {bar}", self.duration(least)).trim_end())?;
        }
        Ok(())
    }

    fn write_calls<'c>(&self, out: &mut String, title: &str, calls: impl Iterator<Item = &'c Call>) -> fmt::Result {
        let mut titles: Vec<_> = self.waits().map(Wait::name).collect();
        titles.splice(0..0, (!titles.is_empty()).then_some("own"));
        let head = format!("  {:>12} {:>13} {:>8} {:>9}  {:20}", "duration", "instructions", "tid", "index", "start");
        let more: String = titles.iter().map(|title| format!(" {title:>13}")).collect();
        writeln!(out, "\n{title}:\n{}", (head + &more).trim_end())?;
        for call @ Call { duration, start, tid, instructions, waits, id, .. } in calls {
            let start = clock::instant(CallEvents::clock_kind(self.session), start.0);
            let row =
                format!("  {:>12} {instructions:13} {tid:8} {:9}  {start:20}", self.duration(*duration), id.index);
            let spans = [call.own_time()].into_iter().chain(self.waits().map(|wait| waits[wait as usize]));
            let more: String = spans.take(titles.len()).map(|span| format!(" {:>13}", self.duration(span))).collect();
            writeln!(out, "{}", (row + &more).trim_end())?;
        }
        Ok(())
    }

    fn write_contrast(&self, out: &mut String, contrast: &Contrast) -> fmt::Result {
        let [call, typical] = contrast.pair.map(|call| printable(&self.name_of(&call)));
        let how = if contrast.pair[0].duration > contrast.pair[1].duration { "more than" } else { "its time, beside" };
        writeln!(out, "\nWhere {call} spent {how} a typical call ({typical}):")?;
        writeln!(out, "  {:>12} {:>12} {:>8} {:>12} {:>8}  function", "extra", "time", "calls", "typical", "calls")?;
        for path in contrast.notable() {
            write!(out, "  {:>12}", self.duration(path.extra()))?;
            for cost in path.costs {
                let time = if cost.calls == 0 && cost.time == 0 { "-".into() } else { self.duration(cost.time) };
                write!(out, " {time:>12} {:8}", cost.calls)?;
            }
            let name = fit_name(&self.step_name(path.step), CONTRAST_COLUMNS + 2 * path.depth);
            writeln!(out, "  {}{name}", "  ".repeat(path.depth))?;
        }
        Ok(())
    }
}
