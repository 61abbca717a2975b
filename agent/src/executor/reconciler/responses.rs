//! Takes the answers to a Work's requests into its state, and sets the delays of retries.

use std::{cell::LazyCell, sync::Arc, time::Duration};

use tokio::time::Instant;
use towline_common::{
    model::{clock::Time, states::ObjectState},
    runtime::backoff::Backoff,
};
use towline_proto::v1::Drift;

use super::{
    Reconciler,
    queue::{Destination, Done, Removal, Request, Response},
};
use crate::{
    executor::{
        client::{
            actions::ActionResult,
            remove::{RemovalOutcome, Removed},
            write::StoredObject,
        },
        decide::{
            apply::{examine::examine, manifest::Scaling, step::Action, tolerated::Tolerated},
            object::{
                finding::{Cause, Finding},
                live::Live,
            },
            pass::{
                apply::health::{CHECK_PODS_BACKOFF, CHECK_WAIT_BACKOFF},
                repairs,
                request::ApplyRequest,
            },
            plan::{
                apis::defines_apis,
                jobs::{Outcome, Run},
            },
            state::{
                tracked::{FREE_REPAIRS, Retry, TrackedObject},
                work::RemovalAttempt,
            },
        },
    },
    member::Resource,
};

const CHECK_EVENTS_BACKOFF: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_mins(10),
};
/// Past this many requests with no rest between them, each waits as if the last had failed.
const FREE_ATTEMPTS: u32 = 8;
/// A CRD's new schema takes a moment to be served, and until then its resources look invalid.
const SCHEMA_RETRIES: u32 = 4;
/// A repair that comes this long after it could have is the first of a new series.
const REPAIR_SERIES_TIMEOUT: Duration = Duration::from_secs(10);

/// Records one more attempt, and when the next is due.
fn back_off<T>(retry: &mut Option<Retry<T>>, value: T, backoff: Backoff) {
    let attempts = retry
        .as_ref()
        .map_or(1, |last| last.attempts.saturating_add(1));
    *retry = Some(Retry {
        value,
        attempts,
        retry_at: Instant::now() + backoff.half_jitter(attempts),
    });
}

impl Reconciler {
    pub(super) fn handle_response(&mut self, done: Done) {
        let Done {
            in_flight,
            destination,
            response,
        } = done;
        let is_current = self.requests.finish(&in_flight);
        if !is_current {
            if let Some(tracked) = self.state.object_mut(&in_flight.id) {
                tracked.is_busy = self.requests.is_busy(&in_flight.id);
            }
            return;
        }
        self.note_answer(&response);
        if let Response::Apply(_, Err(problem)) | Response::Remove(_, Err(problem)) = &response
            && problem.is(Cause::KindNotServed)
        {
            self.work
                .executor
                .discovery
                .forget(&destination.resource.api_version);
        }
        match response {
            Response::Unsent(Request::Apply(request)) => {
                self.state.objects[request.index].is_busy = false
            }
            Response::Unsent(Request::Remove(removal)) => {
                self.state.removals.remove(&removal.id);
            }
            Response::Apply(request, result) => {
                self.state.objects[request.index].is_busy = false;
                match result {
                    Ok(result) => self.handle_result(&request, &destination, result),
                    Err(problem) => self.handle_failure(&request, problem),
                }
            }
            Response::Remove(removal, result) => {
                self.handle_removal(*removal, &destination, result)
            }
        }
    }

    fn retry_backoff(&self) -> Backoff {
        self.work.executor.context.load.retry()
    }

    fn handle_result(
        &mut self,
        request: &ApplyRequest,
        destination: &Destination,
        result: ActionResult,
    ) {
        let tracked = &mut self.state.objects[request.index];
        tracked.attempts += 1;
        match result {
            ActionResult::Pods(finding) => back_off(
                &mut tracked.extra_state_mut().pods,
                finding,
                CHECK_PODS_BACKOFF,
            ),
            ActionResult::ExpectedWait(finding) => back_off(
                &mut tracked.extra_state_mut().expected_wait,
                finding,
                CHECK_WAIT_BACKOFF,
            ),
            ActionResult::Crashes(check, began) => {
                if let Some(settling) = &mut tracked.extra_state_mut().settling {
                    settling.learn(check, began, Instant::now());
                }
            }
            ActionResult::Autoscaler(answer) => tracked.learn_autoscaler(answer, Instant::now()),
            ActionResult::Outcome(outcome) => self.note_job_outcome(request, outcome),
            ActionResult::HookDeleted => {
                tracked.update_extra_state(|state| {
                    state.read = None;
                    state.problem = None;
                });
                if let (Some(watch), Some(live)) = (&destination.watch, &request.live) {
                    watch.withdraw(live);
                }
            }
            ActionResult::Read(live) => {
                self.note_read(request.index, destination, live.as_ref());
                self.slow_if_restless(request.index);
            }
            ActionResult::Stored(stored) => {
                self.note_read(request.index, destination, Some(&stored.live));
                self.note_write(request, destination, &stored);
                self.slow_if_restless(request.index);
            }
        }
    }

    /// An object that no watch shows is remembered as it was read, until it is polled again.
    fn note_read(&mut self, index: usize, destination: &Destination, live: Option<&Arc<Live>>) {
        let backoff = self.retry_backoff();
        let tracked = &mut self.state.objects[index];
        let broker = &self.work.owner.broker;
        if live.is_some_and(|live| destination.watch_of(live, broker).is_some()) {
            tracked.update_extra_state(|state| state.read = None);
        } else {
            back_off(&mut tracked.extra_state_mut().read, live.cloned(), backoff);
        }
    }

    fn note_write(
        &mut self,
        request: &ApplyRequest,
        destination: &Destination,
        stored: &StoredObject,
    ) {
        let target = request.target();
        let backoff = self.retry_backoff();
        let writes_content = request.action != Action::Mark;
        if request.action == Action::Create || writes_content && request.changed_by.is_none() {
            self.state.unsettle(request.index, target);
        }
        let tracked = &mut self.state.objects[request.index];
        let examination = tracked.examine(target, &destination.resource, &stored.live);
        if writes_content {
            let drift = if stored.is_unrecorded {
                Vec::new()
            } else {
                tolerable(request, &destination.resource, &examination.drift)
            };
            tracked.note_write(Tolerated::new(drift, &stored.live), stored.is_unrecorded);
        }
        // A "no" was for this write only: an autoscaler may have come by the next.
        if !tracked.is_autoscaled() && !examination.is_scaled {
            tracked.update_extra_state(|state| state.autoscaler = None);
        }
        if let Some(manager) = &request.changed_by {
            self.work.executor.context.repairs.inc();
            let work = &self.work.owner.work.name;
            tracing::info!(work = %work, object = %target.id, manager, "repaired");
            count_repair(tracked, manager.clone(), backoff);
            tracked.attempts = 0;
            let resource = &destination.resource;
            let drift = drift_before(request, resource);
            let message = repairs::describe(&resource.locate(&target.id), request.action, &drift);
            self.repairs
                .get_or_insert_default()
                .note(message, Time::now());
        }
    }

    /// For after a request that has succeeded.
    fn slow_if_restless(&mut self, index: usize) {
        let backoff = self.retry_backoff();
        let tracked = &mut self.state.objects[index];
        if tracked.attempts > FREE_ATTEMPTS {
            let problem =
                Finding::progressing("Retrying", "it changes faster than it can be applied");
            back_off(&mut tracked.extra_state_mut().problem, problem, backoff);
        } else {
            tracked.update_extra_state(|state| state.problem = None);
        }
    }

    fn note_job_outcome(&mut self, request: &ApplyRequest, outcome: Option<Outcome>) {
        let extra_state = self.state.objects[request.index].extra_state_mut();
        let Some(outcome) = outcome else {
            back_off(&mut extra_state.events, (), CHECK_EVENTS_BACKOFF);
            return;
        };
        extra_state.events = None;
        extra_state.read = None;
        let target = request.target();
        let started = self.state.progress.runs.by_hash.get(&*target.hash);
        let run = started.map(|run| Run {
            outcome,
            ..run.clone()
        });
        let needs_pass = self.state.record_run(target, run);
        if needs_pass {
            self.work.wake.notify_one();
        }
    }

    fn handle_failure(&mut self, request: &ApplyRequest, mut problem: Finding) {
        let target = request.target();
        let backoff = self.retry_backoff();
        let last = &mut self.state.objects[request.index].extra_state_mut().problem;
        let failures = last.as_ref().map_or(0, |last| last.attempts);
        if problem.is(Cause::Invalid)
            && failures < SCHEMA_RETRIES
            && target.apply_order.is_custom_resource()
            && request.context.plan.has_definitions()
        {
            problem.state = ObjectState::Progressing;
        }
        if last.as_ref().is_none_or(|last| last.value != problem) {
            tracing::warn!(
                work = %self.work.owner.work.name,
                object = %target.id,
                reason = %problem.reason,
                "{}",
                problem.message.escape_debug()
            );
        }
        back_off(last, problem, backoff);
    }

    fn handle_removal(
        &mut self,
        removal: Removal,
        destination: &Destination,
        result: Result<Removed, Finding>,
    ) {
        let last = self.state.removals.remove(&removal.id).unwrap_or_default();
        if let Ok(removed) = &result {
            for claim in &removed.kept_claims {
                let why = format!("it is a claim of {}, and no rule deletes it", removal.id);
                self.state.kept.push((Arc::new(claim.clone()), why));
            }
        }
        match result.map(|removed| removed.outcome) {
            Ok(RemovalOutcome::Gone) => self.forget_candidate(&removal, destination),
            Ok(RemovalOutcome::Kept(why)) => {
                let real_id = destination.resource.locate(&removal.id);
                self.state.kept.push((Arc::new(real_id), why.into()));
                self.forget_candidate(&removal, destination);
            }
            Ok(RemovalOutcome::Finalizing(finding)) | Err(finding) => {
                let mut attempt = RemovalAttempt {
                    is_busy: false,
                    was_shown: removal.live.is_some(),
                    problem: last.problem,
                };
                back_off(&mut attempt.problem, finding, self.retry_backoff());
                self.state.removals.insert(removal.id, attempt);
            }
        }
    }

    fn forget_candidate(&mut self, removal: &Removal, destination: &Destination) {
        if defines_apis(&removal.id) {
            self.work.executor.context.reports.apis_changed.notify_one();
        }
        // One that another Work has taken over is gone only for this one, and the watch is shared.
        if let (Some(watch), Some(live)) = (&destination.watch, &removal.live)
            && self.work.owner.owns(&removal.id, live)
        {
            watch.withdraw(live);
        }
        self.state
            .progress_mut()
            .prune_candidates
            .remove(&removal.id);
    }
}

/// The first few repairs of a series go out at once, and the rest ever later.
fn count_repair(tracked: &mut TrackedObject, manager: String, backoff: Backoff) {
    let now = Instant::now();
    let repairs = &mut tracked.extra_state_mut().repairs;
    let attempts = match repairs {
        Some(last) if now < last.retry_at + REPAIR_SERIES_TIMEOUT => {
            last.attempts.saturating_add(1)
        }
        _ => 1,
    };
    let delay = match attempts.checked_sub(FREE_REPAIRS) {
        Some(over) => backoff.half_jitter(over + 1),
        None => Duration::ZERO,
    };
    *repairs = Some(Retry {
        value: manager,
        attempts,
        retry_at: now + delay,
    });
}

/// What differed in the version that a request was decided on.
fn drift_before(request: &ApplyRequest, resource: &Resource) -> Vec<Drift> {
    let Some(live) = &request.live else {
        return Vec::new();
    };
    let scaling = Scaling::autoscaled_if(request.context.is_autoscaled);
    examine(request.target(), resource, live, scaling).drift
}

/// What still differs after a write, but for what somebody added while it was under way.
fn tolerable(request: &ApplyRequest, resource: &Resource, left: &[Drift]) -> Vec<Drift> {
    let known = LazyCell::new(|| drift_before(request, resource));
    let is_tolerable = |drift: &&Drift| drift.manager.is_empty() || known.contains(drift);
    left.iter().filter(is_tolerable).cloned().collect()
}
