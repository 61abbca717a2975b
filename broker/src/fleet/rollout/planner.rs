//! The next move of a rollout, as a function of the fleet and the time.

use towline_common::{clock::Time, names::Name, net::SILENCE};

use super::{
    plan::{OnFailure, Plan, Stage},
    standings::{Counts, Standing},
};
use crate::fleet::{
    Fleet,
    records::{Key, Phase, Rollout, Work},
};

pub(in crate::fleet) enum Move {
    Start(Name),
    Expire(Name),
    StartSoak(String),
    StopSoak,
    Pass(String),
    Complete,
    Halt,
    RollBack,
}

/// A rollout as it stands.
pub(super) struct Position<'a> {
    pub(super) plan: Plan<'a>,
    pub(super) state: &'a Rollout,
    /// By stage.
    pub(super) counts: Vec<Counts>,
    pub(super) total: Counts,
    /// The first stage that has not passed.
    pub(super) current: usize,
}

impl<'a> Position<'a> {
    pub(super) fn of(fleet: &Fleet, key: &Key, work: &'a Work) -> Option<Self> {
        let (state, plan) = (work.rollout.as_ref()?, Plan::read(work.stages()).ok()?);
        let counts = fleet.standings.counts(key, plan.stages.len());
        let has_passed = |stage: &&Stage<'_>| state.phase == Phase::Completed || state.passed.contains(stage.name);
        let current = plan.stages.iter().take_while(has_passed).count();
        Some(Self { total: counts.iter().copied().sum(), plan, state, counts, current })
    }

    pub(super) fn stage(&self) -> Option<(&Stage<'a>, Counts)> {
        Some((self.plan.stages.get(self.current)?, self.counts[self.current]))
    }

    pub(super) fn awaits_approval(&self) -> bool {
        self.stage().is_some_and(|(stage, _)| stage.needs_approval && !self.state.approved.contains(stage.name))
    }

    /// Whether the clusters of a stage may take the revision.
    pub(super) fn lets_in(&self, stage: u8) -> bool {
        self.state.stopped().is_none() && usize::from(stage) < self.current + usize::from(!self.awaits_approval())
    }

    pub(super) fn soak_end(&self) -> Option<Time> {
        let ((stage, _), (soaking, since)) = (self.stage()?, self.state.soaking.as_ref()?);
        (soaking == stage.name).then(|| *since + stage.soak)
    }
}

pub(in crate::fleet) fn next_move(fleet: &Fleet, key: &Key, work: &Work, now: Time) -> Option<Move> {
    let at = Position::of(fleet, key, work).filter(|_| !work.spec.suspend)?;
    let Position { plan, state, total, .. } = &at;
    // Time in which no broker served counts against no cluster, and agents need a moment to come back after it.
    let serving_since = fleet.lineage.serving_since;
    let is_regrouping = now < serving_since + SILENCE;

    let oldest = fleet.standings.queue(key, Standing::InFlight).next();
    if let Some((_, _, cluster)) = oldest.filter(|(since, ..)| *since.max(&serving_since) + plan.deadline <= now) {
        return Some(Move::Expire(cluster.clone()));
    }
    match state.phase {
        Phase::Running if total.of(Standing::Failed) > plan.max_failures.of(total.all()).max(state.tolerated) => {
            let may_roll_back = plan.on_failure == OnFailure::Rollback && state.last_good.is_some();
            return Some(if may_roll_back { Move::RollBack } else { Move::Halt });
        }
        Phase::Halted(_) | Phase::RolledBack(_) => return None,
        Phase::Running | Phase::Completed => {}
    }

    let in_flight = total.of(Standing::InFlight) + if is_regrouping { total.of(Standing::Unheard) } else { 0 };
    if let Some((_, stage, cluster)) = fleet.standings.queue(key, Standing::Waiting).next()
        && at.lets_in(stage)
        && in_flight < plan.max_concurrent.of(total.all())
        && !state.paused
    {
        return Some(Move::Start(cluster.clone()));
    }

    let must_wait = |counts: &Counts| state.paused || is_regrouping && counts.silent() > 0;
    let Some((stage, counts)) = at.stage() else {
        let is_done = state.phase == Phase::Running && total.is_settled() && total.of(Standing::Healthy) > 0;
        return (is_done && !must_wait(total)).then_some(Move::Complete);
    };
    let has_enough = counts.of(Standing::Healthy) >= stage.needs(counts.all());
    let is_ready = has_enough && counts.is_settled() && !at.awaits_approval();
    match at.soak_end() {
        Some(_) if !has_enough => Some(Move::StopSoak),
        None if is_ready && !stage.soak.is_zero() => Some(Move::StartSoak(stage.name.into())),
        end => {
            (is_ready && !must_wait(&counts) && end.is_none_or(|end| end <= now)).then(|| Move::Pass(stage.name.into()))
        }
    }
}
