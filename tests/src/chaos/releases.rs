//! The promises about the staged Work: which revision a member is due, and what a failed one may
//! remove.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::{Duration, Instant},
};

use super::{
    history::{History, Location, Observation, Promise, Stamp, Violation, time_of_day},
    plan::AGENTS,
    testbed::member_name,
};
use crate::secs;

pub(super) const WORK: &str = "staged";
/// A real member, and a simulated one.
pub(super) const CANARIES: [usize; 2] = [0, AGENTS];
pub(super) const SOAK: Duration = secs(5);
/// What a soak may lack: a broker takes up to 3 s to notice an outage, and the rig sees a real
/// canary through a watch.
const SLACK: Duration = Duration::from_millis(3_500);
/// The start of the name of an object that the rig makes for a broken revision to adopt.
pub(super) const FOUND: &str = "found-";
pub(super) const FOUND_STAMP: Stamp = 0;

pub(super) struct Revision {
    /// Of its content, so an undo has an earlier one's.
    pub(super) stamp: Stamp,
    pub(super) objects: BTreeSet<String>,
    /// It can never be Healthy.
    pub(super) is_broken: bool,
    pub(super) is_undo: bool,
    pub(super) skips_soak: bool,
    /// It cannot have been stored before this.
    pub(super) sent: Instant,
}

impl fmt::Display for Revision {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self {
                skips_soak: true, ..
            } => "undo --now",
            Self { is_undo: true, .. } => "undo",
            Self {
                is_broken: true, ..
            } => "broken",
            _ => "good",
        };
        write!(
            out,
            "{} {kind}: {} in {:?}",
            time_of_day(self.sent),
            self.stamp,
            self.objects
        )
    }
}

/// What is known of one object on one member. Revisions are named by their index, at the lowest
/// that fits.
#[derive(Default)]
struct ObjectProgress {
    /// The last good revision that it ran. Only a later one may replace that, and a rollback
    /// returns to it.
    good: usize,
    /// The last broken one.
    broken: usize,
    /// It exists, and was not made by a broken revision.
    is_established: bool,
}

fn is_canary(member: &str) -> bool {
    CANARIES
        .into_iter()
        .any(|index| member_name(index) == member)
}

impl Location {
    /// The rig made it, and no good revision ever has it.
    pub(super) fn was_found(&self) -> bool {
        self.work == WORK
            && self.object.starts_with(FOUND)
            && self.member == member_name(CANARIES[0])
    }
}

impl History {
    pub(super) fn undue_changes(&self) -> Vec<Violation> {
        let shipped_again = self
            .revisions
            .iter()
            .filter(|revision| revision.is_undo && revision.is_broken);
        let mut found: Vec<_> = shipped_again
            .map(|revision| Violation {
                promise: Promise::OnlyDueRevisionsRun,
                detail: format!(
                    "an undo of {WORK} went to {}, which had failed",
                    revision.stamp
                ),
            })
            .collect();
        let mut progress_by_location = BTreeMap::<&Location, ObjectProgress>::new();
        for observation in self
            .observations
            .iter()
            .filter(|observation| observation.location.work == WORK)
        {
            let progress = progress_by_location
                .entry(&observation.location)
                .or_default();
            found.extend(match observation.stamp {
                Some(stamp) => self.check_change(observation, stamp, progress),
                None => self.check_deletion(observation, progress),
            });
        }
        found
    }

    fn check_change(
        &self,
        observation: &Observation,
        stamp: Stamp,
        progress: &mut ObjectProgress,
    ) -> Option<Violation> {
        if observation.location.was_found() && stamp == FOUND_STAMP {
            progress.is_established = true;
            return None;
        }
        let mut why_not_due = format!(
            "which is older than {}, and no undo went to it",
            self.revisions.get(progress.good)?.stamp
        );
        for (index, revision) in self.revisions.iter().enumerate().skip(progress.good) {
            if revision.stamp != stamp || revision.is_broken && index < progress.broken {
                continue;
            }
            match self.why_not_due(revision, observation) {
                Some(why) => why_not_due = why,
                None if revision.is_broken => {
                    progress.broken = index;
                    return None;
                }
                // The next one may have taken its place before the member's acknowledgement came,
                // and the broker then does not count it as having run there.
                None if self
                    .revisions
                    .get(index + 1)
                    .is_some_and(|next| next.sent <= observation.time) =>
                {
                    return None;
                }
                None => {
                    progress.good = index;
                    progress.is_established = true;
                    return None;
                }
            }
        }
        Some(self.violation(
            observation,
            Promise::OnlyDueRevisionsRun,
            &format!("got {stamp}, {why_not_due}"),
        ))
    }

    fn check_deletion(
        &self,
        observation: &Observation,
        progress: &mut ObjectProgress,
    ) -> Option<Violation> {
        if !progress.is_established {
            return None;
        }
        progress.is_established = false;
        let later = self
            .revisions
            .iter()
            .skip(progress.good + 1)
            .filter(|revision| revision.sent <= observation.time);
        let dropping: Vec<_> = later
            .filter(|revision| !revision.objects.contains(&observation.location.object))
            .collect();
        let is_pruned = dropping
            .iter()
            .any(|it| !it.is_broken && self.why_not_due(it, observation).is_none());
        if observation.location.was_found() {
            let what =
                "was deleted, though it was there before the failed revision that adopted it";
            Some(self.violation(observation, Promise::FailedRevisionsRemoveNothing, what))
        } else if is_pruned {
            None
        } else if let Some(broken) = dropping.iter().rfind(|revision| revision.is_broken) {
            let what = format!(
                "was deleted, and only the failed revision {} lacks it",
                broken.stamp
            );
            Some(self.violation(observation, Promise::FailedRevisionsRemoveNothing, &what))
        } else {
            Some(self.violation(
                observation,
                Promise::NothingIsDeletedUnbidden,
                "was deleted, and no due revision lacks it",
            ))
        }
    }

    /// Why the member was not due the revision at the time of the observation, if it was not.
    fn why_not_due(&self, revision: &Revision, observation: &Observation) -> Option<String> {
        if observation.time < revision.sent {
            return Some("before any request asked for that again".into());
        }
        if is_canary(&observation.location.member) || revision.skips_soak && !revision.is_broken {
            return None;
        }
        if revision.is_broken {
            return Some("which never passed the canaries".into());
        }
        let is_trial = |it: &&Observation| {
            it.location.work == WORK
                && it.stamp == Some(revision.stamp)
                && is_canary(&it.location.member)
        };
        let start = self
            .observations
            .iter()
            .find(is_trial)
            .map_or(observation.time, |first| first.time.max(revision.sent));
        let watched = self.time_with_store(start, observation.time);
        (watched + SLACK < SOAK).then(|| format!("after {watched:.1?} of its soak of {SOAK:?}"))
    }

    fn time_with_store(&self, start: Instant, end: Instant) -> Duration {
        let lost = self.outages.iter().map(|outage| {
            outage
                .end
                .min(end)
                .saturating_duration_since(outage.start.max(start))
        });
        end.saturating_duration_since(start)
            .saturating_sub(lost.sum())
    }
}
