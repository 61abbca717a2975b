//! Brokers that are killed, replaced and restored while a message is on its way.

use towline_tests::{Answer, Receiver, postgres::Postgres, prelude::*};

use super::support::{
    accepted_works, add_hook, allowing, apply, first_post, hook_is, hooked_broker,
};

#[tokio::test]
async fn a_killed_broker_repeats_only_the_message_that_was_on_its_way() -> Result<()> {
    let (broker, receiver) = hooked_broker().await?;
    apply(&broker, "first").await?;
    hook_is(&broker, "Ready", 0).await?;
    receiver.answer(Answer::Stall);
    apply(&broker, "second").await?;
    let stalled = first_post(&receiver, Answer::Stall).await?;
    apply(&broker, "third").await?;

    broker.kill();
    receiver.answer(Answer::Accept);
    broker.restart().await?;
    hook_is(&broker, "Ready", 0).await?;
    assert_eq!(accepted_works(&receiver)?, ["first", "second", "third"]);
    assert_eq!(receiver.answered(Answer::Accept)[1].body, stalled.body);
    Ok(())
}

#[tokio::test]
async fn of_two_brokers_one_sends_and_the_other_goes_on_when_it_is_killed() -> Result<()> {
    let receiver = Receiver::start().await?;
    let postgres = Postgres::start().await?;
    let leader = postgres.broker(allowing(&receiver)).await?;
    let other = postgres.broker(allowing(&receiver)).await?;
    add_hook(&other, &receiver).await?;
    apply(&other, "first").await?;
    hook_is(&other, "Ready", 0).await?;

    receiver.answer(Answer::Status(500));
    apply(&leader, "second").await?;
    hook_is(&other, "Failing", 1).await?;
    let metrics = other.telemetry.metrics().await?;
    assert_eq!(metrics.sum("towline_notifications_total", &[]), Some(0.0));

    leader.kill();
    apply(&other, "third").await?;
    receiver.answer(Answer::Accept);
    hook_is(&other, "Ready", 0).await?;
    assert_eq!(accepted_works(&receiver)?, ["first", "second", "third"]);
    let refused = first_post(&receiver, Answer::Status(500)).await?;
    assert_eq!(receiver.answered(Answer::Accept)[1].body, refused.body);
    Ok(())
}

#[tokio::test]
async fn a_restored_store_sends_the_backlog_of_its_backup_and_then_what_is_new() -> Result<()> {
    let (broker, receiver) = hooked_broker().await?;
    receiver.answer(Answer::Status(500));
    apply(&broker, "saved").await?;
    hook_is(&broker, "Failing", 1).await?;
    let folder = Folder::new("backup")?;
    let backup = folder.file("backup");
    broker.cli(&["backup", &backup])?.ok().await?;
    receiver.answer(Answer::Accept);
    apply(&broker, "forgotten").await?;
    hook_is(&broker, "Ready", 0).await?;
    broker.kill();

    let key = broker.file("encryption.key");
    let restored = Broker::prepare(allowing(&receiver).args(["--encryption-key-file", &key]))?;
    restored.restore(&backup, &key)?.ok().await?;
    restored.restart().await?;
    apply(&restored, "new").await?;
    let status = hook_is(&restored, "Ready", 0).await?;
    assert_eq!(status.get("lost"), None);
    let works = ["saved", "forgotten", "saved", "new"];
    assert_eq!(accepted_works(&receiver)?, works);
    let posts = receiver.answered(Answer::Accept);
    let id = |index: usize| posts[index].header("webhook-id");
    assert_eq!(id(2), id(0));
    assert_ne!(id(3), id(1));
    Ok(())
}
