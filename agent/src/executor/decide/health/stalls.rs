//! Why a workload's pods are not coming up, from the pods themselves or from Events.

use serde_json::Value;
use towline_common::model::manifest::ObjectId;

use super::{
    pods::pod_problem,
    status::{Explanation, condition_is, is_behind, text},
};
use crate::executor::decide::object::finding::Finding;

/// An object whose Events may say what no status does.
pub(crate) enum EventSource<'a> {
    /// It has a node, and has not started.
    Pod(&'a Value),
    /// None of its pods is starting, so its controller may be unable to make the next.
    Workload {
        workload: &'a Value,
        newest_pod_at: &'a str,
    },
}

fn created_at(object: &Value) -> &str {
    text(&object["metadata"]["creationTimestamp"])
}

fn last_at(event: &Value) -> &str {
    text(&event["lastTimestamp"])
}

/// The problem that the newest of the pods with a problem shows in its status.
pub(crate) fn in_pods(workload: &Value, pods: &[Value]) -> Option<Finding> {
    let with_problems = pods.iter().filter_map(|pod| Some((pod, pod_problem(pod)?)));
    let (pod, Explanation { reason, message }) =
        with_problems.max_by_key(|(pod, _)| created_at(pod))?;
    let mut message = format!(
        "pod {} is in {reason}: {message}",
        text(&pod["metadata"]["name"])
    );
    if blocks_update(workload, pod) {
        message += "; a StatefulSet does not replace a pod that is not Ready, so delete it if it cannot recover";
    }
    Some(Finding::progressing(reason, message))
}

fn revision_of(pod: &Value) -> &Value {
    &pod["metadata"]["labels"]["controller-revision-hash"]
}

/// Whether it is a pod that its StatefulSet is to replace, and waits for instead.
fn blocks_update(set: &Value, pod: &Value) -> bool {
    let strategy = &set["spec"]["updateStrategy"];
    let status = &set["status"];
    let ordinal = text(&pod["metadata"]["name"])
        .rsplit('-')
        .next()
        .and_then(|digits| digits.parse::<u64>().ok());
    let first = set["spec"]["ordinals"]["start"]
        .as_u64()
        .unwrap_or_default();
    let partition = strategy["rollingUpdate"]["partition"]
        .as_u64()
        .unwrap_or_default();
    let mut owners = pod["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten();
    set["spec"]["podManagementPolicy"] == "OrderedReady"
        && strategy["type"] == "RollingUpdate"
        && !is_behind(set, &status["observedGeneration"])
        && owners.any(|owner| owner["uid"] == set["metadata"]["uid"])
        && ordinal >= Some(first + partition)
        && *revision_of(pod) != status["updateRevision"]
        && condition_is(pod, "Ready", "True").is_none()
        && pod["metadata"]["deletionTimestamp"].is_null()
}

/// Whether it blocks its StatefulSet's update, at a revision that never completed and is no longer
/// wanted. One that may only be slow to start counts only in a rollback.
pub(crate) fn is_abandoned(set: &Value, pod: &Value, is_rollback: bool) -> bool {
    blocks_update(set, pod)
        && *revision_of(pod) != set["status"]["currentRevision"]
        && (is_rollback || pod_problem(pod).is_some())
}

impl<'a> EventSource<'a> {
    pub(crate) fn of(id: &ObjectId, workload: &'a Value, pods: &'a [Value]) -> Option<Self> {
        let pending = pods
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Pending");
        if let Some(pod) = pending.min_by_key(|pod| created_at(pod)) {
            return Some(Self::Pod(pod));
        }
        let is_starting = |pod: &Value| {
            pod["status"]["phase"] == "Running" && condition_is(pod, "Ready", "True").is_none()
        };
        // The other kinds have a condition for it.
        let tells_only_events = matches!(id.kind.as_str(), "StatefulSet" | "DaemonSet" | "Job");
        let newest_pod_at = pods.iter().map(created_at).max().unwrap_or_default();
        (tells_only_events && !pods.iter().any(is_starting)).then_some(Self::Workload {
            workload,
            newest_pod_at,
        })
    }

    pub(crate) fn uid(&self) -> &'a str {
        let (Self::Pod(object)
        | Self::Workload {
            workload: object, ..
        }) = self;
        text(&object["metadata"]["uid"])
    }

    /// The failure that its `events` show, unless something has succeeded since.
    pub(crate) fn failure_in(&self, events: &[Value]) -> Option<Finding> {
        let latest = |reason: &str| {
            events
                .iter()
                .filter(|it| it["reason"] == reason)
                .max_by_key(|it| last_at(it))
        };
        match *self {
            Self::Pod(pod) => {
                let failure = latest("FailedAttachVolume")?;
                let has_passed = latest("SuccessfulAttachVolume")
                    .is_some_and(|it| last_at(it) > last_at(failure));
                let message = format!(
                    "pod {}: {}",
                    text(&pod["metadata"]["name"]),
                    text(&failure["message"])
                );
                (!has_passed).then(|| Finding::progressing("FailedAttachVolume", message))
            }
            Self::Workload { newest_pod_at, .. } => {
                let failure =
                    latest("FailedCreate").filter(|failure| last_at(failure) > newest_pod_at)?;
                Some(Finding::progressing(
                    "FailedCreate",
                    text(&failure["message"]),
                ))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(phase: &str, ready: &str, at: &str) -> Value {
        let conditions = json!([{"type": "Ready", "status": ready}]);
        json!({"metadata": {"creationTimestamp": at}, "status": {"phase": phase, "conditions": conditions}})
    }

    fn event(reason: &str, at: &str) -> Value {
        json!({"reason": reason, "lastTimestamp": at})
    }

    fn is_stalled(pods: &[Value], events: &[Value]) -> bool {
        let id = ObjectId {
            group: "apps".into(),
            kind: "StatefulSet".into(),
            ..ObjectId::default()
        };
        EventSource::of(&id, &Value::Null, pods)
            .is_some_and(|source| source.failure_in(events).is_some())
    }

    #[test]
    fn a_refused_pod_counts_only_until_the_next_is_made() {
        let refusal = [event("FailedCreate", "10:05")];
        assert!(is_stalled(&[], &refusal));
        assert!(is_stalled(&[pod("Running", "True", "10:04")], &refusal));
        assert!(!is_stalled(&[pod("Running", "True", "10:06")], &refusal));
        assert!(!is_stalled(&[pod("Running", "False", "10:04")], &refusal));
    }

    #[test]
    fn only_an_unready_pod_of_a_revision_that_was_given_up_is_abandoned() {
        let set = json!({
            "metadata": {"uid": "1"},
            "spec": {"podManagementPolicy": "OrderedReady", "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 1}}},
            "status": {"currentRevision": "old", "updateRevision": "new"},
        });
        let of = |name: &str, revision: &str, ready: &str| {
            let mut pod = pod("Running", ready, "");
            pod["metadata"] = json!({"name": name, "labels": {"controller-revision-hash": revision}, "ownerReferences": [{"uid": "1"}]});
            pod
        };
        assert!(is_abandoned(&set, &of("db-1", "bad", "False"), true));
        assert!(
            !is_abandoned(&set, &of("db-1", "bad", "False"), false),
            "it may be starting"
        );
        for kept in [
            of("db-0", "bad", "False"),
            of("db-1", "bad", "True"),
            of("db-1", "old", "False"),
            of("db-1", "new", "False"),
        ] {
            assert!(!is_abandoned(&set, &kept, true), "{kept}");
        }
    }

    #[test]
    fn a_volume_counts_only_until_it_is_attached() {
        let pods = [pod("Pending", "False", "10:04")];
        let failure = event("FailedAttachVolume", "10:05");
        assert!(is_stalled(&pods, std::slice::from_ref(&failure)));
        assert!(!is_stalled(
            &pods,
            &[failure, event("SuccessfulAttachVolume", "10:06")]
        ));
    }
}
