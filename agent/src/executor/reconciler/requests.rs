//! Queues and starts a Work's requests, and takes in their answers.

use std::{cell::LazyCell, collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;
use towline_common::{
    model::{
        manifest::ObjectId,
        spec::{
            policy::Deletion,
            removal::{Disposition, RemovalTerms},
        },
        states::ObjectState,
    },
    runtime::backoff::Backoff,
};
use towline_proto::v1::Drift;

use super::{Reconciler, sights::View};
use crate::executor::{
    client::{
        ActionResult, ObjectClient, WriteContext,
        remove::{RemovalOptions, RemovalOutcome, Removed},
        write::StoredObject,
    },
    decide::{
        apply::{examine::examine, step::Action, tolerated::Tolerated},
        object::{
            finding::{Cause, Finding},
            live::Live,
        },
        plan::ApplyPlan,
        prune::safeguards::Safeguards,
        state::tracked::Retry,
    },
};

pub(super) const ASK_PODS: Backoff = Backoff {
    first: Duration::from_millis(500),
    most: Duration::from_secs(10),
};
pub(super) const ASK_EXCUSE: Backoff = Backoff {
    first: Duration::from_millis(500),
    most: Duration::from_mins(1),
};
/// Retries that one Work may have in flight, apart from its first attempts.
const RETRIES_IN_FLIGHT: usize = 2;
/// Past this many requests with no rest between them, each waits as if the last had failed.
const FREE_ATTEMPTS: u32 = 8;
/// A CRD's new schema takes a moment to be served, and until then its resources look invalid.
const SCHEMA_RETRIES: u32 = 4;

pub(super) enum Request {
    Write(Box<Write>),
    Remove(Box<Removal>),
}

pub(super) struct Write {
    pub(super) context: WriteContext,
    pub(super) index: usize,
    pub(super) action: Action,
    pub(super) view: View,
    pub(super) live: Option<Arc<Live>>,
    /// Set for a repair: who made the change, if that is known.
    pub(super) other_manager: Option<String>,
}

pub(super) struct Removal {
    pub(super) id: Arc<ObjectId>,
    pub(super) was_ours: bool,
    pub(super) disposition: Disposition,
    pub(super) safeguards: Safeguards,
    pub(super) terms: Arc<RemovalTerms>,
    /// None under a tombstone, which has rules of its own.
    pub(super) plan: Option<Arc<ApplyPlan>>,
    pub(super) view: View,
    pub(super) live: Option<Arc<Live>>,
}

impl Removal {
    fn may_delete_claim(&self, claim: &ObjectId) -> bool {
        let rules = self
            .terms
            .tombstone_rules()
            .or(self.plan.as_ref().map(|plan| &*plan.rules));
        rules
            .is_some_and(|rules| self.terms.deletion(rules, claim, claim, None) == Deletion::Delete)
    }
}

pub(super) struct Done {
    epoch: u32,
    is_retry: bool,
    id: Arc<ObjectId>,
    answer: Answer,
}

enum Answer {
    /// New orders came while it waited its turn.
    Unsent(Request),
    Write(Box<Write>, Result<ActionResult, Finding>),
    Remove(Box<Removal>, Result<Removed, Finding>),
}

impl View {
    /// Whether the watch covers this object.
    fn shows(&self, live: &Live, broker: &str) -> bool {
        self.watch
            .as_ref()
            .is_ok_and(|watch| watch.key.name.is_some() || live.label.as_deref() == Some(broker))
    }
}

/// What still differs after a write, but for what somebody added while it was under way.
fn tolerable(write: &Write, left: &[Drift]) -> Vec<Drift> {
    let target = &write.context.plan.targets[write.index];
    let known = LazyCell::new(|| {
        let examine = |live: &Arc<Live>| {
            examine(
                target,
                &write.view.resource,
                live,
                write.context.is_autoscaled,
            )
        };
        write
            .live
            .as_ref()
            .map(|live| examine(live).drift)
            .unwrap_or_default()
    });
    left.iter()
        .filter(|drift| drift.manager.is_empty() || known.contains(drift))
        .cloned()
        .collect()
}

impl Reconciler {
    pub(super) fn enqueue(&mut self, request: Request, is_retry: bool) {
        self.queues[usize::from(is_retry)].push_back(request);
    }

    pub(super) fn launch(&mut self) {
        for (lane, width) in [
            usize::from(self.executor.context.pace.concurrency),
            RETRIES_IN_FLIGHT,
        ]
        .into_iter()
        .enumerate()
        {
            while self.in_flight[lane] < width
                && let Some(request) = self.queues[lane].pop_front()
            {
                self.in_flight[lane] += 1;
                self.start(request, lane == 1);
            }
        }
    }

    fn start(&mut self, request: Request, is_retry: bool) {
        let id = match &request {
            Request::Write(write) => write.context.plan.targets[write.index].id.clone(),
            Request::Remove(removal) => removal.id.clone(),
        };
        *self.occupied.entry(id.clone()).or_default() += 1;
        match &request {
            Request::Write(write) => self.memories[write.index].is_busy = true,
            Request::Remove(removal) => {
                self.attempts.entry(removal.id.clone()).or_default().is_busy = true
            }
        }
        let (executor, owner, epoch) = (self.executor.clone(), self.owner.clone(), self.epoch);
        let desired = self.desired.clone();
        let member = executor
            .context
            .secrets
            .member
            .impersonating(self.account.clone());
        self.requests.spawn(async move {
            let client = |view: &View| ObjectClient {
                member: &member,
                owner: &owner,
                resource: view.resource.clone(),
            };
            let is_overtaken = || {
                executor
                    .registry
                    .lock()
                    .works
                    .get(&owner.work)
                    .is_none_or(|entry| !Arc::ptr_eq(&entry.desired, &desired))
            };
            let send = async || match request {
                request if is_overtaken() => Answer::Unsent(request),
                Request::Write(write) => {
                    let target = &write.context.plan.targets[write.index];
                    let client = client(&write.view);
                    let outcome = match write.live.as_deref() {
                        Some(live) if write.action == Action::CheckExpectedWait => {
                            let agent = &executor.context.secrets.member;
                            Ok(ActionResult::ExpectedWait(
                                executor
                                    .expected_waits
                                    .find(agent, &client, &target.id, &live.value())
                                    .await,
                            ))
                        }
                        live => client.act(write.action, target, live, &write.context).await,
                    };
                    if let Some(live) = outcome.as_ref().ok().and_then(ActionResult::live)
                        && let Ok(watch) = &write.view.watch
                        && write.view.shows(live, &owner.broker)
                    {
                        watch.offer(live);
                    }
                    let outcome = outcome.map_err(|error| {
                        let holds_secrets = target.holds_secrets
                            || write.live.as_deref().is_some_and(Live::holds_secrets);
                        Finding::of_refusal(&error, &target.id, holds_secrets)
                    });
                    Answer::Write(write, outcome)
                }
                Request::Remove(removal) => {
                    let options = RemovalOptions {
                        disposition: &removal.disposition,
                        safeguards: removal.safeguards,
                        sequence: desired.directive.order_sequence(),
                        may_delete_claim: &|claim| removal.may_delete_claim(claim),
                    };
                    let outcome = match client(&removal.view)
                        .remove(&removal.id, removal.live.clone(), &options)
                        .await
                    {
                        Err(error)
                            if error.code == 403 && !removal.was_ours && removal.live.is_none() =>
                        {
                            Ok(Removed {
                                outcome: RemovalOutcome::Gone,
                                kept_claims: BTreeSet::new(),
                            })
                        }
                        other => other.map_err(|error| Finding {
                            state: ObjectState::Deleting,
                            ..Finding::of_refusal(
                                &error,
                                &removal.id,
                                removal.live.as_deref().is_none_or(Live::holds_secrets),
                            )
                        }),
                    };
                    Answer::Remove(removal, outcome)
                }
            };
            Done {
                epoch,
                is_retry,
                id,
                answer: executor.limiter.run(is_retry, send).await,
            }
        });
    }

    pub(super) fn absorb(&mut self, done: Done) {
        self.occupied
            .entry(done.id.clone())
            .and_modify(|requests| *requests -= 1);
        self.occupied.retain(|_, requests| *requests > 0);
        if done.epoch != self.epoch {
            self.from_earlier_epochs -= 1;
            let index = self.plan().and_then(|plan| {
                plan.targets
                    .binary_search_by(|target| target.id.cmp(&done.id))
                    .ok()
            });
            if let Some(index) = index {
                self.memories[index].is_busy = self.occupied.contains_key(&done.id);
            }
            return;
        }
        self.in_flight[usize::from(done.is_retry)] -= 1;
        match done.answer {
            Answer::Unsent(Request::Write(write)) => self.memories[write.index].is_busy = false,
            Answer::Unsent(Request::Remove(removal)) => drop(self.attempts.remove(&removal.id)),
            Answer::Write(write, outcome) => {
                self.doubt_discovery(&write.view, outcome.as_ref().err());
                self.absorb_write(*write, outcome);
            }
            Answer::Remove(removal, outcome) => {
                self.doubt_discovery(&removal.view, outcome.as_ref().err());
                self.absorb_removal(*removal, outcome);
            }
        }
    }

    fn doubt_discovery(&self, view: &View, problem: Option<&Finding>) {
        if problem.is_some_and(|finding| finding.is(Cause::KindNotServed)) {
            self.executor.discovery.forget(&view.resource.api_version);
        }
    }

    fn absorb_write(&mut self, write: Write, outcome: Result<ActionResult, Finding>) {
        let target = &write.context.plan.targets[write.index];
        let is_change = write.action == Action::Create
            || write.action != Action::Mark && write.other_manager.is_none();
        if is_change && matches!(outcome, Ok(ActionResult::StoredObject(_))) {
            self.unsettle(write.index, target);
        }
        let memory = &mut self.memories[write.index];
        let retry = self.executor.context.pace.retry();
        memory.is_busy = false;
        memory.attempts += u32::from(outcome.is_ok());
        let problem = match outcome {
            Ok(ActionResult::Pods(finding)) => {
                let retry_state = memory.retry_state_mut();
                retry_state.pods = Retry::after(retry_state.pods.take(), finding, ASK_PODS);
                return;
            }
            Ok(ActionResult::Crashes(evidence, asked)) => {
                if let Some(settling) = &mut memory.retry_state_mut().settling {
                    settling.learn(evidence, asked, Instant::now());
                }
                return;
            }
            Ok(ActionResult::Outcome(outcome)) => {
                return self.learn_outcome(write.index, target, outcome);
            }
            Ok(ActionResult::ExpectedWait(expected_wait)) => {
                let retry_state = memory.retry_state_mut();
                retry_state.expected_wait =
                    Retry::after(retry_state.expected_wait.take(), expected_wait, ASK_EXCUSE);
                return;
            }
            Ok(ActionResult::HookDeleted) => {
                memory.update_retry_state(|retry_state| retry_state.read = None);
                if let (Ok(watch), Some(live)) = (&write.view.watch, &write.live) {
                    watch.withdraw(live);
                }
                None
            }
            Ok(ActionResult::Autoscaler(answer)) => return memory.learn_autoscaler(answer),
            Ok(answer @ (ActionResult::Read(_) | ActionResult::StoredObject(_))) => {
                if answer
                    .live()
                    .is_some_and(|live| write.view.shows(live, &self.owner.broker))
                {
                    memory.update_retry_state(|retry_state| retry_state.read = None);
                } else {
                    let retry_state = memory.retry_state_mut();
                    retry_state.read =
                        Retry::after(retry_state.read.take(), answer.live().cloned(), retry);
                }
                if let ActionResult::StoredObject(StoredObject {
                    live,
                    is_unrecorded,
                }) = answer
                {
                    let examination = memory.examine(target, &write.view.resource, &live);
                    if write.action != Action::Mark {
                        let tolerated = if is_unrecorded {
                            Vec::new()
                        } else {
                            tolerable(&write, &examination.drift)
                        };
                        memory.note_write(Tolerated::new(tolerated, &live), is_unrecorded);
                    }
                    // A "no" was for this write only: an autoscaler may have come by the next.
                    memory.update_retry_state(|retry_state| {
                        retry_state.autoscaler = retry_state
                            .autoscaler
                            .filter(|(answer, _)| *answer || examination.is_scaled)
                    });
                    if let Some(other_manager) = write.other_manager {
                        self.executor.context.repairs.inc();
                        tracing::info!(work = %self.owner.work.name, object = %target.id, manager = other_manager, "repaired");
                        memory.count_repair(other_manager, retry);
                        memory.attempts = 0;
                    }
                }
                (memory.attempts > FREE_ATTEMPTS).then(|| {
                    Finding::progressing("Retrying", "it changes faster than it can be applied")
                })
            }
            Err(mut finding) => {
                let failures = memory
                    .retry_state()
                    .problem
                    .as_ref()
                    .map_or(0, |problem| problem.attempts);
                if finding.is(Cause::Invalid)
                    && failures < SCHEMA_RETRIES
                    && target.apply_order.is_custom_resource()
                    && write.context.plan.has_definitions()
                {
                    finding.state = ObjectState::Progressing;
                }
                if memory
                    .retry_state()
                    .problem
                    .as_ref()
                    .is_none_or(|problem| problem.value != finding)
                {
                    tracing::warn!(work = %self.owner.work.name, object = %target.id, reason = %finding.reason, "{}", finding.message.escape_debug());
                }
                Some(finding)
            }
        };
        match problem {
            Some(finding) => {
                memory.retry_state_mut().problem =
                    Retry::after(memory.retry_state_mut().problem.take(), finding, retry)
            }
            None => memory.update_retry_state(|retry_state| retry_state.problem = None),
        }
    }

    fn absorb_removal(&mut self, removal: Removal, outcome: Result<Removed, Finding>) {
        let attempt = self.attempts.remove(&removal.id).unwrap_or_default();
        for claim in outcome.iter().flat_map(|removed| &removed.kept_claims) {
            self.kept.push((
                Arc::new(claim.clone()),
                format!("it is a claim of {}, and no rule deletes it", removal.id),
            ));
        }
        let finding = match outcome.map(|removed| removed.outcome) {
            Ok(RemovalOutcome::Finalizing(finding)) | Err(finding) => finding,
            Ok(outcome) => {
                // One that another Work has taken over is gone only for this one, and the watch is shared.
                if let (Ok(watch), Some(live)) = (&removal.view.watch, &removal.live)
                    && self.owner.owns(&removal.id, live)
                {
                    watch.withdraw(live);
                }
                if let RemovalOutcome::Kept(why) = outcome {
                    self.kept.push((
                        Arc::new(removal.view.resource.locate(&removal.id)),
                        why.into(),
                    ));
                }
                Arc::make_mut(&mut self.progress)
                    .prune_candidates
                    .remove(&removal.id);
                return;
            }
        };
        let problem = Retry::after(attempt.problem, finding, self.executor.context.pace.retry());
        self.attempts.insert(
            removal.id,
            super::Attempt {
                is_busy: false,
                problem,
                was_shown: removal.live.is_some(),
            },
        );
    }
}
