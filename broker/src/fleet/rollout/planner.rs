//! The next move of a rollout, as a function of the fleet and the time.

use std::{collections::BTreeSet, time::Duration};

use towline_common::model::{clock::Time, names::Name};

use super::{
    plan::{OnFailure, RolloutConfig, Stage},
    standings::{Category, StageCounts},
};
use crate::fleet::{
    Fleet,
    records::{AssignmentKey, Key, Phase, Rollout, Step, Work},
    stopwatch::Stopwatch,
};

pub(in crate::fleet) enum RolloutAction {
    Start(Name),
    Expire(Name),
    /// The cluster waits for a dependency's own rollout, so its deadline starts again.
    Extend(Name),
    StartSoak(String),
    StopSoak,
    /// The soak of this stage is over, and its clusters are to say that they are still Healthy.
    Confirm(u8),
    Pass(String),
    Complete,
    Halt,
    RollBack,
}

/// A rollout as it stands.
pub(super) struct RolloutSnapshot<'a> {
    pub(super) plan: RolloutConfig<'a>,
    pub(super) state: &'a Rollout,
    /// By stage.
    pub(super) counts: Vec<StageCounts>,
    pub(super) total: StageCounts,
    /// The first stage that has not passed.
    pub(super) current: usize,
}

impl<'a> RolloutSnapshot<'a> {
    pub(super) fn of(fleet: &Fleet, key: &Key, work: &'a Work) -> Option<Self> {
        let state = work.rollout.as_ref()?;
        let mut plan = RolloutConfig::read(work.stages()).ok()?;
        for stage in plan.stages.iter_mut().filter(|_| state.urgent) {
            stage.soak = Duration::ZERO;
            stage.needs_approval = false;
        }
        let mut counts = fleet.rollout_index.counts(key, plan.stages.len());
        let has_passed = |stage: &&Stage<'_>| {
            state.phase == Phase::Completed || state.passed.contains(stage.name)
        };
        let current = plan.stages.iter().take_while(has_passed).count();
        // In a stage that has not begun, there is nobody yet to weigh them against.
        counts
            .iter_mut()
            .skip(current + 1)
            .for_each(|later| *later = later.without_earlier_losses());
        Some(Self {
            total: counts.iter().copied().sum(),
            plan,
            state,
            counts,
            current,
        })
    }

    pub(super) fn stage(&self) -> Option<(&Stage<'a>, StageCounts)> {
        Some((
            self.plan.stages.get(self.current)?,
            self.counts[self.current],
        ))
    }

    pub(super) fn awaits_approval(&self) -> bool {
        self.stage().is_some_and(|(stage, _)| {
            stage.needs_approval && !self.state.approved.contains(stage.name)
        })
    }

    /// Whether the clusters of a stage may take the revision.
    pub(super) fn is_open_to(&self, stage: u8) -> bool {
        self.state.stopped().is_none()
            && usize::from(stage) < self.current + usize::from(!self.awaits_approval())
    }

    /// The sequence at which the current stage began to soak.
    fn soak_start(&self) -> Option<u64> {
        let (stage, _) = self.stage()?;
        let (soaking, since) = self.state.soaking.as_ref()?;
        (soaking == stage.name).then_some(*since)
    }

    /// As sequences follow the clock, this is when the soak ends unless the broker loses sight meanwhile.
    pub(super) fn soak_end(&self) -> Option<Time> {
        Some(Time(self.soak_start()?) + self.stage()?.0.soak)
    }

    /// The counts in which most who took the revision have fallen silent: the current stage's, or else those of all.
    pub(super) fn silenced(&self) -> Option<StageCounts> {
        let (_, counts) = self.stage()?;
        if counts.has_lost_most(0) {
            return Some(counts);
        }
        self.total
            .has_lost_most(self.state.excused)
            .then_some(self.total)
    }

    /// Whether the revision seems to cut off those who take it, so that no other may. One silence is no pattern.
    pub(super) fn is_held_by_silence(&self) -> bool {
        let takers = self.total.without_earlier_losses();
        self.stage().is_some() && takers.lost() > 1 && takers.has_lost_most(self.state.excused)
    }
}

pub(in crate::fleet) fn next_move(
    fleet: &Fleet,
    key: &Key,
    work: &Work,
    stopwatch: &Stopwatch,
) -> Option<RolloutAction> {
    let at = RolloutSnapshot::of(fleet, key, work).filter(|_| !work.spec.suspend)?;
    let RolloutSnapshot {
        plan, state, total, ..
    } = &at;

    let oldest = fleet.rollout_index.queue(key, Category::InFlight).next();
    if let Some((_, _, cluster)) =
        oldest.filter(|(since, ..)| stopwatch.has_run_out(*since, plan.deadline))
    {
        let is_excused = awaits_dependency(fleet, key, cluster);
        return Some(if is_excused {
            RolloutAction::Extend(cluster.clone())
        } else {
            RolloutAction::Expire(cluster.clone())
        });
    }
    match state.phase {
        Phase::Running
            if total.failed() > plan.max_failures.of(total.all()).max(state.tolerated) =>
        {
            let rolls_back =
                plan.on_failure == OnFailure::Rollback && can_roll_back(fleet, key, work);
            return Some(if rolls_back {
                RolloutAction::RollBack
            } else {
                RolloutAction::Halt
            });
        }
        Phase::Halted(_) | Phase::RolledBack(_) => return None,
        Phase::Running | Phase::Completed => {}
    }

    let unheard = if stopwatch.agents_may_be_reconnecting() {
        total.of(Category::SentSilent)
    } else {
        0
    };
    if let Some((_, stage, cluster)) = fleet.rollout_index.queue(key, Category::Waiting).next()
        && at.is_open_to(stage)
        && total.of(Category::InFlight) + unheard < plan.max_concurrent.of(total.all())
        && !state.paused
        && !at.is_held_by_silence()
    {
        return Some(RolloutAction::Start(cluster.clone()));
    }
    end_of_stage(&at, stopwatch)
}

/// The move that takes the current stage towards passing, or the rollout to its end.
fn end_of_stage(at: &RolloutSnapshot<'_>, stopwatch: &Stopwatch) -> Option<RolloutAction> {
    let RolloutSnapshot { state, total, .. } = at;
    let must_wait = |counts: &StageCounts| {
        state.paused || stopwatch.agents_may_be_reconnecting() && counts.silent() > 0
    };
    let Some((stage, counts)) = at.stage() else {
        let is_done =
            state.phase == Phase::Running && total.is_settled() && total.of(Category::Healthy) > 0;
        return (is_done && !must_wait(total)).then_some(RolloutAction::Complete);
    };
    let unconfirmed = counts.of(Category::Unconfirmed);
    let has_enough = counts.of(Category::Healthy) + unconfirmed >= stage.needs(counts.all());
    let is_ready = has_enough && unconfirmed == 0 && counts.is_settled() && !at.awaits_approval();
    match at.soak_start() {
        Some(_) if !has_enough => Some(RolloutAction::StopSoak),
        _ if !is_ready => None,
        None if !stage.soak.is_zero() => Some(RolloutAction::StartSoak(stage.name.into())),
        Some(since) if !state.confirming => (stopwatch.since(since) >= stage.soak)
            .then_some(RolloutAction::Confirm(at.current as u8)),
        _ => (!must_wait(&counts) && at.silenced().is_none())
            .then(|| RolloutAction::Pass(stage.name.into())),
    }
}

/// Whether the rollout of a dependency, or of one of theirs, has yet to get through a cluster. It has deadlines of its own.
fn awaits_dependency(fleet: &Fleet, key: &Key, cluster: &Name) -> bool {
    let mut pending = vec![key.clone()];
    let mut seen = BTreeSet::from([&key.name]);
    while let Some(next) = pending.pop() {
        let assignment = fleet.assignments.get(&AssignmentKey::new(&next, cluster));
        let Some((work, assignment)) = fleet.works.get(&next).zip(assignment) else {
            continue;
        };
        let is_on_its_way = assignment
            .progress
            .is_some_and(|progress| !matches!(progress.step, Step::Healthy | Step::TimedOut));
        if assignment.waits_for_dependency() && assignment.is_current() {
            let unseen = work
                .latest
                .dependencies
                .keys()
                .filter(|name| seen.insert(name));
            pending.extend(unseen.map(|name| key.beside(name)));
        } else if next != *key && work.is_rolling_out() && is_on_its_way {
            return true;
        }
    }
    false
}

/// Whether some cluster has something to go back to. An undo never goes back to the halt that it was to end.
fn can_roll_back(fleet: &Fleet, key: &Key, work: &Work) -> bool {
    let took_it = fleet
        .assignments_of(key, Name::default())
        .filter(|(_, assignment)| !assignment.is_leaving());
    let took_it =
        took_it.filter(|(_, assignment)| assignment.revision() == Some(work.latest.number));
    let targets: Vec<_> = took_it
        .filter_map(|(_, assignment)| work.rollback_target(assignment))
        .collect();
    let returns_to_halt =
        work.latest.restores.is_some() && targets.iter().any(|revision| revision.has_stopped());
    !targets.is_empty() && !returns_to_halt
}
