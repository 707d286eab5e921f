//! The stack that compressed returns go by.
//!
//! The hardware keeps 64 calls and compresses only returns to those, so any ring at least that deep will do.
//! Slots that hold no call hold [`Site::ELSEWHERE`], so there is no depth to keep.

use unspool_flow::Site;

#[derive(Clone, Debug)]
pub(crate) struct Returns {
    pub(crate) ring: [Site; 256],
    pub(crate) top: u8,
    /// Calls may have fallen into a gap since the hardware last emptied its stack.
    pub(crate) incomplete: bool,
}

impl Returns {
    pub(crate) fn new() -> Returns {
        Returns { ring: [Site::ELSEWHERE; 256], top: 0, incomplete: false }
    }

    #[inline]
    pub(crate) fn push(&mut self, site: Site) {
        self.top = self.top.wrapping_add(1);
        self.ring[usize::from(self.top)] = site;
        self.ring[usize::from(self.top.wrapping_add(1))] = Site::ELSEWHERE;
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Site> {
        let site = std::mem::replace(&mut self.ring[usize::from(self.top)], Site::ELSEWHERE);
        self.top = self.top.wrapping_sub(1);
        (site != Site::ELSEWHERE).then_some(site)
    }

    pub(crate) fn clear(&mut self) {
        *self = Returns::new();
    }

    /// The address space has changed, so only the addresses of the calls still count.
    pub(crate) fn make_stale(&mut self) {
        for depth in 0..=u8::MAX {
            match &mut self.ring[usize::from(self.top.wrapping_sub(depth))] {
                &mut Site::ELSEWHERE => return,
                site => *site = site.stale(),
            }
        }
    }
}
