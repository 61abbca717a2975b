//! The page shows what its address says, and Back returns to where the reader was.

use towline_tests::prelude::*;

use super::{Dashboard, member::Member, web};
use crate::support::works::{apply_work, work_for_all};

const SEARCH: &str = "document.querySelector('[name=search]').value";
const TOP: &str = "document.querySelector('.scroller').scrollTop";

fn till(index: usize) -> v1::Cluster {
    let metadata = v1::Metadata {
        name: format!("till-{index:03}"),
        ..Default::default()
    };
    v1::Cluster {
        metadata: Some(metadata),
        ..Default::default()
    }
}

#[tokio::test]
async fn back_restores_the_filter_the_place_in_a_list_and_the_focus() -> Result<()> {
    let broker = Broker::start().await?;
    let request = v1::ApplyClustersRequest {
        clusters: (0..300).map(till).collect(),
        ..Default::default()
    };
    broker.client()?.clusters().apply_clusters(request).await?;
    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser.press("3").await?;
    browser.sees("tbody", &["till-000"]).await?;

    browser.eval(&format!("{TOP} = 7600")).await?;
    browser.click("tbody .name", "till-205").await?;
    browser.sees(".heading", &["till-205"]).await?;
    browser.eval("history.back()").await?;
    browser.lists("tbody a:focus", &["till-205"]).await?;
    assert_eq!(browser.eval(TOP).await?, 7600);

    // The field keeps the focus while the address goes back.
    browser.click(".choice", "Pending").await?;
    browser.click("[name=search]", "").await?;
    browser.type_text("299").await?;
    browser.lists("tbody .name", &["till-299"]).await?;
    browser.eval("history.back()").await?;
    browser.sees("tbody", &["till-205"]).await?;
    assert_eq!(browser.eval(SEARCH).await?, "");
    browser.eval("history.forward()").await?;
    browser.lists("tbody .name", &["till-299"]).await?;
    assert_eq!(browser.eval(SEARCH).await?, "299");

    browser
        .open(&dashboard.link("clusters?state=Ready"))
        .await?;
    browser.lists(".choice[aria-current]", &["Ready 0"]).await?;
    browser.click(".choice", "All").await?;
    browser.sees("tbody", &["till-000"]).await?;
    browser.expect_no_errors().await
}

#[tokio::test]
async fn a_viewer_compares_any_two_revisions_and_no_unknown_one() -> Result<()> {
    let broker = Broker::start().await?;
    let _member = Member::join(&broker, "eu-1", "prod").await?;
    for (version, password) in [(1, "hush-1"), (2, "hush-1"), (2, "hush-2")] {
        let mut secret = object("v1", "Secret", "shop", "keys");
        secret["stringData"] = json!({"password": password});
        let manifests = [web("shop", version), secret];
        apply_work(&broker, &work_for_all("shop", &manifests, json!({}))).await?;
    }
    let token = broker.client()?.access_token("default", "viewer").await?;
    let dashboard = Dashboard::start_as(&broker, &token).await?;
    let browser = dashboard.visit().await?;
    let compares = async |title: &str, objects: &[&str]| {
        let shown = browser.sees("#changes", &[title]).await?;
        ensure!(!shown.contains("hush"), "{shown}");
        browser.lists(".diff summary b", objects).await
    };
    let both = ["Deployment/shop/web", "Secret/shop/keys"];

    browser.open(&dashboard.link("works/shop/history")).await?;
    compares("from revision 2 to 3", &["Secret/shop/keys"]).await?;
    browser
        .eval("document.querySelector('select').focus()")
        .await?;
    browser.type_text("From revision 1").await?;
    compares("from revision 1 to 3", &both).await?;
    browser.click(".revisions a", "Revision 1").await?;
    browser
        .sees("#changes", &["Content of revision 1", "shop:1"])
        .await?;

    for (query, missing) in [("revision=99", "99"), ("revision=2&from=x", "x")] {
        browser
            .open(&dashboard.link(&format!("works/shop/history?{query}")))
            .await?;
        compares(&format!("There is no revision {missing}"), &[]).await?;
    }
    for path in [
        "works/shop/past",
        "works/shop/on",
        "clusters/eu-1/more",
        "grid/x",
    ] {
        browser.open("about:blank").await?;
        browser.open(&dashboard.link(path)).await?;
        browser.sees("#error", &["There is no such page"]).await?;
    }
    browser.expect_no_errors().await
}
