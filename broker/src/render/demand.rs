//! What a revision asks of one cluster: the kinds that it must serve, and the pods that it must run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use towline_common::model::{
    bundle::Digest,
    manifest::{ObjectId, drop_nulls, items},
    spec::{policy::Update, rules::Rules},
};
use towline_proto::v1::WorkSpec;

use super::{
    object::read_object,
    recipe::{Recipe, RenderError, render},
    substitute::fill,
    workloads::{Autoscaler, Divisible, find_divisible, pod_fields, whole_number},
};

/// Of a pod's spec, beside its containers: all that bears on where it can run.
const SCHEDULING_FIELDS: [&str; 11] = [
    "activeDeadlineSeconds",
    "affinity",
    "hostNetwork",
    "nodeName",
    "nodeSelector",
    "overhead",
    "priorityClassName",
    "resources",
    "runtimeClassName",
    "tolerations",
    "topologySpreadConstraints",
];

#[derive(Default)]
pub(crate) struct Demand {
    pub(crate) workloads: Vec<Workload>,
    /// Each is an API version and a kind.
    pub(crate) kinds: BTreeSet<(String, String)>,
    /// Those that it adds to a cluster. An empty kind stands for all of its API version.
    pub(crate) brought_kinds: BTreeSet<(String, String)>,
    /// Its ResourceQuotas and LimitRanges, in JSON.
    pub(crate) policies: Vec<String>,
    /// The keys of the workloads whose replicas an override sets here, whatever their share.
    pub(crate) overridden: Vec<String>,
}

pub(crate) struct Workload {
    /// As in [`super::Portions`]. It is the same on every cluster.
    pub(crate) key: String,
    pub(crate) id: ObjectId,
    /// For the fleet, if they are divided.
    pub(crate) replicas: u32,
    pub(crate) is_divisible: bool,
    pub(crate) autoscaler: Option<Autoscaler>,
    /// As a `PodGroup` has it.
    pub(crate) template: String,
    /// Equal for pods that differ only in their labels.
    pub(crate) shape: Digest,
}

impl Workload {
    pub(crate) fn is_job(&self) -> bool {
        self.id.is("batch", "Job")
    }
}

impl Demand {
    /// `chart` holds the objects that the template's chart makes for the cluster. `recipe` divides nothing.
    pub(crate) fn of(
        template: &WorkSpec,
        chart: &[String],
        recipe: &Recipe,
    ) -> Result<Self, RenderError> {
        let final_id = |id: &ObjectId| {
            let filled = |text: &String| {
                let value = |name: &str| recipe.values.get(name).map(String::as_str);
                fill(text, value)
                    .filter(|_| template.substitute)
                    .unwrap_or_else(|| text.clone())
            };
            ObjectId {
                name: filled(&id.name),
                namespace: filled(&id.namespace),
                ..id.clone()
            }
        };
        let mut divisible = BTreeMap::new();
        for (id, mut found) in find_divisible(template, chart) {
            if let Some(autoscaler) = &mut found.autoscaler {
                autoscaler.id = final_id(&autoscaler.id);
            }
            divisible.insert(final_id(&id), (id.to_string(), found));
        }
        let rules = Rules::compile_policies(template.policy.as_ref(), &template.rules)
            .map_err(RenderError::InvalidObject)?;
        let rendered = render(template, chart, recipe)?;
        let mut demand = Self::default();
        for text in &rendered.manifests {
            let (id, object) = read_object(text, &template.default_namespace)?;
            demand.add_kind(&id, &object);
            if rules.settings(&id).policy.update != Some(Update::Observe) {
                demand.add_workload(template, &id, &object, &mut divisible);
            }
        }
        demand.overridden = divisible.into_values().map(|(key, _)| key).collect();
        Ok(demand)
    }

    pub(crate) fn workload(&self, key: &str) -> Option<&Workload> {
        self.workloads.iter().find(|workload| workload.key == key)
    }

    pub(crate) fn divisible(&self) -> impl Iterator<Item = &Workload> {
        self.workloads
            .iter()
            .filter(|workload| workload.is_divisible)
    }

    fn add_kind(&mut self, id: &ObjectId, object: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let spec = &object["spec"];
        let api = |version: &Value| format!("{}/{}", text(&spec["group"]), text(version));
        self.kinds
            .insert((text(&object["apiVersion"]), id.kind.clone()));
        match (id.group.as_str(), id.kind.as_str()) {
            ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                let served = items(&spec["versions"]).filter(|version| version["served"] != false);
                self.brought_kinds
                    .extend(served.map(|it| (api(&it["name"]), text(&spec["names"]["kind"]))));
            }
            ("apiregistration.k8s.io", "APIService") => {
                self.brought_kinds
                    .insert((api(&spec["version"]), String::new()));
            }
            ("", "ResourceQuota" | "LimitRange") => {
                let metadata = json!({"name": id.name, "namespace": id.namespace});
                let mut policy = json!({"kind": id.kind, "metadata": metadata, "spec": spec});
                write_numbers_as_text(&mut policy);
                self.policies.push(policy.to_string());
            }
            _ => {}
        }
    }

    /// Takes it out of `divisible` unless its replicas are overridden.
    fn add_workload(
        &mut self,
        spec: &WorkSpec,
        id: &ObjectId,
        object: &Value,
        divisible: &mut BTreeMap<ObjectId, (String, Divisible)>,
    ) {
        let Some((template, replicas)) = pods_of(spec, id, object) else {
            return;
        };
        let template = scheduling_part(template);
        let mut workload = Workload {
            key: id.to_string(),
            id: id.clone(),
            replicas: replicas.unwrap_or(1),
            is_divisible: false,
            autoscaler: None,
            shape: Digest::of(template["spec"].to_string().as_bytes()),
            template: template.to_string(),
        };
        if divisible
            .get(id)
            .is_some_and(|(_, found)| found.written == replicas)
            && let Some((key, found)) = divisible.remove(id)
        {
            workload.key = key;
            workload.replicas = found.total();
            workload.is_divisible = true;
            workload.autoscaler = found.autoscaler;
        }
        self.workloads.push(workload);
    }
}

/// The template of an object's pods, and how many it runs at once, if it says.
fn pods_of<'a>(
    spec: &WorkSpec,
    id: &ObjectId,
    object: &'a Value,
) -> Option<(&'a Value, Option<u32>)> {
    if let Some(fields) = pod_fields(spec, id) {
        let replicas = object.pointer(&fields.replicas).and_then(whole_number);
        return Some((
            object.pointer(&fields.template).unwrap_or(&Value::Null),
            replicas,
        ));
    }
    let own = &object["spec"];
    match (id.group.as_str(), id.kind.as_str()) {
        ("", "Pod") => Some((object, None)),
        ("", "ReplicationController") => Some((&own["template"], whole_number(&own["replicas"]))),
        ("batch", "Job") if own["suspend"] != true => {
            let parallelism = whole_number(&own["parallelism"]).unwrap_or(1);
            let completions = whole_number(&own["completions"]).unwrap_or(parallelism);
            Some((&own["template"], Some(parallelism.min(completions))))
        }
        _ => None,
    }
}

/// It has no image, command or environment.
fn scheduling_part(template: &Value) -> Value {
    let only = |object: &Value, fields: &[&str]| {
        let kept = fields
            .iter()
            .map(|field| ((*field).to_owned(), object[*field].clone()));
        let mut part = Value::from(kept.collect::<Map<_, _>>());
        write_numbers_as_text(&mut part["resources"]);
        part
    };
    let written = &template["spec"];
    let mut spec = only(written, &SCHEDULING_FIELDS);
    write_numbers_as_text(&mut spec["overhead"]);
    for list in ["containers", "initContainers"] {
        let containers =
            items(&written[list]).map(|it| only(it, &["ports", "resources", "restartPolicy"]));
        spec[list] = containers.collect();
    }
    let mut part = json!({"metadata": {"labels": template["metadata"]["labels"]}, "spec": spec});
    drop_nulls(&mut part);
    part
}

/// A quantity may be written either way.
fn write_numbers_as_text(value: &mut Value) {
    match value {
        Value::Number(number) => *value = number.to_string().into(),
        Value::Array(all) => all.iter_mut().for_each(write_numbers_as_text),
        Value::Object(all) => all.values_mut().for_each(write_numbers_as_text),
        _ => {}
    }
}
