//! Every page of a fleet on a bad day can be read, on a phone too.

use futures::future::try_join_all;
use towline_tests::{
    browser::{Browser, SCREEN},
    prelude::*,
};

use super::{Dashboard, PHONE, close_window, keep_picture, member::Member, run, staged, web};
use crate::support::works::{apply_work, work_for_all};

const TABLET: (u32, u32) = (700, 500);
const SHOPS: [&str; 9] = [
    "bath", "bern", "cork", "gent", "graz", "lyon", "oslo", "riga", "york",
];
const ADVICE: &str = "the registry mirror answered 404 for every one of its endpoints, and the \
    pod has backed off 14 times; run `kubectl describe pod web-7d9f8b6c5-x2x7q` for its events";

/// `storefront` has halted, `payments` waits for approval, and `search` has degraded on `oslo`,
/// which is pinned. `till` is frozen, and `york` waits for its window.
async fn bad_day(broker: &Broker) -> Result<Vec<Member>> {
    let client = broker.client()?;
    let joining = SHOPS.map(|name| Member::join(broker, name, "prod"));
    let mut members = try_join_all(joining).await?;
    members.push(Member::join(broker, "lab", "test").await?);
    for name in ["dns", "ingress", "payments", "search", "storefront", "till"] {
        apply_work(broker, &work_for_all(name, &[web(name, 1)], json!({}))).await?;
        client.wait_for_work(name, "Healthy").await?;
    }
    close_window(broker, "york").await?;
    run(
        broker,
        "cluster pin oslo --work search --reason",
        &["the new index needs more memory"],
    )
    .await?;
    run(
        broker,
        "freeze --work till --for 3h --reason",
        &["card payments are down"],
    )
    .await?;

    let pull = "Deployment/storefront/web: cannot pull storefront:2: the mirror answered 404";
    members[9].fail("storefront", "ImagePullBackOff", pull);
    for (name, spec) in [
        ("storefront", staged(false)),
        ("payments", staged(true)),
        ("till", json!({})),
        ("dns", json!({})),
    ] {
        apply_work(broker, &work_for_all(name, &[web(name, 2)], spec)).await?;
    }
    members[6].say(
        "search",
        "Progressing",
        "Unavailable",
        "Deployment/search/web: 0 of 2 replicas are ready",
    );
    client.wait_for_work("storefront", "Failed").await?;
    client.wait_for_work("search", "Degraded").await?;
    Ok(members)
}

async fn expect_readable(browser: &Browser, page: &str) -> Result<()> {
    let faults = browser.eval(include_str!("cut.js")).await?;
    ensure!(faults == json!([]), "{page}: {faults:#}");
    Ok(())
}

#[tokio::test]
async fn nothing_is_cut_without_a_sign_or_shows_backticks_at_any_size() -> Result<()> {
    let broker = Broker::start().await?;
    let members = bad_day(&broker).await?;
    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser
        .sees("#attention", &["Halted", "Degraded", "Awaiting approval"])
        .await?;
    // The picture in the docs.
    keep_picture(&browser, "dashboard").await?;

    let digest = "0123456789abcdef".repeat(4);
    let long = format!("Deployment/storefront/web: cannot pull sha256:{digest}: {ADVICE}");
    members[9].fail("storefront", "ImagePullBackOff", &long);
    members[9].tell(v1::ClusterFacts {
        warnings: vec![ADVICE.into()],
        ..Default::default()
    });
    let labels = "region=europe-west team=point-of-sale tier=edge example.com/cost-centre=4711";
    run(
        &broker,
        &format!("label cluster lab {labels} build={}", &digest[1..]),
        &[],
    )
    .await?;
    run(
        &broker,
        "freeze --cluster lab --stop-repair --reason",
        &["see `kubectl get events`"],
    )
    .await?;

    let pages = [
        ("overview", "", "for its events"),
        ("grid", "grid", "window"),
        ("clusters", "clusters", "york"),
        ("works", "works", "storefront"),
        ("sources", "sources", "No repository"),
        ("freezes", "freezes", "kubectl get events"),
        ("cluster", "clusters/lab", "for its events"),
        ("window", "clusters/york", "Closed window"),
        ("halted", "works/storefront", "for its events"),
        ("degraded", "works/search", "Unavailable"),
        ("history", "works/payments/history", "payments:2"),
        ("events", "works/storefront/events", "Work applied"),
        ("assignment", "works/storefront/on/lab", "for its events"),
        ("pinned", "works/search/on/oslo", "more memory"),
    ];
    for (size, screen) in [("screen", SCREEN), ("tablet", TABLET), ("phone", PHONE)] {
        browser.resize(screen).await?;
        for (name, path, text) in pages {
            let name = format!("{size}-{name}");
            browser.open("about:blank").await?;
            browser.open(&dashboard.link(path)).await?;
            browser.sees(".page", &[text]).await?;
            keep_picture(&browser, &name).await?;
            expect_readable(&browser, &name).await?;
        }
    }

    browser.press("1").await?;
    browser
        .sees(".cause code", &["kubectl describe pod"])
        .await?;
    browser.click("main button", "Freeze").await?;
    browser
        .sees("dialog[open]", &["Freeze every cluster?"])
        .await?;
    keep_picture(&browser, "phone-dialog").await?;
    expect_readable(&browser, "the dialog").await?;
    browser.press("Escape").await?;

    browser.resize(SCREEN).await?;
    browser.press("2").await?;
    browser.sees(".cell", &["Degraded", "pinned"]).await?;
    for scheme in ["light", "dark"] {
        browser.prefer(scheme).await?;
        let colours = "new Set(['good', 'held', 'ailing', 'bad', 'idle'].map((tone) =>
            getComputedStyle(document.querySelector(`.cell.${tone}`)).backgroundColor)).size";
        assert_eq!(browser.eval(colours).await?, 5, "{scheme}");
    }
    keep_picture(&browser, "dark-grid").await?;
    browser.expect_no_errors().await
}
