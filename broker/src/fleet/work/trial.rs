//! A change that was decided and not stored, and the clusters on which to try its charts.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::bundle::{Digest, PackedBundle};

use crate::fleet::{
    assignment::render_request::RenderRequest,
    brake::pruning::MIN_PRUNED,
    model::{assignment_state::Connectivity, changes::RecordKey, fleet::Fleet, tx::Tx},
    placement::filter::candidates,
    records::{Assignment, AssignmentKey, Key, Revision, Work},
};

/// For each Work. The brake holds what these miss, once that has been rendered.
const MAX_SAMPLES: usize = 16;

pub(crate) struct Trial {
    pub(crate) before: Fleet,
    pub(crate) after: Fleet,
    /// Those that the change would store.
    pub(crate) bundles: BTreeMap<Digest, Option<PackedBundle>>,
    changed: BTreeSet<RecordKey>,
}

/// What is to be tried of one Work.
pub(crate) struct WorkTrial {
    pub(crate) key: Key,
    pub(crate) requests: Vec<RenderRequest>,
    /// Outputs that are on clusters which the Work leaves.
    pub(crate) abandoned: BTreeSet<Digest>,
    /// The renderer will make the same requests at once.
    pub(crate) is_imminent: bool,
}

impl Trial {
    pub(crate) fn of(tx: &Tx) -> Self {
        Self {
            before: tx.before().clone(),
            after: Fleet::clone(tx),
            bundles: tx.changes().bundles.clone(),
            changed: tx.changes().records.clone(),
        }
    }

    /// Only those that have, or had, a chart.
    pub(crate) fn works(&self) -> Vec<WorkTrial> {
        let mut touched = BTreeMap::<Key, Vec<&AssignmentKey>>::new();
        for record in &self.changed {
            match record {
                RecordKey::Work(key) => drop(touched.entry(key.clone()).or_default()),
                RecordKey::Assignment(at) => touched.entry(at.work_key()).or_default().push(at),
                _ => {}
            }
        }
        let has_charts = |key: &Key| {
            let mut sides = [&self.before, &self.after].into_iter();
            sides.any(|fleet| fleet.works.get(key).is_some_and(|work| work.has_charts()))
        };
        touched
            .into_iter()
            .filter(|(key, _)| has_charts(key))
            .map(|(key, changed)| self.work(key, &changed))
            .collect()
    }

    fn work(&self, key: Key, changed: &[&AssignmentKey]) -> WorkTrial {
        let work = self.after.live_work(&key);
        let old = self.before.live_work(&key);
        let is_applied = old.map(|it| it.latest.number) != work.map(|it| it.latest.number);
        // One that the scheduler has yet to place is tried where it may go.
        let unplaced = work.filter(|it| {
            is_applied && it.is_scheduled() && self.after.holders(&key).next().is_none()
        });
        let possible = unplaced
            .into_iter()
            .flat_map(|work| candidates(&self.after, &key, work))
            .take(MAX_SAMPLES);
        let possible: Vec<_> = possible
            .map(|it| AssignmentKey::new(&key, &it.key.name))
            .collect();
        let candidates: Vec<_> = match work {
            None => Vec::new(),
            Some(work) if is_applied => {
                let all = self.after.work_assignments(&key);
                all.filter(|(_, assignment)| !assignment.is_leaving())
                    .map(|(at, _)| at)
                    .chain(&possible)
                    .map(|at| (at, &work.latest))
                    .collect()
            }
            Some(work) => changed
                .iter()
                .filter_map(|at| Some((*at, self.edited_revision(at, work)?)))
                .collect(),
        };
        let left = changed
            .iter()
            .filter(|at| !self.after.holds(&key, &at.cluster.name));
        let outputs = left.filter_map(|at| self.before.assignments.get(*at)?.running_chart());
        // Outputs that differ only in generated values have the same objects.
        let by_size: BTreeMap<_, _> = outputs.map(|it| (it.objects, it.output)).collect();
        let is_held_back =
            |work: &Work| work.spec.rollout.is_some() || !work.spec.depends_on.is_empty();
        WorkTrial {
            requests: self.samples(candidates),
            abandoned: by_size.into_values().rev().take(MAX_SAMPLES).collect(),
            is_imminent: !is_applied || !work.is_some_and(|work| is_held_back(work)),
            key,
        }
    }

    /// The revision that an edit has rendered again on a cluster where much could be pruned.
    fn edited_revision<'a>(&self, at: &AssignmentKey, work: &'a Work) -> Option<&'a Revision> {
        let assignment = self.after.assignments.get(at)?;
        let objects = assignment.running_chart()?.objects as usize;
        if objects < MIN_PRUNED || !assignment.awaits_rendering() {
            return None;
        }
        work.revision(assignment.revision()?)
    }

    /// One cluster of each sort. Those that differ in their overrides or their number of objects
    /// come before those that differ only in variables and facts.
    fn samples(&self, mut candidates: Vec<(&AssignmentKey, &Revision)>) -> Vec<RenderRequest> {
        candidates.sort_by_key(|(at, _)| self.after.connectivity(&at.cluster) != Connectivity::Up);
        let mut broad_sorts = BTreeSet::new();
        let mut fine_sorts = BTreeSet::new();
        let mut first = Vec::new();
        let mut others = Vec::new();
        for (at, revision) in candidates {
            let request = RenderRequest::of(&self.after, at, revision);
            let recipe = request.recipe.clone().unwrap_or_default();
            let assignment = self.after.assignments.get(at);
            let objects = assignment.and_then(|it| Assignment::running_chart(it));
            let broad = (
                revision.number,
                recipe.overrides,
                objects.map(|it| it.objects),
            );
            let fine = (broad.clone(), recipe.values, recipe.facts);
            if broad_sorts.insert(broad) {
                fine_sorts.insert(fine);
                first.push(request);
            } else if others.len() < MAX_SAMPLES && fine_sorts.insert(fine) {
                others.push(request);
            }
            if first.len() == MAX_SAMPLES {
                break;
            }
        }
        first.extend(others);
        first.truncate(MAX_SAMPLES);
        first
    }
}
