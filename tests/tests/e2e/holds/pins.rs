//! Pins, with what revisions prune and with charts.

use towline_tests::prelude::*;

use super::{Chart, close_window, comes_to_hold, is_held, settings, towline, value_on};
use crate::support::output::has_words;

#[tokio::test]
async fn one_member_goes_back_to_a_kept_revision_and_forward_again() -> Result<()> {
    let fleet = Fleet::two().await?;
    let broker = &fleet.broker;
    towline(broker, "workspace set --keep-revisions 3").await?;
    let old = secret(&fleet.namespace, "old", "1");
    let new = service(&fleet.namespace, "new", "ClusterIP");
    fleet
        .deliver("app", &[&settings(&fleet, "1"), &old])
        .await?;
    for value in ["2", "3"] {
        fleet
            .deliver("app", &[&settings(&fleet, value), &new])
            .await?;
    }

    towline(
        broker,
        "cluster pin eu-1 --work app --revision 1 --reason audit",
    )
    .await?;
    comes_to_hold(&fleet, 0, "1").await?;
    fleet.plane().wait_until_gone(&new).await?;
    fleet.plane().get(&old).await?;
    for value in ["4", "5", "6"] {
        fleet
            .apply("app", &[&settings(&fleet, value), &new])
            .await?;
    }
    comes_to_hold(&fleet, 1, "6").await?;
    broker.restart().await?;
    let held = is_held(&fleet.client, "app", "eu-1").await?;
    has_words(
        &held.message,
        &["a pin of app at revision 1 by admin", "audit"],
    )?;
    assert_eq!(value_on(&fleet, 0).await?, "1");
    towline(broker, "rollout history app --revision 1").await?;
    let trimmed = fleet.cli(&["rollout", "history", "app", "--revision", "2"])?;
    trimmed.exits(1).await?;

    towline(broker, "cluster unpin eu-1 --work app").await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    fleet.plane().get(&new).await?;
    fleet.plane().absent(&old).await
}

#[tokio::test]
async fn a_held_members_chart_is_tried_and_compared_but_not_delivered() -> Result<()> {
    let broker = Broker::start_with(Options::new().renderers()?).await?;
    let fleet = Fleet::with(broker, Options::new()).await?;
    let broker = &fleet.broker;
    let chart = Chart::showing(&fleet, "{{ required `v is missing` .Values.v }}")?;
    let first = json!({"v": "${cluster.vars.v:-1}"});
    chart.command("apply", first)?.args(["--wait"]).ok().await?;

    towline(broker, "cluster pin eu-1 --work app").await?;
    towline(broker, "cluster set eu-1 --var v=other").await?;
    is_held(&fleet.client, "app", "eu-1").await?;
    assert_eq!(value_on(&fleet, 0).await?, "1");
    towline(broker, "cluster unpin eu-1 --work app").await?;
    comes_to_hold(&fleet, 0, "other").await?;

    close_window(broker, "eu-1").await?;
    let broken = chart.command("apply", json!({}))?.exits(0).await?;
    broken.complains_of(&["v is missing"])?;
    for flags in [&[][..], &["--live"]] {
        let diff = chart.command("diff", json!({"v": "next"}))?.args(flags);
        let output = diff.exits(1).await?;
        has_words(&output.stdout, &["+ value: next"])?;
        output.complains_of(&["a closed window"])?;
    }
    chart.command("apply", json!({"v": "next"}))?.ok().await?;
    is_held(&fleet.client, "app", "eu-1").await?;
    assert_eq!(value_on(&fleet, 0).await?, "other");
    towline(broker, "cluster set eu-1 --no-windows").await?;
    comes_to_hold(&fleet, 0, "next").await
}
