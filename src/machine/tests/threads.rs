//! The lives and names of threads, and which runs where.

use super::Replay;
use crate::machine::Dated;
use crate::recording::SidebandIndex;
use crate::recording::testing::PerfData;

fn running(replay: &Replay, cpu: u32, time: u64) -> Option<i32> {
    replay.machine.running(cpu, replay.at(time)).value.map(|thread| replay.machine.tid(thread))
}

#[test]
fn names_are_inherited_and_changed() {
    let mut data = PerfData::per_cpu();
    data.task(1, 1).at(10).sample(0x1000).at(20).comm("shell").at(30).fork(2, 2).task(2, 2).at(40).exec("ls");
    let replay = Replay::of(&data);
    let comm = |tid, time| replay.machine.comm(replay.thread(tid, time).unwrap(), replay.at(time));
    assert_eq!(
        [comm(1, 10), comm(2, 35), comm(2, 40), comm(0, 0)].map(|comm| comm.value),
        [":1", "shell", "ls", "swapper"]
    );
    assert_eq!(comm(1, 45), Dated { value: "shell", since: replay.at(20), until: SidebandIndex::END });
    assert_eq!(replay.thread(3, 40), None);
}

#[test]
fn a_thread_id_has_a_life_for_each_fork() {
    let mut data = PerfData::per_cpu();
    data.task(1, 1).at(10).fork(1, 5).task(1, 5).at(20).exit().task(1, 1).at(30).fork(5, 5);
    let replay = Replay::of(&data);
    let [before, first, dead, second] = [5, 15, 25, 35].map(|time| replay.thread(5, time).unwrap());
    assert_eq!((before, dead), (first, first));
    assert_eq!([first, second].map(|thread| replay.machine.pid(thread)), [1, 5]);
    assert_eq!([first, second].map(|thread| replay.machine.exit(thread)), [Some(replay.at(20)), None]);
    assert_eq!(replay.machine.thread(5, replay.at(25)).until, replay.at(30));
}

#[test]
fn a_cpu_wide_switch_out_names_the_next_thread() {
    let mut data = PerfData::per_cpu();
    data.on(1).task(1, 1).at(10).itrace_start().at(20).switch_to(2, 3).at(30).switch_to(u32::MAX, u32::MAX);
    let replay = Replay::of(&data);
    assert_eq!([5, 15, 25, 35].map(|time| running(&replay, 1, time)), [None, Some(1), Some(3), None]);
    // The switch-in that follows is no change.
    let Dated { value, since, until } = replay.machine.running(1, replay.at(25));
    assert_eq!((replay.machine.pid(value.unwrap()), since, until), (2, SidebandIndex(2), SidebandIndex(4)));
    assert_eq!(running(&replay, 0, 25), None);
}

#[test]
fn a_task_switch_counts_when_it_comes_in() {
    let mut data = PerfData::per_cpu();
    data.task(1, 1).at(10).switch(false).at(20).switch(true).task(2, 2).at(30).switch(false);
    let replay = Replay::of(&data);
    assert_eq!([15, 25, 35].map(|time| running(&replay, 0, time)), [Some(1), Some(1), Some(2)]);
}

#[test]
fn sched_switch_names_a_thread_whose_process_comes_later() {
    let mut data = PerfData::per_cpu();
    data.task(4, 4).mmap2(0x1000, 0x1000, 0, "/app").task(1, 1).at(10).sched_switch(0, 4, 6).at(20).comm("worker");
    let replay = Replay::of(&data);
    assert_eq!(running(&replay, 0, 15), Some(6));
    assert_eq!(replay.place(6, 0x1000, 15), "0x0 (/app)");
}
