//! The refusals that programs act on. Each travels as the reason of a `google.rpc.ErrorInfo`.

use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::{
    model::{Invalid, text::causes},
    string_enum,
};

string_enum! {
    pub enum Refusal {
        /// The brake: the same request goes through with `confirm`.
        NeedsConfirmation = "NEEDS_CONFIRMATION",
        /// The certificate may still be renewed.
        CertificateExpired = "CERTIFICATE_EXPIRED",
        /// Only a new join token helps.
        IdentityRefused = "IDENTITY_REFUSED",
        /// A newer session of the same cluster has opened.
        Superseded = "SUPERSEDED",
    }
}

impl Refusal {
    pub fn status(self, message: impl Into<String>) -> Status {
        let code = match self {
            Self::NeedsConfirmation => Code::FailedPrecondition,
            Self::CertificateExpired | Self::IdentityRefused => Code::Unauthenticated,
            Self::Superseded => Code::Aborted,
        };
        let details = ErrorDetails::with_error_info(self.as_str(), "towline.dev", HashMap::new());
        Status::with_error_details(code, message, details)
    }

    pub fn of(status: &Status) -> Option<Self> {
        status.get_details_error_info()?.reason.parse().ok()
    }
}

impl From<Invalid> for Status {
    fn from(invalid: Invalid) -> Self {
        let details = ErrorDetails::with_bad_request_violation(&invalid.field, &invalid.problem);
        Status::with_error_details(Code::InvalidArgument, invalid.to_string(), details)
    }
}

/// A status as a sentence: its message, and the transport's cause if there is one.
pub fn explain(status: &Status) -> String {
    match std::error::Error::source(status) {
        Some(source) => match causes(source) {
            cause if cause.contains("close_notify") => {
                "the connection to the broker was cut".into()
            }
            cause => format!("the connection to the broker failed: {cause}"),
        },
        None if status.message().is_empty() => status.code().description().to_owned(),
        None => status.message().to_owned(),
    }
}
