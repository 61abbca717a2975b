//! Surveys one object that a Work wants, and queues what it needs.

use std::{sync::Arc, time::Duration};

use towline_common::model::{manifest::ObjectId, states::ObjectState};
use towline_proto::v1::Drift;

use super::{
    Round, Runner,
    requests::{Request, Write},
    sights::View,
};
use crate::executor::{
    client::Setting,
    decide::{
        apply::{
            examine::has_copied_stamp,
            install::Trace,
            step::{self, Action, Hold, Presence, Situation, Step},
        },
        object::{
            finding::Finding,
            live::Live,
            ownership::{Claim, own_stamp},
        },
        pass::summary::Line,
        plan::{FIRST_WAVE, Plan, Target, jobs::OUTCOME_UNKNOWN},
    },
};

/// An autoscaler may come or go without the workload changing.
const AUTOSCALER_KNOWN_FOR: Duration = Duration::from_secs(15);

#[derive(PartialEq)]
pub(super) enum Standing {
    Applied,
    /// It has had its chance for now, so later stages go ahead.
    Tried,
    Untried,
}

/// What the objects before this one in the order mean for it.
#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub(super) hold: Option<Hold>,
    pub(super) waits_for_stage: bool,
}

impl Runner {
    pub(super) fn survey_object(
        &mut self,
        plan: &Arc<Plan>,
        index: usize,
        view: View,
        gate: Gate,
        round: &mut Round,
    ) -> (Line, Standing) {
        let target = &plan.targets[index];
        let (found, is_stale) = self.find(index, target, &view, round);
        let live = found.clone().flatten();
        let examination = live
            .as_ref()
            .map(|live| self.memories[index].examine(target, &view.resource, live));
        let mut claim = live
            .as_ref()
            .map(|live| self.claim(index, target, live, round));
        let is_mislabelled = match (&live, &mut claim) {
            (Some(live), Some(claim)) if target.id.is("", "Namespace") => {
                self.check_labels(index, target, live, claim, round)
            }
            _ => false,
        };
        if target.is_run() {
            self.follow_job(
                target,
                &view,
                live.as_deref()
                    .zip(examination.as_ref().map(|found| &found.health)),
            );
        }

        let (memory, active) = (&self.memories[index], self.progress.active.as_ref());
        let was_applied = memory.was_applied || active.is_some_and(|active| active.is_complete);
        let stamp = live.as_ref().and_then(|live| {
            let stamp = own_stamp(&target.id, live)?;
            // An undo by hand is drift, and no revision that has yet to be applied.
            let is_undone =
                was_applied && stamp.hash != target.hash && has_copied_stamp(&live.value());
            (!is_undone || claim != Some(Claim::Ours)).then_some(stamp)
        });
        let our_stamp = stamp.filter(|_| claim == Some(Claim::Ours));
        let is_current = our_stamp.is_some_and(|stamp| stamp.hash == target.hash);
        let former = memory.former(stamp).filter(|_| claim == Some(Claim::Ours));
        let found_drift = examination
            .iter()
            .filter(|_| is_current)
            .flat_map(|found| &found.drift);
        let is_tolerated = |drift: &Drift| memory.rare().tolerated.contains(drift);
        let has_drifted = memory.rare().is_unrecorded || !found_drift.clone().all(is_tolerated);
        // What somebody has added, and the server will not let go, is still worth knowing.
        let drift: Vec<_> = found_drift
            .filter(|it| !is_tolerated(it) || !it.manager.is_empty())
            .cloned()
            .collect();
        let presence = match (&found, &examination, claim.clone()) {
            (Some(Some(live)), Some(examination), Some(claim)) => Presence::Present {
                live,
                stamp,
                claim,
                examination,
            },
            (Some(_), ..) => Presence::Absent,
            (None, ..) => Presence::Unseen,
        };
        let mut must_read = false;
        if let Some(traces) = &mut round.traces {
            let trace = Trace::of(target, &presence);
            must_read = trace == Some(Trace::NotReadYet);
            traces.extend(if must_read && memory.rare().trouble.is_some() {
                Some(Trace::Unreadable)
            } else {
                trace
            });
        }
        let is_scaled = examination.as_ref().is_some_and(|found| found.is_scaled);
        let run = self.progress.runs.by_hash.get(&*target.hash);
        let written_at = stamp
            .map(|stamp| stamp.sequence)
            .or(run.map(|run| run.sequence));
        let step = step::next(&Situation {
            target,
            presence,
            work: &self.owner.work.name,
            sequence: active.map_or(0, |active| active.sequence),
            hold: gate.hold,
            was_applied,
            has_drifted,
            knows_autoscaler: is_scaled
                && memory
                    .rare()
                    .autoscaler
                    .is_some_and(|(_, at)| !round.is_due(at + AUTOSCALER_KNOWN_FOR)),
            run,
            wave: active.map_or(FIRST_WAVE, |active| active.wave),
            failed_wave: target
                .hook
                .and_then(|_| self.progress.runs.failed_wave(plan)),
            is_mislabelled,
            has_same_manifest: former
                .as_ref()
                .is_some_and(|former| *former == target.text()),
        });
        // Where a create would most likely be refused, or cannot be told from a repair, a read comes first.
        let looks_first = found.is_none() && (view.watch.is_err() || target.id.is("", "Namespace"));
        let step = match step {
            _ if must_read => Step::Act(Action::Look, false),
            Step::Act(Action::Create, again) if looks_first => Step::Act(Action::Look, again),
            step => step,
        };

        let rival = drift
            .iter()
            .map(|drift| drift.manager.clone())
            .find(|manager| !manager.is_empty())
            .unwrap_or_default();
        let sequence = active.map_or(0, |active| active.sequence);
        let revision = active.map_or(0, |active| active.revision);
        let is_autoscaled = memory.is_autoscaled();
        let is_rollback = self.orders.directive.rollback.is_some();
        let may_write =
            is_current && gate.hold.is_none() && !target.is_observed() && !target.creates_only();
        let has_leftovers = !self.progress.leftovers.is_empty();
        let settle = self.settle_time(target);
        let job_uid = run.map(|run| run.uid.clone()).unwrap_or_default();
        let request = |action, rival: Option<String>| {
            let is_repair = rival.is_some();
            let job_uid = job_uid.clone();
            Request::Write(Box::new(Write {
                setting: Setting {
                    plan: plan.clone(),
                    sequence,
                    revision,
                    is_repair,
                    is_rollback,
                    may_write,
                    is_autoscaled,
                    has_leftovers,
                    settle,
                    job_uid,
                    former: former.clone(),
                },
                index,
                action,
                view: view.clone(),
                live: live.clone(),
                rival,
            }))
        };
        let health = examination
            .as_ref()
            .filter(|_| is_current)
            .map(|found| found.health.clone());
        let (mut finding, standing) = match step {
            Step::Act(Action::Discard, _) if !self.has_saved_all(round) => (
                Finding::progressing(
                    "Saving",
                    "it is deleted once the agent has saved its outcome",
                ),
                Standing::Untried,
            ),
            Step::Act(action, is_repair) => {
                let request = request(action, (is_repair && action.writes()).then_some(rival));
                self.pursue(index, request, action, health, gate, round)
            }
            Step::Done(finding) => (
                self.rest(
                    index,
                    finding,
                    is_stale,
                    || request(Action::Look, None),
                    round,
                ),
                Standing::Applied,
            ),
            Step::Stuck(finding) => (
                self.rest(
                    index,
                    finding,
                    is_stale,
                    || request(Action::Look, None),
                    round,
                ),
                Standing::Tried,
            ),
        };
        let memory = &mut self.memories[index];
        memory.was_applied |= standing == Standing::Applied;
        if is_current {
            memory.forget_former();
        }
        memory.written_at = written_at.or(memory.written_at);
        match examination
            .as_deref()
            .filter(|_| target.must_settle() && standing == Standing::Applied)
        {
            Some(examination) => {
                let settling = self.settle(
                    index,
                    target,
                    examination,
                    request(Action::AskCrashes, None),
                    round,
                );
                finding = settling.unwrap_or(finding);
            }
            // A question or a repair does not interrupt a workload that is available.
            None if examination
                .as_ref()
                .is_some_and(|found| found.health == Finding::HEALTHY) => {}
            None => memory.stop_settling(),
        }
        if finding.reason == OUTCOME_UNKNOWN && target.is_run() {
            finding = self.seek_outcome(index, finding, request(Action::AskOutcome, None), round);
        }
        if standing == Standing::Applied
            && examination
                .as_ref()
                .is_some_and(|found| found.may_have_excuse)
        {
            finding = self
                .seek_excuse(index, request(Action::AskExcuse, None), round)
                .unwrap_or(finding);
        }
        if standing == Standing::Applied
            && examination
                .as_ref()
                .is_some_and(|found| found.pod_selector.is_some())
        {
            finding = self.explain_by_pods(index, finding, request(Action::AskPods, None), round);
        } else {
            self.memories[index].tidy(|rare| rare.pods = None);
        }
        if let Some((contest, _)) = self.memories[index]
            .contest()
            .filter(|(_, until)| finding.state != ObjectState::Failed && !round.is_due(*until))
        {
            finding = contest;
        }
        let is_shown = claim
            .is_some_and(|claim| target.is_observed() || matches!(claim, Claim::Ours | Claim::Use));
        let line = Line {
            is_namespaced: view.resource.namespaced,
            examination: examination.filter(|_| is_shown),
            warning: view
                .watch
                .as_ref()
                .err()
                .map(|why| format!("it is polled, as it cannot be watched: {why}")),
            drift,
            ..Line::new(target.id.clone(), true, finding)
        };
        (line, standing)
    }

    /// The object, or its absence, if either is known; and whether that rests on a read which is due again.
    fn find(
        &mut self,
        index: usize,
        target: &Target,
        view: &View,
        round: &mut Round,
    ) -> (Option<Option<Arc<Live>>>, bool) {
        let memory = &mut self.memories[index];
        let watched = view
            .watch
            .as_ref()
            .ok()
            .map(|watch| (watch.get(&target.id), watch.key.name.is_some()));
        if let Some((live, _)) = watched.filter(|(live, is_by_name)| live.is_some() || *is_by_name)
        {
            memory.tidy(|rare| rare.read = None);
            return (Some(live), false);
        }
        memory.rare().read.as_ref().map_or((None, false), |read| {
            (Some(read.value.clone()), round.is_due(read.again))
        })
    }

    fn claim(&mut self, index: usize, target: &Target, live: &Live, round: &mut Round) -> Claim {
        let memory = &mut self.memories[index];
        let was_ours = |uid: &str| memory.uid.as_deref() == Some(uid) || self.progress.has_uid(uid);
        let claim = self.owner.claim(
            &target.id,
            live,
            was_ours,
            target.settings.policy.existing,
            |stamp| {
                round.waits_on_registry = true;
                self.executor.registry.lock().stance(
                    stamp,
                    &ObjectId {
                        namespace: live.namespace.to_string(),
                        ..(*target.id).clone()
                    },
                )
            },
        );
        match claim {
            Claim::Ours if memory.uid.as_ref() != Some(&live.uid) => {
                memory.uid = Some(live.uid.clone());
                self.has_new_uids = true;
            }
            Claim::Use if !std::mem::replace(&mut memory.is_watched_by_name, true) => {
                self.wake.notify_one()
            }
            _ => {}
        }
        claim
    }

    /// Queues a request that the object needs, unless one is under way or it must wait. `health` is its last known.
    fn pursue(
        &mut self,
        index: usize,
        request: Request,
        action: Action,
        health: Option<Finding>,
        gate: Gate,
        round: &mut Round,
    ) -> (Finding, Standing) {
        let memory = &self.memories[index];
        let trouble = memory
            .rare()
            .trouble
            .as_ref()
            .map(|trouble| (trouble.value.clone(), trouble.again));
        let slowed = memory
            .rare()
            .repairs
            .as_ref()
            .filter(|_| action.writes())
            .map(|repairs| repairs.again);
        let is_due = trouble
            .iter()
            .map(|(_, again)| *again)
            .chain(slowed)
            .max()
            .is_none_or(|at| round.is_due(at));
        if is_due && !memory.is_busy && (!gate.waits_for_stage || action == Action::Look) {
            self.enqueue(request, trouble.is_some());
        }
        match (trouble, health) {
            (Some((finding, _)), _) => (finding, Standing::Tried),
            (None, Some(health))
                if action == Action::AskAutoscaler && self.memories[index].is_autoscaled() =>
            {
                (health, Standing::Applied)
            }
            _ => {
                round.is_transient = true;
                (
                    Finding::progressing("Applying", "it is being applied"),
                    if is_due {
                        Standing::Untried
                    } else {
                        Standing::Tried
                    },
                )
            }
        }
    }

    /// The object needs no write. If no watch shows it, it is read again from time to time.
    fn rest(
        &mut self,
        index: usize,
        finding: Finding,
        is_stale: bool,
        look: impl FnOnce() -> Request,
        round: &mut Round,
    ) -> Finding {
        let memory = &mut self.memories[index];
        memory.attempts = 0;
        memory.tidy(|rare| drop(rare.trouble.take_if(|_| !is_stale)));
        let trouble = memory
            .rare()
            .trouble
            .as_ref()
            .map(|trouble| (trouble.value.clone(), trouble.again));
        if is_stale
            && !memory.is_busy
            && trouble
                .as_ref()
                .is_none_or(|(_, again)| round.is_due(*again))
        {
            self.enqueue(look(), true);
        }
        trouble.map_or(finding, |(trouble, _)| trouble)
    }
}
