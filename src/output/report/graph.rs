//! The call graph under a row, in the forms of perf's `-g`.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use unspool_flow::Address;

use super::chains::{Chain, RowStacks};
use super::profile::{CodePoint, ProfileSource, ReportProfile};
use super::rows::Rows;
use super::style::{FrameKey, GraphForm, GraphStyle, Order, Value};
use super::table::percent;
use crate::decode::Session;
use crate::dso::shorten;
use crate::output::terminal::printable;
use crate::output::terminal::room_for_name;

/// Frames that some chains share, and those chains from there on.
struct GraphBranch {
    frames: Vec<u32>,
    /// The period and the samples of all its chains, and of those that end in it.
    all: (u64, u64),
    ending: (u64, u64),
    chains: Vec<Chain>,
}

pub struct CallGraphs<'p, 'a> {
    profile: &'p ReportProfile<'a>,
    rows: &'p Rows<'a>,
    style: GraphStyle,
    /// The row names the first frame already.
    skips_first: bool,
    stacks: RowStacks<'p, 'a>,
    frames: Vec<String>,
}

fn frame(session: &Session, point: &CodePoint, key: FrameKey) -> (CodePoint, String) {
    let mut name = point.function.label(session);
    if point.function.is_inlined() {
        name += " (inlined)";
    }
    match key {
        _ if point.has_bare_address() && point.address == Address::NONE => (*point, "0".into()),
        _ if point.has_bare_address() => (*point, format!("{:#x}", point.address)),
        FrameKey::Function => (CodePoint::whole(point.function), name.into_owned()),
        FrameKey::Line => (CodePoint::whole(point.function), format!("{name} {}", point.line(session))),
        FrameKey::Address => (*point, format!("{name} {}", point.line(session))),
    }
}

impl<'p, 'a> CallGraphs<'p, 'a> {
    pub fn new(
        session: &Session,
        profile: &'p ReportProfile<'a>,
        rows: &'p Rows<'a>,
        style: GraphStyle,
        layout: GraphLayout,
    ) -> Self {
        let mut users = BTreeMap::<_, Vec<usize>>::new();
        for (index, (_, subject)) in profile.subjects.values.iter().enumerate() {
            let (point, text) = frame(session, &subject.own, style.key);
            let start = point.spot(session).location;
            users.entry((start, point.address, text)).or_default().push(index);
        }
        let mut frame_of = vec![0; profile.subjects.values.len()];
        users.values().zip(0..).for_each(|(subjects, number)| subjects.iter().for_each(|it| frame_of[*it] = number));
        let frames = users.into_keys().map(|key| printable(&key.2)).collect();
        let GraphLayout { order, children, skips_first } = layout;
        let stacks = RowStacks::new(profile, rows, frame_of, order, children);
        CallGraphs { profile, rows, style, skips_first, stacks, frames }
    }

    /// The graphs of samples are perf's text, and keep whole names.
    fn fitted(&self, frame: u32, margin: &str) -> Cow<'_, str> {
        let room = room_for_name(margin.len()).filter(|_| !matches!(self.profile.source, ProfileSource::Samples(_)));
        shorten(&self.frames[frame as usize], room.unwrap_or(usize::MAX))
    }

    fn sum<'c>(&self, chains: impl IntoIterator<Item = &'c Chain>) -> (u64, u64) {
        chains.into_iter().fold((0, 0), |sum, chain| (sum.0.saturating_add(chain.amount.0), sum.1 + chain.amount.1))
    }

    /// Parts the chains by their next frame, leaving out the branches below the threshold, which is a share of `whole`.
    fn split(&self, chains: Vec<Chain>, whole: u64) -> Vec<GraphBranch> {
        // The period of each part comes first, since most parts are too small to be kept.
        let runs =
            || chains.chunk_by(|one, other| one.frame == other.frame).filter_map(|run| Some((run[0].frame?, run)));
        let (mut periods, least) = (FxHashMap::<u32, u64>::default(), self.least(whole));
        for (frame, run) in runs() {
            let period = periods.entry(frame).or_default();
            *period = period.saturating_add(self.sum(run).0);
        }
        let mut parts = BTreeMap::<u32, Vec<Chain>>::new();
        for (frame, run) in runs().filter(|(frame, _)| periods[frame] >= least) {
            parts.entry(frame).or_default().extend(run);
        }
        let grow = |(first, mut chains): (u32, Vec<Chain>)| {
            let (all, mut frames, mut shared) = (self.sum(&chains), Vec::new(), Some(first));
            while let Some(frame) = shared {
                frames.push(frame);
                self.stacks.advance(&mut chains);
                shared = chains[0].frame.filter(|next| chains.iter().all(|chain| chain.frame == Some(*next)));
            }
            GraphBranch { frames, all, ending: self.sum(chains.iter().filter(|chain| chain.frame.is_none())), chains }
        };
        parts.into_iter().rev().map(grow).collect()
    }

    fn least(&self, whole: u64) -> u64 {
        let least = whole as f64 * (self.style.threshold.unwrap_or(0.5) / 100.0);
        if self.style.form == Some(GraphForm::Fractal) { least.ceil() as u64 } else { least as u64 }
    }

    /// What the shares of the branches are of that grow from chains of this period.
    fn base(&self, period: u64) -> u64 {
        if self.style.form == Some(GraphForm::Fractal) { period } else { self.profile.total.period }
    }

    fn value(&self, (period, samples): (u64, u64), whole: u64) -> String {
        match self.style.value {
            Value::Percent => format!("{:.2}%", percent(period, whole)),
            Value::Period => period.to_string(),
            Value::Count => samples.to_string(),
        }
    }

    /// Whether a row is heavy enough to have a graph.
    pub fn is_shown(&self, row: u32) -> bool {
        self.rows.rows[row as usize].with_children >= self.least(self.base(0))
    }

    pub fn write(&self, out: &mut impl Write, row: u32) -> io::Result<()> {
        if !self.is_shown(row) {
            return Ok(());
        }
        let chains = self.stacks.chains(row);
        match self.style.form {
            Some(GraphForm::Flat | GraphForm::Folded) => self.write_lists(out, chains),
            _ => self.write_tree(out, chains),
        }
    }

    fn write_tree(&self, out: &mut impl Write, chains: Vec<Chain>) -> io::Result<()> {
        let all = self.sum(&chains);
        let mut branches = self.split(chains, self.base(all.0));
        let (mut margin, mut is_empty) = (" ".repeat(12), true);
        if branches.len() == 1
            && let Some(trunk) = branches.pop_if(|branch| branch.all.0 == all.0)
        {
            for &frame in trunk.frames.iter().skip(self.skips_first.into()).take(self.style.limit) {
                if std::mem::take(&mut is_empty) {
                    write!(out, "{margin}|\n{margin}---")?;
                    margin += "   ";
                } else {
                    write!(out, "{margin}")?;
                }
                writeln!(out, "{}", self.fitted(frame, &margin))?;
            }
            branches = self.split(trunk.chains, self.base(trunk.all.0.saturating_sub(trunk.ending.0)));
        }
        is_empty &= branches.is_empty();
        self.write_branches(out, branches, all, &margin)?;
        if is_empty { Ok(()) } else { writeln!(out) }
    }

    /// `above` is the amount that they grow from.
    fn write_branches(
        &self,
        out: &mut impl Write,
        mut branches: Vec<GraphBranch>,
        above: (u64, u64),
        margin: &str,
    ) -> io::Result<()> {
        const STEP: &str = "          ";
        branches.sort_by_key(|branch| Reverse(branch.all.0));
        branches.truncate(self.style.limit);
        let rest =
            branches.iter().fold(above, |rest, branch| (rest.0.saturating_sub(branch.all.0), rest.1 - branch.all.1));
        let has_rest = self.style.form == Some(GraphForm::Fractal) && rest.0 != 0 && !branches.is_empty();
        let (whole, count) = (self.base(above.0), branches.len());
        for (index, branch) in branches.into_iter().enumerate() {
            let bar = if index + 1 == count && !has_rest { ' ' } else { '|' };
            let inner = format!("{margin}{bar}{STEP}");
            write!(out, "{margin}|{STEP}\n{margin}{bar}--{}--", self.value(branch.all, whole))?;
            for (index, &frame) in branch.frames.iter().enumerate() {
                writeln!(out, "{}{}", if index == 0 { "" } else { &inner }, self.fitted(frame, &inner))?;
            }
            let going_on = (branch.all.0.saturating_sub(branch.ending.0), branch.all.1 - branch.ending.1);
            self.write_branches(out, self.split(branch.chains, self.base(going_on.0)), going_on, &inner)?;
        }
        if has_rest { writeln!(out, "{margin} --{}--[...]", self.value(rest, whole)) } else { Ok(()) }
    }

    fn list(&self, chains: Vec<Chain>, start: &[u32], lists: &mut Vec<((u64, u64), Vec<u32>)>) {
        for branch in self.split(chains, self.profile.total.period) {
            let frames = [start, &branch.frames].concat();
            self.list(branch.chains, &frames, lists);
            if branch.ending.0 >= self.least(self.profile.total.period).max(1) {
                lists.push((branch.ending, frames));
            }
        }
    }

    fn write_lists(&self, out: &mut impl Write, chains: Vec<Chain>) -> io::Result<()> {
        let mut lists = Vec::new();
        self.list(chains, &[], &mut lists);
        lists.sort_by_key(|list| Reverse(list.0.0));
        for (amount, frames) in lists.into_iter().take(self.style.limit) {
            let value = self.value(amount, self.profile.total.period);
            let names: Vec<_> = frames.iter().map(|frame| self.frames[*frame as usize].as_str()).collect();
            match self.style.form {
                Some(GraphForm::Folded) => writeln!(out, "{value} {}", names.join(";"))?,
                _ => writeln!(out, "           {value}\n                {}\n", names.join("\n                "))?,
            }
        }
        Ok(())
    }
}

/// What the rest of the report decides about its graphs.
#[derive(Clone, Copy)]
pub struct GraphLayout {
    pub order: Order,
    pub children: bool,
    pub skips_first: bool,
}
