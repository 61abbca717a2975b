//! Reads the state as of the last commit, and queues changes to it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use towline_common::model::clock::Time;

use super::{
    change_log::ChangeLogs,
    error::StateError,
    queue::{self, Decision, Group, Job, Shared},
    span::CommitSpan,
    writer::Writer,
};
use crate::{
    fleet::{
        Fleet, RecordKey, Subject, Tx,
        due::{finish::finish_tx, timers::start_stopwatch},
        model::{error::DecisionError, stopwatch::Stopwatch},
    },
    hints::message_text,
    store::Store,
};

/// Who asks for a change, and whether it is only to be tried. The default is the broker itself.
#[derive(Clone, Default)]
pub(crate) struct Intent {
    pub(crate) actor: String,
    pub(crate) validate_only: bool,
}

impl Intent {
    fn has_actor(&self) -> bool {
        !self.actor.is_empty()
    }
}

/// A handle on the fleet, cheap to clone. The [`Writer`] ends when the last one is dropped.
#[derive(Clone)]
pub(crate) struct State(Arc<Inner>);

struct Inner {
    /// Other brokers may write to the store.
    is_store_shared: bool,
    jobs: mpsc::Sender<Job>,
    fleet: watch::Receiver<Arc<Fleet>>,
    shared: Arc<Shared>,
    stopwatch: Arc<Mutex<Stopwatch>>,
}

impl State {
    /// `fleet` must be what `store` holds.
    pub(crate) fn new(store: Arc<Store>, fleet: Fleet) -> (Self, Writer) {
        let shared = Arc::new(Shared {
            next_refresh: Mutex::default(),
            change_logs: Mutex::new(ChangeLogs::starting_at(fleet.sequence)),
            busy_since: Mutex::default(),
        });
        let stopwatch = Arc::new(Mutex::new(start_stopwatch(&fleet)));
        let (jobs, queue) = mpsc::channel(queue::CAPACITY);
        let (publisher, fleet) = watch::channel(Arc::new(fleet));
        let weak_jobs = jobs.downgrade();
        store.on_foreign_commit(move || {
            if let Some(jobs) = weak_jobs.upgrade() {
                request_refresh(&jobs);
            }
        });
        let inner = Inner {
            is_store_shared: store.is_shared(),
            jobs,
            fleet,
            shared: shared.clone(),
            stopwatch,
        };
        (
            Self(Arc::new(inner)),
            Writer::new(store, queue, publisher, shared),
        )
    }

    /// The state as of the last commit.
    pub(crate) fn fleet(&self) -> Arc<Fleet> {
        self.0.fleet.borrow().clone()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Fleet>> {
        self.0.fleet.clone()
    }

    /// What decisions measure soaks and deadlines by.
    pub(crate) fn stopwatch(&self) -> &Mutex<Stopwatch> {
        &self.0.stopwatch
    }

    /// How long the writer has been at one group of decisions.
    pub(crate) fn busy_for(&self) -> Duration {
        let busy_since = self.0.shared.busy_since.lock();
        busy_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// What changed after `sequence` and up to `fleet`, unless that is no longer known.
    pub(crate) fn changed_since(
        &self,
        sequence: u64,
        fleet: &Fleet,
        wanted: impl Fn(&Subject) -> bool,
    ) -> Option<BTreeSet<Subject>> {
        let change_logs = self.0.shared.change_logs.lock();
        change_logs
            .subjects
            .between(sequence, fleet.sequence, wanted)
    }

    /// The same, for the records of assignments and Works.
    pub(crate) fn records_changed_since(
        &self,
        sequence: u64,
        fleet: &Fleet,
        wanted: impl Fn(&RecordKey) -> bool,
    ) -> Option<BTreeSet<RecordKey>> {
        let change_logs = self.0.shared.change_logs.lock();
        change_logs
            .records
            .between(sequence, fleet.sequence, wanted)
    }

    /// Returns once [`Self::fleet`] holds all that any broker had committed when this was called.
    pub(crate) async fn refresh(&self) -> Result<(), StateError> {
        if !self.0.is_store_shared {
            return Ok(());
        }
        let mut refreshed = self.join_next_refresh();
        tokio::select! {
            outcome = refreshed.wait_for(Option::is_some) => {
                let outcome = outcome.map_err(|_| StateError::Stopping)?.clone();
                Ok(outcome.unwrap_or(Ok(()))?)
            }
            () = self.0.jobs.closed() => Err(StateError::Stopping),
        }
    }

    fn join_next_refresh(&self) -> watch::Receiver<Option<queue::Outcome>> {
        let mut next_refresh = self.0.shared.next_refresh.lock();
        if let Some(requested) = &*next_refresh {
            return requested.subscribe();
        }
        request_refresh(&self.0.jobs);
        next_refresh.insert(watch::Sender::new(None)).subscribe()
    }

    /// [`Self::write`], for what the broker does of its own accord and cannot be refused.
    pub(crate) async fn write_as_broker<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Tx) -> T + Send + 'static,
    ) -> Result<T, StateError> {
        self.write(Intent::default(), move |tx| Ok(decide(tx)))
            .await
    }

    /// Returns once the decision is durable. If it fails, nothing of it remains.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        intent: Intent,
        decide: impl FnOnce(&mut Tx) -> Result<T, DecisionError> + Send + 'static,
    ) -> Result<T, StateError> {
        let (answer, answered) = oneshot::channel();
        let stopwatch = self.0.stopwatch.clone();
        let span = CommitSpan::start();
        let decision: Decision = Box::new(move |group| {
            let decided = match group {
                Ok(group) => decide_in(group, &intent, &stopwatch, &span, decide),
                Err(failure) => Err(failure.into()),
            };
            // Even a refusal waits for the commit, as it may rest on an earlier decision of the
            // same group.
            Box::new(move |committed| {
                let outcome = committed.map_err(StateError::from).and(decided);
                if outcome.is_err() {
                    span.mark_failed();
                }
                // The caller may have gone.
                drop(answer.send(outcome));
            })
        });
        let queued = self.0.jobs.send(Job::Decide(decision));
        queued.await.map_err(|_| StateError::Stopping)?;
        answered.await.map_err(|_| StateError::Stopping)?
    }
}

/// Runs on the writer's thread. A refusal or a dry run leaves `group` as it was.
fn decide_in<T>(
    group: &mut Group,
    intent: &Intent,
    stopwatch: &Mutex<Stopwatch>,
    span: &CommitSpan,
    decide: impl FnOnce(&mut Tx) -> Result<T, DecisionError>,
) -> Result<T, StateError> {
    let mut tx = Tx::begin(&group.fleet, Time::now(), &intent.actor);
    tx.stopwatch = stopwatch.lock().clone();
    let decided = decide(&mut tx)?;
    if !intent.validate_only {
        let (mut fleet, changes) = finish_tx(tx, message_text);
        span.describe(&fleet, &changes);
        if intent.has_actor() {
            span.pass_on(&mut fleet, &changes);
        }
        group.fleet = fleet;
        group.changes.absorb(changes);
    }
    Ok(decided)
}

fn request_refresh(jobs: &mpsc::Sender<Job>) {
    // A full queue catches up anyway.
    drop(jobs.try_send(Job::Refresh));
}
