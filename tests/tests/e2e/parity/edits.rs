//! What people and other tools add to an object: what goes, what stays, and that none of it blocks a revision.

use towline_tests::prelude::*;

use super::oracle::{idle, wait_for_parity};
use crate::support::{
    agent::{at_rest, stays_quiet},
    member::edit_as,
    works::{deliver_with, wait_for_report},
};

fn in_pod(pod: Value) -> Value {
    json!({"spec": {"template": {"spec": pod}}})
}

#[tokio::test]
async fn an_undo_by_kubectl_is_repaired_whole() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut old = idle(&fleet, json!({"env": [{"name": "OLD", "value": "1"}], "command": ["old"]}));
    old["spec"]["template"]["spec"]["initContainers"] = json!([{"name": "retired", "image": "side:1"}]);
    let new = [idle(&fleet, json!({"image": "web:2"}))];
    fleet.deliver("app", &[old]).await?;
    fleet.deliver("app", &new).await?;
    fleet.plane().kubectl(&["-n", &fleet.namespace, "rollout", "undo", "deployment/web"])?.ok().await?;
    wait_for_parity(&fleet, &new).await?;
    at_rest(&fleet).await
}

#[tokio::test]
async fn marks_keys_and_a_pause_by_hand_stay_and_the_keys_are_reported() -> Result<()> {
    let fleet = Fleet::one().await?;
    let web = idle(&fleet, json!({}));
    let login = secret(&fleet.namespace, "login", "hunter2");
    fleet.deliver("app", &[&web, &login]).await?;
    let audit = fleet.agent().audit()?;
    let marks = json!({"labels": {"team": "web"}, "annotations": {"note": "mine"}});
    edit_as(
        &fleet,
        "kubectl-edit",
        &web,
        json!({"metadata": marks, "spec": {"paused": true, "template": {"metadata": marks}}}),
    )
    .await?;
    edit_as(&fleet, "kubectl-edit", &login, json!({"stringData": {"token": "swordfish"}})).await?;
    let report = wait_for_report(&fleet, "app", &login, "the key", |report| !report.warnings.is_empty()).await?;
    assert!(report.warnings[0].contains("\"token\"") && !format!("{report:?}").contains("swordfish"), "{report:?}");
    stays_quiet(&fleet, &audit).await?;

    // They outlast the repair of something that does not stay.
    edit_as(&fleet, "kubectl-set", &web, in_pod(json!({"containers": [{"name": "main", "command": ["debug"]}]})))
        .await?;
    let live = eventually("the repair", async || {
        let live = fleet.plane().get(&web).await?;
        ensure!(live["spec"]["template"]["spec"]["containers"][0]["command"].is_null());
        Ok(live)
    })
    .await?;
    assert_eq!(live["spec"]["paused"], true);
    for metadata in [&live["metadata"], &live["spec"]["template"]["metadata"]] {
        assert!(metadata["labels"]["team"] == "web" && metadata["annotations"]["note"] == "mine", "{metadata}");
    }
    Ok(())
}

#[tokio::test]
async fn what_a_person_adds_is_only_reported_under_report_and_left_under_merge_or_when_ignored() -> Result<()> {
    let fleet = Fleet::one().await?;
    let web = idle(&fleet, json!({}));
    let command = "/spec/template/spec/containers/0/command";
    deliver_with(&fleet, "app", &[&web], json!({"policy": {"drift": "Report"}})).await?;
    edit_as(&fleet, "kubectl-edit", &web, in_pod(json!({"containers": [{"name": "main", "command": ["debug"]}]})))
        .await?;
    let report = wait_for_report(&fleet, "app", &web, "drift", |report| !report.drift.is_empty()).await?;
    assert_eq!(report.drift, [v1::Drift { path: command.into(), manager: "kubectl-edit".into() }]);

    for settings in [json!({"policy": {"existing": "Merge"}}), json!({"rules": [{"ignoreFields": [command]}]})] {
        deliver_with(&fleet, "app", &[&web], settings).await?;
        assert_eq!(fleet.plane().get(&web).await?.pointer(command), Some(&json!(["debug"])));
    }
    Ok(())
}

#[tokio::test]
async fn another_managers_half_of_a_union_gives_way_and_its_sidecar_stays() -> Result<()> {
    let fleet = Fleet::one().await?;
    let web = idle(&fleet, json!({"env": [{"name": "MODE", "value": "1"}]}));
    let mut front = service(&fleet.namespace, "front", "ClusterIP");
    front["spec"]["ports"][0]["name"] = "web".into();
    fleet.deliver("app", &[&web, &front]).await?;
    let from_field = json!({"name": "MODE", "value": null, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    let containers = json!([{"name": "proxy", "image": "proxy:1"}, {"name": "main", "env": [from_field]}]);
    edit_as(&fleet, "injector", &web, in_pod(json!({"containers": containers}))).await?;
    let ports = json!([{"port": 80, "$patch": "delete"}, {"name": "web", "port": 8080}]);
    edit_as(&fleet, "script", &front, json!({"spec": {"ports": ports}})).await?;

    wait_for_parity(&fleet, &[&front]).await?;
    let pointer = "/spec/template/spec/containers/1/env";
    let live = fleet.plane().wait_for_field(&web, pointer, json!([{"name": "MODE", "value": "1"}])).await?;
    assert_eq!(live["spec"]["template"]["spec"]["containers"][0]["name"], "proxy");
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}

#[tokio::test]
async fn a_field_that_another_manager_has_applied_too_goes_when_the_manifest_drops_it() -> Result<()> {
    let fleet = Fleet::one().await?;
    let old = idle(&fleet, json!({"env": [{"name": "OLD", "value": "1"}]}));
    fleet.deliver("app", &[&old]).await?;
    let apply = fleet.plane().kubectl(&["apply", "--server-side", "--field-manager=pipeline", "-f", "-"])?;
    apply.stdin(old.to_string()).ok().await?;
    let new = [idle(&fleet, json!({}))];
    fleet.deliver("app", &new).await?;
    wait_for_parity(&fleet, &new).await
}
