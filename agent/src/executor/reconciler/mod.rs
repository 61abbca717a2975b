//! One Work's task. Whenever something changes it gathers a snapshot from memory, has
//! `decide::pass` decide, and sends the requests and the status that come back.

mod apis;
#[cfg(test)]
mod chart_tests;
mod gather;
#[cfg(test)]
mod hold_tests;
mod holds;
mod queue;
mod responses;
mod send;
mod soak;
mod spans;
#[cfg(test)]
mod status_tests;
mod steps;
mod subscriptions;
mod takeover;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod thaw_tests;

use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};
use tracing::Span;

use self::{
    apis::ApiWait, queue::RequestQueue, subscriptions::Subscriptions, takeover::RecordRequests,
};
use super::{
    Executor,
    checks::Checks,
    decide::{
        object::ownership::Owner,
        pass::{
            Pass,
            holds::Holds,
            repairs::RepairLog,
            status::{ReportThrottle, StatusOverride, TRANSIENT_REPORT_DELAY},
        },
        state::{desired::Desired, progress::Progress, work::WorkState},
    },
    registry::WorkEntry,
};
use crate::work::WorkKey;

/// A pass reads every object, so a large Work, or one whose objects change all the time, rests for
/// this many times as long as its last pass took.
const REST_FACTOR: u32 = 8;
/// While its requests are under way, a pass can do little but tell how far they have got.
const BUSY_REST_FACTOR: u32 = 4 * REST_FACTOR;
/// Timers count in milliseconds, which is longer than a small Work's whole pass.
const MIN_REST_DELAY: Duration = Duration::from_millis(2);

/// Keeps one Work applied, until the registry forgets it.
pub(super) struct Reconciler {
    work: WorkHandle,
    desired: Arc<Desired>,
    /// As the last pass found them.
    holds: Holds,
    /// A hold keeps the latest directive back.
    is_held: bool,
    /// A hold lets nothing be written.
    is_stopped: bool,
    /// A hold kept the last pass from something.
    was_held: bool,
    /// What the decisions read and update.
    state: WorkState,
    subscriptions: Subscriptions,
    requests: RequestQueue,
    record_requests: Option<Box<RecordRequests>>,
    api_wait: ApiWait,
    checks: Option<Box<Checks>>,
    repairs: Option<Box<RepairLog>>,
    throttle: ReportThrottle,
    /// The registry's version of this Work that must be saved before anything is deleted.
    version_to_save: u64,
    /// That in which the change had begun. It must be saved before anything is pruned, or a hold
    /// could take the change back after a crash, and make the objects again.
    version_begun: u64,
    /// Of the last pass, while it has requests queued.
    span: Span,
}

/// Reaches the Work's entry in the registry, and what all Works share.
struct WorkHandle {
    executor: Arc<Executor>,
    owner: Owner,
    /// Calls for another pass. It also tells this Work's entry from a later one of the same name.
    wake: Arc<Notify>,
}

/// What a pass takes from the Work's entry as it begins.
struct Latest {
    desired: Arc<Desired>,
    refused: Option<Arc<Desired>>,
    traceparent: Box<str>,
}

impl WorkHandle {
    /// None once the Work has been forgotten.
    fn with_entry<T>(&self, visit: impl FnOnce(&mut WorkEntry) -> T) -> Option<T> {
        let mut registry = self.executor.registry.lock();
        let entry = registry.works.get_mut(&self.owner.work)?;
        Arc::ptr_eq(&entry.wake, &self.wake).then(|| visit(entry))
    }

    fn holds(&self, desired: &Desired) -> Holds {
        let registry = self.executor.registry.lock();
        registry.holds_on(&self.owner.work, desired)
    }

    /// Hands the progress to the registry, to be saved. Returns the Work's new version, if it had
    /// changed.
    fn publish(&self, progress: &Arc<Progress>) -> Option<u64> {
        let version = self.with_entry(|entry| {
            if Arc::ptr_eq(&entry.progress, progress) {
                return None;
            }
            entry.progress = progress.clone();
            entry.version += 1;
            Some(entry.version)
        })??;
        self.executor.registry.lock().reindex(&self.owner.work);
        self.executor.unsaved.mark(&self.owner.work);
        Some(version)
    }
}

impl Reconciler {
    pub(super) fn new(executor: Arc<Executor>, work: WorkKey, entry: &WorkEntry) -> Self {
        Self {
            work: WorkHandle {
                owner: executor.owner(work),
                wake: entry.wake.clone(),
                executor,
            },
            desired: entry.desired.clone(),
            holds: Holds::default(),
            is_held: false,
            is_stopped: false,
            was_held: false,
            state: WorkState::new(entry.progress.clone(), &entry.desired),
            subscriptions: Subscriptions::new(),
            requests: RequestQueue::default(),
            record_requests: None,
            api_wait: ApiWait::default(),
            checks: None,
            repairs: None,
            throttle: ReportThrottle::default(),
            version_to_save: entry.version,
            version_begun: 0,
            span: Span::none(),
        }
    }

    pub(super) async fn run(mut self: Box<Self>) {
        let wake = self.work.wake.clone();
        let mut registry_changed = self.work.executor.registry_changed.subscribe();
        loop {
            registry_changed.mark_unchanged();
            let Some(Pass {
                now: began,
                requeue_at,
                waits_on_registry,
                ..
            }) = self.reconcile()
            else {
                return;
            };
            let took = began.elapsed();
            let rest = took * REST_FACTOR;
            let rested = Instant::now() + rest;
            let rested_while_busy = Instant::now() + took * BUSY_REST_FACTOR;
            let mut next_pass = requeue_at;
            loop {
                self.send_queued();
                let wake_at = next_pass.unwrap_or(rested);
                tokio::select! {
                    biased;
                    () = tokio::time::sleep_until(wake_at), if next_pass.is_some() => break,
                    Some(joined) = self.requests.running.join_next() => {
                        // A panic aborts the process, and nothing cancels a single request.
                        if let Ok(done) = joined {
                            self.handle_response(done);
                        }
                    }
                    () = wake.notified() => {}
                    _ = registry_changed.changed(), if waits_on_registry => {}
                }
                let soon = if self.requests.has_first_attempts() {
                    rested_while_busy.max(began + TRANSIENT_REPORT_DELAY)
                } else if rest < MIN_REST_DELAY {
                    break;
                } else if self.requests.has_first_attempts_in_flight() {
                    // The pass after the last answer is the one that counts, and must not have to
                    // wait for the rest after this one.
                    rested.max(Instant::now()) + rest
                } else {
                    rested
                };
                next_pass = Some(next_pass.map_or(soon, |at| at.min(soon)));
            }
        }
    }

    /// One pass. None once the Work has been forgotten.
    fn reconcile(&mut self) -> Option<Pass> {
        let mut pass = Pass::new(Instant::now());
        let latest = self.work.with_entry(|entry| Latest {
            desired: entry.desired.clone(),
            refused: entry.refused.clone(),
            traceparent: entry.traceparent.clone(),
        })?;
        self.desired = latest.desired;
        self.holds = self.work.holds(&self.desired);
        self.span = self.pass_span(&latest.traceparent);
        let _in_pass = self.span.clone().entered();
        self.requests.clear_queued();
        // An agent may have thousands of Works at rest, each with room for more than it holds.
        self.state.objects.shrink_to_fit();
        self.obey_holds(&mut pass);
        let blocked = self.advance_revision(&mut pass);
        self.is_held = blocked.as_ref().is_some_and(StatusOverride::is_hold);
        self.is_stopped |= self
            .holds
            .prolongs_stop(&self.desired, &self.state.progress);
        self.receive_records();
        self.state.fit_plan(&self.desired);
        self.work.publish(&self.state.progress);

        self.subscriptions.begin_pass();
        let is_applied = self.apply(&mut pass);
        let is_pruned = blocked.is_none() && self.prune(is_applied, &mut pass);
        self.await_apis(&mut pass);
        if is_pruned && pass.are_wanted_healthy() {
            self.state.note_healthy();
        }
        let is_done_with_helm = self.take_over(&mut pass);
        let is_pruned = is_pruned && is_done_with_helm;
        self.note_beginning(is_pruned, &mut pass);
        let checks = self.follow_soak(blocked.is_none());
        // While discovery is asked again no watch is used, and each would lose its objects and its
        // backoff.
        if !pass.is_transient {
            self.subscriptions.drop_unused();
        }
        self.requests.shuffle_retries();
        self.work.publish(&self.state.progress);
        if pass.waits_on_save {
            self.work.executor.unsaved.awaited.notify_one();
        }
        if pass.requeue_now {
            self.work.wake.notify_one();
        }

        self.tell_of_hold();
        self.report(
            latest.refused.as_deref(),
            blocked,
            is_pruned,
            checks,
            &mut pass,
        )?;
        Some(pass)
    }
}
