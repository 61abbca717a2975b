use towline_common::model::{
    bundle::{Digest, PackedBundle},
    delta::Delta,
};

use super::*;

fn key() -> WorkKey {
    WorkKey::parse("default", "shop").unwrap()
}

/// Large enough for a delta, and the same but for `replicas`.
fn bundle(replicas: u32) -> PackedBundle {
    let padding: Vec<_> = (0..=255).map(|byte| Digest::of(&[byte])).collect();
    let manifest = serde_json::json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {"replicas": replicas, "padding": padding},
    });
    PackedBundle::new(&v1::Bundle {
        spec: Some(v1::WorkSpec {
            manifests: vec![manifest.to_string()],
            ..Default::default()
        }),
        ..Default::default()
    })
}

fn announce(works: &mut Works, bundle: &PackedBundle) {
    let directive = v1::Directive {
        digest: bundle.digest.to_string(),
        ..Default::default()
    };
    assert!(works.announce(&key(), directive).is_none());
}

fn last_chunk(data: &[u8], base: Option<Digest>) -> v1::Chunk {
    v1::Chunk {
        data: data.to_vec().into(),
        base: base.map(String::from).unwrap_or_default(),
        last: true,
        ..Default::default()
    }
}

fn reported_replicas(reply: Option<Reply>) -> u32 {
    let Some(Reply::Report(report)) = reply else {
        panic!("there is no report");
    };
    report.status.unwrap().objects[0].replicas.unwrap().ready
}

#[test]
fn a_delta_on_the_held_bundle_is_applied() {
    let [old, new] = [bundle(1), bundle(2)];
    let delta = Delta::between(&old, &new).unwrap().unwrap();
    let mut works = Works::default();
    announce(&mut works, &old);
    works.receive(&key(), last_chunk(&old.bytes, None));
    announce(&mut works, &new);
    let reply = works.receive(&key(), last_chunk(&delta.bytes, Some(delta.base)));
    assert_eq!(reported_replicas(reply), 2);
}

#[test]
fn without_the_base_the_whole_bundle_is_asked_for_once() {
    let [old, new] = [bundle(3), bundle(4)];
    let delta = last_chunk(b"any", Some(old.digest));
    let mut works = Works::default();
    announce(&mut works, &new);
    let first = works.receive(&key(), delta.clone());
    assert!(matches!(first, Some(Reply::Want(_))));
    assert!(works.receive(&key(), delta).is_none());
    let reply = works.receive(&key(), last_chunk(&new.bytes, None));
    assert_eq!(reported_replicas(reply), 4);
}

#[test]
fn damaged_bytes_are_refused_although_another_agent_holds_the_bundle() {
    let bundle = bundle(5);
    let mut first = Works::default();
    announce(&mut first, &bundle);
    let reply = first.receive(&key(), last_chunk(&bundle.bytes, None));
    assert_eq!(reported_replicas(reply), 5);

    let mut second = Works::default();
    announce(&mut second, &bundle);
    let damaged = last_chunk(&bundle.bytes[1..], None);
    assert!(second.receive(&key(), damaged).is_none());
}
