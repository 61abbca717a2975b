//! Turns a revision's content into one cluster's. Nothing here does I/O.

mod edit;
mod images;
mod inspect;
mod redact;
mod substitute;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use edit::{Budget, Edit};
pub(crate) use inspect::inspect;
pub(crate) use redact::{redact, render_redacted};
use serde_json::Value;
pub(crate) use substitute::fill;
use towline_common::model::{
    bundle::Packed,
    manifest::{ManifestSet, ObjectId},
};
use towline_proto::v1::{Bundle, WorkSpec};

/// What a revision's content takes from a cluster.
#[derive(Default)]
pub(crate) struct Needs {
    /// What follows `${cluster.`, such as `name` or `labels.env`. Empty unless the Work substitutes.
    pub(crate) variables: BTreeSet<String>,
    /// The numbers of replicas that its workloads ask for.
    pub(crate) replicas: BTreeSet<u32>,
    /// Overrides that can change nothing, and variables that will not be replaced.
    pub(crate) warnings: Vec<String>,
}

/// All that rendering takes from one cluster. Equal recipes give equal content.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub(crate) struct Recipe {
    /// The overrides that select the cluster, by index.
    pub(crate) overrides: Vec<usize>,
    /// Those of [`Needs::variables`] that the cluster has.
    pub(crate) values: BTreeMap<String, String>,
    /// The cluster's share of each of [`Needs::replicas`]. Empty unless they are divided.
    pub(crate) shares: BTreeMap<u32, u32>,
}

/// The result has no overrides, and does not substitute.
pub(crate) fn render(template: &WorkSpec, recipe: &Recipe) -> Result<WorkSpec, String> {
    let compile = |&index: &usize| {
        let chosen = template
            .overrides
            .get(index)
            .ok_or_else(|| format!("there is no overrides[{index}]"))?;
        let edit = Edit::read(chosen)
            .map_err(|invalid| invalid.within(format!("overrides[{index}]")).to_string())?;
        Ok((index, chosen.r#match.clone().unwrap_or_default(), edit))
    };
    let edits = recipe
        .overrides
        .iter()
        .map(compile)
        .collect::<Result<Vec<_>, String>>()?;
    let (mut set, mut budget) = (
        ManifestSet::new(&template.default_namespace),
        Budget::default(),
    );
    for text in &template.manifests {
        let (id, mut object) = read_object(text, &template.default_namespace)?;
        if let Some(share) = replicas(&id, &object).and_then(|whole| recipe.shares.get(&whole)) {
            object["spec"]["replicas"] = (*share).into();
        }
        budget.begin_object(text.len());
        for (index, _, edit) in edits.iter().filter(|(_, matcher, _)| id.fits(matcher)) {
            let edited = edit.apply(&mut object, &mut budget);
            let edited =
                edited.and_then(|()| check_identity(&id, &object, &template.default_namespace));
            edited.map_err(|problem| {
                format!("overrides[{index}].{} on {id}: {problem}", edit.field())
            })?;
        }
        if template.substitute {
            substitute::substitute(&mut object, &recipe.values)
                .map_err(|problem| format!("{id}: {problem}"))?;
        }
        collect(&mut set, &id, object, &template.default_namespace)?;
    }
    Ok(WorkSpec {
        manifests: set.into_texts(),
        overrides: Vec::new(),
        substitute: false,
        ..template.clone()
    })
}

/// Reads a manifest of a bundle.
pub(crate) fn read_object(
    text: &str,
    default_namespace: &str,
) -> Result<(ObjectId, Value), String> {
    let object = serde_json::from_str(text).map_err(|_| "a manifest is not JSON")?;
    Ok((
        ObjectId::of(&object, default_namespace).map_err(|error| error.to_string())?,
        object,
    ))
}

/// What a workload asks for, if that can be divided.
fn replicas(id: &ObjectId, object: &Value) -> Option<u32> {
    let is_divisible = id.group == "apps"
        && matches!(
            id.kind.as_str(),
            "Deployment" | "StatefulSet" | "ReplicaSet"
        );
    match object["spec"]
        .as_object()
        .filter(|_| is_divisible)?
        .get("replicas")
    {
        None | Some(Value::Null) => Some(1),
        Some(replicas) => replicas.as_u64()?.try_into().ok(),
    }
}

const CHANGES_IDENTITY: &str = "a patch may not change an object's group, kind, namespace or name";

/// The error says nothing of the new identity, which a patch could have copied from a Secret.
fn check_identity(id: &ObjectId, object: &Value, default_namespace: &str) -> Result<(), String> {
    let is_same = ObjectId::of(object, default_namespace).is_ok_and(|now| now == *id);
    if is_same {
        Ok(())
    } else {
        Err(CHANGES_IDENTITY.into())
    }
}

fn collect(
    set: &mut ManifestSet,
    written: &ObjectId,
    object: Value,
    default_namespace: &str,
) -> Result<(), String> {
    let id = ObjectId::of(&object, default_namespace).and_then(|id| id.check_final().map(|()| id));
    let id = id.map_err(|problem| format!("{written}: {problem}"))?;
    // The set would take the items for objects, and quote their kinds and names, which may hold secrets.
    if id.kind.ends_with("List")
        && object
            .get("items")
            .is_some_and(|items| items.is_array() || items.is_null())
    {
        return Err(format!("{written}: it may not be turned into a list"));
    }
    set.add(object, &written.to_string())
        .map_err(|invalid| match id == *written {
            true => invalid.problem,
            false => invalid.to_string(),
        })?;
    // An object that dropped out here would be pruned from the cluster.
    if !set.objects.contains_key(&id) {
        return Err(format!(
            "{written}: it may not be turned into a hook that is skipped"
        ));
    }
    Ok(())
}

impl Recipe {
    pub(crate) fn pack(&self, template: &Bundle) -> Result<Packed, String> {
        let spec = template
            .spec
            .as_ref()
            .map(|spec| render(spec, self))
            .transpose()?;
        let has_cluster_secrets = self.values.keys().any(|name| substitute::is_secret(name));
        Ok(Packed::new(&Bundle {
            salt: template.salt.clone(),
            spec,
            has_cluster_secrets,
        }))
    }
}
