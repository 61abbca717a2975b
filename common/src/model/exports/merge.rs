//! Merges the exports of one Service. Brokers and agents all run this, so they agree on who wins.

use std::collections::{BTreeMap, HashSet};

use towline_proto::v1::{ServiceDefinition, ServicePort};

use crate::model::{clock::Time, names::Name, text::count};

pub struct Merged {
    pub definition: ServiceDefinition,
    /// Oldest export first.
    pub clusters: Vec<Name>,
    pub since: Time,
    pub conflict: Option<Conflict>,
}

#[derive(Debug, PartialEq)]
pub struct Conflict {
    /// The Multi-Cluster Services API's word for the first property in dispute.
    pub reason: &'static str,
    pub message: String,
}

type Differs = fn(&ServiceDefinition, &ServiceDefinition) -> bool;

const PROPERTIES: [(&str, &str, Differs); 5] = [
    ("TypeConflict", "type", |a, b| a.r#type != b.r#type),
    ("PortConflict", "ports", |a, b| {
        ports_by_name(a) != ports_by_name(b)
    }),
    ("SessionAffinityConflict", "session affinity", |a, b| {
        (a.affinity_seconds == 0) != (b.affinity_seconds == 0)
    }),
    (
        "SessionAffinityConfigConflict",
        "session affinity timeout",
        |a, b| {
            a.affinity_seconds != b.affinity_seconds
                && a.affinity_seconds.min(b.affinity_seconds) > 0
        },
    ),
    ("IPFamilyConflict", "IP families", |a, b| {
        a.ip_family != b.ip_family
    }),
];

/// Compared only among the exports that report them.
const TRAFFIC_PROPERTIES: [(&str, &str, Differs); 2] = [
    (
        "InternalTrafficPolicyConflict",
        "internal traffic policy",
        |a, b| a.internal_traffic_policy != b.internal_traffic_policy,
    ),
    (
        "TrafficDistributionConflict",
        "traffic distribution",
        |a, b| a.traffic_distribution != b.traffic_distribution,
    ),
];

/// The properties in which an export differs from the first.
fn disputed(
    properties: &[(&'static str, &'static str, Differs)],
    exports: &[(&Name, &ServiceDefinition)],
) -> Vec<Dispute> {
    let Some((_, oldest)) = exports.first() else {
        return Vec::new();
    };
    let disputed = properties
        .iter()
        .filter(|(.., differs)| exports.iter().any(|(_, other)| differs(oldest, other)));
    disputed
        .map(|&(reason, property, _)| Dispute { reason, property })
        .collect()
}

struct Dispute {
    reason: &'static str,
    property: &'static str,
}

fn ports_by_name(definition: &ServiceDefinition) -> BTreeMap<&str, &ServicePort> {
    definition
        .ports
        .iter()
        .map(|port| (&*port.name, port))
        .collect()
}

/// None if there is no export. Of two that are equally old, the cluster whose name sorts first wins.
pub fn merge<'a>(
    exports: impl IntoIterator<Item = (&'a Name, &'a ServiceDefinition)>,
) -> Option<Merged> {
    let time =
        |definition: &ServiceDefinition| definition.export_time.map(Time::from).unwrap_or_default();
    let mut exports: Vec<_> = exports.into_iter().collect();
    exports.sort_by_key(|(cluster, definition)| (time(definition), *cluster));
    let (winner, oldest) = *exports.first()?;

    // An older agent's silence is no opinion, so it neither wins nor conflicts.
    let mut reporting = exports.clone();
    reporting.retain(|(_, definition)| !definition.internal_traffic_policy.is_empty());
    let (traffic_winner, traffic) = reporting.first().copied().unwrap_or((winner, oldest));

    let mut disputes = disputed(&PROPERTIES, &exports);
    let traffic_disputes = disputed(&TRAFFIC_PROPERTIES, &reporting);
    let exception = if traffic_disputes.is_empty() || traffic_winner == winner {
        String::new()
    } else {
        format!(
            ", but its agent reports no traffic settings, so those are from cluster {traffic_winner}"
        )
    };
    disputes.extend(traffic_disputes);
    let conflict = disputes.first().map(|first| Conflict {
        reason: first.reason,
        message: format!(
            "the exports of {} differ in {}; the oldest, in cluster {winner}, takes precedence{exception}",
            count(exports.len(), "cluster"),
            disputes.iter().map(|dispute| dispute.property).collect::<Vec<_>>().join(" and "),
        ),
    });
    let ports = merge_ports(exports.iter().flat_map(|(_, definition)| &definition.ports));
    Some(Merged {
        definition: ServiceDefinition {
            ports,
            export_time: None,
            internal_traffic_policy: traffic.internal_traffic_policy.clone(),
            traffic_distribution: traffic.traffic_distribution.clone(),
            ..oldest.clone()
        },
        clusters: exports
            .iter()
            .map(|(cluster, _)| (*cluster).clone())
            .collect(),
        since: time(oldest),
        conflict,
    })
}

/// Takes each port that leaves a valid Service: names and numbers are unique, and a port without a name stands alone.
fn merge_ports<'a>(ports: impl Iterator<Item = &'a ServicePort>) -> Vec<ServicePort> {
    let (mut united, mut names, mut numbers) = (Vec::new(), HashSet::new(), HashSet::new());
    for port in ports {
        let (name, number) = (&*port.name, (&*port.protocol, port.port));
        let clashes = name.is_empty()
            || names.contains("")
            || names.contains(name)
            || numbers.contains(&number);
        if united.is_empty() || !clashes {
            names.insert(name);
            numbers.insert(number);
            united.push(port.clone());
        }
    }
    united
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A cluster, the time of its export, and its ports.
    type Export<'a> = (&'a str, i64, &'a [(&'a str, u32)]);

    fn merged(exports: &[Export<'_>]) -> (Vec<u32>, Option<&'static str>) {
        let port = |&(name, port): &(&str, u32)| ServicePort {
            name: name.into(),
            port,
            ..Default::default()
        };
        let export = |&(cluster, seconds, ports): &Export<'_>| {
            let (ports, export_time) = (
                ports.iter().map(port).collect(),
                Some(Time::from_seconds(seconds).into()),
            );
            (
                Name::label(cluster).unwrap(),
                ServiceDefinition {
                    ports,
                    export_time,
                    ..Default::default()
                },
            )
        };
        let exports: BTreeMap<_, _> = exports.iter().map(export).collect();
        let merged = merge(&exports).unwrap();
        (
            merged
                .definition
                .ports
                .iter()
                .map(|port| port.port)
                .collect(),
            merged.conflict.map(|it| it.reason),
        )
    }

    /// Each is a policy and a distribution, oldest first, in the clusters c0, c1 and so on.
    fn merged_traffic(settings: &[[&str; 2]]) -> Merged {
        let export = |(index, [policy, distribution]): (usize, &[&str; 2])| {
            let definition = ServiceDefinition {
                internal_traffic_policy: policy.to_string(),
                traffic_distribution: distribution.to_string(),
                ..Default::default()
            };
            (Name::label(&format!("c{index}")).unwrap(), definition)
        };
        let exports: BTreeMap<_, _> = settings.iter().enumerate().map(export).collect();
        merge(&exports).unwrap()
    }

    #[test]
    fn the_oldest_export_decides_the_traffic_settings() {
        let merged = merged_traffic(&[["Local", ""], ["Cluster", ""]]);
        assert_eq!(merged.definition.internal_traffic_policy, "Local");
        assert_eq!(
            merged.conflict.unwrap().reason,
            "InternalTrafficPolicyConflict"
        );

        let merged = merged_traffic(&[["Cluster", ""], ["Cluster", "PreferClose"]]);
        assert_eq!(merged.definition.traffic_distribution, "");
        assert_eq!(
            merged.conflict.unwrap().reason,
            "TrafficDistributionConflict"
        );
    }

    #[test]
    fn an_agent_that_reports_no_traffic_settings_neither_wins_nor_conflicts() {
        let merged = merged_traffic(&[["", ""], ["Local", "PreferClose"], ["", ""]]);
        assert_eq!(merged.definition.internal_traffic_policy, "Local");
        assert_eq!(merged.definition.traffic_distribution, "PreferClose");
        assert_eq!(merged.conflict, None);

        let conflict = merged_traffic(&[["", ""], ["Local", ""], ["Cluster", ""]])
            .conflict
            .unwrap();
        assert!(
            conflict.message.ends_with("those are from cluster c1"),
            "{}",
            conflict.message
        );
    }

    #[test]
    fn the_order_of_ports_is_no_conflict() {
        assert_eq!(
            merged(&[
                ("a", 1, &[("x", 1), ("y", 2)]),
                ("b", 2, &[("y", 2), ("x", 1)])
            ]),
            (vec![1, 2], None)
        );
    }

    #[test]
    fn ports_unite_and_the_oldest_keeps_a_name_or_a_number() {
        let exports: [Export<'_>; 2] = [
            ("a", 2, &[("x", 9), ("y", 1), ("z", 3)]),
            ("b", 1, &[("x", 1)]),
        ];
        assert_eq!(merged(&exports), (vec![1, 3], Some("PortConflict")));
    }

    #[test]
    fn a_port_without_a_name_stands_alone() {
        assert_eq!(
            merged(&[("a", 1, &[("", 1)]), ("b", 1, &[("x", 2)])]).0,
            [1]
        );
        assert_eq!(
            merged(&[("a", 2, &[("", 1)]), ("b", 1, &[("x", 2)])]).0,
            [2]
        );
    }
}
