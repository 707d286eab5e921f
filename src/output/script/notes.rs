//! The `synth` field: what Intel PT reports beside the flow.

use unspool_flow::Note;

use crate::decode::Session;
use crate::output::text::Text;
use crate::recording::Hardware;

const WIDTH: usize = 34;
const CONTROL_EVENTS: [&str; 16] = [
    "",
    "INTR",
    "IRET",
    "SMI",
    "RSM",
    "SIPI",
    "INIT",
    "VMENTRY",
    "VMEXIT",
    "VMEXIT_INTR",
    "SHUTDOWN",
    "",
    "UINTR",
    "UIRET",
    "",
    "",
];
const EVENT_DATA: [&str; 3] = ["PFA", "VMXQ", "VMXR"];

/// As C's `%#x` writes it: zero has no prefix.
pub fn prefixed(value: u64) -> String {
    if value == 0 { "0".into() } else { format!("{value:#x}") }
}

pub fn write_note(out: &mut Vec<u8>, session: &Session, note: &Note) {
    let bit = u8::from;
    let text = match *note {
        Note::Sync(position) => format!(" psb offs: {}", prefixed(position)),
        Note::Frequency(ratio) => frequency(session, ratio.into()),
        Note::Payload { value, exact } => {
            format!(" IP: {} payload: {} {} ", bit(exact), prefixed(value), as_string(value))
        }
        Note::Wait(word) => format!(" hints: {} extensions: {} ", prefixed(word & 0xff), prefixed(word >> 32 & 3)),
        Note::Sleep(word) => {
            format!(" hw: {} cstate: {} sub-cstate: {} ", word >> 7 & 1, word >> 12 & 15, word >> 8 & 15)
        }
        Note::Stopped { exact } => format!(" IP: {} ", bit(exact)),
        Note::Wake(word) => {
            let reason = prefixed(word >> 8 & 15);
            format!(" deepest cstate: {} last cstate: {} wake reason: {reason} ", word & 15, word >> 4 & 15)
        }
        Note::Control { kind, vector, exact, ref data } => {
            let name = |names: &[&str], index: u8, prefix: &str| match names.get(usize::from(index)) {
                Some(name) if !name.is_empty() => name.to_string(),
                _ => format!("{prefix}{index}"),
            };
            let data =
                data.iter().map(|&(kind, value)| format!(" {}: {}", name(&EVENT_DATA, kind, "EVD_"), prefixed(value)));
            format!(
                " cfe: {} IP: {} vector: {vector}{}",
                name(&CONTROL_EVENTS, kind, ""),
                bit(exact),
                data.collect::<String>()
            )
        }
        Note::Interrupts { enabled, by } => {
            format!(" IFLAG: {}->{} {} branch", bit(!enabled), bit(enabled), if by.is_some() { "via" } else { "non" })
        }
        _ => return,
    };
    out.text(&text);
    out.spaces(WIDTH.saturating_sub(text.len()));
}

/// The nominal frequency as a multiple of the bus clock, and the bus clock in kHz. Each is zero if unknown.
pub fn clock_rates(session: &Session) -> (u64, u64) {
    let nominal = match session.recording.trace.as_ref().map(|trace| &trace.hardware) {
        Some(Hardware::IntelPt(setup)) => u64::from(setup.max_non_turbo_ratio),
        _ => 0,
    };
    (nominal, session.clock().span_to_ticks(1_000_000_000).checked_div(nominal).unwrap_or(0) / 1000)
}

fn frequency(session: &Session, ratio: u64) -> String {
    let (nominal, bus_khz) = clock_rates(session);
    let share = (1000 * ratio).checked_div(nominal).map(|permille| format!("({:3}%) ", (permille + 5) / 10));
    format!(" cbr: {ratio:2} freq: {:4} MHz {}", (ratio * bus_khz + 500) / 1000, share.unwrap_or_default())
}

/// A payload that is a short string, padded with zeros, is shown as that too.
fn as_string(value: u64) -> String {
    let bytes = &value.to_le_bytes()[..8 - value.leading_zeros() as usize / 8];
    let printable = bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
    bytes.iter().filter(|_| printable).map(|&byte| char::from(byte)).collect()
}
