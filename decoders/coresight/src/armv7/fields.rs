//! Parses the packets and fields that are the same in ETMv3 and PTM.

use unspool_flow::Ticks;

use super::SYNC_ZEROS;
use super::packet::{Armv7Address, InstructionSet, PacketKind, SyncReason};
use crate::config::Armv7Config;
use crate::reader::{ParseError, Reader};

/// What packets are compressed against.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fields {
    pub config: Armv7Config,
    pub location: Armv7Address,
    /// As traced, which may be in Gray code.
    time: u64,
}

impl Fields {
    pub fn new(config: Armv7Config) -> Fields {
        Fields { config, location: Armv7Address::default(), time: 0 }
    }

    /// The packets that are the same in both protocols, apart from a cycle count after them.
    pub fn common(&mut self, header: u8, reader: &mut Reader<'_>) -> Result<PacketKind, ParseError> {
        Ok(match header {
            0x00 => reader.finish_sync(SYNC_ZEROS - 1).map(|()| PacketKind::Sync)?,
            0x0c => PacketKind::Trigger,
            0x3c => PacketKind::Vmid(reader.byte()?),
            0x42 | 0x46 => PacketKind::Timestamp(self.timestamp(reader)?),
            0x66 => PacketKind::Ignore,
            0x6e => PacketKind::ContextId(reader.number(self.config.context_id_bytes)?),
            0x76 => PacketKind::ExceptionReturn,
            _ if header & 1 != 0 => self.branch(header, reader)?,
            _ => return Err(ParseError::Bad),
        })
    }

    pub fn context_id(&self, reader: &mut Reader<'_>) -> Result<Option<u32>, ParseError> {
        (self.config.context_id_bytes != 0).then(|| reader.number(self.config.context_id_bytes)).transpose()
    }

    /// Takes the information byte and the address of an I-sync.
    pub fn restate(&mut self, info: u8, address: u32) -> SyncReason {
        let state = match (address & 1 != 0, info & 4 != 0) {
            (false, _) => InstructionSet::A32,
            (true, false) => InstructionSet::T32,
            (true, true) => InstructionSet::ThumbEE,
        };
        self.location =
            Armv7Address { address: address & !1, state, non_secure: info & 8 != 0, hypervisor: info & 2 != 0 };
        [SyncReason::Periodic, SyncReason::TraceOn, SyncReason::Overflow, SyncReason::DebugExit]
            [usize::from(info >> 5 & 3)]
    }

    /// Takes an address of up to five bytes. Returns its last byte, if that says that more follows.
    pub fn address(&mut self, first: u8, reader: &mut Reader<'_>) -> Result<Option<u8>, ParseError> {
        let (mut value, mut bits, mut byte, mut more) = (u64::from(first >> 1 & 0x3f), 6, first, false);
        while byte & 0x80 != 0 && bits < 27 {
            byte = reader.byte()?;
            let width = if byte & 0x80 == 0 && self.config.alternative_branches { 6 } else { 7 };
            more = width == 6 && byte & 0x40 != 0;
            value |= u64::from(byte & ((1 << width) - 1)) << bits;
            bits += width;
        }
        if byte & 0x80 != 0 {
            byte = reader.byte()?;
            self.location.state = match byte & 0xb8 {
                0x08 | 0x80.. => InstructionSet::A32,
                0x10 | 0x18 => InstructionSet::T32,
                0x20.. => InstructionSet::Jazelle,
                _ => return Err(ParseError::Bad),
            };
            // The bits that name the state end up above the 32 of the address.
            (value, bits, more) = (value | u64::from(byte) << bits, 32, byte & 0xc0 != 0);
        }
        let shift = match self.location.state {
            InstructionSet::A32 => 2,
            InstructionSet::T32 | InstructionSet::ThumbEE => 1,
            InstructionSet::Jazelle => 0,
        };
        self.location.address = ((u64::from(self.location.address) >> (bits + shift) << bits | value) << shift) as u32;
        Ok(more.then_some(byte))
    }

    /// Takes the bit that tells ThumbEE from T32.
    pub fn set_alternative(&mut self, info: u8) {
        if matches!(self.location.state, InstructionSet::T32 | InstructionSet::ThumbEE) {
            self.location.state = if info & 0x40 != 0 { InstructionSet::ThumbEE } else { InstructionSet::T32 };
        }
    }

    fn branch(&mut self, header: u8, reader: &mut Reader<'_>) -> Result<PacketKind, ParseError> {
        let (number, cancels) = match self.address(header, reader)? {
            None => (0, false),
            // The form of ETMv3.0, in the last byte of the address. Its first value stands for any of several.
            Some(old @ 0x80..) => ([13, 14, 13, 13, 5, 15, 4, 1][usize::from(old >> 3 & 7)], old & 0x40 != 0),
            Some(_) => self.exception(reader)?,
        };
        Ok(PacketKind::Branch { location: self.location, exception: (number != 0).then_some(number), cancels })
    }

    fn exception(&mut self, reader: &mut Reader<'_>) -> Result<(u16, bool), ParseError> {
        let info = reader.byte()?;
        let (mut number, mut byte) = (u16::from(info >> 1 & 0xf), info);
        (self.location.non_secure, self.location.hypervisor) = (info & 1 != 0, false);
        self.set_alternative(info);
        // A byte with more of the number, and one that says where an M-profile instruction resumes.
        for _ in 0..2 {
            if byte & 0x80 != 0 {
                byte = reader.byte()?;
                if byte & 0x40 == 0 {
                    number |= u16::from(byte & 0x1f) << 4;
                    self.location.hypervisor = byte & 0x20 != 0;
                }
            }
        }
        Ok((number, info & 0x20 != 0))
    }

    fn timestamp(&mut self, reader: &mut Reader<'_>) -> Result<Ticks, ParseError> {
        let (bits, given) = reader.continued(if self.config.wide_timestamps { 64 } else { 48 })?;
        self.time = self.time & !given | bits;
        let from_gray = |code: u64| [1, 2, 4, 8, 16, 32].iter().fold(code, |value, shift| value ^ value >> shift);
        Ok(Ticks(if self.config.gray_timestamps { from_gray(self.time) } else { self.time }))
    }

    /// Compresses against the next timestamp, which leaves that as it is. Then nothing before a sync matters.
    pub fn anticipate(&mut self, time: Ticks) {
        self.time = if self.config.gray_timestamps { time.0 ^ time.0 >> 1 } else { time.0 };
    }
}
