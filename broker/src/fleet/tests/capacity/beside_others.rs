//! The scheduler beside pruning, moves between Works, pins and rendering.

use serde_json::{Value, json};
use towline_common::model::states::WorkState;
use towline_proto::v1::WorkSpec;

use super::model::{Model, autoscaler, own_first, spec, workload};
use crate::fleet::{schedule::Scope, tests::world::key};

fn claim() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "data"}})
}

fn packing() -> Value {
    json!({"divideReplicas": {"by": "Packing"}, "failoverAfter": "30s"})
}

#[test]
fn an_object_that_moves_to_a_work_which_is_yet_to_be_scheduled_is_not_deleted() {
    let mut model = Model::of(&[("a", 9)]);
    model.apply("old", spec(json!({}), &[claim(), workload("old", 1, 1)]));
    let old = spec(json!({}), &[workload("old", 1, 1)]);
    model
        .world
        .apply_all(
            [
                ("old", old),
                ("new", spec(json!({"fit": true}), &[claim()])),
            ],
            true,
        )
        .unwrap();
    model.world.render();
    assert_eq!(model.world.directive("a", "old").departures[0].heir, "new");
}

#[test]
fn a_cluster_that_leaves_one_work_for_a_scheduled_one_keeps_their_object_until_that_is_there() {
    let mut model = Model::of(&[("a", 9)]);
    let on = |env: &str, fit: bool| {
        spec(
            json!({"selector": {"matchLabels": {"env": env}}, "fit": fit}),
            &[claim()],
        )
    };
    model.world.label("a", "blue", true).unwrap();
    model.apply("blue", on("blue", false));
    model.apply("green", on("green", true));
    model.world.label("a", "green", true).unwrap();
    assert!(model.world.directive("a", "blue").tombstone.is_none());
    model.look("green", Scope::Whole);
    assert!(model.world.directive("a", "blue").tombstone.is_some());
    assert_eq!(model.holders("green"), ["a"]);
}

#[test]
fn a_renamed_workload_runs_until_its_successor_is_healthy_on_another_cluster() {
    let mut model = Model::of(&[("a", 8), ("b", 0)]);
    model.apply("w", spec(packing(), &[workload("web", 6, 1)]));
    model.member("b").slots = 8;
    model.member("b").is_broken = true;
    model.apply("w", spec(packing(), &[workload("renamed", 6, 1)]));
    assert_eq!(
        (model.running("web"), model.running("renamed")),
        (vec![6, 0], vec![0, 6])
    );
    model.member("b").is_broken = false;
    model.settle();
    assert_eq!(
        (model.running("web"), model.state("w")),
        (vec![0, 0], WorkState::Healthy)
    );
}

#[test]
fn what_runs_still_fails_over_while_a_revision_is_held_back() {
    let mut model = Model::of(&[("a", 8), ("b", 6), ("c", 0)]);
    model.apply("w", spec(packing(), &[workload("web", 6, 1)]));
    model.apply("w", spec(packing(), &[workload("renamed", 60, 1)]));
    assert_eq!(
        (model.running("web"), model.state("w")),
        (vec![6, 0, 0], WorkState::Pending)
    );
    model.silence("a");
    model.wait(40);
    assert_eq!(model.holders("w"), ["b"]);
    let portions = &model
        .world
        .fleet
        .assignment(&key("w"), &key("b").name)
        .unwrap()
        .allotment
        .as_ref()
        .unwrap()
        .portions;
    assert_eq!(portions.keys().collect::<Vec<_>>(), [&1]);
    assert_eq!(model.running("web")[1], 6);
    assert!(!model.world.fleet.works[&key("w")].latest.has_completed());
    model.member("c").slots = 60;
    model.settle();
    assert_eq!(
        (model.running("web")[1], model.running("renamed")[2]),
        (0, 60)
    );
}

#[test]
fn a_newly_named_cluster_without_room_holds_the_old_copy() {
    let mut model = Model::of(&[("a", 9), ("b", 0), ("c", 9)]);
    let on = |clusters: [&str; 2]| {
        spec(
            json!({"clusters": clusters, "fit": true}),
            &[workload("web", 2, 1)],
        )
    };
    model.apply("w", on(["a", "c"]));
    model.apply("w", on(["b", "c"]));
    assert_eq!(model.running("web"), [2, 0, 2]);
    model.member("b").slots = 9;
    model.settle();
    assert_eq!(model.running("web"), [0, 2, 2]);
}

#[test]
fn content_that_cannot_be_rendered_fails_and_says_why() {
    let mut model = Model::of(&[("a", 9)]);
    let mut web = workload("web", 2, 1);
    web["metadata"]["annotations"] = json!({"town": "${cluster.vars.town}"});
    let divided = spec(
        json!({"divideReplicas": {}}),
        &[web, autoscaler("web", 1, 4)],
    );
    model.apply(
        "w",
        WorkSpec {
            substitute: true,
            ..divided
        },
    );
    let status = model.world.assignment("a", "w").status.unwrap();
    assert!(
        status.reason == "RenderFailed" && status.message.contains("town"),
        "{status:?}"
    );
}

#[test]
fn a_pinned_cluster_still_shows_its_trouble_when_the_scheduler_takes_its_work_over() {
    let mut model = Model::of(&[("a", 9), ("b", 9)]);
    model.apply(
        "w",
        spec(json!({"divideReplicas": {}}), &[workload("web", 4, 1)]),
    );
    model.world.pin("a", "w", None).unwrap();
    model.member("a").is_broken = true;
    model.apply(
        "w",
        spec(
            json!({"divideReplicas": {}, "fit": true}),
            &[workload("web", 4, 1)],
        ),
    );
    assert_eq!(
        (model.running("web"), model.state("w")),
        (vec![2, 2], WorkState::Degraded)
    );
}

#[test]
fn a_copy_returns_home_after_its_stand_in_has_failed_too() {
    let mut model = Model::of(&[("a", 9), ("b", 9), ("c", 9), ("d", 0), ("e", 0)]);
    model.world.label("a", "own", true).unwrap();
    let placement = json!({"count": 1, "fit": true, "prefer": own_first(), "failoverAfter": "30s", "failBackAfter": "1m"});
    model.apply("w", spec(placement, &[workload("web", 2, 1)]));
    model.silence("a");
    model.wait(40);
    let stand_in = model.holders("w")[0].to_owned();
    model.silence(&stand_in);
    model.wait(40);
    for cluster in [&stand_in, "a"] {
        model.world.connect(cluster);
        model.wait(90);
    }
    assert_eq!(model.holders("w"), ["a"]);
}

#[test]
fn room_that_appears_takes_no_running_replica_under_weights_either() {
    let mut model = Model::of(&[("a", 9), ("b", 0)]);
    model.apply(
        "w",
        spec(
            json!({"divideReplicas": {}, "fit": true}),
            &[workload("web", 4, 1)],
        ),
    );
    model.member("b").slots = 9;
    model.wait(30);
    assert_eq!(model.running("web"), [4, 0]);
    model.look("w", Scope::Afresh);
    model.settle();
    assert_eq!(model.running("web"), [2, 2]);
}

#[test]
fn an_autoscaler_that_has_outgrown_its_cluster_is_not_given_the_same_again() {
    let mut model = Model::of(&[("a", 6), ("b", 99)]);
    let placement = json!({"divideReplicas": {}, "rescheduleAfter": "30s"});
    model.apply(
        "w",
        spec(
            placement,
            &[workload("web", 4, 1), autoscaler("web", 2, 20)],
        ),
    );
    model.member("a").load = 99;
    model.wait(40);
    for _ in 0..10 {
        model.wait(40);
        assert_eq!(model.running("web")[0], 6);
    }
}

#[test]
fn an_urgent_undo_passes_a_closed_window_with_its_shares() {
    let mut model = Model::of(&[("a", 9), ("b", 9)]);
    for replicas in [4, 8] {
        model.apply(
            "w",
            spec(
                json!({"divideReplicas": {"by": "Capacity"}}),
                &[workload("web", replicas, 1)],
            ),
        );
    }
    model.world.set_hourly_window("a", true);
    model.wait(1800);
    model.apply(
        "w",
        spec(
            json!({"divideReplicas": {"by": "Capacity"}}),
            &[workload("web", 12, 1)],
        ),
    );
    assert_eq!(model.running("web"), [4, 6]);
    let earlier = model.world.undo("w", true);
    model.settle();
    assert_eq!(
        (earlier, model.running("web"), model.state("w")),
        (Some(2), vec![4, 4], WorkState::Healthy)
    );
}
