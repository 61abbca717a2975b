//! Why a connection to the broker failed or ended, and what kind of retry that calls for.

use std::{io, path::PathBuf};

use tonic::{Code, Status};
use towline_common::{
    kubernetes::install::IDENTITY_SECRET,
    model::token::TokenError,
    runtime::{
        net::{DialError, HEARTBEAT_TIMEOUT, TlsSetupError},
        refusal::{Refusal, explain},
    },
};

use crate::{member::ApiError, metrics::ReconnectReason};

/// Why the flags give no join token.
#[derive(Debug, thiserror::Error)]
pub enum JoinTokenError {
    #[error("this cluster has not joined a broker; give --join-token, from `towline token create`")]
    Missing,
    #[error("--join-token: {0}")]
    InvalidFlag(TokenError),
    #[error("the join token file {}: {error}", .path.display())]
    UnreadableFile { path: PathBuf, error: io::Error },
    #[error("the join token file {}: {error}", .path.display())]
    InvalidFile { path: PathBuf, error: TokenError },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("nothing was heard from the broker for {} s", HEARTBEAT_TIMEOUT.as_secs())]
    Silence,
    #[error("the broker ended the stream")]
    Ended,
    #[error("{}", describe(.0))]
    Broker(#[from] Status),
    /// The identity failed, and so did joining again.
    #[error("{with_identity}; with the new join token: {with_token}")]
    Rejoin {
        with_identity: Box<Self>,
        with_token: Box<Self>,
    },
    #[error("cannot save the agent's identity: {0}")]
    SaveIdentity(#[from] ApiError),
    #[error(transparent)]
    JoinToken(JoinTokenError),
    #[error("cannot prepare a certificate request: {0}")]
    SigningRequest(#[from] rcgen::Error),
    /// TLS cannot be set up for the CA that the join token pins.
    #[error("cannot prepare a certificate request: {0}")]
    PinnedCa(TlsSetupError),
    #[error(
        "the identity in the Secret {IDENTITY_SECRET} is not usable: {0}; \
         give the agent a new token from `towline token create`"
    )]
    UnusableIdentity(TlsSetupError),
}

/// The broker said no, as opposed to failing.
fn is_refusal(status: &Status) -> bool {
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

impl LinkError {
    pub(super) fn is(&self, refusal: Refusal) -> bool {
        matches!(self, Self::Broker(status) if Refusal::of(status) == Some(refusal))
    }

    /// The broker was reached, but is full, is stopping, or has lost its store. Another may serve.
    pub(super) fn is_unavailable(&self) -> bool {
        matches!(self, Self::Broker(status) if status.code() == Code::Unavailable)
    }

    /// Some address answered with a certificate that the agent does not trust.
    pub(super) fn met_untrusted(&self) -> bool {
        matches!(self, Self::Dial(error) if error.met_untrusted())
    }

    pub(super) fn reason(&self) -> ReconnectReason {
        match self {
            Self::Dial(_) if self.met_untrusted() => ReconnectReason::Untrusted,
            Self::Dial(_) => ReconnectReason::Unreachable,
            Self::Silence => ReconnectReason::Silence,
            Self::Rejoin { .. } => ReconnectReason::Untrusted,
            Self::Broker(_) if self.is(Refusal::Superseded) => ReconnectReason::Superseded,
            Self::Broker(status) if is_refusal(status) => ReconnectReason::Refused,
            Self::Broker(_) | Self::Ended => ReconnectReason::Cut,
            Self::SaveIdentity(_)
            | Self::JoinToken(_)
            | Self::SigningRequest(_)
            | Self::PinnedCa(_)
            | Self::UnusableIdentity(_) => ReconnectReason::Local,
        }
    }

    /// Whether it is likely to last until a person acts.
    pub(super) fn needs_a_person(&self) -> bool {
        match self {
            Self::Broker(status) => is_refusal(status),
            Self::Rejoin { .. } => true,
            _ => self.met_untrusted(),
        }
    }
}

pub(super) async fn with_timeout<T>(
    step: impl Future<Output = Result<T, Status>>,
) -> Result<T, LinkError> {
    match tokio::time::timeout(HEARTBEAT_TIMEOUT, step).await {
        Ok(answer) => Ok(answer?),
        Err(_elapsed) => Err(LinkError::Silence),
    }
}
