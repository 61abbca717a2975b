//! A Work's revisions: how each ended, and which are kept.

use std::{collections::BTreeSet, sync::Arc};

use towline_common::{
    bundle::Digest,
    clock::Time,
    names::Name,
    states::{AssignmentState, RevisionOutcome},
};
use towline_proto::v1::{self, WorkSpec};

use super::{
    Fleet, FleetError, Result,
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
            rebuilt: false,
        }
    }

    pub(crate) fn kept_revision(&self, key: &Key, number: u32) -> Result<&Revision> {
        self.revision(number).ok_or_else(|| {
            let name = &key.name;
            let message = format!("work {name:?} keeps no revision {number}; see `towline rollout history {name}`");
            FleetError::NotFound { kind: "revision", name: format!("{key}/{number}"), message }
        })
    }

    /// Puts the parts of the spec that no revision covers around a revision's content.
    pub(crate) fn spec_with(&self, content: WorkSpec) -> WorkSpec {
        let WorkSpec { placement, rollout, suspend, .. } = &*self.spec;
        WorkSpec { placement: placement.clone(), rollout: rollout.clone(), suspend: *suspend, ..content }
    }

    /// What an undo goes back to, unless it is told.
    pub(crate) fn revision_before(&self) -> Option<&Revision> {
        let others = || self.earlier.iter().rev().filter(|revision| revision.digest != self.latest.digest);
        others().find(|revision| revision.has_completed()).or_else(|| others().next())
    }
}

impl Revision {
    pub(super) fn has_completed(&self) -> bool {
        self.outcome == Some(RevisionOutcome::Completed)
    }
}

impl Fleet {
    pub(super) fn latest_outcome(&self, key: &Key, work: &Work) -> RevisionOutcome {
        let tally = self.tally(key);
        let healthy = tally.of(AssignmentState::Healthy);
        match work.rollout.as_ref().map(|rollout| &rollout.phase) {
            Some(Phase::Halted(_)) => RevisionOutcome::Halted,
            Some(Phase::RolledBack(_)) => RevisionOutcome::RolledBack,
            Some(Phase::Completed) => RevisionOutcome::Completed,
            None if healthy > 0 && healthy + tally.of(AssignmentState::Unknown) == tally.targets() => {
                RevisionOutcome::Completed
            }
            None | Some(Phase::Running) => RevisionOutcome::Progressing,
        }
    }

    /// The revisions that stay when a new one comes: the newest, those in use, and the last that completed.
    pub(super) fn revisions_to_keep(&self, key: &Key, work: &Work) -> Vec<Revision> {
        let outcome = match self.latest_outcome(key, work) {
            RevisionOutcome::Progressing => RevisionOutcome::Superseded,
            outcome => outcome,
        };
        let mut all = work.earlier.clone();
        all.push(Revision { outcome: Some(outcome), ..work.latest.clone() });
        if all.len() >= KEPT {
            let mut needed: BTreeSet<_> = self
                .assignments_of(key, Name::default())
                .flat_map(|(_, it)| [it.revision(), it.offered_in_place_of()])
                .flatten()
                .collect();
            needed.extend(all.iter().rfind(|revision| revision.has_completed()).map(|revision| revision.number));
            needed.extend(all.iter().rev().take(KEPT - 1).map(|revision| revision.number));
            all.retain(|revision| needed.contains(&revision.number));
        }
        all
    }
}

pub(crate) fn views(fleet: &Fleet, key: &Key, work: &Work) -> Vec<v1::Revision> {
    let view = |revision: &Revision| v1::Revision {
        number: revision.number,
        digest: revision.digest.to_string(),
        objects: revision.objects,
        create_time: Some(revision.created.into()),
        author: revision.author.clone(),
        outcome: revision.outcome.unwrap_or_else(|| fleet.latest_outcome(key, work)).to_string(),
        note: revision.note.clone(),
    };
    work.revisions().map(view).collect()
}
