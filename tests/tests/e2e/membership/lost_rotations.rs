//! The store goes back to before a rotation of the CA. Agents return by themselves, and to a CA
//! that is new.

use std::fs;

use tonic::Code;
use towline_tests::{
    Applicant, Certificate, FakeAgent, Identity, postgres::Postgres, prelude::*, refused,
};

use super::agent_certificates::{held_by, moves_to, rotate};

/// A backup, and the key that it needs.
struct Backup(Folder);

impl Backup {
    async fn of(broker: &Broker) -> Result<Self> {
        let folder = Folder::new("saved")?;
        broker
            .cli(&["backup", &folder.file("backup")])?
            .ok()
            .await?;
        fs::copy(broker.file("encryption.key"), folder.file("key"))?;
        Ok(Self(folder))
    }

    async fn restore(&self, broker: &Broker) -> Result<()> {
        broker.kill();
        fs::remove_dir_all(broker.data_dir())?;
        broker
            .restore(&self.0.file("backup"), &self.0.file("key"))?
            .ok()
            .await?;
        broker.set_options(Options::new().args(["--encryption-key-file", &self.0.file("key")]));
        broker.restart().await
    }
}

/// Returns once every agent has connected with a certificate from the new CA.
async fn rotate_for_all(fleet: &Fleet) -> Result<()> {
    let authority = rotate(&fleet.broker).await?;
    for agent in &fleet.agents {
        // It would otherwise hear of the rotation with its next heartbeat.
        agent.restart()?;
        moves_to(agent, &authority).await?;
    }
    Ok(())
}

async fn current_ca(broker: &Broker) -> Result<Certificate> {
    Certificate::parse(
        &broker
            .client()?
            .broker()
            .get_info(v1::GetInfoRequest {})
            .await?
            .into_inner()
            .ca_bundle,
    )
}

/// Waits until the broker has left `retired` behind, and each agent works with a certificate from
/// its successor.
async fn all_return(fleet: &mut Fleet, retired: &Certificate, marker: &str) -> Result<()> {
    fleet.client = fleet.broker.client()?;
    eventually("the agents to return", async || {
        let current = current_ca(&fleet.broker).await?;
        ensure!(
            current.public_key != retired.public_key,
            "the retired CA is in use"
        );
        for agent in &fleet.agents {
            ensure!(
                held_by(agent).await?.issuer == current.subject,
                "{} has another CA's certificate",
                agent.cluster
            );
        }
        Ok(())
    })
    .await?;
    fleet.deliver_one(marker).await.map(drop)
}

async fn rotations(broker: &Broker) -> Result<usize> {
    Ok(broker
        .cli(&["events", "--reason", "CaRotated"])?
        .ok()
        .await?
        .matches("CaRotated")
        .count())
}

#[tokio::test]
async fn agents_return_to_a_backup_from_before_more_rotations_than_the_broker_keeps() -> Result<()>
{
    let mut fleet = Fleet::two().await?;
    let delivered = fleet.deliver_one("app").await?;
    let retired = current_ca(&fleet.broker).await?;
    let backup = Backup::of(&fleet.broker).await?;
    for _ in 0..7 {
        rotate_for_all(&fleet).await?;
    }

    // One agent runs on, and the other has only what it saved.
    fleet.agents[1].kill();
    backup.restore(&fleet.broker).await?;
    fleet.agents[1].start()?;
    all_return(&mut fleet, &retired, "after").await?;
    assert_eq!(
        rotations(&fleet.broker).await?,
        1,
        "each agent made the broker rotate"
    );

    backup.restore(&fleet.broker).await?;
    all_return(&mut fleet, &retired, "again").await?;
    fleet.plane().untouched(&delivered).await
}

#[tokio::test]
async fn an_agent_that_has_renewed_since_returns_to_a_store_that_was_copied_back() -> Result<()> {
    let broker = Broker::start_with(Options::new().args(["--agent-cert-ttl", "6s"])).await?;
    let mut fleet = Fleet::with(broker, Options::new()).await?;
    let retired = current_ca(&fleet.broker).await?;
    let folder = Folder::new("saved")?;
    let data = fleet.broker.data_dir();
    fleet.broker.kill();
    Command::new("cp")
        .args(["-pR", &data, &folder.file("copy")])
        .ok()
        .await?;
    fleet.broker.restart().await?;
    rotate_for_all(&fleet).await?;
    for _ in 0..2 {
        let held = held_by(fleet.agent()).await?;
        eventually("a renewal", async || {
            (held_by(fleet.agent()).await? != held)
                .then_some(())
                .context("not yet")
        })
        .await?;
    }

    fleet.broker.kill();
    fs::remove_dir_all(&data)?;
    fs::rename(folder.file("copy"), &data)?;
    held_by(fleet.agent()).await?.outlive_by(secs(1)).await?;
    fleet.broker.restart().await?;
    all_return(&mut fleet, &retired, "after").await
}

#[tokio::test]
async fn agents_return_when_the_database_loses_a_rotation_under_running_brokers() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [first, second] = postgres.brokers().await?;
    let near = Agent::builder(&first, &ControlPlane::shared(0).await?, "eu-1")
        .join()
        .await?;
    let far = Agent::builder(&second, &ControlPlane::shared(1).await?, "us-1")
        .join()
        .await?;
    let mut fleet = Fleet::of(first, vec![near, far]).await?;
    let retired = current_ca(&fleet.broker).await?;
    postgres.save().await?;
    rotate_for_all(&fleet).await?;
    let lost = current_ca(&fleet.broker).await?;

    postgres.rewind().await?;
    eventually("a CA that is neither", async || {
        let current = current_ca(&fleet.broker).await?;
        ensure!(
            current != lost && current != retired,
            "it is {}",
            current.subject
        );
        Ok(())
    })
    .await?;
    all_return(&mut fleet, &retired, "after").await
}

#[tokio::test]
async fn a_cluster_that_joined_after_the_backup_waits_for_approval_under_either_ca() -> Result<()> {
    let broker = Broker::start().await?;
    let backup = Backup::of(&broker).await?;
    let early = Agent::builder(&broker, &ControlPlane::shared(0).await?, "eu-1")
        .join()
        .await?;
    early.kill();
    rotate(&broker).await?;
    let late = Agent::builder(&broker, &ControlPlane::shared(1).await?, "us-1")
        .join()
        .await?;
    backup.restore(&broker).await?;

    // The late one makes the broker retire the CA of the early one.
    let fleet = Fleet::of(broker, vec![early, late]).await?;
    fleet.client.wait_for_cluster("us-1", "Pending").await?;
    fleet.agent().start()?;
    for cluster in ["eu-1", "us-1"] {
        fleet.client.wait_for_cluster(cluster, "Pending").await?;
        fleet.cli(&["cluster", "approve", cluster])?.ok().await?;
    }
    fleet.deliver_one("app").await.map(drop)
}

#[tokio::test]
async fn an_identity_that_was_saved_without_a_fallback_gets_one_at_once() -> Result<()> {
    let fleet = Fleet::one().await?;
    let secret = object(
        "v1",
        "Secret",
        &fleet.agent().namespace,
        "towline-agent-identity",
    );
    fleet.agent().terminate().await?;
    fleet
        .plane()
        .patch(
            &secret,
            json!({"data": {"fallback.crt": null, "fallback-ca.crt": null}}),
        )
        .await?;
    fleet.agent().start()?;
    eventually("a fallback certificate", async || {
        fleet.plane().get(&secret).await?["data"]
            .get("fallback.crt")
            .map(drop)
            .context("there is none")
    })
    .await?;
    let renewed = held_by(fleet.agent()).await?;
    fleet.deliver_one("app").await?;
    assert_eq!(
        held_by(fleet.agent()).await?,
        renewed,
        "it goes on renewing"
    );
    Ok(())
}

/// Shows the fallback certificate of `credential`, which is for the key of `applicant`.
fn by_fallback(
    broker: &Broker,
    member: &FakeAgent,
    credential: &v1::Credential,
    applicant: &Applicant,
) -> Result<FakeAgent> {
    let identity = Identity {
        certificate: credential.fallback_certificate.clone(),
        key: applicant.private_key(),
    };
    let client = broker.client_as(None, Some(&identity))?;
    Ok(FakeAgent {
        client,
        identity,
        member_uid: member.member_uid.clone(),
        credential: credential.clone(),
    })
}

#[tokio::test]
async fn a_fallback_certificate_does_nothing_against_a_store_that_has_lost_nothing() -> Result<()> {
    let broker = Broker::start().await?;
    let member = FakeAgent::join(&broker, "eu-1").await?;
    let key = Applicant::new()?;
    let credential = member.renew(&key).await?;
    // With the last rotation the broker no longer keeps the CA that the certificate names.
    for _ in 0..7 {
        let holder = by_fallback(&broker, &member, &credential, &key)?;
        refused(
            holder.renew(&key).await,
            Code::FailedPrecondition,
            &["has lost none"],
        )?;
        refused(
            holder.connect(vec![]).await,
            Code::Unauthenticated,
            &["only be renewed"],
        )?;
        rotate(&broker).await?;
    }
    assert_eq!(rotations(&broker).await?, 7);
    Ok(())
}

#[tokio::test]
async fn after_a_restore_a_fallback_certificate_ends_as_an_ordinary_one_does() -> Result<()> {
    let broker = Broker::start().await?;
    let kept = FakeAgent::join(&broker, "eu-1").await?;
    let deleted = FakeAgent::join(&broker, "us-1").await?;
    let backup = Backup::of(&broker).await?;
    rotate(&broker).await?;
    let key = Applicant::new()?;
    let credentials = [kept.renew(&key).await?, deleted.renew(&key).await?];
    backup.restore(&broker).await?;

    broker.cli(&["delete", "cluster", "us-1"])?.ok().await?;
    let revoked = by_fallback(&broker, &deleted, &credentials[1], &key)?;
    refused(
        revoked.renew(&key).await,
        Code::Unauthenticated,
        &["revoked"],
    )?;
    let copied = by_fallback(&broker, &deleted, &credentials[0], &key)?;
    refused(
        copied.renew(&key).await,
        Code::Unauthenticated,
        &["copied to another cluster"],
    )?;
    assert_eq!(
        rotations(&broker).await?,
        0,
        "a refused certificate made the broker rotate"
    );

    let holder = by_fallback(&broker, &kept, &credentials[0], &key)?;
    let credential = holder.renew(&key).await?;
    let identity = Identity {
        certificate: credential.certificate.clone(),
        key: key.private_key(),
    };
    let client = broker.client_as(None, Some(&identity))?;
    let _session = FakeAgent {
        client,
        identity,
        member_uid: kept.member_uid.clone(),
        credential,
    }
    .connect(vec![])
    .await?;
    refused(
        holder.renew(&key).await,
        Code::Unauthenticated,
        &["retired"],
    )?;
    refused(kept.renew(&key).await, Code::Unauthenticated, &["retired"])
}
