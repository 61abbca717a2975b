//! Finding what is wrong, by mouse and by keyboard, while the fleet changes.

use towline_tests::prelude::*;

use super::{Dashboard, keep_picture, member::Member};
use crate::support::works::{apply_work, work_for_all};

const NAMES: &str = "tbody .name";

/// `shop` runs on the two that are `env=prod`, and `dns` on all three.
async fn fleet() -> Result<(Broker, [Member; 3])> {
    let broker = Broker::start().await?;
    let join = |name, env| Member::join(&broker, name, env);
    let members = tokio::try_join!(
        join("eu-1", "prod"),
        join("lab", "test"),
        join("us-1", "prod")
    )?
    .into();
    let in_production = json!({"placement": {"selector": {"matchLabels": {"env": "prod"}}}});
    apply_work(
        &broker,
        &work_for_all("shop", &[deployment("shop", "web", "web:1")], in_production),
    )
    .await?;
    apply_work(
        &broker,
        &work_for_all("dns", &[config_map("dns", "zones", "1")], json!({})),
    )
    .await?;
    Ok((broker, members))
}

fn facts() -> v1::ClusterFacts {
    let amounts = |cpu: &str, memory: &str| {
        [("cpu".into(), cpu.into()), ("memory".into(), memory.into())].into()
    };
    let allocatable = amounts("12", "48Gi");
    let allocated = amounts("4500m", "1536Mi");
    v1::ClusterFacts {
        kubernetes_version: "v1.34.3".into(),
        nodes: Some(v1::Nodes { total: 3, ready: 2 }),
        resources: Some(v1::ClusterResources {
            allocatable,
            allocated,
            ..Default::default()
        }),
        ..Default::default()
    }
}

#[tokio::test]
async fn a_failure_appears_by_itself_and_leads_to_its_object() -> Result<()> {
    let (broker, [eu, lab, _us]) = fleet().await?;
    let mut dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser
        .sees(
            "main",
            &[
                "3 of 3 ready",
                "2 of 2 healthy",
                "5 of 5 healthy",
                "Nothing needs attention",
            ],
        )
        .await?;

    eu.tell(facts());
    eu.fail(
        "shop",
        "ImagePullBackOff",
        "the image web:1 cannot be pulled",
    );
    drop(lab);
    browser
        .sees(
            "#attention li:first-child",
            &["Failed", "shop", "eu-1", "ImagePullBackOff"],
        )
        .await?;
    browser
        .sees("#attention li:last-child", &["Unknown", "lab"])
        .await?;
    assert_eq!(
        browser.eval("document.title").await?,
        "(2) default · Towline"
    );
    keep_picture(&browser, "overview").await?;

    browser.click("#attention .name", "shop").await?;
    browser.lists(NAMES, &["eu-1", "us-1"]).await?;
    browser.click("nav a", "Left out").await?;
    browser
        .sees(".items li", &["lab", "SelectorMismatch"])
        .await?;
    browser.click("main nav a", "Clusters").await?;
    browser.click(NAMES, "eu-1").await?;
    browser
        .sees(
            "#objects li",
            &[
                "Failed",
                "shop/web",
                "Deployment",
                "the image web:1 cannot be pulled",
            ],
        )
        .await?;

    browser.click(".facts a", "eu-1").await?;
    browser
        .sees(
            "main",
            &[
                "v1.34.3",
                "2 / 3",
                "4.5 of 12 requested",
                "1.5 GiB of 48 GiB requested",
            ],
        )
        .await?;
    browser.lists(NAMES, &["shop", "dns"]).await?;
    browser.sees(".events", &["Cluster joined"]).await?;
    keep_picture(&browser, "cluster").await?;

    browser.click("nav a", "Grid").await?;
    browser
        .lists(
            ".cell",
            &["Healthy", "Failed", "Unknown", "", "Healthy", "Healthy"],
        )
        .await?;
    keep_picture(&browser, "grid").await?;
    browser.click(".choice", "Only clusters in trouble").await?;
    browser.lists(NAMES, &["eu-1", "lab"]).await?;
    eu.recover();
    browser.lists(NAMES, &["lab"]).await?;

    broker.kill();
    browser
        .sees("#notices", &["The broker is out of reach"])
        .await?;
    browser.lists("main.stale tbody .name", &["lab"]).await?;
    broker.restart().await?;
    broker.cli(&["delete", "cluster", "lab"])?.ok().await?;
    browser
        .sees("main:not(.stale)", &["No cluster matches"])
        .await?;
    browser.lists("#notices", &[""]).await?;

    // Not SIGINT, which a shell has its background jobs ignore.
    dashboard
        .process
        .signal(nix::sys::signal::Signal::SIGTERM)?;
    browser
        .sees("#notices", &["The dashboard has stopped"])
        .await?;
    browser.expect_no_errors().await
}

#[tokio::test]
async fn the_keyboard_is_enough_and_the_address_holds_the_filter() -> Result<()> {
    let (broker, [_eu, _lab, us]) = fleet().await?;
    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;

    browser.press("2").await?;
    browser.lists(NAMES, &["eu-1", "lab", "us-1"]).await?;
    browser.type_text("/env in (prod").await?;
    browser
        .sees("#error", &["a set of values must end with ')'"])
        .await?;
    browser.type_text(")").await?;
    browser.lists(NAMES, &["eu-1", "us-1"]).await?;
    browser.lists("#error", &[]).await?;
    let shared = browser.eval("location.href").await?;
    assert_eq!(shared, dashboard.link("grid?selector=env+in+%28prod%29"));

    for key in ["Enter", "j", "ArrowRight", "ArrowRight"] {
        browser.press(key).await?;
    }
    us.fail("shop", "Refused", "no");
    browser.sees(".cell:focus", &["Failed"]).await?;
    browser.press("Enter").await?;
    browser.sees(".heading", &["shop", "us-1"]).await?;

    browser.press("?").await?;
    browser
        .sees("dialog[open]", &["Next and previous row"])
        .await?;
    browser.press("Escape").await?;
    browser.lists("dialog[open]", &[]).await?;

    let background = async || {
        browser
            .eval("getComputedStyle(document.body).backgroundColor")
            .await
    };
    browser.prefer("light").await?;
    let light = background().await?;
    browser.prefer("dark").await?;
    assert_ne!(background().await?, light);
    keep_picture(&browser, "dark").await?;
    browser.press("t").await?;
    assert_eq!(background().await?, light);

    // A colleague's dashboard has another key, and gets the link before the key.
    let colleagues = Dashboard::start(&broker).await?;
    browser
        .open(&text(&shared).replace(&dashboard.address, &colleagues.address))
        .await?;
    browser.sees("body", &["This page needs its key"]).await?;
    browser.lists("main", &[""]).await?;
    browser.open(&colleagues.entrance()).await?;
    browser.lists(NAMES, &["eu-1", "us-1"]).await?;

    browser.open(&colleagues.link("works/gone")).await?;
    browser.sees("#error", &["gone", "not found"]).await?;
    browser
        .open(
            &colleagues
                .link("works/shop")
                .replace("/default/", "/other/"),
        )
        .await?;
    browser
        .sees("#error", &["This link is for the workspace other"])
        .await?;
    browser.expect_no_errors().await
}
