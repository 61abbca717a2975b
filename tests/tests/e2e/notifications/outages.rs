//! Receivers that fail, stall and come back.

use towline_tests::{Answer, Receiver, prelude::*};

use super::support::{
    accepted_works, add, add_hook, allowing, apply, first_post, hook_is, hooked_broker,
};

#[tokio::test]
async fn a_receiver_that_fails_stalls_and_comes_back_gets_everything_in_order() -> Result<()> {
    let receiver = Receiver::start().await?;
    let healthy = Receiver::start().await?;
    let options = allowing(&receiver).args(["--fetch-allow", &healthy.host]);
    let broker = Broker::start_with(options).await?;
    add_hook(&broker, &receiver).await?;
    let reason = ["--reason", "WorkApplied"];
    add(&broker, "other", &healthy.url("/"), &reason)?
        .ok()
        .await?;

    receiver.answer(Answer::Status(503));
    apply(&broker, "first").await?;
    let failing = hook_is(&broker, "Failing", 1).await?;
    let table = broker.cli(&["notifier", "list"])?.ok().await?;
    assert!(table.contains("503 Service Unavailable"), "{table}");
    let metrics = broker.telemetry.metrics().await?;
    let state = [("state", "Failing")];
    assert_eq!(metrics.sum("towline_notifiers", &state), Some(1.0));

    receiver.answer(Answer::Stall);
    let stalled = first_post(&receiver, Answer::Stall).await?;
    apply(&broker, "second").await?;
    apply(&broker, "third").await?;
    eventually("the other notifier to go on", async || {
        let works = accepted_works(&healthy)?;
        ensure!(works == ["first", "second", "third"], "{works:?}");
        Ok(())
    })
    .await?;
    broker.wait_for_log("did not answer within 15 s").await?;
    let still = hook_is(&broker, "Failing", 3).await?;
    assert_eq!(still["since"], failing["since"]);

    receiver.answer(Answer::Accept);
    hook_is(&broker, "Ready", 0).await?;
    assert_eq!(accepted_works(&receiver)?, ["first", "second", "third"]);
    let accepted = first_post(&receiver, Answer::Accept).await?;
    assert_eq!(accepted.body, stalled.body);
    Ok(())
}

#[tokio::test]
async fn a_busy_receiver_is_left_alone_for_as_long_as_it_asks() -> Result<()> {
    let (broker, receiver) = hooked_broker().await?;
    receiver.answer(Answer::Busy(5));
    apply(&broker, "shop").await?;
    first_post(&receiver, Answer::Busy(5)).await?;
    receiver.answer(Answer::Accept);
    hook_is(&broker, "Ready", 0).await?;
    // The broker's own stamps, which a slow machine can only move further apart.
    let posts = receiver.posts();
    let stamp = |index: usize| posts[index].header("webhook-timestamp").parse::<u64>();
    assert!(stamp(1)? - stamp(0)? >= 5);
    Ok(())
}

#[tokio::test]
async fn a_refused_message_is_named_and_kept_until_another_url_takes_it() -> Result<()> {
    let receiver = Receiver::start().await?;
    let successor = Receiver::start().await?;
    let options = allowing(&receiver).args(["--fetch-allow", &successor.host]);
    let broker = Broker::start_with(options).await?;
    add_hook(&broker, &receiver).await?;
    receiver.answer(Answer::Status(400));
    apply(&broker, "refused").await?;
    hook_is(&broker, "Failing", 1).await?;
    apply(&broker, "behind").await?;
    let status = hook_is(&broker, "Failing", 2).await?;
    let why = "the receiver answered 400 Bad Request; the message that waits has 1 WorkApplied";
    assert_eq!(status["message"], why);

    let flags = ["--reason", "WorkApplied", "--replace"];
    let replaced = add(&broker, "hook", &successor.url("/"), &flags)?;
    assert_eq!(replaced.ok().await?, "notifier/hook configured");
    hook_is(&broker, "Ready", 0).await?;
    assert_eq!(accepted_works(&successor)?, ["refused", "behind"]);
    Ok(())
}

#[tokio::test]
async fn events_that_the_log_drops_unsent_are_counted_in_the_next_message() -> Result<()> {
    let receiver = Receiver::start().await?;
    let broker = Broker::start_with(allowing(&receiver).args(["--kept-events", "5"])).await?;
    add_hook(&broker, &receiver).await?;
    receiver.answer(Answer::Status(500));
    apply(&broker, "app-0").await?;
    hook_is(&broker, "Failing", 1).await?;
    for number in 1..=12 {
        apply(&broker, &format!("app-{number}")).await?;
    }
    receiver.answer(Answer::Accept);
    let status = hook_is(&broker, "Ready", 0).await?;

    // The first was already a message, and the log has kept the last five.
    let works = ["app-0", "app-8", "app-9", "app-10", "app-11", "app-12"];
    assert_eq!(accepted_works(&receiver)?, works);
    assert_eq!(status["lost"], "7");
    let next = receiver.answered(Answer::Accept)[1].json()?;
    assert_eq!(next["data"]["summary"], "5 WorkApplied; 7 events lost");

    // The log now drops only what was sent, or never wanted.
    for _ in 0..10 {
        let client = broker.client()?;
        client.join_token(v1::JoinGrant::default()).await?;
    }
    broker.restart().await?;
    apply(&broker, "last").await?;
    assert_eq!(hook_is(&broker, "Ready", 0).await?["lost"], "7");
    Ok(())
}

#[tokio::test]
async fn news_of_an_outage_goes_to_other_notifiers_and_what_that_causes_to_none() -> Result<()> {
    let first = Receiver::start().await?;
    let second = Receiver::start().await?;
    let options = allowing(&first).args(["--fetch-allow", &second.host]);
    let broker = Broker::start_with(options).await?;
    let news = ["--reason=NotifierFailing", "--reason=NotifierReady"];
    let hook = add(&broker, "hook", &first.url("/"), &news)?;
    hook.args(["--reason=WorkApplied"]).ok().await?;
    add(&broker, "other", &second.url("/"), &news)?.ok().await?;
    first.answer(Answer::Status(503));
    second.answer(Answer::Status(503));

    apply(&broker, "first").await?;
    let told = first_post(&second, Answer::Status(503)).await?.json()?;
    assert_eq!(told["type"], "dev.towline.NotifierFailing");
    eventually("the other's failure", async || {
        let events = broker.cli(&["events", "--reason=NotifierFailing"])?;
        ensure!(events.ok().await?.contains("notifier other"));
        Ok(())
    })
    .await?;
    first.answer(Answer::Accept);
    hook_is(&broker, "Ready", 0).await?;
    apply(&broker, "second").await?;
    hook_is(&broker, "Ready", 0).await?;
    assert_eq!(accepted_works(&first)?, ["first", "second"]);
    Ok(())
}
