//! Adding, testing, replacing and deleting notifiers, and what each is sent.

use base64::{Engine, engine::general_purpose::STANDARD};
use towline_tests::{Answer, Receiver, prelude::*};

use super::support::{
    accepted_works, add, add_hook, allowing, apply, first_post, hook_is, hooked_broker,
};
use crate::support::store::commits;

#[tokio::test]
async fn a_notifier_gets_its_workspaces_later_events_signed_with_a_secret_shown_once() -> Result<()>
{
    let receiver = Receiver::start().await?;
    let broker = Broker::start_with(allowing(&receiver)).await?;
    apply(&broker, "earlier").await?;
    let added = add_hook(&broker, &receiver).await?;
    let secret = added.strip_prefix("notifier/hook created\nwhsec_");
    let key = STANDARD.decode(secret.context("no secret was printed")?)?;
    let again = add_hook(&broker, &receiver).await?;
    assert_eq!(again, "notifier/hook unchanged");
    hook_is(&broker, "Untried", 0).await?;

    broker.client()?.create_workspace("other").await?;
    broker
        .cli(&["-w", "other", "apply", "theirs", "--all", "-f", "-"])?
        .stdin(config_map("shop", "theirs", "1").to_string())
        .ok()
        .await?;
    apply(&broker, "shop").await?;
    hook_is(&broker, "Ready", 0).await?;
    assert_eq!(accepted_works(&receiver)?, ["shop"]);

    let post = first_post(&receiver, Answer::Accept).await?;
    post.verify(&key)?;
    let content_type = post.header("content-type");
    assert!(content_type.starts_with("application/cloudevents+json"));
    let message = post.json()?;
    assert_eq!(message["specversion"], "1.0");
    assert_eq!(message["id"], post.header("webhook-id"));
    assert_eq!(message["type"], "dev.towline.WorkApplied");
    assert_eq!(message["subject"], "work/shop");
    Ok(())
}

#[tokio::test]
async fn a_freeze_and_its_thaw_reach_slack_by_default() -> Result<()> {
    let receiver = Receiver::start().await?;
    let broker = Broker::start_with(allowing(&receiver)).await?;
    let slack = ["--format", "slack"];
    let added = add(&broker, "hook", &receiver.url("/"), &slack)?
        .ok()
        .await?;
    assert_eq!(added, "notifier/hook created");
    apply(&broker, "shop").await?;
    let freeze = ["freeze", "--all", "--reason", "payments are down"];
    broker.cli(&freeze)?.ok().await?;
    broker.cli(&["thaw", "--all"])?.ok().await?;
    hook_is(&broker, "Ready", 0).await?;

    let mut said = String::new();
    for post in receiver.posts() {
        assert_eq!(post.header("webhook-signature"), "");
        said += text(&post.json()?["text"]);
    }
    let (_, later) = said.split_once("payments are down").context(said.clone())?;
    assert!(later.contains("Thawed"), "{said}");
    assert!(!said.contains("WorkApplied"), "{said}");
    Ok(())
}

#[tokio::test]
async fn events_that_it_does_not_want_cost_no_write() -> Result<()> {
    let (broker, receiver) = hooked_broker().await?;
    let client = broker.client()?;
    let before = commits(&broker).await?;
    for _ in 0..20 {
        client.join_token(v1::JoinGrant::default()).await?;
    }
    apply(&broker, "shop").await?;
    hook_is(&broker, "Ready", 0).await?;
    assert_eq!(accepted_works(&receiver)?, ["shop"]);
    // The tokens, the apply, and the start and the end of one message.
    assert_eq!(commits(&broker).await? - before, 23.0);
    Ok(())
}

#[tokio::test]
async fn a_test_tells_what_the_receiver_answered_and_each_action_is_an_event() -> Result<()> {
    let (broker, receiver) = hooked_broker().await?;
    let test = || broker.cli(&["notifier", "test", "notifier/hook"]);
    receiver.answer(Answer::Status(404));
    let refused = test()?.exits(1).await?;
    refused.complains_of(&["404 Not Found", &receiver.host])?;
    hook_is(&broker, "Failing", 0).await?;

    receiver.answer(Answer::Accept);
    let said = test()?.ok().await?;
    let post = first_post(&receiver, Answer::Accept).await?;
    assert!(said.ends_with(post.header("webhook-id")), "{said}");
    assert_eq!(post.json()?["type"], "dev.towline.NotifierTested");
    hook_is(&broker, "Ready", 0).await?;

    broker.cli(&["notifier", "delete", "hook"])?.ok().await?;
    let gone = test()?.exits(1).await?;
    gone.complains_of(&["not found", "towline notifier list"])?;
    let events = broker.cli(&["events"])?.ok().await?;
    let words = events.split_whitespace();
    let reasons: Vec<_> = words.filter_map(|it| it.strip_prefix("Notifier")).collect();
    let expected = ["Added", "Tested", "Failing", "Tested", "Ready", "Deleted"];
    assert_eq!(reasons, expected);
    Ok(())
}

#[tokio::test]
async fn what_is_wrong_is_refused_with_its_field() -> Result<()> {
    let (broker, receiver) = hooked_broker().await?;
    let good = receiver.url("/other");
    let with_password = format!("http://me:hunter2@{}/", receiver.host);
    let cases: [(&str, &str, &[&str], &[&str]); 6] = [
        ("new", "hunter2", &[], &["url: it is not a URL"]),
        ("new", "file:///hunter2", &[], &["url: ", "https://"]),
        ("new", &with_password, &[], &["url: ", "password"]),
        (
            "new",
            &good,
            &["--reason", "Frozn"],
            &["reasons[0]: ", "mean Frozen?"],
        ),
        (
            "new",
            &good,
            &["--secret-file", "-"],
            &["secret: ", "base64"],
        ),
        ("hook", &good, &[], &["already exists", "--replace"]),
    ];
    for (name, url, flags, complaints) in cases {
        let command = add(&broker, name, url, flags)?.stdin("whsec_hunter2!");
        let refused = command.exits(1).await?;
        refused.complains_of(complaints)?;
        assert!(!refused.stderr.contains("hunter2"), "{refused:?}");
    }
    let tried = add(&broker, "new", &good, &["--dry-run"])?.ok().await?;
    assert_eq!(tried, "notifier/new created (dry run)");
    let names = broker
        .cli(&["notifier", "list", "-o", "name"])?
        .ok()
        .await?;
    assert_eq!(names, "notifier/hook");
    Ok(())
}
