//! Makes the summary of a revision's content, so that no decision need open its bundle.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};
use towline_common::model::{
    AtField, Invalid,
    bundle::Digest,
    manifest::ObjectId,
    spec::{
        marks::{DeletionCause, KeepMark},
        policy::{Deletion, Update},
        rules::Rules,
    },
};
use towline_proto::v1::WorkSpec;

use crate::{
    fleet::{
        model::forecast::ChartObjects,
        records::{
            ContentSummary, Fingerprint, Inventory, MarkedObject, Place, RemovalSpec, RunningChart,
        },
    },
    render::{divides_by_workload, read_object, replica_totals},
};

/// `manifests` are the objects of `spec`, each with its JSON.
pub(crate) fn summarize<'a>(
    spec: &WorkSpec,
    rules: &Rules,
    manifests: impl Iterator<Item = (&'a ObjectId, &'a str)>,
) -> ContentSummary {
    let mut inventory = Inventory::default();
    let mut marked = Vec::new();
    for (id, json) in manifests {
        if is_only_observed(rules, id) {
            continue;
        }
        let mut is_deletable = rules.deletion(id, None) == Deletion::Delete;
        if is_deletable && let Some(marks) = keep_marks(id, json, rules) {
            is_deletable = marks.on_prune.is_none() || marks.on_uninstall.is_none();
            marked.push(marks);
        }
        let objects = if is_deletable {
            &mut inventory.deletable
        } else if id.is("", "Namespace") {
            continue;
        } else {
            &mut inventory.kept
        };
        if spec.substitute && (id.name.contains("${") || id.namespace.contains("${")) {
            objects.variable.push(id.clone());
        } else {
            objects.fixed.push(Fingerprint::of(id));
        }
    }
    ContentSummary {
        removal_spec: RemovalSpec::of(spec),
        inventory,
        marked,
        has_extended_paths: rules.has_extended_paths(),
    }
}

/// `manifests` are the output `digest` of the chart of `spec`.
pub(crate) fn summarize_chart(
    spec: &WorkSpec,
    digest: Digest,
    manifests: &[String],
) -> Result<ChartObjects, Invalid> {
    let mut places = BTreeSet::new();
    let mut objects = Vec::with_capacity(manifests.len());
    for json in manifests {
        let (id, object) = read_object(json, &spec.default_namespace).at("chart")?;
        places.insert(Place {
            api_version: object["apiVersion"].as_str().unwrap_or_default().into(),
            kind: id.kind.clone(),
            namespace: id.namespace.clone(),
        });
        objects.push((id, json.as_str()));
    }
    // A chart's own text has no variables.
    let removal_spec = RemovalSpec::of(spec);
    let rules = Rules::compile_policies(spec.policy.as_ref(), &spec.rules)?;
    let listed = objects.iter().map(|(id, json)| (id, *json));
    let summary = summarize(&removal_spec.0, &rules, listed);
    Ok(ChartObjects {
        ids: objects.into_iter().map(|(id, _)| id).collect(),
        places,
        replicas: replica_totals(manifests, &spec.default_namespace),
        divides_by_workload: divides_by_workload(spec, manifests),
        running: RunningChart {
            output: digest,
            objects: manifests.len() as u32,
            removal_spec,
            inventory: summary.inventory,
            marked: summary.marked,
        },
    })
}

pub(crate) fn is_only_observed(rules: &Rules, id: &ObjectId) -> bool {
    rules.settings(id).policy.update == Some(Update::Observe)
}

fn keep_marks(id: &ObjectId, json: &str, rules: &Rules) -> Option<MarkedObject> {
    let manifest = serde_json::from_str::<WithMetadata>(json).ok()?;
    let manifest = json!({"metadata": manifest.metadata});
    let mark = |cause| KeepMark::on(&manifest, cause);
    if mark(DeletionCause::Other).is_none() || rules.deletes_kind(id) {
        return None;
    }
    Some(MarkedObject {
        object: id.clone(),
        on_prune: mark(DeletionCause::Prune),
        on_uninstall: mark(DeletionCause::Uninstall),
    })
}

/// Reads a manifest without building the rest of it, which may be large.
#[derive(Deserialize)]
struct WithMetadata {
    metadata: Value,
}
