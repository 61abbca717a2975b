//! A change of clusters places only what it bears on, and ends where placing everything would.

use std::time::Duration;

use towline_common::model::{selector, states::AssignmentState};
use towline_proto::v1::{self, DivideReplicas, Weight, WorkSpec};

use super::world::{World, key, spec};
use crate::fleet::{
    assignment::issue::Reissue,
    cluster::{
        apply::label_clusters,
        remove::{Workloads, delete_cluster},
    },
    model::{changes::RecordKey, tx::Tx},
    placement::place::place_work,
    records::Key,
};

fn placed(count: Option<u32>, is_divided: bool, failover_after: &str) -> WorkSpec {
    let mut spec = spec("env!=off", &[]);
    let deployment =
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {replicas: 17}}";
    let second = deployment.replace("name: d", "name: e").replace("17", "4");
    spec.manifests = vec![deployment.into(), second];
    let weight = |(wanted, weight)| Weight {
        selector: selector::parse(wanted).ok(),
        weight,
    };
    let placement = spec.placement.get_or_insert_default();
    placement.count = count;
    placement.failover_after = failover_after.into();
    placement.divide_replicas = is_divided.then(|| DivideReplicas {
        by: String::new(),
        weights: [("env=big", 3), ("env=idle", 0)].map(weight).into(),
    });
    spec
}

fn change_at_random(world: &mut World, random: &mut fastrand::Rng, step: u32) {
    let mut clusters: Vec<Key> = world.fleet.clusters.keys().cloned().collect();
    random.shuffle(&mut clusters);
    match (random.u8(..8), clusters.first()) {
        (0 | 1, _) | (_, None) => world.join(&format!("joined-{step}")),
        (2, Some(cluster)) => {
            let workloads = *random.choice(&[Workloads::Keep, Workloads::Purge]).unwrap();
            let deleted = world.commit(|tx| delete_cluster(tx, cluster, workloads, ""));
            deleted.unwrap();
        }
        (3, Some(cluster)) => {
            for (at, _) in world.fleet.copy_assignments_on(cluster) {
                world.answer(&cluster.name, &at.work, AssignmentState::Healthy);
            }
        }
        (4, _) => world.render(),
        _ => {
            let value = random.choice(["off", "big", "small", "idle"]).unwrap();
            let request = v1::LabelClusterRequest {
                set: [("env".into(), value.into())].into(),
                confirm: true,
                ..Default::default()
            };
            let most = random.usize(1..=clusters.len());
            let some = &clusters[..random.usize(1..=most)];
            world
                .commit(|tx| label_clusters(tx, some, request))
                .unwrap();
        }
    }
}

#[test]
fn after_any_change_of_clusters_placing_a_whole_work_changes_nothing() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::with_clusters(&["a", "b", "c"]);
        let works = [
            ("plain", placed(None, false, "")),
            ("counted", placed(Some(2), false, "")),
            ("short", placed(Some(6), false, "")),
            ("divided", placed(None, true, "")),
            ("both", placed(Some(3), true, "")),
            ("guarded", placed(Some(2), true, "1m")),
        ];
        world.apply_all(works, true).unwrap();
        for step in 0..40 {
            change_at_random(&mut world, &mut random, step);
            world.tick(Duration::from_secs(1));
            for work in world.fleet.works.keys() {
                let mut tx = Tx::begin(&world.fleet, world.now, "");
                place_work(&mut tx, work, Reissue::None);
                let changed = &tx.changes().records;
                assert!(changed.is_empty(), "seed {seed}, step {step}: {changed:?}");
            }
        }
    }
}

#[test]
fn deleting_a_cluster_touches_only_the_works_that_it_had() {
    let mut world = World::with_clusters(&["a", "b", "c"]);
    world
        .apply_spec("one", placed(Some(1), true, ""), true)
        .unwrap();
    let holder = world.fleet.holders(&key("one")).next().unwrap().clone();
    let other = ["a", "b"].into_iter().find(|it| *it != &*holder).unwrap();
    world.changes = Default::default();
    let deleted = world.commit(|tx| delete_cluster(tx, &key(other), Workloads::Keep, ""));
    deleted.unwrap();
    let is_of_the_work =
        |it: &RecordKey| matches!(it, RecordKey::Assignment(_) | RecordKey::Work(_));
    assert!(!world.changes.records.iter().any(is_of_the_work));

    let deleted = world.commit(|tx| delete_cluster(tx, &key(&holder), Workloads::Keep, ""));
    deleted.unwrap();
    assert_eq!(world.fleet.holders(&key("one")).count(), 1);
}

#[test]
fn a_cluster_that_joins_a_divided_work_reads_only_those_that_give_it_replicas() {
    let names: Vec<_> = (0..60).map(|index| format!("c{index}")).collect();
    let mut world = World::with_clusters(&names.iter().map(String::as_str).collect::<Vec<_>>());
    world
        .apply_spec("web", placed(None, true, ""), true)
        .unwrap();
    let share_of = |world: &World, name: &str| {
        let assignment = world.fleet.assignment(&key("web"), &key(name).name);
        assignment.unwrap().shares.as_ref().unwrap()[&17]
    };
    let idle = names.iter().filter(|name| share_of(&world, name) == 0);
    let idle: Vec<_> = idle.map(|name| key(name)).collect();
    assert_eq!(idle.len(), 43);
    // Placing the whole Work would take this change of weight in, and give them all replicas.
    for cluster in &idle {
        let record = world.fleet.clusters.get_mut(cluster).unwrap();
        let labels = &mut std::sync::Arc::make_mut(record).meta.labels;
        labels.insert("env".into(), "big".into());
    }
    world.join("newcomer");
    assert!(idle.iter().all(|it| share_of(&world, &it.name) == 0));
    let all = names.iter().map(String::as_str).chain(["newcomer"]);
    assert_eq!(all.map(|name| share_of(&world, name)).sum::<u32>(), 17);
}
