//! The raw data of samples of what Intel PT reports beside the flow, in the layouts that perf reads.

use unspool_flow::{Address, Branch, Flags, Note};

use crate::decode::Session;
use crate::recording::{Attr, Hardware, Words};
use crate::synth::SynthEvent;

/// Each is 32 bits of flags, and then whole words.
pub fn write(out: &mut Vec<u8>, session: &Session, note: &Note) {
    let mut put = |flags: u32, words: &[u64]| {
        out.extend(flags.to_le_bytes());
        out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    };
    match *note {
        Note::Sync(word) | Note::Wait(word) | Note::Sleep(word) | Note::Wake(word) => put(0, &[word]),
        Note::Payload { value, exact } => put(exact.into(), &[value]),
        Note::Stopped { exact } => put(exact.into(), &[]),
        Note::Frequency(ratio) => {
            let (khz, nominal) = frequency(session, ratio);
            put(u32::from(ratio) | (nominal as u32 & 0xff) << 16, &[khz & 0xffff_ffff]);
        }
        Note::Control { kind, vector, exact, ref data } => {
            let flags =
                u32::from(kind & 31) | u32::from(exact) << 7 | u32::from(vector) << 8 | (data.len() as u32) << 16;
            put(flags, &data.iter().flat_map(|&(kind, value)| [kind.into(), value]).collect::<Vec<_>>());
        }
        Note::Interrupts { enabled, by } => {
            put(u32::from(enabled) | u32::from(by.is_some()) << 1, &[by.map_or(0, |branch| branch.to.0)]);
        }
        _ => {}
    }
}

/// The note in a sample that perf or [`write`] made.
pub fn read(attr: &Attr, raw: &[u8]) -> Option<Note> {
    let (flags, rest) = raw.split_first_chunk().filter(|_| attr.kind == SynthEvent::ATTR_TYPE)?;
    let (flags, words) = (u32::from_le_bytes(*flags), Words::new(rest));
    let [low, vector, ..] = flags.to_le_bytes();
    Some(match attr.config {
        0 => Note::Payload { value: words.get(0)?, exact: flags & 1 != 0 },
        1 => Note::Wait(words.get(0)?),
        2 => Note::Sleep(words.get(0)?),
        3 => Note::Stopped { exact: flags & 1 != 0 },
        4 => Note::Wake(words.get(0)?),
        5 => Note::Frequency(low),
        6 => Note::Sync(words.get(0)?),
        7 => {
            let datum = |index| Some((words.get(2 * index)? as u8, words.get(2 * index + 1)?));
            let data = (0..flags as usize >> 16).map_while(datum).collect();
            Note::Control { kind: low & 31, vector, exact: low >> 7 != 0, data }
        }
        8 => {
            let branch = Branch::new(Address::NONE, Address(words.get(0)?), Flags::BRANCH);
            Note::Interrupts { enabled: flags & 1 != 0, by: (flags & 2 != 0).then_some(branch) }
        }
        _ => return None,
    })
}

/// The frequency in kHz that a sample of that kind states, and the nominal multiple of the bus clock.
pub fn read_frequency(raw: &[u8]) -> Option<(u64, u64)> {
    let &[_, _, nominal, _, a, b, c, d] = raw.first_chunk()?;
    Some((u32::from_le_bytes([a, b, c, d]).into(), nominal.into()))
}

/// This multiple of the bus clock in kHz, and the nominal multiple. Each is zero if unknown.
pub fn frequency(session: &Session, ratio: u8) -> (u64, u64) {
    let nominal = match session.recording.trace.as_ref().map(|trace| &trace.hardware) {
        Some(Hardware::IntelPt(setup)) => u64::from(setup.max_non_turbo_ratio),
        _ => 0,
    };
    let bus_khz = session.clock().span_to_ticks(1_000_000_000).checked_div(nominal).unwrap_or(0) / 1000;
    (bus_khz.saturating_mul(ratio.into()), nominal)
}
