//! The `Tunnel` stream, which becomes a pipe for Kubernetes requests to the agent.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tonic::{Status, Streaming};
use towline_common::runtime::net::tunnel::Pipe;
use towline_proto::v1::{TunnelRequest, TunnelResponse};

use crate::{
    agents::{
        peers::{Peers, Route},
        tunnels::Tunnels,
    },
    api::{
        status::{unavailable, unknown_tunnel_ticket},
        streams::{Sink, first},
    },
    pki::AgentCertificate,
};

pub(super) async fn serve(
    tunnels: Arc<Tunnels>,
    peers: Arc<Peers>,
    certificate: Arc<AgentCertificate>,
    mut inbound: Streaming<TunnelRequest>,
    sink: Sink<TunnelResponse>,
) -> Result<(), Status> {
    let cluster = &certificate.identity.cluster;
    let opening = first(&mut inbound).await?;
    let ticket = opening.ticket;
    let inbound = stream::iter([Ok(opening)]).chain(inbound);
    let wrap = |data| Ok(TunnelResponse { data });
    let agent = Pipe::new(inbound, |message| message.data, sink.0, wrap);
    if let Some(requester) = tunnels.claim(cluster, ticket) {
        // The stream then lasts for as long as the pipe does.
        return requester.send(agent).map_err(|_| unknown_tunnel_ticket());
    }

    // A load balancer has sent the agent's second connection to another broker than its first.
    let Route::Peer(peer) = peers.route(cluster) else {
        return Err(unknown_tunnel_ticket());
    };
    tracing::info!(
        %cluster,
        "passing an agent's tunnel on to the broker that holds its session"
    );
    let peer = peers.relay_agent(&peer, cluster, ticket).await?;
    splice(agent, peer).await
}

/// Either end's leaving ends both directions.
async fn splice(agent: Pipe, peer: Pipe) -> Result<(), Status> {
    let (mut from_agent, mut to_agent) = tokio::io::split(agent);
    let (mut from_peer, mut to_peer) = tokio::io::split(peer);
    let copied = tokio::select! {
        copied = tokio::io::copy(&mut from_agent, &mut to_peer) => copied,
        copied = tokio::io::copy(&mut from_peer, &mut to_agent) => copied,
    };
    copied.map_err(unavailable)?;
    Ok(())
}
