//! What the Works of one apply mean for each other: an object may move between two, or one may make
//! another's namespace.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::manifest::ObjectId;
use towline_proto::v1::Neighbour;

use crate::fleet::records::Key;

/// The objects of every Work in an apply, as their manifests name them.
#[derive(Default)]
pub(crate) struct ApplyObjects {
    works: BTreeMap<Key, WorkObjects>,
    /// The Works that have an object before the apply or after it.
    holders: BTreeMap<ObjectId, Vec<Key>>,
    /// By API group: the Works that have a CRD of it after the apply.
    definers: BTreeMap<String, BTreeSet<Key>>,
}

/// One Work's objects, before the apply and after it.
struct WorkObjects {
    before: BTreeSet<ObjectId>,
    after: BTreeSet<ObjectId>,
}

/// Objects of the other Works, as they bear on one Work and one cluster.
#[derive(Default)]
pub(crate) struct Neighbours {
    /// Those that another Work lets go of, and this one wants.
    pub(crate) released: Vec<Neighbour>,
    /// Those that another Work wants, and this one had or depends on.
    pub(crate) wanted: Vec<Neighbour>,
}

/// Whether a Work is on a cluster before the apply, and after it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Presence {
    pub(super) before: bool,
    pub(super) after: bool,
}

impl ApplyObjects {
    pub(crate) fn add(&mut self, work: Key, before: BTreeSet<ObjectId>, after: BTreeSet<ObjectId>) {
        for id in before.union(&after) {
            self.holders
                .entry(id.clone())
                .or_default()
                .push(work.clone());
        }
        for group in after.iter().filter_map(defined_group) {
            self.definers
                .entry(group.into())
                .or_default()
                .insert(work.clone());
        }
        self.works.insert(work, WorkObjects { before, after });
    }

    /// The other Works that may bear on `work`.
    pub(super) fn related(&self, work: &Key) -> BTreeSet<&Key> {
        let Some(own) = self.works.get(work) else {
            return BTreeSet::new();
        };
        let objects = || own.before.iter().chain(&own.after);
        let namespace = |id: &ObjectId| ObjectId {
            kind: "Namespace".into(),
            name: id.namespace.clone(),
            ..ObjectId::default()
        };
        let namespaces: BTreeSet<_> = objects().map(namespace).collect();
        let holders = objects()
            .chain(&namespaces)
            .filter_map(|id| self.holders.get(id))
            .flatten();
        let definers = objects()
            .filter_map(|id| self.definers.get(&id.group))
            .flatten();
        holders
            .chain(definers)
            .filter(|other| *other != work && other.workspace == work.workspace)
            .collect()
    }

    pub(crate) fn neighbours(&self, work: &Key, others: &[(Key, Presence)]) -> Neighbours {
        let mut found = Neighbours::default();
        let Some(own) = self.works.get(work) else {
            return found;
        };
        for (other, presence) in others {
            let Some(theirs) = self.works.get(other) else {
                continue;
            };
            for id in own.after.intersection(&theirs.before) {
                let is_kept = presence.after && theirs.after.contains(id);
                if presence.before && !is_kept {
                    found.released.push(neighbour(other, id));
                }
            }
            for id in &theirs.after {
                if presence.after && (own.before.contains(id) || depends_on(&own.after, id)) {
                    found.wanted.push(neighbour(other, id));
                }
            }
        }
        found
    }
}

fn neighbour(work: &Key, id: &ObjectId) -> Neighbour {
    Neighbour {
        work: work.name.to_string(),
        group: id.group.clone(),
        kind: id.kind.clone(),
        namespace: id.namespace.clone(),
        name: id.name.clone(),
    }
}

/// The API group of the kind that a CRD defines. Its name is `PLURAL.GROUP`.
fn defined_group(id: &ObjectId) -> Option<&str> {
    if !id.is("apiextensions.k8s.io", "CustomResourceDefinition") {
        return None;
    }
    let (_, group) = id.name.split_once('.')?;
    Some(group)
}

/// Whether `other` is the namespace of one of the `objects`, or a CRD of its group.
fn depends_on(objects: &BTreeSet<ObjectId>, other: &ObjectId) -> bool {
    match defined_group(other) {
        Some(group) => objects.iter().any(|id| id.group == group),
        None => other.is("", "Namespace") && objects.iter().any(|id| id.namespace == other.name),
    }
}
