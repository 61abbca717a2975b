//! A restore of the member puts the agent's Secrets back while the agent runs.

use towline_tests::prelude::*;

use super::agent_certificates::{held_by, moves_to, rotate};

#[tokio::test]
async fn a_work_that_comes_back_is_shown_and_can_be_removed() -> Result<()> {
    let plane = ControlPlane::private().start().await?;
    let fleet = Fleet::on(std::slice::from_ref(&plane)).await?;
    let shop = fleet.deliver_one("shop").await?;
    // A clean stop saves the Work.
    fleet.agent().terminate().await?;
    plane.back_up_etcd().await?;
    fleet.agent().start()?;
    fleet.client.delete("shop").await?;
    fleet.client.wait_for_removal("shop").await?;
    // The agent saves at most once a second.
    eventually("the agent to have saved all", async || {
        let audit = fleet.agent().audit()?;
        consistently(secs(2), "it writes nothing", async || audit.no_writes()).await
    })
    .await?;

    plane.restore_etcd().await?;
    fleet
        .client
        .wait_for_assignment("shop", "eu-1", "Deleting", Some("Revived"))
        .await?;
    plane.get(&shop).await?;
    fleet.client.delete("shop").await?;
    plane.wait_until_gone(&shop).await
}

#[tokio::test]
async fn a_retired_certificate_that_comes_back_with_an_old_lease_does_not_replace_the_current_one()
-> Result<()> {
    let options = Options::new()
        .without("--leader-elect")
        .args(["--lease-duration=4s"]);
    let fleet = Fleet::with(Broker::start().await?, options).await?;
    let agent = fleet.agent();
    let secret = object("v1", "Secret", &agent.namespace, "towline-agent-identity");
    let lease = object(
        "coordination.k8s.io/v1",
        "Lease",
        &agent.namespace,
        "towline-agent",
    );
    let old = fleet.plane().get(&secret).await?;
    // Certificates are dated to the second.
    tokio::time::sleep(secs(1)).await;
    let authority = rotate(&fleet.broker).await?;
    moves_to(agent, &authority).await?;
    fleet.deliver_one("before").await?;
    let current = held_by(agent).await?;

    fleet
        .plane()
        .patch(&secret, json!({"data": old["data"]}))
        .await?;
    fleet
        .plane()
        .patch(
            &lease,
            json!({"spec": {"holderIdentity": "an-earlier-pod"}}),
        )
        .await?;
    agent
        .wait_for_log("another replica has taken the Lease")
        .await?;
    moves_to(agent, &authority).await?;
    assert_eq!(held_by(agent).await?, current);
    fleet.deliver_one("after").await.map(drop)
}
