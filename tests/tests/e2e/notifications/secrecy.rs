//! A notifier's URL and secret are shown nowhere, and the guard decides where it may post.

use std::fs;

use towline_tests::{Answer, Receiver, prelude::*};

use super::support::{add, add_hook, allowing, apply, first_post, hook_is, hooked_broker};

#[tokio::test]
async fn the_url_the_secret_and_the_receivers_words_are_nowhere() -> Result<()> {
    let receiver = Receiver::start().await?;
    let broker = Broker::start_with(allowing(&receiver).args(["--log-level", "debug"])).await?;
    let path = "/marker-path?token=marker-query";
    let flags = ["--secret-file", "-", "--reason", "WorkApplied"];
    let command = add(&broker, "hook", &receiver.url(path), &flags)?;
    let added = command.stdin("marker-secret\n").output().await?;
    receiver.answer(Answer::Status(403));
    apply(&broker, "shop").await?;
    hook_is(&broker, "Failing", 1).await?;
    let post = first_post(&receiver, Answer::Status(403)).await?;
    assert_eq!(post.path, path);
    post.verify(b"marker-secret")?;

    let tested = broker.cli(&["notifier", "test", "hook"])?.exits(1).await?;
    let mut shown = vec![added.stdout, added.stderr, tested.stderr, post.body];
    for command in ["notifier list -o wide", "notifier list -o yaml", "events"] {
        let words: Vec<_> = command.split(' ').collect();
        let output = broker.cli(&words)?.ok().await?;
        assert!(output.contains(&receiver.host), "{output}");
        shown.push(output);
    }
    shown.push(broker.telemetry.metrics().await?.0);
    let backup = broker.file("backup");
    broker.cli(&["backup", &backup])?.ok().await?;
    broker.terminate().await?;
    shown.push(broker.logs());
    for entry in fs::read_dir(broker.data_dir())? {
        let path = entry?.path();
        if path.is_file() {
            shown.push(String::from_utf8_lossy(&fs::read(path)?).into_owned());
        }
    }
    for (index, output) in shown.iter().enumerate() {
        assert!(!output.contains("marker-"), "output {index} has a secret");
    }
    Ok(())
}

#[tokio::test]
async fn the_guard_refuses_this_host_at_the_start_and_at_each_message() -> Result<()> {
    let receiver = Receiver::start().await?;
    let broker = Broker::start().await?;
    let advice = format!("--fetch-allow {}", receiver.host);
    let refused = add(&broker, "hook", &receiver.url("/"), &[])?
        .exits(1)
        .await?;
    refused.complains_of(&["url: ", "loopback", &advice])?;

    broker.set_options(allowing(&receiver));
    broker.restart().await?;
    add_hook(&broker, &receiver).await?;
    broker.set_options(Options::new());
    broker.restart().await?;
    apply(&broker, "shop").await?;
    let status = hook_is(&broker, "Failing", 1).await?;
    assert!(text(&status["message"]).contains(&advice), "{status}");
    let tested = broker.cli(&["notifier", "test", "hook"])?.exits(1).await?;
    tested.complains_of(&[&advice])?;
    assert!(receiver.posts().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_redirect_is_a_failure_and_is_not_followed() -> Result<()> {
    let (broker, receiver) = hooked_broker().await?;
    receiver.answer(Answer::Redirect);
    apply(&broker, "shop").await?;
    let status = hook_is(&broker, "Failing", 1).await?;
    assert!(text(&status["message"]).contains("no redirect is followed"));
    assert!(receiver.posts().iter().all(|post| post.path == "/hook"));
    Ok(())
}
