//! The member's end of the tunnel: a second connection to the broker, open only while the broker
//! has a use for it.

mod api_server;
mod quota;
mod relay;

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use quota::Quota;
use relay::Relay;
use tokio::{sync::mpsc, task::JoinSet};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use towline_common::{
    model::{address::Address, text::causes},
    runtime::{
        net::{
            DialError, Dialer,
            tunnel::{self, Pipe},
        },
        refusal::explain,
    },
};
use towline_proto::v1::{TunnelRequest, agent_service_client::AgentServiceClient};

use crate::options::Options;

#[derive(Debug, thiserror::Error)]
enum TunnelError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{}", explain(.0))]
    Broker(#[from] tonic::Status),
}

/// Lives for as long as this replica leads. Dropping it stops all that it started.
pub(crate) struct Tunnel {
    relay: Arc<Relay>,
    connections: Mutex<JoinSet<()>>,
}

impl Tunnel {
    /// `open_requests` counts those that have not ended.
    pub(crate) fn new(options: &Options, open_requests: Gauge) -> Self {
        let relay = Relay::new(options.kubeconfig.clone(), Quota::new(open_requests));
        Self {
            relay: Arc::new(relay),
            connections: Mutex::default(),
        }
    }

    /// Returns at once. `dialer` holds the agent's certificate.
    pub(crate) fn open(&self, dialer: &Arc<Dialer>, broker: &Address, ticket: u64) {
        let serving = serve(self.relay.clone(), dialer.clone(), broker.clone(), ticket);
        let mut connections = self.connections.lock();
        // A finished task stays in the set until it is joined.
        while connections.try_join_next().is_some() {}
        connections.spawn(async {
            if let Err(problem) = serving.await {
                tracing::warn!("cannot open the tunnel: {problem}");
            }
        });
    }
}

async fn serve(
    relay: Arc<Relay>,
    dialer: Arc<Dialer>,
    broker: Address,
    ticket: u64,
) -> Result<(), TunnelError> {
    let (_, channel) = dialer.dial_any(&[broker]).await?;
    let (sender, receiver) = mpsc::channel(2);
    let first = TunnelRequest {
        ticket,
        ..Default::default()
    };
    let mut client = AgentServiceClient::new(channel);
    let outbound = tokio_stream::once(first).chain(ReceiverStream::new(receiver));
    let inbound = client.tunnel(outbound).await?.into_inner();
    tracing::info!("opened the tunnel");
    let pipe = Pipe::new(
        inbound,
        |message| message.data,
        sender,
        |data| TunnelRequest { data, ticket: 0 },
    );
    let answer = move |request| {
        let relay = relay.clone();
        async move { relay.forward(request).await }
    };
    match tunnel::serve(pipe, answer).await {
        Ok(()) => tracing::info!("closed the tunnel"),
        Err(error) => tracing::info!("closed the tunnel: {}", causes(&error)),
    }
    Ok(())
}
