//! Surveys one object that a Work wants, and queues what it needs.

use std::{sync::Arc, time::Duration};

use towline_common::model::{manifest::ObjectId, states::ObjectState};
use towline_proto::v1::Drift;

use super::{
    Pass, Reconciler,
    requests::{Request, Write},
    sights::View,
};
use crate::executor::{
    client::WriteContext,
    decide::{
        apply::{
            examine::has_copied_stamp,
            install::InstallSign,
            step::{self, Action, Hold, Presence, Situation, Step},
        },
        object::{
            finding::Finding,
            live::Live,
            ownership::{Ownership, own_stamp},
        },
        pass::summary::ObjectReport,
        plan::{ApplyPlan, FIRST_WAVE, Target, jobs::OUTCOME_UNKNOWN},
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

impl Reconciler {
    pub(super) fn survey_object(
        &mut self,
        plan: &Arc<ApplyPlan>,
        index: usize,
        view: View,
        gate: Gate,
        pass: &mut Pass,
    ) -> (ObjectReport, Standing) {
        let target = &plan.targets[index];
        let (found, is_stale) = self.find(index, target, &view, pass);
        let live = found.clone().flatten();
        let examination = live
            .as_ref()
            .map(|live| self.memories[index].examine(target, &view.resource, live));
        let mut ownership = live
            .as_ref()
            .map(|live| self.ownership(index, target, live, pass));
        let is_mislabelled = match (&live, &mut ownership) {
            (Some(live), Some(ownership)) if target.id.is("", "Namespace") => {
                self.check_labels(index, target, live, ownership, pass)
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
            (!is_undone || ownership != Some(Ownership::Ours)).then_some(stamp)
        });
        let our_stamp = stamp.filter(|_| ownership == Some(Ownership::Ours));
        let is_current = our_stamp.is_some_and(|stamp| stamp.hash == target.hash);
        let former = memory
            .former(stamp)
            .filter(|_| ownership == Some(Ownership::Ours));
        let found_drift = examination
            .iter()
            .filter(|_| is_current)
            .flat_map(|found| &found.drift);
        let is_tolerated = |drift: &Drift| memory.retry_state().tolerated.contains(drift);
        let has_drifted =
            memory.retry_state().is_unrecorded || !found_drift.clone().all(is_tolerated);
        // What somebody has added, and the server will not let go, is still worth knowing.
        let drift: Vec<_> = found_drift
            .filter(|it| !is_tolerated(it) || !it.manager.is_empty())
            .cloned()
            .collect();
        let presence = match (&found, &examination, ownership.clone()) {
            (Some(Some(live)), Some(examination), Some(ownership)) => Presence::Present {
                live,
                stamp,
                ownership,
                examination,
            },
            (Some(_), ..) => Presence::Absent,
            (None, ..) => Presence::Unseen,
        };
        let mut must_read = false;
        if let Some(signs) = &mut pass.signs {
            let install_sign = InstallSign::of(target, &presence);
            must_read = install_sign == Some(InstallSign::NotReadYet);
            signs.extend(if must_read && memory.retry_state().problem.is_some() {
                Some(InstallSign::Unreadable)
            } else {
                install_sign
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
                    .retry_state()
                    .autoscaler
                    .is_some_and(|(_, at)| !pass.is_due(at + AUTOSCALER_KNOWN_FOR)),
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
            _ if must_read => Step::Act(Action::Get, false),
            Step::Act(Action::Create, retry_at) if looks_first => Step::Act(Action::Get, retry_at),
            step => step,
        };

        let other_manager = drift
            .iter()
            .map(|drift| drift.manager.clone())
            .find(|manager| !manager.is_empty())
            .unwrap_or_default();
        let sequence = active.map_or(0, |active| active.sequence);
        let revision = active.map_or(0, |active| active.revision);
        let is_autoscaled = memory.is_autoscaled();
        let is_rollback = self.desired.directive.rollback.is_some();
        let may_write =
            is_current && gate.hold.is_none() && !target.is_observed() && !target.creates_only();
        let has_prune_candidates = !self.progress.prune_candidates.is_empty();
        let settle = self.settle_time(target);
        let job_uid = run.map(|run| run.uid.clone()).unwrap_or_default();
        let request = |action, other_manager: Option<String>| {
            let is_repair = other_manager.is_some();
            let job_uid = job_uid.clone();
            Request::Write(Box::new(Write {
                context: WriteContext {
                    plan: plan.clone(),
                    sequence,
                    revision,
                    is_repair,
                    is_rollback,
                    may_write,
                    is_autoscaled,
                    has_prune_candidates,
                    settle,
                    job_uid,
                    former: former.clone(),
                },
                index,
                action,
                view: view.clone(),
                live: live.clone(),
                other_manager,
            }))
        };
        let health = examination
            .as_ref()
            .filter(|_| is_current)
            .map(|found| found.health.clone());
        let (mut finding, standing) = match step {
            Step::Act(Action::DeleteHook, _) if !self.has_saved_all(pass) => (
                Finding::progressing(
                    "Saving",
                    "it is deleted once the agent has saved its outcome",
                ),
                Standing::Untried,
            ),
            Step::Act(action, is_repair) => {
                let request = request(
                    action,
                    (is_repair && action.writes()).then_some(other_manager),
                );
                self.pursue(index, request, action, health, gate, pass)
            }
            Step::Done(finding) => (
                self.rest(
                    index,
                    finding,
                    is_stale,
                    || request(Action::Get, None),
                    pass,
                ),
                Standing::Applied,
            ),
            Step::Stuck(finding) => (
                self.rest(
                    index,
                    finding,
                    is_stale,
                    || request(Action::Get, None),
                    pass,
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
                    request(Action::CheckCrashes, None),
                    pass,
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
            finding =
                self.seek_outcome(index, finding, request(Action::CheckJobOutcome, None), pass);
        }
        if standing == Standing::Applied
            && examination
                .as_ref()
                .is_some_and(|found| found.may_wait_by_design)
        {
            finding = self
                .seek_excuse(index, request(Action::CheckExpectedWait, None), pass)
                .unwrap_or(finding);
        }
        if standing == Standing::Applied
            && examination
                .as_ref()
                .is_some_and(|found| found.pod_selector.is_some())
        {
            finding = self.explain_by_pods(index, finding, request(Action::CheckPods, None), pass);
        } else {
            self.memories[index].update_retry_state(|retry_state| retry_state.pods = None);
        }
        if let Some((contest, _)) = self.memories[index]
            .contest()
            .filter(|(_, until)| finding.state != ObjectState::Failed && !pass.is_due(*until))
        {
            finding = contest;
        }
        let is_shown = ownership.is_some_and(|ownership| {
            target.is_observed() || matches!(ownership, Ownership::Ours | Ownership::Use)
        });
        let line = ObjectReport {
            is_namespaced: view.resource.namespaced,
            examination: examination.filter(|_| is_shown),
            warning: view
                .watch
                .as_ref()
                .err()
                .map(|why| format!("it is polled, as it cannot be watched: {why}")),
            drift,
            ..ObjectReport::new(target.id.clone(), true, finding)
        };
        (line, standing)
    }

    /// The object, or its absence, if either is known; and whether that rests on a read which is due again.
    fn find(
        &mut self,
        index: usize,
        target: &Target,
        view: &View,
        pass: &mut Pass,
    ) -> (Option<Option<Arc<Live>>>, bool) {
        let memory = &mut self.memories[index];
        let watched = view
            .watch
            .as_ref()
            .ok()
            .map(|watch| (watch.get(&target.id), watch.key.name.is_some()));
        if let Some((live, _)) = watched.filter(|(live, is_by_name)| live.is_some() || *is_by_name)
        {
            memory.update_retry_state(|retry_state| retry_state.read = None);
            return (Some(live), false);
        }
        memory
            .retry_state()
            .read
            .as_ref()
            .map_or((None, false), |read| {
                (Some(read.value.clone()), pass.is_due(read.retry_at))
            })
    }

    fn ownership(
        &mut self,
        index: usize,
        target: &Target,
        live: &Live,
        pass: &mut Pass,
    ) -> Ownership {
        let memory = &mut self.memories[index];
        let was_ours = |uid: &str| memory.uid.as_deref() == Some(uid) || self.progress.has_uid(uid);
        let ownership = self.owner.ownership(
            &target.id,
            live,
            was_ours,
            target.settings.policy.existing,
            |stamp| {
                pass.waits_on_registry = true;
                self.executor.registry.lock().owner_intent(
                    stamp,
                    &ObjectId {
                        namespace: live.namespace.to_string(),
                        ..(*target.id).clone()
                    },
                )
            },
        );
        match ownership {
            Ownership::Ours if memory.uid.as_ref() != Some(&live.uid) => {
                memory.uid = Some(live.uid.clone());
                self.has_new_uids = true;
            }
            Ownership::Use if !std::mem::replace(&mut memory.is_watched_by_name, true) => {
                self.wake.notify_one()
            }
            _ => {}
        }
        ownership
    }

    /// Queues a request that the object needs, unless one is under way or it must wait. `health` is its last known.
    fn pursue(
        &mut self,
        index: usize,
        request: Request,
        action: Action,
        health: Option<Finding>,
        gate: Gate,
        pass: &mut Pass,
    ) -> (Finding, Standing) {
        let memory = &self.memories[index];
        let problem = memory
            .retry_state()
            .problem
            .as_ref()
            .map(|problem| (problem.value.clone(), problem.retry_at));
        let slowed = memory
            .retry_state()
            .repairs
            .as_ref()
            .filter(|_| action.writes())
            .map(|repairs| repairs.retry_at);
        let is_due = problem
            .iter()
            .map(|(_, retry_at)| *retry_at)
            .chain(slowed)
            .max()
            .is_none_or(|at| pass.is_due(at));
        if is_due && !memory.is_busy && (!gate.waits_for_stage || action == Action::Get) {
            self.enqueue(request, problem.is_some());
        }
        match (problem, health) {
            (Some((finding, _)), _) => (finding, Standing::Tried),
            (None, Some(health))
                if action == Action::CheckAutoscaler && self.memories[index].is_autoscaled() =>
            {
                (health, Standing::Applied)
            }
            _ => {
                pass.is_transient = true;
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
        pass: &mut Pass,
    ) -> Finding {
        let memory = &mut self.memories[index];
        memory.attempts = 0;
        memory.update_retry_state(|retry_state| drop(retry_state.problem.take_if(|_| !is_stale)));
        let problem = memory
            .retry_state()
            .problem
            .as_ref()
            .map(|problem| (problem.value.clone(), problem.retry_at));
        if is_stale
            && !memory.is_busy
            && problem
                .as_ref()
                .is_none_or(|(_, retry_at)| pass.is_due(*retry_at))
        {
            self.enqueue(look(), true);
        }
        problem.map_or(finding, |(problem, _)| problem)
    }
}
