//! What each page shows. Resources keep the shape that `towline get -o json` gives them.

use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;
use towline_common::model::text::quote;
use towline_proto::v1;

use super::{
    assignments::Scope,
    backend::Backend,
    cache::Version,
    checks,
    listing::{ListQuery, cluster_of, labels_of, work_of},
};
use crate::{
    document::{self, Resource},
    error::{Error, Result},
};

const EVENTS_SHOWN: u32 = 50;

/// One Work's assignments, filtered by their clusters; or one cluster's, filtered by their Works.
#[derive(Deserialize)]
pub(super) struct AssignmentQuery {
    #[serde(flatten)]
    of: WorkAndCluster,
    query: ListQuery,
    seen: Option<Version>,
}

/// One Source, and those of its Works that are in sight.
#[derive(Deserialize)]
pub(super) struct SourceQuery {
    name: String,
    #[serde(default)]
    works: ListQuery,
}

#[derive(Deserialize)]
pub(super) struct ChecksQuery {
    work: String,
    seen: Option<Version>,
}

/// Either name may be empty, for any.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WorkAndCluster {
    work: String,
    cluster: String,
}

fn not_found(what: String) -> Error {
    Error::Broker(Status::not_found(what))
}

pub(super) fn clusters(backend: &Backend, query: &ListQuery) -> Result<Value> {
    query.by_attention(query.select(backend.cache.lock().clusters.iter())?)
}

pub(super) fn works(backend: &Backend, query: &ListQuery) -> Result<Value> {
    query.by_attention(query.select(backend.cache.lock().works.iter())?)
}

pub(super) fn sources(backend: &Backend, query: &ListQuery) -> Result<Value> {
    query.by_attention(query.select(backend.cache.lock().sources.iter())?)
}

pub(super) fn source(backend: &Backend, query: &SourceQuery) -> Result<Value> {
    let cache = backend.cache.lock();
    let Some(source) = cache.sources.get(&query.name) else {
        return Err(not_found(format!(
            "source {} not found",
            quote(&query.name)
        )));
    };
    let owner = source.qualified_name();
    let is_owned = |work: &&v1::Work| work.metadata().is_some_and(|it| it.owner == owner);
    let works = query.works.select(cache.works.iter().filter(is_owned))?;
    Ok(json!({"source": document::write(source)?, "works": query.works.by_attention(works)?}))
}

pub(super) async fn cluster(backend: &Backend, name: &str) -> Result<Value> {
    document::write(&backend.client.cluster(name).await?)
}

/// From the watch, which leaves out the manifests and overrides, and so all that may be secret.
pub(super) fn work(backend: &Backend, name: &str) -> Result<Value> {
    let cache = backend.cache.lock();
    match cache.works.get(name) {
        Some(work) => document::write(work),
        None => Err(not_found(format!("work {} not found", quote(name)))),
    }
}

pub(super) async fn assignment_rows(backend: &Backend, request: &AssignmentQuery) -> Result<Value> {
    let AssignmentQuery { of, query, seen } = request;
    let is_wanted = query.filter()?;
    let is_of_work = of.cluster.is_empty();
    let all = if is_of_work {
        backend.assignments_of(&of.work, Scope::All, *seen).await?
    } else {
        backend.assignments_on(&of.cluster).await?.into()
    };
    let cache = backend.cache.lock();
    let rows = all.iter().filter(|row| {
        if is_of_work {
            let cluster = cluster_of(row);
            is_wanted(cluster, cache.clusters.get(cluster).and_then(labels_of))
        } else {
            let work = work_of(row);
            is_wanted(work, cache.works.get(work).and_then(labels_of))
        }
    });
    query.by_attention(rows.collect())
}

pub(super) async fn checks(backend: &Backend, query: &ChecksQuery) -> Result<Value> {
    let assignments = backend.assignments_of(&query.work, Scope::All, query.seen);
    Ok(checks::findings(&assignments.await?))
}

/// With its objects.
pub(super) async fn assignment(
    backend: &Backend,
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
    let found = backend.client.assignments(request).await?;
    document::write(found.first().ok_or(missing)?)
}

/// The first page only: a Work for one cluster leaves out all the others.
pub(super) async fn unchosen(backend: &Backend, work: &str) -> Result<Value> {
    let workspace = backend.client.workspace();
    let work = work.into();
    let request = v1::ExplainPlacementRequest {
        workspace,
        work,
        unchosen_only: true,
        ..Default::default()
    };
    let page = backend
        .client
        .call(async |api| api.works().explain_placement(request).await)
        .await?;
    document::write(&page)
}

pub(super) async fn shares(backend: &Backend, work: &str) -> Result<Value> {
    document::write_each(&backend.client.shares(work, "").await?)
}

pub(super) async fn revisions(backend: &Backend, work: &str) -> Result<Value> {
    let request = v1::ListRevisionsRequest {
        workspace: backend.client.workspace(),
        name: work.into(),
    };
    let answer = backend
        .client
        .call(async |api| api.works().list_revisions(request).await)
        .await?;
    document::write_each(&answer.revisions)
}

pub(super) async fn events(
    backend: &Backend,
    WorkAndCluster { work, cluster }: WorkAndCluster,
) -> Result<Value> {
    let workspace = backend.client.workspace();
    let filter = Some(v1::EventFilter {
        work,
        cluster,
        ..Default::default()
    });
    let request = v1::ListEventsRequest {
        workspace,
        filter,
        page_size: EVENTS_SHOWN,
        ..Default::default()
    };
    let page = backend
        .client
        .call(async |api| api.events().list_events(request).await)
        .await?;
    let rows = document::write_each(&page.events)?;
    Ok(json!({"rows": rows, "hasMore": !page.next_page_token.is_empty()}))
}
