//! `Tunnel` and `PeerTunnelService`: streams that become pipes.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status, Streaming};
use towline_common::runtime::net::tunnel::{self, Pipe};
use towline_proto::v1::{
    RelayAgentRequest, RelayAgentResponse, RelayRequestsRequest, RelayRequestsResponse,
    TunnelRequest, TunnelResponse, peer_tunnel_service_client::PeerTunnelServiceClient,
    peer_tunnel_service_server::PeerTunnelService,
};

use super::{Api, Outbound, Reply, Sink, streams::first};
use crate::{
    Broker,
    agents::{
        peers::Route,
        tunnel::{answer_peer, parse_cluster},
    },
    pki::AgentCertificate,
};

fn not_summoned() -> Status {
    Status::not_found("nobody waits for a tunnel with this ticket")
}

/// The stream then lasts for as long as the pipe does.
fn hand_over(pipe: Pipe, summoner: oneshot::Sender<Pipe>) -> Result<(), Status> {
    summoner.send(pipe).map_err(|_| not_summoned())
}

pub(super) async fn serve_agent(
    broker: Arc<Broker>,
    certificate: Arc<AgentCertificate>,
    mut inbound: Streaming<TunnelRequest>,
    sink: Sink<TunnelResponse>,
) -> Result<(), Status> {
    let (cluster, TunnelRequest { ticket, data }) =
        (&certificate.identity.cluster, first(&mut inbound).await?);
    let inbound = stream::iter([Ok(TunnelRequest { ticket, data })]).chain(inbound);
    let mut agent = Pipe::new(
        inbound,
        |message| message.data,
        sink.0,
        |data| Ok(TunnelResponse { data }),
    );
    if let Some(summoner) = broker.tunnels.summoner(cluster, ticket) {
        return hand_over(agent, summoner);
    }

    // A load balancer has sent the agent's second connection to another broker than its first.
    let Route::There(peer) = broker.route(cluster) else {
        return Err(not_summoned());
    };
    tracing::info!(
        %cluster,
        "passing an agent's tunnel on to the broker that holds its session"
    );
    let (sender, outbound) = mpsc::channel(2);
    let opening = RelayAgentRequest {
        ticket,
        cluster: cluster.to_string(),
        ..Default::default()
    };
    let mut client = PeerTunnelServiceClient::new(broker.dial_peer(&peer).await?);
    let answers = client
        .relay_agent(stream::iter([opening]).chain(ReceiverStream::new(outbound)))
        .await?
        .into_inner();
    let wrap = |data| RelayAgentRequest {
        data,
        ..Default::default()
    };
    let mut holder = Pipe::new(answers, |message| message.data, sender, wrap);
    let ((mut from_agent, mut to_agent), (mut from_holder, mut to_holder)) =
        (tokio::io::split(&mut agent), tokio::io::split(&mut holder));
    // Either end's leaving ends both directions.
    let copied = tokio::select! {
        copied = tokio::io::copy(&mut from_agent, &mut to_holder) => copied,
        copied = tokio::io::copy(&mut from_holder, &mut to_agent) => copied,
    };
    copied.map(drop).map_err(super::unavailable)
}

#[tonic::async_trait]
impl PeerTunnelService for Api {
    type RelayRequestsStream = Outbound<RelayRequestsResponse>;
    type RelayAgentStream = Outbound<RelayAgentResponse>;

    async fn relay_requests(
        &self,
        request: Request<Streaming<RelayRequestsRequest>>,
    ) -> Reply<Self::RelayRequestsStream> {
        let (broker, inbound) = (self.0.clone(), request.into_inner());
        self.stream(|sink| async move {
            let pipe = Pipe::new(
                inbound,
                |message| message.data,
                sink.0,
                |data| Ok(RelayRequestsResponse { data }),
            );
            tunnel::serve(pipe, move |request| answer_peer(broker.clone(), request))
                .await
                .map_err(super::unavailable)
        })
    }

    async fn relay_agent(
        &self,
        request: Request<Streaming<RelayAgentRequest>>,
    ) -> Reply<Self::RelayAgentStream> {
        let (broker, mut inbound) = (self.0.clone(), request.into_inner());
        self.stream(|sink| async move {
            let opening = first(&mut inbound).await?;
            let summoner = parse_cluster(&opening.cluster)
                .and_then(|cluster| broker.tunnels.summoner(&cluster, opening.ticket));
            let inbound = stream::iter([Ok(opening)]).chain(inbound);
            let pipe = Pipe::new(
                inbound,
                |message| message.data,
                sink.0,
                |data| Ok(RelayAgentResponse { data }),
            );
            hand_over(pipe, summoner.ok_or_else(not_summoned)?)
        })
    }
}
