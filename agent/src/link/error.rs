//! Why a connection to the broker failed or ended, and what kind of retry that calls for.

use tonic::{Code, Status};
use towline_common::{
    kubernetes::install::IDENTITY_SECRET,
    runtime::{
        net::{HEARTBEAT_TIMEOUT, TrustError},
        refusal::{Refusal, explain},
    },
};

use crate::{member::ApiError, metrics::ReconnectReason};

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error("{0}")]
    Unreachable(String),
    #[error("nothing was heard from the broker for {} s", HEARTBEAT_TIMEOUT.as_secs())]
    Silence,
    #[error("the broker ended the stream")]
    Ended,
    #[error("{0}")]
    Untrusted(String),
    #[error("{}", describe(.0))]
    Broker(#[from] Status),
    #[error("cannot save the agent's identity: {0}")]
    Member(#[from] ApiError),
    #[error("{0}")]
    Local(String),
}

pub(super) fn is_refusal(status: &Status) -> bool {
    use Code::{Aborted, AlreadyExists, InvalidArgument, PermissionDenied, Unauthenticated};
    matches!(
        status.code(),
        Unauthenticated | PermissionDenied | AlreadyExists | InvalidArgument | Aborted
    )
}

fn describe(status: &Status) -> String {
    let why = explain(status);
    match Refusal::of(status) {
        Some(Refusal::IdentityRefused) => {
            format!(
                "the broker refused the agent: {why}; workloads stay, and a new join token lets it in again"
            )
        }
        _ if is_refusal(status) => format!("the broker refused the agent: {why}"),
        _ => why,
    }
}

pub(super) fn unusable(error: TrustError) -> LinkError {
    let advice = "give the agent a new token from `towline token create`";
    LinkError::Local(format!(
        "the identity in the Secret {IDENTITY_SECRET} is not usable: {error}; {advice}"
    ))
}

impl LinkError {
    pub(super) fn is(&self, refusal: Refusal) -> bool {
        matches!(self, Self::Broker(status) if Refusal::of(status) == Some(refusal))
    }

    pub(super) fn reason(&self) -> ReconnectReason {
        match self {
            Self::Unreachable(_) => ReconnectReason::Unreachable,
            Self::Silence => ReconnectReason::Silence,
            Self::Untrusted(_) => ReconnectReason::Untrusted,
            _ if self.is(Refusal::Superseded) => ReconnectReason::Superseded,
            Self::Broker(status) if is_refusal(status) => ReconnectReason::Refused,
            Self::Broker(_) | Self::Ended => ReconnectReason::Cut,
            Self::Member(_) | Self::Local(_) => ReconnectReason::Local,
        }
    }
}

pub(super) async fn with_timeout<T>(
    step: impl Future<Output = Result<T, Status>>,
) -> Result<T, LinkError> {
    Ok(tokio::time::timeout(HEARTBEAT_TIMEOUT, step)
        .await
        .map_err(|_| LinkError::Silence)??)
}
