//! The kernel's sideband records, as `perf_event.h` lays them out.

use crate::common::bytes::Bytes;

pub const AUX_TRUNCATED: u64 = 1;
pub const AUX_RAW_FORMAT: u64 = 0x100;

const MISC_KERNEL: u16 = 1;
pub const MISC_USER: u16 = 2;
const MISC_COMM_EXEC: u16 = 1 << 13;
const MISC_SWITCH_OUT: u16 = 1 << 13;

#[derive(Clone, Copy)]
pub enum Kind {
    /// An entry of the build ID feature, which has a record's header but no type.
    Untyped = 0,
    Mmap = 1,
    Comm = 3,
    Exit = 4,
    Fork = 7,
    Mmap2 = 10,
    Aux = 11,
    ItraceStart = 12,
    Switch = 14,
    SwitchCpuWide = 15,
    TextPoke = 20,
    AuxOutputHwId = 21,
    HeaderAttr = 64,
    FinishedRound = 68,
    IdIndex = 69,
    AuxtraceInfo = 70,
    Auxtrace = 71,
    ThreadMap = 73,
    CpuMap = 74,
    TimeConv = 79,
    HeaderFeature = 80,
    FinishedInit = 82,
}

/// Puts a `perf_event_header` before `body`.
pub fn framed(kind: Kind, misc: u16, body: &Bytes) -> Vec<u8> {
    let size = u16::try_from(8 + body.len()).expect("the limits on options keep a record under 64 KiB");
    Bytes::new().u32s(&[kind as u32]).u16s(&[misc, size]).raw(&body.0).0
}

#[derive(Clone, Copy, PartialEq, Debug, Default)]
pub struct TaskId {
    pub pid: u32,
    pub tid: u32,
}

impl TaskId {
    pub const IDLE: TaskId = TaskId::process(0);

    /// The first thread of a process.
    pub const fn process(pid: u32) -> TaskId {
        TaskId { pid, tid: pid }
    }
}

/// Who made a record, where and when.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub task: TaskId,
    pub cpu: usize,
    pub time: u64,
}

#[derive(Clone, Copy)]
pub struct Mapping<'a> {
    pub path: &'a str,
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    pub inode: u64,
}

impl Mapping<'_> {
    /// A made-up inode number below `limit`, the same for each mapping of a file.
    pub fn inode_of(path: &str, limit: u64) -> u64 {
        path.bytes().fold(0, |hash, byte| (hash * 31 + u64::from(byte)) % limit)
    }
}

#[derive(Clone, Copy)]
pub enum Direction {
    In,
    Out,
}

impl Direction {
    fn misc(self) -> u16 {
        match self {
            Direction::In => 0,
            Direction::Out => MISC_SWITCH_OUT,
        }
    }
}

/// What the task of an [`Origin`] did.
#[derive(Clone, Copy)]
pub enum Record<'a> {
    Fork { child: TaskId },
    Exit { parent: TaskId },
    Exec { comm: &'a str },
    Mmap(Mapping<'a>),
    ItraceStart,
    Switch(Direction),
    SwitchCpuWide { direction: Direction, other: TaskId },
    Aux { offset: u64, size: u64, flags: u64 },
    HwId(u64),
    TextPoke { address: u64, old: &'a [u8], new: &'a [u8] },
}

impl Record<'_> {
    /// The type, the `misc` field, and the body without its `sample_id`.
    pub(super) fn parts(&self, origin: Origin) -> (Kind, u16, Bytes) {
        let ids = |task: TaskId| Bytes::new().u32s(&[task.pid, task.tid]);
        let lineage = |task: TaskId, parent: TaskId| {
            Bytes::new().u32s(&[task.pid, parent.pid, task.tid, parent.tid]).u64s(&[origin.time])
        };
        match *self {
            Record::Fork { child } => (Kind::Fork, 0, lineage(child, origin.task)),
            Record::Exit { parent } => (Kind::Exit, 0, lineage(origin.task, parent)),
            Record::Exec { comm } => (Kind::Comm, MISC_COMM_EXEC, ids(origin.task).text(comm, 8)),
            Record::Mmap(mapping) => (Kind::Mmap2, MISC_USER, mmap2(ids(origin.task), mapping)),
            Record::ItraceStart => (Kind::ItraceStart, 0, ids(origin.task)),
            Record::Switch(direction) => (Kind::Switch, direction.misc(), Bytes::new()),
            Record::SwitchCpuWide { direction, other } => (Kind::SwitchCpuWide, direction.misc(), ids(other)),
            Record::Aux { offset, size, flags } => (Kind::Aux, 0, Bytes::new().u64s(&[offset, size, flags])),
            Record::HwId(id) => (Kind::AuxOutputHwId, 0, Bytes::new().u64s(&[id])),
            Record::TextPoke { address, old, new } => {
                let head = Bytes::new().u64s(&[address]).u16s(&[old.len() as u16, new.len() as u16]);
                (Kind::TextPoke, MISC_KERNEL, head.raw(old).raw(new).align(8))
            }
        }
    }
}

fn mmap2(ids: Bytes, mapping: Mapping) -> Bytes {
    let (major, minor, generation, read_execute, private) = (254, 1, 0, 5, 2);
    ids.u64s(&[mapping.start, mapping.len, mapping.offset])
        .u32s(&[major, minor])
        .u64s(&[mapping.inode, generation])
        .u32s(&[read_execute, private])
        .text(mapping.path, 8)
}

/// The record that perf makes up for the kernel's text, whose offset is the address of the symbol that it names.
pub fn kernel_map(text: &std::ops::Range<u64>) -> (Kind, u16, Bytes) {
    let body = Bytes::new().u32s(&[u32::MAX, 0]).u64s(&[text.start, text.end - text.start, text.start]);
    (Kind::Mmap, MISC_KERNEL, body.text("[kernel.kallsyms]_text", 8))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(record: Record) -> Vec<u8> {
        let (kind, misc, body) = record.parts(Origin { task: TaskId { pid: 1, tid: 2 }, cpu: 0, time: 9 });
        framed(kind, misc, &body)
    }

    #[test]
    fn a_fork_lists_both_processes_before_both_threads() {
        let expected = b"\x07\0\0\0\0\0\x20\0\x03\0\0\0\x01\0\0\0\x04\0\0\0\x02\0\0\0\x09\0\0\0\0\0\0\0";
        assert_eq!(encode(Record::Fork { child: TaskId { pid: 3, tid: 4 } }), expected);
    }

    #[test]
    fn a_text_poke_is_padded_after_both_versions() {
        let record = Record::TextPoke { address: 0x10, old: &[0x90], new: &[0xcc] };
        assert_eq!(encode(record), b"\x14\0\0\0\x01\0\x18\0\x10\0\0\0\0\0\0\0\x01\0\x01\0\x90\xcc\0\0");
    }
}
