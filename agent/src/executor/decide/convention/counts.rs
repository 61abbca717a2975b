//! Sets the replicas that a status counts beside those that are wanted.

use serde_json::Value;

use super::Sign;
use crate::executor::decide::finding::Finding;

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
const UPDATED: &[&str] = &["updatedReplicas", "updatedReadyReplicas", "upToDateReplicas", "updatedNumberScheduled"];

fn short(field: &str, found: u64, wanted: u64) -> Sign {
    short_at("status", field, found, wanted)
}

fn short_at(path: &str, field: &str, found: u64, wanted: u64) -> Sign {
    Sign::Bad(Finding::progressing("RollingOut", format!("{path}.{field} is {found} of {wanted}")))
}

/// Full counts are only a hint, as they may be of the pods from before a change.
pub(super) fn signs(object: &Value) -> Vec<Sign> {
    let status = &object["status"];
    let mut signs: Vec<Sign> = fractions(status).chain(pairs(status, "status")).collect();
    let Some(desired) = DESIRED.iter().find_map(|path| object.pointer(path)?.as_u64()) else { return signs };
    // Pods outside a partition are meant to stay as they are.
    let to_update = status["expectedUpdatedReplicas"].as_u64().unwrap_or(desired);
    for field in UPDATED {
        if let Some(found) = status[field].as_u64().filter(|found| *found < to_update) {
            signs.push(short(field, found, to_update));
        }
    }
    for field in READY {
        if let Some(found) = status[field].as_u64() {
            signs.push(if found < desired { short(field, found, desired) } else { Sign::Hint });
        }
    }
    if let Some(all) = status["replicas"].as_u64().filter(|all| *all > desired && to_update == desired)
        && let Some(updated) = status["updatedReplicas"].as_u64().filter(|updated| *updated < all)
    {
        signs.push(short("updatedReplicas", updated, all));
    }
    if let Some(count @ 1..) = status["unavailableReplicas"].as_u64() {
        signs.push(Sign::Bad(Finding::progressing("RollingOut", format!("status.unavailableReplicas is {count}"))));
    }
    signs
}

/// Counts that are written for `kubectl get`, such as `2/3`.
fn fractions(status: &Value) -> impl Iterator<Item = Sign> {
    ["ready", "readyReplicas", "replicas"].into_iter().filter_map(|field| {
        let mut numbers = status[field].as_str()?.split('/').map(|number| number.trim().parse::<u64>().ok());
        let found = numbers.next()??;
        let wanted = numbers.next()??;
        Some(if found < wanted { short(field, found, wanted) } else { Sign::Hint })
    })
}

/// Counts such as `readyMembers` beside `members` or `desiredMembers`.
pub(super) fn pairs(holder: &Value, path: &str) -> impl Iterator<Item = Sign> {
    holder.as_object().into_iter().flatten().filter_map(move |(field, found)| {
        let things = field.strip_prefix("ready").filter(|things| !things.is_empty())?;
        let names = [format!("desired{things}"), format!("total{things}"), things.to_lowercase()];
        let wanted = names.iter().find_map(|name| holder[name].as_u64())?;
        let found = found.as_u64()?;
        Some(if found < wanted { short_at(path, field, found, wanted) } else { Sign::Hint })
    })
}
