//! What clusters measure during a soak, and what they repair.

use towline_tests::prelude::*;

use super::{Dashboard, PHONE, keep_picture, member::Member, web};
use crate::support::works::{apply_work, work_for_all};

fn found(state: &str, value: Option<f64>, message: &str) -> v1::CheckResult {
    v1::CheckResult {
        name: "errors".into(),
        state: state.into(),
        value,
        message: message.into(),
    }
}

#[tokio::test]
async fn a_stage_shows_its_checks_values_and_which_cluster_has_none() -> Result<()> {
    let broker = Broker::start().await?;
    let (eu, us) = tokio::try_join!(
        Member::join(&broker, "eu-1", "prod"),
        Member::join(&broker, "us-1", "prod")
    )?;
    eu.measure(found("Passed", Some(0.125), "0.125 is at most 0.5"));
    us.measure(found("Passed", Some(0.0), "0 is at most 0.5"));
    let query = json!({"service": "monitoring/prometheus:9090", "query": "sum(errors)"});
    let check = json!({"name": "errors", "prometheus": query, "max": 0.5});
    let spec = json!({"rollout": {"stages": [{"name": "all", "soak": "1h", "checks": [check]}]}});
    apply_work(&broker, &work_for_all("shop", &[web("shop", 1)], spec)).await?;

    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser.open(&dashboard.link("works/shop")).await?;
    browser
        .sees(
            ".check",
            &["errors", "0 to 0.125", "at most 0.5", "2 passed"],
        )
        .await?;
    eu.measure(found("Passed", Some(0.25), "0.25 is at most 0.5"));
    browser.sees(".check", &["0 to 0.25"]).await?;

    us.measure(found("NoData", None, "the query has no series"));
    browser
        .sees(
            ".check",
            &["1 passed", "1 no data", "us-1 the query has no series"],
        )
        .await?;
    keep_picture(&browser, "checks").await?;
    browser.press("1").await?;
    browser.sees("#attention li", &["Stuck", "shop"]).await?;

    us.measure(found("Breached", Some(0.75), "0.75 is above 0.5"));
    browser.resize(PHONE).await?;
    browser.click(".cause a", "us-1").await?;
    browser
        .sees("#checks li", &["Breached", "errors", "0.75 is above 0.5"])
        .await?;
    browser.lists("#checks .aside", &["0.75"]).await?;
    keep_picture(&browser, "phone-checks").await?;
    browser.expect_no_errors().await
}

#[tokio::test]
async fn an_assignment_shows_its_last_repair() -> Result<()> {
    let broker = Broker::start().await?;
    let member = Member::join(&broker, "eu-1", "prod").await?;
    apply_work(&broker, &work_for_all("shop", &[web("shop", 1)], json!({}))).await?;
    broker.client()?.wait_for_work("shop", "Healthy").await?;
    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser.open(&dashboard.link("works/shop/on/eu-1")).await?;

    let message = "Deployment/shop/web: .spec.replicas, changed by kubectl-edit";
    member.repair(v1::Repair {
        time: Some(std::time::SystemTime::now().into()),
        count: 3,
        message: message.into(),
    });
    browser
        .sees("#repair", &[message, "the latest of 3 repairs"])
        .await?;
    keep_picture(&browser, "repair").await?;
    browser.expect_no_errors().await
}
