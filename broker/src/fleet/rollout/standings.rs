//! Where each cluster stands in a rollout, indexed so that a report costs the same in a fleet of any size.

use imbl::{OrdMap, OrdSet};
use towline_common::model::{names::Name, states::AssignmentState};

use crate::fleet::{
    records::{Assignment, AssignmentKey, Divergence, Key, Step},
    status::Connectivity,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Category {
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
    /// It fell silent with the revision on its way. It is deferred too, until it says whether that arrived.
    SentSilent,
}

/// One stage's clusters by standing.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct StageCounts([u32; 10]);

impl StageCounts {
    pub(super) fn of(self, category: Category) -> u32 {
        self.0[category as usize]
    }

    pub(super) fn all(self) -> u32 {
        self.0.iter().sum()
    }

    pub(super) fn silent(self) -> u32 {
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

    pub(super) fn failed(self) -> u32 {
        self.of(Category::Failed) + self.of(Category::FailedSilent)
    }

    /// Those that took the revision, or an unfinished one before it, and have since fallen silent.
    pub(super) fn lost(self) -> u32 {
        self.of(Category::HealthySilent)
            + self.of(Category::FailedSilent)
            + self.of(Category::SilentSinceEarlier)
    }

    /// Whether over half of those that took the revision have since fallen silent, leaving `excused` of them aside.
    pub(super) fn has_lost_most(self, excused: u32) -> bool {
        let heard = [
            Category::InFlight,
            Category::Failed,
            Category::Healthy,
            Category::Unconfirmed,
        ];
        self.lost().saturating_sub(excused)
            > heard.into_iter().map(|category| self.of(category)).sum()
    }

    /// With those that only an earlier revision may have cut off counted as deferred.
    pub(super) fn without_earlier_losses(mut self) -> Self {
        self.0[Category::Deferred as usize] +=
            std::mem::take(&mut self.0[Category::SilentSinceEarlier as usize]);
        self
    }

    pub(super) fn is_settled(self) -> bool {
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

#[derive(Clone, Default)]
pub(in crate::fleet) struct RolloutIndex {
    counts: OrdMap<(Key, u8), StageCounts>,
    /// Those that a planner must name: (Work, standing, the sequence from which it is in flight, stage, cluster).
    queues: OrdSet<(Key, Category, u64, u8, Name)>,
}

fn category(assignment: &Assignment, connectivity: Connectivity) -> Option<(Category, u64, u8)> {
    let progress = assignment.progress?;
    let said = assignment
        .answer()
        .filter(|_| assignment.is_current())
        .map(|report| report.state);
    let failure = if connectivity == Connectivity::Up {
        Category::Failed
    } else {
        Category::FailedSilent
    };
    let category = match progress.step {
        _ if assignment.divergence == Some(Divergence::Open) => Category::Deferred,
        Step::Waiting if connectivity == Connectivity::Up && !assignment.resending => {
            Category::Waiting
        }
        Step::Waiting if connectivity != Connectivity::Up && progress.lost_with.is_some() => {
            Category::SilentSinceEarlier
        }
        Step::Waiting => Category::Deferred,
        Step::Healthy if connectivity != Connectivity::Up => Category::HealthySilent,
        _ if assignment.lacks_health_rules && connectivity == Connectivity::Up => Category::Failed,
        Step::Healthy if said == Some(AssignmentState::Healthy) && assignment.is_healthy() => {
            Category::Healthy
        }
        Step::Healthy if said == Some(AssignmentState::Healthy) => Category::Unconfirmed,
        Step::Healthy if said.is_none() && assignment.has_content() => Category::Unconfirmed,
        Step::Healthy => Category::Deferred,
        _ if assignment.render_failure().is_some() => Category::Failed,
        Step::TimedOut => failure,
        _ if said == Some(AssignmentState::Failed) => failure,
        Step::Sent { .. } if connectivity == Connectivity::Silent => Category::SentSilent,
        Step::Sent { since, .. } | Step::Progressing(since) => {
            return Some((Category::InFlight, since, progress.stage));
        }
    };
    Some((category, 0, progress.stage))
}

impl RolloutIndex {
    pub(in crate::fleet) fn shift(
        &mut self,
        key: &AssignmentKey,
        old: Option<(&Assignment, Connectivity)>,
        new: Option<(&Assignment, Connectivity)>,
    ) {
        let [old, new] = [old, new].map(|side| {
            side.and_then(|(assignment, connectivity)| category(assignment, connectivity))
        });
        for (entry, is_new) in [(old, false), (new, true)]
            .into_iter()
            .filter(|_| old != new)
        {
            let Some((category, since, stage)) = entry else {
                continue;
            };
            let counts = self.counts.entry((key.work_key(), stage)).or_default();
            let count = &mut counts.0[category as usize];
            *count = if is_new { *count + 1 } else { *count - 1 };
            if counts.all() == 0 {
                self.counts.remove(&(key.work_key(), stage));
            }
            if category <= Category::FailedSilent {
                let entry = (
                    key.work_key(),
                    category,
                    since,
                    stage,
                    key.cluster.name.clone(),
                );
                crate::fleet::tx::set_member(&mut self.queues, entry, is_new);
            }
        }
    }

    pub(super) fn counts(&self, work: &Key, stages: usize) -> Vec<StageCounts> {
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
    pub(super) fn queue<'a>(
        &'a self,
        work: &'a Key,
        wanted: Category,
    ) -> impl Iterator<Item = (u64, u8, &'a Name)> {
        let entries = self
            .queues
            .range((work.clone(), wanted, 0, 0, Name::default())..);
        entries
            .take_while(move |(key, category, ..)| key == work && *category == wanted)
            .map(|(_, _, since, stage, cluster)| (*since, *stage, cluster))
    }
}
