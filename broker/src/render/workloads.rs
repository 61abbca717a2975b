//! Finds a Work's workloads, and their autoscalers, in its objects as they are written.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_common::model::manifest::{ObjectId, split_api_version};
use towline_proto::v1::{PodFields, WorkSpec};

use super::object::{is_divisible, read_object};

const AUTOSCALER: &str = r#""kind":"HorizontalPodAutoscaler""#;

/// An object whose replicas can be divided.
pub(super) struct Divisible {
    /// The JSON pointer to its replicas.
    pub(super) pointer: String,
    /// None if it leaves them out.
    pub(super) written: Option<u32>,
    /// Of its pods.
    pub(super) labels: Value,
    pub(super) autoscaler: Option<Autoscaler>,
}

/// A HorizontalPodAutoscaler of the same Work.
#[derive(Clone, PartialEq)]
pub(crate) struct Autoscaler {
    pub(crate) id: ObjectId,
    pub(crate) min: u32,
    pub(crate) max: u32,
}

impl Divisible {
    /// For the whole fleet. An autoscaler leaves zero alone, and brings any other number within its bounds.
    pub(super) fn total(&self) -> u32 {
        match (&self.autoscaler, self.written.unwrap_or(1)) {
            (Some(autoscaler), written @ 1..) => written.clamp(autoscaler.min, autoscaler.max),
            (_, written) => written,
        }
    }
}

/// None for anything but a whole number, such as a variable.
pub(super) fn whole_number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

/// Where an object has its replicas and its template, by the last rule that says so or else by its kind.
pub(super) fn pod_fields(spec: &WorkSpec, id: &ObjectId) -> Option<PodFields> {
    let mut rules = spec
        .rules
        .iter()
        .rev()
        .filter(|rule| rule.r#match.as_ref().is_some_and(|it| id.matches(it)));
    rules.find_map(|rule| rule.pods.clone()).or_else(|| {
        is_divisible(id).then(|| PodFields {
            replicas: "/spec/replicas".into(),
            template: "/spec/template".into(),
        })
    })
}

pub(super) fn is_autoscaler(id: &ObjectId) -> bool {
    id.is("autoscaling", "HorizontalPodAutoscaler")
}

fn has_pod_rules(spec: &WorkSpec) -> bool {
    spec.rules.iter().any(|rule| rule.pods.is_some())
}

/// Whether equal numbers of replicas may need different shares, or some are not at `spec.replicas`.
pub(crate) fn divides_by_workload(spec: &WorkSpec, manifests: &[String]) -> bool {
    has_pod_rules(spec) || manifests.iter().any(|text| text.contains(AUTOSCALER))
}

/// `chart` holds the objects of the spec's chart.
pub(super) fn find_divisible(spec: &WorkSpec, chart: &[String]) -> BTreeMap<ObjectId, Divisible> {
    let has_rules = has_pod_rules(spec);
    let may_matter = |text: &&String| {
        has_rules || text.contains(r#""apiVersion":"apps/"#) || text.contains(AUTOSCALER)
    };
    let texts = spec.manifests.iter().chain(chart).filter(may_matter);
    let mut found = BTreeMap::new();
    let mut autoscalers = Vec::new();
    // Rendering reports a manifest that cannot be read.
    for (id, object) in texts.filter_map(|text| read_object(text, &spec.default_namespace).ok()) {
        if is_autoscaler(&id) {
            autoscalers.extend(read_autoscaler(id, &object["spec"]));
        } else if let Some(divisible) =
            pod_fields(spec, &id).and_then(|fields| read_divisible(fields, &object))
        {
            found.insert(id, divisible);
        }
    }
    for (target, autoscaler) in autoscalers {
        let is_target = |id: &ObjectId| {
            (&id.kind, &id.namespace, &id.name) == (&target.kind, &target.namespace, &target.name)
                && (target.group.is_empty() || target.group == id.group)
        };
        if let Some((_, divisible)) = found.iter_mut().find(|(id, _)| is_target(id)) {
            divisible.autoscaler = Some(autoscaler);
        }
    }
    found
}

fn read_divisible(fields: PodFields, object: &Value) -> Option<Divisible> {
    // The object that is to hold the replicas must be there.
    let (parent, _) = fields.replicas.rsplit_once('/')?;
    object.pointer(parent)?.as_object()?;
    let written = match object.pointer(&fields.replicas) {
        None | Some(Value::Null) => None,
        Some(replicas) => Some(whole_number(replicas)?),
    };
    let template = object.pointer(&fields.template).unwrap_or(&Value::Null);
    Some(Divisible {
        pointer: fields.replicas,
        written,
        labels: template["metadata"]["labels"].clone(),
        autoscaler: None,
    })
}

/// With the workload that it scales.
fn read_autoscaler(id: ObjectId, spec: &Value) -> Option<(ObjectId, Autoscaler)> {
    let scaled = &spec["scaleTargetRef"];
    let target = ObjectId {
        group: split_api_version(scaled["apiVersion"].as_str().unwrap_or_default())
            .0
            .into(),
        kind: scaled["kind"].as_str()?.into(),
        name: scaled["name"].as_str()?.into(),
        namespace: id.namespace.clone(),
    };
    let min = match &spec["minReplicas"] {
        Value::Null => 1,
        min => whole_number(min)?,
    };
    let max = whole_number(&spec["maxReplicas"]).filter(|max| *max >= min.max(1))?;
    Some((target, Autoscaler { id, min, max }))
}
