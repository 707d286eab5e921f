//! The count and order-dependent hash with which truth.txt sums up a path.

/// FNV-1a, taken over 64-bit words in place of bytes.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Digest {
    pub count: u64,
    pub hash: u64,
}

impl Default for Digest {
    fn default() -> Digest {
        Digest { count: 0, hash: 0xcbf2_9ce4_8422_2325 }
    }
}

impl Digest {
    /// Adds one item: an instruction's address, or a branch's source and target.
    #[inline]
    pub fn add(&mut self, words: &[u64]) {
        for word in words {
            self.hash = (self.hash ^ word).wrapping_mul(0x100_0000_01b3);
        }
        self.count += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_that_fit_a_byte_give_the_published_fnv_1a_hash() {
        let mut digest = Digest::default();
        digest.add(&b"foobar".map(u64::from));
        assert_eq!(digest, Digest { count: 1, hash: 0x8594_4171_f739_67e8 });
    }
}
