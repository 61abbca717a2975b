//! The first page: counts, and what needs a person.

use futures::future::try_join_all;
use serde_json::{Value, json};
use towline_common::model::states::{RolloutState, SourceState, WorkState};
use towline_proto::v1;

use super::{
    assignments::Scope,
    backend::Backend,
    cache::Cache,
    causes::causes,
    listing::{
        HasState, awaits_approval, count_by_state, has_broken_clusters, is_down_or_diverged,
    },
};
use crate::{
    document::{self, Resource},
    error::Result,
};

/// Of each sort. The lists have the rest.
const SHOWN: usize = 6;
const FREEZES_IN_BANNER: usize = 2;

fn waits_for_a_person(rollout: &v1::RolloutStatus) -> bool {
    let is_stopped = matches!(
        rollout.state.parse(),
        Ok(RolloutState::AwaitingApproval | RolloutState::Paused)
    );
    is_stopped || rollout.needs_attention
}

/// Lower is more urgent; `None` needs nobody, as when a Work only waits for a window.
fn urgency(work: &v1::Work) -> Option<u8> {
    let rollout = work.status.as_ref()?.rollout.as_ref();
    match work.state().parse().ok()? {
        WorkState::Deleting => None,
        WorkState::Failed => Some(0),
        WorkState::Degraded => Some(1),
        _ if rollout.is_some_and(waits_for_a_person) => Some(2),
        WorkState::Pending => Some(3),
        _ => None,
    }
}

/// Their Works may all be Healthy, at what the repository no longer says.
fn failed_sources(cache: &Cache) -> impl Iterator<Item = &v1::Source> {
    let sources = cache.sources.iter();
    sources.filter(|source| source.state().parse() == Ok(SourceState::Failed))
}

fn attention_count(cache: &Cache) -> usize {
    cache.works.iter().filter_map(urgency).count()
        + failed_sources(cache).count()
        + cache.failing_notifiers.len()
        + cache
            .clusters
            .iter()
            .filter(|cluster| awaits_approval(cluster) || is_down_or_diverged(cluster))
            .count()
}

fn first_few<'a, R: Resource + 'a>(rows: impl IntoIterator<Item = &'a R>) -> Result<Value> {
    let rows: Vec<_> = rows.into_iter().collect();
    let shown = rows
        .iter()
        .take(SHOWN)
        .map(|row| document::write(*row))
        .collect::<Result<Vec<_>>>()?;
    Ok(json!({"total": rows.len(), "rows": shown}))
}

/// The first `limit`, and how many there are.
pub(super) fn freezes(all: &[v1::Freeze], limit: usize) -> Result<Value> {
    let rows = document::write_each(&all[..all.len().min(limit)])?;
    Ok(json!({"total": all.len(), "rows": rows}))
}

/// The page, and the names of the failed and degraded Works on it.
fn summarise(cache: &Cache) -> Result<(Value, Vec<String>)> {
    let clusters = &cache.clusters;
    let works = &cache.works;
    let mut urgent: Vec<_> = works
        .iter()
        .filter(|work| urgency(work).is_some())
        .collect();
    urgent.sort_by_key(|work| urgency(work));
    let failed = urgent
        .iter()
        .take(SHOWN)
        .filter(|work| has_broken_clusters(work));
    let failed = failed.map(|work| work.name().to_owned()).collect();
    let is_moving = |work: &&v1::Work| {
        urgency(work).is_none()
            && matches!(
                work.state().parse(),
                Ok(WorkState::Progressing | WorkState::Deleting)
            )
    };
    let mut down: Vec<_> = clusters
        .iter()
        .filter(|cluster| is_down_or_diverged(cluster) && !awaits_approval(cluster))
        .collect();
    down.sort_by_cached_key(|cluster| cluster.rank());

    let per_work: Vec<_> = works
        .iter()
        .filter_map(|work| work.status.as_ref()?.clusters)
        .collect();
    let sum = |count: fn(&v1::AssignmentCounts) -> u32| {
        per_work.iter().map(count).map(u64::from).sum::<u64>()
    };
    let page = json!({
        "counts": {
            "clusters": count_by_state(clusters.iter()),
            "works": count_by_state(works.iter()),
            "assignments": {
                "pending": sum(|counts| counts.pending),
                "progressing": sum(|counts| counts.progressing),
                "healthy": sum(|counts| counts.healthy),
                "healthyBefore": sum(|counts| counts.healthy_before),
                "held": sum(|counts| counts.held),
                "failed": sum(|counts| counts.failed),
                "degraded": sum(|counts| counts.degraded),
                "diverged": sum(|counts| counts.diverged),
                "deleting": sum(|counts| counts.deleting),
                "unknown": sum(|counts| counts.unknown),
            },
        },
        "urgent": first_few(urgent)?,
        "sources": first_few(failed_sources(cache))?,
        "notifiers": document::write_each(&cache.failing_notifiers)?,
        "applicants": first_few(clusters.iter().filter(|cluster| awaits_approval(cluster)))?,
        "down": first_few(down)?,
        "moving": first_few(works.iter().filter(is_moving))?,
    });
    Ok((page, failed))
}

/// All that a page asks for while nothing changes.
pub(super) fn pulse(backend: &Backend) -> Result<Value> {
    let may_read = backend.cache.check_not_refused().is_ok();
    let cache = backend.cache.lock();
    let readable = if may_read { &cache.freezes[..] } else { &[] };
    Ok(json!({
        "version": cache.version,
        "link": cache.connection_state(),
        "problem": cache.problem(),
        "attention": attention_count(&cache),
        "freezes": freezes(readable, FREEZES_IN_BANNER)?,
        "workspace": backend.workspace,
        "user": backend.caller.user,
        "role": backend.caller.role,
    }))
}

pub(super) async fn overview(backend: &Backend) -> Result<Value> {
    let (mut page, failed) = summarise(&backend.cache.lock())?;
    let lists = try_join_all(
        failed
            .iter()
            .map(|work| backend.assignments_of(work, Scope::Unhealthy, None)),
    )
    .await?;
    page["causes"] = failed
        .into_iter()
        .zip(lists)
        .map(|(work, list)| (work, causes(&list)))
        .collect();
    Ok(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ready_cluster_that_holds_what_the_store_has_lost_needs_attention() {
        let mut cache = Cache::default();
        for (name, reason) in [("eu", "Diverged"), ("us", "")] {
            let status = v1::ClusterStatus {
                state: "Ready".into(),
                reason: reason.into(),
                ..Default::default()
            };
            cache.clusters.put(
                name,
                v1::Cluster {
                    status: Some(status),
                    ..Default::default()
                },
            );
        }
        assert_eq!(attention_count(&cache), 1);
        assert_eq!(summarise(&cache).unwrap().0["down"]["total"], 1);
    }

    #[test]
    fn a_failed_source_needs_attention_and_an_equal_list_is_no_change() {
        let source = |name: &str, state: &str| v1::Source {
            metadata: Some(v1::Metadata {
                name: name.into(),
                ..Default::default()
            }),
            spec: None,
            status: Some(v1::SourceStatus {
                state: state.into(),
                ..Default::default()
            }),
        };
        let listed = vec![source("a", "Failed"), source("b", "Suspended")];
        let mut cache = Cache::default();
        cache.replace_sources(listed.clone());
        assert_eq!(attention_count(&cache), 1);
        let version = cache.version;
        cache.replace_sources(listed);
        assert_eq!(cache.version, version);
        cache.replace_sources(vec![source("a", "Synced")]);
        assert!(cache.version > version);
        assert_eq!(attention_count(&cache), 0);
    }
}
