//! The text of `status`: why something is, or is not, running somewhere.

use std::collections::BTreeMap;

use towline_common::model::{
    clock::Time,
    states::WorkState,
    text::{count, list_some},
};
use towline_proto::v1;

use super::{
    age,
    bounds::{Extent, SHOW_ALL},
    date, fields, format_state, holds, pairs, paragraph, placement, rollout, taints, usage,
};
use crate::document::Resource;

/// Below this, a difference between clocks is as likely to be the link's delay.
const NOTABLE_SKEW_SECONDS: u32 = 5;
const CAUSES_SHOWN: usize = 6;

pub(crate) fn workspace_values(workspace: &v1::Workspace) -> String {
    let kept = match workspace.kept_revisions {
        0 => String::new(),
        kept => format!("{} of each Work", count(kept, "revision")),
    };
    fields([
        ("Vars", pairs(&workspace.vars)),
        ("Secrets", workspace.secret_names.join(",")),
        ("Keeps", kept),
    ])
}

pub(crate) fn work(work: &v1::Work) -> String {
    let spec = work.spec.clone().unwrap_or_default();
    let status = work.status.clone().unwrap_or_default();
    let clusters = status.clusters.unwrap_or_default();
    let stages = status
        .rollout
        .as_ref()
        .map(|rollout| format!("\n{}", rollout::stages(rollout)));
    let metadata = work.metadata.clone().unwrap_or_default();
    fields([
        ("Work", metadata.name),
        (
            "State",
            format_state(&status.state, &status.reason, &status.message),
        ),
        (
            "Revision",
            format!("{} ({})", status.revision, count(status.objects, "object")),
        ),
        ("Chart", status.chart.clone()),
        ("Owner", metadata.owner),
        ("Placement", placement(work)),
        ("Healthy on", healthy_on(&clusters)),
        ("Depends on", spec.depends_on.join(", ")),
        ("Runs as", spec.service_account),
        (
            "Suspended",
            if spec.suspend {
                "yes".into()
            } else {
                String::new()
            },
        ),
        (
            "Rollout",
            status
                .rollout
                .as_ref()
                .map(rollout::summary)
                .unwrap_or_default(),
        ),
        ("Next", rollout::advice(work).unwrap_or_default()),
    ]) + &stages.unwrap_or_default()
}

/// "1 of 4 clusters; 1 degraded, 2 held".
fn healthy_on(clusters: &v1::AssignmentCounts) -> String {
    let others = [
        (clusters.failed, "failed"),
        (clusters.degraded, "degraded"),
        (clusters.held, "held"),
        (clusters.unknown, "unknown"),
        (clusters.healthy_before, "Healthy with what they ran before"),
    ];
    let others = others.iter().filter(|(number, _)| *number > 0);
    let others: Vec<_> = others
        .map(|(number, what)| format!("{number} {what}"))
        .collect();
    let healthy = format!(
        "{} of {}",
        clusters.healthy,
        count(clusters.targets, "cluster")
    );
    if others.is_empty() {
        return healthy;
    }
    format!("{healthy}; {}", others.join(", "))
}

/// Why a Work gets no further until somebody acts, if that is so.
pub(crate) fn blocked_reason(work: &v1::Work) -> Option<String> {
    let status = work.status.as_ref()?;
    match rollout::of(work).zip(rollout::advice(work)) {
        Some((rollout, advice)) => Some(format!(
            "{}: rollout {}; {advice}",
            work.qualified_name(),
            rollout::summary(rollout)
        )),
        None if work.spec.as_ref().is_some_and(|spec| spec.suspend)
            && status.state == WorkState::Progressing =>
        {
            Some(format!(
                "{}: it is suspended, so no cluster takes revision {}",
                work.qualified_name(),
                status.revision
            ))
        }
        None if status.state == WorkState::Pending => {
            Some(format!("{}: {}", work.qualified_name(), status.message))
        }
        None => None,
    }
}

/// The clusters that a placement left out, with one line for those that share a cause.
pub(crate) fn unchosen(choices: &[v1::Choice], extent: Extent) -> String {
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    for choice in choices {
        let cause = (&choice.reason, &choice.message);
        causes.entry(cause).or_default().push(&choice.cluster);
    }
    let mut causes: Vec<_> = causes.into_iter().collect();
    // A cause that few clusters share is the likelier surprise.
    causes.sort_by_key(|(_, clusters)| clusters.len());
    let rest = extent.cut(&mut causes, CAUSES_SHOWN);
    let more: usize = rest.iter().map(|(_, clusters)| clusters.len()).sum();
    let mut lines = vec!["Not chosen:".to_owned()];
    for ((reason, message), clusters) in causes {
        lines.push(format!(
            "  {}: {}",
            list_some(clusters),
            format_state(reason, "", message)
        ));
    }
    if more > 0 {
        lines.push(format!("  and {more} more; {SHOW_ALL}"));
    }
    paragraph(&lines)
}

pub(crate) fn cluster(cluster: &v1::Cluster, now: Time) -> String {
    let metadata = cluster.metadata.clone().unwrap_or_default();
    let status = cluster.status.clone().unwrap_or_default();
    let facts = status.facts.unwrap_or_default();
    let resources = facts.resources.unwrap_or_default();
    let skew =
        Some(status.clock_skew_seconds).filter(|skew| skew.unsigned_abs() >= NOTABLE_SKEW_SECONDS);
    let own = [
        ("Cluster", metadata.name),
        (
            "State",
            format_state(&status.state, &status.reason, &status.message),
        ),
        (
            "Last seen",
            status
                .last_seen_time
                .map(|time| age(Some(time), now) + " ago")
                .unwrap_or_default(),
        ),
        ("Labels", pairs(&metadata.labels)),
        ("Claims", pairs(&facts.claims)),
        ("Taints", taints(cluster)),
        (
            "Vars",
            cluster
                .spec
                .as_ref()
                .map(|spec| pairs(&spec.vars))
                .unwrap_or_default(),
        ),
        ("Secrets", status.secret_names.join(",")),
        (
            "Headroom",
            cluster
                .spec
                .as_ref()
                .map(|spec| pairs(&spec.headroom))
                .unwrap_or_default(),
        ),
        ("Kubernetes", facts.kubernetes_version),
        ("Agent", status.agent_version),
        (
            "Nodes",
            facts
                .nodes
                .map(|nodes| format!("{} of {} ready", nodes.ready, nodes.total))
                .unwrap_or_default(),
        ),
        ("CPU", usage(&resources, "cpu", 1.0, "")),
        (
            "Memory",
            usage(&resources, "memory", f64::from(1 << 30), "Gi"),
        ),
        ("Cert expiry", date(status.certificate_expire_time)),
        (
            "Clock skew",
            skew.map(|skew| format!("{skew:+}s")).unwrap_or_default(),
        ),
    ];
    let windows = cluster.spec.iter().flat_map(|spec| &spec.windows);
    let windows = windows.map(|window| ("Window", holds::window(window)));
    let shares = status.shares.iter().map(|share| {
        let state = if share.accepted {
            "accepted"
        } else {
            "offered"
        };
        (
            "Shared",
            format!(
                "with {}, as {} ({state})",
                share.workspace, share.service_account
            ),
        )
    });
    let warnings = facts
        .warnings
        .into_iter()
        .map(|warning| ("Warning", warning));
    fields(own.into_iter().chain(windows).chain(shares).chain(warnings))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::rows::{Columns, Row};

    #[test]
    fn a_work_that_was_rolled_back_tells_of_the_clusters_that_are_well_and_those_that_broke() {
        let rolled_back = v1::Work {
            status: Some(v1::WorkStatus {
                clusters: Some(v1::AssignmentCounts {
                    targets: 3,
                    pending: 2,
                    healthy_before: 2,
                    degraded: 1,
                    ..Default::default()
                }),
                rollout: Some(v1::RolloutStatus {
                    state: "RolledBack".into(),
                    ..Default::default()
                }),
                ..Default::default()
            }),
            ..Default::default()
        };
        let counts = "0 of 3 clusters; 1 degraded, 2 Healthy with what they ran before";
        assert!(work(&rolled_back).contains(counts));
        let table = v1::Work::table(&[rolled_back], Columns::Usual, Time::now());
        assert!(table.contains("DEGRADED   HEALTHY BEFORE\n"), "{table}");
        assert!(table.ends_with("1          2"), "{table}");
    }
}
