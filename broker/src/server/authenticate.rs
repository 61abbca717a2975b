//! Checks a request's credential from its headers and its connection, before any of its body is
//! read.

use std::{sync::Arc, time::Duration};

use http::{Request, header::AUTHORIZATION};
use hyper::body::Incoming;
use rustls::pki_types::CertificateDer;
use tonic::Status;
use towline_common::runtime::refusal::Refusal;
use tracing::Span;

use super::permissions::Permission;
use crate::{
    auth::{AuthError, Caller, Expiry, Remote, check_agent, check_fallback, check_returning_agent},
    fleet::Fleet,
    pki::{AgentCertificate, FallbackCa, FallbackCertificate, is_peer},
    state::State,
};

/// What a connection showed in its handshake.
pub(super) enum ClientCertificate {
    None,
    /// From no CA that this broker knows.
    Foreign,
    Agent(Arc<AgentCertificate>),
    Fallback(Arc<FallbackCertificate>),
    Peer,
}

pub(super) enum Denial {
    /// Counts against the address.
    BadToken(AuthError),
    Other(Status),
}

impl From<Status> for Denial {
    fn from(status: Status) -> Self {
        Self::Other(status)
    }
}

pub(crate) struct Authenticator {
    pub(crate) state: State,
    pub(crate) fallback_ca: Arc<FallbackCa>,
    /// How long after its expiry an agent's certificate can still be renewed.
    pub(crate) agent_cert_grace: Duration,
}

impl Authenticator {
    pub(super) async fn read_certificate(
        &self,
        der: Option<&CertificateDer<'_>>,
    ) -> ClientCertificate {
        let Some(der) = der else {
            return ClientCertificate::None;
        };
        // It may be from a CA that another broker has just made. If this fails, so does each
        // request.
        drop(self.state.refresh().await);
        let authority = self.state.fleet().authority.clone();
        if let Some(agent) = AgentCertificate::read(der, &authority) {
            ClientCertificate::Agent(agent.into())
        } else if is_peer(der, &authority) {
            ClientCertificate::Peer
        } else if let Some(fallback) = self.fallback_ca.read(der) {
            ClientCertificate::Fallback(fallback.into())
        } else {
            ClientCertificate::Foreign
        }
    }

    /// Authenticates the sender, frees its connection's pre-auth permit, and checks `permission`.
    /// Puts the sender's identity into the request's extensions, where the handler finds it.
    pub(super) fn check(
        &self,
        permission: Permission,
        remote: &Remote,
        certificate: &ClientCertificate,
        request: &mut Request<Incoming>,
    ) -> Result<(), Denial> {
        let fleet = self.state.fleet();
        match permission {
            Permission::Anyone => {
                request.extensions_mut().insert(remote.clone());
            }
            Permission::Agent | Permission::RenewingAgent | Permission::ReturningAgent => {
                self.check_agent_call(&fleet, permission, certificate, request)?;
                remote.admit();
            }
            Permission::Peer => {
                if !matches!(certificate, ClientCertificate::Peer) {
                    let problem = "this call needs a broker's client certificate";
                    return Err(Status::permission_denied(problem).into());
                }
                remote.admit();
            }
            Permission::Role(_) | Permission::BrokerAdmin => {
                let caller = authenticate_token(&fleet, request)?;
                remote.admit();
                authorise(&caller, permission)?;
                request.extensions_mut().insert(caller);
            }
        }
        Ok(())
    }

    fn check_agent_call(
        &self,
        fleet: &Fleet,
        permission: Permission,
        certificate: &ClientCertificate,
        request: &mut Request<Incoming>,
    ) -> Result<(), Status> {
        let grace = self.agent_cert_grace;
        match certificate {
            ClientCertificate::Agent(certificate) => {
                match permission {
                    Permission::ReturningAgent => check_returning_agent(fleet, certificate, grace)?,
                    Permission::RenewingAgent => {
                        check_agent(fleet, certificate, Expiry::Grace(grace))?
                    }
                    _ => check_agent(fleet, certificate, Expiry::Strict)?,
                }
                let cluster = &certificate.identity.cluster;
                Span::current()
                    .record("workspace", &*cluster.workspace)
                    .record("cluster", &*cluster.name);
                request.extensions_mut().insert(certificate.clone());
                Ok(())
            }
            ClientCertificate::Fallback(certificate) if permission == Permission::RenewingAgent => {
                check_fallback(fleet, certificate, grace)?;
                request.extensions_mut().insert(certificate.clone());
                Ok(())
            }
            ClientCertificate::Fallback(_) => Err(Status::unauthenticated(
                "a fallback certificate can only be renewed",
            )),
            ClientCertificate::None | ClientCertificate::Peer => Err(Status::unauthenticated(
                "this call needs an agent's client certificate",
            )),
            ClientCertificate::Foreign => {
                let problem = "the client certificate is not from this broker's CA; check the agent's --broker, or join again with a new token";
                Err(Refusal::IdentityRefused.status(problem))
            }
        }
    }
}

fn authenticate_token(fleet: &Fleet, request: &Request<Incoming>) -> Result<Caller, Denial> {
    let Some(header) = request.headers().get(AUTHORIZATION) else {
        let problem = "this call needs the header \"authorization: Bearer TOKEN\"";
        return Err(Status::unauthenticated(problem).into());
    };
    Caller::authenticate(fleet, header.as_bytes()).map_err(Denial::BadToken)
}

fn authorise(caller: &Caller, permission: Permission) -> Result<(), Status> {
    let denied = |needed: &str, cure: &str| {
        Status::permission_denied(format!(
            "this call needs {needed}; {} is a workspace's {}, and {cure}",
            caller.user, caller.role
        ))
    };
    match permission {
        Permission::Role(role) if caller.role >= role => Ok(()),
        Permission::BrokerAdmin if caller.home.is_none() => Ok(()),
        Permission::Role(role) => Err(denied(
            &format!("the role {role}"),
            "an admin can make another token",
        )),
        _ => Err(denied(
            "the broker's admin",
            "that credential is in the broker's admin.yaml",
        )),
    }
}
