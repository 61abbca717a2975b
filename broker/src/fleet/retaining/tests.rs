//! Moves of a Work between clusters, and of a cluster between Works.

use towline_common::states::AssignmentState::{Failed, Healthy};
use towline_proto::v1::{self, WorkSpec};

use crate::fleet::{
    rollout::steering::{Steer, steer},
    world::{World, key, spec},
};

fn gated(spec: WorkSpec) -> WorkSpec {
    let gate = v1::Stage { name: "all".into(), manual_approval: true, ..Default::default() };
    WorkSpec { rollout: Some(v1::Rollout { stages: vec![gate], ..Default::default() }), ..spec }
}

fn approve(world: &mut World, work: &str) {
    world.change(|tx| steer(tx, &key(work), &Steer::Promote { stage: String::new(), revision: None }, "")).unwrap();
}

fn is_told_to_leave(world: &World, cluster: &str, work: &str) -> bool {
    world.directive(cluster, work).tombstone.is_some()
}

/// `web` runs on the cluster `old`, and not on `new`.
fn running(web: WorkSpec) -> World {
    let mut world = World::with_clusters(&["old", "new"]);
    world.label("old", "old", false).unwrap();
    world.label("new", "new", false).unwrap();
    world.apply_spec("web", web, false).unwrap();
    world.render();
    world.answer("old", "web", Healthy);
    world
}

#[test]
fn the_old_copy_stays_as_it_is_until_the_new_one_is_healthy() {
    let rendered = |spec| WorkSpec { substitute: true, ..spec };
    let mut world = running(rendered(spec("env=old", &["'${cluster.name}'"])));
    let before = world.directive("old", "web");
    world.apply_spec("web", rendered(spec("env=new", &["two"])), true).unwrap();
    world.render();
    world.answer("new", "web", Failed);
    world.restart();
    let now = world.directive("old", "web");
    assert_eq!((now.sequence, &now.digest), (before.sequence, &before.digest));
    assert!(world.changes.bundles[&before.digest.parse().unwrap()].is_some(), "its content is still stored");
    let status = world.assignment("old", "web").status.unwrap();
    assert_eq!([&*status.state, &status.reason], ["Deleting", "WaitingForSuccessor"]);
    assert!(status.message.ends_with("until it is Healthy on new"), "{}", status.message);

    world.connect("new");
    world.answer("new", "web", Healthy);
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn health_at_an_earlier_revision_does_not_release_the_old_copy_before_an_approval() {
    let mut world = running(spec("env=old", &["one"]));
    world.apply_spec("web", gated(spec("env=new", &["two"])), true).unwrap();
    world.answer("new", "web", Healthy);
    assert!(!is_told_to_leave(&world, "old", "web"));
    approve(&mut world, "web");
    world.answer("new", "web", Healthy);
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn a_move_can_be_taken_back_given_up_or_ended_by_a_deletion() {
    let moving = || {
        let mut world = running(spec("env=old", &["one"]));
        world.apply("web", "env=new", &["one"], "", true).unwrap();
        world
    };
    let mut world = moving();
    world.apply("web", "env=old", &["one"], "", true).unwrap();
    assert_eq!(world.assignment("old", "web").status.unwrap().state, "Healthy");
    assert!(is_told_to_leave(&world, "new", "web"));

    let mut world = moving();
    world.label("new", "neither", true).unwrap();
    assert!(is_told_to_leave(&world, "old", "web"));

    let mut world = moving();
    world.delete("web");
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn a_cluster_that_only_leaves_is_told_at_once() {
    let mut world = running(spec("env", &["one"]));
    world.apply("web", "env=new", &["one"], "", true).unwrap();
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn a_cluster_keeps_a_work_until_the_one_that_wants_its_objects_comes() {
    for (wanted, waits) in [("one", true), ("other", false)] {
        let mut world = running(spec("env=old", &["one"]));
        world.apply_spec("next", gated(spec("env=next", &[wanted])), false).unwrap();
        world.label("old", "next", true).unwrap();
        assert_eq!(is_told_to_leave(&world, "old", "web"), !waits);
        approve(&mut world, "next");
        assert!(is_told_to_leave(&world, "old", "web"));
        let together = world.directive("old", "web").sequence == world.directive("old", "next").sequence;
        assert_eq!(together, waits, "an agent hands over what comes in one batch");
    }
}

#[test]
fn an_heir_that_drops_the_object_ends_the_wait() {
    let mut world = running(spec("env=old", &["one"]));
    world.apply_spec("next", gated(spec("env=next", &["one"])), false).unwrap();
    world.label("old", "next", true).unwrap();
    world.apply_spec("next", gated(spec("env=next", &["other"])), false).unwrap();
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn an_old_copy_does_not_stand_in_the_way_of_a_work_that_takes_its_objects() {
    let mut world = running(spec("env=old", &["one"]));
    world.apply_all([("web", spec("env=new", &["one"])), ("next", spec("env=old", &["one"]))], true).unwrap();
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn a_dependency_stays_for_as_long_as_its_retained_dependent() {
    let web = |selector| WorkSpec { depends_on: vec!["db".into()], ..spec(selector, &["one"]) };
    let mut world = running(web("env=old"));
    world.apply("db", "env", &["db"], "", false).unwrap();
    world.answer("old", "db", Healthy);
    world.apply_all([("web", web("env=new")), ("db", spec("env=new", &["db"]))], true).unwrap();
    assert!(!is_told_to_leave(&world, "old", "db"));
    world.answer("new", "web", Healthy);
    assert!(is_told_to_leave(&world, "old", "db"));
    assert_eq!(world.directive("old", "web").dependencies[0].name, "db");
}

#[test]
fn a_move_that_is_sent_elsewhere_goes_on() {
    let mut world = running(spec("env=old", &["one"]));
    world.join("third");
    world.label("third", "third", false).unwrap();
    world.apply("web", "env=new", &["one"], "", true).unwrap();
    world.apply("web", "env=third", &["one"], "", true).unwrap();
    assert!(!is_told_to_leave(&world, "old", "web"));
    world.answer("third", "web", Healthy);
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn a_rollback_reaches_an_old_copy_and_does_not_keep_it_for_ever() {
    let rollout = Some(v1::Rollout { on_failure: "Rollback".into(), ..Default::default() });
    let second = |selector| WorkSpec { rollout: rollout.clone(), ..spec(selector, &["two"]) };
    let mut world = running(spec("env=old", &["one"]));
    world.apply_spec("web", second("env=old"), true).unwrap();
    world.apply_spec("web", second("env=new"), true).unwrap();
    world.answer("new", "web", Failed);
    assert_eq!(world.directive("old", "web").revision, 1);
    world.answer("new", "web", Healthy);
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn an_heir_s_last_good_revision_takes_the_objects_over() {
    let mut world = running(spec("env=old", &["one"]));
    world.apply("next", "env in (new,next)", &["one"], "", false).unwrap();
    world.answer("new", "next", Healthy);
    world.apply_spec("next", gated(spec("env in (new,next)", &["one", "two"])), false).unwrap();
    world.label("old", "next", true).unwrap();
    assert_eq!(world.directive("old", "next").revision, 1);
    assert!(is_told_to_leave(&world, "old", "web"));
}
