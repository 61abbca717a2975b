//! Refusals and failures as gRPC statuses.

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::fleet::FleetError;

impl From<FleetError> for Status {
    fn from(error: FleetError) -> Self {
        match error {
            FleetError::Invalid(invalid) => invalid.into(),
            FleetError::NotFound {
                kind,
                name,
                message,
            } => Self::with_error_details(
                Code::NotFound,
                message,
                ErrorDetails::with_resource_info(kind, name, "", ""),
            ),
            FleetError::AlreadyExists(message) => Self::already_exists(message),
            FleetError::Conflict(message) => Self::aborted(message),
            FleetError::Precondition(message) => Self::failed_precondition(message),
            FleetError::Denied(message) => Self::permission_denied(message),
            FleetError::Unauthenticated(message) => Self::unauthenticated(message),
            FleetError::Unavailable(message) => Self::unavailable(message),
            FleetError::Refused(refusal, message) => refusal.status(message),
        }
    }
}

pub(crate) fn internal(error: impl std::fmt::Display) -> Status {
    Status::internal(error.to_string())
}

pub(crate) fn unavailable(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}
