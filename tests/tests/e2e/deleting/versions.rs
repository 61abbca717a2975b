//! An object is the same in every API version, and a prune outlasts a version or a kind that has
//! gone.

use towline_tests::prelude::*;

use super::{owned_by, remove};
use crate::support::{
    agent::stop_agent, barriers::works_reconciled, member::Widgets, works::wait_for_reason,
};

/// The Work `app`, with a Widget in `v1` and a ConfigMap, which is returned.
async fn start() -> Result<(Fleet, Widgets, Value)> {
    let fleet = Fleet::one().await?;
    let widgets = Widgets::plain();
    widgets.install(fleet.plane()).await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet
        .deliver(
            "app",
            &[&widgets.widget("v1", &fleet.namespace, "gear"), &settings],
        )
        .await?;
    Ok((fleet, widgets, settings))
}

#[tokio::test]
async fn a_new_api_version_is_the_same_object() -> Result<()> {
    let (fleet, widgets, settings) = start().await?;
    let mut widget = widgets.widget("v2", &fleet.namespace, "gear");
    let delivered = fleet.plane().get(&widget).await?;

    widget["spec"]["size"] = 2.into();
    fleet.deliver("app", &[&widget, &settings]).await?;
    assert_eq!(fleet.plane().get(&widget).await?["spec"], widget["spec"]);
    works_reconciled(&fleet).await?;
    owned_by(fleet.plane(), &delivered, "app").await?;

    remove(&fleet, "app").await?;
    fleet.plane().absent(&widget).await
}

#[tokio::test]
async fn an_object_is_pruned_when_its_old_version_is_no_longer_served() -> Result<()> {
    let (fleet, widgets, settings) = start().await?;
    let [old, new] = ["v1", "v2"].map(|version| widgets.widget(version, &fleet.namespace, "gear"));
    let mut definition = widgets.definition();
    definition["spec"]["versions"][0]["served"] = false.into();
    fleet.plane().get(&old).await?;
    fleet.plane().apply(&definition).await?;
    // The old version now answers "not found" for an object that is still there.
    fleet.plane().wait_until_gone(&old).await?;
    fleet.plane().get(&new).await?;

    fleet.deliver("app", &[&settings]).await?;
    fleet.plane().absent(&new).await
}

#[tokio::test]
async fn a_prune_completes_when_the_kind_is_gone() -> Result<()> {
    let (fleet, widgets, settings) = start().await?;
    widgets.uninstall(fleet.plane()).await?;
    fleet.deliver("app", &[&settings]).await?;
    assert_eq!(
        fleet.client.assignment("app", "eu-1").await?.total_objects,
        1
    );
    Ok(())
}

#[tokio::test]
async fn a_removal_completes_when_the_kind_went_while_the_agent_was_stopped() -> Result<()> {
    let (fleet, widgets, settings) = start().await?;
    stop_agent(&fleet).await?;
    widgets.uninstall(fleet.plane()).await?;
    fleet.client.delete("app").await?;
    fleet.agent().start()?;
    fleet.client.wait_for_removal("app").await?;
    fleet.plane().absent(&settings).await
}

#[tokio::test]
async fn a_delete_is_not_forgotten_when_discovery_denies_its_kind_for_a_moment() -> Result<()> {
    let (fleet, widgets, settings) = start().await?;
    let widget = widgets.widget("v1", &fleet.namespace, "gear");
    let mut hidden = widgets.definition();
    for version in 0..2 {
        hidden["spec"]["versions"][version]["served"] = false.into();
    }
    stop_agent(&fleet).await?;
    fleet.plane().apply(&hidden).await?;
    eventually("discovery to answer 404", async || {
        ensure!(
            fleet
                .plane()
                .get_text(&format!("/apis/{}", widgets.group))
                .await
                .is_err()
        );
        Ok(())
    })
    .await?;
    fleet.apply("app", &[&settings]).await?;
    fleet.agent().start()?;
    wait_for_reason(&fleet, "app", &widget, "KindNotServed").await?;

    widgets.install(fleet.plane()).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    fleet.plane().absent(&widget).await
}
