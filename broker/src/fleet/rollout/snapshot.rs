//! A rollout as it stands: its settings, its record and its counts together.

use std::time::Duration;

use towline_common::model::{clock::Time, names::Name};
use towline_proto::v1::CheckResult;

use super::config::{RolloutConfig, Stage};
use crate::fleet::{
    hold::active::freezes_of_work,
    model::{
        checks::{Verdict, verdict},
        fleet::Fleet,
        rollout_index::{Category, StageCounts},
    },
    records::{Key, Phase, Rollout, Work},
};

/// What the planner decides from, and what the status is made from.
pub(crate) struct RolloutSnapshot<'a> {
    pub(crate) config: RolloutConfig<'a>,
    pub(crate) state: &'a Rollout,
    /// By stage.
    pub(crate) counts: Vec<StageCounts>,
    pub(crate) total: StageCounts,
    /// The first stage that has not passed.
    pub(crate) current: usize,
    /// A freeze covers the Work on every cluster.
    pub(crate) is_frozen: bool,
    /// A cluster of the stage that soaks may run a hand edit in place of the revision.
    pub(crate) is_repair_stopped: bool,
    /// One of the checks that get no answer.
    pub(crate) unanswered: Option<Unanswered>,
}

pub(crate) struct Unanswered {
    pub(crate) cluster: Name,
    pub(crate) result: CheckResult,
}

impl Unanswered {
    fn first(fleet: &Fleet, key: &Key) -> Option<Self> {
        let (_, cluster) = fleet.rollout_index.queue(key, Category::Unchecked).next()?;
        let Verdict::Unanswered(result) = verdict(fleet.assignment(key, cluster)?) else {
            return None;
        };
        let cluster = cluster.clone();
        Some(Self { cluster, result })
    }
}

/// A selector is taken to cover the stage, as telling would take a look at each of its clusters.
fn may_stop_repair(fleet: &Fleet, work: &Key, stage: usize) -> bool {
    let is_in_stage = |cluster: &Name| {
        let progress = fleet.assignment(work, cluster).and_then(|it| it.progress);
        progress.is_some_and(|progress| usize::from(progress.stage) == stage)
    };
    fleet.freezes_in(&work.workspace).any(|(key, freeze)| {
        let covers_stage = key.only_on.as_ref().is_none_or(is_in_stage);
        freeze.stop_repair && freeze.scope.has_work(&work.name) && covers_stage
    })
}

impl<'a> RolloutSnapshot<'a> {
    /// None unless the Work has a rollout.
    pub(crate) fn of(fleet: &Fleet, key: &Key, work: &'a Work) -> Option<Self> {
        let state = work.rollout.as_ref()?;
        // The spec was checked when it was applied.
        let mut config = RolloutConfig::read(work.rollout_spec()).ok()?;
        if state.urgent {
            for stage in &mut config.stages {
                stage.soak = Duration::ZERO;
                stage.needs_approval = false;
            }
        }
        let mut counts = fleet.rollout_index.counts(key, config.stages.len());
        let has_passed = |stage: &&Stage<'_>| {
            state.phase == Phase::Completed || state.passed.contains(stage.name)
        };
        let current = config.stages.iter().take_while(has_passed).count();
        // In a stage that has not begun, there is nobody yet to weigh them against.
        for later in counts.iter_mut().skip(current + 1) {
            *later = later.without_earlier_losses();
        }
        let total: StageCounts = counts.iter().copied().sum();
        let has_unanswered = total.of(Category::Unchecked) > 0;
        Some(Self {
            total,
            is_repair_stopped: state.soaking.is_some() && may_stop_repair(fleet, key, current),
            is_frozen: freezes_of_work(fleet, key).next().is_some(),
            unanswered: has_unanswered
                .then(|| Unanswered::first(fleet, key))
                .flatten(),
            config,
            state,
            counts,
            current,
        })
    }

    /// The current stage and its counts. None once all have passed.
    pub(crate) fn stage(&self) -> Option<(&Stage<'a>, StageCounts)> {
        let stage = self.config.stages.get(self.current)?;
        Some((stage, self.counts[self.current]))
    }

    /// No further cluster takes the revision, and no stage passes.
    pub(crate) fn stands_still(&self) -> bool {
        self.state.paused || self.is_frozen
    }

    /// Most clusters are still to get the revision when their holds end. The rollout waits for
    /// that, as only one that is under way can halt or roll back.
    pub(crate) fn is_mostly_held(&self) -> bool {
        self.total.of(Category::Held) * 2 > self.total.all()
    }

    /// Whether waiting alone may never move it.
    pub(crate) fn needs_attention(&self) -> bool {
        if self.state.phase != Phase::Running || self.stands_still() || self.awaits_approval() {
            return false;
        }
        let (needed, counts) = match self.stage() {
            Some((stage, counts)) => (stage.needs(counts.all()), counts),
            None => (1, self.total),
        };
        let never = counts.of(Category::Pinned) + counts.failed() + counts.silent();
        counts.all() - never < needed || self.unanswered.is_some() || self.silenced().is_some()
    }

    pub(crate) fn awaits_approval(&self) -> bool {
        self.stage().is_some_and(|(stage, _)| {
            stage.needs_approval && !self.state.approved.contains(stage.name)
        })
    }

    /// Whether the clusters of a stage may take the revision.
    pub(crate) fn is_open_to(&self, stage: u8) -> bool {
        let stage = usize::from(stage);
        let has_begun = stage < self.current || (stage == self.current && !self.awaits_approval());
        has_begun && self.state.stopped().is_none()
    }

    /// The sequence at which the current stage began to soak.
    pub(crate) fn soak_start(&self) -> Option<u64> {
        let (stage, _) = self.stage()?;
        let (soaking, since) = self.state.soaking.as_ref()?;
        (soaking == stage.name).then_some(*since)
    }

    /// As sequences follow the clock, this is when the soak ends unless the broker loses sight
    /// meanwhile.
    pub(crate) fn soak_end(&self) -> Option<Time> {
        let start = self.soak_start().filter(|_| !self.state.unchecked)?;
        Some(Time(start) + self.stage()?.0.soak)
    }

    /// The counts in which most who took the revision have fallen silent: the current stage's, or
    /// else those of all.
    pub(crate) fn silenced(&self) -> Option<StageCounts> {
        let (_, counts) = self.stage()?;
        if counts.has_lost_most(0) {
            return Some(counts);
        }
        self.total
            .has_lost_most(self.state.excused)
            .then_some(self.total)
    }

    /// Whether the revision seems to cut off those who take it, so that no other may. One silence
    /// is no pattern.
    pub(crate) fn is_held_by_silence(&self) -> bool {
        let takers = self.total.without_earlier_losses();
        self.stage().is_some() && takers.lost() > 1 && takers.has_lost_most(self.state.excused)
    }
}
