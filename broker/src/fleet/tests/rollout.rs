//! Rollbacks, undo, and the time that counts, on a clock that the tests set.

use std::time::Duration;

use towline_common::model::{
    clock::Time,
    selector,
    states::{
        AssignmentState::{Diverged, Failed, Healthy, Pending, Progressing},
        WorkState,
    },
};
use towline_proto::v1::{self, Policy, WorkSpec};

use super::world::{World, key, spec};
use crate::{
    api::{
        error::ApiError,
        views::works::{revision_views, work_view},
    },
    fleet::{
        recovery::resolve::resolve_for_broker, rollout::commands::RolloutCommand,
        work::control::control_rollout,
    },
};

const MINUTE: Duration = Duration::from_secs(60);

/// Those whose names start with "canary" are in the first stage.
fn fleet(names: &[&str]) -> World {
    let mut world = World::with_clusters(names);
    for name in names.iter().filter(|name| name.starts_with("canary")) {
        world.label(name, "canary", false).unwrap();
    }
    plain(&mut world, "v1");
    for name in names {
        world.answer(name, "web", Healthy);
    }
    world
}

fn plain(world: &mut World, version: &str) {
    world.apply("web", "", &[version], "", false).unwrap();
}

fn staged(version: &str, soak: &str, on_failure: &str) -> WorkSpec {
    let selector = selector::parse("env=canary").ok();
    let canary = v1::Stage {
        name: "canary".into(),
        selector,
        soak: soak.into(),
        ..Default::default()
    };
    let rollout = v1::Rollout {
        stages: vec![canary],
        on_failure: on_failure.into(),
        ..Default::default()
    };
    WorkSpec {
        rollout: Some(rollout),
        ..spec("", &[version])
    }
}

fn ship(world: &mut World, version: &str, soak: &str, on_failure: &str) {
    world
        .apply_spec("web", staged(version, soak, on_failure), false)
        .unwrap();
}

fn rollout(world: &World) -> v1::RolloutStatus {
    work_view(&world.fleet, &key("web"), &world.fleet.works[&key("web")])
        .status
        .unwrap()
        .rollout
        .unwrap()
}

fn outcomes(world: &World) -> Vec<String> {
    revision_views(&world.fleet.works[&key("web")])
        .into_iter()
        .map(|revision| revision.outcome)
        .collect()
}

fn revision(world: &World, cluster: &str) -> u32 {
    world.directive(cluster, "web").revision
}

fn silence(world: &mut World, cluster: &str) {
    world.disconnect(cluster, world.agents[cluster].1);
}

fn promote(world: &mut World, revision: Option<u32>) -> Result<(), ApiError> {
    world.commit(|tx| {
        control_rollout(
            tx,
            &key("web"),
            &RolloutCommand::Promote {
                stage: String::new(),
                revision,
                passes: false,
            },
            "",
        )
    })
}

#[test]
fn a_rollback_returns_each_cluster_to_what_it_ran_and_touches_no_other() {
    let mut world = fleet(&["canary", "shop"]);
    plain(&mut world, "v2");
    world.answer("canary", "web", Progressing);
    let bystander = world.directive("shop", "web").sequence;
    ship(&mut world, "v3", "", "Rollback");
    world.answer("canary", "web", Failed);

    let back = world.directive("canary", "web");
    assert_eq!(
        (back.revision, back.rollback),
        (2, Some(v1::Rollback { to_revision: 2 }))
    );
    world.label("shop", "elsewhere", false).unwrap();
    world.restart();
    world.connect("canary");
    world.label("canary", "elsewhere", false).unwrap();
    let untouched = world.directive("shop", "web");
    assert_eq!(
        (untouched.revision, untouched.sequence, untouched.rollback),
        (2, bystander, None)
    );
    assert_eq!(world.directive("canary", "web"), back);

    ship(&mut world, "v4", "", "Rollback");
    world.label("canary", "canary", false).unwrap();
    assert_eq!(
        (
            revision(&world, "canary"),
            world.directive("canary", "web").rollback
        ),
        (4, None)
    );
}

#[test]
fn a_tombstone_has_the_terms_of_the_revision_that_runs_and_those_last_stated() {
    let mut world = fleet(&["canary"]);
    world.apply("web", "", &["v2"], "Keep", false).unwrap();
    ship(&mut world, "v3", "", "Rollback");
    world.answer("canary", "web", Failed);
    world.delete("web");
    let tombstone = world.directive("canary", "web").tombstone.unwrap();
    assert_eq!(
        (
            &*tombstone.policy.unwrap().deletion,
            tombstone.latest_policy
        ),
        ("Keep", Some(Policy::default()))
    );
}

#[test]
fn undo_goes_to_content_that_was_healthy_whatever_befell_it_later() {
    let mut world = fleet(&["canary"]);
    plain(&mut world, "v2");
    world.answer("canary", "web", Healthy);
    world.answer("canary", "web", Failed);
    world.join("late");
    plain(&mut world, "v3");
    assert_eq!(outcomes(&world), ["Completed", "Completed", "Progressing"]);
    assert_eq!(world.undo("web", false), Some(2));
    assert_eq!(
        world.directive("canary", "web").rollback,
        Some(v1::Rollback { to_revision: 2 })
    );
    world.join("later");
    assert_eq!(
        world.directive("later", "web").rollback,
        None,
        "it has nothing to take back"
    );
}

#[test]
fn a_silence_does_not_complete_a_revision_that_has_failed() {
    let mut world = fleet(&["a", "b"]);
    plain(&mut world, "v2");
    world.answer("a", "web", Failed);
    world.answer("b", "web", Healthy);
    silence(&mut world, "a");
    assert_eq!(outcomes(&world), ["Completed", "Progressing"]);
}

#[test]
fn undo_never_goes_to_content_that_halted() {
    let mut world = fleet(&["canary"]);
    ship(&mut world, "v2", "", "Halt");
    world.answer("canary", "web", Failed);
    assert_eq!(world.undo("web", false), Some(1));
    world.answer("canary", "web", Healthy);
    assert_eq!(world.undo("web", false), None);

    // The content of revisions 1 and 3 completed twice, and then halts.
    ship(&mut world, "v4", "", "Halt");
    world.answer("canary", "web", Healthy);
    ship(&mut world, "v1", "", "Halt");
    world.answer("canary", "web", Failed);
    assert_eq!(world.undo("web", false), Some(4));
    world.answer("canary", "web", Healthy);
    assert_eq!(world.undo("web", false), None);
}

#[test]
fn an_undo_that_fails_does_not_roll_back_to_the_halt() {
    let mut world = fleet(&["canary"]);
    ship(&mut world, "v2", "", "Halt");
    world.answer("canary", "web", Failed);
    ship(&mut world, "v2", "", "Rollback");
    world.undo("web", false).unwrap();
    world.answer("canary", "web", Failed);
    assert_eq!(
        (&*rollout(&world).state, revision(&world, "canary")),
        ("Halted", 3)
    );
}

#[test]
fn an_urgent_undo_skips_the_soak_and_ends_a_pause_for_itself_alone() {
    let mut world = fleet(&["canary", "shop"]);
    ship(&mut world, "v2", "1h", "Halt");
    world
        .commit(|tx| control_rollout(tx, &key("web"), &RolloutCommand::Pause, ""))
        .unwrap();
    world.undo("web", true).unwrap();
    world.answer("canary", "web", Healthy);
    assert_eq!(revision(&world, "shop"), 3);
    ship(&mut world, "v4", "1h", "Halt");
    world.answer("canary", "web", Healthy);
    assert_eq!(rollout(&world).state, "Soaking");
}

#[test]
fn a_promotion_that_names_another_revision_is_refused() {
    let mut world = fleet(&["canary", "shop"]);
    ship(&mut world, "v2", "1h", "Halt");
    ship(&mut world, "v3", "1h", "Halt");
    world.answer("canary", "web", Healthy);
    assert!(
        promote(&mut world, Some(2))
            .unwrap_err()
            .to_string()
            .contains("is at revision 3, not 2")
    );
    promote(&mut world, Some(3)).unwrap();
    assert_eq!(revision(&world, "shop"), 3);
}

#[test]
fn a_stage_passes_only_on_a_report_from_after_its_soak() {
    for (answer, state) in [(Healthy, "Completed"), (Failed, "RolledBack")] {
        let mut world = fleet(&["canary"]);
        ship(&mut world, "v2", "5m", "Rollback");
        world.answer("canary", "web", Healthy);
        assert_eq!(
            world.state("web"),
            WorkState::Progressing,
            "it may yet be rolled back"
        );
        world.tick(60 * MINUTE);
        assert_eq!(rollout(&world).state, "Soaking");
        world.answer("canary", "web", answer);
        assert_eq!(rollout(&world).state, state);
    }
}

#[test]
fn neither_an_outage_nor_a_step_of_the_clock_counts() {
    let lose_time: [fn(&mut World); 3] = [
        |world| world.outage(60 * MINUTE),
        |world| world.now = world.now + 60 * MINUTE,
        |world| world.now = Time::default(),
    ];
    for lose in lose_time {
        let mut world = fleet(&["canary", "shop"]);
        world.tick(600 * MINUTE);
        ship(&mut world, "v2", "5m", "Rollback");
        world.tick(8 * MINUTE);
        lose(&mut world);
        world.tick(MINUTE);
        world.answer("canary", "web", Healthy);
        assert_eq!(
            rollout(&world).state,
            "Soaking",
            "the deadline had a minute left"
        );

        world.tick(3 * MINUTE);
        lose(&mut world);
        world.tick(MINUTE);
        world.answer("canary", "web", Healthy);
        assert_eq!(revision(&world, "shop"), 1, "the soak has a minute left");
        world.tick(MINUTE);
        world.answer("canary", "web", Healthy);
        assert_eq!(revision(&world, "shop"), 2);
    }
}

#[test]
fn no_deadline_runs_while_the_broker_hears_nobody() {
    let mut world = fleet(&["canary", "shop"]);
    ship(&mut world, "v2", "", "Rollback");
    world.answer("canary", "web", Progressing);
    silence(&mut world, "canary");
    silence(&mut world, "shop");
    world.tick(60 * MINUTE);
    assert_eq!(rollout(&world).state, "Progressing");
    world.connect("shop");
    world.tick(10 * MINUTE);
    assert_eq!(
        rollout(&world).state,
        "RolledBack",
        "only the cluster that took the revision is still silent"
    );
}

#[test]
fn a_stage_that_has_lost_most_of_its_clusters_waits_for_them_or_for_a_promotion() {
    let ways_on: [fn(&mut World); 2] = [
        |world| promote(world, None).unwrap(),
        |world| {
            world.connect("canary2");
            world.answer("canary2", "web", Healthy);
        },
    ];
    for go_on in ways_on {
        let mut world = fleet(&["canary1", "canary2", "canary3", "shop"]);
        ship(&mut world, "v2", "5m", "Rollback");
        for name in ["canary1", "canary2", "canary3"] {
            world.answer(name, "web", Healthy);
        }
        silence(&mut world, "canary2");
        silence(&mut world, "canary3");
        world.tick(60 * MINUTE);
        world.answer("canary1", "web", Healthy);
        assert!(
            rollout(&world).message.contains("2 clusters fell silent"),
            "{}",
            rollout(&world).message
        );
        assert_eq!(revision(&world, "shop"), 1);
        go_on(&mut world);
        world.answer("shop", "web", Healthy);
        assert_eq!(rollout(&world).state, "Completed");
    }
}

#[test]
fn a_dependent_is_tied_to_its_dependency_s_revision_and_has_no_deadline_while_that_is_staged() {
    let mut world = fleet(&["canary", "shop"]);
    let app = WorkSpec {
        depends_on: vec!["web".into()],
        rollout: Some(Default::default()),
        ..spec("", &["app"])
    };
    world
        .apply_all([("app", app), ("web", staged("v2", "1h", "Halt"))], false)
        .unwrap();
    let uid = world.directive("shop", "web").uid;
    assert_eq!(
        world.directive("shop", "app").dependencies,
        [v1::Dependency {
            name: "web".into(),
            uid,
            revision: 2
        }]
    );

    world.answer("canary", "web", Healthy);
    world.answer("canary", "app", Healthy);
    world.answer_because("shop", "app", Pending, "WaitingForDependency");
    world.tick(30 * MINUTE);
    assert_eq!(world.state("app"), WorkState::Progressing);
    world.answer("canary", "web", Failed);
    world.tick(10 * MINUTE);
    assert_eq!(
        world.state("app"),
        WorkState::Failed,
        "a dependency that has halted will not come"
    );
}

#[test]
fn a_rollback_passes_over_a_revision_that_the_cluster_never_started() {
    let mut world = fleet(&["canary"]);
    plain(&mut world, "v2");
    world.answer_because("canary", "web", Pending, "WaitingForDependency");
    ship(&mut world, "v3", "", "Rollback");
    world.answer("canary", "web", Failed);
    assert_eq!(revision(&world, "canary"), 1);
}

#[test]
fn a_cluster_that_misses_a_rollback_hears_of_it_with_what_comes_next() {
    let mut world = fleet(&["canary1", "canary2"]);
    ship(&mut world, "v2", "", "Rollback");
    world.answer("canary1", "web", Healthy);
    silence(&mut world, "canary1");
    world.answer("canary2", "web", Failed);
    world.answer("canary2", "web", Healthy);
    plain(&mut world, "v3");
    let missed = |cluster| {
        world
            .directive(cluster, "web")
            .missed_rollback
            .map(|rollback| rollback.to_revision)
    };
    assert_eq!([missed("canary1"), missed("canary2")], [Some(1), None]);
}

#[test]
fn tolerated_failures_do_not_hide_that_most_canaries_were_cut_off() {
    let mut world = fleet(&["canary1", "canary2", "canary3", "shop"]);
    let mut tolerant = staged("v2", "", "Halt");
    tolerant.rollout.as_mut().unwrap().max_failures = "2".into();
    world.apply_spec("web", tolerant, false).unwrap();
    for canary in ["canary2", "canary3"] {
        world.answer(canary, "web", Progressing);
        silence(&mut world, canary);
    }
    world.answer("canary1", "web", Healthy);
    world.tick(60 * MINUTE);
    assert_eq!(
        (rollout(&world).stages[0].failed, revision(&world, "shop")),
        (2, 1)
    );
}

#[test]
fn an_undo_gives_no_cluster_the_revision_that_it_takes_back() {
    let mut world = fleet(&["canary", "shop"]);
    silence(&mut world, "shop");
    ship(&mut world, "v2", "", "Halt");
    world.answer("canary", "web", Healthy);
    assert_eq!(rollout(&world).state, "Completed");
    world.undo("web", false).unwrap();
    world.join("new");
    assert_eq!(
        [
            revision(&world, "shop"),
            world.assignment("new", "web").spec.unwrap().revision
        ],
        [1, 0]
    );
}

#[test]
fn a_restored_rollout_overwrites_nothing_that_was_released_later() {
    let mut world = fleet(&["canary", "shop"]);
    silence(&mut world, "shop");
    ship(&mut world, "v2", "", "Rollback");
    world.answer("canary", "web", Healthy);
    let before = world.directive("shop", "web");
    world.held.insert("shop".into(), Default::default());
    world.connect("shop");
    world.answer("shop", "web", Pending);
    assert_eq!(
        world.directive("shop", "web"),
        before,
        "it has yet to say what it finds"
    );

    world.answer_because("shop", "web", Diverged, "ReleasedLater");
    world.tick(60 * MINUTE);
    let shown = world.assignment("shop", "web");
    assert_eq!(
        (shown.spec.unwrap().revision, &*shown.status.unwrap().reason),
        (1, "ReleasedLater")
    );
    world.run(|tx| resolve_for_broker(tx, &[]));
    assert_eq!(revision(&world, "shop"), 2);
}

#[test]
fn a_later_revision_does_not_hide_that_an_unfinished_one_cut_most_canaries_off() {
    let cut_off = || {
        let mut world = fleet(&["canary1", "canary2", "canary3", "shop"]);
        ship(&mut world, "v2", "5m", "Halt");
        for name in ["canary1", "canary2", "canary3"] {
            world.answer(name, "web", Healthy);
        }
        silence(&mut world, "canary2");
        silence(&mut world, "canary3");
        world.tick(MINUTE);
        world
    };
    let mut world = cut_off();
    for version in ["v3", "v4"] {
        ship(&mut world, version, "", "Halt");
        world.answer("canary1", "web", Healthy);
        assert!(
            rollout(&world).message.contains("2 clusters fell silent"),
            "{}",
            rollout(&world).message
        );
        assert_eq!(revision(&world, "shop"), 1);
    }
    promote(&mut world, None).unwrap();
    world.answer("shop", "web", Healthy);
    ship(&mut world, "v5", "", "Halt");
    world.answer("canary1", "web", Healthy);
    assert_eq!(
        revision(&world, "shop"),
        5,
        "a revision has completed since"
    );

    let mut world = cut_off();
    world.undo("web", true).unwrap();
    world.answer("canary1", "web", Healthy);
    assert_eq!(revision(&world, "shop"), 3);
}

#[test]
fn a_revision_that_cuts_off_each_cluster_in_turn_stops_spreading() {
    let mut world = fleet(&["a", "b", "c", "d", "e"]);
    let one_by_one = v1::Rollout {
        max_concurrent: "1".into(),
        ..Default::default()
    };
    world
        .apply_spec(
            "web",
            WorkSpec {
                rollout: Some(one_by_one),
                ..spec("", &["v2"])
            },
            false,
        )
        .unwrap();
    for name in ["a", "b"] {
        world.answer(name, "web", Healthy);
        silence(&mut world, name);
    }
    world.answer("c", "web", Healthy);
    world.tick(60 * MINUTE);
    assert_eq!(revision(&world, "d"), 1);
    assert!(
        rollout(&world).held_by_silence && rollout(&world).message.contains("promote it"),
        "{:?}",
        rollout(&world)
    );
    promote(&mut world, None).unwrap();
    assert_eq!(revision(&world, "d"), 2);
}

#[test]
fn an_approved_stage_is_passed_only_by_a_promotion_that_says_so() {
    let mut world = fleet(&["canary", "shop"]);
    let mut gated = staged("v2", "1h", "Halt");
    gated.rollout.as_mut().unwrap().stages[0].manual_approval = true;
    world.apply_spec("web", gated, false).unwrap();
    let promote = |world: &mut World, passes| {
        world.commit(|tx| {
            control_rollout(
                tx,
                &key("web"),
                &RolloutCommand::Promote {
                    stage: "canary".into(),
                    revision: None,
                    passes,
                },
                "",
            )
        })
    };
    assert!(
        promote(&mut world, true)
            .unwrap_err()
            .to_string()
            .contains("waits for the approval")
    );
    promote(&mut world, false).unwrap();
    world.answer("canary", "web", Healthy);
    promote(&mut world, false).unwrap();
    assert_eq!(revision(&world, "shop"), 1);
    promote(&mut world, true).unwrap();
    assert_eq!(revision(&world, "shop"), 2);
}

#[test]
fn no_deadline_runs_while_the_dependency_of_a_dependency_is_staged() {
    let mut world = fleet(&["canary", "shop"]);
    let operator = WorkSpec {
        depends_on: vec!["web".into()],
        ..spec("", &["operator"])
    };
    let app = WorkSpec {
        depends_on: vec!["operator".into()],
        rollout: Some(Default::default()),
        ..spec("", &["app"])
    };
    world
        .apply_all(
            [
                ("app", app),
                ("operator", operator),
                ("web", staged("v2", "1h", "Halt")),
            ],
            false,
        )
        .unwrap();
    for work in ["web", "operator", "app"] {
        world.answer("canary", work, Healthy);
    }
    for work in ["operator", "app"] {
        world.answer_because("shop", work, Pending, "WaitingForDependency");
    }
    world.tick(30 * MINUTE);
    world.tick(9 * MINUTE);
    promote(&mut world, None).unwrap();
    world.answer("shop", "web", Healthy);
    world.answer("shop", "operator", Progressing);
    world.tick(9 * MINUTE);
    assert_eq!(world.state("app"), WorkState::Progressing);
    world.tick(2 * MINUTE);
    assert_eq!(
        world.state("app"),
        WorkState::Failed,
        "the operator has had its time"
    );
}

#[test]
fn a_few_shops_that_sleep_on_an_unfinished_revision_do_not_hold_the_next_one_s_canary() {
    let mut world = fleet(&["canary", "a", "b", "c", "d"]);
    ship(&mut world, "v2", "", "Halt");
    for name in ["canary", "a", "b"] {
        world.answer(name, "web", Healthy);
    }
    for name in ["a", "b"] {
        silence(&mut world, name);
    }
    ship(&mut world, "v3", "", "Halt");
    for name in ["canary", "c", "d"] {
        world.answer(name, "web", Healthy);
    }
    assert_eq!(rollout(&world).state, "Completed");
}

#[test]
fn a_cluster_that_has_answered_a_rollback_is_no_longer_counted_as_cut_off() {
    let mut world = fleet(&["canary1", "canary2", "canary3", "shop"]);
    ship(&mut world, "v2", "", "Rollback");
    for name in ["canary2", "canary3"] {
        world.answer(name, "web", Healthy);
        silence(&mut world, name);
    }
    world.answer("canary1", "web", Failed);
    for name in ["canary2", "canary3"] {
        world.connect(name);
        world.answer(name, "web", Healthy);
        silence(&mut world, name);
    }
    ship(&mut world, "v3", "", "Rollback");
    world.answer("canary1", "web", Healthy);
    assert_eq!(revision(&world, "shop"), 3);
}
