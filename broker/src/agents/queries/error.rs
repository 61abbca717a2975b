//! Why a query has no usable answer. The messages follow the name of a cluster.

use std::time::Duration;

use prost::DecodeError;
use tokio::task::JoinError;
use towline_common::model::{bundle::BundleError, states::DiffProblem};

use crate::agents::{peers::PeerError, stream_error::StreamError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum QueryError {
    #[error("its agent is not connected")]
    Offline,
    #[error("its agent cannot be asked: it is too old, or runs without the execution controller")]
    Unsupported,
    #[error("its agent did not come for the question within {} s", .0.as_secs())]
    NotClaimed(Duration),
    #[error("its agent did not answer within {} s", .0.as_secs())]
    NotAnswered(Duration),
    #[error("its agent hung up before it had answered")]
    HungUp,
    #[error("its agent lost the link before it had answered")]
    SessionEnded,
    /// In the agent's own words.
    #[error("{0}")]
    Declined(String),
    #[error("its agent's answer is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("its agent's answer holds more than any Work calls for")]
    TooLarge,
    #[error("its agent's answer cannot be used: {0}")]
    Unusable(#[from] AgentCopyError),
    #[error(transparent)]
    Stream(#[from] StreamError),
    #[error(transparent)]
    Peer(#[from] PeerError),
    #[error(transparent)]
    Task(#[from] JoinError),
}

impl QueryError {
    /// The one word for it in a response.
    pub(crate) fn problem(&self) -> DiffProblem {
        match self {
            Self::Offline => DiffProblem::Offline,
            Self::Unsupported => DiffProblem::Unsupported,
            _ => DiffProblem::Unanswered,
        }
    }
}

/// What is wrong with the copy of a Work that an agent has sent.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AgentCopyError {
    #[error(transparent)]
    Directive(#[from] DecodeError),
    #[error("it is of another Work")]
    OtherWork,
    #[error(transparent)]
    Bundle(#[from] BundleError),
}

/// Why an agent that comes for a question gets none.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ClaimError {
    #[error("this cluster has no errand with that ticket")]
    UnknownTicket,
    #[error("the errand was called off")]
    Cancelled,
}
