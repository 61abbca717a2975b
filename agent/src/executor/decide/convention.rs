//! The health of a custom resource, by the conventions that controllers follow in a status.
//!
//! It is Healthy only if its status says something good, and nothing bad.

use serde_json::Value;
use towline_common::manifest::ObjectId;

use super::{
    finding::Finding,
    health::{condition, condition_is, failed, is_behind, not_observed, progressing, text, told},
};

const GOOD_CONDITIONS: &[&str] = &[
    "Ready",
    "Available",
    "Healthy",
    "Succeeded",
    "Successful",
    "Complete",
    "Completed",
    "Accepted",
    "Admitted",
    "Programmed",
    "Established",
    "Reconciled",
    "Deployed",
    "Valid",
];
/// These count against an object when they are not true, and prove nothing when they are.
const NEEDED_CONDITIONS: &[&str] = &["ResolvedRefs", "Installed"];
const BAD_CONDITIONS: &[&str] = &["Reconciling", "Degraded", "NotReady", "ErrorOccurred", "Invalid", "InvalidSpec"];
const BAD_ENDINGS: &[&str] = &["Error", "Failed", "Failure"];

const GOOD_PHASES: &[&str] = &[
    "ready",
    "healthy",
    "available",
    "active",
    "bound",
    "succeeded",
    "successful",
    "success",
    "complete",
    "completed",
    "established",
    "deployed",
    "provisioned",
    "installed",
];
const BAD_PHASES: &[&str] =
    &["pending", "progressing", "paused", "degraded", "unhealthy", "error", "failed", "failure"];
/// For these kinds, to be running is to be unfinished.
const TASK_ENDINGS: &[&str] = &["Run", "Job", "Workflow", "Experiment", "Backup", "Restore", "Snapshot", "Migration"];

enum Sign {
    Good,
    Bad(Finding),
}

pub(super) fn assess(id: &ObjectId, object: &Value, has_status: bool) -> Finding {
    if let Some(stalled) = condition_is(object, "Stalled", "True") {
        let is_old = is_behind(object, &stalled["observedGeneration"]);
        return if is_old { not_observed() } else { failed(told(stalled, "Stalled")) };
    }
    let mut is_good = false;
    for sign in signs(id, object) {
        match sign {
            Sign::Good => is_good = true,
            Sign::Bad(finding) => return finding,
        }
    }
    let is_blank = object["status"].as_object().is_none_or(|status| status.is_empty());
    if is_good || is_configuration(id) || is_blank && !has_status && !gets_status_anyway(id) {
        Finding::HEALTHY
    } else if is_blank {
        Finding::progressing(
            "NoStatus",
            "no controller has written its status yet; if none will, give it a health rule",
        )
    } else {
        let message = "its status does not say that it is ready in a way that Towline knows; give it a health rule";
        Finding::progressing("UnknownStatus", message)
    }
}

fn is_task(id: &ObjectId) -> bool {
    TASK_ENDINGS.iter().any(|ending| id.kind.ends_with(ending))
}

/// Some controllers write a status without a subresource for it.
fn gets_status_anyway(id: &ObjectId) -> bool {
    is_task(id) && id.kind != "CronWorkflow" || id.is("argoproj.io", "Application")
}

/// These declare a status that nothing writes in a usual install.
fn is_configuration(id: &ObjectId) -> bool {
    id.group.ends_with(".istio.io") && id.kind != "IstioOperator"
        || id.group == "monitoring.coreos.com"
            && !["Prometheus", "PrometheusAgent", "Alertmanager", "ThanosRuler"].contains(&id.kind.as_str())
}

fn signs(id: &ObjectId, object: &Value) -> Vec<Sign> {
    let status = &object["status"];
    // `Ready` sums up the rest, except in the Gateway API, which has set the word aside.
    if condition(object, "Ready").is_some() && id.group != "gateway.networking.k8s.io" {
        let deciding =
            ["Reconciling", "Ready", "Degraded", "Synced"].into_iter().filter_map(|kind| condition(object, kind));
        return deciding.filter_map(|condition| of_condition(id, object, condition)).collect();
    }
    // A route or a policy has conditions for each gateway that it is attached to.
    let attached = ["parents", "ancestors", "listeners", "ingress"].into_iter();
    let holders = std::iter::once(status).chain(attached.filter_map(|field| status[field].as_array()).flatten());
    let conditions = holders.filter_map(|holder| holder["conditions"].as_array()).flatten();
    let phases = ["phase", "state", "status", "health"].into_iter().filter_map(|field| of_phase(id, status, field));
    let flags = ["ready", "readyToUse", "healthy"].into_iter().filter_map(|field| of_flag(status, field));
    let conditions = conditions.filter_map(|condition| of_condition(id, object, condition));
    conditions.chain(phases).chain(flags).chain(of_replicas(object)).collect()
}

fn of_condition(id: &ObjectId, object: &Value, condition: &Value) -> Option<Sign> {
    let kind = text(&condition["type"]);
    let is_true = condition["status"] == "True";
    let is_sync = kind.ends_with("Synced") || kind.ends_with("Synchronized");
    let (is_fine, is_proof) = match kind {
        // Crossplane says `Synced` as soon as it has asked for a resource, and `Ready` when that is there.
        _ if is_sync => (is_true, !id.group.ends_with(".crossplane.io") && !id.group.ends_with(".upbound.io")),
        _ if GOOD_CONDITIONS.contains(&kind) => (is_true, true),
        _ if NEEDED_CONDITIONS.contains(&kind) => (is_true, false),
        "Progressing" if condition["reason"] == "ProgressDeadlineExceeded" => (false, false),
        // Kinds that copy the Deployment leave this true when they have finished.
        "Progressing" => (!is_true || text(&condition["reason"]).ends_with("Available"), false),
        _ if BAD_CONDITIONS.contains(&kind) || BAD_ENDINGS.iter().any(|ending| kind.ends_with(ending)) => {
            (!is_true, kind == "Reconciling" && condition["status"] == "False")
        }
        _ => return None,
    };
    if is_behind(object, &condition["observedGeneration"]) && (is_proof || !is_fine) {
        return Some(Sign::Bad(not_observed()));
    }
    if !is_fine {
        let fallback = if is_true { kind.to_owned() } else { format!("Not{kind}") };
        return Some(Sign::Bad(progressing(told(condition, &fallback))));
    }
    is_proof.then_some(Sign::Good)
}

fn of_phase(id: &ObjectId, status: &Value, field: &str) -> Option<Sign> {
    let written = status[field].as_str()?;
    let phase = written.to_lowercase();
    let is_running = phase == "running";
    if BAD_PHASES.contains(&phase.as_str()) || is_running && is_task(id) {
        return Some(Sign::Bad(Finding::progressing("NotReady", format!("status.{field} is {written}"))));
    }
    (is_running || GOOD_PHASES.contains(&phase.as_str())).then_some(Sign::Good)
}

fn of_flag(status: &Value, field: &str) -> Option<Sign> {
    Some(match status[field].as_bool()? {
        true => Sign::Good,
        false => Sign::Bad(Finding::progressing("NotReady", format!("status.{field} is false"))),
    })
}

/// Full counts prove nothing, as they may be of the pods from before a change.
fn of_replicas(object: &Value) -> Option<Sign> {
    let desired = object["spec"]["replicas"].as_u64()?;
    ["updatedReplicas", "readyReplicas", "availableReplicas"].into_iter().find_map(|field| {
        let found = object["status"][field].as_u64().filter(|found| *found < desired)?;
        Some(Sign::Bad(Finding::progressing("RollingOut", format!("status.{field} is {found} of {desired}"))))
    })
}
