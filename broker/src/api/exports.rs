//! `SyncServices`, `ExportService` and `PeerExportService`.

use std::{convert::Infallible, sync::Arc};

use tonic::{Request, Status, Streaming};
use towline_common::model::{
    AtField,
    exports::{ServiceId, in_messages},
};
use towline_proto::v1::{
    self, SyncServicesRequest, SyncServicesResponse, export_service_server::ExportService,
    peer_export_service_server::PeerExportService,
};

use super::{
    Api, Outbound, Reply, Sink, paging, reply,
    streams::{Budget, first, next},
};
use crate::{
    Broker,
    agents::exports::{self, Claim, Download, Heard, Records, Speaker, Upload},
    pki::AgentCertificate,
};

#[tonic::async_trait]
impl ExportService for Api {
    async fn list_services(
        &self,
        request: Request<v1::ListServicesRequest>,
    ) -> Reply<v1::ListServicesResponse> {
        let (caller, request) = self.open(request)?;
        let workspace = self.workspace(&caller, &request.workspace)?;
        let optional = |text: &str| {
            (!text.is_empty())
                .then(|| text.parse::<ServiceId>())
                .transpose()
        };
        let only = optional(&request.name).at("name")?;
        let after = optional(&request.page_token).map_err(|_| paging::bad_token("pageToken"))?;
        let first = only.clone().or_else(|| after.clone()).unwrap_or_default();
        let services = self.0.exports.services(&workspace, &first);
        let services = services
            .filter(|(id, _)| Some(id) != after.as_ref())
            .take_while(|(id, _)| only.as_ref().is_none_or(|only| only == id));
        let (services, next_page_token) = paging::page(services, request.page_size);
        reply(v1::ListServicesResponse {
            services,
            next_page_token,
        })
    }
}

#[tonic::async_trait]
impl PeerExportService for Api {
    type FollowExportsStream = Outbound<v1::FollowExportsResponse>;

    async fn follow_exports(
        &self,
        _: Request<v1::FollowExportsRequest>,
    ) -> Reply<Self::FollowExportsStream> {
        let mut heard = self.0.exports.heard();
        self.stream(|sink| async move {
            let mut sent = Heard::new();
            loop {
                let current = heard.borrow_and_update().clone();
                for message in exports::news(&sent, &current) {
                    sink.send(message).await?;
                }
                sent = current;
                heard.changed().await.map_err(super::unavailable)?;
            }
        })
    }
}

pub(super) async fn serve_agent(
    broker: Arc<Broker>,
    certificate: Arc<AgentCertificate>,
    mut inbound: Streaming<SyncServicesRequest>,
    sink: Sink<SyncServicesResponse>,
) -> Result<(), Status> {
    let identity = &certificate.identity;
    let number = first(&mut inbound).await?.session;
    let session = broker.sessions.named(identity, number)?;

    let replaced = || Status::aborted("a newer stream speaks for this cluster's Services");
    let speaker = Speaker {
        cluster: identity.cluster.clone(),
        identity: identity.id.clone(),
        session: number,
        is_local: true,
    };
    let (claim, held) = broker.exports.claim(speaker).ok_or_else(replaced)?;
    let mut download =
        Download::new(&broker.exports, &identity.cluster.workspace).ok_or_else(replaced)?;
    let terms = v1::ExportTerms {
        broker_id: broker.ledger.fleet().authority.broker_id.clone(),
        workspace: identity.cluster.workspace.to_string(),
        cluster: identity.cluster.name.to_string(),
        max_bytes: broker.exports.max_bytes() as u64,
    };
    let exchange = async {
        greet(&sink, terms, &held).await?;
        let upload = Upload::new(
            identity.cluster.name.clone(),
            held,
            broker.exports.max_bytes(),
        );
        let budget = Budget::new();
        let mut uplink = Uplink {
            inbound: &mut inbound,
            sink: &sink,
            claim: &claim,
            upload,
            budget,
        };
        // Its own exports first, or a cluster that returns would be told to drop its imports of them.
        uplink
            .batch(|message| download.agent_has(&message.held, &message.awaited))
            .await?;
        tokio::select! {
            ended = uplink.run() => ended,
            ended = deliver(&broker, &mut download, &sink) => ended,
        }
    };
    tokio::select! {
        biased;
        reason = session.ended() => Err(reason),
        () = claim.lost.cancelled() => Err(replaced()),
        Err(reason) = exchange => {
            if reason.code() == tonic::Code::ResourceExhausted {
                broker.metrics.refused("exports");
            }
            Err(reason)
        }
    }
}

async fn greet(
    sink: &Sink<SyncServicesResponse>,
    terms: v1::ExportTerms,
    held: &Records,
) -> Result<(), Status> {
    for held in in_messages(held.iter().map(|(id, content)| id.held(&content.digest))) {
        sink.send(SyncServicesResponse {
            held,
            ..Default::default()
        })
        .await?;
    }
    sink.send(SyncServicesResponse {
        terms: Some(terms),
        complete: true,
        ..Default::default()
    })
    .await
}

struct Uplink<'a> {
    inbound: &'a mut Streaming<SyncServicesRequest>,
    sink: &'a Sink<SyncServicesResponse>,
    claim: &'a Claim<'a>,
    upload: Upload,
    budget: Budget,
}

impl Uplink<'_> {
    async fn run(&mut self) -> Result<Infallible, Status> {
        loop {
            self.batch(|_| Ok(())).await?;
        }
    }

    async fn batch(
        &mut self,
        mut read: impl FnMut(&SyncServicesRequest) -> Result<(), Status>,
    ) -> Result<(), Status> {
        loop {
            let message = next(self.inbound).await?;
            self.budget.spend(&message).await;
            read(&message)?;
            message
                .records
                .into_iter()
                .try_for_each(|record| self.upload.add(record))?;
            if message.complete {
                self.claim.publish(self.upload.whole()?);
                return self
                    .sink
                    .send(SyncServicesResponse {
                        accepted: true,
                        ..Default::default()
                    })
                    .await;
            }
        }
    }
}

async fn deliver(
    broker: &Broker,
    download: &mut Download,
    sink: &Sink<SyncServicesResponse>,
) -> Result<Infallible, Status> {
    let mut batch = download.batch(&broker.exports);
    // The first is sent even if it is empty: it tells the agent that it is up to date.
    batch.push(SyncServicesResponse::default());
    loop {
        batch
            .last_mut()
            .into_iter()
            .for_each(|last| last.complete = true);
        for message in batch {
            sink.send(message).await?;
        }
        download.changed().await;
        batch = download.batch(&broker.exports);
    }
}
