//! A flood of changes is merged and holds up no other Work, and the agent keeps to its own request
//! rate.

use std::{cell::Cell, time::Duration};

use futures::{StreamExt, TryStreamExt, future::ready, stream};
use tokio::time::{Instant, interval};
use towline_tests::prelude::*;

use crate::support::{
    member::Widgets,
    store::commits,
    works::{apply_with, wait_for_reason, wait_for_report},
};

#[tokio::test]
async fn a_status_that_changes_a_hundred_times_a_second_is_reported_in_fewer_steps() -> Result<()> {
    let fleet = Fleet::one().await?;
    let widgets = Widgets::with_status();
    widgets.install(fleet.plane()).await?;
    let widget = widgets.widget("v1", &fleet.namespace, "busy");
    apply_with(
        &fleet,
        "busy",
        &[&widget],
        json!({"rules": [{"feedback": {"tick": "$.status.tick"}}]}),
    )
    .await?;
    wait_for_reason(&fleet, "busy", &widget, "NoStatus").await?;
    let before = commits(&fleet.broker).await?;
    let delivered = Cell::new(false);

    // It lasts until the other Work is Healthy, which has a deadline.
    let ticks = stream::unfold(interval(Duration::from_millis(10)), async |mut clock| {
        Some((clock.tick().await, clock))
    });
    let flood = (ticks.enumerate())
        .take_while(|(tick, _)| ready(*tick < 400 || !delivered.get()))
        .map(|(tick, _)| fleet.plane().patch_status(&widget, json!({"tick": tick})))
        .buffer_unordered(8)
        .try_fold(0.0, |changes, _| ready(Ok(changes + 1.0)));
    let other = async {
        wait_for_report(&fleet, "busy", &widget, "a tick", |report| {
            !report.feedback.is_empty()
        })
        .await?;
        fleet
            .deliver("other", &[config_map(&fleet.namespace, "settings", "1")])
            .await?;
        delivered.set(true);
        Ok(())
    };
    let (changes, ()) = tokio::try_join!(flood, other)?;

    fleet
        .plane()
        .patch_status(&widget, json!({"tick": "last"}))
        .await?;
    wait_for_report(&fleet, "busy", &widget, "the last tick", |report| {
        json!(report.feedback)["tick"] == "last"
    })
    .await?;
    let written = commits(&fleet.broker).await? - before;
    assert!(
        written <= changes / 2.0,
        "{changes} changes made {written} commits"
    );
    Ok(())
}

#[tokio::test]
async fn a_delete_repeated_ten_thousand_times_counts_once() -> Result<()> {
    let fleet = Fleet::one().await?;
    let held = config_map(&fleet.namespace, "held", "1");
    fleet.deliver("app", &[&held]).await?;
    fleet
        .plane()
        .patch(
            &held,
            json!({"metadata": {"finalizers": ["example.com/hold"]}}),
        )
        .await?;
    fleet.client.delete("app").await?;
    wait_for_reason(&fleet, "app", &held, "Finalizing").await?;
    let audit = fleet.agent().audit()?;

    let flood = stream::iter(0..10_000)
        .map(|_| fleet.client.delete("app"))
        .buffer_unordered(16)
        .try_collect::<()>();
    let settings = [config_map(&fleet.namespace, "settings", "1")];
    tokio::try_join!(flood, fleet.deliver("other", &settings))?;

    let events = fleet
        .cli(&[
            "events",
            "--work",
            "app",
            "--reason",
            "WorkDeleted",
            "-o",
            "json",
        ])?
        .json()
        .await?;
    assert_eq!(
        events["items"].as_array().map(Vec::len),
        Some(1),
        "{events}"
    );
    // The first may be logged late.
    let deletes = audit.matching(|call| call.is_delete() && call.name == "held")?;
    assert!(deletes.len() <= 1, "{deletes:?}");
    fleet
        .plane()
        .patch(&held, json!({"metadata": {"finalizers": null}}))
        .await?;
    fleet.client.wait_for_removal("app").await
}

#[tokio::test]
async fn the_agent_keeps_to_its_request_rate() -> Result<()> {
    let rate = 20.0;
    let burst = 5.0;
    let objects = 80;
    let options = Options::new().args([
        "--kube-api-qps",
        &rate.to_string(),
        "--kube-api-burst",
        &burst.to_string(),
    ]);
    let fleet = Fleet::with(Broker::start().await?, options).await?;
    let start = Instant::now();
    let audit = fleet.agent().audit()?;
    fleet
        .deliver("app", &config_maps(&fleet.namespace, objects, "1"))
        .await?;

    let requests = eventually("the requests to be logged", async || {
        let requests = audit
            .matching(|call| call.resource == "configmaps" && call.verb != "watch")?
            .len();
        ensure!(requests >= objects, "there are {requests}");
        Ok(requests as f64)
    })
    .await?;
    let took = start.elapsed().as_secs_f64();
    assert!(
        requests <= burst + rate * took + 1.0,
        "{requests} requests in {took:.2} s"
    );
    Ok(())
}
