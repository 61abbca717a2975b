//! An object moves between Works without being made again, and two Works do not fight over one.

use towline_tests::prelude::*;

use super::{owned_by, released, remove};
use crate::support::{
    agent::stop_agent,
    barriers::works_reconciled,
    works::{deliver_with, wait_for_reason, work_with},
};

/// Applies the Works `left` and `right` together, with `object` in those that `holders` names.
async fn give(fleet: &Fleet, object: &Value, holders: &[&str]) -> Result<()> {
    let works = ["left", "right"].map(|name| {
        let own = config_map(&fleet.namespace, name, "1");
        let manifests: Vec<_> = [&own]
            .into_iter()
            .chain(holders.contains(&name).then_some(object))
            .collect();
        work_with(name, &manifests, json!({}))
    });
    fleet
        .cli(&["apply", "-f", "-"])?
        .stdin(documents(&works))
        .ok()
        .await
        .map(drop)
}

async fn both_healthy(fleet: &Fleet) -> Result<()> {
    fleet.client.wait_for_work("left", "Healthy").await?;
    fleet
        .client
        .wait_for_work("right", "Healthy")
        .await
        .map(drop)
}

async fn move_there_and_back(while_stopped: bool) -> Result<()> {
    let fleet = Fleet::one().await?;
    let web = service(&fleet.namespace, "web", "ClusterIP");
    give(&fleet, &web, &["left"]).await?;
    both_healthy(&fleet).await?;
    let delivered = fleet.plane().get(&web).await?;
    let audit = fleet.agent().audit()?;

    for holder in ["right", "left"] {
        if while_stopped {
            stop_agent(&fleet).await?;
        }
        give(&fleet, &web, &[holder]).await?;
        if while_stopped {
            fleet.agent().start()?;
        }
        both_healthy(&fleet).await?;
        owned_by(fleet.plane(), &delivered, holder).await?;
        // The old Work's tidying up must not hide the Service from the new one, which this makes
        // look again.
        fleet
            .see_repaired(&config_map(&fleet.namespace, holder, "1"))
            .await?;
        both_healthy(&fleet).await?;
        works_reconciled(&fleet).await?;
        fleet.client.work_is(holder, "Healthy").await?;
    }
    remove(&fleet, "right").await?;
    owned_by(fleet.plane(), &delivered, "left").await?;
    let deletes = audit.matching(|call| call.is_delete() && call.resource == "services")?;
    assert!(deletes.is_empty(), "{deletes:?}");
    Ok(())
}

#[tokio::test]
async fn a_service_moved_between_works_in_one_apply_keeps_its_uid() -> Result<()> {
    move_there_and_back(false).await
}

#[tokio::test]
async fn a_service_moved_while_the_agent_is_stopped_keeps_its_uid() -> Result<()> {
    move_there_and_back(true).await
}

#[tokio::test]
async fn an_object_waits_for_a_new_work_that_comes_late_even_under_a_delete_rule() -> Result<()> {
    let fleet = Fleet::one().await?;
    let own = config_map(&fleet.namespace, "own", "1");
    let web = service(&fleet.namespace, "web", "ClusterIP");
    let rules =
        json!({"rules": [{"match": {"kind": "Service"}, "policy": {"deletion": "Delete"}}]});
    deliver_with(&fleet, "left", &[&own, &web], rules.clone()).await?;
    let delivered = fleet.plane().get(&web).await?;

    // It cannot be rendered until the cluster has the variable.
    let late = config_map(&fleet.namespace, "late", "${cluster.vars.late}");
    let works = [
        work_with("left", &[&own], rules),
        work_with("right", &[&web, &late], json!({"substitute": true})),
    ];
    fleet
        .cli(&["apply", "-f", "-"])?
        .stdin(documents(&works))
        .ok()
        .await?;
    fleet.client.wait_for_work("left", "Healthy").await?;
    released(fleet.plane(), &delivered).await?;

    fleet
        .cli(&["cluster", "set", "eu-1", "--var", "late=1"])?
        .ok()
        .await?;
    both_healthy(&fleet).await?;
    owned_by(fleet.plane(), &delivered, "right").await
}

#[tokio::test]
async fn a_service_named_by_two_works_stays_with_the_first_in_a_steady_conflict() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let web = service(&fleet.namespace, "web", "ClusterIP");
    give(&fleet, &web, &["right"]).await?;
    both_healthy(&fleet).await?;
    let delivered = plane.get(&web).await?;

    give(&fleet, &web, &["left", "right"]).await?;
    for restart in [false, true] {
        if restart {
            stop_agent(&fleet).await?;
            fleet.agent().start()?;
        }
        fleet.client.wait_for_work("left", "Failed").await?;
        fleet.client.wait_for_work("right", "Healthy").await?;
        let conflict = wait_for_reason(&fleet, "left", &web, "Conflict").await?;
        assert!(conflict.message.contains("right"), "{conflict:?}");
        works_reconciled(&fleet).await?;
        fleet.client.work_is("left", "Failed").await?;
        fleet.client.work_is("right", "Healthy").await?;
        plane.untouched(&delivered).await?;
    }

    remove(&fleet, "left").await?;
    plane.untouched(&delivered).await
}
