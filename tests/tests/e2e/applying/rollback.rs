//! What the agent does, and leaves undone, when a revision is taken back.

use towline_tests::prelude::*;

use super::support::creations;
use crate::support::{
    agent::stop_agent,
    estate::work_rollout_is,
    member::claim,
    works::{
        CLUSTER, apply_with, apply_work, deliver_with, deliver_work, says, wait_for_reason,
        wait_for_report, wait_for_state, work_for_all, work_with,
    },
};

/// Under this rule, a ConfigMap's value says how it is.
fn by_value() -> Value {
    let health =
        json!({"healthy": "object.data.value != 'slow'", "failed": "object.data.value == 'bad'"});
    json!({"match": {"kind": "ConfigMap"}, "health": health})
}

fn reversible() -> Value {
    json!({"rules": [by_value()], "rollout": {"onFailure": "Rollback"}, "policy": {"existing": "Adopt"}})
}

async fn wait_for_rollback(fleet: &Fleet) -> Result<()> {
    fleet.client.wait_for_work("app", "Failed").await?;
    eventually("the first revision to be Healthy again", async || {
        let status = fleet.client.assignment("app", CLUSTER).await?;
        let is_done = status
            .objects
            .iter()
            .all(|object| object.state == "Healthy" || object.state == "Kept");
        ensure!(
            status.revision == 1 && !status.objects.is_empty() && is_done,
            "{status:?}"
        );
        Ok(())
    })
    .await
}

async fn is_released(fleet: &Fleet, earlier: &Value) -> Result<()> {
    let live = fleet.plane().get(earlier).await?;
    ensure!(
        uid(&live) == uid(earlier) && live["metadata"]["labels"]["towline.dev/broker"].is_null(),
        "{live}"
    );
    Ok(())
}

#[tokio::test]
async fn a_rollback_releases_what_was_adopted_or_handed_over_and_deletes_what_was_made()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let [adopted, handed, made, own] =
        ["adopted", "handed", "made", "own"].map(|name| secret(ns, name, "1"));
    deliver_with(
        &fleet,
        "app",
        &[config_map(ns, "settings", "good")],
        reversible(),
    )
    .await?;
    fleet.deliver("giver", &[&own, &handed]).await?;
    let before = [plane.apply(&adopted).await?, plane.get(&handed).await?];

    let slow = config_map(ns, "settings", "slow");
    let mut spec = reversible();
    spec["rules"][0]["health"]["failed"] = "has(object.data.broken)".into();
    let works = [
        work_with("giver", &[&own], json!({})),
        work_with("app", &[&slow, &adopted, &handed, &made], spec),
    ];
    fleet
        .cli(&["apply", "-f", "-"])?
        .stdin(documents(&works))
        .ok()
        .await?;
    for object in [&adopted, &handed, &made] {
        wait_for_state(&fleet, "app", object, "Healthy").await?;
    }
    stop_agent(&fleet).await?;
    fleet.agent().start()?;
    plane
        .patch(&slow, json!({"data": {"broken": "yes"}}))
        .await?;

    wait_for_rollback(&fleet).await?;
    plane.absent(&made).await?;
    for object in &before {
        is_released(&fleet, object).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_later_revision_deletes_an_adopted_object_only_once_the_work_has_been_healthy_with_it()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let spec = json!({"rules": [by_value()], "policy": {"existing": "Adopt"}});
    let good = config_map(ns, "settings", "good");
    let adopted = secret(ns, "adopted", "1");
    let before = plane.apply(&adopted).await?;
    apply_with(
        &fleet,
        "app",
        &[&config_map(ns, "settings", "bad"), &adopted],
        spec.clone(),
    )
    .await?;
    wait_for_state(&fleet, "app", &adopted, "Healthy").await?;
    deliver_with(&fleet, "app", &[&good], spec.clone()).await?;
    is_released(&fleet, &before).await?;

    deliver_with(&fleet, "app", &[&good, &adopted], spec.clone()).await?;
    deliver_with(&fleet, "app", &[&good], spec).await?;
    plane.absent(&adopted).await
}

#[tokio::test]
async fn a_rollback_repeats_no_job_whether_it_was_replaced_or_cleaned_up() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let revision = |version: &str, value| {
        let mut migrate = job(ns, "migrate", &format!("schema:{version}"));
        migrate["metadata"]["annotations"] = json!({"argocd.argoproj.io/sync-wave": "-1"});
        let mut seed = job(ns, &format!("seed-{version}"), "seed:1");
        seed["metadata"]["annotations"] = migrate["metadata"]["annotations"].clone();
        seed["spec"]["ttlSecondsAfterFinished"] = 0.into();
        [migrate, seed, config_map(ns, "settings", value)]
    };
    let audit = fleet.agent().audit()?;
    let runs = || {
        anyhow::Ok(
            creations(&fleet, &audit)?
                .iter()
                .filter(|resource| *resource == "jobs")
                .count(),
        )
    };
    let mut settings = reversible();
    settings["policy"]["onImmutable"] = "Recreate".into();
    deliver_with(&fleet, "app", &revision("1", "good"), settings.clone()).await?;
    apply_with(&fleet, "app", &revision("2", "bad"), settings.clone()).await?;
    wait_for_rollback(&fleet).await?;
    assert_eq!(
        fleet.plane().get(&config_map(ns, "settings", "")).await?["data"]["value"],
        "good"
    );

    stop_agent(&fleet).await?;
    fleet.agent().start()?;
    deliver_with(&fleet, "app", &revision("1", "better"), settings).await?;
    assert_eq!(runs()?, 4);
    Ok(())
}

#[tokio::test]
async fn a_hook_that_failed_runs_again_when_its_revision_is_applied_again() -> Result<()> {
    let fleet = Fleet::one().await?;
    let migrate = |image| {
        let mut migrate = job(&fleet.namespace, "migrate", image);
        migrate["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-upgrade"});
        [migrate]
    };
    deliver_with(&fleet, "app", &migrate("schema:1"), reversible()).await?;
    let failing = migrate(node::FAILING_IMAGE);
    apply_with(&fleet, "app", &failing, reversible()).await?;
    wait_for_rollback(&fleet).await?;
    let first_try = fleet.plane().get(&failing[0]).await?;

    let audit = fleet.agent().audit()?;
    apply_with(&fleet, "app", &failing, json!({})).await?;
    wait_for_state(&fleet, "app", &failing[0], "Failed").await?;
    assert_ne!(uid(&fleet.plane().get(&first_try).await?), uid(&first_try));
    assert_eq!(
        audit
            .matching(|request| request.is_delete() && request.resource == "jobs")?
            .len(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn a_rollback_does_not_wait_for_the_dependency_that_the_revision_broke() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let database = config_map(ns, "database", "good");
    deliver_with(
        &fleet,
        "db",
        &[&database],
        json!({"rules": [by_value()], "policy": {"drift": "Report"}}),
    )
    .await?;
    let mut spec = reversible();
    spec["dependsOn"] = json!(["db"]);
    spec["rules"][0]["health"]["failed"] = "has(object.data.broken)".into();
    let good = config_map(ns, "settings", "good");
    deliver_with(&fleet, "app", &[&good], spec.clone()).await?;
    apply_with(&fleet, "app", &[config_map(ns, "settings", "slow")], spec).await?;
    fleet
        .plane()
        .wait_for_field(&good, "/data/value", "slow")
        .await?;

    fleet
        .plane()
        .patch(&database, json!({"data": {"value": "bad"}}))
        .await?;
    fleet.client.wait_for_work("db", "Failed").await?;
    fleet
        .plane()
        .patch(&good, json!({"data": {"broken": "yes"}}))
        .await?;
    fleet
        .plane()
        .wait_for_field(&good, "/data/value", "good")
        .await
        .map(drop)
}

#[tokio::test]
async fn deleting_a_work_that_was_rolled_back_keeps_what_the_running_revision_keeps() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let data = secret(ns, "data", "1");
    let mut keeping = reversible();
    keeping["rules"] =
        json!([by_value(), {"match": {"name": "data"}, "policy": {"deletion": "Keep"}}]);
    deliver_with(
        &fleet,
        "app",
        &[&data, &config_map(ns, "settings", "good")],
        keeping,
    )
    .await?;
    let before = fleet.plane().get(&data).await?;
    apply_with(
        &fleet,
        "app",
        &[&data, &config_map(ns, "settings", "bad")],
        reversible(),
    )
    .await?;
    wait_for_rollback(&fleet).await?;

    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    is_released(&fleet, &before).await
}

#[tokio::test]
async fn a_dependent_waits_where_its_dependencys_new_revision_has_not_arrived() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let app = |value| {
        work_for_all(
            "app",
            &[config_map(ns, "settings", value)],
            json!({"dependsOn": ["db"]}),
        )
    };
    deliver_work(
        &fleet,
        &work_for_all("db", &[config_map(ns, "database", "1")], json!({})),
    )
    .await?;
    deliver_work(&fleet, &app("1")).await?;

    let rollout = json!({"stages": [{"name": "all", "selector": {}, "manualApproval": true}]});
    apply_work(
        &fleet.broker,
        &work_for_all(
            "db",
            &[config_map(ns, "database", "2")],
            json!({"rollout": rollout}),
        ),
    )
    .await?;
    apply_work(&fleet.broker, &app("2")).await?;
    let status = fleet
        .client
        .wait_for_assignment("app", CLUSTER, "Pending", Some("WaitingForDependency"))
        .await?;
    assert!(status.message.contains("revision 2"), "{status:?}");

    fleet.cli(&["rollout", "promote", "db"])?.ok().await?;
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}

#[tokio::test]
async fn a_rollback_is_held_up_neither_by_a_sick_wave_nor_by_the_policy_that_made_it_so()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let mut spec = reversible();
    spec["rules"] = json!([
        {"match": {"name": "early"}, "wave": -1, "health": {"healthy": "!has(object.data.cut)"}},
        {"match": {"name": "late"}, "health": {"failed": "has(object.data.broken)", "healthy": "object.data.value == '1'"}},
    ]);
    let maps = |value| ["early", "late"].map(|name| config_map(ns, name, value));
    deliver_with(&fleet, "app", &maps("1"), spec.clone()).await?;
    let mut policy = object("networking.k8s.io/v1", "NetworkPolicy", ns, "deny");
    policy["spec"] = json!({"podSelector": {}});
    let [early, late] = maps("2");
    apply_with(&fleet, "app", &[&early, &late, &policy], spec).await?;
    wait_for_state(&fleet, "app", &policy, "Healthy").await?;

    plane
        .patch(&early, json!({"data": {"cut": "by the policy"}}))
        .await?;
    plane
        .patch(&late, json!({"data": {"broken": "yes"}}))
        .await?;
    plane.wait_for_field(&late, "/data/value", "1").await?;
    plane.wait_until_gone(&policy).await
}

#[tokio::test]
async fn a_cluster_that_sleeps_through_a_rollback_still_releases_what_was_adopted_and_repeats_no_job()
-> Result<()> {
    let fleet = Fleet::two().await?;
    let ns = &fleet.namespace;
    let adopted = secret(ns, "adopted", "1");
    let before = fleet.plane().apply(&adopted).await?;
    let mut spec = reversible();
    spec["rules"][0]["health"]["failed"] = "has(object.data.broken)".into();
    let migrate = job(ns, "migrate", "schema:1");
    deliver_work(
        &fleet,
        &work_for_all(
            "app",
            &[&config_map(ns, "settings", "1"), &migrate],
            spec.clone(),
        ),
    )
    .await?;

    let second = config_map(ns, "settings", "2");
    spec["rollout"]["stages"] = json!([{"name": "all", "soak": "1h"}]);
    apply_work(
        &fleet.broker,
        &work_for_all("app", &[&second, &adopted], spec.clone()),
    )
    .await?;
    work_rollout_is(&fleet.client, "app", "Soaking").await?;
    stop_agent(&fleet).await?;
    fleet.agents[1]
        .plane
        .patch(&second, json!({"data": {"broken": "yes"}}))
        .await?;
    fleet.client.wait_for_work("app", "Failed").await?;

    let third = config_map(ns, "settings", "3");
    apply_work(
        &fleet.broker,
        &work_for_all("app", &[&third, &migrate], json!({})),
    )
    .await?;
    fleet.agent().start()?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    fleet.plane().absent(&migrate).await?;
    is_released(&fleet, &before).await
}

#[tokio::test]
async fn a_variable_that_changes_after_an_undo_waits_for_its_hook_as_any_change_does() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let revision = |value: &str| {
        let mut migrate = job(ns, "migrate", "${cluster.vars.image}");
        migrate["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-upgrade"});
        [
            migrate,
            config_map(ns, "settings", &format!("{value} ${{cluster.vars.image}}")),
        ]
    };
    let set_image = async |image: &str| {
        fleet
            .cli(&[
                "cluster",
                "set",
                CLUSTER,
                "--var",
                &format!("image={image}"),
            ])?
            .ok()
            .await
    };
    set_image("schema:1").await?;
    for value in ["first", "second"] {
        deliver_with(&fleet, "app", &revision(value), json!({"substitute": true})).await?;
    }
    fleet
        .cli(&["rollout", "undo", "app", "--wait"])?
        .ok()
        .await?;

    set_image(node::FAILING_IMAGE).await?;
    let [migrate, settings] = revision("");
    wait_for_state(&fleet, "app", &migrate, "Failed").await?;
    assert_eq!(
        fleet.plane().get(&settings).await?["data"]["value"],
        "first schema:1"
    );
    Ok(())
}

#[tokio::test]
async fn a_rollback_leaves_a_claim_as_large_as_it_has_grown() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let mut class = object("storage.k8s.io/v1", "StorageClass", "", ns);
    class["provisioner"] = "disks.example.com".into();
    class["allowVolumeExpansion"] = true.into();
    let mut volume = object("v1", "PersistentVolume", "", ns);
    volume["spec"] = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "storageClassName": ns,
        "csi": {"driver": "disks.example.com", "volumeHandle": ns},
    });
    plane.apply(&class).await?;
    plane.apply(&volume).await?;
    let mut data = claim(ns, "data");
    data["spec"]["storageClassName"] = ns.as_str().into();
    deliver_with(
        &fleet,
        "app",
        &[&data, &config_map(ns, "settings", "good")],
        reversible(),
    )
    .await?;

    data["spec"]["resources"]["requests"]["storage"] = "2Gi".into();
    let added = secret(ns, "added", "1");
    apply_with(
        &fleet,
        "app",
        &[&data, &added, &config_map(ns, "settings", "bad")],
        reversible(),
    )
    .await?;
    wait_for_rollback(&fleet).await?;
    plane.absent(&added).await?;
    assert_eq!(
        plane.get(&data).await?["spec"]["resources"]["requests"]["storage"],
        "2Gi"
    );
    Ok(())
}

#[tokio::test]
async fn a_stateful_set_says_which_pod_blocks_it_where_that_is_of_its_only_revision() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let database = |image| {
        let mut database = deployment(&fleet.namespace, "db", image);
        database["kind"] = "StatefulSet".into();
        database
    };
    let bad = database(node::UNPULLABLE_IMAGE);
    fleet.apply("app", &[&bad]).await?;
    wait_for_reason(&fleet, "app", &bad, "ImagePullBackOff").await?;
    fleet.apply("app", &[database("db:1")]).await?;
    wait_for_report(&fleet, "app", &bad, "the way out", |report| {
        says(report, "pod db-0") && says(report, "delete it")
    })
    .await?;
    fleet
        .plane()
        .delete(&object("v1", "Pod", &fleet.namespace, "db-0"))
        .await?;
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}
