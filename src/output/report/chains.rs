//! The stacks that hold a row, as chains of frames that a call graph takes one frame at a time.
//!
//! Stacks that agree so far are one chain, so the work follows what is shown and not how many stacks there are.

use std::ops::Range;

use super::profile::ReportProfile;
use super::rows::Rows;
use super::style::Order;

/// A period, and a count of samples.
type Share = (u64, u64);

/// Where a chain goes after its node.
#[derive(Clone, Copy)]
enum Onward {
    Callers,
    /// Down to this node.
    To(u32),
    /// To every node below that is not in this row.
    AllBut(u32),
}

/// What is left to show of some stacks.
#[derive(Clone, Copy)]
pub struct Chain {
    node: u32,
    onward: Onward,
    /// That of `node`, or `None` if the chain has ended.
    pub frame: Option<u32>,
    pub amount: Share,
}

/// A profile's stacks, indexed by row.
pub struct RowStacks<'p, 'a> {
    profile: &'p ReportProfile<'a>,
    rows: &'p Rows<'a>,
    /// By subject.
    frame_of: Vec<u32>,
    order: Order,
    children: bool,
    /// For each node, the index after that of its last descendant.
    ends: Vec<u32>,
    /// The sum of the nodes before each.
    before: Vec<Share>,
    /// The nodes of each row, with the sum of those up to there.
    of_row: Vec<Vec<(u32, Share)>>,
    /// The nodes at each depth, in order, and the depth of each.
    levels: Vec<Vec<u32>>,
    depths: Vec<u32>,
}

// Periods come from the recording, so their sums may overflow.
fn plus(one: Share, other: Share) -> Share {
    (one.0.wrapping_add(other.0), one.1 + other.1)
}

fn minus(one: Share, other: Share) -> Share {
    (one.0.wrapping_sub(other.0), one.1 - other.1)
}

impl<'p, 'a> RowStacks<'p, 'a> {
    pub fn new(
        profile: &'p ReportProfile<'a>,
        rows: &'p Rows<'a>,
        frame_of: Vec<u32>,
        order: Order,
        children: bool,
    ) -> RowStacks<'p, 'a> {
        let (mut depths, mut levels) = (Vec::<u32>::new(), Vec::<Vec<u32>>::new());
        let (mut before, mut of_row) = (vec![(0, 0)], vec![Vec::<(u32, Share)>::new(); rows.rows.len()]);
        for (node, index) in profile.nodes.iter().zip(0..) {
            let depth = node.parent.map_or(0, |parent| depths[parent as usize] as usize + 1);
            levels.resize(levels.len().max(depth + 1), Vec::new());
            levels[depth].push(index);
            depths.push(depth as u32);
            let own = (node.own.period, node.own.samples);
            before.push(plus(before[index as usize], own));
            if let Some(nodes) = rows.of_subject[node.subject as usize].map(|row| &mut of_row[row as usize]) {
                nodes.push((index, plus(nodes.last().map_or((0, 0), |last| last.1), own)));
            }
        }
        let mut ends: Vec<u32> = (1..=profile.nodes.len() as u32).collect();
        for (index, node) in profile.nodes.iter().enumerate().rev() {
            node.parent.into_iter().for_each(|parent| ends[parent as usize] = ends[parent as usize].max(ends[index]));
        }
        RowStacks { profile, rows, frame_of, order, children, ends, before, of_row, levels, depths }
    }

    fn sum(&self, nodes: Range<u32>) -> Share {
        minus(self.before[nodes.end as usize], self.before[nodes.start as usize])
    }

    fn subtree(&self, node: u32) -> Range<u32> {
        node..self.ends[node as usize]
    }

    /// That of the nodes which are not in `row`.
    fn sum_without(&self, nodes: Range<u32>, row: u32) -> Share {
        let own = &self.of_row[row as usize];
        let up_to = |end| own[..own.partition_point(|it| it.0 < end)].last().map_or((0, 0), |last| last.1);
        minus(self.sum(nodes.clone()), minus(up_to(nodes.end), up_to(nodes.start)))
    }

    fn chain(&self, node: u32, onward: Onward, amount: Share) -> Option<Chain> {
        let frame = Some(self.frame_of[self.profile.nodes[node as usize].subject as usize]);
        (amount.1 != 0).then_some(Chain { node, onward, frame, amount })
    }

    /// The node at `depth` on the way to `leaf`.
    fn ancestor(&self, leaf: u32, depth: u32) -> u32 {
        let level = &self.levels[depth as usize];
        level[level.partition_point(|node| *node <= leaf) - 1]
    }

    /// A stack that ends in the row is shown whole. One that only passes through is shown from there on.
    pub fn chains(&self, row: u32) -> Vec<Chain> {
        let own = self.of_row[row as usize].iter().map(|&(node, _)| node);
        if self.order == Order::Caller {
            let whole = own.filter_map(|it| self.chain(self.ancestor(it, 0), Onward::To(it), self.sum(it..it + 1)));
            let tops = self.rows.rows[row as usize].outermost.iter().filter(|_| self.children);
            let passing = |&top| self.chain(top, Onward::AllBut(row), self.sum_without(self.subtree(top), row));
            return whole.chain(tops.filter_map(passing)).collect();
        }
        // A stack counts for the innermost of its nodes that is in the row.
        let (mut amounts, mut open) = (Vec::<(u32, Share)>::new(), Vec::<usize>::new());
        for node in own {
            while open.pop_if(|outer| self.ends[amounts[*outer].0 as usize] <= node).is_some() {}
            let amount = self.sum(if self.children { self.subtree(node) } else { node..node + 1 });
            if let Some(&outer) = open.last().filter(|_| self.children) {
                amounts[outer].1 = minus(amounts[outer].1, amount);
            }
            open.push(amounts.len());
            amounts.push((node, amount));
        }
        amounts.into_iter().filter_map(|(node, amount)| self.chain(node, Onward::Callers, amount)).collect()
    }

    /// Moves each chain on by one frame. One that stands for a subtree falls into its callees.
    pub fn advance(&self, chains: &mut Vec<Chain>) {
        let mut callees = Vec::new();
        for chain in chains.iter_mut() {
            let Chain { node, onward, .. } = *chain;
            let next = match onward {
                Onward::Callers => self.profile.nodes[node as usize].parent,
                Onward::To(leaf) => (leaf != node).then(|| self.ancestor(leaf, self.depths[node as usize] + 1)),
                Onward::AllBut(row) => {
                    let end = self.ends[node as usize];
                    let first = Some(node + 1).filter(|first| *first < end);
                    let below = std::iter::successors(first, |it| Some(self.ends[*it as usize]).filter(|it| *it < end));
                    callees
                        .extend(below.filter_map(|it| self.chain(it, onward, self.sum_without(self.subtree(it), row))));
                    chain.amount = self.sum_without(node..node + 1, row);
                    None
                }
            };
            *chain =
                next.and_then(|next| self.chain(next, onward, chain.amount)).unwrap_or(Chain { frame: None, ..*chain });
        }
        chains.retain(|chain| chain.amount.1 != 0);
        chains.append(&mut callees);
    }
}
