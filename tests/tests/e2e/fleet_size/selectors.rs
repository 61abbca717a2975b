//! Edits of all the clusters that a selector selects.

use super::*;
use crate::support::store::commits;

async fn label(client: &Client, request: Value) -> Result<v1::EditedClusters> {
    let request: v1::LabelClusterRequest = message(request)?;
    let response = client.clusters().label_cluster(request).await?;
    response.into_inner().edited.context("nothing is listed")
}

async fn taint(client: &Client, request: Value) -> Result<v1::EditedClusters> {
    let request: v1::TaintClusterRequest = message(request)?;
    let response = client.clusters().taint_cluster(request).await?;
    response.into_inner().edited.context("nothing is listed")
}

async fn configure(client: &Client, request: Value) -> Result<v1::EditedClusters> {
    let request: v1::ConfigureClusterRequest = message(request)?;
    let response = client.clusters().configure_cluster(request).await?;
    response.into_inner().edited.context("nothing is listed")
}

async fn clusters(client: &Client, selector: &str) -> Result<Vec<v1::Cluster>> {
    let request: v1::ListClustersRequest = message(json!({"labelSelector": selector}))?;
    let response = client.clusters().list_clusters(request).await?;
    Ok(response.into_inner().clusters)
}

/// Records `shop-0` and up, of which those with even numbers have `side=even`.
async fn with_records(count: usize) -> Result<Broker> {
    let broker = Broker::start().await?;
    let record = |number: usize| {
        let side = ["even", "odd"][number % 2];
        json!({"metadata": {"name": format!("shop-{number}"), "labels": {"side": side}}})
    };
    let records: Vec<_> = (0..count).map(record).collect();
    let request: v1::ApplyClustersRequest = message(json!({"clusters": records}))?;
    broker.client()?.clusters().apply_clusters(request).await?;
    Ok(broker)
}

#[tokio::test]
async fn a_selector_edits_its_clusters_in_one_commit_and_names_those_that_changed() -> Result<()> {
    let broker = with_records(600).await?;
    let client = broker.client()?;
    broker
        .cli(&["label", "cluster", "shop-0", "till=new"])?
        .ok()
        .await?;
    let mut request =
        json!({"labelSelector": "side=even", "set": {"till": "new"}, "validateOnly": true});
    assert_eq!(label(&client, request.clone()).await?.changed.len(), 299);
    assert_eq!(clusters(&client, "till=new").await?.len(), 1);

    request["validateOnly"] = false.into();
    let before = commits(&broker).await?;
    let edited = label(&client, request).await?;
    assert_eq!(commits(&broker).await?, before + 1.0);
    assert_eq!((edited.selected, edited.changed.len()), (300, 299));
    assert_eq!(clusters(&client, "till=new,side=even").await?.len(), 300);

    let window = json!({"cron": "0 2 * * *", "duration": "3h", "timeZone": "Europe/London"});
    let request = json!({
        "labelSelector": "side=odd",
        "setVars": {"zone": "eu"},
        "setSecrets": {"key": "hush"},
        "windows": {"windows": [window]},
    });
    assert_eq!(
        configure(&client, request.clone()).await?.changed.len(),
        300
    );
    assert_eq!(configure(&client, request).await?.changed.len(), 0);
    let secret_only = json!({"labelSelector": "side=odd", "setSecrets": {"key": "other"}});
    assert_eq!(configure(&client, secret_only).await?.changed.len(), 300);
    for cluster in clusters(&client, "side=odd").await? {
        let spec = cluster.spec.context("no spec")?;
        assert_eq!(spec.vars["zone"], "eu");
        assert_eq!(spec.windows[0].time_zone, "Europe/London");
        assert_eq!(cluster.status.context("no status")?.secret_names, ["key"]);
    }
    let always_open = json!({"labelSelector": "side", "windows": {}});
    let edited = configure(&client, always_open).await?;
    assert_eq!((edited.selected, edited.changed.len()), (600, 300));
    Ok(())
}

#[tokio::test]
async fn an_edit_that_is_wrong_for_any_cluster_changes_none() -> Result<()> {
    let broker = with_records(4).await?;
    let client = broker.client()?;
    let bad_window = json!({"cron": "noon", "duration": "1h"});
    for (request, words) in [
        (json!({}), &["name", "labelSelector"][..]),
        (json!({"labelSelector": " "}), &["name", "labelSelector"]),
        (
            json!({"name": "shop-0", "labelSelector": "side"}),
            &["not both"],
        ),
        (
            json!({"labelSelector": "side", "expectedVersion": "1"}),
            &["expectedVersion"],
        ),
        (json!({"labelSelector": "side in ("}), &["labelSelector"]),
        (
            json!({"labelSelector": "nobody", "setVars": {"no good": "x"}}),
            &["vars"],
        ),
        (
            json!({"labelSelector": "side", "windows": {"windows": [bad_window]}}),
            &["windows[0].cron"],
        ),
    ] {
        refused(
            configure(&client, request).await,
            Code::InvalidArgument,
            words,
        )?;
    }
    assert_eq!(
        label(&client, json!({"labelSelector": "nobody"}))
            .await?
            .selected,
        0
    );

    let large = noise(200 << 10);
    let fill: v1::ConfigureClusterRequest =
        message(json!({"name": "shop-2", "setVars": {"first": large}}))?;
    client.clusters().configure_cluster(fill).await?;
    let before = clusters(&client, "").await?;
    let overflow = json!({
        "labelSelector": "side",
        "setVars": {"second": large},
        "setSecrets": {"key": "hush"},
    });
    refused(
        configure(&client, overflow).await,
        Code::InvalidArgument,
        &["shop-2", "limit"],
    )?;
    assert!(clusters(&client, "").await? == before);
    Ok(())
}

#[tokio::test]
async fn the_brake_sees_the_whole_edit_also_where_a_cluster_is_silent() -> Result<()> {
    let estate = Estate::running(&[("a b c", "ring=shops"), ("d", "")]).await?;
    estate.sleep("c").await?;
    let mut evict =
        json!({"labelSelector": "ring=shops", "add": [{"key": "closed", "effect": "NoExecute"}]});
    let braked = taint(&estate.client, evict.clone()).await;
    refused(
        braked,
        Code::FailedPrecondition,
        &["off 3 of its 4 clusters (a, b, c)"],
    )?;
    assert!(
        clusters(&estate.client, "")
            .await?
            .iter()
            .all(|it| it.spec.is_none())
    );

    evict["confirm"] = true.into();
    assert_eq!(taint(&estate.client, evict).await?.changed, ["a", "b", "c"]);
    estate.wake("c").await?;
    estate.reaches("v1", "d").await
}

#[tokio::test]
async fn replicas_are_divided_by_the_weights_that_one_edit_gives_several_clusters() -> Result<()> {
    let estate = Estate::of(&[("a b", "ring=shops"), ("c", "")]).await?;
    let mut web = deployment("till", "web", "web:1");
    web["spec"]["replicas"] = 9.into();
    let weights = json!([{"selector": {"matchLabels": {"size": "large"}}, "weight": 4}]);
    let placement = json!({"selector": {}, "divideReplicas": {"weights": weights}});
    let manifests = [config_map("till", "version", "v1"), web];
    let spec = json!({"placement": placement, "manifests": manifests});
    estate.apply_spec(spec, "--wait")?.ok().await?;

    let enlarge = json!({"labelSelector": "ring=shops", "set": {"size": "large"}});
    label(&estate.client, enlarge).await?;
    eventually("the new shares", async || {
        let shares = ["a", "b", "c"].map(|name| estate[name].replicas());
        ensure!(shares == [4, 4, 1].map(Some), "{shares:?}");
        Ok(())
    })
    .await
}
