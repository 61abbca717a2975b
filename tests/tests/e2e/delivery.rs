//! The main job, through the command line: placing, updating, repairing and removing objects on two
//! members.

use towline_tests::prelude::*;

use crate::support::works::apply_objects;

#[tokio::test]
async fn a_work_is_delivered_updated_pruned_and_deleted_on_both_members() -> Result<()> {
    let fleet = Fleet::two().await?;
    let ns = &fleet.namespace;
    let web = deployment(ns, "web", "web:1");
    let old = config_map(ns, "old", "1");
    let settings = config_map(ns, "settings", "1");
    let task = job(ns, "task", "task:1");
    let both = ["--cluster", "eu-1", "--cluster", "us-1", "--wait"];
    apply_objects(&fleet, "app", &[&web, &old, &settings, &task], &both)?
        .ok()
        .await?;
    for Agent { plane, .. } in &fleet.agents {
        let live = plane.get(&web).await?;
        assert_eq!(live["status"]["availableReplicas"], 1);
        assert!(
            live["metadata"]["labels"]["towline.dev/broker"].is_string(),
            "{live}"
        );
        assert!(
            live["metadata"]["annotations"]["towline.dev/owner"].is_string(),
            "{live}"
        );
        assert_eq!(
            live["spec"]["template"]["metadata"]["labels"],
            web["spec"]["template"]["metadata"]["labels"]
        );
        assert_eq!(plane.get(&task).await?["status"]["succeeded"], 1);
    }
    let status = fleet.cli(&["status", "app", "-o", "json"])?.json().await?;
    assert_eq!(
        status["work"]["status"]["clusters"],
        json!({"targets": 2, "healthy": 2})
    );
    for assignment in [&status["items"][0], &status["items"][1]] {
        assert_eq!(
            assignment["status"]["objects"].as_array().map(Vec::len),
            Some(4),
            "{status}"
        );
    }

    let settings = config_map(ns, "settings", "2");
    apply_objects(&fleet, "app", &[&web, &settings, &task], &["--wait"])?
        .ok()
        .await?;
    for Agent { plane, .. } in &fleet.agents {
        assert_eq!(plane.get(&settings).await?["data"]["value"], "2");
        plane.wait_until_gone(&old).await?;
    }
    apply_objects(&fleet, "app", &[&web, &settings, &task], &["--wait"])?
        .ok()
        .await?;
    assert_eq!(
        fleet.client.work_status("app").await?.revision,
        2,
        "an identical apply makes no revision"
    );

    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    for Agent { plane, .. } in &fleet.agents {
        for object in [&web, &settings, &task] {
            plane.absent(object).await?;
        }
    }
    assert!(fleet.client.work_names().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn placement_by_name_reaches_only_the_named_member() -> Result<()> {
    let fleet = Fleet::two().await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    apply_objects(
        &fleet,
        "app",
        &[&settings],
        &["--cluster", "us-1", "--wait"],
    )?
    .ok()
    .await?;
    fleet.agents[1].plane.get(&settings).await?;
    // A later Work has reached eu-1, so the first had its chance.
    fleet
        .deliver("later", &[config_map(&fleet.namespace, "later", "1")])
        .await?;
    fleet.agents[0].plane.absent(&settings).await
}

#[tokio::test]
async fn placement_by_selector_follows_labels() -> Result<()> {
    let fleet = Fleet::two().await?;
    let europe = &fleet.agents[0].plane;
    let america = &fleet.agents[1].plane;
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet
        .cli(&["label", "cluster", "eu-1", "env=prod"])?
        .ok()
        .await?;
    assert_eq!(
        fleet
            .cli(&["get", "clusters", "-l", "env=prod", "-o", "name"])?
            .ok()
            .await?
            .lines()
            .count(),
        1
    );
    apply_objects(&fleet, "app", &[&settings], &["-l", "env=prod", "--wait"])?
        .ok()
        .await?;
    europe.get(&settings).await?;
    america.absent(&settings).await?;

    fleet
        .cli(&["label", "cluster", "us-1", "env=prod"])?
        .ok()
        .await?;
    let staying = eventually("the Work to reach us-1", async || {
        america.get(&settings).await
    })
    .await?;
    fleet
        .cli(&["label", "cluster", "eu-1", "env-"])?
        .ok()
        .await?;
    europe.wait_until_gone(&settings).await?;
    america.untouched(&staying).await?;
    assert_eq!(
        fleet.client.wait_for_work("app", "Healthy").await?.revision,
        1
    );
    Ok(())
}

#[tokio::test]
async fn a_foreign_object_is_refused_and_outlives_the_work() -> Result<()> {
    let fleet = Fleet::one().await?;
    let foreign = fleet
        .plane()
        .apply(&config_map(&fleet.namespace, "taken", "theirs"))
        .await?;
    let ours = config_map(&fleet.namespace, "taken", "ours");
    apply_objects(&fleet, "app", &[&ours], &["--cluster", "eu-1", "--wait"])?
        .exits(1)
        .await?
        .complains_of(&["taken"])?;
    let assignment = fleet.client.assignment("app", "eu-1").await?;
    assert_eq!(
        (&*assignment.state, &*assignment.objects[0].state),
        ("Failed", "Failed"),
        "{assignment:?}"
    );

    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    fleet.plane().untouched(&foreign).await
}

#[tokio::test]
async fn the_example_work_file_applies_and_can_be_read_back_and_applied_again() -> Result<()> {
    let fleet = Fleet::one().await?;
    fleet
        .cli(&["label", "cluster", "eu-1", "env=demo"])?
        .ok()
        .await?;
    fleet
        .cli(&["apply", "-f", "deploy/examples/work.yaml", "--wait"])?
        .current_dir(repository())
        .ok()
        .await?;
    let banner = fleet
        .plane()
        .get(&object("v1", "ConfigMap", "notices", "banner"))
        .await?;
    assert_eq!(banner["data"]["text"], "Open as usual");

    let exported = fleet
        .cli(&["get", "work", "notices", "-o", "yaml"])?
        .ok()
        .await?;
    fleet
        .cli(&["apply", "-f", "-", "--wait"])?
        .stdin(exported)
        .ok()
        .await?;
    assert_eq!(fleet.client.work_status("notices").await?.revision, 1);
    fleet.plane().untouched(&banner).await
}
