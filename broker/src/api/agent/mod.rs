//! `AgentService`.

mod credentials;
mod exports;
mod framing;
mod link;
mod query;
mod report;
mod sync;
mod tunnel;

use std::sync::Arc;

pub(crate) use credentials::Credentials;
pub(crate) use exports::SyncServices;
pub(crate) use link::LinkApi;
pub(crate) use report::ReportStatus;
pub(crate) use sync::SyncWork;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status, Streaming};
use towline_proto::v1::{self, agent_service_server::AgentService};

use crate::{
    agents::{peers::Peers, queries::Queries, tunnels::Tunnels},
    api::{
        request::{Reply, reply, with_sender},
        streams::{self, Outbound},
    },
    pki::{AgentCertificate, FallbackCertificate},
};

/// Hands each call to the handler of its stream.
pub(crate) struct AgentApi {
    pub(crate) tunnels: Arc<Tunnels>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) queries: Arc<Queries>,
    pub(crate) stop: CancellationToken,
    pub(crate) credentials: Arc<Credentials>,
}

/// The generated service has every call, but `Routing` gives those of a session to [`LinkApi`].
fn misrouted<T>() -> Reply<T> {
    Err(Status::internal("a session's stream took the wrong route"))
}

#[tonic::async_trait]
impl AgentService for AgentApi {
    type RegisterStream = Outbound<v1::RegisterResponse>;
    type SyncWorkStream = Outbound<v1::SyncWorkResponse>;
    type TunnelStream = Outbound<v1::TunnelResponse>;
    type SyncServicesStream = Outbound<v1::SyncServicesResponse>;
    type RunErrandStream = Outbound<v1::RunErrandResponse>;
    type ReportStatusStream = Outbound<v1::ReportStatusResponse>;

    async fn register(&self, request: Request<v1::RegisterRequest>) -> Reply<Self::RegisterStream> {
        let (remote, request) = with_sender(request)?;
        let registration = self.credentials.register(&remote, request).await?;
        streams::spawn(&self.stop, |sink| {
            self.credentials.clone().await_approval(registration, sink)
        })
    }

    async fn renew_certificate(
        &self,
        request: Request<v1::RenewCertificateRequest>,
    ) -> Reply<v1::RenewCertificateResponse> {
        let credential =
            if let Some(fallback) = request.extensions().get::<Arc<FallbackCertificate>>() {
                self.credentials
                    .renew_by_fallback(fallback, request.get_ref())
                    .await?
            } else {
                let (certificate, request): (Arc<AgentCertificate>, _) = with_sender(request)?;
                self.credentials.renew(&certificate.identity, &request)?
            };
        reply(v1::RenewCertificateResponse {
            credential: Some(credential),
        })
    }

    async fn sync_work(
        &self,
        _: Request<Streaming<v1::SyncWorkRequest>>,
    ) -> Reply<Self::SyncWorkStream> {
        misrouted()
    }

    async fn tunnel(
        &self,
        request: Request<Streaming<v1::TunnelRequest>>,
    ) -> Reply<Self::TunnelStream> {
        let (certificate, inbound) = with_sender(request)?;
        streams::spawn(&self.stop, |sink| {
            tunnel::serve(
                self.tunnels.clone(),
                self.peers.clone(),
                certificate,
                inbound,
                sink,
            )
        })
    }

    async fn sync_services(
        &self,
        _: Request<Streaming<v1::SyncServicesRequest>>,
    ) -> Reply<Self::SyncServicesStream> {
        misrouted()
    }

    async fn run_errand(
        &self,
        request: Request<Streaming<v1::RunErrandRequest>>,
    ) -> Reply<Self::RunErrandStream> {
        let (certificate, inbound) = with_sender(request)?;
        streams::spawn(&self.stop, |sink| {
            query::serve(self.queries.clone(), certificate, inbound, sink)
        })
    }

    async fn report_status(
        &self,
        _: Request<Streaming<v1::ReportStatusRequest>>,
    ) -> Reply<Self::ReportStatusStream> {
        misrouted()
    }
}
