//! Records an agent's reports on its cluster and its Works.

use std::sync::Arc;

use towline_common::model::{
    bundle::{PackedBundle, compress},
    states::{AssignmentState, WORK_REMOVED},
};

use super::{
    lifecycle::check_lease,
    report_events::{record_change_of_state, record_repair},
    update::{StatusUpdate, WorkUpdate},
};
use crate::fleet::{
    assignment::{
        divergence::follow_reported_divergence,
        issue::update_arriving,
        removal::drop_assignment,
        soak::{breach_in, update_soak},
        stalled::{follow_facts, resume_stalled_renders},
        withheld_directive::follow_held_report,
    },
    auth::identity::{Identity, authenticate},
    cluster::remove::finish_removing_cluster,
    model::{
        error::{DecisionError, Result},
        event::Event,
        tx::Tx,
    },
    placement::edits::place_cluster,
    records::{AgentStatus, Assignment, AssignmentKey, Cluster, Encoded, Key, Report, Step},
    rollout::progress::restart_deadlines_of_dependents,
};

/// Records what an agent says, and places its cluster again if a fact that placement reads has
/// changed. Writes only what differs, so an agent that repeats itself does not touch the store.
pub(crate) fn record_update(
    tx: &mut Tx,
    identity: &Identity,
    session: u64,
    mut update: StatusUpdate,
) -> Result<()> {
    let host = &identity.cluster;
    let cluster = authenticate(tx, identity, None)?;
    let old = &cluster.agent;
    if old.session != session {
        return Err(DecisionError::SessionSuperseded);
    }
    check_lease(tx, &old.broker)?;
    let works = std::mem::take(&mut update.works);
    let facts = update.facts.take();
    let mut agent = updated_agent(old, update);
    let platform = facts.map(|facts| facts.put_in(&mut agent));
    let has_new_platform = agent.platform != old.platform;
    let has_first_facts = has_new_platform && old.platform.is_none();
    let placement_facts_changed = has_first_facts || agent.claims != old.claims;
    let can_answer = |agent: &AgentStatus| agent.connected && agent.api_problem.is_none();
    let has_returned = can_answer(&agent) && (!can_answer(old) || agent.confirmed != old.confirmed);
    if agent != *old {
        let next = Cluster {
            agent,
            ..cluster.clone()
        };
        tx.put_cluster(host, Some(next));
    }
    if let Some((digest, platform)) = platform {
        tx.add_platform(digest, platform);
    }
    let records = tx.records_of(host);
    for record in &records {
        if placement_facts_changed {
            place_cluster(tx, record);
        } else if has_new_platform {
            follow_facts(tx, record);
        }
    }
    for work in works {
        record_work_update(tx, host, work);
    }
    for record in &records {
        resume_stalled_renders(tx, record, has_returned);
    }
    Ok(())
}

fn updated_agent(old: &AgentStatus, update: StatusUpdate) -> AgentStatus {
    let mut agent = old.clone();
    if update.caught_up {
        agent.confirmed = agent.session;
        agent.connected = true;
    }
    if let Some(problem) = update.api_problem {
        agent.api_problem = problem;
        agent.cannot_write = update.cannot_write;
    }
    if let Some(seconds) = update.clock_skew_seconds {
        agent.clock_skew_seconds = seconds;
    }
    agent
}

fn record_work_update(tx: &mut Tx, host: &Key, update: WorkUpdate) {
    // The cluster comes from the certificate, so an agent can reach no assignment but its own.
    let key = AssignmentKey {
        cluster: host.as_known_in(&update.work.workspace),
        work: update.work.name,
    };
    let Some(assignment) = tx.assignments.get(&key).cloned() else {
        return;
    };
    let is_answer = assignment.sequence == update.sequence;
    let status = update.status;
    if !update.removed && (is_answer || stands_in(&assignment, update.sequence)) {
        let report = Report {
            sequence: update.sequence,
            state: update.state,
            time: tx.now,
            status: status.summary,
            objects: status.objects.as_ref().map(|list| list.digest),
            is_carried: false,
        };
        let new_list = status.objects.filter(|list| !tx.uses_bundle(&list.digest));
        if status.has_repair {
            record_repair(tx, &key, &assignment, &report);
        }
        if is_answer {
            record_report(tx, &key, &assignment, report);
        } else {
            record_earlier_health(tx, &key, &assignment, report);
        }
        if let Some(list) = new_list.filter(|list| tx.uses_bundle(&list.digest)) {
            tx.add_bundle(PackedBundle {
                digest: list.digest,
                bytes: compress(&list.encoded),
            });
        }
    } else if is_answer && assignment.has_tombstone() {
        let message = status.summary.decode().message;
        tx.record_state(Event::new(WORK_REMOVED, message).on_assignment(&key));
        drop_assignment(tx, &key);
        finish_removing_cluster(tx, &key.cluster);
    }
}

fn record_report(tx: &mut Tx, key: &AssignmentKey, assignment: &Assignment, mut report: Report) {
    if changes_nothing(assignment, &report) {
        return;
    }
    let had_been_healthy = assignment.has_been_healthy();
    let is_held = report.is_held();
    // Of a change that it holds back, an agent says Progressing only if what runs meanwhile broke.
    if (had_been_healthy || is_held) && report.state == AssignmentState::Progressing {
        report.state = AssignmentState::Degraded;
    }
    // A hold cures no failure, and must not hide the one that it was set for.
    if let Some(answer) = assignment.answer()
        && is_held
        && answer.state == AssignmentState::Failed
    {
        report = answer.clone();
    }
    let state = report.state;
    record_change_of_state(tx, key, assignment, &report);
    let stops_waiting = assignment.waits_for_dependency() && !report.waits_for_dependency();
    let mut next = assignment.clone();
    next.was_healthy = match state {
        AssignmentState::Healthy => true,
        AssignmentState::Diverged => false,
        _ => had_been_healthy,
    };
    if let Some(breach) = breach_in(assignment, &report) {
        tx.record_state(Event::new("AssignmentFailed", &breach.message).on_assignment(key));
        next.breach = Some(Encoded::new(&breach));
    }
    if let Some(progress) = &mut next.progress {
        progress.lost_with = None;
    }
    if assignment.is_current() && !assignment.retained {
        // An agent says Healthy only when nothing is left to prune.
        if state == AssignmentState::Healthy {
            next.pruned_through = report.sequence;
        }
        if let Some(progress) = &mut next.progress
            && let Some(work) = tx.works.get(&key.work_key())
            && let Some(rollout) = &work.rollout
        {
            progress.on_report(state, rollout, tx.sequence);
            if stops_waiting {
                progress.restart_deadline(tx.sequence);
            }
        }
    }
    if state == AssignmentState::Healthy
        && let Some(chart) = next.chart.as_mut().filter(|it| !it.has_been_healthy)
    {
        Arc::make_mut(chart).has_been_healthy = true;
    }
    if state != AssignmentState::Pending || report.waits_for_dependency() {
        next.resending = false;
        next.delta_base = None;
    }
    if stops_waiting {
        restart_deadlines_of_dependents(tx, key);
    }
    next.report = Some(report);
    follow_held_report(tx, key, &mut next, is_held);
    update_arriving(tx, key, &mut next);
    if let Some(work) = tx.works.get(&key.work_key()) {
        update_soak(work, &mut next);
    }
    if next.soak != assignment.soak {
        next.reissue_at(tx.sequence);
    }
    tx.put_assignment(key, Some(next));
    follow_reported_divergence(tx, key, state);
}

/// Whether the agent goes on with the earlier directive `sequence`, as a hold keeps the present one
/// from it.
fn stands_in(assignment: &Assignment, sequence: u64) -> bool {
    assignment.is_unsent() && sequence < assignment.sequence
}

/// Such a report answers nothing, and only shows whether what the cluster runs meanwhile is well.
fn record_earlier_health(
    tx: &mut Tx,
    key: &AssignmentKey,
    assignment: &Assignment,
    mut report: Report,
) {
    use AssignmentState::{Degraded, Failed, Healthy, Progressing};
    let last = assignment.report.as_ref();
    if last.is_some_and(|last| last.says_the_same_as(&report)) {
        return;
    }
    let was_well = last.is_some_and(|last| matches!(last.state, Healthy | Degraded));
    if was_well && matches!(report.state, Progressing | Failed) {
        report.state = Degraded;
    }
    record_change_of_state(tx, key, assignment, &report);
    let next = Assignment {
        report: Some(report),
        ..assignment.clone()
    };
    tx.put_assignment(key, Some(next));
}

/// A report that repeats the last one still counts where the broker waits for an answer.
fn changes_nothing(assignment: &Assignment, report: &Report) -> bool {
    let last = assignment.answer();
    let is_repeated = last.is_some_and(|last| last.says_the_same_as(report) && !last.is_carried);
    let is_in_rollout = assignment.is_current()
        && assignment
            .progress
            .is_some_and(|it| it.step != Step::WasHealthy);
    is_repeated && !is_in_rollout && !assignment.resending
}
