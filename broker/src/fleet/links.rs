//! Records what agents say: sessions opening and closing, facts, and the status of Works.

// SHIM
pub(crate) use self::{Hello as Greeting, StatusUpdate as News, WorkUpdate as WorkNews};

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use towline_common::{
    model::{
        clock::Time,
        names::Labels,
        states::{AssignmentState, Capability, WORK_REMOVED},
    },
    runtime::refusal::Refusal,
};
use towline_proto::v1::{AssignmentStatus, ClusterFacts};

use super::{
    FleetError, Result, Tx,
    events::Event,
    joining::Identity,
    records::{
        AgentStatus, Assignment, AssignmentKey, Cluster, Desired, Encoded, Key, Report, Step,
    },
    rewinds::HeldWork,
};

pub(crate) struct Hello {
    pub(crate) member_uid: String,
    pub(crate) agent_version: String,
    pub(crate) capabilities: BTreeSet<Capability>,
    pub(crate) certificate_expiry: Time,
    /// The id of the broker that it has reached.
    pub(crate) broker: String,
}

/// Returns the session's fencing number. The cluster counts as connected only once the agent has caught up.
pub(crate) fn open(
    tx: &mut Tx,
    identity: &Identity,
    hello: Hello,
    held: &HashMap<Key, HeldWork>,
) -> Result<u64> {
    check_lease(tx, &hello.broker)?;
    let mut cluster = tx.member(identity, Some(&hello.member_uid))?.clone();
    cluster
        .member
        .iter_mut()
        .for_each(|member| member.generation = identity.generation);
    let gains = |capability| {
        hello.capabilities.contains(capability) && !cluster.link.capabilities.contains(capability)
    };
    let is_upgraded = gains(&Capability::SafeChange);
    cluster.link = AgentStatus {
        session: tx.sequence,
        last_seen: Some(tx.now),
        agent_version: hello.agent_version,
        capabilities: hello.capabilities,
        certificate_expiry: Some(hello.certificate_expiry),
        broker: hello.broker,
        ..cluster.link
    };
    let was_silent = !cluster.link.connected;
    tx.put_cluster(&identity.cluster, Some(cluster));
    tx.compare_held(&identity.cluster, held);
    if is_upgraded {
        super::health_rules::retell_after_upgrade(tx, &identity.cluster);
    }
    for record in tx
        .records_of(&identity.cluster)
        .iter()
        .filter(|_| was_silent)
    {
        for (key, assignment) in tx.copy_assignments_on(record) {
            let has = held
                .get(&key.work_key())
                .is_some_and(|held| held.digest == assignment.digest());
            tx.resolve_offer(&key, &assignment, has);
        }
    }
    Ok(tx.sequence)
}

/// The others have given up a broker whose lease has lapsed, and nobody would close the sessions that it kept.
fn check_lease(tx: &Tx, broker: &str) -> Result<()> {
    if broker.is_empty() || tx.brokers.contains_key(broker) {
        return Ok(());
    }
    Err(FleetError::Unavailable(
        "this broker's lease on the store has lapsed".into(),
    ))
}

/// Does nothing if a newer session has caught up since.
pub(crate) fn close(tx: &mut Tx, key: &Key, session: u64, last_heard: Time) {
    if let Some(cluster) = tx
        .clusters
        .get(key)
        .filter(|cluster| cluster.link.confirmed <= session && cluster.link.connected)
    {
        let last_seen = cluster.link.last_seen.max(Some(last_heard));
        let link = AgentStatus {
            connected: false,
            last_seen,
            silent_since: tx.sequence,
            ..cluster.link.clone()
        };
        tx.put_cluster(
            key,
            Some(Cluster {
                link,
                ..(**cluster).clone()
            }),
        );
    }
}

/// One message of an agent, already checked against the limits.
#[derive(Default)]
pub(crate) struct StatusUpdate {
    pub(crate) api_problem: Option<Option<String>>,
    /// Counts with `api_problem`.
    pub(crate) cannot_write: bool,
    /// With the claims among them.
    pub(crate) facts: Option<(Encoded<ClusterFacts>, Labels)>,
    pub(crate) clock_skew_seconds: Option<i32>,
    pub(crate) caught_up: bool,
    pub(crate) works: Vec<WorkUpdate>,
}

pub(crate) struct WorkUpdate {
    pub(crate) work: Key,
    pub(crate) sequence: u64,
    pub(crate) state: AssignmentState,
    pub(crate) status: Encoded<AssignmentStatus>,
    /// A tombstone has been carried out.
    pub(crate) removed: bool,
}

impl StatusUpdate {
    pub(crate) fn is_empty(&self) -> bool {
        self.api_problem.is_none()
            && self.facts.is_none()
            && self.clock_skew_seconds.is_none()
            && !self.caught_up
            && self.works.is_empty()
    }
}

pub(crate) fn superseded() -> FleetError {
    FleetError::Refused(
        Refusal::Superseded,
        "a newer session of this cluster has opened; is a second agent running with the same identity?".into(),
    )
}

/// Writes only what differs, so an agent that repeats itself does not touch the store.
pub(crate) fn report(
    tx: &mut Tx,
    identity: &Identity,
    session: u64,
    update: StatusUpdate,
) -> Result<()> {
    let host = &identity.cluster;
    let cluster = tx.member(identity, None)?;
    if cluster.link.session != session {
        return Err(superseded());
    }
    check_lease(tx, &cluster.link.broker)?;
    let old = cluster.link.clone();
    let (facts, claims) = update.facts.unzip();
    let claims = claims.filter(|claims| *claims != *old.claims).map(Arc::new);
    let has_new_claims = claims.is_some() || facts.is_some() && old.facts.is_none();
    let link = AgentStatus {
        confirmed: if update.caught_up {
            session
        } else {
            old.confirmed
        },
        connected: old.connected || update.caught_up,
        cannot_write: if update.api_problem.is_some() {
            update.cannot_write
        } else {
            old.cannot_write
        },
        api_problem: update.api_problem.unwrap_or(old.api_problem),
        facts: facts.or(old.facts),
        claims: claims.unwrap_or(old.claims),
        clock_skew_seconds: update.clock_skew_seconds.unwrap_or(old.clock_skew_seconds),
        ..old
    };
    if link != cluster.link {
        tx.put_cluster(
            host,
            Some(Cluster {
                link,
                ..cluster.clone()
            }),
        );
    }
    if has_new_claims {
        tx.records_of(host)
            .iter()
            .for_each(|record| drop(tx.place_cluster(record)));
    }
    for WorkUpdate {
        work,
        sequence,
        state,
        status,
        removed,
    } in update.works
    {
        // The cluster comes from the certificate, so an agent can reach no assignment but its own.
        let cluster = if work.workspace == host.workspace {
            host.clone()
        } else {
            host.as_guest_in(&work.workspace)
        };
        let key = AssignmentKey {
            cluster,
            work: work.name,
        };
        let Some(assignment) = tx
            .assignments
            .get(&key)
            .filter(|assignment| assignment.sequence == sequence)
            .cloned()
        else {
            continue;
        };
        match (removed, assignment.order) {
            (false, _) => record(
                tx,
                &key,
                &assignment,
                Report {
                    sequence,
                    state,
                    time: tx.now,
                    status,
                    is_carried: false,
                },
            ),
            (true, Desired::Remove { .. }) => {
                let mut message = status.decode().message;
                tx.scrub(&key.cluster, &mut message);
                tx.note(
                    Event::new(WORK_REMOVED, message)
                        .on_work(&key.work_key())
                        .on_cluster(&key.cluster),
                );
                tx.drop_assignment(&key);
                tx.finish_removing(&key.cluster);
            }
            (true, Desired::Run { .. } | Desired::Wait { .. }) => {}
        }
    }
    Ok(())
}

fn record(tx: &mut Tx, key: &AssignmentKey, assignment: &Assignment, mut report: Report) {
    if tx.vaults.contains_key(&key.cluster) {
        let mut status = report.status.decode();
        tx.scrub_status(&key.cluster, &mut status);
        report.status = Encoded::new(&status);
    }
    let last = assignment.answer();
    let is_trying = assignment
        .progress
        .is_some_and(|progress| progress.step != Step::Healthy)
        && assignment.is_current();
    if last.is_some_and(|last| last.status == report.status && !last.is_carried)
        && !is_trying
        && !assignment.resending
    {
        return;
    }
    if matches!(
        report.state,
        AssignmentState::Failed | AssignmentState::Diverged
    ) && last.is_none_or(|last| last.state != report.state)
    {
        let event = Event::new(
            format!("Assignment{}", report.state),
            report.status.decode().message,
        );
        tx.note(event.on_work(&key.work_key()).on_cluster(&key.cluster));
    }
    let mut next = assignment.clone();
    next.progress
        .iter_mut()
        .for_each(|progress| progress.lost_with = None);
    if assignment.is_current() && !assignment.retained {
        // An agent says Healthy only when nothing is left to prune.
        if report.state == AssignmentState::Healthy {
            next.settled = report.sequence;
        }
        if let Some(progress) = &mut next.progress
            && let Some(rollout) = tx
                .works
                .get(&key.work_key())
                .and_then(|work| work.rollout.as_ref())
        {
            progress.hear(report.state, rollout, tx.sequence);
            if assignment.waits_for_dependency() && !report.waits_for_dependency() {
                progress.restart_deadline(tx.sequence);
            }
        }
    }
    next.resending &= report.state == AssignmentState::Pending && !report.waits_for_dependency();
    if assignment.waits_for_dependency() && !report.waits_for_dependency() {
        tx.restart_deadlines_of_dependents(key);
    }
    let state = report.state;
    next.report = Some(report);
    if next.arriving
        && tx
            .works
            .get(&key.work_key())
            .is_some_and(|work| work.has_arrived(&next))
    {
        next.arriving = false;
    }
    tx.put_assignment(key, Some(next));
    tx.note_refusal(key, state);
}
