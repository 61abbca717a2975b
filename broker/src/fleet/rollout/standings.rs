//! Where each cluster stands in a rollout, indexed so that a report costs the same in a fleet of any size.

use imbl::{OrdMap, OrdSet};
use towline_common::model::{names::Name, states::AssignmentState};

use crate::fleet::{
    records::{Assignment, AssignmentKey, Divergence, Key, Step},
    status::Reach,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Waiting,
    InFlight,
    Failed,
    /// It has failed, and is silent.
    Stranded,
    Healthy,
    /// It was Healthy, and has been told the revision again. Its answer is awaited.
    Unconfirmed,
    /// It was Healthy with the revision, and has since fallen silent.
    Lost,
    /// It has been silent since it took an earlier revision that never completed.
    LostEarlier,
    /// It is silent and owes nothing: no slot, no deadline.
    Deferred,
    /// It fell silent with the revision on its way. It is deferred too, until it says whether that arrived.
    Unheard,
}

/// One stage's clusters by standing.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Counts([u32; 10]);

impl Counts {
    pub(super) fn of(self, standing: Standing) -> u32 {
        self.0[standing as usize]
    }

    pub(super) fn all(self) -> u32 {
        self.0.iter().sum()
    }

    pub(super) fn silent(self) -> u32 {
        [
            Standing::Lost,
            Standing::LostEarlier,
            Standing::Deferred,
            Standing::Unheard,
        ]
        .into_iter()
        .map(|it| self.of(it))
        .sum()
    }

    pub(super) fn failed(self) -> u32 {
        self.of(Standing::Failed) + self.of(Standing::Stranded)
    }

    /// Those that took the revision, or an unfinished one before it, and have since fallen silent.
    pub(super) fn lost(self) -> u32 {
        self.of(Standing::Lost) + self.of(Standing::Stranded) + self.of(Standing::LostEarlier)
    }

    /// Whether over half of those that took the revision have since fallen silent, leaving `excused` of them aside.
    pub(super) fn has_lost_most(self, excused: u32) -> bool {
        let heard = [
            Standing::InFlight,
            Standing::Failed,
            Standing::Healthy,
            Standing::Unconfirmed,
        ];
        self.lost().saturating_sub(excused)
            > heard.into_iter().map(|standing| self.of(standing)).sum()
    }

    /// With those that only an earlier revision may have cut off counted as deferred.
    pub(super) fn without_earlier_losses(mut self) -> Self {
        self.0[Standing::Deferred as usize] +=
            std::mem::take(&mut self.0[Standing::LostEarlier as usize]);
        self
    }

    pub(super) fn is_settled(self) -> bool {
        self.of(Standing::Waiting) + self.of(Standing::InFlight) == 0
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(stages: I) -> Self {
        stages.fold(Self::default(), |sum, stage| {
            Self(std::array::from_fn(|index| sum.0[index] + stage.0[index]))
        })
    }
}

#[derive(Clone, Default)]
pub(in crate::fleet) struct Standings {
    counts: OrdMap<(Key, u8), Counts>,
    /// Those that a planner must name: (Work, standing, the sequence from which it is in flight, stage, cluster).
    queues: OrdSet<(Key, Standing, u64, u8, Name)>,
}

fn standing(assignment: &Assignment, reach: Reach) -> Option<(Standing, u64, u8)> {
    let trial = assignment.trial?;
    let said = assignment
        .answer()
        .filter(|_| assignment.is_current())
        .map(|report| report.state);
    let failure = if reach == Reach::Up {
        Standing::Failed
    } else {
        Standing::Stranded
    };
    let standing = match trial.step {
        _ if assignment.divergence == Some(Divergence::Open) => Standing::Deferred,
        Step::Behind if reach == Reach::Up && !assignment.resending => Standing::Waiting,
        Step::Behind if reach != Reach::Up && trial.lost_with.is_some() => Standing::LostEarlier,
        Step::Behind => Standing::Deferred,
        Step::Proved if reach != Reach::Up => Standing::Lost,
        _ if assignment.lacks_health_rules && reach == Reach::Up => Standing::Failed,
        Step::Proved if said == Some(AssignmentState::Healthy) && assignment.is_healthy() => {
            Standing::Healthy
        }
        Step::Proved if said == Some(AssignmentState::Healthy) => Standing::Unconfirmed,
        Step::Proved if said.is_none() && assignment.has_content() => Standing::Unconfirmed,
        Step::Proved => Standing::Deferred,
        _ if assignment.render_failure().is_some() => Standing::Failed,
        Step::Late => failure,
        _ if said == Some(AssignmentState::Failed) => failure,
        Step::Offered { .. } if reach == Reach::Silent => Standing::Unheard,
        Step::Offered { since, .. } | Step::Trying(since) => {
            return Some((Standing::InFlight, since, trial.stage));
        }
    };
    Some((standing, 0, trial.stage))
}

impl Standings {
    pub(in crate::fleet) fn shift(
        &mut self,
        key: &AssignmentKey,
        old: Option<(&Assignment, Reach)>,
        new: Option<(&Assignment, Reach)>,
    ) {
        let [old, new] =
            [old, new].map(|side| side.and_then(|(assignment, reach)| standing(assignment, reach)));
        for (entry, is_new) in [(old, false), (new, true)]
            .into_iter()
            .filter(|_| old != new)
        {
            let Some((standing, since, stage)) = entry else {
                continue;
            };
            let counts = self.counts.entry((key.work_key(), stage)).or_default();
            let count = &mut counts.0[standing as usize];
            *count = if is_new { *count + 1 } else { *count - 1 };
            if counts.all() == 0 {
                self.counts.remove(&(key.work_key(), stage));
            }
            if standing <= Standing::Stranded {
                let entry = (
                    key.work_key(),
                    standing,
                    since,
                    stage,
                    key.cluster.name.clone(),
                );
                crate::fleet::tx::set_member(&mut self.queues, entry, is_new);
            }
        }
    }

    pub(super) fn counts(&self, work: &Key, stages: usize) -> Vec<Counts> {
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
        wanted: Standing,
    ) -> impl Iterator<Item = (u64, u8, &'a Name)> {
        let entries = self
            .queues
            .range((work.clone(), wanted, 0, 0, Name::default())..);
        entries
            .take_while(move |(key, standing, ..)| key == work && *standing == wanted)
            .map(|(_, _, since, stage, cluster)| (*since, *stage, cluster))
    }
}
