//! Which services answer, and how large a message each takes.

use std::sync::Arc;

use tonic::service::Routes;
use tonic_health::server::HealthReporter;
use towline_common::runtime::net::MAX_WORK_MESSAGE;
use towline_proto::v1::{
    agent_service_server::AgentServiceServer, backup_service_server::BackupServiceServer,
    broker_service_server::BrokerServiceServer, cluster_service_server::ClusterServiceServer,
    event_service_server::EventServiceServer, export_service_server::ExportServiceServer,
    peer_errand_service_server::PeerErrandServiceServer,
    peer_export_service_server::PeerExportServiceServer,
    peer_tunnel_service_server::PeerTunnelServiceServer,
    preview_service_server::PreviewServiceServer, recovery_service_server::RecoveryServiceServer,
    token_service_server::TokenServiceServer, work_service_server::WorkServiceServer,
    workspace_service_server::WorkspaceServiceServer,
};

use super::Api;
use crate::Broker;

const MAX_ANONYMOUS_MESSAGE: usize = 64 << 10;
const MAX_AGENT_MESSAGE: usize = 1 << 20;
/// Applying and comparing Works are the only requests that may be large.
const LARGE_CALLS: [&str; 3] = [
    "/towline.v1.WorkService/ApplyWork",
    "/towline.v1.WorkService/ApplyWorks",
    "/towline.v1.PreviewService/DiffWorks",
];

pub(crate) struct Routing {
    open: Routes,
    guarded: Routes,
    large: Routes,
}

impl Routing {
    pub(crate) fn new(
        broker: Arc<Broker>,
        health: HealthReporter,
    ) -> Result<Self, tonic_reflection::server::Error> {
        let api = Api(broker);
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(towline_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        };
        let health = tonic_health::pb::health_server::HealthServer::new(
            tonic_health::server::HealthService::from_health_reporter(health),
        );
        let open = Routes::new(
            AgentServiceServer::new(api.clone()).max_decoding_message_size(MAX_ANONYMOUS_MESSAGE),
        )
        .add_service(health.max_decoding_message_size(MAX_ANONYMOUS_MESSAGE))
        .add_service(
            reflection()
                .build_v1()?
                .max_decoding_message_size(MAX_ANONYMOUS_MESSAGE),
        )
        .add_service(
            reflection()
                .build_v1alpha()?
                .max_decoding_message_size(MAX_ANONYMOUS_MESSAGE),
        );

        let large = Routes::new(
            WorkServiceServer::new(api.clone()).max_decoding_message_size(MAX_WORK_MESSAGE),
        )
        .add_service(
            PreviewServiceServer::new(api.clone()).max_decoding_message_size(MAX_WORK_MESSAGE),
        );
        let guarded = Routes::new(
            AgentServiceServer::new(api.clone()).max_decoding_message_size(MAX_AGENT_MESSAGE),
        )
        .add_service(BackupServiceServer::new(api.clone()))
        .add_service(BrokerServiceServer::new(api.clone()))
        .add_service(ClusterServiceServer::new(api.clone()))
        .add_service(EventServiceServer::new(api.clone()))
        .add_service(ExportServiceServer::new(api.clone()))
        .add_service(PeerErrandServiceServer::new(api.clone()))
        .add_service(PeerExportServiceServer::new(api.clone()))
        .add_service(PeerTunnelServiceServer::new(api.clone()))
        .add_service(PreviewServiceServer::new(api.clone()))
        .add_service(RecoveryServiceServer::new(api.clone()))
        .add_service(TokenServiceServer::new(api.clone()))
        .add_service(WorkServiceServer::new(api.clone()))
        .add_service(WorkspaceServiceServer::new(api));
        Ok(Self {
            open: open.prepare(),
            guarded: guarded.prepare(),
            large: large.prepare(),
        })
    }

    /// For a call without a credential, and so with a small limit on messages.
    pub(crate) fn open(&self) -> Routes {
        self.open.clone()
    }

    pub(crate) fn guarded(&self, path: &str) -> Routes {
        if LARGE_CALLS.contains(&path) {
            self.large.clone()
        } else {
            self.guarded.clone()
        }
    }
}
