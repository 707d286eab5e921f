//! The two ways to say when something happened in a recording.

/// A time on perf's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nanos(pub u64);

/// A point in the ordered sideband: the first `n` records have happened.
///
/// Unlike a time, it also orders the records of a recording that has no times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SidebandIndex(pub u32);

impl SidebandIndex {
    /// After every record.
    pub const END: SidebandIndex = SidebandIndex(u32::MAX);
}
