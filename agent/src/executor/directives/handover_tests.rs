//! Which transfers a removal waits for, against a fake API server.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use towline_common::model::bundle::PackedBundle;
use towline_proto::v1::Directive;

use crate::{
    executor::testing::{TestAgent, config_map, config_map_path, directive, pack, spec_of, until},
    work::BatchKind,
};

/// Of the paused clock, and past any wait that has an end.
const LONG: Duration = Duration::from_secs(600);

/// The bundle of the Work "old", once it has dropped "moved".
fn remainder(value: &str) -> PackedBundle {
    pack(spec_of(&[config_map("stays", value)]))
}

fn taker() -> PackedBundle {
    pack(spec_of(&[config_map("moved", "1")]))
}

fn dropping() -> Directive {
    directive("old", 2, Some(&remainder("1")))
}

fn taking() -> Directive {
    directive("new", 1, Some(&taker()))
}

fn moved_uid(agent: &TestAgent) -> Option<Value> {
    let object = agent.server.get(&config_map_path("moved"))?;
    Some(object["metadata"]["uid"].clone())
}

async fn agent_with_both_objects() -> TestAgent {
    let agent = TestAgent::start().await;
    let manifests = [config_map("moved", "1"), config_map("stays", "1")];
    agent.apply("old", 1, &manifests).await;
    agent
}

/// However late the new owner's bundle comes.
async fn is_handed_over(agent: &TestAgent) {
    let uid = moved_uid(agent).unwrap();
    sleep(LONG).await;
    agent.send_bundle("new", taker());
    agent.reported("new", 1, "Healthy").await;
    assert_eq!(moved_uid(agent), Some(uid));
}

#[tokio::test(start_paused = true)]
async fn a_prune_does_not_wait_for_the_transfer_of_another_apply() {
    let agent = agent_with_both_objects().await;
    agent.announce([taking()], BatchKind::Later);
    agent.send_directive(dropping(), remainder("1"));
    agent.reported("old", 2, "Healthy").await;
    assert_eq!(moved_uid(&agent), None);
}

#[tokio::test(start_paused = true)]
async fn nor_for_one_that_a_new_session_repeats_or_that_is_of_another_workspace() {
    let agent = agent_with_both_objects().await;
    agent.announce([taking()], BatchKind::Later);
    let foreign = Directive {
        workspace: "guest".into(),
        ..taking()
    };
    agent.announce([taking(), foreign, dropping()], BatchKind::First);
    agent.send_bundle("old", remainder("1"));
    agent.reported("old", 2, "Healthy").await;
    assert_eq!(moved_uid(&agent), None);
}

#[tokio::test(start_paused = true)]
async fn a_transfer_that_has_only_just_begun_gets_a_head_start() {
    let agent = agent_with_both_objects().await;
    let uid = moved_uid(&agent);
    agent.announce([taking()], BatchKind::Later);
    agent.send_tombstone("old", 2);
    agent.reported("old", 2, "WaitingForBroker").await;
    agent.send_bundle("new", taker());
    agent.reported("new", 1, "Healthy").await;
    assert_eq!(moved_uid(&agent), uid);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_made_again_waits_for_any_earlier_transfer() {
    let agent = TestAgent::start().await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}});
    let exists = || {
        agent
            .server
            .get("/api/v1/namespaces/shop/secrets/key")
            .is_some()
    };
    agent.apply("old", 1, &[secret]).await;
    agent.announce([taking()], BatchKind::Later);
    agent.send_tombstone("old", 2);
    sleep(LONG).await;
    assert!(exists());
    agent.send_bundle("new", taker());
    until("it is deleted", || !exists()).await;
}

#[tokio::test(start_paused = true)]
async fn works_of_one_batch_hand_over_across_a_later_revision_and_a_new_session() {
    let agent = agent_with_both_objects().await;
    agent.announce([dropping(), taking()], BatchKind::Later);
    agent.send_bundle("old", remainder("1"));
    agent.send_directive(directive("old", 3, Some(&remainder("2"))), remainder("2"));
    agent.announce([taking()], BatchKind::First);
    is_handed_over(&agent).await;
}

#[tokio::test(start_paused = true)]
async fn so_does_one_whose_earlier_revision_was_still_being_received() {
    let agent = agent_with_both_objects().await;
    let earlier = directive("new", 0, Some(&remainder("0")));
    agent.announce([earlier], BatchKind::Later);
    agent.announce([dropping(), taking()], BatchKind::Later);
    agent.send_bundle("old", remainder("1"));
    is_handed_over(&agent).await;
}

#[tokio::test(start_paused = true)]
async fn and_one_that_was_saved_before_a_restart_where_the_other_was_not() {
    let agent = agent_with_both_objects().await;
    agent.announce([dropping(), taking()], BatchKind::Later);
    agent.send_bundle("old", remainder("1"));
    agent.reported("old", 2, "WaitingForBroker").await;

    let agent = TestAgent::resume(agent.stop().await).await.unwrap();
    agent.announce([taking()], BatchKind::First);
    is_handed_over(&agent).await;
}
