//! Builds a fleet from what is stored, and follows the commits of other brokers.

use towline_common::model::{clock::Time, names::Name};

use super::{
    Changes, Fleet, Tx,
    records::{
        Assignment, AssignmentKey, Authority, BrokerLease, Cluster, ClusterSecrets, Key,
        RestoreHistory, Revocation, Token, Work, Workspace,
    },
};

/// A record as it comes from the store. `None` is one that was removed.
pub(crate) enum Record {
    Assignment(AssignmentKey, Option<Assignment>),
    Authority(Authority),
    Broker(String, Option<BrokerLease>),
    Cluster(Key, Option<Box<Cluster>>),
    Lineage(RestoreHistory),
    Revocation(String, Revocation),
    Token(String, Option<Token>),
    Vault(Key, Option<ClusterSecrets>),
    Work(Key, Option<Box<Work>>),
    Workspace(Name, Option<Workspace>),
}

/// One commit of another broker.
pub(crate) struct Commit {
    pub(crate) sequence: u64,
    /// The id of its last event, if it has any.
    pub(crate) last_event: Option<u64>,
    pub(crate) records: Vec<Record>,
}

impl Tx {
    fn put_record(&mut self, record: Record) {
        match record {
            Record::Assignment(key, assignment) => self.put_assignment(&key, assignment),
            Record::Authority(authority) => self.put_authority(authority),
            Record::Broker(id, lease) => self.put_broker(&id, lease),
            Record::Cluster(key, cluster) => {
                self.put_cluster(&key, cluster.map(|cluster| *cluster))
            }
            Record::Lineage(lineage) => self.put_lineage(lineage),
            Record::Revocation(identity, revocation) => self.put_revocation(identity, revocation),
            Record::Token(id, token) => self.put_token(&id, token),
            Record::Vault(key, vault) => self.put_vault(&key, vault),
            Record::Work(key, work) => self.put_work(&key, work.map(|work| *work)),
            Record::Workspace(name, workspace) => self.put_workspace(&name, workspace),
        }
    }
}

impl Fleet {
    /// An assignment must come after its cluster.
    pub(crate) fn from_records(sequence: u64, records: impl IntoIterator<Item = Record>) -> Self {
        let mut tx = Tx::begin(&Self::default(), Time::default(), "");
        for record in records {
            tx.put_record(record);
            tx.changes = Changes::default();
        }
        Self {
            sequence,
            last_event: sequence,
            ..tx.fleet
        }
    }

    /// Decides nothing: the broker that made each commit has done that. The changes are only to be announced.
    pub(crate) fn replay(&self, commits: Vec<Commit>) -> (Self, Changes) {
        let mut tx = Tx::begin(self, Time::default(), "");
        tx.fleet.sequence = self.sequence;
        for Commit {
            sequence,
            last_event,
            mut records,
        } in commits
        {
            // An assignment is counted by the state of its cluster, so it comes after that and goes before it.
            records.sort_by_key(|record| match record {
                Record::Assignment(_, None) => 0,
                Record::Assignment(_, Some(_)) => 2,
                _ => 1,
            });
            records.into_iter().for_each(|record| tx.put_record(record));
            (tx.fleet.sequence, tx.fleet.last_event) =
                (sequence, last_event.unwrap_or(tx.last_event));
        }
        (tx.fleet, tx.changes)
    }
}
