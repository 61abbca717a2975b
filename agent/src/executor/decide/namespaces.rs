//! The labels and annotations that a Work gives a Namespace which is not its own, and that other Works may use too.

use serde_json::{Value, json};
use towline_common::{crypto::sha256, install::FIELD_MANAGER, text::quote};

use crate::work::WorkKey;

const FIELDS: [&str; 2] = ["labels", "annotations"];
const MAX_MANAGER_BYTES: usize = 128;

/// Each Work is a field manager of its own there, so that its apply removes only what it once set.
pub(crate) fn manager(work: &WorkKey) -> String {
    let whole = format!("{FIELD_MANAGER}/{}/{}", work.workspace, work.name);
    if whole.len() <= MAX_MANAGER_BYTES {
        return whole;
    }
    format!("{}~{}", &whole[..MAX_MANAGER_BYTES - 17], hex::encode(&sha256(whole.as_bytes())[..8]))
}

/// All of the manifest that is applied.
pub(crate) fn marks_of(manifest: &Value) -> Value {
    let mut metadata = json!({"name": manifest["metadata"]["name"]});
    for field in FIELDS.into_iter().filter(|field| manifest["metadata"][field].is_object()) {
        metadata[field] = manifest["metadata"][field].clone();
    }
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
}

/// A label or an annotation whose value the live Namespace lacks.
pub(crate) struct Unmet<'a> {
    field: &'static str,
    key: &'a str,
    value: &'a Value,
}

pub(crate) fn unmet<'a>(manifest: &'a Value, live: &Value) -> Vec<Unmet<'a>> {
    let of = |field: &'static str| {
        let marks = manifest["metadata"][field].as_object().into_iter().flatten();
        marks.map(move |(key, value)| Unmet { field, key, value })
    };
    let marks = FIELDS.into_iter().flat_map(of);
    // The server sets this one itself, whatever it is given.
    let marks = marks.filter(|mark| mark.key != "kubernetes.io/metadata.name");
    marks.filter(|mark| live["metadata"][mark.field][mark.key] != *mark.value).collect()
}

impl Unmet<'_> {
    /// Names the mark, if another Work's manifest gives it another value.
    pub(crate) fn dispute_with(&self, other: &Value) -> Option<String> {
        let theirs = other["metadata"][self.field].get(self.key)?;
        (theirs != self.value).then(|| format!("the {} {}", self.field.trim_end_matches('s'), quote(self.key)))
    }
}

/// Whether `manager` still holds a mark that the manifest no longer has.
pub(crate) fn has_dropped(manifest: &Value, live: &Value, manager: &str) -> bool {
    let mut entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    let Some(entry) = entries.find(|entry| entry["manager"] == manager) else { return false };
    FIELDS.into_iter().any(|field| {
        let held = entry["fieldsV1"]["f:metadata"][format!("f:{field}")].as_object().into_iter().flatten();
        held.filter_map(|(element, _)| element.strip_prefix("f:")).any(|key| manifest["metadata"][field][key].is_null())
    })
}
