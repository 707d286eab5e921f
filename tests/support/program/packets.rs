//! Encodes packets by the SDM's section "Packet Definitions". A packet is a word, such as `ovf` or `ptw(7,ip)`.
//!
//! | Packet | Arguments |
//! |---|---|
//! | `sync(A)`, `sync(A,TSC)` | A whole PSB+ of 64-bit code that stands at `A`. With `sync` or `A` as `off`, tracing is off. |
//! | `tip`, `pge`, `pgd`, `fup` | None, an address, or the IPBytes field and an address |
//! | `tnt` | A `T` or `N` for each outcome, oldest first; more than six make a long packet |
//! | `mode` | 16, 32 or 64, then `if` if interrupts are on |
//! | `tsx` | `begin`, `commit` or `abort` |
//! | `pip` | `host` or `guest` |
//! | `db` | Any bytes |
//! | The others | Their fields, then `ip` if a FUP follows |

use super::hex;

/// Payload bytes for each value of IPBytes.
const ADDRESS_SIZES: [usize; 7] = [0, 2, 4, 6, 6, 0, 8];

pub fn encode(packet: &str, value: impl Fn(&str) -> u64 + Copy) -> Vec<u8> {
    let mut words: Vec<&str> = packet.split(['(', ',', ')']).filter(|word| !word.is_empty()).collect();
    let ip = if words.pop_if(|word| *word == "ip").is_some() { 0x80 } else { 0 };
    let with = |header: &[u8], payload: u64, size: usize| [header, &payload.to_le_bytes()[..size]].concat();
    let all = |packets: String| packets.split_whitespace().flat_map(|packet| encode(packet, value)).collect();
    match words[..] {
        ["sync"] => all("psb mode(64) psbend".to_owned()),
        ["sync", at] => all(format!("psb mode(64) fup({at}) psbend")),
        ["sync", "off", time] => all(format!("psb tsc({time}) mode(64) psbend")),
        ["sync", at, time] => all(format!("psb tsc({time}) mode(64) fup({at}) psbend")),
        [kind @ ("tip" | "pge" | "pgd" | "fup"), ref fields @ ..] => {
            let (form, address) = match *fields {
                [] => (0, 0),
                [address] => (3, value(address)),
                [form, address] => (value(form) as u8, value(address)),
                _ => panic!("`{packet}` has too many fields"),
            };
            let opcode = [("tip", 0x0d), ("pge", 0x11), ("pgd", 0x01), ("fup", 0x1d)].iter().find(|it| it.0 == kind);
            with(&[form << 5 | opcode.unwrap().1], address, ADDRESS_SIZES[usize::from(form)])
        }
        ["tnt", outcomes] => {
            let bits = outcomes.chars().fold(1, |bits, outcome| bits << 1 | u64::from(outcome == 'T'));
            if outcomes.len() <= 6 { with(&[], bits << 1, 1) } else { with(&[2, 0xa3], bits, 6) }
        }
        ["mode", bits, ref flag @ ..] => {
            vec![0x99, u8::from(bits == "64") | u8::from(bits == "32") << 1 | u8::from(flag == ["if"]) << 2]
        }
        ["tsx", state] => vec![0x99, 0x20 | u8::from(state == "begin") | u8::from(state == "abort") << 1],
        ["pip", machine] => with(&[2, 0x43], 0x100 | u64::from(machine == "guest"), 6),
        ["vmcs", base] => with(&[2, 0xc8], value(base) >> 12, 5),
        ["psb"] => [2, 0x82].repeat(8),
        ["psbend"] => vec![2, 0x23],
        ["pad"] => vec![0],
        ["ovf"] => vec![2, 0xf3],
        ["stop"] => vec![2, 0x83],
        ["tsc", time] => with(&[0x19], value(time), 7),
        ["tma", crystal, fast_counter] => with(&[2, 0x73], value(crystal) | value(fast_counter) << 24, 5),
        ["mtc", count] => with(&[0x59], value(count), 1),
        ["cyc", count] => vec![u8::try_from(value(count) << 3 | 3).expect("at most 31 cycles")],
        ["cbr", ratio] => with(&[2, 0x03], value(ratio), 2),
        ["mnt", payload] => with(&[2, 0xc3, 0x88], value(payload), 8),
        ["ptw", payload] => with(&[2, 0x32 | ip], value(payload), 8),
        ["mwait", hints, extensions] => with(&[2, 0xc2], value(hints) | value(extensions) << 32, 8),
        ["pwre", state] => with(&[2, 0x22], value(state), 2),
        ["exstop"] => vec![2, 0x62 | ip],
        ["pwrx", state] => with(&[2, 0xa2], value(state), 5),
        ["bbp", group] => vec![2, 0x63, value(group) as u8],
        ["bip", item, payload] => with(&[(value(item) as u8) << 3 | 4], value(payload), 8),
        ["bep"] => vec![2, 0x33 | ip],
        ["cfe", kind, vector] => vec![2, 0x13, value(kind) as u8 | ip, value(vector) as u8],
        ["evd", kind, payload] => with(&[2, 0x53, value(kind) as u8], value(payload), 8),
        ["trig", triggers] => vec![0xd9, ip, value(triggers) as u8],
        ["db", bytes] => hex(bytes),
        _ => panic!("`{packet}` is no packet"),
    }
}
