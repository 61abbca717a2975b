//! Clusters against Works, for only the rows and columns that are in sight.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use towline_proto::v1;

use super::{
    assignments::Scope,
    backend::Backend,
    cache::Version,
    listing::{HasState, ListQuery, cluster_of, has_broken_clusters, is_broken, is_down, work_of},
};
use crate::{
    document::{self, Resource},
    error::Result,
};

const MAX_CONCURRENT_CALLS: usize = 16;

/// The grid's rows and columns.
#[derive(Deserialize)]
pub(super) struct GridQuery {
    clusters: ListQuery,
    works: ListQuery,
    /// Keeps only the clusters that are down, or on which a chosen Work is broken.
    #[serde(default)]
    troubled: bool,
    seen: Option<Version>,
}

fn cell(assignment: &v1::Assignment) -> Option<Value> {
    let spec = assignment.spec.as_ref()?;
    let status = assignment.status.as_ref()?;
    let hold = |hold: &v1::Hold| json!({"kind": hold.kind, "message": hold.message});
    Some(json!({
        "state": status.state,
        "reason": status.reason,
        "message": status.message,
        "revision": spec.revision,
        "holds": status.holds.iter().map(hold).collect::<Value>(),
    }))
}

pub(super) async fn grid(backend: &Backend, query: &GridQuery) -> Result<Value> {
    let works: Vec<_> = query
        .works
        .select(backend.cache.lock().works.iter())?
        .into_iter()
        .cloned()
        .collect();
    let failing = if query.troubled {
        failing_clusters(backend, &works, query.seen).await?
    } else {
        HashSet::new()
    };
    let GridClusters {
        total,
        offset,
        shown: clusters,
    } = grid_clusters(backend, query, &failing)?;
    let (first_column, columns) = query.works.window(&works);
    let requests: Vec<_> = clusters
        .iter()
        .map(|cluster| grid_row(backend, cluster, columns))
        .collect();
    let rows: Vec<_> = stream::iter(requests)
        .buffered(MAX_CONCURRENT_CALLS)
        .try_collect()
        .await?;
    let columns = json!({
        "total": works.len(),
        "offset": first_column,
        "rows": document::write_each(columns)?,
    });
    Ok(json!({"total": total, "offset": offset, "rows": rows, "works": columns}))
}

/// The grid's rows that are in sight, and where they are among all that pass the filters.
struct GridClusters {
    total: usize,
    offset: usize,
    shown: Vec<v1::Cluster>,
}

fn grid_clusters(
    backend: &Backend,
    query: &GridQuery,
    failing: &HashSet<String>,
) -> Result<GridClusters> {
    let cache = backend.cache.lock();
    let mut all = query.clusters.select(cache.clusters.iter())?;
    if query.troubled {
        all.retain(|cluster| is_down(cluster) || failing.contains(cluster.name()));
    }
    let (offset, shown) = query.clusters.window(&all);
    Ok(GridClusters {
        total: all.len(),
        offset,
        shown: shown.iter().copied().cloned().collect(),
    })
}

/// The clusters on which one of these Works is broken.
async fn failing_clusters(
    backend: &Backend,
    works: &[v1::Work],
    seen: Option<Version>,
) -> Result<HashSet<String>> {
    let mut failing = HashSet::new();
    for work in works {
        if !has_broken_clusters(work) {
            continue;
        }
        let unhealthy = backend
            .assignments_of(work.name(), Scope::Unhealthy, seen)
            .await?;
        let failed = unhealthy.iter().filter(|row| is_broken(row));
        failing.extend(failed.map(|row| cluster_of(row).to_owned()));
    }
    Ok(failing)
}

async fn grid_row(backend: &Backend, cluster: &v1::Cluster, works: &[v1::Work]) -> Result<Value> {
    let assignments = backend.assignments_on(cluster.name()).await?;
    let find = |work: &v1::Work| {
        assignments
            .iter()
            .find(|row| work_of(row) == work.name())
            .and_then(cell)
    };
    let cells: Vec<_> = works.iter().map(find).collect();
    Ok(json!({"name": cluster.name(), "state": cluster.state(), "cells": cells}))
}
