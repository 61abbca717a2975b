//! Sends a Work's queued requests, each on a task of its own.

use std::{collections::BTreeSet, sync::Arc};

use towline_common::{
    model::{manifest::ObjectId, spec::policy::Deletion, states::ObjectState},
    runtime::trace_context,
};
use tracing::{Instrument, Span};

use super::{
    Reconciler,
    queue::{Destination, Done, Removal, Request, Response},
};
use crate::{
    executor::{
        Executor,
        client::{
            ObjectClient,
            actions::ActionResult,
            remove::{RemovalOptions, RemovalOutcome, Removed},
        },
        decide::{
            apply::step::Action,
            object::{
                finding::{Finding, Sensitivity},
                live::Live,
                ownership::Owner,
            },
            pass::request::ApplyRequest,
            state::desired::Desired,
        },
    },
    member::Member,
};

impl Reconciler {
    pub(super) fn send_queued(&mut self) {
        let executor = &self.work.executor;
        let concurrency = usize::from(executor.context.load.concurrency);
        while let Some((queued, in_flight)) = self.requests.start_next(concurrency) {
            match &queued.request {
                Request::Apply(request) => self.state.objects[request.index].is_busy = true,
                Request::Remove(removal) => {
                    let attempt = self.state.removals.entry(removal.id.clone()).or_default();
                    attempt.is_busy = true;
                }
            }
            let span = self.request_span(&queued.request);
            let account = self.subscriptions.account.clone();
            let task = RequestTask {
                executor: executor.clone(),
                owner: self.work.owner.clone(),
                desired: self.desired.clone(),
                is_stopped: self.is_stopped,
                member: executor.context.secrets.member.impersonating(account),
                destination: queued.destination,
            };
            let manifest_bytes = queued.request.manifest_bytes();
            let sending = async move {
                let send = || task.send(queued.request);
                let limiter = &task.executor.limiter;
                let response = limiter
                    .run_with_manifest(in_flight.attempt, manifest_bytes, send)
                    .await;
                if response.is_refusal() {
                    trace_context::mark_failed(&Span::current());
                }
                Done {
                    in_flight,
                    destination: task.destination,
                    response,
                }
            };
            self.requests.running.spawn(sending.instrument(span));
        }
        if !self.requests.has_queued() {
            self.span = Span::none();
        }
    }
}

/// What one request is sent with.
struct RequestTask {
    executor: Arc<Executor>,
    owner: Owner,
    /// The directive that it was decided under.
    desired: Arc<Desired>,
    /// It was decided under a hold that lets nothing be written, and so only reads.
    is_stopped: bool,
    /// With the rights of the Work's account.
    member: Member,
    destination: Destination,
}

impl RequestTask {
    async fn send(&self, request: Request) -> Response {
        if self.is_overtaken() {
            return Response::Unsent(request);
        }
        let client = ObjectClient {
            member: &self.member,
            owner: &self.owner,
            resource: self.destination.resource.clone(),
        };
        match request {
            Request::Apply(request) => {
                let result = self.apply(&client, &request).await;
                Response::Apply(request, result)
            }
            Request::Remove(removal) => {
                let result = self.remove(&client, &removal).await;
                Response::Remove(removal, result)
            }
        }
    }

    fn is_overtaken(&self) -> bool {
        let registry = self.executor.registry.lock();
        let Some(entry) = registry.works.get(&self.owner.work) else {
            return true;
        };
        let holds = registry.holds_on(&self.owner.work, &entry.desired);
        !Arc::ptr_eq(&entry.desired, &self.desired)
            || !self.is_stopped && holds.stops_writes(&entry.desired, &entry.progress)
    }

    async fn apply(
        &self,
        client: &ObjectClient<'_>,
        request: &ApplyRequest,
    ) -> Result<ActionResult, Finding> {
        let target = request.target();
        let live = request.live.as_deref();
        if request.action == Action::CheckExpectedWait
            && let Some(live) = live
        {
            let agent = &self.executor.context.secrets.member;
            let waits = &self.executor.expected_waits;
            let wait = waits.find(agent, client, &target.id, &live.value()).await;
            return Ok(ActionResult::ExpectedWait(wait));
        }
        match client
            .act(request.action, target, live, &request.context)
            .await
        {
            Ok(result) => {
                if let Some(latest) = result.live()
                    && let Some(watch) = self.destination.watch_of(latest, &self.owner.broker)
                {
                    watch.offer(latest);
                }
                Ok(result)
            }
            Err(error) => {
                let holds_secrets = target.holds_secrets || live.is_some_and(Live::holds_secrets);
                let sensitivity = Sensitivity::secret_if(holds_secrets);
                Err(Finding::of_refusal(&error, &target.id, sensitivity))
            }
        }
    }

    async fn remove(
        &self,
        client: &ObjectClient<'_>,
        removal: &Removal,
    ) -> Result<Removed, Finding> {
        let options = RemovalOptions {
            disposition: &removal.disposition,
            safeguards: removal.safeguards,
            sequence: self.desired.directive.desired_sequence(),
            may_delete_claim: &|claim| may_delete_claim(removal, claim),
        };
        match client
            .remove(&removal.id, removal.live.clone(), &options)
            .await
        {
            Ok(removed) => Ok(removed),
            // It is not known to have been created, and may not even be read.
            Err(error) if error.code == 403 && !removal.was_ours && removal.live.is_none() => {
                Ok(Removed {
                    outcome: RemovalOutcome::Gone,
                    kept_claims: BTreeSet::new(),
                })
            }
            Err(error) => {
                let holds_secrets = removal.live.as_deref().is_none_or(Live::holds_secrets);
                let sensitivity = Sensitivity::secret_if(holds_secrets);
                Err(Finding {
                    state: ObjectState::Deleting,
                    ..Finding::of_refusal(&error, &removal.id, sensitivity)
                })
            }
        }
    }
}

fn may_delete_claim(removal: &Removal, claim: &ObjectId) -> bool {
    let terms = &removal.terms;
    let plan_rules = removal.plan.as_ref().map(|plan| &*plan.rules);
    let rules = terms.tombstone_rules().or(plan_rules);
    rules.is_some_and(|rules| terms.deletion(rules, claim, claim, None) == Deletion::Delete)
}
