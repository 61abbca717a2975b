//! One Work's task. It surveys the Work from memory whenever something changes, and sends the requests that the survey
//! calls for.

mod delivery;
mod explaining;
mod holds;
mod jobs;
mod namespaces;
mod objects;
mod order;
mod pruning;
mod report;
mod requests;
mod revision;
mod room;
mod settling;
mod sights;
mod strays;
mod uses;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Notify, task::JoinSet, time::Instant};
use towline_common::model::{manifest::ObjectId, names::Account};

use self::{
    delivery::Fitted,
    pruning::Attempt,
    report::{LastReport, PATIENCE},
    requests::{Done, Request},
    room::Clearing,
    sights::Sights,
};
use super::{
    Executor,
    decide::{
        apply::install::InstallSign,
        object::ownership::Owner,
        pass::summary::ObjectReport,
        state::{desired::Desired, progress::Progress, tracked::TrackedObject},
    },
    registry::WorkEntry,
};
use crate::work::WorkKey;

pub(super) struct Reconciler {
    executor: Arc<Executor>,
    owner: Owner,
    wake: Arc<Notify>,
    desired: Arc<Desired>,
    /// Shared with the registry until it is changed.
    progress: Arc<Progress>,
    fitted: Option<Fitted>,
    account: Option<Account>,
    /// The registry's version of this Work that must be saved before anything is deleted.
    must_save: u64,
    /// When the active revision began here. Discovery from before then is not trusted to say that a kind is absent.
    since: Instant,
    /// Counts changes of the active revision, so that the answers to an earlier one's requests are known.
    epoch: u32,
    /// One for each target of the active plan.
    memories: Vec<TrackedObject>,
    /// The memories have UIDs that the saved state lacks.
    has_new_uids: bool,
    attempts: HashMap<Arc<ObjectId>, Attempt>,
    kept: Vec<(Arc<ObjectId>, String)>,
    /// By the index of the target that needs the room.
    clearings: BTreeMap<usize, Clearing>,
    /// By API version and kind: from when discovery is believed that it is not served.
    missing_kinds: BTreeMap<(String, String), Instant>,
    sights: Sights,
    /// First attempts, then retries.
    queues: [VecDeque<Request>; 2],
    in_flight: [usize; 2],
    from_earlier_epochs: usize,
    /// Requests in flight for each object, of any epoch. A new revision waits for them, or an older write could land last.
    occupied: BTreeMap<Arc<ObjectId>, u32>,
    requests: JoinSet<Done>,
    transient_since: Option<Instant>,
    last_report: Option<LastReport>,
}

/// What one survey finds, beside the requests that it queues.
struct Pass {
    now: Instant,
    lines: Vec<ObjectReport>,
    unhealthy: Vec<Unhealthy>,
    /// Gathered while it is not known whether a Work with hooks is new to the cluster.
    signs: Option<Vec<InstallSign>>,
    alarm: Option<Instant>,
    /// Something in the status will be overtaken by a request that is under way.
    is_transient: bool,
    waits_on_registry: bool,
}

/// A wanted object that is not Healthy, by its indexes in the plan and in the round's lines.
#[derive(Clone, Copy)]
struct Unhealthy {
    target: usize,
    line: usize,
}

impl Pass {
    /// Whether `at` has come. If not, the Work is surveyed again then.
    fn is_due(&mut self, at: Instant) -> bool {
        if at > self.now {
            self.alarm = Some(self.alarm.map_or(at, |alarm| alarm.min(at)));
        }
        at <= self.now
    }
}

impl Reconciler {
    pub(super) fn new(executor: Arc<Executor>, work: WorkKey, entry: &WorkEntry) -> Self {
        let mut reconciler = Self {
            owner: executor.owner(work),
            wake: entry.wake.clone(),
            desired: entry.desired.clone(),
            progress: entry.progress.clone(),
            fitted: None,
            account: None,
            must_save: entry.version,
            since: Instant::now(),
            epoch: 0,
            memories: Vec::new(),
            has_new_uids: false,
            attempts: HashMap::new(),
            kept: Vec::new(),
            clearings: BTreeMap::new(),
            missing_kinds: BTreeMap::new(),
            sights: Sights::default(),
            queues: Default::default(),
            in_flight: [0; 2],
            from_earlier_epochs: 0,
            occupied: BTreeMap::new(),
            requests: JoinSet::new(),
            transient_since: None,
            last_report: None,
            executor,
        };
        reconciler.fit_plan();
        reconciler.memories.resize_with(
            reconciler.plan().map_or(0, |plan| plan.targets.len()),
            TrackedObject::default,
        );
        reconciler
    }

    pub(super) async fn run(mut self: Box<Self>) {
        let (wake, mut registry_changed) = (
            self.wake.clone(),
            self.executor.registry_changed.subscribe(),
        );
        loop {
            registry_changed.mark_unchanged();
            let Some(Pass {
                now: began,
                alarm,
                waits_on_registry,
                ..
            }) = self.reconcile()
            else {
                return;
            };
            // A survey reads every object, so a large Work, or one whose objects change all the time, surveys less often.
            let rest = began.elapsed() * 8;
            let (mut next, rested) = (alarm, Instant::now() + rest);
            loop {
                self.launch();
                tokio::select! {
                    biased;
                    () = tokio::time::sleep_until(next.unwrap_or(rested)), if next.is_some() => break,
                    Some(done) = self.requests.join_next() => done.into_iter().for_each(|done| self.absorb(done)),
                    () = wake.notified() => {}
                    _ = registry_changed.changed(), if waits_on_registry => {}
                }
                // Timers count in milliseconds, which is longer than a small Work's whole round.
                if rest < Duration::from_millis(2) && self.queues[0].is_empty() {
                    break;
                }
                let soon = if self.queues[0].is_empty() {
                    rested
                } else {
                    rested.max(began + PATIENCE)
                };
                next = Some(next.map_or(soon, |next| next.min(soon)));
            }
        }
    }

    /// None once the Work has been forgotten.
    fn reconcile(&mut self) -> Option<Pass> {
        let mut pass = Pass {
            now: Instant::now(),
            lines: Vec::new(),
            unhealthy: Vec::new(),
            signs: None,
            alarm: None,
            is_transient: false,
            waits_on_registry: false,
        };
        let (desired, refused) =
            self.with_slot(|entry| (entry.desired.clone(), entry.refused.clone()))?;
        self.desired = desired;
        self.queues = Default::default();
        // An agent may have thousands of Works at rest, each with room for more than it holds.
        self.memories.shrink_to_fit();
        if self.occupied.is_empty() {
            self.occupied = BTreeMap::new();
        }
        let held_back = self.advance(&mut pass);
        self.fit_plan();
        self.publish_progress();

        self.sights.begin();
        let is_applied = self
            .plan()
            .is_none_or(|plan| self.survey_objects(&plan, &mut pass));
        let is_clean = held_back.is_none() && self.survey_leftovers(is_applied, &mut pass);
        if is_clean && pass.unhealthy.is_empty() {
            self.note_healthy();
        }
        // While discovery is asked again no watch is used, and each would lose its objects and its backoff.
        if !pass.is_transient {
            self.sights.clean_up();
        }
        // In a fixed order, a few retries that hang would starve the rest.
        fastrand::shuffle(self.queues[1].make_contiguous());
        self.publish_progress();

        self.report(refused.as_deref(), held_back, is_clean, &mut pass)?;
        Some(pass)
    }

    fn with_slot<T>(&self, visit: impl FnOnce(&mut WorkEntry) -> T) -> Option<T> {
        self.executor
            .registry
            .lock()
            .works
            .get_mut(&self.owner.work)
            .filter(|entry| Arc::ptr_eq(&entry.wake, &self.wake))
            .map(visit)
    }

    /// Returns the registry's version of the Work, if this changed it.
    fn publish_progress(&mut self) -> Option<u64> {
        let version = self.with_slot(|entry| {
            let is_news = !Arc::ptr_eq(&entry.progress, &self.progress);
            entry.progress = self.progress.clone();
            entry.version += u64::from(is_news);
            is_news.then_some(entry.version)
        })??;
        self.executor.registry.lock().reindex(&self.owner.work);
        self.executor.unsaved.mark(&self.owner.work);
        Some(version)
    }
}
