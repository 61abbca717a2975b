//! The run loop, against a fake API server.

use std::time::Duration;

use serde_json::json;

use crate::{
    executor::testing::{TestAgent, config_map, config_map_path, until},
    work::BatchKind,
};

fn writes(name: &str) -> String {
    format!("PATCH {}", config_map_path(name))
}

#[tokio::test(start_paused = true)]
async fn a_new_object_costs_one_write_and_none_at_rest() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    let object = agent.server.get(&config_map_path("a")).unwrap();
    assert_eq!(object["data"]["key"], "1");
    assert_eq!(object["metadata"]["labels"]["towline.dev/broker"], "broker");

    tokio::time::sleep(Duration::from_secs(20)).await;
    assert_eq!(agent.server.times_of(&writes("a")).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_is_retried_ever_later_and_holds_up_no_other() {
    let agent = TestAgent::start().await;
    agent.server.fail(&writes("a"));
    agent.send("web", 1, &[config_map("a", "1"), config_map("b", "1")]);
    agent.reported("web", 1, "ApiUnavailable").await;
    assert!(agent.server.get(&config_map_path("b")).is_some());

    until("six attempts", || {
        agent.server.times_of(&writes("a")).len() == 6
    })
    .await;
    // Each delay is between half and all of a ceiling that doubles.
    let mut ceiling = Duration::from_millis(200);
    for pair in agent.server.times_of(&writes("a")).windows(2) {
        let delay = pair[1] - pair[0];
        assert!(
            delay >= ceiling / 2 && delay < ceiling * 2,
            "{delay:?} of {ceiling:?}"
        );
        ceiling *= 2;
    }
    agent.server.recover();
    agent.reported("web", 1, "Healthy").await;
}

#[tokio::test(start_paused = true)]
async fn a_deleted_or_edited_object_is_repaired() {
    let agent = TestAgent::start().await;
    let path = config_map_path("a");
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    let uid = || agent.server.get(&path).unwrap()["metadata"]["uid"].clone();
    let first = uid();

    agent.server.delete(&path);
    until("it is made again", || agent.server.get(&path).is_some()).await;
    let second = uid();
    assert_ne!(first, second);

    agent.edit_by_hand("a", "edited");
    until("it is changed back", || {
        agent.server.get(&path).unwrap()["data"]["key"] == "1"
    })
    .await;
    assert_eq!(uid(), second, "an edit is undone in place");
    let repairs = &agent.running.executor().context.repairs;
    until("both are counted", || repairs.get() == 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_object_is_pruned_once_its_successor_is_applied() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("old", "1")]).await;
    agent.server.fail(&writes("new"));
    agent.send("web", 2, &[config_map("new", "1")]);
    until("five attempts", || {
        agent.server.times_of(&writes("new")).len() == 5
    })
    .await;
    assert!(agent.server.get(&config_map_path("old")).is_some());

    agent.server.recover();
    agent.reported("web", 2, "Healthy").await;
    assert_eq!(
        agent.server.paths(&config_map_path("")),
        [config_map_path("new")]
    );
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_removes_only_what_is_stamped_for_its_work() {
    let agent = TestAgent::start().await;
    agent
        .apply("web", 1, &[config_map("a", "1"), config_map("b", "1")])
        .await;
    // Nothing can repair it before the tombstone has been taken.
    agent.send_tombstone("web", 2);
    agent.server.edit(&config_map_path("b"), |object| {
        object["metadata"]["annotations"] = json!({})
    });

    let report = agent.reported("web", 2, "Healthy").await;
    assert!(report.removed);
    assert_eq!(
        agent.server.paths(&config_map_path("")),
        [config_map_path("b")]
    );
    agent.running.executor().removals_recorded(&[report]);
    assert!(agent.held().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_restarted_agent_deletes_nothing_until_it_has_heard_from_the_broker() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    agent.send_tombstone("web", 2);
    let agent = TestAgent::resume(agent.stop().await).await.unwrap();
    agent.reported("web", 2, "WaitingForBroker").await;
    assert!(agent.server.get(&config_map_path("a")).is_some());

    agent
        .running
        .executor()
        .announce(Vec::new(), BatchKind::First);
    assert!(agent.reported("web", 2, "Healthy").await.removed);
    assert!(agent.server.get(&config_map_path("a")).is_none());
}

#[tokio::test(start_paused = true)]
async fn an_object_that_moves_between_works_is_never_deleted() {
    let agent = TestAgent::start().await;
    agent.apply("first", 1, &[config_map("a", "1")]).await;
    agent.send("second", 2, &[config_map("a", "2")]);
    agent.reported("second", 2, "Conflict").await;

    agent.server.fail("PATCH /api/v1/namespaces/agent");
    agent.send_tombstone("first", 3);
    agent.reported("second", 2, "Healthy").await;
    agent.server.recover();
    assert!(agent.reported("first", 3, "Healthy").await.removed);
    assert!(agent.server.times_of("DELETE").is_empty());
    assert_eq!(
        agent.server.get(&config_map_path("a")).unwrap()["data"]["key"],
        "2"
    );
}
