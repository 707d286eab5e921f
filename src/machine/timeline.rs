//! A value that changes at some moments.

use crate::recording::SidebandIndex;

/// An answer that holds for `since <= moment < until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dated<T> {
    pub value: T,
    /// The moment of the change that made it true, so it is the same for every query in the span.
    pub since: SidebandIndex,
    /// [`SidebandIndex::END`] if it never changes.
    pub until: SidebandIndex,
}

impl<T> Dated<T> {
    pub(super) fn always(value: T) -> Dated<T> {
        Dated { value, since: SidebandIndex(0), until: SidebandIndex::END }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Dated<U> {
        Dated { value: change(self.value), since: self.since, until: self.until }
    }

    /// The same value, for as long as `other` holds too.
    pub fn within<U>(self, other: Dated<U>) -> Dated<T> {
        Dated { value: self.value, since: self.since.max(other.since), until: self.until.min(other.until) }
    }
}

#[derive(Clone, Default)]
pub struct Versions<T> {
    first: T,
    /// In order of moment.
    changes: Vec<(SidebandIndex, T)>,
}

impl<T> Versions<T> {
    pub fn new(first: T) -> Versions<T> {
        Versions { first, changes: Vec::new() }
    }

    pub fn latest(&self) -> &T {
        self.changes.last().map_or(&self.first, |(_, value)| value)
    }

    /// `moment` is no earlier than the last change.
    pub fn push(&mut self, moment: SidebandIndex, value: T) {
        match self.changes.last_mut() {
            Some((last, replaced)) if *last == moment => *replaced = value,
            _ => self.changes.push((moment, value)),
        }
    }

    /// Like [`Versions::push`], but the same value again is no change.
    pub fn set(&mut self, moment: SidebandIndex, value: T)
    where
        T: PartialEq,
    {
        if *self.latest() != value {
            self.push(moment, value);
        }
    }

    pub fn at(&self, moment: SidebandIndex) -> Dated<&T> {
        let (past, future) = self.changes.split_at(self.changes.partition_point(|&(since, _)| since <= moment));
        let (since, value) = past.last().map_or((SidebandIndex(0), &self.first), |(since, value)| (*since, value));
        Dated { value, since, until: future.first().map_or(SidebandIndex::END, |&(until, _)| until) }
    }

    /// The changes after `moment`.
    pub fn after(&self, moment: SidebandIndex) -> &[(SidebandIndex, T)] {
        &self.changes[self.changes.partition_point(|&(since, _)| since <= moment)..]
    }
}
