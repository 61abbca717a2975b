//! The labels and annotations that a Work gives a Namespace which is not its own, and that other
//! Works may use too.

use serde_json::{Value, json};
use towline_common::{
    kubernetes::install::FIELD_MANAGER,
    model::{crypto::sha256, text::quote},
};

use super::manifest::{Scaling, desired_object};
use crate::{
    executor::decide::{
        object::{live::Live, text::JsonText},
        plan::Target,
    },
    work::WorkKey,
};

const FIELDS: [&str; 2] = ["labels", "annotations"];
const MAX_MANAGER_BYTES: usize = 128;

/// Each Work is a field manager of its own there, so that its apply removes only what it once set.
pub(crate) fn manager(work: &WorkKey) -> String {
    let whole = format!("{FIELD_MANAGER}/{}/{}", work.workspace, work.name);
    if whole.len() <= MAX_MANAGER_BYTES {
        return whole;
    }
    format!(
        "{}~{}",
        &whole[..MAX_MANAGER_BYTES - 17],
        hex::encode(&sha256(whole.as_bytes())[..8])
    )
}

/// All of the manifest that is applied.
pub(crate) fn marks_of(manifest: &Value) -> Value {
    let mut metadata = json!({"name": manifest["metadata"]["name"]});
    for field in FIELDS
        .into_iter()
        .filter(|field| manifest["metadata"][field].is_object())
    {
        metadata[field] = manifest["metadata"][field].clone();
    }
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
}

/// The labels and annotations whose values the live Namespace lacks, each by its field and its key.
fn unmet<'a>(
    manifest: &'a Value,
    live: &'a Value,
) -> impl Iterator<Item = (&'static str, &'a String)> {
    let of = |field: &'static str| {
        manifest["metadata"][field]
            .as_object()
            .into_iter()
            .flatten()
            .map(move |(key, _)| (field, key))
    };
    // The server sets this one itself, whatever it is given.
    let marks = FIELDS
        .into_iter()
        .flat_map(of)
        .filter(|(_, key)| *key != "kubernetes.io/metadata.name");
    marks.filter(|(field, key)| live["metadata"][field][key] != manifest["metadata"][field][key])
}

pub(crate) fn is_mislabelled(manifest: &Value, live: &Value, work: &WorkKey) -> bool {
    unmet(manifest, live).next().is_some() || has_dropped(manifest, live, &manager(work))
}

/// Says which of the `others`, each a Work with its manifest, wants otherwise what `work` is about
/// to write.
///
/// A Work that `has_held` its values puts them back when somebody else has changed them.
pub(crate) fn dispute(
    manifest: &Value,
    live: &Value,
    work: &WorkKey,
    has_held: bool,
    others: &[(WorkKey, JsonText)],
) -> Option<String> {
    others.iter().find_map(|(other, theirs)| {
        let theirs = theirs.value();
        let is_disputed = |(field, key): &(&str, &String)| {
            let value = &theirs["metadata"][field][key];
            !value.is_null()
                && *value != manifest["metadata"][field][key]
                && (!has_held || *value == live["metadata"][field][key])
        };
        let (field, key) = unmet(manifest, live).find(is_disputed)?;
        let other_work = if other.workspace == work.workspace {
            format!("Work {:?}", other.name)
        } else {
            format!("a Work of workspace {:?}", other.workspace)
        };
        Some(format!(
            "{other_work} gives the {} {} another value; make the two agree",
            field.trim_end_matches('s'),
            quote(key)
        ))
    })
}

/// Whether `manager` still holds a mark that the manifest no longer has.
fn has_dropped(manifest: &Value, live: &Value, manager: &str) -> bool {
    let mut entries = live["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten();
    let Some(entry) = entries.find(|entry| entry["manager"] == manager) else {
        return false;
    };
    FIELDS.into_iter().any(|field| {
        let held = entry["fieldsV1"]["f:metadata"][format!("f:{field}")]
            .as_object()
            .into_iter()
            .flatten();
        held.filter_map(|(element, _)| element.strip_prefix("f:"))
            .any(|key| manifest["metadata"][field][key].is_null())
    })
}

/// Whether a Namespace's labels or annotations have to be written. It parses the object and the
/// manifest.
pub(crate) fn needs_labels(target: &Target, live: &Live, work: &WorkKey) -> bool {
    if !target.id.is("", "Namespace") || target.is_observed() || target.creates_only() {
        return false;
    }
    let object = live.value();
    is_mislabelled(
        &desired_object(target, &object, Scaling::ByManifest),
        &object,
        work,
    )
}
