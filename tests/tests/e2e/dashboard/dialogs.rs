//! A dialog does what it says: once it is sent, and when what it asks about has changed.

use towline_tests::{browser::Browser, prelude::*};

use super::{BUTTONS, DIALOG, Dashboard, GO, member::Member, run, web};
use crate::support::works::{apply_work, work_for_all};

const OUT_OF_DATE: &str = "has been changed meanwhile";

async fn release(broker: &Broker, version: u32) -> Result<()> {
    let spec = json!({"rollout": {"stages": [{"name": "all", "manualApproval": true}]}});
    apply_work(broker, &work_for_all("shop", &[web("shop", version)], spec)).await
}

/// A hidden tab loads nothing, so it stays behind the broker.
async fn set_hidden(browser: &Browser, is_hidden: bool) -> Result<()> {
    let property = json!({"value": is_hidden, "configurable": true});
    let define = format!("void Object.defineProperty(document, 'hidden', {property})");
    browser.eval(&define).await.map(drop)
}

#[tokio::test]
async fn a_question_that_is_out_of_date_is_asked_again_or_withdrawn() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let _member = Member::join(&broker, "eu-1", "prod").await?;
    release(&broker, 1).await?;
    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;
    browser.click("#attention .name", "shop").await?;
    browser.sees(".heading", &["Revision 1"]).await?;

    // The page knows of the change.
    browser.click(BUTTONS, "Promote").await?;
    release(&broker, 2).await?;
    browser.sees(".heading", &["Revision 2"]).await?;
    browser.sees(DIALOG, &["Promote revision 1"]).await?;
    browser.click(GO, "Promote").await?;
    browser
        .sees(DIALOG, &["Promote revision 2", OUT_OF_DATE])
        .await?;

    // Only the broker does.
    set_hidden(&browser, true).await?;
    release(&broker, 3).await?;
    browser.click(GO, "Promote").await?;
    browser.sees(DIALOG, &["has been changed"]).await?;
    set_hidden(&browser, false).await?;
    browser
        .sees(DIALOG, &["Promote revision 3", OUT_OF_DATE])
        .await?;
    assert_eq!(client.work_status("shop").await?.reason, "AwaitingApproval");
    browser.click(GO, "Promote").await?;
    browser.sees("#rollout h2", &["Completed"]).await?;

    // A colleague's freeze is not replaced by one that knew nothing of it.
    browser.click(BUTTONS, "Freeze").await?;
    browser.type_text("mine").await?;
    run(
        &broker,
        "freeze --work shop --stop-repair --reason theirs",
        &[],
    )
    .await?;
    browser.sees("#freezes", &["theirs"]).await?;
    browser.click(GO, "Freeze").await?;
    browser.sees(DIALOG, &["no longer applies"]).await?;
    browser.lists("dialog[open] button", &["Close"]).await?;
    assert_eq!(client.work_status("shop").await?.holds[0].reason, "theirs");
    browser.expect_no_errors().await
}

#[tokio::test]
async fn cancel_is_offered_only_while_it_cancels_and_a_late_refusal_is_told() -> Result<()> {
    let broker = Broker::start().await?;
    let _member = Member::join(&broker, "eu-1", "prod").await?;
    let dashboard = Dashboard::start(&broker).await?;
    let browser = dashboard.visit().await?;

    browser.click(BUTTONS, "Freeze").await?;
    browser
        .lists("dialog[open] button", &["Cancel", "Freeze"])
        .await?;
    broker.pause()?;
    browser.click(GO, "Freeze").await?;
    browser.sees(DIALOG, &["does not take it back"]).await?;
    browser
        .lists("dialog[open] button", &["Close", "Freeze"])
        .await?;
    browser.click("dialog[open] button", "Close").await?;

    // The answer leaves alone the dialog that has been opened since.
    browser.press("?").await?;
    broker.resume()?;
    browser
        .sees(
            "#notices",
            &["Freeze every cluster?", "It failed", "reason"],
        )
        .await?;
    browser.lists("dialog[open] h2", &["Keys"]).await?;
    browser.press("Escape").await?;
    browser.click("#notices button", "Dismiss").await?;
    browser.lists("#notices", &[""]).await?;

    browser.click(BUTTONS, "Freeze").await?;
    broker.kill();
    browser.sees(DIALOG, &["The page is not current"]).await?;
    browser
        .lists("dialog[open] [aria-disabled]", &["Freeze"])
        .await?;
    browser.expect_no_errors().await
}
