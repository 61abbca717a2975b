//! The span of a command, from which the broker's and the agents' spans descend.

use towline_common::runtime::{trace_context, traces::Traces};
use tracing::{Span, field::Empty};

use crate::terminal;

/// Starts the export, if the environment asks for it.
pub(crate) fn start() -> Option<Traces> {
    match Traces::from_env() {
        Ok(traces) => {
            let traces = traces?;
            traces.install_without_log();
            Some(traces)
        }
        Err(error) => {
            terminal::note(&format!("warning: cannot export traces: {error}"));
            None
        }
    }
}

/// The arguments are left out, as they may hold a token or a secret.
pub(crate) fn command_span(command: &str) -> Span {
    let span = tracing::debug_span!(
        "command",
        otel.name = format!("towline {command}"),
        otel.status_code = Empty,
    );
    if let Ok(pipeline) = std::env::var("TRACEPARENT") {
        trace_context::continue_trace(&span, &pipeline);
    }
    span
}

pub(crate) fn finish(traces: Traces) {
    if let Err(error) = traces.flush() {
        terminal::note(&format!("warning: cannot export traces: {error}"));
    }
}
