//! The text of `status` for a whole workspace: a summary, and then the worst of each list.

use std::collections::BTreeMap;

use towline_common::model::{
    clock::Time,
    states::{ClusterState, WorkState},
    text::list_some,
};
use towline_proto::v1;

use super::{
    bounds::{Extent, SHOW_ALL},
    explain, fields, format_state, holds, paragraph,
    rows::{Columns, Row},
};
use crate::document::Resource;

const ROWS_SHOWN: usize = 5;
const CAUSES_SHOWN: usize = 4;

/// Each ends in a line break.
pub(crate) fn sections(
    mut clusters: Vec<v1::Cluster>,
    mut works: Vec<v1::Work>,
    extent: Extent,
    now: Time,
) -> Vec<String> {
    clusters.sort_by_key(cluster_rank);
    works.sort_by_key(work_rank);
    let summary = summary(&clusters, &works);
    let held = holds::lines(holds::on_clusters(&clusters), extent);
    let causes = extent.fit(causes(&clusters, &works), CAUSES_SHOWN);
    vec![
        summary,
        paragraph(&held),
        table(clusters, extent, now),
        table(works, extent, now),
        paragraph(&causes),
    ]
}

fn cluster_state(cluster: &v1::Cluster) -> &str {
    cluster.status.as_ref().map_or("", |status| &status.state)
}

fn work_state(work: &v1::Work) -> &str {
    work.status.as_ref().map_or("", |status| &status.state)
}

fn cluster_rank(cluster: &v1::Cluster) -> u8 {
    let has_message = cluster.status.iter().any(|it| !it.message.is_empty());
    match cluster_state(cluster).parse() {
        Ok(ClusterState::NotReady) | Err(_) => 0,
        Ok(ClusterState::Unknown) => 1,
        Ok(ClusterState::Pending) => 2,
        Ok(ClusterState::Removing) => 3,
        Ok(ClusterState::Ready) if has_message => 4,
        Ok(ClusterState::Ready) => 5,
    }
}

fn work_rank(work: &v1::Work) -> u8 {
    match work_state(work).parse() {
        Ok(WorkState::Failed) | Err(_) => 0,
        Ok(WorkState::Degraded) => 1,
        Ok(WorkState::Pending) => 2,
        Ok(WorkState::Progressing) => 3,
        Ok(WorkState::Deleting) => 4,
        Ok(WorkState::Unknown) => 5,
        Ok(WorkState::Healthy) => 6,
    }
}

fn summary(clusters: &[v1::Cluster], works: &[v1::Work]) -> String {
    let is_held = |cluster: &&v1::Cluster| cluster.status.iter().any(|it| !it.holds.is_empty());
    let held = match clusters.iter().filter(is_held).count() {
        0 => String::new(),
        held => format!("; {held} held"),
    };
    fields([
        (
            "Clusters",
            by_state(clusters.iter().map(cluster_state)) + &held,
        ),
        ("Works", by_state(works.iter().map(work_state))),
    ])
}

/// "2 Failed, 298 Healthy". Equal states must be next to each other.
fn by_state<'a>(states: impl Iterator<Item = &'a str>) -> String {
    let states: Vec<_> = states.collect();
    if states.is_empty() {
        return "none".into();
    }
    let runs = states.chunk_by(|a, b| a == b);
    let counts: Vec<_> = runs
        .map(|run| format!("{} {}", run.len(), run[0]))
        .collect();
    counts.join(", ")
}

fn table<R: Resource + Row>(mut items: Vec<R>, extent: Extent, now: Time) -> String {
    if items.is_empty() {
        return String::new();
    }
    let more = extent.cut(&mut items, ROWS_SHOWN).len();
    let mut text = R::table(&items, Columns::Usual, now) + "\n";
    if more > 0 {
        text += &format!("and {more} more {}s; {SHOW_ALL}\n", R::noun());
    }
    text
}

/// What the tables do not say: what a Work waits for, and why a cluster is not simply Ready.
fn causes(clusters: &[v1::Cluster], works: &[v1::Work]) -> Vec<String> {
    let mut lines = Vec::new();
    if clusters.is_empty() {
        lines.push("No cluster has joined; start with `towline join NAME`.".to_owned());
    }
    lines.extend(works.iter().filter_map(explain::blocked_reason));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for cluster in clusters {
        if let Some(status) = &cluster.status
            && !status.message.is_empty()
        {
            let state = format_state(&status.state, &status.reason, &status.message);
            let names = groups.entry((cluster_rank(cluster), state)).or_default();
            names.push(cluster.qualified_name());
        }
    }
    for ((_, state), names) in groups {
        lines.push(format!("{}: {state}", list_some(names)));
    }
    lines
}
