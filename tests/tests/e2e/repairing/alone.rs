//! With the broker away the agent goes on repairing, also after its own restart.

use towline_tests::prelude::*;

use crate::support::member::wait_for_repair;

#[tokio::test]
async fn drift_is_repaired_with_the_broker_away_and_across_restarts_of_the_agent() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let agent = fleet.agent();
    let ns = &fleet.namespace;
    let login = secret(ns, "login", "swordfish");
    let dropped = config_map(ns, "dropped", "1");
    fleet
        .deliver(
            "app",
            &[&config_map(ns, "settings", "old"), &login, &dropped],
        )
        .await?;
    let settings = config_map(ns, "settings", "new");
    fleet.deliver("app", &[&settings, &login]).await?;
    let delivered_login = plane.get(&login).await?;
    fleet.broker.kill();

    let tamper = async || {
        plane
            .patch(&settings, json!({"data": {"value": "tampered"}}))
            .await?;
        plane.delete(&login).await
    };
    let repaired = async || {
        wait_for_repair(plane, &settings).await?;
        wait_for_repair(plane, &delivered_login).await?;
        plane.absent(&dropped).await
    };
    tamper().await?;
    repaired().await?;

    agent.terminate().await?;
    tamper().await?;
    agent.start()?;
    repaired().await?;

    agent.kill();
    tamper().await?;
    agent.start()?;
    repaired().await?;
    tamper().await?;
    repaired().await?;

    fleet.broker.restart().await?;
    agent.restart()?;
    assert_eq!(
        fleet.client.wait_for_work("app", "Healthy").await?.revision,
        2
    );
    Ok(())
}
