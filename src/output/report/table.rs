//! Prints one profile as perf's table.

use std::borrow::Cow;
use std::io::{self, Write};

use super::ReportOptions;
use super::graph::{CallGraphs, GraphLayout};
use super::keys::SortKey;
use super::profile::{ProfileSource, ReportProfile};
use super::rows::{ReportRow, Rows};
use crate::decode::Session;
use crate::dso::shorten;
use crate::output::terminal::{printable, room_for_name};

pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

/// A column of numbers.
#[derive(Clone, Copy)]
enum Figure {
    Children,
    Share,
    Samples,
    Period,
    Calls,
    Time,
    Cycles,
}

impl Figure {
    fn text(self, row: &ReportRow<'_>, total: u64) -> String {
        match self {
            Figure::Children => format!("{:.2}%", percent(row.with_children, total)),
            Figure::Share => format!("{:.2}%", percent(row.own.period, total)),
            Figure::Samples => row.own.samples.to_string(),
            Figure::Period => row.own.period.to_string(),
            Figure::Calls => row.own.calls.to_string(),
            Figure::Time => row.own.nanoseconds.to_string(),
            Figure::Cycles => row.own.cycles.to_string(),
        }
    }
}

/// Each with its heading and width.
fn figures(options: &ReportOptions, profile: &ReportProfile<'_>, children: bool) -> Vec<(Figure, &'static str, usize)> {
    let (total, is_sampled) = (profile.total, matches!(profile.source, ProfileSource::Samples(_)));
    let width = |heading: &str, sum: u64| heading.len().max(sum.to_string().len());
    let counted = if profile.source == ProfileSource::Branches { "Branches" } else { "Instructions" };
    let time = if profile.is_in_ticks { "Time (ticks)" } else { "Time (ns)" };
    let all = [
        (children, Figure::Children, "Children", 8),
        (true, Figure::Share, if children { "Self" } else { "Overhead" }, 8),
        (is_sampled && options.shows_samples, Figure::Samples, "Samples", 12),
        (options.shows_period, Figure::Period, "Period", 12),
        (!is_sampled, Figure::Period, counted, width(counted, total.period)),
        (profile.source == ProfileSource::Functions, Figure::Calls, "Calls", width("Calls", total.calls)),
        (total.nanoseconds != 0, Figure::Time, time, width(time, total.nanoseconds)),
        (total.cycles != 0, Figure::Cycles, "Cycles", width("Cycles", total.cycles)),
    ];
    all.into_iter().filter(|it| it.0).map(|(_, figure, heading, width)| (figure, heading, width)).collect()
}

/// Shares the room on a terminal among the columns of functions. `figures` is the width of all numbers.
fn fit_names(rows: &mut Rows<'_>, options: &ReportOptions, keys: &[usize], figures: usize) {
    let (names, others): (Vec<usize>, Vec<usize>) =
        keys.iter().partition(|&&key| matches!(options.keys[key], SortKey::Symbol(_)));
    let taken = figures + 2 * keys.len() + others.iter().map(|&key| rows.widths[key]).sum::<usize>();
    let Some(room) = room_for_name(taken).and_then(|room| room.checked_div(names.len())) else { return };
    for key in names {
        let width = room.max(options.keys[key].heading().len());
        for cell in rows.rows.iter_mut().map(|row| &mut row.cells[key]) {
            // The level, such as `[.] `, and the remark stay.
            let (level, name) = cell.text.split_at_checked(4).unwrap_or(("", &cell.text));
            let (name, remark) = name.split_at(name.strip_suffix(" (inlined)").unwrap_or(name).len());
            cell.text = format!("{level}{}{remark}", shorten(name, width - level.len() - remark.len()));
        }
        rows.widths[key] = rows.widths[key].min(width);
    }
}

/// As perf abbreviates it.
fn rounded(mut count: u64) -> String {
    let mut units = [' ', 'K', 'M', 'G'].as_slice();
    while count > 1000 && units.len() > 1 {
        (count, units) = (count / 1000, &units[1..]);
    }
    format!("{count}{}", units[0])
}

fn write_totals(out: &mut impl Write, profile: &ReportProfile<'_>) -> io::Result<()> {
    let (event, total) = (printable(&profile.event), profile.total);
    match profile.source {
        ProfileSource::Samples(count) => writeln!(
            out,
            "# Samples: {} of event '{event}'\n# Event count (approx.): {}",
            rounded(count),
            total.period
        )?,
        _ => writeln!(out, "# Exact count of {event}: {}", total.period)?,
    }
    let time = if profile.is_in_ticks { "Time in the trace (ticks)" } else { "Time in the trace (ns)" };
    for (name, sum) in [(time, total.nanoseconds), ("Cycles", total.cycles)] {
        if sum != 0 {
            writeln!(out, "# {name}: {sum}")?;
        }
    }
    if let Some(depth) = profile.cut_at {
        writeln!(out, "# There are too many distinct stacks, so each keeps only its {depth} outermost callers.")?;
    }
    writeln!(out, "#")
}

const GRAPHS_AT_ONCE: usize = 64;

/// How much of a table there was to print, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ShownColumns {
    Nothing,
    AllBelowLimit,
    Rows,
}

pub fn write(
    out: &mut impl Write,
    session: &Session,
    options: &ReportOptions,
    profile: &ReportProfile<'_>,
) -> io::Result<ShownColumns> {
    let (children, total) = (options.children && profile.has_stacks, profile.total.period);
    let (mut rows, order) = (Rows::new(session, options, profile, children), options.order(children));
    let figures = figures(options, profile, children);
    let keys: Vec<_> =
        (0..options.keys.len()).filter(|&key| options.sole_value(session, options.keys[key]).is_none()).collect();
    if !matches!(profile.source, ProfileSource::Samples(_)) {
        fit_names(&mut rows, options, &keys, figures.iter().map(|(.., width)| width + 2).sum());
    }
    if !options.quiet {
        write_totals(out, profile)?;
        let figures = figures.iter().map(|(_, heading, width)| format!("{heading:>width$}"));
        let keys = keys.iter().map(|&key| format!("{:1$}", options.keys[key].heading(), rows.widths[key]));
        let headings: Vec<_> = figures.chain(keys).collect();
        if let Some(separator) = &options.separator {
            writeln!(out, "# {}", headings.join(separator))?;
        } else {
            let dots: Vec<_> = headings.iter().map(|heading| ".".repeat(heading.len())).collect();
            writeln!(out, "# {}\n# {}\n#", headings.join("  "), dots.join("  "))?;
        }
    }
    let layout = GraphLayout {
        order,
        children,
        skips_first: options.keys.first() == Some(&SortKey::Symbol(super::BranchEnd::Own)),
    };
    let graphs = options
        .graph
        .filter(|_| profile.has_stacks)
        .map(|style| CallGraphs::new(session, profile, &rows, style, layout));
    let mut ranking = rows.ranking(children.then_some(order));
    let period = |row: &ReportRow<'_>| if children { row.with_children } else { row.own.period };
    ranking.retain(|&number| percent(period(&rows.rows[number as usize]), total) >= options.percent_limit);
    let write_row = |out: &mut Vec<u8>, number: u32| {
        let row = &rows.rows[number as usize];
        for (index, (figure, _, width)) in figures.iter().enumerate() {
            match options.separator.as_deref() {
                Some(separator) => {
                    let text = figure.text(row, total);
                    write!(out, "{} {}", if index == 0 { "" } else { separator }, text.trim_end_matches('%'))?;
                }
                None => write!(out, "  {:>width$}", figure.text(row, total))?,
            }
        }
        for &key in &keys {
            let is_padded = keys.last() != Some(&key) || options.keys[key].is_always_padded();
            let text = &row.cells[key].text;
            // A name can be longer than a width of `format!` may be.
            let padding = if is_padded { rows.widths[key] - text.chars().count() } else { 0 };
            let (gap, text) = match options.separator.as_deref() {
                // As in perf, a name cannot add a column.
                Some(separator) => (separator, Cow::from(text.replace(separator, "."))),
                None => ("  ", text.into()),
            };
            write!(out, "{gap}{text}{}", " ".repeat(padding))?;
        }
        writeln!(out)?;
        graphs.iter().try_for_each(|graphs| graphs.write(out, number))
    };
    // Call graphs take long to lay out, so several are made at once.
    let has_graph = |number: &u32| graphs.as_ref().is_some_and(|graphs| graphs.is_shown(*number));
    let (heavy, light) = ranking.split_at(ranking.iter().rposition(has_graph).map_or(0, |last| last + 1));
    for numbers in heavy.chunks(GRAPHS_AT_ONCE).chain(light.chunks(1)) {
        let text_of = |_: &mut (), &number: &u32| {
            let mut text = Vec::new();
            write_row(&mut text, number).map(|()| text)
        };
        session.threads.map(numbers, || (), text_of).into_iter().try_for_each(|text| out.write_all(&text?))?;
    }
    let shown = match (rows.rows.len(), ranking.len()) {
        (0, _) => ShownColumns::Nothing,
        (_, 0) => ShownColumns::AllBelowLimit,
        _ => ShownColumns::Rows,
    };
    writeln!(out, "\n").map(|()| shown)
}
