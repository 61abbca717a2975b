//! Taking a lost Work back from agents.

use towline_common::model::bundle::Digest;
use towline_proto::v1::DivideReplicas;

use super::world::{World, key, spec};
use crate::fleet::{
    records::DivergedWork,
    recovery::sources::{Holder, evicted_holder, trusted_sources},
};

fn holding(cluster: &str, content: &str) -> Holder {
    Holder {
        cluster: key(cluster).name,
        held: DivergedWork {
            sequence: 1,
            revision: 2,
            digest: Digest::of(content.as_bytes()),
        },
    }
}

#[test]
fn content_is_believed_only_if_it_is_whole_and_undisputed_or_trusted() {
    let mut world = World::with_clusters(&["a", "b"]);
    let alike = [holding("a", "x"), holding("b", "x")];
    let apart = [holding("a", "x"), holding("b", "y")];
    let believed = |world: &World, holders: &[Holder], trusted: &[String]| {
        let sources = trusted_sources(&world.fleet, &key("web"), holders, trusted);
        sources.map(|sources| {
            sources
                .iter()
                .map(|holder| holder.cluster.to_string())
                .collect::<String>()
        })
    };
    assert_eq!(believed(&world, &alike, &[]).unwrap(), "ab");
    assert!(
        believed(&world, &apart, &[])
            .unwrap_err()
            .to_string()
            .contains("none was named as trusted")
    );
    assert_eq!(believed(&world, &apart, &["b".into()]).unwrap(), "b");
    assert!(
        believed(&world, &alike, &["c".into()])
            .unwrap_err()
            .to_string()
            .contains("no trusted cluster")
    );

    let mut divided = spec("", &["one"]);
    divided.placement.as_mut().unwrap().divide_replicas = Some(DivideReplicas::default());
    world.apply_spec("web", divided, false).unwrap();
    assert!(
        believed(&world, &alike, &["a".into()])
            .unwrap_err()
            .to_string()
            .contains("share of the replicas")
    );
}

#[test]
fn a_holder_that_the_stores_labels_do_not_choose_would_lose_the_work() {
    let mut world = World::with_clusters(&["a", "b"]);
    let holders = [holding("a", "x"), holding("b", "x")];
    world.apply("web", "env!=off", &["one"], "", false).unwrap();
    assert_eq!(evicted_holder(&world.fleet, &key("web"), &holders), None);
    world.label("b", "off", false).unwrap();
    assert_eq!(
        evicted_holder(&world.fleet, &key("web"), &holders),
        Some(&key("b").name)
    );
}
