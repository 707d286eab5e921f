//! Quantities that are all 64-bit numbers and must never be mixed up.

use std::fmt;
use std::ops::{Add, Sub};

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        /// Wraps, since the operands come from untrusted input.
        impl Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, distance: u64) -> Self {
                Self(self.0.wrapping_add(distance))
            }
        }

        /// The distance between two values. Wraps.
        impl Sub for $name {
            type Output = u64;

            #[inline]
            fn sub(self, earlier: Self) -> u64 {
                self.0.wrapping_sub(earlier.0)
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }
    };
}

unit! {
    /// A virtual address in the traced program.
    Address
}

unit! {
    /// An offset in a file of code.
    Offset
}

unit! {
    /// A reading of the trace's own clock: the TSC on Intel, the timestamp counter on Arm.
    Ticks
}

impl Address {
    /// Stands for the untraced side of a branch into or out of the trace.
    pub const NONE: Address = Address(0);
}
