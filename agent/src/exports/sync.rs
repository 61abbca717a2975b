//! One `SyncServices` stream. Each side first says what it holds, and then gets only what differs.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
};

use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming, transport::Channel};
use towline_common::{
    model::{
        AtField, Invalid,
        bundle::Digest,
        exports::{RecordId, parse_inventory_entry, split_into_messages},
        names::Name,
    },
    runtime::refusal::explain,
};
use towline_proto::v1::{
    ExportRecord, ExportTerms, SyncServicesRequest, SyncServicesResponse,
    agent_service_client::AgentServiceClient,
};

use super::{
    Exports,
    catalog::{self, Catalog},
    context::Context,
    imports::{DirtySet, Importer},
    offer::{Offer, OfferedRecord},
};

const CLUSTERS_PER_MESSAGE: usize = 500;

/// Why a stream ended.
#[derive(Debug, thiserror::Error)]
pub(super) enum SyncError {
    #[error("{}", explain(.0))]
    Broker(#[from] Status),
    #[error("the broker ended the stream")]
    Ended,
    #[error(transparent)]
    InvalidMessage(#[from] Invalid),
    #[error("the member's Services cannot be read")]
    MemberUnreadable,
}

/// This cluster's records as the broker has them.
type Sent = BTreeMap<RecordId, Digest>;

/// Notes the end of the stream, however that comes.
struct DisconnectGuard<'a>(&'a Context);

impl Drop for DisconnectGuard<'_> {
    fn drop(&mut self) {
        self.0.catalog.send_modify(|catalog| {
            catalog.disconnected_since.get_or_insert_with(Instant::now);
        });
    }
}

impl Exports {
    pub(super) async fn exchange(
        &self,
        channel: Channel,
        session: u64,
    ) -> Result<Infallible, SyncError> {
        let context = &*self.context;
        let (outbound, requests) = mpsc::channel(1);
        let hello = SyncServicesRequest {
            session,
            ..Default::default()
        };
        // The receiver is still here, so this cannot fail.
        drop(outbound.send(hello).await);
        let mut client = AgentServiceClient::new(channel);
        let mut inbound = client
            .sync_services(ReceiverStream::new(requests))
            .await?
            .into_inner();
        let (terms, sent) = receive_hello(&mut inbound).await?;
        let dirty = self.accept_terms(&terms)?;
        let _guard = DisconnectGuard(context);
        let accepted = Notify::new();
        tokio::select! {
            ended = upload(context, sent, &outbound, &accepted) => ended,
            ended = download(context, inbound, &dirty, &accepted) => ended,
        }
    }

    /// Starts afresh if the cluster has joined another broker or workspace.
    fn accept_terms(&self, terms: &ExportTerms) -> Result<Arc<DirtySet>, SyncError> {
        let cluster = Name::label(&terms.cluster).at("terms.cluster")?;
        let mut importer = self.importer.lock();
        if importer.as_ref().is_some_and(|old| !old.serves(terms)) {
            *importer = None;
        }
        self.context.catalog.send_modify(|catalog| {
            if importer.is_none() {
                *catalog = Catalog::default();
            }
            catalog.cluster = cluster;
            catalog.max_bytes = terms.max_bytes.try_into().unwrap_or(usize::MAX);
        });
        let importer = importer.get_or_insert_with(|| Importer::start(&self.context, terms));
        Ok(importer.dirty.clone())
    }
}

async fn next_message(
    inbound: &mut Streaming<SyncServicesResponse>,
) -> Result<SyncServicesResponse, SyncError> {
    inbound.message().await?.ok_or(SyncError::Ended)
}

/// The broker's terms, and which of this cluster's records it holds.
async fn receive_hello(
    inbound: &mut Streaming<SyncServicesResponse>,
) -> Result<(ExportTerms, Sent), SyncError> {
    let mut terms = None;
    let mut sent = Sent::new();
    loop {
        let message = next_message(inbound).await?;
        terms = terms.or(message.terms);
        for held in &message.held {
            let (id, digest) = parse_inventory_entry(held)?;
            sent.insert(id, digest);
        }
        if message.complete {
            return Ok((terms.unwrap_or_default(), sent));
        }
    }
}

/// Sends the offer's changes, a batch at a time.
async fn upload(
    context: &Context,
    mut sent: Sent,
    outbound: &mpsc::Sender<SyncServicesRequest>,
    accepted: &Notify,
) -> Result<Infallible, SyncError> {
    let mut catalogs = context.catalog.subscribe();
    let mut offers = context.offer.subscribe();
    // The context holds the sender, so this cannot fail.
    drop(catalogs.wait_for(|catalog| catalog.awaited.is_some()).await);
    let mut batch = held_messages(&catalogs.borrow());
    loop {
        let offer = offers.borrow_and_update().clone();
        let offer = offer.ok_or(SyncError::MemberUnreadable)?;
        let records = split_into_messages(differences(&offer, &catalogs.borrow(), &mut sent));
        batch.extend(records.into_iter().map(|records| SyncServicesRequest {
            records,
            ..Default::default()
        }));
        if let Some(last) = batch.last_mut() {
            last.complete = true;
            for message in std::mem::take(&mut batch) {
                // If this fails, the answer says why.
                drop(outbound.send(message).await);
            }
            // What changes meanwhile goes in one batch.
            accepted.notified().await;
        }
        // The context holds the sender, so this cannot fail.
        drop(offers.changed().await);
    }
}

/// The start of the first batch, which is sent even if there is nothing to say.
fn held_messages(catalog: &Catalog) -> Vec<SyncServicesRequest> {
    let held = catalog
        .records
        .iter()
        .map(|(id, record)| id.inventory_entry(&record.content.digest));
    let mut messages = Vec::new();
    for held in split_into_messages(held) {
        messages.push(SyncServicesRequest {
            held,
            ..Default::default()
        });
    }
    let awaited: Vec<_> = catalog
        .awaited
        .iter()
        .flatten()
        .map(Name::to_string)
        .collect();
    for awaited in awaited.chunks(CLUSTERS_PER_MESSAGE) {
        messages.push(SyncServicesRequest {
            awaited: awaited.to_vec(),
            ..Default::default()
        });
    }
    messages.push(SyncServicesRequest::default());
    messages
}

/// Also brings `sent` up to date.
fn differences(offer: &Offer, catalog: &Catalog, sent: &mut Sent) -> Vec<ExportRecord> {
    let mut before = std::mem::take(sent);
    let mut changed = Vec::new();
    for (service, records) in offer.within(catalog.max_bytes) {
        for OfferedRecord { slice, content } in records {
            let id = RecordId {
                service: service.clone(),
                cluster: catalog.cluster.clone(),
                slice: slice.clone(),
            };
            if before.remove(&id) != Some(content.digest) {
                changed.push(id.with_content(content));
            }
            sent.insert(id, content.digest);
        }
    }
    before
        .keys()
        .map(RecordId::withdrawal)
        .chain(changed)
        .collect()
}

/// Takes each whole batch into the catalog, and marks the imports that it concerns.
async fn download(
    context: &Context,
    mut inbound: Streaming<SyncServicesResponse>,
    dirty: &DirtySet,
    accepted: &Notify,
) -> Result<Infallible, SyncError> {
    let mut changes = Vec::new();
    let mut settled = BTreeSet::new();
    loop {
        let message = next_message(&mut inbound).await?;
        if message.accepted {
            accepted.notify_one();
        }
        for record in message.records {
            changes.push(catalog::read(record)?);
        }
        settled.extend(message.settled);
        if !message.complete {
            continue;
        }
        let services: BTreeSet<_> = changes.iter().map(|(id, _)| id.service.clone()).collect();
        let concerns_all = !settled.is_empty() || !context.catalog.borrow().is_synced;
        let changes = std::mem::take(&mut changes);
        let settled = std::mem::take(&mut settled);
        context
            .catalog
            .send_modify(|catalog| catalog.apply_batch(changes, &settled));
        for service in services {
            dirty.mark(service);
        }
        if concerns_all {
            dirty.mark_all();
        }
    }
}
