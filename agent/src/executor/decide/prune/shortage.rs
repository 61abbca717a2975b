//! Whether an object that is leaving holds what a wanted one lacks, so that each would wait for the
//! other.
//!
//! Both must show it: the cluster has said what is lacking, and the departing object has it.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_common::model::{
    manifest::{ObjectId, items},
    quantity::Quantity,
};

use crate::executor::decide::object::finding::{ALLOCATED, Cause, Finding};

/// The names of the pods follow.
const USED_BY_PODS: &str = "is already used by pod(s) ";

/// What a wanted object lacks, by what the cluster says of it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Shortage {
    /// A Service's node port or cluster IP.
    Allocation,
    LoadBalancerAddress,
    HostPort,
    /// A claim that only one pod may use.
    Volume,
    /// A volume that is attached to another node.
    Attachment,
    /// A node without the pods that it must keep away from.
    Node,
    Quota,
    /// Leave to be as it is, from a LimitRange or from a quota that demands requests.
    Limit,
    /// Something that admission lets only one object have, such as an Ingress host.
    Unique,
}

fn pod_template(object: &Value) -> &Value {
    object.pointer("/spec/template").unwrap_or(object)
}

impl Shortage {
    pub(crate) fn of(finding: &Finding) -> Option<Self> {
        let message = finding.message.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        let is_refused = finding.is(Cause::AdmissionDenied) || finding.is(Cause::Forbidden);
        let shortage = if says(&[ALLOCATED]) {
            Self::Allocation
        } else if finding.reason == "NoAddress" {
            Self::LoadBalancerAddress
        } else if says(&["didn't have free ports"]) {
            Self::HostPort
        } else if says(&["readwriteoncepod"]) {
            Self::Volume
        } else if says(&[USED_BY_PODS]) {
            Self::Attachment
        } else if says(&["pod anti-affinity rules"]) {
            Self::Node
        } else if says(&["exceeded quota"]) {
            Self::Quota
        } else if says(&["failed quota", " usage per ", " to request ratio per "]) {
            Self::Limit
        } else if is_refused && says(&["already", "conflict", "duplicate", "unique", "in use"]) {
            Self::Unique
        } else {
            return None;
        };
        Some(shortage)
    }

    /// Whether an object with this identity can be what `wanted` lacks.
    pub(crate) fn may_be_held_by(self, wanted: &ObjectId, other: &ObjectId) -> bool {
        let is_same_kind = other.is(&wanted.group, &wanted.kind);
        let is_beside = other.namespace == wanted.namespace;
        match self {
            Self::Allocation | Self::LoadBalancerAddress | Self::Unique => is_same_kind,
            Self::Quota => is_beside && (is_same_kind || other.is("", "ResourceQuota")),
            Self::Limit => {
                is_beside && (other.is("", "LimitRange") || other.is("", "ResourceQuota"))
            }
            Self::HostPort => other.group == "apps" || other.is("", "Pod"),
            Self::Volume | Self::Attachment | Self::Node => {
                is_beside && (other.group == "apps" || other.is("", "Pod"))
            }
        }
    }

    /// `finding` is what is wrong with the manifest `wanted`, and `other` is a live object.
    pub(crate) fn is_held_by(self, finding: &Finding, wanted: &Value, other: &Value) -> bool {
        let share = |of: fn(&Value) -> Vec<&Value>| {
            let theirs = of(other);
            let is_chosen = |value: &&Value| {
                !value.is_null() && **value != 0 && **value != "" && **value != "None"
            };
            of(wanted)
                .into_iter()
                .filter(is_chosen)
                .any(|value| theirs.contains(&value))
        };
        match self {
            Self::Allocation => share(allocations),
            Self::LoadBalancerAddress => share(|service| vec![&service["spec"]["loadBalancerIP"]]),
            Self::HostPort => share(host_ports),
            Self::Volume => share(claim_names),
            Self::Attachment => share(claim_names) && has_pod_in(&finding.message, other),
            Self::Node => repels(wanted, other),
            Self::Quota | Self::Limit if other["spec"]["hard"].is_object() => {
                quota_in(&finding.message).is_some_and(|name| other["metadata"]["name"] == name)
            }
            Self::Quota => frees_enough(&finding.message, other),
            Self::Limit => is_range_in(&finding.message, other),
            Self::Unique => is_named_in(&finding.message, other),
        }
    }
}

fn allocations(service: &Value) -> Vec<&Value> {
    let spec = &service["spec"];
    let ports = items(&spec["ports"]).map(|port| &port["nodePort"]);
    ports
        .chain(items(&spec["clusterIPs"]))
        .chain([&spec["clusterIP"], &spec["healthCheckNodePort"]])
        .collect()
}

/// A Service's manifest without the ports and addresses that `holder` has.
pub(crate) fn without_allocations_of(manifest: &Value, holder: &Value) -> Value {
    let held: Vec<_> = allocations(holder)
        .into_iter()
        .filter(|value| **value != "None")
        .collect();
    let is_held = |value: &Value| {
        held.contains(&value) || items(value).any(|address| held.contains(&address))
    };
    let free = |map: &mut Value, keys: &[&str]| {
        if let Some(map) = map.as_object_mut() {
            map.retain(|key, value| !keys.contains(&key.as_str()) || !is_held(value));
        }
    };
    let mut manifest = manifest.clone();
    free(
        &mut manifest["spec"],
        &["clusterIP", "clusterIPs", "healthCheckNodePort"],
    );
    let ports = manifest
        .pointer_mut("/spec/ports")
        .and_then(Value::as_array_mut);
    for port in ports.into_iter().flatten() {
        free(port, &["nodePort"]);
    }
    manifest
}

fn host_ports(workload: &Value) -> Vec<&Value> {
    let spec = &pod_template(workload)["spec"];
    let field = if spec["hostNetwork"] == true {
        "containerPort"
    } else {
        "hostPort"
    };
    let containers = items(&spec["containers"]).chain(items(&spec["initContainers"]));
    containers
        .flat_map(|container| items(&container["ports"]))
        .map(|port| &port[field])
        .collect()
}

/// The claims that a workload's pods mount by name.
pub(crate) fn claim_names(workload: &Value) -> Vec<&Value> {
    let job = workload.pointer("/spec/jobTemplate").unwrap_or(workload);
    let volumes = items(&pod_template(job)["spec"]["volumes"]);
    volumes
        .filter_map(|volume| volume.pointer("/persistentVolumeClaim/claimName"))
        .collect()
}

fn repels(wanted: &Value, other: &Value) -> bool {
    let labels = &pod_template(other)["metadata"]["labels"];
    let affinity = &pod_template(wanted)["spec"]["affinity"]["podAntiAffinity"];
    items(&affinity["requiredDuringSchedulingIgnoredDuringExecution"]).any(|term| {
        let selector = &term["labelSelector"];
        let mut pairs = selector["matchLabels"].as_object().into_iter().flatten();
        let is_met = |it: &Value| {
            let label = &labels[it["key"].as_str().unwrap_or_default()];
            it["operator"] == "In" && items(&it["values"]).any(|value| value == label)
        };
        selector.is_object()
            && pairs.all(|(key, value)| labels[key] == *value)
            && items(&selector["matchExpressions"]).all(is_met)
    })
}

/// By its name, or by a host that it serves.
fn is_named_in(message: &str, other: &Value) -> bool {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let name = text(&other["metadata"]["name"]);
    let mut names = vec![
        format!("{}/{name}", text(&other["metadata"]["namespace"])),
        name,
    ];
    names.extend(items(&other["spec"]["rules"]).map(|rule| text(&rule["host"])));
    let words = message.split(|letter: char| !letter.is_alphanumeric() && !"-./*".contains(letter));
    words
        .map(|word| word.trim_end_matches('.'))
        .any(|word| !word.is_empty() && names.iter().any(|name| name == word))
}

/// By its name, which is the workload's and up to two suffixes.
fn has_pod_in(message: &str, workload: &Value) -> bool {
    let name = workload["metadata"]["name"].as_str().unwrap_or_default();
    let pods = message
        .split_once(USED_BY_PODS)
        .map_or("", |(_, pods)| pods);
    let mut suffixes = pods
        .split([',', ' '])
        .filter_map(|pod| pod.strip_prefix(name));
    suffixes.any(|suffix| {
        suffix.is_empty() || suffix.starts_with('-') && suffix.matches('-').count() <= 2
    })
}

fn quota_in(refusal: &str) -> Option<&str> {
    refusal.split_once(" quota: ")?.1.split([',', ':']).next()
}

/// Whether a refusal may be one that the removal of `holder` has yet to cure. Pods take time to
/// end, and controllers to try again, which is no reason to remove a second object.
pub(crate) fn awaits_quota(finding: &Finding, holder: &ObjectId) -> bool {
    Shortage::of(finding) == Some(Shortage::Quota)
        && match holder.kind.as_str() {
            "LimitRange" => false,
            "ResourceQuota" => quota_in(&finding.message) == Some(&holder.name),
            _ => true,
        }
}

/// A refusal names no LimitRange, only the bound that was broken.
fn is_range_in(refusal: &str, range: &Value) -> bool {
    items(&range["spec"]["limits"]).any(|limit| {
        let kind = limit["type"].as_str().unwrap_or_default();
        let is_broken = |field: &str, lead: &str, measure: &str| {
            limit[field]
                .as_object()
                .into_iter()
                .flatten()
                .any(|(resource, bound)| {
                    let phrase = format!(
                        "{lead}{resource} {measure} per {kind} is {}",
                        bound.as_str().unwrap_or_default()
                    );
                    [",", "."]
                        .iter()
                        .any(|end| refusal.contains(&format!("{phrase}{end} ")))
                })
        };
        is_broken("max", "maximum ", "usage")
            || is_broken("min", "minimum ", "usage")
            || is_broken("maxLimitRequestRatio", "", "max limit to request ratio")
    })
}

/// Whether the request that a quota's refusal describes would fit once `other` has gone.
fn frees_enough(message: &str, other: &Value) -> bool {
    let amounts = |lead: &str| {
        let list = message
            .split_once(lead)
            .and_then(|(_, rest)| rest.split([' ', ';']).next())
            .unwrap_or_default();
        let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
        pairs
            .filter_map(|(resource, amount)| Some((resource, Quantity::parse(amount)?.milli)))
            .collect::<BTreeMap<_, _>>()
    };
    let used = amounts("used: ");
    let limited = amounts("limited: ");
    amounts("requested: ")
        .into_iter()
        .all(|(resource, requested)| {
            let freed = share_of(other, resource, requested);
            let room = used.get(resource).zip(limited.get(resource));
            room.is_some_and(|(used, limit)| {
                used.saturating_add(requested) <= limit.saturating_add(freed)
            })
        })
}

/// How much of a quota's resource an object uses. Where it does not say, that is as much as its
/// successor has `requested`.
fn share_of(object: &Value, resource: &str, requested: i128) -> i128 {
    let containers = &object["spec"]["template"]["spec"]["containers"];
    let is_of_claims =
        resource.ends_with("persistentvolumeclaims") || resource.ends_with("requests.storage");
    // A workload leaves its claims behind.
    if !containers.is_null() && is_of_claims {
        return 0;
    }
    if containers.is_null() || resource.starts_with("count/") && resource != "count/pods" {
        return requested;
    }
    let (bound, name) = resource.split_once('.').unwrap_or(("requests", resource));
    let stated =
        items(containers).filter_map(|container| container["resources"][bound][name].as_str());
    let each = stated
        .filter_map(Quantity::parse)
        .map(|amount| amount.milli)
        .reduce(i128::saturating_add);
    each.unwrap_or(requested).saturating_mul(
        object["status"]["replicas"]
            .as_u64()
            .unwrap_or_default()
            .into(),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(reason: &'static str, message: &str, wanted: &Value, other: &Value) -> bool {
        let finding = Finding::progressing(reason, message);
        Shortage::of(&finding).is_some_and(|shortage| shortage.is_held_by(&finding, wanted, other))
    }

    #[test]
    fn an_ingress_goes_first_only_if_the_refusal_is_about_it() {
        let old = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": {"rules": [{"host": "a.example"}]}});
        let is_blamed = |message| holds("AdmissionDenied", message, &old, &old);
        assert!(is_blamed(
            "denied the request: path \"/\" is already defined in ingress shop/web"
        ));
        assert!(is_blamed(
            "denied the request: host conflicts with an existing ingress <a.example>"
        ));
        assert!(!is_blamed(
            "denied the request: host \"b.example\" is already defined in ingress shop/web2"
        ));
        assert!(!is_blamed(
            "denied the request: snippets are not allowed for a.example"
        ));
    }

    #[test]
    fn a_workload_goes_first_only_for_a_port_that_both_use() {
        let on = |port: u16| json!({"spec": {"template": {"spec": {"containers": [{"ports": [{"hostPort": port}]}]}}}});
        let message = "1 node(s) didn't have free ports for the requested pod ports";
        assert!(holds("Unschedulable", message, &on(80), &on(80)));
        assert!(!holds("Unschedulable", message, &on(80), &on(81)));
        assert!(!holds(
            "ImagePullBackOff",
            "Back-off pulling image",
            &on(80),
            &on(80)
        ));
    }

    #[test]
    fn a_workload_goes_for_a_volume_only_if_its_own_pod_has_that() {
        let volumes = json!([{"persistentVolumeClaim": {"claimName": "shared"}}]);
        let old = json!({"metadata": {"name": "web"}, "spec": {"template": {"spec": {"volumes": volumes}}}});
        let is_blamed = |pods| {
            holds(
                "",
                &format!("Volume is already used by pod(s) {pods}"),
                &old,
                &old,
            )
        };
        assert!(is_blamed(
            "db-0, web-5d9c-x2x7q and 1 pod(s) in different namespaces"
        ));
        assert!(!is_blamed("web-api-5d9c-x2x7q, webs-0"));
    }

    #[test]
    fn a_workload_goes_for_a_quota_only_if_that_frees_enough() {
        let asks = |cpu: &str, replicas: u32| {
            let message =
                format!("exceeded quota: q, requested: cpu={cpu}, used: cpu=1, limited: cpu=2");
            let pod =
                json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "500m"}}}]}});
            let old = json!({"spec": {"template": pod}, "status": {"replicas": replicas}});
            holds("FailedCreate", &message, &Value::Null, &old)
        };
        assert!(asks("1500m", 1));
        assert!(!asks("1900m", 1));
        assert!(!asks("1500m", 0));
    }

    #[test]
    fn a_workload_does_not_go_for_the_quota_that_its_claims_use() {
        let old =
            json!({"spec": {"template": {"spec": {"containers": []}}}, "status": {"replicas": 1}});
        for name in [
            "persistentvolumeclaims",
            "requests.storage",
            "fast.storageclass.storage.k8s.io/requests.storage",
        ] {
            let message = format!(
                "exceeded quota: q, requested: {name}=1, used: {name}=1, limited: {name}=1"
            );
            assert!(
                !holds("FailedCreate", &message, &Value::Null, &old),
                "{name}"
            );
        }
    }
}
