//! Why a command did not succeed.

use tonic::{Code, Status};
use towline_common::{
    model::Invalid,
    runtime::{config::ConfigError, refusal},
};

use crate::qualified_name::WrongKind;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
    /// `diff` has printed them, and only the exit status is left to give.
    #[error("there are differences")]
    Differences,
    #[error("{0}")]
    Unreachable(String),
    #[error("{}", refusal::explain(.0))]
    Broker(Status),
    #[error(transparent)]
    WrongKind(#[from] WrongKind),
    #[error(transparent)]
    Input(#[from] Invalid),
    #[error(transparent)]
    Config(#[from] ConfigError),
}

impl Error {
    pub(crate) fn failed(problem: impl ToString) -> Self {
        Self::Failed(problem.to_string())
    }

    pub(crate) fn is(&self, code: Code) -> bool {
        matches!(self, Self::Broker(status) if status.code() == code)
    }

    /// Whether a new connection may cure it.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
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
