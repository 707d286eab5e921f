//! Every version of every address map, as trees that share their nodes.
//!
//! A tree is a treap of edges: from an edge's address up to the next edge, memory shows one mapping or nothing.
//! A change copies only the nodes on its path, so it costs O(log n) and leaves the old tree whole, and a fork is a
//! copy of one number.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use unspool_flow::{Address, Offset};

use super::{DsoId, Map};
use crate::recording::SidebandIndex;

/// The root of one version. The default is empty.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct MapTree(u32);

const EMPTY: MapTree = MapTree(0);

/// What a range of addresses shows.
#[derive(Clone, Copy)]
pub struct Backing {
    pub dso: DsoId,
    /// The offset that address zero would have, wrapped.
    pub bias: Offset,
    /// Whether a JIT compiler may put code here.
    pub is_anonymous: bool,
    /// When it was mapped; zero for what is there from the start.
    pub since: SidebandIndex,
}

impl Backing {
    pub fn new(dso: DsoId, start: Address, offset: Offset) -> Backing {
        Backing { dso, bias: offset + start.0.wrapping_neg(), is_anonymous: false, since: SidebandIndex(0) }
    }
}

/// The addresses around a given one that show the same thing.
#[derive(Clone, Copy)]
pub struct MapSpan {
    pub start: Address,
    pub end: Address,
    pub backing: Option<Backing>,
}

impl MapSpan {
    /// This span, or where it shows nothing, the part of `below` that shows through.
    pub fn or(self, below: impl FnOnce() -> MapSpan) -> MapSpan {
        if self.backing.is_some() { self } else { below().within(self) }
    }

    pub fn within(self, other: MapSpan) -> MapSpan {
        MapSpan { start: self.start.max(other.start), end: self.end.min(other.end), ..self }
    }

    pub fn map(self) -> Option<Map> {
        let Backing { dso, bias, .. } = self.backing?;
        Some(Map { start: self.start, end: self.end, offset: bias + self.start.0, dso })
    }
}

struct MapEdge {
    address: Address,
    priority: u32,
    backing: Option<Backing>,
}

/// Indexes overflow only after 2^32 nodes, which is 48 GiB of them.
#[derive(Clone, Copy)]
struct MapNode {
    edge: u32,
    left: MapTree,
    right: MapTree,
}

const _: () = assert!(size_of::<MapNode>() == 12);

#[derive(Default)]
pub struct Forest {
    edges: Vec<MapEdge>,
    /// `MapTree(n)` is node `n - 1`.
    nodes: Vec<MapNode>,
    /// Nodes from here on belong to the change in progress, which may alter them in place.
    frozen: usize,
    /// No input can foresee these, so none can make a tree deep. Answers do not depend on them.
    priorities: RandomState,
}

impl Forest {
    pub fn find(&self, mut tree: MapTree, address: Address) -> MapSpan {
        let mut span = MapSpan { start: Address(0), end: Address(u64::MAX), backing: None };
        while let Some((node, edge)) = self.open(tree) {
            if edge.address <= address {
                (span.start, span.backing, tree) = (edge.address, edge.backing, node.right);
            } else {
                (span.end, tree) = (edge.address, node.left);
            }
        }
        span
    }

    /// A new version of `tree` in which `range` shows `backing`.
    pub fn cover(&mut self, tree: MapTree, range: Range<Address>, backing: Option<Backing>) -> MapTree {
        if range.is_empty() {
            return tree;
        }
        self.frozen = self.nodes.len();
        let resumes = self.find(tree, range.end).backing;
        let (before, rest) = self.split(tree, &|address| address < range.start);
        let (_, after) = self.split(rest, &|address| address <= range.end);
        let (first, last) = (self.leaf(range.start, backing), self.leaf(range.end, resumes));
        let (before, after) = (self.join(before, first), self.join(last, after));
        self.join(before, after)
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    fn open(&self, tree: MapTree) -> Option<(MapNode, &MapEdge)> {
        let node = self.nodes[tree.0.checked_sub(1)? as usize];
        Some((node, &self.edges[node.edge as usize]))
    }

    fn leaf(&mut self, address: Address, backing: Option<Backing>) -> MapTree {
        let edge = self.edges.len() as u32;
        self.edges.push(MapEdge { address, priority: self.priorities.hash_one(edge) as u32, backing });
        self.nodes.push(MapNode { edge, left: EMPTY, right: EMPTY });
        MapTree(self.nodes.len() as u32)
    }

    fn replace(&mut self, tree: MapTree, node: MapNode) -> MapTree {
        let index = tree.0 as usize - 1;
        let old = self.nodes[index];
        if index >= self.frozen || (old.left, old.right) == (node.left, node.right) {
            self.nodes[index] = node;
            return tree;
        }
        self.nodes.push(node);
        MapTree(self.nodes.len() as u32)
    }

    fn split(&mut self, tree: MapTree, goes_left: &impl Fn(Address) -> bool) -> (MapTree, MapTree) {
        let Some((node, edge)) = self.open(tree) else { return (EMPTY, EMPTY) };
        if goes_left(edge.address) {
            let (right, rest) = self.split(node.right, goes_left);
            (self.replace(tree, MapNode { right, ..node }), rest)
        } else {
            let (rest, left) = self.split(node.left, goes_left);
            (rest, self.replace(tree, MapNode { left, ..node }))
        }
    }

    /// Every address of `low` is below those of `high`.
    fn join(&mut self, low: MapTree, high: MapTree) -> MapTree {
        let Some((low_node, low_edge)) = self.open(low) else { return high };
        let Some((high_node, high_edge)) = self.open(high) else { return low };
        if low_edge.priority > high_edge.priority {
            let right = self.join(low_node.right, high);
            self.replace(low, MapNode { right, ..low_node })
        } else {
            let left = self.join(low, high_node.left);
            self.replace(high, MapNode { left, ..high_node })
        }
    }
}
