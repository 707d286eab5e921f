//! Instructions and gaps over time, for each CPU and thread.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_flow::Event;

use super::functions::PageFunctions;
use super::parts::PageParts;
use crate::analysis::{CallTree, Function, StretchEdges, UNKNOWN, Windows};
use crate::decode::{Session, Stretch};
use crate::machine::ThreadId;
use crate::output::losses::describe_stream;
use crate::recording::{Nanos, SidebandIndex};

const MOST_LANES: usize = 48;
/// How many threads a CPU's column names, and how many CPUs a thread's.
const MOST_PARTNERS: usize = 3;
/// At most about so many instructions are looked at to name the busiest function of each column, and at least a third.
const SAMPLES: u64 = 75_000;

/// A stream, and a thread that ran on it.
type ActivitySource = (usize, Option<ThreadId>);

/// What a lane shows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LaneKey {
    Cpu(u32),
    Stream(usize),
    /// By the ID that `--tid` takes, which is -1 if unknown.
    Thread(i32),
}

impl LaneKey {
    /// The two lanes that show a source.
    fn of(session: &Session, (stream, thread): ActivitySource) -> [LaneKey; 2] {
        let tid = thread.map_or(-1, |thread| session.machine.tid(thread));
        [session.streams()[stream].cpu.map_or(LaneKey::Stream(stream), LaneKey::Cpu), LaneKey::Thread(tid)]
    }

    pub fn holds(self, session: &Session, source: ActivitySource) -> bool {
        LaneKey::of(session, source).contains(&self)
    }

    /// The option that selects it, if there is one.
    fn option(self, session: &Session) -> Option<(&'static str, String)> {
        match self {
            LaneKey::Cpu(cpu) => Some(("--cpu", cpu.to_string())),
            LaneKey::Stream(stream) => LaneKey::Thread(session.streams()[stream].tid?).option(session),
            LaneKey::Thread(tid) => Some(("--tid", tid.to_string())),
        }
    }
}

/// What one source did in one column.
#[derive(Clone, Copy, Default)]
struct ActivityCell {
    instructions: u64,
    gaps: u64,
}

/// The function that was running at one point.
struct ActivitySample {
    source: ActivitySource,
    position: u64,
    /// That of its instruction in the stream.
    number: u64,
    function: Function,
}

/// What ran when. Positions are nanoseconds or, without times, instructions of the stream.
pub struct Activity<'a> {
    session: &'a Session,
    pub timed: bool,
    pub columns: Windows,
    /// False if options select code, and it could not be narrowed to that.
    is_selected: bool,
    /// By the position at which the column starts.
    cells: FxHashMap<(ActivitySource, u64), ActivityCell>,
    /// The instructions whose number in their stream is a multiple of `period`, which grows with `instructions`.
    samples: Vec<ActivitySample>,
    period: u64,
    instructions: u64,
}

/// The lanes of one kind.
pub struct LaneGroup {
    title: &'static str,
    /// The busiest, each with its name.
    pub lanes: BTreeMap<LaneKey, String>,
    omitted: usize,
    /// Instructions are a clock within one stream only, so without times a thread has no chart.
    is_charted: bool,
}

/// What a lane has in one column.
#[derive(Clone, Default)]
struct LaneColumn {
    cell: ActivityCell,
    samples: BTreeMap<usize, u32>,
    /// The instructions that it shares with each lane of the other group, by its index there.
    partners: BTreeMap<usize, u64>,
}

impl<'a> Activity<'a> {
    pub fn new(session: &'a Session, timed: bool) -> Activity<'a> {
        Activity {
            session,
            timed,
            columns: if timed { Windows::OF_TIME } else { Windows::OF_INSTRUCTIONS },
            is_selected: true,
            cells: FxHashMap::default(),
            samples: Vec::new(),
            period: 1,
            instructions: 0,
        }
    }

    #[inline]
    pub fn add(&mut self, stretch: &Stretch<'_>, time: Nanos, edges: StretchEdges<'_>) {
        let (gaps, timed) = (u64::from(matches!(stretch.event, Some(Event::Gap(_)))), self.timed);
        if stretch.instructions + gaps == 0 || timed && time == Nanos(0) {
            return;
        }
        let (source, first, count) =
            ((stretch.stream, stretch.task.runner()), stretch.first_instruction, stretch.instructions);
        let position = |number: u64| if timed { time.0 } else { number };
        self.change_columns(|columns| columns.cover((position(first), position(first + count.saturating_sub(1)))));
        self.add_cell(source, position(first), ActivityCell { instructions: if timed { count } else { 0 }, gaps });
        if !timed {
            self.spread(source, first, count);
        }
        self.instructions += count;
        self.thin_samples();
        for number in (first.next_multiple_of(self.period)..first + count).step_by(self.period as usize) {
            let function = edges.function_after(number - first).function(self.session);
            self.samples.push(ActivitySample { source, position: position(number), number, function });
        }
    }

    #[inline]
    fn change_columns(&mut self, change: impl FnOnce(&mut Windows)) {
        let width = self.columns.width;
        change(&mut self.columns);
        if self.columns.width != width {
            let finer = std::mem::take(&mut self.cells);
            finer.into_iter().for_each(|((source, position), cell)| self.add_cell(source, position, cell));
        }
    }

    fn add_cell(&mut self, source: ActivitySource, position: u64, more: ActivityCell) {
        let cell = self.cells.entry((source, position - position % self.columns.width)).or_default();
        cell.instructions += more.instructions;
        cell.gaps += more.gaps;
    }

    /// Adds instructions that are their own clock.
    fn spread(&mut self, source: ActivitySource, mut position: u64, count: u64) {
        let (end, width) = (position + count, self.columns.width);
        while position < end {
            let instructions = (width - position % width).min(end - position);
            self.add_cell(source, position, ActivityCell { instructions, gaps: 0 });
            position += instructions;
        }
    }

    fn thin_samples(&mut self) {
        while self.instructions / SAMPLES > self.period {
            self.period *= 3;
            self.samples.retain(|sample| sample.number.is_multiple_of(self.period));
        }
    }

    pub fn merge(&mut self, other: Activity<'a>) {
        self.change_columns(|columns| columns.join(other.columns));
        other.cells.into_iter().for_each(|((source, position), cell)| self.add_cell(source, position, cell));
        self.samples.extend(other.samples);
        (self.instructions, self.period) = (self.instructions + other.instructions, 1);
        self.thin_samples();
    }

    /// Counts only the instructions of a tree that was filtered by code, if its cells tell when they ran.
    pub fn keep_only(&mut self, tree: &CallTree) {
        let cells = tree.cells.as_ref().filter(|_| self.timed);
        self.is_selected = cells.is_some() || tree.nodes.is_empty();
        if !self.is_selected {
            return;
        }
        self.cells.retain(|_, cell| {
            cell.instructions = 0;
            cell.gaps != 0
        });
        self.samples.clear();
        let Some(cells) = cells else { return };
        self.change_columns(|columns| columns.width = columns.width.max(cells.width));
        for cell in &cells.cells {
            let heaviest = cell.weights().max_by_key(|(node, weight)| (weight.instructions, *node));
            let Some((position, (node, _))) = cell.key.time.zip(heaviest) else { continue };
            let (source, function) = ((cell.key.stream, cell.key.thread), tree.nodes[node as usize].function);
            let instructions = cell.weights().map(|(_, weight)| weight.instructions).sum();
            self.add_cell(source, position, ActivityCell { instructions, gaps: 0 });
            self.samples.push(ActivitySample { source, position, number: 0, function });
        }
    }

    /// Those of CPUs or streams, and of threads.
    pub fn groups(&self) -> Vec<LaneGroup> {
        let (session, machine) = (self.session, &self.session.machine);
        let has_cpus = session.streams().iter().any(|stream| stream.cpu.is_some());
        let mut totals = [(); 2].map(|()| BTreeMap::<LaneKey, (u64, Option<ThreadId>)>::new());
        for (&(source, _), cell) in &self.cells {
            for (totals, lane) in totals.iter_mut().zip(LaneKey::of(session, source)) {
                let (total, thread) = totals.entry(lane).or_default();
                (*total, *thread) = (*total + cell.instructions, source.1.max(*thread));
            }
        }
        let name = |lane, thread: Option<ThreadId>| match (lane, thread) {
            (LaneKey::Cpu(cpu), _) => format!("CPU {cpu}"),
            (LaneKey::Stream(stream), _) => describe_stream(&session.streams()[stream]),
            (LaneKey::Thread(tid), Some(thread)) => format!("{} {tid}", machine.comm(thread, SidebandIndex::END).value),
            (LaneKey::Thread(_), None) => UNKNOWN.into(),
        };
        let group = |title, is_charted, totals: BTreeMap<_, (u64, _)>| {
            let mut busiest: Vec<_> = totals.into_iter().collect();
            busiest.sort_by_key(|(_, (total, _))| Reverse(*total));
            let lanes = busiest.iter().take(MOST_LANES).map(|&(lane, (_, thread))| (lane, name(lane, thread)));
            LaneGroup { title, lanes: lanes.collect(), omitted: busiest.len().saturating_sub(MOST_LANES), is_charted }
        };
        let [streams, threads] = totals;
        let streams =
            (has_cpus || !self.timed).then(|| group(if has_cpus { "CPUs" } else { "Streams" }, true, streams));
        let groups = streams.into_iter().chain([group("Threads", self.timed, threads)]);
        groups.filter(|group| !group.lanes.is_empty()).collect()
    }

    /// The position at which the first column starts.
    pub fn origin(&self) -> u64 {
        self.columns.first() * self.columns.width
    }

    pub fn json(&self, groups: &[LaneGroup], functions: &PageFunctions<'_>, parts: &PageParts) -> Value {
        let (first, last) = self.columns.extent.unwrap_or_default();
        json!({
            "width": self.columns.width, "columns": self.columns.count(), "span": last - first,
            "start": self.origin().to_string(), "isSelected": self.is_selected,
            "groups": groups.iter().map(|group| self.group_json(group, groups, functions, parts)).collect::<Value>(),
            "parts": parts.json(None, self.columns),
        })
    }

    fn group_json(
        &self,
        group: &LaneGroup,
        all: &[LaneGroup],
        functions: &PageFunctions<'_>,
        parts: &PageParts,
    ) -> Value {
        let empty = vec![LaneColumn::default(); self.columns.count() as usize];
        let mut lanes: BTreeMap<_, _> = group.lanes.keys().map(|lane| (*lane, empty.clone())).collect();
        let lane_of = |source| LaneKey::of(self.session, source).into_iter().find(|it| group.lanes.contains_key(it));
        let column = |position: u64| (position / self.columns.width - self.columns.first()) as usize;
        let others = all.iter().filter(|other| other.title != group.title);
        let partners: BTreeMap<_, usize> = others.flat_map(|other| other.lanes.keys().zip(0..)).collect();
        for (&(source, position), cell) in &self.cells {
            let Some(lane) = lane_of(source).and_then(|lane| lanes.get_mut(&lane)) else { continue };
            let LaneColumn { cell: sum, partners: shared, .. } = &mut lane[column(position)];
            for partner in LaneKey::of(self.session, source).iter().filter_map(|lane| partners.get(lane)) {
                *shared.entry(*partner).or_default() += cell.instructions;
            }
            (sum.instructions, sum.gaps) = (sum.instructions + cell.instructions, sum.gaps + cell.gaps);
        }
        for &ActivitySample { source, position, function, .. } in &self.samples {
            let lane = lane_of(source).and_then(|lane| lanes.get_mut(&lane));
            let Some((lane, function)) = lane.zip(functions.number(function)) else { continue };
            *lane[column(position)].samples.entry(function).or_default() += 1;
        }
        let busiest = |column: &LaneColumn| {
            let most = column.samples.iter().max_by_key(|&(function, count)| (count, Reverse(function)));
            most.map_or(-1, |(function, _)| *function as i64)
        };
        let partners = |column: &LaneColumn| {
            let mut lanes: Vec<_> = column.partners.keys().copied().collect();
            lanes.sort_by_key(|lane| Reverse(column.partners[lane]));
            lanes.into_iter().take(MOST_PARTNERS).collect::<Value>()
        };
        let lane = |(lane, columns): (LaneKey, Vec<LaneColumn>)| {
            json!({
                "name": group.lanes[&lane], "option": lane.option(self.session),
                "instructions": columns.iter().map(|column| column.cell.instructions).collect::<Value>(),
                "gaps": columns.iter().map(|column| column.cell.gaps).collect::<Value>(),
                "routines": columns.iter().map(busiest).collect::<Value>(),
                "partners": columns.iter().map(partners).collect::<Value>(),
                "parts": parts.json(Some(lane), self.columns),
            })
        };
        let lanes: Value = lanes.into_iter().map(lane).collect();
        json!({"name": group.title, "lanes": lanes, "omitted": group.omitted, "isCharted": group.is_charted})
    }
}
