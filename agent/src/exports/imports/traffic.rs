//! What a merged Service's traffic settings become on each object of its import.

use towline_proto::v1::ServiceDefinition;

use crate::exports::served::KeptFields;

/// The one spelling of a preference for the client's zone that every server with the field accepts.
const PREFER_CLOSE: &str = "PreferClose";

/// Imported endpoints are on no node of the member, so a preference for the node falls back to the
/// zone.
pub(super) fn prefers_zone(merged: &ServiceDefinition) -> bool {
    matches!(
        &*merged.traffic_distribution,
        PREFER_CLOSE | "PreferSameZone" | "PreferSameNode"
    )
}

pub(super) fn for_import(merged: &ServiceDefinition, keeps: KeptFields) -> ServiceDefinition {
    // An import's families are those of its derived Service.
    let mut definition = ServiceDefinition {
        ip_family: String::new(),
        ..merged.clone()
    };
    if !keeps.import_traffic_policy {
        definition.internal_traffic_policy.clear();
    }
    if !keeps.import_traffic_distribution {
        definition.traffic_distribution.clear();
    }
    definition
}

pub(super) fn for_derived(merged: &ServiceDefinition, keeps: KeptFields) -> ServiceDefinition {
    let distribution = if prefers_zone(merged) && keeps.service_traffic_distribution {
        PREFER_CLOSE
    } else {
        ""
    };
    ServiceDefinition {
        // Under Local, kube-proxy would find no endpoint on its node, and drop everything.
        internal_traffic_policy: "Cluster".into(),
        traffic_distribution: distribution.into(),
        ..merged.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn local(distribution: &str) -> ServiceDefinition {
        ServiceDefinition {
            internal_traffic_policy: "Local".into(),
            traffic_distribution: distribution.into(),
            ..Default::default()
        }
    }

    #[test]
    fn nothing_is_wanted_that_the_member_would_prune() {
        assert_eq!(
            for_import(&local(PREFER_CLOSE), KeptFields::default()),
            ServiceDefinition::default()
        );
        assert_eq!(
            for_derived(&local(PREFER_CLOSE), KeptFields::default()).traffic_distribution,
            ""
        );
    }

    #[test]
    fn a_derived_service_gets_only_what_every_server_accepts_and_can_route() {
        let keeps = KeptFields {
            service_traffic_distribution: true,
            ..KeptFields::default()
        };
        for (exported, wanted) in [
            ("PreferSameNode", PREFER_CLOSE),
            ("PreferTomorrow", ""),
            ("", ""),
        ] {
            let derived = for_derived(&local(exported), keeps);
            assert_eq!(derived.traffic_distribution, wanted);
            assert_eq!(derived.internal_traffic_policy, "Cluster");
        }
    }
}
