//! Parses ETMv3 packets. Those of data trace are bad.

use unspool_flow::Ticks;

use crate::armv7::{Armv7Packet, Fields, InstructionSet, PacketKind};
use crate::protocol::Parser;
use crate::reader::{Atoms, ParseError, Reader};

/// Reads the packets of ETMv3.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Etm3Parser(pub Fields);

impl AsMut<Fields> for Etm3Parser {
    fn as_mut(&mut self) -> &mut Fields {
        &mut self.0
    }
}

impl Parser for Etm3Parser {
    type Packet = Armv7Packet;

    fn parse(&mut self, reader: &mut Reader<'_>) -> Result<Armv7Packet, ParseError> {
        let header = reader.byte()?;
        if header & 0x81 == 0x80 {
            return if self.0.config.cycle_accurate { timed_atoms(header) } else { Ok(atoms(header)) };
        }
        let cycles = matches!(header, 0x04 | 0x70).then(|| reader.count()).transpose()?;
        let kind = match header {
            0x04 => PacketKind::CycleCount,
            0x08 | 0x70 => self.instruction_sync(reader)?,
            0x7e => PacketKind::ExceptionEntry,
            _ => self.0.common(header, reader)?,
        };
        Ok(Armv7Packet { kind, cycles })
    }

    fn time(packet: &Armv7Packet) -> Option<Ticks> {
        packet.time()
    }
}

impl Etm3Parser {
    fn instruction_sync(&mut self, reader: &mut Reader<'_>) -> Result<PacketKind, ParseError> {
        let (context_id, info, address) = (self.0.context_id(reader)?, reader.byte()?, reader.number(4)?);
        let reason = self.0.restate(info, address);
        if info & 0x10 != 0 {
            (self.0.location.state, self.0.location.address) = (InstructionSet::Jazelle, address);
        }
        // With a load or store in progress, that was its address, and the current one follows.
        if info & 0x80 != 0 {
            self.0.address(reader.byte()?, reader)?;
        }
        Ok(PacketKind::InstructionSync { location: self.0.location, reason, context_id })
    }
}

/// Some Es, and an N if bit 6 is set.
fn run(header: u8, executed: u8) -> Atoms {
    Atoms::new((1 << executed) - 1, executed + (header >> 6 & 1))
}

/// Two atoms, in which a set bit is an N.
fn pair(header: u8) -> Atoms {
    Atoms::new(u32::from(!header >> 3 & 1 | !header >> 1 & 2), 2)
}

fn atoms(header: u8) -> Armv7Packet {
    Armv7Packet {
        kind: PacketKind::Atoms(if header & 2 == 0 { run(header, header >> 2 & 0xf) } else { pair(header) }),
        cycles: None,
    }
}

fn timed_atoms(header: u8) -> Result<Armv7Packet, ParseError> {
    let field = header >> 2 & 7;
    let (atoms, cycles) = match header & 0xa3 {
        // Format 0, which only ETMv3.0 writes, is one idle cycle.
        0x80 => (run(header, field), run(header, field).count.max(1)),
        0x82 if header & 0x10 == 0 => (pair(header), 1),
        0x82 => (Atoms::new(u32::from(!field & 1), 1), 0),
        0xa0 => (Atoms::new(u32::from(header >> 6 & 1), header >> 6 & 1), field + 1),
        _ => return Err(ParseError::Bad),
    };
    Ok(Armv7Packet { kind: PacketKind::Atoms(atoms), cycles: Some(cycles.into()) })
}
