//! Reads the state as of the last commit, and queues changes to it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc, oneshot, watch},
    task::spawn_blocking,
};
use towline_common::model::clock::Time;

use super::{
    error::StateError,
    facts::Facts,
    follower::Refreshes,
    published::{Progress, Published},
    queue::{self, Decision, Group, Senders},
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
    store::{News, Store},
};

/// Each keeps a core busy, and may copy much of the fleet.
const MAX_DRY_RUNS: usize = 4;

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
    decisions: Senders,
    fleet: watch::Receiver<Arc<Fleet>>,
    progress: Arc<Progress>,
    /// Set if other brokers may write to the store.
    refreshes: Option<Arc<Refreshes>>,
    facts: Arc<Facts>,
    dry_runs: Arc<Semaphore>,
    stopwatch: Arc<Mutex<Stopwatch>>,
}

/// Passes on what other brokers have written.
fn listen(store: &Store, refreshes: &Arc<Refreshes>, facts: &Arc<Facts>) {
    let refreshes = refreshes.clone();
    // The store holds this callback, and the facts hold the store.
    let facts = Arc::downgrade(facts);
    store.listen(move |news| match (news, facts.upgrade()) {
        (News::Facts(clusters), Some(facts)) => facts.note_changes(&clusters),
        (News::Anything, Some(facts)) => {
            facts.note_unknown_changes();
            refreshes.request();
        }
        _ => drop(refreshes.request()),
    });
}

impl State {
    /// `fleet` must be what `store` holds.
    pub(crate) fn new(store: Arc<Store>, fleet: Fleet) -> (Self, Writer) {
        let stopwatch = Arc::new(Mutex::new(start_stopwatch(&fleet)));
        let facts = Arc::new(Facts::new(store.clone(), fleet.sequence));
        let refreshes = Arc::new(Refreshes::default());
        listen(&store, &refreshes, &facts);
        let is_store_shared = store.is_shared();
        let published = Published::new(store, fleet);
        let (senders, receivers) = queue::lanes();
        let inner = Inner {
            decisions: senders,
            fleet: published.subscribe(),
            progress: published.progress.clone(),
            refreshes: is_store_shared.then(|| refreshes.clone()),
            facts,
            dry_runs: Arc::new(Semaphore::new(MAX_DRY_RUNS)),
            stopwatch,
        };
        let writer = Writer::new(published, refreshes, receivers);
        (Self(Arc::new(inner)), writer)
    }

    pub(crate) fn facts(&self) -> &Facts {
        &self.0.facts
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
        let busy_since = self.0.progress.busy_since.lock();
        busy_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// What changed after `sequence` and up to `fleet`, unless that is no longer known.
    pub(crate) fn changed_since(
        &self,
        sequence: u64,
        fleet: &Fleet,
        wanted: impl Fn(&Subject) -> bool,
    ) -> Option<BTreeSet<Subject>> {
        let change_logs = self.0.progress.change_logs.lock();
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
        let change_logs = self.0.progress.change_logs.lock();
        change_logs
            .records
            .between(sequence, fleet.sequence, wanted)
    }

    /// Returns once [`Self::fleet`] holds all that any broker had committed when this was called.
    pub(crate) async fn refresh(&self) -> Result<(), StateError> {
        let Some(refreshes) = &self.0.refreshes else {
            return Ok(());
        };
        let mut refreshed = refreshes.request();
        tokio::select! {
            outcome = refreshed.wait_for(Option::is_some) => {
                let outcome = outcome.map_err(|_| StateError::Stopping)?.clone();
                Ok(outcome.unwrap_or(Ok(()))?)
            }
            () = self.0.decisions.general.closed() => Err(StateError::Stopping),
        }
    }

    /// Like [`Self::refresh`], but also waits for a commit that this broker has stored and has yet
    /// to publish. For a reader that has found the store ahead of its fleet.
    pub(crate) async fn catch_up_with_store(&self) -> Result<(), StateError> {
        match self.0.refreshes {
            Some(_) => self.refresh().await,
            None => self.write_as_broker(|_| ()).await,
        }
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
        if intent.validate_only {
            return self.try_out(intent, decide).await;
        }
        self.queue(&self.0.decisions.general, intent, decide).await
    }

    /// [`Self::write`], for what an agent says, and for what must not overtake that. Users' writes
    /// wait for only a little of it.
    pub(crate) async fn write_behind_agents<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Tx) -> Result<T, DecisionError> + Send + 'static,
    ) -> Result<T, StateError> {
        let lane = &self.0.decisions.agents;
        self.queue(lane, Intent::default(), decide).await
    }

    /// Decides on the published fleet, without the writer or the store.
    async fn try_out<T: Send + 'static>(
        &self,
        intent: Intent,
        decide: impl FnOnce(&mut Tx) -> Result<T, DecisionError> + Send + 'static,
    ) -> Result<T, StateError> {
        // The thread holds the permit, because the decision runs on if the request is dropped.
        let permit = self.0.dry_runs.clone().acquire_owned().await;
        let mut tx = begin_tx(&self.fleet(), &intent, &self.0.stopwatch);
        let tried = spawn_blocking(move || {
            let _permit = permit;
            decide(&mut tx)
        });
        Ok(tried.await.map_err(|_| StateError::Stopping)??)
    }

    async fn queue<T: Send + 'static>(
        &self,
        lane: &mpsc::Sender<Decision>,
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
        let queued = lane.send(decision);
        queued.await.map_err(|_| StateError::Stopping)?;
        answered.await.map_err(|_| StateError::Stopping)?
    }
}

fn begin_tx(fleet: &Fleet, intent: &Intent, stopwatch: &Mutex<Stopwatch>) -> Tx {
    let mut tx = Tx::begin(fleet, Time::now(), &intent.actor);
    tx.stopwatch = stopwatch.lock().clone();
    tx
}

/// Runs on the writer's thread. A refusal leaves `group` as it was.
fn decide_in<T>(
    group: &mut Group,
    intent: &Intent,
    stopwatch: &Mutex<Stopwatch>,
    span: &CommitSpan,
    decide: impl FnOnce(&mut Tx) -> Result<T, DecisionError>,
) -> Result<T, StateError> {
    let mut tx = begin_tx(&group.fleet, intent, stopwatch);
    let decided = decide(&mut tx)?;
    let (mut fleet, changes) = finish_tx(tx, message_text);
    span.describe(&fleet, &changes);
    if intent.has_actor() {
        span.pass_on(&mut fleet, &changes);
    }
    group.fleet = fleet;
    group.changes.absorb(changes);
    Ok(decided)
}
