//! The services that only other brokers call. Their client is `agents::peers`.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Streaming};
use towline_common::{
    model::AtField,
    runtime::net::{
        HEARTBEAT_TIMEOUT,
        pieces::{gather, split},
        tunnel::{self, Pipe},
    },
};
use towline_proto::v1::{
    self, peer_errand_service_server::PeerErrandService,
    peer_export_service_server::PeerExportService, peer_tunnel_service_server::PeerTunnelService,
};

use super::{
    request::Reply,
    status::{unavailable, unknown_tunnel_ticket},
    streams::{self, Outbound, first},
};
use crate::{
    agents::{
        exports::{Exports, LocalExports, updates_for_peer},
        queries::{Queries, QueryError},
        sessions::Sessions,
        tunnels::{Tunnels, parse_cluster},
    },
    fleet::records::Key,
};

pub(crate) struct PeerExportApi {
    pub(crate) exports: Arc<Exports>,
    pub(crate) stop: CancellationToken,
}

#[tonic::async_trait]
impl PeerExportService for PeerExportApi {
    type FollowExportsStream = Outbound<v1::FollowExportsResponse>;

    async fn follow_exports(
        &self,
        _: Request<v1::FollowExportsRequest>,
    ) -> Reply<Self::FollowExportsStream> {
        let mut local = self.exports.subscribe_local();
        streams::spawn(&self.stop, |sink| async move {
            let mut sent = LocalExports::new();
            loop {
                let current = local.borrow_and_update().clone();
                for message in updates_for_peer(&sent, &current) {
                    sink.send(message).await?;
                }
                sent = current;
                local.changed().await.map_err(unavailable)?;
            }
        })
    }
}

pub(crate) struct PeerQueryApi {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) queries: Arc<Queries>,
    pub(crate) stop: CancellationToken,
}

#[tonic::async_trait]
impl PeerErrandService for PeerQueryApi {
    type RelayErrandStream = Outbound<v1::RelayErrandResponse>;

    async fn relay_errand(
        &self,
        request: Request<Streaming<v1::RelayErrandRequest>>,
    ) -> Reply<Self::RelayErrandStream> {
        let sessions = self.sessions.clone();
        let queries = self.queries.clone();
        let mut inbound = request.into_inner();
        streams::spawn(&self.stop, |sink| async move {
            let opening = first(&mut inbound).await?;
            let host = Key::parse_host(&opening.workspace, &opening.cluster).at("cluster")?;
            let question =
                gather(&mut inbound, |message| message.question, HEARTBEAT_TIMEOUT).await?;
            let session = sessions.get(&host).ok_or(QueryError::Offline)?;
            for piece in split(queries.ask_local(&session, question).await?) {
                let answer = Some(piece);
                sink.send(v1::RelayErrandResponse { answer }).await?;
            }
            Ok(())
        })
    }
}

pub(crate) struct PeerTunnelApi {
    pub(crate) tunnels: Arc<Tunnels>,
    pub(crate) stop: CancellationToken,
}

#[tonic::async_trait]
impl PeerTunnelService for PeerTunnelApi {
    type RelayRequestsStream = Outbound<v1::RelayRequestsResponse>;
    type RelayAgentStream = Outbound<v1::RelayAgentResponse>;

    async fn relay_requests(
        &self,
        request: Request<Streaming<v1::RelayRequestsRequest>>,
    ) -> Reply<Self::RelayRequestsStream> {
        let tunnels = self.tunnels.clone();
        let inbound = request.into_inner();
        streams::spawn(&self.stop, |sink| async move {
            let wrap = |data| Ok(v1::RelayRequestsResponse { data });
            let pipe = Pipe::new(inbound, |message| message.data, sink.0, wrap);
            let forward = move |request| tunnels.clone().forward_for_peer(request);
            tunnel::serve(pipe, forward).await.map_err(unavailable)
        })
    }

    async fn relay_agent(
        &self,
        request: Request<Streaming<v1::RelayAgentRequest>>,
    ) -> Reply<Self::RelayAgentStream> {
        let tunnels = self.tunnels.clone();
        let mut inbound = request.into_inner();
        streams::spawn(&self.stop, |sink| async move {
            let opening = first(&mut inbound).await?;
            let requester = parse_cluster(&opening.cluster)
                .and_then(|cluster| tunnels.claim(&cluster, opening.ticket))
                .ok_or_else(unknown_tunnel_ticket)?;
            let inbound = stream::iter([Ok(opening)]).chain(inbound);
            let wrap = |data| Ok(v1::RelayAgentResponse { data });
            let pipe = Pipe::new(inbound, |message| message.data, sink.0, wrap);
            // The stream then lasts for as long as the pipe does.
            requester.send(pipe).map_err(|_| unknown_tunnel_ticket())
        })
    }
}
