//! Which transfers a removal waits for, against a fake API server.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use towline_common::model::{
    bundle::PackedBundle,
    manifest::{ObjectHashes, ObjectId},
};
use towline_proto::v1::{Chunk, Directive};

use crate::{
    executor::{
        registry::Incoming,
        testing::{TestAgent, config_map, config_map_path, directive, pack, spec_of},
        transfer::Transfer,
    },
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

/// The first chunk of the Work "new", which tells of its one object and has none of its bytes.
fn begin_transfer(agent: &TestAgent, object: &Value) {
    agent.receive(Chunk {
        workspace: "team".into(),
        name: "new".into(),
        object_hashes: ObjectHashes::of(&[object.to_string()]).unwrap().0,
        ..Chunk::default()
    });
}

#[tokio::test(start_paused = true)]
async fn a_prune_waits_only_until_a_transfer_is_known_to_lack_its_objects() {
    let agent = agent_with_both_objects().await;
    agent.announce([taking()], BatchKind::Later);
    agent.send_directive(dropping(), remainder("1"));
    agent.reported("old", 2, "WaitingForBroker").await;
    begin_transfer(&agent, &config_map("unrelated", "1"));
    agent.reported("old", 2, "Healthy").await;
    assert_eq!(moved_uid(&agent), None);
}

#[tokio::test(start_paused = true)]
async fn an_earlier_apply_takes_over_however_long_its_transfer_lasts() {
    let agent = agent_with_both_objects().await;
    agent.announce([taking()], BatchKind::Later);
    begin_transfer(&agent, &config_map("moved", "1"));
    agent.send_tombstone("old", 2);
    is_handed_over(&agent).await;
}

#[tokio::test(start_paused = true)]
async fn what_was_told_of_a_replaced_bundle_does_not_count_for_the_next() {
    let agent = agent_with_both_objects().await;
    let earlier = directive("new", 0, Some(&remainder("0")));
    agent.announce([earlier], BatchKind::Later);
    begin_transfer(&agent, &config_map("unrelated", "1"));
    agent.announce([taking()], BatchKind::Later);
    agent.send_directive(dropping(), remainder("1"));
    is_handed_over(&agent).await;
}

#[test]
fn a_bundle_may_need_a_namespace_that_it_does_not_have() {
    let manifests = [config_map("moved", "1").to_string()];
    let incoming = Incoming {
        directive: taking(),
        start_by: None,
        batch: 1,
        transfer: Transfer::default(),
        object_hashes: ObjectHashes::of(&manifests).ok(),
    };
    let id = |kind| {
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "shop"}});
        ObjectId::of(&object, "").unwrap()
    };
    assert!(incoming.may_want(&id("Namespace")));
    assert!(!incoming.may_want(&id("ConfigMap")));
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
