//! The reasons of the events that a notifier can be sent.

use std::collections::BTreeSet;

use strsim::osa_distance;
use towline_common::model::{Invalid, text::quote};

/// Trouble, its end, and what stops changes.
const DEFAULT: &[&str] = &[
    "AssignmentDegraded",
    "AssignmentFailed",
    "AssignmentHealthyAgain",
    "ClusterDiverged",
    "ClusterNotReady",
    "ClusterReady",
    "ClusterUnknown",
    "FreezeRecovered",
    "Frozen",
    "ReplicasRescheduled",
    "RolloutHalted",
    "RolloutRolledBack",
    "SourceFailed",
    "Thawed",
    "WorkDegraded",
    "WorkFailed",
    "WorkFailedBack",
    "WorkFailedOver",
    "WorkHealthy",
    "WorkHealthyAgain",
    "WorkLacksCapacity",
];

const OTHERS: &[&str] = &[
    "AssignmentDiverged",
    "AutoscalerBoundsMoved",
    "ClusterApproved",
    "ClusterAwaitingApproval",
    "ClusterConfigured",
    "ClusterCreated",
    "ClusterDeleted",
    "ClusterDenied",
    "ClusterJoined",
    "ClusterLabelled",
    "ClusterPending",
    "ClusterPinned",
    "ClusterReplaced",
    "ClusterShared",
    "ClusterUnpinned",
    "ClusterUnshared",
    "CredentialDeleted",
    "CredentialSet",
    "DriftRepaired",
    "NotifierAdded",
    "NotifierDeleted",
    "NotifierFailing",
    "NotifierLostEvents",
    "NotifierReady",
    "NotifierTested",
    "PruningConfirmed",
    "RolloutCompleted",
    "RolloutPaused",
    "RolloutPromoted",
    "RolloutResumed",
    "SourceApplied",
    "SourceConfirmed",
    "SourceDeleted",
    "SourceResumed",
    "SourceSuspended",
    "SourceSynced",
    "StagePassed",
    "TokenCreated",
    "TokenRevoked",
    "TunnelRequest",
    "TunnelRequests",
    "WorkApplied",
    "WorkDeleted",
    "WorkRebalanced",
    "WorkRecovered",
    "WorkRemoved",
    "WorkRevived",
    "WorkScheduled",
    "WorkspaceConfigured",
];

/// Their events are in no workspace.
const OF_THE_BROKER: &[&str] = &[
    "AdminTokenCreated",
    "BackupCreated",
    "BrokerLost",
    "CaRotated",
    "StoreRestored",
    "WorkspaceCreated",
    "WorkspaceDeleted",
];

/// No reason is longer, so no more of a mistake is compared.
const MAX_COMPARED_CHARS: usize = 40;

fn all() -> impl Iterator<Item = &'static str> {
    DEFAULT.iter().chain(OTHERS).copied()
}

pub(crate) fn default_set() -> BTreeSet<String> {
    DEFAULT.iter().map(ToString::to_string).collect()
}

/// None at all is the default set.
pub(crate) fn parse(given: &[String]) -> Result<BTreeSet<String>, Invalid> {
    if given.is_empty() {
        return Ok(default_set());
    }
    for (index, reason) in given.iter().enumerate() {
        if !all().any(|known| known == reason) {
            return Err(Invalid::new(format!("reasons[{index}]"), refusal(reason)));
        }
    }
    Ok(given.iter().cloned().collect())
}

fn refusal(reason: &str) -> String {
    let quoted = quote(reason);
    if OF_THE_BROKER.contains(&reason) {
        return format!(
            "{quoted} concerns the whole broker, and a notifier is sent only its workspace's events"
        );
    }
    let start: String = reason.chars().take(MAX_COMPARED_CHARS).collect();
    let wanted = start.to_lowercase();
    let mut likely: Vec<_> = all()
        .filter(|known| known.to_lowercase().contains(&wanted))
        .take(4)
        .collect();
    if likely.is_empty() {
        likely.extend(all().min_by_key(|known| osa_distance(&known.to_lowercase(), &wanted)));
    }
    let suggestion = likely.join(" or ");
    format!("no event has the reason {quoted}; did you mean {suggestion}?")
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    fn problem(reason: &str) -> String {
        parse(&["Frozen".into(), reason.into()])
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn a_mistaken_reason_is_refused_with_the_likely_ones() {
        assert_eq!(
            problem("WorkFialed"),
            "reasons[1]: no event has the reason \"WorkFialed\"; did you mean WorkFailed?"
        );
        assert!(problem("degraded").ends_with("mean AssignmentDegraded or WorkDegraded?"));
        assert!(problem("CaRotated").contains("concerns the whole broker"));
        assert!(problem(&"x".repeat(1 << 20)).len() < 200);
    }

    /// The reasons that the code under `folder` gives as literals.
    fn recorded_under(folder: &Path) -> Vec<String> {
        let mut found = Vec::new();
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.file_stem().is_some_and(|stem| stem == "tests") {
                continue;
            }
            if path.is_dir() {
                found.extend(recorded_under(&path));
                continue;
            }
            let text = fs::read_to_string(path).unwrap();
            let code = text.split("mod tests {").next().unwrap();
            for call in code.split("Event::new(").skip(1) {
                let literal = call.trim_start().strip_prefix('"');
                let reason = literal.and_then(|rest| rest.split('"').next());
                found.extend(reason.map(String::from));
            }
        }
        found
    }

    #[test]
    fn every_reason_that_is_recorded_is_listed_here_and_in_the_manual() {
        let broker = Path::new(env!("CARGO_MANIFEST_DIR"));
        let listed: Vec<_> = all().chain(OF_THE_BROKER.iter().copied()).collect();
        let recorded = recorded_under(&broker.join("src"));
        assert!(recorded.contains(&"WorkApplied".to_owned()));
        for reason in recorded {
            assert!(listed.contains(&&*reason), "{reason} is not listed");
        }
        let manual = fs::read_to_string(broker.join("../docs/monitoring.md")).unwrap();
        for reason in listed {
            let is_documented = manual.contains(&format!("`{reason}`"));
            assert!(is_documented, "the manual lacks {reason}");
        }
    }
}
