//! Decides which events go into one message, and which of those it lists.
//!
//! A message covers a stretch of the log, so order is kept. A burst is never cut, however large it
//! is. Several bursts share a message only while all their events can be listed.

use std::{collections::BTreeMap, time::Duration};

use crate::fleet::model::event::Event;

/// Events that follow one another within this time are one burst.
pub(super) const BURST_GAP: Duration = Duration::from_secs(3);
/// A message of up to this many events lists them all.
const MAX_LISTED: usize = 50;
/// How many a larger one lists.
const SAMPLE_SIZE: usize = 20;

/// Any number of events, in bounded memory.
#[derive(Clone, Default)]
pub(super) struct Group {
    by_reason: BTreeMap<String, Tally>,
}

/// The events of one reason.
#[derive(Clone)]
struct Tally {
    count: u64,
    /// At most [`MAX_LISTED`], and never none.
    first: Vec<Event>,
    last: Event,
}

impl Tally {
    /// The most telling first: how it began, how it ended, and then the early ones.
    fn by_interest(&self) -> impl Iterator<Item = &Event> {
        let earliest = &self.first[0];
        let last = (self.last.id != earliest.id).then_some(&self.last);
        let between = self.first[1..].iter().filter(|it| it.id != self.last.id);
        [earliest].into_iter().chain(last).chain(between)
    }
}

impl Group {
    pub(super) fn add(&mut self, event: Event) {
        let entry = self.by_reason.entry(event.reason.clone());
        let tally = entry.or_insert_with(|| Tally {
            count: 0,
            first: Vec::new(),
            last: Event::default(),
        });
        tally.count += 1;
        if tally.first.len() < MAX_LISTED {
            tally.first.push(event.clone());
        }
        tally.last = event;
    }

    pub(super) fn count(&self) -> u64 {
        self.by_reason.values().map(|tally| tally.count).sum()
    }

    /// Each reason and its count, in the order in which they first came.
    pub(super) fn reasons(&self) -> Vec<(&str, u64)> {
        let mut tallies: Vec<_> = self.by_reason.iter().collect();
        tallies.sort_by_key(|(_, tally)| tally.first[0].id);
        let counted = tallies.into_iter();
        counted
            .map(|(reason, tally)| (reason.as_str(), tally.count))
            .collect()
    }

    pub(super) fn last(&self) -> Option<&Event> {
        let lasts = self.by_reason.values().map(|tally| &tally.last);
        lasts.max_by_key(|event| event.id)
    }

    /// Oldest first. Reasons take turns in a sample, so one halt shows among 300 failures.
    pub(super) fn listed(&self) -> Vec<&Event> {
        let tallies = self.by_reason.values();
        let mut ranked: Vec<_> = tallies
            .flat_map(|tally| tally.by_interest().enumerate())
            .collect();
        if self.count() > MAX_LISTED as u64 {
            ranked.sort_by_key(|(rank, event)| (*rank, event.id));
            ranked.truncate(SAMPLE_SIZE);
        }
        ranked.sort_by_key(|(_, event)| event.id);
        ranked.into_iter().map(|(_, event)| event).collect()
    }
}

/// Is offered a backlog, oldest first, and keeps the part that makes the next message.
#[derive(Default)]
pub(super) struct Grouper {
    /// Where the message ends, if it was begun earlier.
    through: Option<u64>,
    group: Group,
    /// The group before its latest burst, if it has several.
    earlier_bursts: Option<Group>,
    is_full: bool,
}

impl Grouper {
    pub(super) fn new(through: Option<u64>) -> Self {
        Self {
            through,
            ..Self::default()
        }
    }

    pub(super) fn offer(&mut self, event: Event) {
        match self.through {
            Some(through) if event.id <= through => self.group.add(event),
            None if !self.is_full => self.add_if_it_fits(event),
            _ => {}
        }
    }

    fn add_if_it_fits(&mut self, event: Event) {
        let gap = self.group.last().map(|last| event.time.since(last.time));
        if gap.is_some_and(|gap| gap > BURST_GAP) {
            self.earlier_bursts = Some(self.group.clone());
        }
        self.group.add(event);
        if self.group.count() > MAX_LISTED as u64
            && let Some(earlier) = self.earlier_bursts.take()
        {
            self.group = earlier;
            self.is_full = true;
        }
    }

    pub(super) fn finish(self) -> Group {
        self.group
    }
}

#[cfg(test)]
mod tests {
    use towline_common::model::clock::Time;

    use super::*;

    /// Each burst is a list of reasons. Ids count from 1.
    fn log(bursts: &[Vec<&str>]) -> Vec<Event> {
        let mut events = Vec::new();
        let mut time = Time(0);
        for burst in bursts {
            time = time + BURST_GAP;
            for reason in burst {
                time = time + Duration::from_millis(20);
                events.push(Event {
                    id: events.len() as u64 + 1,
                    time,
                    ..Event::new(*reason, "")
                });
            }
        }
        events
    }

    fn next_message(events: &[Event], through: Option<u64>) -> Group {
        let mut grouper = Grouper::new(through);
        for event in events {
            grouper.offer(event.clone());
        }
        grouper.finish()
    }

    /// How many events each message has, until all are sent.
    fn sizes(mut events: &[Event]) -> Vec<u64> {
        let mut sizes = Vec::new();
        while !events.is_empty() {
            let size = next_message(events, None).count();
            events = &events[size as usize..];
            sizes.push(size);
        }
        sizes
    }

    fn ids(group: &Group) -> Vec<u64> {
        group.listed().iter().map(|event| event.id).collect()
    }

    #[test]
    fn a_burst_is_one_message_that_lists_its_start_its_end_and_what_is_rare() {
        let mut burst = vec!["AssignmentFailed"; 301];
        burst[200] = "RolloutHalted";
        let group = next_message(&log(&[burst]), None);
        let reasons = [("AssignmentFailed", 300), ("RolloutHalted", 1)];
        assert_eq!(group.reasons(), reasons);
        let expected: Vec<_> = (1..=18).chain([201, 301]).collect();
        assert_eq!(ids(&group), expected);
    }

    #[test]
    fn a_small_group_lists_every_event_in_order() {
        let flapping = ["ClusterUnknown", "ClusterReady"].repeat(25);
        let group = next_message(&log(&[flapping]), None);
        assert_eq!(ids(&group), (1..=50).collect::<Vec<_>>());
    }

    #[test]
    fn a_long_backlog_hides_no_event_that_came_alone() {
        let alone = vec![vec!["WorkFailed"]; 120];
        assert_eq!(sizes(&log(&alone)), [50, 50, 20]);
        let burst = vec!["AssignmentFailed"; 300];
        let mixed = [vec!["Frozen"], vec!["Thawed"], burst, vec!["Frozen"]];
        assert_eq!(sizes(&log(&mixed)), [2, 300, 1]);
    }

    #[test]
    fn a_message_that_was_begun_takes_in_nothing_later() {
        let events = log(&[vec!["WorkFailed"; 5]]);
        assert_eq!(ids(&next_message(&events, Some(2))), [1, 2]);
    }
}
