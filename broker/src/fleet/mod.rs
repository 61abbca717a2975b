//! All that the broker knows, and every decision that it makes. Nothing here does I/O or reads a clock.
//!
//! A [`Fleet`] is a persistent value: cloning it is cheap, and a clone never changes. A decision is a function over
//! a [`Tx`], which the ledger commits whole or drops.

mod assigning;
pub(crate) mod brake;
pub(crate) mod brokers;
pub(crate) mod clusters;
pub(crate) mod content;
pub(crate) mod directives;
pub(crate) mod draft;
pub(crate) mod enrolment;
pub(crate) mod events;
pub(crate) mod health_rules;
mod history;
pub(crate) mod joining;
pub(crate) mod links;
pub(crate) mod migration;
mod moves;
mod outline;
pub(crate) mod placement;
pub(crate) mod records;
pub(crate) mod recovery;
mod replay;
mod retaining;
pub(crate) mod revisions;
mod revival;
pub(crate) mod rewinds;
pub(crate) mod rollout;
mod scrub;
pub(crate) mod settings;
pub(crate) mod sharing;
pub(crate) mod status;
pub(crate) mod stopwatch;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod timers;
pub(crate) mod tokens;
mod tx;
pub(crate) mod views;
pub(crate) mod works;
pub(crate) mod workspaces;
#[cfg(test)]
mod world;

use std::{ops::Bound, sync::Arc};

use imbl::{OrdMap, OrdSet};
use records::{
    Assignment, AssignmentKey, Authority, BrokerLease, Cluster, ClusterSecrets, Key,
    RestoreHistory, Revocation, Token, Work, Workspace,
};
pub(crate) use replay::{Commit, Record};
use status::StateCounts;
use towline_common::{
    model::{Invalid, bundle::Digest, names::Name},
    runtime::refusal::Refusal,
};
pub(crate) use tx::{Changes, RecordKey, Subject, Tx};

#[derive(Clone, Default)]
pub(crate) struct Fleet {
    /// Orders every change. It never falls behind the clock, so it also grows across a rewind of the store.
    pub(crate) sequence: u64,
    /// No event has a higher id.
    pub(crate) last_event: u64,
    pub(crate) authority: Arc<Authority>,
    pub(crate) workspaces: OrdMap<Name, Arc<Workspace>>,
    pub(crate) clusters: OrdMap<Key, Arc<Cluster>>,
    pub(crate) works: OrdMap<Key, Arc<Work>>,
    pub(crate) assignments: OrdMap<AssignmentKey, Arc<Assignment>>,
    pub(crate) tokens: OrdMap<String, Arc<Token>>,
    /// By identity.
    pub(crate) revocations: OrdMap<String, Arc<Revocation>>,
    /// By cluster.
    pub(crate) vaults: OrdMap<Key, Arc<ClusterSecrets>>,
    /// By id.
    pub(crate) brokers: OrdMap<String, Arc<BrokerLease>>,
    pub(crate) lineage: Arc<RestoreHistory>,

    // Derived from the records above, and kept in step by `Tx`.
    state_counts: OrdMap<Key, StateCounts>,
    /// (Work, the name of a cluster that it is assigned to).
    placed: OrdSet<(Key, Name)>,
    /// (Cluster, a workspace that it is shared with).
    guests: OrdSet<(Key, Name)>,
    /// By the UID of the kube-system namespace.
    members: OrdMap<String, Key>,
    bundle_uses: OrdMap<Digest, u32>,
    rollout_index: rollout::RolloutIndex,
    /// Works on which time has a bearing: those with a rollout or a failover.
    timed: OrdSet<Key>,
    pub(crate) unrendered: OrdSet<AssignmentKey>,
    retained: OrdSet<AssignmentKey>,
    /// (Work, the name of a cluster on which it is arriving).
    arrivals: OrdSet<(Key, Name)>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum FleetError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{message}")]
    NotFound {
        kind: &'static str,
        name: String,
        message: String,
    },
    #[error("{0}")]
    AlreadyExists(String),
    /// Somebody else wrote first; the caller may read again and retry.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Precondition(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("{1}")]
    Refused(Refusal, String),
}

pub(crate) type Result<T, E = FleetError> = std::result::Result<T, E>;

impl Fleet {
    pub(crate) fn workspace(&self, name: &Name) -> Result<&Arc<Workspace>> {
        self.workspaces.get(name).ok_or_else(|| {
            let message = format!("workspace {name:?} not found; see `towline workspace list`");
            FleetError::NotFound {
                kind: "workspace",
                name: name.to_string(),
                message,
            }
        })
    }

    pub(crate) fn cluster(&self, key: &Key) -> Result<&Arc<Cluster>> {
        self.clusters
            .get(key)
            .ok_or_else(|| key.not_found("cluster"))
    }

    /// A Work that was deleted by force is still stored for its tombstones, but nobody sees it.
    pub(crate) fn work(&self, key: &Key) -> Result<&Arc<Work>> {
        self.works
            .get(key)
            .filter(|work| !work.is_hidden())
            .ok_or_else(|| key.not_found("work"))
    }

    /// A Work that is not being deleted.
    fn live_work(&self, key: &Key) -> Option<&Arc<Work>> {
        self.works.get(key).filter(|work| work.deletion.is_none())
    }

    pub(crate) fn uses_bundle(&self, digest: &Digest) -> bool {
        self.bundle_uses.contains_key(digest)
    }

    /// The assignments of one cluster, as one workspace knows it.
    pub(crate) fn assignments_on(
        &self,
        cluster: &Key,
    ) -> impl Iterator<Item = (&AssignmentKey, &Arc<Assignment>)> {
        let first = AssignmentKey {
            cluster: cluster.clone(),
            work: Name::default(),
        };
        self.assignments
            .range(first..)
            .take_while(move |(key, _)| key.cluster == *cluster)
    }

    /// For a caller that goes on to change them.
    fn copy_assignments_on(&self, cluster: &Key) -> Vec<(AssignmentKey, Arc<Assignment>)> {
        self.assignments_on(cluster)
            .map(|(key, assignment)| (key.clone(), assignment.clone()))
            .collect()
    }

    /// The assignments of one Work, on clusters that sort after `after`.
    pub(crate) fn assignments_of(
        &self,
        work: &Key,
        after: Name,
    ) -> impl Iterator<Item = (&AssignmentKey, &Arc<Assignment>)> {
        let placed = self
            .placed
            .range((Bound::Excluded((work.clone(), after)), Bound::Unbounded));
        let keys = placed
            .take_while(move |(key, _)| key == work)
            .map(|(work, cluster)| AssignmentKey::new(work, cluster));
        keys.filter_map(|key| self.assignments.get_key_value(&key))
    }

    /// The records of a cluster in the workspaces that it is shared with.
    pub(in crate::fleet) fn guests_of(&self, host: &Key) -> impl Iterator<Item = Key> {
        let shares = self
            .guests
            .range((host.clone(), Name::default())..)
            .take_while(move |(key, _)| key == host);
        shares.map(|(host, workspace)| host.as_guest_in(workspace))
    }

    /// Every record that stands for one real cluster: the owner's, then the guests'.
    pub(crate) fn records_of(&self, host: &Key) -> Vec<Key> {
        std::iter::once(host.clone())
            .chain(self.guests_of(host))
            .collect()
    }
}

/// The entries of one workspace that sort after `after`.
pub(crate) fn within<'a, V>(
    table: &'a OrdMap<Key, V>,
    workspace: &'a Name,
    after: Name,
) -> impl Iterator<Item = (&'a Key, &'a V)> {
    let start = Bound::Excluded(Key {
        workspace: workspace.clone(),
        name: after,
    });
    table
        .range((start, Bound::Unbounded))
        .take_while(move |(key, _)| key.workspace == *workspace)
}

/// An empty `expected` asks for nothing, and "0" for absence.
fn check_version(what: &str, key: &Key, expected: &str, actual: Option<u64>) -> Result<()> {
    let problem = match actual {
        _ if expected.is_empty() || expected == actual.unwrap_or(0).to_string() => return Ok(()),
        None => "does not exist; leave out the expected version to create it".into(),
        Some(_) if expected == "0" => {
            "already exists; read it, and give its version to change it".into()
        }
        Some(actual) => format!("has been changed: it is at version {actual}; read it again"),
    };
    Err(FleetError::Conflict(format!(
        "{what} {:?} {problem}",
        key.name
    )))
}

/// The one thing that a decision does not get from its inputs.
fn new_uid() -> String {
    uuid::Uuid::new_v4().to_string()
}
