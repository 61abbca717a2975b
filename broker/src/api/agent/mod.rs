//! `AgentService`.

mod credentials;
mod report;
mod sync;

use std::sync::Arc;

use tonic::{Request, Streaming};
use towline_common::model::{AtField, Invalid};
use towline_proto::v1::{self, agent_service_server::AgentService};

use super::{Api, Outbound, Reply, from_gate, reply};
use crate::{
    fleet::records::Key,
    pki::{AgentCertificate, FallbackCertificate},
};

#[tonic::async_trait]
impl AgentService for Api {
    type RegisterStream = Outbound<v1::RegisterResponse>;
    type SyncWorkStream = Outbound<v1::SyncWorkResponse>;
    type TunnelStream = Outbound<v1::TunnelResponse>;
    type SyncServicesStream = Outbound<v1::SyncServicesResponse>;
    type RunErrandStream = Outbound<v1::RunErrandResponse>;
    type ReportStatusStream = Outbound<v1::ReportStatusResponse>;

    async fn register(&self, request: Request<v1::RegisterRequest>) -> Reply<Self::RegisterStream> {
        let (remote, request) = from_gate(request)?;
        let application = credentials::apply(&self.0, &remote, request).await?;
        self.stream(|sink| credentials::await_decision(self.0.clone(), application, sink))
    }

    async fn renew_certificate(
        &self,
        request: Request<v1::RenewCertificateRequest>,
    ) -> Reply<v1::RenewCertificateResponse> {
        let credential =
            if let Some(fallback) = request.extensions().get::<Arc<FallbackCertificate>>() {
                credentials::renew_by_fallback(&self.0, fallback, request.get_ref()).await?
            } else {
                let (certificate, request): (Arc<AgentCertificate>, _) = from_gate(request)?;
                credentials::renew(&self.0, &certificate.identity, &request)?
            };
        reply(v1::RenewCertificateResponse {
            credential: Some(credential),
        })
    }

    async fn sync_work(
        &self,
        request: Request<Streaming<v1::SyncWorkRequest>>,
    ) -> Reply<Self::SyncWorkStream> {
        let (certificate, inbound) = from_gate(request)?;
        self.stream(|sink| sync::run(self.0.clone(), certificate, inbound, sink))
    }

    async fn tunnel(
        &self,
        request: Request<Streaming<v1::TunnelRequest>>,
    ) -> Reply<Self::TunnelStream> {
        let (certificate, inbound) = from_gate(request)?;
        self.stream(|sink| super::tunnel::serve_agent(self.0.clone(), certificate, inbound, sink))
    }

    async fn sync_services(
        &self,
        request: Request<Streaming<v1::SyncServicesRequest>>,
    ) -> Reply<Self::SyncServicesStream> {
        let (certificate, inbound) = from_gate(request)?;
        self.stream(|sink| super::exports::serve_agent(self.0.clone(), certificate, inbound, sink))
    }

    async fn run_errand(
        &self,
        request: Request<Streaming<v1::RunErrandRequest>>,
    ) -> Reply<Self::RunErrandStream> {
        let (certificate, inbound) = from_gate(request)?;
        self.stream(|sink| {
            crate::api::queries::serve_agent(self.0.clone(), certificate, inbound, sink)
        })
    }

    async fn report_status(
        &self,
        request: Request<Streaming<v1::ReportStatusRequest>>,
    ) -> Reply<Self::ReportStatusStream> {
        let (certificate, inbound) = from_gate(request)?;
        self.stream(|sink| report::run(self.0.clone(), certificate, inbound, sink))
    }
}

fn work_key(workspace: &str, name: &str) -> Result<Key, Invalid> {
    Key::work_named(workspace, name).at("work")
}
