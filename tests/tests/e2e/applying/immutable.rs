//! Objects that cannot be edited, and Jobs that must run only once.

use towline_tests::prelude::*;

use crate::support::{
    barriers::{job_events_reconciled, works_reconciled},
    works::{apply_with, deliver_with, report_on, wait_for_verdict},
};

fn recreate() -> Value {
    json!({"policy": {"onImmutable": "Recreate"}})
}

#[tokio::test]
async fn a_jobs_new_image_fails_by_field_until_recreate_is_set() -> Result<()> {
    let fleet = Fleet::one().await?;
    let task = |image| job(&fleet.namespace, "task", image);
    fleet.deliver("app", &[task("task:1")]).await?;
    let old = fleet.plane().get(&task("")).await?;

    fleet.apply("app", &[task("task:2")]).await?;
    let status = wait_for_verdict(&fleet, "app", &old, "Failed", "Immutable").await?;
    assert!(status.message.contains("spec.template"), "{status:?}");
    fleet.client.work_is("app", "Failed").await?;
    fleet.plane().untouched(&old).await?;

    deliver_with(&fleet, "app", &[task("task:2")], recreate()).await?;
    let new = fleet.plane().get(&old).await?;
    assert_ne!(uid(&new), uid(&old));
    assert_eq!(
        new["spec"]["template"]["spec"]["containers"][0]["image"],
        "task:2"
    );
    Ok(())
}

#[tokio::test]
async fn recreate_replaces_a_sealed_config_map_and_a_deployment_with_a_new_selector() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let bundle = |version: &str| {
        let mut sealed = config_map(&fleet.namespace, "sealed", version);
        let mut web = deployment(&fleet.namespace, "web", "web:1");
        sealed["immutable"] = true.into();
        web["spec"]["selector"]["matchLabels"]["track"] = version.into();
        web["spec"]["template"]["metadata"]["labels"]["track"] = version.into();
        [sealed, web]
    };
    deliver_with(&fleet, "app", &bundle("one"), recreate()).await?;
    let [sealed, web] = bundle("two");
    let before = [
        fleet.plane().get(&sealed).await?,
        fleet.plane().get(&web).await?,
    ];

    deliver_with(&fleet, "app", &[&sealed, &web], recreate()).await?;
    assert_ne!(
        uid(&fleet
            .plane()
            .wait_for_field(&sealed, "/data/value", "two")
            .await?),
        uid(&before[0])
    );
    assert_ne!(
        uid(&fleet
            .plane()
            .wait_for_field(&web, "/spec/selector/matchLabels/track", "two")
            .await?),
        uid(&before[1])
    );
    Ok(())
}

#[tokio::test]
async fn recreate_deletes_nothing_whose_replacement_is_invalid() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut api = service(&fleet.namespace, "api", "ClusterIP");
    let mut task = job(&fleet.namespace, "task", "task:1");
    deliver_with(&fleet, "app", &[&api, &task], recreate()).await?;
    let before = [
        fleet.plane().get(&api).await?,
        fleet.plane().get(&task).await?,
    ];

    let audit = fleet.agent().audit()?;
    api["spec"]["ports"][0]["port"] = 70_000.into();
    // This change is immutable as well as invalid.
    task["spec"]["template"]["spec"]["containers"][0]["name"] = "Not A Name".into();
    apply_with(&fleet, "app", &[&api, &task], recreate()).await?;
    wait_for_verdict(&fleet, "app", &api, "Failed", "Invalid").await?;
    works_reconciled(&fleet).await?;
    fleet.plane().untouched(&before[0]).await?;
    fleet.plane().untouched(&before[1]).await?;
    assert_eq!(report_on(&fleet, "app", &task).await?.state, "Failed");
    assert!(
        audit
            .deletes()?
            .iter()
            .all(|request| !request.is_write() || request.namespace != fleet.namespace)
    );
    Ok(())
}

#[tokio::test]
async fn recreate_never_deletes_a_volume_claim() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut claim = object("v1", "PersistentVolumeClaim", &fleet.namespace, "data");
    let resources = json!({"requests": {"storage": "1Gi"}});
    claim["spec"] = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "none", "resources": resources});
    apply_with(&fleet, "app", &[&claim], recreate()).await?;
    let before = eventually("the claim", async || fleet.plane().get(&claim).await).await?;

    claim["spec"]["storageClassName"] = "other".into();
    apply_with(&fleet, "app", &[&claim], recreate()).await?;
    wait_for_verdict(&fleet, "app", &claim, "Failed", "Immutable").await?;
    let after = fleet.plane().get(&claim).await?;
    assert!(
        uid(&after) == uid(&before) && after["metadata"]["deletionTimestamp"].is_null(),
        "{after}"
    );
    Ok(())
}

#[tokio::test]
async fn a_job_that_deletes_itself_runs_once_for_each_content() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let task = |image| {
        let mut task = job(ns, "task", image);
        task["spec"]["ttlSecondsAfterFinished"] = 0.into();
        task
    };
    let audit = fleet.agent().audit()?;
    let has_run = async |times: usize| {
        let runs = audit
            .matching(|it| {
                it.is_write() && it.code == 201 && it.resource == "jobs" && it.namespace == *ns
            })?
            .len();
        ensure!(runs == times, "it has run {runs} times");
        plane.absent(&task("")).await?;
        fleet.client.work_is("app", "Healthy").await
    };
    fleet
        .apply("app", &[task("task:1"), config_map(ns, "settings", "1")])
        .await?;
    eventually("the Job to finish and go", async || has_run(1).await).await?;
    job_events_reconciled(&fleet).await?;
    has_run(1).await?;

    // The new revision shows that the restarted agent is at work.
    fleet.agent().restart()?;
    fleet
        .deliver("app", &[task("task:1"), config_map(ns, "settings", "2")])
        .await?;
    job_events_reconciled(&fleet).await?;
    has_run(1).await?;

    fleet
        .apply("app", &[task("task:2"), config_map(ns, "settings", "2")])
        .await?;
    eventually("the new content to run", async || has_run(2).await).await?;
    job_events_reconciled(&fleet).await?;
    has_run(2).await?;
    Ok(())
}

#[tokio::test]
async fn a_finished_job_that_somebody_deletes_is_not_run_again() -> Result<()> {
    let fleet = Fleet::one().await?;
    let task = job(&fleet.namespace, "task", "task:1");
    fleet.deliver("app", &[&task]).await?;
    fleet.plane().delete(&task).await?;
    job_events_reconciled(&fleet).await?;
    fleet.plane().absent(&task).await?;
    fleet.client.work_is("app", "Healthy").await?;
    Ok(())
}
