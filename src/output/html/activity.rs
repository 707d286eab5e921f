//! Instructions and gaps over time, for each CPU and thread.
//!
//! The span of a trace is not known beforehand, so cells start one unit wide and grow tenfold whenever there are too
//! many. They are aligned to their width, so the result does not depend on when they grew.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_flow::Event;

use crate::decode::{Request, Selection, Session, Stretch};
use crate::machine::{Location, ThreadId};
use crate::output::losses::describe_stream;
use crate::recording::Moment;
use crate::synth::{Filter, Stamp};

const MOST_COLUMNS: u64 = 250;
const MOST_LANES: usize = 48;
/// About how many instructions are looked at to name the busiest function of each column.
const SAMPLES: u64 = 40_000;

type Source = (usize, Option<ThreadId>);

#[derive(Clone, Copy, Default)]
struct Cell {
    instructions: u64,
    gaps: u64,
}

/// Positions are nanoseconds or, without times, instructions of the stream.
struct Grid {
    width: u64,
    /// The first and the last position.
    extent: Option<(u64, u64)>,
    cells: FxHashMap<(Source, u64), Cell>,
    samples: Vec<(Source, u64, Location)>,
}

impl Grid {
    fn new() -> Grid {
        Grid { width: 1, extent: None, cells: FxHashMap::default(), samples: Vec::new() }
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

    fn add(&mut self, source: Source, position: u64, more: Cell) {
        let cell = self.cells.entry((source, position / self.width)).or_default();
        cell.instructions += more.instructions;
        cell.gaps += more.gaps;
    }

    /// Adds instructions that are their own clock.
    fn spread(&mut self, source: Source, mut position: u64, count: u64) {
        let end = position + count;
        while position < end {
            let instructions = (self.width - position % self.width).min(end - position);
            self.add(source, position, Cell { instructions, gaps: 0 });
            position += instructions;
        }
    }

    fn merge(mut self, other: Grid) -> Grid {
        other.extent.into_iter().for_each(|extent| self.cover(extent));
        other.cells.into_iter().for_each(|((source, index), cell)| self.add(source, index * other.width, cell));
        self.samples.extend(other.samples);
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
    cell: Cell,
    samples: BTreeMap<usize, u32>,
}

impl<'a> Activity<'a> {
    /// `instructions` is how many pass the filter.
    pub fn new(session: &'a Session, filter: &Filter, timed: bool, instructions: u64) -> Activity<'a> {
        let period = (instructions / SAMPLES) | 1;
        let visit = |grid: &mut Grid, stretch: Stretch<'_>| {
            let gaps = u64::from(matches!(stretch.event, Some(Event::Gap(_))));
            if stretch.instructions + gaps == 0 {
                return;
            }
            let stamp = Stamp::of_stretch(session, &stretch);
            if timed && stamp.time.0 == 0 || !filter.has_stamp(session, &stamp) {
                return;
            }
            let (source, count) = ((stretch.stream, stretch.task.thread()), stretch.instructions);
            let position = |within: u64| if timed { stamp.time.0 } else { stretch.first_instruction + within };
            grid.cover((position(0), position(count.saturating_sub(1))));
            grid.add(source, position(0), Cell { instructions: if timed { count } else { 0 }, gaps });
            if !timed {
                grid.spread(source, position(0), count);
            }
            sample(session, &stretch, period, |within, at| grid.samples.push((source, position(within), at)));
        };
        // Skipping segments would renumber the instructions after them.
        let selection = Selection { cpus: filter.selection.cpus.clone(), ..Selection::default() };
        let grids = session.for_each_path(&Request { selection, ..Request::default() }, Grid::new, |grid, path| {
            path.stretches().for_each(|stretch| visit(grid, stretch))
        });
        Activity { session, timed, grid: grids.into_iter().fold(Grid::new(), Grid::merge) }
    }

    /// `function_at` gives the page's number for the function at a location.
    pub fn json(&self, function_at: impl Fn(Location) -> Option<usize>) -> Value {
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
                &function_at,
            ));
        }
        if self.timed {
            let name = |thread: Option<ThreadId>| match thread {
                Some(id) => format!("{} {}", session.machine.comm(id, Moment::END).value, session.machine.tid(id)),
                None => "[unknown]".into(),
            };
            groups.push(self.group("Threads", width, |source| source.1, name, &function_at));
        }
        groups.retain(|_| grid.extent.is_some());
        let start = first - first % width;
        json!({
            "width": width, "columns": grid.columns(width), "span": last - first, "groups": groups,
            "start": format!("{}.{:09}", start / 1_000_000_000, start % 1_000_000_000),
        })
    }

    fn group<Lane: Ord + Copy + std::hash::Hash>(
        &self,
        title: &str,
        width: u64,
        lane_of: impl Fn(Source) -> Lane,
        name: impl Fn(Lane) -> String,
        function_at: impl Fn(Location) -> Option<usize>,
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
        for &(source, position, at) in &grid.samples {
            let Some((lane, function)) = lanes.get_mut(&lane_of(source)).zip(function_at(at)) else { continue };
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

/// Reports the block of each instruction whose number in its stream is a multiple of `period`, and how many
/// instructions of the stretch come before it.
fn sample(session: &Session, stretch: &Stretch<'_>, period: u64, mut report: impl FnMut(u64, Location)) {
    let mut due = stretch.first_instruction.next_multiple_of(period) - stretch.first_instruction;
    let mut passed = 0;
    for (index, step) in stretch.steps_on().iter().enumerate() {
        if due >= stretch.instructions {
            return;
        }
        let is_cut = index == 0 && stretch.starts_at_exit();
        passed += if is_cut { 1 } else { u64::from(session.graphs.node(step.site()).shape().instructions()) };
        while due < passed.min(stretch.instructions) {
            report(due, session.locate_block(step.site()));
            due += period;
        }
    }
}
