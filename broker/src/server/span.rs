//! The span of a gRPC request. It ends with the response's headers, so a stream outlives it.

use http::{Request, Response};
use towline_common::runtime::trace_context::{self, TRACEPARENT};
use tracing::{Span, field::Empty};

/// The empty fields are filled in as the request's names are checked, and by its commit.
pub(super) fn start<B>(request: &Request<B>) -> Span {
    let span = tracing::debug_span!(
        parent: None,
        "request",
        otel.name = request.uri().path().trim_start_matches('/'),
        otel.kind = "server",
        otel.status_code = Empty,
        rpc.system = "grpc",
        rpc.grpc.status_code = Empty,
        workspace = Empty,
        work = Empty,
        cluster = Empty,
        revision = Empty,
    );
    if !span.is_disabled()
        && let Some(header) = request.headers().get(TRACEPARENT)
        && let Ok(traceparent) = header.to_str()
    {
        trace_context::continue_trace(&span, traceparent);
    }
    span
}

/// A refusal has its status in the headers. Its message is left out, as it may quote a manifest.
pub(super) fn record_refusal<B>(span: &Span, response: &Response<B>) {
    if !span.is_disabled()
        && let Some(status) = tonic::Status::from_header_map(response.headers())
    {
        span.record("rpc.grpc.status_code", status.code() as i64);
        trace_context::mark_failed(span);
    }
}
