//! Picks out of some trace what it says of time and threads, without any code.

use unspool_flow::Ticks;

use crate::armv7::{self, Fields};
use crate::config::{Config, ThreadField, Unit};
use crate::etm3::Etm3Parser;
use crate::etm4::{self, Etm4Parser};
use crate::protocol::Parser;
use crate::ptm::PtmParser;
use crate::reader::{ParseError, Reader, find_sync};

/// A packet that places the flow around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Landmark {
    /// An A-sync.
    Sync,
    /// Tracing starts, or goes on after a pause.
    TraceOn,
    /// Instructions ran. Of several in a row, only the first is listed.
    Flow,
    /// An exception is taken.
    Exception,
    /// This thread runs from here on.
    Thread(u32),
    /// The clock reads this.
    Time(Ticks),
}

/// The landmarks in `trace`, which one trace unit wrote, each with the index of its packet. What precedes the first
/// A-sync is skipped, and so is all from a bad packet to the next.
pub fn landmarks<'a>(config: Config, trace: &'a [u8]) -> Box<dyn Iterator<Item = (usize, Landmark)> + 'a> {
    let zeros = config.sync_zeros();
    match config.0 {
        Unit::Etm4(it) => Box::new(scan(Etm4Parser::new(it), trace, zeros, move |packet| of_etm4(packet, it.thread))),
        Unit::Etm3(it) => Box::new(scan(Etm3Parser(Fields::new(it)), trace, zeros, of_armv7)),
        Unit::Ptm(it) => Box::new(scan(PtmParser(Fields::new(it)), trace, zeros, of_armv7)),
    }
}

/// A packet has up to two.
type Landmarks = [Option<Landmark>; 2];

fn of_etm4(packet: etm4::Etm4Packet, field: ThreadField) -> Landmarks {
    let landmark = match packet {
        etm4::Etm4Packet::Sync => Some(Landmark::Sync),
        etm4::Etm4Packet::TraceOn => Some(Landmark::TraceOn),
        etm4::Etm4Packet::Atoms(_) | etm4::Etm4Packet::SourceAddress(_) | etm4::Etm4Packet::Q { .. } => {
            Some(Landmark::Flow)
        }
        etm4::Etm4Packet::Exception { .. } => Some(Landmark::Exception),
        etm4::Etm4Packet::Timestamp { time, .. } => Some(Landmark::Time(time)),
        etm4::Etm4Packet::Context(Some(context)) | etm4::Etm4Packet::Address(_, Some(context)) => {
            if field == ThreadField::Vmid { context.vmid } else { context.id }.map(Landmark::Thread)
        }
        _ => None,
    };
    [landmark, None]
}

fn of_armv7(packet: armv7::Armv7Packet) -> Landmarks {
    match packet.kind {
        armv7::PacketKind::Sync => [Some(Landmark::Sync), None],
        armv7::PacketKind::InstructionSync { reason, context_id, .. } => {
            [(reason != armv7::SyncReason::Periodic).then_some(Landmark::TraceOn), context_id.map(Landmark::Thread)]
        }
        armv7::PacketKind::Branch { exception: Some(_), .. } => [Some(Landmark::Exception), None],
        armv7::PacketKind::Atoms(_) | armv7::PacketKind::Branch { .. } | armv7::PacketKind::WaypointUpdate(_) => {
            [Some(Landmark::Flow), None]
        }
        armv7::PacketKind::ContextId(id) => [Some(Landmark::Thread(id)), None],
        armv7::PacketKind::Timestamp(time) => [Some(Landmark::Time(time)), None],
        _ => [None; 2],
    }
}

fn scan<P: Parser>(
    mut parser: P,
    bytes: &[u8],
    zeros: usize,
    pick: impl Fn(P::Packet) -> Landmarks,
) -> impl Iterator<Item = (usize, Landmark)> {
    let next_sync = move |from: usize| find_sync(&bytes[from..], zeros).map_or(bytes.len(), |found| from + found);
    let mut reader = Reader { bytes, at: next_sync(0) };
    let mut is_flowing = false;
    let next = move || loop {
        let at = reader.peek().map(|_| reader.at)?;
        match parser.parse(&mut reader).map(&pick) {
            Ok([None, None]) => {}
            Ok([Some(Landmark::Flow), None]) if is_flowing => {}
            Ok(found) => {
                is_flowing = found[0] == Some(Landmark::Flow);
                return Some(found.map(|landmark| Some((at, landmark?))));
            }
            Err(ParseError::Cut) => reader.at = bytes.len(),
            Err(ParseError::Bad) => reader.at = next_sync(at + 1),
        }
    };
    std::iter::from_fn(next).flatten().flatten()
}
