//! A connection to a broker's public API.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tonic::{
    Code, Request, Response, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};
use towline_common::net::{Address, DialError, Dialer, MAX_WORK_MESSAGE, Trust};
use towline_proto::v1::{
    self, broker_service_client::BrokerServiceClient, cluster_service_client::ClusterServiceClient,
    token_service_client::TokenServiceClient, work_service_client::WorkServiceClient,
    workspace_service_client::WorkspaceServiceClient,
};

use super::problem::{Reason, Result};

const DEADLINE: Duration = Duration::from_secs(20);

/// All that it takes to dial. It has no `Debug`, as it holds the token.
#[derive(Clone, PartialEq)]
pub(super) struct Access {
    pub(super) addresses: Vec<Address>,
    pub(super) token: String,
    /// PEM. If it is empty, the system's roots are trusted.
    pub(super) ca: String,
}

#[derive(Clone)]
pub(super) struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// It never reconnects by itself. Clones are equal, and two connections are not.
#[derive(Clone)]
pub(super) struct Link {
    access: Arc<Access>,
    channel: Channel,
    bearer: Bearer,
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.access, &other.access)
    }
}

macro_rules! services {
    ($($name:ident: $client:ident),+) => {
        impl Link {
            $(pub(super) fn $name(&self) -> $client<InterceptedService<Channel, Bearer>> {
                $client::with_interceptor(self.channel.clone(), self.bearer.clone())
                    .max_decoding_message_size(MAX_WORK_MESSAGE)
            })+
        }
    };
}

services! {
    broker: BrokerServiceClient, clusters: ClusterServiceClient, tokens: TokenServiceClient,
    works: WorkServiceClient, workspaces: WorkspaceServiceClient
}

impl Link {
    pub(super) async fn dial(access: Access) -> Result<Self> {
        let trust = if access.ca.is_empty() { Ok(Trust::system()) } else { Trust::bundle(&access.ca) };
        let dialer = trust.and_then(|trust| Dialer::new(trust, None));
        let dialer = dialer.map_err(|error| Reason::BadCredential.because(format!("the CA is unusable: {error}")))?;
        let mut bearer: AsciiMetadataValue = format!("Bearer {}", access.token.trim())
            .parse()
            .map_err(|_| Reason::BadCredential.because("the token is malformed"))?;
        bearer.set_sensitive(true);
        let (_, channel) = dialer.dial_any(&access.addresses).await.map_err(|errors| {
            let untrusted = errors.iter().all(|error| matches!(error, DialError::Untrusted { .. }));
            let reason = if untrusted { Reason::BadCredential } else { Reason::BrokerUnreachable };
            reason.because(errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
        })?;
        Ok(Self { access: Arc::new(access), channel, bearer: Bearer(bearer) })
    }

    pub(super) fn access(&self) -> &Access {
        &self.access
    }

    /// The number of clusters that each workspace owns.
    pub(super) async fn census(&self) -> Result<BTreeMap<String, i64>> {
        let mut census = BTreeMap::new();
        let mut next = Some(String::new());
        while let Some(page_token) = next {
            let request = v1::ListWorkspacesRequest { page_token, page_size: 0 };
            let page = call(self.workspaces().list_workspaces(request)).await?;
            for workspace in page.workspaces {
                census.insert(workspace.metadata.unwrap_or_default().name, i64::from(workspace.clusters));
            }
            next = more(page.next_page_token);
        }
        Ok(census)
    }
}

/// The token of the next page, if there is one.
pub(super) fn more(page_token: String) -> Option<String> {
    (!page_token.is_empty()).then_some(page_token)
}

async fn in_time<R>(request: impl Future<Output = Result<Response<R>, Status>>) -> Result<R, Status> {
    let late = || Status::deadline_exceeded(format!("the broker did not answer within {} s", DEADLINE.as_secs()));
    tokio::time::timeout(DEADLINE, request).await.unwrap_or_else(|_| Err(late())).map(Response::into_inner)
}

pub(super) async fn call<R>(request: impl Future<Output = Result<Response<R>, Status>>) -> Result<R> {
    Ok(in_time(request).await?)
}

/// `None` where the broker says that there is no such thing.
pub(super) async fn find<R>(request: impl Future<Output = Result<Response<R>, Status>>) -> Result<Option<R>> {
    match in_time(request).await {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        other => Ok(Some(other?)),
    }
}
