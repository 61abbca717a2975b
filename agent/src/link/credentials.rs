//! Gets the agent its certificates. Private keys are made here and never leave the member.

use rcgen::{CertificateParams, KeyPair};
use tonic::{Code, Streaming, transport::Channel};
use towline_common::{
    model::token::JoinToken,
    runtime::{
        files,
        net::{Dialer, Trust, fingerprint, new_key, parse_certificates},
        refusal::Refusal,
    },
};
use towline_proto::v1::{
    self, RegisterRequest, RegisterResponse, RenewCertificateRequest,
    agent_service_client::AgentServiceClient, register_response::Step,
};

use super::{
    BrokerClient,
    error::{JoinTokenError, LinkError, with_timeout},
};
use crate::{
    blockers,
    identity::{Credential, Fallback, Identity, JoinRequest, Membership},
};

fn signing_request(key: &KeyPair) -> Result<String, rcgen::Error> {
    CertificateParams::default().serialize_request(key)?.pem()
}

fn fallback_of(granted: &v1::Credential) -> Option<Fallback> {
    if granted.fallback_certificate.is_empty() {
        return None;
    }
    Some(Fallback {
        certificate: granted.fallback_certificate.clone(),
        ca: granted.fallback_ca.clone(),
    })
}

impl BrokerClient<'_> {
    pub(super) fn read_token(&self) -> Result<JoinToken, JoinTokenError> {
        if let Some(text) = &self.options.join_token {
            return text.parse().map_err(JoinTokenError::InvalidFlag);
        }
        let Some(path) = self.options.join_token_file.clone() else {
            return Err(JoinTokenError::Missing);
        };
        match files::read_text(&path) {
            Ok(text) => text
                .parse()
                .map_err(|error| JoinTokenError::InvalidFile { path, error }),
            Err(error) => Err(JoinTokenError::UnreadableFile { path, error }),
        }
    }

    /// A token that is worth trying after `error`: one not yet used, if the identity is refused or
    /// it is for another broker.
    pub(super) fn new_token(
        &self,
        credential: &Credential,
        error: &LinkError,
    ) -> Option<JoinToken> {
        // An agent that has joined needs no token, so a missing one is no error.
        let token = self.read_token().ok()?;
        if token.secret.id() == credential.membership.token {
            return None;
        }
        let known = parse_certificates(&credential.ca_bundle).unwrap_or_default();
        let is_for_another_ca = !known
            .iter()
            .any(|ca| fingerprint(ca) == Some(token.ca_fingerprint));
        let is_worth_it = match error {
            LinkError::Dial(_)
            | LinkError::Silence
            | LinkError::Ended
            | LinkError::Rejoin { .. } => is_for_another_ca,
            LinkError::JoinToken(_)
            | LinkError::SigningRequest(_)
            | LinkError::PinnedCa(_)
            | LinkError::UnusableIdentity(_) => true,
            LinkError::Broker(_) | LinkError::SaveIdentity(_) => error.is(Refusal::IdentityRefused),
        };
        is_worth_it.then_some(token)
    }

    /// Trades the token for a certificate, and saves the new identity.
    pub(super) async fn register(&mut self, token: &JoinToken) -> Result<(), LinkError> {
        let dialer =
            Dialer::new(Trust::Pinned(token.ca_fingerprint), None).map_err(LinkError::PinnedCa)?;
        let dialer = dialer.with_local_address(self.local_address);
        let addresses = self.addresses(Some(token.broker.clone()));
        let (_, channel) = dialer.dial_any(&addresses).await?;
        let key = self.request_key(token).await?;
        let cluster_name = self.options.cluster_name.as_deref().unwrap_or_default();
        let request = RegisterRequest {
            join_token: token.reveal(),
            cluster_name: cluster_name.into(),
            member_uid: self.member_uid.into(),
            csr: signing_request(&key)?,
        };
        let mut client = AgentServiceClient::new(channel);
        let mut steps = self.send_registration(&mut client, request).await?;
        let granted = self.wait_for_approval(&mut steps).await?;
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

    async fn send_registration(
        &self,
        client: &mut AgentServiceClient<Channel>,
        request: RegisterRequest,
    ) -> Result<Streaming<RegisterResponse>, LinkError> {
        let mut outcome = with_timeout(client.register(request.clone())).await;
        // The token is bound to no name and none was given, so the agent goes back under the one
        // that it had.
        if let Err(LinkError::Broker(status)) = &outcome
            && status.code() == Code::InvalidArgument
            && request.cluster_name.is_empty()
            && let Some(old) = &self.identity.credential
        {
            let named = RegisterRequest {
                cluster_name: old.membership.cluster.clone(),
                ..request
            };
            outcome = with_timeout(client.register(named)).await;
        }
        Ok(outcome?.into_inner())
    }

    async fn wait_for_approval(
        &self,
        steps: &mut Streaming<RegisterResponse>,
    ) -> Result<v1::Credential, LinkError> {
        loop {
            let response = with_timeout(steps.message()).await?;
            match response.ok_or(LinkError::Ended)?.step {
                Some(Step::Credential(granted)) => return Ok(granted),
                Some(Step::Pending(pending)) => {
                    let reason = format!(
                        "pending approval: an admin of workspace {} must run `towline cluster approve {}`",
                        pending.workspace, pending.cluster
                    );
                    if self.monitor.block(blockers::BROKER, &reason) {
                        tracing::info!("{reason}");
                    }
                }
                None => {}
            }
        }
    }

    async fn save_identity(&mut self, identity: Identity) -> Result<(), LinkError> {
        self.identity_store.save(&identity).await?;
        self.identity = identity;
        Ok(())
    }

    /// The key of an earlier attempt with this token, or a new one, which is saved first.
    async fn request_key(&mut self, token: &JoinToken) -> Result<KeyPair, LinkError> {
        if let Some(earlier) = &self.identity.request
            && earlier.token == token.secret.id()
            && let Ok(key) = KeyPair::from_pem(&earlier.key)
        {
            return Ok(key);
        }
        let key = new_key()?;
        let request = JoinRequest {
            token: token.secret.id(),
            key: key.serialize_pem(),
        };
        let identity = Identity {
            request: Some(request),
            ..self.identity.clone()
        };
        self.save_identity(identity).await?;
        Ok(key)
    }

    /// Renews by the fallback certificate, if a store that has gone back would explain `error`.
    pub(super) async fn renew_by_fallback(
        &self,
        old: &Credential,
        error: LinkError,
    ) -> Result<Credential, LinkError> {
        let met_untrusted = error.met_untrusted();
        let may_be_restore = met_untrusted || error.is(Refusal::IdentityRefused);
        let fallback = match &old.fallback {
            Some(fallback) if may_be_restore => fallback,
            _ => return Err(error),
        };
        let renew = async {
            let trust = Trust::bundle(&fallback.ca).map_err(LinkError::UnusableIdentity)?;
            let dialer = Dialer::new(trust, Some((&fallback.certificate, &old.key)))
                .map_err(LinkError::UnusableIdentity)?
                .for_fallback_ca();
            let from_token = old.membership.broker.parse().ok();
            let (_, channel) = dialer.dial_any(&self.addresses(from_token)).await?;
            self.renew(old, channel).await
        };
        renew.await.map_err(|second| match second {
            // The server has proved to be the broker, so these say more than that it was not
            // trusted.
            LinkError::SaveIdentity(_) => second,
            _ if met_untrusted && second.is(Refusal::IdentityRefused) => second,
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
        let key = new_key()?;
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
