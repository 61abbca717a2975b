//! The merge patches that write what server-side apply cannot, and that keep the record of managers
//! true.

use serde_json::{Map, Value, json};
use towline_common::kubernetes::install::FIELD_MANAGER;

use super::{
    cleanup::Cleaned,
    drift::{Difference, differences},
};
use crate::executor::decide::object::fields::{Managers, pointer, unite};

/// Turns exactly this version of the object into the cleaned one.
pub(crate) fn rewrite(live: &Value, cleaned: &Cleaned) -> Value {
    let mut patch = changes(live, &cleaned.object);
    // A default that comes back would otherwise still count as added by whoever had it.
    if let Some(mut entries) = live["metadata"]["managedFields"].as_array().cloned() {
        for entry in entries
            .iter_mut()
            .filter(|entry| entry["subresource"] != "status")
        {
            for removal in &cleaned.removals {
                disown(&mut entry["fieldsV1"], &removal.elements);
            }
        }
        patch["metadata"]["managedFields"] = entries.into();
    }
    patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    patch
}

fn changes(from: &Value, to: &Value) -> Value {
    let (Value::Object(from), Value::Object(to)) = (from, to) else {
        return to.clone();
    };
    let gone = from
        .keys()
        .filter(|key| !to.contains_key(*key))
        .map(|key| (key.clone(), Value::Null));
    let changed = to
        .iter()
        .filter(|(key, value)| from.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| {
        (
            key.clone(),
            changes(from.get(key).unwrap_or(&Value::Null), value),
        )
    });
    gone.chain(changed).collect::<Map<_, _>>().into()
}

fn disown(fields: &mut Value, elements: &[String]) {
    let (Some(fields), Some((element, rest))) = (fields.as_object_mut(), elements.split_first())
    else {
        return;
    };
    let Some(below) = fields.get_mut(element) else {
        return;
    };
    let had_parts = below.as_object().is_some_and(|parts| !parts.is_empty());
    disown(below, rest);
    // An emptied map would read as the whole value being owned.
    if rest.is_empty() || had_parts && below.as_object().is_some_and(Map::is_empty) {
        fields.remove(element);
    }
}

pub(crate) fn has_our_record(live: &Value) -> bool {
    Managers::of(live).ours.is_some()
}

/// Records `manifest`, which has just been written by other means, as if we had applied it.
///
/// `fresh` is a newly created copy, whose record stands in for one that `live` has lost.
pub(crate) fn record_as_applied(manifest: &Value, live: &Value, fresh: Option<&Value>) -> Value {
    let mut entries = live["metadata"]["managedFields"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let mut ours = fresh
        .and_then(|fresh| Managers::of(fresh).patched)
        .cloned()
        .unwrap_or_else(|| json!({}));
    for mut entry in entries.extract_if(.., |entry| {
        entry["manager"] == FIELD_MANAGER && entry["subresource"].is_null()
    }) {
        unite(&mut ours, entry["fieldsV1"].take());
    }
    // The server has respelled or left out these, and on record they would be somebody's doing.
    let missed = differences(
        manifest,
        live,
        &Managers {
            ours: Some(&ours),
            ..Managers::of(live)
        },
    );
    // A list that is not on record may have keys, and must not pass for one value.
    let is_list = |difference: &Difference| {
        manifest
            .pointer(&pointer(&difference.path))
            .is_some_and(Value::is_array)
    };
    for difference in missed.into_iter().filter(|difference| !is_list(difference)) {
        unite(
            &mut ours,
            difference
                .elements
                .into_iter()
                .rev()
                .fold(json!({}), |below, element| json!({element: below})),
        );
    }
    entries.push(applied_entry(&manifest["apiVersion"], ours));
    let version = &live["metadata"]["resourceVersion"];
    json!({"metadata": {"resourceVersion": version, "managedFields": entries}})
}

pub(crate) fn applied_entry(api_version: &Value, fields: Value) -> Value {
    json!({
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": api_version,
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    })
}
