//! Turns a kubeconfig's user into what a request carries. No error here holds a credential, or a
//! plugin's output.

mod error;
mod files;
mod headers;
mod issued;
mod issuer;
mod oidc;
mod plugin;
mod process;

use std::time::Duration;

pub(super) use error::CredentialError;
use files::StaticCredentials;
use http::{HeaderMap, HeaderValue, header};
use issued::Issued;
use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::{blocking::run_blocking, kubeconfig::Profile, tls::Tls};

/// How long a replaced file can go unnoticed, unless the server refuses what it held.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Why a credential is asked for: its time has come, or the server has answered 401.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RenewalCause {
    Due,
    Refused,
}

/// All that says who a request is from.
#[derive(PartialEq)]
pub(super) struct Credential {
    pub(super) tls: Tls,
    authorization: Option<HeaderValue>,
    impersonation: HeaderMap,
}

impl Credential {
    /// A request that names whom it acts as gets none of the kubeconfig's groups.
    pub(super) fn add_to(&self, headers: &mut HeaderMap) {
        if let Some(authorization) = &self.authorization {
            headers.insert(header::AUTHORIZATION, authorization.clone());
        }
        if !headers.contains_key(headers::IMPERSONATE_USER) {
            headers.extend(self.impersonation.clone());
        }
    }
}

/// Makes credentials for one kubeconfig user, and remembers what an issuer last gave.
pub(super) struct CredentialSource {
    profile: Profile,
    issued: Option<Issued>,
}

impl CredentialSource {
    pub(super) fn new(profile: Profile) -> Self {
        Self {
            profile,
            issued: None,
        }
    }

    /// When to ask for a credential again.
    pub(super) fn next_check(&self) -> Instant {
        let usual = Instant::now() + RECHECK_INTERVAL;
        self.issued
            .as_ref()
            .and_then(|issued| issued.renew_at)
            .map_or(usual, |time| time.min(usual))
    }

    /// Of the last credential. None if it has not said.
    pub(super) fn expiry(&self) -> Option<Timestamp> {
        self.issued.as_ref()?.expiry
    }

    pub(super) async fn credential(
        &mut self,
        cause: RenewalCause,
    ) -> Result<Credential, CredentialError> {
        if cause == RenewalCause::Refused {
            let profile = self.profile.clone();
            if let Some(user) = run_blocking(move || profile.reread_user()).await {
                self.profile.user = user;
            }
        }
        let profile = self.profile.clone();
        let mut stored = run_blocking(move || StaticCredentials::read(&profile)).await?;
        if let Some(issued) = self.issue(&stored, cause).await? {
            stored.authorization = headers::bearer(&issued.token)?;
            stored.tls.identity = stored.tls.identity.or(issued.identity);
        }
        let impersonation = headers::impersonation(&self.profile.user)?;
        Ok(Credential {
            tls: stored.tls,
            authorization: stored.authorization,
            impersonation,
        })
    }

    /// As with client-go, a token or a password outranks both kinds of issuer, and a certificate
    /// outranks a plugin.
    async fn issue(
        &mut self,
        stored: &StaticCredentials,
        cause: RenewalCause,
    ) -> Result<Option<Issued>, CredentialError> {
        // It stays if the issuer fails: one 401 does not show that it has expired.
        let last = self.issued.clone();
        let is_good = |issued: &Issued| {
            cause == RenewalCause::Due && issued.renew_at.is_none_or(|time| Instant::now() < time)
        };
        let user = &self.profile.user;
        self.issued = if stored.authorization.is_some() {
            None
        } else if last.as_ref().is_some_and(is_good) {
            last
        } else if let Some(provider) = &user.auth_provider {
            if provider.name != "oidc" {
                return Err(CredentialError::UnknownProvider(provider.name.clone()));
            }
            let refused = match (cause, last) {
                (RenewalCause::Refused, Some(last)) => Some(last.token),
                _ => None,
            };
            let outcome = oidc::id_token(&self.profile, provider, refused).await;
            Some(outcome.map_err(CredentialError::Oidc)?)
        } else if let Some(exec) = &user.exec
            && stored.tls.identity.is_none()
        {
            let with_context = |problem| CredentialError::Plugin {
                command: exec.command.clone(),
                problem,
            };
            let outcome = plugin::run(exec, &self.profile.cluster, &stored.tls.authorities).await;
            Some(outcome.map_err(with_context)?)
        } else {
            None
        };
        Ok(self.issued.clone())
    }
}
