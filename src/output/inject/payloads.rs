//! The raw data of samples of what Intel PT reports beside the flow, in the layouts that perf reads.

use unspool_flow::Note;

use crate::decode::Session;
use crate::output::script::clock_rates;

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
            let (nominal, bus_khz) = clock_rates(session);
            put(
                u32::from(ratio) | (nominal as u32 & 0xff) << 16,
                &[u64::from(ratio).wrapping_mul(bus_khz) & 0xffff_ffff],
            );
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
