//! What changed in the latest commits, so that a watch needs only a cursor.

use std::collections::{BTreeSet, VecDeque};

use crate::fleet::{Changes, RecordKey, Subject};

/// How far back a watch can resume.
pub(super) const MAX_ENTRIES: usize = 32_768;

/// They are bounded apart, so that a commit of many assignments restarts no watch of Works.
pub(super) struct ChangeLogs {
    pub(super) subjects: ChangeLog<Subject>,
    /// Only of assignments and Works.
    pub(super) records: ChangeLog<RecordKey>,
}

impl ChangeLogs {
    pub(super) fn starting_at(sequence: u64) -> Self {
        Self {
            subjects: ChangeLog::starting_at(sequence),
            records: ChangeLog::starting_at(sequence),
        }
    }

    pub(super) fn record(&mut self, sequence: u64, changes: &Changes) {
        self.subjects.record(sequence, &changes.subjects);
        let watched = changes
            .records
            .iter()
            .filter(|record| matches!(record, RecordKey::Assignment(_) | RecordKey::Work(_)));
        self.records.record(sequence, watched);
    }
}

pub(super) struct ChangeLog<T> {
    /// Every change after this sequence is in `entries`.
    floor: u64,
    /// Oldest first.
    entries: VecDeque<Entry<T>>,
}

struct Entry<T> {
    sequence: u64,
    subject: T,
}

impl<T: Clone + Ord + 'static> ChangeLog<T> {
    pub(super) fn starting_at(sequence: u64) -> Self {
        Self {
            floor: sequence,
            entries: VecDeque::new(),
        }
    }

    pub(super) fn record<'a>(&mut self, sequence: u64, subjects: impl IntoIterator<Item = &'a T>) {
        let entries = subjects.into_iter().map(|subject| Entry {
            sequence,
            subject: subject.clone(),
        });
        self.entries.extend(entries);
        while self.entries.len() > MAX_ENTRIES
            && let Some(dropped) = self.entries.pop_front()
        {
            self.floor = dropped.sequence;
        }
    }

    /// What changed after `after` and up to `until`, unless that is no longer known.
    pub(super) fn between(
        &self,
        after: u64,
        until: u64,
        wanted: impl Fn(&T) -> bool,
    ) -> Option<BTreeSet<T>> {
        if !(self.floor..=until).contains(&after) {
            return None;
        }
        let first = self
            .entries
            .partition_point(|entry| entry.sequence <= after);
        let in_range = self
            .entries
            .range(first..)
            .take_while(|entry| entry.sequence <= until);
        let subjects = in_range.map(|entry| &entry.subject);
        Some(
            subjects
                .filter(|subject| wanted(subject))
                .cloned()
                .collect(),
        )
    }
}
