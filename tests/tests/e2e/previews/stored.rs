//! The diff that asks no cluster.

use base64::{Engine, engine::general_purpose::STANDARD};
use towline_tests::{FakeAgent, prelude::*};

use super::*;
use crate::support::{
    clusters::{set_secret, set_var},
    works::{deliver_work, template},
};

#[tokio::test]
async fn a_diff_names_clusters_and_objects_and_says_each_change_once() -> Result<()> {
    let broker = Broker::start().await?;
    for name in ["a", "b", "c", "d"] {
        FakeAgent::join(&broker, name).await?;
    }
    let old = config_map("shop", "old", "1");
    let claim = object("v1", "PersistentVolumeClaim", "shop", "data");
    let [web, new_web] = ["web:1", "web:2"].map(|image| deployment("shop", "web", image));
    let first = template(
        "shop",
        &[&web, &old, &claim],
        json!({"placement": {"clusters": ["a", "b", "c"]}}),
    );
    let created = diff(&broker, &[&first])?.exits(1).await?;
    shows(
        &created,
        &[
            "work/shop would be created",
            "gains 3 clusters: a, b, c",
            "+ create Deployment/shop/web",
        ],
    )?;
    assert!(broker.client()?.work_names().await?.is_empty());

    broker
        .cli(&["apply", "-f", "-"])?
        .stdin(first.to_string())
        .ok()
        .await?;
    let same = eventually("the rendering", async || {
        diff(&broker, &[&first])?.exits(0).await
    })
    .await?;
    assert_eq!(
        (same.stdout.as_str(), same.stderr.trim()),
        ("", "no differences")
    );

    let own = config_map("shop", "own", "${cluster.name}");
    let second = template(
        "shop",
        &[&new_web, &own],
        json!({"placement": {"clusters": ["a", "b", "d"]}}),
    );
    let output = diff(&broker, &[&second])?.exits(1).await?;
    #[rustfmt::skip]
    shows(&output, &[
        "work/shop would be configured", "settings change", "gains 1 cluster: d", "loses 1 cluster: c",
        "on 3 clusters: a, b, c", "- prune ConfigMap/shop/old", "= keep PersistentVolumeClaim/shop/data",
        "on 2 clusters: a, b", "~ change Deployment/shop/web (restarts its pods)", "web:1", "web:2",
        "on 1 cluster: a", "+ create ConfigMap/shop/own", "value: a",
        "on 1 cluster: c", "- prune Deployment/shop/web",
        "on 1 cluster: d", "+ create Deployment/shop/web",
    ])?;
    hides(
        &diff(&broker, &[&second])?
            .args(["--summary", "--wait"])
            .exits(1)
            .await?,
        &["web:2"],
    )?;

    let named = broker
        .cli(&["diff", "shop", "-f", "-", "--cluster", "a"])?
        .stdin(documents(&[&web, &old, &claim]));
    let output = named.exits(1).await?;
    shows(&output, &["loses 2 clusters: b, c"])?;
    output.complains_of(&["needs confirming"])?;
    assert_eq!(broker.client()?.work_status("shop").await?.revision, 1);
    Ok(())
}

#[tokio::test]
async fn any_error_is_status_two() -> Result<()> {
    let broker = Broker::start().await?;
    for name in ["a", "b"] {
        FakeAgent::join(&broker, name).await?;
    }
    set_var(&broker, "a", "till=7").await?;
    let work = |value| template("shop", &[&config_map("shop", "settings", value)], json!({}));
    let output = diff(&broker, &[&work("${cluster.vars.till}")])?
        .exits(2)
        .await?;
    shows(
        &output,
        &[
            "on 1 cluster: a",
            "cannot be rendered for 1 cluster: b",
            "${cluster.vars.till}",
        ],
    )?;
    output.complains_of(&["the apply would fail on b"])?;

    diff(&broker, &[&work("${cluster.till}")])?
        .exits(2)
        .await?
        .complains_of(&["is not a variable"])?;
    broker
        .cli(&["diff", "-f", "-"])?
        .stdin("a: [")
        .exits(2)
        .await?;
    let viewer = broker.client()?.access_token("default", "viewer").await?;
    let as_viewer = broker
        .cli_as(&viewer, &["diff", "-f", "-"])?
        .stdin(work("1").to_string());
    as_viewer.exits(2).await?.complains_of(&["editor"])?;
    broker.kill();
    diff(&broker, &[&work("1")])?.exits(2).await.map(drop)
}

#[tokio::test]
async fn no_secret_is_shown_but_a_change_to_one_is() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let [old, new, old_patch, new_patch, own] = [(); 5].map(|()| noise(24));
    let work = |value: &str, patched: &str, url: &str| {
        let patch = json!({"selector": {}, "match": {"kind": "Secret"}, "mergePatch": {"stringData": {"more": patched}}});
        template(
            "shop",
            &[&secret(ns, "login", value), &config_map(ns, "url", url)],
            json!({"overrides": [patch]}),
        )
    };
    set_secret(&fleet, "eu-1", Some(&own)).await?;
    deliver_work(
        &fleet,
        &work(&old, &old_patch, "db://${cluster.secrets.key}"),
    )
    .await?;
    // The cluster still runs what was rendered with it, and the broker no longer knows the value.
    set_secret(&fleet, "eu-1", None).await?;

    let next = work(&new, &new_patch, "db://open");
    let plain = [&old, &new, &old_patch, &new_patch, &own];
    let encoded = plain.map(|value| STANDARD.encode(value));
    let forms: Vec<_> = plain
        .into_iter()
        .chain(&encoded)
        .map(String::as_str)
        .collect();
    for command in [diff, live_diff] {
        let output = command(&fleet.broker, &[&next])?.exits(1).await?;
        hides(&output, &forms)?;
        let marks = [
            "<redacted by towline> (before)",
            "<redacted by towline> (after)",
        ];
        for heading in ["settings change", "change ConfigMap", "change Secret"] {
            shows(&output, &[heading, marks[0], marks[1]])?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn objects_that_are_small_to_send_and_huge_to_show_are_only_listed() -> Result<()> {
    let broker = Broker::start().await?;
    FakeAgent::join(&broker, "a").await?;
    let request = v1::ConfigureClusterRequest {
        name: "a".into(),
        set_secrets: [("key".into(), "pw!".into())].into(),
        ..Default::default()
    };
    broker
        .client()?
        .clusters()
        .configure_cluster(request)
        .await?;
    let [mut deep, mut wide] = ["deep", "wide"].map(|name| config_map("shop", name, "1"));
    deep["data"] = (0..100).fold(json!(vec![0; 100_000]), |inner, _| json!({"k": inner}));
    let fields: Value = (0..2000)
        .map(|index| (index.to_string(), json!("${cluster.secrets.key}")))
        .collect();
    wide["data"] = json!({"k".repeat(900): fields});
    let output = diff(&broker, &[&template("shop", &[&deep, &wide], json!({}))])?
        .exits(1)
        .await?;
    shows(
        &output,
        &[
            "ConfigMap/shop/deep",
            "Left out",
            "ConfigMap/shop/wide",
            "<redacted by towline>",
        ],
    )?;
    hides(&output, &["pw!"])?;

    let overrides =
        json!([{"selector": {}, "mergePatch": {"items": [{"kind": "${cluster.secrets.key}"}]}}]);
    let list = template(
        "shop",
        &[&object("a.io/v1", "AllowList", "shop", "a")],
        json!({"overrides": overrides}),
    );
    let output = diff(&broker, &[&list])?.exits(2).await?;
    shows(&output, &["may not be turned into a list"])?;
    hides(&output, &["pw!"])
}
