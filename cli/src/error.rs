//! Why a command did not succeed.

use tonic::{Code, Status};
use towline_common::{
    kubernetes::OpenError,
    model::{Invalid, manifest::ToYamlError, names::NameError, proto_json::DocumentError},
    runtime::{
        config::ConfigError,
        net::{DialError, TlsSetupError},
        refusal,
    },
};

use crate::qualified_name::WrongKind;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// What a command tells the user when it fails. Other modules have errors of their own, which
/// become one of these where the command can say what it was doing.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The command line is wrong, and the exit status is 2.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
    /// Only some of the clusters have answered, and the exit status is 3.
    #[error("{0}")]
    Partial(String),
    /// With the signal's number, which the exit status gives as a shell would.
    #[error("stopped by signal {0}")]
    Signalled(u8),
    /// `diff` has printed them, and only the exit status is left to give.
    #[error("there are differences")]
    Differences,
    #[error(transparent)]
    Unreachable(DialError),
    /// The broker answered, but its certificate is not trusted. Trying again will not help.
    #[error(transparent)]
    Untrusted(DialError),
    #[error("the broker ended the watch")]
    WatchEnded,
    #[error("{}", refusal::explain(.0))]
    Broker(Status),
    #[error(transparent)]
    WrongKind(#[from] WrongKind),
    #[error(transparent)]
    Input(#[from] Invalid),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Trust(#[from] TlsSetupError),
    #[error(transparent)]
    Kubeconfig(#[from] OpenError),
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error(transparent)]
    Protobuf(#[from] prost::DecodeError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Yaml(#[from] ToYamlError),
}

impl Error {
    pub(crate) fn failed(problem: impl ToString) -> Self {
        Self::Failed(problem.to_string())
    }

    pub(crate) fn usage(problem: impl ToString) -> Self {
        Self::Usage(problem.to_string())
    }

    /// Whether the broker answered with this code.
    pub(crate) fn is(&self, code: Code) -> bool {
        matches!(self, Self::Broker(status) if status.code() == code)
    }

    /// Whether a new connection may cure it.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::WatchEnded => true,
            Self::Broker(status) => {
                matches!(
                    status.code(),
                    Code::Unavailable | Code::Unknown | Code::Cancelled | Code::DeadlineExceeded
                ) || std::error::Error::source(status).is_some()
            }
            _ => false,
        }
    }
}
