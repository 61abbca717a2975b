//! Answers a Kubernetes client: checks who it is, names it to the agent, and relays the response.

use std::sync::Arc;

use http::{
    HeaderValue, Request, Response, StatusCode, Uri, Version,
    header::{self, CONNECTION, WARNING},
    request::Parts,
};
use hyper::{
    body::{Body as _, Incoming},
    upgrade::OnUpgrade,
};
use tonic::body::Body;
use towline_common::{
    model::text::clip,
    runtime::net::tunnel::{
        CLUSTER, Destination, Failure, Splice, UPGRADE, check_request, holding, remove_hop_headers,
    },
};

use super::{Open, audit::Entry, connection_to_agent, connections::Far, redirect::confine};
use crate::agents::tunnel::{
    abortable::Severable,
    access::{Pass, credential},
    sampling::Line,
};
use crate::{
    Broker,
    agents::peers::Route,
    auth::{Caller, Remote},
};

pub(crate) async fn answer(
    broker: &Arc<Broker>,
    remote: &Remote,
    request: Request<Incoming>,
) -> Response<Body> {
    let is_discovery = request.uri().path().ends_with("/api");
    admit(broker, remote, request)
        .await
        .unwrap_or_else(|failure| {
            // kubectl drops the message of a failed discovery, which is its first request, but it shows a warning.
            let warning =
                HeaderValue::try_from(format!("299 - {:?}", clip(&failure.message, 400))).ok();
            let mut response = failure.into_response();
            response.headers_mut().extend(
                warning
                    .filter(|_| is_discovery)
                    .map(|warning| (WARNING, warning)),
            );
            response
        })
}

async fn admit(
    broker: &Arc<Broker>,
    remote: &Remote,
    request: Request<Incoming>,
) -> Result<Response<Body>, Failure> {
    let (mut head, body) = request.into_parts();
    let (bearer, mark) = credential(&head.headers)?;
    broker.ledger.refresh().await?;
    let authenticated = Caller::authenticate(&broker.ledger.fleet(), bearer.as_bytes());
    let caller = match authenticated {
        Ok(caller) => caller,
        Err(status) => {
            return Err(broker
                .failures
                .refuse(remote.address, status, &broker.metrics)
                .await
                .into());
        }
    };
    remote.admit();
    let (destination, path) = Destination::parse(head.uri.path(), mark)?;
    let pass = Pass::issue(&broker.ledger.fleet(), caller, destination)?;

    let line = Line::new(
        &head.method,
        path,
        head.headers.contains_key(header::UPGRADE),
    );
    let mut entry = Entry {
        broker: broker.clone(),
        cluster: pass.cluster.clone(),
        subject: pass.subject(),
        line,
    };
    let query = head
        .uri
        .query()
        .map(|query| format!("?{query}"))
        .unwrap_or_default();
    // The agent puts its API server in place of the host.
    let target = Uri::try_from(format!("https://member{path}{query}"));
    let relayed = async {
        head.uri = target.map_err(|_| Failure::bad_request("the path is malformed"))?;
        relay(broker, remote, pass, head, body).await
    };
    let outcome = relayed.await;
    entry.line.status = Some(
        outcome
            .as_ref()
            .map_or_else(|failure| failure.code, Response::status),
    );
    outcome
}

async fn relay(
    broker: &Arc<Broker>,
    remote: &Remote,
    pass: Pass,
    mut head: Parts,
    body: Incoming,
) -> Result<Response<Body>, Failure> {
    check_request(&head)?;
    let protocol = remove_hop_headers(&mut head.headers);
    pass.subject().put(&mut head.headers)?;
    // The member's audit log takes its source addresses from these.
    head.headers.remove("x-real-ip");
    head.headers.insert(
        "x-forwarded-for",
        header_value(remote.address.to_canonical().to_string())?,
    );
    head.version = Version::HTTP_2;
    let (body, upgrade) = match protocol.zip(head.extensions.remove::<OnUpgrade>()) {
        None => (Body::new(body), None),
        Some(_) if !body.is_end_stream() => {
            return Err(Failure::bad_request(
                "a request to upgrade may have no body",
            ));
        }
        Some((protocol, connection)) => {
            head.headers.insert(UPGRADE, protocol);
            let (splice, body) = Splice::with_body();
            (body, Some((splice, connection)))
        }
    };

    let host = pass.cluster.host();
    let tunnel = match broker.route(&host) {
        Route::Here(session) => connection_to_agent(broker, session)?,
        Route::There(peer) => {
            head.headers
                .insert(CLUSTER, header_value(host.to_string())?);
            broker.tunnels.connections.to(broker, Far::Peer(peer))
        }
        Route::Offline => return Err(super::offline(&pass.cluster)),
    };
    let open = Open::new(broker, tunnel);
    let response = tokio::select! {
        biased;
        response = open.connection.send(Request::from_parts(head, body)) => response?,
        failure = pass.lapsed(broker) => return Err(failure),
    };

    let (mut head, body) = response.into_parts();
    let destination = Destination {
        workspace: pass.cluster.workspace.clone(),
        cluster: pass.cluster.name.clone(),
    };
    confine(&mut head, &destination.path())?;
    let broker = broker.clone();
    let lapsed = async move { drop(pass.lapsed(&broker).await) };
    let Some((protocol, (splice, connection))) = head.headers.remove(UPGRADE).zip(upgrade) else {
        return Ok(Response::from_parts(
            head,
            holding(Body::new(Severable::new(body, lapsed)), open),
        ));
    };
    tokio::spawn(async move {
        let _open = open;
        let splicing = async {
            if let Ok(connection) = connection.await {
                splice.run(connection, body).await;
            }
        };
        tokio::select! { () = splicing => {}, () = lapsed => {} }
    });
    head.status = StatusCode::SWITCHING_PROTOCOLS;
    head.headers.extend([
        (CONNECTION, HeaderValue::from_static("Upgrade")),
        (header::UPGRADE, protocol),
    ]);
    Ok(Response::from_parts(head, Body::empty()))
}

fn header_value(text: String) -> Result<HeaderValue, Failure> {
    text.try_into().map_err(|_| {
        Failure::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "a header cannot be written",
        )
    })
}
