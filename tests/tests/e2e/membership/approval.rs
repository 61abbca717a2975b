//! Clusters that wait: for an admin's decision, or as a record for their agent.

use tonic::Code;
use towline_tests::{Applicant, next, prelude::*, refused};

use super::{member_uid, token};
use crate::support::barriers::connections_failed;

#[tokio::test]
async fn a_cluster_gets_nothing_until_it_is_approved_and_may_restart_meanwhile() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::start().await?;
    let token = token(&broker, &["--manual-approval", "--label", "env=prod"]).await?;
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .token(&token)
        .start()
        .await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;
    let waiting = fleet.client.wait_for_cluster("eu-1", "Pending").await?;
    assert_eq!(
        (&*waiting.reason, waiting.member_uid),
        ("AwaitingApproval", member_uid(&plane).await?)
    );

    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.apply("app", &[&settings]).await?;
    // The token has one use, so this works only if the agent asks again with the same key.
    fleet.agent().kill();
    let requests = || fleet.agent().logs().matches("pending approval").count();
    let earlier = requests();
    fleet.agent().start()?;
    eventually("the broker to answer it again", async || {
        ensure!(requests() > earlier, "not yet");
        Ok(())
    })
    .await?;
    fleet.client.cluster_is("eu-1", "Pending").await?;
    plane.absent(&settings).await?;

    fleet.cli(&["cluster", "approve", "eu-1"])?.ok().await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    assert_eq!(
        fleet.client.cluster_metadata("eu-1").await?.labels["env"],
        "prod"
    );
    fleet
        .cli(&["cluster", "approve", "eu-1"])?
        .exits(1)
        .await?
        .complains_of(&["not waiting"])
}

#[tokio::test]
async fn a_denied_cluster_is_told_so_and_stays_out_after_a_restart() -> Result<()> {
    let plane = ControlPlane::shared(1).await?;
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let token = token(&broker, &["--manual-approval", "--uses", "5"]).await?;
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .token(&token)
        .start()
        .await?;
    client.wait_for_cluster("eu-1", "Pending").await?;

    broker.cli(&["cluster", "deny", "eu-1"])?.ok().await?;
    agent.wait_for_log("denied").await?;
    agent.kill();
    let denials = || agent.logs().matches("denied").count();
    let earlier = denials();
    agent.start()?;
    eventually("it to be denied again", async || {
        (denials() > earlier).then_some(()).context("not yet")
    })
    .await?;
    connections_failed(&agent, 2).await?;
    refused(client.cluster_status("eu-1").await, Code::NotFound, &[])
}

#[tokio::test]
async fn registration_streams_pending_and_then_the_certificate() -> Result<()> {
    use v1::register_response::Step;
    let broker = Broker::start().await?;
    let token = token(&broker, &["--manual-approval"]).await?;
    let mut answers = Applicant::new()?.register(&broker, &token, "eu-1").await?;
    let mut step = next(&mut answers).await?.step;
    assert!(
        matches!(&step, Some(Step::Pending(pending)) if pending.cluster == "eu-1"),
        "{step:?}"
    );

    broker.cli(&["cluster", "approve", "eu-1"])?.ok().await?;
    for _ in 0..3 {
        if matches!(step, Some(Step::Pending(_))) {
            step = next(&mut answers).await?.step;
        }
    }
    assert!(
        matches!(&step, Some(Step::Credential(credential)) if credential.cluster == "eu-1"),
        "{step:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_record_made_ahead_is_claimed_only_by_a_token_for_its_name() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let mut record = object("towline.dev/v1", "Cluster", "", "eu-1");
    record["metadata"]["labels"] = json!({"env": "prod"});
    for outcome in ["created", "unchanged"] {
        let said = broker
            .cli(&["apply", "-f", "-"])?
            .stdin(documents(&[&record]))
            .ok()
            .await?;
        assert!(said.contains("eu-1") && said.contains(outcome), "{said}");
    }
    assert_eq!(
        client.cluster_is("eu-1", "Pending").await?.reason,
        "NotJoined"
    );
    let made = client.cluster_metadata("eu-1").await?;
    let settings = config_map(&plane.new_namespace().await?, "settings", "1");
    broker
        .cli(&["apply", "app", "-f", "-", "-l", "env=prod"])?
        .stdin(documents(&[&settings]))
        .ok()
        .await?;

    let unbound = token(&broker, &[]).await?;
    refused(
        Applicant::new()?.join(&broker, &unbound, "eu-1").await,
        Code::AlreadyExists,
        &["--cluster eu-1"],
    )?;
    let bound = token(&broker, &["--cluster", "eu-1"]).await?;
    let _agent = Agent::builder(&broker, &plane, "eu-1")
        .token(&bound)
        .join()
        .await?;
    client.wait_for_work("app", "Healthy").await?;
    plane.get(&settings).await?;
    let claimed = client.cluster_metadata("eu-1").await?;
    assert_eq!((claimed.uid, claimed.labels), (made.uid, made.labels));
    Ok(())
}
