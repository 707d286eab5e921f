//! The ETMv4 and ETE instruction trace packets of one trace unit.

use super::isa::Isa;

// Packet headers. Where there are forms for two instruction sets, that for T32 is one higher.
const TRACE_INFO: u8 = 0x01;
const TIMESTAMP: u8 = 0x02;
const TRACE_ON: u8 = 0x04;
const EXCEPTION: u8 = 0x06;
const EXCEPTION_RETURN: u8 = 0x07;
const CYCLE_COUNT_2: u8 = 0x0d;
const CYCLE_COUNT_1: u8 = 0x0e;
const CYCLE_COUNT_UNKNOWN: u8 = 0x0f;
const CYCLE_COUNT_3: u8 = 0x10;
const CONTEXT: u8 = 0x81;
const ADDRESS_WITH_CONTEXT: u8 = 0x82;
const EXACT_MATCH: u8 = 0x90;
const SHORT_ADDRESS: u8 = 0x95;
const LONG_ADDRESS: u8 = 0x9a;
const A_SYNC: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];
const OVERFLOW: [u8; 2] = [0x00, 0x05];

pub const CYCLE_THRESHOLD: u64 = 256;
const RETURN_STACK_DEPTH: usize = 8;
const LONGEST_ATOM_PACKET: u32 = 24;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Address {
    pub pc: u64,
    pub isa: Isa,
}

#[derive(Clone, Copy)]
pub enum Exception {
    Call = 2,
    Trap = 3,
    InstructionDebug = 6,
    InstructionFault = 11,
    DataFault = 12,
    Irq = 14,
}

/// Where the kernel keeps the thread id for the trace unit to see.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum TidField {
    #[default]
    None,
    ContextId,
    /// CONTEXTIDR_EL2, traced as a 32-bit VMID: a kernel that runs at EL2.
    Vmid,
}

#[derive(Default)]
pub struct Encoder {
    pub out: Vec<u8>,
    /// What the next context says.
    pub exception_level: u8,
    tid_field: TidField,
    count_cycles: bool,
    /// Atoms that are not in a packet yet; bit 0 is the oldest and 1 means E.
    atoms: u32,
    atom_count: u32,
    history: [Option<Address>; 3],
    returns: Vec<Address>,
    last_timestamp: Option<u64>,
    last_tid: Option<u32>,
}

impl Encoder {
    pub fn new(tid_field: TidField, count_cycles: bool) -> Encoder {
        Encoder { tid_field, count_cycles, ..Encoder::default() }
    }

    fn packet(&mut self, bytes: &[u8]) {
        self.flush_atoms();
        self.out.extend_from_slice(bytes);
    }

    fn leb128(&mut self, mut value: u64) {
        while value > 0x7f {
            self.out.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.push(value as u8);
    }

    /// A-sync and Trace Info, after which nothing is compressed against earlier packets.
    pub fn sync(&mut self) {
        self.packet(&A_SYNC);
        let (has_info, has_threshold) = (0x01, 0x08);
        if self.count_cycles {
            self.packet(&[TRACE_INFO, has_info | has_threshold, 1]);
            self.leb128(CYCLE_THRESHOLD);
        } else {
            self.packet(&[TRACE_INFO, has_info, 0]);
        }
        self.history = [None; 3];
        self.returns.clear();
        self.last_timestamp = None;
        self.last_tid = None;
    }

    pub fn trace_on(&mut self) {
        self.packet(&[TRACE_ON]);
        self.returns.clear();
    }

    pub fn overflow(&mut self) {
        self.packet(&OVERFLOW);
    }

    pub fn atom(&mut self, executed: bool) {
        self.atoms |= u32::from(executed) << self.atom_count;
        self.atom_count += 1;
        if self.atom_count == LONGEST_ATOM_PACKET {
            self.pack_atoms();
        }
    }

    pub fn flush_atoms(&mut self) {
        while self.atom_count > 0 {
            self.pack_atoms();
        }
    }

    /// Writes the one packet that takes the most of the oldest atoms.
    fn pack_atoms(&mut self) {
        let (atoms, count) = (self.atoms, self.atom_count);
        let run = atoms.trailing_ones();
        let (header, used) = match (atoms & 31, atoms & 15) {
            _ if run >= 3 && run < count => (0xe0 + run - 3, run + 1), // format 6, ends in N
            _ if run >= 4 => (0xc0 + run - 4, run),                    // format 6, ends in E
            (0b11110, _) if count >= 5 => (0xf5, 5),
            (0b00000, _) if count >= 5 => (0xd5, 5),
            (0b01010, _) if count >= 5 => (0xd6, 5),
            (0b10101, _) if count >= 5 => (0xd7, 5),
            (_, 0b1110) if count >= 4 => (0xdc, 4),
            (_, 0b0000) if count >= 4 => (0xdd, 4),
            (_, 0b1010) if count >= 4 => (0xde, 4),
            (_, 0b0101) if count >= 4 => (0xdf, 4),
            _ if count >= 3 => (0xf8 | atoms & 7, 3),
            _ if count == 2 => (0xd8 | atoms, 2),
            _ => (0xf6 | atoms, 1),
        };
        self.out.push(header as u8);
        self.atoms >>= used;
        self.atom_count -= used;
    }

    /// The shortest address packet that says `to`.
    pub fn address(&mut self, to: Address) {
        let thumb = u8::from(to.isa == Isa::T32);
        let low = to.pc >> (2 - thumb);
        let changed = self.history[0].map_or(u64::MAX, |last| last.pc ^ to.pc) >> (2 - thumb);
        if let Some(slot) = self.history.iter().position(|&entry| entry == Some(to)) {
            self.packet(&[EXACT_MATCH + slot as u8]);
        } else if changed >> 7 == 0 {
            self.packet(&[SHORT_ADDRESS + thumb, low as u8 & 0x7f]);
        } else if changed >> 15 == 0 {
            self.packet(&[SHORT_ADDRESS + thumb, low as u8 | 0x80, (low >> 7) as u8]);
        } else {
            self.long_address(LONG_ADDRESS, to);
        }
        self.remember(to);
    }

    /// `family` is the header of the 32-bit IS0 form; the other three follow from it.
    fn long_address(&mut self, family: u8, to: Address) {
        let wide = to.pc >> 32 != self.history[0].map_or(0, |last| last.pc >> 32);
        let header = family + if wide { 3 } else { 0 };
        if to.isa == Isa::T32 {
            self.packet(&[header + 1, (to.pc >> 1) as u8 & 0x7f, (to.pc >> 8) as u8]);
        } else {
            self.packet(&[header, (to.pc >> 2) as u8 & 0x7f, (to.pc >> 9) as u8 & 0x7f]);
        }
        self.out.extend_from_slice(&to.pc.to_le_bytes()[2..if wide { 8 } else { 4 }]);
    }

    fn remember(&mut self, address: Address) {
        self.history = [Some(address), self.history[0], self.history[1]];
    }

    /// One Address with Context packet or, if `apart`, a Context packet and an Address packet.
    pub fn address_and_context(&mut self, to: Address, tid: u32, apart: bool) {
        if apart {
            self.packet(&[CONTEXT]);
            self.context_payload(to.isa, tid);
            self.address(to);
        } else {
            self.long_address(ADDRESS_WITH_CONTEXT, to);
            self.remember(to);
            self.context_payload(to.isa, tid);
        }
    }

    fn context_payload(&mut self, isa: Isa, tid: u32) {
        let non_secure = if isa == Isa::A64 { 0x30 } else { 0x20 };
        let unchanged = self.last_tid.replace(tid) == Some(tid);
        let present = match self.tid_field {
            TidField::ContextId if !unchanged => 0x80,
            TidField::Vmid if !unchanged => 0x40,
            _ => 0,
        };
        self.out.push(non_secure | present | self.exception_level);
        if present != 0 {
            self.out.extend_from_slice(&tid.to_le_bytes());
        }
    }

    /// `is_target`: `resume` is also the target, not given yet, of the last indirect branch.
    pub fn exception(&mut self, kind: Exception, resume: Address, is_target: bool) {
        self.packet(&[EXCEPTION, (kind as u8) << 1 | if is_target { 0x40 } else { 0x01 }]);
        self.address(resume);
    }

    /// Follows the atom of an ERET in ETMv4. ETE has no such packet.
    pub fn exception_return(&mut self) {
        self.packet(&[EXCEPTION_RETURN]);
    }

    /// `cycles` are those since the last cycle count; they are left out unless counting is on.
    pub fn timestamp(&mut self, ticks: u64, cycles: u64) {
        assert!(ticks >> 56 == 0, "the nine-byte form is not written");
        self.packet(&[TIMESTAMP | u8::from(self.count_cycles)]);
        let changed = ticks ^ self.last_timestamp.replace(ticks).unwrap_or(0);
        let groups = (64 - changed.leading_zeros()).div_ceil(7).max(1);
        for group in 0..groups {
            let more = if group + 1 < groups { 0x80 } else { 0 };
            self.out.push((ticks >> (7 * group)) as u8 & 0x7f | more);
        }
        if self.count_cycles {
            self.leb128(cycles.min(0xf_ffff));
        }
    }

    /// The forms for TRCIDR0.COMMOPT = 1, which commit nothing. `None` is an unknown count.
    pub fn cycle_count(&mut self, cycles: Option<u64>) {
        match cycles.map(|c| c - CYCLE_THRESHOLD) {
            None => self.packet(&[CYCLE_COUNT_UNKNOWN]),
            Some(over @ 0..=3) => self.packet(&[CYCLE_COUNT_3 | over as u8]),
            Some(over @ 4..=15) => self.packet(&[CYCLE_COUNT_2, 0xf0 | over as u8]),
            Some(over) => {
                self.packet(&[CYCLE_COUNT_1]);
                self.leb128(over);
            }
        }
    }

    pub fn push_return(&mut self, to: Address) {
        if self.returns.len() == RETURN_STACK_DEPTH {
            self.returns.remove(0);
        }
        self.returns.push(to);
    }

    /// Pops the return stack if its top is `to`, in which case no address is traced.
    pub fn predict_return(&mut self, to: Address) -> bool {
        let hit = self.returns.last() == Some(&to);
        if hit {
            self.returns.pop();
        }
        hit
    }
}

#[cfg(test)]
mod tests;
