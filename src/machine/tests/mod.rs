//! Tests of the machine, on recordings built record by record.

mod guests;
mod jit;
mod kernel;
mod maps;
mod pokes;
mod threads;

use unspool_flow::Address;

use super::{Machine, ThreadId};
use crate::dso::Search;
use crate::recording::testing::{self, PerfData};
use crate::recording::{Nanos, Recording, SidebandIndex};

const TEXT: u64 = 0xffff_ffff_8100_0000;

/// A machine that is asked by time and thread ID.
struct Replay {
    machine: Machine,
    recording: Recording,
}

impl Replay {
    /// In an empty root, so that nothing of this machine is found.
    fn of(data: &PerfData) -> Replay {
        let root = tempfile::tempdir().unwrap();
        Replay::with(data, crate::dso::tests::symfs(root.path()))
    }

    fn with(data: &PerfData, search: Search) -> Replay {
        Replay::from(testing::open(&data.file()).unwrap(), search)
    }

    fn from(mut recording: Recording, search: Search) -> Replay {
        Machine::add_jit_moments(&mut recording, &search).unwrap();
        Replay { machine: Machine::new(&recording, search).unwrap(), recording }
    }

    fn at(&self, time: u64) -> SidebandIndex {
        self.recording.sideband.moment_at(Nanos(time))
    }

    fn thread(&self, tid: i32, time: u64) -> Option<ThreadId> {
        self.machine.thread(tid, self.at(time)).value
    }

    /// `SYMBOL+OFFSET (DSO)`, `OFFSET (DSO)` or nothing.
    fn describe(&self, thread: Option<ThreadId>, address: u64, time: u64) -> String {
        let Some(location) = self.machine.locate(thread, Address(address), self.at(time)) else { return String::new() };
        let dso = self.machine.dso(location.dso);
        match dso.symbol(location.offset) {
            Some(symbol) => format!("{}+{:#x} ({})", symbol.name(), location.offset - symbol.start, dso.name()),
            None => format!("{:?} ({})", location.offset, dso.name()),
        }
    }

    fn place(&self, tid: i32, address: u64, time: u64) -> String {
        self.describe(self.thread(tid, time), address, time)
    }

    fn code(&self, tid: i32, address: u64, time: u64, length: usize) -> Vec<u8> {
        let mut buffer = vec![0; length];
        let length = self.machine.read(self.thread(tid, time), Address(address), self.at(time), &mut buffer);
        buffer[..length].to_vec()
    }

    fn problem(&self, tid: i32, address: u64) -> String {
        let map = self.machine.map(self.thread(tid, u64::MAX), Address(address), SidebandIndex::END).unwrap();
        self.machine.dso(map.dso).code().err().unwrap().to_string()
    }
}
