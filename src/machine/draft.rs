//! The machine while it is built: the lives of its threads and processes, which of them runs on each CPU, and its files.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::files::machine_of;
use super::timeline::Versions;
use super::{DsoId, Machine, Maps, Space, SpaceId, System, SystemId, Thread, ThreadId};
use crate::dso::{Dso, DsoOrigin, Finder, Root};
use crate::recording::{BuildId, Comm, Recording, SidebandIndex, TaskRecord};

/// The kernel writes this for a task that is being reaped, and perf for a field that it does not know.
const UNKNOWN: i32 = -1;

/// The machine as far as the records that have been read describe it.
pub(super) struct MachineDraft<'a> {
    pub machine: Machine,
    pub recording: &'a Recording,
    pub finder: Arc<Finder>,
    /// When the record in hand takes effect.
    pub now: SidebandIndex,
    /// The living process with each ID.
    pub processes: FxHashMap<(SystemId, i32), SpaceId>,
    /// The build IDs in the header, by machine and path.
    listed: FxHashMap<(Option<i32>, &'a [u8]), BuildId>,
}

impl<'a> MachineDraft<'a> {
    pub fn new(recording: &'a Recording, finder: Arc<Finder>) -> MachineDraft<'a> {
        let entries = recording.header.build_ids.iter().filter(|entry| !entry.id.is_empty());
        let listed = entries.map(|entry| ((machine_of(entry.pid), entry.path.as_os_str().as_bytes()), entry.id));
        let mut draft = MachineDraft {
            machine: Machine { spaces: vec![Space::default()], ..Machine::default() },
            recording,
            finder,
            now: SidebandIndex(0),
            processes: FxHashMap::default(),
            listed: listed.collect(),
        };
        draft.add_system(None);
        draft
    }

    pub fn root(&self, system: SystemId) -> Root {
        let Some(pid) = self.machine.systems[system].machine_pid else { return self.finder.host() };
        let mount = self.finder.search.guest_mount.as_ref().map(|mount| mount.join(pid.to_string()));
        mount.filter(|folder| self.finder.files.is_folder(folder)).map_or(Root::Unknown, Root::Folder)
    }

    pub fn add_dso(&mut self, system: SystemId, name: &[u8], build_id: Option<BuildId>, origin: DsoOrigin) -> DsoId {
        let id = DsoId(self.machine.dsos.len() as u32);
        let dso = Dso::new(&self.finder, self.root(system), &String::from_utf8_lossy(name), build_id, origin);
        self.machine.dsos.push(dso.of_recording(self.recording));
        if let Some(build_id) = build_id {
            self.machine.by_build_id.entry(build_id).or_insert(id);
        }
        id
    }

    pub fn listed_build_id(&self, system: SystemId, path: &[u8]) -> Option<BuildId> {
        self.listed.get(&(self.machine.systems[system].machine_pid, path)).copied()
    }

    pub fn add_system(&mut self, machine_pid: Option<i32>) -> SystemId {
        let system = self.machine.systems.len();
        self.machine.systems.push(System { machine_pid, ..System::default() });
        let space = self.process(system, 0);
        self.begin_life(system, 0, 0, space, Some("swapper".into()));
        system
    }

    fn thread_mut(&mut self, thread: ThreadId) -> &mut Thread {
        &mut self.machine.threads[thread.0 as usize]
    }

    pub fn space_mut(&mut self, space: SpaceId) -> &mut Space {
        &mut self.machine.spaces[space.0 as usize]
    }

    pub fn add_space(&mut self, space: Space) -> SpaceId {
        self.machine.spaces.push(space);
        SpaceId(self.machine.spaces.len() as u32 - 1)
    }

    pub fn process(&mut self, system: SystemId, pid: i32) -> SpaceId {
        let known = self.processes.get(&(system, pid)).copied();
        known.unwrap_or_else(|| self.begin_process(system, pid, Maps::default()))
    }

    fn begin_process(&mut self, system: SystemId, pid: i32, maps: Maps) -> SpaceId {
        let space = self.add_space(Space { system, maps: Versions::new(maps), ..Space::default() });
        self.processes.insert((system, pid), space);
        space
    }

    /// A thread that no ID leads to.
    pub fn add_thread(&mut self, pid: i32, tid: i32, space: SpaceId, comm: Option<Arc<str>>) -> ThreadId {
        let is_named = comm.is_some();
        let comm = Versions::new(comm.unwrap_or_else(|| format!(":{tid}").into()));
        self.machine.threads.push(Thread { pid, tid, comm, is_named, exit: None, space });
        ThreadId(self.machine.threads.len() as u32 - 1)
    }

    fn begin_life(&mut self, system: SystemId, pid: i32, tid: i32, space: SpaceId, comm: Option<Arc<str>>) -> ThreadId {
        let thread = self.add_thread(pid, tid, space, comm);
        let lives = self.machine.systems[system].threads.entry(tid).or_insert_with(|| Versions::new(thread));
        lives.set(self.now, thread);
        thread
    }

    /// The thread that a record speaks of, which is new if none has before.
    pub fn mention(&mut self, system: SystemId, pid: i32, tid: i32) -> Option<ThreadId> {
        if tid == UNKNOWN {
            return None;
        }
        if let Some(&id) = self.machine.systems[system].threads.get(&tid).map(Versions::latest) {
            let thread = self.machine.task(id);
            if thread.pid == UNKNOWN && pid != UNKNOWN {
                let space = self.process(system, pid);
                let thread = self.thread_mut(id);
                (thread.pid, thread.space) = (pid, space);
                return Some(id);
            }
            // A dead thread's ID in another process is a new thread whose FORK record was lost.
            if pid == thread.pid || pid == UNKNOWN || thread.exit.is_none() {
                return Some(id);
            }
        }
        let space = self.process(system, pid);
        Some(self.begin_life(system, pid, tid, space, None))
    }

    pub fn run(&mut self, system: SystemId, cpu: Option<u32>, pid: i32, tid: i32) {
        let thread = self.mention(system, pid, tid);
        if let Some(cpu) = cpu {
            self.machine.systems[system].running.entry(cpu).or_default().set(self.now, thread);
            self.machine.systems[system].occupied.entry(cpu).or_default().set(self.now, true);
        }
    }

    /// The thread on `cpu` leaves it, and no record says for which other.
    pub fn vacate(&mut self, system: SystemId, cpu: Option<u32>) {
        if let Some(cpu) = cpu {
            self.machine.systems[system].occupied.entry(cpu).or_default().set(self.now, false);
        }
    }

    pub fn rename(&mut self, system: SystemId, comm: &Comm) {
        let (Some(thread), now) = (self.mention(system, comm.pid, comm.tid), self.now) else { return };
        let thread = self.thread_mut(thread);
        thread.comm.set(now, String::from_utf8_lossy(comm.name).into());
        thread.is_named = true;
        if comm.exec {
            // Any thread may exec. It then takes over the ID of the leader, which has just exited.
            thread.exit = None;
            let space = thread.space;
            let space = self.space_mut(space);
            space.maps.push(now, Maps::default());
            space.execs.push(now);
        }
    }

    pub fn fork(&mut self, system: SystemId, task: &TaskRecord) {
        let parent = self.mention(system, task.ppid, task.ptid).map(|parent| self.machine.task(parent));
        let comm = parent.filter(|parent| parent.is_named).map(|parent| Arc::clone(parent.comm.latest()));
        let inherited =
            parent.filter(|_| !task.synthesized).map(|parent| &self.machine.spaces[parent.space.0 as usize]);
        let maps = inherited.map(|space| *space.maps.latest()).unwrap_or_default();
        let space = match task.tid == task.pid && task.pid != task.ppid {
            true => self.begin_process(system, task.pid, maps),
            false => self.process(system, task.pid),
        };
        if task.tid != UNKNOWN {
            self.begin_life(system, task.pid, task.tid, space, comm);
        }
    }

    pub fn exit(&mut self, system: SystemId, task: &TaskRecord) {
        if let Some(thread) = self.mention(system, task.pid, task.tid) {
            let now = self.now;
            self.thread_mut(thread).exit.get_or_insert(now);
        }
    }
}
