//! What is remembered of Jobs, so that none runs twice for one manifest, and none passes for a
//! success unseen.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;
use towline_common::model::states::ObjectState;

use super::{ApplyPlan, Wave};
use crate::executor::decide::object::finding::Finding;

/// Of Jobs that the active revision no longer has.
const MAX_EARLIER_RUNS: usize = 256;
pub(crate) const OUTCOME_UNKNOWN: &str = "OutcomeUnknown";

/// How far a Job has been seen to get.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Outcome {
    Started,
    Succeeded,
    Failed(String),
    /// A rollback's Job, from a time of which there is no record.
    Presumed,
}

/// The record of one Job, which outlives it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Run {
    pub(crate) outcome: Outcome,
    /// These two are from the Job, and empty where they are not known.
    pub(crate) uid: String,
    pub(crate) sequence: u64,
    pub(crate) repeat: Repeat,
}

/// Whether a Job that has not succeeded is made again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Repeat {
    /// If somebody deletes it, unless it is one that the cluster cleans up.
    AsRepair,
    /// A rollback has brought its manifest back.
    Never,
    /// It failed, and a later revision has brought its manifest back.
    Now,
}

impl Run {
    pub(crate) const PRESUMED: Self = Self {
        outcome: Outcome::Presumed,
        uid: String::new(),
        sequence: 0,
        repeat: Repeat::Never,
    };

    /// Whether this is the failed Job that a new run is to replace.
    pub(crate) fn is_retried(&self, uid: &str) -> bool {
        self.repeat == Repeat::Now && self.uid == uid
    }

    /// What there is to say in place of making the Job again. None if it is to be made.
    pub(crate) fn finding_if_not_repeated(&self, expires: bool) -> Option<Finding> {
        let healthy = |reason, message| Finding::new(ObjectState::Healthy, reason, message);
        Some(match &self.outcome {
            Outcome::Succeeded => healthy("Finished", "it has succeeded, and does not run again"),
            Outcome::Presumed => healthy("NotRepeated", "a rollback does not run it again"),
            _ if self.repeat == Repeat::Now || self.repeat == Repeat::AsRepair && !expires => {
                return None;
            }
            Outcome::Failed(why) => {
                Finding::failed("JobFailed", format!("it failed, and is gone: {why}"))
            }
            Outcome::Started => Finding::failed(
                OUTCOME_UNKNOWN,
                "it went before the agent saw it finish, and the agent can read no Event that says how it ended; \
                 change its manifest to run it again",
            ),
        })
    }
}

/// How a revision follows the active one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transition {
    Forward,
    /// With the revision whose content returns.
    Rollback(u32),
    /// It follows a rollback that the cluster never carried out.
    PastMissedRollback,
}

/// The records of one Work's Jobs.
#[derive(Clone, Default)]
pub(crate) struct Runs {
    /// By the hash of the Job's manifest.
    pub(crate) by_hash: BTreeMap<String, Run>,
    /// Jobs of revisions before this one may have run without being listed.
    pub(crate) complete_since: u32,
}

fn job_hashes(plan: &ApplyPlan) -> HashSet<&str> {
    plan.targets
        .iter()
        .filter(|target| target.is_run() && target.hook.is_none())
        .map(|target| &*target.hash)
        .collect()
}

impl Runs {
    /// The wave of the first hook that has failed.
    pub(crate) fn failed_wave(&self, plan: &ApplyPlan) -> Option<Wave> {
        let has_failed = |hash: &str| {
            self.by_hash
                .get(hash)
                .is_some_and(|run| matches!(run.outcome, Outcome::Failed(_)))
        };
        let hooks = plan
            .targets
            .iter()
            .filter(|target| target.is_hook_run() && has_failed(&target.hash));
        hooks.map(|hook| hook.apply_order.wave).min()
    }

    /// A hook's run belongs to one delivery, so no later one has use for it.
    pub(crate) fn forget_hooks(&mut self, plan: &ApplyPlan) {
        for target in plan.targets.iter().filter(|target| target.hook.is_some()) {
            self.by_hash.remove(&*target.hash);
        }
    }

    /// Makes ready for `revision`. A manifest that comes back runs again, unless a rollback brings
    /// it back, or would have if the cluster had not missed it.
    pub(crate) fn begin(
        &mut self,
        old: Option<&ApplyPlan>,
        new: &ApplyPlan,
        revision: u32,
        transition: Transition,
    ) {
        let wanted = job_hashes(new);
        for &hash in wanted.difference(&old.map(job_hashes).unwrap_or_default()) {
            let run = match (self.by_hash.remove(hash), transition) {
                (Some(run), Transition::Rollback(_))
                | (
                    Some(
                        run @ Run {
                            outcome: Outcome::Succeeded,
                            ..
                        },
                    ),
                    Transition::PastMissedRollback,
                ) => Run {
                    repeat: Repeat::Never,
                    ..run
                },
                (
                    Some(
                        run @ Run {
                            outcome: Outcome::Failed(_),
                            ..
                        },
                    ),
                    _,
                ) => Run {
                    repeat: Repeat::Now,
                    ..run
                },
                (None, Transition::Rollback(revision)) if revision < self.complete_since => {
                    Run::PRESUMED
                }
                _ => continue,
            };
            self.by_hash.insert(hash.into(), run);
        }
        let earlier = self
            .by_hash
            .iter()
            .filter(|(hash, _)| !wanted.contains(hash.as_str()));
        let mut earlier: Vec<_> = earlier
            .map(|(hash, run)| (run.sequence, hash.clone()))
            .collect();
        earlier.sort();
        for (_, hash) in earlier.iter().rev().skip(MAX_EARLIER_RUNS) {
            self.by_hash.remove(hash);
            self.complete_since = self.complete_since.max(revision);
        }
    }
}

/// How a Job ended, if this Event of its controller's says so.
pub(crate) fn outcome_in(event: &Value) -> Option<Outcome> {
    match event["reason"].as_str()? {
        "Completed" => Some(Outcome::Succeeded),
        reason @ ("BackoffLimitExceeded"
        | "DeadlineExceeded"
        | "PodFailurePolicy"
        | "FailedIndexes"
        | "MaxFailedIndexesExceeded") => Some(Outcome::Failed(reason.into())),
        _ => None,
    }
}
