//! The calls that a large fleet needs: watching assignments, patching, comparing revisions, asking
//! for images, and editing many clusters at once.

mod events;
mod images;
mod patching;
mod removing_values;
mod revisions;
mod selectors;
mod watching;

use prost::{Message, Name};
use tonic::{Code, Streaming};
use towline_common::model::proto_json;
use towline_tests::{FakeAgent, next, prelude::*, refused};

use crate::support::estate::{Estate, WORK, stage};

/// A request, from its JSON form.
fn message<M: Message + Name + Default>(fields: Value) -> Result<M> {
    Ok(proto_json::read(fields)?)
}

async fn collect<M>(mut stream: Streaming<M>) -> Result<Vec<M>> {
    let mut messages = Vec::new();
    while let Some(message) = tokio::time::timeout(WAIT_TIMEOUT, stream.message()).await?? {
        messages.push(message);
    }
    Ok(messages)
}

/// `mask` is as in JSON: paths in camel case, with commas between them.
fn patch_request(name: &str, mask: &str, spec: Value) -> Result<v1::PatchWorkRequest> {
    message(json!({"work": {"metadata": {"name": name}, "spec": spec}, "updateMask": mask}))
}

/// The messages of the events with this reason, oldest first.
async fn event_messages(broker: &Broker, reason: &str) -> Result<Vec<String>> {
    let events = broker.cli(&["events", "--reason", reason, "-o", "json"])?;
    let events = events.json().await?;
    let items = events["items"].as_array().context("no items")?;
    Ok(items.iter().map(|it| text(&it["message"]).into()).collect())
}

/// Shares `cluster` with the new workspace `guest`, and returns a client of that one's admin.
async fn share_with_guest(broker: &Broker, cluster: &str, account: &str) -> Result<Client> {
    let owner = broker.client()?;
    owner.create_workspace("guest").await?;
    let share = json!({"name": cluster, "guestWorkspace": "guest", "serviceAccount": account});
    let share: v1::ShareClusterRequest = message(share)?;
    owner.clusters().share_cluster(share).await?;
    let token = owner.access_token("guest", "admin").await?;
    let guest = broker.client_as(Some(&token), None)?;
    let accept: v1::AcceptClusterRequest = message(json!({"name": format!("default/{cluster}")}))?;
    guest.clusters().accept_cluster(accept).await?;
    Ok(guest)
}
