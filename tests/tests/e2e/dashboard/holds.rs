//! Freezes, pins and windows: where they show, and who may set and lift them.

use towline_tests::prelude::*;

use super::{
    BUTTONS, DIALOG, Dashboard, GO, close_window, confirm, keep_picture, member::Member, run,
    staged, web,
};
use crate::support::works::{apply_work, work_for_all};

const REASON: &str = "<b id=planted>payments are down";

/// Revision 1 of `shop` is Healthy on `eu-1` and `lab`.
async fn fleet() -> Result<(Broker, [Member; 2])> {
    let broker = Broker::start().await?;
    let members = tokio::try_join!(
        Member::join(&broker, "eu-1", "prod"),
        Member::join(&broker, "lab", "test")
    )?;
    release(&broker, 1).await?;
    broker.client()?.wait_for_work("shop", "Healthy").await?;
    Ok((broker, members.into()))
}

async fn release(broker: &Broker, version: u32) -> Result<()> {
    let work = work_for_all("shop", &[web("shop", version)], staged(false));
    apply_work(broker, &work).await
}

#[tokio::test]
async fn an_editor_freezes_and_thaws_and_every_page_tells_of_it() -> Result<()> {
    let (broker, _members) = fleet().await?;
    let client = broker.client()?;
    let token = client.access_token("default", "editor").await?;
    let dashboard = Dashboard::start_as(&broker, &token).await?;
    let browser = dashboard.visit().await?;

    browser.click(BUTTONS, "Freeze").await?;
    browser.type_text(REASON).await?;
    browser.click("[name=stopRepair]", "").await?;
    browser.click("[name=duration]", "").await?;
    browser.type_text("150").await?;
    browser.press("Enter").await?;
    browser.sees("dialog[open] .bad", &["duration"]).await?;
    browser.click("[name=duration]", "").await?;
    browser.type_text("m").await?;
    browser.click(GO, "Freeze").await?;
    browser.lists(DIALOG, &[]).await?;

    release(&broker, 2).await?;
    let told = [
        "Freeze of every cluster",
        REASON,
        "by the-editor",
        "(in 2 h)",
        "not repaired",
    ];
    for (path, holder) in [
        ("", "#freezes"),
        ("sources", "#freezes"),
        ("works/gone", "#freezes"),
        ("works/shop", "#holds"),
        ("works/shop/on/lab", "#holds"),
        ("clusters/lab", "#holds"),
    ] {
        browser.open("about:blank").await?;
        browser.open(&dashboard.link(path)).await?;
        browser.sees("#freezes", &told).await?;
        browser.sees(holder, &told).await?;
        browser.lists("#planted", &[]).await?;
    }
    browser.press("3").await?;
    browser.sees("tbody tr", &["eu-1", "Held", REASON]).await?;
    browser.press("2").await?;
    browser
        .lists(".cell", &["Held frozen r1", "Held frozen r1"])
        .await?;

    confirm(&browser, "Thaw").await?;
    browser.lists("#freezes", &[]).await?;
    browser.lists(".cell", &["Healthy", "Healthy"]).await?;

    browser
        .open(&dashboard.link("clusters?selector=env%3Dprod"))
        .await?;
    browser.click(BUTTONS, "Freeze").await?;
    browser.type_text("stocktaking").await?;
    browser.press("Enter").await?;
    browser
        .sees("#freezes", &["clusters with env=prod", "until thawed"])
        .await?;
    assert_eq!(client.cluster_status("eu-1").await?.holds.len(), 1);
    assert_eq!(client.cluster_status("lab").await?.holds, []);
    browser.expect_no_errors().await
}

#[tokio::test]
async fn a_cluster_is_pinned_passed_by_a_rollout_and_unpinned() -> Result<()> {
    let (broker, _members) = fleet().await?;
    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser.open(&dashboard.link("works/shop/on/eu-1")).await?;
    browser.click(BUTTONS, "Pin").await?;
    browser.type_text("old tills").await?;
    browser.press("Enter").await?;
    let told = [
        "Pin of shop at revision 1",
        "old tills",
        "by admin",
        "until unpinned",
    ];
    browser.sees("#holds", &told).await?;
    browser.lists(BUTTONS, &["Unpin"]).await?;
    browser.click(".heading a", "shop").await?;
    browser
        .sees("tbody tr", &["eu-1", "Healthy", "Held", "old tills"])
        .await?;
    browser.press("2").await?;
    browser
        .lists(".cell", &["Healthy pinned", "Healthy"])
        .await?;

    release(&broker, 2).await?;
    browser
        .lists(".cell", &["Held pinned r1", "Healthy"])
        .await?;
    browser.click("thead a", "shop").await?;
    browser.sees(".stages li", &["prod", "1 held"]).await?;
    browser.sees("#holds", &told).await?;
    keep_picture(&browser, "held-work").await?;

    browser.open(&dashboard.link("clusters/eu-1")).await?;
    confirm(&browser, "Unpin").await?;
    broker.client()?.wait_for_work("shop", "Healthy").await?;

    browser.open(&dashboard.link("works/shop/on/lab")).await?;
    browser.click(BUTTONS, "Pin").await?;
    browser.click("[name=revision]", "").await?;
    browser.type_text("1").await?;
    browser.click(GO, "Pin").await?;
    browser.sees(".facts", &["Revision reported 1"]).await?;
    browser.expect_no_errors().await
}

#[tokio::test]
async fn a_viewer_sees_windows_and_freezes_and_can_change_none() -> Result<()> {
    let (broker, _members) = fleet().await?;
    close_window(&broker, "eu-1").await?;
    release(&broker, 2).await?;
    let token = broker.client()?.access_token("default", "viewer").await?;
    let dashboard = Dashboard::start_as(&broker, &token).await?;
    let browser = dashboard.visit().await?;
    let waiting = [
        "Nothing needs attention",
        "Under way Held shop",
        "keep a change from 1",
    ];
    browser.sees("main", &waiting).await?;
    browser.open(&dashboard.link("clusters/eu-1")).await?;
    browser
        .sees(".facts", &["0 2 29 2 * for 1m, Europe/London"])
        .await?;
    browser
        .sees("#holds", &["Closed window", "until", "Feb"])
        .await?;

    for scope in ["--all", "--cluster lab", "--work shop"] {
        run(&broker, &format!("freeze {scope} --reason drill"), &[]).await?;
    }
    browser
        .sees("#freezes", &["every cluster", "and 1 more freeze"])
        .await?;
    browser.click("#freezes a", "and 1 more").await?;
    browser
        .sees(
            ".page .freezes",
            &["every cluster", "cluster lab", "Work shop"],
        )
        .await?;
    for path in [
        "freezes",
        "",
        "works/shop",
        "works/shop/on/lab",
        "clusters/lab",
    ] {
        browser.open("about:blank").await?;
        browser.open(&dashboard.link(path)).await?;
        browser.sees(".heading", &[]).await?;
        browser.lists(BUTTONS, &[]).await?;
    }
    for verb in ["freeze", "thaw", "pin", "unpin"] {
        let action = json!({
            "verb": verb, "scope": {"all": true}, "reason": "no", "work": "shop", "cluster": "lab",
        });
        let (status, body) = dashboard.post("hold", &action).await?;
        assert!(status == 403 && body.contains("editor"), "{verb}: {body}");
    }
    browser.expect_no_errors().await
}
