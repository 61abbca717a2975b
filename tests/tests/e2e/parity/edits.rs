//! What people and other tools add to an object: what goes, what stays, and that none of it blocks
//! a revision.

use towline_tests::prelude::*;

use super::oracle::{idle, wait_for_parity};
use crate::support::{
    agent::{at_rest, restart_writes_nothing, stays_quiet},
    barriers::edit_reconciled,
    member::{definition, edit_as},
    works::{deliver_with, wait_for_report, wait_for_verdict},
};

fn in_pod(pod: Value) -> Value {
    json!({"spec": {"template": {"spec": pod}}})
}

#[tokio::test]
async fn an_undo_by_kubectl_is_repaired_whole() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut old = idle(
        &fleet,
        json!({"env": [{"name": "OLD", "value": "1"}], "command": ["old"]}),
    );
    old["spec"]["template"]["spec"]["initContainers"] =
        json!([{"name": "retired", "image": "side:1"}]);
    let new = [idle(&fleet, json!({"image": "web:2"}))];
    fleet.deliver("app", &[old]).await?;
    fleet.deliver("app", &new).await?;
    fleet
        .plane()
        .kubectl(&["-n", &fleet.namespace, "rollout", "undo", "deployment/web"])?
        .ok()
        .await?;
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
    edit_as(
        &fleet,
        "kubectl-edit",
        &login,
        json!({"stringData": {"token": "swordfish"}}),
    )
    .await?;
    let report = wait_for_report(&fleet, "app", &login, "the key", |report| {
        !report.warnings.is_empty()
    })
    .await?;
    assert!(
        report.warnings[0].contains("\"token\"") && !format!("{report:?}").contains("swordfish"),
        "{report:?}"
    );
    edit_reconciled(&fleet, "app", &web).await?;
    stays_quiet(&fleet, &audit).await?;

    // They outlast the repair of something that does not stay.
    edit_as(
        &fleet,
        "kubectl-set",
        &web,
        in_pod(json!({"containers": [{"name": "main", "command": ["debug"]}]})),
    )
    .await?;
    let live = eventually("the repair", async || {
        let live = fleet.plane().get(&web).await?;
        ensure!(live["spec"]["template"]["spec"]["containers"][0]["command"].is_null());
        Ok(live)
    })
    .await?;
    assert_eq!(live["spec"]["paused"], true);
    for metadata in [&live["metadata"], &live["spec"]["template"]["metadata"]] {
        assert!(
            metadata["labels"]["team"] == "web" && metadata["annotations"]["note"] == "mine",
            "{metadata}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn what_a_person_adds_is_only_reported_under_report_and_left_under_merge_or_when_ignored()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let web = idle(&fleet, json!({}));
    let command = "/spec/template/spec/containers/0/command";
    deliver_with(
        &fleet,
        "app",
        &[&web],
        json!({"policy": {"drift": "Report"}}),
    )
    .await?;
    edit_as(
        &fleet,
        "kubectl-edit",
        &web,
        in_pod(json!({"containers": [{"name": "main", "command": ["debug"]}]})),
    )
    .await?;
    let report = wait_for_report(&fleet, "app", &web, "drift", |report| {
        !report.drift.is_empty()
    })
    .await?;
    assert_eq!(
        report.drift,
        [v1::Drift {
            path: command.into(),
            manager: "kubectl-edit".into()
        }]
    );

    for settings in [
        json!({"policy": {"existing": "Merge"}}),
        json!({"rules": [{"ignoreFields": [command]}]}),
    ] {
        deliver_with(&fleet, "app", &[&web], settings).await?;
        assert_eq!(
            fleet.plane().get(&web).await?.pointer(command),
            Some(&json!(["debug"]))
        );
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
    let containers =
        json!([{"name": "proxy", "image": "proxy:1"}, {"name": "main", "env": [from_field]}]);
    edit_as(
        &fleet,
        "injector",
        &web,
        in_pod(json!({"containers": containers})),
    )
    .await?;
    let ports = json!([{"port": 80, "$patch": "delete"}, {"name": "web", "port": 8080}]);
    edit_as(&fleet, "script", &front, json!({"spec": {"ports": ports}})).await?;

    wait_for_parity(&fleet, &[&front]).await?;
    let pointer = "/spec/template/spec/containers/1/env";
    let live = fleet
        .plane()
        .wait_for_field(&web, pointer, json!([{"name": "MODE", "value": "1"}]))
        .await?;
    assert_eq!(
        live["spec"]["template"]["spec"]["containers"][0]["name"],
        "proxy"
    );
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}

#[tokio::test]
async fn a_field_that_another_manager_has_applied_too_goes_when_the_manifest_drops_it() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let old = idle(&fleet, json!({"env": [{"name": "OLD", "value": "1"}]}));
    fleet.deliver("app", &[&old]).await?;
    let apply = fleet.plane().kubectl(&[
        "apply",
        "--server-side",
        "--field-manager=pipeline",
        "-f",
        "-",
    ])?;
    apply.stdin(old.to_string()).ok().await?;
    let new = [idle(&fleet, json!({}))];
    fleet.deliver("app", &new).await?;
    wait_for_parity(&fleet, &new).await
}

#[tokio::test]
async fn only_the_field_that_is_in_the_way_goes() -> Result<()> {
    let fleet = Fleet::one().await?;
    let group = format!("{}.example.test", unique("sites"));
    let mut sites = definition(&group, "Site", "Namespaced");
    let text = json!({"type": "string"});
    let spec = json!({
        "type": "object",
        "properties": {"git": text, "oci": text, "endpoint": text, "zone": text, "debug": text},
        "x-kubernetes-validations": [
            {"rule": "has(self.git) != has(self.oci)"},
            {"rule": "!has(oldSelf.zone) || has(self.zone)", "message": "the zone must stay"},
        ],
    });
    sites["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    let mut site = object(&format!("{group}/v1"), "Site", &fleet.namespace, "shop");
    site["spec"] = json!({"git": "main"});
    fleet.deliver("app", &[&sites, &site]).await?;
    let edit = async |manager: &str, spec: Value| {
        let path = format!(
            "{}?fieldManager={manager}",
            fleet.plane().path(&site).await?
        );
        fleet
            .plane()
            .call(
                http::Method::PATCH,
                &path,
                "application/merge-patch+json",
                Some(&json!({"spec": spec})),
            )
            .await
    };
    edit(
        "operator",
        json!({"git": null, "oci": "latest", "endpoint": "bound"}),
    )
    .await?;
    fleet
        .plane()
        .wait_for_field(&site, "/spec", json!({"git": "main", "endpoint": "bound"}))
        .await?;

    edit("kubectl-edit", json!({"zone": "a", "debug": "on"})).await?;
    fleet
        .plane()
        .wait_for_field(
            &site,
            "/spec",
            json!({"git": "main", "endpoint": "bound", "zone": "a"}),
        )
        .await?;
    let is_told =
        |report: &v1::ObjectStatus| report.drift.iter().map(|it| &it.path).eq(["/spec/zone"]);
    wait_for_report(&fleet, "app", &site, "what stays", is_told).await?;
    at_rest(&fleet).await
}

#[tokio::test]
async fn a_manifest_that_was_refused_takes_nothing_from_an_object_that_is_merged_later()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let ours = config_map(&fleet.namespace, "settings", "1");
    let mut theirs = ours.clone();
    theirs["data"]["theirs"] = "1".into();
    fleet.plane().apply(&theirs).await?;
    fleet.apply("app", &[&theirs]).await?;
    wait_for_verdict(&fleet, "app", &theirs, "Failed", "Conflict").await?;
    deliver_with(
        &fleet,
        "app",
        &[&ours],
        json!({"policy": {"existing": "Merge"}}),
    )
    .await?;
    assert_eq!(fleet.plane().get(&ours).await?["data"], theirs["data"]);
    Ok(())
}

#[tokio::test]
async fn under_report_an_undo_by_kubectl_stands_and_is_reported() -> Result<()> {
    let fleet = Fleet::one().await?;
    let web = |image: &str| [idle(&fleet, json!({"image": image}))];
    for image in ["web:1", "web:2"] {
        deliver_with(
            &fleet,
            "app",
            &web(image),
            json!({"policy": {"drift": "Report"}}),
        )
        .await?;
    }
    fleet
        .plane()
        .kubectl(&["-n", &fleet.namespace, "rollout", "undo", "deployment/web"])?
        .ok()
        .await?;
    wait_for_report(&fleet, "app", &web("")[0], "drift", |report| {
        !report.drift.is_empty()
    })
    .await?;
    wait_for_parity(&fleet, &web("web:1")).await
}

#[tokio::test]
async fn under_apply_unforced_a_repeated_variable_can_be_updated_but_not_over_a_rival() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let env = json!([{"name": "MODE", "value": "chart"}, {"name": "MODE", "value": "mine"}]);
    let web = |image: &str| idle(&fleet, json!({"image": image, "env": env}));
    for image in ["web:1", "web:2"] {
        deliver_with(
            &fleet,
            "app",
            &[web(image)],
            json!({"policy": {"update": "ApplyUnforced"}}),
        )
        .await?;
    }
    edit_as(
        &fleet,
        "updater",
        &web(""),
        in_pod(json!({"containers": [{"name": "main", "image": "web:3"}]})),
    )
    .await?;
    wait_for_verdict(&fleet, "app", &web(""), "Progressing", "FieldConflict")
        .await
        .map(drop)
}

#[tokio::test]
async fn what_comes_with_a_wipe_of_the_managers_or_hides_in_binary_data_is_repaired() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let front = service(&fleet.namespace, "front", "ClusterIP");
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.deliver("app", &[&front, &settings]).await?;
    let exposed =
        json!({"metadata": {"managedFields": [{}]}, "spec": {"externalIPs": ["192.0.2.7"]}});
    fleet.plane().patch(&front, exposed).await?;
    edit_as(
        &fleet,
        "kubectl-edit",
        &settings,
        json!({"data": null, "binaryData": {"value": "Mg=="}}),
    )
    .await?;
    wait_for_parity(&fleet, &[&front, &settings]).await
}

#[tokio::test]
async fn an_object_with_a_repeated_variable_is_guarded_again_after_a_wipe_of_the_managers()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let env = json!([{"name": "MODE", "value": "chart"}, {"name": "MODE", "value": "mine"}]);
    let web = [idle(&fleet, json!({"env": env}))];
    fleet.deliver("app", &web).await?;
    let wipe = json!({"metadata": {"managedFields": [{}]}, "spec": {"minReadySeconds": 5}});
    fleet.plane().patch(&web[0], wipe).await?;
    wait_for_parity(&fleet, &web).await?;
    eventually("the repair's second write", async || {
        let live = fleet.plane().get(&web[0]).await?;
        let mut entries = live["metadata"]["managedFields"]
            .as_array()
            .into_iter()
            .flatten();
        entries
            .find(|entry| entry["manager"] == "towline")
            .map(drop)
            .context("no field is on record as ours")
    })
    .await?;
    restart_writes_nothing(&fleet, "app").await?;

    for edit in [
        json!({"containers": [{"name": "main", "image": "web:2"}]}),
        json!({"hostNetwork": true}),
    ] {
        edit_as(&fleet, "kubectl-edit", &web[0], in_pod(edit)).await?;
        wait_for_parity(&fleet, &web).await?;
    }
    Ok(())
}
