//! Approving clusters and steering rollouts, as far as the role allows.

use towline_tests::{Applicant, prelude::*};

use super::{BUTTONS, Dashboard, confirm, keep_picture, member::Member};
use crate::support::works::{apply_work, work_for_all};

fn release(version: &str) -> [Value; 2] {
    let mut secret = object("v1", "Secret", "shop", "keys");
    secret["stringData"] = json!({"fixed": "hush-always", "rotated": format!("hush-{version}")});
    [deployment("shop", "web", &format!("web:{version}")), secret]
}

#[tokio::test]
async fn a_stage_is_approved_and_then_passed_before_its_soak_ends() -> Result<()> {
    let broker = Broker::start().await?;
    let _member = Member::join(&broker, "lab", "test").await?;
    let stages = json!([{"name": "all", "manualApproval": true, "soak": "1h"}]);
    apply_work(
        &broker,
        &work_for_all(
            "shop",
            &release("1"),
            json!({"rollout": {"stages": stages}}),
        ),
    )
    .await?;

    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser.click("#attention .name", "shop").await?;
    browser
        .sees(".stages li", &["all", "Awaiting approval"])
        .await?;
    confirm(&browser, "Promote").await?;
    browser.sees(".stages li", &["all", "Soaking"]).await?;
    confirm(&browser, "Promote").await?;
    browser.sees("#rollout h2", &["Completed"]).await.map(drop)
}

#[tokio::test]
async fn a_rollout_is_paused_promoted_compared_and_undone() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let _members = tokio::try_join!(
        Member::join(&broker, "lab", "test"),
        Member::join(&broker, "eu-1", "prod")
    )?;
    apply_work(&broker, &work_for_all("shop", &release("1"), json!({}))).await?;
    client.wait_for_work("shop", "Healthy").await?;
    let stage = |env, by_hand| json!({"name": env, "selector": {"matchLabels": {"env": env}}, "manualApproval": by_hand});
    let patch =
        json!({"match": {"kind": "Secret"}, "mergePatch": {"stringData": {"extra": "hush-patch"}}});
    let spec = json!({"rollout": {"stages": [stage("test", false), stage("prod", true)]}, "overrides": [patch]});
    apply_work(&broker, &work_for_all("shop", &release("2"), spec)).await?;

    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser
        .sees("#attention li", &["Awaiting approval", "shop", "Promote"])
        .await?;
    browser.click("#attention .name", "shop").await?;
    browser
        .sees(".stages li", &["test", "Passed", "1 healthy"])
        .await?;
    browser
        .sees(".stages li", &["prod", "Awaiting approval", "1 waiting"])
        .await?;
    keep_picture(&browser, "rollout").await?;

    confirm(&browser, "Pause").await?;
    assert!(
        client
            .work_status("shop")
            .await?
            .rollout
            .is_some_and(|rollout| rollout.paused)
    );
    browser
        .lists(BUTTONS, &["Freeze", "Undo", "Resume"])
        .await?;
    confirm(&browser, "Resume").await?;
    browser
        .lists(BUTTONS, &["Freeze", "Undo", "Pause", "Promote"])
        .await?;
    assert_eq!(client.assignment("shop", "eu-1").await?.revision, 1);
    confirm(&browser, "Promote").await?;
    browser.sees("#rollout h2", &["Completed"]).await?;
    assert_eq!(client.assignment("shop", "eu-1").await?.revision, 2);

    browser.click("nav a", "History").await?;
    browser.sees(".diff .bad", &["web:1"]).await?;
    browser.sees(".diff .good", &["web:2"]).await?;
    browser.sees(".diff .good", &["rotated", "(after)"]).await?;
    let changes = browser
        .sees("#changes", &["Secret/shop/keys", "mergePatch"])
        .await?;
    assert!(!changes.contains("hush"), "{changes}");
    keep_picture(&browser, "history").await?;

    // A colleague applies while the question is open.
    browser.click(".revisions a", "Revision 1").await?;
    browser.click(BUTTONS, "Return to revision 1").await?;
    apply_work(&broker, &work_for_all("shop", &release("3"), json!({}))).await?;
    browser.click("dialog[open] .primary", "Return").await?;
    browser.sees("dialog[open]", &["has been changed"]).await?;
    browser.click("dialog[open] button", "Cancel").await?;
    browser.sees(".heading", &["Revision 3"]).await?;

    confirm(&browser, "Return to revision 1").await?;
    browser.sees(".heading", &["Revision 4", "Healthy"]).await?;
    let work = broker
        .cli(&["get", "work", "shop", "-o", "json"])?
        .ok()
        .await?;
    assert!(work.contains("web:1") && !work.contains("web:3"));

    // The brake asks a second time before an undo empties a Work.
    let empty = work_file(
        "shop",
        json!({"placement": {"selector": {}}, "manifests": []}),
    );
    broker
        .cli(&["apply", "-f", "-", "--yes"])?
        .stdin(empty.to_string())
        .ok()
        .await?;
    client.wait_for_work("shop", "Healthy").await?;
    apply_work(&broker, &work_for_all("shop", &release("6"), json!({}))).await?;
    browser.sees(".heading", &["Revision 6"]).await?;
    browser.click(BUTTONS, "Undo").await?;
    browser.click("dialog[open] .primary", "Undo").await?;
    browser.sees("dialog[open]", &["Undo anyway"]).await?;
    assert_eq!(client.work_status("shop").await?.revision, 6);
    browser
        .click("dialog[open] .primary", "Undo anyway")
        .await?;
    browser
        .sees(".heading", &["Revision 7", "0 objects"])
        .await?;
    browser.expect_no_errors().await
}

#[tokio::test]
async fn only_an_admin_approves_and_a_revoked_token_ends_the_view() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let token = client
        .join_token(v1::JoinGrant {
            manual_approval: true,
            uses: 2,
            ..Default::default()
        })
        .await?;
    let known = Applicant::new()?;
    let stranger = Applicant::new()?;
    let _waiting = (
        known.register(&broker, &token, "eu-1").await?,
        stranger.register(&broker, &token, "who").await?,
    );

    let editors =
        Dashboard::start_as(&broker, &client.access_token("default", "editor").await?).await?;
    let browser = editors.visit().await?;
    browser
        .sees(
            "#attention li",
            &["Awaiting approval", "eu-1", &known.member_uid],
        )
        .await?;
    browser.lists("#attention button", &[]).await?;
    let (status, body) = editors
        .post(
            "act",
            &json!({"verb": "approve", "name": "eu-1", "version": ""}),
        )
        .await?;
    assert!(
        status == 403 && body.contains("needs the role admin"),
        "{status} {body}"
    );

    let token = client.access_token("default", "admin").await?;
    let admins = Dashboard::start_as(&broker, &token).await?;
    admins.enter(&browser).await?;
    confirm(&browser, "Approve").await?;
    browser
        .lists("#attention button", &["Deny", "Approve"])
        .await?;
    assert_eq!(client.cluster_status("eu-1").await?.reason, "Connecting");
    confirm(&browser, "Deny").await?;
    browser.lists("#attention .name", &["eu-1"]).await?;
    browser
        .sees(".events li", &["eu-1", "by the-admin"])
        .await?;

    broker.revoke(&token).await?;
    browser
        .sees("#notices", &["The broker cannot be used", "revoked"])
        .await?;
    assert_eq!(admins.post("clusters", &json!({"limit": 10})).await?.0, 403);
    browser.expect_no_errors().await
}
