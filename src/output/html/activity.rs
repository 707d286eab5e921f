//! Instructions and gaps over time, for each CPU and thread.
//!
//! The span of a trace is not known beforehand, so cells start one unit wide and grow tenfold whenever there are too
//! many. They are aligned to their width, so the result does not depend on when they grew.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_flow::Event;

use crate::analysis::{Function, StretchEdges};
use crate::decode::{Session, Stretch};
use crate::machine::ThreadId;
use crate::output::losses::describe_stream;
use crate::recording::{Nanos, SidebandIndex};

const MOST_COLUMNS: u64 = 250;
const MOST_LANES: usize = 48;
/// At most about so many instructions are looked at to name the busiest function of each column, and at least a third.
const SAMPLES: u64 = 75_000;

type ActivitySource = (usize, Option<ThreadId>);

#[derive(Clone, Copy, Default)]
struct ActivityCell {
    instructions: u64,
    gaps: u64,
}

/// Positions are nanoseconds or, without times, instructions of the stream.
struct Grid {
    width: u64,
    /// The first and the last position.
    extent: Option<(u64, u64)>,
    cells: FxHashMap<(ActivitySource, u64), ActivityCell>,
    /// The instructions whose number in their stream is a multiple of `period`, which grows with `instructions`.
    samples: Vec<ActivitySample>,
    period: u64,
    instructions: u64,
}

struct ActivitySample {
    source: ActivitySource,
    position: u64,
    number: u64,
    function: Function,
}

impl Grid {
    fn new() -> Grid {
        Grid { width: 1, extent: None, cells: FxHashMap::default(), samples: Vec::new(), period: 1, instructions: 0 }
    }

    fn columns(&self, width: u64) -> u64 {
        self.extent.map_or(0, |(first, last)| (last / width - first / width).saturating_add(1))
    }

    fn cover(&mut self, (first, last): (u64, u64)) {
        let (low, high) = self.extent.unwrap_or((first, last));
        self.extent = Some((low.min(first), high.max(last)));
        while self.columns(self.width) > 10 * MOST_COLUMNS {
            self.width *= 10;
            let finer = std::mem::take(&mut self.cells);
            finer.into_iter().for_each(|((source, index), cell)| self.add(source, index * (self.width / 10), cell));
        }
    }

    fn add(&mut self, source: ActivitySource, position: u64, more: ActivityCell) {
        let cell = self.cells.entry((source, position / self.width)).or_default();
        cell.instructions += more.instructions;
        cell.gaps += more.gaps;
    }

    /// Adds instructions that are their own clock.
    fn spread(&mut self, source: ActivitySource, mut position: u64, count: u64) {
        let end = position + count;
        while position < end {
            let instructions = (self.width - position % self.width).min(end - position);
            self.add(source, position, ActivityCell { instructions, gaps: 0 });
            position += instructions;
        }
    }

    fn thin_samples(&mut self) {
        while self.instructions / SAMPLES > self.period {
            self.period *= 3;
            self.samples.retain(|sample| sample.number.is_multiple_of(self.period));
        }
    }

    fn merge(mut self, other: Grid) -> Grid {
        other.extent.into_iter().for_each(|extent| self.cover(extent));
        other.cells.into_iter().for_each(|((source, index), cell)| self.add(source, index * other.width, cell));
        self.samples.extend(other.samples);
        (self.instructions, self.period) = (self.instructions + other.instructions, 1);
        self.thin_samples();
        self
    }
}

pub struct Activity<'a> {
    session: &'a Session,
    timed: bool,
    grid: Grid,
}

#[derive(Clone, Default)]
struct Column {
    cell: ActivityCell,
    samples: BTreeMap<usize, u32>,
}

impl<'a> Activity<'a> {
    pub fn new(session: &'a Session, timed: bool) -> Activity<'a> {
        Activity { session, timed, grid: Grid::new() }
    }

    #[inline]
    pub fn add(&mut self, stretch: &Stretch<'_>, time: Nanos, edges: StretchEdges<'_>) {
        let (grid, timed) = (&mut self.grid, self.timed);
        let gaps = u64::from(matches!(stretch.event, Some(Event::Gap(_))));
        if stretch.instructions + gaps == 0 || timed && time == Nanos(0) {
            return;
        }
        let (source, first, count) =
            ((stretch.stream, stretch.task.thread()), stretch.first_instruction, stretch.instructions);
        let position = |number: u64| if timed { time.0 } else { number };
        grid.cover((position(first), position(first + count.saturating_sub(1))));
        grid.add(source, position(first), ActivityCell { instructions: if timed { count } else { 0 }, gaps });
        if !timed {
            grid.spread(source, first, count);
        }
        grid.instructions += count;
        grid.thin_samples();
        for number in (first.next_multiple_of(grid.period)..first + count).step_by(grid.period as usize) {
            let function = edges.function_after(number - first).function(self.session);
            grid.samples.push(ActivitySample { source, position: position(number), number, function });
        }
    }

    pub fn merge(self, other: Activity<'a>) -> Activity<'a> {
        Activity { grid: self.grid.merge(other.grid), ..self }
    }

    /// `number_of` gives the page's number for a function.
    pub fn json(&self, number_of: impl Fn(Function) -> Option<usize>) -> Value {
        let (grid, session) = (&self.grid, self.session);
        let fits = |width: &u64| grid.columns(*width) <= MOST_COLUMNS;
        let width = [1, 2, 5].map(|factor| grid.width * factor).into_iter().find(fits).unwrap_or(grid.width * 10);
        let (first, last) = grid.extent.unwrap_or_default();
        let has_cpus = session.streams().iter().any(|stream| stream.cpu.is_some());
        let mut groups = Vec::new();
        // Instructions are a clock within one stream only.
        if has_cpus || !self.timed {
            let name = |stream: usize| match session.streams()[stream].cpu {
                Some(cpu) => format!("CPU {cpu}"),
                None => describe_stream(&session.streams()[stream]),
            };
            groups.push(self.group(
                if has_cpus { "CPUs" } else { "Streams" },
                width,
                |source| source.0,
                name,
                &number_of,
            ));
        }
        if self.timed {
            let name = |thread: Option<ThreadId>| match thread {
                Some(id) => {
                    format!("{} {}", session.machine.comm(id, SidebandIndex::END).value, session.machine.tid(id))
                }
                None => "[unknown]".into(),
            };
            groups.push(self.group("Threads", width, |source| source.1, name, &number_of));
        }
        groups.retain(|_| grid.extent.is_some());
        let start = first - first % width;
        json!({
            "width": width, "columns": grid.columns(width), "span": last - first, "groups": groups,
            "start": crate::output::clock::instant(session.clock_kind(), start),
        })
    }

    fn group<Lane: Ord + Copy + std::hash::Hash>(
        &self,
        title: &str,
        width: u64,
        lane_of: impl Fn(ActivitySource) -> Lane,
        name: impl Fn(Lane) -> String,
        number_of: impl Fn(Function) -> Option<usize>,
    ) -> Value {
        let grid = &self.grid;
        let mut totals: FxHashMap<Lane, u64> = FxHashMap::default();
        grid.cells
            .iter()
            .for_each(|((source, _), cell)| *totals.entry(lane_of(*source)).or_default() += cell.instructions);
        let mut busiest: Vec<_> = totals.into_iter().collect();
        busiest.sort_by_key(|&(lane, total)| (Reverse(total), lane));
        let empty = vec![Column::default(); grid.columns(width) as usize];
        let mut lanes: BTreeMap<_, _> =
            busiest.iter().take(MOST_LANES).map(|(lane, _)| (*lane, empty.clone())).collect();
        let column = |position: u64| (position / width - grid.extent.unwrap_or_default().0 / width) as usize;
        for (&(source, index), cell) in &grid.cells {
            let Some(lane) = lanes.get_mut(&lane_of(source)) else { continue };
            let sum = &mut lane[column(index * grid.width)].cell;
            (sum.instructions, sum.gaps) = (sum.instructions + cell.instructions, sum.gaps + cell.gaps);
        }
        for &ActivitySample { source, position, function, .. } in &grid.samples {
            let Some((lane, function)) = lanes.get_mut(&lane_of(source)).zip(number_of(function)) else { continue };
            *lane[column(position)].samples.entry(function).or_default() += 1;
        }
        let omitted = busiest.len() - lanes.len();
        let lanes: Vec<_> = lanes.into_iter().map(|(lane, columns)| lane_json(name(lane), &columns)).collect();
        json!({"name": title, "lanes": lanes, "omitted": omitted})
    }
}

fn lane_json(name: String, columns: &[Column]) -> Value {
    let busiest = |column: &Column| {
        let most = column.samples.iter().max_by_key(|&(function, count)| (count, Reverse(function)));
        most.map_or(-1, |(function, _)| *function as i64)
    };
    json!({
        "name": name,
        "instructions": columns.iter().map(|column| column.cell.instructions).collect::<Value>(),
        "gaps": columns.iter().map(|column| column.cell.gaps).collect::<Value>(),
        "routines": columns.iter().map(busiest).collect::<Value>(),
    })
}
