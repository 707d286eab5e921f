//! Call stacks by name, so that those of several recordings add up, and their folded form.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::one_line;
use crate::analysis::{CallTree, Function, Numbering, Weight};
use crate::decode::Session;
use crate::recording::BuildId;

/// What stacks are weighed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Measure {
    Instructions,
    Calls,
    Time,
    Cycles,
}

impl Measure {
    pub fn of(self, weight: &Weight) -> u64 {
        match self {
            Measure::Instructions => weight.instructions,
            Measure::Calls => weight.calls,
            Measure::Time => weight.nanoseconds,
            Measure::Cycles => weight.cycles,
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ProfileFile {
    pub path: String,
    pub build_id: Option<BuildId>,
}

/// A function or, at the root of a stack, the name of a thread.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ProfileFrame {
    pub name: String,
    pub mangled: String,
    pub file: Option<ProfileFile>,
    /// The source file, and the line of the declaration.
    pub source: Option<(String, u32)>,
}

impl ProfileFrame {
    fn of(session: &Session, function: Function, has_sources: bool) -> ProfileFrame {
        let (dso, symbol) = (function.dso.map(|dso| session.machine.dso(dso)), function.symbol(session));
        let name = function.label(session).into_owned();
        let source = dso.zip(symbol).filter(|_| has_sources).and_then(|(dso, symbol)| {
            if function.is_inlined() {
                return dso.source_of(symbol);
            }
            let outermost = dso.frames(symbol.start).pop()?;
            outermost.line.map(|line| (dso.source_path(&line.file), outermost.declared_at.unwrap_or(line.line)))
        });
        ProfileFrame {
            mangled: symbol.map_or(&*name, |symbol| symbol.mangled()).into(),
            name,
            file: dso.map(|dso| ProfileFile { path: dso.path().into(), build_id: dso.build_id().copied() }),
            source,
        }
    }

    fn folded_name(&self) -> String {
        let name = one_line(&self.name, ';');
        let is_number = |word: &str| word.chars().all(|letter| letter.is_ascii_digit() || letter == '.');
        // flamegraph.pl would take a number at the end of a stack for a second count. A thread's name is never there.
        match name.trim_end().rsplit_once(char::is_whitespace) {
            Some((start, last)) if self.file.is_some() && is_number(last) => format!("{start}_{last}"),
            _ => name,
        }
    }
}

#[derive(Default)]
pub struct ProfileStacks {
    pub frames: Numbering<ProfileFrame>,
    /// Each stack as its caller's and a frame.
    nodes: Numbering<(Option<u32>, u32)>,
    weights: Vec<Weight>,
    pub total: Weight,
    /// Its times are ticks of a clock whose rate is unknown.
    pub is_in_ticks: bool,
}

impl ProfileStacks {
    pub fn add(&mut self, session: &Session, comm: &str, tree: &CallTree, has_sources: bool) {
        self.is_in_ticks |= session.clock_kind() == crate::recording::ClockKind::Ticks;
        let root = self
            .nodes
            .number((None, self.frames.number(ProfileFrame { name: comm.into(), ..ProfileFrame::default() })));
        let mut frames = FxHashMap::default();
        let mut numbers = Vec::with_capacity(tree.nodes.len());
        for node in &tree.nodes {
            let describe = || self.frames.number(ProfileFrame::of(session, node.function, has_sources));
            let frame = *frames.entry(node.function).or_insert_with(describe);
            let number = self.nodes.number((Some(node.parent.map_or(root, |it| numbers[it as usize])), frame));
            numbers.push(number);
            self.weights.resize(self.nodes.values.len(), Weight::default());
            self.weights[number as usize] += node.own;
            self.total += node.own;
        }
    }

    /// Each stack that ran: its frames, innermost first and ending with the thread's name, and its own weight.
    pub fn iter(&self) -> impl Iterator<Item = (Vec<u32>, &Weight)> {
        let nodes = &self.nodes.values;
        nodes.iter().zip(&self.weights).filter(|(_, weight)| weight.instructions != 0).map(|(node, weight)| {
            let stack = std::iter::successors(Some(node), |node| nodes.get(node.0? as usize));
            (stack.map(|node| node.1).collect(), weight)
        })
    }

    pub fn write_folded(&self, out: &mut impl Write, measure: Measure) -> io::Result<()> {
        let names: Vec<_> = self.frames.values.iter().map(ProfileFrame::folded_name).collect();
        for (stack, weight) in self.iter().filter(|(_, weight)| measure.of(weight) != 0) {
            let stack: Vec<_> = stack.iter().rev().map(|frame| names[*frame as usize].as_str()).collect();
            writeln!(out, "{} {}", stack.join(";"), measure.of(weight))?;
        }
        Ok(())
    }
}
