//! What breaks after it was Healthy, and the events that tell of it.

use towline_common::model::states::{
    AssignmentState::{Failed, Healthy, Progressing},
    WorkState,
};
use towline_proto::v1;

use super::world::World;

const OF_HEALTH: [&str; 5] = [
    "Assignment",
    "WorkHealthy",
    "WorkDegraded",
    "WorkFailed",
    "Drift",
];

fn healthy() -> World {
    let mut world = World::with_clusters(&["a", "b"]);
    world.apply("web", "", &["v1"], "", false).unwrap();
    world.answer("a", "web", Progressing);
    assert_eq!(world.state("web"), WorkState::Progressing);
    world.answer("a", "web", Healthy);
    world.answer("b", "web", Healthy);
    assert_eq!(world.take_events(&OF_HEALTH), ["WorkHealthy"]);
    world
}

#[test]
fn what_was_healthy_and_is_no_longer_is_degraded_and_told_once() {
    let mut world = healthy();
    world.answer_because("a", "web", Progressing, "Crashed");
    world.answer_because("a", "web", Progressing, "CrashLoopBackOff");
    assert_eq!(world.standing("a", "web"), "Degraded CrashLoopBackOff");
    world.disconnect("a", world.agents["a"].1);
    world.connect("a");
    assert_eq!(world.state("web"), WorkState::Degraded);
    assert_eq!(
        world.take_events(&OF_HEALTH),
        ["AssignmentDegraded", "WorkDegraded"]
    );

    world.answer("a", "web", Healthy);
    assert_eq!(
        world.take_events(&OF_HEALTH),
        ["AssignmentHealthyAgain", "WorkHealthyAgain"]
    );
}

#[test]
fn failed_outranks_degraded_and_a_new_revision_starts_afresh() {
    let mut world = healthy();
    world.answer("a", "web", Progressing);
    world.answer("b", "web", Failed);
    assert_eq!(world.state("web"), WorkState::Failed);
    world.answer("b", "web", Progressing);
    assert_eq!(world.work_status("web").clusters.unwrap().degraded, 2);
    world.apply("web", "", &["v2"], "", false).unwrap();
    world.answer("a", "web", Progressing);
    assert_eq!(world.state("web"), WorkState::Progressing);
}

#[test]
fn a_cluster_that_joins_does_not_have_the_work_called_healthy_again() {
    let mut world = healthy();
    world.join("c");
    world.answer("c", "web", Healthy);
    assert_eq!(world.state("web"), WorkState::Healthy);
    assert_eq!(world.take_events(&OF_HEALTH), [""; 0]);
}

#[test]
fn each_repair_that_an_agent_reports_is_one_event() {
    let mut world = healthy();
    for (count, reason) in [(1, ""), (1, "Other"), (7, "")] {
        let status = v1::AssignmentStatus {
            reason: reason.into(),
            last_repair: Some(v1::Repair {
                time: None,
                count,
                message: "ConfigMap v1".into(),
            }),
            ..Default::default()
        };
        world.answer_with("a", "web", Healthy, status);
    }
    let messages: Vec<_> = world.changes.events.iter().map(|it| &it.message).collect();
    assert_eq!(
        messages,
        ["ConfigMap v1", "7 repairs; the last: ConfigMap v1"]
    );
}
