//! The gRPC code of each error of the layers below. The message is the error's own.

use std::fmt::Display;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};
use towline_common::runtime::refusal::Refusal;

use super::error::ApiError;
use crate::{
    agents::{
        exports::ExportError,
        peers::PeerError,
        queries::{ClaimError, QueryError},
        sessions::{EndReason, SessionError},
        stream_error::StreamError,
    },
    auth::AuthError,
    diff::TooManyChanges,
    fleet::model::error::{DecisionError, IdentityError},
    scheduler::ScheduleError,
    state::StateError,
    store::bundles::ReadError,
};

pub(super) fn internal(error: impl Display) -> Status {
    Status::internal(error.to_string())
}

pub(super) fn unavailable(error: impl Display) -> Status {
    Status::unavailable(error.to_string())
}

pub(super) fn unknown_tunnel_ticket() -> Status {
    Status::not_found("nobody waits for a tunnel with this ticket")
}

impl From<ApiError> for Status {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Invalid(invalid) => invalid.into(),
            ApiError::NotFound {
                kind,
                name,
                message,
            } => {
                let details = ErrorDetails::with_resource_info(kind, name, "", "");
                Self::with_error_details(Code::NotFound, message, details)
            }
            ApiError::AlreadyExists(message) => Self::already_exists(message),
            ApiError::Conflict(message) => Self::aborted(message),
            ApiError::Precondition(message) => Self::failed_precondition(message),
            ApiError::Denied(message) => Self::permission_denied(message),
            ApiError::Unauthenticated(message) => Self::unauthenticated(message),
            ApiError::Unavailable(message) => Self::unavailable(message),
            ApiError::Refused(refusal, message) => refusal.status(message),
        }
    }
}

impl From<DecisionError> for Status {
    fn from(error: DecisionError) -> Self {
        ApiError::from(error).into()
    }
}

impl From<IdentityError> for Status {
    fn from(error: IdentityError) -> Self {
        DecisionError::from(error).into()
    }
}

impl From<ScheduleError> for Status {
    fn from(error: ScheduleError) -> Self {
        match error {
            ScheduleError::State(error) => error.into(),
            ScheduleError::Content(_) => Self::unavailable(error.to_string()),
            ScheduleError::Stale => Self::aborted(error.to_string()),
        }
    }
}

impl From<ReadError> for Status {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Store(_) => unavailable(error),
            ReadError::Gone => Self::aborted(error.to_string()),
            ReadError::Bundle(_) | ReadError::SemaphoreClosed(_) | ReadError::Task(_) => {
                internal(error)
            }
        }
    }
}

impl From<TooManyChanges> for Status {
    fn from(error: TooManyChanges) -> Self {
        Self::resource_exhausted(error.to_string())
    }
}

impl From<StateError> for Status {
    fn from(error: StateError) -> Self {
        match error {
            StateError::Refused(refusal) => refusal.into(),
            StateError::Store(_) | StateError::Stopping => unavailable(error),
        }
    }
}

impl From<AuthError> for Status {
    fn from(error: AuthError) -> Self {
        let message = error.to_string();
        match error {
            AuthError::NotBearer
            | AuthError::MalformedToken(_)
            | AuthError::UnknownToken
            | AuthError::TokenRevoked
            | AuthError::TokenExpired(_) => Self::unauthenticated(message),
            AuthError::TooManyFailures { .. } => Self::resource_exhausted(message),
            AuthError::OtherWorkspace { .. } => Self::permission_denied(message),
            AuthError::CertificateExpired(_) => Refusal::CertificateExpired.status(message),
            AuthError::CertificatePastGrace(_)
            | AuthError::OlderThanRevocations(_)
            | AuthError::RetiredCa => Refusal::IdentityRefused.status(message),
            AuthError::FallbackNotNeeded => Self::failed_precondition(message),
            AuthError::Invalid(invalid) => invalid.into(),
            AuthError::Fleet(refusal) => refusal.into(),
        }
    }
}

impl From<Status> for StreamError {
    fn from(status: Status) -> Self {
        Self::new(status.message().to_owned(), status)
    }
}

impl From<&StreamError> for Status {
    fn from(error: &StreamError) -> Self {
        error
            .original::<Self>()
            .cloned()
            .unwrap_or_else(|| internal(error))
    }
}

impl From<&EndReason> for Status {
    fn from(reason: &EndReason) -> Self {
        match reason {
            EndReason::Stopping | EndReason::StoreReloaded | EndReason::LeaseLapsed => {
                unavailable(reason)
            }
            EndReason::Fenced(refusal) => ApiError::from(refusal).into(),
            EndReason::Stream(error) => error.into(),
        }
    }
}

impl From<SessionError> for Status {
    fn from(error: SessionError) -> Self {
        let code = match error {
            SessionError::RateLimited { .. } | SessionError::AlreadyReporting => {
                Code::ResourceExhausted
            }
            SessionError::NotOpen => Code::FailedPrecondition,
            SessionError::StaleStatus | SessionError::Full(_) => Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}

impl From<PeerError> for Status {
    fn from(error: PeerError) -> Self {
        match error {
            PeerError::Call(status) => status,
            PeerError::Unreachable(_) | PeerError::StreamEnded => unavailable(error),
        }
    }
}

impl From<QueryError> for Status {
    fn from(error: QueryError) -> Self {
        let code = match error {
            QueryError::Stream(error) => return Self::from(&error),
            QueryError::Peer(error) => return error.into(),
            QueryError::Offline | QueryError::HungUp | QueryError::SessionEnded => {
                Code::Unavailable
            }
            QueryError::Unsupported | QueryError::Declined(_) => Code::FailedPrecondition,
            QueryError::NotClaimed(_) | QueryError::NotAnswered(_) => Code::DeadlineExceeded,
            QueryError::Malformed(_) | QueryError::Unusable(_) => Code::DataLoss,
            QueryError::TooLarge => Code::ResourceExhausted,
            QueryError::Task(_) => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}

impl From<ClaimError> for Status {
    fn from(error: ClaimError) -> Self {
        let code = match error {
            ClaimError::UnknownTicket => Code::NotFound,
            ClaimError::Cancelled => Code::Cancelled,
        };
        Self::new(code, error.to_string())
    }
}

impl From<ExportError> for Status {
    fn from(error: ExportError) -> Self {
        match error {
            ExportError::Invalid(invalid) => invalid.into(),
            ExportError::RecordTooLarge(_)
            | ExportError::TooManyBytes { .. }
            | ExportError::TooManyHeld { .. } => Self::resource_exhausted(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use towline_common::model::{clock::Time, names::Name};

    use super::*;

    #[test]
    fn a_streams_status_comes_back_with_its_code_and_details() {
        let sent = Refusal::IdentityRefused.status("join again");
        let reason = EndReason::Stream(sent.into());
        assert_eq!(reason.to_string(), "join again");
        let status = Status::from(&reason);
        assert_eq!(status.code(), Code::Unauthenticated);
        assert_eq!(status.message(), "join again");
        assert_eq!(Refusal::of(&status), Some(Refusal::IdentityRefused));
    }

    #[test]
    fn the_refusals_that_agents_act_on_keep_their_reason() {
        let reason = |error: AuthError| Refusal::of(&error.into());
        assert_eq!(
            reason(AuthError::CertificateExpired(Time(0))),
            Some(Refusal::CertificateExpired)
        );
        assert_eq!(
            reason(AuthError::CertificatePastGrace(Time(0))),
            Some(Refusal::IdentityRefused)
        );
        assert_eq!(reason(AuthError::RetiredCa), Some(Refusal::IdentityRefused));
        let superseded = Status::from(&EndReason::Fenced(DecisionError::SessionSuperseded));
        assert_eq!(Refusal::of(&superseded), Some(Refusal::Superseded));
    }

    #[test]
    fn a_refusal_keeps_its_advice_whichever_layer_passes_it_on() {
        let unrecorded = || {
            let cluster = Name::label("a").unwrap();
            DecisionError::from(IdentityError::Unrecorded { cluster })
        };
        for status in [
            Status::from(unrecorded()),
            Status::from(StateError::Refused(unrecorded())),
            Status::from(AuthError::Fleet(unrecorded())),
            Status::from(&EndReason::Fenced(unrecorded())),
        ] {
            assert_eq!(status.code(), Code::PermissionDenied);
            assert!(status.message().contains("`towline cluster approve a`"));
        }
    }

    #[test]
    fn a_lost_race_to_rotate_the_ca_says_whether_to_retry() {
        let code = |error: DecisionError| Status::from(error).code();
        assert_eq!(code(DecisionError::CaAlreadyRotated), Code::Aborted);
        assert_eq!(code(DecisionError::CaChanged), Code::Unavailable);
    }
}
