//! Whose a piece of the flow or a record is.

use crate::decode::{Session, Stretch, Task};
use crate::machine::ThreadId;
use crate::recording::{self, Nanos, Record, SidebandIndex};

/// Who, where and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub task: Task,
    /// -1 if unknown.
    pub pid: i32,
    /// -1 if unknown.
    pub tid: i32,
    pub cpu: Option<u32>,
    /// Zero if unknown.
    pub time: Nanos,
}

impl Stamp {
    /// Without a time.
    #[inline]
    pub fn of_task(session: &Session, stream: usize, task: Task) -> Stamp {
        let machine = &session.machine;
        let (pid, tid) = task.runner().map_or((-1, -1), |thread| (machine.pid(thread), machine.tid(thread)));
        Stamp { task, pid, tid, cpu: session.streams()[stream].cpu, time: Nanos(0) }
    }

    #[inline]
    pub fn of_stretch(session: &Session, stretch: &Stretch<'_>) -> Stamp {
        Stamp { time: session.nanos(stretch.time), ..Stamp::of_task(session, stretch.stream, stretch.task) }
    }

    /// For a thread of a guest, its hypervisor's process and its virtual CPU, which is -1 if unknown.
    pub fn guest(&self, session: &Session) -> Option<(i32, i32)> {
        let machine = &session.machine;
        let guest = machine.machine_pid(self.task.thread()?)?;
        let host = self.cpu.and_then(|cpu| machine.running(cpu, self.task.moment).value);
        Some((guest, host.and_then(|host| machine.vcpu(host)).map_or(-1, |vcpu| vcpu as i32)))
    }

    /// As things stand once the record with this index has happened.
    pub fn of_record(session: &Session, index: usize, record: &Record<'_>) -> Stamp {
        let recording::Origin { pid, tid, cpu, time, machine_pid, .. } = record.origin;
        let moment = SidebandIndex(index as u32 + 1);
        let thread = match machine_pid {
            Some(guest) => session.machine.guest_thread(guest, tid, moment),
            None => session.machine.thread(tid, moment),
        };
        Stamp { task: Task::new(thread.value, moment), pid, tid, cpu, time }
    }
}

/// Whose call stack and branch history a piece of flow goes to.
///
/// A guest of which nothing is known is apart from the thread that runs it. Every CPU has an idle thread and they all
/// have one number, so those are told apart by CPU, as is flow whose thread is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadKey {
    runner: Option<ThreadId>,
    is_guest: bool,
    cpu: Option<u32>,
}

impl ThreadKey {
    #[inline]
    pub fn of(session: &Session, stamp: &Stamp) -> ThreadKey {
        ThreadKey::new(session, stamp.task, stamp.cpu)
    }

    #[inline]
    pub fn of_stretch(session: &Session, stretch: &Stretch<'_>) -> ThreadKey {
        ThreadKey::new(session, stretch.task, session.streams()[stretch.stream].cpu)
    }

    #[inline]
    fn new(session: &Session, task: Task, cpu: Option<u32>) -> ThreadKey {
        let runner = task.runner();
        let is_idle = runner.is_none_or(|thread| session.machine.tid(thread) <= 0);
        ThreadKey { runner, is_guest: task.is_unknown_guest(), cpu: cpu.filter(|_| is_idle) }
    }
}
