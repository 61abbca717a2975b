use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use towline_common::model::{
    manifest::{ObjectId, masking::SECRET_FIELDS_ANNOTATION},
    names::Name,
    spec::policy::Existing,
    states::ObjectState,
};
use towline_proto::v1::{Bundle, Match, Rule, WorkSpec};

use super::{
    apply::{
        drift::differences,
        manifest::{Scaling, desired_object},
    },
    health::assess,
    object::{
        fields::{Managers, pointer},
        finding::{Finding, Sensitivity},
        live::{Live, Stamp},
        ownership::{Owner, OwnerIntent, Ownership, marks},
    },
    plan::{
        ApplyPlan,
        jobs::{Outcome, Repeat, Run, Runs, Transition},
    },
};
use crate::{member::ApiError, work::WorkKey};

fn plan(manifests: &[Value], rules: Vec<Rule>) -> ApplyPlan {
    let spec = WorkSpec {
        manifests: manifests.iter().map(Value::to_string).collect(),
        rules,
        ..WorkSpec::default()
    };
    ApplyPlan::new(Bundle {
        spec: Some(spec),
        ..Bundle::default()
    })
    .unwrap()
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A live object, with the fields of its spec that we hold and those that `other_manager` does.
fn live(spec: Value, ours: Value, other_manager: &str, theirs: Value) -> Value {
    let entry = |manager, operation, fields| json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": fields}});
    json!({"metadata": {"name": "a", "managedFields": [entry("towline", "Apply", ours), entry(other_manager, "Update", theirs)]}, "spec": spec})
}

fn drift(spec: Value, live: &Value) -> Vec<String> {
    let found = differences(&object("v1", "A", "a", spec), live, &Managers::of(live));
    found
        .into_iter()
        .map(|difference| {
            format!(
                "{} {}",
                pointer(&difference.path),
                difference.manager.unwrap_or_default()
            )
        })
        .collect()
}

#[test]
fn only_a_field_that_we_lost_and_that_differs_has_drifted() {
    let wanted = json!({"cpu": "1000m", "env": [], "a": 1, "b": 1, "c": false});
    let found = live(
        json!({"cpu": "1", "a": 2, "b": 1, "added": 1}),
        json!({"f:cpu": {}}),
        "other",
        json!({"f:a": {}, "f:b": {}, "f:added": {}}),
    );
    assert_eq!(drift(wanted, &found), ["/spec/a other", "/spec/c "]);
}

#[test]
fn items_are_matched_by_key_and_a_whole_value_by_all_of_it() {
    let ours = json!({"f:containers": {"k:{\"name\":\"app\"}": {".": {}, "f:name": {}}}});
    let theirs = json!({"f:selector": {}, "f:containers": {"k:{\"name\":\"app\"}": {"f:image": {}}, "k:{\"name\":\"proxy\"}": {".": {}}}});
    let found = live(
        json!({"containers": [{"name": "proxy"}, {"name": "app", "image": "2"}], "selector": {"a": "1", "b": "2"}}),
        ours,
        "other",
        theirs,
    );
    let wanted = json!({"containers": [{"name": "app", "image": "1"}, {"name": "gone", "image": "1"}], "selector": {"a": "1"}});
    assert_eq!(
        drift(wanted, &found),
        [
            "/spec/containers/0/image other",
            "/spec/containers/1 ",
            "/spec/selector other"
        ]
    );
}

#[test]
fn what_the_server_filled_into_a_value_that_is_ours_whole_is_no_drift() {
    let found = live(
        json!({"ref": {"group": "rbac", "divisor": "1"}, "pods": {}}),
        json!({"f:ref": {}, "f:pods": {}}),
        "other",
        json!({}),
    );
    let found = json!({"spec": found["spec"], "metadata": {"managedFields": [found["metadata"]["managedFields"][0]]}});
    assert_eq!(
        drift(
            json!({"ref": {"group": "", "divisor": 1, "gone": "x"}, "pods": {"matchLabels": {}}}),
            &found
        ),
        ["/spec/ref/gone "]
    );
}

#[test]
fn replicas_yield_only_while_an_autoscaler_could_have_set_them() {
    let plan = plan(
        &[object("apps/v1", "Deployment", "a", json!({"replicas": 2}))],
        vec![],
    );
    let after = |replicas: u32, scaler, has_autoscaler| {
        let found = live(
            json!({"replicas": replicas}),
            json!({}),
            scaler,
            json!({"f:replicas": {}}),
        );
        desired_object(
            &plan.targets[0],
            &found,
            Scaling::autoscaled_if(has_autoscaler),
        )["spec"]["replicas"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(
        [
            after(5, "kube-controller-manager", true),
            after(5, "kube-controller-manager", false)
        ],
        [5, 2]
    );
    assert_eq!(
        [
            after(0, "kubectl", true),
            after(0, "keda", true),
            after(0, "keda", false)
        ],
        [2, 0, 2]
    );
}

#[test]
fn a_placeholder_yields_to_a_controller_and_not_to_a_hand() {
    let plan = plan(
        &[object(
            "v1",
            "A",
            "a",
            json!({"caBundle": "Cg==", "size": 1}),
        )],
        vec![],
    );
    let fields = json!({"f:caBundle": {}, "f:size": {}});
    let after = |other_manager| {
        desired_object(
            &plan.targets[0],
            &live(
                json!({"caBundle": "real", "size": 2}),
                json!({}),
                other_manager,
                fields.clone(),
            ),
            Scaling::ByManifest,
        )["spec"]
            .take()
    };
    assert_eq!(after("cainjector"), json!({"caBundle": "real", "size": 1}));
    assert_eq!(
        after("kubectl-edit"),
        json!({"caBundle": "Cg==", "size": 1})
    );
}

#[test]
fn an_ignored_field_follows_its_container_past_an_injected_one() {
    let rule = Rule {
        ignore_fields: vec!["/spec/containers/0/image".into()],
        ..Rule::default()
    };
    let plan = plan(
        &[object(
            "v1",
            "A",
            "a",
            json!({"containers": [{"name": "app", "image": "1"}]}),
        )],
        vec![rule],
    );
    let found = json!({"spec": {"containers": [{"name": "proxy", "image": "p"}, {"name": "app", "image": "7"}]}});
    assert_eq!(
        desired_object(&plan.targets[0], &found, Scaling::ByManifest)["spec"]["containers"],
        json!([{"name": "app", "image": "7"}])
    );
}

#[test]
fn no_refusal_of_a_secret_repeats_the_servers_words() {
    let id = ObjectId {
        kind: "Secret".into(),
        ..ObjectId::default()
    };
    let messages = [
        "admission webhook \"w\" denied the request: hunter2",
        "failed calling webhook \"w\": hunter2",
    ];
    let cases = [400, 401, 403, 404, 422, 429, 500, 503]
        .into_iter()
        .flat_map(|code| messages.map(|message| (code, message)));
    for (code, message) in cases.chain([
        (422, "data[k]: Invalid value: \"hunter2\""),
        (500, "failed to create typed patch object: hunter2"),
    ]) {
        let finding = Finding::of_error(
            &ApiError::from_response(code, json!({"message": message}).to_string().as_bytes()),
            &id,
        );
        assert!(!finding.message.contains("hunter2"), "{code} {message}");
    }
}

#[test]
fn a_refusal_of_an_object_that_was_rendered_with_secrets_keeps_the_field_and_not_the_value() {
    let mut manifest = object("apps/v1", "Deployment", "a", json!({"key": "hunter2"}));
    manifest["metadata"]["annotations"] = json!({SECRET_FIELDS_ANNOTATION: r#"[["spec","key"]]"#});
    let target = &plan(&[manifest], vec![]).targets[0];
    let causes = json!([{"field": "spec.key", "reason": "FieldValueInvalid"}]);
    let answer =
        json!({"message": "spec.key: Invalid value: hunter2", "details": {"causes": causes}});
    let error = ApiError::from_response(422, answer.to_string().as_bytes());
    let sensitivity = Sensitivity::secret_if(target.holds_secrets);
    let message = Finding::of_refusal(&error, &target.id, sensitivity).message;
    assert!(
        message.contains("spec.key") && !message.contains("hunter2"),
        "{message}"
    );
}

#[test]
fn a_gateway_or_route_is_healthy_only_once_its_controller_says_so() {
    let id = ObjectId {
        group: "gateway.networking.k8s.io".into(),
        ..ObjectId::default()
    };
    let health = |status| {
        assess(
            &id,
            &json!({"metadata": {"generation": 2}, "status": status}),
            true,
            None,
        )
        .0
    };
    let conditions = |status, seen| {
        let programmed = json!({"type": "Programmed", "status": status, "reason": "Pending", "observedGeneration": seen});
        json!({"conditions": [{"type": "Accepted", "status": "True"}, programmed]})
    };
    assert_eq!(health(conditions("Unknown", None)).reason, "Pending");
    assert_eq!(health(conditions("True", Some(1))).reason, "NotObserved");
    assert_eq!(
        health(conditions("True", Some(2))).state,
        ObjectState::Healthy
    );
    let refused = json!({"conditions": [{"type": "ResolvedRefs", "status": "False", "reason": "BackendNotFound"}]});
    assert_eq!(
        health(json!({"parents": [conditions("True", Some(2)), refused]})).reason,
        "BackendNotFound"
    );
}

#[test]
fn a_rollback_presumes_only_the_jobs_from_before_its_record() {
    let with_job = |name: &str| plan(&[object("batch/v1", "Job", name, json!({}))], vec![]);
    let old = with_job("old");
    let after_rollback_to = |revision| {
        let mut runs = Runs {
            complete_since: 3,
            ..Runs::default()
        };
        runs.begin(
            Some(&with_job("new")),
            &old,
            revision,
            Transition::Rollback(revision),
        );
        runs.by_hash.remove(&*old.targets[0].hash)
    };
    assert_eq!(after_rollback_to(2), Some(Run::PRESUMED));
    assert_eq!(after_rollback_to(3), None);
}

#[test]
fn the_record_of_jobs_drops_the_oldest_and_says_so() {
    let run = |sequence| Run {
        outcome: Outcome::Succeeded,
        uid: String::new(),
        sequence,
        repeat: Repeat::AsRepair,
    };
    let by_hash = (0..300)
        .map(|sequence| (sequence.to_string(), run(sequence)))
        .collect();
    let mut runs = Runs {
        by_hash,
        complete_since: 0,
    };
    runs.begin(None, &plan(&[], vec![]), 301, Transition::Forward);
    assert_eq!(
        runs.by_hash.values().map(|run| run.sequence).min(),
        Some(44)
    );
    assert_eq!(runs.complete_since, 301);
}

#[test]
fn a_custom_resource_needs_a_good_sign_and_no_bad_one() {
    let is_healthy = |group: &str, kind: &str, status: Value| {
        let id = ObjectId {
            group: group.into(),
            kind: kind.into(),
            ..ObjectId::default()
        };
        assess(&id, &json!({"status": status}), true, None).0.state == ObjectState::Healthy
    };
    let conditions = |pairs: &[(&str, &str)]| {
        let all: Vec<_> = pairs
            .iter()
            .map(|(kind, status)| json!({"type": kind, "status": status}))
            .collect();
        json!({"conditions": all})
    };
    assert!(is_healthy(
        "autoscaling",
        "HorizontalPodAutoscaler",
        Value::Null
    ));
    assert!(is_healthy("networking.k8s.io", "ServiceCIDR", Value::Null));
    assert!(!is_healthy(
        "snapshot.storage.k8s.io",
        "VolumeSnapshot",
        json!({"readyToUse": false})
    ));
    assert!(!is_healthy(
        "gateway.networking.k8s.io",
        "HTTPRoute",
        json!({"parents": []})
    ));
    assert!(is_healthy(
        "example.test",
        "Database",
        json!({"phase": "Running"})
    ));
    assert!(!is_healthy(
        "example.test",
        "Backup",
        json!({"phase": "Running"})
    ));
    assert!(is_healthy(
        "example.test",
        "Key",
        conditions(&[("Synced", "True")])
    ));
    assert!(!is_healthy(
        "s3.aws.upbound.io",
        "Bucket",
        conditions(&[("Synced", "True")])
    ));
    assert!(!is_healthy(
        "s3.aws.upbound.io",
        "Bucket",
        conditions(&[("Ready", "True"), ("Synced", "False")])
    ));
}

/// In the order in which they must be applied.
const KINDS: [(&str, &str); 6] = [
    ("v1", "Namespace"),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("v1", "ServiceAccount"),
    ("v1", "Pod"),
    ("example.test/v1", "Widget"),
    (
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
    ),
];

fn owner(broker: u8, workspace: u8, work: u8) -> Owner {
    let work = WorkKey::parse(&format!("s{workspace}"), &format!("w{work}")).unwrap();
    Owner {
        broker: format!("b{broker}"),
        agent: Name::label(&format!("agent{broker}")).unwrap(),
        work,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn the_order_follows_waves_and_kinds_and_never_the_files(
        objects in prop::collection::vec((0..KINDS.len(), prop::option::of(-2..3i32)), 1..24),
        seed: u64,
    ) {
        let name = |index: usize| format!("o{index}");
        let mut manifests: Vec<_> = objects
            .iter()
            .enumerate()
            .map(|(index, (kind, _))| {
                object(KINDS[*kind].0, KINDS[*kind].1, &name(index), json!({}))
            })
            .collect();
        let rule = |(index, (_, wave)): (usize, &(usize, Option<i32>))| Rule {
            r#match: Some(Match {
                name: name(index),
                ..Match::default()
            }),
            wave: *wave,
            ..Rule::default()
        };
        let order = |manifests: &[Value]| -> Vec<usize> {
            let plan = plan(manifests, objects.iter().enumerate().map(rule).collect());
            plan.order
                .iter()
                .map(|index| plan.targets[*index].id.name[1..].parse().unwrap())
                .collect()
        };
        let first = order(&manifests);
        fastrand::Rng::with_seed(seed).shuffle(&mut manifests);
        prop_assert_eq!(&order(&manifests), &first);

        let lowest = objects
            .iter()
            .map(|(_, wave)| wave.unwrap_or(0))
            .min()
            .unwrap();
        let rank = |index: &usize| {
            (
                objects[*index]
                    .1
                    .unwrap_or(if objects[*index].0 < 2 { lowest } else { 0 }),
                objects[*index].0.max(1),
            )
        };
        prop_assert!(first.iter().map(rank).is_sorted());
        prop_assert_eq!(first.len(), objects.len());
    }

    #[test]
    fn an_object_has_one_owner_and_is_never_taken_from_a_work_that_wants_it(
        holder in (0..2u8, 0..2u8, 0..2u8),
        released: bool,
        is_copy: bool,
        adopts: bool,
        owner_intent in 0..4usize,
    ) {
        let id = ObjectId {
            kind: "ConfigMap".into(),
            name: "a".into(),
            namespace: "n".into(),
            group: String::new(),
        };
        let stamped = ObjectId {
            name: if is_copy {
                "original".into()
            } else {
                "a".into()
            },
            ..id.clone()
        };
        let mut metadata = marks(&Stamp {
            released,
            ..owner(holder.0, holder.1, holder.2).stamp(&stamped, "n", 1, "h")
        });
        metadata["name"] = "a".into();
        metadata["namespace"] = "n".into();
        let live = Live::parse(&json!({"metadata": metadata}).to_string()).unwrap();
        let is_held = !released && !is_copy;
        let owner_intent = [
            OwnerIntent::Wants,
            OwnerIntent::Releases,
            OwnerIntent::Unsettled,
            OwnerIntent::NotHere,
        ][owner_intent];

        for who in (0..8u8).map(|bits| (bits >> 2, bits >> 1 & 1, bits & 1)) {
            let asker = owner(who.0, who.1, who.2);
            let ownership = asker.ownership(
                &id,
                &live,
                |_| false,
                adopts.then_some(Existing::Adopt),
                |_| owner_intent,
            );
            let is_neighbour = (who.0, who.1) == (holder.0, holder.1);
            prop_assert_eq!(asker.owns(&id, &live), is_held && who == holder);
            match ownership {
                Ownership::Ours => prop_assert!(is_held && who == holder),
                Ownership::Take => prop_assert!(
                    is_neighbour && !is_copy && (released || owner_intent == OwnerIntent::Releases)
                ),
                Ownership::Adopt => prop_assert!(
                    adopts
                        && (!is_held || who.0 == holder.0 && owner_intent == OwnerIntent::NotHere)
                ),
                Ownership::Refused(_) => prop_assert!(who != holder || is_copy),
                Ownership::Use | Ownership::Fill => {
                    prop_assert!(false, "it is no Namespace, and Kubernetes does not make it")
                }
            }
        }
    }
}
