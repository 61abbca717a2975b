//! Decides when the latest orders become the active revision.

use std::sync::Arc;

use tokio::time::Instant;
use towline_common::{
    spec::removal::Terms,
    states::{AssignmentState, Capability},
};
use towline_proto::v1::Directive;

use super::{Round, Runner, memory::Memory, report::Verdict};
use crate::{
    executor::holding::{Active, Leftover, Orders, account},
    work::WorkKey,
};

impl Runner {
    /// Makes the latest orders the active ones, or says what holds them back.
    pub(super) fn advance(&mut self, round: &mut Round) -> Option<Verdict> {
        let held_back = self.obstacle(round);
        let orders = self.orders.clone();
        let Directive { revision, sequence, .. } = &orders.directive;
        if held_back.is_none() {
            let is_active = self.progress.active.as_ref().map(|active| active.content.digest())
                == orders.content.as_ref().map(|content| content.digest());
            if !is_active {
                self.activate();
            } else if self.progress.active.as_ref().is_some_and(|active| active.sequence != *sequence) {
                Arc::make_mut(&mut self.progress)
                    .active
                    .iter_mut()
                    .for_each(|active| (active.revision, active.sequence) = (*revision, *sequence));
            }
        }
        let plan = self.plan();
        // Orders whose account cannot be read are held back, and the active revision goes on under its own.
        self.account = account(&orders.directive, plan.as_deref()).unwrap_or_else(|_| plan.as_ref()?.account.clone());
        held_back
    }

    fn obstacle(&self, round: &mut Round) -> Option<Verdict> {
        let Orders { directive, content, .. } = &*self.orders;
        let unsupported = |problem: String| {
            Some((
                AssignmentState::Failed,
                "Unsupported",
                format!("this agent cannot carry it out, and changes nothing: {problem}"),
            ))
        };
        if let Some(missing) = directive.requires.iter().find(|capability| **capability != Capability::Work) {
            return unsupported(format!("it lacks the capability {missing:?}; upgrade it"));
        }
        if let Err(problem) = account(directive, None).and(Terms::of(directive)) {
            return unsupported(problem);
        }
        let suspended = |what: &str| {
            Some((AssignmentState::Pending, "Suspended", format!("the Work is suspended, so {what} waits")))
        };
        let plan = match content.as_ref().map(|content| (content.digest(), &content.plan)) {
            None if directive.tombstone.is_none() => return unsupported("it names no bundle".into()),
            None => return if directive.suspend { suspended("its removal") } else { None },
            Some((_, Err(problem))) => return unsupported(problem.clone()),
            Some((digest, _))
                if self.progress.active.as_ref().is_some_and(|active| active.content.digest() == digest) =>
            {
                return None;
            }
            Some(_) if directive.suspend => return suspended(&format!("revision {}", directive.revision)),
            Some((_, Ok(plan))) => plan,
        };
        let registry = self.executor.registry.lock();
        let (name, why) = plan.depends_on.iter().find_map(|name| {
            Some((name, registry.unmet(&WorkKey { name: name.clone(), ..self.owner.work.clone() })?))
        })?;
        round.waits_on_registry = true;
        Some((AssignmentState::Pending, "WaitingForDependency", format!("it waits for Work {name:?}, which {why}")))
    }

    /// What the old revision had and the new one lacks becomes leftovers. `find_strays` finds those that no revision
    /// names.
    fn activate(&mut self) {
        let (old, orders) = (self.plan(), self.orders.clone());
        let new = orders.content.as_ref().and_then(|content| content.plan.clone().ok());
        let targets = new.as_ref().map_or(&[][..], |plan| &plan.targets[..]);
        let mut memories = Vec::<Memory>::new();
        memories.resize_with(targets.len(), Memory::default);
        let progress = Arc::make_mut(&mut self.progress);
        let was_complete = progress.active.as_ref().is_some_and(|active| active.is_complete);
        for (plan, (target, memory)) in
            old.iter().flat_map(|plan| plan.targets.iter().zip(&self.memories).map(move |pair| (plan, pair)))
        {
            match targets.binary_search_by(|other| other.id.cmp(&target.id)) {
                Ok(index) => memories[index] = memory.inherited(),
                Err(_) if target.is_observed() || memory.is_watched_by_name => {}
                Err(_) => {
                    let leftover = Leftover::of(plan, target, was_complete || memory.uid.is_some(), new.is_none());
                    progress.leftovers.insert(target.id.clone(), leftover);
                }
            }
        }
        for (target, memory) in targets.iter().zip(&mut memories) {
            memory.is_busy = self.occupied.contains_key(&target.id);
        }
        progress.leftovers.retain(|id, _| targets.binary_search_by(|target| target.id.cmp(id)).is_err());
        progress.runs.retain(|hash, _| targets.iter().any(|target| *target.hash == **hash));
        let Directive { revision, sequence, .. } = orders.directive;
        let wave = targets.iter().map(|target| target.turn.wave).min().unwrap_or_default();
        progress.active =
            orders.content.clone().map(|content| Active { content, revision, sequence, wave, is_complete: false });

        (self.memories, self.since, self.epoch) = (memories, Instant::now(), self.epoch + 1);
        (self.attempts, self.kept, self.transient_since) = Default::default();
        self.from_earlier_epochs += std::mem::take(&mut self.in_flight).iter().sum::<usize>();
        self.must_save = self.publish_progress().unwrap_or(self.must_save);
    }
}
