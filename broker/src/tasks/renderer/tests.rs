//! What the renderer makes, and in which commits.

use std::sync::Arc;

use clap::Parser;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use towline_common::model::states::AssignmentState;
use towline_proto::v1::WorkSpec;
use towline_templates::Templates;

use super::{
    RETRY_DELAY, Renderer, TAKEOVER_DELAY,
    batch::render_batch,
    queue::{MAX_BATCH_ASSIGNMENTS, Queue},
};
use crate::{
    agents::{peers::Peers, queries::Queries},
    content::ContentMaker,
    fleet::records::AssignmentKey,
    options::Options,
    state::fixture::{Fixture, config_map, key},
    store::bundles::Bundles,
    tasks::lease::Lease,
};

fn renderer(fixture: &Fixture) -> Renderer {
    let peers = Arc::new(Peers {
        own_id: String::new(),
        state: fixture.state.clone(),
        sessions: Arc::default(),
    });
    let queries = Arc::new(Queries::new(fixture.state.clone(), peers, &fixture.monitor));
    // These Works have no chart, so the scratch folder is never made.
    let options = Options::parse_from(["towline-broker", "--data-dir", "unused"]);
    let templates = Templates::new(&options.templates, "unused".into(), &fixture.monitor);
    Renderer {
        state: fixture.state.clone(),
        maker: Arc::new(ContentMaker::new(
            templates,
            fixture.bundles.clone(),
            queries,
        )),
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
    let bundle = fixture
        .store
        .whole_bundle(digest.unwrap())
        .unwrap()
        .unwrap();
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
async fn a_work_that_is_being_rendered_holds_up_no_other() {
    let fixture = Fixture::start();
    add_clusters(&fixture, &["a", "b"]).await;
    for name in ["large", "small"] {
        fixture.apply(vec![template(name, "${cluster.name}")]).await;
    }
    let fleet = fixture.state.fleet();
    let mut queue = Queue::new(4);
    for at in &fleet.unrendered {
        queue.push(&fleet, at);
    }
    let large = queue.next_batch(&fleet, false).unwrap();
    let small = queue.next_batch(&fleet, false).unwrap();
    assert!(queue.next_batch(&fleet, false).is_none());

    let renderer = renderer(&fixture);
    let rendered = render_batch(&fixture.state, &renderer.maker, &small).await;
    rendered.unwrap();
    assert!(manifest(&fixture, "a", "small").contains(r#""value":"a""#));

    // What a batch has left undone is queued again.
    let fleet = fixture.state.fleet();
    queue.finish(&fleet, &large, false);
    assert_eq!(
        queue.next_batch(&fleet, false).unwrap().groups,
        large.groups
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
    run_until_rendered(&fixture).await;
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
    run_until_rendered(&fixture).await;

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

/// As a broker that has just started would read it.
async fn read_afresh(fixture: &Fixture, cluster: &str, work: &str) -> String {
    let fleet = fixture.store.load().unwrap();
    let digest = fleet.assignments[&assignment_key(cluster, work)].digest();
    let bundles = Bundles::new(fixture.store.clone());
    let bundle = bundles.get(digest.unwrap()).await.unwrap();
    bundle.unpack().unwrap().spec.unwrap().manifests.remove(0)
}

#[tokio::test]
async fn a_clusters_copy_is_stored_as_what_differs_and_outlives_its_revision() {
    let fixture = Fixture::start();
    add_clusters(&fixture, &["a", "b", "c"]).await;
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..400_000).map(|_| random.alphanumeric()).collect();
    let text = format!("{noise} on ${{cluster.name}} ${{cluster.vars.unused:-}}");
    fixture.apply(vec![template("web", &text)]).await;
    let revision_alone = fixture.bundle_bytes();
    run_until_rendered(&fixture).await;
    assert!(fixture.bundle_bytes() < revision_alone + 3000);
    let base = fixture.state.fleet().works[&key("web")].latest.digest;

    // Each gives the same copies, which stay as they were stored.
    for round in 0..30 {
        let text = text.replace("unused", &format!("unused{round}"));
        fixture.apply(vec![template("web", &text)]).await;
        run_until_rendered(&fixture).await;
    }
    let fleet = fixture.state.fleet();
    let mut kept = fleet.works[&key("web")].revisions();
    assert!(kept.all(|revision| revision.digest != base));
    for cluster in ["a", "b", "c"] {
        let manifest = read_afresh(&fixture, cluster, "web").await;
        assert!(manifest.contains(&format!("{noise} on {cluster} ")));
    }

    fixture
        .apply(vec![template("web", "${cluster.name}")])
        .await;
    run_until_rendered(&fixture).await;
    let fleet = fixture.store.load().unwrap();
    assert!(fleet.bundle_bases.is_empty());
    assert!(fixture.store.whole_bundle(base).unwrap().is_none());
}
