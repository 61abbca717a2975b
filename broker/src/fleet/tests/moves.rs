//! Objects that one apply moves between Works.

use towline_common::model::states::AssignmentState;
use towline_proto::v1::{Policy, Rollout, WorkSpec};

use super::world::{World, key, spec};

fn kept(world: &World, cluster: &str) -> Vec<String> {
    let departures = world.directive(cluster, "old").departures.into_iter();
    departures
        .filter(|left| left.heir == "new")
        .map(|left| left.name)
        .collect()
}

fn world() -> World {
    let mut world = World::with_clusters(&["a", "b"]);
    world.label("a", "on", false).unwrap();
    world
        .apply("old", "", &["stays", "moves", "goes"], "", false)
        .unwrap();
    world
}

#[test]
fn an_object_is_released_only_where_its_new_work_goes() {
    let new_owner = spec("env=on", &["moves"]);
    for new_owner in [
        staged(new_owner.clone()),
        WorkSpec {
            substitute: true,
            ..new_owner
        },
    ] {
        let mut world = world();
        world
            .apply_all([("old", spec("", &["stays"])), ("new", new_owner)], false)
            .unwrap();
        world.render();
        assert_eq!(
            (kept(&world, "a"), kept(&world, "b")),
            (vec!["moves".into()], vec![])
        );
        world.answer("a", "old", AssignmentState::Healthy);
        assert!(
            kept(&world, "a").is_empty(),
            "once it is released, nothing more needs saying"
        );
    }
}

#[test]
fn a_tombstone_that_goes_out_before_the_new_work_releases_what_that_wants() {
    let mut world = world();
    let new_owner = WorkSpec {
        substitute: true,
        ..spec("env=on", &["moves"])
    };
    world
        .apply_all(
            [
                ("old", spec("env!=on", &["stays", "moves", "goes"])),
                ("new", new_owner),
            ],
            false,
        )
        .unwrap();
    assert!(world.directive("a", "old").tombstone.is_some());
    assert_eq!(kept(&world, "a"), ["moves"]);
}

fn staged(spec: WorkSpec) -> WorkSpec {
    WorkSpec {
        rollout: Some(Rollout::default()),
        ..spec
    }
}

#[test]
fn a_plain_work_that_waits_for_the_rendering_of_another_is_late_too() {
    let mut world = world();
    let old = WorkSpec {
        substitute: true,
        ..spec("env!=on", &["stays", "moves", "goes"])
    };
    world
        .apply_all([("old", old), ("new", spec("env=on", &["moves"]))], false)
        .unwrap();
    assert_eq!(kept(&world, "a"), ["moves"]);
}

#[test]
fn a_work_that_only_observes_an_object_is_not_its_new_owner() {
    let mut world = world();
    let policy = Some(Policy {
        update: "Observe".into(),
        ..Policy::default()
    });
    let observer = staged(WorkSpec {
        policy,
        ..spec("", &["moves"])
    });
    world
        .apply_all([("old", spec("", &["stays"])), ("new", observer)], false)
        .unwrap();
    assert!(kept(&world, "a").is_empty());
}

#[test]
fn a_move_is_forgotten_when_the_object_comes_back() {
    let mut world = world();
    world
        .apply_all(
            [
                ("old", spec("", &["stays"])),
                ("new", staged(spec("", &["moves"]))),
            ],
            false,
        )
        .unwrap();
    assert_eq!(kept(&world, "a"), ["moves"]);
    world
        .apply("old", "", &["stays", "moves"], "", false)
        .unwrap();
    assert!(kept(&world, "a").is_empty());
}

#[test]
fn an_object_that_is_moved_back_late_is_not_pruned_by_the_revision_in_between() {
    let mut world = world();
    world
        .apply_all(
            [
                ("old", spec("", &["stays"])),
                ("new", spec("", &["own", "moves"])),
            ],
            false,
        )
        .unwrap();
    world.disconnect("a", world.agents["a"].1);
    world
        .apply_all(
            [
                ("old", staged(spec("", &["stays", "moves"]))),
                ("new", spec("", &["own"])),
            ],
            false,
        )
        .unwrap();
    let between = world.directive("a", "old");
    let released: Vec<_> = between
        .departures
        .iter()
        .map(|left| [&*left.name, &left.heir])
        .collect();
    assert_eq!((between.revision, released), (2, vec![["moves", "old"]]));
    assert!(
        world.directive("b", "old").departures.is_empty(),
        "the latest revision wants it itself"
    );
}

#[test]
fn a_move_made_cluster_by_cluster_is_recorded_once() {
    let mut world = world();
    for selector in ["env!=on", "env=none"] {
        let old = spec(selector, &["stays", "moves", "goes"]);
        world
            .apply_all([("old", old), ("new", staged(spec("", &["moves"])))], true)
            .unwrap();
    }
    assert_eq!(world.fleet.works[&key("old")].history.moves.len(), 1);
    assert_eq!(
        (kept(&world, "a"), kept(&world, "b")),
        (vec!["moves".into()], vec!["moves".into()])
    );
}

#[test]
fn a_custom_object_that_may_have_no_namespace_moves_between_default_namespaces() {
    let issuer = |namespace: &str| WorkSpec {
        manifests: vec![
            "{apiVersion: x.io/v1, kind: ClusterIssuer, metadata: {name: main}}".into(),
        ],
        default_namespace: namespace.into(),
        ..spec("", &[])
    };
    let mut world = World::with_clusters(&["a"]);
    world.apply_all([("old", issuer("one"))], false).unwrap();
    world
        .apply_all(
            [
                ("old", spec("", &["stays"])),
                ("new", staged(issuer("two"))),
            ],
            false,
        )
        .unwrap();
    let told = world.directive("a", "old").departures;
    assert_eq!(
        told.iter()
            .map(|it| [&*it.name, &it.namespace, &it.heir])
            .collect::<Vec<_>>(),
        [["main", "", "new"]]
    );
}
