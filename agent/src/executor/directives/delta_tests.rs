//! Bundles that come as deltas, against a fake API server.

use towline_common::model::{
    bundle::{Digest, PackedBundle},
    delta::Delta,
};
use towline_proto::v1::Chunk;

use crate::{
    executor::testing::{TestAgent, config_map, config_map_path, directive, pack, spec_of, until},
    work::BatchKind,
};

/// Large enough for a delta, with `value` in the ConfigMap "small".
fn bundle(value: &str) -> PackedBundle {
    let noise: String = (0..=255).map(|it| Digest::of(&[it]).to_string()).collect();
    pack(spec_of(&[
        config_map("large", &noise),
        config_map("small", value),
    ]))
}

fn halves(bytes: &bytes::Bytes, base: &str) -> [Chunk; 2] {
    let middle = bytes.len() / 2;
    let chunk = |data, last| Chunk {
        workspace: "team".into(),
        name: "web".into(),
        data,
        last,
        base: base.into(),
        ..Chunk::default()
    };
    [
        chunk(bytes.slice(..middle), false),
        chunk(bytes.slice(middle..), true),
    ]
}

fn delta(base: &PackedBundle, target: &PackedBundle) -> [Chunk; 2] {
    let delta = Delta::between(base, target).unwrap().unwrap();
    halves(&delta.bytes, &delta.base.to_string())
}

fn whole(bundle: &PackedBundle) -> [Chunk; 2] {
    halves(&bundle.bytes, "")
}

/// An agent that runs `bundle("1")`, and has been told of `bundle("2")`.
async fn awaiting_second() -> TestAgent {
    let agent = TestAgent::start().await;
    agent.send_directive(directive("web", 1, Some(&bundle("1"))), bundle("1"));
    agent.reported("web", 1, "Healthy").await;
    agent.announce([directive("web", 2, Some(&bundle("2")))], BatchKind::Later);
    agent
}

fn receive(agent: &TestAgent, chunks: impl IntoIterator<Item = Chunk>) {
    for chunk in chunks {
        agent.running.executor().receive(chunk);
    }
}

fn wanted(agent: &TestAgent) -> Vec<String> {
    let wanted = agent.reports.take_wanted(usize::MAX).into_iter();
    wanted.map(|it| it.digest).collect()
}

async fn runs_second(agent: &TestAgent) {
    agent.reported("web", 2, "Healthy").await;
    let object = agent.server.get(&config_map_path("small")).unwrap();
    assert_eq!(object["data"]["key"], "2");
    assert!(wanted(agent).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_delta_gives_a_bundle_that_is_saved_and_can_be_the_next_base() {
    let agent = awaiting_second().await;
    receive(&agent, delta(&bundle("1"), &bundle("2")));
    runs_second(&agent).await;

    let agent = TestAgent::resume(agent.stop().await).await.unwrap();
    agent.announce([directive("web", 3, Some(&bundle("3")))], BatchKind::First);
    receive(&agent, delta(&bundle("2"), &bundle("3")));
    agent.reported("web", 3, "Healthy").await;
}

#[tokio::test(start_paused = true)]
async fn a_lacking_base_asks_once_for_the_whole_bundle() {
    let agent = awaiting_second().await;
    let [first, last] = delta(&bundle("never sent"), &bundle("2"));
    receive(&agent, [first]);
    assert_eq!(wanted(&agent), [bundle("2").digest.to_string()]);
    receive(&agent, [last]);
    receive(&agent, whole(&bundle("2")));
    runs_second(&agent).await;
}

#[tokio::test(start_paused = true)]
async fn a_delta_that_gives_other_content_changes_nothing_and_asks_for_the_whole_bundle() {
    let agent = awaiting_second().await;
    receive(&agent, delta(&bundle("1"), &bundle("other")));
    until("it is asked for", || {
        wanted(&agent) == [bundle("2").digest.to_string()]
    })
    .await;
    let object = agent.server.get(&config_map_path("small")).unwrap();
    assert_eq!(object["data"]["key"], "1");
    receive(&agent, whole(&bundle("2")));
    runs_second(&agent).await;
}

#[tokio::test(start_paused = true)]
async fn a_chunk_with_another_base_starts_afresh() {
    let as_delta = delta(&bundle("1"), &bundle("2"));
    let as_whole = whole(&bundle("2"));
    for (begun, instead) in [(&as_delta, &as_whole), (&as_whole, &as_delta)] {
        let agent = awaiting_second().await;
        receive(&agent, [begun[0].clone()]);
        receive(&agent, instead.clone());
        runs_second(&agent).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_session_takes_deltas_again() {
    let agent = awaiting_second().await;
    receive(&agent, delta(&bundle("never sent"), &bundle("2")));
    agent.reports.forget_wanted();
    agent.announce([directive("web", 2, Some(&bundle("2")))], BatchKind::First);
    receive(&agent, delta(&bundle("1"), &bundle("2")));
    runs_second(&agent).await;
}
