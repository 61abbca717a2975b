//! Gives agents their certificates: the first for a join token, and later ones for the one before.

use std::{sync::Arc, time::Duration};

use tonic::Status;
use towline_common::{
    model::{AtField, Invalid, clock::Time, names::check_label_value, token::JoinToken},
    runtime::net::HEARTBEAT_INTERVAL,
};
use towline_proto::v1::{self, register_response::Step};

use crate::{
    Broker,
    api::{Sink, internal},
    auth::Remote,
    fleet::{
        FleetError,
        events::Event,
        joining::{self, Admission, Application, Identity},
        records::Key,
    },
    pki::{FallbackCertificate, PublicKey},
    state::Intent,
};

/// Looking now and then costs less than waking every waiting agent at each commit.
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Applied {
    application: Arc<Application>,
    key: PublicKey,
}

pub(super) async fn apply(
    broker: &Broker,
    remote: &Remote,
    request: v1::RegisterRequest,
) -> Result<Applied, Status> {
    let refuse = |status| {
        broker
            .failures
            .refuse(remote.address, status, &broker.metrics)
    };
    let secret = match request.join_token.parse::<JoinToken>() {
        Ok(token) => token.secret,
        Err(error) => return Err(refuse(Status::unauthenticated(error.to_string())).await),
    };
    let mut application = Application {
        secret,
        name: request.cluster_name,
        member_uid: request.member_uid,
        key: String::new(),
    };
    // A wrong token gets no further than this: it costs no signature check, and no place in the ledger's queue.
    if let Err(error @ FleetError::Unauthenticated(_)) =
        application.admission(&broker.ledger.fleet())
    {
        return Err(refuse(error.into()).await);
    }
    if application.member_uid.is_empty() || check_label_value(&application.member_uid).is_err() {
        return Err(Invalid::new("memberUid", "this is not the UID of a namespace").into());
    }
    let key = PublicKey::from_csr(&request.csr).at("csr")?;
    application.key.clone_from(&key.hash);
    let application = Arc::new(application);
    let registering = application.clone();
    match broker
        .ledger
        .write(Intent::default(), move |tx| {
            joining::register(tx, &registering)
        })
        .await
    {
        Err(status) if status.code() == tonic::Code::Unauthenticated => Err(refuse(status).await),
        outcome => outcome
            .map(|()| remote.admit())
            .map(|()| Applied { application, key }),
    }
}

pub(super) async fn await_decision(
    broker: Arc<Broker>,
    applied: Applied,
    sink: Sink<v1::RegisterResponse>,
) -> Result<(), Status> {
    let mut next_heartbeat = tokio::time::Instant::now();
    loop {
        let admission = applied.application.admission(&broker.ledger.fleet())?;
        match admission.ok_or_else(|| {
            Status::permission_denied("the request to join was deleted or replaced")
        })? {
            Admission::Admitted { cluster, identity } => {
                let credential = issue(&broker, &applied.key, &cluster, identity)?;
                tracing::info!(workspace = %cluster.workspace, cluster = %cluster.name, "a cluster joined");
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
            Admission::Pending(_) => tokio::time::sleep(LOOK_EVERY).await,
        }
    }
}

pub(super) fn renew(
    broker: &Broker,
    identity: &Identity,
    request: &v1::RenewCertificateRequest,
) -> Result<v1::Credential, Status> {
    broker
        .ledger
        .fleet()
        .member(identity, Some(&request.member_uid))?;
    issue(
        broker,
        &PublicKey::from_csr(&request.csr).at("csr")?,
        &identity.cluster,
        identity.id.clone(),
    )
}

/// For an agent whose ordinary certificate is from a past that the store has lost.
pub(super) async fn renew_by_fallback(
    broker: &Broker,
    certificate: &FallbackCertificate,
    request: &v1::RenewCertificateRequest,
) -> Result<v1::Credential, Status> {
    let identity = &certificate.agent.identity;
    let fleet = broker.ledger.fleet();
    // One that the store has no record of must still be approved.
    if !fleet.is_unrecorded(identity) {
        fleet.member(identity, Some(&request.member_uid))?;
    }
    let key = PublicKey::from_csr(&request.csr).at("csr")?;
    if certificate.proves_lost_rotation(&fleet.authority) {
        rotate_past(broker, identity).await?;
    }
    issue(broker, &key, &identity.cluster, identity.id.clone())
}

/// The store has gone back to a CA that had been retired. It is retired again before any agent is told to trust it.
async fn rotate_past(broker: &Broker, witness: &Identity) -> Result<(), Status> {
    let known = broker.ledger.fleet().authority.clone();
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
    let rotation = broker.ledger.write(Intent::default(), move |tx| {
        if tx.authority.generation() > lost {
            return Ok(());
        }
        if tx.authority.key != known.key {
            return Err(FleetError::Unavailable(
                "the CA was rotated just now; try again".into(),
            ));
        }
        tx.put_authority(next);
        tx.note(Event::new("CaRotated", message));
        Ok(())
    });
    rotation.await
}

fn issue(
    broker: &Broker,
    key: &PublicKey,
    cluster: &Key,
    identity: String,
) -> Result<v1::Credential, Status> {
    let authority = broker.ledger.fleet().authority.clone();
    let now = Time::now();
    let lifetime = broker.agent_cert_ttl;
    let fallback = broker
        .fallback_ca
        .issue_agent(&authority, key, cluster, &identity, now, lifetime);
    Ok(v1::Credential {
        certificate: authority
            .issue_agent(key, cluster, &identity, now, lifetime)
            .map_err(internal)?,
        fallback_certificate: fallback.map_err(internal)?,
        fallback_ca: broker.fallback_ca.root().into(),
        ca_bundle: authority.bundle(),
        broker_id: authority.broker_id.clone(),
        workspace: cluster.workspace.to_string(),
        cluster: cluster.name.to_string(),
        identity,
    })
}
