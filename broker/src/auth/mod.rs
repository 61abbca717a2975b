//! Who is calling, and the guards against those who cannot say.

mod failures;
pub(crate) mod pre_auth;

use std::time::Duration;

pub(crate) use failures::Failures;
pub(crate) use pre_auth::Remote;
use tonic::Status;
use towline_common::{
    model::{
        AtField,
        clock::Time,
        names::{DEFAULT_WORKSPACE, Name},
        states::Role,
        token::TokenSecret,
    },
    runtime::refusal::Refusal,
};

use crate::{
    fleet::{Fleet, records::Grant},
    pki::{AgentCertificate, FallbackCertificate},
    state::Intent,
};

/// A person or a program, as its token says.
#[derive(Clone)]
pub(crate) struct Caller {
    token: String,
    pub(crate) user: String,
    pub(crate) role: Role,
    /// None for the broker's admin.
    pub(crate) home: Option<Name>,
    pub(crate) expires: Option<Time>,
}

impl Caller {
    pub(crate) fn authenticate(fleet: &Fleet, header: &[u8]) -> Result<Self, Status> {
        let bearer = str::from_utf8(header)
            .ok()
            .and_then(|text| text.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (_, text) = bearer.ok_or_else(|| {
            Status::unauthenticated("the authorization header is not \"Bearer TOKEN\"")
        })?;
        let secret = TokenSecret::parse_access(text)
            .map_err(|error| Status::unauthenticated(error.to_string()))?;
        let Some((token, Grant::Access { user, role })) =
            fleet.token(&secret).map(|token| (token, &token.grant))
        else {
            return Err(Status::unauthenticated(
                "the token is not valid: it is wrong, revoked or from another broker; ask an admin for a new one",
            ));
        };
        let caller = Self {
            token: secret.id(),
            user: user.clone(),
            role: *role,
            home: token.workspace.clone(),
            expires: token.expires,
        };
        caller.check_still_valid(fleet).map(|()| caller)
    }

    pub(crate) fn check_still_valid(&self, fleet: &Fleet) -> Result<(), Status> {
        match self.expires {
            _ if !fleet.tokens.contains_key(&self.token) => Err(Status::unauthenticated(
                "the token has been revoked; ask an admin for a new one",
            )),
            Some(expiry) if expiry <= Time::now() => Err(Status::unauthenticated(format!(
                "the token expired at {expiry}; ask an admin for a new one"
            ))),
            _ => Ok(()),
        }
    }

    /// The workspace that a request means, if the caller may use it.
    pub(crate) fn workspace(&self, fleet: &Fleet, asked: &str) -> Result<Name, Status> {
        match &self.home {
            Some(home) if asked.is_empty() || asked == &**home => Ok(home.clone()),
            Some(home) => Err(Status::permission_denied(format!(
                "this token holds only in workspace {home:?}"
            ))),
            None => {
                let name = Name::label(if asked.is_empty() {
                    DEFAULT_WORKSPACE
                } else {
                    asked
                })
                .at("workspace")?;
                fleet.workspace(&name)?;
                Ok(name)
            }
        }
    }

    pub(crate) fn intent(&self, validate_only: bool) -> Intent {
        Intent {
            actor: self.user.clone(),
            validate_only,
        }
    }
}

/// `grace` is how long after its expiry the certificate still counts for this call.
pub(crate) fn check_agent(
    fleet: &Fleet,
    certificate: &AgentCertificate,
    grace: Option<Duration>,
) -> Result<(), Status> {
    fleet.member(&certificate.identity, None)?;
    check_expiry(certificate, grace)
}

/// A fallback certificate counts only if the store has lost its CA or its identity, and so never in one that is whole.
pub(crate) fn check_fallback(
    fleet: &Fleet,
    certificate: &FallbackCertificate,
    grace: Duration,
) -> Result<(), Status> {
    if fleet.is_unrecorded(&certificate.agent.identity) {
        return check_expiry(&certificate.agent, Some(grace));
    }
    check_agent(fleet, &certificate.agent, Some(grace))?;
    if certificate.proves_lost_rotation(&fleet.authority) {
        return Ok(());
    }
    Err(Status::failed_precondition(
        "a fallback certificate counts only after the store has lost a rotation of the CA, and it has lost none",
    ))
}

pub(crate) fn check_expiry(
    certificate: &AgentCertificate,
    grace: Option<Duration>,
) -> Result<(), Status> {
    let now = Time::now();
    let expiry = certificate.expires;
    match grace {
        None if now > expiry => Err(Refusal::CertificateExpired.status(format!("the certificate expired at {expiry}"))),
        Some(grace) if now > expiry + grace => Err(Refusal::IdentityRefused.status(format!(
            "the certificate expired at {expiry}, longer ago than the broker's grace; join again with a new token"
        ))),
        _ => Ok(()),
    }
}
