//! The CoreSight formatter's frames, which interleave the trace of several sources.
//!
//! A frame has 16 bytes. Each even byte is data or, if its lowest bit is set, the ID of the source from there on.
//! The last byte has a bit for each even one: the lowest bit of the data, or whether the new ID waits for one byte.

/// The size of a frame.
pub const FRAME: usize = 16;

const FULL_SYNC: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];
const HALF_SYNC: [u8; 2] = [0xff, 0x7f];
/// The lowest bit of each even byte.
const ID_BITS: u128 = 0x0001_0001_0001_0001_0001_0001_0001_0001;

/// For each value of half the last byte, its bits in the places of four even bytes.
const SPREAD: [u64; 16] = {
    let mut table = [0; 16];
    let mut bits = 0;
    while bits < 16 {
        table[bits as usize] = (bits & 1) | (bits & 2) << 15 | (bits & 4) << 30 | (bits & 8) << 45;
        bits += 1;
    }
    table
};

/// Takes the data of frames. What comes before the first ID is from the source that earlier frames named last.
pub trait Output {
    /// A frame that holds nothing but data of the current source.
    fn frame(&mut self, data: &[u8; FRAME - 1]);

    /// One byte of the current source.
    fn byte(&mut self, byte: u8);

    /// What follows is from the source with this trace ID, which is below 128. ID 0 is padding.
    fn source(&mut self, id: u8);
}

/// Unpacks the whole frames at the start of `bytes`, up to the first barrier. Returns how many bytes that took.
///
/// A barrier is a frame of sync words. Linux writes one where a sink has wrapped or lost trace.
#[inline]
pub fn unpack(bytes: &[u8], output: &mut impl Output) -> usize {
    let (frames, _) = bytes.as_chunks::<FRAME>();
    for (index, frame) in frames.iter().enumerate() {
        let (word, flags) = (u128::from_le_bytes(*frame), frame[FRAME - 1]);
        if word & ID_BITS == 0 {
            let low_bits =
                u128::from(SPREAD[usize::from(flags >> 4)]) << 64 | u128::from(SPREAD[usize::from(flags & 0xf)]);
            let [data @ .., _] = (word | low_bits).to_le_bytes();
            output.frame(&data);
        } else if frame.as_chunks().0 == [FULL_SYNC; 4] {
            return index * FRAME;
        } else {
            unpack_mixed(frame, output);
        }
    }
    frames.len() * FRAME
}

fn unpack_mixed(frame: &[u8; FRAME], output: &mut impl Output) {
    for (index, &[even, odd]) in frame.as_chunks().0.iter().enumerate() {
        let flag = frame[FRAME - 1] >> index & 1;
        let odd = (2 * index + 1 < FRAME - 1).then_some(odd);
        let is_id = even & 1 != 0;
        match (is_id, flag) {
            (false, _) => output.byte(even | flag),
            (true, 0) => output.source(even >> 1),
            (true, _) => {}
        }
        odd.into_iter().for_each(|byte| output.byte(byte));
        if is_id && flag != 0 {
            output.source(even >> 1);
        }
    }
}

/// Whether `bytes` came through a trace port. In memory, sync words occur only as whole frames.
pub fn is_from_port(bytes: &[u8]) -> bool {
    let is_in_barrier = |at: usize| bytes[at / FRAME * FRAME..].starts_with([FULL_SYNC; 4].as_flattened());
    memchr::memmem::find(bytes, &FULL_SYNC).is_some_and(|at| !is_in_barrier(at))
}

/// The frames in the output of a trace port (TPIU), which starts anywhere and has sync words between and in them.
pub fn from_port(capture: &[u8]) -> Vec<u8> {
    let mut frames = Vec::with_capacity(capture.len());
    let mut rest = &capture[memchr::memmem::find(capture, &FULL_SYNC).unwrap_or(capture.len())..];
    while let Some((pair, after)) = rest.split_first_chunk() {
        if let Some(after) = rest.strip_prefix(&FULL_SYNC) {
            // A frame starts here, so one that is not whole has lost bytes.
            frames.truncate(frames.len() / FRAME * FRAME);
            rest = after;
            continue;
        } else if *pair != HALF_SYNC {
            frames.extend(pair);
        }
        rest = after;
    }
    frames
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Bytes(Option<u8>, Vec<(Option<u8>, u8)>);

    impl Output for Bytes {
        fn frame(&mut self, data: &[u8; FRAME - 1]) {
            data.iter().for_each(|&byte| self.byte(byte));
        }

        fn byte(&mut self, byte: u8) {
            self.1.push((self.0, byte));
        }

        fn source(&mut self, id: u8) {
            self.0 = Some(id);
        }
    }

    fn of(bytes: &Bytes, id: Option<u8>) -> Vec<u8> {
        bytes.1.iter().filter(|(source, _)| *source == id).map(|&(_, byte)| byte).collect()
    }

    #[test]
    fn the_last_byte_completes_the_even_ones() {
        let mut bytes = Bytes::default();
        unpack(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 0b1001_0010], &mut bytes);
        assert_eq!(of(&bytes, None), [0, 1, 3, 3, 4, 5, 6, 7, 9, 9, 10, 11, 12, 13, 15]);
    }

    #[test]
    fn a_new_id_applies_at_once_or_after_a_byte() {
        let mut bytes = Bytes::default();
        unpack(&[0xa0, 0xa1, 0x21, 1, 2, 3, 0x23, 4, 6, 7, 0x01, 0, 0, 0, 0x21, 0b0001_1000], &mut bytes);
        assert_eq!(of(&bytes, None), [0xa0, 0xa1]);
        assert_eq!((of(&bytes, Some(0x10)), of(&bytes, Some(0x11))), (vec![1, 2, 3, 4], vec![7, 7]));
        assert_eq!(bytes.0, Some(0x10));
    }

    #[test]
    fn unpacking_stops_at_a_barrier() {
        let bytes = [[2; FRAME].as_slice(), &FULL_SYNC.repeat(4), &[2; FRAME]].concat();
        assert_eq!(unpack(&bytes, &mut Bytes::default()), FRAME);
    }

    #[test]
    fn a_port_loses_its_sync_words() {
        let capture =
            [&[9, 9, 9][..], &FULL_SYNC, &[2; 6], &HALF_SYNC, &[2; 10], &[4; 2], &FULL_SYNC, &[6; 16]].concat();
        assert!(is_from_port(&capture) && !is_from_port(&FULL_SYNC.repeat(4)));
        assert_eq!(from_port(&capture), [[2; FRAME], [6; FRAME]].concat());
    }
}
