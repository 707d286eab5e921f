//! Changes of execution mode, interrupt flag and machine. Packets announce them before the transfer that makes them.

use unspool_flow::{Address, Branch, Code, Event, Flags, Isa, Note, Reason, Sink};

use crate::follower::Follower;

/// What MODE.Exec and PIP packets have announced for the next transfer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Announced {
    /// The instruction set, and whether interrupts are on.
    pub(crate) mode: Option<(Isa, bool)>,
    /// Whether a virtual machine runs.
    pub(crate) guest: Option<bool>,
}

impl Announced {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.mode.is_none() & self.guest.is_none()
    }

    /// [`Flags::INTERRUPTS_TOGGLED`] if the announced mode does that.
    pub(crate) fn toggle(&self, follower: &Follower<'_, impl Code, impl Sink>) -> Flags {
        let were_on = !follower.walker.cursor.mode.contains(Flags::INTERRUPTS_OFF);
        match self.mode {
            Some((_, on)) if follower.config.traces_interrupt_flag && on != were_on => Flags::INTERRUPTS_TOGGLED,
            _ => Flags::empty(),
        }
    }

    /// Makes the changes at the target of a transfer. If they toggle the interrupt flag, `by` is reported as the cause.
    pub(crate) fn apply(&mut self, by: Option<Branch>, follower: &mut Follower<'_, impl Code, impl Sink>) {
        let toggler = by.filter(|_| !self.toggle(follower).is_empty());
        let Announced { mode, guest } = std::mem::take(self);
        if let Some((isa, enabled)) = mode {
            if let Some(branch) = toggler {
                follower.walker.event(Event::Note(branch.from, Note::Interrupts { enabled, by }));
            }
            follower.walker.cursor.mode.set(Flags::INTERRUPTS_OFF, follower.config.traces_interrupt_flag && !enabled);
            follower.set_isa(isa);
            if let Some(branch) = toggler {
                follower.walker.go(branch.to);
                follower.walker.event(Event::Changed);
            }
        }
        if let Some(guest) = guest {
            follower.walker.cursor.context.guest = guest;
            follower.rescope(Reason::Restated);
        }
    }

    /// Makes the changes at `address`, where an instruction made them without a branch.
    pub(crate) fn apply_at(&mut self, address: Address, follower: &mut Follower<'_, impl Code, impl Sink>) {
        if let Some((_, enabled)) = self.mode.filter(|_| !self.toggle(follower).is_empty()) {
            follower.walker.event(Event::Note(address, Note::Interrupts { enabled, by: None }));
        }
        self.apply(None, follower);
        follower.walker.event(Event::Changed);
    }

    /// Reports the second half of a branch between host and guest. No branch has an address of each.
    pub(crate) fn change_machine(
        &mut self,
        to: Address,
        flags: Flags,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) {
        let branch = Branch::new(Address::NONE, to, flags);
        self.apply(Some(branch), follower);
        follower.walker.branch(branch);
    }
}
