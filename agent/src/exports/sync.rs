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
use towline_common::model::{
    AtField,
    bundle::Digest,
    exports::{RecordId, in_messages, read_held},
    names::Name,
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
    offer::Offer,
};

const CLUSTERS_PER_MESSAGE: usize = 500;

/// This cluster's records as the broker has them.
type Sent = BTreeMap<RecordId, Digest>;

/// Notes the end of the stream, however that comes.
struct DisconnectGuard<'a>(&'a Context);

impl Drop for DisconnectGuard<'_> {
    fn drop(&mut self) {
        self.0.catalog.send_modify(|catalog| {
            catalog.disconnected_since = catalog.disconnected_since.or(Some(Instant::now()))
        });
    }
}

impl Exports {
    pub(super) async fn exchange(
        &self,
        channel: Channel,
        session: u64,
    ) -> Result<Infallible, Status> {
        let (context, (outbound, requests)) = (&*self.context, mpsc::channel(1));
        drop(
            outbound
                .send(SyncServicesRequest {
                    session,
                    ..Default::default()
                })
                .await,
        );
        let mut client = AgentServiceClient::new(channel);
        let mut inbound = client
            .sync_services(ReceiverStream::new(requests))
            .await?
            .into_inner();
        let (terms, sent) = receive_hello(&mut inbound).await?;
        let dirty = self.accept_terms(&terms)?;
        let (_guard, accepted) = (DisconnectGuard(context), Notify::new());
        tokio::select! {
            ended = upload(context, sent, &outbound, &accepted) => ended,
            ended = download(context, inbound, &dirty, &accepted) => ended,
        }
    }

    /// Starts afresh if the cluster has joined another broker or workspace.
    fn accept_terms(&self, terms: &ExportTerms) -> Result<Arc<DirtySet>, Status> {
        let cluster = Name::label(&terms.cluster).at("terms.cluster")?;
        let mut importer = self.importer.lock();
        importer.take_if(|importer| !importer.serves(terms));
        self.context.catalog.send_modify(|catalog| {
            if importer.is_none() {
                *catalog = Catalog::default();
            }
            (catalog.cluster, catalog.max_bytes) =
                (cluster, terms.max_bytes.try_into().unwrap_or(usize::MAX));
        });
        Ok(importer
            .get_or_insert_with(|| Importer::start(&self.context, terms))
            .dirty
            .clone())
    }
}

async fn next(
    inbound: &mut Streaming<SyncServicesResponse>,
) -> Result<SyncServicesResponse, Status> {
    inbound
        .message()
        .await?
        .ok_or_else(|| Status::unavailable("the broker ended the stream"))
}

async fn receive_hello(
    inbound: &mut Streaming<SyncServicesResponse>,
) -> Result<(ExportTerms, Sent), Status> {
    let (mut terms, mut sent) = (None, Sent::new());
    loop {
        let message = next(inbound).await?;
        terms = terms.or(message.terms);
        sent.extend(
            message
                .held
                .iter()
                .map(read_held)
                .collect::<Result<Vec<_>, _>>()?,
        );
        if message.complete {
            return Ok((terms.unwrap_or_default(), sent));
        }
    }
}

async fn upload(
    context: &Context,
    mut sent: Sent,
    outbound: &mpsc::Sender<SyncServicesRequest>,
    accepted: &Notify,
) -> Result<Infallible, Status> {
    let (mut catalogs, mut offers) = (context.catalog.subscribe(), context.offer.subscribe());
    drop(catalogs.wait_for(|catalog| catalog.awaited.is_some()).await);
    let mut batch = held_messages(&catalogs.borrow());
    loop {
        let offer = offers.borrow_and_update().clone();
        let offer =
            offer.ok_or_else(|| Status::unavailable("the member's Services cannot be read"))?;
        let records = in_messages(differences(&offer, &catalogs.borrow(), &mut sent));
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
        drop(offers.changed().await);
    }
}

/// The start of the first batch, which is sent even if there is nothing to say.
fn held_messages(catalog: &Catalog) -> Vec<SyncServicesRequest> {
    let held = in_messages(
        catalog
            .records
            .iter()
            .map(|(id, known)| id.held(&known.content.digest)),
    );
    let held = held.into_iter().map(|held| SyncServicesRequest {
        held,
        ..Default::default()
    });
    let awaited: Vec<_> = catalog
        .awaited
        .iter()
        .flatten()
        .map(Name::to_string)
        .collect();
    let awaited = awaited
        .chunks(CLUSTERS_PER_MESSAGE)
        .map(|awaited| SyncServicesRequest {
            awaited: awaited.to_vec(),
            ..Default::default()
        });
    held.chain(awaited)
        .chain([SyncServicesRequest::default()])
        .collect()
}

/// Also brings `sent` up to date.
fn differences(offer: &Offer, catalog: &Catalog, sent: &mut Sent) -> Vec<ExportRecord> {
    let (mut before, mut changed) = (std::mem::take(sent), Vec::new());
    for (service, records) in offer.within(catalog.max_bytes) {
        for (slice, content) in records {
            let id = RecordId {
                service: service.clone(),
                cluster: catalog.cluster.clone(),
                slice: slice.clone(),
            };
            if before.remove(&id) != Some(content.digest) {
                changed.push(id.holding(content));
            }
            sent.insert(id, content.digest);
        }
    }
    before
        .keys()
        .map(RecordId::withdrawn)
        .chain(changed)
        .collect()
}

async fn download(
    context: &Context,
    mut inbound: Streaming<SyncServicesResponse>,
    dirty: &DirtySet,
    accepted: &Notify,
) -> Result<Infallible, Status> {
    let (mut changes, mut settled) = (Vec::new(), BTreeSet::new());
    loop {
        let message = next(&mut inbound).await?;
        if message.accepted {
            accepted.notify_one();
        }
        changes.extend(
            message
                .records
                .into_iter()
                .map(catalog::read)
                .collect::<Result<Vec<_>, _>>()?,
        );
        settled.extend(message.settled);
        if !message.complete {
            continue;
        }
        let services: BTreeSet<_> = changes.iter().map(|(id, _)| id.service.clone()).collect();
        let concerns_all = !settled.is_empty() || !context.catalog.borrow().is_synced;
        let (changes, settled) = (std::mem::take(&mut changes), std::mem::take(&mut settled));
        context
            .catalog
            .send_modify(|catalog| catalog.take_batch(changes, &settled));
        services.into_iter().for_each(|service| dirty.mark(service));
        if concerns_all {
            dirty.mark_all();
        }
    }
}
