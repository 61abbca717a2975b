use serde::Deserialize;
use serde_json::{Value, json};
use towline_common::{
    kubernetes::install::FIELD_MANAGER,
    model::{
        manifest::{self, ObjectId},
        spec::{cel::Condition, rules::HealthCheck},
        states::ObjectState,
    },
};

use super::{definition::can_have_status, operators::tests::read_examples};
use crate::executor::decide::{health::assess, object::finding::Finding};

/// Objects of one kind, each with the health that it must have.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Examples {
    kind: String,
    pub(crate) examples: Vec<Example>,
}

#[derive(Debug, Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Example {
    /// The state, and after a slash the reason if that matters.
    pub(crate) is: String,
    generation: Option<i64>,
    annotations: Value,
    spec: Value,
    status: Value,
    /// Short for `status.conditions`: `Type=Status` or `Type=Status/Reason`, with spaces between.
    conditions: String,
}

impl Examples {
    pub(crate) fn id(&self) -> ObjectId {
        id(&self.kind)
    }
}

impl Example {
    pub(crate) fn object(&self) -> Value {
        let mut object =
            json!({"metadata": {"generation": self.generation.unwrap_or(1)}, "spec": self.spec});
        object["metadata"]["annotations"] = self.annotations.clone();
        object["status"] = self.status.clone();
        let condition = |text: &str| {
            let pieces: Vec<_> = text.split(['=', '/']).collect();
            json!({"type": pieces[0], "status": pieces[1], "reason": pieces.get(2).unwrap_or(&"")})
        };
        if !self.conditions.is_empty() {
            object["status"]["conditions"] = self.conditions.split(' ').map(condition).collect();
        }
        object
    }
}

fn id(kind: &str) -> ObjectId {
    let pieces: Vec<_> = kind.split('/').collect();
    ObjectId {
        group: pieces[0].into(),
        kind: pieces[1].into(),
        ..ObjectId::default()
    }
}

fn health(kind: &str, object: &Value) -> Finding {
    assess(&id(kind), object, true, None).0
}

fn state_and_reason(finding: &Finding) -> String {
    format!("{}/{}", finding.state.as_str(), finding.reason)
}

pub(crate) fn check_all(all: &[Examples]) {
    let mut wrong = Vec::new();
    for Examples { kind, examples } in all {
        for example in examples {
            let finding = health(kind, &example.object());
            if example.is != state_and_reason(&finding) && example.is != finding.state.as_str() {
                wrong.push(format!(
                    "{kind} {} is {}, not {}",
                    example.object(),
                    state_and_reason(&finding),
                    example.is
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_conventions_and_the_built_in_kinds_are_read_as_their_controllers_mean_them() {
    check_all(&read_examples(include_str!("examples.yaml")));
}

fn entry(manager: &str, operation: &str, fields: Value) -> Value {
    json!({"manager": manager, "operation": operation, "fieldsV1": fields})
}

#[test]
fn only_a_suspension_by_the_manifest_lets_the_work_go_on() {
    let suspended_by = |manager, operation| {
        let managers = [entry(
            manager,
            operation,
            json!({"f:spec": {"f:suspend": {}}}),
        )];
        let metadata = json!({"generation": 2, "managedFields": managers});
        let object = json!({"metadata": metadata, "spec": {"suspend": true}, "status": {"observedGeneration": -1}});
        state_and_reason(&health("helm.toolkit.fluxcd.io/HelmRelease", &object))
    };
    assert_eq!(suspended_by(FIELD_MANAGER, "Apply"), "Healthy/Suspended");
    assert_eq!(suspended_by("flux", "Update"), "Progressing/Suspended");
}

#[test]
fn a_status_that_nobody_wrote_is_no_evidence() {
    let with = |other: Value| {
        let managers = [entry(FIELD_MANAGER, "Apply", json!({"f:spec": {}})), other];
        let object =
            json!({"metadata": {"managedFields": managers}, "status": {"phase": "Active"}});
        state_and_reason(&health("example.test/Widget", &object))
    };
    assert_eq!(
        with(entry("kubectl-label", "Update", json!({"f:metadata": {}}))),
        "Progressing/NoStatus"
    );
    assert_eq!(
        with(entry(
            "operator",
            "Update",
            json!({"f:status": {"f:phase": {}}})
        )),
        "Healthy/"
    );
    assert_eq!(
        with(entry("before-first-apply", "Update", json!({}))),
        "Healthy/"
    );
}

#[test]
fn a_kind_without_a_status_subresource_waits_only_if_it_is_known_to_get_a_status() {
    let state = |kind| assess(&id(kind), &json!({}), false, None).0.state;
    assert_eq!(state("example.test/Widget"), ObjectState::Healthy);
    assert_eq!(state("example.test/ScheduledBackup"), ObjectState::Healthy);
    assert_eq!(state("argoproj.io/Workflow"), ObjectState::Progressing);
    assert_eq!(state("argoproj.io/Application"), ObjectState::Progressing);
}

#[test]
fn the_suggested_rule_can_be_pasted_and_quotes_no_free_text() {
    for (status, expression) in [
        (Value::Null, "true"),
        (
            json!({"phase": "Humming", "note": "hunter2"}),
            "object.status.phase == 'Humming'",
        ),
        (
            json!({"phase": "it's \"hunter2\""}),
            "has(object.status.phase)",
        ),
        (
            json!({"state": "hunter2", "warm": true}),
            "object.status.warm",
        ),
        (
            json!({"conditions": [{"type": "Warm", "status": "True", "message": "hunter2"}]}),
            "c.type == 'Warm'",
        ),
        (
            json!({"observedGeneration": 1, "key": "hunter2"}),
            ">= object.metadata.generation",
        ),
        (
            json!({"observedGeneration": 2}),
            ">= object.metadata.generation",
        ),
        (
            json!({"conditions": [{"type": "example.test/Hot", "status": "True"}]}),
            "c.type == 'example.test/Hot'",
        ),
        (
            json!({"conditions": [{"type": "Cold", "status": "False"}]}),
            "c.type == 'Cold' && c.status == 'False'",
        ),
        (
            json!({"conditions": [{"type": "Hot", "status": true}]}),
            "c.type == 'Hot' && c.status == true",
        ),
        (json!({"conditions": [{"type": "Hot"}]}), "c.type == 'Hot')"),
        (
            json!({"conditions": [{"type": "it's hunter2", "status": "True"}]}),
            "has(object.status.conditions)",
        ),
        (json!({"conditions": []}), "has(object.status.conditions)"),
        (json!("Humming"), "object.status == 'Humming'"),
        (
            json!({"a-b": 1, "namespace": "hunter2", "url": "hunter2"}),
            "has(object.status.url)",
        ),
    ] {
        let object = json!({"metadata": {"generation": 1}, "status": status});
        let message = health("example.test/Widget", &object).message;
        assert!(
            message.contains(expression) && !message.contains("hunter2"),
            "{message}"
        );

        let pasted = manifest::documents(message.split_once("rules: ").unwrap().1)
            .next()
            .unwrap()
            .unwrap()
            .value;
        assert_eq!(
            pasted[0]["match"],
            json!({"group": "example.test", "kind": "Widget"})
        );
        let healthy = Condition::compile(pasted[0]["health"]["healthy"].as_str().unwrap()).ok();
        let check = HealthCheck {
            healthy,
            failed: None,
        };
        assert_eq!(
            assess(&id("example.test/Widget"), &object, true, Some(&check)).0,
            Finding::HEALTHY
        );
    }
}

#[test]
fn a_works_own_rule_outranks_an_operators() {
    let check = HealthCheck {
        healthy: Condition::compile("true").ok(),
        failed: None,
    };
    let object = json!({"status": {"abort": true}});
    assert_eq!(
        assess(&id("argoproj.io/Rollout"), &object, true, Some(&check)).0,
        Finding::HEALTHY
    );
}

#[test]
fn a_definition_that_prunes_every_status_can_have_none() {
    let allows = |schema: Value| {
        let versions = json!([{"name": "v1", "schema": {"openAPIV3Schema": schema}}]);
        let definition = json!({"spec": {"versions": versions}});
        assert!(
            can_have_status(&definition, "v2"),
            "nothing is known of that version"
        );
        can_have_status(&definition, "v1")
    };
    let with_status = |status: Value| json!({"type": "object", "properties": {"status": status}});
    let keep = "x-kubernetes-preserve-unknown-fields";
    assert!(!allows(
        json!({"type": "object", "properties": {"spec": {}}})
    ));
    assert!(!allows(with_status(json!({"type": "object"}))));
    assert!(!allows(with_status(
        json!({"type": "object", "properties": {}})
    )));
    assert!(!allows(
        json!({keep: true, "properties": {"status": {"type": "object"}}})
    ));
    assert!(allows(json!({"type": "object", keep: true})));
    assert!(allows(with_status(json!({"type": "object", keep: true}))));
    assert!(allows(with_status(
        json!({"type": "object", "additionalProperties": {"type": "string"}})
    )));
    assert!(allows(with_status(
        json!({"type": "object", "properties": {"phase": {"type": "string"}}})
    )));
    assert!(allows(with_status(json!({"type": "string"}))));
}
