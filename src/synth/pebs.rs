//! `--itrace=o`: samples that a performance counter wrote into the trace (PEBS through Intel PT).
//!
//! A record names the counters that it is for. AUX_OUTPUT_HW_ID records say which event had which counter when.

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Registers, Ticks};

use super::{Sample, SampleKind};
use crate::analysis::Stamp;
use crate::decode::Session;
use crate::recording::{Attr, Body, BranchEntry, BranchFlags, Nanos, Origin, kind, sample_type};

/// The group and the number of an item, as the SDM's table "BIP Encodings" has them.
type PebsItem = (u8, u8);

const RIP: PebsItem = (1, 1);
const IP: PebsItem = (4, 0);
const APPLICABLE_COUNTERS: PebsItem = (4, 1);
const TIMESTAMP: PebsItem = (4, 2);
const ACCESS_ADDRESS: PebsItem = (5, 0);
const ACCESS_LATENCY: PebsItem = (5, 2);
const TSX_INFO: PebsItem = (5, 3);
const LBR_GROUPS: [u8; 3] = [8, 9, 10];
/// A group has 32 items, and a branch takes three.
const LBRS_IN_GROUP: u8 = 10;

/// Which events write their samples into the trace.
#[derive(Default)]
pub struct PebsEvents {
    /// As in perf, it gets the records that name no known counter.
    first_event: Option<usize>,
    /// For a stream and a counter, each event that had it and from when, in order.
    owners: FxHashMap<(usize, u64), Vec<(Nanos, usize)>>,
}

impl PebsEvents {
    pub fn of(session: &Session) -> PebsEvents {
        let recording = &session.recording;
        let first_event = recording.events.iter().position(|event| event.attr.aux_output());
        let mut counters = PebsEvents { first_event, ..PebsEvents::default() };
        let ring = |cpu: Option<u32>, tid: Option<i32>| (cpu, tid.filter(|_| cpu.is_none()));
        let streams: FxHashMap<_, _> =
            session.streams().iter().map(|stream| ring(stream.cpu, stream.tid)).zip(0..).collect();
        for (_, record) in recording.sideband.select(|kind| kind == kind::AUX_OUTPUT_HW_ID) {
            let Origin { id, cpu, tid, time, event, .. } = record.origin;
            let place = recording.sideband.place_of(id).map_or(ring(cpu, Some(tid)), |at| ring(at.cpu, at.tid));
            let event = event.filter(|event| recording.events[*event].attr.aux_output());
            if let (Body::AuxOutputHwId { hw_id }, Some(&stream), Some(event)) =
                (record.body, streams.get(&place), event)
            {
                counters.owners.entry((stream, hw_id)).or_default().push((time, event));
            }
        }
        counters
    }

    /// The indices of the events that a record is a sample of.
    pub fn events(&self, stream: usize, time: Nanos, record: PebsRecord<'_>) -> Vec<usize> {
        let applicable = record.item(APPLICABLE_COUNTERS).unwrap_or(0);
        let owner = |counter: u64| {
            let owners = self.owners.get(&(stream, counter))?;
            // Trace time lags, so a sample may seem to precede the first assignment.
            Some(owners[owners.partition_point(|(since, _)| *since <= time).saturating_sub(1)].1)
        };
        let mut events = Vec::new();
        for counter in (0..64).filter(|counter| applicable >> counter & 1 != 0) {
            let Some(event) = owner(counter) else {
                events.extend(self.first_event);
                break;
            };
            events.push(event);
        }
        events.extend(self.first_event.filter(|_| applicable == 0));
        events
    }
}

/// The items of one record.
#[derive(Clone, Copy)]
pub struct PebsRecord<'a>(pub &'a Registers);

impl PebsRecord<'_> {
    fn item(self, wanted: PebsItem) -> Option<u64> {
        self.0.iter().rfind(|&&(group, number, _)| (group, number) == wanted).map(|&(.., value)| value)
    }

    /// `stamp`, with the record's own time if it has one.
    pub fn stamp(self, session: &Session, stamp: &Stamp) -> Stamp {
        Stamp {
            time: self.item(TIMESTAMP).map_or(stamp.time, |ticks| session.clock().to_nanos(Ticks(ticks))),
            ..*stamp
        }
    }

    /// Without its stacks. `address` is where the flow stood.
    pub fn sample<'s>(self, stamp: &'s Stamp, event: usize, attr: &Attr, address: Address) -> Sample<'s> {
        let ip = self.item(IP).or(self.item(RIP)).map_or(address, Address);
        let addr = self.item(ACCESS_ADDRESS).filter(|_| attr.samples(sample_type::ADDR));
        Sample {
            addr: addr.map_or(Address::NONE, Address),
            period: if attr.freq() { 0 } else { attr.sample_period },
            weight: if attr.samples(sample_type::WEIGHT | sample_type::WEIGHT_STRUCT) { self.weight() } else { 0 },
            ..Sample::new(stamp, SampleKind::Counter(event), ip)
        }
    }

    /// The latency of the access or, without one, the cycles of the transaction.
    fn weight(self) -> u64 {
        // Newer CPUs have the cache's latency in the upper half, and the instruction's in the lower.
        let latency = self.item(ACCESS_LATENCY).map(|word| if word >> 32 == 0 { word } else { word >> 32 & 0xffff });
        latency.filter(|latency| *latency != 0).or(self.item(TSX_INFO).map(|word| word & 0xffff_ffff)).unwrap_or(0)
    }

    /// The last branch records, newest first.
    pub fn branches(self) -> impl Iterator<Item = BranchEntry> {
        let slots = LBR_GROUPS.into_iter().flat_map(|group| (0..LBRS_IN_GROUP).map(move |slot| (group, 3 * slot)));
        slots.filter_map(move |(group, first)| {
            let (from, to) = (self.item((group, first))?, self.item((group, first + 1))?);
            Some(BranchEntry { from: Address(from), to: Address(to), flags: flags_of(self.item((group, first + 2))?) })
        })
    }
}

/// LBR_INFO has the cycles in its low 16 bits, and abort, in-transaction and mispredicted in its top three.
fn flags_of(info: u64) -> BranchFlags {
    let bit = |number: u32| info >> number & 1;
    BranchFlags(bit(63) | (1 - bit(63)) << 1 | bit(62) << 2 | bit(61) << 3 | (info & 0xffff) << 4)
}
