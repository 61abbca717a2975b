//! On the leader: looks at each scheduled Work when it, its clusters or the time call for that.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until};

use super::agenda::{Agenda, Look};
use super::{ScheduleError, Scheduler, Terms};
use crate::{
    fleet::{
        Subject,
        records::Key,
        schedule::{Scope, Situation},
    },
    state::Intent,
    tasks::lease::Lease,
};

const MAX_LOOKS_AT_ONCE: usize = 1024;

const STALE_PAUSE: Duration = Duration::from_millis(20);

/// To notice that this broker has come to lead.
const IDLE_PAUSE: Duration = Duration::from_secs(1);

impl Scheduler {
    pub(crate) async fn run(self: Arc<Self>, lease: Lease) -> Infallible {
        let mut commits = self.state.subscribe();
        let mut agenda = Agenda::default();
        let mut looks = FuturesUnordered::new();
        let mut seen = None;
        loop {
            let fleet = commits.borrow_and_update().clone();
            let mut wake = Instant::now() + IDLE_PAUSE;
            if !lease.is_leader(&fleet) || fleet.scheduled.is_empty() && agenda.is_empty() {
                seen = None;
            } else {
                let is_wanted = |subject: &Subject| match subject {
                    Subject::Work(key) => fleet.scheduled.contains(key) || agenda.has(key),
                    Subject::Cluster(_) => true,
                };
                let changed =
                    seen.and_then(|sequence| self.state.changed_since(sequence, &fleet, is_wanted));
                agenda.follow(&fleet, changed);
                seen = Some(fleet.sequence);
                while looks.len() < MAX_LOOKS_AT_ONCE
                    && let Some((key, scope)) = agenda.start_next()
                {
                    looks.push(self.look(key, scope));
                }
                let next = agenda
                    .next_start()
                    .filter(|_| looks.len() < MAX_LOOKS_AT_ONCE);
                wake = next.map_or(wake, |at| wake.min(at));
            }
            drop(fleet);
            tokio::select! {
                // It fails only once the writer has ended, which stops the broker.
                Ok(()) = commits.changed() => {}
                Some((key, was_whole, look)) = looks.next() => {
                    agenda.finish(&self.state.fleet(), &key, was_whole, look);
                }
                () = sleep_until(wake) => {}
            }
        }
    }

    async fn look(&self, key: Key, scope: Scope) -> (Key, bool, Look) {
        let was_whole = scope == Scope::Whole;
        let (outcome, look) = match self.plan_and_store(&key, scope).await {
            Ok(look) if look.has_changed => ("changed", look),
            Ok(look) => ("unchanged", look),
            Err(ScheduleError::Stale) => (
                "stale",
                Look {
                    next: Some(STALE_PAUSE),
                    has_failed: true,
                    ..Look::default()
                },
            ),
            Err(error) => {
                tracing::warn!(work = %key, "cannot schedule yet: {error}");
                (
                    "failed",
                    Look {
                        next: Some(IDLE_PAUSE),
                        has_failed: true,
                        ..Look::default()
                    },
                )
            }
        };
        self.outcomes.get_or_create(&[("outcome", outcome)]).inc();
        (key, was_whole, look)
    }

    async fn plan_and_store(&self, key: &Key, scope: Scope) -> Result<Look, ScheduleError> {
        let fleet = self.state.fleet();
        let Some(situation) = self
            .situation(&fleet, key, scope)
            .filter(|it| it.work.is_scheduled())
        else {
            return Ok(Look::default());
        };
        let (mut look, is_held_back) = self.store_plan(&situation).await?;
        if is_held_back {
            let fleet = self.state.fleet();
            if let Some(running) = self.situation(&fleet, key, Scope::Running) {
                let (of_running, _) = self.store_plan(&running).await?;
                look.next = of_running.next;
                look.has_changed |= of_running.has_changed;
            }
        }
        Ok(look)
    }

    /// With [`Plan::is_held_back`](crate::fleet::schedule::Plan::is_held_back).
    async fn store_plan(&self, situation: &Situation<'_>) -> Result<(Look, bool), ScheduleError> {
        let mut proposal = self.propose(situation, Terms::default()).await?;
        let plan = &proposal.plan;
        let is_held_back = plan.is_held_back;
        let look = Look {
            next: plan.next_look,
            is_waiting: plan.is_waiting,
            has_changed: !plan.is_idle,
            has_failed: false,
            asked: proposal.knowledge.estimates.len() as u32,
        };
        if look.has_changed {
            self.store(&mut proposal, Intent::default(), |_, _| Ok(()))
                .await?;
        }
        Ok((look, is_held_back))
    }
}
