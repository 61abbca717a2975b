//! Makes a revision's outline from its content, and tells from an outline which objects a cluster gets.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use towline_common::model::{
    manifest::ObjectId,
    spec::{
        marks::{DeletionCause, KeepMark},
        policy::{Deletion, Update},
        rules::Rules,
    },
};
use towline_proto::v1::{Rule, WorkSpec};

use super::{
    Fleet,
    records::{
        ContentSummary, Fingerprint, Fingerprints, Inventory, Key, MarkedObject, ObjectSet,
        RemovalSpec,
    },
};
use crate::render;

impl RemovalSpec {
    pub(super) fn of(spec: &WorkSpec) -> Self {
        let policy_only = |rule: &Rule| {
            Some(Rule {
                r#match: rule.r#match.clone(),
                policy: Some(rule.policy.clone()?),
                ..Rule::default()
            })
        };
        Self(Arc::new(WorkSpec {
            policy: spec.policy.clone(),
            rules: spec.rules.iter().filter_map(policy_only).collect(),
            service_account: spec.service_account.clone(),
            depends_on: spec.depends_on.clone(),
            ..WorkSpec::default()
        }))
    }

    /// Whether they set `prune` or `settle`, which an agent without `work.v2` would ignore.
    pub(super) fn need_safe_change(&self) -> bool {
        let mut policies = self
            .0
            .policy
            .iter()
            .chain(self.0.rules.iter().filter_map(|rule| rule.policy.as_ref()));
        policies.any(|policy| !policy.prune.is_empty() || !policy.settle.is_empty())
    }
}

impl ContentSummary {
    /// `manifests` are the objects of `spec`, each with its JSON.
    pub(super) fn new<'a>(
        spec: &WorkSpec,
        rules: &Rules,
        manifests: impl Iterator<Item = (&'a ObjectId, &'a str)>,
    ) -> Self {
        let mut inventory = Inventory::default();
        let mut marked = Vec::new();
        for (id, json) in
            manifests.filter(|(id, _)| rules.settings(id).policy.update != Some(Update::Observe))
        {
            let is_deleted = rules.deletion(id, None) == Deletion::Delete;
            let mark = is_deleted
                .then(|| MarkedObject::of(id, json, rules))
                .flatten();
            let is_deletable = is_deleted
                && mark
                    .as_ref()
                    .is_none_or(|mark| mark.on_prune.is_none() || mark.on_uninstall.is_none());
            marked.extend(mark);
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
        Self {
            removal_spec: RemovalSpec::of(spec),
            inventory,
            marked,
            has_extended_paths: rules.have_extended_paths(),
        }
    }
}

impl MarkedObject {
    fn of(id: &ObjectId, json: &str, rules: &Rules) -> Option<Self> {
        let manifest = serde_json::from_str::<WithMetadata>(json).ok()?;
        let manifest = json!({"metadata": manifest.metadata});
        let mark = |occasion| KeepMark::on(&manifest, occasion);
        (mark(DeletionCause::Other).is_some() && !rules.deletes_kind(id)).then(|| Self {
            object: id.clone(),
            on_prune: mark(DeletionCause::Prune),
            on_uninstall: mark(DeletionCause::Uninstall),
        })
    }
}

/// Reads a manifest without building the rest of it, which may be large.
#[derive(Deserialize)]
struct WithMetadata {
    metadata: Value,
}

impl ObjectSet {
    /// With variables left as they are written.
    pub(super) fn as_written(&self) -> Fingerprints {
        self.fixed
            .iter()
            .copied()
            .chain(self.variable.iter().map(Fingerprint::of))
            .collect()
    }

    /// None if the cluster lacks a variable, so that nothing can be rendered for it.
    pub(super) fn on(&self, fleet: &Fleet, cluster: &Key) -> Option<Fingerprints> {
        let variable = self
            .variable
            .iter()
            .map(|id| Some(Fingerprint::of(&fleet.fill_id(cluster, id)?)));
        self.fixed
            .iter()
            .copied()
            .map(Some)
            .chain(variable)
            .collect()
    }
}

impl Inventory {
    pub(super) fn has_variables(&self) -> bool {
        !self.deletable.variable.is_empty() || !self.kept.variable.is_empty()
    }

    pub(super) fn as_written(&self) -> Fingerprints {
        &self.deletable.as_written() | &self.kept.as_written()
    }

    /// All of them, as [`ObjectSet::on`] gives them.
    pub(super) fn on(&self, fleet: &Fleet, cluster: &Key) -> Option<Fingerprints> {
        Some(&self.deletable.on(fleet, cluster)? | &self.kept.on(fleet, cluster)?)
    }
}

impl Fleet {
    fn fill_id(&self, cluster: &Key, id: &ObjectId) -> Option<ObjectId> {
        let name = render::fill(&id.name, |variable| self.variable(cluster, variable))?;
        let namespace = render::fill(&id.namespace, |variable| self.variable(cluster, variable))?;
        Some(ObjectId {
            name,
            namespace,
            ..id.clone()
        })
    }
}
