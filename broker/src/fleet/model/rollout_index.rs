//! Where each cluster stands in a rollout, indexed so that a report costs the same in a fleet of
//! any size.

use imbl::{OrdMap, OrdSet};
use towline_common::model::{names::Name, states::AssignmentState};

use super::{
    assignment_state::Connectivity,
    checks::{Verdict, verdict},
};
use crate::fleet::records::{
    Assignment, AssignmentKey, Divergence, Key, RolloutProgress, Step, WithheldChange,
};

/// How a cluster counts in a rollout: its step, together with its report and its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Category {
    Waiting,
    InFlight,
    Failed,
    /// It has failed, and is silent.
    FailedSilent,
    Healthy,
    /// It was Healthy, and has been told the revision again. Its answer is awaited.
    Unconfirmed,
    /// It was Healthy with the revision, and has since fallen silent.
    HealthySilent,
    /// It has been silent since it took an earlier revision that never completed.
    SilentSinceEarlier,
    /// It is silent and owes nothing: no slot, no deadline.
    Deferred,
    /// It fell silent with the revision on its way. It is deferred too, until it says whether that
    /// arrived.
    SentSilent,
    /// A freeze or a closed window keeps the revision from it, so it is deferred.
    Held,
    /// It is pinned to another revision, and so deferred with no end in sight.
    Pinned,
    /// It is Healthy, and one of its stage's checks gets no answer.
    Unchecked,
}

impl Category {
    /// Whether the planner must be able to name these clusters, and not only count them.
    fn is_queued(self) -> bool {
        matches!(
            self,
            Self::Waiting | Self::InFlight | Self::Failed | Self::FailedSilent | Self::Unchecked
        )
    }
}

/// One stage's clusters by category.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct StageCounts([u32; 13]);

impl StageCounts {
    pub(crate) fn of(self, category: Category) -> u32 {
        self.0[category as usize]
    }

    pub(crate) fn all(self) -> u32 {
        self.0.iter().sum()
    }

    pub(crate) fn silent(self) -> u32 {
        [
            Category::HealthySilent,
            Category::SilentSinceEarlier,
            Category::Deferred,
            Category::SentSilent,
        ]
        .into_iter()
        .map(|it| self.of(it))
        .sum()
    }

    pub(crate) fn held(self) -> u32 {
        self.of(Category::Held) + self.of(Category::Pinned)
    }

    /// Those whose word on the soak is awaited.
    pub(crate) fn undecided(self) -> u32 {
        self.of(Category::Unconfirmed) + self.of(Category::Unchecked)
    }

    pub(crate) fn failed(self) -> u32 {
        self.of(Category::Failed) + self.of(Category::FailedSilent)
    }

    /// Those that took the revision, or an unfinished one before it, and have since fallen silent.
    pub(crate) fn lost(self) -> u32 {
        self.of(Category::HealthySilent)
            + self.of(Category::FailedSilent)
            + self.of(Category::SilentSinceEarlier)
    }

    /// Whether over half of those that took the revision have since fallen silent, leaving
    /// `excused` of them aside.
    pub(crate) fn has_lost_most(self, excused: u32) -> bool {
        let heard = [
            Category::InFlight,
            Category::Failed,
            Category::Healthy,
            Category::Unconfirmed,
            Category::Unchecked,
        ];
        self.lost().saturating_sub(excused)
            > heard.into_iter().map(|category| self.of(category)).sum()
    }

    /// With those that only an earlier revision may have cut off counted as deferred.
    pub(crate) fn without_earlier_losses(mut self) -> Self {
        let earlier = std::mem::take(&mut self.0[Category::SilentSinceEarlier as usize]);
        self.0[Category::Deferred as usize] += earlier;
        self
    }

    pub(crate) fn is_settled(self) -> bool {
        self.of(Category::Waiting) + self.of(Category::InFlight) == 0
    }
}

impl std::iter::Sum for StageCounts {
    fn sum<I: Iterator<Item = Self>>(stages: I) -> Self {
        stages.fold(Self::default(), |sum, stage| {
            Self(std::array::from_fn(|index| sum.0[index] + stage.0[index]))
        })
    }
}

/// One cluster's place in the index. The fields are in the order in which they sort.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueuePosition {
    category: Category,
    /// The sequence from which it is in flight, or else 0.
    pub(crate) since: u64,
    pub(crate) stage: u8,
}

impl QueuePosition {
    /// None unless the Work has a rollout.
    pub(super) fn of(assignment: &Assignment, connectivity: Connectivity) -> Option<Self> {
        let progress = assignment.progress?;
        let category = categorize(assignment, progress, connectivity);
        let since = match (category, progress.step) {
            (Category::InFlight, Step::Sent { since, .. } | Step::Progressing(since)) => since,
            _ => 0,
        };
        Some(Self {
            category,
            since,
            stage: progress.stage,
        })
    }
}

fn categorize(
    assignment: &Assignment,
    progress: RolloutProgress,
    connectivity: Connectivity,
) -> Category {
    let is_up = connectivity == Connectivity::Up;
    let answer = assignment.answer().filter(|_| assignment.is_current());
    let reported = answer.map(|report| report.state);
    let reported_healthy = reported == Some(AssignmentState::Healthy);
    let failure = if is_up {
        Category::Failed
    } else {
        Category::FailedSilent
    };
    let is_withheld = assignment.withheld_change() == Some(WithheldChange::Revision);
    let is_stopped_short =
        assignment.withheld_directive().is_some() && reported != Some(AssignmentState::Failed);
    match progress.step {
        _ if assignment.divergence == Some(Divergence::Open) => Category::Deferred,
        Step::Waiting if is_up && is_withheld && assignment.pin.is_some() => Category::Pinned,
        Step::Waiting if is_up && is_withheld => Category::Held,
        Step::Sent { .. } | Step::Progressing(_) if is_stopped_short && is_up => Category::Held,
        Step::Sent { .. } | Step::Progressing(_) if is_stopped_short => Category::Deferred,
        Step::Waiting if is_up && !assignment.resending => Category::Waiting,
        Step::Waiting if !is_up && progress.lost_with.is_some() => Category::SilentSinceEarlier,
        Step::Waiting => Category::Deferred,
        _ if assignment.breach.is_some() => failure,
        Step::WasHealthy if !is_up => Category::HealthySilent,
        _ if assignment.lacks_health_rules && is_up => Category::Failed,
        Step::WasHealthy if reported_healthy && assignment.is_healthy() => {
            match verdict(assignment) {
                Verdict::Passed => Category::Healthy,
                Verdict::Pending => Category::Unconfirmed,
                Verdict::Unanswered(_) => Category::Unchecked,
            }
        }
        Step::WasHealthy if reported_healthy => Category::Unconfirmed,
        Step::WasHealthy if reported.is_none() && assignment.has_content() => Category::Unconfirmed,
        Step::WasHealthy => Category::Deferred,
        _ if assignment.render_failure().is_some() => Category::Failed,
        Step::TimedOut => failure,
        _ if reported == Some(AssignmentState::Failed) => failure,
        Step::Sent { .. } if connectivity == Connectivity::Silent => Category::SentSilent,
        Step::Sent { .. } | Step::Progressing(_) => Category::InFlight,
    }
}

/// The clusters of all rollouts.
#[derive(Clone, Default)]
pub(crate) struct RolloutIndex {
    /// By Work and stage.
    counts: OrdMap<(Key, u8), StageCounts>,
    /// (Work, position, the name of a cluster), for the categories that are queued.
    queues: OrdSet<(Key, QueuePosition, Name)>,
}

impl RolloutIndex {
    pub(super) fn shift(
        &mut self,
        key: &AssignmentKey,
        from: Option<QueuePosition>,
        to: Option<QueuePosition>,
    ) {
        if from == to {
            return;
        }
        if let Some(position) = from {
            self.remove(key, position);
        }
        if let Some(position) = to {
            self.insert(key, position);
        }
    }

    fn insert(&mut self, key: &AssignmentKey, position: QueuePosition) {
        let counts = self
            .counts
            .entry((key.work_key(), position.stage))
            .or_default();
        counts.0[position.category as usize] += 1;
        if position.category.is_queued() {
            self.queues
                .insert((key.work_key(), position, key.cluster.name.clone()));
        }
    }

    fn remove(&mut self, key: &AssignmentKey, position: QueuePosition) {
        let counts = self
            .counts
            .entry((key.work_key(), position.stage))
            .or_default();
        counts.0[position.category as usize] -= 1;
        if counts.all() == 0 {
            self.counts.remove(&(key.work_key(), position.stage));
        }
        if position.category.is_queued() {
            self.queues
                .remove(&(key.work_key(), position, key.cluster.name.clone()));
        }
    }

    pub(crate) fn counts(&self, work: &Key, stages: usize) -> Vec<StageCounts> {
        (0..stages)
            .map(|stage| {
                self.counts
                    .get(&(work.clone(), stage as u8))
                    .copied()
                    .unwrap_or_default()
            })
            .collect()
    }

    /// Those in flight come oldest first, and the others by stage.
    pub(crate) fn queue<'a>(
        &'a self,
        work: &'a Key,
        category: Category,
    ) -> impl Iterator<Item = (QueuePosition, &'a Name)> {
        let first = QueuePosition {
            category,
            since: 0,
            stage: 0,
        };
        self.queues
            .range((work.clone(), first, Name::default())..)
            .take_while(move |(key, position, _)| key == work && position.category == category)
            .map(|(_, position, cluster)| (*position, cluster))
    }
}
