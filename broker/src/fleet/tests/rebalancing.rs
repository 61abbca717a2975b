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
    spec.manifests = vec![deployment.into()];
    let placement = spec.placement.get_or_insert_default();
    placement.count = count;
    placement.failover_after = failover_after.into();
    placement.divide_replicas = is_divided.then(|| DivideReplicas {
        weights: vec![Weight {
            selector: selector::parse("env=big").ok(),
            weight: 3,
        }],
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
            let value = random.choice(["off", "big", "small"]).unwrap();
            let request = v1::LabelClusterRequest {
                set: [("env".into(), value.into())].into(),
                confirm: true,
                ..Default::default()
            };
            let some = &clusters[..random.usize(1..=clusters.len())];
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
