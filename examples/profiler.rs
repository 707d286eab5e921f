//! A profiler: the busiest functions and branches of a recording, and the slowest call of each of those functions.
//!
//! `cargo run --example profiler [RECORDING [SYMFS]]`. With no arguments it reads `traces/pt-demo`.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use unspool::{Activation, CodePlace, FunctionRef, Options, Trace};

const ROWS: usize = 5;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let demo = Path::new(env!("CARGO_MANIFEST_DIR")).join("traces/pt-demo");
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let (recording, symfs) = match arguments.next() {
        Some(recording) => (recording, arguments.next()),
        None => (demo.join("perf.data"), Some(demo.join("root"))),
    };
    let trace = symfs.into_iter().fold(Options::new(), Options::symfs).open(recording)?;

    let slowest = slowest_calls(&trace);
    println!("Instructions    Calls  Function");
    for (function, own) in trace.functions().into_iter().take(ROWS) {
        // Names come from the recording, and may hold anything.
        println!("{:12} {:8}  {}", own.instructions, own.calls, function.name().escape_debug());
        if let Some((call, callers)) = slowest.get(&function) {
            let (duration, unit) = (call.duration.unwrap_or(0), trace.time_unit().unwrap_or(""));
            println!("{:23}slowest call: {duration} {unit}, under {callers:?}", "");
        }
    }

    let mut edges = trace.edges();
    edges.sort_by_key(|edge| std::cmp::Reverse(edge.count));
    println!("\n       Taken  Branch");
    for edge in edges.iter().take(ROWS) {
        println!("{:12}  {} from {} to {}", edge.count, edge.kind.name(), describe(edge.from), describe(edge.to));
    }
    trace.losses().iter().for_each(|line| eprintln!("{line}"));
    Ok(())
}

/// The slowest call of each function, with its callers.
fn slowest_calls(trace: &Trace) -> HashMap<FunctionRef<'_>, (Activation<'_>, Vec<FunctionRef<'_>>)> {
    let mut slowest: HashMap<_, (Activation<'_>, _)> = HashMap::new();
    trace.for_each_call(|call, callers| {
        if call.duration > slowest.get(&call.function).and_then(|(known, _)| known.duration) {
            slowest.insert(call.function, (*call, callers.to_vec()));
        }
        ControlFlow::Continue(())
    });
    slowest
}

fn describe(place: Option<CodePlace<'_>>) -> String {
    let Some(place) = place else { return "untraced code".into() };
    let line = place.source().into_iter().next().and_then(|frame| frame.path.zip(frame.line));
    let line = line.map(|(path, line)| format!(" ({path}:{line})")).unwrap_or_default();
    format!("{}{line}", place.function().name()).escape_debug().to_string()
}
