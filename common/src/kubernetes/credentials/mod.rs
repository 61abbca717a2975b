//! Turns a kubeconfig's user into what a request carries. No error here holds a credential, or a plugin's output.

mod files;
mod headers;
mod issuer;
mod oidc;
mod plugin;
mod process;

use std::{path::PathBuf, time::Duration};

use files::StaticCredentials;
use http::{HeaderMap, HeaderValue, header};
use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::{
    kubeconfig::Profile,
    tls::{Identity, Tls, TlsError},
};
use crate::model::text::quote;

/// How long a replaced file can go unnoticed, unless the server refuses what it held.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The most by which a credential is renewed ahead of its expiry.
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, thiserror::Error)]
pub enum CredentialError {
    #[error("cannot read the {field} {}: {cause}", .path.display())]
    File {
        field: &'static str,
        path: PathBuf,
        cause: String,
    },
    #[error("{0}-data is not base64")]
    NotBase64(&'static str),
    #[error("{0} holds characters that cannot go into an HTTP header")]
    NotAHeader(&'static str),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("the credential plugin {} {problem}", .command.display())]
    Plugin {
        command: PathBuf,
        problem: plugin::PluginError,
    },
    #[error("cannot refresh the OIDC id-token: {0}")]
    Oidc(issuer::OidcError),
    #[error("the auth-provider {} is not supported, as with kubectl; use its vendor's exec plugin", quote(.0))]
    UnknownProvider(String),
    #[error("the renewal of the credential was interrupted")]
    Interrupted,
}

impl CredentialError {
    /// Whether another attempt could succeed with nothing changed on this machine.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Plugin { problem, .. } => problem.is_transient(),
            Self::Oidc(problem) => problem.is_transient(),
            _ => false,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RenewalCause {
    Due,
    Refused,
}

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

/// What a plugin or an identity provider gave.
#[derive(Clone)]
struct Issued {
    token: String,
    identity: Option<Identity>,
    /// None if it is good until it is refused.
    renew_at: Option<Instant>,
    expiry: Option<Timestamp>,
}

/// A little ahead of `expiry`, so that no request is sent with a credential's last moment.
fn renewal_time(expiry: Timestamp) -> Option<Instant> {
    let life = Duration::try_from(expiry.duration_since(Timestamp::now())).unwrap_or_default();
    Instant::now().checked_add(life - (life / 10).min(EXPIRY_MARGIN))
}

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

    /// As with client-go, a token or a password outranks both kinds of issuer, and a certificate outranks a plugin.
    async fn issue(
        &mut self,
        stored: &StaticCredentials,
        cause: RenewalCause,
    ) -> Result<Option<Issued>, CredentialError> {
        // It stays if the issuer fails: one 401 does not show that it is spent.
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
            let refused = last
                .filter(|_| cause == RenewalCause::Refused)
                .map(|issued| issued.token);
            Some(
                oidc::id_token(&self.profile, provider, refused)
                    .await
                    .map_err(CredentialError::Oidc)?,
            )
        } else if let Some(exec) = user.exec.as_ref().filter(|_| stored.tls.identity.is_none()) {
            let with_context = |problem| CredentialError::Plugin {
                command: exec.command.clone(),
                problem,
            };
            Some(
                plugin::run(exec, &self.profile.cluster, &stored.tls.authorities)
                    .await
                    .map_err(with_context)?,
            )
        } else {
            None
        };
        Ok(self.issued.clone())
    }
}

pub(super) async fn run_blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(job)
        .await
        .map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
