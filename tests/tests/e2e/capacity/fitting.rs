//! What `fit` requires of one member, and what is said when it is not so.

use towline_tests::prelude::*;

use super::{add_nodes, fleet_of, is_pending, runs, sized};
use crate::support::{
    member::Widgets,
    works::{apply_work, deliver_work, work_for_all},
};

fn fitting() -> Value {
    json!({"placement": {"selector": {}, "fit": true}})
}

fn by_capacity() -> Value {
    json!({"placement": {"selector": {}, "divideReplicas": {"by": "Capacity"}}})
}

#[tokio::test]
async fn a_work_places_what_fits_says_what_is_missing_and_goes_on_when_room_appears() -> Result<()>
{
    let fleet = fleet_of(&["eu-1"]).await?;
    add_nodes(&fleet, 0, 2, 3).await?;
    let web = sized(&fleet.namespace, "web", 5, "2");
    let work = work_for_all("web", &[&web], by_capacity());
    let diff = fleet
        .cli(&["diff", "-f", "-"])?
        .stdin(work.to_string())
        .exits(1)
        .await?;
    ensure!(
        diff.stdout.contains("0 -> 2") && diff.stdout.contains("replicas: 2"),
        "{}",
        diff.stdout
    );
    diff.complains_of(&["no room for 3 pods"])?;

    apply_work(&fleet.broker, &work).await?;
    is_pending(
        &fleet,
        "web",
        &["no room for 3 pods", "cpu=6", "eu-1: bound by cpu"],
    )
    .await?;
    runs(&fleet, &web, &[2]).await?;
    let status = fleet.cli(&["status", "web", "-o", "json"])?.json().await?;
    let share = &status["shares"][0]["workloads"][0];
    ensure!(
        share["replicas"] == 2 && share["room"] == 2 && share["bound"] == "cpu",
        "{status}"
    );
    ensure!(
        fleet
            .cli(&["status", "web"])?
            .ok()
            .await?
            .contains("BOUND BY")
    );

    add_nodes(&fleet, 0, 1, 3).await?;
    runs(&fleet, &web, &[3]).await?;
    let refusal = fleet
        .cli(&["cluster", "set", "eu-1", "--headroom", "cpu=lots"])?
        .output()
        .await?;
    refusal.complains_of(&["headroom.cpu", "is not a quantity"])?;
    let cluster = json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": "eu-1"}, "spec": {"headroom": {"cpu": 3}}});
    fleet
        .cli(&["apply", "-f", "-"])?
        .stdin(cluster.to_string())
        .ok()
        .await?;
    is_pending(&fleet, "web", &["no room for 1 pod "]).await?;
    fleet
        .plane()
        .wait_for_field(&web, "/spec/replicas", json!(4))
        .await
        .map(drop)
}

#[tokio::test]
async fn kinds_must_be_served_or_be_brought_by_the_work_or_its_dependencies() -> Result<()> {
    let fleet = Fleet::one().await?;
    let [own, others] = [Widgets::only_v1(), Widgets::only_v1()];
    let objects = [own.definition(), own.widget("v1", &fleet.namespace, "own")];
    deliver_work(&fleet, &work_for_all("own", &objects, fitting())).await?;

    let mut settings = fitting();
    settings["dependsOn"] = json!(["operator"]);
    apply_work(
        &fleet.broker,
        &work_for_all(
            "user",
            &[others.widget("v1", &fleet.namespace, "w")],
            settings,
        ),
    )
    .await?;
    is_pending(
        &fleet,
        "user",
        &["eu-1: it does not serve Widget in", &others.group],
    )
    .await?;
    // Suspended, so that only its content tells of the kind.
    apply_work(
        &fleet.broker,
        &work_for_all("operator", &[others.definition()], json!({"suspend": true})),
    )
    .await?;
    fleet
        .client
        .wait_for_assignment("user", "eu-1", "Pending", Some("WaitingForDependency"))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_charts_pods_count_as_they_are_rendered_for_the_cluster_and_so_does_its_own_quota()
-> Result<()> {
    let broker = Broker::start_with(Options::new().renderers()?).await?;
    let fleet = Fleet::with(broker, Options::new()).await?;
    let folder = Folder::new("chart")?;
    let mut quota = object("v1", "ResourceQuota", &fleet.namespace, "team");
    quota["spec"] = json!({"hard": {"cpu": 1}});
    let web = sized(&fleet.namespace, "web", 6, "{{ .Values.cpu }}");
    std::fs::create_dir_all(folder.file("shop/templates"))?;
    folder.write(
        "shop/Chart.yaml",
        "{apiVersion: v2, name: shop, version: 1.0.0}",
    )?;
    folder.write("shop/templates/all.yaml", documents(&[&quota, &web]))?;
    let mut spec = by_capacity();
    spec["from"] = json!({"helm": {"chart": "shop", "values": {"cpu": "100m"}}});
    spec["overrides"] = json!([{"clusters": ["eu-1"], "values": {"cpu": "250m"}}]);
    let file = folder.write("work.yaml", work_file("shop", spec).to_string())?;
    fleet.cli(&["apply", "-f", &file])?.ok().await?;
    is_pending(
        &fleet,
        "shop",
        &["2 pods", "cpu=500m", "bound by requests.cpu of quota team"],
    )
    .await?;
    runs(&fleet, &web, &[4]).await
}

#[tokio::test]
async fn a_cluster_that_cannot_say_is_not_chosen() -> Result<()> {
    let options = Options::new().args(["--controllers=*,-clusterStatus"]);
    let fleet = Fleet::with(Broker::start().await?, options).await?;
    apply_work(
        &fleet.broker,
        &work_for_all("web", &[sized(&fleet.namespace, "web", 1, "1m")], fitting()),
    )
    .await?;
    is_pending(&fleet, "web", &["it fits no cluster", "eu-1: its agent"]).await
}
