//! The decisions of a pass, on snapshots that the tests write.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::Instant;
use towline_common::model::{manifest::ObjectId, names::Name, spec::removal::RemovalTerms};
use towline_proto::v1::{Policy, WorkSpec};

use super::{
    Pass,
    apply::decide_apply,
    prune::{decide_prune, new_owner_questions, untracked},
    snapshot::{
        ApplySnapshot, Coverage, Listing, Observation, Preconditions, PruneScope, PruneSnapshot,
        View, WatchState,
    },
};
use crate::{
    executor::{
        decide::{
            object::{
                live::Live,
                ownership::{Owner, marks},
            },
            prune::candidate::User,
            state::{
                desired::{Content, Desired},
                work::WorkState,
            },
        },
        testing::{api_server::record_as_applied, config_map, directive, pack, spec_of},
    },
    member::Resource,
    work::WorkKey,
};

const NOTHING: [&str; 0] = [];

static RESOURCES: LazyLock<[Arc<Resource>; 3]> = LazyLock::new(|| {
    [
        Resource::for_test("v1", "ConfigMap"),
        Resource::for_test("v1", "PersistentVolumeClaim"),
        Resource::for_test("batch/v1", "Job"),
    ]
});

/// Each is conclusive, so that no object has to be read first.
fn sources() -> Vec<WatchState> {
    let served = |resource: &Arc<Resource>| {
        WatchState::Served(View {
            resource: resource.clone(),
            coverage: Coverage::ByName,
        })
    };
    RESOURCES.iter().map(served).collect()
}

fn annotated(mut manifest: Value, key: &str, value: &str) -> Value {
    manifest["metadata"]["annotations"][key] = value.into();
    manifest
}

fn in_wave(wave: &str, manifest: Value) -> Value {
    annotated(manifest, "argocd.argoproj.io/sync-wave", wave)
}

/// It is Healthy only with the status `bound()`.
fn claim(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}})
}

fn bound() -> Value {
    json!({"phase": "Bound"})
}

fn job(name: &str) -> Value {
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}})
}

fn hook(name: &str, phases: &str) -> Value {
    annotated(job(name), "helm.sh/hook", phases)
}

fn ended(condition: &str) -> Value {
    json!({"conditions": [{"type": condition, "status": "True"}]})
}

fn all_met() -> Preconditions {
    Preconditions {
        has_synced: true,
        is_batch_received: true,
        is_saved: true,
        leaving_dependent: None,
    }
}

/// One Work, and the cluster as its watches would show it.
struct Fixture {
    owner: Owner,
    desired: Desired,
    state: WorkState,
    /// By name.
    cluster: BTreeMap<String, Arc<Live>>,
    writes: u32,
    is_revision_saved: bool,
    is_progress_saved: bool,
    now: Instant,
    /// Of the last pass.
    pass: Pass,
    is_applied: bool,
}

impl Fixture {
    fn new(manifests: &[Value]) -> Self {
        let desired = Desired {
            directive: directive("web", 0, None),
            content: None,
            start_by: None,
            identity: String::new(),
        };
        let mut fixture = Self {
            owner: Owner {
                broker: "broker".into(),
                agent: Name::label("agent").unwrap(),
                work: WorkKey::parse("team", "web").unwrap(),
            },
            state: WorkState::new(Arc::default(), &desired),
            desired,
            cluster: BTreeMap::new(),
            writes: 0,
            is_revision_saved: true,
            is_progress_saved: true,
            now: Instant::now(),
            pass: Pass::new(Instant::now()),
            is_applied: false,
        };
        fixture.revise(Some(spec_of(manifests)));
        fixture
    }

    /// A Work whose objects have all been applied.
    fn applied(manifests: &[Value]) -> Self {
        let mut fixture = Self::new(manifests);
        for manifest in manifests {
            fixture.store(manifest["metadata"]["name"].as_str().unwrap(), Value::Null);
        }
        assert_eq!(fixture.apply(), NOTHING);
        fixture
    }

    /// Activates the next revision, or with None a tombstone.
    fn revise(&mut self, spec: Option<WorkSpec>) {
        let packed = spec.map(pack);
        self.desired.directive =
            directive("web", self.desired.directive.revision + 1, packed.as_ref());
        self.desired.content = packed.map(Content::open);
        let terms = RemovalTerms::of(&self.desired.directive).unwrap();
        self.state.activate(&self.desired, &terms, |_| false);
    }

    /// Puts an object on the cluster as the active revision would write it.
    fn store(&mut self, name: &str, status: Value) {
        let plan = self.state.plan().unwrap();
        let target = plan.targets.iter().find(|it| it.id.name == name).unwrap();
        let stamp = self.owner.stamp(
            &target.id,
            "shop",
            self.desired.directive.sequence,
            &target.hash,
        );
        let mut object = target.manifest();
        let metadata = &mut object["metadata"];
        let marks = marks(&stamp);
        metadata["labels"] = marks["labels"].clone();
        metadata["annotations"]["towline.dev/owner"] =
            marks["annotations"]["towline.dev/owner"].clone();
        self.writes += 1;
        metadata["resourceVersion"] = self.writes.to_string().into();
        metadata["namespace"] = "shop".into();
        metadata["uid"] = name.into();
        record_as_applied(&mut object);
        object["status"] = status;
        self.cluster.insert(
            name.into(),
            Arc::new(Live::parse(&object.to_string()).unwrap()),
        );
    }

    fn observe(&self, id: &ObjectId) -> Observation {
        Observation {
            source: RESOURCES.iter().position(|it| it.kind == id.kind).unwrap(),
            live: self.cluster.get(&id.name).cloned(),
        }
    }

    /// Makes passes until none asks for another at once. Returns the last one's requests, as
    /// "Action name".
    fn apply(&mut self) -> Vec<String> {
        loop {
            self.state.fit_plan(&self.desired);
            let plan = self.state.plan();
            let targets = plan.iter().flat_map(|plan| &plan.targets);
            let snapshot = ApplySnapshot {
                owner: &self.owner,
                desired: &self.desired,
                is_stopped: false,
                default_settle: Duration::ZERO,
                active_since: self.now,
                sources: sources(),
                objects: targets.map(|target| self.observe(&target.id)).collect(),
                ended: BTreeMap::new(),
                other_owners: BTreeMap::new(),
                mislabelled: BTreeMap::new(),
                is_revision_saved: self.is_revision_saved,
                saved_progress: self.is_progress_saved.then(|| self.state.progress.clone()),
            };
            self.pass = Pass::new(self.now);
            let decision = decide_apply(&snapshot, &mut self.state, &mut self.pass);
            self.is_applied = decision.is_applied;
            if !self.pass.requeue_now {
                let requests = decision.requests.iter().map(|it| &it.request);
                return requests
                    .map(|it| format!("{:?} {}", it.action, it.target().id.name))
                    .collect();
            }
        }
    }

    /// A whole pass. Returns the names of the objects to remove.
    fn prune(&mut self, preconditions: Preconditions) -> Vec<String> {
        self.apply();
        let plan = self.state.plan();
        let terms = RemovalTerms::of(&self.desired.directive).unwrap();
        let rules = terms
            .tombstone_rules()
            .or(plan.as_ref().map(|plan| &*plan.rules));
        let scope = PruneScope {
            owner: &self.owner,
            desired: &self.desired,
            is_stopped: false,
            terms: &terms,
            rules: rules.unwrap(),
        };
        let mut listings = Vec::new();
        for collection in untracked::collections_to_search(&self.desired, plan.as_deref()) {
            let source = RESOURCES
                .iter()
                .position(|it| it.kind == collection.kind)
                .unwrap();
            let of_kind = self
                .cluster
                .values()
                .filter(|live| live.value()["kind"] == collection.kind);
            listings.push(Listing {
                stamped: of_kind.cloned().collect(),
                state: sources().remove(source),
                collection,
            });
        }
        untracked::add_candidates(scope, listings, &mut self.state, &mut self.pass);
        let candidates = self.state.progress.prune_candidates.keys();
        let snapshot = PruneSnapshot {
            scope,
            is_applied: self.is_applied,
            are_all_found: self.is_applied,
            has_earlier_requests: false,
            sources: sources(),
            candidates: candidates
                .map(|id| (id.clone(), self.observe(id)))
                .collect(),
            preconditions,
            new_owners: BTreeMap::new(),
        };
        let decision = decide_prune(&snapshot, &mut self.state, &mut self.pass);
        decision
            .requests
            .iter()
            .map(|it| it.request.id.name.clone())
            .collect()
    }

    fn reason(&self, name: &str) -> &str {
        let report = self.pass.reports.iter().find(|it| it.id.name == name);
        &report.unwrap().finding.reason
    }
}

#[test]
fn a_wave_opens_when_the_one_before_is_healthy_and_then_stays_open() {
    let mut work = Fixture::new(&[
        in_wave("2", config_map("late", "1")),
        in_wave("1", claim("data")),
    ]);
    assert_eq!(work.apply(), ["Create data"]);
    work.store("data", Value::Null);
    assert_eq!(work.apply(), NOTHING);
    assert_eq!(work.reason("late"), "WaitingForWave");

    work.store("data", bound());
    assert_eq!(work.apply(), ["Create late"]);
    work.store("data", Value::Null);
    assert_eq!(work.apply(), ["Create late"]);
    assert!(!work.is_applied);
}

#[test]
fn a_later_tier_of_a_wave_waits_for_the_apply_and_not_for_health() {
    let mut work = Fixture::new(&[job("load"), claim("data"), config_map("settings", "1")]);
    assert_eq!(work.apply(), ["Create settings", "Create data"]);
    work.store("settings", Value::Null);
    work.store("data", Value::Null);
    assert_eq!(work.apply(), ["Create load"]);
}

#[test]
fn a_suspended_work_neither_writes_nor_removes() {
    let mut work = Fixture::applied(&[config_map("a", "1"), config_map("old", "1")]);
    work.revise(Some(spec_of(&[config_map("a", "1")])));
    work.desired.directive.suspend = true;
    assert_eq!(work.prune(all_met()), NOTHING);
    assert_eq!(work.reason("old"), "Suspended");
    work.cluster.remove("a");
    assert_eq!(work.apply(), NOTHING);
}

#[test]
fn an_install_is_saved_and_then_runs_its_hooks_around_the_other_objects() {
    let mut work = Fixture::new(&[
        hook("before", "pre-install"),
        config_map("a", "1"),
        hook("after", "post-install"),
        hook("upgrade", "pre-upgrade"),
    ]);
    work.is_revision_saved = false;
    assert_eq!(work.apply(), NOTHING);
    assert_eq!(work.reason("before"), "WaitingForDelivery");
    assert!(work.pass.waits_on_save);

    work.is_revision_saved = true;
    assert_eq!(work.apply(), ["Create before"]);
    work.store("before", Value::Null);
    assert_eq!(work.apply(), NOTHING);
    work.store("before", ended("Complete"));
    assert_eq!(work.apply(), ["Create a"]);
    work.store("a", Value::Null);
    assert_eq!(work.apply(), ["Create after"]);
    assert_eq!(work.reason("upgrade"), "NotRun");
}

#[test]
fn a_failed_hook_holds_the_other_objects() {
    let mut work = Fixture::new(&[hook("before", "pre-install"), config_map("a", "1")]);
    work.apply();
    work.store("before", ended("Failed"));
    assert_eq!(work.apply(), NOTHING);
    assert_eq!(work.reason("a"), "WaitingForWave");
}

#[test]
fn a_hook_is_deleted_only_once_its_outcome_is_saved_and_does_not_run_again() {
    let before = annotated(
        hook("before", "pre-install"),
        "helm.sh/hook-delete-policy",
        "hook-succeeded",
    );
    let mut work = Fixture::new(&[before, config_map("a", "1")]);
    work.apply();
    work.store("before", ended("Complete"));
    assert_eq!(work.apply(), ["DeleteHook before"]);
    work.is_progress_saved = false;
    assert_eq!(work.apply(), NOTHING);
    assert_eq!(work.reason("before"), "Saving");

    work.is_progress_saved = true;
    work.cluster.remove("before");
    assert_eq!(work.apply(), ["Create a"]);
}

#[test]
fn a_dropped_object_waits_for_its_successor_to_be_healthy() {
    let mut work = Fixture::applied(&[config_map("old", "1")]);
    work.revise(Some(spec_of(&[claim("new")])));
    assert_eq!(work.prune(all_met()), NOTHING);
    work.store("new", Value::Null);
    assert_eq!(work.prune(all_met()), NOTHING);
    assert_eq!(work.reason("old"), "WaitingToPrune");
    work.store("new", bound());
    assert_eq!(work.prune(all_met()), ["old"]);
}

#[test]
fn after_apply_prunes_before_health_and_not_before_the_apply() {
    let mut work = Fixture::applied(&[config_map("old", "1")]);
    let policy = Policy {
        prune: "AfterApply".into(),
        ..Policy::default()
    };
    work.revise(Some(WorkSpec {
        policy: Some(policy),
        ..spec_of(&[claim("new")])
    }));
    assert_eq!(work.prune(all_met()), NOTHING);
    work.store("new", Value::Null);
    assert_eq!(work.prune(all_met()), ["old"]);
}

#[test]
fn an_object_that_was_unhealthy_before_holds_no_pruning() {
    let mut work = Fixture::applied(&[claim("pending"), config_map("old", "1")]);
    work.revise(Some(spec_of(&[claim("pending")])));
    assert_eq!(work.prune(all_met()), ["old"]);
}

#[test]
fn a_tombstone_removes_the_last_applied_first() {
    let mut work = Fixture::applied(&[
        in_wave("1", config_map("early", "1")),
        in_wave("2", config_map("late", "1")),
    ]);
    assert_eq!(work.prune(all_met()), NOTHING, "nothing has left the Work");
    work.revise(None);
    assert_eq!(work.prune(all_met()), ["late"]);
    assert_eq!(work.reason("early"), "WaitingToPrune");
}

#[test]
fn each_precondition_alone_holds_a_deletion() {
    let mut work = Fixture::applied(&[config_map("a", "1")]);
    work.revise(None);
    let dependent = Name::label("app").ok();
    for (preconditions, reason) in [
        (
            Preconditions {
                has_synced: false,
                ..all_met()
            },
            "WaitingForBroker",
        ),
        (
            Preconditions {
                is_batch_received: false,
                ..all_met()
            },
            "WaitingForBroker",
        ),
        (
            Preconditions {
                is_saved: false,
                ..all_met()
            },
            "Saving",
        ),
        (
            Preconditions {
                leaving_dependent: dependent,
                ..all_met()
            },
            "WaitingForDependent",
        ),
    ] {
        assert_eq!(work.prune(preconditions), NOTHING);
        assert_eq!(work.reason("a"), reason);
        assert_eq!(work.pass.waits_on_save, reason == "Saving");
    }
    assert_eq!(work.prune(all_met()), ["a"]);
}

#[test]
fn an_untracked_object_is_pruned_only_if_its_stamp_names_this_work() {
    let mut before_crash = Fixture::new(&[config_map("ours", "1"), config_map("theirs", "1")]);
    before_crash.store("ours", Value::Null);
    before_crash.owner.work = WorkKey::parse("team", "other").unwrap();
    before_crash.store("theirs", Value::Null);

    let mut work = Fixture::applied(&[config_map("a", "1")]);
    work.cluster.append(&mut before_crash.cluster);
    assert_eq!(work.prune(all_met()), ["ours"]);
}

#[test]
fn new_owners_are_looked_up_only_where_a_workload_may_not_stay() {
    let mut work = Fixture::applied(&[config_map("old", "1"), job("stays"), job("leaves")]);
    work.revise(Some(spec_of(&[job("stays")])));
    work.apply();
    let mut questions = |workload: &str, new_owner: Option<&str>| {
        let id = ObjectId {
            group: "batch".into(),
            kind: "Job".into(),
            namespace: "shop".into(),
            name: workload.into(),
        };
        let mut candidates = work.state.progress_mut().prune_candidates.iter_mut();
        let (_, old) = candidates.find(|(id, _)| id.name == "old").unwrap();
        old.users = vec![User {
            id: Arc::new(id),
            new_owner: new_owner.map(String::from),
        }];
        let ids = new_owner_questions(&work.state, &work.pass);
        ids.iter().map(|id| id.name.clone()).collect::<Vec<_>>()
    };
    assert_eq!(questions("stays", None), NOTHING);
    assert_eq!(questions("stays", Some("other")), ["stays"]);
    assert_eq!(questions("leaves", None), ["old", "leaves"]);
}
