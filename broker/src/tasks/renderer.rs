//! Renders the content that assignments wait for, off the ledger's thread. Equal inputs are rendered once.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use tonic::Status;
use towline_common::model::bundle::Digest;
use towline_proto::v1::Bundle;

use crate::{
    Broker,
    fleet::{
        Fleet,
        content::{self, RenderResult, Wanted},
        records::{AssignmentKey, Key},
    },
    store::StoreError,
};

/// A round ends, after the cluster that it is at, on reaching any of these.
const ROUND_ASSIGNMENTS: usize = 1024;
const ROUND_TIME: Duration = Duration::from_millis(100);
const ROUND_BYTES: usize = 16 << 20;
/// Before another try after a failure, and before a junior broker does what the senior one has left.
const PAUSE: Duration = Duration::from_secs(1);

/// What one round made, which the next often needs again.
#[derive(Default)]
struct Shelf {
    templates: HashMap<Digest, Arc<Bundle>>,
    outcomes: HashMap<Digest, RenderResult>,
}

pub(crate) async fn run(broker: &Broker) -> Infallible {
    let mut commits = broker.ledger.subscribe();
    loop {
        drop(commits.wait_for(|fleet| !fleet.unrendered.is_empty()).await);
        let seen = broker.ledger.fleet();
        if !broker.lease.is_senior(&seen) {
            let first = seen
                .unrendered
                .get_min()
                .and_then(|key| Some((key, seen.wanted(key)?.inputs)));
            tokio::time::sleep(PAUSE).await;
            if first.is_some_and(|(key, inputs)| {
                broker
                    .ledger
                    .fleet()
                    .wanted(key)
                    .is_none_or(|it| it.inputs != inputs)
            }) {
                continue;
            }
        }
        drop(seen);
        // Going round the clusters in order lets none be starved by one whose content keeps changing.
        let (mut shelf, mut after) = (Shelf::default(), None);
        loop {
            match round(broker, &mut shelf, after).await {
                Ok(Some(last)) => after = Some(last),
                Ok(None) => break,
                Err(status) => {
                    tracing::warn!("cannot render yet: {}", status.message());
                    tokio::time::sleep(PAUSE).await;
                    break;
                }
            }
        }
    }
}

/// Returns the last cluster that it dealt with. A cluster's results are stored together, which keeps an apply atomic.
async fn round(
    broker: &Broker,
    shelf: &mut Shelf,
    after: Option<Key>,
) -> Result<Option<Key>, Status> {
    let fleet: Arc<Fleet> = broker.ledger.fleet();
    let (mut earlier, started, mut bytes) = (std::mem::take(shelf), Instant::now(), 0);
    let mut done: Vec<(AssignmentKey, Digest, RenderResult)> = Vec::new();
    for key in fleet.unrendered_after(after.as_ref()) {
        let is_full = done.len() >= ROUND_ASSIGNMENTS
            || bytes >= ROUND_BYTES
            || started.elapsed() >= ROUND_TIME;
        if is_full
            && done
                .last()
                .is_some_and(|(last, ..)| last.cluster != key.cluster)
        {
            break;
        }
        let wanted = fleet
            .wanted(key)
            .ok_or_else(|| Status::internal("an assignment names a revision that is gone"))?;
        let inputs = wanted.inputs;
        let outcome = match shelf
            .outcomes
            .get(&inputs)
            .or(earlier.outcomes.get(&inputs))
        {
            Some(known) => known.clone(),
            None => {
                shelf
                    .templates
                    .extend(earlier.templates.remove_entry(&wanted.template));
                let outcome = render(broker, shelf, wanted).await?;
                bytes += outcome
                    .iter()
                    .flatten()
                    .map(|bundle| bundle.bytes.len())
                    .sum::<usize>();
                outcome
            }
        };
        shelf.outcomes.insert(inputs, outcome.clone());
        done.push((key.clone(), inputs, outcome));
    }
    let Some((last, ..)) = done.last().cloned() else {
        return Ok(None);
    };
    let record = move |tx: &mut _| {
        done.iter()
            .for_each(|(key, inputs, outcome)| content::record(tx, key, *inputs, outcome))
    };
    broker
        .ledger
        .chore(record)
        .await
        .map(|()| Some(last.cluster))
}

async fn render(
    broker: &Broker,
    shelf: &mut Shelf,
    wanted: Wanted,
) -> Result<RenderResult, Status> {
    let Some(recipe) = wanted.recipe else {
        return Ok(Ok(None));
    };
    let failed = |error: tokio::task::JoinError| Status::internal(error.to_string());
    let template = match shelf.templates.get(&wanted.template) {
        Some(template) => template.clone(),
        None => {
            let stored = match broker.bundles.load(wanted.template).await {
                Err(error @ StoreError::Corrupt(_)) => return Ok(Err(error.to_string())),
                loaded => loaded.map_err(|error| Status::unavailable(error.to_string()))?,
            };
            let packed = stored
                .get()
                .cloned()
                .ok_or_else(|| Status::aborted("the Work was changed just now"))?;
            match tokio::task::spawn_blocking(move || packed.open())
                .await
                .map_err(failed)?
            {
                Ok(template) => Arc::new(template),
                Err(error) => return Ok(Err(error.to_string())),
            }
        }
    };
    shelf.templates.insert(wanted.template, template.clone());
    tokio::task::spawn_blocking(move || recipe.pack(&template).map(Some))
        .await
        .map_err(failed)
}
