//! Finds arm64's entry trampoline, through which a kernel with KPTI enters from user space and returns to it.
//!
//! Its code lies in the kernel's image, and runs at a fixed address that depends on the version and the configuration.
//! No record or symbol gives that address, but the return to user space loads it as a constant.

use std::ops::Range;

use unspool_flow::Address;

use super::Kernel;

/// How far the constant may lie into `ret_to_user`.
const REACH: u64 = 2048;
const PAGE: u64 = 4096;
/// The fixed map has room for three pages.
const MOST_BYTES: u64 = 3 * PAGE;

/// The value that `movn`, `movk` and `movk` make in one register, from bit 32 down.
fn constant(code: &[[u8; 4]]) -> Option<u64> {
    const OPERANDS: u32 = 0x001f_ffff;
    let [top, middle, low] = code.first_chunk()?.map(u32::from_le_bytes);
    let is_sequence = [top, middle, low].map(|word| word & !OPERANDS) == [0x92c0_0000, 0xf2a0_0000, 0xf280_0000];
    let field = |word: u32| u64::from(word >> 5 & 0xffff);
    (is_sequence && top & 31 == middle & 31 && top & 31 == low & 31)
        .then(|| !field(top) << 32 | field(middle) << 16 | field(low))
}

impl Kernel {
    /// Where the trampoline runs, and where its code lies in the image.
    pub fn entry_trampoline(&self) -> Option<(Address, Range<Address>)> {
        let start = self.address_of("tramp_vectors")?;
        let size = self.address_of("__entry_tramp_text_end").map_or(MOST_BYTES, |end| end - start);
        // Since Linux 6.4 the constant is the address of `tramp_exit`, and before that of the start.
        let distance = self.address_of("tramp_exit").map_or(0, |exit| exit - start);
        let code = self.code_from(self.address_of("ret_to_user")?, REACH)?;
        let mut aliases = code.as_chunks().0.windows(3).filter_map(constant).map(|value| value.wrapping_sub(distance));
        Some((Address(aliases.find(|alias| alias % PAGE == 0)?), start..start + size))
    }
}
