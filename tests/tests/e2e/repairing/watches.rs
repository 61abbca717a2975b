//! Watches fail one by one and resume, and what happened meanwhile is found.

use towline_tests::prelude::*;

use crate::support::{
    agent::stop_agent,
    member::{Widgets, wait_for_repair},
    rights::{EVERYTHING, confined_fleet, grant, rule, user},
    works::{wait_for_reason, wait_for_report},
};

#[tokio::test]
async fn a_kind_that_is_removed_stops_no_other_and_resumes_when_it_returns() -> Result<()> {
    let fleet = Fleet::one().await?;
    let widgets = Widgets::plain();
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    widgets.install(plane).await?;
    let widget = widgets.widget("v1", ns, "gear");
    let settings = config_map(ns, "settings", "1");
    fleet.deliver("app", &[&widget, &settings]).await?;

    widgets.uninstall(plane).await?;
    assert_eq!(
        wait_for_reason(&fleet, "app", &widget, "KindNotServed")
            .await?
            .state,
        "Progressing"
    );
    plane.delete(&settings).await?;
    wait_for_repair(plane, &settings).await?;

    widgets.install(plane).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    plane.delete(&widget).await?;
    eventually("the repair", async || plane.get(&widget).await)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_kind_that_may_not_be_listed_is_polled_with_a_warning_and_stops_no_other() -> Result<()> {
    let fleet = confined_fleet().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let rules = [
        rule("configmaps", EVERYTHING),
        rule("serviceaccounts", &["get", "create", "patch", "delete"]),
    ];
    grant(plane, ns, &user(&fleet.agent().user), &rules).await?;
    let unlisted = object("v1", "ServiceAccount", ns, "runner");
    let settings = config_map(ns, "settings", "1");
    fleet.deliver("app", &[&unlisted, &settings]).await?;
    wait_for_report(&fleet, "app", &unlisted, "a warning", |report| {
        !report.warnings.is_empty()
    })
    .await?;
    wait_for_report(&fleet, "app", &settings, "no warning", |report| {
        report.warnings.is_empty()
    })
    .await?;

    for object in [&settings, &unlisted] {
        plane.delete(object).await?;
        eventually("the repair", async || plane.get(object).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn changes_made_around_a_restart_of_the_api_server_are_found() -> Result<()> {
    let fleet = Fleet::on(&[ControlPlane::private().start().await?]).await?;
    let plane = fleet.plane();
    let [deleted, edited, bystander] =
        ["deleted", "edited", "bystander"].map(|name| config_map(&fleet.namespace, name, "1"));
    fleet
        .deliver("app", &[&deleted, &edited, &bystander])
        .await?;
    let bystander = plane.get(&bystander).await?;

    // Frozen, the agent has no watch open when the changes are made.
    fleet.agent().pause()?;
    plane.stop_api_server();
    plane.start_api_server().await?;
    plane.delete(&deleted).await?;
    plane
        .patch(&edited, json!({"data": {"value": "2"}}))
        .await?;
    fleet.agent().resume()?;
    wait_for_repair(plane, &deleted).await?;
    wait_for_repair(plane, &edited).await?;

    plane.delete(&edited).await?;
    wait_for_repair(plane, &edited).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    plane.untouched(&bystander).await
}

#[tokio::test]
async fn a_stripped_label_returns_and_the_object_is_watched_again() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.deliver("app", &[&settings]).await?;
    let delivered = plane.get(&settings).await?;

    for while_stopped in [false, true] {
        if while_stopped {
            stop_agent(&fleet).await?;
        }
        plane
            .patch(
                &settings,
                json!({"metadata": {"labels": {"towline.dev/broker": null}}}),
            )
            .await?;
        if while_stopped {
            fleet.agent().start()?;
        }
        eventually("the label to return", async || {
            let live = plane.get(&settings).await?;
            ensure!(
                live["metadata"]["labels"] == delivered["metadata"]["labels"],
                "{live}"
            );
            Ok(())
        })
        .await?;
        plane
            .patch(&settings, json!({"data": {"value": "2"}}))
            .await?;
        assert_eq!(
            uid(&wait_for_repair(plane, &settings).await?),
            uid(&delivered)
        );
    }
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}
