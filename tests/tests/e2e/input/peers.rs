//! Karmada's Work and Open Cluster Management's ManifestWork apply as they are.

use http::Method;
use towline_tests::prelude::*;

use super::support::*;
use crate::support::works::{report_on, wait_for_verdict};

/// With `overwrite`, Karmada takes an object that is already there.
pub(super) fn overwriting(mut object: Value) -> Value {
    object["metadata"]["annotations"]["work.karmada.io/conflict-resolution"] = "overwrite".into();
    object
}

pub(super) fn karmada_work(manifests: &[&Value], mut spec: Value) -> Value {
    let mut work = object("work.karmada.io/v1alpha1", "Work", "karmada-es-eu-1", "app");
    spec["workload"] = json!({"manifests": manifests});
    work["spec"] = spec;
    work
}

pub(super) fn manifest_work(manifests: &[&Value], mut spec: Value) -> Value {
    let mut work = object(
        "work.open-cluster-management.io/v1",
        "ManifestWork",
        "eu-1",
        "app",
    );
    spec["workload"] = json!({"manifests": manifests});
    work["spec"] = spec;
    work
}

pub(super) fn apply_file(broker: &Broker, file: &Value) -> Result<Command> {
    Ok(broker.cli(&["apply", "-f", "-"])?.stdin(documents(&[file])))
}

fn identifier(group: &str, resource: &str, namespace: &str, name: &str) -> Value {
    json!({"group": group, "resource": resource, "namespace": namespace, "name": name})
}

#[tokio::test]
async fn a_karmada_work_adopts_only_what_it_may_overwrite_and_preserves_its_objects() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let yielded = plane.apply(&config_map(ns, "yielded", "theirs")).await?;
    let guarded = plane.apply(&config_map(ns, "guarded", "theirs")).await?;
    let manifests = [
        &overwriting(config_map(ns, "yielded", "ours")),
        &config_map(ns, "guarded", "ours"),
    ];
    let file = karmada_work(
        &manifests,
        json!({"preserveResourcesOnDeletion": true, "suspendDispatching": false}),
    );
    assert_eq!(
        apply_file(&fleet.broker, &file)?.ok().await?,
        "work/app created"
    );
    wait_for_verdict(&fleet, "app", &guarded, "Failed", "Conflict").await?;
    fleet
        .plane()
        .wait_for_field(&yielded, "/data/value", "ours")
        .await?;

    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    assert_eq!(uid(&plane.get(&yielded).await?), uid(&yielded));
    plane.untouched(&guarded).await
}

#[tokio::test]
async fn a_manifest_work_keeps_its_strategies_its_feedback_and_its_orphans() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let existing = plane.apply(&config_map(ns, "orphan", "theirs")).await?;
    let watched = plane.apply(&config_map(ns, "watched", "theirs")).await?;
    let file = |version: &str, replicas: u32| {
        let mut web = deployment(ns, "web-1", &format!("web:{version}"));
        web["spec"]["replicas"] = replicas.into();
        let [orphan, seed, watched] =
            ["orphan", "seed", "watched"].map(|name| config_map(ns, name, version));
        let strategy = |name, kind| json!({"resourceIdentifier": identifier("", "configmaps", ns, name), "updateStrategy": {"type": kind}});
        let ignored = json!([{"condition": "OnSpokePresent", "jsonPaths": [".spec.replicas"]}]);
        let of_web = json!({
            "resourceIdentifier": identifier("apps", "deployments", ns, "web-*"),
            "updateStrategy": {"type": "ServerSideApply", "serverSideApply": {"ignoreFields": ignored}},
            "feedbackRules": [
                {"type": "WellKnownStatus"},
                {"type": "JSONPaths", "jsonPaths": [{"name": "updated", "path": ".status.updatedReplicas"}]},
            ],
        });
        let orphans = json!({"orphaningRules": [identifier("", "configmaps", ns, "orphan")]});
        let spec = json!({
            "deleteOption": {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": orphans},
            // The first entry that matches wins, so the last is for the orphan alone.
            "manifestConfigs": [of_web, strategy("seed", "CreateOnly"), strategy("watched", "ReadOnly"), strategy("*", "Update")],
        });
        manifest_work(&[&web, &orphan, &seed, &watched], spec)
    };
    for file in [file("1", 2), file("2", 3)] {
        apply_file(&fleet.broker, &file)?
            .args(["--wait"])
            .ok()
            .await?;
    }
    let web = plane.get(&deployment(ns, "web-1", "")).await?;
    let seed = plane.get(&config_map(ns, "seed", "")).await?;
    assert_eq!(
        web["spec"]["template"]["spec"]["containers"][0]["image"],
        "web:2"
    );
    assert_eq!(
        (&web["spec"]["replicas"], &seed["data"]["value"]),
        (&json!(2), &json!("1"))
    );
    eventually("the feedback", async || {
        let feedback = json!(report_on(&fleet, "app", &web).await?.feedback);
        let wanted = json!({"Replicas": "2", "ReadyReplicas": "2", "AvailableReplicas": "2", "updated": "2"});
        ensure!(feedback == wanted, "{feedback}");
        Ok(())
    })
    .await?;

    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    plane.absent(&web).await?;
    plane.absent(&seed).await?;
    let orphan = plane.get(&existing).await?;
    assert_eq!(
        (uid(&orphan), text(&orphan["data"]["value"])),
        (uid(&existing), "2")
    );
    plane.untouched(&watched).await
}

/// Server-side applies an object as `manager`.
async fn apply_as(plane: &ControlPlane, manager: &str, object: &Value) -> Result<Value> {
    let path = format!(
        "{}?fieldManager={manager}&force=true",
        plane.path(object).await?
    );
    plane
        .call(
            Method::PATCH,
            &path,
            "application/apply-patch+yaml",
            Some(object),
        )
        .await
}

#[tokio::test]
async fn a_read_only_secret_is_left_alone_though_an_earlier_entry_matches_it() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let theirs = apply_as(fleet.plane(), "kubectl", &secret(ns, "theirs", "made-up")).await?;
    let stub = object("v1", "Secret", ns, "theirs");
    let feedback = json!([{"type": "JSONPaths", "jsonPaths": [{"name": "type", "path": ".type"}]}]);
    let configs = json!([
        {"resourceIdentifier": identifier("", "secrets", ns, "*"), "feedbackRules": feedback},
        {"resourceIdentifier": identifier("", "secrets", ns, "theirs"), "updateStrategy": {"type": "ReadOnly"}},
    ]);
    apply_file(
        &fleet.broker,
        &manifest_work(&[&stub], json!({"manifestConfigs": configs})),
    )?
    .args(["--wait"])
    .ok()
    .await?;
    assert_eq!(
        json!(report_on(&fleet, "app", &stub).await?.feedback),
        json!({"type": "Opaque"})
    );
    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    fleet.plane().untouched(&theirs).await
}

#[tokio::test]
async fn an_update_leaves_others_their_labels_and_an_accounts_pull_secrets() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let mut ours = object("v1", "ServiceAccount", &fleet.namespace, "robot");
    let mut theirs = ours.clone();
    ours["metadata"]["labels"] = json!({"ours": "1"});
    ours["imagePullSecrets"] = json!([{"name": "ours"}]);
    theirs["metadata"]["labels"] = json!({"theirs": "1"});
    theirs["imagePullSecrets"] = json!([{"name": "theirs"}]);
    apply_as(plane, "helm", &theirs).await?;

    apply_file(&fleet.broker, &manifest_work(&[&ours], json!({})))?
        .args(["--wait"])
        .ok()
        .await?;
    let live = plane.get(&ours).await?;
    assert_eq!(
        [
            &live["metadata"]["labels"]["ours"],
            &live["metadata"]["labels"]["theirs"]
        ],
        ["1", "1"]
    );
    assert_eq!(live["imagePullSecrets"], theirs["imagePullSecrets"]);
    Ok(())
}

#[tokio::test]
async fn a_server_side_apply_takes_a_field_from_another_manager_only_by_force() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let holding = |data: Value| {
        let mut settings = config_map(ns, "settings", "");
        settings["data"] = data;
        settings
    };
    let file = |data: Value, force: bool| {
        let strategy = json!({"type": "ServerSideApply", "serverSideApply": {"force": force}});
        let config = json!({"resourceIdentifier": identifier("", "configmaps", ns, "settings"), "updateStrategy": strategy});
        manifest_work(&[&holding(data)], json!({"manifestConfigs": [config]}))
    };
    let diff = |file: &Value| {
        anyhow::Ok(
            fleet
                .cli(&["diff", "--live", "-f", "-"])?
                .stdin(file.to_string()),
        )
    };
    apply_as(plane, "kubectl", &holding(json!({"theirs": "1"}))).await?;
    let settings = apply_as(
        plane,
        "work-agent",
        &holding(json!({"ours": "1", "dropped": "1"})),
    )
    .await?;

    let first = file(json!({"ours": "2"}), false);
    diff(&first)?.exits(1).await?;
    apply_file(&fleet.broker, &first)?
        .args(["--wait"])
        .ok()
        .await?;
    let adopted = plane.get(&settings).await?;
    assert_eq!(adopted["data"], json!({"theirs": "1", "ours": "2"}));

    let rival = file(json!({"ours": "2", "theirs": "2"}), false);
    let foreseen = diff(&rival)?.exits(2).await?;
    assert!(foreseen.to_string().contains("FieldConflict"), "{foreseen}");
    apply_file(&fleet.broker, &rival)?.ok().await?;
    let report = wait_for_verdict(&fleet, "app", &settings, "Progressing", "FieldConflict").await?;
    assert!(
        report.message.contains("kubectl") && report.message.contains("theirs"),
        "{report:?}"
    );
    plane.untouched(&adopted).await?;

    apply_file(&fleet.broker, &file(json!({"theirs": "2"}), true))?
        .args(["--wait"])
        .ok()
        .await?;
    assert_eq!(plane.get(&settings).await?["data"], json!({"theirs": "2"}));

    // Without force, a repair does not take the field back either.
    apply_file(&fleet.broker, &file(json!({"theirs": "2"}), false))?
        .args(["--wait"])
        .ok()
        .await?;
    let edited = apply_as(plane, "kubectl", &holding(json!({"theirs": "3"}))).await?;
    wait_for_verdict(&fleet, "app", &settings, "Progressing", "FieldConflict").await?;
    plane.untouched(&edited).await
}

#[tokio::test]
async fn options_of_a_whole_work_become_its_fields() -> Result<()> {
    let broker = Broker::start().await?;
    let settings = config_map("shop", "settings", "1");
    apply_file(
        &broker,
        &karmada_work(&[&settings], json!({"suspendDispatching": true})),
    )?
    .ok()
    .await?;
    let spec = stored_spec(&broker, "app").await?;
    assert!(spec.suspend);
    assert_eq!(spec.placement.unwrap_or_default().clusters, ["eu-1"]);

    let subject = json!({"type": "ServiceAccount", "serviceAccount": {"namespace": "shop", "name": "deployer"}});
    let options =
        json!({"executor": {"subject": subject}, "deleteOption": {"propagationPolicy": "Orphan"}});
    apply_file(&broker, &manifest_work(&[&settings], options))?
        .ok()
        .await?;
    let spec = stored_spec(&broker, "app").await?;
    let policy = spec.policy.unwrap_or_default();
    assert_eq!(
        (&*spec.service_account, &*policy.existing, &*policy.deletion),
        ("shop/deployer", "Merge", "Keep")
    );
    assert_eq!(spec.placement.unwrap_or_default().clusters, ["eu-1"]);
    Ok(())
}

#[tokio::test]
async fn an_option_with_no_counterpart_is_refused_by_name() -> Result<()> {
    let broker = Broker::start().await?;
    let settings = config_map("shop", "settings", "1");
    let configured = |mut config: Value| {
        config["resourceIdentifier"] = identifier("", "configmaps", "shop", "settings");
        manifest_work(&[&settings], json!({"manifestConfigs": [config]}))
    };
    let by_jq = json!({"ignoreFields": [{"condition": "OnSpokePresent", "jqPathExpressions": [".data.value"]}]});
    let expiring =
        json!({"deleteOption": {"propagationPolicy": "Foreground", "ttlSecondsAfterFinished": 60}});
    let cases = [
        (
            "jqPathExpressions",
            configured(
                json!({"updateStrategy": {"type": "ServerSideApply", "serverSideApply": by_jq}}),
            ),
        ),
        (
            "conditionRules",
            configured(
                json!({"conditionRules": [{"condition": "Complete", "type": "WellKnownConditions"}]}),
            ),
        ),
        (
            "ttlSecondsAfterFinished",
            manifest_work(&[&settings], expiring),
        ),
        (
            "Sideways",
            configured(json!({"updateStrategy": {"type": "Sideways"}})),
        ),
        (
            "someNewOption",
            karmada_work(&[&settings], json!({"someNewOption": true})),
        ),
    ];
    for (option, file) in cases {
        apply_file(&broker, &file)?
            .exits(1)
            .await?
            .complains_of(&[option])?;
    }
    assert!(broker.client()?.work_names().await?.is_empty());
    Ok(())
}
