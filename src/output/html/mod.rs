//! The report as one page that needs no network. `page/data.d.ts` describes the data that it is given.

mod activity;
mod code;
mod frames;
mod functions;
mod packing;
mod parts;
mod slowest;
mod survey;

use std::io::{self, Write};

use serde_json::{Value, json};

use self::frames::{PageFrames, packed_pairs};
use self::functions::PageFunctions;
use self::parts::PageParts;
use self::survey::Survey;
use super::losses::Losses;
use super::terminal::printable;
use crate::analysis::{Filter, UNKNOWN};
use crate::decode::Session;
use crate::recording::ClockKind;

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPTS: [&str; 12] = [
    include_str!("page/common.js"),
    include_str!("page/names.js"),
    include_str!("page/profile.js"),
    include_str!("page/command.js"),
    include_str!("page/health.js"),
    include_str!("page/activity.js"),
    include_str!("page/scope.js"),
    include_str!("page/flame.js"),
    include_str!("page/inspector.js"),
    include_str!("page/table.js"),
    include_str!("page/code.js"),
    include_str!("page/main.js"),
];

/// The parts get what the tables leave of this many bytes, but no less than a quarter.
const DATA_BYTES: usize = 4_500_000;

/// An option of the command that makes the page, which shows how to run it again on a part of the trace.
pub struct GivenOption {
    pub flag: String,
    pub value: Option<String>,
    /// It selects a part of the recording.
    pub selects: bool,
}

/// A report that is ready to be written.
pub struct Page {
    /// JSON.
    data: String,
    /// Whether any instruction passed the filter.
    pub has_flow: bool,
}

impl Page {
    pub fn new(session: &Session, filter: &Filter, options: &[GivenOption]) -> Page {
        let Survey { tree, summary, activity, counter, slowest } = Survey::new(session, filter);
        let (total, weights) = (tree.total(), tree.inclusive());
        let (frames, sums) =
            session.threads.join(|| PageFrames::prune(&tree, &weights, total), || tree.functions(&weights));
        let functions = PageFunctions::new(session, sums, frames.kept.iter().map(|&index| tree.nodes[index].function));
        let (groups, left_out) = (activity.groups(), weights.len() - frames.kept.len());
        let tables = || {
            let stacks = frames.json(&tree, &weights, total, &functions);
            // With all frames, the page works the pairs out for itself.
            let pairs = json!((left_out != 0).then(|| packed_pairs(&tree, &weights, &functions)));
            let slowest = slowest.json(session, filter, &functions, activity.origin());
            let (rows, code) = (functions.json(), code::annotations(session, &tree, counter, &functions));
            format!(r#""stacks":{stacks},"functions":{rows},"pairs":{pairs},"slowest":{slowest},"annotations":{code}"#)
        };
        let lanes = groups.iter().flat_map(|group| group.lanes.keys().copied()).collect();
        let width = if activity.timed { activity.columns.width } else { 1 };
        let (mut parts, tables) =
            session.threads.join(|| PageParts::new(session, &tree, &frames, &functions, lanes, width), tables);
        parts.fit(session, DATA_BYTES.saturating_sub(tables.len()).max(DATA_BYTES / 4));

        let summary = summary.json();
        let file = |file: &Value| json!({"path": file["path"], "status": file["status"], "verified": file["verified"]});
        let option = |GivenOption { flag, value, selects }: &GivenOption| json!({"flag": flag, "value": value.as_deref().map(printable), "selects": selects});
        let times = filter.selection.times.iter().map(|range| [range.start(), range.end()].map(|it| it.0.to_string()));
        // Branches and threads are not counted by code.
        let of_all_code = |figure: Value| Some(figure).filter(|_| !filter.looks_at_code());
        // The losses come last, since looking up source lines can add to them.
        let facts = json!({
            "title": title(session, &summary),
            "path": session.recording.path.to_string_lossy(),
            "summary": {
                "instructions": total.instructions,
                "inAllCode": summary["instructions"],
                "branches": of_all_code(summary["branches"].clone()),
                "threads": of_all_code(summary["threads"].as_array().map_or(0, Vec::len).into()),
                "errors": summary["errors"], "recording": summary["recording"],
                "files": summary["files"].as_array().into_iter().flatten().map(file).collect::<Value>(),
            },
            "hasTimes": session.recording.trace.as_ref().is_some_and(|trace| trace.has_timestamps()),
            "timed": activity.timed,
            "inTicks": session.clock_kind() == ClockKind::Ticks,
            "options": options.iter().map(option).collect::<Value>(),
            "times": times.collect::<Vec<_>>(),
            "files": functions.files_json(),
            "functionCount": functions.count,
            "pruned": {"count": left_out, "share": frames.heaviest_left_out, "depth": tree.cut_at},
            "activity": activity.json(&groups, &functions, &parts),
            "losses": Losses::of(session, &session.health(), true).lines,
        });
        Page { data: format!("{{{tables},{}", &facts.to_string()[1..]), has_flow: total.instructions != 0 }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let page = PAGE.replace("<!-- style -->", &format!("<style>\n{STYLE}</style>"));
        let (before, after) = page.split_once("<!-- scripts -->").expect("the page has a place for scripts");
        // JSON has `<` only in strings, and without it nothing can end the element or start a comment.
        let data = self.data.replace('<', "\\u003c");
        let code: String = SCRIPTS.iter().flat_map(|script| ["<script>\n", script, "</script>\n"]).collect();
        write!(out, "{before}<script id=\"data\" type=\"application/json\">{data}</script>\n{code}{after}")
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
