//! When each scheduled Work is next looked at, by what has changed and what its last look found.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use tokio::time::Instant;
use towline_common::{
    model::{names::Name, states::DivideBy},
    runtime::backoff::Backoff,
};

use crate::fleet::{
    Fleet, Subject,
    placement::{divide::weight_in, filter::filter_reason},
    records::{Key, Work},
    schedule::Scope,
};

/// Between two looks at one Work, unless it has been changed.
const MIN_PAUSE: Duration = Duration::from_millis(500);

/// No commit tells of new room, so a Work that waits for it asks again.
const WAITING: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_secs(10),
};

/// For each cluster that waiting Works have asked, so that they ask at most 200 a second between them.
const PAUSE_PER_ESTIMATE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_mins(10);

#[derive(Default)]
struct Entry {
    /// When it is next looked at as a whole.
    at: Option<Instant>,
    /// Or as soon as it can be, only for these clusters.
    clusters: BTreeSet<Name>,
    is_running: bool,
    rests_until: Option<Instant>,
    /// While it waits: how many looks in a row have found that, and how many clusters the last one asked.
    waits: u32,
    asked: u32,
}

/// What one look found.
#[derive(Default)]
pub(super) struct Look {
    pub(super) next: Option<Duration>,
    pub(super) is_waiting: bool,
    pub(super) has_changed: bool,
    pub(super) has_failed: bool,
    pub(super) asked: u32,
}

#[derive(Default)]
pub(super) struct Agenda {
    entries: HashMap<Key, Entry>,
    /// Of the entries that are not running, and have something to do.
    queue: BTreeSet<(Instant, Key)>,
    queued: HashMap<Key, Instant>,
    /// The Works that a cluster which lacks them may change something for.
    open: BTreeSet<Key>,
    asked_by_waiting: u32,
}

/// Whether its clusters' reports, or their silence, bear on it.
fn follows_reports(work: &Work) -> bool {
    let placement = work.placement();
    let timers = [
        &placement.failover_after,
        &placement.failover_unhealthy_after,
        &placement.reschedule_after,
    ];
    // Its load may change its shares, and a variable its workloads.
    let goal = work.goal_revision();
    let may_change =
        work.divides_replicas() && (goal.divides_by_workload || goal.template.is_some());
    may_change || work.schedule.is_shrinking || timers.iter().any(|it| !it.is_empty())
}

impl Agenda {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn has(&self, key: &Key) -> bool {
        self.entries.contains_key(key)
    }

    pub(super) fn next_start(&self) -> Option<Instant> {
        self.queue.first().map(|(at, _)| *at)
    }

    fn requeue(&mut self, key: &Key) {
        if let Some(at) = self.queued.remove(key) {
            self.queue.remove(&(at, key.clone()));
        }
        let entry = self.entries.get(key).filter(|it| !it.is_running);
        if let Some(at) = entry.and_then(|it| {
            if it.clusters.is_empty() {
                it.at
            } else {
                Some(Instant::now())
            }
        }) {
            self.queued.insert(key.clone(), at);
            self.queue.insert((at, key.clone()));
        }
    }

    fn look_at(&mut self, key: &Key, at: Instant) {
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.at.is_none_or(|planned| at < planned) {
            entry.at = Some(at);
            self.requeue(key);
        }
    }

    fn look_soon(&mut self, key: &Key) {
        let rested = self.entries.get(key).and_then(|it| it.rests_until);
        self.look_at(key, rested.unwrap_or_else(Instant::now));
    }

    fn follow_work(&mut self, fleet: &Fleet, key: &Key) {
        let Some(work) = fleet
            .works
            .get(key)
            .filter(|_| fleet.scheduled.contains(key))
        else {
            self.open.remove(key);
            if self.entries.get(key).is_some_and(|it| !it.is_running) {
                self.asked_by_waiting -= self.entries.remove(key).map_or(0, |it| it.asked);
                self.requeue(key);
            }
            return;
        };
        let schedule = &work.schedule;
        if work.goes_everywhere()
            || work.divides_by() == Some(DivideBy::Weights)
            || schedule.shortfall.is_some()
            || !schedule.displaced.is_empty()
        {
            self.open.insert(key.clone());
        } else {
            self.open.remove(key);
        }
        if schedule.due.is_some() {
            self.look_at(key, Instant::now());
        } else if follows_reports(work) || !self.entries.contains_key(key) {
            self.look_soon(key);
        }
    }

    fn follow_cluster(&mut self, fleet: &Fleet, at: &Key) {
        let Some(cluster) = fleet.clusters.get(at) else {
            return;
        };
        let first = Key {
            workspace: at.workspace.clone(),
            name: Name::default(),
        };
        let open: Vec<_> = self
            .open
            .range(first..)
            .take_while(|key| key.workspace == at.workspace)
            .cloned()
            .collect();
        for key in &open {
            let Some(work) = fleet
                .works
                .get(key)
                .filter(|work| filter_reason(fleet, key, work, at, cluster).is_none())
            else {
                continue;
            };
            let holding = fleet
                .assignment(key, &at.name)
                .filter(|it| !it.is_leaving());
            let is_weighed = |weight| {
                work.divides_by() != Some(DivideBy::Weights) || weight == weight_in(work, cluster)
            };
            let is_wanting =
                work.schedule.shortfall.is_some() || work.schedule.displaced.contains_key(&at.name);
            let is_settled = holding
                .is_some_and(|it| is_weighed(it.allotment.as_ref().and_then(|it| it.weight)));
            if work.goes_everywhere() && !work.divides_replicas() {
                if holding.is_none() {
                    self.entries
                        .entry(key.clone())
                        .or_default()
                        .clusters
                        .insert(at.name.clone());
                    self.requeue(key);
                }
            } else if !is_settled && (holding.is_some() || work.goes_everywhere()) || is_wanting {
                self.look_soon(key);
            }
        }
    }

    /// `changed` is None if that is not known.
    pub(super) fn follow(&mut self, fleet: &Fleet, changed: Option<BTreeSet<Subject>>) {
        let Some(changed) = changed else {
            let known: Vec<_> = self
                .entries
                .keys()
                .chain(&fleet.scheduled)
                .cloned()
                .collect();
            known.iter().for_each(|key| self.follow_work(fleet, key));
            return fleet.scheduled.iter().for_each(|key| self.look_soon(key));
        };
        // Works come last among subjects, and must be known to be open before their clusters are gone through.
        for subject in changed.iter().rev() {
            match subject {
                Subject::Work(key) => self.follow_work(fleet, key),
                Subject::Cluster(key) => self.follow_cluster(fleet, key),
            }
        }
    }

    pub(super) fn start_next(&mut self) -> Option<(Key, Scope)> {
        let now = Instant::now();
        let (_, key) = self.queue.first().filter(|(at, _)| *at <= now)?.clone();
        let entry = self.entries.entry(key.clone()).or_default();
        let clusters = std::mem::take(&mut entry.clusters);
        let scope = entry
            .at
            .take_if(|at| *at <= now)
            .map_or(Scope::Only(clusters), |_| Scope::Whole);
        entry.is_running = true;
        self.requeue(&key);
        Some((key, scope))
    }

    pub(super) fn finish(&mut self, fleet: &Fleet, key: &Key, was_whole: bool, look: Look) {
        let now = Instant::now();
        let entry = self.entries.entry(key.clone()).or_default();
        entry.is_running = false;
        if was_whole {
            let asked = if look.is_waiting { look.asked } else { 0 };
            self.asked_by_waiting = self.asked_by_waiting - entry.asked + asked;
            entry.asked = asked;
            entry.waits = if look.is_waiting && !look.has_changed {
                entry.waits + 1
            } else {
                0
            };
        }
        let for_others = (PAUSE_PER_ESTIMATE * self.asked_by_waiting).min(MAX_PAUSE);
        let rests_until = now
            + MIN_PAUSE.max(if look.is_waiting {
                for_others / 5
            } else {
                Duration::ZERO
            });
        entry.rests_until = Some(rests_until);
        // What called for a look while this one ran may well have been its own commit.
        entry.at = entry.at.map(|at| at.max(rests_until));
        let wait = look
            .is_waiting
            .then(|| WAITING.half_jitter(entry.waits + 1).max(for_others));
        if let Some(pause) = wait.into_iter().chain(look.next).min() {
            self.look_at(key, now + pause);
        }
        match fleet
            .works
            .get(key)
            .filter(|_| fleet.scheduled.contains(key))
        {
            Some(work) if work.schedule.due.is_some() && !look.has_failed => self.look_at(key, now),
            Some(_) => {}
            None => self.follow_work(fleet, key),
        }
        self.requeue(key);
    }
}
