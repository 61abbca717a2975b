//! The metrics that count the fleet, worked out when they are scraped.

use std::fmt;

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use towline_common::model::{
    clock::Time,
    states::{AssignmentState, ClusterState, RolloutState, SourceState, WorkState},
};

use crate::{
    fleet::{
        Fleet,
        records::NotifierState,
        rollout::snapshot::RolloutSnapshot,
        status::{cluster::cluster_condition, rollout::rollout_condition, work::work_condition},
    },
    state::State,
};

pub(crate) struct FleetCollector(pub(crate) State);

impl fmt::Debug for FleetCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FleetCollector")
    }
}

fn by_state<S: Copy + PartialEq + fmt::Display>(
    encoder: &mut DescriptorEncoder<'_>,
    what: &str,
    all: &[S],
    found: Vec<S>,
) -> fmt::Result {
    let count = |state| found.iter().filter(|found| **found == state).count() as i64;
    counted_by_state(encoder, what, all, count)
}

fn counted_by_state<S: Copy + fmt::Display>(
    encoder: &mut DescriptorEncoder<'_>,
    what: &str,
    all: &[S],
    count: impl Fn(S) -> i64,
) -> fmt::Result {
    let name = format!("towline_{}", what.to_lowercase());
    let help = format!("{what} by state.");
    let mut family = encoder.encode_descriptor(&name, &help, None, MetricType::Gauge)?;
    for state in all {
        family
            .encode_family(&[("state", state.to_string())])?
            .encode_gauge(&count(*state))?;
    }
    Ok(())
}

fn gauge(encoder: &mut DescriptorEncoder<'_>, name: &str, help: &str, value: i64) -> fmt::Result {
    encoder
        .encode_descriptor(name, help, None, MetricType::Gauge)?
        .encode_gauge(&value)
}

/// Only connected agents count: one that is away cannot renew, and may still do so when it returns.
fn first_certificate_expiry(fleet: &Fleet) -> Option<Time> {
    let agents = fleet.clusters.values().map(|cluster| &cluster.agent);
    agents
        .filter(|agent| agent.connected)
        .filter_map(|agent| agent.certificate_expiry)
        .min()
}

impl Collector for FleetCollector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let fleet = self.0.fleet();
        let encoder = &mut encoder;
        encode_clusters(encoder, &fleet)?;
        encode_works(encoder, &fleet)?;
        encode_assignments(encoder, &fleet)?;
        encode_holds(encoder, &fleet, Time::now())?;
        encode_notifiers(encoder, &fleet)?;
        let sources = fleet.sources.values().map(|source| source.state());
        by_state(encoder, "Sources", SourceState::ALL, sources.collect())?;

        // A broker with a store of its own takes no lease.
        let brokers = fleet.brokers.len().max(1) as i64;
        gauge(
            encoder,
            "towline_brokers",
            "Brokers that serve this store.",
            brokers,
        )?;
        if let Some(first) = first_certificate_expiry(&fleet) {
            let name = "towline_first_certificate_expiry_timestamp_seconds";
            let help = "When the first certificate of a connected agent expires.";
            gauge(encoder, name, help, first.seconds())?;
        }
        Ok(())
    }
}

/// A shared cluster counts once, for its owner.
fn encode_clusters(encoder: &mut DescriptorEncoder<'_>, fleet: &Fleet) -> fmt::Result {
    let owned = fleet
        .clusters
        .iter()
        .filter(|(_, cluster)| cluster.share.is_none());
    let states = owned.map(|(key, cluster)| cluster_condition(fleet, key, cluster).state);
    by_state(encoder, "Clusters", ClusterState::ALL, states.collect())
}

fn encode_works(encoder: &mut DescriptorEncoder<'_>, fleet: &Fleet) -> fmt::Result {
    let mut works = Vec::new();
    let mut rollouts = Vec::new();
    for (key, work) in fleet.works.iter().filter(|(_, work)| !work.is_hidden()) {
        works.push(work_condition(fleet, key, work).state);
        if let Some(snapshot) = RolloutSnapshot::of(fleet, key, work) {
            rollouts.push(rollout_condition(&snapshot).state);
        }
    }
    by_state(encoder, "Works", WorkState::ALL, works)?;
    by_state(encoder, "Rollouts", RolloutState::ALL, rollouts)
}

fn encode_assignments(encoder: &mut DescriptorEncoder<'_>, fleet: &Fleet) -> fmt::Result {
    let by_work: Vec<_> = fleet
        .works
        .keys()
        .map(|it| fleet.state_counts(it))
        .collect();
    let count = |state| by_work.iter().map(|it| i64::from(it.of(state))).sum();
    counted_by_state(encoder, "Assignments", AssignmentState::ALL, count)
}

fn encode_holds(encoder: &mut DescriptorEncoder<'_>, fleet: &Fleet, now: Time) -> fmt::Result {
    let counts = fleet.works.keys().map(|key| fleet.state_counts(key));
    let held = counts.map(|counts| i64::from(counts.held)).sum();
    let help = "Assignments from which a window, a freeze or a pin keeps a change.";
    gauge(encoder, "towline_assignments_held", help, held)?;

    let freezes = fleet.freezes.len() as i64;
    gauge(encoder, "towline_freezes", "Freezes in force.", freezes)?;

    // One that ends by itself has not been forgotten.
    let open = fleet.freezes.values().filter(|it| it.ends.is_none());
    let oldest = open.map(|freeze| now.since(freeze.created)).max();
    let seconds = oldest.unwrap_or_default().as_secs() as i64;
    let help = "The age of the oldest freeze that lasts until it is thawed.";
    gauge(encoder, "towline_open_freeze_age_seconds", help, seconds)
}

fn encode_notifiers(encoder: &mut DescriptorEncoder<'_>, fleet: &Fleet) -> fmt::Result {
    let statuses = || fleet.notifiers.values().map(|notifier| &notifier.status);
    let states = statuses().map(|status| status.state()).collect();
    by_state(encoder, "Notifiers", NotifierState::ALL, states)?;
    let backlog = statuses().map(|status| status.backlog as i64).sum();
    let help = "Events that wait to be sent to notifiers.";
    gauge(encoder, "towline_notification_backlog", help, backlog)
}
