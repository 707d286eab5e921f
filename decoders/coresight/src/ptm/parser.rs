//! Parses PTM packets.

use unspool_flow::Ticks;

use crate::armv7::{Armv7Packet, Fields, PacketKind};
use crate::protocol::Parser;
use crate::reader::{Atoms, ParseError, Reader};

/// Reads the packets of PTM.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PtmParser(pub Fields);

impl AsMut<Fields> for PtmParser {
    fn as_mut(&mut self) -> &mut Fields {
        &mut self.0
    }
}

impl Parser for PtmParser {
    type Packet = Armv7Packet;

    fn parse(&mut self, reader: &mut Reader<'_>) -> Result<Armv7Packet, ParseError> {
        let header = reader.byte()?;
        let kind = match header {
            0x08 => return self.instruction_sync(reader),
            0x72 => {
                if self.0.address(reader.byte()?, reader)?.is_some() {
                    self.0.set_alternative(reader.byte()?);
                }
                PacketKind::WaypointUpdate(self.0.location)
            }
            _ if header & 0x81 != 0x80 => self.0.common(header, reader)?,
            _ if self.0.config.cycle_accurate => {
                let atom = Atoms::new(u32::from(!header >> 1 & 1), 1);
                return Ok(Armv7Packet { kind: PacketKind::Atoms(atom), cycles: Some(cycle_count(header, reader)?) });
            }
            _ => PacketKind::Atoms(atoms(header)),
        };
        let is_timed = matches!(kind, PacketKind::Branch { .. } | PacketKind::Timestamp(_));
        Ok(Armv7Packet { kind, cycles: self.cycles(is_timed, reader)? })
    }

    fn time(packet: &Armv7Packet) -> Option<Ticks> {
        packet.time()
    }
}

impl PtmParser {
    fn cycles(&self, is_timed: bool, reader: &mut Reader<'_>) -> Result<Option<u32>, ParseError> {
        (is_timed && self.0.config.cycle_accurate).then(|| cycle_count(reader.byte()?, reader)).transpose()
    }

    fn instruction_sync(&mut self, reader: &mut Reader<'_>) -> Result<Armv7Packet, ParseError> {
        let (address, info) = (reader.number(4)?, reader.byte()?);
        let reason = self.0.restate(info, address);
        // A periodic one has no cycle count.
        let cycles = self.cycles(info & 0x60 != 0, reader)?;
        let context_id = self.0.context_id(reader)?;
        Ok(Armv7Packet { kind: PacketKind::InstructionSync { location: self.0.location, reason, context_id }, cycles })
    }
}

fn cycle_count(first: u8, reader: &mut Reader<'_>) -> Result<u32, ParseError> {
    let high = if first & 0x40 != 0 { reader.continued(28)?.0 as u32 } else { 0 };
    Ok(high << 4 | u32::from(first >> 2 & 0xf))
}

/// The atoms lie below the highest set bit of the field, the oldest first, and a set bit is an N.
fn atoms(header: u8) -> Atoms {
    let field = header >> 1 & 0x3f;
    let count = field.max(2).ilog2();
    Atoms::new((!u32::from(field)).reverse_bits() >> (u32::BITS - count), count as u8)
}
