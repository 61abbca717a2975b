//! Names the PersistentVolumeClaims that a StatefulSet makes, and those that outlive it.

use serde_json::Value;
use towline_common::model::{
    manifest::{ObjectId, items},
    spec::{policy::Deletion, removal::RemovalTerms, rules::Rules},
};

use crate::executor::decide::object::live::Live;

pub(crate) fn claim_id(namespace: &str, name: &str) -> ObjectId {
    ObjectId {
        group: String::new(),
        kind: "PersistentVolumeClaim".into(),
        namespace: namespace.into(),
        name: name.into(),
    }
}

pub(crate) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// The claim that a StatefulSet makes from a template for its first pod. It stands for those of the
/// others.
pub(crate) fn first_claim(id: &ObjectId, template: &Value) -> ObjectId {
    claim_id(
        &id.namespace,
        &format!("{}-{}-0", name_of(template), id.name),
    )
}

/// Claims that outlive a StatefulSet which leaves on these terms.
pub(crate) fn claims_left_by(
    id: &ObjectId,
    live: &Live,
    terms: &RemovalTerms,
    rules: &Rules,
) -> Vec<ObjectId> {
    if id.kind != "StatefulSet" {
        return Vec::new();
    }
    let workload = live.value();
    let claims =
        items(&workload["spec"]["volumeClaimTemplates"]).map(|template| first_claim(id, template));
    claims
        .filter(|claim| terms.deletion(rules, claim, claim, None) == Deletion::Keep)
        .collect()
}
