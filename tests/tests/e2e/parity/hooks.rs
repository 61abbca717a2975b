//! Hooks and waves together with restarts, lost state, rollbacks and previews. The node's tests set
//! them beside Helm.

use towline_tests::{Audit, prelude::*};

use crate::support::{
    agent::{at_rest, stop_agent},
    member::{Widgets, gate, open},
    works::{apply_with, deliver_with, wait_for_state, wait_for_verdict, work_with},
};

const HELM: &str = "helm.sh/hook";
const HELM_POLICY: &str = "helm.sh/hook-delete-policy";
const ARGO: &str = "argocd.argoproj.io/hook";
const ARGO_WAVE: &str = "argocd.argoproj.io/sync-wave";

fn marked(mut object: Value, annotations: Value) -> Value {
    object["metadata"]["annotations"] = annotations;
    object
}

fn task(fleet: &Fleet, name: &str, annotations: Value) -> Value {
    marked(job(&fleet.namespace, name, "task:1"), annotations)
}

/// Requires that exactly these Jobs have been made since `audit` began, in this order.
async fn have_run(audit: &Audit, expected: &[&str]) -> Result<()> {
    eventually("the Jobs to be logged", async || {
        let made = audit
            .matching(|it| it.resource == "jobs" && it.code == 201 && !it.uri.contains("dryRun"))?;
        let names: Vec<_> = made.iter().map(|request| request.name.as_str()).collect();
        ensure!(names == expected, "{names:?}");
        Ok(())
    })
    .await
}

/// A chart whose hooks are all deleted when they have succeeded.
fn chart(fleet: &Fleet, value: &str) -> Vec<Value> {
    let hooks = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];
    let hooks = hooks.map(|event| {
        task(
            fleet,
            event,
            json!({HELM: event, HELM_POLICY: "hook-succeeded"}),
        )
    });
    let password = marked(
        secret(&fleet.namespace, "password", value),
        json!({HELM: "pre-install"}),
    );
    hooks
        .into_iter()
        .chain([password, config_map(&fleet.namespace, "settings", value)])
        .collect()
}

#[tokio::test]
async fn neither_a_restart_nor_a_loss_of_state_nor_an_undo_runs_a_hook() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let audit = fleet.agent().audit()?;
    fleet.deliver("app", &chart(&fleet, "1")).await?;
    let password = plane.get(&secret(&fleet.namespace, "password", "")).await?;
    fleet.deliver("app", &chart(&fleet, "2")).await?;
    assert_eq!(
        plane.list("batch/v1", "Job", &fleet.namespace).await?,
        [] as [Value; 0]
    );

    for loses_state in [false, true] {
        stop_agent(&fleet).await?;
        for saved in plane.list("v1", "Secret", &fleet.agent().namespace).await? {
            let name = text(&saved["metadata"]["name"]);
            if loses_state && name.starts_with("towline-state-") {
                plane
                    .delete(&secret(&fleet.agent().namespace, name, ""))
                    .await?;
            }
        }
        fleet.agent().start()?;
        fleet.client.wait_for_work("app", "Healthy").await?;
    }
    fleet
        .cli(&["rollout", "undo", "app", "--wait"])?
        .ok()
        .await?;
    at_rest(&fleet).await?;
    have_run(
        &audit,
        &["pre-install", "post-install", "pre-upgrade", "post-upgrade"],
    )
    .await?;

    let audit = fleet.agent().audit()?;
    fleet.deliver("app", &chart(&fleet, "3")).await?;
    have_run(&audit, &["pre-upgrade", "post-upgrade"]).await?;
    plane.untouched(&password).await?;
    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    plane.absent(&password).await
}

#[tokio::test]
async fn a_failed_install_hook_is_deleted_if_it_asks_and_the_fix_is_still_an_install() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    let setup = |image| {
        marked(
            job(&fleet.namespace, "setup", image),
            json!({HELM: "pre-install", HELM_POLICY: "hook-failed"}),
        )
    };
    let audit = fleet.agent().audit()?;
    fleet
        .apply("app", &[&setup(node::FAILING_IMAGE), &settings])
        .await?;
    wait_for_verdict(&fleet, "app", &setup(""), "Failed", "JobFailed").await?;
    fleet.plane().absent(&setup("")).await?;
    fleet.plane().absent(&settings).await?;

    fleet
        .deliver("app", &[&setup("setup:2"), &settings])
        .await?;
    have_run(&audit, &["setup", "setup"]).await
}

#[tokio::test]
async fn a_preview_shows_the_hooks_that_would_run_and_none_at_rest() -> Result<()> {
    let fleet = Fleet::one().await?;
    fleet.deliver("app", &chart(&fleet, "1")).await?;
    let diff = |value| {
        let diff = fleet.cli(&["diff", "-f", "-", "--live"])?;
        anyhow::Ok(diff.stdin(work_with("app", &chart(&fleet, value), json!({})).to_string()))
    };
    diff("1")?.exits(0).await?;
    let shown = diff("2")?.exits(1).await?.stdout;
    assert!(
        shown.contains("pre-upgrade") && !shown.contains("-install") && !shown.contains("password"),
        "{shown}"
    );
    Ok(())
}

#[tokio::test]
async fn a_helm_post_hook_follows_the_apply_and_argo_cds_follows_health() -> Result<()> {
    let fleet = Fleet::one().await?;
    let front = gate(&fleet.namespace, "front");
    let after_apply = task(&fleet, "after-apply", json!({HELM: "post-install"}));
    let after_health = task(
        &fleet,
        "after-health",
        json!({ARGO: "PostSync", ARGO_WAVE: "1"}),
    );
    let never_ready = marked(
        gate(&fleet.namespace, "hook"),
        json!({HELM: "pre-install", node::IGNORE_ANNOTATION: "true"}),
    );
    fleet
        .apply("app", &[&front, &after_apply, &after_health, &never_ready])
        .await?;
    wait_for_state(&fleet, "app", &after_apply, "Healthy").await?;
    wait_for_verdict(&fleet, "app", &after_health, "Pending", "WaitingForWave").await?;
    open(&fleet, &front).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    fleet.plane().get(&after_health).await.map(drop)
}

#[tokio::test]
async fn argo_cds_hooks_enclose_its_waves_and_run_at_every_sync() -> Result<()> {
    let fleet = Fleet::one().await?;
    let app = |value| {
        [
            task(&fleet, "post", json!({ARGO: "PostSync", ARGO_WAVE: "-9"})),
            task(&fleet, "late", json!({ARGO_WAVE: "3"})),
            task(
                &fleet,
                "sync",
                json!({ARGO: "Sync", ARGO_WAVE: "2", "argocd.argoproj.io/hook-delete-policy": "HookSucceeded"}),
            ),
            task(&fleet, "early", json!({ARGO_WAVE: "-2"})),
            task(&fleet, "pre", json!({ARGO: "PreSync", ARGO_WAVE: "9"})),
            config_map(&fleet.namespace, "settings", value),
        ]
    };
    let audit = fleet.agent().audit()?;
    fleet.deliver("app", &app("1")).await?;
    fleet.deliver("app", &app("2")).await?;
    have_run(
        &audit,
        &[
            "pre", "early", "sync", "late", "post", "pre", "sync", "post",
        ],
    )
    .await?;
    fleet.plane().absent(&app("")[2]).await
}

#[tokio::test]
async fn a_suspended_work_runs_no_hook_until_it_is_resumed() -> Result<()> {
    let fleet = Fleet::one().await?;
    fleet.deliver("app", &chart(&fleet, "1")).await?;
    let audit = fleet.agent().audit()?;
    apply_with(&fleet, "app", &chart(&fleet, "2"), json!({"suspend": true})).await?;
    at_rest(&fleet).await?;
    have_run(&audit, &[]).await?;
    deliver_with(&fleet, "app", &chart(&fleet, "2"), json!({})).await?;
    apply_with(&fleet, "app", &chart(&fleet, "2"), json!({"suspend": true})).await?;
    deliver_with(&fleet, "app", &chart(&fleet, "2"), json!({})).await?;
    at_rest(&fleet).await?;
    have_run(&audit, &["pre-upgrade", "post-upgrade"]).await
}

#[tokio::test]
async fn adopting_an_installation_is_an_upgrade_and_no_hook_runs_before_that_is_allowed()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let password = fleet
        .plane()
        .apply(&secret(&fleet.namespace, "password", "theirs"))
        .await?;
    let settings = fleet
        .plane()
        .apply(&config_map(&fleet.namespace, "settings", "theirs"))
        .await?;
    let audit = fleet.agent().audit()?;
    fleet.apply("app", &chart(&fleet, "1")).await?;
    wait_for_verdict(&fleet, "app", &settings, "Failed", "Conflict").await?;
    deliver_with(
        &fleet,
        "app",
        &chart(&fleet, "1"),
        json!({"policy": {"existing": "Adopt"}}),
    )
    .await?;
    have_run(&audit, &["pre-upgrade", "post-upgrade"]).await?;
    fleet.plane().untouched(&password).await
}

#[tokio::test]
async fn a_revision_that_overtakes_an_install_runs_its_post_install_hooks() -> Result<()> {
    let fleet = Fleet::one().await?;
    let audit = fleet.agent().audit()?;
    let invalid = config_map(&fleet.namespace, "Not-A-Name", "1");
    fleet
        .apply("app", &[chart(&fleet, "1"), vec![invalid.clone()]].concat())
        .await?;
    wait_for_verdict(&fleet, "app", &invalid, "Failed", "Invalid").await?;
    fleet.deliver("app", &chart(&fleet, "2")).await?;
    have_run(
        &audit,
        &["pre-install", "pre-upgrade", "post-install", "post-upgrade"],
    )
    .await
}

#[tokio::test]
async fn a_running_hook_is_waited_for_unless_its_manifest_changes_and_holds_the_new_definitions()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let widgets = Widgets::only_v1();
    let migrate = |image| {
        marked(
            job(&fleet.namespace, "migrate", image),
            json!({HELM: "pre-upgrade", "helm.sh/resource-policy": "keep"}),
        )
    };
    let app = |image, value| {
        [
            migrate(image),
            config_map(&fleet.namespace, "settings", value),
            widgets.definition(),
        ]
    };
    fleet
        .deliver("app", &app(node::ENDLESS_IMAGE, "1")[..2])
        .await?;
    fleet.apply("app", &app(node::ENDLESS_IMAGE, "2")).await?;
    wait_for_verdict(&fleet, "app", &migrate(""), "Progressing", "Running").await?;
    let running = fleet.plane().get(&migrate("")).await?;

    fleet.apply("app", &app(node::ENDLESS_IMAGE, "3")).await?;
    wait_for_verdict(&fleet, "app", &running, "Progressing", "WaitingForHook").await?;
    fleet.plane().absent(&widgets.definition()).await?;
    fleet.deliver("app", &app("schema:2", "3")).await?;
    assert_ne!(uid(&fleet.plane().get(&running).await?), uid(&running));
    Ok(())
}

#[tokio::test]
async fn an_argo_cd_hook_stays_until_the_whole_sync_has_succeeded() -> Result<()> {
    let fleet = Fleet::one().await?;
    let annotations =
        json!({ARGO: "PreSync", "argocd.argoproj.io/hook-delete-policy": "HookSucceeded"});
    let scripts = marked(config_map(&fleet.namespace, "scripts", "1"), annotations);
    let front = gate(&fleet.namespace, "front");
    fleet.apply("app", &[&scripts, &front]).await?;
    wait_for_verdict(&fleet, "app", &front, "Progressing", "NoAddress").await?;
    at_rest(&fleet).await?;
    fleet.plane().get(&scripts).await?;
    open(&fleet, &front).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    fleet.plane().absent(&scripts).await
}

#[tokio::test]
async fn the_hooks_before_a_failed_one_are_cleaned_up_and_come_back_for_a_retry() -> Result<()> {
    let fleet = Fleet::one().await?;
    let annotations = json!({HELM: "pre-install", HELM_POLICY: "hook-succeeded"});
    let scripts = marked(
        config_map(&fleet.namespace, "scripts", "1"),
        annotations.clone(),
    );
    let first = task(&fleet, "a-first", annotations.clone());
    let failing = marked(
        job(&fleet.namespace, "b-failing", node::FAILING_IMAGE),
        annotations,
    );
    let audit = fleet.agent().audit()?;
    fleet.apply("app", &[&scripts, &first, &failing]).await?;
    wait_for_state(&fleet, "app", &failing, "Failed").await?;
    fleet.plane().wait_until_gone(&scripts).await?;
    fleet.plane().wait_until_gone(&first).await?;

    fleet.plane().delete(&failing).await?;
    have_run(&audit, &["a-first", "b-failing", "b-failing"]).await?;
    eventually("the scripts to have been made again", async || {
        ensure!(
            audit
                .matching(|it| it.name == "scripts" && it.code == 201)?
                .len()
                == 2
        );
        Ok(())
    })
    .await
}
