//! Merges the exports of one Service. Brokers and agents all run this, so they agree on who wins.

use std::collections::{BTreeMap, HashSet};

use towline_proto::v1::{ServiceDefinition, ServicePort};

use crate::model::{clock::Time, names::Name, text::count};

/// One Service as the whole cluster set sees it.
pub struct Merged {
    pub definition: ServiceDefinition,
    /// Oldest export first.
    pub clusters: Vec<Name>,
    /// Of the oldest export.
    pub since: Time,
    pub conflict: Option<Conflict>,
}

/// How the exports of a Service disagree.
#[derive(Debug, PartialEq)]
pub struct Conflict {
    /// The Multi-Cluster Services API's word for the first property in dispute.
    pub reason: &'static str,
    pub message: String,
}

/// One cluster's export of the Service.
#[derive(Clone, Copy)]
struct Export<'a> {
    cluster: &'a Name,
    definition: &'a ServiceDefinition,
}

impl Export<'_> {
    fn time(self) -> Time {
        self.definition
            .export_time
            .map(Time::from)
            .unwrap_or_default()
    }
}

/// Something that the exports of a Service should agree on.
struct Property {
    /// See [`Conflict::reason`].
    reason: &'static str,
    /// For messages.
    name: &'static str,
    differs: fn(&ServiceDefinition, &ServiceDefinition) -> bool,
}

const PROPERTIES: &[Property] = &[
    Property {
        reason: "TypeConflict",
        name: "type",
        differs: |a, b| a.r#type != b.r#type,
    },
    Property {
        reason: "PortConflict",
        name: "ports",
        differs: |a, b| ports_by_name(a) != ports_by_name(b),
    },
    Property {
        reason: "SessionAffinityConflict",
        name: "session affinity",
        differs: |a, b| (a.affinity_seconds == 0) != (b.affinity_seconds == 0),
    },
    Property {
        reason: "SessionAffinityConfigConflict",
        name: "session affinity timeout",
        differs: |a, b| {
            a.affinity_seconds != b.affinity_seconds
                && a.affinity_seconds.min(b.affinity_seconds) > 0
        },
    },
    Property {
        reason: "IPFamilyConflict",
        name: "IP families",
        differs: |a, b| a.ip_family != b.ip_family,
    },
];

/// Compared only among the exports that report them.
const TRAFFIC_PROPERTIES: &[Property] = &[
    Property {
        reason: "InternalTrafficPolicyConflict",
        name: "internal traffic policy",
        differs: |a, b| a.internal_traffic_policy != b.internal_traffic_policy,
    },
    Property {
        reason: "TrafficDistributionConflict",
        name: "traffic distribution",
        differs: |a, b| a.traffic_distribution != b.traffic_distribution,
    },
];

/// The properties in which an export differs from the first.
fn disputed(properties: &'static [Property], exports: &[Export<'_>]) -> Vec<&'static Property> {
    let Some(oldest) = exports.first() else {
        return Vec::new();
    };
    let is_disputed = |property: &&Property| {
        exports
            .iter()
            .any(|other| (property.differs)(oldest.definition, other.definition))
    };
    properties.iter().filter(is_disputed).collect()
}

fn ports_by_name(definition: &ServiceDefinition) -> BTreeMap<&str, &ServicePort> {
    definition
        .ports
        .iter()
        .map(|port| (&*port.name, port))
        .collect()
}

/// None if there is no export. Of two that are equally old, the cluster whose name sorts first
/// wins.
pub fn merge<'a>(
    exports: impl IntoIterator<Item = (&'a Name, &'a ServiceDefinition)>,
) -> Option<Merged> {
    let mut exports: Vec<_> = exports
        .into_iter()
        .map(|(cluster, definition)| Export {
            cluster,
            definition,
        })
        .collect();
    exports.sort_by_key(|export| (export.time(), export.cluster));
    let oldest = *exports.first()?;

    // An older agent reports no traffic settings, so it neither wins nor conflicts in those.
    let mut with_traffic = exports.clone();
    with_traffic.retain(|export| !export.definition.internal_traffic_policy.is_empty());
    let traffic = with_traffic.first().unwrap_or(&oldest).definition;

    Some(Merged {
        definition: ServiceDefinition {
            ports: merge_ports(exports.iter().flat_map(|export| &export.definition.ports)),
            export_time: None,
            internal_traffic_policy: traffic.internal_traffic_policy.clone(),
            traffic_distribution: traffic.traffic_distribution.clone(),
            ..oldest.definition.clone()
        },
        clusters: exports
            .iter()
            .map(|export| export.cluster.clone())
            .collect(),
        since: oldest.time(),
        conflict: find_conflict(&exports, &with_traffic),
    })
}

/// `with_traffic` are those of the `exports` that report traffic settings. Both are oldest first.
fn find_conflict(exports: &[Export<'_>], with_traffic: &[Export<'_>]) -> Option<Conflict> {
    let winner = exports.first()?.cluster;
    let traffic_disputes = disputed(TRAFFIC_PROPERTIES, with_traffic);
    let mut disputes = disputed(PROPERTIES, exports);
    disputes.extend(&traffic_disputes);
    let reason = disputes.first()?.reason;

    let names: Vec<_> = disputes.iter().map(|property| property.name).collect();
    let mut message = format!(
        "the exports of {} differ in {}; the oldest, in cluster {winner}, takes precedence",
        count(exports.len(), "cluster"),
        names.join(" and "),
    );
    if !traffic_disputes.is_empty()
        && let Some(traffic_winner) = with_traffic.first()
        && traffic_winner.cluster != winner
    {
        message += &format!(
            ", but its agent reports no traffic settings, so those are from cluster {}",
            traffic_winner.cluster
        );
    }
    Some(Conflict { reason, message })
}

/// Takes each port that leaves a valid Service: names and numbers are unique, and a port without a
/// name stands alone.
fn merge_ports<'a>(ports: impl Iterator<Item = &'a ServicePort>) -> Vec<ServicePort> {
    let mut merged = Vec::new();
    let mut names = HashSet::new();
    let mut numbers = HashSet::new();
    for port in ports {
        let name = port.name.as_str();
        let number = (port.protocol.as_str(), port.port);
        let clashes = name.is_empty()
            || names.contains("")
            || names.contains(name)
            || numbers.contains(&number);
        if merged.is_empty() || !clashes {
            names.insert(name);
            numbers.insert(number);
            merged.push(port.clone());
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A cluster, the time of its export, and its ports.
    type Sample<'a> = (&'a str, i64, &'a [(&'a str, u32)]);

    fn merged(exports: &[Sample<'_>]) -> (Vec<u32>, Option<&'static str>) {
        let port = |&(name, port): &(&str, u32)| ServicePort {
            name: name.into(),
            port,
            ..Default::default()
        };
        let export = |&(cluster, seconds, ports): &Sample<'_>| {
            let ports = ports.iter().map(port).collect();
            let export_time = Some(Time::from_seconds(seconds).into());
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
        let exports: [Sample<'_>; 2] = [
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
