//! Runs `WatchAssignments`.
//!
//! A view rests on more than its assignment's record: on the cluster, the Work, the freezes and
//! the time. A change to any of those has views made again, and only those that differ are sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use prost::Message;
use tokio::task::coop::consume_budget;
use tonic::Status;
use towline_common::model::{clock::Time, states::WatchEventType};
use towline_proto::v1;

use super::{outline::Outline, scope::Scope, turns::WindowTurns};
use crate::{
    agents::sessions::Sessions,
    api::{streams::Sink, watch::next_commit},
    auth::Caller,
    fleet::{
        Fleet, RecordKey, Subject,
        records::{AssignmentKey, Key},
        work::retained::retained_in,
    },
    state::State,
    store::bundles::Bundles,
};

type Response = v1::WatchAssignmentsResponse;

/// One call of `WatchAssignments`.
pub(super) struct AssignmentWatch {
    pub(super) state: State,
    pub(super) sessions: Arc<Sessions>,
    pub(super) bundles: Arc<Bundles>,
    pub(super) caller: Caller,
    pub(super) scope: Scope,
    pub(super) omit_objects: bool,
}

/// What the watcher has been told.
#[derive(Default)]
struct Shown {
    /// A hash of each view.
    views: BTreeMap<AssignmentKey, u64>,
    /// Keyed, so that no member can make two reports hash alike.
    hasher: RandomState,
    /// `views` lacks nothing that the watcher has. That is not so until a resumed watch has caught
    /// up, and it may hear of deletions that it never saw.
    is_complete: bool,
}

impl Shown {
    /// Notes what the watcher is to have. Returns whether it may have had anything else.
    fn update(&mut self, at: &AssignmentKey, outline: Option<&Outline>) -> bool {
        let hash = |it: &Outline| self.hasher.hash_one((it.view.encode_to_vec(), it.objects));
        let new = outline.map(hash);
        let old = match new {
            Some(hash) => self.views.insert(at.clone(), hash),
            None => self.views.remove(at),
        };
        old != new || !self.is_complete
    }
}

impl AssignmentWatch {
    /// `cursor` is the sequence up to which the watcher has been told.
    pub(super) async fn run(
        self,
        mut cursor: Option<u64>,
        sink: Sink<Response>,
    ) -> Result<(), Status> {
        let mut commits = self.state.subscribe();
        commits.mark_changed();
        let mut shown = Shown::default();
        let mut turns = WindowTurns::default();
        if let Some(cursor) = cursor {
            // A sequence is the time of its commit.
            let fleet = self.state.fleet();
            let clusters = self.scope.assignments(&fleet).map(|(at, _)| &at.cluster);
            turns.note(&fleet, clusters, Time(cursor.min(Time::now().0)));
        }
        loop {
            let fleet = tokio::select! {
                biased;
                stale = self.sessions.status_turns_stale() => return Err(stale.into()),
                fleet = next_commit(&mut commits, &self.caller) => fleet?,
                () = turns.wait_for_next() => {
                    commits.mark_changed();
                    continue;
                }
            };
            let now = Time::now();
            let touched = cursor.and_then(|cursor| self.touched_since(cursor, &fleet));
            let is_synced = shown.is_complete && touched.is_some();
            let is_reset = touched.is_none();
            let mut keys = touched.unwrap_or_else(|| self.all_keys(&fleet));
            for cluster in turns.take_due(now) {
                keys.extend(self.keys_on(&fleet, &cluster));
            }
            let clusters = keys.iter().map(|at| &at.cluster);
            turns.note(
                &fleet,
                clusters.filter(|it| self.scope.selects(&fleet, it)),
                now,
            );
            if is_reset {
                shown.views.clear();
                shown.is_complete = true;
            } else if !shown.is_complete {
                self.note_the_rest(&fleet, &keys, &mut shown).await;
            }
            // A watcher that reads nothing must not keep a copy of the fleet alive.
            let sequence = fleet.sequence;
            drop(fleet);

            if is_reset {
                sink.send(marker(WatchEventType::Reset)).await?;
            }
            let mut last = self.send_changes(keys, &mut shown, &sink).await?;
            shown.is_complete = true;
            if !is_synced && let Some(change) = last.replace(marker(WatchEventType::Synced)) {
                sink.send(change).await?;
            }
            // Resuming from the middle of a batch would skip the rest of it.
            if let Some(mut last) = last {
                last.resume_token = sequence.to_string();
                sink.send(last).await?;
            }
            cursor = Some(sequence);
        }
    }

    /// Each view is of the latest fleet. Returns the last message, and does not send it.
    async fn send_changes(
        &self,
        keys: BTreeSet<AssignmentKey>,
        shown: &mut Shown,
        sink: &Sink<Response>,
    ) -> Result<Option<Response>, Status> {
        let mut last = None;
        for at in keys {
            consume_budget().await;
            let outline = self.outline(&self.state.fleet(), &at);
            if !shown.update(&at, outline.as_ref()) {
                continue;
            }
            let view = match outline {
                Some(outline) => outline.complete(&self.state, &self.bundles).await?,
                None => None,
            };
            if let Some(earlier) = last.replace(change(&at, view)) {
                // A slow reader can outlast its token within one batch.
                self.caller.check_still_valid(&self.state.fleet())?;
                sink.send(earlier).await?;
            }
        }
        Ok(last)
    }

    /// A watcher that has resumed has all that there is, but for what is about to be `sent`.
    async fn note_the_rest(
        &self,
        fleet: &Fleet,
        sent: &BTreeSet<AssignmentKey>,
        shown: &mut Shown,
    ) {
        for at in self.all_keys(fleet) {
            consume_budget().await;
            if !sent.contains(&at) {
                shown.update(&at, self.outline(fleet, &at).as_ref());
            }
        }
    }

    /// None if it is gone, or its cluster no longer has the labels.
    fn outline(&self, fleet: &Fleet, at: &AssignmentKey) -> Option<Outline> {
        if !self.scope.selects(fleet, &at.cluster) {
            return None;
        }
        Outline::of(fleet, at, self.omit_objects)
    }

    fn all_keys(&self, fleet: &Fleet) -> BTreeSet<AssignmentKey> {
        let all = self.scope.assignments(fleet);
        all.map(|(at, _)| at.clone()).collect()
    }

    /// The assignments whose views may have changed. None if the logs do not reach back that far.
    fn touched_since(&self, cursor: u64, fleet: &Fleet) -> Option<BTreeSet<AssignmentKey>> {
        let scope = &self.scope;
        let records = self
            .state
            .records_changed_since(cursor, fleet, |record| match record {
                RecordKey::Assignment(at) => scope.names(at),
                RecordKey::Work(key) => scope.names_work(key),
                _ => false,
            })?;
        // Each report makes its Work a subject, so only the Work's own record counts. A freeze
        // makes subjects of its clusters.
        let clusters = self.state.changed_since(
            cursor,
            fleet,
            |subject| matches!(subject, Subject::Cluster(key) if scope.names_cluster(key)),
        )?;
        let mut touched = self.retained_touched_since(cursor, fleet)?;
        for record in records {
            match record {
                RecordKey::Assignment(at) => touched.extend([at]),
                RecordKey::Work(work) => touched.extend(self.keys_of_work(fleet, &work)),
                _ => {}
            }
        }
        for subject in &clusters {
            if let Subject::Cluster(cluster) = subject {
                touched.extend(self.keys_on(fleet, cluster));
            }
        }
        Some(touched)
    }

    /// A retained copy's message names what it waits for: its Work on other clusters, or another
    /// Work on its own.
    fn retained_touched_since(
        &self,
        cursor: u64,
        fleet: &Fleet,
    ) -> Option<BTreeSet<AssignmentKey>> {
        let scope = &self.scope;
        let retained = retained_in(fleet, &scope.workspace);
        let retained: Vec<_> = retained
            .filter(|at| scope.names(at) && scope.selects(fleet, &at.cluster))
            .collect();
        if retained.is_empty() {
            return Some(BTreeSet::new());
        }
        let is_work = |subject: &Subject| match subject {
            Subject::Work(key) => key.workspace == scope.workspace,
            _ => false,
        };
        let works = self.state.changed_since(cursor, fleet, is_work)?;
        let is_touched = |at: &&AssignmentKey| {
            let mut neighbours = fleet.assignments_on(&at.cluster);
            neighbours.any(|(other, _)| works.contains(&Subject::Work(other.work_key())))
        };
        Some(retained.into_iter().filter(is_touched).cloned().collect())
    }

    fn keys_of_work(&self, fleet: &Fleet, work: &Key) -> Vec<AssignmentKey> {
        if let Some(cluster) = &self.scope.cluster {
            let found = fleet.assignment(work, &cluster.name);
            return Vec::from_iter(found.map(|_| AssignmentKey::new(work, &cluster.name)));
        }
        let all = fleet.work_assignments(work).map(|(at, _)| at);
        let selected = all.filter(|at| self.scope.selects(fleet, &at.cluster));
        selected.cloned().collect()
    }

    /// Whatever the cluster's labels, which may just have changed.
    fn keys_on(&self, fleet: &Fleet, cluster: &Key) -> Vec<AssignmentKey> {
        let all = fleet.assignments_on(cluster).map(|(at, _)| at);
        all.filter(|at| self.scope.names(at)).cloned().collect()
    }
}

fn marker(step: WatchEventType) -> Response {
    Response {
        r#type: step.to_string(),
        ..Response::default()
    }
}

/// Without a `view`, it is a deletion.
fn change(at: &AssignmentKey, view: Option<v1::Assignment>) -> Response {
    let step = match view {
        Some(_) => WatchEventType::Changed,
        None => WatchEventType::Deleted,
    };
    Response {
        assignment: Some(view.unwrap_or_else(|| names_only(at))),
        ..marker(step)
    }
}

fn names_only(at: &AssignmentKey) -> v1::Assignment {
    v1::Assignment {
        metadata: Some(v1::Metadata {
            name: format!("{}@{}", at.work, at.cluster.name),
            workspace: at.cluster.workspace.to_string(),
            ..Default::default()
        }),
        spec: Some(v1::AssignmentSpec {
            work: at.work.to_string(),
            cluster: at.cluster.name.to_string(),
            ..Default::default()
        }),
        status: None,
    }
}
