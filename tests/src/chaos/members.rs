//! The objects of a chaos run, and how what happens to them on members gets into the history.

use std::{collections::BTreeMap, convert::Infallible};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    history::{History, Location, Stamp},
    marks::Mark,
};
use crate::{
    Agent,
    objects::{config_map, text},
};

/// Works' and objects' names have no dot.
pub(super) fn manifest(namespace: &str, work: &str, object: &str, stamp: Stamp) -> Value {
    let mut manifest = config_map(namespace, &format!("{work}.{object}"), &stamp.to_string());
    if let Some(mark) = Mark::on(object) {
        manifest["metadata"]["annotations"] = mark.annotations();
    }
    manifest
}

/// None for what Kubernetes itself puts into a namespace.
pub(super) fn read(member: &str, object: &Value) -> Result<Option<(Location, Stamp)>> {
    let Some(stamp) = object["data"]["value"].as_str() else {
        return Ok(None);
    };
    let (work, object) = text(&object["metadata"]["name"])
        .split_once('.')
        .context("an object has a strange name")?;
    Ok(Some((Location::new(member, work, object), stamp.parse()?)))
}

/// Records that `objects` are all that a member now has of one Work, or of all of them.
pub(super) fn replace(
    history: &mut History,
    member: &str,
    work: Option<&str>,
    objects: &[Value],
) -> Result<()> {
    let held = history
        .held_by(member)
        .filter(|(location, _)| work.is_none_or(|work| location.work == work));
    let mut locations: BTreeMap<_, _> =
        held.map(|(location, _)| (location.clone(), None)).collect();
    for object in objects {
        locations.extend(read(member, object)?.map(|(location, stamp)| (location, Some(stamp))));
    }
    for (location, stamp) in locations {
        history.record(location, stamp);
    }
    Ok(())
}

/// Records that a member has written `objects`, and deleted nothing.
pub(super) fn add(history: &mut History, member: &str, objects: &[Value]) -> Result<()> {
    for object in objects {
        if let Some((location, stamp)) = read(member, object)? {
            history.record(location, Some(stamp));
        }
    }
    Ok(())
}

/// Follows a real member's API server, which no fault touches.
pub(super) async fn observe(
    agent: &Agent,
    namespace: &str,
    history: &Mutex<History>,
) -> Result<Infallible> {
    loop {
        let (objects, mut watch) = agent.plane.watch("v1", "ConfigMap", namespace).await?;
        replace(&mut history.lock(), &agent.cluster, None, &objects)?;
        while let Ok((change, object)) = watch.next().await {
            if let Some((location, stamp)) = read(&agent.cluster, &object)? {
                history
                    .lock()
                    .record(location, (change != "DELETED").then_some(stamp));
            }
        }
    }
}
