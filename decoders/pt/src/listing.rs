//! Packets as text, in the words of `perf script -D`.

use std::fmt;

use unspool_flow::Isa;

use crate::{Ip, Packet};

fn with_ip(f: &mut fmt::Formatter<'_>, name: &str, ip: Ip) -> fmt::Result {
    if ip.has_address() { write!(f, "{name} {:#x}", ip.payload) } else { write!(f, "{name} no ip") }
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bit = u8::from;
        match *self {
            Packet::Pad => f.write_str("PAD"),
            Packet::Tnt { bits, count } => {
                let letters: String = (0..count).rev().map(|n| if bits >> n & 1 != 0 { 'T' } else { 'N' }).collect();
                write!(f, "TNT {letters} ({count})")
            }
            Packet::Tip(ip) => with_ip(f, "TIP", ip),
            Packet::TipPge(ip) => with_ip(f, "TIP.PGE", ip),
            Packet::TipPgd(ip) => with_ip(f, "TIP.PGD", ip),
            Packet::Fup(ip) => with_ip(f, "FUP", ip),
            Packet::ModeExec { isa, interrupts } => {
                let bits = match isa {
                    Isa::X86_16 => 16,
                    Isa::X86_32 => 32,
                    _ => 64,
                };
                write!(f, "MODE.Exec IF:{} {bits}", bit(interrupts))
            }
            Packet::ModeTsx { in_tx, abort } => write!(f, "MODE.TSX TXAbort:{} InTX:{}", bit(abort), bit(in_tx)),
            Packet::Pip { cr3, non_root } => write!(f, "PIP {:#x} (NR={})", cr3 >> 5, bit(non_root)),
            Packet::Vmcs(address) => write!(f, "VMCS {:#x}", address >> 12),
            Packet::Tsc(ticks) => write!(f, "TSC {ticks:#x}"),
            Packet::Tma { ctc, fast_counter } => write!(f, "TMA CTC {ctc:#x} FC {fast_counter:#x}"),
            Packet::CorruptTma => f.write_str("TMA corrupt (SKZ84)"),
            Packet::Mtc(ctc) => write!(f, "MTC {ctc:#x}"),
            Packet::Cyc(count) => write!(f, "CYC {count:#x}"),
            Packet::Cbr(ratio) => write!(f, "CBR {ratio:#x}"),
            Packet::Psb => f.write_str("PSB"),
            Packet::PsbEnd => f.write_str("PSBEND"),
            Packet::Ovf => f.write_str("OVF"),
            Packet::TraceStop => f.write_str("TraceSTOP"),
            Packet::Mnt(payload) => write!(f, "MNT {payload:#x}"),
            Packet::Ptw { payload, ip } => write!(f, "PTWRITE {payload:#x} IP:{}", bit(ip)),
            Packet::Exstop { ip } => write!(f, "EXSTOP IP:{}", bit(ip)),
            Packet::Mwait(word) => {
                write!(f, "MWAIT {word:#x} Hints {:#x} Extensions {:#x}", word & 0xff, word >> 32 & 3)
            }
            Packet::Pwre(word) => {
                write!(f, "PWRE {word:#x} HW:{} CState:{} Sub-CState:{}", word >> 7 & 1, word >> 12, word >> 8 & 15)
            }
            Packet::Pwrx(word) => {
                let (last, deepest, reason) = (word >> 4 & 15, word & 15, word >> 8 & 15);
                write!(f, "PWRX {word:#x} Last CState:{last} Deepest CState:{deepest} Wake Reason {reason:#x}")
            }
            Packet::Bbp { kind, four_bytes } => {
                write!(f, "BBP SZ {}-byte Type {kind:#x}", if four_bytes { 4 } else { 8 })
            }
            Packet::Bip { id, value } => write!(f, "BIP ID {id:#04x} Value {value:#x}"),
            Packet::Bep { ip } => write!(f, "BEP IP:{}", bit(ip)),
            Packet::Cfe { kind, vector, ip } => write!(f, "CFE IP:{} Type {kind:#04x} Vector {vector:#x}", bit(ip)),
            Packet::Evd { kind, payload } => write!(f, "EVD Type {kind:#04x} Payload {payload:#x}"),
            Packet::Trig { triggers, count, ip } => {
                write!(f, "TRIG {triggers:#x} IP:{}", bit(ip))?;
                count.map_or(Ok(()), |count| write!(f, " ICNT {count}"))
            }
        }
    }
}
