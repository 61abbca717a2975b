//! The keep marks of Helm, Argo CD and Flux.

use towline_tests::prelude::*;

use super::{released, remove};
use crate::support::{
    agent::stop_agent,
    works::{apply_with, deliver_with, deliver_work, report_on, says, wait_for_verdict, work_with},
};

const HELM: &str = "helm.sh/resource-policy";
const ARGO: &str = "argocd.argoproj.io/sync-options";
const FLUX: &str = "kustomize.toolkit.fluxcd.io/prune";

fn marked(mut object: Value, field: &str, key: &str, value: &str) -> Value {
    object["metadata"][field] = json!({key: value});
    object
}

/// Delivers the Work `app`, and returns its ConfigMaps as the member has them. `by-hand` is marked
/// only there.
async fn deliver_marked(fleet: &Fleet) -> Result<Vec<Value>> {
    let map = |name| config_map(&fleet.namespace, name, "1");
    let manifests = [
        marked(map("helm"), "annotations", HELM, "keep"),
        marked(
            map("argo-prune"),
            "annotations",
            ARGO,
            "Validate=false, Prune=false",
        ),
        marked(map("argo-delete"), "annotations", ARGO, "Delete=false"),
        marked(map("flux"), "labels", FLUX, "disabled"),
        map("by-hand"),
        map("plain"),
    ];
    fleet.deliver("app", &manifests).await?;
    fleet
        .plane()
        .patch(
            &map("by-hand"),
            json!({"metadata": {"annotations": {FLUX: "disabled"}}}),
        )
        .await?;
    let mut maps = Vec::new();
    for manifest in &manifests {
        maps.push(fleet.plane().get(manifest).await?);
    }
    Ok(maps)
}

async fn only_these_went(fleet: &Fleet, maps: &[Value], gone: [&str; 2]) -> Result<()> {
    for map in maps {
        if gone.contains(&text(&map["metadata"]["name"])) {
            fleet.plane().absent(map).await?;
        } else {
            released(fleet.plane(), map).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn marks_keep_what_a_revision_drops_as_both_previews_foretell() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let maps = deliver_marked(&fleet).await?;
    let next = work_with("app", &[config_map(ns, "next", "1")], json!({}));
    for (flags, by_hand) in [(&[][..], "prune"), (&["--live"], "keep")] {
        let preview = fleet
            .cli(&["diff", "-f", "-"])?
            .args(flags)
            .stdin(next.to_string())
            .exits(1)
            .await?;
        for (map, action) in maps
            .iter()
            .zip(["keep", "keep", "prune", "keep", by_hand, "prune"])
        {
            let line = format!("{action} ConfigMap/{ns}/{}", text(&map["metadata"]["name"]));
            ensure!(
                preview.stdout.contains(&line),
                "wanted {line:?} in {preview}"
            );
        }
    }

    deliver_work(&fleet, &next).await?;
    only_these_went(&fleet, &maps, ["argo-delete", "plain"]).await?;
    let report = report_on(&fleet, "app", &maps[0]).await?;
    assert!(report.state == "Kept" && says(&report, HELM), "{report:?}");
    Ok(())
}

#[tokio::test]
async fn marks_keep_the_objects_of_a_deleted_work() -> Result<()> {
    let fleet = Fleet::one().await?;
    let maps = deliver_marked(&fleet).await?;
    remove(&fleet, "app").await?;
    only_these_went(&fleet, &maps, ["argo-prune", "plain"]).await
}

#[tokio::test]
async fn only_a_rule_that_names_the_kind_recreates_or_deletes_a_marked_object() -> Result<()> {
    let fleet = Fleet::one().await?;
    let key = |value| {
        let mut key = marked(
            secret(&fleet.namespace, "key", value),
            "annotations",
            HELM,
            "keep",
        );
        key["immutable"] = true.into();
        key
    };
    let forceful = json!({"onImmutable": "Recreate", "deletion": "Delete"});
    deliver_with(&fleet, "app", &[key("1")], json!({"policy": forceful})).await?;
    let first = fleet.plane().get(&key("")).await?;

    apply_with(&fleet, "app", &[key("2")], json!({"policy": forceful})).await?;
    let report = wait_for_verdict(&fleet, "app", &first, "Failed", "Immutable").await?;
    assert!(says(&report, HELM), "{report:?}");
    fleet.plane().untouched(&first).await?;

    let rules = json!([{"match": {"kind": "Secret"}, "policy": forceful}]);
    deliver_with(&fleet, "app", &[key("2")], json!({"rules": rules})).await?;
    assert_ne!(uid(&fleet.plane().get(&first).await?), uid(&first));
    remove(&fleet, "app").await?;
    fleet.plane().absent(&first).await
}

#[tokio::test]
async fn the_brokers_own_chart_keeps_its_volume_and_its_key() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let template = [
        "template",
        "towline",
        "deploy/charts/towline-broker",
        "-n",
        ns,
        "--set",
        "advertise={a.example:443}",
    ];
    let chart = plane.helm(&template)?.ok().await?;
    fleet
        .cli(&["apply", "hub", "-f", "-", "--all", "-n", ns])?
        .stdin(chart)
        .ok()
        .await?;
    let broker = eventually("the broker", async || {
        plane
            .list("apps/v1", "Deployment", ns)
            .await?
            .pop()
            .context("none")
    });
    let broker = broker.await?;
    let key = plane
        .list("v1", "Secret", ns)
        .await?
        .pop()
        .context("there is no key")?;
    let volume = plane
        .list("v1", "PersistentVolumeClaim", ns)
        .await?
        .pop()
        .context("there is no claim")?;

    remove(&fleet, "hub").await?;
    plane.absent(&broker).await?;
    released(plane, &key).await?;
    released(plane, &volume).await
}

#[tokio::test]
async fn a_mark_that_a_cluster_slept_through_keeps_the_object() -> Result<()> {
    let fleet = Fleet::one().await?;
    let key = secret(&fleet.namespace, "key", "1");
    let other = config_map(&fleet.namespace, "other", "1");
    fleet.deliver("app", &[&key, &other]).await?;
    stop_agent(&fleet).await?;
    fleet
        .apply(
            "app",
            &[&marked(key.clone(), "annotations", HELM, "keep"), &other],
        )
        .await?;
    fleet.apply("app", &[&other]).await?;
    fleet.agent().start()?;
    let report = wait_for_verdict(&fleet, "app", &key, "Kept", "Kept").await?;
    assert!(says(&report, HELM), "{report:?}");
    fleet.plane().get(&key).await.map(drop)
}
