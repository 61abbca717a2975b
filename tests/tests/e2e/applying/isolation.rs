//! A dead API, an invalid object and a rival controller each cost only the objects that they touch.

use std::time::Duration;

use towline_tests::prelude::*;

use crate::support::{
    agent::stop_agent,
    barriers::works_reconciled,
    member::{Widgets, edit_as},
    works::{CLUSTER, wait_for_verdict},
};

/// Far above what a backoff sends in a few seconds, and far below a loop without one.
const FEW_WRITES: usize = 15;
/// Retries start 200 ms apart and double, so a handful fit in this.
const RETRY_WINDOW: Duration = secs(3);

#[tokio::test]
async fn a_dead_api_service_holds_up_no_other_kind_and_hides_no_object() -> Result<()> {
    let fleet = Fleet::on(&[ControlPlane::private().start().await?]).await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let widgets = Widgets::only_v1();
    let [staying, leaving, new] =
        ["staying", "leaving", "new"].map(|name| widgets.widget("v1", ns, name));
    fleet
        .deliver("staying", &[&widgets.definition(), &staying])
        .await?;
    fleet.deliver("leaving", &[&leaving]).await?;
    let before = plane.get(&staying).await?;

    // Without its label the API server no longer keeps this registration pointed at itself.
    let registration = object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "",
        &format!("v1.{}", widgets.group),
    );
    let dead = json!({
        "metadata": {"labels": {"kube-aggregator.kubernetes.io/automanaged": null}},
        "spec": {"service": {"namespace": ns, "name": "nobody", "port": 443}, "insecureSkipTLSVerify": true},
    });
    plane.patch(&registration, dead).await?;
    eventually("the API to fail", async || {
        plane.find(&staying).await.err().context("it still answers")
    })
    .await?;

    fleet.client.delete("leaving").await?;
    fleet.apply("new", &[&new]).await?;
    wait_for_verdict(&fleet, "new", &new, "Progressing", "ApiUnavailable").await?;
    fleet.deliver("other", &config_maps(ns, 50, "1")).await?;
    // A new agent has to discover the kinds with one group failing.
    stop_agent(&fleet).await?;
    fleet.agent().start()?;
    fleet.deliver("other", &config_maps(ns, 50, "2")).await?;
    // The cluster is Ready only once the new agent has reported on every Work that it holds.
    wait_for_verdict(&fleet, "leaving", &leaving, "Deleting", "ApiUnavailable").await?;
    fleet.client.work_is("leaving", "Deleting").await?;

    plane.delete(&registration).await?;
    fleet.client.wait_for_removal("leaving").await?;
    plane.absent(&leaving).await?;
    for work in ["new", "staying"] {
        fleet.client.wait_for_work(work, "Healthy").await?;
    }
    plane.untouched(&before).await
}

#[tokio::test]
async fn one_invalid_object_among_five_hundred_fails_alone_and_is_not_hammered() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut maps = config_maps(&fleet.namespace, 500, "1");
    maps[250]["data"] = json!({"not a key": "1"});
    fleet.apply("app", &maps).await?;
    let status = eventually("all the others", async || {
        let status = fleet.client.assignment("app", CLUSTER).await?;
        ensure!(
            status.healthy_objects == 499,
            "{} are healthy",
            status.healthy_objects
        );
        Ok(status)
    })
    .await?;
    assert_eq!((&*status.state, &*status.reason), ("Failed", "Invalid"));
    assert!(status.message.contains("item-250"), "{}", status.message);

    let audit = fleet.agent().audit()?;
    let is_retried_alone = async || {
        let writes =
            audit.matching(|request| request.is_write() && request.namespace == fleet.namespace)?;
        ensure!(
            writes.len() <= FEW_WRITES && writes.iter().all(|write| write.name == "item-250"),
            "{writes:?}"
        );
        Ok(())
    };
    consistently(
        RETRY_WINDOW,
        "it alone is retried, and seldom",
        is_retried_alone,
    )
    .await?;
    works_reconciled(&fleet).await?;
    audit.none(|it| it.is_write() && it.namespace == fleet.namespace && it.name != "item-250")?;
    fleet
        .deliver("app", &config_maps(&fleet.namespace, 500, "1"))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_rival_that_rewrites_an_object_is_named_and_not_raced() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let contested = config_map(ns, "contested", "ours");
    let calm = config_map(ns, "calm", "ours");
    fleet.deliver("app", &[&contested, &calm]).await?;

    let rival = async {
        let mut pace = tokio::time::interval(Duration::from_millis(25));
        loop {
            pace.tick().await;
            if let Err(error) = edit_as(
                &fleet,
                "rival-operator",
                &contested,
                json!({"data": {"value": "theirs"}}),
            )
            .await
            {
                return error;
            }
        }
    };
    let checks = async {
        let status =
            wait_for_verdict(&fleet, "app", &contested, "Progressing", "Contested").await?;
        ensure!(status.message.contains("rival-operator"), "{status:?}");
        let audit = fleet.agent().audit()?;
        // The repair of the other object, which follows, shows that the agent was not just starved.
        consistently(RETRY_WINDOW, "the agent backs off", async || {
            let writes =
                audit.matching(|request| request.is_write() && request.name == "contested")?;
            ensure!(writes.len() <= FEW_WRITES, "{} writes", writes.len());
            Ok(())
        })
        .await?;
        fleet
            .plane()
            .patch(&calm, json!({"data": {"value": "edited"}}))
            .await?;
        fleet
            .plane()
            .wait_for_field(&calm, "/data/value", "ours")
            .await
    };
    tokio::select! {
        error = rival => return Err(error),
        outcome = checks => outcome?,
    };
    fleet
        .plane()
        .wait_for_field(&contested, "/data/value", "ours")
        .await?;
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}
