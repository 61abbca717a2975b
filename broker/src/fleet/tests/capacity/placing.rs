//! Where replicas and copies go, and what leaves them there.

use serde_json::{Value, json};
use towline_common::model::states::WorkState;

use super::model::{Model, own_first, spec, workload};
use crate::fleet::{
    schedule::{Knowledge, Ledger, Scope, Stale, carry_out},
    tests::world::key,
};

fn by(method: &str) -> Value {
    json!({"divideReplicas": {"by": method}})
}

fn web(placement: Value, replicas: u32) -> towline_proto::v1::WorkSpec {
    spec(placement, &[workload("web", replicas, 1)])
}

#[test]
fn each_method_divides_in_its_own_way() {
    let weights = json!({"fit": true, "divideReplicas": {}});
    let cases = [
        (by("Capacity"), [1, 4, 7]),
        (by("Packing"), [0, 0, 12]),
        (weights, [2, 5, 5]),
    ];
    for (placement, expected) in cases {
        let mut model = Model::of(&[("a", 2), ("b", 8), ("c", 14)]);
        model.apply("w", web(placement, 12));
        assert_eq!(model.running("web"), expected);
        assert_eq!(model.state("w"), WorkState::Healthy);
    }
}

#[test]
fn what_does_not_fit_is_said_and_placed_when_room_appears() {
    let mut model = Model::of(&[("a", 4), ("b", 6)]);
    model.apply("w", spec(by("Capacity"), &[workload("web", 8, 2)]));
    assert_eq!(model.running("web"), [2, 3]);
    assert_eq!(model.state("w"), WorkState::Pending);
    assert_eq!(
        model.message("w"),
        "there is no room for 3 pods of Deployment/default/web (cpu=6); a, b: bound by cpu"
    );
    model.join("c", 100);
    model.settle();
    assert_eq!(model.running("web"), [2, 3, 3]);
    assert_eq!(model.state("w"), WorkState::Healthy);
}

#[test]
fn capacity_alone_moves_nothing_and_scaling_moves_only_the_difference() {
    let mut model = Model::of(&[("a", 10), ("b", 10)]);
    model.apply("w", web(by("Capacity"), 8));
    model.member("b").slots = 1000;
    model.join("c", 10);
    model.wait(60);
    assert_eq!(model.running("web"), [4, 4, 0]);
    model.apply("w", web(by("Capacity"), 10));
    assert_eq!(model.running("web"), [4, 6, 0]);
    model.apply("w", web(by("Capacity"), 5));
    assert_eq!(model.running("web"), [2, 3, 0]);
    model.apply("w", web(by("Capacity"), 0));
    assert_eq!(model.holders("w"), ["a", "b"]);
}

#[test]
fn preferred_clusters_fill_first_and_empty_last() {
    let mut model = Model::of(&[("cloud", 100), ("own", 5)]);
    model.world.label("own", "own", true).unwrap();
    let placement = json!({"prefer": own_first(), "divideReplicas": {}});
    for (replicas, expected) in [(4, [0, 4]), (9, [4, 5]), (6, [1, 5])] {
        model.apply("w", web(placement.clone(), replicas));
        assert_eq!(model.running("web"), expected);
    }
}

#[test]
fn works_that_are_placed_at_once_do_not_overcommit() {
    let mut model = Model::of(&[("cloud", 100), ("own", 12)]);
    model.world.label("own", "own", true).unwrap();
    for index in 0..10 {
        let name = format!("w{index}");
        let placement = json!({"prefer": own_first(), "fit": true, "count": 1});
        model
            .world
            .apply_spec(
                &name,
                spec(placement, &[workload(&name, 2, 1 + index % 2)]),
                true,
            )
            .unwrap();
    }
    model.look_at_once();
    let reserved = |model: &Model| {
        model
            .world
            .fleet
            .assignments
            .values()
            .filter(|it| it.reservation().is_some())
            .count()
    };
    assert_eq!(reserved(&model), 10);
    assert_eq!(model.world.fleet.assignments_on(&key("own")).count(), 4);
    model.settle();
    assert!((0..10).all(|index| model.state(&format!("w{index}")) == WorkState::Healthy));
    assert_eq!(reserved(&model), 0);
}

#[test]
fn a_plan_is_stale_if_another_broker_has_reserved_the_room() {
    let mut model = Model::of(&[("a", 2)]);
    let plans = ["one", "two"].map(|name| {
        model
            .world
            .apply_spec(name, spec(by("Packing"), &[workload(name, 2, 1)]), true)
            .unwrap();
        model.plan(
            &key(name),
            Scope::Whole,
            &mut Knowledge::default(),
            &Ledger::default(),
        )
    });
    model.store(&plans[0]);
    model
        .world
        .run(|tx| assert_eq!(carry_out(tx, &plans[1], 2), Err(Stale)));
}

#[test]
fn a_count_passes_over_what_does_not_fit_and_stays_spread() {
    let mut model = Model::of(&[("a1", 1), ("a2", 9), ("b1", 9), ("b2", 1), ("b3", 1)]);
    for name in ["a1", "a2", "b1", "b2", "b3"] {
        model.world.label(name, &name[..1], true).unwrap();
    }
    model.apply(
        "w",
        web(json!({"fit": true, "count": 2, "spreadBy": "env"}), 3),
    );
    assert_eq!(model.holders("w"), ["a2", "b1"]);
    model.apply(
        "w",
        web(json!({"fit": true, "count": 3, "spreadBy": "env"}), 3),
    );
    let message = "it fits 2 of the 3 clusters that it needs; the nearest lacks room for 2 pods of Deployment/default/web (cpu=2); a1, b2, b3: bound by cpu";
    assert_eq!(model.message("w"), message);
}

#[test]
fn few_clusters_of_many_are_asked() {
    let names: Vec<_> = (0..200).map(|index| format!("c{index}")).collect();
    let mut model = Model::of(&names.iter().map(|name| (&**name, 50)).collect::<Vec<_>>());
    model.apply(
        "copy",
        spec(json!({"fit": true, "count": 1}), &[workload("copy", 3, 1)]),
    );
    assert_eq!(model.estimates_made, 1);
    model.apply("w", web(by("Capacity"), 3));
    assert_eq!(model.estimates_made, 9);
}

#[test]
fn a_move_keeps_the_old_copy_until_there_is_room_and_the_new_one_is_healthy() {
    let mut model = Model::of(&[("a", 9), ("b", 0)]);
    let on = |cluster: &str| web(json!({"clusters": [cluster], "fit": true}), 3);
    model.apply("w", on("a"));
    model.apply("w", on("b"));
    assert_eq!(model.running("web"), [3, 0]);
    model.member("b").slots = 9;
    model.member("b").is_broken = true;
    model.settle();
    assert_eq!(model.running("web"), [3, 3]);
    model.member("b").is_broken = false;
    model.settle();
    assert_eq!(model.running("web"), [0, 3]);
}

#[test]
fn a_rebalance_shrinks_nothing_until_what_has_grown_is_healthy() {
    let mut model = Model::of(&[("a", 20)]);
    model.apply("w", web(by("Capacity"), 12));
    model.join("b", 40);
    model.member("b").is_broken = true;
    model.look("w", Scope::Afresh);
    model.settle();
    assert_eq!(model.running("web"), [12, 8]);
    model.member("b").is_broken = false;
    model.settle();
    assert_eq!(model.running("web"), [4, 8]);
    assert!(
        model
            .plan(
                &key("w"),
                Scope::Afresh,
                &mut Knowledge::default(),
                &Ledger::default()
            )
            .is_idle
    );
}

#[test]
fn a_rollback_returns_each_cluster_to_the_share_that_it_had() {
    let mut model = Model::of(&[("a", 10), ("b", 20)]);
    let staged = |objects: Value| {
        let mut spec = spec(by("Capacity"), &[objects]);
        spec.rollout = Some(towline_proto::v1::Rollout {
            on_failure: "Rollback".into(),
            deadline: "30s".into(),
            ..Default::default()
        });
        spec
    };
    model.apply("w", staged(workload("web", 6, 1)));
    let mut bad = workload("web", 15, 1);
    bad["metadata"]["labels"] = json!({"broken": "yes"});
    model.apply("w", staged(bad));
    assert_eq!(model.running("web"), [5, 10]);
    model.wait(40);
    assert_eq!(model.running("web"), [2, 4]);
    assert!(
        model
            .world
            .fleet
            .assignments
            .values()
            .all(|it| it.reservation().is_none())
    );
}

#[test]
fn a_revision_does_not_replace_a_workload_by_one_that_has_no_room() {
    let mut model = Model::of(&[("a", 4)]);
    model.apply("w", web(by("Capacity"), 4));
    model.apply("w", spec(by("Capacity"), &[workload("renamed", 4, 1)]));
    assert_eq!(
        (model.running("web"), model.state("w")),
        (vec![4], WorkState::Pending)
    );
    model.member("a").slots = 8;
    model.settle();
    assert_eq!(
        (model.running("web"), model.running("renamed")),
        (vec![0], vec![4])
    );
}

#[test]
fn a_work_comes_to_the_scheduler_and_leaves_it_with_its_shares() {
    let mut model = Model::of(&[("a", 5), ("b", 50)]);
    model.apply("w", web(by("Weights"), 8));
    model.apply("w", web(by("Capacity"), 8));
    assert_eq!(model.running("web"), [4, 4]);
    model.look("w", Scope::Afresh);
    model.settle();
    assert_eq!(model.running("web"), [0, 8]);
    model.apply("w", web(by("Weights"), 8));
    assert_eq!(model.running("web"), [4, 4]);
}

#[test]
fn a_rule_says_where_another_kind_has_its_pods() {
    let mut model = Model::of(&[("a", 2), ("b", 4)]);
    let template = workload("db", 0, 1)["spec"]["template"].take();
    let custom = json!({"apiVersion": "example.com/v1", "kind": "Db", "metadata": {"name": "db"}, "spec": {"nodes": 6, "pod": template}});
    let mut spec = spec(by("Capacity"), &[custom]);
    let rule = json!({"match": {"kind": "Db"}, "pods": {"replicas": "/spec/nodes", "template": "/spec/pod"}});
    spec.rules = vec![towline_common::model::proto_json::read(rule).unwrap()];
    model.apply("w", spec);
    assert_eq!(
        ["a", "b"].map(|it| model.objects(it, "w")[0]["spec"]["nodes"].clone()),
        [2, 4]
    );
}

#[test]
fn a_budget_follows_its_workloads_share_and_never_blocks_a_drain() {
    let budget = |name: &str, field: &str, amount: Value| {
        json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name},
            "spec": {"selector": {"matchLabels": {"app": "web"}}, field: amount},
        })
    };
    let objects = [
        workload("web", 12, 1),
        budget("a", "minAvailable", json!(9)),
        budget("b", "minAvailable", json!(11)),
        budget("c", "maxUnavailable", json!(1)),
        budget("d", "minAvailable", json!("50%")),
    ];
    for placement in [by("Weights"), by("Capacity")] {
        let mut model = Model::of(&[("a", 9), ("b", 9), ("c", 9)]);
        model.apply("w", spec(placement, &objects));
        let budgets = model
            .objects("a", "w")
            .into_iter()
            .filter(|it| it["kind"] == "PodDisruptionBudget");
        let amounts: Vec<_> = budgets
            .map(|it| {
                it["spec"]
                    .get("minAvailable")
                    .unwrap_or(&it["spec"]["maxUnavailable"])
                    .clone()
            })
            .collect();
        assert_eq!(json!(amounts), json!([3, 3, 1, "50%"]));
    }
}

#[test]
fn contradictory_fields_are_refused_by_name() {
    let weighted = json!({"by": "Capacity", "weights": [{"weight": 2}]});
    let cases = [
        (
            json!({"prefer": own_first()}),
            "placement.prefer: it needs count",
        ),
        (
            json!({"count": 1, "prefer": [{}]}),
            "placement.prefer[0].selector: it is required",
        ),
        (
            by("capacity"),
            "placement.divideReplicas.by: \"capacity\" is not one of Weights, Capacity, Packing",
        ),
        (
            json!({"divideReplicas": weighted}),
            "placement.divideReplicas.weights: they are not used",
        ),
        (
            json!({"rescheduleAfter": "5m"}),
            "placement.rescheduleAfter: it needs count",
        ),
        (
            json!({"count": 1, "failoverUnhealthyAfter": "soon"}),
            "placement.failoverUnhealthyAfter: ",
        ),
        (
            json!({"count": 1, "failBackAfter": "5m"}),
            "placement.failBackAfter: it needs failoverAfter",
        ),
    ];
    for (placement, expected) in cases {
        let refusal = Model::of(&[])
            .world
            .apply_spec("w", web(placement, 1), true)
            .unwrap_err()
            .to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
