//! Why a resource cannot be reconciled just now. No problem deletes anything.

use tonic::{Code, Status};
use towline_common::{
    model::{Invalid, manifest::ToYamlError, proto_json::DocumentError, text::causes},
    runtime::{
        net::DialError,
        refusal::{self, Refusal},
    },
    string_enum,
};

pub(super) type Result<T, E = Problem> = std::result::Result<T, E>;

string_enum! {
    /// The reason of a condition.
    pub(super) enum Reason {
        Invalid,
        NeedsConfirmation,
        NameTaken,
        NotBound,
        /// The namespace is now bound somewhere else than where the resource was written.
        BindingChanged,
        NoRoom,
        HubMissing,
        HubUnavailable,
        BadCredential,
        BrokerUnreachable,
        BrokerRefused,
        KubernetesFailed,
        /// A lost race, or a connection that is still being made. It is retried, and not reported.
        Unsettled,
    }
}

impl Reason {
    /// Whether the operator is merely unable to tell how things stand.
    pub(super) fn is_state_unknown(self) -> bool {
        matches!(self, Self::HubUnavailable | Self::BrokerUnreachable)
    }

    /// Whether it may pass with no event that says so.
    pub(super) fn is_transient(self) -> bool {
        use Reason::{
            BadCredential, BrokerRefused, BrokerUnreachable, KubernetesFailed, Unsettled,
        };
        matches!(
            self,
            BadCredential | BrokerRefused | BrokerUnreachable | KubernetesFailed | Unsettled
        )
    }

    pub(super) fn because(self, message: impl Into<String>) -> Problem {
        Problem {
            reason: self,
            message: message.into(),
        }
    }
}

/// What stopped a reconcile, as the resource's conditions will show it.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(super) struct Problem {
    pub(super) reason: Reason,
    pub(super) message: String,
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Reason::Invalid.because(invalid.to_string())
    }
}

impl From<DocumentError> for Problem {
    fn from(error: DocumentError) -> Self {
        Reason::Invalid.because(error.to_string())
    }
}

impl From<ToYamlError> for Problem {
    fn from(error: ToYamlError) -> Self {
        Reason::Invalid.because(error.to_string())
    }
}

impl From<DialError> for Problem {
    fn from(error: DialError) -> Self {
        let reason = if error.is_untrusted() {
            Reason::BadCredential
        } else {
            Reason::BrokerUnreachable
        };
        reason.because(error.to_string())
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        let reason = match status.code() {
            _ if std::error::Error::source(&status).is_some() => Reason::BrokerUnreachable,
            _ if Refusal::of(&status) == Some(Refusal::NeedsConfirmation) => {
                Reason::NeedsConfirmation
            }
            Code::Unavailable | Code::Unknown | Code::Cancelled | Code::DeadlineExceeded => {
                Reason::BrokerUnreachable
            }
            Code::Unauthenticated | Code::PermissionDenied => Reason::BadCredential,
            Code::InvalidArgument => Reason::Invalid,
            Code::Aborted => Reason::Unsettled,
            _ => Reason::BrokerRefused,
        };
        reason.because(refusal::explain(&status))
    }
}

impl From<kube::Error> for Problem {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.is_conflict() => {
                Reason::Unsettled.because(status.message)
            }
            kube::Error::Api(status) => Reason::KubernetesFailed.because(status.message),
            // The decoder's own words may quote a Secret.
            kube::Error::SerdeError(_) => {
                Reason::KubernetesFailed.because("the API server's answer cannot be read")
            }
            other => Reason::KubernetesFailed.because(causes(&other)),
        }
    }
}
