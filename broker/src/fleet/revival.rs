//! Deals with a Work that a cluster has removed, and that a restore of the cluster's own etcd has brought back.

use super::{
    Fleet, Tx,
    assigning::Reissue,
    events::Event,
    records::{Assignment, AssignmentKey, DeleteRequest, Desired, Key, Work},
};

impl Tx {
    /// An agent holds a directive that this store issued at `sequence`, for an assignment that is gone.
    pub(super) fn note_revival(&mut self, key: &AssignmentKey, sequence: u64) {
        let work_key = key.work_key();
        if !self.works.contains_key(&work_key) {
            let deletion = Some(DeleteRequest {
                keep_resources: false,
                forced: false,
            });
            self.put_work(
                &work_key,
                Some(Work {
                    deletion,
                    revived: true,
                    ..self.blank_work()
                }),
            );
        }
        let work = self.works[&work_key].clone();
        // Nothing says whether an earlier Work of this name was deleted with its resources kept.
        let keep_resources = !work.revived && work.meta.created.0 > sequence;
        let outcome = match (work.revived, keep_resources) {
            (true, _) => "it is no longer enforced, and its objects stay until it is deleted again",
            (false, true) => "its objects are released",
            (false, false) => "it is removed again",
        };
        let message = format!(
            "the cluster had removed this Work, and holds it again, as after a restore; {outcome}"
        );
        self.note(
            Event::new("WorkRevived", message)
                .on_work(&work_key)
                .on_cluster(&key.cluster),
        );
        let order = Desired::Remove { keep_resources };
        self.put_assignment(
            key,
            Some(Assignment {
                order,
                settled: sequence,
                ..self.blank_assignment(true)
            }),
        );
        self.issue_tombstone(key, &work, Reissue::None);
    }

    /// A new Work takes the name of a revived one, whose objects nobody has said to delete.
    pub(super) fn release_revived(&mut self, work: &Key) {
        if !self.works.get(work).is_some_and(|work| work.revived) {
            return;
        }
        let fleet = Fleet::clone(self);
        fleet
            .assignments_of(work, Default::default())
            .for_each(|(key, _)| self.release(key));
    }
}
