//! The loop that all four kinds share: read a resource afresh, reconcile it, and write its status
//! if that changed.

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
    context::Context,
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

/// A kind of resource that [`run_controller`] can drive.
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

/// The conditions that a reconcile has found, and when to run the next.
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
        let changed = match event {
            Ok(object) => Some(ObjectRef::from_obj(&object)),
            Err(error) => {
                tracing::warn!("cannot watch {}: {error}", K::plural(&()));
                None
            }
        };
        std::future::ready(changed)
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
    // Each reconcile reports its own outcome.
    reconciles.for_each(|_| std::future::ready(())).await;
}

async fn reconcile_with_timeout<K: Reconcile>(
    object: &PartialObjectMeta<K>,
    context: &Context,
) -> Action {
    let start = Instant::now();
    let kind = K::kind(&());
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
    let (reason, requeue_after) = match outcome {
        Ok(reported) => reported,
        Err(problem) => {
            if problem.reason != Reason::Unsettled {
                let namespace = object.namespace();
                tracing::warn!(%kind, namespace, name = object.name_any(), "{problem}");
            }
            (Some(problem.reason), retry_delay(problem.reason))
        }
    };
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

/// Returns the problem that it reported, if any, and when to look again. An error could not be
/// reported.
async fn reconcile_and_report<K: Reconcile>(
    object: &PartialObjectMeta<K>,
    context: &Context,
) -> Result<(Option<Reason>, Duration)> {
    let name = object.name_any();
    let path = Request::new(K::url_path(&(), object.metadata.namespace.as_deref()));
    let read = path
        .get(&name, &GetParams::default())
        .map_err(kube::Error::BuildRequest)?;
    let Some(resource) = ignore_not_found(context.client.request::<K>(read).await)? else {
        return Ok((None, RESYNC_INTERVAL));
    };
    let earlier = resource.status().cloned().unwrap_or_default();
    let mut status = earlier.clone();
    let (reason, outcome) = match resource.reconcile(context, &mut status).await {
        Ok(outcome) => (None, outcome),
        Err(problem) if problem.reason == Reason::Unsettled => return Err(problem),
        Err(problem) => (
            Some(problem.reason),
            Outcome::of_problem(K::CONDITIONS, &problem),
        ),
    };

    let observed = status.observed();
    let generation = resource.meta().generation;
    let was = observed
        .conditions
        .iter()
        .find(|condition| condition.type_ == READY);
    let ready = outcome
        .conditions
        .iter()
        .find(|update| update.kind == READY);
    if let Some(ready) = ready
        && was.is_none_or(|was| was.reason != ready.reason)
    {
        let ConditionUpdate {
            reason, message, ..
        } = ready;
        let namespace = object.namespace();
        tracing::info!(kind = %K::kind(&()), namespace, name, reason, "{message}");
    }
    observed.conditions = merge_conditions(
        &observed.conditions,
        outcome.conditions,
        generation,
        Timestamp::now(),
    );
    observed.observed_generation = generation;
    if status != earlier {
        write_status(context, &path, &resource, json!(status)).await?;
    }
    Ok((reason, outcome.requeue_after))
}

/// Replaces the whole status, unless another resource has taken the name since it was read.
async fn write_status<K: Reconcile>(
    context: &Context,
    path: &Request,
    resource: &K,
    mut status: Value,
) -> Result<()> {
    if let Value::Object(fields) = &mut status {
        fields.retain(|_, field| !field.is_null());
    }
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": resource.uid()},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let operations = serde_json::from_value(operations).map_err(kube::Error::SerdeError)?;
    let patch = Patch::<()>::Json(operations);
    let request = path
        .patch_subresource(
            "status",
            &resource.name_any(),
            &PatchParams::default(),
            &patch,
        )
        .map_err(kube::Error::BuildRequest)?;
    ignore_not_found(context.client.request::<Value>(request).await)?;
    Ok(())
}

fn ignore_not_found<T>(answer: kube::Result<T>) -> Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
        other => Ok(Some(other?)),
    }
}
