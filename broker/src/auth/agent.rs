//! Checks an agent's client certificate against the fleet.

use std::time::Duration;

use towline_common::model::clock::Time;

use super::error::AuthError;
use crate::{
    fleet::{
        Fleet,
        auth::identity::{authenticate, is_unrecorded, may_have_been_revoked},
    },
    pki::{AgentCertificate, FallbackCertificate},
};

/// Whether an expired certificate counts for a call.
#[derive(Clone, Copy)]
pub(crate) enum Expiry {
    Strict,
    /// For this long after its expiry.
    Grace(Duration),
}

pub(crate) fn check_agent(
    fleet: &Fleet,
    certificate: &AgentCertificate,
    expiry: Expiry,
) -> Result<(), AuthError> {
    authenticate(fleet, &certificate.identity, None)?;
    check_expiry(certificate, expiry)
}

/// [`check_agent`], but it lets in an agent whose record the store has lost. That one gets no
/// further than asking for approval.
pub(crate) fn check_returning_agent(
    fleet: &Fleet,
    certificate: &AgentCertificate,
    grace: Duration,
) -> Result<(), AuthError> {
    if !is_unrecorded(fleet, &certificate.identity) {
        return check_agent(fleet, certificate, Expiry::Strict);
    }
    // A retired CA's key could have made this one up. A real agent comes back with its fallback
    // certificate.
    if certificate.identity.generation < fleet.authority.generation() {
        return Err(AuthError::RetiredCa);
    }
    check_unrecorded(fleet, certificate, grace)
}

fn check_unrecorded(
    fleet: &Fleet,
    certificate: &AgentCertificate,
    grace: Duration,
) -> Result<(), AuthError> {
    check_expiry(certificate, Expiry::Grace(grace))?;
    if may_have_been_revoked(fleet, certificate.issued) {
        return Err(AuthError::OlderThanRevocations(certificate.issued));
    }
    Ok(())
}

/// A fallback certificate counts only if the store has lost its CA or its identity, and so never in
/// one that is whole.
pub(crate) fn check_fallback(
    fleet: &Fleet,
    certificate: &FallbackCertificate,
    grace: Duration,
) -> Result<(), AuthError> {
    if is_unrecorded(fleet, &certificate.agent.identity) {
        return check_unrecorded(fleet, &certificate.agent, grace);
    }
    check_agent(fleet, &certificate.agent, Expiry::Grace(grace))?;
    if !certificate.proves_lost_rotation(&fleet.authority) {
        return Err(AuthError::FallbackNotNeeded);
    }
    Ok(())
}

fn check_expiry(certificate: &AgentCertificate, expiry: Expiry) -> Result<(), AuthError> {
    let now = Time::now();
    let expires = certificate.expires;
    match expiry {
        Expiry::Strict if now > expires => Err(AuthError::CertificateExpired(expires)),
        Expiry::Grace(grace) if now > expires + grace => {
            Err(AuthError::CertificatePastGrace(expires))
        }
        _ => Ok(()),
    }
}
