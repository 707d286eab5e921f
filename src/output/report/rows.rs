//! Sums a profile into rows, one for each distinct value of the sort keys.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use unspool_flow::Address;

use super::keys::{KeyCell, SortKey};
use super::profile::{Amount, ReportProfile, Subject};
use super::style::Order;
use super::{ReportOptions, lines};
use crate::decode::Session;

#[derive(Default)]
pub struct ReportRow<'a> {
    pub cells: Vec<KeyCell<'a>>,
    pub own: Amount,
    /// The period of all stacks that hold it.
    pub with_children: u64,
    /// Its nodes that have none of its others among their callers.
    pub outermost: Vec<u32>,
    /// The length of the longest chain in its call graph.
    longest_chain: usize,
}

pub struct Rows<'a> {
    pub rows: Vec<ReportRow<'a>>,
    /// For each subject of the profile, unless a filter hides it.
    pub of_subject: Vec<Option<u32>>,
    /// For each key.
    pub widths: Vec<usize>,
}

fn is_shown(session: &Session, options: &ReportOptions, subject: &Subject) -> bool {
    let (filter, point) = (&options.filter, &subject.own);
    match point.address {
        _ if !filter.looks_at_code() => true,
        Address::NONE => filter.has_linked(session, &point.spot(session)),
        address => filter.has_spot(session, address, &point.spot(session)),
    }
}

impl<'a> Rows<'a> {
    pub fn new(session: &'a Session, options: &ReportOptions, profile: &ReportProfile<'a>, children: bool) -> Rows<'a> {
        let mut has_row = vec![children; profile.subjects.values.len()];
        profile.nodes.iter().for_each(|node| has_row[node.subject as usize] |= node.own.samples != 0);
        let mut widths: Vec<_> = options.keys.iter().map(|key| key.heading().len()).collect();
        let mut numbers = FxHashMap::default();
        let mut number = |(group, subject): &(_, Subject)| {
            let cells: Vec<_> = options.keys.iter().map(|key| key.cell(session, group, subject)).collect();
            for ((width, cell), key) in widths.iter_mut().zip(&cells).zip(&options.keys) {
                let room = SortKey::room(*key, subject, !options.filter.dsos.is_empty());
                *width = room.max(cell.text.chars().count()).max(*width);
            }
            let next = numbers.len() as u32;
            *numbers.entry(cells).or_insert(next)
        };
        let row_of =
            |(it, has_row): (&(_, Subject), bool)| (has_row && is_shown(session, options, &it.1)).then(|| number(it));
        let of_subject = profile.subjects.values.iter().zip(has_row).map(row_of).collect();
        let mut rows: Vec<_> = (0..numbers.len()).map(|_| ReportRow::default()).collect();
        numbers.into_iter().for_each(|(cells, number)| rows[number as usize].cells = cells);
        for key in (0..widths.len()).filter(|key| matches!(options.keys[*key], SortKey::Line(_) | SortKey::File)) {
            lines::tell_apart(rows.iter_mut().map(|row| &mut row.cells[key]));
            widths[key] = rows.iter().map(|row| row.cells[key].text.chars().count()).fold(widths[key], usize::max);
        }
        let mut rows = Rows { rows, of_subject, widths };
        rows.add_up(profile, options.order(children));
        rows
    }

    fn add_up(&mut self, profile: &ReportProfile<'_>, order: Order) {
        // The period of each node with its callees, and the depth of those.
        let mut below: Vec<_> = profile.nodes.iter().map(|node| (node.own.period, 1)).collect();
        for (index, node) in profile.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent.map(|parent| parent as usize) {
                below[parent] =
                    (below[parent].0.saturating_add(below[index].0), below[parent].1.max(below[index].1 + 1));
            }
        }
        let mut activations = vec![0u32; self.rows.len()];
        let mut open: Vec<(u32, Option<u32>)> = Vec::new();
        for (node, index) in profile.nodes.iter().zip(0..) {
            while let Some((_, closed)) = open.pop_if(|last| node.parent != Some(last.0)) {
                closed.into_iter().for_each(|number| activations[number as usize] -= 1);
            }
            let number = self.of_subject[node.subject as usize];
            open.push((index, number));
            let Some(number) = number.map(|number| number as usize) else { continue };
            let (row, (period, height)) = (&mut self.rows[number], below[index as usize]);
            row.own.add(node.own);
            if node.own.samples != 0 || order == Order::Callee {
                row.longest_chain = row.longest_chain.max(open.len());
            }
            if activations[number] == 0 && profile.has_stacks {
                row.with_children = row.with_children.saturating_add(period);
                row.longest_chain = row.longest_chain.max(if order == Order::Caller { height } else { 0 });
                row.outermost.push(index);
            }
            activations[number] += 1;
        }
    }

    /// The numbers of the rows, the heaviest first. With `chains`, callers go before callees of the same weight.
    pub fn ranking(&self, chains: Option<Order>) -> Vec<u32> {
        let mut numbers: Vec<_> = (0..self.rows.len() as u32).collect();
        numbers.sort_unstable_by_key(|&number| {
            let row = &self.rows[number as usize];
            let cumulative = chains.map(|order| {
                let length = row.longest_chain as i64;
                (Reverse(row.with_children), if order == Order::Caller { -length } else { length })
            });
            (cumulative, Reverse(row.own.period), &row.cells)
        });
        numbers
    }
}
