//! The loop that all four kinds share: read a resource afresh, reconcile it, and write its status if that changed.

use std::{
    convert::Infallible,
    fmt::Debug,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    api::{GetParams, Patch, PatchParams},
    core::{PartialObjectMeta, Request, object::HasStatus},
    runtime::{
        WatchStreamExt, applier,
        controller::{Action, Config},
        reflector::{self, ObjectRef},
        watcher,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use towline_common::runtime::backoff::Backoff;

use super::{
    Context,
    problem::{Problem, Reason, Result},
    resources::{HasObserved, Hub},
};
use crate::conditions::{ConditionUpdate, merge_conditions};

pub(super) const ACCEPTED: &str = "Accepted";
pub(super) const READY: &str = "Ready";

/// Events drive the work. This only makes up for one that was lost.
pub(super) const RESYNC_INTERVAL: Duration = Duration::from_mins(10);
const MAX_CONCURRENT_RECONCILES: u16 = 16;
/// For one reconcile, since the Kubernetes client sets no deadline of its own.
const RECONCILE_TIMEOUT: Duration = Duration::from_mins(2);

pub(super) trait Reconcile:
    Resource<DynamicType = ()>
    + HasStatus<Status: HasObserved + Default + Clone + PartialEq + Serialize + Send + Sync>
    + DeserializeOwned
    + Clone
    + Debug
    + Send
    + Sync
    + 'static
{
    const CONDITIONS: &[&str];

    /// `status` starts as the resource's own, and is written even if a problem follows.
    fn reconcile(
        &self,
        context: &Context,
        status: &mut Self::Status,
    ) -> impl Future<Output = Result<Outcome>> + Send;
}

pub(super) struct Outcome {
    pub(super) conditions: Vec<ConditionUpdate>,
    pub(super) requeue_after: Duration,
}

impl Outcome {
    pub(super) fn deleting(kinds: &[&'static str], message: &str) -> Self {
        Self {
            conditions: all_conditions(kinds, Some(false), "Deleting", message),
            requeue_after: RESYNC_INTERVAL,
        }
    }

    fn of_problem(kinds: &[&'static str], Problem { reason, message }: &Problem) -> Self {
        let holds = (!reason.is_state_unknown()).then_some(false);
        Self {
            conditions: all_conditions(kinds, holds, reason.as_str(), message),
            requeue_after: retry_delay(*reason),
        }
    }
}

/// What stops a reconcile decides Accepted and Ready, and leaves any other condition unknown.
fn all_conditions(
    kinds: &[&'static str],
    holds: Option<bool>,
    reason: &str,
    message: &str,
) -> Vec<ConditionUpdate> {
    let update = |kind| {
        ConditionUpdate::new(
            kind,
            holds.filter(|_| [ACCEPTED, READY].contains(&kind)),
            reason,
            message,
        )
    };
    kinds.iter().copied().map(update).collect()
}

fn retry_delay(reason: Reason) -> Duration {
    let most = Duration::from_secs(match reason {
        Reason::Unsettled => 1,
        _ if reason.is_transient() => 5,
        _ => 60,
    });
    Backoff { first: most, most }.half_jitter(1)
}

/// Only metadata is watched, so memory does not follow the size of the manifests.
pub(super) async fn run_controller<K: Reconcile>(context: Arc<Context>) {
    let (store, writer) = reflector::store::<PartialObjectMeta<K>>();
    let changed = watcher(
        Api::<PartialObjectMeta<K>>::all(context.client.clone()),
        watcher::Config::default(),
    )
    .default_backoff()
    .reflect(writer)
    .applied_objects()
    .filter_map(|event| {
        let event =
            event.inspect_err(|error| tracing::warn!("cannot watch {}: {error}", K::plural(&())));
        std::future::ready(event.ok().map(|object| ObjectRef::from_obj(&object)))
    });
    let triggered = context.triggers.listen(store.clone());
    let reconciles = applier(
        |object: Arc<PartialObjectMeta<K>>, context: Arc<Context>| {
            async move { Ok::<_, Infallible>(reconcile_with_timeout::<K>(&object, &context).await) }
                .boxed()
        },
        |_, never, _| match *never {},
        context,
        store,
        stream::select(changed.boxed(), triggered.boxed()).map(Ok::<_, Infallible>),
        Config::default().concurrency(MAX_CONCURRENT_RECONCILES),
    );
    reconciles.for_each(|_| std::future::ready(())).await;
}

async fn reconcile_with_timeout<K: Reconcile>(
    object: &PartialObjectMeta<K>,
    context: &Context,
) -> Action {
    let (start, kind) = (Instant::now(), K::kind(&()));
    let timed_out = || {
        Reason::KubernetesFailed.because(format!(
            "the reconcile took over {} s and will be tried again; check that the API server and the broker answer",
            RECONCILE_TIMEOUT.as_secs()
        ))
    };
    let outcome = tokio::time::timeout(
        RECONCILE_TIMEOUT,
        reconcile_and_report::<K>(object, context),
    )
    .await
    .unwrap_or_else(|_| Err(timed_out()));
    let (reason, requeue_after) = outcome.unwrap_or_else(|problem| {
        if problem.reason != Reason::Unsettled {
            tracing::warn!(%kind, namespace = object.namespace(), name = object.name_any(), "{problem}");
        }
        (Some(problem.reason), retry_delay(problem.reason))
    });
    if matches!(
        reason,
        Some(Reason::BrokerUnreachable | Reason::BadCredential)
    ) && kind != Hub::kind(&())
    {
        context.triggers.enqueue_all::<Hub>();
    }
    context.metrics.count(
        &kind,
        reason.map_or("Done", Reason::as_str),
        start.elapsed(),
    );
    Action::requeue(requeue_after)
}

/// Returns the problem that it reported, if any, and when to look again. An error could not be reported.
async fn reconcile_and_report<K: Reconcile>(
    object: &PartialObjectMeta<K>,
    context: &Context,
) -> Result<(Option<Reason>, Duration)> {
    let (name, path) = (
        object.name_any(),
        Request::new(K::url_path(&(), object.metadata.namespace.as_deref())),
    );
    let read = path
        .get(&name, &GetParams::default())
        .map_err(kube::Error::BuildRequest)?;
    let Some(resource) = ignore_not_found(context.client.request::<K>(read).await)? else {
        return Ok((None, RESYNC_INTERVAL));
    };
    let earlier = resource.status().cloned().unwrap_or_default();
    let mut status = earlier.clone();
    let (reason, report) = match resource.reconcile(context, &mut status).await {
        Ok(report) => (None, report),
        Err(problem) if problem.reason == Reason::Unsettled => return Err(problem),
        Err(problem) => (
            Some(problem.reason),
            Outcome::of_problem(K::CONDITIONS, &problem),
        ),
    };

    let (observed, generation) = (status.observed(), resource.meta().generation);
    let was = observed
        .conditions
        .iter()
        .find(|condition| condition.type_ == READY);
    let ready = report.conditions.iter().find(|update| update.kind == READY);
    if let Some(ConditionUpdate {
        reason, message, ..
    }) = ready.filter(|now| was.is_none_or(|was| was.reason != now.reason))
    {
        tracing::info!(kind = %K::kind(&()), namespace = object.namespace(), name, reason, "{message}");
    }
    observed.conditions = merge_conditions(
        &observed.conditions,
        report.conditions,
        generation,
        Timestamp::now(),
    );
    observed.observed_generation = generation;
    if status != earlier {
        let mut value = json!(status);
        value
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, field| !field.is_null()));
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": resource.uid()},
            {"op": "add", "path": "/status", "value": value},
        ]);
        let patch =
            Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
        let write = path.patch_subresource("status", &name, &PatchParams::default(), &patch);
        ignore_not_found(
            context
                .client
                .request::<Value>(write.map_err(kube::Error::BuildRequest)?)
                .await,
        )?;
    }
    Ok((reason, report.requeue_after))
}

fn ignore_not_found<T>(answer: kube::Result<T>) -> Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
        other => Ok(Some(other?)),
    }
}
