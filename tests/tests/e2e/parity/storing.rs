//! What server-side apply alone would refuse, or store otherwise than kubectl.

use towline_common::model::manifest::drop_nulls;
use towline_tests::prelude::*;

use super::oracle::{content, fresh, idle, wait_for_parity};
use crate::support::{
    agent::{at_rest, stays_quiet, stop_agent},
    member::Widgets,
    works::work_with,
};

#[tokio::test]
async fn null_means_absent_in_every_kind() -> Result<()> {
    let fleet = Fleet::one().await?;
    let widgets = Widgets::only_v1();
    widgets.install(fleet.plane()).await?;
    let mut widget = widgets.widget("v1", &fleet.namespace, "blank");
    widget["spec"] = json!({"size": 1, "tags": null, "parts": [{"name": "a", "limit": null}]});
    let mut settings = config_map(&fleet.namespace, "settings", "1");
    settings["data"]["blank"] = Value::Null;
    settings["metadata"]["labels"] = json!({"blank": null});
    let mut login = secret(&fleet.namespace, "login", "hunter2");
    login["stringData"]["blank"] = Value::Null;
    let mut manifests = [
        widget,
        settings,
        login,
        idle(&fleet, json!({"env": null, "livenessProbe": null})),
    ];
    fleet.deliver("app", &manifests).await?;
    // kubectl's own check refuses a null among strings, and an old kubectl keeps one where there is
    // no schema.
    manifests[..3].iter_mut().for_each(drop_nulls);
    wait_for_parity(&fleet, &manifests).await?;
    assert!(
        fleet.plane().get(&manifests[1]).await?["metadata"]["labels"]
            .get("blank")
            .is_none()
    );
    Ok(())
}

#[tokio::test]
async fn any_text_arrives_unchanged() -> Result<()> {
    let fleet = Fleet::one().await?;
    let odd = ('\0'..'\u{100}').chain([
        '\u{2028}',
        '\u{2029}',
        '\u{feff}',
        '\u{fffe}',
        '\u{ffff}',
        '\u{1f600}',
        '\u{10ffff}',
    ]);
    let text: String = odd.flat_map(|odd| [' ', odd, ' ']).collect();
    let settings = config_map(&fleet.namespace, "settings", &text);
    let apply = fleet.cli(&["apply", "app", "-f", "-", "--all", "--wait"])?;
    apply.stdin(settings.to_string()).ok().await?;
    assert_eq!(fleet.plane().get(&settings).await?["data"]["value"], text);
    Ok(())
}

#[tokio::test]
async fn repeated_variables_and_ports_are_stored_with_a_warning_and_then_left_alone() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let twice = idle(
        &fleet,
        json!({
            "env": [{"name": "MODE", "value": "chart"}, {"name": "EMPTY", "value": ""}, {"name": "MODE", "value": "mine"}],
            "ports": [{"name": "web", "containerPort": 80}, {"name": "metrics", "containerPort": 80}],
            "resources": {"limits": {"cpu": "1000m"}},
            "tty": false,
        }),
    );
    let warnings = fleet.apply("app", &[&twice]).await?.warnings;
    assert!(
        warnings.len() == 2 && warnings[0].contains("\"MODE\" twice"),
        "{warnings:?}"
    );
    fleet.client.wait_for_work("app", "Healthy").await?;
    wait_for_parity(&fleet, &[&twice]).await?;

    stop_agent(&fleet).await?;
    let audit = fleet.agent().audit()?;
    fleet.agent().start()?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    stays_quiet(&fleet, &audit).await?;

    let once = [idle(
        &fleet,
        json!({"env": [{"name": "MODE", "value": "mine"}]}),
    )];
    fleet.deliver("app", &once).await?;
    wait_for_parity(&fleet, &once).await
}

#[tokio::test]
async fn a_job_without_labels_gets_those_of_its_template() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut task = job(&fleet.namespace, "import", "import:1");
    task["spec"]["template"]["metadata"] = json!({"labels": {"task": "import"}});
    fleet.deliver("app", &[&task]).await?;
    let keys = |job: &Value| -> Vec<String> {
        let labels = job["metadata"]["labels"].as_object().into_iter().flatten();
        labels
            .map(|(key, _)| key.clone())
            .filter(|key| !key.starts_with("towline.dev/"))
            .collect()
    };
    let expected = keys(&fresh(&fleet, &[&task]).await?[0]);
    assert!(expected.contains(&"task".into()));
    assert_eq!(keys(&fleet.plane().get(&task).await?), expected);
    at_rest(&fleet).await
}

#[tokio::test]
async fn a_change_of_strategy_is_previewed_and_applied_and_an_ordinary_change_costs_one_write()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let mut web = idle(&fleet, json!({}));
    fleet.deliver("app", &[&web]).await?;
    web["spec"]["strategy"] = json!({"type": "Recreate"});
    let diff = fleet.cli(&["diff", "-f", "-", "--live"])?;
    let shown = diff
        .stdin(work_with("app", &[&web], json!({})).to_string())
        .exits(1)
        .await?
        .stdout;
    assert!(
        shown
            .lines()
            .any(|line| line.trim_start().starts_with('-') && line.contains("maxSurge")),
        "{shown}"
    );
    fleet.deliver("app", &[&web]).await?;
    wait_for_parity(&fleet, &[&web]).await?;

    let audit = fleet.agent().audit()?;
    web["spec"]["template"]["spec"]["containers"][0]["image"] = "web:2".into();
    fleet.deliver("app", &[&web]).await?;
    at_rest(&fleet).await?;
    assert_eq!(
        audit
            .matching(|request| request.is_write() && request.resource == "deployments")?
            .len(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn an_object_that_moves_to_another_api_group_stays_the_same_object() -> Result<()> {
    let fleet = Fleet::one().await?;
    let about = json!({"kind": "Namespace", "name": "shop", "namespace": fleet.namespace});
    let mut old = object("v1", "Event", &fleet.namespace, "opened");
    old["involvedObject"] = about.clone();
    fleet.deliver("app", &[&old]).await?;
    let before = fleet.plane().get(&old).await?;

    let mut new = object("events.k8s.io/v1", "Event", &fleet.namespace, "opened");
    new["regarding"] = about;
    fleet.deliver("app", &[&new]).await?;
    at_rest(&fleet).await?;
    let after = fleet.plane().get(&old).await?;
    assert_eq!(
        (uid(&after), content(&after)),
        (uid(&before), content(&before))
    );
    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    fleet.plane().absent(&old).await
}

#[tokio::test]
async fn what_followed_from_a_dropped_field_goes_with_it() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let plain_role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", ns);
    let mut role = plain_role.clone();
    let part_of_view =
        json!({"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}});
    role["aggregationRule"] = json!({"clusterRoleSelectors": [part_of_view]});
    let plain_front = service(ns, "front", "ClusterIP");
    let mut front = plain_front.clone();
    front["spec"]["ipFamilyPolicy"] = "PreferDualStack".into();
    let mut plain_scaler = object("autoscaling/v1", "HorizontalPodAutoscaler", ns, "web");
    plain_scaler["spec"] = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 2});
    let mut scaler = plain_scaler.clone();
    scaler["apiVersion"] = "autoscaling/v2".into();
    let memory =
        json!({"name": "memory", "target": {"type": "Utilization", "averageUtilization": 50}});
    scaler["spec"]["metrics"] = json!([{"type": "Resource", "resource": memory}]);
    fleet.deliver("app", &[&role, &front, &scaler]).await?;
    eventually("the rules", async || {
        fleet.plane().get(&role).await?["rules"]
            .as_array()
            .map(drop)
            .context("none")
    })
    .await?;

    fleet
        .deliver("app", &[&plain_role, &plain_front, &plain_scaler])
        .await?;
    wait_for_parity(&fleet, &[&plain_front]).await?;
    assert!(fleet.plane().get(&role).await?["rules"].is_null());
    assert!(
        !fleet.plane().get(&scaler).await?["spec"]
            .to_string()
            .contains("memory")
    );
    Ok(())
}
