//! Opens and closes an agent's session.

use std::collections::{BTreeSet, HashMap};

use towline_common::model::{clock::Time, states::Capability};

use crate::fleet::{
    assignment::health_rules::resend_health_rules,
    auth::identity::{Identity, authenticate},
    model::{
        error::{DecisionError, Result},
        fleet::Fleet,
        tx::Tx,
    },
    records::{Cluster, Key},
    recovery::compare::{HeldWork, compare_held},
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
    compare_held(tx, host, held);
    if is_upgraded {
        resend_health_rules(tx, host);
    }
    if was_silent {
        resolve_all_sent(tx, host, held);
    }
    Ok(tx.sequence)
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
