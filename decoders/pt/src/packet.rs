//! Parses packets, as the SDM's section "Packet Definitions" lays them out. Their meaning is left to the decoder.

use std::hint::select_unpredictable;

use unspool_flow::{Address, Isa};

use crate::Errata;

pub(crate) const PSB: [u8; 16] = *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
/// The header of an MTC.
pub(crate) const MTC: u8 = 0x59;

/// The payload of a TIP, TIP.PGE, TIP.PGD or FUP: an address, less what it shares with the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ip {
    /// The header's IPBytes field.
    form: u8,
    pub(crate) payload: u64,
}

impl Ip {
    /// Payload bytes for each form; forms 5 and 7 are reserved.
    const SIZES: [u8; 8] = [0, 2, 4, 6, 6, 0, 8, 0];
    const MASKS: [u64; 8] = [0, 0xffff, 0xffff_ffff, (1 << 48) - 1, (1 << 48) - 1, 0, u64::MAX, 0];

    /// From a header and the eight bytes after it. Also returns the packet's size.
    #[inline]
    pub(crate) fn read(header: u8, after: u64) -> (Ip, usize) {
        let form = header >> 5;
        (Ip { form, payload: after & Self::MASKS[usize::from(form)] }, 1 + usize::from(Self::SIZES[usize::from(form)]))
    }

    #[inline]
    pub(crate) fn has_address(self) -> bool {
        0b0101_1110 >> self.form & 1 != 0
    }

    /// The size of the TIP with this header, if it [has an address](Self::has_address). Zero for any other packet.
    #[inline]
    pub(crate) fn tip_size(header: u8) -> usize {
        static TIP_SIZES: [u8; 256] = {
            let (mut sizes, mut form) = ([0; 256], 0);
            while form < 8 {
                sizes[form << 5 | 0x0d] = Ip::SIZES[form] + (Ip::SIZES[form] != 0) as u8;
                form += 1;
            }
            sizes
        };
        TIP_SIZES[usize::from(header)].into()
    }

    /// Whether it can be expanded without the address before.
    pub(crate) fn is_whole(self) -> bool {
        matches!(self.form, 3 | 6)
    }

    #[inline]
    pub(crate) fn expand(self, last: Address) -> Address {
        let sign = ((self.payload << 16) as i64 >> 16) as u64;
        let upper = std::hint::select_unpredictable(self.form == 3, sign, last.0);
        Address(upper & !Self::MASKS[usize::from(self.form)] | self.payload)
    }
}

/// One packet. Variants and fields have the SDM's names; `ip` says that a FUP follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Packet {
    Pad,
    Tnt {
        bits: u64,
        count: u8,
    },
    Tip(Ip),
    TipPge(Ip),
    TipPgd(Ip),
    Fup(Ip),
    ModeExec {
        isa: Isa,
        interrupts: bool,
    },
    ModeTsx {
        in_tx: bool,
        abort: bool,
    },
    Pip {
        cr3: u64,
        non_root: bool,
    },
    Vmcs(u64),
    Tsc(u64),
    Tma {
        ctc: u16,
        fast_counter: u16,
    },
    /// A TMA that erratum SKZ84 has spoilt.
    CorruptTma,
    Mtc(u8),
    Cyc(u64),
    Cbr(u8),
    Psb,
    PsbEnd,
    Ovf,
    TraceStop,
    Mnt(u64),
    Ptw {
        payload: u64,
        ip: bool,
    },
    Exstop {
        ip: bool,
    },
    Mwait(u64),
    Pwre(u16),
    Pwrx(u64),
    Bbp {
        kind: u8,
        four_bytes: bool,
    },
    Bip {
        id: u8,
        value: u64,
    },
    Bep {
        ip: bool,
    },
    Cfe {
        kind: u8,
        vector: u8,
        ip: bool,
    },
    Evd {
        kind: u8,
        payload: u64,
    },
    Trig {
        triggers: u8,
        count: Option<u16>,
        ip: bool,
    },
}

/// Why some bytes are no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParseError {
    /// They stop in the middle of one.
    CutShort,
    /// No packet starts so.
    Invalid,
}

/// A packet and its size.
type Parsed = Result<(Packet, usize), ParseError>;

/// The packets of a stretch of trace. After an error it goes on with the next byte.
#[derive(Clone, Copy, Debug)]
pub struct Packets<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) at: usize,
    /// The size of BIP payloads inside a block of items, where their headers replace some TNTs; zero outside.
    pub(crate) item_size: u8,
    errata: Errata,
}

impl<'a> Packets<'a> {
    /// `bytes` must start with a packet.
    pub fn new(bytes: &'a [u8], errata: Errata) -> Packets<'a> {
        Packets { bytes, at: 0, item_size: 0, errata }
    }

    /// The index of the next packet's first byte.
    pub fn offset(&self) -> usize {
        self.at
    }

    /// The packets ahead, without padding, up to the first error.
    pub(crate) fn ahead(&self) -> impl Iterator<Item = Packet> + use<'a> {
        self.map_while(Result::ok).filter(|packet| *packet != Packet::Pad)
    }

    /// Passes the short TNTs, TIPs and short CYCs ahead without branching on which each is, since that cannot be
    /// predicted. Returns the cycles and, if there was any packet, whether the last was a CYC.
    pub(crate) fn pass_common(&mut self, most: usize) -> (u64, Option<bool>) {
        /// By header; zero for all other packets.
        const SIZES: [u8; 256] = {
            let (mut sizes, mut header) = ([0; 256], 3);
            while header < 256 {
                sizes[header] = match header {
                    _ if header & 1 == 0 => 1,
                    _ if header & 3 == 3 => 1 + (header >> 2 & 1) as u8,
                    _ if header & 0x1f == 0x0d => [1, 3, 5, 7, 7, 0, 9, 0][header >> 5],
                    _ => 0,
                };
                header += 1;
            }
            sizes
        };
        let (start, mut cycles, mut was_cyc) = (self.at, 0, false);
        let reach = if self.item_size == 0 { self.bytes.len().min(start.saturating_add(most)) } else { start };
        while let Some(&[header, second, ..]) = self.bytes[..reach].get(self.at..).and_then(<[u8]>::first_chunk::<9>) {
            let (size, is_cyc, is_long) = (SIZES[usize::from(header)], header & 3 == 3, header & 7 == 7);
            if (size == 0) | is_long & ((second & 1 != 0) | (second == 2)) {
                break;
            }
            let count = u64::from(header >> 3) | select_unpredictable(is_long, u64::from(second >> 1) << 5, 0);
            cycles += select_unpredictable(is_cyc, count, 0);
            (self.at, was_cyc) = (self.at + usize::from(size), is_cyc);
        }
        (cycles, (self.at != start).then_some(was_cyc))
    }

    /// `size` bytes, from `from` bytes into the packet, as a little-endian number.
    #[inline]
    fn field(&self, from: usize, size: usize) -> Result<u64, ParseError> {
        let mut word = [0; 8];
        word[..size]
            .copy_from_slice(self.bytes.get(self.at + from..self.at + from + size).ok_or(ParseError::CutShort)?);
        Ok(u64::from_le_bytes(word))
    }

    #[inline]
    fn byte(&self, index: usize) -> Result<u8, ParseError> {
        self.bytes.get(self.at + index).copied().ok_or(ParseError::CutShort)
    }

    #[inline(always)]
    fn parse(&mut self, header: u8) -> Parsed {
        match header {
            0x00 => Ok((Packet::Pad, 1)),
            0x02 => self.extended(),
            _ if header & 7 == 4 && self.item_size != 0 => self.item(header),
            _ if header & 1 == 0 => Ok((tnt(u64::from(header >> 1)), 1)),
            _ if header & 3 == 3 => self.cyc(header),
            MTC => Ok((Packet::Mtc(self.byte(1)?), 2)),
            0x19 => Ok((Packet::Tsc(self.field(1, 7)?), 8)),
            0x99 => self.mode(),
            0xd9 => self.trig(),
            _ => self.with_ip(header),
        }
    }

    #[inline]
    fn with_ip(&self, header: u8) -> Parsed {
        let kind = match header & 0x1f {
            _ if matches!(header >> 5, 5 | 7) => return Err(ParseError::Invalid),
            0x0d => Packet::Tip,
            0x11 => Packet::TipPge,
            0x01 => Packet::TipPgd,
            0x1d => Packet::Fup,
            _ => return Err(ParseError::Invalid),
        };
        let after = self.field(1, 8).or_else(|_| self.field(1, Ip::read(header, 0).1 - 1))?;
        let (ip, size) = Ip::read(header, after);
        Ok((kind(ip), size))
    }

    #[inline]
    fn cyc(&self, header: u8) -> Parsed {
        let (mut count, mut size, mut more) = (u64::from(header >> 3), 1, header & 4 != 0);
        if more && self.errata.skd007 && self.field(1, 2) == Ok(0xf302) {
            return Ok((Packet::Ovf, 3));
        }
        while more {
            if size > 9 {
                return Err(ParseError::Invalid);
            }
            let byte = self.byte(size)?;
            count |= u64::from(byte >> 1) << (7 * size - 2);
            (size, more) = (size + 1, byte & 1 != 0);
        }
        Ok((Packet::Cyc(count), size))
    }

    fn mode(&self) -> Parsed {
        let leaf = self.byte(1)?;
        let exec = |isa| Packet::ModeExec { isa, interrupts: leaf & 4 != 0 };
        let packet = match (leaf >> 5, leaf & 3) {
            (0, 0) => exec(Isa::X86_16),
            (0, 1) => exec(Isa::X86_64),
            (0, 2) => exec(Isa::X86_32),
            (1, state @ 0..=2) => Packet::ModeTsx { in_tx: state == 1, abort: state == 2 },
            _ => return Err(ParseError::Invalid),
        };
        Ok((packet, 2))
    }

    fn trig(&self) -> Parsed {
        let (flags, triggers) = (self.byte(1)?, self.byte(2)?);
        let count = if flags & 0x40 != 0 { Some(self.field(3, 2)? as u16) } else { None };
        Ok((Packet::Trig { triggers, count, ip: flags & 0x80 != 0 }, if count.is_some() { 5 } else { 3 }))
    }

    fn item(&self, header: u8) -> Parsed {
        let size = usize::from(self.item_size);
        Ok((Packet::Bip { id: header >> 3, value: self.field(1, size)? }, 1 + size))
    }

    #[inline(never)]
    fn extended(&mut self) -> Parsed {
        let opcode = self.byte(1)?;
        let ip = opcode & 0x80 != 0;
        let (packet, size) = match opcode {
            0x82 => return self.psb(),
            0x23 => (Packet::PsbEnd, 2),
            0xa3 => (tnt(self.field(2, 6)?), 8),
            0x43 => (Packet::Pip { cr3: self.field(2, 6)? >> 1 << 5, non_root: self.byte(2)? & 1 != 0 }, 8),
            0xc8 => (Packet::Vmcs(self.field(2, 5)? << 12), 7),
            0x03 => (Packet::Cbr(self.field(2, 2)? as u8), 4),
            0x73 => return self.tma(),
            0xf3 => (Packet::Ovf, 2),
            0x83 => (Packet::TraceStop, 2),
            0xc3 if self.byte(2)? == 0x88 => (Packet::Mnt(self.field(3, 8)?), 11),
            0x12 | 0x92 => (Packet::Ptw { payload: self.field(2, 4)?, ip }, 6),
            0x32 | 0xb2 => (Packet::Ptw { payload: self.field(2, 8)?, ip }, 10),
            0x62 | 0xe2 => (Packet::Exstop { ip }, 2),
            0xc2 => (Packet::Mwait(self.field(2, 8)?), 10),
            0x22 => (Packet::Pwre(self.field(2, 2)? as u16), 4),
            0xa2 => (Packet::Pwrx(self.field(2, 5)?), 7),
            0x63 => (Packet::Bbp { kind: self.byte(2)? & 0x1f, four_bytes: self.byte(2)? & 0x80 != 0 }, 3),
            0x33 | 0xb3 => (Packet::Bep { ip }, 2),
            0x13 => (Packet::Cfe { kind: self.byte(2)? & 0x1f, vector: self.byte(3)?, ip: self.byte(2)? >= 0x80 }, 4),
            0x53 => (Packet::Evd { kind: self.byte(2)? & 0x3f, payload: self.field(3, 8)? }, 11),
            _ => return Err(ParseError::Invalid),
        };
        match packet {
            Packet::Bbp { four_bytes, .. } => self.item_size = if four_bytes { 4 } else { 8 },
            Packet::Bep { .. } | Packet::Ovf => self.item_size = 0,
            _ => {}
        }
        Ok((packet, size))
    }

    fn psb(&mut self) -> Parsed {
        let rest = &self.bytes[self.at..];
        if !rest.starts_with(&PSB) {
            return Err(if PSB.starts_with(rest) { ParseError::CutShort } else { ParseError::Invalid });
        }
        self.item_size = 0;
        Ok((Packet::Psb, PSB.len()))
    }

    fn tma(&self) -> Parsed {
        const RESERVED: u64 = 0xfe_00ff_0000;
        let fields = self.field(2, 5)?;
        if self.errata.skz84 && fields & RESERVED != 0 {
            return self.byte(7).map(|_| (Packet::CorruptTma, 8));
        }
        Ok((Packet::Tma { ctc: fields as u16, fast_counter: (fields >> 24) as u16 & 0x1ff }, 7))
    }
}

/// `payload` has a 1 above its oldest bit.
#[inline]
fn tnt(payload: u64) -> Packet {
    let count = payload.checked_ilog2().unwrap_or(0);
    Packet::Tnt { bits: payload & !(1 << count), count: count as u8 }
}

impl Iterator for Packets<'_> {
    type Item = Result<Packet, ParseError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let parsed = self.parse(*self.bytes.get(self.at)?);
        self.at += parsed.map_or(1, |(_, size)| size);
        Some(parsed.map(|(packet, _)| packet))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(bytes: &[u8], packet: Packet) {
        assert_eq!(Packets::new(bytes, Errata::default()).collect::<Vec<_>>(), [Ok(packet)]);
        if let [cut @ .., _, _] | [cut @ .., _] = bytes
            && !cut.is_empty()
        {
            assert_eq!(Packets::new(cut, Errata::default()).next(), Some(Err(ParseError::CutShort)));
        }
    }

    #[test]
    fn flow_packets() {
        check(&[0], Packet::Pad);
        check(&[0b0001_0100], Packet::Tnt { bits: 0b010, count: 3 });
        check(&[2, 0xa3, 1, 0, 0, 0, 0, 0x80], Packet::Tnt { bits: 1, count: 47 });
        check(&[0x01], Packet::TipPgd(Ip { form: 0, payload: 0 }));
        check(&[0x2d, 0x34, 0x12], Packet::Tip(Ip { form: 1, payload: 0x1234 }));
        check(&[0x51, 1, 2, 3, 4], Packet::TipPge(Ip { form: 2, payload: 0x0403_0201 }));
        check(&[0xdd, 1, 0, 0, 0, 0, 0, 0, 0xff], Packet::Fup(Ip { form: 6, payload: 0xff << 56 | 1 }));
        check(&[0x99, 0x06], Packet::ModeExec { isa: Isa::X86_32, interrupts: true });
        check(&[0x99, 0x22], Packet::ModeTsx { in_tx: false, abort: true });
        check(&[2, 0x43, 0x81, 0, 0, 0, 0, 0], Packet::Pip { cr3: 0x800, non_root: true });
        check(&[2, 0xc8, 1, 0, 0, 0, 0], Packet::Vmcs(0x1000));
        check(&PSB, Packet::Psb);
        check(&[2, 0x23], Packet::PsbEnd);
        check(&[2, 0xf3], Packet::Ovf);
        check(&[2, 0x83], Packet::TraceStop);
    }

    #[test]
    fn timing_packets() {
        check(&[0x19, 1, 2, 3, 4, 5, 6, 7], Packet::Tsc(0x07_0605_0403_0201));
        check(&[2, 0x73, 0x34, 0x12, 0, 0x56, 1], Packet::Tma { ctc: 0x1234, fast_counter: 0x156 });
        check(&[0x59, 9], Packet::Mtc(9));
        check(&[0xfb], Packet::Cyc(31));
        check(&[0x0f, 0x03, 0x02], Packet::Cyc(1 | 1 << 5 | 1 << 12));
        check(&[2, 0x03, 32, 0], Packet::Cbr(32));
    }

    #[test]
    fn event_packets() {
        check(&[2, 0xc3, 0x88, 1, 0, 0, 0, 0, 0, 0, 0], Packet::Mnt(1));
        check(&[2, 0x92, 1, 0, 0, 0], Packet::Ptw { payload: 1, ip: true });
        check(&[2, 0x32, 0, 0, 0, 0, 1, 0, 0, 0], Packet::Ptw { payload: 1 << 32, ip: false });
        check(&[2, 0xe2], Packet::Exstop { ip: true });
        check(&[2, 0xc2, 0x20, 0, 0, 0, 1, 0, 0, 0], Packet::Mwait(0x1_0000_0020));
        check(&[2, 0x22, 0x80, 0x21], Packet::Pwre(0x2180));
        check(&[2, 0xa2, 0x12, 1, 0, 0, 0], Packet::Pwrx(0x112));
        check(&[2, 0x13, 0x81, 14], Packet::Cfe { kind: 1, vector: 14, ip: true });
        check(&[2, 0x53, 2, 7, 0, 0, 0, 0, 0, 0, 0], Packet::Evd { kind: 2, payload: 7 });
        check(&[0xd9, 0xc0, 0x1a, 2, 0], Packet::Trig { triggers: 0x1a, count: Some(2), ip: true });
    }

    #[test]
    fn a_block_turns_some_tnts_into_items() {
        let packets: Vec<_> =
            Packets::new(&[2, 0x63, 0x84, 0x0c, 9, 0, 0, 0, 2, 0x33, 0x0c], Errata::default()).collect();
        let items =
            [Packet::Bbp { kind: 4, four_bytes: true }, Packet::Bip { id: 1, value: 9 }, Packet::Bep { ip: false }];
        assert_eq!(packets, [&items.map(Ok)[..], &[Ok(Packet::Tnt { bits: 0b10, count: 2 })]].concat());
    }

    #[test]
    fn every_compression_of_an_address() {
        let last = Address(0x1111_2222_3333_4444);
        let expand = |form: u8| Ip::read(form << 5, 0xaaaa_bbbb_cccc_dddd).0.expand(last).0;
        assert_eq!(expand(1), 0x1111_2222_3333_dddd);
        assert_eq!(expand(2), 0x1111_2222_cccc_dddd);
        assert_eq!(expand(3), 0xffff_bbbb_cccc_dddd);
        assert_eq!(expand(4), 0x1111_bbbb_cccc_dddd);
        assert_eq!(expand(6), 0xaaaa_bbbb_cccc_dddd);
    }

    #[test]
    fn errata_change_what_bytes_mean() {
        let first = |bytes, model| Packets::new(bytes, Errata::of(6, model)).next();
        assert_eq!(first(&[0xf7, 2, 0xf3], 0x5e), Some(Ok(Packet::Ovf)));
        assert_eq!(first(&[0xf7, 2, 0xf3], 0x55), Some(Ok(Packet::Cyc(0x3e))));
        assert_eq!(first(&[2, 0x73, 0, 0, 9, 0, 0, 9], 0x55), Some(Ok(Packet::CorruptTma)));
    }
}
