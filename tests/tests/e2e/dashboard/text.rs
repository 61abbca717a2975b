//! What members and users wrote stays text, in the page and in the terminal.

use towline_tests::prelude::*;

use super::{Dashboard, member::Member};
use crate::support::works::{apply_work, work_for_all};

const MARKUP: &str = "<img id=planted src=x onerror=\"document.title='ran'\">";

fn is_obeyed(c: char) -> bool {
    c.is_control() && c != '\n' || c == '\u{202e}'
}

#[tokio::test]
async fn markup_and_escape_sequences_are_shown_and_not_obeyed() -> Result<()> {
    let written = format!("{MARKUP}\u{1b}[2J\u{1b}]0;title\u{7}\u{9b}31m\r\u{202e}end");
    let broker = Broker::start().await?;
    let member = Member::join(&broker, "eu-1", "prod").await?;
    member.tell(v1::ClusterFacts {
        kubernetes_version: "<i id=planted>\u{1b}[2J".into(),
        warnings: vec![written.clone()],
        ..Default::default()
    });
    member.fail("shop", "<b id=planted>\u{1b}[1m", &written);
    apply_work(
        &broker,
        &work_for_all("shop", &[config_map("shop", "notes", &written)], json!({})),
    )
    .await?;
    broker.client()?.wait_for_work("shop", "Failed").await?;

    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    for page in [
        "",
        "works/shop",
        "clusters/eu-1",
        "works/shop/history",
        "works/shop/on/eu-1",
    ] {
        browser.open("about:blank").await?;
        browser.open(&dashboard.link(page)).await?;
        let shown = browser.sees("main", &["<img id=planted src=x"]).await?;
        assert!(!shown.contains(is_obeyed), "{page}: {shown:?}");
        browser.lists("#planted", &[]).await?;
    }
    browser
        .open(&dashboard.link("works/%3Cimg%20id=planted%3E"))
        .await?;
    browser.sees("#error", &["<img id=planted>"]).await?;
    browser.expect_no_errors().await?;

    let lines = [
        ("status shop", "planted"),
        ("status shop -o json", "planted"),
        ("status --cluster eu-1", "planted"),
        ("get clusters -o wide", "planted"),
        ("get cluster eu-1 -o yaml", "planted"),
        ("get work shop -o yaml", "planted"),
        ("get work shop -o json", "planted"),
        ("render shop --cluster eu-1", "planted"),
        ("events", "shop"),
    ];
    for (line, expected) in lines {
        let output = broker
            .cli(&line.split(' ').collect::<Vec<_>>())?
            .output()
            .await?;
        let printed = output.stdout + &output.stderr;
        assert!(
            printed.contains(expected) && !printed.contains(is_obeyed),
            "{line}: {printed:?}"
        );
    }
    let progress = broker
        .cli(&["wait", "work", "shop"])?
        .spawn()?
        .wait_for("planted")
        .await?
        .stderr;
    assert!(!progress.contains(is_obeyed), "{progress:?}");
    Ok(())
}
