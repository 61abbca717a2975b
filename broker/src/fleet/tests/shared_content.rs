//! What many records share is stored once, and goes with its last use.

use std::time::Duration;

use towline_common::model::states::AssignmentState::{Healthy, Progressing};
use towline_proto::v1::{AssignmentStatus, ClusterFacts, ObjectStatus, ServedApi};

use super::world::{World, key};
use crate::fleet::{
    auth::identity::{is_unrecorded, may_have_been_revoked, remove_old_revocations},
    cluster::remove::erase_cluster,
    records::{Cluster, Encoded},
    session::{
        migration::split_facts,
        report::record_update,
        update::{DecisiveFacts, StatusUpdate},
    },
};

fn facts(version: &str) -> ClusterFacts {
    ClusterFacts {
        kubernetes_version: version.into(),
        claims: [("zone".into(), "north".into())].into(),
        apis: vec![ServedApi {
            group_version: "v1".into(),
            kinds: vec!["Pod".into()],
        }],
        warnings: vec!["no nodes".into()],
        ..ClusterFacts::default()
    }
}

fn report_version(world: &mut World, cluster: &str, version: &str) {
    let (identity, session) = world.agents[cluster].clone();
    let update = StatusUpdate {
        facts: Some(DecisiveFacts::take_from(&mut facts(version))),
        ..StatusUpdate::default()
    };
    let recorded = world.commit(|tx| record_update(tx, &identity, session, update));
    recorded.unwrap();
}

#[test]
fn clusters_share_a_platform_until_the_last_has_another() {
    let mut world = World::with_clusters(&["a", "b"]);
    let platforms = |world: &World| (world.fleet.platforms.len(), world.follower.platforms.len());
    report_version(&mut world, "a", "v1.33.0");
    report_version(&mut world, "b", "v1.33.0");
    assert_eq!(platforms(&world), (1, 1));
    report_version(&mut world, "a", "v1.34.0");
    assert_eq!(platforms(&world), (2, 2));
    world.run(|tx| erase_cluster(tx, &key("b")));
    assert_eq!(platforms(&world), (1, 1));
    let platform = world.follower.platform(&key("a")).unwrap();
    assert_eq!(platform.kubernetes_version, "v1.34.0");
    assert_eq!(platform.apis(), facts("").apis);
}

#[test]
fn the_facts_of_format_1_are_split_and_none_is_lost() {
    let mut world = World::with_clusters(&["a"]);
    let mut old = Cluster::clone(&world.fleet.clusters[&key("a")]);
    old.agent.unmigrated_facts = Some(Encoded::new(&facts("v1.33.0")));
    world.run(|tx| tx.put_cluster(&key("a"), Some(old)));

    let observed = world.commit(|tx| Ok(split_facts(tx))).unwrap();
    let platform = world.fleet.platform(&key("a")).unwrap();
    let joined = ClusterFacts {
        kubernetes_version: platform.kubernetes_version.clone(),
        apis: platform.apis(),
        claims: world.fleet.claims(&key("a")).unwrap().clone(),
        ..observed[0].facts.clone()
    };
    assert_eq!(joined, facts("v1.33.0"));
    assert!(world.commit(|tx| Ok(split_facts(tx))).unwrap().is_empty());
}

fn listing(message: &str) -> AssignmentStatus {
    let object = |index| ObjectStatus {
        kind: "ConfigMap".into(),
        name: format!("settings-{index}"),
        message: message.into(),
        ..ObjectStatus::default()
    };
    AssignmentStatus {
        objects: (0..30).map(object).collect(),
        ..AssignmentStatus::default()
    }
}

#[test]
fn equal_lists_of_objects_are_stored_once_and_apart_from_their_reports() {
    let mut world = World::with_clusters(&["a", "b"]);
    world.apply("web", "", &["one"], "", false).unwrap();
    let list_of = |world: &World, cluster: &str| {
        let assignment = world.fleet.assignment(&key("web"), &key(cluster).name);
        let report = assignment.unwrap().report.clone().unwrap();
        assert!(report.status.decode().objects.is_empty());
        report.objects.unwrap()
    };
    for cluster in ["a", "b"] {
        world.answer_with(cluster, "web", Healthy, listing("well"));
    }
    let shared = list_of(&world, "a");
    assert_eq!(list_of(&world, "b"), shared);
    assert!(world.changes.bundles[&shared].is_some());

    let sequence = world.fleet.sequence;
    world.answer_with("a", "web", Healthy, listing("well"));
    assert_eq!(world.fleet.sequence, sequence);
    world.answer_with("a", "web", Healthy, listing("only this differs"));
    assert_ne!(list_of(&world, "a"), shared);
    assert!(world.fleet.uses_bundle(&shared));
    world.answer_with("b", "web", Progressing, listing("unwell"));
    assert!(world.changes.bundles[&shared].is_none());
}

#[test]
fn a_revocation_goes_when_its_certificates_have_run_out_and_none_of_them_returns() {
    let mut world = World::with_clusters(&["a"]);
    let lifetime = Duration::from_hours(10);
    let identity = world.agents["a"].0.clone();
    let issued = world.now;
    world.run(|tx| erase_cluster(tx, &key("a")));
    world.tick(lifetime);
    world.run(|tx| remove_old_revocations(tx, lifetime));
    assert!(!is_unrecorded(&world.fleet, &identity));

    world.tick(Duration::from_secs(1));
    world.run(|tx| remove_old_revocations(tx, lifetime));
    assert!(world.fleet.revocations.is_empty());
    assert!(world.follower.revocations.is_empty());
    assert!(may_have_been_revoked(&world.fleet, issued));
    assert!(!may_have_been_revoked(&world.fleet, world.now - lifetime));
}
