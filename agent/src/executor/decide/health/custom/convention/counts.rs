//! Sets the replicas that a status counts beside those that are wanted.

use serde_json::Value;

use super::Signal;
use crate::executor::decide::{health::status::text, object::finding::Finding};

/// The first that is there counts. An autoscaler's number is in the status.
const DESIRED: &[&str] = &[
    "/status/desiredReplicas",
    "/status/desiredNumberScheduled",
    "/status/expectedNodes",
    "/spec/replicas",
    "/status/size",
    "/spec/instances",
    "/spec/size",
    "/status/replicas",
];
const READY: &[&str] = &[
    "readyReplicas",
    "availableReplicas",
    "readyInstances",
    "numberReady",
    "numberAvailable",
    "availableNodes",
    "ready",
];
const UPDATED: &[&str] = &[
    "updatedReplicas",
    "updatedReadyReplicas",
    "upToDateReplicas",
    "updatedNumberScheduled",
    "upToDateNodes",
];

/// Some controllers write their counts as text.
fn count(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

fn rolling_out(message: impl AsRef<str>) -> Signal {
    Signal::Unhealthy(Finding::progressing("RollingOut", message))
}

fn too_few(path: &str, field: &str, found: u64, wanted: u64) -> Signal {
    rolling_out(format!("{path}.{field} is {found} of {wanted}"))
}

/// A full count proves little, as it may be of the pods from before a change.
fn compare(path: &str, field: &str, found: u64, wanted: u64) -> Signal {
    if found < wanted {
        too_few(path, field, found, wanted)
    } else {
        Signal::LikelyHealthy
    }
}

/// How many there should be.
#[derive(Clone, Copy)]
struct DesiredCount {
    count: u64,
    /// A size, by contrast, may be of something else.
    is_of_replicas: bool,
}

fn desired_count(object: &Value) -> Option<DesiredCount> {
    DESIRED.iter().find_map(|path| {
        Some(DesiredCount {
            count: count(object.pointer(path)?)?,
            is_of_replicas: path.ends_with("eplicas"),
        })
    })
}

pub(super) fn signals(object: &Value) -> Vec<Signal> {
    let status = &object["status"];
    let desired = desired_count(object);
    let mut signals: Vec<Signal> = fractions(status).chain(pairs(status, "status")).collect();
    if is_between_revisions(status, desired.map(|desired| desired.count)) {
        signals.push(rolling_out(
            "status.currentRevision is not yet status.updateRevision",
        ));
    }
    if let Some(desired) = desired {
        signals.extend(against_desired(status, desired));
    }
    signals
}

fn against_desired(status: &Value, desired: DesiredCount) -> Vec<Signal> {
    let wanted = desired.count;
    // Pods outside a partition are meant to stay as they are.
    let to_update = status["expectedUpdatedReplicas"].as_u64().unwrap_or(wanted);
    let mut signals = Vec::new();
    for field in UPDATED {
        if let Some(found) = count(&status[field])
            && found < to_update
        {
            signals.push(too_few("status", field, found, to_update));
        }
    }
    let mut counts_ready = false;
    for field in READY {
        if let Some(found) = count(&status[field]) {
            counts_ready = true;
            signals.push(compare("status", field, found, wanted));
        }
    }
    if let Some(all) = count(&status["replicas"]) {
        // A count of the ready says more.
        if desired.is_of_replicas && !counts_ready && all < wanted {
            signals.push(too_few("status", "replicas", all, wanted));
        }
        // The surplus is pods of the old revision.
        if all > wanted
            && to_update == wanted
            && let Some(updated) = count(&status["updatedReplicas"])
            && updated < all
        {
            signals.push(too_few("status", "updatedReplicas", updated, all));
        }
    }
    if let Some(count @ 1..) = count(&status["unavailableReplicas"]) {
        signals.push(rolling_out(format!(
            "status.unavailableReplicas is {count}"
        )));
    }
    signals
}

/// A count of the updated says more: behind a partition, or with `OnDelete`, the two revisions
/// differ for good.
fn is_between_revisions(status: &Value, desired: Option<u64>) -> bool {
    let current = text(&status["currentRevision"]);
    let update = text(&status["updateRevision"]);
    if current.is_empty() || update.is_empty() || current == update {
        return false;
    }
    let counts_updated = UPDATED.iter().any(|field| count(&status[field]).is_some());
    match desired {
        None => true,
        Some(0) => false,
        Some(_) => !counts_updated,
    }
}

/// Counts that are written for `kubectl get`, such as `2/3`.
fn fractions(status: &Value) -> impl Iterator<Item = Signal> {
    let fields = ["ready", "readyReplicas", "replicas"];
    fields.into_iter().filter_map(|field| {
        let mut numbers = status[field].as_str()?.split('/');
        let found = numbers.next()?.trim().parse().ok()?;
        let wanted = numbers.next()?.trim().parse().ok()?;
        Some(compare("status", field, found, wanted))
    })
}

/// Counts such as `readyMembers` beside `members` or `desiredMembers`.
pub(super) fn pairs(parent: &Value, path: &str) -> impl Iterator<Item = Signal> {
    let fields = parent.as_object().into_iter().flatten();
    fields.filter_map(move |(field, found)| pair(parent, path, field, count(found)?))
}

fn pair(parent: &Value, path: &str, field: &str, found: u64) -> Option<Signal> {
    // Of anything but replicas, such as addresses, the available are those that are left.
    if let Some(things) = field.strip_prefix("available")
        && things.ends_with("Replicas")
    {
        let wanted = count(&parent[format!("desired{things}")])?;
        return (found < wanted).then(|| too_few(path, field, found, wanted));
    }
    let things = field.strip_prefix("ready")?;
    let (initial, rest) = things.split_at_checked(1)?;
    let names = [
        format!("desired{things}"),
        format!("total{things}"),
        initial.to_lowercase() + rest,
        things.to_lowercase(),
    ];
    let wanted = names.iter().find_map(|name| count(&parent[name]))?;
    Some(compare(path, field, found, wanted))
}
