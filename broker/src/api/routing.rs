//! Which services answer, and how large a message each takes.

use tonic::service::Routes;
use tonic_health::{
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use towline_common::runtime::net::MAX_WORK_MESSAGE;
use towline_proto::v1::{
    agent_service_server::AgentServiceServer, backup_service_server::BackupServiceServer,
    broker_service_server::BrokerServiceServer, cluster_service_server::ClusterServiceServer,
    credential_service_server::CredentialServiceServer, event_service_server::EventServiceServer,
    export_service_server::ExportServiceServer, hold_service_server::HoldServiceServer,
    notifier_service_server::NotifierServiceServer,
    peer_errand_service_server::PeerErrandServiceServer,
    peer_export_service_server::PeerExportServiceServer,
    peer_tunnel_service_server::PeerTunnelServiceServer,
    preview_service_server::PreviewServiceServer, recovery_service_server::RecoveryServiceServer,
    source_service_server::SourceServiceServer, token_service_server::TokenServiceServer,
    work_service_server::WorkServiceServer, workspace_service_server::WorkspaceServiceServer,
};

use super::{
    agent::{AgentApi, LinkApi},
    backup::BackupApi,
    broker::BrokerApi,
    clusters::ClusterApi,
    credentials::CredentialApi,
    events::EventApi,
    exports::ExportApi,
    holds::HoldApi,
    notifiers::NotifierApi,
    peer::{PeerExportApi, PeerQueryApi, PeerTunnelApi},
    preview::PreviewApi,
    recovery::RecoveryApi,
    sources::SourceApi,
    tokens::TokenApi,
    works::WorkApi,
    workspaces::WorkspaceApi,
};

const MAX_ANONYMOUS_MESSAGE: usize = 64 << 10;
const MAX_AGENT_MESSAGE: usize = 1 << 20;
/// Applying and comparing Works are the only requests that may be large.
const LARGE_CALLS: [&str; 3] = [
    "/towline.v1.WorkService/ApplyWork",
    "/towline.v1.WorkService/ApplyWorks",
    "/towline.v1.PreviewService/DiffWorks",
];

/// One handler for each gRPC service. `start` builds them.
pub(crate) struct Services {
    pub(crate) agent: AgentApi,
    pub(crate) backup: BackupApi,
    pub(crate) broker: BrokerApi,
    pub(crate) clusters: ClusterApi,
    pub(crate) credentials: CredentialApi,
    pub(crate) events: EventApi,
    pub(crate) exports: ExportApi,
    pub(crate) holds: HoldApi,
    pub(crate) link: LinkApi,
    pub(crate) notifiers: NotifierApi,
    pub(crate) peer_exports: PeerExportApi,
    pub(crate) peer_queries: PeerQueryApi,
    pub(crate) peer_tunnels: PeerTunnelApi,
    pub(crate) preview: PreviewApi,
    pub(crate) recovery: RecoveryApi,
    pub(crate) sources: SourceApi,
    pub(crate) tokens: TokenApi,
    pub(crate) works: WorkApi,
    pub(crate) workspaces: WorkspaceApi,
}

/// tonic limits the size of messages by service, so a service is in each set whose limit one of its
/// calls needs.
pub(crate) struct Routing {
    anonymous: Routes,
    authenticated: Routes,
    large: Routes,
}

impl Routing {
    pub(crate) fn new(
        services: Services,
        health: HealthReporter,
    ) -> Result<Self, tonic_reflection::server::Error> {
        let agent = AgentServiceServer::new(services.agent);
        let works = WorkServiceServer::new(services.works);
        let preview = PreviewServiceServer::new(services.preview);
        let anonymous = anonymous_routes(agent.clone(), health)?;
        let large = Routes::new(works.clone().max_decoding_message_size(MAX_WORK_MESSAGE))
            .add_service(preview.clone().max_decoding_message_size(MAX_WORK_MESSAGE));
        let authenticated = Routes::new(agent.max_decoding_message_size(MAX_AGENT_MESSAGE))
            .add_service(BackupServiceServer::new(services.backup))
            .add_service(BrokerServiceServer::new(services.broker))
            .add_service(ClusterServiceServer::new(services.clusters))
            .add_service(CredentialServiceServer::new(services.credentials))
            .add_service(EventServiceServer::new(services.events))
            .add_service(ExportServiceServer::new(services.exports))
            .add_service(HoldServiceServer::new(services.holds))
            .add_service(NotifierServiceServer::new(services.notifiers))
            .add_service(PeerErrandServiceServer::new(services.peer_queries))
            .add_service(PeerExportServiceServer::new(services.peer_exports))
            .add_service(PeerTunnelServiceServer::new(services.peer_tunnels))
            .add_service(preview)
            .add_service(RecoveryServiceServer::new(services.recovery))
            .add_service(SourceServiceServer::new(services.sources))
            .add_service(TokenServiceServer::new(services.tokens))
            .add_service(works)
            .add_service(WorkspaceServiceServer::new(services.workspaces));
        let authenticated = services.link.add_to(authenticated, MAX_AGENT_MESSAGE);
        Ok(Self {
            anonymous: anonymous.prepare(),
            authenticated: authenticated.prepare(),
            large: large.prepare(),
        })
    }

    /// For a call without a credential, and so with a small limit on messages.
    pub(crate) fn anonymous(&self) -> Routes {
        self.anonymous.clone()
    }

    pub(crate) fn routes_for(&self, path: &str) -> Routes {
        if LARGE_CALLS.contains(&path) {
            self.large.clone()
        } else {
            self.authenticated.clone()
        }
    }
}

fn anonymous_routes(
    agent: AgentServiceServer<AgentApi>,
    health: HealthReporter,
) -> Result<Routes, tonic_reflection::server::Error> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(towline_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let health = HealthServer::new(HealthService::from_health_reporter(health));
    let limit = MAX_ANONYMOUS_MESSAGE;
    Ok(Routes::new(agent.max_decoding_message_size(limit))
        .add_service(health.max_decoding_message_size(limit))
        .add_service(reflection().build_v1()?.max_decoding_message_size(limit))
        .add_service(
            reflection()
                .build_v1alpha()?
                .max_decoding_message_size(limit),
        ))
}
