//! A change in the making: it keeps the derived indexes in step and notes what must be stored and announced.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use towline_common::model::{
    bundle::{Digest, Packed},
    clock::Time,
    names::Name,
};

use super::{
    Fleet,
    events::{self, Event},
    records::{
        Assignment, AssignmentKey, Authority, BrokerLease, Cluster, ClusterSecrets, Key,
        RestoreHistory, Revocation, Token, Work, Workspace,
    },
    status::{self, Connectivity, StateCounts},
    stopwatch::Stopwatch,
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RecordKey {
    Assignment(AssignmentKey),
    Authority,
    Broker(String),
    Cluster(Key),
    Lineage,
    Revocation(String),
    Token(String),
    Vault(Key),
    Work(Key),
    Workspace(Name),
}

/// Something that can be watched.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Cluster(Key),
    Work(Key),
}

#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) records: BTreeSet<RecordKey>,
    /// Bundles that came into use, with their content, and those that went out of it.
    pub(crate) bundles: BTreeMap<Digest, Option<Packed>>,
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
        self.records.extend(later.records);
        self.bundles.extend(later.bundles);
        self.events.extend(later.events);
        self.subjects.extend(later.subjects);
        self.directives.extend(later.directives);
        self.deleted_workspaces.extend(later.deleted_workspaces);
    }
}

pub(crate) struct Tx {
    before: Fleet,
    pub(super) fleet: Fleet,
    pub(super) changes: Changes,
    pub(crate) now: Time,
    /// Unless it is set, no timer runs out.
    pub(crate) stopwatch: Stopwatch,
    /// Who asked for this; empty for the broker itself.
    pub(super) actor: String,
    /// Even content that needs no rendering waits for it, so that a cluster gets all of an atomic apply at once.
    pub(super) defers_content: bool,
    /// The running copies that this change takes off clusters. Each may yet be retained.
    pub(super) departing: Vec<AssignmentKey>,
}

impl Deref for Tx {
    type Target = Fleet;
    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

fn put<K: Ord + Clone, V>(
    table: &mut imbl::OrdMap<K, Arc<V>>,
    key: &K,
    value: Option<V>,
) -> Option<Arc<V>> {
    match value {
        Some(value) => table.insert(key.clone(), Arc::new(value)),
        None => table.remove(key),
    }
}

pub(super) fn set_member<T: Ord + Clone>(set: &mut imbl::OrdSet<T>, item: T, present: bool) {
    let _previous = if present {
        set.insert(item)
    } else {
        set.remove(&item)
    };
}

/// In each `put_`, `None` removes the record.
impl Tx {
    pub(crate) fn begin(fleet: &Fleet, now: Time, actor: &str) -> Self {
        let next = Fleet {
            sequence: (fleet.sequence + 1).max(now.0),
            ..fleet.clone()
        };
        Self {
            before: fleet.clone(),
            fleet: next,
            changes: Changes::default(),
            now,
            stopwatch: Stopwatch::default(),
            actor: actor.into(),
            defers_content: false,
            departing: Vec::new(),
        }
    }

    pub(crate) fn finish(mut self) -> (Fleet, Changes) {
        self.advance_rollouts();
        self.review_retained();
        self.record_completions();
        if self.changes.is_empty() {
            return (self.before, Changes::default());
        }
        let transitions: Vec<_> = self
            .changes
            .subjects
            .iter()
            .filter_map(|subject| events::transition(&self.before, &self.fleet, subject))
            .collect();
        self.changes.events.extend(transitions);
        for event in &mut self.changes.events {
            self.fleet.sequence += 1;
            (event.id, event.time, self.fleet.last_event) =
                (self.fleet.sequence, self.now, self.fleet.sequence);
        }
        (self.fleet, self.changes)
    }

    pub(super) fn before(&self) -> &Fleet {
        &self.before
    }

    pub(crate) fn put_authority(&mut self, authority: Authority) {
        self.fleet.authority = Arc::new(authority);
        self.changes.records.insert(RecordKey::Authority);
    }

    pub(super) fn put_workspace(&mut self, name: &Name, workspace: Option<Workspace>) {
        self.changes
            .deleted_workspaces
            .extend(workspace.is_none().then(|| name.clone()));
        put(&mut self.fleet.workspaces, name, workspace);
        self.changes
            .records
            .insert(RecordKey::Workspace(name.clone()));
    }

    pub(super) fn put_token(&mut self, id: &String, token: Option<Token>) {
        put(&mut self.fleet.tokens, id, token);
        self.changes.records.insert(RecordKey::Token(id.clone()));
    }

    pub(super) fn put_revocation(&mut self, identity: String, revocation: Revocation) {
        put(&mut self.fleet.revocations, &identity, Some(revocation));
        self.changes.records.insert(RecordKey::Revocation(identity));
    }

    pub(super) fn put_vault(&mut self, key: &Key, vault: Option<ClusterSecrets>) {
        put(&mut self.fleet.vaults, key, vault);
        self.changes.records.insert(RecordKey::Vault(key.clone()));
        self.changes.subjects.insert(Subject::Cluster(key.clone()));
    }

    pub(super) fn put_broker(&mut self, id: &String, lease: Option<BrokerLease>) {
        put(&mut self.fleet.brokers, id, lease);
        self.changes.records.insert(RecordKey::Broker(id.clone()));
    }

    pub(super) fn put_lineage(&mut self, lineage: RestoreHistory) {
        self.fleet.lineage = Arc::new(lineage);
        self.changes.records.insert(RecordKey::Lineage);
    }

    pub(super) fn add_bundle(&mut self, bundle: Packed) {
        self.changes.bundles.insert(bundle.digest, Some(bundle));
    }

    pub(super) fn touch_work(&mut self, key: &Key) {
        self.changes.subjects.insert(Subject::Work(key.clone()));
    }

    /// The Works whose records or counts this change has touched so far.
    pub(super) fn touched_works(&self) -> impl Iterator<Item = &Key> {
        self.changes
            .subjects
            .iter()
            .filter_map(|subject| match subject {
                Subject::Work(key) => Some(key),
                Subject::Cluster(_) => None,
            })
    }

    pub(super) fn edit_work(&mut self, key: &Key, edit: impl FnOnce(&mut Work)) {
        let mut work = Work::clone(&self.works[key]);
        edit(&mut work);
        self.put_work(key, Some(work));
    }

    fn use_bundle(&mut self, digest: Digest) {
        *self.fleet.bundle_uses.entry(digest).or_default() += 1;
        // It went out of use earlier in this change, and must now stay in the store.
        if matches!(self.changes.bundles.get(&digest), Some(None)) {
            self.changes.bundles.remove(&digest);
        }
    }

    fn release_bundle(&mut self, digest: Digest) {
        let uses = self.fleet.bundle_uses.entry(digest).or_default();
        *uses -= 1;
        if *uses == 0 {
            self.fleet.bundle_uses.remove(&digest);
            self.changes.bundles.insert(digest, None);
        }
    }

    pub(super) fn put_work(&mut self, key: &Key, work: Option<Work>) {
        work.iter()
            .flat_map(Work::revisions)
            .for_each(|revision| self.use_bundle(revision.digest));
        let is_timed = work.as_ref().is_some_and(Work::is_timed);
        if is_timed != self.timed.contains(key) {
            set_member(&mut self.fleet.timed, key.clone(), is_timed);
        }
        let old = put(&mut self.fleet.works, key, work);
        old.iter()
            .flat_map(|old| old.revisions())
            .for_each(|revision| self.release_bundle(revision.digest));
        self.changes.records.insert(RecordKey::Work(key.clone()));
        self.touch_work(key);
    }

    /// A cluster's assignments must be removed before it is.
    pub(super) fn put_cluster(&mut self, key: &Key, cluster: Option<Cluster>) {
        let (exists, reach_before) = (cluster.is_some(), Connectivity::of(self, key));
        let member_uids = |cluster: &Cluster| -> Vec<String> {
            let members = cluster.member.iter().chain(
                cluster
                    .applicant
                    .as_ref()
                    .map(|applicant| &applicant.member),
            );
            members.map(|member| member.member_uid.clone()).collect()
        };
        let uids = cluster.as_ref().map(member_uids).unwrap_or_default();
        for uid in put(&mut self.fleet.clusters, key, cluster)
            .as_deref()
            .map(member_uids)
            .unwrap_or_default()
        {
            // In a replayed commit, another record may already have taken it.
            if self.members.get(&uid) == Some(key) {
                self.fleet.members.remove(&uid);
            }
        }
        self.fleet
            .members
            .extend(uids.into_iter().map(|uid| (uid, key.clone())));
        let host = key.host();
        if host != *key {
            set_member(
                &mut self.fleet.guests,
                (host.clone(), key.workspace.clone()),
                exists,
            );
        }
        self.changes.records.insert(RecordKey::Cluster(key.clone()));
        self.changes.subjects.insert(Subject::Cluster(key.clone()));

        let connectivity = Connectivity::of(self, key);
        for record in self.records_of(&host) {
            if connectivity != reach_before {
                for (key, assignment) in self.copy_assignments_on(&record) {
                    self.recount(
                        &key,
                        Some((&assignment, reach_before)),
                        Some((&assignment, connectivity)),
                    );
                }
            }
            self.changes.subjects.insert(Subject::Cluster(record));
        }
    }

    pub(super) fn put_assignment(&mut self, key: &AssignmentKey, assignment: Option<Assignment>) {
        let (work, connectivity) = (key.work_key(), Connectivity::of(self, &key.cluster));
        let old = put(&mut self.fleet.assignments, key, assignment);
        let new = self.assignments.get(key).cloned();
        if old.is_some() != new.is_some() {
            set_member(
                &mut self.fleet.placed,
                (work.clone(), key.cluster.name.clone()),
                new.is_some(),
            );
        }
        if new
            .as_ref()
            .is_some_and(|new| old.as_ref().is_none_or(|old| old.sequence != new.sequence))
        {
            self.changes.directives.insert(key.clone());
        }
        let [was_using, uses] = [&old, &new].map(|assignment| assignment.as_ref()?.digest());
        if uses != was_using {
            uses.into_iter().for_each(|digest| self.use_bundle(digest));
            was_using
                .into_iter()
                .for_each(|digest| self.release_bundle(digest));
        }
        let [waited, waits] =
            [&old, &new].map(|it| it.as_deref().is_some_and(Assignment::awaits_rendering));
        if waits != waited {
            set_member(&mut self.fleet.unrendered, key.clone(), waits);
        }
        let [was_retained, is_retained] =
            [&old, &new].map(|it| it.as_ref().is_some_and(|it| it.retained));
        if is_retained != was_retained {
            set_member(&mut self.fleet.retained, key.clone(), is_retained);
        }
        let [was_arriving, is_arriving] =
            [&old, &new].map(|it| it.as_ref().is_some_and(|it| it.arriving));
        if is_arriving != was_arriving {
            set_member(
                &mut self.fleet.arrivals,
                (work.clone(), key.cluster.name.clone()),
                is_arriving,
            );
        }
        self.recount(
            key,
            old.as_deref().map(|old| (old, connectivity)),
            new.as_deref().map(|new| (new, connectivity)),
        );
        self.changes
            .records
            .insert(RecordKey::Assignment(key.clone()));
    }

    /// Moves one assignment between its Work's counts, so that a report costs the same in a fleet of any size.
    fn recount(
        &mut self,
        key: &AssignmentKey,
        old: Option<(&Assignment, Connectivity)>,
        new: Option<(&Assignment, Connectivity)>,
    ) {
        let work = &key.work_key();
        self.fleet.rollout_index.shift(key, old, new);
        let state = |(assignment, connectivity)| status::assignment_state(assignment, connectivity);
        let tally = self.fleet.state_counts.entry(work.clone()).or_default();
        tally.shift(old.map(state), new.map(state));
        if *tally == StateCounts::default() {
            self.fleet.state_counts.remove(work);
        }
        self.touch_work(work);
    }
}
