//! The client of the other brokers of the same store, over mutual TLS, for what is not stored:
//! tunnels, queries and exports.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Status, Streaming, transport::Channel};
use towline_common::{
    model::{
        address::{Address, AddressError},
        clock::Time,
    },
    runtime::{
        net::{
            DialError, Dialer, TlsSetupError, Trust,
            pieces::{gather, split},
            tunnel::{Failure, Pipe},
        },
        refusal::explain,
    },
};
use towline_proto::v1::{
    FollowExportsRequest, FollowExportsResponse, RelayAgentRequest, RelayErrandRequest,
    RelayRequestsRequest, peer_errand_service_client::PeerErrandServiceClient,
    peer_export_service_client::PeerExportServiceClient,
    peer_tunnel_service_client::PeerTunnelServiceClient,
};

use super::sessions::{Session, Sessions};
use crate::{
    fleet::{Fleet, records::Key},
    pki::PkiError,
    state::State,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerError {
    #[error("another broker does not answer at its --peer-address: {0}")]
    Unreachable(#[from] ConnectError),
    /// The peer's own answer, or the transport's.
    #[error("{}", .0.message())]
    Call(#[from] Status),
    #[error("the peer ended the stream")]
    StreamEnded,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error("its lease has lapsed")]
    LeaseLapsed,
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error(transparent)]
    Certificate(#[from] PkiError),
    #[error(transparent)]
    Trust(#[from] TlsSetupError),
    #[error(transparent)]
    Dial(#[from] DialError),
}

impl PeerError {
    /// The message, with the transport's cause if there is one.
    pub(crate) fn explain(&self) -> String {
        match self {
            Self::Call(status) => explain(status),
            other => other.to_string(),
        }
    }
}

impl From<PeerError> for Failure {
    fn from(error: PeerError) -> Self {
        match error {
            PeerError::Call(status) => status.into(),
            other => Self::unavailable(other.to_string()),
        }
    }
}

/// Where a cluster's agent is connected.
pub(crate) enum Route {
    Local(Arc<Session>),
    /// At the broker with this id.
    Peer(String),
    Offline,
}

/// Finds the broker that holds an agent, and calls it. Each call opens a connection of its own,
/// which does not reconnect.
pub(crate) struct Peers {
    /// The id of this broker's lease.
    pub(crate) own_id: String,
    pub(crate) state: State,
    pub(crate) sessions: Arc<Sessions>,
}

/// What a peer says of the Services that its own agents export.
pub(crate) struct ExportUpdates(Streaming<FollowExportsResponse>);

impl ExportUpdates {
    pub(crate) async fn next(&mut self) -> Result<FollowExportsResponse, PeerError> {
        self.0.message().await?.ok_or(PeerError::StreamEnded)
    }
}

impl Peers {
    /// `host` is the owner's record of the cluster. A request from a peer must not be passed on
    /// again.
    pub(crate) fn route(&self, host: &Key) -> Route {
        if let Some(session) = self.sessions.get(host) {
            return Route::Local(session);
        }
        let fleet = self.state.fleet();
        let Some(agent) = fleet.clusters.get(host).map(|cluster| &cluster.agent) else {
            return Route::Offline;
        };
        if agent.connected
            && agent.broker != self.own_id
            && fleet.brokers.contains_key(&agent.broker)
        {
            return Route::Peer(agent.broker.clone());
        }
        Route::Offline
    }

    /// The ids of the other brokers whose lease has not lapsed.
    pub(crate) fn ids(&self, fleet: &Fleet) -> Vec<String> {
        let others = fleet.brokers.keys().filter(|id| **id != self.own_id);
        others.cloned().collect()
    }

    /// Has `peer` ask the agent of `host`. Question and answer are encoded.
    pub(crate) async fn relay_query(
        &self,
        peer: &str,
        host: &Key,
        question: Bytes,
    ) -> Result<Bytes, PeerError> {
        let first = RelayErrandRequest {
            workspace: host.workspace.to_string(),
            cluster: host.name.to_string(),
            question: None,
        };
        let rest = split(question).map(|piece| RelayErrandRequest {
            question: Some(piece),
            ..Default::default()
        });
        let outbound = tokio_stream::once(first).chain(tokio_stream::iter(rest));
        let mut client = PeerErrandServiceClient::new(self.connect(peer).await?);
        let mut inbound = client.relay_errand(outbound).await?.into_inner();
        Ok(gather(&mut inbound, |message| message.answer, Duration::MAX).await?)
    }

    /// A pipe for Kubernetes requests to any of the agents that `peer` holds.
    pub(crate) async fn relay_requests(&self, peer: &str) -> Result<Pipe, PeerError> {
        let (sender, outbound) = mpsc::channel(2);
        let mut client = PeerTunnelServiceClient::new(self.connect(peer).await?);
        let inbound = client
            .relay_requests(ReceiverStream::new(outbound))
            .await?
            .into_inner();
        let wrap = |data| RelayRequestsRequest { data };
        Ok(Pipe::new(inbound, |message| message.data, sender, wrap))
    }

    /// A pipe that `peer` takes for the tunnel that it asked `cluster` to open with `ticket`.
    pub(crate) async fn relay_agent(
        &self,
        peer: &str,
        cluster: &Key,
        ticket: u64,
    ) -> Result<Pipe, PeerError> {
        let (sender, rest) = mpsc::channel(2);
        let first = RelayAgentRequest {
            ticket,
            cluster: cluster.to_string(),
            ..Default::default()
        };
        let outbound = tokio_stream::once(first).chain(ReceiverStream::new(rest));
        let mut client = PeerTunnelServiceClient::new(self.connect(peer).await?);
        let inbound = client.relay_agent(outbound).await?.into_inner();
        let wrap = |data| RelayAgentRequest {
            data,
            ..Default::default()
        };
        Ok(Pipe::new(inbound, |message| message.data, sender, wrap))
    }

    pub(crate) async fn follow_exports(&self, peer: &str) -> Result<ExportUpdates, PeerError> {
        let mut client = PeerExportServiceClient::new(self.connect(peer).await?);
        let response = client.follow_exports(FollowExportsRequest {}).await?;
        Ok(ExportUpdates(response.into_inner()))
    }

    async fn connect(&self, peer: &str) -> Result<Channel, ConnectError> {
        let fleet = self.state.fleet();
        let lease = fleet.brokers.get(peer).ok_or(ConnectError::LeaseLapsed)?;
        let address: Address = lease.address.parse()?;
        let own = fleet.authority.issue_for_peer(Time::now())?;
        let trust = Trust::bundle(&fleet.authority.bundle())?;
        let dialer = Dialer::new(trust, Some((&own.chain, &own.key)))?;
        let (_, channel) = dialer.dial_any(&[address]).await?;
        Ok(channel)
    }
}
