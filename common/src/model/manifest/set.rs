//! Collects the objects of one Work: normalised, each once, and within the limits.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    MAX_OBJECT_BYTES, MAX_OBJECT_DEPTH, MAX_WARNINGS, MAX_WORK_BYTES, MAX_WORK_OBJECTS, ObjectId,
    documents,
    duplicates::duplicate_items,
    exported,
    hook::{self, Hook},
    secret, value,
};
use crate::model::{Invalid, text::quote};

/// One object in its normal form: compact JSON with sorted keys.
pub struct Manifest {
    pub api_version: String,
    pub json: String,
    origin: String,
}

/// Sorted by identity, so that reordering files makes no new revision.
pub struct ManifestSet {
    default_namespace: String,
    bytes: usize,
    pub objects: BTreeMap<ObjectId, Manifest>,
    pub warnings: Vec<String>,
    /// Warnings that the normal form still earns. They are left to the broker, so that a user gets each once.
    pub remarks: Vec<String>,
}

impl ManifestSet {
    pub fn new(default_namespace: &str) -> Self {
        Self {
            default_namespace: default_namespace.into(),
            bytes: 0,
            objects: BTreeMap::new(),
            warnings: Vec::new(),
            remarks: Vec::new(),
        }
    }

    /// `source` names the text in errors.
    pub fn add_text(&mut self, text: &str, source: &str) -> Result<(), Invalid> {
        for document in documents(text) {
            let document = document
                .map_err(|error| Invalid::new(format!("{source}:{}", error.line), error.problem))?;
            let origin = format!("{source}:{}", document.line);
            self.add(document.value, &origin)?;
            document
                .warnings
                .iter()
                .for_each(|warning| self.warn(format!("{origin}: {warning}")));
        }
        Ok(())
    }

    /// Adds an object, or all that a list holds.
    pub fn add(&mut self, value: Value, origin: &str) -> Result<(), Invalid> {
        unwrap_lists(value, origin, &mut |object, origin| {
            self.add_object(object, origin)
                .map_err(|problem| Invalid::new(origin, problem))
        })
    }

    fn add_object(&mut self, mut object: Value, origin: &str) -> Result<(), String> {
        if !object.is_object() {
            return Err("this is not a Kubernetes object: expected a map with apiVersion, kind and metadata".into());
        }
        if object["kind"] == "Kustomization"
            && object["apiVersion"]
                .as_str()
                .is_some_and(|v| v.starts_with("kustomize.config"))
        {
            return Err(
                "this is input for kustomize; pass the output of `kustomize build` instead".into(),
            );
        }
        hook::set_generated_name(&mut object);
        let id =
            ObjectId::of(&object, &self.default_namespace).map_err(|error| error.to_string())?;
        let on_object = |problem: String| format!("{id}: {problem}");
        check_metadata(&object["metadata"]).map_err(on_object)?;
        if Hook::of(&object).is_some_and(|hook| hook.never_runs()) {
            self.warn(format!(
                "{id}: skipped, as it is a hook that runs at neither an install nor an upgrade"
            ));
            return Ok(());
        }
        if let Some(warning) = exported::clean(&mut object, &id) {
            self.warn(on_object(warning));
        }
        if id.is("", "Secret") {
            secret::check(&object).map_err(on_object)?;
        }
        if let Some(warning) = secret::mistake_warning(&object) {
            self.warn(on_object(warning));
        }
        if value::depth(&object) > MAX_OBJECT_DEPTH {
            return Err(on_object(value::too_deep()));
        }
        let json = serde_json::to_string(&object).map_err(|error| on_object(error.to_string()))?;
        if json.contains(secret::REDACTED) {
            return Err(on_object(format!(
                "it holds {}, which is a redaction and not a real value",
                secret::REDACTED
            )));
        }
        if let Some(first) = self.objects.get(&id) {
            let twice = format!("{id} is given twice; it is also at {}", first.origin);
            if !is_same(&first.json, object) {
                return Err(format!("{twice}, and differs there"));
            }
            self.warn(twice);
            return Ok(());
        }
        self.remarks
            .extend(duplicate_items(&object).into_iter().map(on_object));
        self.remarks.truncate(MAX_WARNINGS);
        self.bytes += json.len();
        if json.len() > MAX_OBJECT_BYTES {
            return Err(on_object(format!(
                "{} bytes are over the limit of {} MiB for an object",
                json.len(),
                MAX_OBJECT_BYTES >> 20
            )));
        }
        if self.bytes > MAX_WORK_BYTES {
            return Err(format!(
                "the manifests are over the limit of {} MiB for a Work; split them into several",
                MAX_WORK_BYTES >> 20
            ));
        }
        if self.objects.len() == MAX_WORK_OBJECTS {
            return Err(format!(
                "the manifests are over the limit of {MAX_WORK_OBJECTS} objects for a Work; split them into several"
            ));
        }
        let api_version = object["apiVersion"].as_str().unwrap_or_default().to_owned();
        self.objects.insert(
            id,
            Manifest {
                api_version,
                json,
                origin: origin.into(),
            },
        );
        Ok(())
    }

    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(warning);
        }
    }

    pub fn into_texts(self) -> Vec<String> {
        self.objects
            .into_values()
            .map(|manifest| manifest.json)
            .collect()
    }
}

/// For two objects with one identity, of which only one may name its namespace.
fn is_same(first: &str, second: Value) -> bool {
    let meaning = |mut object: Value| {
        object["metadata"]["namespace"] = Value::Null;
        value::drop_nulls(&mut object);
        object
    };
    serde_json::from_str(first).is_ok_and(|first| meaning(first) == meaning(second))
}

/// Calls `visit` with the value, or with each item if it is a List or an array.
pub fn unwrap_lists<E>(
    mut value: Value,
    origin: &str,
    visit: &mut dyn FnMut(Value, &str) -> Result<(), E>,
) -> Result<(), E> {
    let item_kind = value["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("List"))
        .map(str::to_owned);
    let api_version = value["apiVersion"].clone();
    let items = match (&item_kind, &mut value) {
        (_, Value::Array(items)) => std::mem::take(items),
        (Some(kind), Value::Object(list)) => match list.get_mut("items") {
            Some(Value::Array(items)) => std::mem::take(items),
            Some(Value::Null) => Vec::new(),
            None if kind.is_empty() => Vec::new(),
            _ => return visit(value, origin),
        },
        _ => return visit(value, origin),
    };
    for (index, mut item) in items
        .into_iter()
        .enumerate()
        .filter(|(_, item)| !item.is_null())
    {
        // The API server's own lists name the kind once, for all of their items.
        if let (Some(kind), Value::Object(item)) = (
            item_kind.as_deref().filter(|kind| !kind.is_empty()),
            &mut item,
        ) {
            item.entry("kind").or_insert_with(|| kind.into());
            item.entry("apiVersion")
                .or_insert_with(|| api_version.clone());
        }
        unwrap_lists(item, &format!("{origin}, items[{index}]"), visit)?;
    }
    Ok(())
}

fn check_metadata(metadata: &Value) -> Result<(), String> {
    for field in ["labels", "annotations"] {
        match &metadata[field] {
            Value::Null => {}
            Value::Object(map) => {
                if let Some((key, _)) = map
                    .iter()
                    .find(|(_, value)| !value.is_string() && !value.is_null())
                {
                    return Err(format!(
                        "metadata.{field}[{}] must be a string; quote it",
                        quote(key)
                    ));
                }
            }
            _ => return Err(format!("metadata.{field} must be a map of strings")),
        }
    }
    Ok(())
}
