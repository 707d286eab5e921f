//! The figures of every frame and function in each lane and window of time, which the page adds up to narrow its view.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::activity::LaneKey;
use super::frames::{PageFrames, subtree_ends};
use super::functions::PageFunctions;
use super::packing::{pack, packed_length};
use crate::analysis::{CallTree, CellWeight, TreeCell, Windows};
use crate::decode::Session;

/// The lane that has everything may take this many times the room of another.
const ROOM_OF_ALL: usize = 4;

/// Rows of figures by ascending number. They are instructions, time and calls, and then instructions and time again.
#[derive(Clone, Default)]
struct SparseRows<const N: usize>(Vec<(u32, [i64; N])>);

impl<const N: usize> SparseRows<N> {
    fn sum(rows: impl Iterator<Item = (u32, [i64; N])>) -> SparseRows<N> {
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| row.0);
        rows.dedup_by(|later, kept| {
            if later.0 == kept.0 {
                add(&mut kept.1, later.1);
            }
            later.0 == kept.0
        });
        rows.shrink_to_fit();
        SparseRows(rows)
    }

    /// Each row's distance from the one before, and its figures.
    fn numbers(&self) -> impl Iterator<Item = i64> {
        const SCALE: i64 = CellWeight::TIME_SCALE as i64;
        let (mut last, mut fractions) = (0, [SCALE / 2; N]);
        self.0.iter().flat_map(move |&(number, mut figures)| {
            // A time passes its fraction on to the next row, or the many that are below a nanosecond would be lost.
            for index in (1..N).step_by(3) {
                let time = figures[index].saturating_add(fractions[index]);
                (figures[index], fractions[index]) = (time / SCALE, time % SCALE);
            }
            [i64::from(number - std::mem::replace(&mut last, number))].into_iter().chain(figures)
        })
    }
}

fn add<const N: usize>(sums: &mut [i64; N], more: [i64; N]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
}

/// What ran in one window of one lane.
#[derive(Clone, Default)]
struct LanePart {
    /// What each frame ran itself, with the callees that have no frame.
    frames: SparseRows<3>,
    /// What each function ran itself, and with its callees.
    functions: SparseRows<5>,
}

/// What the page knows a node of the tree by.
#[derive(Clone, Copy)]
struct PageNode {
    parent: Option<u32>,
    /// The index after that of its last descendant.
    end: u32,
    /// Its own or, failing that, the nearest of its callers'.
    frame: u32,
    has_frame: bool,
    function: Option<u32>,
    /// None of its callers is of the same function.
    is_outermost: bool,
}

fn page_nodes(tree: &CallTree, frames: &PageFrames, functions: &PageFunctions<'_>) -> Vec<PageNode> {
    let (mut nodes, mut kept) = (Vec::<PageNode>::new(), frames.kept.iter().zip(1..).peekable());
    let mut covered = vec![0; functions.listed.len()];
    for ((index, node), end) in tree.nodes.iter().enumerate().zip(subtree_ends(tree)) {
        let (own, function) =
            (kept.next_if(|(kept, _)| **kept == index).map(|it| it.1), functions.number(node.function));
        let outermost = function.filter(|number| index >= covered[*number]);
        outermost.into_iter().for_each(|number| covered[number] = end as usize);
        nodes.push(PageNode {
            parent: node.parent,
            end,
            frame: own.or(node.parent.map(|parent| nodes[parent as usize].frame)).unwrap_or(0),
            has_frame: own.is_some(),
            function: function.map(|number| number as u32),
            is_outermost: outermost.is_some(),
        });
    }
    nodes
}

impl LanePart {
    fn of(cell: &TreeCell, nodes: &[PageNode]) -> LanePart {
        let (mut frames, mut functions) = (Vec::new(), FxHashMap::<u32, [i64; 5]>::default());
        // The nodes on the way to the current one, each with the cell's instructions and time before it.
        let (mut open, mut done) = (Vec::<(u32, [i64; 2])>::new(), [0i64; 2]);
        for (index, weight) in cell.weights().chain([(u32::MAX, CellWeight::default())]) {
            while let Some((closed, before)) = open.pop_if(|(node, _)| nodes[*node as usize].end <= index) {
                if let PageNode { function: Some(function), is_outermost: true, .. } = nodes[closed as usize] {
                    add(functions.entry(function).or_default(), [0, 0, 0, done[0] - before[0], done[1] - before[1]]);
                }
            }
            let Some(node) = nodes.get(index as usize) else { break };
            let (depth, top) = (open.len(), open.last().map(|(node, _)| *node));
            let callers = std::iter::successors(Some(index), |node| nodes[*node as usize].parent);
            open.extend(callers.take_while(|node| Some(*node) != top).map(|node| (node, done)));
            open[depth..].reverse();
            let [instructions, time] = [weight.instructions, weight.time].map(|it| it.try_into().unwrap_or(i64::MAX));
            add(&mut done, [instructions, time]);
            frames.push((node.frame, [instructions, time, if node.has_frame { weight.calls } else { 0 }]));
            if let Some(function) = node.function {
                add(functions.entry(function).or_default(), [instructions, time, weight.calls, 0, 0]);
            }
        }
        LanePart { frames: SparseRows::sum(frames.into_iter()), functions: SparseRows::sum(functions.into_iter()) }
    }

    fn sum(parts: &[&LanePart]) -> LanePart {
        LanePart {
            frames: SparseRows::sum(parts.iter().flat_map(|part| &part.frames.0).copied()),
            functions: SparseRows::sum(parts.iter().flat_map(|part| &part.functions.0).copied()),
        }
    }
}

/// The parts of one lane.
struct LaneParts {
    /// `None` for the lane that has everything.
    lane: Option<LaneKey>,
    width: u64,
    /// By the start of the window. What has no time comes first.
    parts: Vec<(Option<u64>, LanePart)>,
    bytes: usize,
    /// The frames and functions of each part, once the windows are settled.
    packed: Vec<[String; 2]>,
}

impl LaneParts {
    fn new<'p>(
        session: &Session,
        lane: Option<LaneKey>,
        width: u64,
        finer: impl Iterator<Item = (Option<u64>, &'p LanePart)>,
    ) -> Self {
        let mut windows = BTreeMap::<_, Vec<_>>::new();
        finer.for_each(|(time, part)| windows.entry(time.map(|time| time - time % width)).or_default().push(part));
        let sum = |(): &mut (), (time, parts): &(Option<u64>, Vec<&LanePart>)| {
            let part = LanePart::sum(parts);
            (packed_length(part.frames.numbers()) + packed_length(part.functions.numbers()) + 16, (*time, part))
        };
        let (sizes, parts): (Vec<_>, _) = session.threads.map(&Vec::from_iter(windows), || (), sum).into_iter().unzip();
        LaneParts { lane, width, bytes: sizes.iter().sum(), parts, packed: Vec::new() }
    }

    fn can_widen(&self) -> bool {
        self.parts.iter().filter(|(time, _)| time.is_some()).count() > 1 && self.width <= u64::MAX / 2
    }

    fn json(&self, columns: Windows) -> Value {
        let column = |time: u64| (time / columns.width).saturating_sub(columns.first()).min(columns.count());
        let row = |((time, _), [frames, functions]): (&(Option<u64>, LanePart), &[String; 2])| {
            let range = time.map(|time| [column(time), column(time.saturating_add(self.width))]);
            json!([range, frames, functions])
        };
        self.parts.iter().zip(&self.packed).map(row).collect()
    }
}

/// The parts of all lanes that have any.
#[derive(Default)]
pub struct PageParts {
    lanes: Vec<LaneParts>,
    /// The lanes in which everything ran.
    whole: Vec<LaneKey>,
}

impl PageParts {
    /// No window is narrower than `width`.
    pub fn new(
        session: &Session,
        tree: &CallTree,
        frames: &PageFrames,
        functions: &PageFunctions<'_>,
        lanes: Vec<LaneKey>,
        width: u64,
    ) -> PageParts {
        let Some(cells) = &tree.cells else { return PageParts::default() };
        let (nodes, width) = (page_nodes(tree, frames, functions), width.max(cells.width));
        let parts = session.threads.map(&cells.cells, || (), |(), cell| LanePart::of(cell, &nodes));
        let holds = |lane: LaneKey, cell: &TreeCell| lane.holds(session, (cell.key.stream, cell.key.thread));
        let (whole, others): (Vec<_>, Vec<_>) =
            lanes.into_iter().partition(|lane| cells.cells.iter().all(|cell| holds(*lane, cell)));
        let lanes = [None].into_iter().chain(others.into_iter().map(Some));
        let gather = |lane: Option<LaneKey>| {
            let own = cells.cells.iter().zip(&parts).filter(|(cell, _)| lane.is_none_or(|lane| holds(lane, cell)));
            LaneParts::new(session, lane, width, own.map(|(cell, part)| (cell.key.time, part)))
        };
        PageParts { lanes: lanes.map(gather).collect(), whole }
    }

    /// Widens the windows of the largest lanes until all fit in `bytes`, or else drops the smallest, and packs them.
    pub fn fit(&mut self, session: &Session, bytes: usize) {
        while self.lanes.iter().map(|lane| lane.bytes).sum::<usize>() > bytes {
            let claim = |lane: &LaneParts| lane.bytes / if lane.lane.is_none() { ROOM_OF_ALL } else { 1 };
            // The lane that has everything keeps its windows while it has less than half of the room.
            let yields = |lane: &&mut LaneParts| lane.can_widen() && (lane.lane.is_some() || lane.bytes > bytes / 2);
            if let Some(lane) = self.lanes.iter_mut().filter(yields).max_by_key(|lane| claim(lane)) {
                *lane = LaneParts::new(
                    session,
                    lane.lane,
                    lane.width * 2,
                    lane.parts.iter().map(|(time, part)| (*time, part)),
                );
            } else {
                self.lanes.sort_by_key(|lane| (lane.lane.is_some(), Reverse(lane.bytes)));
                self.lanes.pop();
            }
        }
        let parts: Vec<_> = self.lanes.iter().flat_map(|lane| &lane.parts).collect();
        let pack_part =
            |(): &mut (), (_, part): &&(_, LanePart)| [pack(part.frames.numbers()), pack(part.functions.numbers())];
        let mut packed = session.threads.map(&parts, || (), pack_part).into_iter();
        self.lanes.iter_mut().for_each(|lane| lane.packed = packed.by_ref().take(lane.parts.len()).collect());
    }

    /// `None` stands for the lane that has everything.
    pub fn json(&self, lane: Option<LaneKey>, columns: Windows) -> Value {
        match self.lanes.iter().find(|parts| parts.lane == lane) {
            Some(parts) => parts.json(columns),
            None => lane.filter(|lane| self.whole.contains(lane)).map(|_| "all").into(),
        }
    }
}
