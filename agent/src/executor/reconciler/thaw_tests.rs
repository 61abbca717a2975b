//! What becomes of a hotfix when the freeze that stopped repair is lifted.

use towline_common::model::bundle::PackedBundle;
use towline_proto::v1::{Chunk, WorkSpec};

use super::hold_tests::{after, freeze, rest, see_repaired, thaw, value};
use crate::{
    executor::testing::{TestAgent, config_map, config_map_path, directive, pack, spec_of, until},
    freezes::tests::order,
    work::BatchKind,
};

async fn hotfixed() -> TestAgent {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "bad")]).await;
    agent.apply("other", 1, &[config_map("b", "1")]).await;
    freeze(&agent, order("team", "", true));
    agent.edit_by_hand("a", "hotfix");
    agent.edit_by_hand("b", "hotfix");
    agent
}

fn fix() -> WorkSpec {
    spec_of(&[config_map("a", "good")])
}

/// Returns the bundle, which has yet to be sent.
async fn thaw_with(agent: &TestAgent, spec: WorkSpec, kind: BatchKind) -> PackedBundle {
    let executor = agent.running.executor();
    executor.obey_with_batch(Vec::new());
    see_hotfix_stay(agent).await;
    let packed = pack(spec);
    executor.announce(vec![directive("web", 2, Some(&packed))], kind);
    see_hotfix_stay(agent).await;
    packed
}

async fn see_hotfix_stay(agent: &TestAgent) {
    rest().await;
    assert_eq!(value(agent, "a"), "hotfix");
}

#[tokio::test(start_paused = true)]
async fn a_hotfix_stays_until_the_change_that_comes_with_the_thaw_replaces_it() {
    let agent = hotfixed().await;
    let spec = after("db", config_map("a", "good"));
    let packed = thaw_with(&agent, spec, BatchKind::Later).await;
    assert_eq!(value(&agent, "b"), "1");
    agent.send_bundle("web", packed);
    agent.reported("web", 2, "WaitingForDependency").await;
    see_hotfix_stay(&agent).await;
    agent.apply("db", 3, &[config_map("db", "1")]).await;
    agent.reported("web", 2, "Healthy").await;

    // The stop is over, so the next change does not bring it back.
    let next = directive("web", 4, Some(&pack(fix())));
    agent
        .running
        .executor()
        .announce(vec![next], BatchKind::Later);
    see_repaired(&agent, "a", "good").await;
    let agent = TestAgent::resume(agent.stop().await).await.unwrap();
    see_repaired(&agent, "a", "good").await;
}

#[tokio::test(start_paused = true)]
async fn a_hotfix_outlasts_a_restart_between_the_thaw_and_its_change() {
    let agent = hotfixed().await;
    thaw_with(&agent, fix(), BatchKind::Later).await;
    let agent = TestAgent::resume(agent.stop().await).await.unwrap();
    see_repaired(&agent, "b", "1").await;
    assert_eq!(agent.running.executor().obeyed(), []);
    let packed = thaw_with(&agent, fix(), BatchKind::First).await;
    agent.send_bundle("web", packed);
    agent.reported("web", 2, "Healthy").await;
}

#[tokio::test(start_paused = true)]
async fn repair_goes_on_when_the_change_that_came_with_the_thaw_is_withdrawn() {
    for is_new_session in [false, true] {
        let agent = hotfixed().await;
        thaw_with(&agent, fix(), BatchKind::Later).await;
        let executor = agent.running.executor();
        if is_new_session {
            executor.announce(Vec::new(), BatchKind::First);
        } else {
            executor.receive(Chunk {
                workspace: "team".into(),
                name: "web".into(),
                cancelled: true,
                ..Chunk::default()
            });
        }
        until("the repair", || value(&agent, "a") == "bad").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_counts_before_its_batch_and_a_later_list_replaces_one_that_waits() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    freeze(&agent, order("team", "other", false));
    let executor = agent.running.executor();
    executor.obey_with_batch(vec![order("team", "web", true)]);
    agent.server.delete(&config_map_path("a"));
    agent.reported("web", 1, "Missing").await;

    thaw(&agent);
    executor.announce(Vec::new(), BatchKind::First);
    agent.reported("web", 1, "Healthy").await;
}
