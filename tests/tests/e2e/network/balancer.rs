//! Balancers that cut idle connections, restart, or end streams by themselves.

use std::{io, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};
use tonic::{Code, Status};
use towline_tests::{Authority, Identity, Proxy, prelude::*};

#[tokio::test]
async fn heartbeats_keep_a_link_open_behind_haproxy_and_the_agent_returns_when_either_restarts()
-> Result<()> {
    // Twice the time between heartbeats, so that a late one is no cut.
    let plane = ControlPlane::shared(1).await?;
    let broker = Broker::start().await?;
    let idle = secs(20);
    let balancer = Proxy::haproxy(broker.address(), idle).await?;
    let counter = Relay::start(balancer.address())?;
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .via(&counter)
        .join()
        .await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;
    let delivered = fleet.deliver_one("app").await?;

    let dials = counter.connections();
    consistently(2 * idle + secs(2), "the idle link stays open", async || {
        ensure!(
            counter.connections() == dials,
            "the agent has dialled again"
        );
        fleet.client.cluster_is("eu-1", "Ready").await
    })
    .await?;

    balancer.restart().await?;
    fleet.deliver_one("after-the-balancer").await?;
    fleet.broker.terminate().await?;
    fleet.broker.restart().await?;
    fleet.deliver_one("after-the-broker").await?;
    fleet.plane().untouched(&delivered).await
}

#[derive(Default)]
struct Endings {
    /// Without one, streams are reset.
    code: Option<Code>,
    sessions: usize,
}

/// Stands in for a balancer that terminates TLS: it ends each stream at once, and keeps the
/// connection.
async fn end_streams(
    listener: TcpListener,
    identity: Identity,
    endings: Arc<Mutex<Endings>>,
) -> Result<()> {
    let tls = identity.acceptor(&["h2"])?;
    let mut connections = JoinSet::new();
    loop {
        let handshake = tls.accept(listener.accept().await?.0);
        let endings = endings.clone();
        let service = service_fn(move |request: http::Request<Incoming>| {
            let mut endings = endings.lock();
            endings.sessions += usize::from(request.uri().path().ends_with("/SyncWork"));
            let answer = endings
                .code
                .map(|code| Status::new(code, "ended on the way").into_http::<String>());
            std::future::ready(answer.ok_or_else(|| io::Error::other("reset")))
        });
        connections.spawn(async move {
            let stream = TokioIo::new(handshake.await?);
            anyhow::Ok(
                http2::Builder::new(TokioExecutor::new())
                    .serve_connection(stream, service)
                    .await?,
            )
        });
    }
}

#[tokio::test]
async fn a_stream_that_is_reset_or_ended_with_any_code_is_opened_again() -> Result<()> {
    let fleet = Fleet::one().await?;
    let agent = fleet.agent();
    let delivered = fleet.deliver_one("app").await?;
    let authority = Authority::new("The balancer's CA")?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    agent.terminate().await?;
    agent.set_options(Options::new().args([format!("--broker={}", listener.local_addr()?)]));
    let secret = object("v1", "Secret", &agent.namespace, "towline-agent-identity");
    let trusting = |ca: String| json!({"data": {"ca.crt": BASE64_STANDARD.encode(ca)}});
    fleet
        .plane()
        .patch(&secret, trusting(authority.pem()))
        .await?;
    let endings = Arc::new(Mutex::new(Endings::default()));
    let mut server = JoinSet::new();
    server.spawn(end_streams(listener, authority.server()?, endings.clone()));

    let codes = [
        Code::Ok,
        Code::Cancelled,
        Code::Internal,
        Code::Unimplemented,
        Code::Unauthenticated,
    ];
    for code in codes.map(Some).into_iter().chain([None]) {
        *endings.lock() = Endings { code, sessions: 0 };
        // Each start has a fresh backoff.
        agent.start()?;
        let tried_again = async || {
            (endings.lock().sessions >= 2)
                .then_some(())
                .context("not yet")
        };
        eventually(&format!("a new stream after {code:?}"), tried_again).await?;
        agent.kill();
    }

    fleet
        .plane()
        .patch(&secret, trusting(fleet.broker.ca()?))
        .await?;
    agent.set_options(Options::new());
    agent.start()?;
    fleet.deliver_one("after").await?;
    fleet.plane().untouched(&delivered).await
}
