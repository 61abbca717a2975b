//! A change in the making: it keeps the derived indexes in step and notes what must be stored and
//! announced.

use std::{ops::Deref, sync::Arc};

use imbl::OrdSet;
use towline_common::model::{
    bundle::Digest,
    clock::Time,
    names::{Labels, Name},
};

use super::{
    assignment_state::{Connectivity, Standing, StateCounts},
    changes::{Changes, RecordKey, Subject},
    event::Event,
    fleet::{Fleet, within},
    forecast::Forecast,
    message::Message,
    rollout_index::QueuePosition,
    stopwatch::Stopwatch,
};
use crate::fleet::records::{
    Assignment, AssignmentKey, Authority, BrokerLease, Cluster, ClusterSecrets, Credential, Freeze,
    FreezeKey, Key, Meta, Notifier, RestoreHistory, Revocation, Source, Token, Work, Workspace,
    WorkspaceSecrets, new_uid,
};

/// A transaction. It reads as the [`Fleet`] that it has made so far, and `due::finish` ends it.
pub(crate) struct Tx {
    before: Fleet,
    pub(super) fleet: Fleet,
    pub(super) changes: Changes,
    pub(crate) now: Time,
    /// Unless it is set, no timer runs out.
    pub(crate) stopwatch: Stopwatch,
    /// Who asked for this; empty for the broker itself.
    pub(in crate::fleet) actor: String,
    /// Even content that needs no rendering waits for it, so that a cluster gets all of an atomic
    /// apply at once.
    pub(in crate::fleet) defers_content: bool,
    /// The running copies that this change takes off clusters. Each may yet be retained.
    pub(in crate::fleet) departing: Vec<AssignmentKey>,
    /// What charts gave some clusters in a trial of this change, for the brake.
    pub(crate) forecast: Forecast,
    /// The platforms that have lost their last cluster. Each may yet get another.
    pub(super) unused_platforms: Vec<Digest>,
    /// By index in `changes.events`: the messages that are worded when the transaction ends.
    event_messages: Vec<(usize, Message)>,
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
            forecast: Forecast::default(),
            unused_platforms: Vec::new(),
            event_messages: Vec::new(),
        }
    }

    /// Words and numbers the events. A transaction that has changed nothing uses up no sequence.
    pub(in crate::fleet) fn into_commit(
        mut self,
        format_message: fn(Message) -> String,
    ) -> (Fleet, Changes) {
        if self.changes.is_empty() {
            return (self.before, Changes::default());
        }
        self.remove_unused_content();
        for (index, message) in self.event_messages {
            self.changes.events[index].set_message(&format_message(message));
        }
        for event in &mut self.changes.events {
            self.fleet.sequence += 1;
            self.fleet.last_event = self.fleet.sequence;
            event.id = self.fleet.sequence;
            event.time = self.now;
        }
        (self.fleet, self.changes)
    }

    /// The fleet as it was when the transaction began.
    pub(in crate::fleet) fn before(&self) -> &Fleet {
        &self.before
    }

    pub(in crate::fleet) fn changes(&self) -> &Changes {
        &self.changes
    }

    /// Records an event in the name of whoever asked for this change.
    pub(crate) fn record_action(&mut self, event: Event) {
        self.changes.events.push(Event {
            actor: self.actor.clone(),
            ..event
        });
    }

    /// Records a change of state, which is nobody's act even if somebody's change led to it.
    pub(crate) fn record_state(&mut self, event: Event) {
        self.changes.events.push(event);
    }

    /// Like [`Self::record_state`], with a message that may have a hint, in place of the event's
    /// own.
    pub(in crate::fleet) fn record_state_with(&mut self, event: Event, message: Message) {
        self.event_messages
            .push((self.changes.events.len(), message));
        self.record_state(event);
    }

    /// For a record that this transaction creates.
    pub(in crate::fleet) fn new_meta(&self) -> Meta {
        Meta {
            uid: new_uid(),
            version: self.sequence,
            created: self.now,
            labels: Labels::new(),
        }
    }

    pub(crate) fn put_authority(&mut self, authority: Authority) {
        self.fleet.authority = Arc::new(authority);
        self.changes.records.insert(RecordKey::Authority);
    }

    pub(in crate::fleet) fn put_workspace(&mut self, name: &Name, workspace: Option<Workspace>) {
        if workspace.is_none() {
            self.changes.deleted_workspaces.push(name.clone());
        }
        put(&mut self.fleet.workspaces, name, workspace);
        self.changes
            .records
            .insert(RecordKey::Workspace(name.clone()));
    }

    pub(in crate::fleet) fn put_workspace_secrets(
        &mut self,
        name: &Name,
        secrets: Option<WorkspaceSecrets>,
    ) {
        put(&mut self.fleet.workspace_secrets, name, secrets);
        self.changes
            .records
            .insert(RecordKey::WorkspaceSecrets(name.clone()));
    }

    pub(in crate::fleet) fn put_source(&mut self, key: &Key, source: Option<Source>) {
        put(&mut self.fleet.sources, key, source);
        self.changes.records.insert(RecordKey::Source(key.clone()));
    }

    pub(in crate::fleet) fn put_credential(&mut self, key: &Key, credential: Option<Credential>) {
        put(&mut self.fleet.credentials, key, credential);
        self.changes
            .records
            .insert(RecordKey::Credential(key.clone()));
    }

    pub(in crate::fleet) fn put_notifier(&mut self, key: &Key, notifier: Option<Notifier>) {
        put(&mut self.fleet.notifiers, key, notifier);
        self.changes
            .records
            .insert(RecordKey::Notifier(key.clone()));
    }

    /// No other record changes, but the statuses that show it do, a guest's too.
    pub(in crate::fleet) fn put_freeze(&mut self, key: &FreezeKey, freeze: Option<Freeze>) {
        put(&mut self.fleet.freezes, key, freeze);
        self.changes.records.insert(RecordKey::Freeze(key.clone()));
        let workspace = &key.workspace;
        let subjects = &mut self.changes.subjects;
        if let Some(cluster) = key.cluster() {
            let records = self.fleet.records_of(&cluster);
            subjects.extend(records.into_iter().map(Subject::Cluster));
            return;
        }
        for (cluster, _) in within(&self.fleet.clusters, workspace, Name::default()) {
            let records = self.fleet.records_of(cluster);
            subjects.extend(records.into_iter().map(Subject::Cluster));
        }
        let works = within(&self.fleet.works, workspace, Name::default());
        subjects.extend(works.map(|(key, _)| Subject::Work(key.clone())));
    }

    pub(in crate::fleet) fn put_token(&mut self, id: &String, token: Option<Token>) {
        put(&mut self.fleet.tokens, id, token);
        self.changes.records.insert(RecordKey::Token(id.clone()));
    }

    pub(in crate::fleet) fn put_revocation(
        &mut self,
        identity: String,
        revocation: Option<Revocation>,
    ) {
        put(&mut self.fleet.revocations, &identity, revocation);
        self.changes.records.insert(RecordKey::Revocation(identity));
    }

    pub(in crate::fleet) fn put_secrets(&mut self, key: &Key, secrets: Option<ClusterSecrets>) {
        put(&mut self.fleet.secrets, key, secrets);
        self.changes.records.insert(RecordKey::Secrets(key.clone()));
        self.changes.subjects.insert(Subject::Cluster(key.clone()));
    }

    pub(in crate::fleet) fn put_broker(&mut self, id: &String, lease: Option<BrokerLease>) {
        put(&mut self.fleet.brokers, id, lease);
        self.changes.records.insert(RecordKey::Broker(id.clone()));
    }

    pub(in crate::fleet) fn put_restores(&mut self, history: RestoreHistory) {
        self.fleet.restores = Arc::new(history);
        self.changes.records.insert(RecordKey::RestoreHistory);
    }

    pub(in crate::fleet) fn touch_work(&mut self, key: &Key) {
        self.changes.subjects.insert(Subject::Work(key.clone()));
    }

    /// The Works whose records or counts this change has touched so far.
    pub(in crate::fleet) fn touched_works(&self) -> impl Iterator<Item = &Key> {
        self.changes
            .subjects
            .iter()
            .filter_map(|subject| match subject {
                Subject::Work(key) => Some(key),
                Subject::Cluster(_) => None,
            })
    }

    /// Leaves `meta.version` as it is. Panics if there is no such Work.
    pub(in crate::fleet) fn edit_work(&mut self, key: &Key, edit: impl FnOnce(&mut Work)) {
        let mut work = Work::clone(&self.works[key]);
        edit(&mut work);
        self.put_work(key, Some(work));
    }

    /// Has the scheduler look at a Work, if it is one of its own. Any plan that it has in hand is void.
    pub(in crate::fleet) fn call_scheduler(&mut self, key: &Key) {
        let due = Some(self.sequence);
        if self.scheduled.contains(key) && self.works[key].schedule.due != due {
            self.edit_work(key, |work| Arc::make_mut(&mut work.schedule).due = due);
        }
    }

    /// A change of owner is an edit, and makes no revision.
    pub(in crate::fleet) fn clear_owner(&mut self, key: &Key) {
        let version = self.sequence;
        self.edit_work(key, |work| {
            work.released_document = work.owner.take().and_then(|owner| owner.applied);
            work.meta.version = version;
        });
    }

    pub(in crate::fleet) fn put_work(&mut self, key: &Key, work: Option<Work>) {
        if let Some(work) = &work {
            for revision in work.revisions() {
                self.use_bundle(revision.digest);
            }
        }
        let is_timed = work.as_ref().is_some_and(Work::is_timed);
        if is_timed != self.timed.contains(key) {
            set_member(&mut self.fleet.timed, key.clone(), is_timed);
        }
        let is_scheduled = work.as_ref().is_some_and(Work::is_scheduled);
        if is_scheduled != self.scheduled.contains(key) {
            set_member(&mut self.fleet.scheduled, key.clone(), is_scheduled);
        }
        if let Some(old) = put(&mut self.fleet.works, key, work) {
            for revision in old.revisions() {
                self.release_bundle(revision.digest);
            }
        }
        self.changes.records.insert(RecordKey::Work(key.clone()));
        self.touch_work(key);
    }

    /// A cluster's assignments must be removed before it is.
    pub(in crate::fleet) fn put_cluster(&mut self, key: &Key, cluster: Option<Cluster>) {
        let connectivity_before = self.connectivity(key);
        let old = put(&mut self.fleet.clusters, key, cluster);
        let new = self.clusters.get(key).cloned();
        self.index_members(key, old.as_deref(), new.as_deref());
        let platform = |cluster: Option<&Cluster>| cluster?.agent.platform;
        self.recount_platforms(platform(old.as_deref()), platform(new.as_deref()));
        let host = key.host();
        if host != *key {
            let guest = (host.clone(), key.workspace.clone());
            set_member(&mut self.fleet.guests, guest, new.is_some());
        }
        self.changes.records.insert(RecordKey::Cluster(key.clone()));
        self.changes.subjects.insert(Subject::Cluster(key.clone()));

        let connectivity = self.connectivity(key);
        for record in self.records_of(&host) {
            if connectivity != connectivity_before {
                for (key, assignment) in self.copy_assignments_on(&record) {
                    let old = Counted::of(&assignment, connectivity_before);
                    let new = Counted::of(&assignment, connectivity);
                    self.recount(&key, old, new);
                }
            }
            self.changes.subjects.insert(Subject::Cluster(record));
        }
    }

    fn index_members(&mut self, key: &Key, old: Option<&Cluster>, new: Option<&Cluster>) {
        if let Some(old) = old {
            for member in old.member_and_applicant() {
                // In a replayed commit, another record may already have taken it.
                if self.members.get(&member.member_uid) == Some(key) {
                    self.fleet.members.remove(&member.member_uid);
                }
            }
        }
        if let Some(new) = new {
            for member in new.member_and_applicant() {
                self.fleet
                    .members
                    .insert(member.member_uid.clone(), key.clone());
            }
        }
    }

    pub(in crate::fleet) fn put_assignment(
        &mut self,
        key: &AssignmentKey,
        assignment: Option<Assignment>,
    ) {
        self.put_shared_assignment(key, assignment.map(Arc::new));
    }

    pub(super) fn put_shared_assignment(
        &mut self,
        key: &AssignmentKey,
        new: Option<Arc<Assignment>>,
    ) {
        let old = match &new {
            Some(new) => self.fleet.assignments.insert(key.clone(), new.clone()),
            None => self.fleet.assignments.remove(key),
        };
        let old = old.as_deref();
        let new = new.as_deref();
        if let Some(new) = new
            && old.is_none_or(|old| old.sequence != new.sequence)
        {
            self.changes.directives.insert(key.clone());
        }
        self.index_assignment(key, old, new);
        self.fleet.divisions.shift(key, old, new);
        let connectivity = self.connectivity(&key.cluster);
        let counted = |assignment| Counted::of(assignment, connectivity);
        self.recount(
            key,
            old.map(counted).unwrap_or_default(),
            new.map(counted).unwrap_or_default(),
        );
        self.changes
            .records
            .insert(RecordKey::Assignment(key.clone()));
    }

    fn index_assignment(
        &mut self,
        key: &AssignmentKey,
        old: Option<&Assignment>,
        new: Option<&Assignment>,
    ) {
        let old_bundles = || old.into_iter().flat_map(Assignment::bundles);
        let new_bundles = || new.into_iter().flat_map(Assignment::bundles);
        if !new_bundles().eq(old_bundles()) {
            self.recount_bundles(old_bundles().collect(), new_bundles());
        }
        // The new value of a property, if it has changed.
        let changed = |property: fn(&Assignment) -> bool| {
            let has_it = new.is_some_and(property);
            (has_it != old.is_some_and(property)).then_some(has_it)
        };
        let by_work = || (key.work_key(), key.cluster.name.clone());
        if old.is_some() != new.is_some() {
            set_member(&mut self.fleet.placed, by_work(), new.is_some());
        }
        if let Some(is_unrendered) = changed(Assignment::awaits_rendering) {
            set_member(&mut self.fleet.unrendered, key.clone(), is_unrendered);
        }
        if let Some(is_stalled) = changed(Assignment::is_render_stalled) {
            set_member(&mut self.fleet.stalled_renders, key.clone(), is_stalled);
        }
        if let Some(is_retained) = changed(|assignment| assignment.retained) {
            set_member(&mut self.fleet.retained, key.clone(), is_retained);
        }
        if let Some(is_arriving) = changed(|assignment| assignment.arriving) {
            set_member(&mut self.fleet.arrivals, by_work(), is_arriving);
        }
        if let Some(is_withheld) = changed(|assignment| assignment.withheld.is_some()) {
            set_member(&mut self.fleet.withheld, by_work(), is_withheld);
        }
        let review_at = |assignment: Option<&Assignment>| assignment?.withheld.as_ref()?.review_at;
        if review_at(old) != review_at(new) {
            if let Some(time) = review_at(old) {
                self.fleet.reviews.remove(&(time, key.clone()));
            }
            if let Some(time) = review_at(new) {
                self.fleet.reviews.insert((time, key.clone()));
            }
        }
        // A cluster's status lists its pins.
        if old.and_then(|it| it.pin.as_ref()) != new.and_then(|it| it.pin.as_ref()) {
            let cluster = Subject::Cluster(key.cluster.clone());
            self.changes.subjects.insert(cluster);
        }
    }

    /// Moves one assignment between its Work's counts, so that a report costs the same in a fleet
    /// of any size.
    fn recount(&mut self, key: &AssignmentKey, old: Counted, new: Counted) {
        let work = key.work_key();
        self.fleet
            .rollout_index
            .shift(key, old.position, new.position);
        let counts = self.fleet.state_counts.entry(work.clone()).or_default();
        counts.shift(old.standing, new.standing);
        if *counts == StateCounts::default() {
            self.fleet.state_counts.remove(&work);
        }
        self.touch_work(&work);
    }
}

/// Where an assignment is counted. By default, nowhere.
#[derive(Clone, Copy, Default)]
struct Counted {
    standing: Option<Standing>,
    position: Option<QueuePosition>,
}

impl Counted {
    fn of(assignment: &Assignment, connectivity: Connectivity) -> Self {
        Self {
            standing: Some(Standing::of(assignment, connectivity)),
            position: QueuePosition::of(assignment, connectivity),
        }
    }
}

fn set_member<T: Ord + Clone>(set: &mut OrdSet<T>, item: T, is_member: bool) {
    if is_member {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
