//! HTTP: the page's files for anyone on loopback, and its data for the holder of the key.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tonic::Code;
use towline_common::runtime::refusal::Refusal;

use super::{
    Backend, assets,
    guard::{self, Guard},
};
use crate::error::{Error, Result};

const MAX_CONNECTIONS: usize = 256;
const MAX_BODY: usize = 64 << 10;
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

type Reply = Response<Full<Bytes>>;

pub(super) async fn serve(listener: TcpListener, guard: &Guard, backend: &Backend) -> Infallible {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(_) = connections.next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((socket, _)) => {
                    // Without it the page is only slower.
                    let _ = socket.set_nodelay(true);
                    let service = service_fn(move |request| async move {
                        Ok::<_, Infallible>(answer(request, guard, backend).await)
                    });
                    // The timer lets hyper close connections that stay idle.
                    let mut http = http1::Builder::new();
                    connections.push(http.timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service));
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn answer(request: Request<Incoming>, guard: &Guard, backend: &Backend) -> Reply {
    let (head, body) = request.into_parts();
    if !guard::is_own_site(&head.headers) {
        return refuse(
            StatusCode::FORBIDDEN,
            "the dashboard answers only its own page, at localhost",
        );
    }
    match (&head.method, head.uri.path().strip_prefix("/api/")) {
        (&Method::GET, None) => match assets::find(head.uri.path()) {
            Some((content_type, content)) => reply(StatusCode::OK, content_type, content.into()),
            None => refuse(StatusCode::NOT_FOUND, "there is no such file"),
        },
        (_, Some(_)) if !guard.has_key(&head.headers) => refuse(
            StatusCode::UNAUTHORIZED,
            "open the address that `towline dashboard` printed",
        ),
        (&Method::POST, Some(call)) => match Limited::new(body, MAX_BODY).collect().await {
            Ok(body) => match dispatch(backend, call, &body.to_bytes()).await {
                Ok(value) => json_reply(StatusCode::OK, &value),
                Err(error) => failure(&error),
            },
            Err(_) => refuse(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the request is cut short, or over 64 KiB",
            ),
        },
        _ => refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "files take GET, and calls take POST",
        ),
    }
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// These are all that the page can do with the credential.
async fn dispatch(backend: &Backend, call: &str, body: &[u8]) -> Result<Value> {
    if call == "pulse" {
        return Ok(backend.pulse());
    }
    backend.check_not_refused()?;
    let name = || read(body).map(|Named { name }| name);
    match call {
        "overview" => backend.overview().await,
        "clusters" => backend.clusters(&read(body)?),
        "works" => backend.works(&read(body)?),
        "grid" => backend.grid(&read(body)?).await,
        "cluster" => backend.cluster(&name()?).await,
        "work" => backend.work(&name()?),
        "assignments" => backend.assignment_rows(&read(body)?).await,
        "assignment" => backend.assignment(read(body)?).await,
        "unchosen" => backend.unchosen(&name()?).await,
        "revisions" => backend.revisions(&name()?).await,
        "changes" => backend.changes(&read(body)?).await,
        "events" => backend.events(read(body)?).await,
        "act" => backend.act(read(body)?).await.map(|()| json!({})),
        _ => Err(Error::Usage("there is no such call".into())),
    }
}

fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body)
        .map_err(|error| Error::Usage(format!("the request is malformed: {error}")))
}

fn failure(error: &Error) -> Reply {
    let status = match error {
        Error::Usage(_) => StatusCode::BAD_REQUEST,
        _ if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
        _ if error.is(Code::NotFound) => StatusCode::NOT_FOUND,
        _ if error.is(Code::PermissionDenied) || error.is(Code::Unauthenticated) => {
            StatusCode::FORBIDDEN
        }
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    };
    let is_brake = matches!(error, Error::Broker(status) if Refusal::of(status) == Some(Refusal::NeedsConfirmation));
    json_reply(
        status,
        &json!({"error": error.to_string(), "needsConfirmation": is_brake}),
    )
}

fn refuse(status: StatusCode, why: &str) -> Reply {
    json_reply(status, &json!({"error": why}))
}

fn json_reply(status: StatusCode, value: &Value) -> Reply {
    reply(status, "application/json", value.to_string().into())
}

fn reply(status: StatusCode, content_type: &'static str, body: Bytes) -> Reply {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
