//! What an apply brings beside its Works, and what comes of it.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{
    bundle::Digest,
    names::Name,
    states::{ApplyOutcome, Role},
};

use crate::fleet::{cluster::apply::ClusterDraft, records::Key, source::SourceDraft};

pub(crate) struct Folder {
    pub(crate) clusters: Vec<ClusterDraft>,
    pub(crate) sources: Vec<SourceDraft>,
    /// The caller's.
    pub(crate) role: Role,
    /// None leaves each Work the owner that it has.
    pub(crate) owner: Option<String>,
    /// Of a Source: the digest of each Work's document. One that it has applied before has no draft.
    pub(crate) documents: BTreeMap<Key, Digest>,
    /// The workspaces in which the owner's other Works are deleted.
    pub(crate) prune_in: BTreeSet<Name>,
    /// Of a Source that would prune.
    pub(crate) neighbours: Neighbours,
    /// For the revisions that the apply makes.
    pub(crate) message: String,
}

/// What the folders of other Sources hold, at the revision that a Source applies.
#[derive(Default)]
pub(crate) struct Neighbours {
    /// Each Work's name, with a Source whose folder has it.
    pub(crate) works: BTreeMap<Name, Name>,
    /// The first Source whose folder has a mistake.
    pub(crate) unreadable: Option<Name>,
}

/// Outcomes are in the order of their drafts.
pub(crate) struct AppliedFolder {
    pub(crate) works: Vec<ApplyOutcome>,
    /// The Works whose documents were applied before. All that can change is their owner.
    pub(crate) undrafted: BTreeMap<Key, ApplyOutcome>,
    pub(crate) clusters: Vec<ApplyOutcome>,
    pub(crate) sources: Vec<ApplyOutcome>,
    pub(crate) pruned: Vec<Key>,
    /// By Work: the clusters that it has left because their records changed.
    pub(super) losses: BTreeMap<Key, Vec<Name>>,
}
