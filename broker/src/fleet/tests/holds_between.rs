//! Holds where they meet moves, dependencies, restores, failures and changes that are on their way.

use std::time::Duration;

use towline_common::model::{
    bundle::Digest,
    states::AssignmentState::{Failed, Healthy, Pending, Progressing},
};
use towline_proto::v1::{self, WorkSpec};

use super::{
    holds::{HALF_AN_HOUR, fleet, revision, rolling_back, ship},
    operator::at,
    world::{World, key, spec},
};
use crate::fleet::{
    assignment::{directive::directive, withheld_directive::add_start_terms},
    model::held_work::HeldWork,
    rollout::commands::RolloutCommand,
    session::{
        report::record_update,
        update::{ReportedStatus, StatusUpdate, WorkUpdate},
    },
    work::control::control_rollout,
};

fn with_approval() -> Option<v1::Rollout> {
    let stage = v1::Stage {
        name: "all".into(),
        manual_approval: true,
        ..Default::default()
    };
    Some(v1::Rollout {
        stages: vec![stage],
        ..Default::default()
    })
}

fn promote(world: &mut World) {
    let promote = RolloutCommand::Promote {
        stage: String::new(),
        revision: None,
        passes: false,
    };
    world
        .commit(|tx| control_rollout(tx, &key("web"), &promote, ""))
        .unwrap();
}

/// `dependent` has a rollout, and both are Healthy on `a` at revision 1.
fn with_dependency(dependent: &str, dependency: &str) -> World {
    let mut world = World::with_clusters(&["a"]);
    world.apply(dependency, "", &["db1"], "", false).unwrap();
    world.answer("a", dependency, Healthy);
    ship_dependent(&mut world, dependent, dependency, "v1");
    world.answer("a", dependent, Healthy);
    world
}

fn ship_dependent(world: &mut World, dependent: &str, dependency: &str, version: &str) {
    let spec = WorkSpec {
        depends_on: vec![dependency.into()],
        rollout: rolling_back(),
        ..spec("", &[version])
    };
    world.apply_spec(dependent, spec, false).unwrap();
}

#[test]
fn an_object_that_moves_to_a_held_work_is_released_and_not_deleted() {
    let mut world = World::with_clusters(&["a"]);
    let both = |old: &[&str], new: &[&str]| [("old", spec("", old)), ("new", spec("", new))];
    world.apply_all(both(&["o", "x"], &["k"]), false).unwrap();
    world.answer("a", "old", Healthy);
    world.answer("a", "new", Healthy);
    world.pin("a", "new", None).unwrap();
    world.apply_all(both(&["o"], &["k", "x"]), false).unwrap();
    let departures = world.directive("a", "old").departures;
    let heirs: Vec<_> = departures.iter().map(|it| (&*it.name, &*it.heir)).collect();
    assert_eq!(heirs, [("x", "new")]);
}

#[test]
fn an_apply_after_a_restore_does_not_take_a_frozen_cluster_back() {
    let mut world = fleet(&["a"]);
    let lost = HeldWork {
        sequence: world.fleet.sequence + 1000,
        revision: 2,
        digest: Some(Digest::of(b"lost")),
    };
    world.outage(Duration::from_secs(1));
    world.restart();
    world.held.insert("a".into(), [(key("web"), lost)].into());
    world.freeze("all", None);
    world.connect("a");
    assert_eq!(world.standing("a", "web"), "Diverged Diverged");
    ship(&mut world, "v1", None);
    assert_eq!(directive(&world.fleet, &at("a", "web")), None);
    world.thaw("all").unwrap();
    assert_eq!(revision(&world, "a"), 1);
}

#[test]
fn a_thaw_does_not_deliver_a_superseded_revision_that_never_arrived() {
    let mut world = fleet(&["a"]);
    ship(&mut world, "v2", with_approval());
    promote(&mut world);
    world.disconnect("a", world.agents["a"].1);
    world.freeze("all", None);
    ship(&mut world, "v3", with_approval());
    world.connect("a");
    world.thaw("all").unwrap();
    assert_eq!(revision(&world, "a"), 1);
}

#[test]
fn a_work_that_is_made_anew_under_a_hold_still_goes_through_its_stages() {
    let mut world = fleet(&["a"]);
    world.freeze("cluster:a", None);
    world.delete("web");
    ship(&mut world, "other", with_approval());
    world.thaw("cluster:a").unwrap();
    assert_eq!(directive(&world.fleet, &at("a", "web")), None);
    promote(&mut world);
    assert_eq!(revision(&world, "a"), 2);
}

#[test]
fn a_dependency_stays_for_as_long_as_its_held_dependent_does() {
    for (dependent, dependency) in [("app", "db"), ("web", "db")] {
        let mut world = with_dependency(dependent, dependency);
        world.pin("a", dependent, None).unwrap();
        world.delete(dependent);
        world.delete(dependency);
        world.freeze("cluster:a", None);
        world.thaw("cluster:a").unwrap();
        assert_eq!(world.standing("a", dependency), "Deleting Held");
        assert_eq!(world.directive("a", dependency).tombstone, None);
        world.unpin("a", dependent).unwrap();
        for work in [dependent, dependency] {
            assert!(world.directive("a", work).tombstone.is_some(), "{work}");
        }
    }
}

#[test]
fn an_urgent_undo_waits_for_no_held_dependency() {
    let mut world = with_dependency("web", "db");
    ship_dependent(&mut world, "web", "db", "v2");
    world.answer("a", "web", Healthy);
    world.set_hourly_window("a", true);
    world.tick(HALF_AN_HOUR);
    world.apply("db", "", &["db2"], "", false).unwrap();
    world.undo("web", true).unwrap();
    assert_eq!(revision(&world, "a"), 3);
}

#[test]
fn pinning_a_dependency_to_what_is_needed_releases_its_dependent() {
    let mut world = with_dependency("web", "db");
    world.pin("a", "db", None).unwrap();
    world.apply("db", "", &["db2"], "", false).unwrap();
    ship_dependent(&mut world, "web", "db", "v2");
    assert_eq!(revision(&world, "a"), 1);
    world.pin("a", "db", Some(2)).unwrap();
    assert_eq!(revision(&world, "a"), 2);
}

#[test]
fn a_pin_keeps_the_revision_and_stops_a_rendering_that_has_not_started() {
    let mut world = World::with_clusters(&["a"]);
    for version in ["v1", "v2"] {
        let manifest = format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: web}}, \
             data: {{{version}: '${{cluster.vars.size:-0}}'}}}}"
        );
        let template = WorkSpec {
            substitute: true,
            manifests: vec![manifest],
            ..spec("", &[])
        };
        world.apply_spec("web", template, false).unwrap();
        world.render();
        world.answer("a", "web", Healthy);
    }
    world.set_size("a", 2);
    world.render();
    assert_eq!(world.pin("a", "web", None).unwrap(), 2);
    let start_within = |world: &World| {
        let mut sent = world.directive("a", "web");
        add_start_terms(&world.fleet, &at("a", "web"), &mut sent, world.now);
        sent.start_within
    };
    assert_eq!(start_within(&world), Duration::ZERO.try_into().ok());
    world.unpin("a", "web").unwrap();
    assert_eq!(start_within(&world), None);
}

#[test]
fn what_runs_while_a_directive_is_withheld_can_still_be_seen_to_break() {
    let mut world = fleet(&["a"]);
    let earlier = world.directive("a", "web").sequence;
    world.disconnect("a", world.agents["a"].1);
    ship(&mut world, "v2", None);
    world.freeze("all", None);
    world.connect("a");
    world.take_events(&[]);
    for (state, shown) in [(Progressing, "Degraded"), (Healthy, "Pending Held")] {
        let status = v1::AssignmentStatus {
            state: state.to_string(),
            ..Default::default()
        };
        let update = StatusUpdate {
            works: vec![WorkUpdate {
                work: key("web"),
                sequence: earlier,
                state,
                status: ReportedStatus::new(&world.fleet, &key("a"), status),
                removed: false,
            }],
            ..StatusUpdate::default()
        };
        let (identity, session) = world.agents["a"].clone();
        world
            .commit(|tx| record_update(tx, &identity, session, update))
            .unwrap();
        assert_eq!(world.standing("a", "web"), shown);
    }
    let expected = [
        "AssignmentDegraded",
        "WorkDegraded",
        "AssignmentHealthyAgain",
        "WorkHealthyAgain",
    ];
    assert_eq!(world.take_events(&["Assignment", "Work"]), expected);
}

#[test]
fn what_runs_while_the_agent_holds_a_change_back_can_be_seen_to_break() {
    let mut world = fleet(&["a"]);
    ship(&mut world, "v2", None);
    world.freeze("all", None);
    world.answer_because("a", "web", Progressing, "Held");
    assert!(world.standing("a", "web").starts_with("Degraded"));
    world.answer_because("a", "web", Pending, "Held");
    assert_eq!(world.standing("a", "web"), "Pending Held");
}

#[test]
fn no_hold_hides_a_failure_of_what_the_cluster_is_to_run() {
    let mut world = fleet(&["a"]);
    ship(&mut world, "v2", None);
    world.answer_because("a", "web", Failed, "Conflict");
    world.freeze("all", None);
    world.answer_because("a", "web", Pending, "Held");
    assert_eq!(world.standing("a", "web"), "Failed Conflict");
    world.thaw("all").unwrap();

    world.pin("a", "web", Some(1)).unwrap();
    world.answer_because("a", "web", Failed, "Immutable");
    assert_eq!(world.standing("a", "web"), "Failed Immutable");
}

#[test]
fn a_work_with_a_pinned_cluster_is_told_to_have_recovered() {
    let mut world = fleet(&["a"]);
    world.pin("a", "web", None).unwrap();
    ship(&mut world, "v2", None);
    world.take_events(&[]);
    world.answer("a", "web", Progressing);
    world.answer("a", "web", Healthy);
    world.unpin("a", "web").unwrap();
    world.answer("a", "web", Healthy);
    let expected = ["WorkDegraded", "WorkHealthyAgain", "WorkHealthy"];
    assert_eq!(world.take_events(&["Work"]), expected);
}

#[test]
fn a_cluster_that_changed_works_while_silent_keeps_the_old_until_the_new_is_released() {
    let mut world = World::with_clusters(&["a"]);
    world.label("a", "before", false).unwrap();
    world
        .apply("first", "env=before", &["shared"], "", false)
        .unwrap();
    world
        .apply("second", "env=after", &["shared"], "", false)
        .unwrap();
    world.answer("a", "first", Healthy);
    world.disconnect("a", world.agents["a"].1);
    world.label("a", "after", true).unwrap();
    assert!(world.directive("a", "first").tombstone.is_some());
    world.freeze("work:second", None);
    world.connect("a");
    for work in ["first", "second"] {
        assert_eq!(directive(&world.fleet, &at("a", work)), None, "{work}");
    }
    world.thaw("work:second").unwrap();
    assert!(world.directive("a", "first").tombstone.is_some());
    assert_eq!(world.directive("a", "second").revision, 1);
}

#[test]
fn a_missed_tombstone_is_withheld_from_an_agent_that_has_lost_its_state() {
    let mut world = World::with_clusters(&["a"]);
    world.label("a", "before", false).unwrap();
    world.apply("web", "env=before", &["o"], "", false).unwrap();
    world.answer("a", "web", Healthy);
    world.disconnect("a", world.agents["a"].1);
    world.label("a", "after", true).unwrap();
    assert!(world.directive("a", "web").tombstone.is_some());
    world.freeze("all", None);
    world.held.insert("a".into(), Default::default());
    world.connect("a");
    assert_eq!(directive(&world.fleet, &at("a", "web")), None);
    world.thaw("all").unwrap();
    assert!(world.directive("a", "web").tombstone.is_some());
}
