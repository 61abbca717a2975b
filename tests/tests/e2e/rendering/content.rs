//! Overrides and substitution, as they arrive on real clusters.

use towline_tests::prelude::*;

use crate::support::{
    clusters::set_var,
    works::{apply_work, deliver_work, template},
};

const IMAGE: &str = "/spec/template/spec/containers/0/image";

#[tokio::test]
async fn each_cluster_gets_its_own_content_and_render_shows_it() -> Result<()> {
    let fleet = Fleet::two().await?;
    let ns = &fleet.namespace;
    let eu = &fleet.agents[0].plane;
    let us = &fleet.agents[1].plane;
    let syntax = "5\"\nkind: Secret\n${cluster.name}";
    fleet
        .cli(&["label", "cluster", "eu-1", "region=eu"])?
        .ok()
        .await?;
    set_var(&fleet.broker, "eu-1", &format!("motto={syntax}")).await?;
    set_var(&fleet.broker, "us-1", "motto=5").await?;

    let mut settings = config_map(ns, "of-${cluster.name}", "${cluster.vars.motto}");
    settings["data"]["script"] = "echo ${HOME} $${cluster.name}".into();
    let web = deployment(ns, "web", "shop/web:1");
    let overrides = json!([
        {"selector": {"matchLabels": {"region": "eu"}}, "match": {"kind": "Deployment"},
         "mergePatch": {"spec": {"replicas": 0}, "metadata": {"labels": {"at": "${cluster.labels.region}"}}}},
        {"clusters": ["us-1"], "images": [{"name": "shop/web", "newName": "mirror/web", "newTag": "2"}]},
        {"clusters": ["us-1"], "match": {"name": "w*"},
         "jsonPatch": [{"op": "replace", "path": "/spec/replicas", "value": 2}]},
    ]);
    apply_work(
        &fleet.broker,
        &template("shop", &[&settings, &web], json!({"overrides": overrides})),
    )
    .await?;

    let in_eu = eu
        .wait_for_field(&config_map(ns, "of-eu-1", ""), "/data/value", syntax)
        .await?;
    assert_eq!(in_eu["data"]["script"], "echo ${HOME} ${cluster.name}");
    us.wait_for_field(&config_map(ns, "of-us-1", ""), "/data/value", "5")
        .await?;
    let in_eu = eu.wait_for_field(&web, IMAGE, "shop/web:1").await?;
    assert_eq!(
        (
            &in_eu["spec"]["replicas"],
            text(&in_eu["metadata"]["labels"]["at"])
        ),
        (&json!(0), "eu")
    );
    assert_eq!(
        us.wait_for_field(&web, IMAGE, "mirror/web:2").await?["spec"]["replicas"],
        2
    );

    let shown = fleet
        .cli(&["render", "shop", "--cluster", "us-1", "-o", "json"])?
        .exits(0)
        .await?;
    shown.complains_of(&["revision 1, overrides[1], overrides[2]"])?;
    let items = &serde_json::from_str::<Value>(&shown.stdout)?["items"];
    assert_eq!(
        (&items[0]["data"]["value"], items[1].pointer(IMAGE)),
        (&json!("5"), Some(&json!("mirror/web:2")))
    );
    let yaml = fleet
        .cli(&["render", "shop", "--cluster", "eu-1"])?
        .ok()
        .await?;
    let read = eu.kubectl(&[
        "create",
        "--dry-run=client",
        "-f",
        "-",
        "-o",
        "jsonpath={.data.value}",
    ])?;
    assert_eq!(read.stdin(yaml).ok().await?, syntax);
    fleet
        .cli(&["render", "shop", "--cluster", "mars"])?
        .exits(1)
        .await?
        .complains_of(&["mars", "not found"])
}

#[tokio::test]
async fn a_missing_value_or_a_failed_patch_fails_one_cluster_and_leaves_it_running() -> Result<()> {
    let fleet = Fleet::two().await?;
    let ns = &fleet.namespace;
    let eu = &fleet.agents[0].plane;
    let us = &fleet.agents[1].plane;
    let settings = |value| config_map(ns, "settings", value);
    deliver_work(&fleet, &template("shop", &[&settings("first")], json!({}))).await?;
    let first = us.get(&settings("")).await?;

    set_var(&fleet.broker, "eu-1", "till=7").await?;
    apply_work(
        &fleet.broker,
        &template("shop", &[&settings("${cluster.vars.till}")], json!({})),
    )
    .await?;
    eu.wait_for_field(&settings(""), "/data/value", "7").await?;
    let failure = fleet
        .client
        .wait_for_assignment("shop", "us-1", "Failed", None)
        .await?;
    assert!(
        failure.message.contains("${cluster.vars.till}"),
        "{failure:?}"
    );
    us.untouched(&first).await?;
    fleet
        .cli(&["render", "shop", "--cluster", "us-1"])?
        .exits(1)
        .await?
        .complains_of(&["--var till=VALUE"])?;

    set_var(&fleet.broker, "us-1", "till=8").await?;
    let second = us.wait_for_field(&settings(""), "/data/value", "8").await?;
    assert_eq!(
        fleet
            .client
            .wait_for_work("shop", "Healthy")
            .await?
            .revision,
        2
    );

    let overrides =
        json!([{"clusters": ["us-1"], "jsonPatch": [{"op": "remove", "path": "/data/absent"}]}]);
    apply_work(
        &fleet.broker,
        &template(
            "shop",
            &[&settings("third")],
            json!({"overrides": overrides}),
        ),
    )
    .await?;
    eu.wait_for_field(&settings(""), "/data/value", "third")
        .await?;
    let failure = fleet
        .client
        .wait_for_assignment("shop", "us-1", "Failed", None)
        .await?;
    assert!(
        failure.message.contains("overrides[0].jsonPatch"),
        "{failure:?}"
    );
    us.untouched(&second).await
}

#[tokio::test]
async fn an_object_follows_its_substituted_namespace() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let first = &fleet.namespace;
    let second = &unique("annex");
    set_var(&fleet.broker, "eu-1", &format!("home={first}")).await?;
    let settings = config_map("${cluster.vars.home}", "settings", "1");
    deliver_work(
        &fleet,
        &template("shop", &[&settings], json!({"createNamespace": true})),
    )
    .await?;
    plane.get(&config_map(first, "settings", "")).await?;

    set_var(&fleet.broker, "eu-1", &format!("home={second}")).await?;
    plane
        .wait_for_field(&config_map(second, "settings", ""), "/data/value", "1")
        .await?;
    plane
        .wait_until_gone(&config_map(first, "settings", ""))
        .await?;

    set_var(&fleet.broker, "eu-1", "home=Not/A/Name").await?;
    let failure = fleet
        .client
        .wait_for_assignment("shop", "eu-1", "Failed", None)
        .await?;
    assert!(
        failure.message.contains("metadata.namespace"),
        "{failure:?}"
    );
    plane
        .get(&config_map(second, "settings", ""))
        .await
        .map(drop)
}

#[tokio::test]
async fn what_is_wrong_for_every_cluster_is_refused_at_apply() -> Result<()> {
    let broker = Broker::start().await?;
    let apply = |value: &str, second: Value| {
        let overrides = json!([{"selector": {}, "mergePatch": {"data": {"a": "b"}}}, second]);
        let work = template(
            "shop",
            &[&config_map("shop", "settings", value)],
            json!({"overrides": overrides}),
        );
        anyhow::Ok(broker.cli(&["apply", "-f", "-"])?.stdin(work.to_string()))
    };
    let idle = json!({"selector": {}, "match": {"kind": "Deploymnet"}, "mergePatch": {"a": 1}});
    for (value, second, field) in [
        (
            "1",
            json!({"selector": {}, "jsonPatch": [{"op": "drop", "path": "/a"}]}),
            "spec.overrides[1].jsonPatch",
        ),
        (
            "1",
            json!({"selector": {}, "mergePatch": {"metadata": {"name": "x"}}}),
            "spec.overrides[1].mergePatch",
        ),
        (
            "1",
            json!({"selector": {}, "images": [{"name": "web:1", "newTag": "2"}]}),
            "spec.overrides[1].images[0].name",
        ),
        (
            "${cluster.region}",
            idle.clone(),
            "ConfigMap/shop/settings: at \"/data/value\", \"${cluster.region}\"",
        ),
    ] {
        apply(value, second)?
            .exits(1)
            .await?
            .complains_of(&[field])?;
    }
    assert!(broker.client()?.work_names().await?.is_empty());
    apply("1", idle)?
        .exits(0)
        .await?
        .complains_of(&["spec.overrides[1].match selects no object"])
}
