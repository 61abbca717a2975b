//! What a transaction has touched: that which must be stored, and that which must be announced.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{
    bundle::{Digest, PackedBundle},
    delta::Delta,
    names::Name,
};

use super::event::Event;
use crate::fleet::records::{AssignmentKey, FreezeKey, Key};

/// Names a stored record of any kind.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RecordKey {
    Assignment(AssignmentKey),
    Authority,
    Broker(String),
    BundleBase(Digest),
    Cluster(Key),
    Credential(Key),
    Freeze(FreezeKey),
    Notifier(Key),
    Platform(Digest),
    RestoreHistory,
    Revocation(String),
    Token(String),
    Secrets(Key),
    Source(Key),
    Work(Key),
    Workspace(Name),
    WorkspaceSecrets(Name),
}

/// Something that can be watched.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Cluster(Key),
    Work(Key),
}

/// Names what has changed. The new values are in the fleet.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) records: BTreeSet<RecordKey>,
    /// Bundles that came into use, with their content, and those that went out of it.
    pub(crate) bundles: BTreeMap<Digest, Option<PackedBundle>>,
    /// How some of the new bundles are to be stored.
    pub(crate) deltas: BTreeMap<Digest, Delta>,
    pub(crate) events: Vec<Event>,
    pub(crate) subjects: BTreeSet<Subject>,
    /// Assignments whose agent has something new to hear.
    pub(crate) directives: BTreeSet<AssignmentKey>,
    pub(crate) deleted_workspaces: Vec<Name>,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty() && self.events.is_empty()
    }

    pub(crate) fn absorb(&mut self, later: Self) {
        // The first of a group is often the large one.
        if self.is_empty() {
            *self = later;
            return;
        }
        self.records.extend(later.records);
        self.bundles.extend(later.bundles);
        self.deltas.extend(later.deltas);
        self.events.extend(later.events);
        self.subjects.extend(later.subjects);
        self.directives.extend(later.directives);
        self.deleted_workspaces.extend(later.deleted_workspaces);
    }
}
