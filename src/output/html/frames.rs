//! The part of the call tree that the flame graph gets, and who called whom in all of it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::functions::PageFunctions;
use super::packing::pack;
use crate::analysis::{CallTree, Function, Weight};

const MOST_FRAMES: usize = 30_000;
const MOST_PAIRS: usize = 40_000;

/// The nodes of the call tree that the flame graph gets.
pub struct PageFrames {
    /// In order.
    pub kept: Vec<usize>,
    /// As a share of the whole.
    pub heaviest_left_out: f64,
}

/// For each node with its callees, the mean over threads of its share of their instructions.
fn shares_of_threads(tree: &CallTree, total: Weight) -> Vec<f64> {
    let (cells, mut totals) = (tree.cells.iter().flat_map(|cells| &cells.cells), FxHashMap::<_, u64>::default());
    for cell in cells.clone() {
        *totals.entry(cell.key.thread).or_default() += cell.weights().map(|it| it.1.instructions).sum::<u64>();
    }
    let mut shares = vec![0.0; tree.nodes.len()];
    for cell in cells {
        // A thread that hardly ran is not to take the room of the others.
        let whole = totals[&cell.key.thread].max(total.instructions / 1000 + 1) as f64 * totals.len() as f64;
        cell.weights().for_each(|(node, weight)| shares[node as usize] += weight.instructions as f64 / whole);
    }
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        node.parent.into_iter().for_each(|parent| shares[parent as usize] += shares[index]);
    }
    shares
}

impl PageFrames {
    /// Keeps the heaviest by instructions or time, or within a thread. A caller is as heavy as its callee and comes
    /// first, so it is kept too.
    pub fn prune(tree: &CallTree, weights: &[Weight], total: Weight) -> PageFrames {
        if weights.len() <= MOST_FRAMES {
            return PageFrames { kept: (0..weights.len()).collect(), heaviest_left_out: 0.0 };
        }
        let of_threads = shares_of_threads(tree, total);
        let share = |index: usize| {
            let instructions = weights[index].instructions as f64 / total.instructions.max(1) as f64;
            instructions.max(weights[index].nanoseconds as f64 / total.nanoseconds.max(1) as f64).max(of_threads[index])
        };
        // The bits of a positive float are in the order of its value.
        let mut ranked: Vec<_> = (0..weights.len()).map(|index| (Reverse(share(index).to_bits()), index)).collect();
        let (heaviest, &mut (_, next), _) = ranked.select_nth_unstable(MOST_FRAMES);
        let mut kept: Vec<_> = heaviest.iter().map(|(_, index)| *index).collect();
        kept.sort_unstable();
        PageFrames { kept, heaviest_left_out: share(next) }
    }

    pub fn json(&self, tree: &CallTree, weights: &[Weight], total: Weight, functions: &PageFunctions<'_>) -> String {
        let mut callers: Vec<u32> = Vec::new();
        let frames = self.kept.iter().map(|&index| {
            let (node, weight) = (&tree.nodes[index], weights[index]);
            while callers.pop_if(|caller| Some(*caller) != node.parent).is_some() {}
            callers.push(index as u32);
            let function = functions.number(node.function).map_or(-1, |number| number as i64);
            (callers.len(), function, weight.instructions, weight.nanoseconds, node.own.calls)
        });
        let rows: Vec<_> = std::iter::once((0, -1, total.instructions, total.nanoseconds, 0)).chain(frames).collect();
        serde_json::to_string(&rows).expect("numbers always serialise")
    }
}

/// The heaviest pairs of a caller and a callee, each with the weight of all stacks that hold it, however often.
pub fn packed_pairs(tree: &CallTree, weights: &[Weight], functions: &PageFunctions<'_>) -> String {
    // With each, where the subtree of its latest outermost node ends.
    let mut sums = FxHashMap::<(Function, Function), (Weight, usize)>::default();
    for ((index, node), end) in tree.nodes.iter().enumerate().zip(subtree_ends(tree)) {
        let Some(parent) = node.parent else { continue };
        let (sum, covered) = sums.entry((tree.nodes[parent as usize].function, node.function)).or_default();
        sum.calls += node.own.calls;
        if index >= *covered {
            *sum += Weight { calls: 0, ..weights[index] };
            *covered = end as usize;
        }
    }
    let numbered = |((caller, callee), (sum, _)): (_, (Weight, _))| {
        let [caller, callee] = [functions.number(caller)?, functions.number(callee)?].map(|number| number as u64);
        Some([caller, callee, sum.instructions, sum.nanoseconds, sum.calls])
    };
    let mut pairs: Vec<_> = sums.into_iter().filter_map(numbered).collect();
    pairs.sort_unstable_by_key(|pair| (Reverse(pair[2]), pair[0], pair[1]));
    pack(pairs.into_iter().take(MOST_PAIRS).flatten().map(u64::cast_signed))
}

/// For each node, the index after that of its last descendant.
pub fn subtree_ends(tree: &CallTree) -> Vec<u32> {
    let mut ends: Vec<u32> = (1..=tree.nodes.len() as u32).collect();
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        node.parent.into_iter().for_each(|parent| ends[parent as usize] = ends[parent as usize].max(ends[index]));
    }
    ends
}
