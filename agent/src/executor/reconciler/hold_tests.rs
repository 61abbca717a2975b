//! Freezes and windows in the run loop, against a fake API server.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use towline_proto::v1::{Dependency, Directive, FreezeOrder, WorkSpec};

use super::status_tests::statuses;
use crate::{
    executor::testing::{
        SAVES, TestAgent, api_server::FakeApiServer, config_map, config_map_path, directive, pack,
        spec_of, until,
    },
    freezes::tests::{ending_in, order},
    work::BatchKind,
};

const WRITES: &str = "PATCH /api/v1/namespaces/shop/";

pub(super) fn freeze(agent: &TestAgent, order: FreezeOrder) {
    agent.running.executor().obey(vec![order]);
}

pub(super) fn thaw(agent: &TestAgent) {
    agent.running.executor().obey(Vec::new());
}

pub(super) fn value(agent: &TestAgent, name: &str) -> Value {
    let object = agent.server.get(&config_map_path(name));
    object.unwrap_or_default()["data"]["key"].clone()
}

/// Paused time moves only when no task can run, so the agent has then done all that it would.
pub(super) async fn rest() {
    sleep(Duration::from_secs(20)).await;
}

pub(super) async fn see_repaired(agent: &TestAgent, name: &str, wanted: &str) {
    agent.server.delete(&config_map_path(name));
    until("the repair", || value(agent, name) == wanted).await;
}

fn send_with(
    agent: &TestAgent,
    (work, revision): (&str, u32),
    spec: WorkSpec,
    edit: impl FnOnce(&mut Directive),
) {
    let packed = pack(spec);
    let mut directive = directive(work, revision, Some(&packed));
    edit(&mut directive);
    agent.send_directive(directive, packed);
}

fn within(seconds: u64) -> impl FnOnce(&mut Directive) {
    move |directive| directive.start_within = Duration::from_secs(seconds).try_into().ok()
}

pub(super) fn after(dependency: &str, manifest: Value) -> WorkSpec {
    WorkSpec {
        depends_on: vec![dependency.into()],
        ..spec_of(&[manifest])
    }
}

#[tokio::test(start_paused = true)]
async fn a_freeze_keeps_a_change_back_and_the_earlier_content_repaired() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    freeze(&agent, order("team", "web", false));
    agent.send("web", 2, &[config_map("a", "2")]);
    let status = agent.reported("web", 2, "Held").await.status.unwrap();
    assert_eq!((&*status.state, status.revision), ("Pending", 1));
    assert_eq!(
        status.message,
        "a freeze by ana (payments are down) keeps revision 2 from starting"
    );
    see_repaired(&agent, "a", "1").await;
    agent.apply("other", 3, &[config_map("b", "1")]).await;

    agent.send_tombstone("web", 4);
    assert!(!agent.reported("web", 4, "Held").await.removed);
    see_repaired(&agent, "a", "1").await;
    thaw(&agent);
    assert!(agent.reported("web", 4, "Healthy").await.removed);
    assert_eq!(value(&agent, "a"), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_freeze_keeps_back_the_removal_of_a_work_that_the_agent_has_forgotten() {
    let agent = TestAgent::start().await;
    freeze(&agent, order("team", "", false));
    agent.send_tombstone("web", 2);
    assert!(!agent.reported("web", 2, "Held").await.removed);
    thaw(&agent);
    assert!(agent.reported("web", 2, "Healthy").await.removed);
}

#[tokio::test(start_paused = true)]
async fn content_that_repeats_passes_a_freeze_unless_that_stops_repair() {
    let agent = TestAgent::start().await;
    freeze(&agent, order("team", "", true));
    let spec = spec_of(&[config_map("a", "1")]);
    send_with(&agent, ("web", 1), spec, |it| it.repeats = true);
    agent.reported("web", 1, "Held").await;
    freeze(&agent, order("team", "", false));
    agent.reported("web", 1, "Healthy").await;
}

#[tokio::test(start_paused = true)]
async fn a_change_that_has_begun_goes_on_unless_the_freeze_stops_repair() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("old", "1")]).await;
    agent.server.fail(&format!("{WRITES}configmaps/b"));
    agent.send("web", 2, &[config_map("a", "2"), config_map("b", "2")]);
    agent.reported("web", 2, "ApiUnavailable").await;

    freeze(&agent, order("team", "", true));
    agent.server.recover();
    let status = agent.reported("web", 2, "Held").await.status.unwrap();
    assert_eq!((&*status.state, status.revision), ("Pending", 2));
    rest().await;
    assert_eq!(value(&agent, "b"), Value::Null);

    freeze(&agent, order("team", "", false));
    agent.reported("web", 2, "Healthy").await;
    assert_eq!(value(&agent, "old"), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_could_not_write_in_its_window_is_taken_back_also_after_a_restart() {
    for restarts in [false, true] {
        let mut agent = TestAgent::start().await;
        agent.apply("web", 1, &[config_map("a", "1")]).await;
        agent.server.fail(WRITES);
        let spec = || spec_of(&[config_map("b", "2")]);
        send_with(&agent, ("web", 2), spec(), within(30));
        agent.reported("web", 2, "ApiUnavailable").await;
        if restarts {
            agent = TestAgent::resume(agent.stop().await).await.unwrap();
            let executor = agent.running.executor();
            executor.announce(Vec::new(), BatchKind::First);
        }
        let status = agent.reported("web", 2, "Held").await.status.unwrap();
        assert_eq!(status.revision, 1);
        agent.server.recover();
        see_repaired(&agent, "a", "1").await;
        rest().await;
        assert_eq!(value(&agent, "b"), Value::Null);

        send_with(&agent, ("web", 3), spec(), within(30));
        agent.reported("web", 3, "Healthy").await;
        assert_eq!(value(&agent, "a"), Value::Null);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_whose_beginning_a_crash_has_lost_goes_on() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    agent.server.fail(WRITES);
    agent.send("web", 2, &[config_map("a", "2"), config_map("b", "2")]);
    rest().await;
    agent.server.recover();
    agent.server.fail(SAVES);
    agent.server.fail(&format!("{WRITES}configmaps/b"));
    until("the first write", || value(&agent, "a") == "2").await;
    let server = agent.stop().await;
    server.recover();

    let agent = TestAgent::resume(server).await.unwrap();
    freeze(&agent, order("team", "", false));
    agent.reported("web", 2, "Healthy").await;
}

#[tokio::test(start_paused = true)]
async fn a_change_that_failed_before_it_wrote_does_not_start_under_a_hold() {
    for is_frozen in [true, false] {
        let agent = TestAgent::start().await;
        agent.apply("first", 1, &[config_map("a", "1")]).await;
        let spec = || spec_of(&[config_map("a", "2")]);
        let window = if is_frozen { 3600 } else { 10 };
        send_with(&agent, ("second", 2), spec(), within(window));
        agent.reported("second", 2, "Conflict").await;
        if is_frozen {
            freeze(&agent, order("team", "second", false));
        }
        let status = agent.reported("second", 2, "Held").await.status.unwrap();
        assert_eq!(status.state, "Pending");
        agent.send_tombstone("first", 3);
        agent.reported("first", 3, "Healthy").await;
        rest().await;
        assert_ne!(value(&agent, "a"), "2");

        thaw(&agent);
        send_with(&agent, ("second", 4), spec(), within(30));
        agent.reported("second", 4, "Healthy").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_has_begun_is_not_taken_back_after_a_crash() {
    for next in [None, Some(config_map("new", "2"))] {
        let agent = TestAgent::start().await;
        agent
            .apply("web", 1, &[config_map("a", "1"), config_map("b", "1")])
            .await;
        let deletes = format!("DELETE {}", config_map_path(""));
        agent.server.delay(&deletes, Duration::from_millis(10));
        agent.server.fail(&format!("{deletes}b"));
        // So that the change is saved before it has begun.
        agent
            .server
            .delay(&format!("{WRITES}configmaps/new"), Duration::from_secs(5));
        match next {
            Some(manifest) => agent.send("web", 2, &[manifest]),
            None => agent.send_tombstone("web", 2),
        }
        until("the first removal", || {
            !agent.server.times_of(&deletes).is_empty()
        })
        .await;
        agent.server.fail(SAVES);
        until("its end", || value(&agent, "a") == Value::Null).await;
        let server = agent.stop().await;
        server.recover();

        let agent = TestAgent::resume(server).await.unwrap();
        freeze(&agent, order("team", "", false));
        agent
            .running
            .executor()
            .announce(Vec::new(), BatchKind::First);
        agent.reported("web", 2, "Healthy").await;
        assert_eq!(
            [value(&agent, "a"), value(&agent, "b")],
            [Value::Null, Value::Null]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_change_is_reported_without_the_status_controller() {
    let server = FakeApiServer::default();
    let agent = TestAgent::resume_with(server, |it| it.reports_status = false)
        .await
        .unwrap();
    let spec = || spec_of(&[config_map("a", "1")]);
    send_with(&agent, ("web", 1), spec(), within(0));
    agent.reported("web", 1, "Held").await;
    send_with(&agent, ("web", 2), spec(), within(30));
    rest().await;
    assert_eq!(value(&agent, "a"), "1");
    agent.reports.send_all_again();
    assert_eq!(agent.reports.take().works, []);
}

/// It is Healthy only while its phase is Bound.
fn claim() -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}})
}

async fn set_phase(agent: &TestAgent, phase: &str) {
    let path = "/api/v1/namespaces/shop/persistentvolumeclaims/data";
    until("the claim", || agent.server.get(path).is_some()).await;
    agent
        .server
        .edit(path, |it| it["status"] = json!({"phase": phase}));
}

#[tokio::test(start_paused = true)]
async fn a_hotfix_does_not_make_a_revision_healthy_that_never_was() {
    let agent = TestAgent::start().await;
    agent.send("web", 1, &[config_map("a", "1"), claim()]);
    rest().await;
    freeze(&agent, order("team", "", true));
    agent.edit_by_hand("a", "hotfix");
    set_phase(&agent, "Bound").await;
    rest().await;
    let status = agent.reported("web", 1, "Held").await.status.unwrap();
    assert_eq!(status.state, "Pending");
    assert_eq!(value(&agent, "a"), "hotfix");

    thaw(&agent);
    agent.reported("web", 1, "Healthy").await;
    assert_eq!(value(&agent, "a"), "1");
}

#[tokio::test(start_paused = true)]
async fn a_held_work_tells_when_what_it_runs_breaks_and_recovers() {
    let agent = TestAgent::start().await;
    agent.send("web", 1, &[claim()]);
    set_phase(&agent, "Bound").await;
    agent.reported("web", 1, "Healthy").await;
    freeze(&agent, order("team", "", false));
    agent.send("web", 2, &[claim(), config_map("a", "2")]);
    agent.reported("web", 2, "Pending").await;

    set_phase(&agent, "Lost").await;
    let status = agent
        .reported("web", 2, "Progressing")
        .await
        .status
        .unwrap();
    assert_eq!(status.reason, "Held");
    let object = &status.objects[0];
    for part in [
        "a freeze by ana",
        "revision 1",
        &object.reason,
        &object.message,
    ] {
        assert!(status.message.contains(part), "{status:?}");
    }
    set_phase(&agent, "Bound").await;
    let status = agent.reported("web", 2, "Pending").await.status.unwrap();
    assert_eq!(status.reason, "Held");
}

#[tokio::test(start_paused = true)]
async fn a_quick_repair_or_a_restart_does_not_make_a_held_work_look_broken() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    freeze(&agent, order("team", "", false));
    agent.send("web", 2, &[config_map("a", "2")]);
    let server = agent.stop().await;
    server.delay("GET /api/v1/configmaps", Duration::from_secs(8));
    server.delay(WRITES, Duration::from_secs(2));
    let agent = TestAgent::resume(server).await.unwrap();
    let mut seen = statuses(&agent, 20).await;
    agent.server.delete(&config_map_path("a"));
    seen.extend(statuses(&agent, 20).await);
    assert_eq!(value(&agent, "a"), "1");
    assert!(!seen.is_empty());
    for status in seen {
        assert_eq!((&*status.state, &*status.reason), ("Pending", "Held"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_closed_window_does_not_take_back_a_change_that_has_begun() {
    let agent = TestAgent::start().await;
    agent.server.fail(&format!("{WRITES}configmaps/b"));
    let spec = || spec_of(&[config_map("a", "1"), config_map("b", "1")]);
    send_with(&agent, ("web", 1), spec(), within(5));
    rest().await;
    send_with(&agent, ("web", 2), spec(), within(0));
    agent.server.recover();
    agent.reported("web", 2, "Healthy").await;
    let writes = agent.server.times_of(&format!("{WRITES}configmaps/a"));
    assert_eq!(writes.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_freeze_that_stops_repair_outlasts_a_restart_and_ends_by_itself() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    freeze(&agent, ending_in(50, order("team", "", true)));
    let server = agent.stop().await;
    server.delete(&config_map_path("a"));

    let agent = TestAgent::resume(server).await.unwrap();
    let status = agent.reported("web", 1, "Missing").await.status.unwrap();
    assert_eq!(status.state, "Progressing");
    assert_eq!(agent.running.executor().obeyed().len(), 1);
    rest().await;
    assert_eq!(value(&agent, "a"), Value::Null);

    agent.reported("web", 1, "Healthy").await;
    assert!(agent.running.executor().obeyed().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_held_work_meets_a_dependency_with_what_it_runs() {
    let agent = TestAgent::start().await;
    agent.apply("db", 1, &[config_map("db", "1")]).await;
    freeze(&agent, order("team", "db", false));
    agent.send("db", 2, &[config_map("db", "2")]);
    agent.reported("db", 2, "Held").await;
    for (work, revision) in [("early", 1), ("late", 2)] {
        let spec = after("db", config_map(work, "1"));
        send_with(&agent, (work, 3), spec, |directive| {
            directive.dependencies = vec![Dependency {
                name: "db".into(),
                revision,
                ..Dependency::default()
            }];
        });
    }
    agent.reported("early", 3, "Healthy").await;
    agent.reported("late", 3, "WaitingForDependency").await;
    thaw(&agent);
    agent.reported("late", 3, "Healthy").await;
}

#[tokio::test(start_paused = true)]
async fn a_held_work_hands_its_objects_over_only_once_it_is_free() {
    let agent = TestAgent::start().await;
    agent.apply("first", 1, &[config_map("a", "1")]).await;
    freeze(&agent, ending_in(40, order("team", "first", false)));
    agent.send_tombstone("first", 2);
    agent.send("second", 3, &[config_map("a", "2")]);
    agent.reported("second", 3, "WaitingForOwner").await;
    rest().await;
    assert_eq!(value(&agent, "a"), "1");

    agent.reported("second", 3, "Healthy").await;
    assert!(agent.reported("first", 2, "Healthy").await.removed);
    assert!(agent.server.times_of("DELETE").is_empty());
}
