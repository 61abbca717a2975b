//! The stored JSON of every kind of record, with no field at its default. A failure here means that
//! an existing store would lose data: give the field its old serde name, and leave the JSON alone.

use std::{marker::PhantomData, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use towline_common::model::{
    bundle::Digest,
    clock::Time,
    manifest::ObjectId,
    names::{Account, Labels, Name},
    selector,
    spec::{marks::KeepMark, policy::Deletion, rules::DeletionChoice},
    states::{
        AssignmentState, Capability, RevisionOutcome, Role, SourceFailure, TaintEffect, WorkState,
    },
};
use towline_proto::v1::{self, WorkSpec};

use super::{
    assignments::{Assignment, Desired, Divergence, RenderState, Rendering, Report},
    auth::{Grant, JoinGrant, Revocation, Token, Workspace, WorkspaceSecrets},
    broker::{Authority, BrokerLease, Generation, RestoreHistory},
    charts::{Chart, ChartOutput, ClusterChart, RunningChart},
    clusters::{
        AgentStatus, Applicant, Cluster, ClusterSecrets, ClusterSettings, DivergedWork, Member,
        Share, Taint,
    },
    credentials::{Credential, CredentialSpec},
    encoding::Encoded,
    history::{Departure, History, ObjectMove, Place},
    holds::{
        Freeze, FreezeKey, FreezeScope, Pin, Window, Withheld, WithheldChange, WithheldDirective,
    },
    inventory::{Fingerprint, Inventory, ObjectSet},
    meta::Meta,
    removal::{MarkedObject, RemovalSpec},
    revisions::{ContentSummary, Dependency, RequiredVariables, Revision, Template},
    rollouts::{Phase, Rollout, RolloutProgress, Step},
    schedules::{Allotment, Displacement, Reservation, Schedule, Shortfall, Timer, Trouble},
    sources::{AppliedRevision, Source, SyncFailure},
    works::{DeleteRequest, Owner, Work},
};
use crate::render::Portion;

#[track_caller]
fn assert_stored_as<T: Serialize + DeserializeOwned>(record: T, stored: Value) {
    assert_eq!(serde_json::to_value(record).unwrap(), stored, "written");
    let read: T = serde_json::from_str(&stored.to_string()).unwrap();
    assert_eq!(serde_json::to_value(read).unwrap(), stored, "read back");
}

fn name(text: &str) -> Name {
    Name::label(text).unwrap()
}

fn labels() -> Labels {
    [("env".into(), "prod".into())].into()
}

const DIGEST: Digest = Digest([0xab; 32]);

fn digest_json() -> Value {
    json!(format!("sha256:{}", "ab".repeat(32)))
}

fn encoded<M>() -> Encoded<M> {
    Encoded(Arc::from([1, 2, 3]), PhantomData)
}

fn spec() -> Arc<WorkSpec> {
    Arc::new(WorkSpec {
        manifests: vec!["m".into()],
        ..WorkSpec::default()
    })
}

const SPEC_JSON: &str = "CgFt";

fn object() -> ObjectId {
    ObjectId {
        group: "apps".into(),
        kind: "Deployment".into(),
        name: "web".into(),
        namespace: "shop".into(),
    }
}

fn object_json() -> Value {
    json!({"group": "apps", "kind": "Deployment", "name": "web", "namespace": "shop"})
}

fn meta() -> Meta {
    Meta {
        uid: "uid".into(),
        version: 1,
        created: Time(2),
        labels: labels(),
    }
}

fn meta_json() -> Value {
    json!({"uid": "uid", "version": 1, "created": 2, "labels": {"env": "prod"}})
}

#[test]
fn an_assignment_is_stored_as_it_always_was() {
    let assignment = Assignment {
        sequence: 1,
        ordered_at: Some(2),
        lacks_health_rules: true,
        desired: Desired::Run {
            revision: 3,
            digest: DIGEST,
        },
        suspend: true,
        pruned_through: 4,
        report: Some(Report {
            sequence: 5,
            state: AssignmentState::Healthy,
            time: Time(6),
            status: encoded(),
            objects: Some(DIGEST),
            is_carried: true,
        }),
        rendering: Some(Arc::new(Rendering {
            revision: 7,
            inputs: DIGEST,
            state: RenderState::Failed("why".into()),
            change: 17,
            confirmed: true,
        })),
        progress: Some(RolloutProgress {
            stage: 8,
            step: Step::Sent {
                since: 9,
                from: Some(10),
            },
            lost_with: Some(11),
        }),
        shares: Some(Arc::new([(12, 13)].into())),
        weight: Some(22),
        divergence: Some(Divergence::Open),
        previous: Some(14),
        rollback_to: Some(15),
        missed_rollback_to: Some(16),
        resending: true,
        running_removal_spec: Some(RemovalSpec(spec())),
        retained: true,
        arriving: true,
        chart: Some(Arc::default()),
        pin: Some(Arc::new(Pin {
            revision: 18,
            author: "ann".into(),
            reason: "why".into(),
            created: Time(19),
        })),
        withheld: Some(Arc::new(Withheld {
            change: Some(WithheldChange::Revision),
            directive: Some(WithheldDirective::Unsent {
                agent_has: Some(21),
            }),
            review_at: Some(Time(20)),
        })),
        urgent: true,
        was_healthy: true,
        soak: Some(encoded()),
        breach: Some(encoded()),
        delta_base: Some(Arc::new(DIGEST)),
        allotment: Some(Arc::new(Allotment {
            stands_in: true,
            ..Allotment::default()
        })),
    };
    let stored = json!({
        "sequence": 1, "ordered_at": 2, "lacks_health_rules": true,
        "order": {"Run": {"revision": 3, "digest": digest_json()}},
        "suspend": true, "settled": 4,
        "report": {
            "sequence": 5, "state": "Healthy", "time": 6, "status": "AQID", "is_carried": true,
            "objects": digest_json(),
        },
        "delta_base": digest_json(), "weight": 22, "allotment": {"stands_in": true},
        "rendering": {
            "revision": 7, "inputs": digest_json(), "progress": {"Failed": "why"},
            "change": 17, "confirmed": true,
        },
        "chart": ClusterChart::default(),
        "trial": {"stage": 8, "step": {"Offered": {"since": 9, "from": 10}}, "lost_with": 11},
        "shares": {"12": 13}, "divergence": "Open",
        "previous": 14, "rollback_to": 15, "missed_rollback_to": 16,
        "resending": true, "running_terms": SPEC_JSON, "retained": true, "arriving": true,
        "pin": {"revision": 18, "author": "ann", "reason": "why", "created": 19},
        "withheld": {
            "change": "Revision", "directive": {"Unsent": {"agent_has": 21}}, "review_at": 20,
        },
        "urgent": true, "was_healthy": true, "soak": "AQID", "breach": "AQID",
    });
    assert_stored_as(assignment, stored);
}

#[test]
fn a_clusters_chart_is_stored_as_it_always_was() {
    let chart = ClusterChart {
        outputs: vec![ChartOutput {
            bundle: DIGEST,
            inputs: DIGEST,
            facts: Some(DIGEST),
            is_upgrade: true,
            adopts: true,
            revision: 1,
        }],
        running: Some(RunningChart {
            output: DIGEST,
            objects: 2,
            removal_spec: RemovalSpec(spec()),
            inventory: Inventory::default(),
            marked: vec![MarkedObject {
                object: object(),
                on_prune: None,
                on_uninstall: None,
            }],
        }),
        history: History::default(),
        has_been_healthy: true,
        is_in_doubt: true,
        was_released: true,
    };
    let stored = json!({
        "outputs": [{
            "bundle": digest_json(), "inputs": digest_json(), "facts": digest_json(),
            "is_upgrade": true, "adopts": true, "revision": 1,
        }],
        "running": {
            "output": digest_json(), "objects": 2, "removal_spec": SPEC_JSON, "inventory": {},
            "marked": [{"object": object_json(), "on_prune": null, "on_uninstall": null}],
        },
        "history": {"places": [], "former_places": [], "departures": []},
        "has_been_healthy": true, "is_in_doubt": true, "was_released": true,
    });
    assert_stored_as(chart, stored);
}

#[test]
fn the_other_variants_are_stored_as_they_always_were() {
    assert_stored_as(
        [
            Desired::Remove {
                keep_resources: true,
            },
            Desired::Wait { was_told: true },
        ],
        json!([{"Remove": {"keep_resources": true}}, {"Wait": {"was_told": true}}]),
    );
    assert_stored_as(
        [
            Step::Waiting,
            Step::Progressing(1),
            Step::WasHealthy,
            Step::TimedOut,
        ],
        json!(["Behind", {"Trying": 1}, "Proved", "Late"]),
    );
    assert_stored_as(
        [
            RenderState::NotYet,
            RenderState::AwaitsClaims,
            RenderState::AwaitsShare,
            RenderState::Done,
            RenderState::Retrying("why".into()),
            RenderState::Held("why".into()),
            RenderState::AwaitsCluster,
            RenderState::AwaitsDependency(name("db")),
        ],
        json!([
            "NotYet", "AwaitsClaims", "AwaitsShare", "Done", {"Retrying": "why"}, {"Held": "why"},
            "AwaitsCluster", {"AwaitsDependency": "db"},
        ]),
    );
    assert_stored_as(Divergence::Decided, json!("Decided"));
    assert_stored_as(
        [WithheldChange::Rendering, WithheldChange::Removal],
        json!(["Rendering", "Removal"]),
    );
    assert_stored_as(WithheldDirective::Unstarted, json!("Unstarted"));
    assert_stored_as(
        [
            Phase::Running,
            Phase::RolledBack("why".into()),
            Phase::Completed,
        ],
        json!(["Running", {"RolledBack": "why"}, "Completed"]),
    );
    assert_stored_as(
        Grant::Access {
            user: "ann".into(),
            role: Role::Editor,
        },
        json!({"Access": {"user": "ann", "role": "editor"}}),
    );
}

#[test]
fn a_cluster_is_stored_as_it_always_was() {
    let member = Member {
        identity: "id".into(),
        member_uid: "uid".into(),
        join_key: "key".into(),
        join_token: "token".into(),
        generation: 1,
    };
    let member_json = json!({
        "identity": "id", "member_uid": "uid", "join_key": "key", "join_token": "token",
        "generation": 1,
    });
    let taint = Taint {
        key: "k".into(),
        value: "v".into(),
        effect: TaintEffect::NoExecute,
    };
    let diverged = DivergedWork {
        sequence: 8,
        revision: 9,
        digest: DIGEST,
    };
    let cluster = Cluster {
        meta: meta(),
        member: Some(member.clone()),
        applicant: Some(Applicant {
            member,
            labels: labels(),
            made_record: true,
        }),
        share: Some(Share {
            account: Account {
                namespace: name("shop"),
                name: name("deployer"),
            },
            accepted: true,
        }),
        removing: true,
        agent: AgentStatus {
            session: 2,
            confirmed: 3,
            connected: true,
            last_seen: Some(Time(4)),
            silent_since: 5,
            agent_version: "1.0".into(),
            capabilities: [Capability::Work].into(),
            certificate_expiry: Some(Time(6)),
            clock_skew_seconds: -7,
            api_problem: Some("down".into()),
            cannot_write: true,
            unmigrated_facts: Some(encoded()),
            platform: Some(DIGEST),
            claims: Arc::new(labels()),
            broker: "broker".into(),
        },
        settings: ClusterSettings {
            taints: [taint].into(),
            vars: labels(),
            headroom: [("cpu".into(), "64".into())].into(),
            windows: vec![Window {
                cron: "c".into(),
                duration: "d".into(),
                time_zone: "z".into(),
            }],
        },
        windows_author: "ann".into(),
        diverged_works: [(name("web"), diverged)].into(),
    };
    let stored = json!({
        "meta": meta_json(),
        "member": member_json,
        "applicant": {"member": member_json, "labels": {"env": "prod"}, "made_record": true},
        "share": {"account": {"namespace": "shop", "name": "deployer"}, "accepted": true},
        "removing": true,
        "link": {
            "session": 2, "confirmed": 3, "connected": true, "last_seen": 4, "silent_since": 5,
            "agent_version": "1.0", "capabilities": ["work.v1"], "certificate_expiry": 6,
            "clock_skew_seconds": -7, "api_problem": "down", "cannot_write": true,
            "facts": "AQID", "platform": digest_json(), "claims": {"env": "prod"}, "broker": "broker",
        },
        "settings": {
            "taints": [{"key": "k", "value": "v", "effect": "NoExecute"}],
            "vars": {"env": "prod"},
            "windows": [{"cron": "c", "duration": "d", "time_zone": "z"}], "headroom": {"cpu": "64"},
        },
        "windows_author": "ann",
        "strays": {"web": {"sequence": 8, "revision": 9, "digest": digest_json()}},
    });
    assert_stored_as(cluster, stored);
    assert_stored_as(ClusterSecrets(labels()), json!({"env": "prod"}));
}

fn revision() -> Revision {
    let objects = ObjectSet {
        fixed: vec![Fingerprint::of(&object())],
        variable: vec![object()],
    };
    let marked = MarkedObject {
        object: object(),
        on_prune: Some(KeepMark::ArgoPrune),
        on_uninstall: Some(KeepMark::ArgoDelete),
    };
    let dependency = Dependency {
        uid: "uid".into(),
        revision: 5,
    };
    Revision {
        number: 1,
        digest: DIGEST,
        objects: 2,
        created: Time(3),
        author: "ann".into(),
        outcome: Some(RevisionOutcome::Completed),
        note: "note".into(),
        message: "why".into(),
        replicas: [4].into(),
        divides_by_workload: true,
        template: Some(Arc::new(Template {
            targets: spec(),
            variables: ["name".into()].into(),
            required: Some(RequiredVariables {
                everywhere: ["vars.a".into()].into(),
                by_override: [(1, ["vars.b".into()].into())].into(),
            }),
            chart: Some(Chart {
                title: "shop-1.2.3".into(),
                reads_version: true,
                api_groups: Some(["apps".into()].into()),
                may_look_up: true,
                renders_to_agree: 2,
                expected: objects.fixed.clone(),
            }),
        })),
        summary: Some(Arc::new(ContentSummary {
            removal_spec: RemovalSpec(spec()),
            inventory: Inventory {
                deletable: objects.clone(),
                kept: objects,
            },
            marked: vec![marked],
            has_extended_paths: true,
        })),
        dependencies: [(name("db"), dependency)].into(),
        restores: Some(6),
        urgent: true,
        confirmed: true,
    }
}

fn revision_json() -> Value {
    let objects = json!({"fixed": [10388766967856787516_u64], "variable": [object_json()]});
    let marked =
        json!({"object": object_json(), "on_prune": "ArgoPrune", "on_uninstall": "ArgoDelete"});
    let chart = json!({
        "title": "shop-1.2.3", "reads_version": true, "api_groups": ["apps"], "may_look_up": true,
        "renders_to_agree": 2, "expected": objects["fixed"],
    });
    json!({
        "number": 1, "digest": digest_json(), "objects": 2, "created": 3, "author": "ann",
        "outcome": "Completed", "note": "note", "message": "why", "replicas": [4],
        "divides_by_workload": true,
        "template": {
            "targets": SPEC_JSON, "variables": ["name"], "chart": chart,
            "required": {"everywhere": ["vars.a"], "by_override": {"1": ["vars.b"]}},
        },
        "urgent": true,
        "outline": {
            "terms": SPEC_JSON, "inventory": {"deletable": objects, "kept": objects},
            "marked": [marked], "has_extended_paths": true,
        },
        "dependencies": {"db": {"uid": "uid", "revision": 5}}, "restores": 6, "confirmed": true,
    })
}

#[test]
fn a_work_is_stored_as_it_always_was() {
    let place = Place {
        api_version: "v1".into(),
        kind: "Secret".into(),
        namespace: "shop".into(),
    };
    let place_json = json!({"api_version": "v1", "kind": "Secret", "namespace": "shop"});
    let work = Work {
        meta: meta(),
        spec: spec(),
        latest: revision(),
        earlier: vec![revision()],
        history: Arc::new(History {
            places: [place.clone()].into(),
            former_places: vec![(place, 1)],
            departures: vec![Departure {
                object: object(),
                choice: DeletionChoice {
                    deletion: Deletion::Keep,
                    by_rule: true,
                },
                mark: Some(KeepMark::Helm),
                sequence: 2,
            }],
            moves: vec![ObjectMove {
                object: object(),
                new_owner: name("api"),
                sequence: 3,
            }],
        }),
        deletion: Some(DeleteRequest {
            keep_resources: true,
            forced: true,
        }),
        decided: 4,
        rollout: Some(Rollout {
            phase: Phase::Halted("why".into()),
            paused: true,
            last_good: Some(5),
            passed: ["canary".into()].into(),
            approved: ["europe".into()].into(),
            soaking: Some(("asia".into(), 6)),
            confirming: true,
            unchecked: true,
            tolerated: 7,
            excused: 8,
            urgent: true,
        }),
        failed_over: [name("a")].into(),
        awaited: [name("b")].into(),
        rebuilt: true,
        revived: true,
        recent_losses: [(name("c"), Time(9))].into(),
        traceparent: Some("00-a-b-01".into()),
        owner: Some(Owner {
            name: "source/fleet".into(),
            applied: Some(DIGEST),
        }),
        released_document: Some(DIGEST),
        announced: Some(WorkState::Degraded),
        schedule: Arc::new(Schedule {
            revision: 3,
            ..Schedule::default()
        }),
    };
    let stored = json!({
        "meta": meta_json(), "spec": SPEC_JSON,
        "latest": revision_json(), "earlier": [revision_json()],
        "history": {
            "places": [place_json], "former_places": [[place_json, 1]],
            "departures": [{
                "object": object_json(), "choice": {"deletion": "Keep", "by_rule": true},
                "mark": "Helm", "sequence": 2,
            }],
            "moves": [{"object": object_json(), "heir": "api", "sequence": 3}],
        },
        "deletion": {"keep_resources": true, "forced": true}, "decided": 4,
        "rollout": {
            "phase": {"Halted": "why"}, "paused": true, "last_good": 5, "passed": ["canary"],
            "approved": ["europe"], "soaking": ["asia", 6], "confirming": true, "tolerated": 7,
            "excused": 8, "urgent": true, "unchecked": true,
        },
        "failed_over": ["a"], "awaited": ["b"], "rebuilt": true, "revived": true,
        "recent_losses": {"c": 9}, "traceparent": "00-a-b-01",
        "owner": {"name": "source/fleet", "applied": digest_json()},
        "released_document": digest_json(), "announced": "Degraded", "schedule": {"revision": 3},
    });
    assert_stored_as(work, stored);
}

#[test]
fn credentials_are_stored_as_they_always_were() {
    let token = Token {
        workspace: Some(name("shop")),
        hash: "hash".into(),
        created: Time(1),
        expires: Some(Time(2)),
        creator: "ann".into(),
        grant: Grant::Join(JoinGrant {
            cluster: Some(name("a")),
            replace: true,
            labels: labels(),
            manual_approval: true,
            uses: 4,
            used: 3,
            denied: ["key".into()].into(),
        }),
    };
    let stored = json!({
        "workspace": "shop", "hash": "hash", "created": 1, "expires": 2, "creator": "ann",
        "grant": {"Join": {
            "cluster": "a", "replace": true, "labels": {"env": "prod"}, "manual_approval": true,
            "uses": 4, "used": 3, "denied": ["key"],
        }},
    });
    assert_stored_as(token, stored);

    let authority = Authority {
        broker_id: "id".into(),
        generations: vec![Generation {
            number: 1,
            root: "root".into(),
            bridge: Some("bridge".into()),
        }],
        key: "key".into(),
    };
    let stored = json!({
        "broker_id": "id", "key": "key",
        "generations": [{"number": 1, "root": "root", "bridge": "bridge"}],
    });
    assert_stored_as(authority, stored);

    let revocation = Revocation {
        time: Time(1),
        replaced: true,
    };
    assert_stored_as(revocation, json!({"time": 1, "replaced": true}));
}

#[test]
fn workspaces_restores_and_leases_are_stored_as_they_always_were() {
    let rule = v1::HealthRule {
        r#match: Some(v1::Match::default()),
        health: None,
    };
    let salt = [7; 16];
    let workspace = Workspace {
        uid: "uid".into(),
        created: Time(1),
        salt,
        health_rules: vec![rule],
        vars: labels(),
        kept_revisions: Some(2),
    };
    let stored = json!({
        "uid": "uid", "created": 1, "salt": salt, "health_rules": ["CgA="],
        "vars": {"env": "prod"}, "kept_revisions": 2,
    });
    assert_stored_as(workspace, stored);
    assert_stored_as(WorkspaceSecrets(labels()), json!({"env": "prod"}));

    let restores = RestoreHistory {
        gaps: vec![(1, 2)],
        overruled: 3,
        overruled_works: [(name("shop"), [(name("web"), 4)].into())].into(),
        revocations_since: Time(5),
    };
    let stored = json!({
        "gaps": [[1, 2]], "overruled": 3, "overruled_works": {"shop": {"web": 4}},
        "revocations_since": 5,
    });
    assert_stored_as(restores, stored);

    let lease = BrokerLease {
        address: "host:1".into(),
        renewed: Time(1),
    };
    assert_stored_as(lease, json!({"address": "host:1", "renewed": 1}));
}

#[test]
fn a_source_is_stored_as_it_always_was() {
    let source = Source {
        meta: meta(),
        spec: Arc::new(v1::SourceSpec {
            path: "p".into(),
            ..Default::default()
        }),
        webhook_secret: "secret".into(),
        suspended: true,
        restored: true,
        pending: true,
        asked_sync: 2,
        answered_sync: 1,
        confirmed: Some("b".into()),
        applied: Some(AppliedRevision {
            revision: "a".into(),
            reference: "main".into(),
            subject: "Add the shop".into(),
            time: Time(3),
            warnings: vec!["mind".into()],
        }),
        failure: Some(SyncFailure {
            reason: SourceFailure::NeedsConfirmation,
            message: "why".into(),
            revision: "b".into(),
        }),
        wanted: [Name::subdomain("shop").unwrap()].into(),
    };
    let stored = json!({
        "meta": meta_json(), "spec": "GgFw", "webhook_secret": "secret",
        "suspended": true, "restored": true,
        "pending": true, "asked_sync": 2, "answered_sync": 1, "confirmed": "b",
        "applied": {
            "revision": "a", "reference": "main", "subject": "Add the shop", "time": 3,
            "warnings": ["mind"],
        },
        "failure": {"reason": "NeedsConfirmation", "message": "why", "revision": "b"},
        "wanted": ["shop"],
    });
    assert_stored_as(source, stored);
}

#[test]
fn a_credential_to_fetch_with_is_stored_as_it_always_was() {
    let credential = Credential {
        meta: meta(),
        spec: CredentialSpec {
            url: "u".into(),
            username: "n".into(),
            password: "p".into(),
            token: "t".into(),
            ssh_key: "s".into(),
            known_hosts: "k".into(),
            ca: "c".into(),
            plain_http: true,
        },
    };
    let stored = json!({
        "meta": meta_json(),
        "spec": {
            "url": "u", "username": "n", "password": "p", "token": "t", "ssh_key": "s",
            "known_hosts": "k", "ca": "c", "plain_http": true,
        },
    });
    assert_stored_as(credential, stored);
}

#[test]
fn a_freeze_is_stored_as_it_always_was() {
    let scope = FreezeScope {
        cluster: Some(name("a")),
        selector: Arc::new(selector::parse("env=prod").unwrap()),
        work: Some(name("web")),
    };
    let key = FreezeKey {
        workspace: name("shop"),
        only_on: scope.cluster.clone(),
        scope: scope.id(),
    };
    assert_eq!(key.name(), "a@a@web@env=prod");
    assert_eq!(FreezeKey::parse(name("shop"), &key.name()), Some(key));
    let freeze = Freeze {
        scope,
        author: "ann".into(),
        reason: "why".into(),
        stop_repair: true,
        created: Time(1),
        ends: Some(Time(2)),
        sequence: 3,
    };
    let stored = json!({
        "scope": {"cluster": "a", "selector": "CgsKA2VudhIEcHJvZA==", "work": "web"},
        "author": "ann", "reason": "why", "stop_repair": true, "created": 1, "ends": 2,
        "sequence": 3,
    });
    assert_stored_as(freeze, stored);
}

#[test]
fn a_platform_is_stored_and_named_as_it_always_was() {
    let api = towline_proto::v1::ServedApi {
        group_version: "v1".into(),
        kinds: vec!["Pod".into()],
    };
    let platform = super::Platform::new("v1.34.0".into(), vec![api]);
    assert_eq!(
        platform.digest().to_string(),
        "sha256:e7b6c5d80f5f48b36284935fd951b1e17b9643de27112fbd830cd98eadd4cf4f"
    );
    let stored = json!({"kubernetes_version": "v1.34.0", "apis": "KgkKAnYxEgNQb2Q="});
    assert_stored_as(platform, stored);
}

#[test]
fn schedules_and_allotments() {
    let timer = Timer {
        since: 1,
        counted_millis: 2,
    };
    let timer_json = json!({"since": 1, "counted_millis": 2});
    let displacement = Displacement {
        trouble: Trouble::Silent,
        times: 3,
        lost: [("w".into(), 4)].into(),
        cooling: Some(timer),
        well: Some(timer),
        is_over: true,
        stood_in: true,
    };
    let schedule = Schedule {
        due: Some(5),
        held_back: Some(8),
        decided: 6,
        revision: 7,
        shortfall: Some(Shortfall {
            message: "why".into(),
            has_prospects: true,
        }),
        displaced: [(name("a"), displacement)].into(),
        is_shrinking: true,
        last_draw: Some(timer),
    };
    let stored = json!({
        "held_back": 8,
        "due": 5, "decided": 6, "revision": 7, "is_shrinking": true, "last_draw": timer_json,
        "shortfall": {"message": "why", "has_prospects": true},
        "displaced": {"a": {
            "trouble": "Silent", "times": 3, "lost": {"w": 4}, "cooling": timer_json,
            "well": timer_json, "is_over": true, "stood_in": true,
        }},
    });
    assert_stored_as(schedule, stored);

    let portions = || {
        [(
            "w".into(),
            Portion {
                replicas: 1,
                min: 2,
                max: 3,
            },
        )]
        .into()
    };
    let portions_json = json!({"w": {"replicas": 1, "min": 2, "max": 3}});
    let allotment = Allotment {
        portions: [(4, portions())].into(),
        shrinks_to: portions(),
        borrowed: [("w".into(), 5)].into(),
        stands_in: true,
        weight: Some(6),
        deferred: Some(9),
        reservation: Some(Reservation {
            sequence: 7,
            scheduler: 8,
        }),
        troubles: [(Trouble::Unhealthy, timer), (Trouble::Unschedulable, timer)].into(),
    };
    let stored = json!({
        "portions": {"4": portions_json}, "shrinks_to": portions_json, "borrowed": {"w": 5},
        "deferred": 9, "stands_in": true, "weight": 6, "reservation": {"sequence": 7, "scheduler": 8},
        "troubles": {"Unhealthy": timer_json, "Unschedulable": timer_json},
    });
    assert_stored_as(allotment, stored);
}
