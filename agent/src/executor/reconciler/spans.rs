//! The spans of a pass and of its requests.

use towline_common::runtime::trace_context;
use tracing::{Span, field::Empty};

use super::{Reconciler, queue::Request};

impl Reconciler {
    /// `traceparent` is the directive's, or empty once that has been carried out.
    pub(super) fn pass_span(&self, traceparent: &str) -> Span {
        let directive = &self.desired.directive;
        let span = tracing::debug_span!(
            parent: None,
            "reconcile",
            workspace = directive.workspace,
            work = directive.name,
            cluster = self.work.executor.context.membership.cluster,
            revision = i64::from(directive.revision),
        );
        trace_context::continue_trace(&span, traceparent);
        span
    }

    pub(super) fn request_span(&self, request: &Request) -> Span {
        let directive = &self.desired.directive;
        tracing::debug_span!(
            parent: &self.span,
            "request",
            otel.name = match request {
                Request::Apply(request) if request.action.writes() => "write",
                Request::Apply(_) => "read",
                Request::Remove(_) => "remove",
            },
            otel.kind = "client",
            otel.status_code = Empty,
            workspace = directive.workspace,
            work = directive.name,
            cluster = self.work.executor.context.membership.cluster,
            revision = i64::from(directive.revision),
            object = %request.id(),
        )
    }
}
