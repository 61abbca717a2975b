//! What the broker's and the agent's ends of the tunnel share. `tunnel.proto` describes what
//! travels between them.

mod failure;
mod pipe;
mod request;
mod route;
mod splice;

use std::convert::Infallible;

pub use failure::Failure;
use http::{Request, Response};
use hyper::{body::Incoming, client, server, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
pub use pipe::Pipe;
pub use request::{CLUSTER, Subject, UPGRADE, check_request, remove_hop_headers};
pub use route::Destination;
pub use splice::Splice;
use tonic::body::Body;

/// What one request may have in flight, and so the most that a reader who has stopped leaves
/// waiting.
const REQUEST_WINDOW: u32 = 512 << 10;
/// The largest that HTTP/2 allows, so that stopped readers cannot use it up between them.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
const MAX_FRAME: u32 = 64 << 10;
const SEND_BUFFER: usize = 128 << 10;
/// More than the broker's port lets in, so that no request can break the connection that all share.
const MAX_HEADERS: u32 = 256 << 10;
/// Callers cancel by the thousand, which HTTP/2's defaults take for an attack.
const MAX_RESETS: usize = 8192;

pub type Sender = client::conn::http2::SendRequest<Body>;

/// Starts the asking end. The future drives it, and ends when the pipe does.
pub async fn connect(
    pipe: Pipe,
) -> hyper::Result<(Sender, impl Future<Output = hyper::Result<()>> + Send)> {
    client::conn::http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(REQUEST_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_send_buf_size(SEND_BUFFER)
        .max_header_list_size(MAX_HEADERS)
        .max_concurrent_reset_streams(MAX_RESETS)
        .max_local_error_reset_streams(None)
        .handshake(TokioIo::new(pipe))
        .await
}

/// Runs the answering end until the pipe ends. A cancelled request's future is dropped.
pub async fn serve<F>(pipe: Pipe, answer: impl Fn(Request<Incoming>) -> F) -> hyper::Result<()>
where
    F: Future<Output = Result<Response<Body>, Failure>> + Send + 'static,
{
    let service = service_fn(move |request| {
        let answering = answer(request);
        async move { Ok::<_, Infallible>(answering.await.unwrap_or_else(Failure::into_response)) }
    });
    server::conn::http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(REQUEST_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_send_buf_size(SEND_BUFFER)
        .max_header_list_size(MAX_HEADERS)
        // The agent counts requests by caller, and refuses where this limit would make everybody
        // queue.
        .max_concurrent_streams(None)
        .max_pending_accept_reset_streams(MAX_RESETS)
        .max_local_error_reset_streams(None)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(pipe), service)
        .await
}

/// Keeps `held` for as long as the body lives.
pub fn holding(body: Body, held: impl Send + 'static) -> Body {
    Body::new(http_body_util::BodyExt::map_err(body, move |error| {
        let _held = &held;
        error
    }))
}
