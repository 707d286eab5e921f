//! A queue of up to 63 TNT bits.

/// By header: the bits of a short TNT with their end mark, moved to the top, and the packet's size in the low
/// bit. Any other packet has no bits and no size.
static SHORT_TNTS: [u8; 256] = {
    let (mut table, mut header) = ([0x80; 256], 4);
    while header < 256 {
        table[header] = (header as u8 | 1) << 1 << (header as u8).leading_zeros() | 1;
        header += 2;
    }
    table
};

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

    /// The bits and the size of the short TNT with this header. Any other packet has no bits, and a size of zero.
    #[inline(always)]
    pub(crate) fn of_packet(header: u8) -> (TntQueue, usize) {
        let packet = SHORT_TNTS[usize::from(header)];
        (TntQueue(u64::from(packet & !1) << 56), usize::from(packet & 1))
    }

    /// Takes the short TNT packets at the start of `bytes` without a branch: up to eight full ones and one more.
    /// Also returns how many bytes those are.
    #[inline]
    pub(crate) fn gather(bytes: &[u8; 9]) -> (TntQueue, usize) {
        let [head @ .., _] = *bytes;
        let word = u64::from_be_bytes(head);
        let full = ((word ^ 0x8080_8080_8080_8080) & 0x8181_8181_8181_8181).leading_zeros() / 8;

        // Each step closes the gaps between pairs of fields, towards the top.
        let twelves = word << 1 & 0xfc00_fc00_fc00_fc00 | word << 3 & 0x03f0_03f0_03f0_03f0;
        let halves = twelves & 0xfff0_0000_fff0_0000 | twelves << 4 & 0x000f_ff00_000f_ff00;
        let all = halves & 0xffff_ff00_0000_0000 | u64::from(halves as u32) << 8;

        let (last, size) = TntQueue::of_packet(bytes[full as usize]);
        (TntQueue(all & !(u64::MAX >> (6 * full)) | last.0 >> (6 * full)), full as usize + size)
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
