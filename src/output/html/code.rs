//! The listings of the hottest functions.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::functions::{PageFunctions, SHORT_NAME};
use crate::analysis::{CallTree, EdgeCounter, Function};
use crate::decode::Session;
use crate::dso::{Dso, shorten};
use crate::output::annotate::{Extent, Listing, ListingRow};
use crate::output::disassembly::Syntax;

const MOST_ANNOTATED: usize = 20;
const MOST_INSTRUCTIONS: usize = 600;
const LONGEST_LINE: usize = 400;

/// The functions that have code, by the instructions that ran in it, which include those that are inlined there.
fn hottest(tree: &CallTree) -> Vec<(Function, u64)> {
    let (mut hosts, mut sums) = (Vec::<Function>::with_capacity(tree.nodes.len()), FxHashMap::<_, u64>::default());
    for node in &tree.nodes {
        let caller = node.parent.filter(|_| node.function.is_inlined());
        let host = caller.map_or(node.function, |caller| hosts[caller as usize]);
        hosts.push(host);
        *sums.entry(host).or_default() += node.own.instructions;
    }
    let mut sums: Vec<_> = sums.into_iter().filter(|(host, sum)| *sum != 0 && !host.is_inlined()).collect();
    sums.sort_by_key(|&(host, sum)| (Reverse(sum), host));
    sums.truncate(MOST_ANNOTATED);
    sums
}

pub fn annotations(
    session: &Session,
    tree: &CallTree,
    counter: Option<EdgeCounter<'_>>,
    functions: &PageFunctions<'_>,
) -> Value {
    let hottest = hottest(tree);
    let counts = &counter.map(|it| it.around(&Vec::from_iter(hottest.iter().map(|it| it.0)))).unwrap_or_default();
    let annotate = |(function, instructions): (Function, u64)| {
        let listing = Listing::new(session, counts, function, Extent::Hottest(MOST_INSTRUCTIONS), Syntax::Att)?;
        let writer = RowWriter { session, functions, function, dso: session.machine.dso(function.dso?) };
        let rows: Value = listing.rows.iter().map(|row| writer.json(row)).collect();
        Some(json!({"routine": functions.number(function)?, "instructions": instructions, "rows": rows}))
    };
    hottest.into_iter().filter_map(annotate).collect()
}

fn cut(text: &str) -> String {
    text.char_indices().nth(LONGEST_LINE).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// Makes the rows of one function's listing.
struct RowWriter<'a> {
    session: &'a Session,
    functions: &'a PageFunctions<'a>,
    function: Function,
    dso: &'a Dso,
}

impl RowWriter<'_> {
    fn json(&self, row: &ListingRow) -> Value {
        match row {
            ListingRow::Source { place, text } => json!({"kind": "source", "place": place, "text": cut(text)}),
            ListingRow::Instruction { address, count, text, branch } => json!({
                "kind": "instruction", "address": format!("{address:x}"), "count": count, "branch": branch,
                "text": cut(&self.with_short_target(text)), "inlined": self.inlined_at(*address),
            }),
            ListingRow::Target(text) => {
                let (target, times) = text.trim_start_matches("=> ").rsplit_once(": ").unwrap_or((text, ""));
                json!({"kind": "target", "text": format!("=> {}: {times}", shorten(target, SHORT_NAME))})
            }
            ListingRow::Fold(text) => json!({"kind": "fold", "text": text}),
        }
    }

    /// An instruction that names a place ends in its address, as in `jne main+0x10 [0x1010]`.
    fn with_short_target(&self, text: &str) -> String {
        let target =
            text.rsplit_once("[0x").and_then(|(_, rest)| u64::from_str_radix(rest.split(']').next()?, 16).ok());
        let Some((symbol, distance)) = target.and_then(|address| self.dso.symbol_at_link_address(address)) else {
            return text.into();
        };
        let is_within = distance != 0 && Some(symbol.index) == self.function.symbol;
        let name = if is_within { "".into() } else { shorten(symbol.name(), SHORT_NAME * 3 / 4) };
        text.rsplit_once(symbol.name()).map_or_else(|| text.into(), |(before, after)| format!("{before}{name}{after}"))
    }

    /// The page's numbers for the inlined functions that hold an instruction, outermost first.
    fn inlined_at(&self, address: u64) -> Vec<usize> {
        let offset = self.dso.offset_of_link_address(address).filter(|_| self.session.inlined.is_some());
        let calls = offset.map(|offset| self.dso.inlined_calls(offset)).unwrap_or_default();
        let number = |index| self.functions.number(Function { symbol: Some(index), ..self.function });
        calls.into_iter().filter_map(number).collect()
    }
}
