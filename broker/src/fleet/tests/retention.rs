//! Moves of a Work between clusters, and of a cluster between Works.

use std::time::Duration;

use towline_common::model::states::{
    AssignmentState::{Failed, Healthy},
    CORDON,
};
use towline_proto::v1::{self, WorkSpec};

use super::world::{World, key, spec};
use crate::fleet::{
    cluster::settings::taint_clusters, rollout::commands::RolloutCommand,
    work::control::control_rollout,
};

fn gated(spec: WorkSpec) -> WorkSpec {
    let gate = v1::Stage {
        name: "all".into(),
        manual_approval: true,
        ..Default::default()
    };
    WorkSpec {
        rollout: Some(v1::Rollout {
            stages: vec![gate],
            ..Default::default()
        }),
        ..spec
    }
}

fn approve(world: &mut World, work: &str) {
    world
        .commit(|tx| {
            control_rollout(
                tx,
                &key(work),
                &RolloutCommand::Promote {
                    stage: String::new(),
                    revision: None,
                    passes: false,
                },
                "",
            )
        })
        .unwrap();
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
    let rendered = |spec| WorkSpec {
        substitute: true,
        ..spec
    };
    let mut world = running(rendered(spec("env=old", &["'${cluster.name}'"])));
    let before = world.directive("old", "web");
    world
        .apply_spec("web", rendered(spec("env=new", &["two"])), true)
        .unwrap();
    world.render();
    world.answer("new", "web", Failed);
    world.restart();
    let now = world.directive("old", "web");
    assert_eq!(
        (now.sequence, &now.digest),
        (before.sequence, &before.digest)
    );
    assert!(
        world.changes.bundles[&before.digest.parse().unwrap()].is_some(),
        "its content is still stored"
    );
    let status = world.assignment("old", "web").status.unwrap();
    assert_eq!(
        [&*status.state, &status.reason],
        ["Deleting", "WaitingForSuccessor"]
    );
    assert!(
        status.message.ends_with("until it is Healthy on new"),
        "{}",
        status.message
    );

    world.connect("new");
    world.answer("new", "web", Healthy);
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn health_at_an_earlier_revision_does_not_release_the_old_copy_before_an_approval() {
    let mut world = running(spec("env=old", &["one"]));
    world
        .apply_spec("web", gated(spec("env=new", &["two"])), true)
        .unwrap();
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
    assert_eq!(
        world.assignment("old", "web").status.unwrap().state,
        "Healthy"
    );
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
        world
            .apply_spec("next", gated(spec("env=next", &[wanted])), false)
            .unwrap();
        world.label("old", "next", true).unwrap();
        assert_eq!(is_told_to_leave(&world, "old", "web"), !waits);
        approve(&mut world, "next");
        assert!(is_told_to_leave(&world, "old", "web"));
        let together =
            world.directive("old", "web").sequence == world.directive("old", "next").sequence;
        assert_eq!(
            together, waits,
            "an agent hands over what comes in one batch"
        );
    }
}

#[test]
fn a_new_owner_that_drops_the_object_ends_the_wait() {
    let mut world = running(spec("env=old", &["one"]));
    world
        .apply_spec("next", gated(spec("env=next", &["one"])), false)
        .unwrap();
    world.label("old", "next", true).unwrap();
    world
        .apply_spec("next", gated(spec("env=next", &["other"])), false)
        .unwrap();
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn an_old_copy_does_not_stand_in_the_way_of_a_work_that_takes_its_objects() {
    let mut world = running(spec("env=old", &["one"]));
    world
        .apply_all(
            [
                ("web", spec("env=new", &["one"])),
                ("next", spec("env=old", &["one"])),
            ],
            true,
        )
        .unwrap();
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn a_dependency_stays_for_as_long_as_its_retained_dependent() {
    let web = |selector| WorkSpec {
        depends_on: vec!["db".into()],
        ..spec(selector, &["one"])
    };
    let mut world = running(web("env=old"));
    world.apply("db", "env", &["db"], "", false).unwrap();
    world.answer("old", "db", Healthy);
    world
        .apply_all(
            [("web", web("env=new")), ("db", spec("env=new", &["db"]))],
            true,
        )
        .unwrap();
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
    let rollout = Some(v1::Rollout {
        on_failure: "Rollback".into(),
        ..Default::default()
    });
    let second = |selector| WorkSpec {
        rollout: rollout.clone(),
        ..spec(selector, &["two"])
    };
    let mut world = running(spec("env=old", &["one"]));
    world.apply_spec("web", second("env=old"), true).unwrap();
    world.apply_spec("web", second("env=new"), true).unwrap();
    world.answer("new", "web", Failed);
    assert_eq!(world.directive("old", "web").revision, 1);
    world.answer("new", "web", Healthy);
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn a_new_owner_s_last_good_revision_takes_the_objects_over() {
    let mut world = running(spec("env=old", &["one"]));
    world
        .apply("next", "env in (new,next)", &["one"], "", false)
        .unwrap();
    world.answer("new", "next", Healthy);
    world
        .apply_spec(
            "next",
            gated(spec("env in (new,next)", &["one", "two"])),
            false,
        )
        .unwrap();
    world.label("old", "next", true).unwrap();
    assert_eq!(world.directive("old", "next").revision, 1);
    assert!(is_told_to_leave(&world, "old", "web"));
}

fn on(clusters: &[&str], object: &str) -> WorkSpec {
    let clusters = clusters.iter().map(|name| name.to_string()).collect();
    WorkSpec {
        placement: Some(v1::Placement {
            clusters,
            ..Default::default()
        }),
        ..spec("", &[object])
    }
}

fn cordon(world: &mut World, cluster: &str) {
    let add = vec![v1::Taint {
        key: CORDON.into(),
        effect: "NoSchedule".into(),
        ..Default::default()
    }];
    let request = v1::TaintClusterRequest {
        add,
        ..Default::default()
    };
    world
        .commit(|tx| taint_clusters(tx, &[key(cluster)], request))
        .unwrap();
}

#[test]
fn the_old_copy_waits_for_a_cluster_that_has_yet_to_join() {
    let mut world = running(on(&["old"], "one"));
    world
        .apply_spec("web", on(&["later"], "one"), true)
        .unwrap();
    world
        .apply_spec("web", on(&["later"], "two"), true)
        .unwrap();
    world.restart();
    let message = world.assignment("old", "web").status.unwrap().message;
    assert!(
        message.ends_with("until it is Healthy on later"),
        "{message}"
    );
    world.join("later");
    assert!(!is_told_to_leave(&world, "old", "web"));
    world.answer("later", "web", Healthy);
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn a_move_to_a_mistyped_or_cordoned_cluster_holds_the_old_copy_until_that_is_taken_out() {
    for target in ["nwe", "new"] {
        let mut world = running(on(&["old", "absent"], "one"));
        cordon(&mut world, "new");
        world
            .apply_spec("web", on(&[target, "absent"], "one"), true)
            .unwrap();
        assert!(!is_told_to_leave(&world, "old", "web"));
        world
            .apply_spec("web", on(&["absent"], "one"), true)
            .unwrap();
        assert!(
            is_told_to_leave(&world, "old", "web"),
            "that name was there before the move"
        );
    }
}

#[test]
fn the_old_copy_waits_for_a_silent_cluster_that_is_the_only_one_for_its_seat() {
    let one_of = |selector| {
        let mut web = spec(selector, &["one"]);
        let placement = web.placement.as_mut().unwrap();
        placement.count = Some(1);
        placement.failover_after = "5m".into();
        web
    };
    let moving = || {
        let mut world = running(one_of("env=old"));
        world.disconnect("new", world.agents["new"].1);
        world.apply_spec("web", one_of("env=new"), true).unwrap();
        world
    };
    let mut world = moving();
    world.label("new", "neither", true).unwrap();
    assert!(is_told_to_leave(&world, "old", "web"));

    let mut world = moving();
    world.connect("new");
    world.tick(Duration::from_secs(60));
    assert!(!is_told_to_leave(&world, "old", "web"));
    world.answer("new", "web", Healthy);
    assert!(is_told_to_leave(&world, "old", "web"));
}

#[test]
fn a_move_off_a_cordoned_cluster_can_be_taken_back() {
    let mut world = running(on(&["old"], "one"));
    cordon(&mut world, "old");
    world.apply_spec("web", on(&["new"], "one"), true).unwrap();
    world.answer("new", "web", Failed);
    world.apply_spec("web", on(&["old"], "one"), true).unwrap();
    assert_eq!(
        world.assignment("old", "web").status.unwrap().state,
        "Healthy"
    );
}

#[test]
fn a_seat_that_falls_empty_does_not_wait_for_a_name_that_was_always_absent() {
    let one_of = |clusters| {
        let mut web = on(clusters, "one");
        web.placement.as_mut().unwrap().count = Some(1);
        web
    };
    let mut world = running(one_of(&["old", "absent"]));
    world.apply_spec("web", one_of(&["absent"]), true).unwrap();
    assert!(is_told_to_leave(&world, "old", "web"));
}
