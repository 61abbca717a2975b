//! The record of who did what, and of what changed state.

use towline_tests::{FakeAgent, prelude::*};

use super::{column, some_work};

/// One field of each event that `towline events FLAGS` lists.
async fn listed(broker: &Broker, flags: &[&str], pointer: &str) -> Result<Vec<String>> {
    let list = broker
        .cli(&["events", "-o", "json"])?
        .args(flags)
        .json()
        .await?;
    Ok(column(&list, pointer)?
        .into_iter()
        .map(str::to_owned)
        .collect())
}

#[tokio::test]
async fn events_name_the_actor_can_be_filtered_and_survive_a_kill() -> Result<()> {
    let broker = Broker::start().await?;
    let token = broker.client()?.access_token("", "editor").await?;
    let editor = broker.client_as(Some(&token), None)?;
    broker.client()?.apply(some_work("first")).await?;
    for _ in 0..2 {
        editor.apply(some_work("second")).await?;
    }
    editor.delete("second").await?;
    FakeAgent::join(&broker, "us-1").await?;
    broker
        .cli(&["label", "cluster", "us-1", "env=prod"])?
        .ok()
        .await?;
    broker.restart().await?;

    assert_eq!(
        listed(&broker, &["--work", "second"], "/reason").await?,
        ["WorkApplied", "WorkDeleted"]
    );
    assert_eq!(
        listed(&broker, &["--reason", "WorkApplied"], "/actor").await?,
        ["admin", "the-editor"]
    );
    assert_eq!(
        listed(
            &broker,
            &["--actor", "the-editor", "--since", "1h"],
            "/work"
        )
        .await?,
        ["second", "second"]
    );
    assert_eq!(
        listed(
            &broker,
            &["--cluster", "us-1", "--type", "State"],
            "/reason"
        )
        .await?,
        ["ClusterJoined"]
    );
    assert_eq!(
        listed(
            &broker,
            &["--cluster", "us-1", "--type", "Action"],
            "/message"
        )
        .await?,
        ["env=prod"]
    );
    assert_eq!(
        listed(&broker, &["--limit", "1"], "/reason").await?,
        ["ClusterLabelled"]
    );
    let table = broker.cli(&["events"])?.ok().await?;
    assert!(
        table.contains("TokenCreated") && !table.contains(&token),
        "{table}"
    );
    eventually("the events to be older than a second", async || {
        let recent = listed(&broker, &["--since", "1s"], "/reason").await?;
        ensure!(recent.is_empty(), "{recent:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_watch_prints_each_matching_event_once_also_across_a_restart() -> Result<()> {
    let broker = Broker::start().await?;
    broker.client()?.apply(some_work("work-before")).await?;
    let mut watch = broker
        .cli(&["events", "--watch", "--reason", "WorkApplied", "-o", "json"])?
        .spawn()?;
    watch.wait_for("work-before").await?;
    broker.client()?.delete("work-before").await?;
    broker.client()?.apply(some_work("work-during")).await?;
    watch.wait_for("work-during").await?;

    broker.restart().await?;
    broker.client()?.apply(some_work("work-after")).await?;
    watch.wait_for("work-after").await?;
    let events: Vec<Value> = eventually("whole lines", async || {
        Ok(watch
            .output()?
            .stdout
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<_, _>>()?)
    })
    .await?;
    let works: Vec<_> = events.iter().map(|event| text(&event["work"])).collect();
    assert_eq!(works, ["work-before", "work-during", "work-after"]);
    Ok(())
}

#[tokio::test]
async fn only_the_newest_events_of_each_type_are_kept() -> Result<()> {
    let broker = Broker::start_with(Options::new().args(["--kept-events", "10"])).await?;
    let client = broker.client()?;
    FakeAgent::join(&broker, "us-1").await?;
    let names: Vec<_> = (0..40).map(|index| format!("app-{index}")).collect();
    for name in &names {
        client.apply(some_work(name)).await?;
    }

    let kept = listed(&broker, &["--reason", "WorkApplied"], "/work").await?;
    // Trimming runs in batches of a tenth.
    assert!(
        (10..=11).contains(&kept.len()) && names.ends_with(&kept),
        "{kept:?}"
    );
    assert_eq!(
        listed(&broker, &["--type", "State"], "/reason").await?,
        ["ClusterJoined"]
    );
    Ok(())
}
