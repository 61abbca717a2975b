//! A Namespace that is already there, and what Kubernetes makes in a new one.

use towline_tests::prelude::*;

use crate::support::{
    agent::at_rest,
    works::{apply_with, wait_for_verdict},
};

fn labelled(name: &str, labels: Value) -> Value {
    let mut namespace = namespace(name);
    namespace["metadata"]["labels"] = labels;
    namespace
}

async fn labels_of(fleet: &Fleet, name: &str) -> Result<Value> {
    let mut labels = fleet.plane().get(&namespace(name)).await?["metadata"]["labels"].take();
    if let Some(labels) = labels.as_object_mut() {
        labels.retain(|key, _| !key.contains('/'));
    }
    Ok(labels)
}

#[tokio::test]
async fn each_works_labels_reach_a_namespace_that_none_owns_or_deletes() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    fleet
        .plane()
        .patch(
            &namespace(ns),
            json!({"metadata": {"labels": {"by": "hand", "level": "low"}}}),
        )
        .await?;
    fleet
        .deliver(
            "first",
            &[labelled(ns, json!({"level": "high", "old": "1"}))],
        )
        .await?;
    fleet
        .deliver(
            "second",
            &[labelled(ns, json!({"level": "high", "mesh": "on"}))],
        )
        .await?;
    fleet
        .deliver("first", &[labelled(ns, json!({"level": "high"}))])
        .await?;
    let expected = json!({"by": "hand", "level": "high", "mesh": "on"});
    assert_eq!(labels_of(&fleet, ns).await?, expected);
    at_rest(&fleet).await?;

    fleet
        .plane()
        .patch(
            &namespace(ns),
            json!({"metadata": {"labels": {"mesh": null}}}),
        )
        .await?;
    fleet
        .plane()
        .wait_for_field(&namespace(ns), "/metadata/labels/mesh", "on")
        .await?;

    let deleting =
        json!({"rules": [{"match": {"kind": "Namespace"}, "policy": {"deletion": "Delete"}}]});
    apply_with(
        &fleet,
        "second",
        &[labelled(ns, json!({"mesh": "on"}))],
        deleting,
    )
    .await?;
    fleet
        .cli(&["delete", "work", "second", "--wait"])?
        .ok()
        .await?;
    assert!(fleet.plane().get(&namespace(ns)).await?["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(labels_of(&fleet, ns).await?, expected);
    Ok(())
}

#[tokio::test]
async fn a_work_that_disagrees_with_another_conflicts_even_if_it_owns_the_namespace() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let ns = &unique("shared");
    let at = |level: &str| [labelled(ns, json!({"level": level}))];
    fleet.deliver("owner", &at("high")).await?;
    fleet.apply("user", &at("low")).await?;
    let report = wait_for_verdict(&fleet, "user", &namespace(ns), "Failed", "Conflict").await?;
    assert!(
        report.message.contains("\"owner\"") && report.message.contains("\"level\""),
        "{report:?}"
    );

    fleet.deliver("user", &at("high")).await?;
    fleet.apply("owner", &at("low")).await?;
    wait_for_verdict(&fleet, "owner", &namespace(ns), "Failed", "Conflict").await?;
    assert_eq!(labels_of(&fleet, ns).await?, json!({"level": "high"}));

    fleet.deliver("user", &at("low")).await?;
    fleet.client.wait_for_work("owner", "Healthy").await?;
    assert_eq!(labels_of(&fleet, ns).await?, json!({"level": "low"}));
    Ok(())
}

#[tokio::test]
async fn the_default_service_account_is_filled_in_and_emptied_but_not_taken_from_a_person()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let mut account = object("v1", "ServiceAccount", &fleet.namespace, "default");
    let made = eventually("Kubernetes to make it", async || {
        fleet.plane().get(&account).await
    })
    .await?;
    account["imagePullSecrets"] = json!([{"name": "registry"}]);
    fleet.deliver("app", &[&account]).await?;
    assert_eq!(
        fleet.plane().get(&account).await?["imagePullSecrets"],
        account["imagePullSecrets"]
    );

    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    let left = fleet.plane().get(&account).await?;
    assert_eq!(uid(&left), uid(&made));
    assert!(
        left["imagePullSecrets"].is_null() && left["metadata"]["annotations"].is_null(),
        "{left}"
    );

    fleet
        .plane()
        .patch(&account, json!({"imagePullSecrets": [{"name": "theirs"}]}))
        .await?;
    fleet.apply("app", &[&account]).await?;
    wait_for_verdict(&fleet, "app", &account, "Failed", "Conflict")
        .await
        .map(drop)
}
