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
    pub(crate) meta: Meta,
    /// Without manifests and overrides, which may hold secrets and are in the bundle.
    #[serde(with = "as_protobuf")]
    pub(crate) spec: Arc<WorkSpec>,
    pub(crate) latest: Revision,
    /// Oldest first.
    pub(crate) earlier: Vec<Revision>,
    pub(crate) history: Arc<History>,
    pub(crate) deletion: Option<DeleteRequest>,
    /// The sequence of the last apply, deletion or recovery. It overrules what agents hold from before it.
    pub(crate) decided: u64,
    /// Of the latest revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rollout: Option<Rollout>,
    /// Clusters whose place others have taken. They keep what they run until those are Healthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) failed_over: BTreeSet<Name>,
    /// Clusters that a move is to, and that cannot take it yet. Its retained copies wait for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) awaited: BTreeSet<Name>,
    /// It was rebuilt from agents, and takes in further clusters that turn out to hold it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) rebuilt: bool,
    /// It was deleted, and a cluster's own restore has brought it back. Its objects stay until it is deleted again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) revived: bool,
    /// The clusters that edits have lately taken it off, and when. The brake adds them up.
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
    pub(crate) number: u32,
    pub(crate) digest: Digest,
    pub(crate) objects: u32,
    pub(crate) created: Time,
    pub(crate) author: String,
    /// Written once: when it completes, or else when the next revision comes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outcome: Option<RevisionOutcome>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) note: String,
    /// The numbers of replicas that its workloads ask for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) replicas: BTreeSet<u32>,
    /// Set if it has overrides, or substitutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) template: Option<Arc<Template>>,
    /// Dropped once no cluster runs this revision, or can be given it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outline: Option<Arc<Outline>>,
    /// The Works that it depends on, as they were when it was applied. One that did not exist is left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) dependencies: BTreeMap<Name, Dependency>,
    /// Set in an undo: the revision whose content this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) restores: Option<u32>,
}

/// What decisions need to know of a revision's content, as they never open its bundle.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub(crate) terms: Terms,
    pub(crate) inventory: Inventory,
    /// The objects that only a keep mark keeps. A cluster that is away for this revision never sees their marks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) marked: Vec<Marked>,
    /// Its `feedback` has a path that an agent without `work.v2` cannot read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_extended_paths: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Marked {
    pub(crate) object: ObjectId,
    /// The mark that keeps it when a revision drops it.
    pub(crate) on_prune: Option<KeepMark>,
    /// The one that keeps it when its Work leaves a cluster.
    pub(crate) on_uninstall: Option<KeepMark>,
}

/// Of a spec, only what bears on removal: the policy, the rules that have one, the account and the dependencies.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms(#[serde(with = "as_protobuf")] pub(crate) Arc<WorkSpec>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dependency {
    pub(crate) uid: String,
    pub(crate) revision: u32,
}

/// What tells, without opening a bundle, whether two clusters get the same content.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Template {
    /// Of this only the overrides are set, and of those only the clusters that they select.
    #[serde(with = "as_protobuf")]
    pub(crate) targets: Arc<WorkSpec>,
    pub(crate) variables: BTreeSet<String>,
}

/// Stages go by name, as their list may be edited on the way.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rollout {
    pub(crate) phase: Phase,
    pub(crate) paused: bool,
    /// The last revision that completed before this one.
    pub(crate) last_good: Option<u32>,
    pub(crate) passed: BTreeSet<String>,
    pub(crate) approved: BTreeSet<String>,
    /// The stage that soaks, and the sequence at which that began.
    pub(crate) soaking: Option<(String, u64)>,
    /// The soak is over, and the stage's clusters have been asked to report again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) confirming: bool,
    /// Failures that somebody has resumed past.
    pub(crate) tolerated: u32,
    /// Clusters that fell silent with the revision, and that somebody has promoted past.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) excused: u32,
    /// It skips soaks and approvals.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) urgent: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Running,
    /// These two say why.
    Halted(String),
    RolledBack(String),
    Completed,
}

/// What an agent needs in order to clean up after revisions that it never saw, or has forgotten.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// Of the latest revision.
    pub(crate) places: BTreeSet<Place>,
    /// Each with the sequence at which the Work stopped using it.
    pub(crate) former_places: Vec<(Place, u64)>,
    pub(crate) departures: Vec<Departure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) moves: Vec<Move>,
}

/// An object that left one Work in the same apply in which the Work `heir` got it. Both Works record it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Move {
    pub(crate) object: ObjectId,
    pub(crate) heir: Name,
    pub(crate) sequence: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) namespace: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Departure {
    pub(crate) object: ObjectId,
    pub(crate) choice: DeletionChoice,
    /// Set if it is a keep mark that made the choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mark: Option<KeepMark>,
    pub(crate) sequence: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeleteRequest {
    pub(crate) keep_resources: bool,
    pub(crate) forced: bool,
}
