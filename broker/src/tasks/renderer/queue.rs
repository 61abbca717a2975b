//! The order in which assignments are rendered. Each Work has a lane, and the lanes take turns, so a
//! large or slow Work delays only itself.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use crate::{
    content::ContentCache,
    fleet::{
        Fleet,
        assignment::render_request::awaited_revision,
        records::{AssignmentKey, Key},
    },
};

/// A batch is one decision, which users' writes wait behind.
pub(super) const MAX_BATCH_ASSIGNMENTS: usize = 128;
/// Of lanes without a chart. Each batch is short, and keeps one core busy.
const MAX_PLAIN_BATCHES: usize = 4;

/// The assignments of one cluster that are stored together, which keeps an apply atomic there.
pub(super) type Group = Vec<AssignmentKey>;

/// Names a lane: the first Work of its groups.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneKey {
    work: Key,
    pub(super) runs_helm: bool,
}

/// Some groups of one lane, of which as many are rendered as there is time for.
pub(super) struct Batch {
    pub(super) lane: LaneKey,
    pub(super) groups: Vec<Group>,
    pub(super) cache: Arc<ContentCache>,
}

struct Lane {
    /// Each stands for its group. One that no longer waits is skipped.
    waiting: VecDeque<AssignmentKey>,
    batches: usize,
    /// Small where helm runs for each cluster, so that several batches share those.
    batch_size: usize,
    cache: Arc<ContentCache>,
}

pub(super) struct Queue {
    lanes: BTreeMap<LaneKey, Lane>,
    /// The lanes that have something waiting, by whether they run helm. The first is next.
    turns: [VecDeque<LaneKey>; 2],
    /// Batches under way, likewise.
    batches: [usize; 2],
    queued: BTreeSet<AssignmentKey>,
    rendering: BTreeSet<AssignmentKey>,
    /// How many runs of helm there may be at once.
    helm_slots: usize,
}

impl Queue {
    pub(super) fn new(helm_slots: usize) -> Self {
        Self {
            lanes: BTreeMap::new(),
            turns: Default::default(),
            batches: [0; 2],
            queued: BTreeSet::new(),
            rendering: BTreeSet::new(),
            helm_slots,
        }
    }

    /// Does nothing if its group is queued or under way.
    pub(super) fn push(&mut self, fleet: &Fleet, at: &AssignmentKey) {
        if self.queued.contains(at) || self.rendering.contains(at) {
            return;
        }
        let group = self.group_of(fleet, at);
        let Some(first) = group.first() else {
            return;
        };
        let key = LaneKey {
            work: first.work_key(),
            runs_helm: group.iter().any(|at| has_chart(fleet, at)),
        };
        let lane = self.lanes.entry(key.clone()).or_insert_with(|| Lane {
            waiting: VecDeque::new(),
            batches: 0,
            batch_size: if key.runs_helm {
                1
            } else {
                MAX_BATCH_ASSIGNMENTS
            },
            cache: Arc::default(),
        });
        if lane.waiting.is_empty() {
            self.turns[usize::from(key.runs_helm)].push_back(key);
        }
        for member in group {
            if self.queued.insert(member.clone()) {
                lane.waiting.push_back(member);
            }
        }
    }

    /// Empty if the assignment waits for nothing, or is under way.
    fn group_of(&self, fleet: &Fleet, at: &AssignmentKey) -> Group {
        if awaited_revision(fleet, at).is_none() || self.rendering.contains(at) {
            return Group::new();
        }
        let change_of = |at| fleet.assignments[at].rendering.as_ref().map(|it| it.change);
        let change = change_of(at);
        if change == Some(0) {
            return vec![at.clone()];
        }
        let others = fleet.unrendered_on(&at.cluster);
        others
            .filter(|other| change_of(other) == change && !self.rendering.contains(other))
            .cloned()
            .collect()
    }

    /// The next that may start now.
    pub(super) fn next_batch(&mut self, fleet: &Fleet, runs_helm: bool) -> Option<Batch> {
        let class = usize::from(runs_helm);
        // More batches than helm has slots, as some wait for a cluster or need no run.
        let (most, most_in_lane) = if runs_helm {
            (4 * self.helm_slots, self.helm_slots.div_ceil(2))
        } else {
            (MAX_PLAIN_BATCHES, 1)
        };
        while self.batches[class] < most {
            let has_room = |key: &LaneKey| self.lanes[key].batches < most_in_lane;
            let position = self.turns[class].iter().position(has_room)?;
            let key = self.turns[class].remove(position)?;
            let groups = self.take_groups(fleet, &key);
            let lane = self.lanes.get_mut(&key)?;
            if !lane.waiting.is_empty() {
                self.turns[class].push_back(key.clone());
            }
            if groups.is_empty() {
                self.drop_if_idle(&key);
                continue;
            }
            lane.batches += 1;
            self.batches[class] += 1;
            return Some(Batch {
                cache: lane.cache.clone(),
                lane: key,
                groups,
            });
        }
        None
    }

    fn take_groups(&mut self, fleet: &Fleet, key: &LaneKey) -> Vec<Group> {
        let mut groups = Vec::new();
        let mut assignments = 0;
        while let Some(lane) = self.lanes.get_mut(key)
            && assignments < lane.batch_size
            && let Some(at) = lane.waiting.pop_front()
        {
            self.queued.remove(&at);
            let group = self.group_of(fleet, &at);
            if !group.is_empty() {
                assignments += group.len();
                self.rendering.extend(group.iter().cloned());
                groups.push(group);
            }
        }
        groups
    }

    /// What the batch has left undone goes to the back of its lane, so that no cluster is starved
    /// by one whose content keeps changing. `was_quick` if it did all within its time.
    pub(super) fn finish(&mut self, fleet: &Fleet, batch: &Batch, was_quick: bool) {
        self.batches[usize::from(batch.lane.runs_helm)] -= 1;
        if let Some(lane) = self.lanes.get_mut(&batch.lane) {
            lane.batches -= 1;
            let size = if was_quick {
                lane.batch_size * 4
            } else {
                lane.batch_size / 2
            };
            lane.batch_size = size.clamp(1, MAX_BATCH_ASSIGNMENTS);
        }
        for at in batch.groups.iter().flatten() {
            self.rendering.remove(at);
        }
        for at in batch.groups.iter().flatten() {
            if fleet.unrendered.contains(at) {
                self.push(fleet, at);
            }
        }
        self.drop_if_idle(&batch.lane);
    }

    fn drop_if_idle(&mut self, key: &LaneKey) {
        let lane = self.lanes.get(key);
        if lane.is_some_and(|lane| lane.batches == 0 && lane.waiting.is_empty()) {
            self.lanes.remove(key);
        }
    }
}

fn has_chart(fleet: &Fleet, at: &AssignmentKey) -> bool {
    awaited_revision(fleet, at).is_some_and(|(revision, _)| revision.chart().is_some())
}
