//! Which Works and clusters changed in the latest commits, so that a watch needs only a cursor.

use std::collections::{BTreeSet, VecDeque};

use crate::fleet::Subject;

/// How far back a watch can resume.
pub(super) const MAX_ENTRIES: usize = 32_768;

pub(super) struct ChangeLog {
    /// Every change after this sequence is in `entries`.
    floor: u64,
    /// Oldest first.
    entries: VecDeque<Entry>,
}

struct Entry {
    sequence: u64,
    subject: Subject,
}

impl ChangeLog {
    pub(super) fn starting_at(sequence: u64) -> Self {
        Self {
            floor: sequence,
            entries: VecDeque::new(),
        }
    }

    pub(super) fn record<'a>(
        &mut self,
        sequence: u64,
        subjects: impl IntoIterator<Item = &'a Subject>,
    ) {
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
        wanted: impl Fn(&Subject) -> bool,
    ) -> Option<BTreeSet<Subject>> {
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
