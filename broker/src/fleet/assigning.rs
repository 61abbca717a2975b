//! Turns the choice of a cluster, or the end of it, into what that cluster is told.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Tx,
    records::{Assignment, AssignmentKey, Cluster, Desired, Divergence, Phase, RemovalSpec, Work},
};

pub(super) type Shares = Option<Arc<BTreeMap<u32, u32>>>;

/// Which assignments get a new directive even if their order stays the same.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reissue {
    None,
    /// The rules that a tombstone carries have changed.
    Tombstones,
    All,
}

impl Tx {
    /// The Work belongs on the cluster.
    pub(super) fn assign(
        &mut self,
        key: &AssignmentKey,
        work: &Work,
        cluster: &Cluster,
        shares: Shares,
        reissue: Reissue,
    ) {
        let mut next = match self.assignments.get(key) {
            Some(old) if old.retained => Assignment {
                retained: false,
                running_removal_spec: None,
                ..(**old).clone()
            },
            Some(old) if old.is_leaving() => Assignment {
                order: Desired::Wait { was_told: true },
                running_removal_spec: None,
                ..(**old).clone()
            },
            Some(old) => (**old).clone(),
            None => self.first_assignment(key, work, cluster),
        };
        (next.suspend, next.shares) = (work.spec.suspend, shares);
        let revision = self.take_part(key, &mut next, work, cluster);
        self.give(key, &mut next, work, revision);
        self.issue(key, next, reissue == Reissue::All);
    }

    fn first_assignment(
        &mut self,
        key: &AssignmentKey,
        work: &Work,
        cluster: &Cluster,
    ) -> Assignment {
        let stray = cluster.diverged_works.get(&key.work);
        let divergence = stray.map(|it| {
            if it.sequence >= work.decided {
                Divergence::Open
            } else {
                Divergence::Decided
            }
        });
        if divergence == Some(Divergence::Decided) {
            self.forget_stray(key);
        }
        Assignment {
            divergence,
            ..self.blank_assignment(stray.is_some())
        }
    }

    pub(super) fn blank_assignment(&self, was_told: bool) -> Assignment {
        Assignment {
            sequence: self.sequence,
            ordered_at: None,
            lacks_health_rules: false,
            order: Desired::Wait { was_told },
            suspend: false,
            settled: self.sequence,
            report: None,
            rendering: None,
            progress: None,
            shares: None,
            divergence: None,
            previous: None,
            rollback_to: None,
            missed_rollback_to: None,
            resending: false,
            running_removal_spec: None,
            retained: false,
            arriving: false,
        }
    }

    /// The Work does not belong on the cluster.
    pub(super) fn unassign(&mut self, key: &AssignmentKey, work: &Work, reissue: Reissue) {
        let Some(old) = self.assignments.get(key).cloned() else {
            return;
        };
        if old.order == (Desired::Wait { was_told: false }) {
            return self.drop_assignment(key);
        }
        let is_final = self.is_final_removal(key, work);
        if old.retained && !is_final {
            let mut next = Assignment {
                suspend: work.spec.suspend,
                ..(*old).clone()
            };
            if let Some(way_back) = work.rolled_back_to(&next) {
                self.give(key, &mut next, work, Some(way_back));
                next.running_removal_spec = running_removal_spec(&next, work);
            }
            return self.issue(key, next, false);
        }
        if !old.is_leaving() && !is_final {
            self.departing.push(key.clone());
        }
        self.issue_tombstone(key, work, reissue);
    }

    /// Makes sure that the removal which follows keeps every object.
    pub(super) fn release(&mut self, key: &AssignmentKey) {
        let old = self.assignments[key].clone();
        if old.order != (Desired::Wait { was_told: false }) {
            let order = Desired::Remove {
                keep_resources: true,
            };
            self.issue(
                key,
                Assignment {
                    order,
                    retained: false,
                    ..(*old).clone()
                },
                false,
            );
        }
    }

    /// The Work or the cluster is being deleted, which waits for nothing.
    fn is_final_removal(&self, key: &AssignmentKey, work: &Work) -> bool {
        work.deletion.is_some()
            || self
                .clusters
                .get(&key.cluster)
                .is_some_and(|cluster| cluster.removing)
    }

    pub(super) fn issue_tombstone(&mut self, key: &AssignmentKey, work: &Work, reissue: Reissue) {
        let old = self.assignments[key].clone();
        let keep_resources = work
            .deletion
            .is_some_and(|deletion| deletion.keep_resources)
            || old.order
                == Desired::Remove {
                    keep_resources: true,
                };
        let mut running_removal_spec = old
            .running_removal_spec
            .clone()
            .or_else(|| running_removal_spec(&old, work));
        // A later revision may be there to mend an account that cannot carry the removal out.
        if let Some(RemovalSpec(terms)) = &mut running_removal_spec
            && old.is_leaving()
            && reissue != Reissue::None
        {
            Arc::make_mut(terms)
                .service_account
                .clone_from(&work.spec.service_account);
        }
        let next = Assignment {
            sequence: old.sequence,
            order: Desired::Remove { keep_resources },
            suspend: work.revived || work.spec.suspend && !self.is_final_removal(key, work),
            settled: old.settled,
            report: old.report.clone(),
            divergence: old.divergence,
            missed_rollback_to: old.unanswered_rollback(),
            running_removal_spec,
            ..self.blank_assignment(true)
        };
        self.issue(key, next, reissue != Reissue::None);
    }

    /// Stores an assignment if it differs, under a new sequence if its agent must hear of it.
    pub(super) fn issue(&mut self, key: &AssignmentKey, mut next: Assignment, anyway: bool) {
        let old = self.assignments.get(key).cloned();
        let rejoins = next.divergence == Some(Divergence::Decided) && next.is_current();
        next.divergence.take_if(|_| rejoins);
        if anyway
            || rejoins
            || old
                .as_ref()
                .is_none_or(|old| (old.order, old.suspend) != (next.order, next.suspend))
        {
            next.reissue_at(self.sequence);
        }
        // Time under suspension does not count towards the deadline.
        if old.as_ref().is_some_and(|old| old.suspend && !next.suspend)
            && let Some(progress) = &mut next.progress
        {
            progress.restart_deadline(self.sequence);
        }
        if next.arriving
            && self
                .works
                .get(&key.work_key())
                .is_some_and(|work| work.has_arrived(&next))
        {
            next.arriving = false;
        }
        if old.as_deref() != Some(&next) {
            self.put_assignment(key, Some(next));
        }
    }

    /// Removes an assignment, and whatever was only waiting for it to go.
    pub(super) fn drop_assignment(&mut self, key: &AssignmentKey) {
        self.put_assignment(key, None);
        self.finish_deleting(&key.work_key());
    }
}

/// Those of the revision that a cluster runs, if a rollout has kept the latest from it and they are not the same.
fn running_removal_spec(assignment: &Assignment, work: &Work) -> Option<RemovalSpec> {
    work.rollout
        .as_ref()
        .filter(|rollout| rollout.phase != Phase::Completed)?;
    let running = work.revision(assignment.sent_in_place_of().or(assignment.revision())?)?;
    Some(running.summary.as_ref()?.removal_spec.clone())
        .filter(|terms| *terms != RemovalSpec::of(&work.spec))
}
