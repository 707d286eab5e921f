//! Counts functions without their callers, from outlines.

use std::convert::Infallible;

use super::ledger::Ledger;
use super::spread::Spreads;
use super::tree::Tree;
use crate::decode::{Leg, Request, Selection, Session, Stretch, Turn};
use crate::synth::group::Sorter;
use crate::synth::{Filter, Function, Grouping};

/// Returns the tree of each worker.
pub fn count<'a>(session: &'a Session, filter: &Filter, grouping: Grouping) -> Vec<Tree<'a>> {
    // Time is spread over all that a stream ran.
    let selection = Selection { cpus: filter.selection.cpus.clone(), ..Selection::default() };
    let request = Request { selection, detail: Spreads::detail(session), ..Request::default() };
    let carried = Turn::new(Spreads::new(session));
    let new_worker = || (Ledger::new(session, 0), Sorter::new(session, filter, grouping), Spreads::new(session));
    let Ok(workers) = session.for_each_outline(&request, new_worker, |(ledger, sorter, spreads), slice| {
        spreads.read(slice);
        carried.take(slice.number, |earlier| spreads.follow(earlier));
        for (dso, symbol) in session.legs.functions_from(ledger.functions()) {
            ledger.introduce(Function { dso: Some(dso), symbol });
        }
        let mut root = None;
        for stretch in slice.stretches().filter(|stretch| stretch.instructions != 0) {
            if sorter.turns_to(&stretch) || root.is_none() {
                root = Some(sorter.group().map_or(0, |group| ledger.tree.root(group)));
            }
            if let Some(root) = root.filter(|_| sorter.admits(&stretch)) {
                ledger.turn_to(&stretch, spreads);
                add(session, ledger, root, &stretch);
            }
        }
        ledger.balance();
        Ok::<(), Infallible>(())
    });
    workers.into_iter().map(|(ledger, ..)| ledger.finish()).collect()
}

#[inline]
fn add(session: &Session, ledger: &mut Ledger<'_>, root: u32, stretch: &Stretch<'_>) {
    let (mut left, mut is_begun) = (stretch.instructions, stretch.starts_at_exit());
    for &step in stretch.exits() {
        let is_begun = std::mem::take(&mut is_begun);
        if let Some(leg) = Leg::of(step) {
            let (node, count) = (ledger.node(root, leg.function()), if is_begun { 1 } else { leg.instructions() });
            ledger.add(node, count.into(), leg.calls().into());
            left -= u64::from(count);
        } else {
            let size = session.graphs.node(step.site()).shape().instructions();
            let first = if is_begun { size - 1 } else { 0 };
            ledger.add_singly(root, step, first..size);
            left -= u64::from(size - first);
        }
    }
    // The stretch may end just before the last instruction of one more block, which is then a leg by itself.
    if let Some(&step) = stretch.steps_on().get(stretch.exits().len()).filter(|_| left != 0) {
        match Leg::of(step).map(|leg| ledger.node(root, leg.function())) {
            Some(node) => ledger.add(node, left, 0),
            None => _ = ledger.add_singly(root, step, 0..left as u8),
        }
    }
}
