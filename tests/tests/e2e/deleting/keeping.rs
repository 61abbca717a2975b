//! Objects that outlive their Work: by their kind, by a policy, or by `--keep-resources`.

use towline_tests::prelude::*;

use super::{owned_by, released, remove};
use crate::support::{
    barriers::later_repair,
    member::{Widgets, claim},
    works::{deliver_with, wait_for_state},
};

/// A claim that binds at once, to a volume made for it.
async fn bindable_claim(plane: &ControlPlane, namespace: &str, name: &str) -> Result<Value> {
    let mut volume = object("v1", "PersistentVolume", "", &unique("volume"));
    volume["spec"] = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "example.com", "volumeHandle": volume["metadata"]["name"]},
        "claimRef": {"namespace": namespace, "name": name},
    });
    plane.apply(&volume).await?;
    eventually("the volume", async || {
        ensure!(plane.get(&volume).await?["status"]["phase"] == "Available");
        Ok(())
    })
    .await?;
    Ok(claim(namespace, name))
}

#[tokio::test]
async fn a_namespace_a_definition_and_a_claim_are_kept_reported_and_claimed_again() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = unique("kept");
    let plane = fleet.plane();
    let home = namespace(&ns);
    let definition = Widgets::plain().definition();
    let data = bindable_claim(plane, &ns, "ledger").await?;
    let settings = config_map(&ns, "settings", "1");
    let all = [&home, &definition, &data, &settings];
    fleet.deliver("app", &all).await?;
    let precious = [
        plane.get(&home).await?,
        plane.get(&definition).await?,
        plane.get(&data).await?,
    ];

    let deleted = fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .exits(0)
        .await?;
    plane.absent(&settings).await?;
    let events = fleet
        .cli(&[
            "events",
            "--work",
            "app",
            "--reason",
            "WorkRemoved",
            "-o",
            "json",
        ])?
        .ok()
        .await?;
    for object in &precious {
        released(plane, object).await?;
        let kind = text(&object["kind"]);
        let name = text(&object["metadata"]["name"]);
        deleted.complains_of(&[kind, name])?;
        assert!(events.contains(kind) && events.contains(name), "{events}");
    }

    fleet.deliver("app", &all).await?;
    for object in &precious {
        owned_by(plane, object, "app").await?;
    }
    Ok(())
}

#[tokio::test]
async fn only_a_rule_that_names_the_kind_deletes_a_claim() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let scratch = bindable_claim(plane, ns, "scratch").await?;
    let data = bindable_claim(plane, ns, "data").await?;
    let settings = config_map(ns, "settings", "1");
    let delete = json!({"deletion": "Delete"});
    let spec = json!({"policy": delete, "rules": [
        {"match": {"name": "data"}, "policy": delete},
        {"match": {"kind": "PersistentVolumeClaim", "name": "scratch"}, "policy": delete},
    ]});
    deliver_with(&fleet, "app", &[&scratch, &data, &settings], spec.clone()).await?;
    let delivered = plane.get(&data).await?;

    deliver_with(&fleet, "app", &[&settings], spec).await?;
    plane.wait_until_gone(&scratch).await?;
    wait_for_state(&fleet, "app", &data, "Kept").await?;
    released(plane, &delivered).await
}

#[tokio::test]
async fn keep_resources_releases_everything_for_any_work_of_the_workspace_to_claim() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let web = deployment(&fleet.namespace, "web", "web:1");
    let settings = config_map(&fleet.namespace, "settings", "1");
    let spec =
        json!({"rules": [{"match": {"kind": "ConfigMap"}, "policy": {"deletion": "Delete"}}]});
    deliver_with(&fleet, "app", &[&web, &settings], spec).await?;
    let delivered = [plane.get(&web).await?, plane.get(&settings).await?];

    fleet
        .cli(&["delete", "work", "app", "--keep-resources", "--wait"])?
        .ok()
        .await?;
    for object in &delivered {
        released(plane, object).await?;
        let live = plane.get(object).await?;
        assert_eq!(
            (&live["spec"], &live["data"]),
            (&object["spec"], &object["data"])
        );
    }
    let edited = plane
        .patch(&settings, json!({"data": {"value": "2"}}))
        .await?;
    later_repair(&fleet).await?;
    plane.untouched(&edited).await?;

    fleet.deliver("successor", &[&web, &settings]).await?;
    for object in &delivered {
        owned_by(plane, object, "successor").await?;
    }
    assert_eq!(plane.get(&settings).await?["data"], settings["data"]);
    remove(&fleet, "successor").await?;
    plane.absent(&web).await?;
    plane.absent(&settings).await
}
