//! What the trace says of the newest instruction afterwards: its time, its cycles, and other notes.
//!
//! They reach the sink together with the held block, so that no halt falls between them.

use unspool_flow::{Address, Code, Event, Note, Sink, Ticks};

use super::{Due, Follower};

/// More notes than this on one instruction end its block, which bounds their memory.
const MOST_NOTES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Remarks {
    time: Option<Ticks>,
    cycles: u64,
    notes: Vec<Note>,
}

impl<C: Code, S: Sink> Follower<'_, C, S> {
    pub fn timestamp(&mut self, time: Ticks) {
        // A clock that nobody started reads zero.
        if self.rules.time && time != Ticks(0) {
            (self.trail.remarks.time, self.trail.upcoming) = (Some(time), None);
            self.remarked();
        }
    }

    /// So many more cycles have passed.
    #[inline]
    pub fn cycles(&mut self, count: u32) {
        if self.rules.cycles && count != 0 {
            self.trail.remarks.cycles = self.trail.remarks.cycles.saturating_add(count.into());
            self.remarked();
        }
    }

    pub fn note(&mut self, note: Note) {
        self.trail.remarks.notes.push(note);
        self.remarked();
        if self.trail.remarks.notes.len() > MOST_NOTES {
            self.pause();
        }
    }

    fn remarked(&mut self) {
        self.trail.has_remarks = true;
        if self.trail.held.is_none() {
            self.tell_remarks();
        }
    }

    /// The sink must get the held block, which has been cut, before the decoder can halt.
    #[inline]
    pub(super) fn tell_remarks(&mut self) {
        if self.trail.has_remarks {
            self.tell_all();
        }
    }

    #[inline(never)]
    fn tell_all(&mut self) {
        self.trail.has_remarks = false;
        let Remarks { time, cycles, notes } = std::mem::take(&mut self.trail.remarks);
        if let Some(time) = time.filter(|&time| time != self.walker.cursor.time) {
            self.walker.cursor.time = time;
            self.tell(Event::Changed);
            if time >= self.walker.cursor.scope().until {
                self.trail.due |= Due::REFRESH;
            }
        }
        for note in (cycles != 0).then_some(Note::Cycles { count: cycles, exact: true }).into_iter().chain(notes) {
            self.tell(Event::Note(self.last_instruction().map_or(Address::NONE, |(address, _)| address), note));
        }
    }

    fn tell(&mut self, event: Event) {
        match self.trail.held.filter(|held| held.left == 0) {
            Some(held) => self.walker.event_before_exit(self.walker.graphs.node(held.site).shape(), event),
            None => self.walker.event(event),
        }
    }
}
