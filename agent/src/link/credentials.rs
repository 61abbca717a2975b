//! Gets the agent its certificates. Private keys are made here and never leave the member.

use rcgen::{CertificateParams, KeyPair};
use tonic::transport::Channel;
use towline_common::{
    model::token::JoinToken,
    runtime::files,
    runtime::{
        net::{Dialer, Trust, fingerprint, new_key, parse_certificates},
        refusal::Refusal,
    },
};
use towline_proto::v1::{
    self, RegisterRequest, RenewCertificateRequest, agent_service_client::AgentServiceClient,
    register_response::Step,
};

use super::{
    BrokerClient,
    error::{LinkError, unusable, with_timeout},
};
use crate::identity::{Credential, Fallback, Identity, JoinRequest, Membership};

fn local(error: impl std::fmt::Display) -> LinkError {
    LinkError::Local(format!("cannot prepare a certificate request: {error}"))
}

fn signing_request(key: &KeyPair) -> Result<String, LinkError> {
    CertificateParams::default()
        .serialize_request(key)
        .and_then(|request| request.pem())
        .map_err(local)
}

fn fallback_of(granted: &v1::Credential) -> Option<Fallback> {
    let fallback = Fallback {
        certificate: granted.fallback_certificate.clone(),
        ca: granted.fallback_ca.clone(),
    };
    (!fallback.certificate.is_empty()).then_some(fallback)
}

impl BrokerClient<'_> {
    pub(super) fn read_token(&self) -> Result<JoinToken, String> {
        match (&self.options.join_token, &self.options.join_token_file) {
            (Some(text), _) => text.parse().map_err(|error| format!("--join-token: {error}")),
            (_, Some(path)) => {
                let read = || Ok::<_, Box<dyn std::error::Error>>(files::read_text(path)?.parse()?);
                read().map_err(|error| format!("the join token file {}: {error}", path.display()))
            }
            _ => Err("this cluster has not joined a broker; give --join-token, from `towline token create`".into()),
        }
    }

    /// A token that is worth trying after `error`: one not yet used, if the identity is refused or it is for another broker.
    pub(super) fn new_token(
        &self,
        credential: &Credential,
        error: &LinkError,
    ) -> Option<JoinToken> {
        let token = self
            .read_token()
            .ok()
            .filter(|token| token.secret.id() != credential.membership.token)?;
        let known = parse_certificates(&credential.ca_bundle).unwrap_or_default();
        let is_for_another_ca = !known
            .iter()
            .any(|ca| fingerprint(ca) == Some(token.ca_fingerprint));
        let is_worth_it = match error {
            LinkError::Unreachable(_)
            | LinkError::Silence
            | LinkError::Ended
            | LinkError::Untrusted(_) => is_for_another_ca,
            LinkError::Local(_) => true,
            _ => error.is(Refusal::IdentityRefused),
        };
        is_worth_it.then_some(token)
    }

    pub(super) async fn register(&mut self, token: &JoinToken) -> Result<(), LinkError> {
        let dialer = Dialer::new(Trust::Pinned(token.ca_fingerprint), None).map_err(local)?;
        let (_, channel) = self.dial(&dialer, Some(token.broker.clone())).await?;
        let key = self.request_key(token).await?;
        let known_name = self
            .identity
            .credential
            .as_ref()
            .map(|credential| credential.membership.cluster.clone());
        let request = RegisterRequest {
            join_token: token.reveal(),
            cluster_name: self
                .options
                .cluster_name
                .as_deref()
                .unwrap_or_default()
                .into(),
            member_uid: self.member_uid.into(),
            csr: signing_request(&key)?,
        };
        let mut client = AgentServiceClient::new(channel);
        let steps = match (
            with_timeout(client.register(request.clone())).await,
            known_name,
        ) {
            // The token is bound to no name and none was given, so the agent goes back under the one that it had.
            (Err(LinkError::Broker(status)), Some(cluster_name))
                if status.code() == tonic::Code::InvalidArgument
                    && request.cluster_name.is_empty() =>
            {
                with_timeout(client.register(RegisterRequest {
                    cluster_name,
                    ..request
                }))
                .await
            }
            (outcome, _) => outcome,
        };
        let mut steps = steps?.into_inner();
        let granted = loop {
            match with_timeout(steps.message())
                .await?
                .ok_or(LinkError::Ended)?
                .step
            {
                Some(Step::Credential(granted)) => break granted,
                Some(Step::Pending(pending)) => {
                    let wait = format!(
                        "pending approval: an admin of workspace {} must run `towline cluster approve {}`",
                        pending.workspace, pending.cluster
                    );
                    if self.monitor.block("broker", &wait) {
                        tracing::info!("{wait}");
                    }
                }
                None => {}
            }
        };
        tracing::info!(
            workspace = granted.workspace,
            cluster = granted.cluster,
            "joined"
        );
        let fallback = fallback_of(&granted);
        let membership = Membership {
            broker_id: granted.broker_id,
            workspace: granted.workspace,
            cluster: granted.cluster,
            identity: granted.identity,
            member_uid: self.member_uid.into(),
            broker: token.broker.to_string(),
            token: token.secret.id(),
        };
        let credential = Credential {
            certificate: granted.certificate,
            key: key.serialize_pem(),
            ca_bundle: granted.ca_bundle,
            fallback,
            membership,
        };
        self.save_identity(Identity {
            credential: Some(credential),
            request: None,
        })
        .await
    }

    async fn save_identity(&mut self, identity: Identity) -> Result<(), LinkError> {
        self.identity_store.save(&identity).await?;
        self.identity = identity;
        Ok(())
    }

    async fn request_key(&mut self, token: &JoinToken) -> Result<KeyPair, LinkError> {
        let earlier = self
            .identity
            .request
            .as_ref()
            .filter(|request| request.token == token.secret.id());
        if let Some(key) = earlier.and_then(|request| KeyPair::from_pem(&request.key).ok()) {
            return Ok(key);
        }
        let key = new_key().map_err(local)?;
        let request = Some(JoinRequest {
            token: token.secret.id(),
            key: key.serialize_pem(),
        });
        self.save_identity(Identity {
            request,
            ..self.identity.clone()
        })
        .await
        .map(|()| key)
    }

    /// Renews by the fallback certificate, if a store that has gone back would explain `error`.
    pub(super) async fn renew_by_fallback(
        &self,
        old: &Credential,
        error: LinkError,
    ) -> Result<Credential, LinkError> {
        let is_untrusted = matches!(error, LinkError::Untrusted(_));
        let Some(fallback) = old
            .fallback
            .as_ref()
            .filter(|_| is_untrusted || error.is(Refusal::IdentityRefused))
        else {
            return Err(error);
        };
        let renew = async {
            let trust = Trust::bundle(&fallback.ca).map_err(unusable)?;
            let dialer =
                Dialer::new(trust, Some((&fallback.certificate, &old.key))).map_err(unusable)?;
            let (_, channel) = self
                .dial(
                    &dialer.for_fallback_ca(),
                    old.membership.broker.parse().ok(),
                )
                .await?;
            self.renew(old, channel).await
        };
        renew.await.map_err(|second| match second {
            // The server has proved to be the broker, so these say more than that it was not trusted.
            LinkError::Member(_) => second,
            _ if is_untrusted && second.is(Refusal::IdentityRefused) => second,
            _ => {
                tracing::debug!("the fallback certificate did not help: {second}");
                error
            }
        })
    }

    pub(super) async fn renew(
        &self,
        old: &Credential,
        channel: Channel,
    ) -> Result<Credential, LinkError> {
        let key = new_key().map_err(local)?;
        let request = RenewCertificateRequest {
            csr: signing_request(&key)?,
            member_uid: self.member_uid.into(),
        };
        let response =
            with_timeout(AgentServiceClient::new(channel).renew_certificate(request)).await?;
        let granted = response.into_inner().credential.ok_or(LinkError::Ended)?;
        let renewed = Credential {
            fallback: fallback_of(&granted),
            certificate: granted.certificate,
            key: key.serialize_pem(),
            ca_bundle: granted.ca_bundle,
            ..old.clone()
        };
        let identity = Identity {
            credential: Some(renewed.clone()),
            ..self.identity.clone()
        };
        match self.identity_store.save(&identity).await {
            // Using a certificate from a new CA retires the saved one, so it must be saved first.
            Err(error) if renewed.ca_bundle != old.ca_bundle => return Err(error.into()),
            Err(error) => {
                tracing::warn!("the renewed certificate is in use, but could not be saved: {error}")
            }
            Ok(()) => {}
        }
        Ok(renewed)
    }
}
