//! Seeded histories of applies, losses, freezes and restarts.

use fastrand::Rng;
use serde_json::{Value, json};
use towline_common::model::states::WorkState;

use super::model::{Model, SECOND, autoscaler, own_first, spec, workload};
use crate::fleet::{schedule::Scope, tests::world::key};

const CLUSTERS: [&str; 5] = ["a", "b", "c", "d", "e"];
const WORKS: [&str; 3] = ["x", "y", "z"];

fn some_placement(rng: &mut Rng) -> Value {
    let by = ["Weights", "Capacity", "Packing"][rng.usize(..3)];
    let mut placement = json!({"fit": true, "rescheduleAfter": "30s"});
    if rng.u8(..4) > 0 {
        placement["divideReplicas"] = json!({"by": by});
    }
    if placement["divideReplicas"].is_null() || rng.u8(..4) == 0 {
        placement["count"] = rng.u32(1..3).into();
    }
    let options = [
        ("prefer", own_first()),
        ("failoverAfter", json!("30s")),
        ("failoverUnhealthyAfter", json!("1m")),
        ("failBackAfter", json!("1m")),
    ];
    for (field, value) in options {
        if rng.bool() {
            placement[field] = value;
        }
    }
    placement
}

/// What a Work's last apply asked for.
#[derive(Clone, Default)]
struct Wanted {
    placement: Value,
    replicas: u32,
    max: Option<u32>,
}

fn apply(model: &mut Model, rng: &mut Rng, name: &str, wanted: &mut Wanted) {
    if wanted.placement.is_null() || rng.u8(..4) == 0 {
        wanted.placement = some_placement(rng);
    }
    wanted.replicas = rng.u32(1..12);
    wanted.max = (rng.u8(..3) == 0).then(|| wanted.replicas + rng.u32(..9));
    let mut objects = vec![workload(
        name,
        wanted.replicas,
        if name == "x" { 2 } else { 1 },
    )];
    objects.extend(wanted.max.map(|max| autoscaler(name, wanted.replicas, max)));
    model
        .world
        .apply_spec(name, spec(wanted.placement.clone(), &objects), true)
        .unwrap();
}

fn disturb(model: &mut Model, rng: &mut Rng, wanted: &mut [Wanted]) {
    let cluster = CLUSTERS[rng.usize(..CLUSTERS.len())];
    let work = rng.usize(..WORKS.len());
    match rng.u8(..12) {
        0 | 1 => apply(model, rng, WORKS[work], &mut wanted[work]),
        2 | 3 => model.member(cluster).slots = rng.u32(..4) * 8,
        4 => model.silence(cluster),
        5 => _ = model.world.connect(cluster),
        6 => model.member(cluster).is_broken ^= true,
        7 => model.member(cluster).load = rng.u32(..12),
        8 => model
            .world
            .label(cluster, ["own", "cloud"][rng.usize(..2)], true)
            .unwrap(),
        9 => model.look(WORKS[work], Scope::Afresh),
        10 if rng.bool() => model.freeze(cluster),
        10 => model.thaw_all(),
        _ => {
            model.world.restart();
            for name in CLUSTERS {
                model.world.connect(name);
            }
        }
    }
}

fn check_shares(model: &Model, name: &str, wanted: &Wanted, seed: u64) {
    let fleet = &model.world.fleet;
    let work = &fleet.works[&key(name)];
    let holders: Vec<_> = fleet
        .work_assignments(&key(name))
        .filter(|(_, it)| !it.is_leaving())
        .collect();
    assert!(
        holders.len() <= work.placement().count.unwrap_or(u32::MAX) as usize,
        "seed {seed}: too many of {name}"
    );
    if !work.divides_replicas() || work.schedule.revision != work.latest.number {
        return;
    }
    let portions = holders
        .iter()
        .flat_map(|(_, it)| &it.allotment)
        .filter_map(|it| {
            it.shrinks_to
                .values()
                .chain(it.portions[&work.latest.number].values())
                .next()
        });
    let (replicas, max) = portions.fold((0, 0), |(replicas, max), it| {
        (replicas + it.replicas, max + it.max)
    });
    let is_short = work.schedule.shortfall.is_some();
    assert!(
        replicas == wanted.replicas || is_short && replicas < wanted.replicas,
        "seed {seed}: {name} has {replicas} of {}",
        wanted.replicas
    );
    assert!(
        max == wanted.max.unwrap_or_default() || replicas == 0,
        "seed {seed}: {name} may scale to {max}"
    );
}

#[test]
fn shares_add_up_no_reservation_leaks_and_all_comes_to_rest() {
    let seeds = std::env::var("SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let mut model = Model::of(&CLUSTERS.map(|name| (name, 16)));
        let mut wanted = vec![Wanted::default(); WORKS.len()];
        for (name, wanted) in WORKS.iter().zip(&mut wanted) {
            apply(&mut model, &mut rng, name, wanted);
        }
        model.settle();
        for _ in 0..30 {
            disturb(&mut model, &mut rng, &mut wanted);
            for _ in 0..rng.u8(1..4) {
                model.settle();
                WORKS
                    .iter()
                    .zip(&wanted)
                    .for_each(|(name, wanted)| check_shares(&model, name, wanted, seed));
                model.world.tick(SECOND * 25);
            }
        }

        model.thaw_all();
        for name in CLUSTERS {
            model.world.connect(name);
            let member = model.member(name);
            (member.slots, member.is_broken) = (200, false);
        }
        for _ in 0..10 {
            model.settle();
            model.world.tick(SECOND * 3600);
        }
        model.settle();
        let at_rest = WORKS.map(|name| model.running(name));
        for _ in 0..5 {
            model.world.tick(SECOND * 100_000);
            model.settle();
            assert_eq!(
                WORKS.map(|name| model.running(name)),
                at_rest,
                "seed {seed}"
            );
        }
        let sequence = model.world.fleet.sequence;
        model.wait(2);
        assert_eq!(
            model.world.fleet.sequence, sequence,
            "seed {seed}: it writes at rest"
        );
        for (name, wanted) in WORKS.iter().zip(&wanted) {
            assert_eq!(
                model.state(name),
                WorkState::Healthy,
                "seed {seed}: {name}: {}",
                model.message(name)
            );
            check_shares(&model, name, wanted, seed);
            assert!(
                !model.world.fleet.works[&key(name)].schedule.is_shrinking,
                "seed {seed}"
            );
        }
        let is_left_over = |it: &crate::fleet::records::Assignment| {
            it.reservation().is_some() || it.is_leaving() || it.arriving
        };
        assert!(
            !model
                .world
                .fleet
                .assignments
                .values()
                .any(|it| is_left_over(it)),
            "seed {seed}"
        );
    }
}
