//! A Work's revisions: how each ended, and which are kept.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towline_common::model::{
    bundle::Digest,
    clock::Time,
    names::Name,
    states::{AssignmentState, RevisionOutcome},
};
use towline_proto::v1::{self, WorkSpec};

use super::{
    Fleet, FleetError, Result, Tx,
    records::{Key, Meta, Phase, Revision, Work},
};

const KEPT: usize = 10;

impl Revision {
    pub(super) fn blank(created: Time) -> Self {
        Self {
            number: 0,
            digest: Digest([0; 32]),
            objects: 0,
            created,
            author: String::new(),
            outcome: None,
            note: String::new(),
            replicas: BTreeSet::new(),
            template: None,
            summary: None,
            dependencies: BTreeMap::new(),
            restores: None,
        }
    }
}

impl Work {
    pub(super) fn new(meta: Meta, spec: Arc<WorkSpec>, latest: Revision) -> Self {
        Self {
            decided: meta.version,
            meta,
            spec,
            latest,
            earlier: Vec::new(),
            history: Arc::default(),
            deletion: None,
            rollout: None,
            failed_over: BTreeSet::new(),
            awaited: BTreeSet::new(),
            rebuilt: false,
            revived: false,
            recent_losses: BTreeMap::new(),
        }
    }

    pub(crate) fn kept_revision(&self, key: &Key, number: u32) -> Result<&Revision> {
        self.revision(number).ok_or_else(|| {
            let name = &key.name;
            let message = format!(
                "work {name:?} keeps no revision {number}; see `towline rollout history {name}`"
            );
            FleetError::NotFound {
                kind: "revision",
                name: format!("{key}/{number}"),
                message,
            }
        })
    }

    /// Puts the parts of the spec that no revision covers around a revision's content.
    pub(crate) fn spec_with(&self, content: WorkSpec) -> WorkSpec {
        let WorkSpec {
            placement,
            rollout,
            suspend,
            ..
        } = &*self.spec;
        WorkSpec {
            placement: placement.clone(),
            rollout: rollout.clone(),
            suspend: *suspend,
            ..content
        }
    }

    /// What an undo goes back to, unless it is told: other content that completed, and has not halted since.
    pub(crate) fn undo_target(&self) -> Option<&Revision> {
        let mut ruled_out = BTreeSet::from([self.latest.digest]);
        for revision in self.earlier.iter().rev() {
            if revision.has_stopped() {
                ruled_out.insert(revision.digest);
            } else if revision.has_completed() && !ruled_out.contains(&revision.digest) {
                return Some(revision);
            }
        }
        None
    }
}

impl Revision {
    pub(super) fn has_completed(&self) -> bool {
        self.outcome == Some(RevisionOutcome::Completed)
    }

    pub(super) fn has_stopped(&self) -> bool {
        matches!(
            self.outcome,
            Some(RevisionOutcome::Halted | RevisionOutcome::RolledBack)
        )
    }

    pub(super) fn complete(&mut self) {
        self.outcome = Some(RevisionOutcome::Completed);
    }
}

fn last_completed(revisions: &[Revision]) -> Option<u32> {
    revisions
        .iter()
        .rfind(|revision| revision.has_completed())
        .map(|revision| revision.number)
}

/// What a cluster may be given while it waits for `latest`. Nothing that an undo is taking back counts as good.
pub(super) fn last_good(earlier: &[Revision], latest: &Revision) -> Option<u32> {
    let completed = last_completed(earlier)?;
    let mut later = earlier
        .iter()
        .chain([latest])
        .filter(|revision| revision.number > completed);
    let is_undone = later.any(|revision| {
        revision
            .restores
            .is_some_and(|restored| restored < completed)
    });
    (!is_undone).then_some(completed)
}

impl Work {
    fn latest_outcome(&self) -> RevisionOutcome {
        self.latest
            .outcome
            .unwrap_or(match self.rollout.as_ref().map(|rollout| &rollout.phase) {
                Some(Phase::Halted(_)) => RevisionOutcome::Halted,
                Some(Phase::RolledBack(_)) => RevisionOutcome::RolledBack,
                Some(Phase::Completed) => RevisionOutcome::Completed,
                None | Some(Phase::Running) => RevisionOutcome::Progressing,
            })
    }
}

impl Fleet {
    /// Whether the latest revision's rollout is over or, without one, it is Healthy wherever it has been heard of.
    pub(super) fn has_completed(&self, key: &Key, work: &Work) -> bool {
        if let Some(rollout) = &work.rollout {
            return rollout.phase == Phase::Completed;
        }
        let tally = self.tally(key);
        let healthy = tally.of(AssignmentState::Healthy);
        // Silence does not clear what a cluster has said against it.
        let is_in_doubt = || {
            let staying = self
                .assignments_of(key, Name::default())
                .filter(|(_, assignment)| !assignment.is_leaving());
            staying
                .filter_map(|(_, assignment)| assignment.answer())
                .any(|it| it.state != AssignmentState::Healthy)
        };
        healthy > 0
            && healthy + tally.of(AssignmentState::Unknown) == tally.targets()
            && !is_in_doubt()
    }

    /// Those that a cluster runs or may go back to, and the last of `revisions` that completed.
    pub(super) fn revisions_in_use(&self, key: &Key, revisions: &[Revision]) -> BTreeSet<u32> {
        let assignments = self.assignments_of(key, Name::default());
        let assigned =
            assignments.flat_map(|(_, it)| [it.revision(), it.sent_in_place_of(), it.previous]);
        assigned
            .chain([last_completed(revisions)])
            .flatten()
            .collect()
    }

    /// The revisions that stay when a new one comes: the newest, and those in use.
    pub(super) fn revisions_to_keep(&self, key: &Key, work: &Work) -> Vec<Revision> {
        let outcome = match work.latest_outcome() {
            RevisionOutcome::Progressing => RevisionOutcome::Superseded,
            outcome => outcome,
        };
        let mut all = work.earlier.clone();
        all.push(Revision {
            outcome: Some(outcome),
            ..work.latest.clone()
        });
        let in_use = self.revisions_in_use(key, &all);
        let newest: Vec<_> = all
            .iter()
            .rev()
            .take(KEPT - 1)
            .map(|revision| revision.number)
            .collect();
        all.retain(|revision| {
            in_use.contains(&revision.number) || newest.contains(&revision.number)
        });
        for revision in all
            .iter_mut()
            .filter(|revision| !in_use.contains(&revision.number))
        {
            revision.summary = None;
        }
        all
    }
}

impl Tx {
    /// Notes each revision that this change has seen complete, so that no later trouble takes that back.
    pub(super) fn record_completions(&mut self) {
        let is_news = |key: &&Key| {
            self.works
                .get(*key)
                .is_some_and(|work| work.latest.outcome.is_none() && self.has_completed(key, work))
        };
        let completed: Vec<_> = self.touched_works().filter(is_news).cloned().collect();
        for key in completed {
            self.edit_work(&key, |work| work.latest.complete());
        }
    }
}

pub(crate) fn views(work: &Work) -> Vec<v1::Revision> {
    let view = |revision: &Revision| v1::Revision {
        number: revision.number,
        digest: revision.digest.to_string(),
        objects: revision.objects,
        create_time: Some(revision.created.into()),
        author: revision.author.clone(),
        outcome: revision
            .outcome
            .unwrap_or_else(|| work.latest_outcome())
            .to_string(),
        note: revision.note.clone(),
    };
    work.revisions().map(view).collect()
}
