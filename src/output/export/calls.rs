//! The tables of calls and call paths.

use rusqlite::{Connection, Result};
use rustc_hash::FxHashMap;

use super::names::{Names, TaskIds};
use super::samples::SampleTables;
use super::{insert_numbers, insertion, signed};
use crate::analysis::Filter;
use crate::analysis::calls::{CallEvent, CallEventKind, Callee, End, RunCounts, Start, Track};
use crate::decode::{CopyId, Task};

const ROOT_PATH: u64 = 1;
/// The bits of a call's `flags`.
const NO_CALL: u64 = 1;
const NO_RETURN: u64 = 2;
const JUMP: u64 = 4 | NO_RETURN;

#[derive(Clone, Copy)]
struct OpenRow {
    id: u64,
    path: u64,
    task: TaskIds,
    time: u64,
    counts: RunCounts,
    /// The sample of the branch that began it.
    sample: Option<u64>,
    start: Start,
}

pub struct CallTables<'a> {
    filter: &'a Filter,
    pub written: u64,
    begun: u64,
    paths: FxHashMap<(u64, Callee), u64>,
    /// By track.
    open: Vec<Vec<OpenRow>>,
}

impl<'a> CallTables<'a> {
    pub fn new(filter: &'a Filter) -> CallTables<'a> {
        CallTables { filter, written: 0, begun: 0, paths: FxHashMap::default(), open: Vec::new() }
    }

    pub fn insert(
        &mut self,
        connection: &Connection,
        names: &mut Names<'_>,
        samples: &SampleTables,
        tracks: &[Track],
        events: &[CallEvent],
    ) -> Result<()> {
        let mut statement = connection.prepare(&insertion("calls", 14))?;
        self.open.resize_with(tracks.len(), Vec::new);
        for &CallEvent { track, time, counts, branch, moment, kind } in events {
            let sample = samples.id_of_branch(branch);
            match kind {
                CallEventKind::Enter(function, start) => {
                    let task = names.task(connection, Task::new(tracks[track].thread, moment))?;
                    let path = self.path(connection, names, self.innermost(track).1, function.any_copy())?;
                    self.begun += 1;
                    // No branch enters or leaves inlined code.
                    let sample = (function.copy == CopyId::NONE).then_some(sample);
                    self.open[track].push(OpenRow { id: self.begun, path, task, time, counts, sample, start });
                }
                CallEventKind::Leave(end) => {
                    let Some(call) = self.open[track].pop().filter(|call| self.overlaps(call.time, time)) else {
                        continue;
                    };
                    statement.execute(signed(call.columns(self.innermost(track), time, counts, sample, end)))?;
                    self.written += 1;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The IDs of the innermost open call and of its path.
    fn innermost(&self, track: usize) -> (u64, u64) {
        self.open[track].last().map_or((0, ROOT_PATH), |call| (call.id, call.path))
    }

    fn overlaps(&self, start: u64, end: u64) -> bool {
        let times = &self.filter.selection.times;
        times.is_empty() || times.iter().any(|range| start <= range.end().0 && range.start().0 <= end)
    }

    fn path(&mut self, connection: &Connection, names: &mut Names<'_>, parent: u64, function: Callee) -> Result<u64> {
        if let Some(known) = self.paths.get(&(parent, function)) {
            return Ok(*known);
        }
        let (id, [_, symbol, _]) =
            (ROOT_PATH + 1 + self.paths.len() as u64, names.place(connection, function.entry(names.session))?);
        self.paths.insert((parent, function), id);
        insert_numbers(connection, "call_paths", [id, parent, symbol, 0]).map(|()| id)
    }
}

impl OpenRow {
    fn columns(
        &self,
        (parent, parent_path): (u64, u64),
        time: u64,
        counts: RunCounts,
        sample: u64,
        end: End,
    ) -> [u64; 14] {
        let (call_id, start_flags) = match self.start {
            Start::Call | Start::Inside => (self.sample.unwrap_or(0), 0),
            Start::TailCall => (self.sample.unwrap_or(0), JUMP),
            Start::Found | Start::Continued | Start::ReturnedInto => (0, NO_CALL),
        };
        let flags = start_flags | if matches!(end, End::Return | End::TailCall) { 0 } else { NO_RETURN };
        let (return_id, spent) =
            (if end == End::Cut || self.sample.is_none() { 0 } else { sample }, counts - self.counts);
        #[rustfmt::skip]
        let columns = [
            self.id, self.task.thread, self.task.comm, self.path,
            self.time, time, spent.branches, call_id, return_id,
            parent_path, flags, parent, spent.instructions, spent.cycles,
        ];
        columns
    }
}
