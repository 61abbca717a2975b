//! What the overview says needs a person, and why.

use futures::future::try_join_all;
use towline_tests::prelude::*;

use super::{Dashboard, confirm, keep_picture, member::Member, run, web};
use crate::support::works::{apply_work, work_for_all};

#[tokio::test]
async fn each_cause_names_only_its_own_clusters_and_the_keys_reach_it() -> Result<()> {
    let broker = Broker::start().await?;
    let joining = ["a", "b", "c", "d", "e"].map(|name| Member::join(&broker, name, "prod"));
    let members = try_join_all(joining).await?;
    for (member, object) in members.iter().zip(["api", "web", "web", "db", "queue"]) {
        member.fail("shop", "Refused", &format!("Deployment/shop/{object}: no"));
    }
    apply_work(&broker, &work_for_all("shop", &[web("shop", 1)], json!({}))).await?;

    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    let causes = [
        "b and 1 more Refused Deployment/shop/web: no",
        "a Refused Deployment/shop/api: no",
        "d Refused Deployment/shop/db: no",
        "and 1 more cluster, for other causes",
    ];
    browser.lists(".cause", &causes).await?;
    for (key, link) in [
        ("j", "shop"),
        ("j", "b"),
        ("j", "a"),
        ("j", "d"),
        ("k", "a"),
    ] {
        browser.press(key).await?;
        browser.lists("a:focus", &[link]).await?;
    }
    browser.press("Enter").await?;
    browser.sees("#objects", &["Deployment/shop/api"]).await?;
    browser.expect_no_errors().await
}

#[tokio::test]
async fn a_rollout_that_can_never_move_needs_attention() -> Result<()> {
    let broker = Broker::start().await?;
    let _member = Member::join(&broker, "eu-1", "prod").await?;
    let canary =
        json!({"name": "canary", "selector": {"matchLabels": {"env": "none"}}, "minHealthy": 1});
    let spec = json!({"rollout": {"stages": [canary]}});
    apply_work(&broker, &work_for_all("shop", &[web("shop", 1)], spec)).await?;

    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser
        .sees("#attention li", &["Stuck", "shop", "matches no cluster"])
        .await?;
    assert_eq!(
        browser.eval("document.title").await?,
        "(1) default · Towline"
    );
    confirm(&browser, "Promote").await?;
    browser.sees("main", &["Nothing needs attention"]).await?;
    browser.expect_no_errors().await
}

#[tokio::test]
async fn clusters_that_were_rolled_back_count_as_healthy() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let joining = ["eu-1", "us-1"].map(|name| Member::join(&broker, name, "prod"));
    let members = try_join_all(joining).await?;
    let spec = json!({"rollout": {"onFailure": "Rollback"}});
    apply_work(
        &broker,
        &work_for_all("shop", &[web("shop", 1)], spec.clone()),
    )
    .await?;
    client.wait_for_work("shop", "Healthy").await?;
    members[0].fail_revision(2);
    apply_work(&broker, &work_for_all("shop", &[web("shop", 2)], spec)).await?;

    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser
        .sees("#attention li", &["Failed", "2 / 2 · 2 behind"])
        .await?;
    browser.sees("#assignments", &["2 of 2 healthy"]).await?;
    browser.press("4").await?;
    browser.sees("tbody", &["Rolled back", "2 / 2"]).await?;
    browser.click("tbody .name", "shop").await?;
    browser.sees(".heading", &["2 / 2 · 2 behind"]).await?;
    keep_picture(&browser, "rolled-back").await?;
    browser.expect_no_errors().await
}

#[tokio::test]
async fn what_breaks_after_its_rollout_is_degraded_on_every_page() -> Result<()> {
    let broker = Broker::start().await?;
    let joining = ["eu-1", "us-1"].map(|name| Member::join(&broker, name, "prod"));
    let members = try_join_all(joining).await?;
    apply_work(&broker, &work_for_all("shop", &[web("shop", 1)], json!({}))).await?;
    broker.client()?.wait_for_work("shop", "Healthy").await?;
    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;

    members[1].say("shop", "Progressing", "Unavailable", "no replica is ready");
    browser
        .sees(
            "#attention li",
            &["Degraded", "shop", "us-1", "no replica is ready"],
        )
        .await?;
    browser
        .sees("#assignments", &["1 of 2 healthy", "1 degraded"])
        .await?;
    browser.click("#works .legend a", "1 degraded").await?;
    browser.click("tbody .name", "shop").await?;
    browser.sees(".heading", &["Degraded"]).await?;
    browser.lists("tbody .name", &["us-1", "eu-1"]).await?;
    browser.open(&dashboard.link("grid?troubled=yes")).await?;
    browser.lists(".cell", &["Degraded"]).await?;

    members[1].recover();
    browser.press("1").await?;
    browser.sees("main", &["Nothing needs attention"]).await?;
    browser.expect_no_errors().await
}

#[tokio::test]
async fn a_failing_notifier_needs_attention_and_its_url_stays_secret() -> Result<()> {
    let receiver = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = receiver.local_addr()?.to_string();
    let broker = Broker::start_with(Options::new().args(["--fetch-allow", &address])).await?;
    run(
        &broker,
        &format!("notifier add pager --url http://{address}/hush"),
        &[],
    )
    .await?;
    run(&broker, "freeze --all --reason drill", &[]).await?;
    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;

    let hang_up = async { while receiver.accept().await.is_ok() {} };
    let shown = tokio::select! {
        () = hang_up => bail!("the receiver cannot accept"),
        shown = browser.sees("#attention li", &["Failing", "pager", "not yet sent"]) => shown?,
    };
    assert!(!shown.contains("hush"), "{shown}");
    keep_picture(&browser, "notifier").await?;
    run(&broker, "notifier delete pager", &[]).await?;
    browser.lists("#attention li", &[]).await?;
    browser.expect_no_errors().await
}
