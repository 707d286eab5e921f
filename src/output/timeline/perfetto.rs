//! Perfetto's protobuf format: a `Trace` of `TracePacket`s in one sequence, with interned names.

use prost::Message;

use super::select::SelectedItem;
use super::{describe, ids_of, names_of};
use crate::decode::Session;

/// Field numbers and values from `perfetto_trace.proto`, for the packets that are written by hand.
const TRACE_PACKET: u32 = 1;
mod packet {
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const STATE_CLEARED: u64 = 1;
    pub const NEEDS_STATE: u64 = 2;
}
mod event {
    pub const TYPE: u32 = 9;
    pub const NAME_IID: u32 = 10;
    pub const TRACK_UUID: u32 = 11;
    pub const INSTRUCTIONS: u32 = 20;
    pub const SOURCE_LOCATION_IID: u32 = 34;
    pub const SLICE_BEGIN: u64 = 1;
    pub const SLICE_END: u64 = 2;
    pub const INSTANT: u64 = 3;
}
/// The wire type of a nested message.
const LENGTH_DELIMITED: u8 = 2;

const SEQUENCE: u64 = 1;
/// Processes have UUIDs from here on, and threads below.
const PROCESSES: u64 = 1 << 40;

/// The messages that are rare enough to be built on the heap, with the names of `perfetto_trace.proto`.
#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = 8)]
    timestamp: Option<u64>,
    #[prost(uint64, tag = 10)]
    sequence_id: u64,
    #[prost(message, optional, tag = 11)]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = 12)]
    interned_data: Option<InternedData>,
    #[prost(uint64, tag = 13)]
    sequence_flags: u64,
    #[prost(message, optional, tag = 60)]
    track_descriptor: Option<TrackDescriptor>,
}

/// The start or end of a slice, or an instant.
#[derive(Message)]
struct TrackEvent {
    #[prost(uint64, tag = 9)]
    kind: u64,
    #[prost(uint64, optional, tag = 10)]
    name_iid: Option<u64>,
    #[prost(uint64, tag = 11)]
    track_uuid: u64,
    #[prost(uint64, optional, tag = 20)]
    thread_instruction_count_absolute: Option<u64>,
    #[prost(string, optional, tag = 23)]
    name: Option<String>,
    #[prost(uint64, optional, tag = 34)]
    source_location_iid: Option<u64>,
}

/// Gives a name the number by which later events refer to it.
#[derive(Message)]
struct InternedData {
    #[prost(message, optional, tag = 2)]
    event_name: Option<EventName>,
    #[prost(message, optional, tag = 4)]
    source_location: Option<SourceLocation>,
}

/// Where a function starts in the source. It has the number of its name.
#[derive(Message)]
struct SourceLocation {
    #[prost(uint64, tag = 1)]
    iid: u64,
    #[prost(string, tag = 2)]
    file_name: String,
    #[prost(uint32, tag = 4)]
    line_number: u32,
}

/// A name and its number.
#[derive(Message)]
struct EventName {
    #[prost(uint64, optional, tag = 1)]
    iid: Option<u64>,
    #[prost(string, optional, tag = 2)]
    name: Option<String>,
}

/// Says whose a track is.
#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    uuid: u64,
    #[prost(message, optional, tag = 3)]
    process: Option<TaskDescriptor>,
    #[prost(message, optional, tag = 4)]
    thread: Option<TaskDescriptor>,
}

/// A `ProcessDescriptor` or a `ThreadDescriptor`, whose fields do not clash.
#[derive(Message)]
struct TaskDescriptor {
    #[prost(uint64, optional, tag = 1)]
    pid: Option<u64>,
    #[prost(uint64, optional, tag = 2)]
    tid: Option<u64>,
    #[prost(string, optional, tag = 5)]
    thread_name: Option<String>,
    #[prost(string, optional, tag = 6)]
    process_name: Option<String>,
}

impl TracePacket {
    fn write(self, sequence_flags: u64, out: &mut Vec<u8>) {
        out.push((TRACE_PACKET << 3) as u8 | LENGTH_DELIMITED);
        out.extend(TracePacket { sequence_id: SEQUENCE, sequence_flags, ..self }.encode_length_delimited_to_vec());
    }
}

pub fn head() -> Vec<u8> {
    let mut head = Vec::new();
    TracePacket::default().write(packet::STATE_CLEARED, &mut head);
    head
}

#[inline]
pub fn write(session: &Session, item: &SelectedItem, out: &mut Vec<u8>) {
    match *item {
        SelectedItem::Begin { track, time, instructions, name } => {
            write_edge(track, time, instructions, Some(name), out)
        }
        SelectedItem::End { track, time, instructions, .. } => write_edge(track, time, instructions.1, None, out),
        _ => write_rare(session, item, out),
    }
}

fn write_rare(session: &Session, item: &SelectedItem, out: &mut Vec<u8>) {
    match *item {
        SelectedItem::Track(track) => {
            let ((pid, tid), (process_name, thread_name)) = (ids_of(&track), names_of(session, &track));
            let task = || TaskDescriptor { pid: Some(pid), ..Default::default() };
            let process = Some(TaskDescriptor { process_name: Some(process_name), ..task() });
            let thread = Some(TaskDescriptor { tid: Some(tid), thread_name: Some(thread_name), ..task() });
            for (uuid, process, thread) in [(PROCESSES + pid, process, None), (uuid(track.number), None, thread)] {
                let track_descriptor = Some(TrackDescriptor { uuid, process, thread });
                TracePacket { track_descriptor, ..Default::default() }.write(packet::NEEDS_STATE, out);
            }
        }
        SelectedItem::Name(id, function) => {
            let event_name = Some(EventName { iid: Some(id), name: Some(function.name(session).into()) });
            let (file_name, line_number) = function.function(session).source(session).unwrap_or_default();
            let source_location = Some(SourceLocation { iid: id, file_name, line_number });
            let interned_data = Some(InternedData { event_name, source_location });
            TracePacket { interned_data, ..Default::default() }.write(packet::NEEDS_STATE, out);
        }
        SelectedItem::Mark { track, time, mark, .. } => {
            let name = Some(describe(session, mark));
            write_event(
                time,
                TrackEvent { kind: event::INSTANT, track_uuid: uuid(track), name, ..Default::default() },
                out,
            );
        }
        SelectedItem::Begin { .. } | SelectedItem::End { .. } => {}
    }
}

#[inline(never)]
fn write_event(time: u64, event: TrackEvent, out: &mut Vec<u8>) {
    let track_event = Some(event);
    TracePacket { timestamp: Some(time), track_event, ..Default::default() }.write(packet::NEEDS_STATE, out);
}

fn uuid(track: usize) -> u64 {
    track as u64 + 1
}

/// Writes a packet in which every length takes one byte, no key more than two, and no number more than eight.
struct ShortPacket<'a> {
    bytes: &'a mut [u8; ShortPacket::ROOM + 8],
    length: usize,
}

impl ShortPacket<'_> {
    const ROOM: usize = 128;
    const NUMBERS_BELOW: u64 = 1 << 56;

    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        self.bytes[self.length % ShortPacket::ROOM] = byte;
        self.length += 1;
    }

    /// Spreads the value over bytes without a loop, whose end could not be predicted.
    #[inline(always)]
    fn number(&mut self, field: u32, value: u64) {
        if field < 16 {
            self.byte((field << 3) as u8);
        } else {
            self.byte((field << 3) as u8 | 0x80);
            self.byte((field >> 4) as u8);
        }
        let halves = value & 0xfff_ffff | value << 4 & 0x0fff_ffff_0000_0000;
        let quarters = halves & 0x0000_3fff_0000_3fff | halves << 2 & 0x3fff_0000_3fff_0000;
        let sevens = quarters & 0x007f_007f_007f_007f | quarters << 1 & 0x7f00_7f00_7f00_7f00;
        let last = (sevens | 1).ilog2() / 8;
        let word = sevens | 0x8080_8080_8080_8080 & ((1 << (8 * last)) - 1);
        self.bytes[self.length % ShortPacket::ROOM..][..8].copy_from_slice(&word.to_le_bytes());
        self.length += last as usize + 1;
    }

    /// Starts a message that runs to the end of the packet, and returns where its length goes.
    #[inline(always)]
    fn open(&mut self, field: u32) -> usize {
        self.byte((field << 3) as u8 | LENGTH_DELIMITED);
        self.length += 1;
        self.length - 1
    }
}

/// Nearly all packets are these.
#[inline(always)]
fn write_edge(track: usize, time: u64, instructions: u64, name: Option<u64>, out: &mut Vec<u8>) {
    let kind = if name.is_some() { event::SLICE_BEGIN } else { event::SLICE_END };
    // A clock that has run for more than two years, as a wall clock has, gives longer numbers.
    if time >= ShortPacket::NUMBERS_BELOW {
        let (name_iid, source_location_iid, thread_instruction_count_absolute) = (name, name, Some(instructions));
        let track_uuid = uuid(track);
        let event = TrackEvent {
            kind,
            name_iid,
            track_uuid,
            thread_instruction_count_absolute,
            name: None,
            source_location_iid,
        };
        return write_event(time, event, out);
    }
    let start = out.len();
    out.extend_from_slice(&[0; ShortPacket::ROOM + 8]);
    let Some(bytes) = out.last_chunk_mut() else { return };
    let mut short = ShortPacket { bytes, length: 0 };
    let whole = short.open(TRACE_PACKET);
    short.number(packet::SEQUENCE_ID, SEQUENCE);
    short.number(packet::SEQUENCE_FLAGS, packet::NEEDS_STATE);
    short.number(packet::TIMESTAMP, time);
    let inner = short.open(packet::TRACK_EVENT);
    short.number(event::TYPE, kind);
    short.number(event::TRACK_UUID, uuid(track));
    name.into_iter().for_each(|name| short.number(event::NAME_IID, name));
    short.number(event::INSTRUCTIONS, instructions);
    name.into_iter().for_each(|name| short.number(event::SOURCE_LOCATION_IID, name));
    for at in [whole, inner] {
        short.bytes[at % ShortPacket::ROOM] = (short.length - at - 1) as u8;
    }
    let end = start + short.length;
    out.truncate(end);
}

#[cfg(test)]
#[test]
fn short_numbers_are_as_prost_writes_them() {
    for value in (0..56).flat_map(|shift| [1 << shift, (2 << shift) - 1, 0x9e_3779_b97f_4a7c >> shift]).chain([0]) {
        let mut short = ShortPacket { bytes: &mut [0; _], length: 0 };
        short.number(packet::TIMESTAMP, value);
        assert_eq!(
            short.bytes[..short.length],
            TracePacket { timestamp: Some(value), ..TracePacket::default() }.encode_to_vec()
        );
    }
}
