//! Objects are applied in an order that works, whatever order they were written in.

use towline_tests::prelude::*;

use super::support::{creations, webhook};
use crate::support::{
    barriers::works_reconciled,
    member::{Widgets, gate, open},
    works::{apply_with, deliver_with, wait_for_verdict},
};

#[tokio::test]
async fn a_bundle_written_backwards_converges_and_its_webhook_goes_last() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &unique("backwards");
    let widgets = Widgets::only_v1();
    let mut pod = object("v1", "Pod", ns, "runner");
    pod["spec"] = json!({"serviceAccountName": "runner", "containers": [{"name": "main", "image": "runner:1"}]});
    let account = object("v1", "ServiceAccount", ns, "runner");
    let bundle = [
        webhook(ns),
        pod,
        widgets.widget("v1", ns, "first"),
        account,
        widgets.definition(),
        namespace(ns),
    ];

    let audit = fleet.agent().audit()?;
    fleet.deliver("app", &bundle).await?;
    let made = eventually("every creation to be logged", async || {
        let made = creations(&fleet, &audit)?;
        ensure!(made.len() == bundle.len(), "{made:?}");
        Ok(made)
    })
    .await?;
    let place = |resource: &str| made.iter().position(|made| made == resource);
    assert!(
        place("namespaces") < place("serviceaccounts") && place("serviceaccounts") < place("pods"),
        "{made:?}"
    );
    assert!(
        place("customresourcedefinitions") < place("widgets"),
        "{made:?}"
    );
    assert_eq!(
        place("validatingwebhookconfigurations"),
        Some(made.len() - 1),
        "{made:?}"
    );
    fleet.plane().delete(&bundle[0]).await
}

#[tokio::test]
async fn a_custom_resource_waits_for_its_definition_from_another_work() -> Result<()> {
    let fleet = Fleet::one().await?;
    let widgets = Widgets::only_v1();
    let widget = widgets.widget("v1", &fleet.namespace, "early");
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.apply("app", &[&widget, &settings]).await?;
    wait_for_verdict(&fleet, "app", &widget, "Progressing", "KindNotServed").await?;
    fleet
        .plane()
        .wait_for_field(&settings, "/data/value", "1")
        .await?;
    works_reconciled(&fleet).await?;
    fleet.client.work_is("app", "Progressing").await?;

    fleet
        .deliver("definitions", &[&widgets.definition()])
        .await?;
    assert_eq!(
        fleet.client.wait_for_work("app", "Healthy").await?.revision,
        1
    );
    fleet.plane().get(&widget).await.map(drop)
}

#[tokio::test]
async fn an_object_waits_for_a_namespace_that_comes_later() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &unique("late");
    let settings = config_map(ns, "settings", "1");
    fleet.apply("app", &[&settings]).await?;
    wait_for_verdict(&fleet, "app", &settings, "Progressing", "NamespaceMissing").await?;
    fleet.plane().absent(&namespace(ns)).await?;

    fleet.plane().create_namespace(ns).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    fleet.plane().get(&settings).await.map(drop)
}

#[tokio::test]
async fn a_missing_namespace_is_named_even_if_the_object_has_its_name() -> Result<()> {
    let fleet = Fleet::one().await?;
    let name = format!("{}-absent", fleet.namespace);
    fleet.apply("app", &[config_map(&name, &name, "1")]).await?;
    eventually("the reason", async || {
        let status = fleet.client.assignment("app", "eu-1").await?;
        ensure!(status.reason == "NamespaceMissing", "{status:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn create_namespace_makes_the_missing_ones_and_leaves_the_others_alone() -> Result<()> {
    let fleet = Fleet::one().await?;
    let fallback = &unique("fallback");
    let named = &unique("named");
    let present = fleet.plane().get(&namespace(&fleet.namespace)).await?;
    let maps = [
        config_map("", "a", "1"),
        config_map(named, "b", "1"),
        config_map(&fleet.namespace, "c", "1"),
    ];
    deliver_with(
        &fleet,
        "app",
        &maps,
        json!({"defaultNamespace": fallback, "createNamespace": true}),
    )
    .await?;
    for map in [&config_map(fallback, "a", "1"), &maps[1], &maps[2]] {
        fleet.plane().get(map).await?;
    }

    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    fleet.plane().absent(&maps[1]).await?;
    for name in [fallback, named] {
        assert!(
            fleet.plane().get(&namespace(name)).await?["metadata"]["deletionTimestamp"].is_null()
        );
    }
    fleet.plane().untouched(&present).await
}

#[tokio::test]
async fn a_wave_starts_when_all_below_it_are_healthy() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let first = gate(ns, "first");
    let second = gate(ns, "second");
    let last = config_map(ns, "last", "1");
    let rules = json!([
        {"match": {"kind": "ConfigMap"}, "wave": -5},
        {"match": {"name": "fir*"}, "wave": -1},
        {"match": {"name": "last"}, "wave": 10},
    ]);
    apply_with(
        &fleet,
        "app",
        &[&last, &second, &first],
        json!({"rules": rules}),
    )
    .await?;
    wait_for_verdict(&fleet, "app", &second, "Pending", "WaitingForWave").await?;
    works_reconciled(&fleet).await?;
    plane.absent(&second).await?;

    open(&fleet, &first).await?;
    eventually("the second wave", async || plane.get(&second).await).await?;
    wait_for_verdict(&fleet, "app", &last, "Pending", "WaitingForWave").await?;
    plane.absent(&last).await?;

    open(&fleet, &second).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    plane.get(&last).await.map(drop)
}

#[tokio::test]
async fn a_failed_wave_keeps_the_new_revision_from_those_above_it() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let spec = json!({"rules": [{"match": {"kind": "Job"}, "wave": -1}]});
    deliver_with(
        &fleet,
        "app",
        &[
            job(ns, "migrate-1", "migrate:1"),
            config_map(ns, "settings", "1"),
        ],
        spec.clone(),
    )
    .await?;
    let before = fleet.plane().get(&config_map(ns, "settings", "")).await?;

    apply_with(
        &fleet,
        "app",
        &[
            job(ns, "migrate-2", node::FAILING_IMAGE),
            config_map(ns, "settings", "2"),
        ],
        spec,
    )
    .await?;
    fleet.client.wait_for_work("app", "Failed").await?;
    wait_for_verdict(&fleet, "app", &before, "Pending", "WaitingForWave").await?;
    fleet.plane().untouched(&before).await
}
