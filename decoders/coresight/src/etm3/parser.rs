//! Parses ETMv3 packets. Those of data trace are bad.

use unspool_flow::Ticks;

use crate::armv7::{Fields, Kind, Packet, State};
use crate::protocol::Parser;
use crate::reader::{Atoms, Fault, Reader};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Etm3Parser(pub Fields);

impl AsMut<Fields> for Etm3Parser {
    fn as_mut(&mut self) -> &mut Fields {
        &mut self.0
    }
}

impl Parser for Etm3Parser {
    type Packet = Packet;

    fn parse(&mut self, reader: &mut Reader<'_>) -> Result<Packet, Fault> {
        let header = reader.byte()?;
        if header & 0x81 == 0x80 {
            return if self.0.config.cycle_accurate { timed_atoms(header) } else { Ok(atoms(header)) };
        }
        let cycles = matches!(header, 0x04 | 0x70).then(|| reader.count()).transpose()?;
        let kind = match header {
            0x04 => Kind::CycleCount,
            0x08 | 0x70 => self.instruction_sync(reader)?,
            0x7e => Kind::ExceptionEntry,
            _ => self.0.common(header, reader)?,
        };
        Ok(Packet { kind, cycles })
    }

    fn time(packet: &Packet) -> Option<Ticks> {
        packet.time()
    }
}

impl Etm3Parser {
    fn instruction_sync(&mut self, reader: &mut Reader<'_>) -> Result<Kind, Fault> {
        let (context_id, info, address) = (self.0.context_id(reader)?, reader.byte()?, reader.number(4)?);
        let reason = self.0.restate(info, address);
        if info & 0x10 != 0 {
            (self.0.location.state, self.0.location.address) = (State::Jazelle, address);
        }
        // With a load or store in progress, that was its address, and the current one follows.
        if info & 0x80 != 0 {
            self.0.address(reader.byte()?, reader)?;
        }
        Ok(Kind::InstructionSync { location: self.0.location, reason, context_id })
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

fn atoms(header: u8) -> Packet {
    Packet {
        kind: Kind::Atoms(if header & 2 == 0 { run(header, header >> 2 & 0xf) } else { pair(header) }),
        cycles: None,
    }
}

fn timed_atoms(header: u8) -> Result<Packet, Fault> {
    let field = header >> 2 & 7;
    let (atoms, cycles) = match header & 0xa3 {
        // Format 0, which only ETMv3.0 writes, is one idle cycle.
        0x80 => (run(header, field), run(header, field).count.max(1)),
        0x82 if header & 0x10 == 0 => (pair(header), 1),
        0x82 => (Atoms::new(u32::from(!field & 1), 1), 0),
        0xa0 => (Atoms::new(u32::from(header >> 6 & 1), header >> 6 & 1), field + 1),
        _ => return Err(Fault::Bad),
    };
    Ok(Packet { kind: Kind::Atoms(atoms), cycles: Some(cycles.into()) })
}
