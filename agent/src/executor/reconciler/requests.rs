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

use super::{Runner, sights::View};
use crate::executor::{
    client::{
        Caller, Setting, Written,
        remove::{Ending, Parting, Removed},
        write::Stored,
    },
    decide::{
        apply::{examine::examine, step::Action, tolerated::Tolerated},
        object::{
            finding::{Cause, Finding},
            live::Live,
        },
        plan::Plan,
        prune::safeguards::Safeguards,
        state::tracked::Timed,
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
    pub(super) setting: Setting,
    pub(super) index: usize,
    pub(super) action: Action,
    pub(super) view: View,
    pub(super) live: Option<Arc<Live>>,
    /// Set for a repair: who made the change, if that is known.
    pub(super) rival: Option<String>,
}

pub(super) struct Removal {
    pub(super) id: Arc<ObjectId>,
    pub(super) was_ours: bool,
    pub(super) fate: Disposition,
    pub(super) safeguards: Safeguards,
    pub(super) terms: Arc<RemovalTerms>,
    /// None under a tombstone, which has rules of its own.
    pub(super) plan: Option<Arc<Plan>>,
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
    Write(Box<Write>, Result<Written, Finding>),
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
    let target = &write.setting.plan.targets[write.index];
    let known = LazyCell::new(|| {
        let examine = |live: &Arc<Live>| {
            examine(
                target,
                &write.view.resource,
                live,
                write.setting.is_autoscaled,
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

impl Runner {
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
            Request::Write(write) => write.setting.plan.targets[write.index].id.clone(),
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
        let orders = self.orders.clone();
        let member = executor
            .context
            .secrets
            .member
            .impersonating(self.account.clone());
        self.requests.spawn(async move {
            let caller = |view: &View| Caller {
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
                    .is_none_or(|slot| !Arc::ptr_eq(&slot.orders, &orders))
            };
            let send = async || match request {
                request if is_overtaken() => Answer::Unsent(request),
                Request::Write(write) => {
                    let target = &write.setting.plan.targets[write.index];
                    let caller = caller(&write.view);
                    let outcome = match write.live.as_deref() {
                        Some(live) if write.action == Action::AskExcuse => {
                            let agent = &executor.context.secrets.member;
                            Ok(Written::Excuse(
                                executor
                                    .excuses
                                    .find(agent, &caller, &target.id, &live.value())
                                    .await,
                            ))
                        }
                        live => caller.act(write.action, target, live, &write.setting).await,
                    };
                    if let Some(live) = outcome.as_ref().ok().and_then(Written::live)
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
                    let parting = Parting {
                        fate: &removal.fate,
                        safeguards: removal.safeguards,
                        sequence: orders.directive.order_sequence(),
                        may_delete_claim: &|claim| removal.may_delete_claim(claim),
                    };
                    let outcome = match caller(&removal.view)
                        .remove(&removal.id, removal.live.clone(), &parting)
                        .await
                    {
                        Err(error)
                            if error.code == 403 && !removal.was_ours && removal.live.is_none() =>
                        {
                            Ok(Removed {
                                ending: Ending::Gone,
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
                answer: executor.lanes.run(is_retry, send).await,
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

    fn doubt_discovery(&self, view: &View, trouble: Option<&Finding>) {
        if trouble.is_some_and(|finding| finding.is(Cause::KindNotServed)) {
            self.executor.discovery.forget(&view.resource.api_version);
        }
    }

    fn absorb_write(&mut self, write: Write, outcome: Result<Written, Finding>) {
        let target = &write.setting.plan.targets[write.index];
        let is_change =
            write.action == Action::Create || write.action != Action::Mark && write.rival.is_none();
        if is_change && matches!(outcome, Ok(Written::Stored(_))) {
            self.unsettle(write.index, target);
        }
        let memory = &mut self.memories[write.index];
        let retry = self.executor.context.pace.retry();
        memory.is_busy = false;
        memory.attempts += u32::from(outcome.is_ok());
        let trouble = match outcome {
            Ok(Written::Pods(finding)) => {
                let rare = memory.rare_mut();
                rare.pods = Timed::after(rare.pods.take(), finding, ASK_PODS);
                return;
            }
            Ok(Written::Crashes(evidence, asked)) => {
                if let Some(settling) = &mut memory.rare_mut().settling {
                    settling.learn(evidence, asked, Instant::now());
                }
                return;
            }
            Ok(Written::Outcome(outcome)) => {
                return self.learn_outcome(write.index, target, outcome);
            }
            Ok(Written::Excuse(excuse)) => {
                let rare = memory.rare_mut();
                rare.excuse = Timed::after(rare.excuse.take(), excuse, ASK_EXCUSE);
                return;
            }
            Ok(Written::Discarded) => {
                memory.tidy(|rare| rare.read = None);
                if let (Ok(watch), Some(live)) = (&write.view.watch, &write.live) {
                    watch.withdraw(live);
                }
                None
            }
            Ok(Written::Autoscaler(answer)) => return memory.learn_autoscaler(answer),
            Ok(answer @ (Written::Read(_) | Written::Stored(_))) => {
                if answer
                    .live()
                    .is_some_and(|live| write.view.shows(live, &self.owner.broker))
                {
                    memory.tidy(|rare| rare.read = None);
                } else {
                    let rare = memory.rare_mut();
                    rare.read = Timed::after(rare.read.take(), answer.live().cloned(), retry);
                }
                if let Written::Stored(Stored {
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
                    memory.tidy(|rare| {
                        rare.autoscaler = rare
                            .autoscaler
                            .filter(|(answer, _)| *answer || examination.is_scaled)
                    });
                    if let Some(rival) = write.rival {
                        self.executor.context.repairs.inc();
                        tracing::info!(work = %self.owner.work.name, object = %target.id, manager = rival, "repaired");
                        memory.count_repair(rival, retry);
                        memory.attempts = 0;
                    }
                }
                (memory.attempts > FREE_ATTEMPTS).then(|| {
                    Finding::progressing("Retrying", "it changes faster than it can be applied")
                })
            }
            Err(mut finding) => {
                let failures = memory
                    .rare()
                    .trouble
                    .as_ref()
                    .map_or(0, |trouble| trouble.times);
                if finding.is(Cause::Invalid)
                    && failures < SCHEMA_RETRIES
                    && target.turn.is_custom_resource()
                    && write.setting.plan.has_definitions()
                {
                    finding.state = ObjectState::Progressing;
                }
                if memory
                    .rare()
                    .trouble
                    .as_ref()
                    .is_none_or(|trouble| trouble.value != finding)
                {
                    tracing::warn!(work = %self.owner.work.name, object = %target.id, reason = %finding.reason, "{}", finding.message.escape_debug());
                }
                Some(finding)
            }
        };
        match trouble {
            Some(finding) => {
                memory.rare_mut().trouble =
                    Timed::after(memory.rare_mut().trouble.take(), finding, retry)
            }
            None => memory.tidy(|rare| rare.trouble = None),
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
        let finding = match outcome.map(|removed| removed.ending) {
            Ok(Ending::Finalizing(finding)) | Err(finding) => finding,
            Ok(ending) => {
                // One that another Work has taken over is gone only for this one, and the watch is shared.
                if let (Ok(watch), Some(live)) = (&removal.view.watch, &removal.live)
                    && self.owner.owns(&removal.id, live)
                {
                    watch.withdraw(live);
                }
                if let Ending::Kept(why) = ending {
                    self.kept.push((
                        Arc::new(removal.view.resource.locate(&removal.id)),
                        why.into(),
                    ));
                }
                Arc::make_mut(&mut self.progress)
                    .leftovers
                    .remove(&removal.id);
                return;
            }
        };
        let trouble = Timed::after(attempt.trouble, finding, self.executor.context.pace.retry());
        self.attempts.insert(
            removal.id,
            super::Attempt {
                is_busy: false,
                trouble,
                was_shown: removal.live.is_some(),
            },
        );
    }
}
