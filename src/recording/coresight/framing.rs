//! Finds out how a buffer wraps its trace, and where its frames start.
//!
//! Nothing marks the start of a frame unless the port sends sync words. So each reading is tried on a part of the
//! buffer, and the one wins under which the most bytes are packets. A wrong one mostly meets a bad packet within a few
//! frames. Where it does not, as among atoms, it still breaks some sync marks and the packets that follow them.

use std::io;

use unspool_coresight::frames::{self, FRAME};
use unspool_coresight::{Config, Listed, packets};

use super::split::{SourcePart, split};
use crate::recording::Bytes;

/// A DSTREAM probe ends each block of its capture with 8 bytes of its own.
const DSTREAM_BLOCK: usize = 512;
const DSTREAM_DATA: usize = DSTREAM_BLOCK - 8;
const FULL_SYNC: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];

/// Trace units write a sync mark every few KiB, so a part of this size has several.
const WINDOW: usize = 64 << 10;
const MOST_WINDOWS: usize = 64;
/// What a bad packet counts against a reading, in bytes. It is also the lead that an unusual reading needs.
const PENALTY: usize = 32;
/// Chance does not make this many bytes of packets.
const CONVINCING: usize = 512;

/// How a buffer holds its trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BufferFormat {
    /// The packets of one source, as a TRBE or a bypassed formatter writes them.
    Raw,
    /// The formatter's frames, from memory or from a trace port.
    Frames,
    /// Those of a port, in the blocks of a DSTREAM probe.
    Dstream,
}

/// How well some bytes read as packets.
#[derive(Clone, Copy, Default)]
pub(super) struct PacketFit {
    /// Bytes that are packets.
    pub good: usize,
    /// Packets that no trace unit writes.
    pub bad: usize,
    /// Sync marks that a Trace Info or an I-sync follows.
    pub syncs: usize,
}

impl PacketFit {
    fn score(self) -> usize {
        (self.good + 2 * PENALTY * self.syncs).saturating_sub(PENALTY * self.bad)
    }

    fn of(trace: &[u8], configs: &[Config]) -> PacketFit {
        let fit = |&config: &Config| {
            let (mut fit, mut is_after_sync) = (PacketFit::default(), false);
            for Listed { bytes, text, .. } in packets(config, trace) {
                match text.as_str() {
                    "BAD" => fit.bad += 1,
                    "UNSYNCED" | "CUT" => {}
                    _ => fit.good += bytes.len(),
                }
                fit.syncs +=
                    usize::from(is_after_sync && (text.starts_with("TRACE_INFO") || text.starts_with("ISYNC")));
                is_after_sync = text == "ASYNC";
            }
            fit
        };
        configs.iter().map(fit).max_by_key(|fit| fit.score()).unwrap_or_default()
    }

    /// Of the start of a source's trace.
    pub fn of_start(trace: &[u8], configs: &[Config]) -> PacketFit {
        PacketFit::of(&trace[..trace.len().min(WINDOW)], configs)
    }
}

/// Of `count` readings, that with the best score in the first window that tells. The earliest wins a tie.
fn best_reading(bytes: &Bytes, count: usize, mut score: impl FnMut(usize, &Bytes) -> usize) -> Option<usize> {
    let step = bytes.len().div_ceil(WINDOW * MOST_WINDOWS).max(1) * WINDOW;
    let mut best = (0, None);
    for window in (0..bytes.len()).step_by(step).map(|start| bytes.slice(start..start + WINDOW)) {
        for reading in 0..count {
            let score = score(reading, &window);
            best = if score > best.0 { (score, Some(reading)) } else { best };
        }
        if best.0 >= CONVINCING {
            break;
        }
    }
    best.1
}

/// The score of the frames from `skip` on.
fn score_of_frames(window: &Bytes, skip: usize, configs: &[Config]) -> usize {
    let frames = window.slice(skip..usize::MAX);
    let mut scores = [0; 128];
    for part in split(std::slice::from_ref(&frames)).unwrap_or_default() {
        scores[usize::from(part.trace_id)] += PacketFit::of(&part.bytes, configs).score();
    }
    // Formatters tend to repeat a source's ID in the first byte of a frame.
    let named = frames.iter().step_by(FRAME).filter(|&&byte| byte & 1 != 0 && scores[usize::from(byte >> 1)] != 0);
    scores.iter().sum::<usize>() + FRAME / 2 * named.count()
}

/// How many bytes lie before the first whole frame.
fn frame_start(bytes: &Bytes, configs: &[Config]) -> usize {
    let lead = |skip| if skip == 0 { 0 } else { PENALTY };
    best_reading(bytes, FRAME, |skip, window| score_of_frames(window, skip, configs).saturating_sub(lead(skip)))
        .unwrap_or(0)
}

/// The frames of a port's capture, with the whole ones before its first sync word.
fn frames_of_port(capture: &[u8]) -> Vec<u8> {
    let first = memchr::memmem::find(capture, &FULL_SYNC).unwrap_or(0);
    let head = frames::from_port(&[&FULL_SYNC, &capture[first % 2..first]].concat());
    let mut all = frames::from_port(capture);
    all.splice(0..0, head[head.len() % FRAME..].iter().copied());
    all
}

/// The frames in a buffer, without what a probe or a port has put among them.
fn whole_frames(bytes: &Bytes, format: BufferFormat, configs: &[Config]) -> Bytes {
    if format == BufferFormat::Dstream {
        let blocks = bytes.chunks(DSTREAM_BLOCK).flat_map(|block| &block[..block.len().min(DSTREAM_DATA)]);
        frames_of_port(&blocks.copied().collect::<Vec<u8>>()).into()
    } else if frames::is_from_port(bytes) {
        frames_of_port(bytes).into()
    } else {
        bytes.slice(frame_start(bytes, configs)..usize::MAX)
    }
}

impl BufferFormat {
    /// `None` if no format shows any packet of such a trace unit.
    pub(super) fn of(bytes: &Bytes, config: Config) -> Option<BufferFormat> {
        const FORMATS: [BufferFormat; 3] = [BufferFormat::Frames, BufferFormat::Dstream, BufferFormat::Raw];
        let score = |reading: usize, window: &Bytes| match FORMATS[reading] {
            BufferFormat::Raw => PacketFit::of(window, &[config]).score(),
            format => match score_of_frames(&whole_frames(window, format, &[config]), 0, &[config]) {
                0 => 0,
                // The bytes that make the frames are explained too.
                score => score + score / 4 + PENALTY,
            },
        };
        best_reading(bytes, FORMATS.len(), score).map(|reading| FORMATS[reading])
    }

    /// The trace of each source in a buffer that units with these `configs` wrote. A raw one holds that of `only_id`.
    pub(super) fn sources(self, bytes: Bytes, configs: &[Config], only_id: u8) -> io::Result<Vec<SourcePart>> {
        match self {
            BufferFormat::Raw if bytes.is_empty() => Ok(Vec::new()),
            BufferFormat::Raw => Ok(vec![SourcePart { buffer: 0, offset: 0, trace_id: only_id, bytes }]),
            _ => split(&[whole_frames(&bytes, self, configs)]),
        }
    }
}

/// Trace IDs as messages list them.
pub(super) fn list_of_ids(ids: impl IntoIterator<Item = u8>) -> String {
    ids.into_iter().map(|id| format!("{id:#x}")).collect::<Vec<_>>().join(", ")
}
