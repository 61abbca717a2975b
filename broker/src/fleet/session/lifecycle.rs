//! Opens and closes an agent's session.

use std::collections::{BTreeSet, HashMap};

use towline_common::model::{clock::Time, names::Name, states::Capability};

use crate::fleet::{
    assignment::{health_rules::resend_health_rules, withheld_directive::withhold_if_missed},
    auth::identity::{Identity, authenticate},
    freeze::recover_freeze,
    model::{
        error::{DecisionError, Result},
        fleet::Fleet,
        held_work::HeldWork,
        tx::Tx,
    },
    records::{Cluster, Freeze, Key},
    recovery::{compare::compare_held, gaps::is_lost_sequence},
    rollout::progress::resolve_sent,
};

/// What an agent says of itself when it connects.
pub(crate) struct Hello {
    pub(crate) member_uid: String,
    pub(crate) agent_version: String,
    pub(crate) capabilities: BTreeSet<Capability>,
    pub(crate) certificate_expiry: Time,
    /// The id of the broker that it has reached.
    pub(crate) broker: String,
    /// Those that it obeys, each with the workspace that set it.
    pub(crate) freezes: Vec<(Name, Freeze)>,
}

/// Returns the session's fencing number. The cluster counts as connected only once the agent has
/// caught up.
pub(crate) fn open_session(
    tx: &mut Tx,
    identity: &Identity,
    hello: Hello,
    held: &HashMap<Key, HeldWork>,
) -> Result<u64> {
    let host = &identity.cluster;
    check_lease(tx, &hello.broker)?;
    let mut cluster = authenticate(tx, identity, Some(&hello.member_uid))?.clone();
    if let Some(member) = &mut cluster.member {
        member.generation = identity.generation;
    }
    let agent = &mut cluster.agent;
    let is_upgraded = hello.capabilities.contains(&Capability::SafeChange)
        && !agent.capabilities.contains(&Capability::SafeChange);
    let was_silent = !agent.connected;
    agent.session = tx.sequence;
    agent.last_seen = Some(tx.now);
    agent.agent_version = hello.agent_version;
    agent.capabilities = hello.capabilities;
    agent.certificate_expiry = Some(hello.certificate_expiry);
    agent.broker = hello.broker;
    tx.put_cluster(host, Some(cluster));
    recover_lost_freezes(tx, host, hello.freezes);
    compare_held(tx, host, held);
    if is_upgraded {
        resend_health_rules(tx, host);
    }
    if was_silent {
        resolve_all_sent(tx, host, held);
    }
    withhold_missed_changes(tx, host, held);
    Ok(tx.sequence)
}

/// Otherwise a restore would have agents revert the hand edits that a freeze protects.
fn recover_lost_freezes(tx: &mut Tx, host: &Key, freezes: Vec<(Name, Freeze)>) {
    for (workspace, freeze) in freezes {
        if is_lost_sequence(tx, freeze.sequence) {
            recover_freeze(tx, &host.as_known_in(&workspace), freeze);
        }
    }
}

/// A change that the agent was away for must not reach it under a hold.
fn withhold_missed_changes(tx: &mut Tx, host: &Key, held: &HashMap<Key, HeldWork>) {
    let fleet = Fleet::clone(tx);
    for record in fleet.records_of(host) {
        let mut assignments: Vec<_> = fleet.assignments_on(&record).collect();
        // Tombstones may wait for the others.
        assignments.sort_by_key(|(_, assignment)| assignment.has_tombstone());
        for (at, _) in assignments {
            withhold_if_missed(tx, at, held.get(&at.work_key()));
        }
    }
}

fn resolve_all_sent(tx: &mut Tx, host: &Key, held: &HashMap<Key, HeldWork>) {
    for record in tx.records_of(host) {
        for (at, assignment) in tx.copy_assignments_on(&record) {
            let held = held.get(&at.work_key());
            let was_received = held.is_some_and(|held| held.digest == assignment.digest());
            resolve_sent(tx, &at, &assignment, was_received);
        }
    }
}

/// The others have given up a broker whose lease has lapsed, and nobody would close the sessions
/// that it kept.
pub(crate) fn check_lease(fleet: &Fleet, broker: &str) -> Result<()> {
    if broker.is_empty() || fleet.brokers.contains_key(broker) {
        return Ok(());
    }
    Err(DecisionError::LeaseLapsed)
}

/// Does nothing if a newer session has caught up since.
pub(crate) fn close_session(tx: &mut Tx, key: &Key, session: u64, last_heard: Time) {
    let Some(cluster) = tx.clusters.get(key) else {
        return;
    };
    if cluster.agent.confirmed > session || !cluster.agent.connected {
        return;
    }
    let mut cluster = Cluster::clone(cluster);
    let agent = &mut cluster.agent;
    agent.connected = false;
    agent.last_seen = agent.last_seen.max(Some(last_heard));
    agent.silent_since = tx.sequence;
    tx.put_cluster(key, Some(cluster));
}
