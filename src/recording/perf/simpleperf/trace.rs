//! The trace of `simpleperf record -z`, in which each AUXTRACE record holds a zstd frame and states that frame's size.

use std::io::{self, Read};

use crate::recording::error::DamageLog;
use crate::recording::io::input::Spool;
use crate::recording::perf::auxtrace::AuxBuffer;
use crate::recording::{Error, limits};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// Puts each buffer's trace, which goes to a temporary file, in the place of its frame.
pub fn expand_buffers(buffers: &mut Vec<AuxBuffer>, log: &mut DamageLog) -> Result<(), Error> {
    let is_frame = |buffer: &AuxBuffer| buffer.bytes.starts_with(&ZSTD_MAGIC);
    // One that has lost its magic number is damaged like any other.
    if !buffers.iter().any(is_frame) {
        return Ok(());
    }
    let packed: u64 = buffers.iter().map(|buffer| buffer.bytes.len() as u64).sum();
    let most = limits::FREE_EXPANSION + limits::EXPANSION * packed;
    let (mut spool, mut block, mut ranges, mut end) = (Spool::default(), vec![0; 1 << 17], Vec::new(), 0);
    for buffer in buffers.iter() {
        let (mut frame, start) = (decoder(&buffer.bytes).map_err(Error::io(&log.file))?, end);
        loop {
            let Ok(len) = frame.read(&mut block) else {
                log.report(buffer.file_offset, "compressed trace is damaged, and the rest of its buffer is lost");
                break;
            };
            if len == 0 {
                break;
            }
            end = spool.append(&block[..len]).map_err(Error::spool(&log.file))? + len as u64;
            if end > most {
                let problem =
                    format!("compressed trace expands past the limit of {} bytes for each", limits::EXPANSION);
                return Err(Error::refused(&log.file, buffer.file_offset, problem, "record without -z"));
            }
        }
        buffer.bytes.release(0..usize::MAX);
        ranges.push(start as usize..end as usize);
    }
    let trace = spool.finish().map_err(Error::spool(&log.file))?;
    buffers.iter_mut().zip(ranges).for_each(|(buffer, range)| buffer.bytes = trace.slice(range));
    buffers.retain(|buffer| !buffer.bytes.is_empty());
    Ok(())
}

fn decoder(frame: &[u8]) -> io::Result<impl Read> {
    let mut decoder = zstd::Decoder::with_buffer(frame)?;
    decoder.window_log_max(limits::ZSTD_WINDOW_LOG)?;
    Ok(decoder)
}
