//! Collects the objects of one Work: normalised, each once, and within the limits.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    exported,
    hook::{self, Hook},
    limits::{
        LimitError, MAX_OBJECT_BYTES, MAX_OBJECT_DEPTH, MAX_WARNINGS, MAX_WORK_BYTES,
        MAX_WORK_OBJECTS,
    },
    list::unwrap_lists,
    namesakes,
    object::{IdentityError, ObjectId},
    read::documents,
    secret::{self, REDACTED, SecretError},
    value,
    warnings::duplicate_items,
};
use crate::model::{AtField, Invalid, text::quote};

/// Why a value cannot join a [`ManifestSet`].
#[derive(Debug, thiserror::Error)]
enum AddError {
    #[error("this is not a Kubernetes object: expected a map with apiVersion, kind and metadata")]
    NotAnObject,
    #[error(
        "this is input for kustomize; give its folder to `towline apply NAME -k DIR`, or to a Work's from.path"
    )]
    Kustomization,
    #[error(
        "this is encrypted with SOPS, which Towline does not decrypt; use a workspace's or a cluster's secret instead"
    )]
    Encrypted,
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error("{id}: {problem}")]
    Object {
        id: Box<ObjectId>,
        problem: ObjectError,
    },
    #[error("{id} is given twice; it is also at {first_origin}, and differs there")]
    Conflict {
        id: Box<ObjectId>,
        first_origin: String,
    },
    #[error(
        "{id} is given twice, as a hook; it is also at {first_origin}, and differs there; give the hook a name of its own"
    )]
    HookConflict {
        id: Box<ObjectId>,
        first_origin: String,
    },
    #[error(transparent)]
    Limit(#[from] LimitError),
}

/// What is wrong with an object whose identity is valid.
#[derive(Debug, thiserror::Error)]
enum ObjectError {
    #[error("metadata.{field} must be a map of strings")]
    MetadataNotAMap { field: &'static str },
    #[error("metadata.{field}[{}] must be a string; quote it", quote(key))]
    MetadataNotAString { field: &'static str, key: String },
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("it holds {REDACTED}, which is a redaction and not a real value")]
    Redacted,
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl ObjectError {
    fn in_object(self, id: &ObjectId) -> AddError {
        AddError::Object {
            id: Box::new(id.clone()),
            problem: self,
        }
    }
}

/// One object in its normal form: compact JSON with sorted keys.
#[derive(Clone)]
pub struct Manifest {
    pub api_version: String,
    pub json: String,
    /// Where it was read, such as `app.yaml:12`.
    origin: String,
}

/// The objects of one Work. Sorted by identity, so that reordering files makes no new revision.
pub struct ManifestSet {
    default_namespace: String,
    /// Of all the objects in their normal form.
    bytes: usize,
    pub objects: BTreeMap<ObjectId, Manifest>,
    pub warnings: Vec<String>,
    /// Warnings that the normal form still earns. They are left to the broker, so that a user gets
    /// each once.
    pub broker_warnings: Vec<String>,
}

impl ManifestSet {
    pub fn new(default_namespace: &str) -> Self {
        Self {
            default_namespace: default_namespace.into(),
            bytes: 0,
            objects: BTreeMap::new(),
            warnings: Vec::new(),
            broker_warnings: Vec::new(),
        }
    }

    /// `source` names the text in errors.
    pub fn add_text(&mut self, text: &str, source: &str) -> Result<(), Invalid> {
        for document in documents(text) {
            let document = document.map_err(|error| {
                Invalid::new(
                    format!("{source}:{}", error.line),
                    error.problem.to_string(),
                )
            })?;
            let origin = format!("{source}:{}", document.line);
            self.add(document.value, &origin)?;
            for warning in document.warnings {
                self.warn(format!("{origin}: {warning}"));
            }
        }
        Ok(())
    }

    /// Adds an object, or all that a list holds.
    pub fn add(&mut self, value: Value, origin: &str) -> Result<(), Invalid> {
        // SOPS puts its mark on the list, where a file is one.
        refuse_encrypted(&value).at(origin)?;
        unwrap_lists(value, origin, &mut |object, origin| {
            self.add_object(object, origin).at(origin)
        })
    }

    /// Adds an object that another set has checked. Returns false, and changes nothing, if it does
    /// not simply fit: [`Self::add`] must then say why.
    pub fn add_normal(&mut self, id: &ObjectId, manifest: &Manifest) -> bool {
        let fits = self.bytes + manifest.json.len() <= MAX_WORK_BYTES
            && self.objects.len() < MAX_WORK_OBJECTS
            && !self.objects.contains_key(id);
        fits && self.insert(id.clone(), manifest.clone()).is_ok()
    }

    fn add_object(&mut self, mut object: Value, origin: &str) -> Result<(), AddError> {
        if !object.is_object() {
            return Err(AddError::NotAnObject);
        }
        refuse_encrypted(&object)?;
        if is_kustomization(&object) {
            return Err(AddError::Kustomization);
        }
        hook::set_generated_name(&mut object);
        let id = ObjectId::of(&object, &self.default_namespace)?;
        check_metadata(&object["metadata"]).map_err(|problem| problem.in_object(&id))?;
        if Hook::of(&object).is_some_and(|hook| hook.never_runs()) {
            self.warn(format!(
                "{id}: skipped, as it is a hook that runs at neither an install nor an upgrade"
            ));
            return Ok(());
        }
        let json = self
            .normalise(&mut object, &id)
            .map_err(|problem| problem.in_object(&id))?;
        if let Some(first) = self.objects.get(&id) {
            let first_origin = first.origin.clone();
            if !is_same(&first.json, object.clone()) {
                return self.add_namesake(id, object, origin);
            }
            self.warn(format!("{id} is given twice; it is also at {first_origin}"));
            return Ok(());
        }
        for warning in duplicate_items(&object) {
            self.broker_warnings.push(format!("{id}: {warning}"));
        }
        self.broker_warnings.truncate(MAX_WARNINGS);
        let manifest = Manifest {
            api_version: object["apiVersion"].as_str().unwrap_or_default().to_owned(),
            json,
            origin: origin.into(),
        };
        self.insert(id, manifest)
    }

    /// For an object that differs from the one that the set has as `id`.
    fn add_namesake(&mut self, id: ObjectId, second: Value, origin: &str) -> Result<(), AddError> {
        let in_object = |error: serde_json::Error| ObjectError::from(error).in_object(&id);
        let held = &self.objects[&id];
        let first: Value = serde_json::from_str(&held.json).map_err(in_object)?;
        let first_bytes = held.json.len();
        let first_origin = held.origin.clone();
        if Hook::of(&first).is_none() && Hook::of(&second).is_none() {
            let id = Box::new(id);
            return Err(AddError::Conflict { id, first_origin });
        }
        let conflict = || AddError::HookConflict {
            id: Box::new(id.clone()),
            first_origin: first_origin.clone(),
        };
        let resolved = namesakes::resolve(&id, first, second).ok_or_else(conflict)?;
        self.objects.remove(&id);
        self.bytes -= first_bytes;
        for object in resolved {
            let new_id = ObjectId::of(&object, &self.default_namespace)?;
            if self.objects.contains_key(&new_id) {
                return Err(conflict());
            }
            let manifest = Manifest {
                api_version: object["apiVersion"].as_str().unwrap_or_default().to_owned(),
                json: object.to_string(),
                origin: origin.into(),
            };
            self.insert(new_id, manifest)?;
        }
        Ok(())
    }

    /// Cleans and checks an object, and returns its normal form.
    fn normalise(&mut self, object: &mut Value, id: &ObjectId) -> Result<String, ObjectError> {
        if let Some(warning) = exported::clean(object, id) {
            self.warn(format!("{id}: {warning}"));
        }
        if id.is("", "Secret") {
            secret::check(object)?;
        }
        if let Some(warning) = secret::mistake_warning(object) {
            self.warn(format!("{id}: {warning}"));
        }
        if value::depth(object) > MAX_OBJECT_DEPTH {
            return Err(LimitError::Depth.into());
        }
        let json = serde_json::to_string(object)?;
        if json.contains(REDACTED) {
            return Err(ObjectError::Redacted);
        }
        Ok(json)
    }

    fn insert(&mut self, id: ObjectId, manifest: Manifest) -> Result<(), AddError> {
        let bytes = manifest.json.len();
        self.bytes += bytes;
        if bytes > MAX_OBJECT_BYTES {
            return Err(ObjectError::from(LimitError::ObjectBytes { bytes }).in_object(&id));
        }
        if self.bytes > MAX_WORK_BYTES {
            return Err(LimitError::WorkBytes.into());
        }
        if self.objects.len() == MAX_WORK_OBJECTS {
            return Err(LimitError::WorkObjects.into());
        }
        self.objects.insert(id, manifest);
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
    let comparable = |mut object: Value| {
        object["metadata"]["namespace"] = Value::Null;
        value::drop_nulls(&mut object);
        object
    };
    serde_json::from_str(first).is_ok_and(|first| comparable(first) == comparable(second))
}

/// An operator on the cluster decrypts a SopsSecret, so that is delivered as it is.
fn refuse_encrypted(document: &Value) -> Result<(), AddError> {
    let is_encrypted = !document["sops"]["mac"].is_null();
    let kind = document["kind"].as_str().unwrap_or_default();
    if is_encrypted && !kind.ends_with("SopsSecret") {
        return Err(AddError::Encrypted);
    }
    Ok(())
}

fn is_kustomization(object: &Value) -> bool {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    object["kind"] == "Kustomization" && api_version.starts_with("kustomize.config")
}

fn check_metadata(metadata: &Value) -> Result<(), ObjectError> {
    for field in ["labels", "annotations"] {
        let entries = match &metadata[field] {
            Value::Null => continue,
            Value::Object(entries) => entries,
            _ => return Err(ObjectError::MetadataNotAMap { field }),
        };
        for (key, value) in entries {
            if !value.is_string() && !value.is_null() {
                let key = key.clone();
                return Err(ObjectError::MetadataNotAString { field, key });
            }
        }
    }
    Ok(())
}
