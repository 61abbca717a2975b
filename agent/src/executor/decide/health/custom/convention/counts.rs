//! Sets the replicas that a status counts beside those that are wanted.

use serde_json::Value;

use super::Sign;
use crate::executor::decide::object::finding::Finding;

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

fn short(field: &str, found: u64, wanted: u64) -> Sign {
    short_at("status", field, found, wanted)
}

fn short_at(path: &str, field: &str, found: u64, wanted: u64) -> Sign {
    Sign::Bad(Finding::progressing(
        "RollingOut",
        format!("{path}.{field} is {found} of {wanted}"),
    ))
}

/// Full counts are only a hint, as they may be of the pods from before a change.
pub(super) fn signs(object: &Value) -> Vec<Sign> {
    let status = &object["status"];
    let mut signs: Vec<Sign> = fractions(status).chain(pairs(status, "status")).collect();
    let desired = DESIRED
        .iter()
        .find_map(|path| Some((path, count(object.pointer(path)?)?)));
    signs.extend(between_revisions(
        status,
        desired.map(|(_, desired)| desired),
    ));
    let Some((source, desired)) = desired else {
        return signs;
    };
    // Pods outside a partition are meant to stay as they are.
    let to_update = status["expectedUpdatedReplicas"]
        .as_u64()
        .unwrap_or(desired);
    for field in UPDATED {
        if let Some(found) = count(&status[field]).filter(|found| *found < to_update) {
            signs.push(short(field, found, to_update));
        }
    }
    for field in READY {
        if let Some(found) = count(&status[field]) {
            signs.push(if found < desired {
                short(field, found, desired)
            } else {
                Sign::Hint
            });
        }
    }
    // A size may be of something else, and a count of the ready says more.
    if source.ends_with("eplicas")
        && READY.iter().all(|field| count(&status[field]).is_none())
        && let Some(all) = count(&status["replicas"]).filter(|all| *all < desired)
    {
        signs.push(short("replicas", all, desired));
    }
    if let Some(all) =
        count(&status["replicas"]).filter(|all| *all > desired && to_update == desired)
        && let Some(updated) = count(&status["updatedReplicas"]).filter(|updated| *updated < all)
    {
        signs.push(short("updatedReplicas", updated, all));
    }
    if let Some(count @ 1..) = count(&status["unavailableReplicas"]) {
        signs.push(Sign::Bad(Finding::progressing(
            "RollingOut",
            format!("status.unavailableReplicas is {count}"),
        )));
    }
    signs
}

/// A count of the updated says more: behind a partition, or with `OnDelete`, the two revisions
/// differ for good.
fn between_revisions(status: &Value, desired: Option<u64>) -> Option<Sign> {
    let revision = |field: &str| {
        status[field]
            .as_str()
            .filter(|revision| !revision.is_empty())
    };
    let is_counted =
        desired.is_some() && UPDATED.iter().any(|field| count(&status[field]).is_some());
    let is_between = revision("currentRevision")? != revision("updateRevision")?
        && !is_counted
        && desired != Some(0);
    let message = "status.currentRevision is not yet status.updateRevision";
    is_between.then(|| Sign::Bad(Finding::progressing("RollingOut", message)))
}

/// Counts that are written for `kubectl get`, such as `2/3`.
fn fractions(status: &Value) -> impl Iterator<Item = Sign> {
    ["ready", "readyReplicas", "replicas"]
        .into_iter()
        .filter_map(|field| {
            let mut numbers = status[field]
                .as_str()?
                .split('/')
                .map(|number| number.trim().parse::<u64>().ok());
            let found = numbers.next()??;
            let wanted = numbers.next()??;
            Some(if found < wanted {
                short(field, found, wanted)
            } else {
                Sign::Hint
            })
        })
}

/// Counts such as `readyMembers` beside `members` or `desiredMembers`.
pub(super) fn pairs(holder: &Value, path: &str) -> impl Iterator<Item = Sign> {
    holder
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(move |(field, found)| {
            let found = count(found)?;
            // Of anything but replicas, such as addresses, the available are those that are left.
            if let Some(things) = field
                .strip_prefix("available")
                .filter(|things| things.ends_with("Replicas"))
            {
                let wanted = count(&holder[format!("desired{things}")])?;
                return (found < wanted).then(|| short_at(path, field, found, wanted));
            }
            let things = field.strip_prefix("ready")?;
            let (initial, rest) = things.split_at_checked(1)?;
            let names = [
                format!("desired{things}"),
                format!("total{things}"),
                initial.to_lowercase() + rest,
                things.to_lowercase(),
            ];
            let wanted = names.iter().find_map(|name| count(&holder[name]))?;
            Some(if found < wanted {
                short_at(path, field, found, wanted)
            } else {
                Sign::Hint
            })
        })
}
