//! Agents' certificates: renewal, expiry, the grace, and a new CA.

use std::collections::BTreeSet;

use tonic::Code;
use towline_tests::{Applicant, Certificate, FakeAgent, prelude::*, refused};

use super::{token, token_from};

pub(super) async fn held_by(agent: &Agent) -> Result<Certificate> {
    Certificate::parse(&agent.identity().await?.certificate)
}

/// Rotates the CA, and returns the new one's name.
pub(super) async fn rotate(broker: &Broker) -> Result<String> {
    let said = broker.cli(&["ca", "rotate"])?.ok().await?;
    let bundle = broker
        .client()?
        .broker()
        .get_info(v1::GetInfoRequest {})
        .await?
        .into_inner()
        .ca_bundle;
    let authority = Certificate::parse(&bundle)?;
    let fingerprint = aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA256,
        &hex::decode(&authority.public_key)?,
    );
    ensure!(said.contains(&hex::encode(fingerprint)), "{said}");
    Ok(authority.subject)
}

pub(super) async fn moves_to(agent: &Agent, authority: &str) -> Result<()> {
    eventually("a certificate from the new CA", async || {
        let held = held_by(agent).await?;
        ensure!(held.issuer == authority, "{held:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn short_certificates_are_renewed_with_new_keys_and_outlast_an_absence_and_a_rotation()
-> Result<()> {
    let plane = ControlPlane::shared(1).await?;
    let broker = Broker::start_with(Options::new().args(["--agent-cert-ttl", "6s"])).await?;
    let relay = Relay::start(broker.address())?;
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .via(&relay)
        .join()
        .await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;
    let delivered = fleet.deliver_one("app").await?;

    let mut expiries = BTreeSet::new();
    let mut keys = BTreeSet::new();
    eventually("three renewals", async || {
        let held = held_by(fleet.agent()).await?;
        expiries.insert(held.expires);
        keys.insert(held.public_key);
        ensure!(
            expiries.len() > 3,
            "it has held {} certificates",
            expiries.len()
        );
        Ok(())
    })
    .await?;
    assert!(keys.len() >= expiries.len(), "a key was used twice");
    assert!(
        !fleet
            .cli(&["events"])?
            .ok()
            .await?
            .contains("ClusterUnknown"),
        "a renewal took the cluster offline"
    );

    relay.refuse();
    fleet.client.wait_for_cluster("eu-1", "Unknown").await?;
    held_by(fleet.agent()).await?.outlive_by(secs(1)).await?;
    let authority = rotate(&fleet.broker).await?;
    relay.restore();
    moves_to(fleet.agent(), &authority).await?;
    fleet.deliver_one("after").await?;
    fleet.plane().untouched(&delivered).await
}

#[tokio::test]
async fn a_rotation_moves_a_connected_agent_and_retires_its_old_certificate() -> Result<()> {
    let fleet = Fleet::one().await?;
    let old = fleet
        .broker
        .client_as(None, Some(&fleet.agent().identity().await?))?;
    let earlier_token = token(&fleet.broker, &[]).await?;

    let authority = rotate(&fleet.broker).await?;
    moves_to(fleet.agent(), &authority).await?;
    eventually("the old certificate to be retired", async || {
        let renewal = old
            .agents()
            .renew_certificate(v1::RenewCertificateRequest::default())
            .await;
        refused(renewal, Code::Unauthenticated, &["retired"])
    })
    .await?;
    fleet.deliver_one("app").await?;

    let plane = ControlPlane::shared(1).await?;
    let latecomer = Agent::builder(&fleet.broker, &plane, "us-1")
        .token(&earlier_token)
        .join()
        .await?;
    assert_eq!(held_by(&latecomer).await?.issuer, authority);
    Ok(())
}

#[tokio::test]
async fn an_expired_certificate_can_do_nothing_but_renew() -> Result<()> {
    let broker = Broker::start_with(Options::new().args(["--agent-cert-ttl", "5s"])).await?;
    let member = FakeAgent::join(&broker, "eu-1").await?;
    Certificate::parse(&member.credential.certificate)?
        .outlive_by(secs(1))
        .await?;
    for method in ["AgentService/SyncWork", "AgentService/ReportStatus"] {
        refused(
            member.client.call(method, vec![]).await,
            Code::Unauthenticated,
            &["expired"],
        )?;
    }
    assert_eq!(
        member.renew(&Applicant::new()?).await?.identity,
        member.credential.identity
    );
    Ok(())
}

#[tokio::test]
async fn past_the_grace_an_agent_keeps_its_workloads_and_needs_a_new_token() -> Result<()> {
    let folder = Folder::new("token")?;
    let broker = Broker::start_with(Options::new().args([
        "--agent-cert-ttl",
        "6s",
        "--agent-cert-grace",
        "2s",
    ]))
    .await?;
    let file = folder.write("token", token(&broker, &[]).await?)?;
    let fleet = Fleet::with(broker, token_from(&file)).await?;
    let delivered = fleet.deliver_one("app").await?;

    fleet.agent().terminate().await?;
    held_by(fleet.agent()).await?.outlive_by(secs(3)).await?;
    fleet.agent().start()?;
    fleet.agent().wait_for_log("grace").await?;
    fleet.client.wait_for_cluster("eu-1", "Unknown").await?;
    fleet.plane().untouched(&delivered).await?;

    folder.write(
        "token",
        token(&fleet.broker, &["--cluster", "eu-1", "--replace"]).await?,
    )?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    fleet.plane().untouched(&delivered).await
}
