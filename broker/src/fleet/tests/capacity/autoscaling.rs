//! An autoscaler's bounds as totals for the fleet.

use serde_json::{Value, json};

use super::model::{Model, autoscaler, spec, workload};

fn bounds(model: &Model) -> Vec<(u64, u64)> {
    let of = |cluster: &String| {
        let objects = model.objects(cluster, "w");
        let scaler = objects
            .iter()
            .find(|it| it["kind"] == "HorizontalPodAutoscaler");
        let bound = |field: &str| scaler.map_or(0, |it| it["spec"][field].as_u64().unwrap());
        (bound("minReplicas"), bound("maxReplicas"))
    };
    model.members.keys().map(of).collect()
}

fn scaled(placement: Value, min: u32, max: u32) -> Model {
    let mut model = Model::of(&[("a", 99), ("b", 99), ("c", 99)]);
    let mut web = workload("web", 1, 1);
    web["spec"].as_object_mut().unwrap().remove("replicas");
    model.apply("w", spec(placement, &[web, autoscaler("web", min, max)]));
    model
}

fn even() -> Value {
    json!({"divideReplicas": {}})
}

#[test]
fn each_cluster_gets_a_share_of_the_bounds_and_never_more_than_the_maximum_in_all() {
    assert_eq!(bounds(&scaled(even(), 6, 30)), [(2, 10); 3]);
    assert_eq!(bounds(&scaled(even(), 1, 30)), [(1, 10); 3]);
    let mut few = bounds(&scaled(even(), 1, 2));
    few.sort();
    assert_eq!(few, [(0, 0), (1, 1), (1, 1)]);
}

#[test]
fn load_draws_what_others_do_not_use_and_gives_it_back() {
    let mut model = scaled(even(), 3, 30);
    model.member("b").load = 6;
    model.member("a").load = 99;
    model.settle();
    assert_eq!(model.running("web"), [23, 6, 1]);
    model.member("c").load = 5;
    model.wait(600);
    assert_eq!(model.running("web"), [23, 6, 1]);
    model.member("a").load = 3;
    model.settle();
    assert_eq!(model.running("web"), [3, 6, 5]);
    model.wait(310);
    assert_eq!(bounds(&model), [(1, 10); 3]);
}

#[test]
fn a_silent_or_frozen_cluster_keeps_its_bounds() {
    let mut model = scaled(even(), 3, 30);
    model.silence("b");
    model.freeze("c");
    model.member("a").load = 99;
    model.wait(60);
    assert_eq!(bounds(&model), [(1, 10); 3]);
}

#[test]
fn a_maximum_rises_only_as_far_as_there_is_room() {
    let mut model = scaled(json!({"divideReplicas": {"by": "Capacity"}}), 3, 30);
    model.member("a").slots = 14;
    model.member("a").load = 99;
    model.settle();
    assert_eq!(model.running("web"), [14, 1, 1]);
}

#[test]
fn a_cluster_that_joins_or_leaves_takes_or_leaves_its_share() {
    let mut model = scaled(even(), 12, 24);
    model.join("d", 99);
    model.settle();
    assert_eq!(bounds(&model), [(3, 6); 4]);
    let only_others = json!({"clusters": ["a", "b"], "divideReplicas": {}});
    model.apply(
        "w",
        spec(
            only_others,
            &[workload("web", 12, 1), autoscaler("web", 12, 24)],
        ),
    );
    assert_eq!(bounds(&model), [(6, 12), (6, 12), (0, 0), (0, 0)]);
}
