//! The CoreSight formatter: bytes of several sources in 16-byte frames.

/// A source that never changes is named again this often, so that a reader can join anywhere.
const FRAMES_BETWEEN_IDS: u32 = 10;

/// What the kernel writes over the first frame of a buffer that wrapped: four frame syncs.
pub const BARRIER: [u8; 16] = *b"\xff\xff\xff\x7f\xff\xff\xff\x7f\xff\xff\xff\x7f\xff\xff\xff\x7f";

/// A frame of nothing but the null id.
pub const PADDING: [u8; 16] = [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// Formats `(trace id, byte)` pairs. The last frame is filled up with the null id.
pub fn format(input: &[(u8, u8)]) -> Vec<u8> {
    let item = |index: usize| input.get(index).copied().unwrap_or((0, 0));
    let mut out = Vec::new();
    let (mut next, mut current, mut frames_without_id) = (0, None, 0);
    while next < input.len() {
        let mut frame = [0u8; 16];
        frames_without_id += 1;
        if frames_without_id > FRAMES_BETWEEN_IDS {
            current = None;
        }
        // A slot is two bytes. The last has only one, since the frame ends with a flag bit for each slot.
        for slot in 0..8 {
            let (id, byte) = item(next);
            let (following_id, following_byte) = item(next + 1);
            let has_pair = slot < 7;
            let (even, odd, flag, used) = if current != Some(id) {
                // A new id, in force at once.
                current = Some(id);
                (id << 1 | 1, byte, 0, usize::from(has_pair))
            } else if has_pair && following_id != id {
                // A new id, in force after one more byte of the old source.
                current = Some(following_id);
                (following_id << 1 | 1, byte, 1, 1)
            } else {
                (byte & 0xfe, following_byte, byte & 1, 1 + usize::from(has_pair))
            };
            if even & 1 == 1 {
                frames_without_id = 0;
            }
            frame[2 * slot] = even;
            if has_pair {
                frame[2 * slot + 1] = odd;
            }
            frame[15] |= flag << slot;
            next += used;
        }
        out.extend_from_slice(&frame);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_bytes_keep_their_low_bit_in_the_flags() {
        let input: Vec<_> = (1..=14).map(|byte| (0x10, if byte == 2 { 0xff } else { byte })).collect();
        assert_eq!(format(&input), [0x21, 1, 0xfe, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 0b10]);
    }

    #[test]
    fn a_flagged_id_takes_effect_after_the_next_byte() {
        let frame = format(&[(1, 0xaa), (1, 0xbb), (2, 0xcc), (2, 0xdd)]);
        assert_eq!(frame, [0x03, 0xaa, 0x05, 0xbb, 0xcc, 0xdd, 0x01, 0, 0, 0, 0, 0, 0, 0, 0, 0b10]);
    }
}
