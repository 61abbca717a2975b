//! Decides the next writes for one import. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use towline_common::model::{bundle::Digest, exports::ServiceId, names::Name};
use towline_proto::v1::ServiceDefinition;

use super::{
    live::{Addresses, DerivedService, Import, Kind, Slice},
    render::Renderer,
    traffic,
};
use crate::exports::{
    catalog::{Catalog, Part},
    conditions::ConditionUpdate,
    objects::ObjectKey,
    reflector::{Entries, Entry},
    served::Served,
};

/// As text, which takes a fraction of the memory of a tree.
type Body = Box<RawValue>;

fn body(value: &Value) -> Body {
    to_raw_value(value).expect("a JSON value has string keys")
}

/// A create fails if the name is taken, and the others name a UID, so nobody else's object is ever
/// changed.
pub(super) enum Action {
    Create(Body),
    Patch(Body),
    PatchStatus(Body),
    Delete { uid: String },
}

/// One request to the member.
pub(super) struct Write {
    pub(super) kind: Kind,
    pub(super) name: Name,
    pub(super) action: Action,
    /// The same for the same request.
    pub(super) digest: Digest,
}

/// One import, as it should be and as it is.
pub(super) struct ImportSnapshot<'a> {
    pub(super) broker: &'a str,
    pub(super) served: Served,
    pub(super) service: &'a ServiceId,
    pub(super) catalog: &'a Catalog,
    pub(super) imports: &'a Entries<Import>,
    pub(super) services: &'a Entries<DerivedService>,
    pub(super) slices: &'a Entries<Slice>,
    /// Requests that failed, and are not to be repeated yet.
    pub(super) refused: &'a BTreeSet<Digest>,
    /// Why the import's writes keep failing, for its status.
    pub(super) problem: Option<&'a str>,
}

/// By name.
type Slices<'a> = BTreeMap<&'a Name, &'a Entry<Slice>>;

/// Collects the writes that one snapshot calls for.
struct Planner<'a> {
    snapshot: &'a ImportSnapshot<'a>,
    render: Renderer<'a>,
    writes: Vec<Write>,
}

impl ImportSnapshot<'_> {
    pub(super) fn plan(&self) -> Vec<Write> {
        let render = Renderer::new(self.broker, self.service, self.served);
        let mut plan = Planner {
            snapshot: self,
            render,
            writes: Vec::new(),
        };
        let derived_key = ObjectKey {
            namespace: self.service.namespace.clone(),
            name: plan.render.derived.clone(),
        };
        let import = self.imports.get(self.service);
        let derived = self.services.get(&derived_key);
        let mut slices = self.slices_of(&derived_key);
        let mut clusters = self.awaited_sources(import, &slices);
        // Without an awaited cluster's definition a merge could drop its ports, so the spec stays
        // as it is.
        let is_frozen = !clusters.is_empty();
        let merged = self.catalog.merged(self.service);
        if let Some(merged) = &merged {
            clusters.extend(merged.clusters.iter().cloned());
        }

        match (import, &merged) {
            (None, Some(merged)) => {
                let spec = traffic::for_import(&merged.definition, self.served.keeps);
                let object = plan.render.import(&spec, &Addresses::default());
                plan.write::<Import>(Kind::Import, &self.service.name, None, object);
                return plan.writes;
            }
            (Some(import), _) if import.is_terminating => return plan.writes,
            (Some(import), Some(merged)) => {
                if !is_frozen {
                    plan.plan_definition(import, derived, &merged.definition);
                }
                plan.plan_slices(import, &mut slices, &merged.definition, is_frozen);
            }
            (_, None) => {}
        }
        for (name, slice) in slices {
            let source = slice.value.cluster.as_ref();
            if !source.is_some_and(|cluster| self.catalog.awaits(cluster)) {
                plan.delete(Kind::Slice, name, Some(slice));
            }
        }
        if clusters.is_empty() {
            plan.delete(Kind::Service, &derived_key.name, derived);
            plan.delete(Kind::Import, &self.service.name, import);
        } else if let Some(import) = import {
            plan.plan_status(import, derived, clusters);
        }
        plan.writes
    }

    /// A slice's name starts with that of its derived Service.
    fn slices_of(&self, derived: &ObjectKey) -> Slices<'_> {
        self.slices
            .range(derived..)
            .take_while(|(id, _)| {
                id.namespace == derived.namespace && id.name.starts_with(&*derived.name)
            })
            .map(|(id, slice)| (&id.name, slice))
            .collect()
    }

    /// The clusters that this import came from, and that the broker has not yet spoken of.
    fn awaited_sources(
        &self,
        import: Option<&Entry<Import>>,
        slices: &Slices<'_>,
    ) -> BTreeSet<Name> {
        let in_status = import.into_iter().flat_map(|import| &import.value.clusters);
        let in_slices = slices
            .values()
            .filter_map(|slice| slice.value.cluster.as_ref());
        in_status
            .chain(in_slices)
            .filter(|cluster| self.catalog.awaits(cluster))
            .cloned()
            .collect()
    }
}

impl Planner<'_> {
    fn push(&mut self, kind: Kind, name: &Name, action: Action, digest: Digest) {
        if !self.snapshot.refused.contains(&digest) {
            self.writes.push(Write {
                kind,
                name: name.clone(),
                action,
                digest,
            });
        }
    }

    fn write<T>(&mut self, kind: Kind, name: &Name, live: Option<&Entry<T>>, mut object: Value) {
        let digest = Digest::of(object.to_string().as_bytes());
        match live {
            None => self.push(kind, name, Action::Create(body(&object)), digest),
            Some(live) if live.is_terminating || live.written.contains(&digest) => {}
            Some(live) => {
                object["metadata"]["uid"] = live.uid.clone().into();
                self.push(kind, name, Action::Patch(body(&object)), digest);
            }
        }
    }

    fn delete<T>(&mut self, kind: Kind, name: &Name, live: Option<&Entry<T>>) {
        if let Some(Entry {
            uid,
            is_terminating: false,
            ..
        }) = live
        {
            self.push(
                kind,
                name,
                Action::Delete { uid: uid.clone() },
                Digest::of(uid.as_bytes()),
            );
        }
    }

    /// The derived Service, and the ServiceImport's spec with that Service's IP.
    fn plan_definition(
        &mut self,
        import: &Entry<Import>,
        derived: Option<&Entry<DerivedService>>,
        merged: &ServiceDefinition,
    ) {
        let keeps = self.snapshot.served.keeps;
        let wanted = &traffic::for_derived(merged, keeps);
        let name = self.render.derived.clone();
        let is_fixable = |live: &ServiceDefinition| {
            live.r#type == wanted.r#type && live.ip_family == wanted.ip_family
        };
        let mut addresses = match derived.map(|derived| &derived.value) {
            // Neither can be changed in place. One that came out of a create like this would do so
            // again.
            Some(live) if !is_fixable(&live.definition) => {
                let object = self.render.service(wanted, &import.uid);
                let request = Digest::of(object.to_string().as_bytes());
                let replaceable = derived.filter(|it| !it.written.contains(&request));
                self.delete(Kind::Service, &name, replaceable);
                Addresses::default()
            }
            live => {
                let is_right = live.is_some_and(|live| {
                    live.definition == *wanted && live.owner == import.uid && live.is_plain
                });
                if !is_right {
                    let object = self.render.service(wanted, &import.uid);
                    self.write(Kind::Service, &name, derived, object);
                }
                live.map(|live| live.addresses.clone()).unwrap_or_default()
            }
        };
        if !keeps.import_ip_families {
            addresses.families.clear();
        }
        let spec = traffic::for_import(merged, keeps);
        if import.value.definition != spec || import.value.addresses != addresses {
            self.write(
                Kind::Import,
                &self.snapshot.service.name,
                Some(import),
                self.render.import(&spec, &addresses),
            );
        }
    }

    /// Leaves in `slices` those that are not wanted.
    fn plan_slices(
        &mut self,
        import: &Entry<Import>,
        slices: &mut Slices<'_>,
        merged: &ServiceDefinition,
        is_frozen: bool,
    ) {
        let is_hinted = traffic::prefers_zone(merged);
        for (id, record) in self.snapshot.catalog.records_of(self.snapshot.service) {
            let Part::Slice { is_ipv4, shape } = record.part else {
                continue;
            };
            let name = self.render.slice_name(id, is_ipv4);
            let live = slices.remove(&name);
            let is_right = live.is_some_and(|Entry { value: live, .. }| {
                let has_right_labels = live.service.as_ref() == Some(&self.render.derived)
                    && live.cluster.as_ref() == Some(&id.cluster);
                let has_right_hints = if is_hinted {
                    live.zone_hints.is_by_zone
                } else {
                    live.zone_hints.is_absent
                };
                live.shape == shape
                    && (has_right_hints || is_frozen)
                    && live.owner == import.uid
                    && has_right_labels
            });
            if !is_right && let Ok(slice) = record.content.decode() {
                let object = self
                    .render
                    .slice(&name, &id.cluster, &slice, &import.uid, is_hinted);
                self.write(Kind::Slice, &name, live, object);
            }
        }
    }

    fn plan_status(
        &mut self,
        import: &Entry<Import>,
        derived: Option<&Entry<DerivedService>>,
        clusters: BTreeSet<Name>,
    ) {
        // The status describes a generation, so it follows a change of the spec in the next round.
        if self
            .writes
            .iter()
            .any(|write| matches!(write.kind, Kind::Import))
        {
            return;
        }
        let update = match self.snapshot.problem {
            Some(problem)
                if problem.contains("spec.ipFamilies") && problem.contains("not configured") =>
            {
                ConditionUpdate::new("False", "IPFamilyNotSupported", problem)
            }
            Some(problem) => ConditionUpdate::new("False", "Failed", problem),
            None if derived.is_some() => {
                ConditionUpdate::new("True", "Ready", "the Service is imported")
            }
            None => return,
        };
        let digest =
            Digest::of(format!("{update:?} {clusters:?} {}", import.value.generation).as_bytes());
        let mut conditions = import.value.conditions.clone();
        if self.snapshot.served.keeps.import_conditions {
            update.apply(&mut conditions, "Ready", import.value.generation);
        }
        let has_changed =
            conditions != import.value.conditions || clusters != import.value.clusters;
        if has_changed && !import.written.contains(&digest) {
            let clusters: Value = clusters
                .iter()
                .map(|cluster| json!({"cluster": cluster}))
                .collect();
            let patch = json!({
                "metadata": {"uid": import.uid},
                "status": {"clusters": clusters, "conditions": conditions},
            });
            self.push(
                Kind::Import,
                &self.snapshot.service.name,
                Action::PatchStatus(body(&patch)),
                digest,
            );
        }
    }
}
