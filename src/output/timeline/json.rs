//! The Trace Event format: JSON with one complete event for each slice, and times in microseconds.

use rustc_hash::FxHashMap;

use super::select::SelectedItem;
use super::{describe, ids_of, names_of};
use crate::analysis::calls::Callee;
use crate::decode::Session;
use crate::output::text::{Text, nine_digits};

/// It ends with an event, so that a comma can precede every other.
pub const HEAD: &str = r#"{"displayTimeUnit":"ns","traceEvents":[
{"ph":"M","pid":0,"tid":0,"name":"process_sort_index","args":{"sort_index":0}}"#;
pub const TAIL: &str = "\n]}\n";

/// The quoted `FILE:LINE` of each function that has had a slice, if it has one.
pub type SliceSources = FxHashMap<Callee, Option<Vec<u8>>>;

pub fn write(session: &Session, sources: &mut SliceSources, item: &SelectedItem, out: &mut Vec<u8>) {
    match *item {
        SelectedItem::Track(track) => {
            let (process, thread) = names_of(session, &track);
            for (key, name) in [("process_name", process), ("thread_name", thread)] {
                open(out, "M", ids_of(&track), key);
                out.text(r#","args":{"name":"#);
                string(out, &name);
                out.text("}}");
            }
        }
        SelectedItem::End { ids, start, time, instructions, function, .. } => {
            open(out, "X", ids, &function.name(session));
            microseconds(out, r#","ts":"#, start);
            microseconds(out, r#","dur":"#, time - start);
            out.text(r#","args":{"instructions":"#);
            out.decimal(instructions.1 - instructions.0, 0);
            let look_up = || {
                let ((file, line), mut text) = (function.function(session).source(session)?, Vec::new());
                string(&mut text, &format!("{file}:{line}"));
                Some(text)
            };
            if let Some(source) = sources.entry(function).or_insert_with(look_up) {
                out.text(r#","source":"#);
                out.extend_from_slice(source);
            }
            out.text("}}");
        }
        SelectedItem::Mark { ids, time, mark, .. } => {
            open(out, "i", ids, &describe(session, mark));
            microseconds(out, r#","s":"t","ts":"#, time);
            out.push(b'}');
        }
        SelectedItem::Name(..) | SelectedItem::Begin { .. } => {}
    }
}

fn open(out: &mut Vec<u8>, phase: &str, (pid, tid): (u64, u64), name: &str) {
    out.text(",\n{\"ph\":\"");
    out.text(phase);
    out.text(r#"","pid":"#);
    out.decimal(pid, 0);
    out.text(r#","tid":"#);
    out.decimal(tid, 0);
    out.text(r#","name":"#);
    string(out, name);
}

/// Converters paste this file into a page's `<script>`, which `</` or `<!` could end. Any other `<` stays, since
/// Perfetto shows a `\u` escape as it is written.
fn string(out: &mut Vec<u8>, text: &str) {
    if text.contains("</") || text.contains("<!") {
        out.text(&serde_json::Value::from(text).to_string().replace("</", "<\\/").replace("<!", "<\\u0021"));
    } else {
        // Writing to memory cannot fail.
        let _ = serde_json::to_writer(out, text);
    }
}

fn microseconds(out: &mut Vec<u8>, key: &str, nanoseconds: u64) {
    out.text(key);
    out.decimal(nanoseconds / 1000, 0);
    out.push(b'.');
    out.extend_from_slice(&nine_digits((nanoseconds % 1000) as u32).1[5..]);
}
