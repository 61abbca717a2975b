//! Decides the next request for one object that a Work wants, and what to report of it.

use std::{sync::Arc, time::Duration};

use towline_proto::v1::Drift;

use super::{Applied, Applier, Gate, Object};
use crate::executor::decide::{
    apply::{
        examine::{Examination, has_copied_stamp},
        install::InstallSign,
        manifest::{Scaling, desired_object},
        namespaces,
        step::{self, Action, Hold, Presence, Purpose, Situation, Step},
    },
    helm::ownership::{existing_policy, sharing_definitions},
    object::{
        finding::{APPLYING, CHECKING, Finding, SAVING},
        live::{Live, Stamp},
        ownership::{OwnerIntent, Ownership, own_stamp},
    },
    pass::{
        request::Attempt,
        snapshot::{Coverage, View},
        summary::ObjectReport,
    },
    plan::FIRST_WAVE,
};

/// An autoscaler may come or go without the workload changing.
const AUTOSCALER_TTL: Duration = Duration::from_secs(15);

/// What the watch, or else the last read, says of an object.
struct Found {
    live: Option<Arc<Live>>,
    /// If not, the object may exist although `live` is None.
    is_known: bool,
    /// It rests on a read that is due again.
    is_stale: bool,
}

/// A live object, set beside its target.
struct Comparison<'a> {
    live: &'a Live,
    examination: Arc<Examination>,
    ownership: Ownership,
    stamp: Option<&'a Stamp>,
    /// It is ours, and was written from this revision's manifest.
    is_current: bool,
}

impl Applier<'_> {
    pub(super) fn decide_object(
        &mut self,
        index: usize,
        view: &View,
        gate: Gate,
    ) -> (ObjectReport, Applied) {
        let plan = self.plan;
        let target = &plan.targets[index];
        let found = self.find(index, view);
        let comparison = found
            .live
            .as_deref()
            .map(|live| self.compare(index, view, live));
        let comparison = comparison.as_ref();
        let examination = comparison.map(|it| &*it.examination);
        if target.is_run() {
            self.follow_job(
                index,
                view,
                comparison.map(|it| (it.live, &it.examination.health)),
            );
        }

        let ours = comparison.filter(|it| it.ownership == Ownership::Ours);
        let object = Object {
            index,
            target,
            gate,
            live: found.live.as_ref(),
            is_current: comparison.is_some_and(|it| it.is_current),
            former: ours.and_then(|it| self.state.objects[index].former(it.stamp)),
        };
        let is_frozen = gate.hold == Some(Hold::Frozen);
        let drift = match ours {
            // An edit that has wiped the stamp, as `kubectl rollout undo` does, stays for now.
            Some(it) if is_frozen && it.stamp.is_none() => it.examination.drift.clone(),
            _ => self.drift_to_report(&object, examination),
        };
        let step = self.next_step(&object, view, &found, comparison);
        let (finding, applied) = match step {
            Step::Act(Action::DeleteHook, _) if !self.is_progress_saved() => {
                self.pass.wait_for_save();
                let message = "it is deleted once the agent has saved its outcome";
                (Finding::progressing(SAVING, message), Applied::Untried)
            }
            Step::Act(action, purpose) => {
                let is_repair = purpose == Purpose::Repair && action.writes();
                let changed_by = is_repair.then(|| first_manager(&drift));
                self.act(&object, action, changed_by, examination)
            }
            Step::Done(finding) => (self.rest(&object, &found, finding), Applied::Yes),
            Step::Stuck(finding) => (self.rest(&object, &found, finding), Applied::Tried),
        };
        self.remember(&object, comparison.and_then(|it| it.stamp), applied);
        let finding = self.refine_health(&object, examination, applied, finding);

        let shown = comparison.filter(|it| {
            target.is_observed() || matches!(it.ownership, Ownership::Ours | Ownership::Use)
        });
        let warning = match &view.coverage {
            Coverage::Polled(why) => Some(format!("it is polled, as it cannot be watched: {why}")),
            Coverage::Labelled | Coverage::ByName => None,
        };
        let report = ObjectReport {
            is_namespaced: view.resource.namespaced,
            examination: shown.map(|it| it.examination.clone()),
            warning,
            drift,
            ..ObjectReport::wanted(target.id.clone(), finding)
        };
        (report, applied)
    }

    fn find(&mut self, index: usize, view: &View) -> Found {
        let observation = &self.snapshot.objects[index];
        let tracked = &mut self.state.objects[index];
        let live = observation.latest(view, tracked).cloned();
        if observation.is_conclusive(view) {
            tracked.update_extra_state(|state| state.read = None);
            return Found {
                live,
                is_known: true,
                is_stale: false,
            };
        }
        let read = tracked.extra_state().read.as_ref();
        Found {
            live,
            is_known: read.is_some(),
            is_stale: read.is_some_and(|read| self.pass.is_due(read.retry_at)),
        }
    }

    fn was_applied(&self, index: usize) -> bool {
        let active = self.state.progress.active.as_ref();
        self.state.objects[index].was_applied || active.is_some_and(|active| active.is_complete)
    }

    fn compare<'l>(&mut self, index: usize, view: &View, live: &'l Live) -> Comparison<'l> {
        let plan = self.plan;
        let target = &plan.targets[index];
        let examination = self.state.objects[index].examine(target, &view.resource, live);
        let mut ownership = self.ownership(index, live);
        if let Some(conflict) = self.namespace_conflict(index, live) {
            ownership = Ownership::Refused(conflict);
        }
        let is_ours = ownership == Ownership::Ours;
        // An undo by hand is drift, and no revision that has yet to be applied.
        let is_undone = |stamp: &Stamp| {
            is_ours
                && self.was_applied(index)
                && stamp.hash != target.hash
                && has_copied_stamp(&live.value())
        };
        let stamp = own_stamp(&target.id, live).filter(|stamp| !is_undone(stamp));
        let is_current = is_ours && stamp.is_some_and(|stamp| stamp.hash == target.hash);
        Comparison {
            live,
            examination,
            ownership,
            stamp,
            is_current,
        }
    }

    fn ownership(&mut self, index: usize, live: &Live) -> Ownership {
        let target = &self.plan.targets[index];
        let tracked = &mut self.state.objects[index];
        let was_ours =
            |uid: &str| tracked.uid.as_deref() == Some(uid) || self.state.progress.has_uid(uid);
        let other_owner = |_: &Stamp| {
            self.pass.waits_on_registry = true;
            let intent = self.snapshot.other_owners.get(&index);
            intent.copied().unwrap_or(OwnerIntent::Unsettled)
        };
        let existing = existing_policy(target, live);
        let ownership =
            self.snapshot
                .owner
                .ownership(&target.id, live, was_ours, existing, other_owner);
        let ownership = sharing_definitions(self.plan, target, live, ownership);
        match ownership {
            Ownership::Ours if tracked.uid.as_ref() != Some(&live.uid) => {
                tracked.uid = Some(live.uid.clone());
                self.state.has_new_uids = true;
            }
            Ownership::Use if !tracked.is_watched_by_name => {
                tracked.is_watched_by_name = true;
                self.pass.requeue_now = true;
            }
            _ => {}
        }
        ownership
    }

    /// Keeps the Works that share a Namespace from overwriting each other's labels and annotations.
    fn namespace_conflict(&mut self, index: usize, live: &Live) -> Option<Finding> {
        let shared = self.snapshot.mislabelled.get(&index)?;
        if shared.others.is_empty() {
            return None;
        }
        let object = live.value();
        let manifest = desired_object(&self.plan.targets[index], &object, Scaling::ByManifest);
        let has_held = self.state.objects[index].was_applied;
        let work = &self.snapshot.owner.work;
        let message = namespaces::dispute(&manifest, &object, work, has_held, &shared.others)?;
        self.pass.waits_on_registry = true;
        if shared.may_change {
            Some(Finding::progressing("WaitingForOwner", message))
        } else {
            Some(Finding::failed("Conflict", message))
        }
    }

    fn drift_to_report(
        &self,
        object: &Object<'_>,
        examination: Option<&Examination>,
    ) -> Vec<Drift> {
        let tolerated = &self.state.objects[object.index].extra_state().tolerated;
        // What somebody has added, and the server will not let go, is still worth knowing.
        let is_reported = |drift: &&Drift| !tolerated.contains(drift) || !drift.manager.is_empty();
        drift_of(object, examination)
            .iter()
            .filter(is_reported)
            .cloned()
            .collect()
    }

    fn next_step(
        &mut self,
        object: &Object<'_>,
        view: &View,
        found: &Found,
        comparison: Option<&Comparison<'_>>,
    ) -> Step {
        let Object { index, target, .. } = *object;
        let presence = match comparison {
            Some(it) => Presence::Present {
                live: it.live,
                stamp: it.stamp,
                ownership: it.ownership.clone(),
                examination: &it.examination,
            },
            None if found.is_known => Presence::Absent,
            None => Presence::Unseen,
        };
        let must_read = self.note_install_sign(object, &presence);
        let examination = comparison.map(|it| &*it.examination);
        let extra_state = self.state.objects[index].extra_state();
        let is_tolerated = |drift| extra_state.tolerated.contains(drift);
        let has_drifted =
            extra_state.is_unrecorded || !drift_of(object, examination).iter().all(is_tolerated);
        let knows_autoscaler = examination.is_some_and(|it| it.is_scaled)
            && extra_state
                .autoscaler
                .is_some_and(|check| !self.pass.is_due(check.at + AUTOSCALER_TTL));
        let progress = &self.state.progress;
        let active = progress.active.as_ref();
        let step = step::next(&Situation {
            target,
            presence,
            work: &self.snapshot.owner.work.name,
            sequence: active.map_or(0, |active| active.sequence),
            hold: object.gate.hold,
            was_applied: self.was_applied(index),
            was_healthy: progress.was_healthy(),
            has_drifted,
            knows_autoscaler,
            run: progress.runs.by_hash.get(&*target.hash),
            wave: active.map_or(FIRST_WAVE, |active| active.wave),
            failed_wave: target
                .hook
                .and_then(|_| progress.runs.failed_wave(self.plan)),
            is_mislabelled: self.snapshot.mislabelled.contains_key(&index),
            has_same_manifest: object
                .former
                .as_ref()
                .is_some_and(|former| former == target.text()),
        });
        // Where a create would most likely be refused, or cannot be told from a repair, a read
        // comes first.
        let reads_first = !found.is_known && (!view.is_watched() || target.id.is("", "Namespace"));
        match step {
            _ if must_read => Step::Act(Action::Get, Purpose::Change),
            Step::Act(Action::Create, purpose) if reads_first => Step::Act(Action::Get, purpose),
            step => step,
        }
    }

    /// Returns whether the object must be read before the kind of the delivery can be told.
    fn note_install_sign(&mut self, object: &Object<'_>, presence: &Presence<'_>) -> bool {
        let Some(signs) = &mut self.signs else {
            return false;
        };
        let sign = InstallSign::of(object.target, presence);
        let must_read = sign == Some(InstallSign::NotReadYet);
        let has_failed = self.state.objects[object.index]
            .extra_state()
            .problem
            .is_some();
        if must_read && has_failed {
            signs.push(InstallSign::Unreadable);
        } else {
            signs.extend(sign);
        }
        must_read
    }

    /// Whether the member has all that is known of the Work, so that a hook which is deleted now
    /// never runs again.
    fn is_progress_saved(&self) -> bool {
        // The snapshot shares the progress, so any change in this pass has made a copy of it.
        let saved = self.snapshot.saved_progress.as_ref();
        saved.is_some_and(|saved| Arc::ptr_eq(saved, &self.state.progress))
    }

    /// Requests what the object needs, unless that must wait for a retry's delay or for an earlier
    /// tier.
    fn act(
        &mut self,
        object: &Object<'_>,
        action: Action,
        changed_by: Option<String>,
        examination: Option<&Examination>,
    ) -> (Finding, Applied) {
        let extra_state = self.state.objects[object.index].extra_state();
        let problem = extra_state.problem.as_ref().map(|it| it.value.clone());
        let retry_at = extra_state.problem.as_ref().map(|it| it.retry_at);
        let repairs = extra_state.repairs.as_ref().filter(|_| action.writes());
        let due_at = retry_at.max(repairs.map(|it| it.retry_at));
        let is_due = due_at.is_none_or(|at| self.pass.is_due(at));
        if is_due && (!object.gate.waits_for_tier || action == Action::Get) {
            self.request(
                object,
                action,
                changed_by,
                Attempt::retry_if(problem.is_some()),
            );
        }
        if let Some(problem) = problem {
            return (problem, Applied::Tried);
        }
        let is_recheck =
            action == Action::CheckAutoscaler && self.state.objects[object.index].is_autoscaled();
        if is_recheck
            && object.is_current
            && let Some(examination) = examination
        {
            return (examination.health.clone(), Applied::Yes);
        }
        self.pass.is_transient = true;
        let applied = if is_due {
            Applied::Untried
        } else {
            Applied::Tried
        };
        let finding = if !action.writes() && self.state.progress.was_healthy() {
            Finding::progressing(CHECKING, "it is being read")
        } else {
            Finding::progressing(APPLYING, "it is being applied")
        };
        (finding, applied)
    }

    /// The object needs no write. If no watch shows it, it is read again from time to time.
    fn rest(&mut self, object: &Object<'_>, found: &Found, finding: Finding) -> Finding {
        let tracked = &mut self.state.objects[object.index];
        tracked.attempts = 0;
        if !found.is_stale {
            tracked.update_extra_state(|state| state.problem = None);
            return finding;
        }
        let problem = tracked.extra_state().problem.as_ref();
        let finding = problem.map_or(finding, |it| it.value.clone());
        if !tracked.is_busy && problem.is_none_or(|it| self.pass.is_due(it.retry_at)) {
            self.request(object, Action::Get, None, Attempt::Retry);
        }
        finding
    }

    fn remember(&mut self, object: &Object<'_>, stamp: Option<&Stamp>, applied: Applied) {
        let run = self.state.progress.runs.by_hash.get(&*object.target.hash);
        let written_at = stamp
            .map(|stamp| stamp.sequence)
            .or(run.map(|run| run.sequence));
        let tracked = &mut self.state.objects[object.index];
        tracked.written_at = written_at.or(tracked.written_at);
        tracked.was_applied |= applied == Applied::Yes;
        if object.is_current {
            tracked.forget_former();
        }
    }
}

/// A difference from a manifest that the object has not been given yet is no drift.
fn drift_of<'a>(object: &Object<'_>, examination: Option<&'a Examination>) -> &'a [Drift] {
    match examination {
        Some(examination) if object.is_current => &examination.drift,
        _ => &[],
    }
}

/// Empty if the fields were removed, which leaves no manager on record.
fn first_manager(drift: &[Drift]) -> String {
    let changed = drift.iter().find(|drift| !drift.manager.is_empty());
    changed
        .map(|drift| drift.manager.clone())
        .unwrap_or_default()
}
