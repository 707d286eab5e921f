//! Functions by how much more or less they did themselves in B than in A.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::SIDES;
use crate::analysis::functions::InlineReader;
use crate::analysis::{CallTree, EdgeCounts, Filter, Function, UNKNOWN, WHOLE_FILE, Weight};
use crate::decode::Session;
use crate::dso::Dso;
use crate::machine::{DsoId, Location};
use crate::output::annotate::source_place;
use crate::output::terminal::{fit_name, printable};
use crate::recording::ClockKind;

/// Where the same instructions ran, a change of time is noise up to one part in this many of the function's time, or
/// of the whole recording's.
const OWN_NOISE: u64 = 2;
const TOTAL_NOISE: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DiffMeasure {
    Instructions,
    Calls,
    Time,
}

impl DiffMeasure {
    fn change(self, weights: &[Weight; 2]) -> i128 {
        let [a, b] = weights.map(|weight| match self {
            DiffMeasure::Instructions => weight.instructions,
            DiffMeasure::Calls => weight.calls,
            DiffMeasure::Time => weight.nanoseconds,
        });
        i128::from(b) - i128::from(a)
    }
}

/// What one function, or one of its lines, did itself in one recording.
pub struct DiffItem {
    function: Function,
    line: Option<String>,
    weight: Weight,
}

impl DiffItem {
    pub fn of_functions(session: &Session, filter: &Filter) -> Vec<DiffItem> {
        let nodes = CallTree::new(session, filter, 0).nodes.into_iter();
        nodes.map(|node| DiffItem { function: node.function, line: None, weight: node.own }).collect()
    }

    /// Lines have instructions only.
    pub fn of_lines(session: &Session, filter: &Filter) -> Vec<DiffItem> {
        let (reader, mut items) = (InlineReader::new(session), Vec::new());
        for (dso, file) in EdgeCounts::new(session, filter).files {
            items.extend(file.instructions(WHOLE_FILE).into_iter().map(|ran| {
                let at = Location { dso, offset: ran.offset };
                let inlined = reader.as_ref().and_then(|reader| reader.functions_at(at).next());
                DiffItem {
                    function: inlined.unwrap_or_else(|| Function::at(session, at)),
                    line: session.machine.dso(dso).line(at.offset).map(|line| source_place(&line)),
                    weight: Weight { instructions: ran.count, ..Weight::default() },
                }
            }));
        }
        items
    }
}

struct DiffRow<'a> {
    function: &'a str,
    /// Its line, if rows are lines, and its file.
    file: String,
    weights: [Weight; 2],
}

pub struct Changes<'a> {
    sessions: [&'a Session; 2],
    totals: [Weight; 2],
    /// The functions that changed, most first.
    rows: Vec<DiffRow<'a>>,
    /// Lines have no calls.
    is_by_line: bool,
    unchanged: usize,
    top: usize,
}

/// A file of A, its counterpart in B, or both.
type DiffFiles = [Option<DsoId>; 2];

/// Files are counterparts if they have one build ID. Of the rest, those are whose path, or else name, is theirs alone.
fn pair_files(sessions: [&Session; 2], mut left: [BTreeSet<DsoId>; 2]) -> Vec<DiffFiles> {
    let keys: [fn(&Dso) -> Option<String>; 3] = [
        |dso| dso.build_id().map(ToString::to_string),
        |dso| Some(dso.path().into()),
        |dso| Some(dso.short_name().into()),
    ];
    let mut pairs = Vec::new();
    for key in keys {
        let mut groups = BTreeMap::<String, [Vec<DsoId>; 2]>::new();
        for (side, ids) in left.iter().enumerate() {
            let keyed = ids.iter().filter_map(|&id| Some((key(sessions[side].machine.dso(id))?, id)));
            keyed.for_each(|(key, id)| groups.entry(key).or_default()[side].push(id));
        }
        for group in groups.values() {
            if let [&[a], &[b]] = group.each_ref().map(Vec::as_slice) {
                pairs.push([left[0].take(&a), left[1].take(&b)]);
            }
        }
    }
    pairs.extend(left[0].iter().map(|&id| [Some(id), None]).chain(left[1].iter().map(|&id| [None, Some(id)])));
    pairs
}

/// The file's name, with the builds wherever that name stands for more than one.
fn label(sessions: [&Session; 2], files: DiffFiles, all: &[DiffFiles]) -> String {
    let dsos = |files: DiffFiles| (0..2).filter_map(move |side| Some(sessions[side].machine.dso(files[side]?)));
    let name = dsos(files).next().map_or(UNKNOWN, Dso::short_name);
    let build = |dso: &Dso| dso.build_id().map_or_else(|| dso.path().into(), |id| format!("{:.8}", id.to_string()));
    let mut builds: Vec<String> = dsos(files).map(build).collect();
    builds.dedup();
    let has_namesake = all.iter().any(|&other| other != files && dsos(other).any(|dso| dso.short_name() == name));
    if has_namesake || builds.len() > 1 { format!("{name} ({})", builds.join(" => ")) } else { name.into() }
}

impl<'a> Changes<'a> {
    /// It shows the `top` functions that changed most by `order`.
    pub fn new(sessions: [&'a Session; 2], items: &[Vec<DiffItem>; 2], order: DiffMeasure, top: usize) -> Changes<'a> {
        let files = items.each_ref().map(|items| items.iter().filter_map(|item| item.function.dso).collect());
        let pairs = pair_files(sessions, files);
        let labels: BTreeMap<DiffFiles, String> =
            pairs.iter().map(|&files| (files, label(sessions, files, &pairs))).collect();
        let (mut sums, mut totals) = (BTreeMap::<_, [Weight; 2]>::new(), [Weight::default(); 2]);
        for (side, items) in items.iter().enumerate() {
            let pair_of: BTreeMap<DsoId, DiffFiles> =
                pairs.iter().filter_map(|&files| Some((files[side]?, files))).collect();
            for DiffItem { function, line, weight } in items {
                let files = function.dso.map_or([None; 2], |dso| pair_of[&dso]);
                sums.entry((function.name(sessions[side]), line, files)).or_default()[side] += *weight;
                totals[side] += *weight;
            }
        }
        let row = |((function, line, files), weights): ((_, &Option<String>, _), _)| {
            let file = labels.get(&files).map_or(UNKNOWN, String::as_str);
            DiffRow { function, file: line.as_ref().map_or(file.into(), |line| format!("{line}  {file}")), weights }
        };
        let is_by_line = items.iter().flatten().any(|item| item.line.is_some());
        let rows: Vec<_> = sums.into_iter().map(row).collect();
        let mut changes = Changes { sessions, totals, rows, is_by_line, unchanged: 0, top };
        let (count, is_timed) = (changes.rows.len(), changes.is_timed());
        let size = |row: &DiffRow<'_>| {
            let size = |measure: DiffMeasure| {
                if measure == DiffMeasure::Time && !is_timed { 0 } else { measure.change(&row.weights).abs() }
            };
            [order, DiffMeasure::Instructions, DiffMeasure::Calls, DiffMeasure::Time].map(size)
        };
        let longest = totals[0].nanoseconds.max(totals[1].nanoseconds);
        changes.rows.retain(|row| {
            let ([_, instructions, calls, time], [a, b]) = (size(row), row.weights.map(|it| it.nanoseconds));
            instructions != 0 || calls != 0 || time > (a.min(b) / OWN_NOISE).max(longest / TOTAL_NOISE).into()
        });
        changes.rows.sort_by_key(|row| Reverse(size(row)));
        changes.unchanged = count - changes.rows.len();
        changes
    }

    /// Whether both recordings have times, in one unit.
    pub fn is_timed(&self) -> bool {
        let [one, other] = self.sessions.map(|session| session.clock_kind().unit());
        one == other && self.totals.iter().all(|total| total.nanoseconds != 0)
    }

    fn is_in_ticks(&self) -> bool {
        self.sessions[0].clock_kind() == ClockKind::Ticks
    }

    fn write_row(&self, out: &mut fmt::Formatter<'_>, weights: &[Weight; 2], name: &str) -> fmt::Result {
        let signed = |change: i128| if change == 0 { "0".into() } else { format!("{change:+}") };
        let [instructions, calls] =
            [DiffMeasure::Instructions, DiffMeasure::Calls].map(|measure| measure.change(weights));
        let [a, b] = weights.map(|weight| weight.instructions);
        let ratio = match (a, b) {
            _ if a == b => String::new(),
            (0, _) => "new".into(),
            (_, 0) => "gone".into(),
            _ => format!("{:+.1}%", 100.0 * instructions as f64 / a as f64),
        };
        write!(out, "{:>12} {ratio:>9} {a:12} {b:12}", signed(instructions))?;
        if !self.is_by_line {
            write!(out, " {:>10}", signed(calls))?;
        }
        if self.is_timed() {
            match DiffMeasure::Time.change(weights) {
                ticks if self.is_in_ticks() => write!(out, " {ticks:>+12}")?,
                nanoseconds => write!(out, " {:>+12.3}", nanoseconds as f64 / 1e3)?,
            }
        }
        writeln!(out, "  {}", printable(name))
    }
}

impl fmt::Display for Changes<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, session) in SIDES.iter().zip(self.sessions) {
            writeln!(out, "{name}: {}", session.recording.path.display())?;
        }
        let heading = if self.is_in_ticks() { "Time (ticks)" } else { "Time (us)" };
        let time = if self.is_timed() { format!(" {heading:>12}") } else { String::new() };
        let (unit, calls) =
            if self.is_by_line { ("Lines", String::new()) } else { ("Functions", format!(" {:>10}", "Calls")) };
        writeln!(out, "\n{:>12} {:9} {:>12} {:>12}{calls}{time}  Function", "Instructions", "", "In A", "In B")?;
        self.write_row(out, &self.totals, "[total]")?;
        let (shown, rest) = self.rows.split_at(self.top.min(self.rows.len()));
        // The figures, and the file after the name.
        let files = shown.iter().map(|row| row.file.chars().count()).max().unwrap_or(0);
        let others = 52 + calls.len() + time.len() + files;
        let names: Vec<_> = shown.iter().map(|row| fit_name(row.function, others)).collect();
        let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0).min(40);
        for (DiffRow { file, weights, .. }, function) in shown.iter().zip(names) {
            self.write_row(out, weights, &format!("{function:width$}  {file}"))?;
        }
        let hint = if rest.is_empty() { String::new() } else { format!(" (--top {} shows all)", self.rows.len()) };
        writeln!(out, "\n{unit}: {} changed{hint}, {} unchanged", self.rows.len(), self.unchanged)
    }
}
