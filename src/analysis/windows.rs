//! Equal steps of time, for a span that is not known beforehand.

/// Windows that double in width whenever there are too many. They are aligned to their width, so the result does not
/// depend on when they grew.
#[derive(Clone, Copy)]
pub struct Windows {
    pub width: u64,
    /// The first and the last position.
    pub extent: Option<(u64, u64)>,
}

impl Windows {
    const MOST: u64 = 256;
    /// Doubled, it gives whole microseconds.
    pub const OF_TIME: Windows = Windows { width: 125, extent: None };
    pub const OF_INSTRUCTIONS: Windows = Windows { width: 1, extent: None };

    pub fn count(&self) -> u64 {
        self.extent.map_or(0, |(first, last)| (last / self.width - first / self.width).saturating_add(1))
    }

    /// The number of the first window, counted from position zero.
    pub fn first(&self) -> u64 {
        self.extent.map_or(0, |(first, _)| first / self.width)
    }

    /// Takes in the positions from `first` to `last`.
    #[inline]
    pub fn cover(&mut self, (first, last): (u64, u64)) {
        let (low, high) = self.extent.unwrap_or((first, last));
        self.extent = Some((low.min(first), high.max(last)));
        while self.count() > Windows::MOST {
            self.width *= 2;
        }
    }

    /// Takes in all that `other` covers, at no lesser width.
    pub fn join(&mut self, other: Windows) {
        self.width = self.width.max(other.width);
        other.extent.into_iter().for_each(|extent| self.cover(extent));
    }
}
