//! Answers a Kubernetes client: checks who it is, names it to the agent, and relays the response.
//! `agents::tunnels` carries the requests.

mod abortable;
mod access;
mod audit;
mod redirect;
mod sampling;

use std::sync::Arc;

use abortable::AbortableBody;
use access::{Access, credential};
pub(crate) use audit::Audit;
use http::{
    HeaderValue, Request, Response, StatusCode, Uri, Version,
    header::{self, CONNECTION, WARNING},
    request::Parts,
};
use hyper::{
    body::{Body as _, Incoming},
    upgrade::OnUpgrade,
};
use prometheus_client::metrics::gauge::Gauge;
use sampling::RequestSummary;
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};
use towline_common::{
    model::text::clip,
    runtime::net::tunnel::{
        CLUSTER, Destination, Failure, Splice, UPGRADE, check_request, holding, remove_hop_headers,
    },
};

use crate::{
    agents::{
        peers::{Peers, Route},
        tunnels::{Connection, Tunnels, offline},
    },
    auth::{Caller, FailedTokens, Remote},
    fleet::records::Key,
    state::State,
};

pub(crate) struct Proxy {
    pub(crate) state: State,
    pub(crate) failed_tokens: Arc<FailedTokens>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) tunnels: Arc<Tunnels>,
    pub(crate) stop: CancellationToken,
    pub(crate) audit: Arc<Audit>,
    pub(crate) open_requests: Gauge,
}

/// A request that has not ended. It keeps its connection from closing.
struct OpenRequest {
    connection: Arc<Connection>,
    count: Gauge,
}

impl OpenRequest {
    fn new(connection: Arc<Connection>, count: &Gauge) -> Self {
        count.inc();
        Self {
            connection,
            count: count.clone(),
        }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.count.dec();
    }
}

/// A client's connection that turns into a byte stream, as for an exec, if the member agrees.
struct Upgrade {
    client: OnUpgrade,
    splice: Splice,
}

impl Proxy {
    pub(crate) async fn answer(
        self: &Arc<Self>,
        remote: &Remote,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let is_discovery = request.uri().path().ends_with("/api");
        let failure = match self.admit_and_relay(remote, request).await {
            Ok(response) => return response,
            Err(failure) => failure,
        };
        // kubectl drops the message of a failed discovery, which is its first request, but it shows
        // a warning.
        let warning = HeaderValue::try_from(format!("299 - {:?}", clip(&failure.message, 400)));
        let mut response = failure.into_response();
        if is_discovery && let Ok(warning) = warning {
            response.headers_mut().insert(WARNING, warning);
        }
        response
    }

    /// Once the broker has been told to stop, waits until every request is recorded.
    pub(crate) async fn finish(&self) {
        self.audit.finish().await;
    }

    async fn admit_and_relay(
        self: &Arc<Self>,
        remote: &Remote,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let (mut head, body) = request.into_parts();
        let (bearer, mark) = credential(&head.headers)?;
        let caller = self.authenticate(remote, bearer).await?;
        let (destination, path) = Destination::parse(head.uri.path(), mark)?;
        let access = Access::grant(&self.state.fleet(), caller, destination)?;

        let mut entry = audit::Entry {
            audit: &self.audit,
            cluster: access.cluster.clone(),
            subject: access.subject(),
            request: RequestSummary::new(&head, path),
        };
        let query = head.uri.query().map(|query| format!("?{query}"));
        // The agent puts its API server in place of the host.
        let target = format!("https://member{path}{}", query.unwrap_or_default());
        let outcome = match Uri::try_from(target) {
            Ok(target) => {
                head.uri = target;
                self.relay(remote, access, head, body).await
            }
            Err(_) => Err(Failure::bad_request("the path is malformed")),
        };
        entry.request.status = Some(match &outcome {
            Ok(response) => response.status(),
            Err(failure) => failure.code,
        });
        outcome
    }

    async fn authenticate(&self, remote: &Remote, bearer: &str) -> Result<Caller, Status> {
        self.state.refresh().await?;
        let authenticated = Caller::authenticate(&self.state.fleet(), bearer.as_bytes());
        match authenticated {
            Ok(caller) => {
                remote.admit();
                Ok(caller)
            }
            Err(error) => Err(self
                .failed_tokens
                .refuse(remote.address, error)
                .await
                .into()),
        }
    }

    async fn relay(
        self: &Arc<Self>,
        remote: &Remote,
        access: Access,
        mut head: Parts,
        body: Incoming,
    ) -> Result<Response<Body>, Failure> {
        let (body, upgrade) = prepare_for_agent(&mut head, body, remote, &access)?;
        let connection = self.connection_to(&access.cluster, &mut head)?;
        let open = OpenRequest::new(connection, &self.open_requests);
        let response = tokio::select! {
            biased;
            response = open.connection.send(Request::from_parts(head, body)) => response?,
            failure = access.lapsed(&self.state, &self.stop) => return Err(failure),
        };

        let (mut head, body) = response.into_parts();
        let destination = Destination {
            workspace: access.cluster.workspace.clone(),
            cluster: access.cluster.name.clone(),
        };
        redirect::confine(&mut head, &destination.path())?;
        let proxy = self.clone();
        let lapsed = async move {
            access.lapsed(&proxy.state, &proxy.stop).await;
        };
        let (Some(protocol), Some(upgrade)) = (head.headers.remove(UPGRADE), upgrade) else {
            let body = Body::new(AbortableBody::new(body, lapsed));
            return Ok(Response::from_parts(head, holding(body, open)));
        };
        tokio::spawn(async move {
            let _open = open;
            let splicing = async {
                if let Ok(client) = upgrade.client.await {
                    upgrade.splice.run(client, body).await;
                }
            };
            tokio::select! {
                () = splicing => {}
                () = lapsed => {}
            }
        });
        head.status = StatusCode::SWITCHING_PROTOCOLS;
        head.headers.extend([
            (CONNECTION, HeaderValue::from_static("Upgrade")),
            (header::UPGRADE, protocol),
        ]);
        Ok(Response::from_parts(head, Body::empty()))
    }

    /// If the way leads through another broker, this names the cluster to it in `head`.
    fn connection_to(&self, cluster: &Key, head: &mut Parts) -> Result<Arc<Connection>, Failure> {
        let host = cluster.host();
        match self.peers.route(&host) {
            Route::Local(session) => self.tunnels.to_agent(session),
            Route::Peer(peer) => {
                head.headers
                    .insert(CLUSTER, header_value(host.to_string())?);
                Ok(self.tunnels.to_peer(peer))
            }
            Route::Offline => Err(offline(cluster)),
        }
    }
}

/// Names the caller in `head`, and returns the body to send with it.
fn prepare_for_agent(
    head: &mut Parts,
    body: Incoming,
    remote: &Remote,
    access: &Access,
) -> Result<(Body, Option<Upgrade>), Failure> {
    check_request(head)?;
    let protocol = remove_hop_headers(&mut head.headers);
    access.subject().put(&mut head.headers)?;
    // The member's audit log takes its source addresses from these.
    head.headers.remove("x-real-ip");
    let address = header_value(remote.address.to_canonical().to_string())?;
    head.headers.insert("x-forwarded-for", address);
    head.version = Version::HTTP_2;

    let (Some(protocol), Some(client)) = (protocol, head.extensions.remove::<OnUpgrade>()) else {
        return Ok((Body::new(body), None));
    };
    if !body.is_end_stream() {
        return Err(Failure::bad_request(
            "a request to upgrade may have no body",
        ));
    }
    head.headers.insert(UPGRADE, protocol);
    let (splice, body) = Splice::with_body();
    Ok((body, Some(Upgrade { client, splice })))
}

fn header_value(text: String) -> Result<HeaderValue, Failure> {
    text.try_into().map_err(|_| {
        Failure::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "a header cannot be written",
        )
    })
}
