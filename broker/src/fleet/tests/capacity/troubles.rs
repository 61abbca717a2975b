//! Rescheduling, failing over and failing back.

use serde_json::json;
use towline_common::model::states::WorkState;

use super::model::{Model, own_first, spec, workload};

fn divided() -> Model {
    let mut model = Model::of(&[("a", 10), ("b", 10), ("c", 10)]);
    let placement = json!({"divideReplicas": {"by": "Capacity"}, "rescheduleAfter": "30s", "failoverAfter": "30s", "failBackAfter": "2m"});
    model.apply("w", spec(placement, &[workload("web", 12, 1)]));
    assert_eq!(model.running("web"), [4, 4, 4]);
    model
}

/// One copy, on `a`.
fn single() -> Model {
    let mut model = Model::of(&[("a", 10), ("b", 10), ("c", 0)]);
    model.world.label("a", "own", true).unwrap();
    let placement = json!({"count": 1, "fit": true, "prefer": own_first(), "failoverUnhealthyAfter": "30s", "failBackAfter": "2m"});
    model.apply("w", spec(placement, &[workload("web", 2, 1)]));
    assert_eq!(model.holders("w"), ["a"]);
    model
}

#[test]
fn unschedulable_replicas_move_but_not_those_that_run_and_come_back_after_a_stable_time() {
    let mut model = divided();
    model.member("a").slots = 1;
    model.wait(25);
    assert_eq!(model.running("web"), [4, 4, 4]);
    model.wait(10);
    let moved = model.running("web");
    assert_eq!(
        (moved[0], moved[1] + moved[2], model.state("w")),
        (1, 11, WorkState::Healthy)
    );

    model.member("a").slots = 10;
    model.wait(100);
    model.member("a").slots = 1;
    model.wait(1);
    model.member("a").slots = 10;
    model.wait(100);
    assert_eq!(model.running("web"), moved);
    model.wait(30);
    assert_eq!(model.running("web"), [4, 4, 4]);
}

#[test]
fn replicas_stay_where_no_other_cluster_has_room() {
    let mut model = divided();
    for (name, slots) in [("a", 0), ("b", 4), ("c", 5)] {
        model.member(name).slots = slots;
    }
    model.wait(120);
    assert_eq!(model.running("web"), [3, 4, 5]);
}

#[test]
fn a_restart_of_the_broker_loses_little_of_a_timer() {
    let mut model = Model::of(&[("a", 10), ("b", 10)]);
    let placement = json!({"divideReplicas": {"by": "Capacity"}, "rescheduleAfter": "10m", "failBackAfter": "10m"});
    model.apply("w", spec(placement, &[workload("web", 8, 1)]));
    for (slots, before, after) in [(0, [4, 4], [0, 8]), (10, [0, 8], [4, 4])] {
        model.member("a").slots = slots;
        model.wait(480);
        model.world.restart();
        model.settle();
        for name in ["a", "b"] {
            model.world.connect(name);
        }
        model.wait(60);
        assert_eq!(model.running("web"), before);
        model.wait(130);
        assert_eq!(model.running("web"), after);
    }
}

#[test]
fn a_freeze_keeps_replicas_from_moving_off_a_cluster_and_onto_one() {
    let mut model = divided();
    model.freeze("a");
    model.member("a").slots = 0;
    model.wait(60);
    assert_eq!(model.running("web"), [4, 4, 4]);

    let mut model = divided();
    model.freeze("b");
    model.member("a").slots = 0;
    model.wait(60);
    assert_eq!(model.running("web"), [0, 4, 8]);
}

#[test]
fn a_silent_clusters_replicas_fail_over_and_back() {
    let mut model = divided();
    model.silence("a");
    model.wait(40);
    assert_eq!(
        (model.holders("w"), &model.running("web")[1..]),
        (vec!["b", "c"], &[6, 6][..])
    );
    model.world.connect("a");
    model.wait(100);
    assert_eq!(model.running("web"), [0, 6, 6]);
    model.member("a").is_broken = true;
    model.wait(30);
    assert_eq!(model.running("web"), [4, 6, 6]);
    model.member("a").is_broken = false;
    model.settle();
    assert_eq!(model.running("web"), [4, 4, 4]);
}

#[test]
fn an_unhealthy_copy_fails_over_and_each_failed_return_doubles_the_wait() {
    let mut model = single();
    model.member("a").is_broken = true;
    model.member("b").is_slow = true;
    model.wait(40);
    assert_eq!(
        (model.holders("w"), model.running("web")),
        (vec!["b"], vec![2, 0, 0])
    );
    model.member("b").is_slow = false;
    model.wait(1);
    assert_eq!(model.running("web"), [0, 2, 0]);

    model.wait(120);
    assert_eq!(
        (model.holders("w"), model.running("web")),
        (vec!["a"], vec![2, 2, 0])
    );
    model.wait(40);
    assert_eq!(model.running("web"), [0, 2, 0]);
    model.member("a").is_broken = false;
    model.wait(180);
    assert_eq!(model.running("web"), [0, 2, 0]);
    model.wait(60);
    assert_eq!(model.running("web"), [2, 0, 0]);
}

#[test]
fn a_revision_that_is_unhealthy_on_most_clusters_moves_nowhere() {
    for count in [1, 3] {
        let mut model = Model::of(&[("a", 9), ("b", 9), ("c", 9), ("d", 9), ("e", 9)]);
        let mut bad = workload("web", 2, 1);
        bad["metadata"]["labels"] = json!({"broken": "yes"});
        model.apply(
            "w",
            spec(
                json!({"count": count, "failoverUnhealthyAfter": "30s"}),
                &[bad],
            ),
        );
        let before = model.running("web");
        model.wait(600);
        assert_eq!(model.running("web"), before);
    }
}

#[test]
fn a_fault_that_follows_the_work_stops_the_failing_over() {
    let mut model = single();
    model.member("c").slots = 10;
    model
        .members
        .values_mut()
        .for_each(|it| it.is_broken = true);
    model.wait(3600);
    assert_eq!(model.running("web").iter().sum::<u32>(), 4);
    assert_eq!(model.running("web")[0], 2);
}

#[test]
fn a_copy_stays_where_there_is_nowhere_to_go() {
    let mut model = single();
    model.member("b").slots = 0;
    model.member("a").is_broken = true;
    model.wait(120);
    assert_eq!(
        (model.holders("w"), model.state("w")),
        (vec!["a"], WorkState::Degraded)
    );
}
