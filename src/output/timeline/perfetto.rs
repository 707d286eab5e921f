//! Perfetto's protobuf format: a `Trace` of `TracePacket`s in one sequence, with interned names.

use prost::encoding::{WireType, encode_key, encode_varint};

use super::select::SelectedItem;
use super::{describe, ids_of, names_of};
use crate::decode::Session;

/// Field numbers, by message, from `perfetto_trace.proto`.
const TRACE_PACKET: u32 = 1;
mod packet {
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const TRACK_DESCRIPTOR: u32 = 60;
    pub const STATE_CLEARED: u64 = 1;
    pub const NEEDS_STATE: u64 = 2;
}
mod event {
    pub const TYPE: u32 = 9;
    pub const NAME_IID: u32 = 10;
    pub const TRACK_UUID: u32 = 11;
    pub const NAME: u32 = 23;
    pub const SLICE_BEGIN: u64 = 1;
    pub const SLICE_END: u64 = 2;
    pub const INSTANT: u64 = 3;
}
mod descriptor {
    pub const UUID: u32 = 1;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const THREAD_NAME: u32 = 5;
    pub const PROCESS_NAME: u32 = 6;
}
mod interned {
    pub const EVENT_NAMES: u32 = 2;
    pub const IID: u32 = 1;
    pub const NAME: u32 = 2;
}

const SEQUENCE: u64 = 1;
/// Processes have UUIDs from here on, and threads below.
const PROCESSES: u64 = 1 << 40;

/// A message that is rare enough to be built on the heap.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn number(mut self, field: u32, value: u64) -> Message {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(value, &mut self.0);
        self
    }

    fn bytes(mut self, field: u32, bytes: &[u8]) -> Message {
        encode_key(field, WireType::LengthDelimited, &mut self.0);
        encode_varint(bytes.len() as u64, &mut self.0);
        self.0.extend(bytes);
        self
    }

    fn write_as_packet(self, flags: u64, out: &mut Vec<u8>) {
        let packet = self.number(packet::SEQUENCE_ID, SEQUENCE).number(packet::SEQUENCE_FLAGS, flags);
        out.extend(Message::default().bytes(TRACE_PACKET, &packet.0).0);
    }
}

pub fn head() -> Vec<u8> {
    let mut head = Vec::new();
    Message::default().write_as_packet(packet::STATE_CLEARED, &mut head);
    head
}

#[inline]
pub fn write(session: &Session, item: &SelectedItem<'_>, out: &mut Vec<u8>) {
    match *item {
        SelectedItem::Begin { track, time, name } => write_edge(track, time, Some(name), out),
        SelectedItem::End { track, time, .. } => write_edge(track, time, None, out),
        _ => write_rare(session, item, out),
    }
}

fn write_rare(session: &Session, item: &SelectedItem<'_>, out: &mut Vec<u8>) {
    let new = Message::default;
    let mut write = |message: Message| message.write_as_packet(packet::NEEDS_STATE, out);
    match *item {
        SelectedItem::Track(track) => {
            let ((pid, tid), (process_name, thread_name)) = (ids_of(&track), names_of(session, &track));
            let process = new().number(descriptor::PID, pid).bytes(descriptor::PROCESS_NAME, process_name.as_bytes());
            let thread = new().number(descriptor::PID, pid).number(descriptor::TID, tid);
            let thread = thread.bytes(descriptor::THREAD_NAME, thread_name.as_bytes());
            let tracks =
                [(PROCESSES + pid, descriptor::PROCESS, process), (uuid(track.number), descriptor::THREAD, thread)];
            for (uuid, field, owner) in tracks {
                write(
                    new().bytes(
                        packet::TRACK_DESCRIPTOR,
                        &new().number(descriptor::UUID, uuid).bytes(field, &owner.0).0,
                    ),
                );
            }
        }
        SelectedItem::Name(id, function) => {
            let name = new().number(interned::IID, id).bytes(interned::NAME, function.name(session).as_bytes());
            write(new().bytes(packet::INTERNED_DATA, &new().bytes(interned::EVENT_NAMES, &name.0).0));
        }
        SelectedItem::Mark { track, time, mark, .. } => {
            let instant = new().number(event::TYPE, event::INSTANT).number(event::TRACK_UUID, uuid(track));
            let instant = instant.bytes(event::NAME, describe(session, mark).as_bytes());
            write(new().number(packet::TIMESTAMP, time).bytes(packet::TRACK_EVENT, &instant.0));
        }
        SelectedItem::Begin { .. } | SelectedItem::End { .. } => {}
    }
}

fn uuid(track: usize) -> u64 {
    track as u64 + 1
}

/// Writes a packet in which every key and every length takes one byte, and no number more than eight.
struct Short<'a> {
    bytes: &'a mut [u8; Short::ROOM + 8],
    length: usize,
}

impl Short<'_> {
    const ROOM: usize = 64;
    const NUMBERS_BELOW: u64 = 1 << 56;

    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        self.bytes[self.length % Short::ROOM] = byte;
        self.length += 1;
    }

    /// Spreads the value over bytes without a loop, whose end could not be predicted.
    #[inline(always)]
    fn number(&mut self, field: u32, value: u64) {
        self.byte((field << 3) as u8);
        let halves = value & 0xfff_ffff | value << 4 & 0x0fff_ffff_0000_0000;
        let quarters = halves & 0x0000_3fff_0000_3fff | halves << 2 & 0x3fff_0000_3fff_0000;
        let sevens = quarters & 0x007f_007f_007f_007f | quarters << 1 & 0x7f00_7f00_7f00_7f00;
        let last = (sevens | 1).ilog2() / 8;
        let word = sevens | 0x8080_8080_8080_8080 & ((1 << (8 * last)) - 1);
        self.bytes[self.length % Short::ROOM..][..8].copy_from_slice(&word.to_le_bytes());
        self.length += last as usize + 1;
    }

    /// Starts a message that runs to the end of the packet, and returns where its length goes.
    #[inline(always)]
    fn open(&mut self, field: u32) -> usize {
        self.byte((field << 3) as u8 | WireType::LengthDelimited as u8);
        self.length += 1;
        self.length - 1
    }
}

/// Nearly all packets are these.
#[inline(always)]
fn write_edge(track: usize, time: u64, name: Option<u64>, out: &mut Vec<u8>) {
    if time >= Short::NUMBERS_BELOW {
        return write_late_edge(track, time, name, out);
    }
    let start = out.len();
    out.extend_from_slice(&[0; Short::ROOM + 8]);
    let Some(bytes) = out.last_chunk_mut() else { return };
    let mut short = Short { bytes, length: 0 };
    let whole = short.open(TRACE_PACKET);
    short.number(packet::SEQUENCE_ID, SEQUENCE);
    short.number(packet::SEQUENCE_FLAGS, packet::NEEDS_STATE);
    short.number(packet::TIMESTAMP, time);
    let inner = short.open(packet::TRACK_EVENT);
    short.number(event::TYPE, if name.is_some() { event::SLICE_BEGIN } else { event::SLICE_END });
    short.number(event::TRACK_UUID, uuid(track));
    if let Some(name) = name {
        short.number(event::NAME_IID, name);
    }
    for at in [whole, inner] {
        short.bytes[at % Short::ROOM] = (short.length - at - 1) as u8;
    }
    let end = start + short.length;
    out.truncate(end);
}

/// For a clock that has run for more than two years, as a wall clock has.
#[inline(never)]
fn write_late_edge(track: usize, time: u64, name: Option<u64>, out: &mut Vec<u8>) {
    let kind = if name.is_some() { event::SLICE_BEGIN } else { event::SLICE_END };
    let edge = Message::default().number(event::TYPE, kind).number(event::TRACK_UUID, uuid(track));
    let edge = name.into_iter().fold(edge, |edge, name| edge.number(event::NAME_IID, name));
    let packet = Message::default().number(packet::TIMESTAMP, time).bytes(packet::TRACK_EVENT, &edge.0);
    packet.write_as_packet(packet::NEEDS_STATE, out);
}

#[cfg(test)]
#[test]
fn short_numbers_are_as_prost_writes_them() {
    for value in (0..56).flat_map(|shift| [1 << shift, (2 << shift) - 1, 0x9e_3779_b97f_4a7c >> shift]).chain([0]) {
        let mut short = Short { bytes: &mut [0; _], length: 0 };
        short.number(packet::TIMESTAMP, value);
        assert_eq!(short.bytes[..short.length], Message::default().number(packet::TIMESTAMP, value).0);
    }
}
