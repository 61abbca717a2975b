//! What the Works of one apply mean for each other: an object may move between two, or one may make another's namespace.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::manifest::ObjectId;
use towline_proto::v1::Neighbour;

use crate::fleet::records::Key;

/// The objects of every Work in an apply, as their manifests name them.
#[derive(Default)]
pub(crate) struct Inventory {
    /// Before the apply, and after it.
    works: BTreeMap<Key, [BTreeSet<ObjectId>; 2]>,
    /// The Works that have an object on either side, and those that define a kind in a group.
    holders: BTreeMap<ObjectId, Vec<Key>>,
    definers: BTreeMap<String, BTreeSet<Key>>,
}

/// Objects of the other Works, as they bear on one Work and one cluster.
#[derive(Default)]
pub(crate) struct Neighbours {
    pub(crate) released: Vec<Neighbour>,
    pub(crate) wanted: Vec<Neighbour>,
}

/// Whether a Work is on a cluster before the apply, and after it.
pub(super) type Presence = [bool; 2];

impl Inventory {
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
        self.works.insert(work, [before, after]);
    }

    /// The other Works that may bear on `work`.
    pub(super) fn related(&self, work: &Key) -> BTreeSet<&Key> {
        let objects = || self.works.get(work).into_iter().flatten().flatten();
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
        let Some([had, wants]) = self.works.get(work) else {
            return found;
        };
        for (other, [was_there, is_there]) in others {
            let Some([other_had, other_wants]) = self.works.get(other) else {
                continue;
            };
            let describe = |id: &ObjectId| {
                let ObjectId {
                    group,
                    kind,
                    name,
                    namespace,
                } = id.clone();
                Neighbour {
                    work: other.name.to_string(),
                    group,
                    kind,
                    namespace,
                    name,
                }
            };
            let lets_go = |id: &&ObjectId| *was_there && !(*is_there && other_wants.contains(id));
            found
                .released
                .extend(wants.intersection(other_had).filter(lets_go).map(describe));
            let matters = |id: &&ObjectId| *is_there && (had.contains(id) || depends_on(wants, id));
            found
                .wanted
                .extend(other_wants.iter().filter(matters).map(describe));
        }
        found
    }
}

fn defined_group(id: &ObjectId) -> Option<&str> {
    id.name
        .split_once('.')
        .filter(|_| id.is("apiextensions.k8s.io", "CustomResourceDefinition"))
        .map(|(_, group)| group)
}

fn depends_on(objects: &BTreeSet<ObjectId>, other: &ObjectId) -> bool {
    match defined_group(other) {
        Some(group) => objects.iter().any(|id| id.group == group),
        None => other.is("", "Namespace") && objects.iter().any(|id| id.namespace == other.name),
    }
}
