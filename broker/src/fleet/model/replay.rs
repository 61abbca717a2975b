//! Builds a fleet from what is stored, and follows the commits of other brokers.

use std::sync::Arc;

use towline_common::model::{bundle::Digest, clock::Time, names::Name};

use super::{changes::Changes, fleet::Fleet, tx::Tx};
use crate::fleet::records::{
    Assignment, AssignmentKey, Authority, BrokerLease, Cluster, ClusterSecrets, Credential, Freeze,
    FreezeKey, Key, Notifier, Platform, RestoreHistory, Revocation, Source, Token, Work, Workspace,
    WorkspaceSecrets,
};

/// A record as it comes from the store. `None` is one that was removed.
pub(crate) enum Record {
    Assignment(AssignmentKey, Option<Arc<Assignment>>),
    Authority(Authority),
    Broker(String, Option<BrokerLease>),
    BundleBase(Digest, Option<Digest>),
    Cluster(Key, Option<Box<Cluster>>),
    Credential(Key, Option<Box<Credential>>),
    Freeze(FreezeKey, Option<Box<Freeze>>),
    Notifier(Key, Option<Box<Notifier>>),
    Platform(Digest, Option<Arc<Platform>>),
    RestoreHistory(RestoreHistory),
    Revocation(String, Option<Revocation>),
    Token(String, Option<Box<Token>>),
    Secrets(Key, Option<ClusterSecrets>),
    Source(Key, Option<Box<Source>>),
    Work(Key, Option<Box<Work>>),
    Workspace(Name, Option<Workspace>),
    WorkspaceSecrets(Name, Option<WorkspaceSecrets>),
}

/// One commit of another broker.
pub(crate) struct Commit {
    pub(crate) sequence: u64,
    /// The id of its last event, if it has any.
    pub(crate) last_event: Option<u64>,
    pub(crate) records: Vec<Record>,
}

fn put_record(tx: &mut Tx, record: Record) {
    match record {
        Record::Assignment(key, assignment) => {
            let key = with_known_names(tx, key);
            tx.put_shared_assignment(&key, assignment);
        }
        Record::BundleBase(digest, base) => tx.put_bundle_base(digest, base),
        Record::Platform(digest, platform) => tx.put_platform(digest, platform),
        Record::Authority(authority) => tx.put_authority(authority),
        Record::Broker(id, lease) => tx.put_broker(&id, lease),
        Record::Cluster(key, cluster) => tx.put_cluster(&key, cluster.map(|cluster| *cluster)),
        Record::Credential(key, credential) => {
            tx.put_credential(&key, credential.map(|credential| *credential))
        }
        Record::Freeze(key, freeze) => tx.put_freeze(&key, freeze.map(|freeze| *freeze)),
        Record::Notifier(key, notifier) => tx.put_notifier(&key, notifier.map(|it| *it)),
        Record::RestoreHistory(history) => tx.put_restores(history),
        Record::Revocation(identity, revocation) => tx.put_revocation(identity, revocation),
        Record::Token(id, token) => tx.put_token(&id, token.map(|token| *token)),
        Record::Secrets(key, secrets) => tx.put_secrets(&key, secrets),
        Record::Source(key, source) => tx.put_source(&key, source.map(|source| *source)),
        Record::Work(key, work) => tx.put_work(&key, work.map(|work| *work)),
        Record::Workspace(name, workspace) => tx.put_workspace(&name, workspace),
        Record::WorkspaceSecrets(name, secrets) => tx.put_workspace_secrets(&name, secrets),
    }
}

/// The same key, which shares its names' memory with the records of its cluster and its Work.
fn with_known_names(fleet: &Fleet, key: AssignmentKey) -> AssignmentKey {
    let cluster = fleet.clusters.get_key_value(&key.cluster);
    let work = fleet.works.get_key_value(&key.work_key());
    match work.zip(cluster) {
        Some(((work, _), (cluster, _))) => AssignmentKey::new(work, &cluster.name),
        None => key,
    }
}

/// An assignment must come after its cluster.
pub(crate) fn load_fleet(sequence: u64, records: impl IntoIterator<Item = Record>) -> Fleet {
    let mut tx = Tx::begin(&Fleet::default(), Time::default(), "");
    for record in records {
        put_record(&mut tx, record);
        tx.changes = Changes::default();
    }
    Fleet {
        sequence,
        last_event: sequence,
        ..tx.fleet
    }
}

/// Decides nothing: the broker that made each commit has done that. The changes are only to be
/// announced.
pub(crate) fn replay_commits(fleet: &Fleet, commits: Vec<Commit>) -> (Fleet, Changes) {
    let mut tx = Tx::begin(fleet, Time::default(), "");
    tx.fleet.sequence = fleet.sequence;
    for mut commit in commits {
        // An assignment is counted by the state of its cluster, so it comes after that and goes
        // before it.
        commit.records.sort_by_key(|record| match record {
            Record::Assignment(_, None) => 0,
            Record::Assignment(_, Some(_)) => 2,
            _ => 1,
        });
        for record in commit.records {
            put_record(&mut tx, record);
        }
        tx.fleet.sequence = commit.sequence;
        if let Some(last_event) = commit.last_event {
            tx.fleet.last_event = last_event;
        }
    }
    (tx.fleet, tx.changes)
}
