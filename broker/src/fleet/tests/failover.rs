//! Failover, on a clock that the tests set.

use std::time::Duration;

use towline_common::model::{names::Name, selector, states::AssignmentState};
use towline_proto::v1::{DivideReplicas, Placement, WorkSpec};

use super::world::{World, key};
use crate::fleet::{
    assignment::recipe::{latest_recipe, latest_recipes},
    cluster::remove::{Workloads, delete_cluster},
};

const MINUTE: Duration = Duration::from_secs(60);

fn placed(clusters: &[&str], placement: Placement) -> World {
    let mut world = World::with_clusters(clusters);
    world.apply_spec("web", web(placement), false).unwrap();
    world
}

fn web(placement: Placement) -> WorkSpec {
    let manifest =
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 12}}";
    let selector = selector::parse("env!=off").ok();
    let placement = Placement {
        selector,
        failover_after: "5m".into(),
        ..placement
    };
    WorkSpec {
        manifests: vec![manifest.into()],
        placement: Some(placement),
        ..WorkSpec::default()
    }
}

fn one() -> Placement {
    Placement {
        count: Some(1),
        ..Placement::default()
    }
}

/// The cluster that fell silent, and the one that is taking its place.
fn begin_failover(world: &mut World) -> (String, String) {
    let old = holders(world).remove(0);
    silence(world, &old);
    world.tick(5 * MINUTE);
    (
        old.clone(),
        holders(world)
            .into_iter()
            .find(|name| *name != old)
            .unwrap(),
    )
}

fn holders(world: &World) -> Vec<String> {
    world
        .fleet
        .holders(&key("web"))
        .map(Name::to_string)
        .collect()
}

fn silence(world: &mut World, cluster: &str) {
    world.disconnect(cluster, world.agents[cluster].1);
}

#[test]
fn the_old_copy_goes_only_once_the_new_is_healthy_and_does_not_come_back() {
    let mut world = placed(&["a", "b", "c"], one());
    let old = holders(&world).remove(0);
    silence(&mut world, &old);
    world.tick(4 * MINUTE);
    assert_eq!(holders(&world), [&*old]);
    world.tick(MINUTE);
    let new = holders(&world)
        .into_iter()
        .find(|name| *name != old)
        .unwrap();
    world.tick(60 * MINUTE);
    assert_eq!(holders(&world).len(), 2);
    world.answer(&new, "web", AssignmentState::Healthy);
    world.tick(MINUTE);
    world.connect(&old);
    world.tick(60 * MINUTE);
    assert_eq!(holders(&world), [new]);
}

#[test]
fn nothing_moves_while_most_are_silent_or_for_the_time_that_no_broker_served() {
    let mut world = placed(&["a", "b", "c"], one());
    let chosen = holders(&world);
    let others: Vec<_> = ["a", "b", "c"]
        .into_iter()
        .filter(|name| *name != chosen[0])
        .collect();
    silence(&mut world, &chosen[0]);
    silence(&mut world, others[0]);
    world.tick(60 * MINUTE);
    assert_eq!(holders(&world), chosen);
    world.restart();
    for name in others {
        world.connect(name);
    }
    world.tick(4 * MINUTE);
    assert_eq!(holders(&world), chosen);
    world.tick(MINUTE);
    assert_eq!(holders(&world).len(), 2);
}

#[test]
fn a_silent_clusters_replicas_go_to_the_others() {
    let divided = Placement {
        divide_replicas: Some(DivideReplicas::default()),
        ..Placement::default()
    };
    let mut world = placed(&["a", "b", "c"], divided);
    let shares = |world: &World| -> Vec<u32> {
        latest_recipes(&world.fleet, &key("web"))
            .into_values()
            .map(|recipe| recipe.unwrap().shares[&12])
            .collect()
    };
    assert_eq!(shares(&world), [4, 4, 4]);
    silence(&mut world, "c");
    world.tick(5 * MINUTE);
    assert_eq!(shares(&world), [6, 6, 4]);
    world.render();
    for name in ["a", "b"] {
        world.answer(name, "web", AssignmentState::Healthy);
    }
    world.tick(MINUTE);
    world.connect("c");
    world.tick(MINUTE);
    assert_eq!(shares(&world), [6, 6]);
}

#[test]
fn a_failed_assignment_does_not_hide_its_clusters_silence() {
    let mut world = placed(&["a", "b", "c"], one());
    let mut spec = WorkSpec {
        substitute: true,
        ..web(one())
    };
    spec.manifests.push(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {a: '${cluster.vars.no}'}}"
            .into(),
    );
    world.apply_spec("web", spec, false).unwrap();
    world.render();
    assert_eq!(
        world
            .fleet
            .state_counts(&key("web"))
            .of(AssignmentState::Failed),
        1
    );
    begin_failover(&mut world);
    assert_eq!(holders(&world).len(), 2);
}

#[test]
fn an_edit_during_a_failover_keeps_the_copy_that_is_in_reach() {
    let mut world = placed(&["a", "b", "c"], one());
    let (_, new) = begin_failover(&mut world);
    world
        .apply_spec(
            "web",
            web(Placement {
                spread_by: "zone".into(),
                ..one()
            }),
            false,
        )
        .unwrap();
    assert_eq!(holders(&world), [new]);
}

#[test]
fn a_cluster_that_is_evicted_during_its_failover_is_a_spare_again() {
    let mut world = placed(&["a", "b"], one());
    let (old, new) = begin_failover(&mut world);
    world.label(&old, "off", true).unwrap();
    world.tick(MINUTE);
    world.connect(&old);
    world.label(&old, "on", false).unwrap();
    silence(&mut world, &new);
    world.tick(5 * MINUTE);
    assert!(holders(&world).contains(&old));
}

#[test]
fn a_cluster_that_failed_over_gets_replicas_again_when_the_others_fall_silent() {
    let divided = Placement {
        divide_replicas: Some(DivideReplicas::default()),
        ..Placement::default()
    };
    let mut world = placed(&["a", "b"], divided);
    silence(&mut world, "b");
    world.tick(5 * MINUTE);
    world.render();
    world.answer("a", "web", AssignmentState::Healthy);
    world.tick(MINUTE);
    world.connect("b");
    world.answer("b", "web", AssignmentState::Healthy);
    assert_eq!(holders(&world), ["a"]);

    silence(&mut world, "a");
    world.tick(5 * MINUTE);
    assert_eq!(
        latest_recipe(&world.fleet, &key("web"), &key("b"))
            .unwrap()
            .shares[&12],
        12
    );
}

#[test]
fn an_outage_of_the_store_is_no_silence() {
    let mut world = placed(&["a", "b", "c"], one());
    let chosen = holders(&world);
    silence(&mut world, &chosen[0]);
    world.tick(3 * MINUTE);
    world.outage(60 * MINUTE);
    world.tick(MINUTE);
    assert_eq!(holders(&world), chosen);
    world.tick(MINUTE);
    assert_eq!(holders(&world).len(), 2);
}

#[test]
fn the_only_cluster_left_gets_the_replicas_if_it_has_none() {
    let mut world = World::with_clusters(&["a", "b", "c"]);
    let mut single = web(Placement {
        divide_replicas: Some(DivideReplicas::default()),
        ..Placement::default()
    });
    single.manifests[0] = single.manifests[0].replace("12", "1");
    world.apply_spec("web", single, false).unwrap();
    let share = |world: &World, name: &str| {
        latest_recipe(&world.fleet, &key("web"), &key(name))
            .unwrap()
            .shares[&1]
    };
    let idle = ["a", "b", "c"]
        .into_iter()
        .find(|name| share(&world, name) == 0)
        .unwrap();
    for name in ["a", "b", "c"].into_iter().filter(|name| *name != idle) {
        silence(&mut world, name);
    }
    world.tick(5 * MINUTE);
    assert_eq!(share(&world, idle), 1);
}

#[test]
fn the_only_cluster_left_takes_a_seat_if_it_is_a_spare() {
    let two = Placement {
        count: Some(2),
        divide_replicas: Some(DivideReplicas::default()),
        ..Placement::default()
    };
    let mut world = placed(&["a", "b", "c"], two);
    let chosen = holders(&world);
    let spare = ["a", "b", "c"]
        .into_iter()
        .find(|name| !chosen.iter().any(|it| it == name))
        .unwrap();
    for name in &chosen {
        silence(&mut world, name);
    }
    world.tick(5 * MINUTE);
    assert_eq!(
        latest_recipe(&world.fleet, &key("web"), &key(spare))
            .unwrap()
            .shares[&12],
        6
    );
}

#[test]
fn deleting_a_cluster_during_its_failover_gives_out_its_replicas_only_once() {
    let divided = Placement {
        divide_replicas: Some(DivideReplicas::default()),
        ..Placement::default()
    };
    let mut world = placed(&["a", "b", "c"], divided);
    silence(&mut world, "c");
    world.tick(5 * MINUTE);
    let deleted = world.commit(|tx| delete_cluster(tx, &key("c"), Workloads::Keep, ""));
    deleted.unwrap();
    for cluster in ["a", "b"] {
        let recipe = latest_recipe(&world.fleet, &key("web"), &key(cluster)).unwrap();
        assert_eq!(recipe.shares[&12], 6);
    }
}
