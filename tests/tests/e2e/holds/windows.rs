//! A cluster changes only while its window is open, and is repaired at any time.

use towline_common::model::clock::Time;
use towline_tests::prelude::*;

use super::{close_window, comes_to_hold, is_held, settings, towline, value_on};
use crate::support::output::has_words;

#[tokio::test]
async fn a_change_waits_for_the_window_in_the_clusters_own_zone_across_a_restart() -> Result<()> {
    let fleet = Fleet::one().await?;
    fleet.deliver("app", &[settings(&fleet, "1")]).await?;
    // Far enough ahead for what comes before it, on a busy machine too.
    let opens = (Time::now().seconds() + 30) / 60 * 60 + 60;
    let in_india = opens / 60 + 5 * 60 + 30;
    let window = format!(
        "{} {} * * * for 1h in Asia/Kolkata",
        in_india % 60,
        in_india / 60 % 24
    );
    let set = fleet.cli(&["cluster", "set", "eu-1", "--window", &window])?;
    set.ok().await?;

    fleet.apply("app", &[settings(&fleet, "2")]).await?;
    let held = is_held(&fleet.client, "app", "eu-1").await?;
    let until = format!("until {}", Time::from_seconds(opens));
    has_words(&held.message, &["a closed window, set by admin", &until])?;
    let repaired = fleet.see_repaired(&settings(&fleet, "")).await?;
    assert_eq!(repaired["data"]["value"], "1");

    fleet.broker.restart().await?;
    eventually("the window's eve", async || {
        ensure!(Time::now().seconds() > opens - 40, "it is early");
        Ok(())
    })
    .await?;
    comes_to_hold(&fleet, 0, "2").await?;
    assert!(Time::now().seconds() >= opens);
    Ok(())
}

#[tokio::test]
async fn only_an_urgent_undo_passes_a_closed_window_and_a_deletion_waits() -> Result<()> {
    let fleet = Fleet::one().await?;
    fleet.deliver("app", &[settings(&fleet, "1")]).await?;
    fleet.deliver("app", &[settings(&fleet, "2")]).await?;
    close_window(&fleet.broker, "eu-1").await?;
    towline(&fleet.broker, "rollout undo app --now --wait").await?;
    assert_eq!(value_on(&fleet, 0).await?, "1");
    towline(&fleet.broker, "rollout undo app").await?;
    is_held(&fleet.client, "app", "eu-1").await?;

    fleet.client.delete("app").await?;
    let client = &fleet.client;
    client
        .wait_for_assignment("app", "eu-1", "Deleting", Some("Held"))
        .await?;
    let repaired = fleet.see_repaired(&settings(&fleet, "")).await?;
    assert_eq!(repaired["data"]["value"], "1");
    towline(&fleet.broker, "cluster set eu-1 --no-windows").await?;
    client.wait_for_removal("app").await?;
    fleet.plane().absent(&settings(&fleet, "")).await
}

#[tokio::test]
async fn a_bad_window_or_check_is_refused_with_its_field() -> Result<()> {
    let broker = Broker::start().await?;
    let cluster = |window: Value| {
        json!({
            "apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": "shop"},
            "spec": {"windows": [window]},
        })
    };
    let staged = |query: &str| {
        let prometheus = json!({"service": "monitoring/prometheus:9090", "query": query});
        let check = json!({"name": "errors", "prometheus": prometheus, "max": 0});
        let stage = json!({"name": "canary", "soak": "1m", "checks": [check]});
        let manifests = [config_map("default", "app", "1")];
        work_file(
            "app",
            json!({"placement": {"selector": {}}, "manifests": manifests, "rollout": {"stages": [stage]}}),
        )
    };
    for (document, field) in [
        (
            cluster(json!({"cron": "0 25 * * *", "duration": "1h"})),
            "spec.windows[0].cron",
        ),
        (
            cluster(json!({"cron": "0 2 * * *", "duration": "1h", "timeZone": "London"})),
            "spec.windows[0].timeZone",
        ),
        (
            staged("sum(rate(errors_total[1m])"),
            "spec.rollout.stages[0].checks[0].prometheus.query",
        ),
    ] {
        let apply = broker.cli(&["apply", "-f", "-"])?;
        let output = apply.stdin(document.to_string()).exits(1).await?;
        output.complains_of(&[field])?;
    }
    Ok(())
}
