//! Parses ETMv4 and ETE packets.

use unspool_flow::{Address, Ticks};

use super::SYNC_ZEROS;
use super::packet::{Context, Etm4Address, Etm4Packet};
use crate::Security;
use crate::config::{Etm4Config, Profile};
use crate::protocol::Parser;
use crate::reader::{Atoms, ParseError, Reader};

/// Every header from here on is an atom packet of one byte.
pub(super) const FIRST_ATOM: u8 = 0xc0;

/// The header of a timestamp without a count of cycles.
pub(super) const TIMESTAMP: u8 = 0x02;

/// The atoms of each header. Other packets have none.
pub(super) static ATOMS: [Atoms; 256] = {
    let mut table = [Atoms::new(0, 0); 256];
    let mut header = FIRST_ATOM as usize;
    while header < table.len() {
        table[header] = atoms(header as u32);
        header += 1;
    }
    table
};

const fn atoms(header: u32) -> Atoms {
    match header {
        0xf6..=0xf7 => Atoms::new(header & 1, 1),
        0xd8..=0xdb => Atoms::new(header & 3, 2),
        0xf8..=0xff => Atoms::new(header & 7, 3),
        0xdc..=0xdf => Atoms::new([0b1110, 0b0000, 0b1010, 0b0101][header as usize & 3], 4),
        0xd5..=0xd7 => Atoms::new([0b00000, 0b01010, 0b10101][header as usize - 0xd5], 5),
        0xf5 => Atoms::new(0b11110, 5),
        // Format 6: three or more Es, and one more atom of either kind.
        _ => {
            let taken = (header & 0x1f) + 3;
            Atoms::new(((1 << taken) - 1) | (!header >> 5 & 1) << taken, taken as u8 + 1)
        }
    }
}

/// Reads packets, and keeps what addresses and timestamps are compressed against.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Etm4Parser {
    pub(super) config: Etm4Config,
    /// The last three addresses, the newest first.
    history: [Etm4Address; 3],
    /// In AArch32 the upper half of an address is zero, and not that of the one before.
    is_32_bit: bool,
    /// The last timestamp. The next gives only the low bits that have changed.
    pub(super) time: u64,
    cycle_threshold: u32,
}

impl Parser for Etm4Parser {
    type Packet = Etm4Packet;

    fn parse(&mut self, reader: &mut Reader<'_>) -> Result<Etm4Packet, ParseError> {
        let Etm4Config { version, profile, .. } = self.config;
        let is_ete = self.config.is_ete();
        let header = reader.byte()?;
        Ok(match header {
            0x00 => extension(reader)?,
            0x01 => self.trace_info(reader)?,
            TIMESTAMP | 0x03 => self.timestamp(header, reader)?,
            0x04 => Etm4Packet::TraceOn,
            0x05 if profile == Profile::MicrocontrollerV8 => Etm4Packet::FunctionReturn,
            0x06 => self.exception(reader)?,
            0x07 if !is_ete => Etm4Packet::ExceptionReturn,
            0x09 if version >= 0x53 => {
                Etm4Packet::Instrumentation { level: reader.byte()? & 3, value: u64::from_le_bytes(reader.array()?) }
            }
            0x0a if is_ete => Etm4Packet::TransactionStart,
            0x0b if is_ete => Etm4Packet::TransactionCommit,
            0x0c..=0x1f => self.cycle_count(header, reader)?,
            0x2d => Etm4Packet::Commit(reader.count()?),
            0x2e..=0x3f => cancel(header, reader)?,
            0x70 if version >= 0x43 => Etm4Packet::Ignore,
            0x71..=0x7f => Etm4Packet::Event(header & 0xf),
            0x80 => Etm4Packet::Context(None),
            0x81 => Etm4Packet::Context(Some(self.context(reader)?)),
            0x82 | 0x83 | 0x85 | 0x86 => {
                // The address is that of the header without a context, which lies 0x18 further on.
                let location = self.address(header + 0x18, reader)?;
                Etm4Packet::Address(location, Some(self.context(reader)?))
            }
            0x88 if version >= 0x46 => Etm4Packet::TimestampMarker,
            0x90..=0x9f => Etm4Packet::Address(self.address(header, reader)?, None),
            0xa0..=0xaf if self.config.q_elements => self.q(header, reader)?,
            0xb0..=0xb9 if is_ete => {
                let like = [0x90, 0x91, 0x92, 0, 0x95, 0x96, 0x9a, 0x9b, 0x9d, 0x9e][usize::from(header & 0xf)];
                Etm4Packet::SourceAddress(self.address(like, reader)?)
            }
            FIRST_ATOM.. => Etm4Packet::Atoms(ATOMS[usize::from(header)]),
            _ => return Err(ParseError::Bad),
        })
    }

    fn time(packet: &Etm4Packet) -> Option<Ticks> {
        if let Etm4Packet::Timestamp { time, .. } = *packet { Some(time) } else { None }
    }
}

fn extension(reader: &mut Reader<'_>) -> Result<Etm4Packet, ParseError> {
    match reader.byte()? {
        0x00 => reader.finish_sync(SYNC_ZEROS - 2).map(|()| Etm4Packet::Sync),
        0x03 => Ok(Etm4Packet::Discard),
        0x05 => Ok(Etm4Packet::Overflow),
        _ => Err(ParseError::Bad),
    }
}

/// The Mispredict packet and the three formats of Cancel.
fn cancel(header: u8, reader: &mut Reader<'_>) -> Result<Etm4Packet, ParseError> {
    const ADDED: [Atoms; 4] = [Atoms::new(0, 0), Atoms::new(1, 1), Atoms::new(3, 2), Atoms::new(0, 1)];
    let (added, count, mispredict) = match header {
        0x2e | 0x2f => (0, reader.count()?, header & 1 != 0),
        0x30..=0x37 => (header & 3, u32::from(header >> 2 & 1), true),
        _ => (header & 1, u32::from(header >> 1 & 3) + 2, true),
    };
    Ok(Etm4Packet::Cancel { atoms: ADDED[usize::from(added)], count, mispredict })
}

impl Etm4Parser {
    pub fn new(config: Etm4Config) -> Etm4Parser {
        Etm4Parser { config, history: Default::default(), is_32_bit: false, time: 0, cycle_threshold: 0 }
    }

    /// The payload of the Address packet that has this header.
    #[inline(always)]
    pub(super) fn address(&mut self, header: u8, reader: &mut Reader<'_>) -> Result<Etm4Address, ParseError> {
        let thumb = matches!(header, 0x96 | 0x9b | 0x9e);
        // The bits that alignment makes zero are left out, and the first byte has seven; in A64 and A32 the second too.
        let unpack = |raw: u64| match thumb {
            true => raw & !0xff | (raw & 0x7f) << 1,
            false => raw & !0xffff | (raw & 0x7f00) << 1 | (raw & 0x7f) << 2,
        };
        let last = self.history[0].address.0;
        let address = match header {
            0x90..=0x92 => return Ok(self.remember(self.history[usize::from(header & 3)])),
            0x95 | 0x96 => {
                let (first, shift) = (reader.byte()?, 2 - u32::from(thumb));
                let (low, bits) = if first < 0x80 { (0, 7) } else { (u64::from(reader.byte()?) << 7, 15) };
                (last >> (bits + shift) << bits | low | u64::from(first & 0x7f)) << shift
            }
            0x9a | 0x9b => {
                let high = if self.is_32_bit { 0 } else { last >> 32 << 32 };
                high | unpack(u32::from_le_bytes(reader.array()?).into())
            }
            0x9d | 0x9e => unpack(u64::from_le_bytes(reader.array()?)),
            _ => return Err(ParseError::Bad),
        };
        Ok(self.remember(Etm4Address { address: Address(address), thumb }))
    }

    #[inline(always)]
    fn remember(&mut self, location: Etm4Address) -> Etm4Address {
        self.history = [location, self.history[0], self.history[1]];
        location
    }

    fn context(&mut self, reader: &mut Reader<'_>) -> Result<Context, ParseError> {
        let info = reader.byte()?;
        let mut field = |bit: u8, bytes: u8| (info & bit != 0 && bytes != 0).then(|| reader.number(bytes)).transpose();
        let (vmid, id) = (field(0x40, self.config.vmid_bytes)?, field(0x80, self.config.context_id_bytes)?);
        let security = match (info & 0x08 != 0, info & 0x20 != 0) {
            (false, true) => Security::NonSecure,
            (false, false) => Security::Secure,
            (true, true) => Security::Realm,
            (true, false) => Security::Root,
        };
        self.is_32_bit = info & 0x10 == 0;
        Ok(Context { level: info & 3, security, is_64_bit: !self.is_32_bit, vmid, id })
    }

    fn trace_info(&mut self, reader: &mut Reader<'_>) -> Result<Etm4Packet, ParseError> {
        let present = reader.count()?;
        let mut sections = [0; 5];
        for (_, section) in sections.iter_mut().enumerate().filter(|(index, _)| present >> index & 1 != 0) {
            *section = reader.count()?;
        }
        let [info, _key, speculation, cycle_threshold, _window] = sections;
        *self = Etm4Parser { cycle_threshold, ..Etm4Parser::new(self.config) };
        Ok(Etm4Packet::TraceInfo { speculation, cycle_threshold, in_transaction: info & 0x40 != 0 })
    }

    fn timestamp(&mut self, header: u8, reader: &mut Reader<'_>) -> Result<Etm4Packet, ParseError> {
        let (bits, given) = reader.continued(64)?;
        let cycles = (header & 1 != 0).then(|| reader.count()).transpose()?;
        self.time = self.time & !given | bits;
        Ok(Etm4Packet::Timestamp { time: Ticks(self.time), cycles })
    }

    fn exception(&mut self, reader: &mut Reader<'_>) -> Result<Etm4Packet, ParseError> {
        const RESET: u16 = 0;
        const TRANSACTION_FAILURE: u16 = 0x18;
        let info = reader.byte()?;
        let mut number = u16::from(info >> 1 & 0x1f);
        if self.config.is_ete() && matches!(number, RESET | TRANSACTION_FAILURE) {
            // One byte stands for an address that is unknown.
            reader.byte()?;
            self.remember(Etm4Address::default());
            return Ok(if number == RESET { Etm4Packet::Reset } else { Etm4Packet::TransactionFailure });
        }
        if info & 0x80 != 0 {
            number |= u16::from(reader.byte()? & 0x1f) << 5;
        }
        Ok(Etm4Packet::Exception { number, at_target: info & 0x41 == 0x40 })
    }

    fn cycle_count(&mut self, header: u8, reader: &mut Reader<'_>) -> Result<Etm4Packet, ParseError> {
        let commits = self.config.cycle_counts_commit;
        let (cycles, count) = match header {
            0x0c | 0x0d => {
                let byte = u32::from(reader.byte()?);
                let count = (byte >> 4) + if header & 1 == 0 { 1 } else { self.config.max_speculation };
                (Some(byte & 0xf), if header & 1 == 0 { count } else { count.saturating_sub(15) })
            }
            0x0e | 0x0f => {
                let count = if commits { reader.count()? } else { 0 };
                ((header & 1 == 0).then(|| reader.count()).transpose()?, count)
            }
            _ => (Some(u32::from(header & 3)), u32::from(header >> 2 & 3) + 1),
        };
        let cycles = cycles.map(|cycles| cycles.saturating_add(self.cycle_threshold));
        Ok(Etm4Packet::CycleCount { cycles, commits: if commits { count } else { 0 } })
    }

    fn q(&mut self, header: u8, reader: &mut Reader<'_>) -> Result<Etm4Packet, ParseError> {
        let location = match header {
            0xaf => return Ok(Etm4Packet::Q { count: None, location: None }),
            0xac => None,
            0xad | 0xae => return Err(ParseError::Bad),
            _ => Some(self.address(header - 0x10, reader)?),
        };
        Ok(Etm4Packet::Q { count: Some(reader.count()?), location })
    }
}
