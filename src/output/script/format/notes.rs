//! The `synth` field: what Intel PT reports beside the flow.

use unspool_flow::Note;

use crate::decode::Session;
use crate::output::payloads;
use crate::output::text::Text;
use crate::synth::SampleKind;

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

/// Writes nothing for a sample of another kind.
pub fn write_synth(out: &mut Vec<u8>, session: &Session, what: &SampleKind<'_>) {
    match *what {
        SampleKind::Note(note) => write_note(out, note, |ratio| payloads::frequency(session, ratio)),
        SampleKind::Recorded(_, record, sample) => {
            let event = record.origin.event.map(|event| &session.recording.events[event]);
            if let Some(note) = event.and_then(|event| payloads::read(&event.attr, sample.raw)) {
                write_note(out, &note, |_| payloads::read_frequency(sample.raw).unwrap_or_default());
            }
        }
        _ => {}
    }
}

fn write_note(out: &mut Vec<u8>, note: &Note, rates: impl FnOnce(u8) -> (u64, u64)) {
    let bit = u8::from;
    let text = match *note {
        Note::Sync(position) => format!(" psb offs: {}", prefixed(position)),
        Note::Frequency(ratio) => frequency(ratio.into(), rates(ratio)),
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

fn frequency(ratio: u64, (khz, nominal): (u64, u64)) -> String {
    let share = (1000 * ratio).checked_div(nominal).map(|permille| format!("({:3}%) ", (permille + 5) / 10));
    format!(" cbr: {ratio:2} freq: {:4} MHz {}", khz.saturating_add(500) / 1000, share.unwrap_or_default())
}

/// A payload that is a short string, padded with zeros, is shown as that too.
fn as_string(value: u64) -> String {
    let bytes = &value.to_le_bytes()[..8 - value.leading_zeros() as usize / 8];
    let printable = bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
    bytes.iter().filter(|_| printable).map(|&byte| char::from(byte)).collect()
}
