//! Threads and forked children, which carry on their parent's run from one of its system calls.

use super::perf_data::TaskId;

#[derive(clap::Args, Clone, Copy)]
pub struct Clones {
    /// Each process starts N more threads, at its first system call once all its code is mapped
    #[arg(long, value_name = "N", default_value_t = 0)]
    threads: u16,
    /// At that call each process also forks N children, which inherit its maps and do not exec
    #[arg(long, value_name = "N", default_value_t = 0)]
    forks: u16,
}

/// Who a task is, and where it came from.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Lineage {
    pub id: TaskId,
    /// The parent that its EXIT record names. For a thread that is its process's parent.
    pub parent: TaskId,
    /// The task whose run and maps it took over, unless it executed a program itself.
    pub cloned_from: Option<TaskId>,
}

impl Lineage {
    pub fn process(pid: u32, parent: u32) -> Lineage {
        Lineage { id: TaskId::process(pid), parent: TaskId::process(parent), cloned_from: None }
    }

    /// The line of truth.txt that says where a clone came from.
    pub fn truth_line(&self) -> Option<String> {
        self.cloned_from.map(|origin| format!("clone {} pid {} from {}", self.id.tid, self.id.pid, origin.tid))
    }
}

impl Clones {
    pub const NO_SYSTEM_CALL: &str = "--threads and --forks need programs that make a system call before their last";

    pub fn count(&self) -> usize {
        usize::from(self.threads) + usize::from(self.forks)
    }

    /// The tasks that `creator` starts, numbered from `first_tid`.
    pub fn of(self, creator: Lineage, first_tid: u32) -> impl Iterator<Item = Lineage> {
        let cloned_from = Some(creator.id);
        (0..self.count() as u32).map(move |index| {
            let tid = first_tid + index;
            if index < self.threads.into() {
                Lineage { id: TaskId { pid: creator.id.pid, tid }, parent: creator.parent, cloned_from }
            } else {
                Lineage { id: TaskId::process(tid), parent: creator.id, cloned_from }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_joins_its_creators_process_and_a_fork_starts_one() {
        let clones: Vec<_> = Clones { threads: 1, forks: 1 }.of(Lineage::process(10, 1), 20).collect();
        assert_eq!((clones[0].id, clones[0].parent), (TaskId { pid: 10, tid: 20 }, TaskId::process(1)));
        assert_eq!((clones[1].id, clones[1].parent), (TaskId::process(21), TaskId::process(10)));
    }
}
