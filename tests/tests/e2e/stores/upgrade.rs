//! A running fleet goes from the last release to today's programs: first the broker, then the
//! agents.

use towline_tests::postgres::Postgres;

use super::{
    release::Release,
    rich_fleet::{CLUSTERS, GATED, LEAVING, RichFleet, survey},
    *,
};

#[tokio::test]
#[ignore = "it needs the last release's programs; run `make test-upgrade`"]
async fn a_fleet_on_sqlite_is_upgraded_while_it_runs() -> Result<()> {
    upgrade(None).await
}

#[tokio::test]
#[ignore = "it needs the last release's programs; run `make test-upgrade`"]
async fn a_fleet_on_postgresql_is_upgraded_while_it_runs() -> Result<()> {
    upgrade(Some(&Postgres::start().await?)).await
}

async fn upgrade(postgres: Option<&Postgres>) -> Result<()> {
    let mut fleet = RichFleet::make(Release::Last, &unique("upgrade"), postgres).await?;
    upgrade_broker(&fleet).await?;
    go_on_with_earlier_agents(&fleet).await?;
    fleet.release = Release::Today;
    upgrade_agents(&fleet).await?;
    fleet.open_gates(GATED[1]).await?;
    fleet.end_the_rest().await?;

    fleet.broker.terminate().await?;
    fleet.broker.set_options(Release::Last.broker()?);
    refuses(&fleet.broker, "run a newer towline-broker").await?;
    fleet.broker.set_options(Release::Today.broker()?);
    fleet.broker.restart().await?;
    fleet
        .client
        .wait_for_work("history", "Healthy")
        .await
        .map(drop)
}

async fn upgrade_broker(fleet: &RichFleet) -> Result<()> {
    let audits = fleet.audits()?;
    let mut before = survey::take(Release::Last, &fleet.broker).await?;
    // Other tests change the members meanwhile.
    before
        .values_mut()
        .for_each(|answer| survey::forget(answer, &["facts"]));
    fleet.broker.terminate().await?;
    fleet.broker.set_options(Release::Today.broker()?);
    fleet.broker.restart().await?;
    fleet.client.wait_for_cluster("eu-1", "Ready").await?;
    for release in [Release::Last, Release::Today] {
        eventually("the same answers", async || {
            survey::still_holds(&before, release, &fleet.broker).await
        })
        .await?;
    }
    fleet.wrote_only(&audits, &[], &CLUSTERS[..1]).await
}

async fn go_on_with_earlier_agents(fleet: &RichFleet) -> Result<()> {
    let audits = fleet.audits()?;
    fleet.rest().start()?;
    fleet.see_tombstones_obeyed().await?;
    fleet.open_gates(GATED[0]).await?;
    fleet
        .wrote_only(&audits, &[&LEAVING[..], &GATED[0]].concat(), &CLUSTERS)
        .await
}

async fn upgrade_agents(fleet: &RichFleet) -> Result<()> {
    let audits = fleet.audits()?;
    for agent in &fleet.agents {
        agent.terminate().await?;
        fleet
            .client
            .wait_for_cluster(&agent.cluster, "Unknown")
            .await?;
        agent.set_options(Release::Today.agent()?);
        agent.start()?;
        fleet
            .client
            .wait_for_cluster(&agent.cluster, "Ready")
            .await?;
    }
    for work in [
        "rendered",
        "divided",
        "dependent",
        "migration",
        "history",
        "completed",
        "giver",
    ] {
        fleet.client.wait_for_work(work, "Healthy").await?;
    }
    fleet.wrote_only(&audits, &[], &CLUSTERS).await
}
