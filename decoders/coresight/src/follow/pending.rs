//! What the trace says of the newest instruction afterwards: its time, its cycles, and other notes.
//!
//! They reach the sink together with the held block, so that no halt falls between them.

use unspool_flow::{Address, Code, Event, Note, Sink, Ticks};

use super::{DueChanges, Follower};

/// More notes than this on one instruction end its block, which bounds their memory.
const MOST_NOTES: usize = 4096;

/// What has been said of the held block and has yet to be reported.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PendingNotes {
    time: Option<Ticks>,
    cycles: u64,
    notes: Vec<Note>,
}

impl<C: Code, S: Sink> Follower<'_, C, S> {
    /// The newest instruction ran at this time.
    #[inline]
    pub fn timestamp(&mut self, time: Ticks) {
        // A clock that nobody started reads zero.
        if self.rules.time && time != Ticks(0) {
            (self.state.pending.time, self.state.upcoming) = (Some(time), None);
            self.mark_pending();
        }
    }

    /// So many more cycles have passed.
    #[inline]
    pub fn cycles(&mut self, count: u32) {
        if self.rules.cycles && count != 0 {
            self.state.pending.cycles = self.state.pending.cycles.saturating_add(count.into());
            self.mark_pending();
        }
    }

    pub fn note(&mut self, note: Note) {
        self.state.pending.notes.push(note);
        self.mark_pending();
        if self.state.pending.notes.len() > MOST_NOTES {
            self.pause();
        }
    }

    fn mark_pending(&mut self) {
        self.state.has_pending = true;
        if self.state.held.is_none() {
            self.report_pending();
        }
    }

    /// Reports what is pending. The held block must have been cut, and has to be released before the decoder halts.
    #[inline]
    pub(super) fn report_pending(&mut self) {
        if self.state.has_pending {
            self.report_all();
        }
    }

    #[inline(never)]
    fn report_all(&mut self) {
        self.state.has_pending = false;
        if let Some(time) = self.state.pending.time.take().filter(|&time| time != self.walker.cursor.time) {
            self.walker.cursor.time = time;
            self.tell(Event::Changed);
            if time >= self.walker.cursor.scope().until {
                self.state.due |= DueChanges::REFRESH;
            }
        }
        if let count @ 1.. = std::mem::take(&mut self.state.pending.cycles) {
            self.tell_note(Note::Cycles { count, exact: true });
        }
        if !self.state.pending.notes.is_empty() {
            std::mem::take(&mut self.state.pending.notes).into_iter().for_each(|note| self.tell_note(note));
        }
    }

    fn tell_note(&mut self, note: Note) {
        self.tell(Event::Note(self.last_instruction().map_or(Address::NONE, |(address, _)| address), note));
    }

    #[inline(always)]
    fn tell(&mut self, event: Event) {
        match self.state.held.filter(|held| held.left == 0) {
            Some(held) => self.walker.event_before_exit(self.walker.graphs.shape(held.block), event),
            None => self.walker.event(event),
        }
    }
}
