//! One object of a plan: its manifest in normal form, and its settings.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use towline_common::model::{
    crypto::sha256,
    manifest::{
        ObjectId, drop_nulls,
        hook::{Hook, sync_wave},
        masking,
        secret::decode_base64,
    },
    spec::{
        policy::{Existing, OnImmutable, Update},
        rules::{ObjectSettings, Rules},
    },
};

use super::{ApplyOrder, Collection, FOUNDATIONS, PlanError, Wave};
use crate::executor::decide::object::{
    kinds::{is_workload, runs_to_completion, runs_when_created},
    text::JsonText,
};

/// What an object is to one delivery.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Ordinary,
    /// A hook for other deliveries. It is neither made, changed nor pruned.
    Dormant,
    Hook {
        /// Once this wave has passed, no other hook needs it.
        phase_end: Wave,
        /// Helm's post hooks follow the apply, where all else follows health.
        awaits_health: bool,
    },
}

/// The parts of a chart that Helm does not count among a release's objects.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ChartPart {
    Hook,
    /// A CRD from a crds folder.
    Definition,
}

/// One object that a Work wants.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) id: Arc<ObjectId>,
    pub(super) json: JsonText,
    /// Of all that decides what is written. It is salted, as it goes on the object and the object
    /// may be a Secret.
    pub(crate) hash: Box<str>,
    /// An index into the plan's places.
    pub(crate) collection: usize,
    pub(crate) apply_order: ApplyOrder,
    pub(crate) settings: ObjectSettings,
    pub(crate) hook: Option<Hook>,
    pub(crate) chart_part: Option<ChartPart>,
    pub(crate) sync_wave: Option<i32>,
    pub(crate) role: Role,
    /// A Job or a hook that is deleted once it has finished, even if it failed.
    pub(crate) expires: bool,
    /// It is a Secret, or was rendered with one of its cluster's secrets.
    pub(crate) holds_secrets: bool,
}

impl Target {
    pub(crate) fn manifest(&self) -> Value {
        self.json.value()
    }

    pub(crate) fn text(&self) -> &JsonText {
        &self.json
    }

    /// Most of its spec is fixed once it is made, with whatever admission and controllers have put
    /// there.
    pub(crate) fn has_immutable_spec(&self) -> bool {
        let is_core = matches!(
            &*self.id.kind,
            "PersistentVolume" | "PersistentVolumeClaim" | "Namespace" | "Node"
        );
        runs_to_completion(&self.id) || self.id.group.is_empty() && is_core
    }

    /// A hook that each delivery makes anew.
    pub(crate) fn is_hook_run(&self) -> bool {
        matches!(self.role, Role::Hook { .. }) && runs_when_created(&self.id)
    }

    /// Whether its outcome is remembered.
    pub(crate) fn is_run(&self) -> bool {
        self.id.is("batch", "Job") || self.is_hook_run()
    }

    /// Whether its presence shows that the Work has been installed. Namespaces and CRDs precede
    /// even the hooks.
    pub(crate) fn shows_install(&self) -> bool {
        self.hook.is_none() && !self.is_foundation() && !self.is_observed()
    }

    pub(crate) fn is_foundation(&self) -> bool {
        self.apply_order.tier == FOUNDATIONS
    }

    pub(crate) fn has_health_rule(&self) -> bool {
        self.settings
            .health
            .as_ref()
            .is_some_and(|check| check.healthy.is_some())
    }

    /// The policy under which it is adopted, if it is.
    pub(crate) fn adoption_policy(&self) -> Existing {
        self.settings.policy.existing.unwrap_or(Existing::Adopt)
    }

    pub(crate) fn creates_only(&self) -> bool {
        self.settings.policy.update == Some(Update::CreateOnly)
    }

    /// Tells apart the manifests that change the object. Under `CreateOnly` none does.
    pub(crate) fn content(&self) -> &str {
        if self.creates_only() { "" } else { &self.hash }
    }

    /// A rule that says when a workload is healthy has the last word, unless `settle` is set too.
    pub(crate) fn must_settle(&self) -> bool {
        let is_judged_by_pods = !self.has_health_rule() || self.settings.policy.settle.is_some();
        is_workload(&self.id) && !self.is_observed() && self.hook.is_none() && is_judged_by_pods
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.settings.policy.update == Some(Update::Observe)
    }
}

pub(super) fn target(
    mut json: String,
    default_namespace: &str,
    rules: &Rules,
    salt: &[u8],
    collections: &mut BTreeMap<Collection, usize>,
) -> Result<Target, PlanError> {
    let mut object: Value = serde_json::from_str(&json).map_err(|_| PlanError::NotJson)?;
    let id = ObjectId::of(&object, default_namespace)?;
    // Nulls stay in what is hashed, as the stamps on members have it so.
    if id.is("", "Secret") {
        let mut folded = object.clone();
        fold_string_data(&mut folded);
        json = folded.to_string();
    }
    let mut settings = rules.settings(&id);
    // Format 1 stored these as line breaks, so its objects are written once more.
    let was_altered = !runs_to_completion(&id) && json.contains(['\u{85}', '\u{2028}', '\u{2029}']);
    let edition = if was_altered { "2" } else { "" };
    let ignored = settings.ignore_fields.join("\n");
    let hash = sha256(
        &[
            salt,
            json.as_bytes(),
            ignored.as_bytes(),
            edition.as_bytes(),
        ]
        .concat(),
    );
    if id.is("", "Secret") || json.contains(":null") {
        drop_nulls(&mut object);
        if id.is("", "Secret") {
            fold_string_data(&mut object);
        }
        json = object.to_string();
    }
    let hook = Hook::of(&object);
    let sync_wave = sync_wave(&object);
    if hook.is_some() {
        // Helm makes a hook anew each time, and a Job can change in no other way.
        settings
            .policy
            .on_immutable
            .get_or_insert(OnImmutable::Recreate);
    }
    let collection = Collection {
        api_version: object["apiVersion"].as_str().unwrap_or_default().into(),
        kind: id.kind.clone(),
        namespace: id.namespace.clone(),
    };
    let next = collections.len();
    Ok(Target {
        hash: hex::encode(&hash[..12]).into(),
        collection: *collections.entry(collection).or_insert(next),
        apply_order: ApplyOrder::of(&id, settings.wave.or(sync_wave)),
        hook,
        chart_part: None,
        sync_wave,
        role: Role::Ordinary,
        expires: id.is("batch", "Job") && object["spec"]["ttlSecondsAfterFinished"].is_number()
            || hook.is_some_and(|hook| hook.is_deleted_on_failure),
        holds_secrets: masking::holds_secrets(&object),
        json: JsonText::new(&json),
        id: Arc::new(id),
        settings,
    })
}

/// The server stores only `data`, so a key that was applied as `stringData` could neither be pruned
/// nor seen to drift.
fn fold_string_data(secret: &mut Value) {
    let Some(secret) = secret.as_object_mut() else {
        return;
    };
    let mut values = |field| match secret.remove(field) {
        Some(Value::Object(values)) => values,
        _ => Default::default(),
    };
    let encoded = values("data");
    let plain = values("stringData");
    let encoded = encoded.into_iter().map(|(key, value)| {
        (
            key,
            value.as_str().and_then(decode_base64).unwrap_or_default(),
        )
    });
    let plain = plain
        .into_iter()
        .map(|(key, value)| (key, value.as_str().unwrap_or_default().into()));
    let data: serde_json::Map<_, _> = encoded
        .chain(plain)
        .map(|(key, bytes)| (key, STANDARD.encode(bytes).into()))
        .collect();
    if !data.is_empty() {
        secret.insert("data".into(), data.into());
    }
}
