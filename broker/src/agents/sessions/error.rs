//! Why a session ends, or cannot be had.

use towline_common::model::names::Name;

use crate::{agents::stream_error::StreamError, fleet::model::error::DecisionError};

/// What the agent is told when its session ends.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EndReason {
    #[error("the broker is stopping")]
    Stopping,
    #[error("the broker has read its store again")]
    StoreReloaded,
    #[error("the broker's lease on the store had lapsed")]
    LeaseLapsed,
    /// Its identity no longer holds, or a newer session has opened.
    #[error(transparent)]
    Fenced(DecisionError),
    /// One of its streams has ended, which ends the others.
    #[error(transparent)]
    Stream(StreamError),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SessionError {
    #[error("cluster {cluster:?} is over the limit of {per_second} new sessions a second")]
    RateLimited { cluster: Name, per_second: f64 },
    #[error(
        "the broker has {0} sessions, as many as its limit on open files allows; raise that limit, or add a broker"
    )]
    Full(usize),
    #[error("this cluster has no open session with that number")]
    NotOpen,
    #[error("this session is over the limit of one ReportStatus stream")]
    AlreadyReporting,
    #[error(
        "the store cannot record that some agents have gone, so its status is stale; the broker's log says why"
    )]
    StaleStatus,
}
