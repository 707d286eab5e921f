//! A queue of up to 63 TNT bits.

/// TNT bits that wait to be used. The oldest is the highest. A 1 follows the newest, and zeros fill the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TntQueue(u64);

impl TntQueue {
    pub(crate) const EMPTY: TntQueue = TntQueue(1 << 63);

    /// `count` bits, of which the oldest is the highest of them.
    #[inline]
    pub(crate) fn new(bits: u64, count: u32) -> TntQueue {
        TntQueue((bits << 1 | 1) << (63 - count))
    }

    /// Takes the short TNT packets at the start of `bytes` without a branch: up to eight full ones and one more.
    /// Also returns how many bytes those are.
    #[inline]
    pub(crate) fn gather(bytes: &[u8; 9]) -> (TntQueue, usize) {
        let [head @ .., _] = *bytes;
        let word = u64::from_be_bytes(head);
        let full = (word & 0x8181_8181_8181_8181 ^ 0x8080_8080_8080_8080).leading_zeros() / 8;

        let sixes = word >> 1 & 0x3f3f_3f3f_3f3f_3f3f;
        let twelves = sixes & 0x003f_003f_003f_003f | sixes >> 2 & 0x0fc0_0fc0_0fc0_0fc0;
        let halves = twelves & 0x0000_0fff_0000_0fff | twelves >> 4 & 0x00ff_f000_00ff_f000;
        let all = halves & 0xff_ffff | halves >> 8 & 0xffff_ff00_0000;

        let next = bytes[full as usize];
        let is_tnt = (next & 1 == 0) & (next > 2);
        let last = std::hint::select_unpredictable(is_tnt, next >> 1, 1);
        let count = 7 - last.leading_zeros();
        let bits = all >> (48 - 6 * full) << count | u64::from(last) & !(1 << count);
        (TntQueue::new(bits, 6 * full + count), full as usize + usize::from(is_tnt))
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self == Self::EMPTY
    }

    pub(crate) fn len(self) -> u32 {
        63 - self.0.trailing_zeros()
    }

    /// The bits as [`new`](Self::new) takes them.
    pub(crate) fn bits(self) -> u64 {
        self.0 >> self.0.trailing_zeros() >> 1
    }

    /// The oldest bit, or true if there is none.
    #[inline]
    pub(crate) fn first(self) -> bool {
        self.0 >> 63 != 0
    }

    /// The queue without its oldest `count` bits, which it must have.
    #[inline]
    pub(crate) fn after(self, count: u8) -> TntQueue {
        TntQueue(self.0 << count)
    }

    /// The form that the TNT cache takes.
    #[inline]
    pub(crate) fn word(self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gathered(bytes: &[u8]) -> (u64, u32, usize) {
        let mut padded = [0x0d; 9];
        padded[..bytes.len()].copy_from_slice(bytes);
        let (queue, size) = TntQueue::gather(&padded);
        (queue.bits(), queue.len(), size)
    }

    #[test]
    fn a_partial_packet_ends_the_run() {
        assert_eq!(gathered(&[0b1101_0010, 0b0000_1100, 0b1111_1110]), (0b1010_0110, 8, 2));
    }

    #[test]
    fn other_packets_are_left() {
        assert_eq!(gathered(&[]), (0, 0, 0));
        assert_eq!(gathered(&[0x02, 0x82]), (0, 0, 0));
        assert_eq!(gathered(&[0xfe, 0x00]), (0x3f, 6, 1));
    }

    #[test]
    fn nine_full_packets_keep_their_order() {
        let bytes: Vec<u8> = (1..=9).map(|value| 0x80 | value << 1).collect();
        assert_eq!(gathered(&bytes), ((1..=9).fold(0, |all, value| all << 6 | value), 54, 9));
    }

    #[test]
    fn bits_leave_oldest_first() {
        let queue = TntQueue::new(0b10, 2);
        assert_eq!((queue.first(), queue.after(1).first(), queue.after(2)), (true, false, TntQueue::EMPTY));
    }
}
