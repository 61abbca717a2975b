//! The one writer. It runs decisions in order, commits them in groups, and only then lets anybody see them.

pub(crate) mod status;
mod writer;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;
use towline_common::model::clock::Time;
pub(crate) use writer::{Writer, catch_up};

use crate::{
    fleet::{self, Changes, Fleet, Subject, Tx, stopwatch::Stopwatch},
    store::Store,
};

/// How many decisions may wait, and so the most in one commit.
const QUEUE: usize = 1024;
/// How far back a watch can resume.
const JOURNAL_ENTRIES: usize = 32_768;

/// Hears whether its decision's group was committed.
type Reply = Box<dyn FnOnce(Result<(), Status>) + Send>;
/// Gets the state that its group has come to, or the reason why the store cannot be locked.
type Decision = Box<dyn FnOnce(Result<&mut (Fleet, Changes), Status>) -> Reply + Send>;
/// All who wait for the writer's next look at the store. They share it, so that readers cannot fill the queue.
type Readers = Arc<Mutex<Option<watch::Sender<Option<Result<(), Status>>>>>>;

/// When the writer took up the group that it is at.
type BusySince = Arc<Mutex<Option<Instant>>>;

enum Job {
    Decide(Decision),
    /// Only reads what other brokers have committed.
    Refresh,
}

/// Who asks for a change, and whether it is only to be tried.
#[derive(Clone, Default)]
pub(crate) struct Intent {
    pub(crate) actor: String,
    pub(crate) validate_only: bool,
}

#[derive(Clone)]
pub(crate) struct Ledger {
    is_shared: bool,
    jobs: mpsc::Sender<Job>,
    readers: Readers,
    fleet: watch::Receiver<Arc<Fleet>>,
    journal: Arc<Mutex<Journal>>,
    busy_since: BusySince,
    /// What decisions take the time from.
    pub(crate) stopwatch: Arc<Mutex<Stopwatch>>,
}

struct Journal {
    /// Every change after this sequence is in `entries`.
    floor: u64,
    entries: VecDeque<(u64, Subject)>,
}

impl Journal {
    /// `None` is a change of which no account can be given.
    fn record(&mut self, fleet: &Fleet, changes: Option<&Changes>) {
        let Some(changes) = changes else {
            return *self = Self {
                floor: fleet.sequence,
                entries: VecDeque::new(),
            };
        };
        self.entries.extend(
            changes
                .subjects
                .iter()
                .map(|subject| (fleet.sequence, subject.clone())),
        );
        if let Some((dropped, _)) = self
            .entries
            .drain(..self.entries.len().saturating_sub(JOURNAL_ENTRIES))
            .next_back()
        {
            self.floor = dropped;
        }
    }
}

fn stopping<E>(_: E) -> Status {
    Status::unavailable("the broker is stopping")
}

impl Ledger {
    pub(crate) fn new(store: Arc<Store>, fleet: Fleet) -> (Self, Writer) {
        let journal = Arc::new(Mutex::new(Journal {
            floor: fleet.sequence,
            entries: VecDeque::new(),
        }));
        let stopwatch = Arc::new(Mutex::new(fleet.start_stopwatch()));
        let busy_since = BusySince::default();
        let ((jobs, queue), (publisher, fleet)) =
            (mpsc::channel(QUEUE), watch::channel(Arc::new(fleet)));
        let readers = Readers::default();
        let waker = jobs.downgrade();
        // A full queue catches up anyway.
        store.on_news(move || drop(waker.upgrade().map(|jobs| jobs.try_send(Job::Refresh))));
        let is_shared = store.is_shared();
        let writer = Writer::new(
            store,
            queue,
            readers.clone(),
            publisher,
            journal.clone(),
            busy_since.clone(),
        );
        (
            Self {
                is_shared,
                jobs,
                readers,
                fleet,
                journal,
                busy_since,
                stopwatch,
            },
            writer,
        )
    }

    /// How long the writer has been at one group of decisions.
    pub(crate) fn busy_for(&self) -> Duration {
        self.busy_since
            .lock()
            .map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// The state as of the last commit.
    pub(crate) fn fleet(&self) -> Arc<Fleet> {
        self.fleet.borrow().clone()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Fleet>> {
        self.fleet.clone()
    }

    /// What changed after `sequence` and up to `fleet`, unless that is no longer known.
    pub(crate) fn changed_since(
        &self,
        sequence: u64,
        fleet: &Fleet,
        wanted: impl Fn(&Subject) -> bool,
    ) -> Option<BTreeSet<Subject>> {
        let journal = self.journal.lock();
        (journal.floor..=fleet.sequence)
            .contains(&sequence)
            .then(|| {
                let recent = journal
                    .entries
                    .range(journal.entries.partition_point(|(at, _)| *at <= sequence)..);
                recent
                    .take_while(|(at, _)| *at <= fleet.sequence)
                    .map(|(_, subject)| subject)
                    .filter(|subject| wanted(subject))
                    .cloned()
                    .collect()
            })
    }

    /// Returns once [`Self::fleet`] holds all that any broker had committed when this was called.
    pub(crate) async fn refresh(&self) -> Result<(), Status> {
        if !self.is_shared {
            return Ok(());
        }
        let join = || {
            // A full queue catches up anyway.
            drop(self.jobs.try_send(Job::Refresh));
            watch::Sender::new(None)
        };
        let mut looked = self.readers.lock().get_or_insert_with(join).subscribe();
        tokio::select! {
            outcome = looked.wait_for(Option::is_some) => outcome.map_err(stopping)?.clone().unwrap_or(Ok(())),
            () = self.jobs.closed() => Err(stopping(())),
        }
    }

    /// [`Self::write`], for what the broker does of its own accord and cannot be refused.
    pub(crate) async fn chore<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Tx) -> T + Send + 'static,
    ) -> Result<T, Status> {
        self.write(Intent::default(), move |tx| Ok(decide(tx)))
            .await
    }

    /// Returns once the decision is durable. If it fails, nothing of it remains.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        intent: Intent,
        decide: impl FnOnce(&mut Tx) -> fleet::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let (answer, answered) = oneshot::channel();
        let stopwatch = self.stopwatch.clone();
        let decision: Decision = Box::new(move |group| {
            let outcome = group.and_then(|(fleet, changes)| {
                let mut tx = Tx::begin(fleet, Time::now(), &intent.actor);
                tx.stopwatch = stopwatch.lock().clone();
                let decided = decide(&mut tx)?;
                if !intent.validate_only {
                    let (next, more) = tx.finish();
                    *fleet = next;
                    changes.absorb(more);
                }
                Ok(decided)
            });
            // Even a refusal waits for the commit, as it may rest on an earlier decision of the same group.
            Box::new(move |committed| drop(answer.send(committed.and(outcome))))
        });
        self.jobs
            .send(Job::Decide(decision))
            .await
            .map_err(stopping)?;
        answered.await.map_err(stopping)?
    }
}
