//! Values add and drop objects, so each cluster has an inventory of its own.

use towline_common::model::proto_json;
use towline_tests::prelude::*;

use super::support::{GENERATED, Shop, showing};
use crate::support::{agent::stop_agent, clusters::set_var, estate::stage};

/// The ConfigMaps `c0` and on, `count` of them.
const NUMBERED: &str = "
{{- range until (int .Values.count) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: c{{ . }}}
{{- end }}
";

#[tokio::test]
async fn the_brake_holds_values_that_would_prune_most_of_a_cluster() -> Result<()> {
    let shop = Shop::on(2).await?;
    let plane = shop.fleet.plane();
    shop.template(NUMBERED)?;
    shop.deliver(json!({"count": "${cluster.vars.count:-14|int}"}), json!({}))
        .await?;
    set_var(&shop.fleet.broker, "eu-1", "count=13").await?;
    plane.wait_until_gone(&shop.config_map("c13")).await?;
    shop.fleet.agents[1]
        .plane
        .get(&shop.config_map("c13"))
        .await?;

    let edit = shop.cli("cluster set eu-1 --var count=1")?.exits(1).await?;
    edit.complains_of(&["prune 12 of the 13 objects", "eu-1"])?;
    let few = shop.work(json!({"count": 2}), json!({}));
    let preview = shop.send("diff", &[&few])?.exits(1).await?;
    preview.complains_of(&["needs confirming"])?;
    assert!(preview.stdout.contains("c13"), "{}", preview.stdout);
    let refused = shop.send("apply", &[&few])?.exits(1).await?;
    refused.complains_of(&["would prune"])?;
    plane.get(&shop.config_map("c12")).await?;

    shop.cli("cluster set eu-1 --var count=1 --yes")?
        .ok()
        .await?;
    plane.wait_until_gone(&shop.config_map("c12")).await?;
    shop.send("apply --yes --wait", &[&few])?.ok().await?;
    shop.fleet.agents[1]
        .plane
        .absent(&shop.config_map("c2"))
        .await
}

#[tokio::test]
async fn the_brake_holds_a_patch_that_would_let_such_values_through() -> Result<()> {
    let shop = Shop::on(2).await?;
    let plane = shop.fleet.plane();
    shop.template(NUMBERED)?;
    shop.deliver(json!({"count": 14}), json!({})).await?;
    shop.cli("label cluster us-1 ring=canary")?.ok().await?;
    let gated = json!({"rollout": {"stages": [stage("canary", json!({"soak": "24h"}))]}});
    let variable = shop.work(json!({"count": "${cluster.vars.count:-14|int}"}), gated);
    shop.send("apply", &[&variable])?.ok().await?;
    // It still runs the revision that has no variable.
    set_var(&shop.fleet.broker, "eu-1", "count=1").await?;

    let ungate = json!({"work": {"metadata": {"name": "shop"}}, "updateMask": "spec.rollout"});
    let mut ungate: v1::PatchWorkRequest = proto_json::read(ungate)?;
    let mut works = shop.fleet.client.works();
    let braked = works.patch_work(ungate.clone()).await.unwrap_err();
    assert!(braked.message().contains("prune 13 of the 14"), "{braked}");
    plane.get(&shop.config_map("c13")).await?;
    ungate.confirm = true;
    works.patch_work(ungate).await?;
    plane.wait_until_gone(&shop.config_map("c13")).await
}

#[tokio::test]
async fn what_no_apply_could_foresee_is_held_until_it_is_confirmed() -> Result<()> {
    let shop = Shop::on(1).await?;
    let fleet = &shop.fleet;
    let asks = r#"{{ $_ := lookup "v1" "ConfigMap" "default" "none" }}"#;
    shop.template(&format!("{asks}{NUMBERED}"))?;
    shop.deliver(json!({"count": 12}), json!({})).await?;
    stop_agent(fleet).await?;
    let few = shop.work(json!({"count": 1}), json!({}));
    shop.send("apply", &[&few])?.ok().await?;
    fleet.agent().restart()?;
    let held = shop.reaches("Failed", "NeedsConfirmation").await?;
    assert!(held.message.contains("rollout resume shop"), "{held:?}");
    fleet.plane().get(&shop.config_map("c11")).await?;

    shop.cli("rollout resume shop")?.ok().await?;
    fleet.plane().wait_until_gone(&shop.config_map("c11")).await
}

#[tokio::test]
async fn a_cluster_that_was_away_keeps_what_a_mark_kept_and_prunes_the_rest() -> Result<()> {
    let shop = Shop::on(1).await?;
    let fleet = &shop.fleet;
    let optional = "
{{- if .Values.extras }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: dropped}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kept, annotations: {helm.sh/resource-policy: {{ .Values.policy }}}}
{{- end }}
";
    shop.template(&(showing(".Values.policy") + optional))?;
    shop.deliver(json!({"extras": true, "policy": "none"}), json!({}))
        .await?;
    stop_agent(fleet).await?;
    for extras in [true, false] {
        let work = shop.work(json!({"extras": extras, "policy": "keep"}), json!({}));
        shop.send("apply", &[&work])?.ok().await?;
        eventually("the render", async || {
            let request = v1::ListAssignmentsRequest::default();
            let listed = fleet.client.works().list_assignments(request).await?;
            let spec = listed.into_inner().assignments.remove(0).spec;
            // It has a digest only once its content is made.
            ensure!(spec.is_some_and(|spec| !spec.digest.is_empty()));
            Ok(())
        })
        .await?;
    }
    fleet.agent().restart()?;
    fleet.client.wait_for_work("shop", "Healthy").await?;
    let dropped = object("v1", "ServiceAccount", &fleet.namespace, "dropped");
    fleet.plane().absent(&dropped).await?;
    fleet.plane().get(&shop.config_map("kept")).await?;

    shop.cli("delete work shop --wait")?.ok().await?;
    fleet.plane().absent(&shop.config_map("shown")).await
}

#[tokio::test]
async fn objects_keep_their_uids_from_manifests_to_a_chart_and_to_another_work() -> Result<()> {
    let shop = Shop::on(1).await?;
    let fleet = &shop.fleet;
    let login = secret(&fleet.namespace, "login", "from a pipe");
    fleet
        .deliver("shop", &[&login, &shop.config_map("shown")])
        .await?;
    let password = shop.password(0).await?;
    let first = fleet.plane().get(&login).await?;

    shop.template(&(showing(".Values.v") + GENERATED))?;
    let mut work = shop.work(json!({"v": 1}), json!({}));
    shop.send("apply --owner team --wait", &[&work])?
        .ok()
        .await?;
    assert_eq!(shop.shown(0).await?, "1");
    assert_eq!(shop.password(0).await?, password);

    work["metadata"]["name"] = "store".into();
    work["spec"]["from"]["helm"]["values"]["v"] = 2.into();
    shop.send("apply --owner team --prune --yes --wait", &[&work])?
        .ok()
        .await?;
    fleet.client.wait_for_removal("shop").await?;
    assert_eq!(shop.shown(0).await?, "2");
    assert_eq!(shop.password(0).await?, password);

    // In two steps: the third Work is in conflict until the second has gone.
    work["metadata"]["name"] = "market".into();
    work["spec"]["from"]["helm"]["values"]["v"] = 3.into();
    shop.send("apply", &[&work])?.ok().await?;
    fleet.client.wait_for_work("market", "Failed").await?;
    shop.cli("delete work store --wait")?.ok().await?;
    shop.comes_to_show(0, "3").await?;
    fleet.client.wait_for_work("market", "Healthy").await?;
    assert_eq!(shop.password(0).await?, password);

    // Back to plain manifests, which prunes the rest of the chart.
    fleet.deliver("market", &[&login]).await?;
    assert_eq!(uid(&fleet.plane().get(&login).await?), uid(&first));
    fleet.plane().absent(&shop.config_map("shown")).await
}

#[tokio::test]
async fn a_charts_replicas_are_divided_without_another_password() -> Result<()> {
    let shop = Shop::on(2).await?;
    let mut web = deployment(&shop.fleet.namespace, "web", "web:1");
    web["spec"]["replicas"] = 6.into();
    shop.template(&format!("{web}{GENERATED}"))?;
    shop.deliver(json!({}), json!({})).await?;
    let password = shop.password(0).await?;

    let weights = json!([{"selector": {"matchLabels": {"size": "large"}}, "weight": 2}]);
    let placement = json!({"selector": {}, "divideReplicas": {"weights": weights}});
    shop.deliver(json!({}), json!({"placement": placement}))
        .await?;
    assert_eq!(shop.fleet.plane().get(&web).await?["spec"]["replicas"], 3);
    shop.cli("label cluster eu-1 size=large")?.ok().await?;
    let plane = shop.fleet.plane();
    plane
        .wait_for_field(&web, "/spec/replicas", json!(4))
        .await?;
    assert_eq!(shop.password(0).await?, password);

    // A total that only the renderer finds.
    let by_variable = web
        .to_string()
        .replace(r#""replicas":6"#, r#""replicas": {{ .Values.n }} "#);
    shop.template(&by_variable)?;
    shop.deliver(
        json!({"n": "${workspace.vars.n:-6}"}),
        json!({"placement": placement}),
    )
    .await?;
    shop.cli("workspace set --var n=9")?.ok().await?;
    plane
        .wait_for_field(&web, "/spec/replicas", json!(6))
        .await?;
    let other = &shop.fleet.agents[1].plane;
    other
        .wait_for_field(&web, "/spec/replicas", json!(3))
        .await
        .map(drop)
}
