//! A recovery's plan and its result. No list is shortened, because agreeing to a plan trusts all
//! that is in it.

use towline_common::model::{states::RecoveryAction, text::count};
use towline_proto::v1;

use super::format_state;
use crate::terminal::clean;

/// Enough of a digest to tell equal revision numbers apart.
fn short_digest(digest: &str) -> String {
    digest
        .trim_start_matches("sha256:")
        .chars()
        .take(12)
        .collect()
}

fn content(revision: u32, digest: &str) -> String {
    if digest.is_empty() {
        format!("revision {revision}")
    } else {
        format!("revision {revision} ({})", short_digest(digest))
    }
}

fn work_heading(work: &v1::Divergence) -> String {
    format!("work {}/{}", work.workspace, work.name)
}

pub(crate) fn plan(works: &[v1::Divergence]) -> String {
    if works.is_empty() {
        return "No cluster that has reported holds anything beyond the store.\n".into();
    }
    works
        .iter()
        .flat_map(divergence)
        .map(|line| clean(&line) + "\n")
        .collect()
}

fn divergence(work: &v1::Divergence) -> Vec<String> {
    let stored = match work.broker_revision {
        0 => "does not have it".into(),
        revision => format!("has {}", content(revision, &work.broker_digest)),
    };
    let mut lines = vec![format!("{}: the store {stored}", work_heading(work))];
    for holding in &work.holdings {
        let held = content(holding.revision, &holding.digest);
        lines.push(format!(
            "  {held} is held by {}",
            holding.clusters.join(", ")
        ));
    }
    match work.action.parse() {
        Ok(RecoveryAction::Restore) => {
            let source = &work.source_cluster;
            let objects = count(work.objects.len(), "object");
            lines.push(format!(
                "  Restore: trust {source}, and take its {objects} ({})",
                short_digest(&work.source_digest)
            ));
            lines.extend(work.objects.iter().map(|object| format!("    {object}")));
            lines.push(match &work.receiving_clusters[..] {
                [] => "  No other cluster would receive them".into(),
                clusters => format!(
                    "  These clusters would receive them: {}",
                    clusters.join(", ")
                ),
            });
        }
        _ if work.action.is_empty() => {}
        _ => lines.push(format!(
            "  {}",
            format_state(&work.action, "", &work.message)
        )),
    }
    lines
}

pub(crate) fn result(works: &[v1::Divergence]) -> String {
    let line = |work: &v1::Divergence| {
        let done = match work.action.parse() {
            Ok(RecoveryAction::Restore) => format!("restored from {}", work.source_cluster),
            Ok(RecoveryAction::Overrule) => "overruled".into(),
            Ok(RecoveryAction::Remove) => "removed".into(),
            Ok(RecoveryAction::Skip) => format!("skipped: {}", work.message),
            Err(_) => work.action.clone(),
        };
        clean(&format!("{} {done}", work_heading(work))) + "\n"
    };
    works.iter().map(line).collect::<String>()
        + "The decision also covers clusters that wake later.\n"
}
