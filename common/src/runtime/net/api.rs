//! A connection to a broker's public API, with a token.

use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};
use towline_proto::v1::{
    backup_service_client::BackupServiceClient, broker_service_client::BrokerServiceClient,
    cluster_service_client::ClusterServiceClient,
    credential_service_client::CredentialServiceClient, event_service_client::EventServiceClient,
    export_service_client::ExportServiceClient, hold_service_client::HoldServiceClient,
    notifier_service_client::NotifierServiceClient, preview_service_client::PreviewServiceClient,
    recovery_service_client::RecoveryServiceClient, source_service_client::SourceServiceClient,
    token_service_client::TokenServiceClient, work_service_client::WorkServiceClient,
    workspace_service_client::WorkspaceServiceClient,
};
use tracing::Span;

use super::limits::MAX_WORK_MESSAGE;
use crate::runtime::trace_context::{self, TRACEPARENT};

/// Puts a token, and the current trace, on each request.
#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Bearer {
    /// None if the token cannot go into a header.
    pub fn new(token: &str) -> Option<Self> {
        let mut value: AsciiMetadataValue = format!("Bearer {}", token.trim()).parse().ok()?;
        value.set_sensitive(true);
        Some(Self(value))
    }

    pub fn on(self, channel: Channel) -> ApiClient {
        ApiClient {
            channel,
            bearer: self,
        }
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let metadata = request.metadata_mut();
        metadata.insert("authorization", self.0.clone());
        if let Some(traceparent) = trace_context::traceparent(&Span::current())
            && let Ok(value) = traceparent.parse()
        {
            metadata.insert(TRACEPARENT, value);
        }
        Ok(request)
    }
}

/// One open connection. It never reconnects by itself.
#[derive(Clone)]
pub struct ApiClient {
    channel: Channel,
    bearer: Bearer,
}

macro_rules! services {
    ($($name:ident: $client:ident),+) => {
        impl ApiClient {
            $(pub fn $name(&self) -> $client<InterceptedService<Channel, Bearer>> {
                $client::with_interceptor(self.channel.clone(), self.bearer.clone())
                    .max_decoding_message_size(MAX_WORK_MESSAGE)
            })+
        }
    };
}

services! {
    backups: BackupServiceClient, broker: BrokerServiceClient, clusters: ClusterServiceClient,
    credentials: CredentialServiceClient, events: EventServiceClient, exports: ExportServiceClient,
    holds: HoldServiceClient, notifiers: NotifierServiceClient,
    previews: PreviewServiceClient, recovery: RecoveryServiceClient, sources: SourceServiceClient,
    tokens: TokenServiceClient, works: WorkServiceClient, workspaces: WorkspaceServiceClient
}
