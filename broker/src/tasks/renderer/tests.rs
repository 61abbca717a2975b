//! What the renderer makes, and in which commits.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use towline_common::model::{bundle::PackedBundle, states::AssignmentState};
use towline_proto::v1::WorkSpec;

use super::{MAX_BATCH_ASSIGNMENTS, RETRY_DELAY, RenderCache, Renderer, TAKEOVER_DELAY};
use crate::{
    fleet::records::AssignmentKey,
    state::fixture::{Fixture, config_map, key},
    tasks::lease::Lease,
};

fn renderer(fixture: &Fixture) -> Renderer {
    Renderer {
        state: fixture.state.clone(),
        bundles: fixture.bundles.clone(),
        lease: Lease::default(),
    }
}

async fn add_clusters(fixture: &Fixture, names: &[&str]) {
    for name in names {
        fixture.connect(&fixture.join(name).await, "").await;
    }
}

/// A Work whose variables are substituted for each cluster.
fn template(name: &str, value: &str) -> (String, WorkSpec) {
    let spec = WorkSpec {
        substitute: true,
        ..config_map(name, value)
    };
    (name.into(), spec)
}

fn assignment_key(cluster: &str, work: &str) -> AssignmentKey {
    AssignmentKey::new(&key(work), &key(cluster).name)
}

/// The manifest that `cluster` is to run of `work`, as it is stored.
fn manifest(fixture: &Fixture, cluster: &str, work: &str) -> String {
    let fleet = fixture.state.fleet();
    let digest = fleet.assignments[&assignment_key(cluster, work)].digest();
    let bundle = fixture.store.bundle(digest.unwrap()).unwrap().unwrap();
    bundle.unpack().unwrap().spec.unwrap().manifests.remove(0)
}

/// Runs the renderer until nothing waits for it.
async fn run_until_rendered(fixture: &Fixture) {
    let renderer = renderer(fixture);
    let mut commits = fixture.state.subscribe();
    tokio::select! {
        never = renderer.run() => match never {},
        rendered = commits.wait_for(|fleet| fleet.unrendered.is_empty()) => {
            rendered.unwrap();
        }
    }
}

#[tokio::test]
async fn each_cluster_gets_its_own_content() {
    let fixture = Fixture::start();
    add_clusters(&fixture, &["a", "b"]).await;
    fixture
        .apply(vec![template("web", "on ${cluster.name}")])
        .await;
    run_until_rendered(&fixture).await;
    assert!(manifest(&fixture, "a", "web").contains("on a"));
    assert!(manifest(&fixture, "b", "web").contains("on b"));
}

#[tokio::test]
async fn equal_inputs_are_rendered_once() {
    let fixture = Fixture::start();
    add_clusters(&fixture, &["a"]).await;
    fixture
        .apply(vec![template("web", "${cluster.labels.env}")])
        .await;
    let renderer = renderer(&fixture);
    let mut cache = RenderCache::default();
    // A second rendering would be equal, but in a buffer of its own.
    let only_result = |cache: &RenderCache| -> PackedBundle {
        assert_eq!(cache.results.len(), 1);
        let result = cache.results.values().next().unwrap();
        result.clone().unwrap().unwrap()
    };
    renderer.render_batch(&mut cache, None).await.unwrap();
    let first = only_result(&cache);

    add_clusters(&fixture, &["b", "c"]).await;
    assert_eq!(fixture.state.fleet().unrendered.len(), 2);
    renderer.render_batch(&mut cache, None).await.unwrap();
    assert_eq!(only_result(&cache).bytes.as_ptr(), first.bytes.as_ptr());
    assert_eq!(
        manifest(&fixture, "b", "web"),
        manifest(&fixture, "a", "web")
    );
}

#[tokio::test]
async fn a_full_batch_ends_only_between_clusters() {
    let waiting = Arc::new(Mutex::new(Vec::new()));
    let after_each_commit = waiting.clone();
    let fixture = Fixture::start_with(move |fleet, _| {
        after_each_commit.lock().push(fleet.unrendered.len());
    });
    add_clusters(&fixture, &["a", "b"]).await;
    waiting.lock().clear();

    let count = MAX_BATCH_ASSIGNMENTS + 1;
    let works = (0..count).map(|index| template(&format!("w{index}"), "${cluster.labels.env}"));
    fixture.apply(works.collect()).await;
    renderer(&fixture).render_all().await.unwrap();
    assert_eq!(*waiting.lock(), [2 * count, count, 0]);
}

#[tokio::test]
async fn a_failed_render_fails_only_its_own_assignment() {
    let fixture = Fixture::start();
    add_clusters(&fixture, &["a"]).await;
    let bad = template("bad", "${cluster.labels.missing}");
    fixture
        .apply(vec![bad, template("good", "on ${cluster.name}")])
        .await;
    renderer(&fixture).render_all().await.unwrap();

    let fleet = fixture.state.fleet();
    let bad = assignment_key("a", "bad");
    assert!(fleet.unrendered.is_empty());
    assert_eq!(
        fleet.assignment_state(&bad, &fleet.assignments[&bad]),
        AssignmentState::Failed
    );
    assert!(fleet.assignments[&bad].digest().is_none());
    assert!(manifest(&fixture, "a", "good").contains("on a"));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_cannot_be_stored_is_tried_again() {
    let fixture = Fixture::start();
    add_clusters(&fixture, &["a"]).await;
    fixture
        .apply(vec![template("web", "on ${cluster.name}")])
        .await;
    fixture.break_store();
    let started = Instant::now();
    let mend = async {
        sleep(RETRY_DELAY / 2).await;
        fixture.mend_store();
    };
    tokio::join!(run_until_rendered(&fixture), mend);
    assert!(started.elapsed() >= RETRY_DELAY);
    assert!(manifest(&fixture, "a", "web").contains("on a"));
}

#[tokio::test(start_paused = true)]
async fn another_broker_renders_what_the_leader_has_left() {
    let fixture = Fixture::start();
    let leader = Lease::new(&"leader:7443".parse().unwrap());
    let lease_taken = fixture.state.write_as_broker(move |tx| leader.renew(tx));
    lease_taken.await.unwrap();
    add_clusters(&fixture, &["a"]).await;
    fixture
        .apply(vec![template("web", "on ${cluster.name}")])
        .await;
    let started = Instant::now();
    run_until_rendered(&fixture).await;
    assert!(started.elapsed() >= TAKEOVER_DELAY);
}
