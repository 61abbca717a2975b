//! Removal goes in reverse order, waits for finalizers, names them, and never strips them.

use towline_tests::prelude::*;

use super::survives;
use crate::support::{
    barriers::{held_by, later_repair, removal_retried},
    member::Widgets,
    works::{deliver_with, wait_for_reason},
};

const FINALIZER: &str = "example.com/clean-up";

/// Deletes the Work `app` while a finalizer holds `last`, which `first` must outlive.
async fn delete_in_reverse(fleet: &Fleet, first: &Value, last: &Value) -> Result<()> {
    let plane = fleet.plane();
    let delivered = plane.get(first).await?;
    plane.patch(last, held_by(FINALIZER)).await?;
    fleet.client.delete("app").await?;

    let report = wait_for_reason(fleet, "app", last, "Finalizing").await?;
    assert!(
        report.state == "Deleting" && report.message.contains(FINALIZER),
        "{report:?}"
    );
    let shown = fleet
        .cli(&["status", "app", "--cluster", "eu-1"])?
        .ok()
        .await?;
    assert!(shown.contains(FINALIZER), "{shown}");
    removal_retried(fleet, "app", last).await?;
    fleet.client.work_is("app", "Deleting").await?;
    ensure!(
        plane.get(last).await?["metadata"]["finalizers"] == json!([FINALIZER]),
        "the finalizers changed"
    );
    survives(plane, &delivered).await?;

    plane
        .patch(last, json!({"metadata": {"finalizers": null}}))
        .await?;
    fleet.client.wait_for_removal("app").await?;
    plane.absent(last).await?;
    plane.absent(first).await
}

#[tokio::test]
async fn an_operator_outlives_the_custom_resource_that_it_must_finalize() -> Result<()> {
    let fleet = Fleet::one().await?;
    let widgets = Widgets::plain();
    let operator = deployment(&fleet.namespace, "operator", "operator:1");
    let widget = widgets.widget("v1", &fleet.namespace, "gear");
    fleet
        .deliver("app", &[&widget, &operator, &widgets.definition()])
        .await?;
    delete_in_reverse(&fleet, &operator, &widget).await
}

#[tokio::test]
async fn a_wave_outlives_the_waves_above_it() -> Result<()> {
    let fleet = Fleet::one().await?;
    let web = deployment(&fleet.namespace, "web", "web:1");
    let late = config_map(&fleet.namespace, "late", "1");
    deliver_with(
        &fleet,
        "app",
        &[&web, &late],
        json!({"rules": [{"match": {"name": "late"}, "wave": 1}]}),
    )
    .await?;
    delete_in_reverse(&fleet, &web, &late).await
}

#[tokio::test]
async fn force_stops_the_wait_and_leaves_the_finalizer() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let held = config_map(&fleet.namespace, "held", "1");
    fleet.deliver("app", &[&held]).await?;
    plane
        .patch(&held, json!({"metadata": {"finalizers": [FINALIZER]}}))
        .await?;
    fleet
        .cli(&["delete", "work", "app", "--wait", "--timeout", "1s"])?
        .exits(1)
        .await?;
    wait_for_reason(&fleet, "app", &held, "Finalizing").await?;
    let finalizing = plane.get(&held).await?;

    fleet
        .cli(&["delete", "work", "app", "--force", "--wait"])?
        .ok()
        .await?;
    assert!(fleet.client.work_names().await?.is_empty());
    later_repair(&fleet).await?;
    plane.untouched(&finalizing).await
}
