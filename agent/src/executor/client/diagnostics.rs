//! Reads what a Work's own objects do not show: the problems of a workload's pods, and the end of a
//! Job that is gone.

use std::time::Duration;

use serde_json::Value;
use towline_common::model::manifest::{ObjectId, items};

use super::ObjectClient;
use crate::{
    executor::decide::{
        health::{
            pods::pod_selector,
            settling::{Crashes, PodCheck, is_of_template},
            stalls::{self, EventSource},
        },
        object::{finding::Finding, live::Live},
        plan::jobs::{Outcome, outcome_in},
    },
    member::{ApiError, Call, escape},
};

/// Only one page is in memory at a time.
const PAGE_SIZE: usize = 50;

impl ObjectClient<'_> {
    /// `query` is a collection's path, with a query that may be empty.
    pub(crate) async fn each_listed(
        &self,
        query: &str,
        mut visit: impl FnMut(&Value),
    ) -> Result<(), ApiError> {
        let mut next = String::new();
        loop {
            let path = format!("{query}&limit={PAGE_SIZE}&continue={}", escape(&next));
            let page: Value = self.member.fetch(Call::get(path)).await?;
            for item in items(&page["items"]) {
                visit(item);
            }
            next = page["metadata"]["continue"]
                .as_str()
                .unwrap_or_default()
                .into();
            if next.is_empty() {
                return Ok(());
            }
        }
    }

    pub(crate) async fn check_crashes(
        &self,
        id: &ObjectId,
        live: &Live,
        settle: Duration,
    ) -> PodCheck {
        let workload = live.value();
        let mut crashes = Crashes::new(&workload);
        let Some(selector) = pod_selector(id, &workload) else {
            // It is itself a pod.
            crashes.add(&workload, settle);
            return PodCheck::Seen(crashes);
        };
        let query = format!(
            "/api/v1/namespaces/{}/pods?labelSelector={}",
            escape(&id.namespace),
            escape(&selector)
        );
        let visit = |pod: &Value| {
            if is_of_template(&workload, pod) {
                crashes.add(pod, settle);
            }
        };
        match self.each_listed(&query, visit).await {
            Ok(()) => PodCheck::Seen(crashes),
            Err(error) if error.code == 403 => PodCheck::Forbidden,
            Err(error) => PodCheck::Unavailable(error.message),
        }
    }

    /// A failure to ask finds nothing. Events are costly to list, so they are read only while a
    /// departing object may be in the way.
    pub(crate) async fn pod_problem(
        &self,
        id: &ObjectId,
        workload: &Value,
        has_prune_candidates: bool,
    ) -> Option<Finding> {
        let selector = pod_selector(id, workload)?;
        let path = format!(
            "/api/v1/namespaces/{}/pods?limit=100&labelSelector={}",
            escape(&id.namespace),
            escape(&selector)
        );
        let mut list: Value = self.member.fetch(Call::get(path)).await.ok()?;
        let pods = list["items"].as_array_mut()?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let problem = stalls::in_pods(workload, pods);
        if problem.is_some() || !has_prune_candidates {
            return problem;
        }
        let source = EventSource::of(id, workload, pods)?;
        source.failure_in(&self.events_of(id, source.uid()).await)
    }

    /// A Job's Events outlive it, by an hour on most clusters.
    pub(crate) async fn job_outcome(&self, id: &ObjectId, uid: &str) -> Option<Outcome> {
        self.events_of(id, uid).await.iter().find_map(outcome_in)
    }

    /// Those that can be read, of the object with this UID in the namespace of `id`.
    pub(crate) async fn events_of(&self, id: &ObjectId, uid: &str) -> Vec<Value> {
        let selector = format!("involvedObject.uid={uid}");
        let query = format!(
            "/api/v1/namespaces/{}/events?fieldSelector={}",
            escape(&id.namespace),
            escape(&selector)
        );
        let mut events = Vec::new();
        if let Err(error) = self
            .each_listed(&query, |event| events.push(event.clone()))
            .await
        {
            tracing::info!(object = %id, "cannot read its Events: {error}");
        }
        events
    }
}
