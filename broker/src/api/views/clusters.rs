//! Clusters as the API shows them.

use towline_common::{
    model::{clock::Time, states::ClusterState},
    runtime::net::HEARTBEAT_TIMEOUT,
};
use towline_proto::v1;

use super::{holds::hold_view, metadata::metadata_view};
use crate::{
    fleet::{
        hold::active::holds_on_cluster,
        model::fleet::Fleet,
        records::{AgentStatus, Cluster, ClusterSettings, Key, Taint, Window},
        status::cluster::cluster_condition,
    },
    hints::message_text,
};

/// `heard` is the last heartbeat of an open session, which the records do not hold. Of the facts it
/// has only the version and the claims.
pub(crate) fn cluster_view(
    fleet: &Fleet,
    key: &Key,
    cluster: &Cluster,
    heard: Option<Time>,
) -> v1::Cluster {
    let condition = cluster_condition(fleet, key, cluster);
    let agent = fleet.agent(key).unwrap_or(&cluster.agent);
    let last_seen = match condition.state {
        ClusterState::Unknown => agent.last_seen,
        _ => heard.or_else(|| last_heard_elsewhere(fleet, agent)),
    };
    let member = cluster.member_and_applicant().next();
    let secrets = fleet.secrets.get(key);
    let holds = holds_on_cluster(fleet, key, Time::now());
    let status = v1::ClusterStatus {
        holds: holds.iter().map(hold_view).collect(),
        last_seen_time: last_seen.map(Into::into),
        state: condition.state.to_string(),
        reason: condition.reason.into(),
        message: message_text(condition.message),
        member_uid: member.map_or_else(String::new, |member| member.member_uid.clone()),
        agent_version: agent.agent_version.clone(),
        certificate_expire_time: agent.certificate_expiry.map(Into::into),
        clock_skew_seconds: agent.clock_skew_seconds,
        facts: fleet.platform(key).map(|platform| v1::ClusterFacts {
            kubernetes_version: platform.kubernetes_version.clone(),
            claims: (*agent.claims).clone(),
            ..Default::default()
        }),
        shares: share_views(fleet, key, cluster),
        secret_names: secrets.map_or_else(Vec::new, |secrets| secrets.0.keys().cloned().collect()),
    };
    v1::Cluster {
        metadata: metadata_view(key, &cluster.meta),
        spec: settings_view(&cluster.settings),
        status: Some(status),
    }
}

/// Another broker does not store each heartbeat, but would have closed a session that had been
/// silent for longer.
fn last_heard_elsewhere(fleet: &Fleet, agent: &AgentStatus) -> Option<Time> {
    let lease = fleet.brokers.get(&agent.broker);
    let at_the_earliest = lease.map(|lease| lease.renewed - HEARTBEAT_TIMEOUT);
    at_the_earliest.max(agent.last_seen)
}

/// A guest sees only its own share.
fn share_views(fleet: &Fleet, key: &Key, cluster: &Cluster) -> Vec<v1::Share> {
    let guests = match cluster.share {
        Some(_) => vec![key.clone()],
        None => fleet.guests_of(key).collect(),
    };
    let view = |guest: &Key| {
        let share = fleet.clusters.get(guest)?.share.as_ref()?;
        Some(v1::Share {
            workspace: guest.workspace.to_string(),
            service_account: share.account.to_string(),
            accepted: share.accepted,
        })
    };
    guests.iter().filter_map(view).collect()
}

fn settings_view(settings: &ClusterSettings) -> Option<v1::ClusterSpec> {
    if *settings == ClusterSettings::default() {
        return None;
    }
    let view = |taint: &Taint| v1::Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: taint.effect.to_string(),
    };
    let window_view = |window: &Window| v1::Window {
        cron: window.cron.clone(),
        duration: window.duration.clone(),
        time_zone: window.time_zone.clone(),
    };
    Some(v1::ClusterSpec {
        windows: settings.windows.iter().map(window_view).collect(),
        taints: settings.taints.iter().map(view).collect(),
        vars: settings.vars.clone(),
        headroom: settings.headroom.clone(),
    })
}
