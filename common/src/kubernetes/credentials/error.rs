//! Why there is no credential. No error here holds one, or a plugin's output.

use std::{io, path::PathBuf, process::ExitStatus, time::Duration};

use crate::{kubernetes::tls::TlsError, model::text::quote};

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
        problem: PluginError,
    },
    #[error("cannot refresh the OIDC id-token: {0}")]
    Oidc(OidcError),
    #[error("the auth-provider {} is not supported, as with kubectl; use its vendor's exec plugin", quote(.0))]
    UnknownProvider(String),
    #[error("the renewal of the credential was interrupted")]
    Interrupted,
}

impl CredentialError {
    /// Whether another attempt could succeed with nothing changed on this machine.
    pub(in crate::kubernetes) fn is_transient(&self) -> bool {
        match self {
            Self::Plugin { problem, .. } => problem.is_transient(),
            Self::Oidc(problem) => problem.is_transient(),
            _ => false,
        }
    }
}

/// Each follows the plugin's name.
#[derive(Debug, Clone, thiserror::Error)]
pub enum PluginError {
    #[error("is not installed{}{hint}", if .hint.is_empty() { "" } else { ": " })]
    NotInstalled { hint: String },
    #[error("cannot be run: {0}")]
    CannotRun(io::ErrorKind),
    #[error("has interactiveMode Always, and standard input is not a terminal")]
    NeedsTerminal,
    #[error(
        "failed ({0}); what it printed may hold a credential, so run kubectl with this kubeconfig to see it"
    )]
    Failed(ExitStatus),
    #[error("did not finish within {} s, and was killed", .0.as_secs())]
    TimedOut(Duration),
    #[error("did not print an ExecCredential with a token, or with a certificate and its key")]
    BadOutput,
}

impl PluginError {
    fn is_transient(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::TimedOut(_) | Self::BadOutput)
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum OidcError {
    #[error("the auth-provider has no {0}; sign in again")]
    Missing(&'static str),
    #[error("{0}")]
    Settings(Box<CredentialError>),
    #[error("cannot reach the issuer: {0}")]
    Unreachable(String),
    #[error("cannot reach the issuer: no answer within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("cannot reach the issuer: it redirects without end")]
    EndlessRedirects,
    #[error(
        "the issuer's discovery document (status {0}) names no token_endpoint; check idp-issuer-url"
    )]
    NoEndpoint(u16),
    #[error("the issuer answered {status} ({code}); if that lasts, sign in again")]
    Refused { status: u16, code: &'static str },
    #[error("the issuer's answer has no id_token; sign in again, with the scope openid")]
    NoIdToken,
}

impl OidcError {
    fn is_transient(&self) -> bool {
        !matches!(self, Self::Missing(_) | Self::Settings(_))
    }
}
