//! The simulated clocks. The core runs at 3.2 GHz, the TSC at 2.4 GHz and the crystal clock (CTC) at 24 MHz.

/// The ratios are to a bus clock of 100 MHz.
pub const TSC_RATIO: u64 = 24;
const CORE_RATIO: u64 = 32;
pub const TSC_PER_CTC: u64 = 100;
const TSC_AT_START: u64 = 20_000_000_000_000;

pub const TIME_SHIFT: u64 = 31;
pub const TIME_MULTIPLIER: u64 = (10 << TIME_SHIFT) / TSC_RATIO;
/// Negative, as it is on a machine whose TSC ran before the kernel's clock did.
pub const TIME_ZERO: u64 = -12_345_678_901_i64 as u64;

pub const CLOCKS: Clocks =
    Clocks { tsc_at_start: TSC_AT_START, tsc_ratio: TSC_RATIO, core_ratio: CORE_RATIO, tsc_per_ctc: TSC_PER_CTC };

/// How the clocks that a trace unit reads follow from the core's cycles.
#[derive(Clone, Copy)]
pub struct Clocks {
    pub tsc_at_start: u64,
    pub tsc_ratio: u64,
    pub core_ratio: u64,
    pub tsc_per_ctc: u64,
}

impl Clocks {
    pub fn tsc(self, cycles: u64) -> u64 {
        self.tsc_at_start + cycles * self.tsc_ratio / self.core_ratio
    }

    /// The first cycle at which the TSC reads `tsc`.
    pub fn cycle_of(self, tsc: u64) -> u64 {
        ((tsc - self.tsc_at_start) * self.core_ratio).div_ceil(self.tsc_ratio)
    }
}

/// The simulation counts time in core cycles.
pub fn tsc(cycles: u64) -> u64 {
    CLOCKS.tsc(cycles)
}

pub fn nanoseconds(cycles: u64) -> u64 {
    TIME_ZERO.wrapping_add(((u128::from(tsc(cycles)) * u128::from(TIME_MULTIPLIER)) >> TIME_SHIFT) as u64)
}
