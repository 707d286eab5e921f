//! The report as one page that needs no network. `page/data.d.ts` describes the data that it is given.

mod activity;
mod survey;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use self::survey::Survey;
use super::annotate::{Extent, Listing, ListingRow};
use super::disassembly::Syntax;
use super::losses::Losses;
use crate::analysis::{CallTree, EdgeCounts, Filter, Function, UNKNOWN, Weight};
use crate::decode::Session;
use crate::machine::DsoId;

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPTS: [&str; 7] = [
    include_str!("page/common.js"),
    include_str!("page/health.js"),
    include_str!("page/activity.js"),
    include_str!("page/flame.js"),
    include_str!("page/table.js"),
    include_str!("page/code.js"),
    include_str!("page/main.js"),
];

// These keep the page at a few megabytes.
const MOST_FRAMES: usize = 50_000;
/// Besides those that have a frame.
const MOST_FUNCTIONS: usize = 10_000;
const MOST_ANNOTATED: usize = 20;
const MOST_INSTRUCTIONS: usize = 600;
const LONGEST_TEXT: usize = 400;

pub struct Page {
    /// JSON.
    data: String,
    /// Whether any instruction passed the filter.
    pub has_flow: bool,
}

impl Page {
    pub fn new(session: &Session, filter: &Filter) -> Page {
        let Survey { tree, timed, summary, activity, counts } = Survey::new(session, filter);
        let (total, weights) = (tree.total(), tree.inclusive());
        let (frames, sums) = session.threads.join(|| PageFrames::prune(&weights, total), || tree.functions(&weights));
        let functions = PageFunctions::new(session, sums, frames.kept.iter().map(|&index| tree.nodes[index].function));
        let tables = || {
            let activity = activity.json(|function| functions.numbers.get(&function).copied());
            let stacks = frames.json(&tree, &weights, total, &functions);
            format!(r#""stacks":{stacks},"functions":{},"activity":{activity}"#, functions.json())
        };
        let (annotations, tables) = session.threads.join(|| functions.annotations(&counts), tables);
        let summary = summary.json();
        // The losses come last, since looking up source lines can add to them.
        let facts = json!({
            "title": title(session, &summary),
            "path": session.recording.path.to_string_lossy(),
            "summary": {
                "instructions": total.instructions,
                "branches": summary["branches"],
                "threads": summary["threads"].as_array().map_or(0, Vec::len),
                "errors": summary["errors"], "recording": summary["recording"],
                "files": summary["files"].as_array().into_iter().flatten().map(|file| json!({"path": file["path"], "status": file["status"], "verified": file["verified"]})).collect::<Value>(),
            },
            "timed": timed,
            "inTicks": session.clock_kind() == crate::recording::ClockKind::Ticks,
            "filtered": filter.looks_at_stamps() || filter.looks_at_code(),
            "files": functions.files_json(),
            "functionCount": functions.count,
            "pruned": {"count": weights.len() - frames.kept.len(), "share": frames.heaviest_left_out, "depth": tree.cut_at},
            "losses": Losses::of(session, true).lines,
        });
        let data = format!(r#"{{{tables},"annotations":{annotations},{}"#, &facts.to_string()[1..]);
        Page { data, has_flow: total.instructions != 0 }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        // JSON has `<` only in strings, and without it nothing can end the element or start a comment.
        let data = self.data.replace('<', "\\u003c");
        let code: String = SCRIPTS.iter().flat_map(|script| ["<script>\n", script, "</script>\n"]).collect();
        let scripts = format!("<script id=\"data\" type=\"application/json\">{data}</script>\n{code}");
        let page = PAGE.replace("<!-- style -->", &format!("<style>\n{STYLE}</style>"));
        out.write_all(page.replace("<!-- scripts -->", &scripts).as_bytes())
    }
}

/// The names of the busiest threads, or else the recording's path.
fn title(session: &Session, summary: &Value) -> String {
    let mut names = Vec::new();
    for name in summary["threads"].as_array().into_iter().flatten().filter_map(|thread| thread["comm"].as_str()) {
        if name != UNKNOWN && !names.contains(&name) && names.len() < 3 {
            names.push(name);
        }
    }
    if names.is_empty() { session.recording.path.display().to_string() } else { names.join(", ") }
}

fn shortened(text: &str) -> String {
    text.char_indices().nth(LONGEST_TEXT).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// The nodes of the call tree that the flame graph gets.
struct PageFrames {
    kept: Vec<usize>,
    /// As a share of the whole.
    heaviest_left_out: f64,
}

impl PageFrames {
    /// Keeps the heaviest by instructions or time. A caller is as heavy as its callee and comes first, so it is kept too.
    fn prune(weights: &[Weight], total: Weight) -> PageFrames {
        let share = |index: usize| {
            let instructions = weights[index].instructions as f64 / total.instructions.max(1) as f64;
            instructions.max(weights[index].nanoseconds as f64 / total.nanoseconds.max(1) as f64)
        };
        if weights.len() <= MOST_FRAMES {
            return PageFrames { kept: (0..weights.len()).collect(), heaviest_left_out: 0.0 };
        }
        // The bits of a positive float are in the order of its value.
        let mut ranked: Vec<_> = (0..weights.len()).map(|index| (Reverse(share(index).to_bits()), index)).collect();
        let (heaviest, &mut (_, next), _) = ranked.select_nth_unstable(MOST_FRAMES);
        let mut kept: Vec<_> = heaviest.iter().map(|(_, index)| *index).collect();
        kept.sort_unstable();
        PageFrames { kept, heaviest_left_out: share(next) }
    }

    fn json(&self, tree: &CallTree, weights: &[Weight], total: Weight, functions: &PageFunctions<'_>) -> String {
        let mut callers: Vec<u32> = Vec::new();
        let frames = self.kept.iter().map(|&index| {
            let (node, weight) = (&tree.nodes[index], weights[index]);
            while callers.pop_if(|caller| Some(*caller) != node.parent).is_some() {}
            callers.push(index as u32);
            (
                callers.len(),
                functions.numbers[&node.function] as i64,
                weight.instructions,
                weight.nanoseconds,
                node.own.calls,
            )
        });
        let rows: Vec<_> = std::iter::once((0, -1, total.instructions, total.nanoseconds, 0)).chain(frames).collect();
        serde_json::to_string(&rows).expect("numbers always serialise")
    }
}

/// The functions and files that the page lists, hottest first.
struct PageFunctions<'a> {
    session: &'a Session,
    /// With its own weight, and that with its callees.
    listed: Vec<(Function, (Weight, Weight))>,
    numbers: FxHashMap<Function, usize>,
    files: Vec<Option<DsoId>>,
    /// Including those that are not listed.
    count: usize,
}

impl<'a> PageFunctions<'a> {
    fn new(
        session: &'a Session,
        sums: BTreeMap<Function, (Weight, Weight)>,
        needed: impl Iterator<Item = Function>,
    ) -> PageFunctions<'a> {
        let needed: rustc_hash::FxHashSet<_> = needed.collect();
        let mut all: Vec<_> = sums.into_iter().collect();
        all.sort_by_key(|(_, (own, _))| Reverse(own.instructions));
        let count = all.len();
        let is_listed =
            |(rank, (function, _)): &(usize, (Function, _))| *rank < MOST_FUNCTIONS || needed.contains(function);
        let listed: Vec<_> = all.into_iter().enumerate().filter(is_listed).map(|(_, entry)| entry).collect();
        let mut sums = BTreeMap::<_, u64>::new();
        listed.iter().for_each(|(function, (own, _))| *sums.entry(function.dso).or_default() += own.instructions);
        let mut files: Vec<_> = sums.keys().copied().collect();
        files.sort_by_key(|file| Reverse(sums[file]));
        let numbers = listed.iter().map(|(function, _)| *function).zip(0..).collect();
        PageFunctions { session, listed, numbers, files, count }
    }

    fn files_json(&self) -> Value {
        let dsos = self.files.iter().map(|file| file.map(|id| self.session.machine.dso(id)));
        dsos.map(|dso| json!({"name": dso.map_or(UNKNOWN, |dso| dso.short_name()), "kernel": dso.is_some_and(|dso| dso.is_kernel())})).collect()
    }

    fn json(&self) -> Value {
        let files: FxHashMap<_, usize> = self.files.iter().zip(0..).collect();
        let row = |(function, (own, all)): &(Function, (Weight, Weight))| {
            let name = shortened(&function.label(self.session));
            json!([
                name,
                files[&function.dso],
                function.symbol.map(|_| own.calls),
                own.instructions,
                all.instructions,
                own.nanoseconds,
                all.nanoseconds
            ])
        };
        self.listed.iter().map(row).collect()
    }

    fn annotations(&self, counts: &EdgeCounts) -> Value {
        let annotate = |(number, (function, _)): (usize, &(Function, _))| {
            let listing =
                Listing::new(self.session, counts, *function, Extent::Hottest(MOST_INSTRUCTIONS), Syntax::Att)?;
            Some(json!({"routine": number, "rows": listing.rows.iter().map(row_json).collect::<Value>()}))
        };
        self.listed.iter().enumerate().take(MOST_ANNOTATED).filter_map(annotate).collect()
    }
}

fn row_json(row: &ListingRow) -> Value {
    match row {
        ListingRow::Source { place, text } => json!({"kind": "source", "place": place, "text": shortened(text)}),
        ListingRow::Instruction { address, count, text, branch } => {
            json!({"kind": "instruction", "address": format!("{address:x}"), "count": count, "text": shortened(text), "branch": branch})
        }
        ListingRow::Target(text) => json!({"kind": "target", "text": shortened(text)}),
        ListingRow::Fold(text) => json!({"kind": "fold", "text": text}),
    }
}
