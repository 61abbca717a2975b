//! Windows, freezes and pins, together with rollouts, removals and silent clusters.

use std::time::Duration;

use towline_common::model::{
    clock::Time,
    selector,
    states::{
        AssignmentState::{Failed, Healthy, Pending, Progressing},
        WorkState,
    },
};
use towline_proto::v1::{self, WorkSpec};

use super::{
    operator::{OPEN_FOR, at},
    world::{World, key, spec},
};
use crate::fleet::{
    RecordKey,
    assignment::{directive::directive, withheld_directive::add_start_terms},
    auth::workspaces::set_kept_revisions,
    due::holds::has_due_holds,
};

const HOUR: Duration = Duration::from_hours(1);
pub(super) const HALF_AN_HOUR: Duration = Duration::from_mins(30);

/// Revision 1 of `web` is Healthy on each, at the start of an hour.
pub(super) fn fleet(names: &[&str]) -> World {
    let mut world = World::with_clusters(names);
    ship(&mut world, "v1", None);
    for name in names {
        world.answer(name, "web", Healthy);
    }
    world
}

pub(super) fn ship(world: &mut World, version: &str, rollout: Option<v1::Rollout>) {
    let spec = WorkSpec {
        rollout,
        ..spec("", &[version])
    };
    world.apply_spec("web", spec, false).unwrap();
}

pub(super) fn rolling_back() -> Option<v1::Rollout> {
    Some(v1::Rollout {
        on_failure: "Rollback".into(),
        ..Default::default()
    })
}

pub(super) fn revision(world: &World, cluster: &str) -> u32 {
    world.directive(cluster, "web").revision
}

fn rollout_state(world: &World) -> String {
    world.work_status("web").rollout.unwrap().state
}

#[test]
fn a_freeze_is_one_record_and_holds_revisions_renderings_and_removals() {
    let mut world = World::with_clusters(&["a", "b", "c"]);
    let template = |version: &str| WorkSpec {
        substitute: true,
        manifests: vec![format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: web}}, \
             data: {{{version}: '${{cluster.vars.size:-0}}'}}}}"
        )],
        ..spec("env!=gone", &[])
    };
    world.apply_spec("web", template("v1"), false).unwrap();
    world.render();
    let told = |world: &World| ["a", "b", "c"].map(|name| world.directive(name, "web"));
    for name in ["a", "b", "c"] {
        world.answer(name, "web", Healthy);
    }
    let before = told(&world);

    world.changes.records.clear();
    world.freeze("all", None);
    let written: Vec<_> = world.changes.records.iter().collect();
    assert!(matches!(written[..], [RecordKey::Freeze(_)]), "{written:?}");

    world.set_size("a", 2);
    world.label("b", "gone", false).unwrap();
    world.render();
    let standings = |world: &World| ["a", "b", "c"].map(|name| world.standing(name, "web"));
    assert_eq!(
        standings(&world),
        ["Pending Held", "Deleting Held", "Healthy"]
    );
    world.apply_spec("web", template("v2"), false).unwrap();
    world.render();
    assert_eq!(
        told(&world).map(|it| it.sequence),
        before.map(|it| it.sequence)
    );
    assert_eq!(
        world.assignment("c", "web").status.unwrap().message,
        "held by a freeze of every cluster by tester until it is thawed: an incident; \
         it runs revision 1, which is Healthy"
    );
    assert_eq!(
        world.work_status("web").message,
        "held on 2 of 2 clusters, by a freeze of every cluster by tester until it is thawed: \
         an incident"
    );

    assert!(world.thaw("cluster:a").is_err());
    world.thaw("all").unwrap();
    world.render();
    assert_eq!([revision(&world, "a"), revision(&world, "c")], [2, 2]);
    assert!(world.directive("b", "web").tombstone.is_some());
    assert!(world.fleet.withheld.is_empty());
}

#[test]
fn a_freeze_by_selector_follows_the_labels_and_runs_out() {
    let mut world = fleet(&["a", "b", "c"]);
    world.label("a", "prod", false).unwrap();
    world.label("b", "prod", false).unwrap();
    world.freeze("env=prod", Some(HOUR));
    ship(&mut world, "v2", None);
    let revisions = |world: &World| ["a", "b", "c"].map(|name| revision(world, name));
    assert_eq!(revisions(&world), [1, 1, 2]);
    world.label("b", "dev", false).unwrap();
    assert_eq!(revisions(&world), [1, 2, 2]);
    world.tick(HOUR - Duration::from_secs(1));
    assert_eq!(revisions(&world), [1, 2, 2]);
    world.tick(Duration::from_secs(1));
    assert_eq!(revisions(&world), [2, 2, 2]);
    assert_eq!(
        world.take_events(&["Frozen", "Thawed"]),
        ["Frozen", "Thawed"]
    );
}

#[test]
fn a_window_for_which_nothing_waits_costs_nothing_and_one_that_opens_delivers() {
    let mut world = fleet(&["a", "b"]);
    world.set_hourly_window("a", true);
    assert!(!has_due_holds(&world.fleet, Time(u64::MAX)));
    world.tick(HALF_AN_HOUR);
    ship(&mut world, "v2", None);
    world.answer("b", "web", Healthy);
    assert_eq!(revision(&world, "a"), 1);
    assert!(world.fleet.works[&key("web")].latest.has_completed());

    world.tick(HALF_AN_HOUR);
    let mut sent = world.directive("a", "web");
    add_start_terms(&world.fleet, &at("a", "web"), &mut sent, world.now);
    assert_eq!(
        (sent.revision, sent.start_within),
        (2, OPEN_FOR.try_into().ok())
    );
    assert!(!has_due_holds(&world.fleet, Time(u64::MAX)));
}

#[test]
fn a_work_may_ignore_windows_and_a_suspension_passes_any_hold() {
    let mut world = fleet(&["a"]);
    world.set_hourly_window("a", true);
    world.tick(HALF_AN_HOUR);
    let rollout = v1::Rollout {
        windows: "Ignore".into(),
        ..Default::default()
    };
    ship(&mut world, "v2", Some(rollout));
    assert_eq!(revision(&world, "a"), 2);
    world.answer("a", "web", Healthy);

    world.freeze("work:web", None);
    let suspended = WorkSpec {
        suspend: true,
        ..spec("", &["v3"])
    };
    world.apply_spec("web", suspended, false).unwrap();
    let told = world.directive("a", "web");
    assert_eq!((told.revision, told.suspend), (2, true));
}

#[test]
fn a_shop_that_sleeps_through_its_window_is_not_changed_when_it_wakes() {
    let mut world = fleet(&["a", "b"]);
    world.set_hourly_window("a", true);
    world.disconnect("a", world.agents["a"].1);
    ship(&mut world, "v2", None);
    world.tick(HALF_AN_HOUR);
    world.connect("a");
    assert_eq!(revision(&world, "a"), 1);
    // Its reports on what it runs still count.
    world.answer("a", "web", Progressing);
    assert_eq!(world.standing("a", "web"), "Degraded");
    assert_eq!(world.state("web"), WorkState::Degraded);

    world.disconnect("a", world.agents["a"].1);
    world.tick(HALF_AN_HOUR);
    assert_eq!(revision(&world, "a"), 1);
    world.connect("a");
    assert_eq!(revision(&world, "a"), 2);
}

#[test]
fn a_change_that_a_silent_cluster_missed_does_not_reach_it_under_a_later_freeze() {
    let mut world = fleet(&["a", "b"]);
    world.disconnect("a", world.agents["a"].1);
    ship(&mut world, "v2", None);
    world.freeze("all", None);
    world.connect("a");
    assert_eq!(directive(&world.fleet, &at("a", "web")), None);
    assert_eq!(world.standing("a", "web"), "Pending Held");
    world.changes.directives.clear();
    world.thaw("all").unwrap();
    assert!(world.changes.directives.contains(&at("a", "web")));
    assert_eq!(revision(&world, "a"), 2);
}

#[test]
fn a_change_that_the_agent_has_not_started_is_sent_again_and_misses_no_deadline() {
    let mut world = fleet(&["a", "b"]);
    world.set_hourly_window("a", true);
    world.tick(OPEN_FOR - Duration::from_secs(1));
    ship(&mut world, "v2", rolling_back());
    world.answer("b", "web", Healthy);
    world.tick(Duration::from_secs(2));
    world.answer_because("a", "web", Pending, "Held");
    let first = world.directive("a", "web").sequence;
    world.tick(HALF_AN_HOUR);
    assert_eq!(world.standing("a", "web"), "Pending Held");
    assert_eq!(world.directive("a", "web").sequence, first);
    world.tick(Duration::from_mins(10));
    assert!(world.directive("a", "web").sequence > first);
    assert_eq!(world.standing("a", "web"), "Pending Delivering");
}

#[test]
fn a_rollback_passes_a_closed_window_but_not_a_freeze_or_a_pin() {
    let names = ["closed", "frozen", "pinned", "failing"];
    let mut world = fleet(&names);
    world.set_hourly_window("closed", true);
    world.tick(OPEN_FOR - Duration::from_secs(1));
    ship(&mut world, "v2", rolling_back());
    for name in names {
        world.answer(name, "web", Progressing);
    }
    world.tick(Duration::from_secs(2));
    world.freeze("cluster:frozen", None);
    assert_eq!(world.pin("pinned", "web", None).unwrap(), 2);
    world.answer("failing", "web", Failed);
    assert_eq!(rollout_state(&world), "RolledBack");
    assert_eq!(names.map(|name| revision(&world, name)), [1, 2, 2, 1]);

    let mut sent = world.directive("closed", "web");
    add_start_terms(&world.fleet, &at("closed", "web"), &mut sent, world.now);
    assert_eq!(sent.start_within, None);
    world.thaw("cluster:frozen").unwrap();
    world.unpin("pinned", "web").unwrap();
    assert_eq!(names.map(|name| revision(&world, name)), [1; 4]);
    for name in names {
        world.answer(name, "web", Healthy);
    }
    assert_eq!(world.work_status("web").clusters.unwrap().healthy_before, 4);
}

#[test]
fn only_an_urgent_undo_passes_a_closed_window() {
    for rollout in [None, rolling_back()] {
        for urgent in [false, true] {
            let mut world = fleet(&["a", "b"]);
            world.set_hourly_window("a", true);
            ship(&mut world, "v2", rollout.clone());
            world.answer("a", "web", Healthy);
            world.answer("b", "web", Healthy);
            world.tick(HALF_AN_HOUR);
            world.freeze("cluster:b", None);
            world.undo("web", urgent).unwrap();
            let expected = [if urgent { 3 } else { 2 }, 2];
            assert_eq!(["a", "b"].map(|name| revision(&world, name)), expected);
        }
    }
}

#[test]
fn a_rollout_defers_held_clusters_but_stays_able_to_halt_while_most_are_held() {
    let mut world = fleet(&["a", "b", "c"]);
    world.set_hourly_window("b", true);
    world.set_hourly_window("c", true);
    world.tick(HALF_AN_HOUR);
    ship(&mut world, "v2", rolling_back());
    world.answer("a", "web", Healthy);
    let rollout = world.work_status("web").rollout.unwrap();
    assert_eq!((rollout.stages[0].deferred, rollout.stages[0].held), (2, 2));
    assert_eq!(
        (&*rollout.state, rollout.needs_attention),
        ("Progressing", false)
    );
    world.tick(HALF_AN_HOUR);
    world.answer("b", "web", Failed);
    assert_eq!(["a", "b", "c"].map(|name| revision(&world, name)), [1; 3]);

    world.set_hourly_window("c", false);
    world.tick(HALF_AN_HOUR);
    ship(&mut world, "v3", rolling_back());
    world.answer("a", "web", Healthy);
    world.answer("c", "web", Healthy);
    assert_eq!(rollout_state(&world), "Completed");
    assert_eq!(world.work_status("web").reason, "Held");
}

#[test]
fn a_rollout_stands_still_under_a_freeze_of_the_whole_work() {
    let mut world = fleet(&["a", "b"]);
    world.label("a", "canary", false).unwrap();
    let canary = v1::Stage {
        name: "canary".into(),
        selector: selector::parse("env=canary").ok(),
        ..Default::default()
    };
    let rollout = v1::Rollout {
        stages: vec![canary],
        ..Default::default()
    };
    ship(&mut world, "v2", Some(rollout));
    world.freeze("work:web", None);
    world.answer("a", "web", Healthy);
    world.tick(HOUR);
    assert_eq!(
        world.work_status("web").rollout.unwrap().stages[0].state,
        "Progressing"
    );
    assert_eq!(world.standing("b", "web"), "Pending Held");
    assert_eq!(world.work_status("web").clusters.unwrap().held, 1);
    world.thaw("work:web").unwrap();
    assert_eq!(revision(&world, "b"), 2);
}

#[test]
fn a_pinned_revision_is_never_trimmed_and_any_kept_one_can_be_pinned() {
    let mut world = fleet(&["a", "b", "c"]);
    let workspace = key("a").workspace;
    world
        .commit(|tx| set_kept_revisions(tx, &workspace, 5))
        .unwrap();
    world.pin("a", "web", None).unwrap();
    for number in 2..=12 {
        ship(&mut world, &format!("v{number}"), None);
        world.answer("b", "web", Healthy);
        world.answer("c", "web", Healthy);
    }
    let work = &world.fleet.works[&key("web")];
    let kept: Vec<_> = work.revisions().map(|revision| revision.number).collect();
    assert_eq!(kept, [1, 8, 9, 10, 11, 12]);
    assert!(work.revision(8).unwrap().summary.is_none());
    assert!(world.pin("b", "web", Some(7)).is_err());

    world.pin("b", "web", Some(8)).unwrap();
    let told = world.directive("b", "web");
    assert_eq!((told.revision, told.rollback.is_some()), (8, true));
    assert!(
        world.fleet.works[&key("web")]
            .revision(8)
            .unwrap()
            .summary
            .is_some()
    );
    world.unpin("a", "web").unwrap();
    assert_eq!(
        ["a", "b", "c"].map(|name| revision(&world, name)),
        [12, 8, 12]
    );
}

#[test]
fn a_pin_that_would_prune_most_is_braked() {
    let mut world = fleet(&["a"]);
    let names: Vec<_> = (0..12).map(|index| format!("object-{index}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    world.apply("web", "", &names, "", false).unwrap();
    world.answer("a", "web", Healthy);
    let refusal = world.pin("a", "web", Some(1)).unwrap_err().to_string();
    assert!(refusal.contains("12"), "{refusal}");
}

#[test]
fn a_deleted_work_stays_on_a_held_cluster_until_the_hold_ends() {
    let mut world = fleet(&["a", "b"]);
    world.pin("a", "web", None).unwrap();
    ship(&mut world, "v2", None);
    world.delete("web");
    world.answer("b", "web", Healthy);
    assert_eq!(world.standing("a", "web"), "Deleting Held");
    assert_eq!(world.directive("a", "web").tombstone, None);
    world.unpin("a", "web").unwrap();
    assert!(world.directive("a", "web").tombstone.is_some());
    world.answer("a", "web", Healthy);
    assert!(world.fleet.works.is_empty());
}

#[test]
fn a_move_whose_removal_was_held_still_waits_for_the_new_copy() {
    let mut world = World::with_clusters(&["old", "new"]);
    world.label("old", "old", false).unwrap();
    world.label("new", "new", false).unwrap();
    world.apply("web", "env=old", &["v1"], "", false).unwrap();
    world.answer("old", "web", Healthy);
    world.freeze("all", None);
    world.apply("web", "env=new", &["v1"], "", true).unwrap();
    assert_eq!(directive(&world.fleet, &at("new", "web")), None);
    world.thaw("all").unwrap();
    assert_eq!(world.standing("old", "web"), "Deleting WaitingForSuccessor");
    world.freeze("cluster:old", None);
    world.answer("new", "web", Healthy);
    assert_eq!(world.standing("old", "web"), "Deleting Held");
    world.thaw("cluster:old").unwrap();
    assert!(world.directive("old", "web").tombstone.is_some());
}

#[test]
fn a_cluster_whose_dependency_is_pinned_is_deferred_and_does_not_fail() {
    let mut world = World::with_clusters(&["a", "b"]);
    world.apply("db", "", &["db1"], "", false).unwrap();
    world.answer("a", "db", Healthy);
    world.pin("a", "db", None).unwrap();
    world.apply("db", "", &["db2"], "", false).unwrap();
    world.answer("b", "db", Healthy);
    let dependent = WorkSpec {
        depends_on: vec!["db".into()],
        rollout: rolling_back(),
        ..spec("", &["v1"])
    };
    world.apply_spec("web", dependent, false).unwrap();
    world.answer("b", "web", Healthy);
    world.tick(HOUR);
    assert_eq!(rollout_state(&world), "Completed");
    assert_eq!(world.standing("a", "web"), "Pending Held");
    world.unpin("a", "db").unwrap();
    assert_eq!(revision(&world, "a"), 1);
}
