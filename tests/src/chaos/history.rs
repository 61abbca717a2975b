//! What was asked and what was seen, in order, and the promises that are checked against it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
    time::{Instant, SystemTime},
};

use super::{marks::Mark, releases::Revision, testbed::is_real};

/// How many of an object's changes a violation shows.
const SHOWN_CHANGES: usize = 5;

/// Counts the writes to one Work. Each object carries that of the write which it came from.
pub(super) type Stamp = u64;

/// What a write asks for: these objects on each of these members.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Content {
    pub(super) objects: BTreeSet<String>,
    pub(super) members: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Acknowledged,
    Refused,
    /// It may have happened, or may happen yet.
    Unknown,
}

/// Every write names the version that it replaces, so of those that rest on one reading at most one
/// takes effect.
#[derive(Debug)]
pub(super) struct Write {
    pub(super) work: String,
    pub(super) stamp: Stamp,
    /// None deletes the Work.
    pub(super) content: Option<Content>,
    /// What the reading found. None is a Work that is absent or being deleted.
    pub(super) replaces: Option<Stamp>,
    pub(super) outcome: Outcome,
}

impl Write {
    fn leaves(&self) -> Option<Stamp> {
        self.content.as_ref().map(|_| self.stamp)
    }

    fn wants(&self, location: &Location) -> bool {
        (self.content.as_ref()).is_some_and(|content| {
            content.objects.contains(&location.object) && content.members.contains(&location.member)
        })
    }

    /// Whether it takes the object off the member in a way that the mark does not forbid.
    fn overrides(&self, mark: Mark, location: &Location) -> bool {
        let is_dropped = self
            .content
            .as_ref()
            .is_some_and(|content| !content.objects.contains(&location.object));
        let is_removed = self
            .content
            .as_ref()
            .is_none_or(|content| !content.members.contains(&location.member));
        is_dropped && mark.allows_pruning() || is_removed && mark.allows_removal()
    }
}

/// One object on one member.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Location {
    pub(super) member: String,
    /// The start of the object's name. Works that hand objects to each other share one.
    pub(super) work: String,
    pub(super) object: String,
}

impl Location {
    pub(super) fn new(member: &str, work: &str, object: &str) -> Self {
        Self {
            member: member.into(),
            work: work.into(),
            object: object.into(),
        }
    }

    /// Simulated members know no marks.
    fn mark(&self) -> Option<Mark> {
        Mark::on(&self.object).filter(|_| is_real(&self.member))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} of {} on {}",
            self.object, self.work, self.member
        )
    }
}

/// A change to an object that was seen on a member.
pub(super) struct Observation {
    pub(super) location: Location,
    /// None is its deletion.
    pub(super) stamp: Option<Stamp>,
    pub(super) time: Instant,
    /// How many writes had been sent by then.
    writes: usize,
}

/// The time of day in UTC, as logs have it.
pub(super) fn time_of_day(time: Instant) -> String {
    humantime::format_rfc3339_millis(SystemTime::now() - time.elapsed())
        .to_string()
        .split_off("2000-01-01T".len())
}

/// What must hold whatever the faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    NoAcknowledgedWriteIsLost,
    NothingIsDeletedUnbidden,
    NoMemberGoesBack,
    OnlyAcceptedContentRuns,
    OnlyDueRevisionsRun,
    FailedRevisionsRemoveNothing,
    MarkedObjectsStay,
    MovesLeaveNoGap,
    AllConverges,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    pub detail: String,
}

impl Violation {
    pub(super) fn stuck(error: &anyhow::Error) -> Self {
        Self {
            promise: Promise::AllConverges,
            detail: format!("{error:#}"),
        }
    }
}

/// By name: the stamp that a broker shows for a Work, if it has that Work.
pub(super) type Reading = BTreeMap<String, Option<Stamp>>;

/// The record of a run, which users and members add to.
#[derive(Default)]
pub(super) struct History {
    pub(super) writes: Vec<Write>,
    /// Of the staged Work, oldest first.
    pub(super) revisions: Vec<Revision>,
    pub(super) moves: usize,
    /// When PostgreSQL was stopped.
    pub(super) outages: Vec<Range<Instant>>,
    pub(super) observations: Vec<Observation>,
    pub(super) held: BTreeMap<Location, Stamp>,
    /// What the releaser and the mover have left for members to hold in the end, and their Works
    /// that are to be Healthy.
    pub(super) expected: BTreeMap<Location, Stamp>,
    pub(super) lasting_works: BTreeSet<String>,
}

impl History {
    pub(super) fn record(&mut self, location: Location, stamp: Option<Stamp>) {
        let before = match stamp {
            Some(stamp) => self.held.insert(location.clone(), stamp),
            None => self.held.remove(&location),
        };
        if before != stamp {
            self.observations.push(Observation {
                location,
                stamp,
                time: Instant::now(),
                writes: self.writes.len(),
            });
        }
    }

    pub(super) fn violation(
        &self,
        observation: &Observation,
        promise: Promise,
        what: &str,
    ) -> Violation {
        let earlier = self
            .observations
            .iter()
            .rev()
            .filter(|it| it.location == observation.location && it.time <= observation.time);
        let describe = |it: &Observation| match it.stamp {
            Some(stamp) => format!("{stamp} at {}", time_of_day(it.time)),
            None => format!("deleted at {}", time_of_day(it.time)),
        };
        let trail: Vec<_> = earlier.take(SHOWN_CHANGES).map(describe).collect();
        Violation {
            promise,
            detail: format!(
                "{} {what} ({})",
                observation.location,
                trail.join(", after ")
            ),
        }
    }

    /// What one member holds now.
    pub(super) fn held_by(&self, member: &str) -> impl Iterator<Item = (&Location, Stamp)> {
        self.held
            .iter()
            .filter(move |(location, _)| location.member == member)
            .map(|(location, stamp)| (location, *stamp))
    }

    /// How many objects members were seen to write, and how many to delete.
    pub(super) fn count_observations(&self) -> (usize, usize) {
        let deleted = self
            .observations
            .iter()
            .filter(|observation| observation.stamp.is_none())
            .count();
        (self.observations.len() - deleted, deleted)
    }

    pub(super) fn works(&self) -> BTreeSet<String> {
        self.writes.iter().map(|write| write.work.clone()).collect()
    }

    /// Where members differ from what the brokers show.
    pub(super) fn differences(&self, reading: &Reading) -> Vec<String> {
        let mut wanted = self.expected.clone();
        for write in self
            .writes
            .iter()
            .filter(|write| reading.get(&write.work) == Some(&Some(write.stamp)))
        {
            let Some(Content { objects, members }) = &write.content else {
                continue;
            };
            for member in members {
                for object in objects {
                    wanted.insert(Location::new(member, &write.work, object), write.stamp);
                }
            }
        }
        let must_go = self
            .held
            .keys()
            .filter(|location| location.mark().is_none() && !location.was_found());
        let locations: BTreeSet<_> = wanted.keys().chain(must_go).collect();
        let differing = locations
            .into_iter()
            .filter(|location| wanted.get(location) != self.held.get(location));
        differing
            .map(|location| {
                format!(
                    "{location} is {:?}, not {:?}",
                    self.held.get(location),
                    wanted.get(location)
                )
            })
            .collect()
    }

    /// `last` was read once every fault was over.
    pub(super) fn violations(&self, last: &Reading) -> Vec<Violation> {
        let mut found = self.lost_writes(last);
        found.extend(self.unrequested_changes());
        found.extend(self.undue_changes());
        found.extend(self.gaps_in_moves());
        found
    }

    /// Each acknowledged write, and the last reading, must follow from the acknowledged write
    /// before it.
    fn lost_writes(&self, last: &Reading) -> Vec<Violation> {
        // By Work: the last acknowledged state, and then those that unanswered writes since may
        // have left.
        let mut possible = BTreeMap::<&str, Vec<Option<Stamp>>>::new();
        let mut found = Vec::new();
        let mut expect = |work: &str, states: &[Option<Stamp>], state| {
            if !states.contains(&state) {
                let detail =
                    format!("{work} was found at {state:?}, where only {states:?} were possible");
                found.push(Violation {
                    promise: Promise::NoAcknowledgedWriteIsLost,
                    detail,
                });
            }
        };
        for write in &self.writes {
            let states = possible.entry(&write.work).or_insert(vec![None]);
            match write.outcome {
                Outcome::Acknowledged => {
                    expect(&write.work, states, write.replaces);
                    *states = vec![write.leaves()];
                }
                Outcome::Unknown => states.push(write.leaves()),
                Outcome::Refused => {}
            }
        }
        for (work, states) in possible {
            expect(work, &states, last.get(work).copied().flatten());
        }
        found
    }

    fn unrequested_changes(&self) -> Vec<Violation> {
        let mut newest = BTreeMap::<&Location, Stamp>::new();
        let mut found = Vec::new();
        let works = self.works();
        for observation in self
            .observations
            .iter()
            .filter(|observation| works.contains(&observation.location.work))
        {
            let Observation {
                location,
                stamp,
                writes,
                ..
            } = observation;
            let sent = self.writes[..*writes].iter().rev();
            let mut requests = sent
                .filter(|write| write.work == location.work && write.outcome != Outcome::Refused);
            let had = newest.get(location).copied().unwrap_or_default();
            let (promise, what) = match *stamp {
                None => {
                    let mut later = requests.filter(|request| request.stamp > had);
                    let (is_requested, promise) = match location.mark() {
                        Some(mark) => (
                            later.any(|request| request.overrides(mark, location)),
                            Promise::MarkedObjectsStay,
                        ),
                        None => (
                            later.any(|request| !request.wants(location)),
                            Promise::NothingIsDeletedUnbidden,
                        ),
                    };
                    if is_requested {
                        continue;
                    }
                    (promise, format!("was deleted at {had}"))
                }
                Some(stamp) if stamp < had => (
                    Promise::NoMemberGoesBack,
                    format!("went from {had} back to {stamp}"),
                ),
                Some(stamp) => {
                    newest.insert(location, stamp);
                    if requests.any(|request| request.stamp == stamp && request.wants(location)) {
                        continue;
                    }
                    (
                        Promise::OnlyAcceptedContentRuns,
                        format!("got {stamp}, which no accepted write put there"),
                    )
                }
            };
            found.push(self.violation(observation, promise, &what));
        }
        found
    }
}
