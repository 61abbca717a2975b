//! The stored form of a Work and of its revisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use towline_common::model::{
    bundle::Digest,
    clock::Time,
    manifest::ObjectId,
    names::Name,
    spec::{marks::KeepMark, rules::DeletionChoice},
    states::RevisionOutcome,
};
use towline_proto::v1::WorkSpec;

use super::{Inventory, Meta, as_protobuf, is_default};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Work {
    #[serde(rename = "meta")]
    pub(crate) meta: Meta,
    /// Without manifests and overrides, which may hold secrets and are in the bundle.
    #[serde(rename = "spec", with = "as_protobuf")]
    pub(crate) spec: Arc<WorkSpec>,
    #[serde(rename = "latest")]
    pub(crate) latest: Revision,
    /// Oldest first.
    #[serde(rename = "earlier")]
    pub(crate) earlier: Vec<Revision>,
    #[serde(rename = "history")]
    pub(crate) history: Arc<History>,
    #[serde(rename = "deletion")]
    pub(crate) deletion: Option<DeleteRequest>,
    /// The sequence of the last apply, deletion or recovery. It overrules what agents hold from before it.
    #[serde(rename = "decided")]
    pub(crate) decided: u64,
    /// Of the latest revision.
    #[serde(rename = "rollout")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rollout: Option<Rollout>,
    /// Clusters whose place others have taken. They keep what they run until those are Healthy.
    #[serde(rename = "failed_over")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) failed_over: BTreeSet<Name>,
    /// Clusters that a move is to, and that cannot take it yet. Its retained copies wait for them.
    #[serde(rename = "awaited", default, skip_serializing_if = "is_default")]
    pub(crate) awaited: BTreeSet<Name>,
    /// It was rebuilt from agents, and takes in further clusters that turn out to hold it.
    #[serde(rename = "rebuilt", default, skip_serializing_if = "is_default")]
    pub(crate) rebuilt: bool,
    /// It was deleted, and a cluster's own restore has brought it back. Its objects stay until it is deleted again.
    #[serde(rename = "revived", default, skip_serializing_if = "is_default")]
    pub(crate) revived: bool,
    /// The clusters that edits have lately taken it off, and when. The brake adds them up.
    #[serde(rename = "recent_losses")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) recent_losses: BTreeMap<Name, Time>,
}

impl Work {
    pub(crate) fn is_hidden(&self) -> bool {
        self.deletion.is_some_and(|deletion| deletion.forced)
    }

    /// It stands only for tombstones of a Work that the store has lost, and has no content.
    pub(crate) fn is_blank(&self) -> bool {
        self.latest.number == 0
    }

    pub(crate) fn revisions(&self) -> impl DoubleEndedIterator<Item = &Revision> {
        self.earlier
            .iter()
            .chain([&self.latest])
            .filter(|revision| revision.number > 0)
    }

    pub(crate) fn revision(&self, number: u32) -> Option<&Revision> {
        self.revisions()
            .rev()
            .find(|revision| revision.number == number)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Revision {
    #[serde(rename = "number")]
    pub(crate) number: u32,
    #[serde(rename = "digest")]
    pub(crate) digest: Digest,
    #[serde(rename = "objects")]
    pub(crate) objects: u32,
    #[serde(rename = "created")]
    pub(crate) created: Time,
    #[serde(rename = "author")]
    pub(crate) author: String,
    /// Written once: when it completes, or else when the next revision comes.
    #[serde(rename = "outcome")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outcome: Option<RevisionOutcome>,
    #[serde(rename = "note", default, skip_serializing_if = "is_default")]
    pub(crate) note: String,
    /// The numbers of replicas that its workloads ask for.
    #[serde(rename = "replicas", default, skip_serializing_if = "is_default")]
    pub(crate) replicas: BTreeSet<u32>,
    /// Set if it has overrides, or substitutes.
    #[serde(rename = "template")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) template: Option<Arc<Template>>,
    /// Dropped once no cluster runs this revision, or can be given it.
    #[serde(rename = "outline")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) summary: Option<Arc<ContentSummary>>,
    /// The Works that it depends on, as they were when it was applied. One that did not exist is left out.
    #[serde(rename = "dependencies")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) dependencies: BTreeMap<Name, Dependency>,
    /// Set in an undo: the revision whose content this is.
    #[serde(rename = "restores")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) restores: Option<u32>,
}

/// What decisions need to know of a revision's content, as they never open its bundle.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ContentSummary {
    #[serde(rename = "terms")]
    pub(crate) removal_spec: RemovalSpec,
    #[serde(rename = "inventory")]
    pub(crate) inventory: Inventory,
    /// The objects that only a keep mark keeps. A cluster that is away for this revision never sees their marks.
    #[serde(rename = "marked", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) marked: Vec<MarkedObject>,
    /// Its `feedback` has a path that an agent without `work.v2` cannot read.
    #[serde(rename = "has_extended_paths")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_extended_paths: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MarkedObject {
    #[serde(rename = "object")]
    pub(crate) object: ObjectId,
    /// The mark that keeps it when a revision drops it.
    #[serde(rename = "on_prune")]
    pub(crate) on_prune: Option<KeepMark>,
    /// The one that keeps it when its Work leaves a cluster.
    #[serde(rename = "on_uninstall")]
    pub(crate) on_uninstall: Option<KeepMark>,
}

/// Of a spec, only what bears on removal: the policy, the rules that have one, the account and the dependencies.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RemovalSpec(#[serde(with = "as_protobuf")] pub(crate) Arc<WorkSpec>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dependency {
    #[serde(rename = "uid")]
    pub(crate) uid: String,
    #[serde(rename = "revision")]
    pub(crate) revision: u32,
}

/// What tells, without opening a bundle, whether two clusters get the same content.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Template {
    /// Of this only the overrides are set, and of those only the clusters that they select.
    #[serde(rename = "targets", with = "as_protobuf")]
    pub(crate) targets: Arc<WorkSpec>,
    #[serde(rename = "variables")]
    pub(crate) variables: BTreeSet<String>,
}

/// Stages go by name, as their list may be edited on the way.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rollout {
    #[serde(rename = "phase")]
    pub(crate) phase: Phase,
    #[serde(rename = "paused")]
    pub(crate) paused: bool,
    /// The last revision that completed before this one.
    #[serde(rename = "last_good")]
    pub(crate) last_good: Option<u32>,
    #[serde(rename = "passed")]
    pub(crate) passed: BTreeSet<String>,
    #[serde(rename = "approved")]
    pub(crate) approved: BTreeSet<String>,
    /// The stage that soaks, and the sequence at which that began.
    #[serde(rename = "soaking")]
    pub(crate) soaking: Option<(String, u64)>,
    /// The soak is over, and the stage's clusters have been asked to report again.
    #[serde(rename = "confirming", default, skip_serializing_if = "is_default")]
    pub(crate) confirming: bool,
    /// Failures that somebody has resumed past.
    #[serde(rename = "tolerated")]
    pub(crate) tolerated: u32,
    /// Clusters that fell silent with the revision, and that somebody has promoted past.
    #[serde(rename = "excused", default, skip_serializing_if = "is_default")]
    pub(crate) excused: u32,
    /// It skips soaks and approvals.
    #[serde(rename = "urgent", default, skip_serializing_if = "is_default")]
    pub(crate) urgent: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    #[serde(rename = "Running")]
    Running,
    /// These two say why.
    #[serde(rename = "Halted")]
    Halted(String),
    #[serde(rename = "RolledBack")]
    RolledBack(String),
    #[serde(rename = "Completed")]
    Completed,
}

/// What an agent needs in order to clean up after revisions that it never saw, or has forgotten.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// Of the latest revision.
    #[serde(rename = "places")]
    pub(crate) places: BTreeSet<Place>,
    /// Each with the sequence at which the Work stopped using it.
    #[serde(rename = "former_places")]
    pub(crate) former_places: Vec<(Place, u64)>,
    #[serde(rename = "departures")]
    pub(crate) departures: Vec<Departure>,
    #[serde(rename = "moves", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) moves: Vec<ObjectMove>,
}

/// An object that left one Work in the same apply in which the Work `heir` got it. Both Works record it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ObjectMove {
    #[serde(rename = "object")]
    pub(crate) object: ObjectId,
    #[serde(rename = "heir")]
    pub(crate) heir: Name,
    #[serde(rename = "sequence")]
    pub(crate) sequence: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    #[serde(rename = "api_version")]
    pub(crate) api_version: String,
    #[serde(rename = "kind")]
    pub(crate) kind: String,
    #[serde(rename = "namespace")]
    pub(crate) namespace: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Departure {
    #[serde(rename = "object")]
    pub(crate) object: ObjectId,
    #[serde(rename = "choice")]
    pub(crate) choice: DeletionChoice,
    /// Set if it is a keep mark that made the choice.
    #[serde(rename = "mark", default, skip_serializing_if = "Option::is_none")]
    pub(crate) mark: Option<KeepMark>,
    #[serde(rename = "sequence")]
    pub(crate) sequence: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeleteRequest {
    #[serde(rename = "keep_resources")]
    pub(crate) keep_resources: bool,
    #[serde(rename = "forced")]
    pub(crate) forced: bool,
}
