//! What the brake holds, and what it lets pass.

use std::time::Duration;

use towline_common::runtime::refusal::Refusal;
use towline_proto::v1::{self, Policy, Rollout, WorkSpec};

use super::world::{World, key, spec};
use crate::{
    api::error::ApiError,
    fleet::{brake::checks::check_work_deletion, cluster::settings::configure_clusters},
};

fn objects(numbers: std::ops::Range<usize>) -> WorkSpec {
    let names: Vec<_> = numbers.map(|number| format!("m{number}")).collect();
    spec("", &names.iter().map(String::as_str).collect::<Vec<_>>())
}

#[track_caller]
fn assert_held(outcome: Result<(), ApiError>, words: &str) {
    match outcome {
        Err(ApiError::Refused(Refusal::NeedsConfirmation, said)) => {
            assert!(said.contains(words), "{said}")
        }
        other => panic!("it was not held: {other:?}"),
    }
}

fn running(spec: WorkSpec) -> World {
    let mut world = World::with_clusters(&["a"]);
    world.apply_spec("web", spec, false).unwrap();
    world
}

fn set_namespace(world: &mut World, value: &str, confirm: bool) -> Result<(), ApiError> {
    let request = v1::ConfigureClusterRequest {
        set_vars: [("ns".into(), value.into())].into(),
        confirm,
        ..Default::default()
    };
    world.commit(|tx| configure_clusters(tx, &[key("a")], request))
}

fn in_namespace(namespace: &str) -> WorkSpec {
    let manifest = |n| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: m{n}, namespace: '{namespace}'}}}}"
        )
    };
    WorkSpec {
        manifests: (0..12).map(manifest).collect(),
        substitute: true,
        ..spec("", &[])
    }
}

#[test]
fn pruning_is_held_past_half_and_from_ten_objects() {
    assert_held(
        running(objects(0..20)).apply_spec("web", objects(0..9), false),
        "prune 11 of the 20 objects",
    );
    assert_held(
        running(objects(0..11)).apply_spec("web", objects(0..1), false),
        "on cluster a",
    );
    running(objects(0..20))
        .apply_spec("web", objects(0..10), false)
        .unwrap();
    running(objects(0..10))
        .apply_spec("web", objects(0..1), false)
        .unwrap();
    running(objects(0..20))
        .apply_spec("web", objects(0..1), true)
        .unwrap();
}

#[test]
fn another_namespace_is_pruning_too() {
    let mistyped = WorkSpec {
        default_namespace: "shpo".into(),
        ..objects(0..12)
    };
    assert_held(
        running(objects(0..12)).apply_spec("web", mistyped, false),
        "prune 12",
    );
}

#[test]
fn what_is_kept_or_handed_over_is_not_pruned() {
    let keeping = |spec| WorkSpec {
        policy: Some(Policy {
            deletion: "Keep".into(),
            ..Policy::default()
        }),
        ..spec
    };
    running(keeping(objects(0..20)))
        .apply_spec("web", objects(0..1), false)
        .unwrap();
    running(objects(0..20))
        .apply_spec("web", keeping(objects(0..1)), false)
        .unwrap();
    running(objects(0..20))
        .apply_all([("web", objects(0..1)), ("api", objects(1..20))], false)
        .unwrap();

    let elsewhere = WorkSpec {
        placement: spec("env=none", &[]).placement,
        ..objects(1..20)
    };
    assert_held(
        running(objects(0..20)).apply_all([("web", objects(0..1)), ("api", elsewhere)], false),
        "prune 19",
    );
}

#[test]
fn small_steps_that_a_cluster_would_take_as_one_are_added_up() {
    let gate = v1::Stage {
        name: "all".into(),
        manual_approval: true,
        ..Default::default()
    };
    let staged = |spec| WorkSpec {
        rollout: Some(Rollout {
            stages: vec![gate.clone()],
            ..Rollout::default()
        }),
        ..spec
    };
    let mut world = running(objects(0..20));
    world
        .apply_spec("web", staged(objects(0..12)), false)
        .unwrap();
    assert_held(
        world.apply_spec("web", staged(objects(0..6)), false),
        "prune 14 of the 20",
    );
}

#[test]
fn a_variable_that_renames_objects_is_held_and_one_that_gives_the_same_names_is_not() {
    let mut world = running(in_namespace("shop"));
    set_namespace(&mut world, "shop", false).unwrap();
    world
        .apply_spec("web", in_namespace("${cluster.vars.ns}"), false)
        .unwrap();
    assert_held(
        set_namespace(&mut world, "shpo", false),
        "prune 12 of the 12 objects",
    );
    assert_held(
        world.apply_spec("web", in_namespace("${cluster.name}"), false),
        "prune 12",
    );
    set_namespace(&mut world, "store", true).unwrap();

    world.label("a", "prod", false).unwrap();
    world
        .apply_spec("web", in_namespace("${cluster.labels.env}"), true)
        .unwrap();
    assert_held(world.label("a", "prd", false), "prune 12");
}

#[test]
fn unsetting_a_variable_first_is_no_way_round() {
    let mut world = World::with_clusters(&["a"]);
    set_namespace(&mut world, "shop", false).unwrap();
    world
        .apply_spec("web", in_namespace("${cluster.vars.ns}"), false)
        .unwrap();
    world.render();
    let unset = v1::ConfigureClusterRequest {
        remove_vars: vec!["ns".into()],
        ..Default::default()
    };
    assert_held(
        world.commit(|tx| configure_clusters(tx, &[key("a")], unset)),
        "take away a value",
    );
}

#[test]
fn clusters_that_are_lost_one_at_a_time_add_up_for_ten_minutes() {
    let mut world = World::with_clusters(&["a", "b", "c", "d", "e", "f"]);
    world.apply("web", "env!=off", &["one"], "", false).unwrap();
    for cluster in ["a", "b", "c"] {
        world.label(cluster, "off", false).unwrap();
    }
    assert_held(
        world.label("d", "off", false),
        "off 3 in the last ten minutes",
    );
    world.apply("web", "env!=off", &["two"], "", false).unwrap();
    assert_held(world.label("d", "off", false), "off 1 of its 6 clusters");

    // One that has got the Work back no longer counts.
    world.label("a", "on", false).unwrap();
    world.label("d", "off", false).unwrap();
    assert_held(world.label("e", "off", false), "ten minutes");
    world.tick(Duration::from_mins(10));
    world.label("e", "off", false).unwrap();
}

#[test]
fn a_work_is_held_while_others_depend_on_it() {
    let app = WorkSpec {
        depends_on: vec!["db".into()],
        ..spec("", &["app"])
    };
    let mut world = World::with_clusters(&["a"]);
    world
        .apply_all([("db", spec("", &["db"])), ("app", app)], false)
        .unwrap();
    assert_held(
        check_work_deletion(&world.fleet, &key("db")).map_err(ApiError::from),
        "depend on work \"db\": app",
    );
    check_work_deletion(&world.fleet, &key("app")).unwrap();
    world.delete("app");
    check_work_deletion(&world.fleet, &key("db")).unwrap();
}
