//! Gives agents their certificates: the first for a join token, and later ones for the one before.

use std::{sync::Arc, time::Duration};

use tonic::Status;
use towline_common::{
    model::{AtField, Invalid, clock::Time, names::check_label_value, token::JoinToken},
    runtime::{net::HEARTBEAT_INTERVAL, refusal::Refusal},
};
use towline_proto::v1::{self, register_response::Step};

use crate::{
    api::{error::ApiError, status::internal, streams::Sink},
    auth::{AuthError, FailedTokens, Remote},
    fleet::{
        auth::{
            identity::{Identity, authenticate, is_unrecorded},
            joining::{Admission, JoinRequest, admission_of, register_cluster},
        },
        model::{error::DecisionError, event::Event},
        records::Key,
    },
    pki::{FallbackCa, FallbackCertificate, PublicKey},
    state::{Intent, State, StateError},
};

/// Looking now and then costs less than waking every waiting agent at each commit.
const APPROVAL_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A request to join that has been stored.
pub(super) struct Registration {
    join_request: Arc<JoinRequest>,
    key: PublicKey,
}

/// Answers `Register` and `RenewCertificate`.
pub(crate) struct Credentials {
    pub(crate) state: State,
    pub(crate) fallback_ca: Arc<FallbackCa>,
    pub(crate) failed_tokens: Arc<FailedTokens>,
    pub(crate) agent_cert_ttl: Duration,
}

impl Credentials {
    pub(super) async fn register(
        &self,
        remote: &Remote,
        request: v1::RegisterRequest,
    ) -> Result<Registration, Status> {
        let refuse = |error: AuthError| self.failed_tokens.refuse(remote.address, error);
        let secret = match request.join_token.parse::<JoinToken>() {
            Ok(token) => token.secret,
            Err(error) => return Err(refuse(error.into()).await.into()),
        };
        let mut join_request = JoinRequest {
            secret,
            name: request.cluster_name,
            member_uid: request.member_uid,
            key: String::new(),
        };
        // A wrong token gets no further than this: it costs no signature check, and no place in the
        // writer's queue.
        if let Err(error) = admission_of(&self.state.fleet(), &join_request)
            && is_bad_token(&error)
        {
            return Err(refuse(error.into()).await.into());
        }
        if join_request.member_uid.is_empty()
            || check_label_value(&join_request.member_uid).is_err()
        {
            return Err(Invalid::new("memberUid", "this is not the UID of a namespace").into());
        }
        let key = PublicKey::from_csr(&request.csr).at("csr")?;
        join_request.key.clone_from(&key.hash);
        let join_request = Arc::new(join_request);
        let registering = join_request.clone();
        let written = self
            .state
            .write_behind_agents(move |tx| register_cluster(tx, &registering));
        match written.await {
            Ok(()) => {
                remote.admit();
                Ok(Registration { join_request, key })
            }
            Err(StateError::Refused(refusal)) if is_bad_credential(&refusal) => {
                Err(refuse(refusal.into()).await.into())
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn await_approval(
        self: Arc<Self>,
        registration: Registration,
        sink: Sink<v1::RegisterResponse>,
    ) -> Result<(), Status> {
        let mut next_heartbeat = tokio::time::Instant::now();
        loop {
            let admission = admission_of(&self.state.fleet(), &registration.join_request)?;
            let Some(admission) = admission else {
                return Err(Status::permission_denied(
                    "the request to join was deleted or replaced",
                ));
            };
            match admission {
                Admission::Admitted { cluster, identity } => {
                    let credential = self.issue(&registration.key, &cluster, identity)?;
                    tracing::info!(
                        workspace = %cluster.workspace,
                        cluster = %cluster.name,
                        "a cluster joined"
                    );
                    return sink
                        .send(v1::RegisterResponse {
                            step: Some(Step::Credential(credential)),
                        })
                        .await;
                }
                Admission::Pending(key) if next_heartbeat <= tokio::time::Instant::now() => {
                    next_heartbeat += HEARTBEAT_INTERVAL;
                    let pending = v1::PendingApproval {
                        workspace: key.workspace.to_string(),
                        cluster: key.name.to_string(),
                    };
                    sink.send(v1::RegisterResponse {
                        step: Some(Step::Pending(pending)),
                    })
                    .await?;
                }
                Admission::Pending(_) => tokio::time::sleep(APPROVAL_POLL_INTERVAL).await,
            }
        }
    }

    pub(super) fn renew(
        &self,
        identity: &Identity,
        request: &v1::RenewCertificateRequest,
    ) -> Result<v1::Credential, Status> {
        authenticate(&self.state.fleet(), identity, Some(&request.member_uid))?;
        let key = PublicKey::from_csr(&request.csr).at("csr")?;
        self.issue(&key, &identity.cluster, identity.id.clone())
    }

    /// For an agent whose ordinary certificate is from a past that the store has lost.
    pub(super) async fn renew_by_fallback(
        &self,
        certificate: &FallbackCertificate,
        request: &v1::RenewCertificateRequest,
    ) -> Result<v1::Credential, Status> {
        let identity = &certificate.agent.identity;
        let fleet = self.state.fleet();
        // One that the store has no record of must still be approved.
        if !is_unrecorded(&fleet, identity) {
            authenticate(&fleet, identity, Some(&request.member_uid))?;
        }
        let key = PublicKey::from_csr(&request.csr).at("csr")?;
        if certificate.proves_lost_rotation(&fleet.authority) {
            self.rotate_past(identity).await?;
        }
        self.issue(&key, &identity.cluster, identity.id.clone())
    }

    /// The store has gone back to a CA that had been retired. It is retired again before any agent
    /// is told to trust it.
    async fn rotate_past(&self, witness: &Identity) -> Result<(), Status> {
        let known = self.state.fleet().authority.clone();
        let lost = witness.generation;
        if known.generation() > lost {
            return Ok(());
        }
        let next = known.rotated_past(lost, Time::now()).map_err(internal)?;
        let message = format!(
            "generation {}, fingerprint {}; cluster {} showed that the store had lost generation {lost}",
            next.generation(),
            hex::encode(next.fingerprint().map_err(internal)?),
            witness.cluster,
        );
        let rotation = self.state.write(Intent::default(), move |tx| {
            if tx.authority.generation() > lost {
                return Ok(());
            }
            if tx.authority.key != known.key {
                return Err(DecisionError::CaChanged);
            }
            tx.put_authority(next);
            tx.record_state(Event::new("CaRotated", message));
            Ok(())
        });
        Ok(rotation.await?)
    }

    fn issue(
        &self,
        key: &PublicKey,
        cluster: &Key,
        identity: String,
    ) -> Result<v1::Credential, Status> {
        let authority = self.state.fleet().authority.clone();
        let now = Time::now();
        let lifetime = self.agent_cert_ttl;
        let fallback = self
            .fallback_ca
            .issue_agent(&authority, key, cluster, &identity, now, lifetime);
        Ok(v1::Credential {
            certificate: authority
                .issue_agent(key, cluster, &identity, now, lifetime)
                .map_err(internal)?,
            fallback_certificate: fallback.map_err(internal)?,
            fallback_ca: self.fallback_ca.root().into(),
            ca_bundle: authority.bundle(),
            broker_id: authority.broker_id.clone(),
            workspace: cluster.workspace.to_string(),
            cluster: cluster.name.to_string(),
            identity,
        })
    }
}

fn is_bad_token(refusal: &DecisionError) -> bool {
    matches!(ApiError::from(refusal), ApiError::Unauthenticated(_))
}

/// Whether a refusal counts as a failed token.
fn is_bad_credential(refusal: &DecisionError) -> bool {
    matches!(
        ApiError::from(refusal),
        ApiError::Unauthenticated(_)
            | ApiError::Refused(Refusal::CertificateExpired | Refusal::IdentityRefused, _)
    )
}
