//! Why a credential is refused, or does not reach as far as a request asks.

use towline_common::model::{Invalid, clock::Time, names::Name, token::TokenError};

use crate::fleet::model::error::{DecisionError, IdentityError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum AuthError {
    #[error("the authorization header is not \"Bearer TOKEN\"")]
    NotBearer,
    #[error(transparent)]
    MalformedToken(#[from] TokenError),
    #[error(
        "the token is not valid: it is wrong, revoked or from another broker; ask an admin for a new one"
    )]
    UnknownToken,
    #[error("the token has been revoked; ask an admin for a new one")]
    TokenRevoked,
    #[error("the token expired at {0}; ask an admin for a new one")]
    TokenExpired(Time),
    #[error("{refusal}; this address is over the limit of {limit} failed tokens a minute")]
    TooManyFailures { refusal: Box<AuthError>, limit: u32 },
    #[error("this token holds only in workspace {home:?}")]
    OtherWorkspace { home: Name },
    #[error("the certificate expired at {0}")]
    CertificateExpired(Time),
    #[error(
        "the certificate expired at {0}, longer ago than the broker's grace; join again with a new token"
    )]
    CertificatePastGrace(Time),
    #[error(
        "the broker has no record of this certificate, and none of the revocations of {0}, when it was issued; join again with a new token"
    )]
    OlderThanRevocations(Time),
    #[error("the store has no record of this identity, and its certificate is from a retired CA")]
    RetiredCa,
    #[error(
        "a fallback certificate counts only after the store has lost a rotation of the CA, and it has lost none"
    )]
    FallbackNotNeeded,
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Fleet(#[from] DecisionError),
}

impl From<IdentityError> for AuthError {
    fn from(error: IdentityError) -> Self {
        Self::Fleet(error.into())
    }
}
