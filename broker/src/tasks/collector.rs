//! The metrics that count the fleet, worked out when they are scraped.

use std::fmt;

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use towline_common::model::{
    clock::Time,
    states::{AssignmentState, ClusterState, RolloutState, WorkState},
};

use crate::{
    fleet::{Fleet, views},
    state::Ledger,
};

pub(crate) struct Census(pub(crate) Ledger);

impl fmt::Debug for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Census")
    }
}

fn by_state<S: Copy + PartialEq + fmt::Display>(
    encoder: &mut DescriptorEncoder<'_>,
    what: &str,
    all: &[S],
    found: Vec<S>,
) -> fmt::Result {
    let (name, help) = (
        format!("towline_{}", what.to_lowercase()),
        format!("{what} by state."),
    );
    let mut family = encoder.encode_descriptor(&name, &help, None, MetricType::Gauge)?;
    for state in all {
        let number = found.iter().filter(|found| *found == state).count() as i64;
        family
            .encode_family(&[("state", state.to_string())])?
            .encode_gauge(&number)?;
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
    let links = fleet.clusters.values().map(|cluster| &cluster.link);
    links
        .filter(|link| link.connected)
        .filter_map(|link| link.certificate_expiry)
        .min()
}

impl Collector for Census {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (fleet, encoder) = (self.0.fleet(), &mut encoder);
        let clusters = fleet
            .clusters
            .iter()
            .filter(|(_, cluster)| cluster.share.is_none());
        let clusters = clusters.map(|(key, cluster)| fleet.cluster_verdict(key, cluster).state);
        by_state(encoder, "Clusters", ClusterState::ALL, clusters.collect())?;

        let works = fleet.works.iter().filter(|(_, work)| !work.is_hidden());
        let works: Vec<_> = works
            .filter_map(|(key, work)| views::work(&fleet, key, work).status)
            .collect();
        by_state(
            encoder,
            "Works",
            WorkState::ALL,
            works
                .iter()
                .filter_map(|work| work.state.parse().ok())
                .collect(),
        )?;
        let rollouts = works
            .iter()
            .filter_map(|work| work.rollout.as_ref()?.state.parse().ok());
        by_state(encoder, "Rollouts", RolloutState::ALL, rollouts.collect())?;

        let assignments = fleet
            .assignments
            .iter()
            .map(|(key, assignment)| fleet.assignment_state(key, assignment));
        by_state(
            encoder,
            "Assignments",
            AssignmentState::ALL,
            assignments.collect(),
        )?;

        // A broker with a store of its own takes no lease.
        gauge(
            encoder,
            "towline_brokers",
            "Brokers that serve this store.",
            fleet.brokers.len().max(1) as i64,
        )?;
        first_certificate_expiry(&fleet).map_or(Ok(()), |first| {
            let help = "When the first certificate of a connected agent expires.";
            gauge(
                encoder,
                "towline_first_certificate_expiry_timestamp_seconds",
                help,
                first.seconds(),
            )
        })
    }
}
