//! The events that perf opened, and the rings that they write to.

use super::records::Origin;
use crate::common::bits_if;
use crate::common::bytes::Bytes;

pub const ATTR_SIZE: u32 = 128;

/// The one-bit fields of `perf_event_attr`.
pub mod flag {
    pub const DISABLED: u64 = 1 << 0;
    pub const INHERIT: u64 = 1 << 1;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HV: u64 = 1 << 6;
    const MMAP: u64 = 1 << 8;
    const COMM: u64 = 1 << 9;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    const TASK: u64 = 1 << 13;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    const MMAP2: u64 = 1 << 23;
    const COMM_EXEC: u64 = 1 << 24;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
    pub const KSYMBOL: u64 = 1 << 29;
    pub const BPF_EVENT: u64 = 1 << 30;
    pub const TEXT_POKE: u64 = 1 << 33;
    /// What makes an event report tasks and their maps.
    pub const TRACKING: u64 = MMAP | COMM | TASK | MMAP2 | COMM_EXEC;
}

const SAMPLE_IP: u64 = 1 << 0;
const SAMPLE_TID: u64 = 1 << 1;
const SAMPLE_TIME: u64 = 1 << 2;
const SAMPLE_CPU: u64 = 1 << 7;
const SAMPLE_IDENTIFIER: u64 = 1 << 16;
const FORMAT_ID: u64 = 1 << 2;
const AUX_WATERMARK_OFFSET: usize = 104;
const FIRST_ID: usize = 100;

pub struct Event {
    pub name: String,
    pub pmu: u32,
    pub config: u64,
    pub flags: u64,
    pub aux_watermark: u64,
    /// It sees every task, whichever one its rings are bound to.
    pub system_wide: bool,
}

impl Event {
    pub const SOFTWARE_PMU: u32 = 1;

    /// The software event that counts nothing and carries sideband.
    pub fn dummy(flags: u64) -> Event {
        const SW_DUMMY: u64 = 9;
        let name = "dummy:u".into();
        Event { name, pmu: Event::SOFTWARE_PMU, config: SW_DUMMY, flags, aux_watermark: 0, system_wide: false }
    }
}

/// The CPU and the thread that one of perf's buffers is bound to; `None` is any.
#[derive(Clone, Copy)]
pub struct Ring {
    pub cpu: Option<u32>,
    pub tid: Option<u32>,
}

/// perf writes "any" as -1, in fields of several widths.
pub fn or_any(binding: Option<u32>) -> u64 {
    binding.map_or(u64::MAX, u64::from)
}

pub struct Events {
    pub list: Vec<Event>,
    pub rings: Vec<Ring>,
    pub sample_time: bool,
    pub sample_cpu: bool,
}

impl Events {
    pub(super) fn id(&self, event: usize, ring: usize) -> u64 {
        (FIRST_ID + event * self.rings.len() + ring) as u64
    }

    pub(super) fn ids(&self, event: usize) -> Vec<u64> {
        (0..self.rings.len()).map(|ring| self.id(event, ring)).collect()
    }

    pub(super) fn attr(&self, event: &Event) -> Bytes {
        let optional = bits_if(self.sample_time, SAMPLE_TIME) | bits_if(self.sample_cpu, SAMPLE_CPU);
        let (period, sample_type) = (1, SAMPLE_IP | SAMPLE_TID | SAMPLE_IDENTIFIER | optional);
        Bytes::new()
            .u32s(&[event.pmu, ATTR_SIZE])
            .u64s(&[event.config, period, sample_type, FORMAT_ID, event.flags])
            .align(AUX_WATERMARK_OFFSET)
            .u64s(&[event.aux_watermark])
            .align(ATTR_SIZE as usize)
    }

    /// Appends the `sample_id` that ends each of the kernel's records.
    pub(super) fn with_sample_id(&self, body: Bytes, origin: Origin, id: u64) -> Bytes {
        body.u32s(&[origin.task.pid, origin.task.tid])
            .u64s(self.sample_time.then_some(origin.time).as_slice())
            .u64s(self.sample_cpu.then_some(origin.cpu as u64).as_slice())
            .u64s(&[id])
    }
}
