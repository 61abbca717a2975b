//! Checks pass a stage, fail it, or hold it.

use towline_tests::prelude::*;

use super::prometheus::{Monitored, NAMESPACE, SERVICE};
use crate::support::{
    rights::{EVERYTHING, grant, rule, user},
    works::CLUSTER,
};

/// No test outlasts it.
const ENDLESS: &str = "1h";

fn check(name: &str, service: &str, query: &str) -> v1::Check {
    v1::Check {
        name: name.into(),
        prometheus: Some(v1::PrometheusQuery {
            service: service.into(),
            query: query.into(),
        }),
        max: Some(0.5),
        min: None,
    }
}

/// Its query has characters that mean something in a URL.
fn few_errors() -> v1::Check {
    check("errors", SERVICE, r#"errors{job=~"app|a&b#c"} + 0"#)
}

fn settings(fleet: &Fleet, value: &str) -> Value {
    config_map(&fleet.namespace, "settings", value)
}

fn gated(fleet: &Fleet, value: &str, soak: &str, checks: &[v1::Check]) -> v1::Work {
    let mut app = work("app", &[CLUSTER], &[settings(fleet, value)]);
    let stage = v1::Stage {
        name: "canary".into(),
        selector: Some(v1::LabelSelector::default()),
        soak: soak.into(),
        checks: checks.to_vec(),
        ..Default::default()
    };
    app.spec.get_or_insert_default().rollout = Some(v1::Rollout {
        stages: vec![stage],
        ..Default::default()
    });
    app
}

async fn wait_for_check(fleet: &Fleet, name: &str, state: &str) -> Result<v1::CheckResult> {
    eventually(&format!("the check {name} to be {state}"), async || {
        let status = fleet.client.assignment("app", CLUSTER).await?;
        let mut results = status.checks.iter();
        let found = results.find(|it| it.name == name && it.state == state);
        found.cloned().with_context(|| format!("{status:?}"))
    })
    .await
}

async fn wait_for_rollout(fleet: &Fleet, state: &str, words: &str) -> Result<v1::RolloutStatus> {
    eventually(&format!("the rollout to be {state}"), async || {
        let status = fleet.client.work_status("app").await?;
        let rollout = status.rollout.context("there is no rollout")?;
        ensure!(rollout.state == state, "{rollout:?}");
        ensure!(rollout.message.contains(words), "{rollout:?}");
        Ok(rollout)
    })
    .await
}

#[tokio::test]
async fn values_within_their_bounds_are_shown_and_pass_the_stage() -> Result<()> {
    let monitored = Monitored::start().await?;
    let fleet = &monitored.fleet;
    monitored.set_errors("0.25").await?;
    let checks = [few_errors(), check("scalar", SERVICE, "0.125")];
    let audit = fleet.agent().audit()?;
    fleet
        .client
        .apply(gated(fleet, "1", ENDLESS, &checks))
        .await?;
    let errors = wait_for_check(fleet, "errors", "Passed").await?;
    assert_eq!(errors.value, Some(0.25));
    assert_eq!(errors.message, "0.25 is at most 0.5");
    let scalar = wait_for_check(fleet, "scalar", "Passed").await?;
    assert_eq!(scalar.value, Some(0.125));
    let status = fleet.client.assignment("app", CLUSTER).await?;
    assert_eq!(status.state, "Healthy");

    fleet.client.apply(gated(fleet, "1", "2s", &checks)).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    let writes = audit.matching(|it| it.is_write() && it.namespace == fleet.namespace)?;
    assert_eq!(writes.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_breach_halts_the_rollout_or_takes_the_revision_back() -> Result<()> {
    let monitored = Monitored::start().await?;
    let fleet = &monitored.fleet;
    let plane = fleet.plane();
    fleet.deliver("app", &[settings(fleet, "good")]).await?;
    monitored.set_errors("3").await?;
    let mut bad = gated(fleet, "bad", ENDLESS, &[few_errors()]);
    let spec = bad.spec.get_or_insert_default();
    spec.rollout.get_or_insert_default().on_failure = "Rollback".into();
    fleet.client.apply(bad).await?;
    wait_for_rollout(fleet, "RolledBack", "").await?;
    let live = settings(fleet, "");
    plane.wait_for_field(&live, "/data/value", "good").await?;

    monitored.set_errors("0").await?;
    let worse = gated(fleet, "worse", "60s", &[few_errors()]);
    fleet.client.apply(worse).await?;
    wait_for_check(fleet, "errors", "Passed").await?;
    monitored.set_errors("2").await?;
    wait_for_rollout(fleet, "Halted", "").await?;
    let status = fleet
        .client
        .wait_for_assignment("app", CLUSTER, "Failed", Some("CheckFailed"))
        .await?;
    let words = "2 is over the maximum of 0.5";
    assert!(status.message.contains(words), "{status:?}");
    assert_eq!(status.checks[0].value, Some(2.0));
    assert_eq!(plane.get(&live).await?["data"]["value"], "worse");
    Ok(())
}

#[tokio::test]
async fn an_error_or_an_empty_answer_holds_the_stage_and_says_why() -> Result<()> {
    let monitored = Monitored::start().await?;
    let fleet = &monitored.fleet;
    let clash = r#"label_replace(vector(1), "a", "$1", "b", "(")"#;
    let checks = [
        few_errors(),
        check("ratio", SERVICE, "0 / 0"),
        check("typo", "monitoring/prometeus:9090", "errors"),
        check("refused", SERVICE, clash),
    ];
    fleet.client.apply(gated(fleet, "1", "1s", &checks)).await?;
    for (name, state, words) in [
        ("errors", "NoData", "no series"),
        ("ratio", "NoData", "NaN"),
        ("typo", "Error", "\"prometeus\" not found"),
        ("refused", "Error", "Prometheus says: invalid regular"),
    ] {
        let result = wait_for_check(fleet, name, state).await?;
        assert!(result.message.contains(words), "{result:?}");
        assert_eq!(result.value, None);
    }

    fleet
        .client
        .apply(gated(fleet, "1", "1s", &checks[..1]))
        .await?;
    let held = async || wait_for_rollout(fleet, "Soaking", "no series").await;
    assert!(held().await?.needs_attention);
    consistently(secs(3), "the stage outlasts its soak", async || {
        fleet.client.work_is("app", "Progressing").await
    })
    .await?;
    held().await?;
    monitored.set_errors("0").await?;
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}

#[tokio::test]
async fn a_check_has_the_rights_of_its_works_account() -> Result<()> {
    let monitored = Monitored::start().await?;
    let fleet = &monitored.fleet;
    let ns = &fleet.namespace;
    monitored.set_errors("0").await?;
    let account = user(&format!("system:serviceaccount:{ns}:deployer"));
    let deliver = rule("configmaps", EVERYTHING);
    grant(fleet.plane(), ns, &account, &[deliver]).await?;
    let mut app = gated(fleet, "1", "1s", &[few_errors()]);
    app.spec.get_or_insert_default().service_account = format!("{ns}/deployer");
    fleet.client.apply(app).await?;
    let refused = wait_for_check(fleet, "errors", "Error").await?;
    for words in ["get services/proxy", "deployer", NAMESPACE] {
        assert!(refused.message.contains(words), "{refused:?}");
    }

    let mut role = object("rbac.authorization.k8s.io/v1", "Role", NAMESPACE, "checks");
    role["rules"] = json!([rule("services/proxy", &["get"])]);
    role["rules"][0]["resourceNames"] = json!(["prometheus:9090"]);
    let mut binding = object(
        "rbac.authorization.k8s.io/v1",
        "RoleBinding",
        NAMESPACE,
        "checks",
    );
    binding["roleRef"] = json!({"kind": "Role", "name": "checks"});
    binding["subjects"] = json!([account]);
    fleet.plane().apply(&role).await?;
    fleet.plane().apply(&binding).await?;
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}
