//! What waits by design does not hold its Work, and what only looks like it does.

use towline_tests::prelude::*;

use crate::support::{
    member::{Widgets, claim},
    works::wait_for_verdict,
};

#[tokio::test]
async fn a_claim_waits_for_its_first_consumer_only_if_its_class_says_so_and_none_has_come()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let of_class = |name: &str, mode: &str| {
        let mut class = object(
            "storage.k8s.io/v1",
            "StorageClass",
            "",
            &format!("{ns}-{name}"),
        );
        class["provisioner"] = "example.test/disk".into();
        class["volumeBindingMode"] = mode.into();
        let mut claim = claim(ns, name);
        claim["spec"]["storageClassName"] = class["metadata"]["name"].clone();
        [class, claim]
    };
    let late = of_class("late", "WaitForFirstConsumer");
    let early = of_class("early", "Immediate");
    fleet
        .apply("app", &[early.clone(), late.clone()].concat())
        .await?;
    wait_for_verdict(&fleet, "app", &late[1], "Healthy", "WaitingForConsumer").await?;
    wait_for_verdict(&fleet, "app", &early[1], "Progressing", "NotBound").await?;

    let chosen =
        json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": node::NAME}}});
    fleet.plane().patch(&late[1], chosen).await?;
    wait_for_verdict(&fleet, "app", &late[1], "Progressing", "NotBound")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_kind_whose_schema_allows_no_status_is_healthy_once_it_exists() -> Result<()> {
    let fleet = Fleet::one().await?;
    let widgets = Widgets::with_status();
    let mut definition = widgets.definition();
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema =
        json!({"type": "object", "properties": {"spec": open, "status": {"type": "object"}}});
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema;
    let mute = widgets.widget("v1", &fleet.namespace, "mute");
    let waiting = widgets.widget("v2", &fleet.namespace, "waiting");
    fleet.apply("app", &[&definition, &mute, &waiting]).await?;
    wait_for_verdict(&fleet, "app", &mute, "Healthy", "NeverHasStatus").await?;
    wait_for_verdict(&fleet, "app", &waiting, "Progressing", "NoStatus")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_job_that_its_manifest_suspends_has_not_run_and_one_suspended_by_hand_holds_its_work()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let mut resting = job(&fleet.namespace, "resting", "task:1");
    resting["spec"]["suspend"] = true.into();
    fleet.deliver("app", &[&resting]).await?;
    fleet.see_repaired(&resting).await?;

    let endless = job(&fleet.namespace, "endless", node::ENDLESS_IMAGE);
    fleet.apply("app", &[&resting, &endless]).await?;
    wait_for_verdict(&fleet, "app", &endless, "Progressing", "Running").await?;
    fleet
        .plane()
        .patch(&endless, json!({"spec": {"suspend": true}}))
        .await?;
    wait_for_verdict(&fleet, "app", &endless, "Progressing", "JobSuspended")
        .await
        .map(drop)
}
