//! The bytes of Intel PT packets, after "Packet Definitions" in volume 3 of the SDM.

/// The low five bits of the packets that carry an address.
#[derive(Clone, Copy)]
pub enum IpKind {
    TipPgd = 0x01,
    Tip = 0x0d,
    TipPge = 0x11,
    Fup = 0x1d,
}

/// Branch outcomes, the oldest first, below a leading 1: the stop bit.
#[derive(Clone, Copy, PartialEq)]
pub struct Outcomes(u64);

impl Outcomes {
    pub const NONE: Outcomes = Outcomes(1);
    pub const SHORT_CAPACITY: u32 = 6;
    pub const LONG_CAPACITY: u32 = 47;

    pub fn and(self, taken: bool) -> Outcomes {
        Outcomes(self.0 << 1 | u64::from(taken))
    }

    pub fn count(self) -> u32 {
        self.0.ilog2()
    }
}

#[derive(Clone, Copy)]
pub enum Packet {
    Tnt(Outcomes),
    /// `ip` is compressed against `last_ip`, if there is one.
    Ip {
        kind: IpKind,
        ip: u64,
        last_ip: Option<u64>,
    },
    /// With its address suppressed, since that lies outside the traced privilege level.
    TipPgd,
    ModeExec {
        bits: u32,
    },
    /// The value of CR3.
    Pip(u64),
    Psb,
    PsbEnd,
    Ovf,
    Tsc(u64),
    Tma {
        ctc: u16,
        fast_counter: u8,
    },
    Mtc(u8),
    Cbr(u8),
    Cyc(u64),
}

impl Packet {
    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Packet::Tnt(outcomes) if outcomes.count() <= Outcomes::SHORT_CAPACITY => out.push((outcomes.0 << 1) as u8),
            Packet::Tnt(outcomes) => with_payload(out, &[0x02, 0xa3], outcomes.0, 6),
            Packet::Ip { kind, ip, last_ip } => {
                let (ip_bytes, len) = match last_ip.map(|last| last ^ ip) {
                    Some(0..=0xffff) => (0b001, 2),
                    Some(0..=0xffff_ffff) => (0b010, 4),
                    _ => (0b011, 6),
                };
                with_payload(out, &[ip_bytes << 5 | kind as u8], ip, len);
            }
            Packet::TipPgd => out.push(0x01),
            Packet::ModeExec { bits } => out.extend([0x99, if bits == 64 { 0b01 } else { 0b10 }]),
            Packet::Pip(cr3) => with_payload(out, &[0x02, 0x43], (cr3 & !0xfff) >> 4, 6),
            Packet::Psb => out.extend([0x02, 0x82].repeat(8)),
            Packet::PsbEnd => out.extend([0x02, 0x23]),
            Packet::Ovf => out.extend([0x02, 0xf3]),
            Packet::Tsc(tsc) => with_payload(out, &[0x19], tsc, 7),
            Packet::Tma { ctc, fast_counter } => {
                out.extend([0x02, 0x73, ctc as u8, (ctc >> 8) as u8, 0, fast_counter, 0])
            }
            Packet::Mtc(ctc) => out.extend([0x59, ctc]),
            Packet::Cbr(ratio) => out.extend([0x02, 0x03, ratio, 0]),
            Packet::Cyc(cycles) => cyc(out, cycles),
        }
    }
}

fn with_payload(out: &mut Vec<u8>, header: &[u8], payload: u64, len: usize) {
    out.extend_from_slice(header);
    out.extend_from_slice(&payload.to_le_bytes()[..len]);
}

/// Five bits in the first byte and seven in each other, with a bit that says whether more follow.
fn cyc(out: &mut Vec<u8>, cycles: u64) {
    let mut rest = cycles >> 5;
    out.push((cycles << 3) as u8 | u8::from(rest != 0) << 2 | 0b11);
    while rest != 0 {
        out.push((rest << 1) as u8 | u8::from(rest >> 7 != 0));
        rest >>= 7;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(packet: Packet) -> Vec<u8> {
        let mut out = Vec::new();
        packet.encode(&mut out);
        out
    }

    fn tnt(outcomes: &str) -> Vec<u8> {
        bytes(Packet::Tnt(outcomes.chars().fold(Outcomes::NONE, |all, outcome| all.and(outcome == 'T'))))
    }

    #[test]
    fn tnt_puts_the_oldest_branch_next_to_the_stop_bit() {
        assert_eq!(tnt("N"), [0b0000_0100]);
        assert_eq!(tnt("TNN"), [0b0001_1000]);
        assert_eq!(tnt("TTTTTN"), [0b1111_1100]);
        assert_eq!(tnt("TNNNNNT"), [0x02, 0xa3, 0b1100_0001, 0, 0, 0, 0, 0]);
        assert_eq!(tnt(&"N".repeat(47)), [0x02, 0xa3, 0, 0, 0, 0, 0, 0x80]);
    }

    #[test]
    fn an_address_takes_the_bytes_that_differ_from_the_last() {
        let ip = |kind, last_ip| bytes(Packet::Ip { kind, ip: 0x7f12_3456_789a, last_ip });
        assert_eq!(ip(IpKind::Tip, Some(0x7f12_3456_0000)), [0x2d, 0x9a, 0x78]);
        assert_eq!(ip(IpKind::TipPge, Some(0x7f12_3457_789a)), [0x51, 0x9a, 0x78, 0x56, 0x34]);
        assert_eq!(ip(IpKind::Tip, Some(0x7f13_3456_789a)), [0x6d, 0x9a, 0x78, 0x56, 0x34, 0x12, 0x7f]);
        assert_eq!(ip(IpKind::Fup, None), [0x7d, 0x9a, 0x78, 0x56, 0x34, 0x12, 0x7f]);
    }

    #[test]
    fn cyc_grows_at_five_and_twelve_bits() {
        assert_eq!(bytes(Packet::Cyc(31)), [0b1111_1011]);
        assert_eq!(bytes(Packet::Cyc(32)), [0b0000_0111, 0b0000_0010]);
        assert_eq!(bytes(Packet::Cyc(4095)), [0b1111_1111, 0b1111_1110]);
        assert_eq!(bytes(Packet::Cyc(4096)), [0b0000_0111, 0b0000_0001, 0b0000_0010]);
    }

    #[test]
    fn timing_payloads_are_little_endian() {
        assert_eq!(bytes(Packet::Tsc(0xff07_0605_0403_0201)), [0x19, 1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(bytes(Packet::Tma { ctc: 0x1234, fast_counter: 99 }), [0x02, 0x73, 0x34, 0x12, 0, 99, 0]);
    }

    #[test]
    fn mode_exec_sets_cs_l_or_cs_d() {
        assert_eq!(bytes(Packet::ModeExec { bits: 64 }), [0x99, 0x01]);
        assert_eq!(bytes(Packet::ModeExec { bits: 32 }), [0x99, 0x02]);
    }
}
