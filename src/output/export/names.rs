//! The tables of things that rows refer to. Each gets its ID and its row when it is first used.

use std::hash::Hash;

use rusqlite::{Connection, Result, ToSql};
use rustc_hash::FxHashMap;

use super::{insert_numbers, insertion};
use crate::analysis::AddrLocation;
use crate::decode::{Session, Task};
use crate::machine::{DsoId, Location, ThreadId};
use crate::recording::{Body, SidebandIndex};
use crate::synth::SynthEvent;

pub const HOST: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum EventKey {
    /// An index into [`SynthEvent::ALL`].
    Made(usize),
    Recorded(usize),
}

struct Ids<K>(FxHashMap<K, u64>);

impl<K: Hash + Eq> Ids<K> {
    fn new() -> Ids<K> {
        Ids(FxHashMap::default())
    }

    /// Calls `add` with the ID if that is new.
    #[inline]
    fn of(&mut self, key: K, add: impl FnOnce(u64) -> Result<()>) -> Result<u64> {
        let next = self.0.len() as u64 + 1;
        let known = self.0.get(&key).copied();
        known.map_or_else(|| add(next).map(|()| *self.0.entry(key).or_insert(next)), Ok)
    }
}

/// The IDs of a machine, a thread and its command.
#[derive(Clone, Copy, Default)]
pub struct TaskIds {
    pub machine: u64,
    pub thread: u64,
    pub comm: u64,
}

pub struct Names<'a> {
    pub session: &'a Session,
    events: Ids<EventKey>,
    guests: Ids<i32>,
    threads: Ids<ThreadId>,
    comms: Ids<(ThreadId, SidebandIndex)>,
    comm_threads: Ids<(u64, u64)>,
    dsos: Ids<DsoId>,
    symbols: Ids<(Location, Option<u32>)>,
    recent: Option<(Task, TaskIds)>,
}

fn insert(connection: &Connection, table: &str, values: &[&dyn ToSql]) -> Result<()> {
    connection.execute(&insertion(table, values.len()), values).map(drop)
}

impl<'a> Names<'a> {
    pub fn new(session: &'a Session) -> Names<'a> {
        Names {
            session,
            events: Ids::new(),
            guests: Ids::new(),
            threads: Ids::new(),
            comms: Ids::new(),
            comm_threads: Ids::new(),
            dsos: Ids::new(),
            symbols: Ids::new(),
            recent: None,
        }
    }

    pub fn event(&mut self, connection: &Connection, key: EventKey) -> Result<u64> {
        let recording = &self.session.recording;
        self.events.of(key, |id| {
            let name = match key {
                EventKey::Made(index) => SynthEvent::ALL[index].describe(recording, &Default::default()).name,
                EventKey::Recorded(index) => recording.events[index].name.clone(),
            };
            insert(connection, "selected_events", &[&id.cast_signed(), &name])
        })
    }

    /// As in perf, all threads of a process have the command of its first.
    pub fn task(&mut self, connection: &Connection, task: Task) -> Result<TaskIds> {
        if let Some((_, ids)) = self.recent.filter(|(recent, _)| *recent == task) {
            return Ok(ids);
        }
        let Some(own) = task.thread() else { return Ok(TaskIds { machine: HOST, thread: 0, comm: 0 }) };
        let system = &self.session.machine;
        let (machine, first) = match system.machine_pid(own) {
            Some(pid) => {
                let add = |id: u64| insert(connection, "machines", &[&(HOST + id).cast_signed(), &pid, &""]);
                (HOST + self.guests.of(pid, add)?, system.guest_thread(pid, system.pid(own), task.moment))
            }
            None => (HOST, system.thread(system.pid(own), task.moment)),
        };
        let first = first.value.unwrap_or(own);
        let mut thread_of = |thread, process: Option<u64>| {
            let [pid, tid] = [system.pid(thread), system.tid(thread)].map(|id| i64::from(id).cast_unsigned());
            self.threads
                .of(thread, |id| insert_numbers(connection, "threads", [id, machine, process.unwrap_or(id), pid, tid]))
        };
        let process = thread_of(first, None)?;
        let thread = thread_of(own, Some(process))?;
        let comm = self.comm(connection, first, process, task.moment)?;
        self.comm_threads.of((comm, thread), |id| insert_numbers(connection, "comm_threads", [id, comm, thread]))?;
        Ok(self.recent.insert((task, TaskIds { machine, thread, comm })).1)
    }

    fn comm(
        &mut self,
        connection: &Connection,
        thread: ThreadId,
        thread_id: u64,
        moment: SidebandIndex,
    ) -> Result<u64> {
        let (comm, sideband) = (self.session.machine.comm(thread, moment), &self.session.recording.sideband);
        self.comms.of((thread, comm.since), |id| {
            let record = (comm.since.0 as usize).checked_sub(1).map(|index| sideband.record(index));
            let is_exec = record.is_some_and(|record| matches!(record.body, Body::Comm(comm) if comm.exec));
            let [id, thread, time] = [id, thread_id, record.map_or(0, |it| it.origin.time.0)].map(u64::cast_signed);
            insert(connection, "comms", &[&id, &comm.value, &thread, &time, &is_exec, &None::<bool>])
        })
    }

    /// The IDs of a file and a symbol, and the offset into that. As in perf, an address that is in no function gets one
    /// of its own, called `unknown`.
    pub fn place(&mut self, connection: &Connection, spot: AddrLocation<'_>) -> Result<[u64; 3]> {
        let Some(at) = spot.location else { return Ok([0; 3]) };
        let dso = self.session.machine.dso(at.dso);
        let spot = AddrLocation { symbol: spot.symbol.or_else(|| dso.function_with_span(at.offset).0), ..spot };
        let entry = Location { offset: spot.symbol.map_or(at.offset, |symbol| symbol.start), ..at };
        let dso_id = self.dsos.of(entry.dso, |id| {
            let (build_id, [id, host]) = (dso.build_id().map(ToString::to_string), [id, HOST].map(u64::cast_signed));
            insert(connection, "dsos", &[&id, &host, &dso.short_name(), &dso.name(), &build_id.unwrap_or_default()])
        })?;
        let symbol_id = self.symbols.of((entry, spot.symbol.map(|symbol| symbol.index)), |id| {
            let end = spot.symbol.map_or(entry.offset, |symbol| symbol.end);
            let (binding, name) = spot.symbol.map_or((0, "unknown"), |symbol| (symbol.elf_binding(), symbol.name()));
            let [id, dso, start, end] = [id, dso_id, entry.offset.0, end.0].map(u64::cast_signed);
            if let Some((file, line)) =
                spot.symbol.and_then(|symbol| self.session.machine.dso(at.dso).source_of(symbol))
            {
                insert(connection, "symbol_lines", &[&id, &file, &line])?;
            }
            insert(connection, "symbols", &[&id, &dso, &start, &end, &binding, &name])
        })?;
        Ok([dso_id, symbol_id, spot.symbol_offset().unwrap_or(0)])
    }
}
