//! What each page shows. Resources keep the shape that `towline get -o json` gives them.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;
use towline_common::model::{states::WorkState, text::quote};
use towline_proto::v1;

use super::{
    Backend,
    assignments::Scope,
    cache::Version,
    listing::{HasState, ListQuery, has_failed, is_down, labels_of, names_of},
};
use crate::{
    document::{self, Resource},
    error::{Error, Result},
};

const MAX_CONCURRENT_CALLS: usize = 16;
const EVENTS_SHOWN: u32 = 50;

#[derive(Deserialize)]
pub(super) struct GridQuery {
    clusters: ListQuery,
    works: ListQuery,
    /// Keeps only the clusters that are down, or on which a chosen Work has failed.
    #[serde(default)]
    troubled: bool,
    seen: Option<Version>,
}

/// One Work's assignments, filtered by their clusters; or one cluster's, filtered by their Works.
#[derive(Deserialize)]
pub(super) struct AssignmentQuery {
    #[serde(flatten)]
    of: WorkAndCluster,
    query: ListQuery,
    seen: Option<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WorkAndCluster {
    work: String,
    cluster: String,
}

fn not_found(what: String) -> Error {
    Error::Broker(Status::not_found(what))
}

fn cell(assignment: &v1::Assignment) -> Option<Value> {
    let (spec, status) = (assignment.spec.as_ref()?, assignment.status.as_ref()?);
    Some(
        json!({"state": status.state, "reason": status.reason, "message": status.message, "revision": spec.revision}),
    )
}

impl Backend {
    pub(super) fn clusters(&self, query: &ListQuery) -> Result<Value> {
        query.by_attention(query.select(self.cache.borrow().clusters.iter())?)
    }

    pub(super) fn works(&self, query: &ListQuery) -> Result<Value> {
        query.by_attention(query.select(self.cache.borrow().works.iter())?)
    }

    pub(super) async fn cluster(&self, name: &str) -> Result<Value> {
        document::write(&self.client.cluster(name).await?)
    }

    /// From the watch, which leaves out the manifests and overrides, and so all that may be secret.
    pub(super) fn work(&self, name: &str) -> Result<Value> {
        let cache = self.cache.borrow();
        document::write(
            cache
                .works
                .get(name)
                .ok_or_else(|| not_found(format!("work {} not found", quote(name))))?,
        )
    }

    pub(super) async fn grid(&self, query: &GridQuery) -> Result<Value> {
        let works: Vec<_> = query
            .works
            .select(self.cache.borrow().works.iter())?
            .into_iter()
            .cloned()
            .collect();
        let mut failing = HashSet::new();
        for work in works
            .iter()
            .filter(|work| query.troubled && work.state().parse() == Ok(WorkState::Failed))
        {
            let unhealthy = self
                .assignments_of(work.name(), Scope::Unhealthy, query.seen)
                .await?;
            failing.extend(
                unhealthy
                    .iter()
                    .filter(|row| has_failed(row))
                    .map(|row| names_of(row).1.to_owned()),
            );
        }
        let (total, offset, clusters) = {
            let cache = self.cache.borrow();
            let mut all = query.clusters.select(cache.clusters.iter())?;
            all.retain(|cluster| {
                !query.troubled || is_down(cluster) || failing.contains(cluster.name())
            });
            let (offset, shown) = query.clusters.window(&all);
            (
                all.len(),
                offset,
                shown.iter().copied().cloned().collect::<Vec<_>>(),
            )
        };
        let (first_column, columns) = query.works.window(&works);
        let rows = stream::iter(&clusters)
            .map(|cluster| self.grid_row(cluster, columns))
            .buffered(MAX_CONCURRENT_CALLS);
        let rows: Vec<_> = rows.try_collect().await?;
        let columns = json!({"total": works.len(), "offset": first_column, "rows": document::write_each(columns)?});
        Ok(json!({"total": total, "offset": offset, "rows": rows, "works": columns}))
    }

    async fn grid_row(&self, cluster: &v1::Cluster, works: &[v1::Work]) -> Result<Value> {
        let assignments = self.assignments_on(cluster.name()).await?;
        let find = |work: &v1::Work| {
            assignments
                .iter()
                .find(|row| names_of(row).0 == work.name())
                .and_then(cell)
        };
        let cells: Vec<_> = works.iter().map(find).collect();
        Ok(json!({"name": cluster.name(), "state": cluster.state(), "cells": cells}))
    }

    pub(super) async fn assignment_rows(
        &self,
        AssignmentQuery { of, query, seen }: &AssignmentQuery,
    ) -> Result<Value> {
        let is_wanted = query.filter()?;
        let is_of_work = of.cluster.is_empty();
        let all = match is_of_work {
            true => self.assignments_of(&of.work, Scope::All, *seen).await?,
            false => self.assignments_on(&of.cluster).await?.into(),
        };
        let cache = self.cache.borrow();
        let rows = all.iter().filter(|row| match names_of(row) {
            (_, cluster) if is_of_work => {
                is_wanted(cluster, cache.clusters.get(cluster).and_then(labels_of))
            }
            (work, _) => is_wanted(work, cache.works.get(work).and_then(labels_of)),
        });
        query.by_attention(rows.collect())
    }

    /// With its objects.
    pub(super) async fn assignment(
        &self,
        WorkAndCluster { work, cluster }: WorkAndCluster,
    ) -> Result<Value> {
        let missing = not_found(format!(
            "work {} is not assigned to cluster {}",
            quote(&work),
            quote(&cluster)
        ));
        let request = v1::ListAssignmentsRequest {
            work,
            cluster,
            ..Default::default()
        };
        document::write(
            self.client
                .assignments(request)
                .await?
                .first()
                .ok_or(missing)?,
        )
    }

    /// The first page only: a Work for one cluster leaves out all the others.
    pub(super) async fn unchosen(&self, work: &str) -> Result<Value> {
        let (workspace, work) = (self.client.workspace(), work.into());
        let request = v1::ExplainPlacementRequest {
            workspace,
            work,
            unchosen_only: true,
            ..Default::default()
        };
        document::write(
            &self
                .client
                .call(async |api| api.works().explain_placement(request).await)
                .await?,
        )
    }

    pub(super) async fn revisions(&self, work: &str) -> Result<Value> {
        let request = v1::ListRevisionsRequest {
            workspace: self.client.workspace(),
            name: work.into(),
        };
        let answer = self
            .client
            .call(async |api| api.works().list_revisions(request).await)
            .await?;
        document::write_each(&answer.revisions)
    }

    pub(super) async fn events(
        &self,
        WorkAndCluster { work, cluster }: WorkAndCluster,
    ) -> Result<Value> {
        let (workspace, filter) = (
            self.client.workspace(),
            Some(v1::EventFilter {
                work,
                cluster,
                ..Default::default()
            }),
        );
        let request = v1::ListEventsRequest {
            workspace,
            filter,
            page_size: EVENTS_SHOWN,
            ..Default::default()
        };
        document::write_each(
            &self
                .client
                .call(async |api| api.events().list_events(request).await)
                .await?
                .events,
        )
    }
}
