//! `ListImages`.

use towline_tests::postgres::Postgres;

use super::*;
use crate::support::{
    clusters::set_secret,
    rights::{grant, user},
    works::{apply_work, template},
};

/// One line for each image or problem, sorted.
async fn images(client: &Client, request: Value) -> Result<Vec<String>> {
    let request: v1::ListImagesRequest = message(request)?;
    let stream = client.works().list_images(request).await?.into_inner();
    let mut lines = Vec::new();
    for answer in collect(stream).await? {
        let cluster = &answer.cluster;
        if !answer.problem.is_empty() {
            lines.push(format!("{cluster} {}", answer.problem));
        }
        let line =
            |it: &v1::RunningImage| format!("{cluster} {} {} {}", it.work, it.name, it.image);
        lines.extend(answer.images.iter().map(line));
    }
    lines.sort();
    Ok(lines)
}

async fn images_become(client: &Client, expected: &[&str]) -> Result<()> {
    eventually("the images", async || {
        let found = images(client, json!({})).await?;
        ensure!(found == expected, "{found:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn each_cluster_answers_or_is_named_and_a_secret_in_an_image_is_hidden() -> Result<()> {
    let fleet = Fleet::one().await?;
    let client = &fleet.client;
    FakeAgent::join(&fleet.broker, "silent").await?;
    FakeAgent::join(&fleet.broker, "idle").await?;
    let old = FakeAgent::join(&fleet.broker, "old").await?;
    let _session = old.connect(Vec::new()).await?;
    let web = deployment(&fleet.namespace, "web", "web:1");
    client
        .apply(work("web", &["eu-1", "old", "silent"], &[web]))
        .await?;
    set_secret(&fleet, "eu-1", Some("hush-hush")).await?;
    let private = deployment(
        &fleet.namespace,
        "private",
        "private:${cluster.secrets.key}",
    );
    let placement = json!({"placement": {"clusters": ["eu-1"]}});
    apply_work(&fleet.broker, &template("private", &[&private], placement)).await?;
    client.wait_for_work("private", "Healthy").await?;
    client
        .wait_for_assignment("web", "eu-1", "Healthy", None)
        .await?;

    let all = images(client, json!({})).await?;
    assert!(
        all[0].starts_with("eu-1 private private ") && all[0].contains("redacted"),
        "{all:?}"
    );
    assert!(!all[0].contains("hush"), "{all:?}");
    assert_eq!(
        all[1..],
        ["eu-1 web web web:1", "old Unsupported", "silent Offline"]
    );
    let narrowed = images(client, json!({"work": "web", "cluster": "eu-1"})).await?;
    assert_eq!(narrowed, ["eu-1 web web web:1"]);
    fleet
        .cli(&["label", "cluster", "silent", "ring=far"])?
        .ok()
        .await?;
    let selected = images(client, json!({"labelSelector": "ring=far"})).await?;
    assert_eq!(selected, ["silent Offline"]);
    refused(
        images(client, json!({"work": "absent"})).await,
        Code::NotFound,
        &["absent"],
    )?;
    refused(
        images(client, json!({"cluster": "absent"})).await,
        Code::NotFound,
        &["absent"],
    )
}

#[tokio::test]
async fn an_owner_and_a_guest_see_only_their_own_also_through_another_broker() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [first, second] = postgres.brokers().await?;
    let fleet = Fleet::with(first, Options::new()).await?;
    let ns = &fleet.namespace;
    let lodger = user(&format!("system:serviceaccount:{ns}:lodger"));
    let anything = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
    grant(fleet.plane(), ns, &lodger, &[anything]).await?;
    let guest = share_with_guest(&second, "eu-1", &format!("{ns}/lodger")).await?;
    fleet
        .apply("app", &[deployment(ns, "owners", "web:1")])
        .await?;
    let lodging = work(
        "app",
        &["default/eu-1"],
        &[deployment(ns, "guests", "web:2")],
    );
    guest.apply(lodging).await?;

    images_become(&guest, &["default/eu-1 app guests web:2"]).await?;
    images_become(&second.client()?, &["eu-1 app owners web:1"]).await
}
