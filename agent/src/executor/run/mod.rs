//! One Work's task. It surveys the Work from memory whenever something changes, and sends the requests that calls for.

mod memory;
mod objects;
mod pruning;
mod requests;
mod sights;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use memory::Memory;
use prost::Message;
use pruning::Attempt;
use requests::{Done, Request};
use sights::Sights;
use tokio::{sync::Notify, task::JoinSet, time::Instant};
use towline_common::{
    manifest::ObjectId,
    names::Account,
    spec::removal::Terms,
    states::{AssignmentState, Capability},
    token::sha256,
};
use towline_proto::v1::{AssignmentStatus, Directive};

use super::{
    Executor,
    decide::{
        ownership::Owner,
        plan::Plan,
        summary::{Line, summarise},
    },
    holding::{Active, Leftover, Orders, Progress, account},
    registry::Slot,
};
use crate::work::WorkKey;

/// A state that lasts only as long as a request does is not worth a write to the broker's store, unless it lasts this long.
const PATIENCE: Duration = Duration::from_millis(250);
const DETAIL_INTERVAL: Duration = Duration::from_millis(100);
/// Retries that one Work may have in flight, apart from its first attempts.
const RETRIES_IN_FLIGHT: usize = 2;

pub(super) struct Runner {
    executor: Arc<Executor>,
    owner: Owner,
    wake: Arc<Notify>,
    orders: Arc<Orders>,
    /// Shared with the registry until it is changed.
    progress: Arc<Progress>,
    account: Option<Account>,
    /// The registry's version of this Work that must be saved before anything is deleted.
    must_save: u64,
    /// When the active revision began here. Discovery from before then is not trusted to say that a kind is absent.
    since: Instant,
    /// Counts changes of the active revision, so that the answers to an earlier one's requests are known.
    epoch: u32,
    /// One for each target of the active plan.
    memories: Vec<Memory>,
    attempts: HashMap<Arc<ObjectId>, Attempt>,
    kept: Vec<(Arc<ObjectId>, String)>,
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

struct LastReport {
    /// The directive's sequence, and the state.
    about: (u64, Option<AssignmentState>),
    hash: u64,
    at: Instant,
    /// It followed closely on the one before.
    was_burst: bool,
}

/// What one survey finds, beside the requests that it queues.
struct Round {
    now: Instant,
    lines: Vec<Line>,
    alarm: Option<Instant>,
    /// Something in the status will be overtaken by a request that is under way.
    is_transient: bool,
    waits_on_registry: bool,
}

impl Round {
    /// Whether `at` has come. If not, the Work is surveyed again then.
    fn is_due(&mut self, at: Instant) -> bool {
        if at > self.now {
            self.alarm = Some(self.alarm.map_or(at, |alarm| alarm.min(at)));
        }
        at <= self.now
    }
}

impl Runner {
    pub(super) fn new(executor: Arc<Executor>, work: WorkKey, slot: &Slot) -> Self {
        let mut runner = Self {
            owner: executor.owner(work),
            wake: slot.wake.clone(),
            orders: slot.orders.clone(),
            progress: slot.progress.clone(),
            account: None,
            must_save: slot.version,
            since: Instant::now(),
            epoch: 0,
            memories: Vec::new(),
            attempts: HashMap::new(),
            kept: Vec::new(),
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
        runner.memories.resize_with(runner.plan().map_or(0, |plan| plan.targets.len()), Memory::default);
        runner
    }

    fn plan(&self) -> Option<Arc<Plan>> {
        self.progress.active.as_ref()?.content.plan.clone().ok()
    }

    pub(super) async fn run(mut self: Box<Self>) {
        let (wake, mut registry_changed) = (self.wake.clone(), self.executor.registry_changed.subscribe());
        loop {
            registry_changed.mark_unchanged();
            let Some(Round { now: began, alarm, waits_on_registry, .. }) = self.survey() else { return };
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
                let soon = if self.queues[0].is_empty() { rested } else { rested.max(began + PATIENCE) };
                next = Some(next.map_or(soon, |next| next.min(soon)));
            }
        }
    }

    /// None once the Work has been forgotten.
    fn survey(&mut self) -> Option<Round> {
        let mut round = Round {
            now: Instant::now(),
            lines: Vec::new(),
            alarm: None,
            is_transient: false,
            waits_on_registry: false,
        };
        let (orders, refused) = self.with_slot(|slot| (slot.orders.clone(), slot.refused.clone()))?;
        self.orders = orders.clone();
        self.queues = Default::default();
        // An agent may have thousands of Works at rest, each with room for more than it holds.
        self.memories.shrink_to_fit();
        if self.occupied.is_empty() {
            self.occupied = BTreeMap::new();
        }
        let held_back = self.advance(&mut round);
        self.publish_progress();

        self.sights.begin();
        let is_applied = self.plan().is_none_or(|plan| self.survey_objects(&plan, &mut round));
        let is_clean = held_back.is_none() && self.survey_leftovers(is_applied, &mut round);
        // While discovery is asked again no watch is used, and each would lose its objects and its backoff.
        if !round.is_transient {
            self.sights.sweep();
        }
        // In a fixed order, a few retries that hang would starve the rest.
        fastrand::shuffle(self.queues[1].make_contiguous());
        self.publish_progress();

        let is_leaving = orders.directive.tombstone.is_some();
        let mut status = summarise(std::mem::take(&mut round.lines), is_leaving);
        if let Some(active) = &self.progress.active {
            (status.revision, status.digest) = (active.revision, active.content.digest().to_string());
        }
        let overrule = |status: &mut AssignmentStatus, (state, reason, message): (AssignmentState, &str, String)| {
            (status.state, status.reason, status.message) = (state.to_string(), reason.into(), message);
        };
        match held_back {
            Some(verdict) => overrule(&mut status, verdict),
            None if !is_clean && status.state == AssignmentState::Healthy => {
                overrule(
                    &mut status,
                    (AssignmentState::Progressing, "Checking", "looking for objects of earlier revisions".into()),
                );
            }
            None => {}
        }
        let healthy_at = (status.state == AssignmentState::Healthy && !is_leaving).then_some(orders.directive.sequence);
        if refused.is_some() {
            let message = "the cluster holds a later revision than the broker, whose store has gone back in time; it stays until the Work is applied again";
            overrule(&mut status, (AssignmentState::Diverged, "Diverged", message.into()));
        }

        let transient_since = round.is_transient.then(|| self.transient_since.unwrap_or(round.now));
        self.transient_since = transient_since;
        // A change of state is told at once, and a change of detail at most so often.
        let told = (orders.directive.sequence, status.state.parse().ok());
        let is_reported = transient_since.is_none_or(|since| round.is_due(since + PATIENCE))
            && self.may_report(told, &status, &mut round);
        let report = self.owner.work.report(
            refused.as_ref().unwrap_or(&orders).directive.sequence,
            status,
            is_leaving && is_clean && refused.is_none(),
        );
        // Under the registry's lock, so that no report outlives its Work.
        self.with_slot(|slot| {
            if std::mem::replace(&mut slot.healthy_at, healthy_at) != healthy_at && healthy_at.is_some() {
                self.executor.registry_changed.send_replace(());
            }
            if is_reported {
                self.executor.report(&self.owner.work, &report);
            }
        })?;
        Some(round)
    }

    fn may_report(
        &mut self,
        about: (u64, Option<AssignmentState>),
        status: &AssignmentStatus,
        round: &mut Round,
    ) -> bool {
        let hash = u64::from_le_bytes(*sha256(&status.encode_to_vec()).first_chunk().unwrap_or(&[0; 8]));
        let last = self.last_report.as_ref().filter(|last| last.about == about);
        if last.is_some_and(|last| last.hash == hash) {
            return true;
        }
        let is_burst = last.is_some_and(|last| round.now < last.at + 2 * DETAIL_INTERVAL);
        if last.is_some_and(|last| last.was_burst && !round.is_due(last.at + DETAIL_INTERVAL)) {
            return false;
        }
        self.last_report = Some(LastReport { about, hash, at: round.now, was_burst: is_burst });
        true
    }

    fn with_slot<T>(&self, visit: impl FnOnce(&mut Slot) -> T) -> Option<T> {
        self.executor
            .registry
            .lock()
            .works
            .get_mut(&self.owner.work)
            .filter(|slot| Arc::ptr_eq(&slot.wake, &self.wake))
            .map(visit)
    }

    /// Returns the registry's version of the Work, if this changed it.
    fn publish_progress(&mut self) -> Option<u64> {
        let version = self.with_slot(|slot| {
            let is_news = !Arc::ptr_eq(&slot.progress, &self.progress);
            slot.progress = self.progress.clone();
            slot.version += u64::from(is_news);
            is_news.then_some(slot.version)
        })??;
        self.executor.registry.lock().reindex(&self.owner.work);
        self.executor.unsaved.mark(&self.owner.work);
        Some(version)
    }

    /// Makes the latest orders the active ones, or says what holds them back.
    fn advance(&mut self, round: &mut Round) -> Option<(AssignmentState, &'static str, String)> {
        let held_back = self.obstacle(round);
        let orders = self.orders.clone();
        let Directive { revision, sequence, .. } = &orders.directive;
        if held_back.is_none() {
            let is_active = self.progress.active.as_ref().map(|active| active.content.digest())
                == orders.content.as_ref().map(|content| content.digest());
            if !is_active {
                self.activate();
            } else if self.progress.active.as_ref().is_some_and(|active| active.sequence != *sequence) {
                Arc::make_mut(&mut self.progress)
                    .active
                    .iter_mut()
                    .for_each(|active| (active.revision, active.sequence) = (*revision, *sequence));
            }
        }
        let plan = self.plan();
        // Orders whose account cannot be read are held back, and the active revision goes on under its own.
        self.account = account(&orders.directive, plan.as_deref()).unwrap_or_else(|_| plan.as_ref()?.account.clone());
        held_back
    }

    fn obstacle(&self, round: &mut Round) -> Option<(AssignmentState, &'static str, String)> {
        let Orders { directive, content, .. } = &*self.orders;
        let unsupported = |problem: String| {
            Some((
                AssignmentState::Failed,
                "Unsupported",
                format!("this agent cannot carry it out, and changes nothing: {problem}"),
            ))
        };
        if let Some(missing) = directive.requires.iter().find(|capability| **capability != Capability::Work) {
            return unsupported(format!("it lacks the capability {missing:?}; upgrade it"));
        }
        if let Err(problem) = account(directive, None).and(Terms::of(directive)) {
            return unsupported(problem);
        }
        let suspended = |what: &str| {
            Some((AssignmentState::Pending, "Suspended", format!("the Work is suspended, so {what} waits")))
        };
        let plan = match content.as_ref().map(|content| (content.digest(), &content.plan)) {
            None if directive.tombstone.is_none() => return unsupported("it names no bundle".into()),
            None => return if directive.suspend { suspended("its removal") } else { None },
            Some((_, Err(problem))) => return unsupported(problem.clone()),
            Some((digest, _))
                if self.progress.active.as_ref().is_some_and(|active| active.content.digest() == digest) =>
            {
                return None;
            }
            Some(_) if directive.suspend => return suspended(&format!("revision {}", directive.revision)),
            Some((_, Ok(plan))) => plan,
        };
        let registry = self.executor.registry.lock();
        let (name, why) = plan.depends_on.iter().find_map(|name| {
            Some((name, registry.unmet(&WorkKey { name: name.clone(), ..self.owner.work.clone() })?))
        })?;
        round.waits_on_registry = true;
        Some((AssignmentState::Pending, "WaitingForDependency", format!("it waits for Work {name:?}, which {why}")))
    }

    /// What the old revision had and the new one lacks becomes leftovers. Nothing else starts a deletion.
    fn activate(&mut self) {
        let (old, orders) = (self.plan(), self.orders.clone());
        let new = orders.content.as_ref().and_then(|content| content.plan.clone().ok());
        let targets = new.as_ref().map_or(&[][..], |plan| &plan.targets[..]);
        let mut memories = Vec::<Memory>::new();
        memories.resize_with(targets.len(), Memory::default);
        let progress = Arc::make_mut(&mut self.progress);
        let was_complete = progress.active.as_ref().is_some_and(|active| active.is_complete);
        for (plan, (target, memory)) in
            old.iter().flat_map(|plan| plan.targets.iter().zip(&self.memories).map(move |pair| (plan, pair)))
        {
            match targets.binary_search_by(|other| other.id.cmp(&target.id)) {
                Ok(index) => memories[index] = memory.inherited(),
                Err(_) if target.is_observed() || memory.is_watched_by_name => {}
                Err(_) => {
                    let leftover = Leftover::of(plan, target, was_complete || memory.uid.is_some(), new.is_none());
                    progress.leftovers.insert(target.id.clone(), leftover);
                }
            }
        }
        for (target, memory) in targets.iter().zip(&mut memories) {
            memory.is_busy = self.occupied.contains_key(&target.id);
        }
        progress.leftovers.retain(|id, _| targets.binary_search_by(|target| target.id.cmp(id)).is_err());
        progress.runs.retain(|hash, _| targets.iter().any(|target| *target.hash == **hash));
        let Directive { revision, sequence, .. } = orders.directive;
        let wave = targets.iter().map(|target| target.turn.wave).min().unwrap_or_default();
        progress.active =
            orders.content.clone().map(|content| Active { content, revision, sequence, wave, is_complete: false });

        (self.memories, self.since, self.epoch) = (memories, Instant::now(), self.epoch + 1);
        (self.attempts, self.kept, self.transient_since) = Default::default();
        self.from_earlier_epochs += std::mem::take(&mut self.in_flight).iter().sum::<usize>();
        self.must_save = self.publish_progress().unwrap_or(self.must_save);
    }

    fn enqueue(&mut self, request: Request, is_retry: bool) {
        self.queues[usize::from(is_retry)].push_back(request);
    }

    fn launch(&mut self) {
        for (lane, width) in
            [usize::from(self.executor.context.pace.concurrency), RETRIES_IN_FLIGHT].into_iter().enumerate()
        {
            while self.in_flight[lane] < width
                && let Some(request) = self.queues[lane].pop_front()
            {
                self.in_flight[lane] += 1;
                self.start(request, lane == 1);
            }
        }
    }
}
