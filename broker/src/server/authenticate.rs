//! Checks a request's credential from its headers and its connection, before any of its body is read.

use std::{convert::Infallible, net::IpAddr, pin::Pin, sync::Arc};

use http::{
    Request, Response, Version,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use rustls::pki_types::CertificateDer;
use tokio::sync::Semaphore;
use tonic::{Status, body::Body};
use tower::ServiceExt;
use towline_common::runtime::{net::HANDSHAKE_TIMEOUT, refusal::Refusal};

use crate::server::permissions::{Need, check_agent_call, need};
use crate::{
    Broker,
    agents::tunnel,
    api::Routing,
    auth::{Caller, Remote, check_fallback, pre_auth::Ticket},
    pki::{AgentCertificate, FallbackCertificate, is_peer},
};

/// Requests without a credential that one connection may have open.
const MAX_ANONYMOUS_REQUESTS: usize = 8;

pub(crate) struct Gate {
    pub(crate) broker: Arc<Broker>,
    pub(crate) routing: Routing,
}

enum Presented {
    Nothing,
    Foreign,
    Agent(Arc<AgentCertificate>),
    Fallback(Arc<FallbackCertificate>),
    Peer,
}

pub(super) struct Connection {
    remote: Remote,
    certificate: Presented,
    anonymous: Arc<Semaphore>,
}

impl Connection {
    pub(super) fn new(
        gate: &Gate,
        address: IpAddr,
        certificate: Option<&CertificateDer<'_>>,
        ticket: Ticket,
    ) -> Self {
        let authority = gate.broker.ledger.fleet().authority.clone();
        let certificate =
            certificate.map_or(Presented::Nothing, |der| {
                match AgentCertificate::read(der, &authority) {
                    Some(agent) => Presented::Agent(agent.into()),
                    None if is_peer(der, &authority) => Presented::Peer,
                    None => gate
                        .broker
                        .fallback_ca
                        .read(der)
                        .map_or(Presented::Foreign, |it| Presented::Fallback(it.into())),
                }
            });
        Self {
            remote: Remote::new(address, ticket),
            certificate,
            anonymous: Arc::new(Semaphore::new(MAX_ANONYMOUS_REQUESTS)),
        }
    }
}

enum Denial {
    /// Counts against the address.
    BadToken(Status),
    Other(Status),
}

type Answer = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>> + Send>>;

/// Whatever else comes to the port is a Kubernetes client's.
fn is_grpc(request: &Request<Incoming>) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    request.version() == Version::HTTP_2
        && content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

impl Gate {
    pub(super) async fn call(
        &self,
        connection: &Connection,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        if !is_grpc(&request) {
            return Ok(tunnel::answer(&self.broker, &connection.remote, request).await);
        }
        // A client behind a balancer must see here what it has just done through another broker.
        if request.uri().path().starts_with("/towline.v1.")
            && let Err(status) = self.broker.ledger.refresh().await
        {
            return Ok(status.into_http());
        }
        self.route(connection, request).await
    }

    fn route(&self, connection: &Connection, mut request: Request<Incoming>) -> Answer {
        let need = need(request.uri().path());
        if need == Some(Need::Nothing) {
            return self.call_open(connection, request);
        }
        match self.check(connection, need, &mut request) {
            Ok(()) => Box::pin(self.routing.guarded(request.uri().path()).oneshot(request)),
            Err(Denial::Other(status)) => Box::pin(std::future::ready(Ok(status.into_http()))),
            Err(Denial::BadToken(status)) => {
                let (broker, address) = (self.broker.clone(), connection.remote.address);
                Box::pin(async move {
                    Ok(broker
                        .failures
                        .refuse(address, status, &broker.metrics)
                        .await
                        .into_http())
                })
            }
        }
    }

    fn call_open(&self, connection: &Connection, mut request: Request<Incoming>) -> Answer {
        request.extensions_mut().insert(connection.remote.clone());
        let (routes, broker) = (self.routing.open(), self.broker.clone());
        let permit = connection.anonymous.clone().try_acquire_owned();
        Box::pin(async move {
            let refusal = match permit {
                Err(_) => Status::resource_exhausted(format!(
                    "this connection is over the limit of {MAX_ANONYMOUS_REQUESTS} requests at once without a credential"
                )),
                Ok(permit) => {
                    match tokio::time::timeout(HANDSHAKE_TIMEOUT, routes.oneshot(request)).await {
                        // A stream counts until its response ends.
                        Ok(Ok(response)) => {
                            let holding = move |frame| {
                                let _held = &permit;
                                frame
                            };
                            return Ok(response.map(|body| Body::new(body.map_frame(holding))));
                        }
                        Err(_) => Status::deadline_exceeded(format!(
                            "a request without a credential must be done within {} s",
                            HANDSHAKE_TIMEOUT.as_secs()
                        )),
                    }
                }
            };
            broker.metrics.refused("anonymous_requests");
            Ok(refusal.into_http())
        })
    }

    fn check(
        &self,
        connection: &Connection,
        need: Option<Need>,
        request: &mut Request<Incoming>,
    ) -> Result<(), Denial> {
        let fleet = self.broker.ledger.fleet();
        let need = need.ok_or_else(|| {
            Denial::Other(Status::unimplemented(
                "this broker has no such call; it may be older than the client",
            ))
        })?;
        if let (Need::RenewingAgent, Presented::Fallback(certificate)) =
            (need, &connection.certificate)
        {
            check_fallback(&fleet, certificate, self.broker.agent_cert_grace)
                .map_err(Denial::Other)?;
            connection.remote.admit();
            request.extensions_mut().insert(certificate.clone());
            return Ok(());
        }
        if matches!(
            need,
            Need::Agent | Need::RenewingAgent | Need::ReturningAgent
        ) {
            let certificate = match &connection.certificate {
                Presented::Agent(certificate) => Ok(certificate),
                Presented::Nothing | Presented::Peer => {
                    Err(Status::unauthenticated("this call needs an agent's client certificate"))
                }
                Presented::Fallback(_) => Err(Status::unauthenticated("a fallback certificate can only be renewed")),
                Presented::Foreign => {
                    Err(Refusal::IdentityRefused.status("the client certificate is not from this broker's CA; check the agent's --broker, or join again with a new token"))
                }
            };
            let certificate = certificate.map_err(Denial::Other)?;
            check_agent_call(&fleet, certificate, need, self.broker.agent_cert_grace)
                .map_err(Denial::Other)?;
            connection.remote.admit();
            request.extensions_mut().insert(certificate.clone());
            return Ok(());
        }
        if need == Need::Peer {
            let Presented::Peer = connection.certificate else {
                return Err(Denial::Other(Status::permission_denied(
                    "this call needs a broker's client certificate",
                )));
            };
            connection.remote.admit();
            return Ok(());
        }
        let missing = || {
            Denial::Other(Status::unauthenticated(
                "this call needs the header \"authorization: Bearer TOKEN\"",
            ))
        };
        let header = request.headers().get(AUTHORIZATION).ok_or_else(missing)?;
        let caller = Caller::authenticate(&fleet, header.as_bytes()).map_err(Denial::BadToken)?;
        connection.remote.admit();
        caller.authorise(need).map_err(Denial::Other)?;
        request.extensions_mut().insert(caller);
        Ok(())
    }
}
