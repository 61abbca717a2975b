//! The routes: the page's files for anyone on loopback, and its calls for the holder of the key.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::{FromRequest, Request, State},
    http::{Method, Uri, header::CONTENT_TYPE},
    middleware::{Next, from_fn, from_fn_with_state, map_response},
    response::{IntoResponse, Response},
    routing::any,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    actions::{self, Action},
    assets,
    backend::Backend,
    changes::{self, RevisionRange},
    grid::{self, GridQuery},
    guard::{self, Guard},
    holds::{self, HoldAction},
    listing::ListQuery,
    overview,
    pages::{self, AssignmentQuery, ChecksQuery, SourceQuery, WorkAndCluster},
    response::Rejection,
};
use crate::error::{Error, Result};

const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_FREEZES_LISTED: usize = 300;

type Shared = State<Arc<Backend>>;
type Reply = Result<Json<Value>>;

/// The calls here are all that the page can do with the credential.
///
/// A layer covers the routes above it, and the last layer sees a request first. The routes take
/// `any` method because `require_post` checks it for all of them.
pub(super) fn router(backend: Arc<Backend>, guard: Guard) -> Router {
    Router::new()
        .route("/api/overview", any(overview))
        .route("/api/clusters", any(clusters))
        .route("/api/works", any(works))
        .route("/api/sources", any(sources))
        .route("/api/source", any(source))
        .route("/api/grid", any(grid))
        .route("/api/cluster", any(cluster))
        .route("/api/work", any(work))
        .route("/api/assignments", any(assignments))
        .route("/api/assignment", any(assignment))
        .route("/api/checks", any(checks))
        .route("/api/freezes", any(freezes))
        .route("/api/unchosen", any(unchosen))
        .route("/api/shares", any(shares))
        .route("/api/revisions", any(revisions))
        .route("/api/changes", any(changes))
        .route("/api/events", any(events))
        .route("/api/act", any(act))
        .route("/api/hold", any(hold))
        .route("/api/", any(unknown_call))
        .route("/api/{*call}", any(unknown_call))
        .route_layer(from_fn_with_state(backend.clone(), require_credential))
        // It is how the page learns that the credential was refused.
        .route("/api/pulse", any(pulse))
        .route_layer(from_fn(limit_body))
        .route_layer(from_fn(require_post))
        .route_layer(from_fn_with_state(Arc::new(guard), guard::require_key))
        .fallback(file)
        .layer(from_fn(guard::require_own_site))
        .layer(map_response(guard::add_security_headers))
        .with_state(backend)
}

async fn require_post(request: Request, next: Next) -> Result<Response, Rejection> {
    if request.method() != Method::POST {
        return Err(Rejection::WrongMethod);
    }
    Ok(next.run(request).await)
}

/// Unlike `DefaultBodyLimit`, it holds also for a call that does not read its body.
async fn limit_body(request: Request, next: Next) -> Result<Response, Rejection> {
    let (head, body) = request.into_parts();
    let bytes = to_bytes(body, MAX_BODY_BYTES)
        .await
        .map_err(|_| Rejection::UnreadableBody)?;
    Ok(next.run(Request::from_parts(head, Body::from(bytes))).await)
}

async fn require_credential(
    State(backend): Shared,
    request: Request,
    next: Next,
) -> Result<Response> {
    backend.cache.check_not_refused()?;
    Ok(next.run(request).await)
}

/// A call's JSON body. Unlike `Json`, it needs no content type, and fails as the calls do.
struct Params<T>(T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Params<T> {
    type Rejection = Response;

    async fn from_request(request: Request, _: &S) -> Result<Self, Response> {
        let Ok(body) = to_bytes(request.into_body(), MAX_BODY_BYTES).await else {
            return Err(Rejection::UnreadableBody.into_response());
        };
        serde_json::from_slice(&body).map(Self).map_err(|error| {
            Error::Usage(format!("the request is malformed: {error}")).into_response()
        })
    }
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

async fn file(method: Method, uri: Uri) -> Result<impl IntoResponse, Rejection> {
    if method != Method::GET {
        return Err(Rejection::WrongMethod);
    }
    let (content_type, content) = assets::find(uri.path()).ok_or(Rejection::NoSuchFile)?;
    Ok(([(CONTENT_TYPE, content_type)], content))
}

async fn unknown_call() -> Error {
    Error::Usage("there is no such call".into())
}

async fn pulse(State(backend): Shared) -> Reply {
    overview::pulse(&backend).map(Json)
}

async fn overview(State(backend): Shared) -> Reply {
    overview::overview(&backend).await.map(Json)
}

async fn clusters(State(backend): Shared, Params(query): Params<ListQuery>) -> Reply {
    pages::clusters(&backend, &query).map(Json)
}

async fn works(State(backend): Shared, Params(query): Params<ListQuery>) -> Reply {
    pages::works(&backend, &query).map(Json)
}

async fn sources(State(backend): Shared, Params(query): Params<ListQuery>) -> Reply {
    pages::sources(&backend, &query).map(Json)
}

async fn source(State(backend): Shared, Params(query): Params<SourceQuery>) -> Reply {
    pages::source(&backend, &query).map(Json)
}

async fn grid(State(backend): Shared, Params(query): Params<GridQuery>) -> Reply {
    grid::grid(&backend, &query).await.map(Json)
}

async fn cluster(State(backend): Shared, Params(named): Params<Named>) -> Reply {
    pages::cluster(&backend, &named.name).await.map(Json)
}

async fn work(State(backend): Shared, Params(named): Params<Named>) -> Reply {
    pages::work(&backend, &named.name).map(Json)
}

async fn assignments(State(backend): Shared, Params(query): Params<AssignmentQuery>) -> Reply {
    pages::assignment_rows(&backend, &query).await.map(Json)
}

async fn assignment(State(backend): Shared, Params(names): Params<WorkAndCluster>) -> Reply {
    pages::assignment(&backend, names).await.map(Json)
}

async fn checks(State(backend): Shared, Params(query): Params<ChecksQuery>) -> Reply {
    pages::checks(&backend, &query).await.map(Json)
}

async fn freezes(State(backend): Shared) -> Reply {
    overview::freezes(&backend.cache.lock().freezes, MAX_FREEZES_LISTED).map(Json)
}

async fn unchosen(State(backend): Shared, Params(named): Params<Named>) -> Reply {
    pages::unchosen(&backend, &named.name).await.map(Json)
}

async fn shares(State(backend): Shared, Params(named): Params<Named>) -> Reply {
    pages::shares(&backend, &named.name).await.map(Json)
}

async fn revisions(State(backend): Shared, Params(named): Params<Named>) -> Reply {
    pages::revisions(&backend, &named.name).await.map(Json)
}

async fn changes(State(backend): Shared, Params(range): Params<RevisionRange>) -> Reply {
    changes::changes(&backend.client, range).await.map(Json)
}

async fn events(State(backend): Shared, Params(names): Params<WorkAndCluster>) -> Reply {
    pages::events(&backend, names).await.map(Json)
}

async fn act(State(backend): Shared, Params(action): Params<Action>) -> Reply {
    actions::act(&backend, action).await?;
    Ok(Json(json!({})))
}

async fn hold(State(backend): Shared, Params(action): Params<HoldAction>) -> Reply {
    let warnings = holds::act(&backend.client, action).await?;
    backend.cache.poll_now();
    Ok(Json(json!({"warnings": warnings})))
}
