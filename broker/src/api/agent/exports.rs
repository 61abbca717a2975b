//! The `SyncServices` stream: an agent says what its cluster exports, and hears what the others do.

use std::{convert::Infallible, sync::Arc};

use tonic::Status;
use towline_common::model::exports::split_into_messages;
use towline_proto::v1::{self, SyncServicesRequest, SyncServicesResponse};

use super::framing::{FramedSink, Inbound};
use crate::{
    agents::{
        exports::{Download, ExportError, Exporter, ExporterGuard, Exports, Records, Upload},
        sessions::Sessions,
    },
    api::streams::{StreamRateLimit, first, next},
    metrics::Metrics,
    pki::AgentCertificate,
    state::State,
};

pub(crate) struct SyncServices {
    pub(crate) state: State,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) exports: Arc<Exports>,
    pub(crate) metrics: Metrics,
}

impl SyncServices {
    pub(super) async fn serve(
        self: Arc<Self>,
        certificate: Arc<AgentCertificate>,
        mut inbound: Inbound<SyncServicesRequest>,
        sink: FramedSink<SyncServicesResponse>,
    ) -> Result<(), Status> {
        let identity = &certificate.identity;
        let cluster = &identity.cluster;
        let number = first(&mut inbound).await?.session;
        let session = self.sessions.find(identity, number)?;

        let replaced = || Status::aborted("a newer stream speaks for this cluster's Services");
        let exporter = Exporter {
            cluster: cluster.clone(),
            identity: identity.id.clone(),
            session: number,
            is_local: true,
        };
        let (claim, held) = self.exports.claim(exporter).ok_or_else(replaced)?;
        let mut download = Download::new(&self.exports, &cluster.workspace).ok_or_else(replaced)?;
        let terms = v1::ExportTerms {
            broker_id: self.state.fleet().authority.broker_id.clone(),
            workspace: cluster.workspace.to_string(),
            cluster: cluster.name.to_string(),
            max_bytes: self.exports.max_bytes() as u64,
        };
        let exchange = async {
            send_terms(&sink, terms, &held).await?;
            let mut receiver = BatchReceiver {
                inbound: &mut inbound,
                sink: &sink,
                claim: &claim,
                metrics: &self.metrics,
                upload: Upload::new(cluster.name.clone(), held, self.exports.max_bytes()),
                budget: StreamRateLimit::new(),
            };
            // Its own exports first, or a cluster that returns would be told to drop its imports of
            // them.
            receiver.receive_batch(Some(&mut download)).await?;
            tokio::select! {
                ended = receiver.run() => ended,
                ended = deliver(&self.exports, &mut download, &sink) => ended,
            }
        };
        tokio::select! {
            biased;
            reason = session.ended() => Err(reason.into()),
            () = claim.lost.cancelled() => Err(replaced()),
            Err(reason) = exchange => Err(reason),
        }
    }
}

/// After the digests of what the broker holds of the cluster, so that the agent sends only what
/// differs.
async fn send_terms(
    sink: &FramedSink<SyncServicesResponse>,
    terms: v1::ExportTerms,
    held: &Records,
) -> Result<(), Status> {
    for held in split_into_messages(
        held.iter()
            .map(|(id, content)| id.inventory_entry(&content.digest)),
    ) {
        sink.send(&SyncServicesResponse {
            held,
            ..Default::default()
        })
        .await?;
    }
    sink.send(&SyncServicesResponse {
        terms: Some(terms),
        complete: true,
        ..Default::default()
    })
    .await
}

/// Reads the agent's batches, and publishes each once it is complete.
struct BatchReceiver<'a> {
    inbound: &'a mut Inbound<SyncServicesRequest>,
    sink: &'a FramedSink<SyncServicesResponse>,
    claim: &'a ExporterGuard<'a>,
    metrics: &'a Metrics,
    upload: Upload,
    budget: StreamRateLimit,
}

impl BatchReceiver<'_> {
    async fn run(&mut self) -> Result<Infallible, Status> {
        loop {
            self.receive_batch(None).await?;
        }
    }

    /// The first batch also tells `download` what the agent holds of other clusters.
    async fn receive_batch(&mut self, mut download: Option<&mut Download>) -> Result<(), Status> {
        loop {
            let message = next(self.inbound).await?;
            self.budget.spend(&message).await;
            let is_complete = message.complete;
            if let Err(error) = self.add(message, download.as_deref_mut()) {
                if !matches!(error, ExportError::Invalid(_)) {
                    self.metrics.refused("exports");
                }
                return Err(error.into());
            }
            if is_complete {
                let accepted = SyncServicesResponse {
                    accepted: true,
                    ..Default::default()
                };
                return self.sink.send(&accepted).await;
            }
        }
    }

    fn add(
        &mut self,
        message: SyncServicesRequest,
        download: Option<&mut Download>,
    ) -> Result<(), ExportError> {
        if let Some(download) = download {
            download.add_held(&message.held, &message.awaited)?;
        }
        for record in message.records {
            self.upload.add(record)?;
        }
        if message.complete {
            self.claim.publish(self.upload.complete()?);
        }
        Ok(())
    }
}

async fn deliver(
    exports: &Exports,
    download: &mut Download,
    sink: &FramedSink<SyncServicesResponse>,
) -> Result<Infallible, Status> {
    let mut batch = download.next_batch(exports);
    // The first is sent even if it is empty: it tells the agent that it is up to date.
    batch.push(SyncServicesResponse::default());
    loop {
        if let Some(last) = batch.last_mut() {
            last.complete = true;
        }
        for message in batch {
            sink.send(&message).await?;
        }
        download.changed().await;
        batch = download.next_batch(exports);
    }
}
