//! What is wrong with an Agent resource, by field.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::{Affinity, HostAlias, ResourceRequirements, Toleration};
use kube::ResourceExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use towline_common::{
    kubernetes::install,
    model::{
        AtField, Invalid,
        address::Address,
        clock::parse_duration,
        names::{Name, check_labels},
        text::quote,
    },
};

use super::resource::{Agent, AgentSpec, Installation, Mode, PodField};
use crate::undeclared::refuse_undeclared;

const HOSTED_NAMESPACE: &str = "towline-hosted";
/// A hosted agent's name follows `towline-agent-` in a label's value.
const MAX_NAME_LEN: usize = 63 - install::NAME.len() - 1;
const MAX_REPLICAS: i64 = 9;
const DEFAULT_REMOVAL_TIMEOUT: Duration = Duration::from_hours(1);

fn require(holds: bool, field: &str, problem: impl Into<String>) -> Result<(), Invalid> {
    if holds {
        Ok(())
    } else {
        Err(Invalid::new(field, problem))
    }
}

/// The controllers that will run.
pub(super) fn controllers(spec: &AgentSpec) -> Result<BTreeSet<install::Controller>, Invalid> {
    install::running_controllers(
        spec.controllers.as_deref().unwrap_or_default(),
        "spec.controllers",
    )
}

/// A time that cannot be read must not stop a deletion.
pub(super) fn give_up_after(spec: &AgentSpec) -> Duration {
    spec.give_up_after
        .as_deref()
        .and_then(|text| parse_duration(text).ok())
        .unwrap_or(DEFAULT_REMOVAL_TIMEOUT)
}

/// Checks all of the resource, and says where its agent goes.
pub(super) fn check(agent: &Agent) -> Result<Installation, Invalid> {
    let spec = &agent.spec;
    let name = agent.name_any();
    Name::label(&name).at("metadata.name")?;
    require(
        name.len() <= MAX_NAME_LEN,
        "metadata.name",
        format!("use at most {MAX_NAME_LEN} characters"),
    )?;
    check_declared(spec)?;
    controllers(spec)?;
    check_names(spec)?;
    check_settings(spec)?;
    check_pod(spec)?;
    let wanted = installation(spec)?;
    if let Some(installed) = agent.recorded_status().installation {
        let stay =
            |was: &str| format!("it cannot change from {was}: delete this Agent and make another");
        require(
            wanted.mode == installed.mode,
            "spec.mode",
            stay(&format!("{:?}", installed.mode)),
        )?;
        let state = installed.state_namespace;
        let pods = installed.pod_namespace;
        require(
            wanted.state_namespace == state,
            "spec.namespace",
            stay(&state),
        )?;
        require(
            wanted.pod_namespace == pods,
            "spec.hosted.namespace",
            stay(&pods),
        )?;
    }
    Ok(wanted)
}

fn installation(spec: &AgentSpec) -> Result<Installation, Invalid> {
    let state_namespace = spec
        .namespace
        .clone()
        .unwrap_or_else(|| install::NAMESPACE.into());
    match spec.mode.as_deref().unwrap_or("Default") {
        "Default" => {
            require(
                spec.hosted.is_none(),
                "spec.hosted",
                "it needs the mode Hosted",
            )?;
            Ok(Installation {
                mode: Mode::Default,
                pod_namespace: state_namespace.clone(),
                state_namespace,
            })
        }
        "Hosted" => {
            let hosted = spec.hosted.clone().unwrap_or_default();
            require(
                hosted.kubeconfig_secret.is_some(),
                "spec.hosted.kubeconfigSecret",
                "Hosted mode needs it",
            )?;
            require(
                spec.cluster_role.is_none(),
                "spec.clusterRole",
                "a hosted agent has its kubeconfig's rights",
            )?;
            let pod_namespace = hosted.namespace.unwrap_or_else(|| HOSTED_NAMESPACE.into());
            Ok(Installation {
                mode: Mode::Hosted,
                pod_namespace,
                state_namespace,
            })
        }
        other => Err(Invalid::new(
            "spec.mode",
            format!("{} is not Default or Hosted", quote(other)),
        )),
    }
}

/// A misspelt field must not fall back to its default, which for `clusterRole` is every right.
fn check_declared(spec: &AgentSpec) -> Result<(), Invalid> {
    refuse_undeclared("spec", &spec.undeclared)?;
    if let Some(hosted) = &spec.hosted {
        refuse_undeclared("spec.hosted", &hosted.undeclared)?;
    }
    if let Some(proxy) = &spec.proxy {
        refuse_undeclared("spec.proxy", &proxy.undeclared)?;
    }
    Ok(())
}

fn check_names(spec: &AgentSpec) -> Result<(), Invalid> {
    let hosted = spec.hosted.clone().unwrap_or_default();
    let proxy = spec.proxy.clone().unwrap_or_default();
    let labels = [
        ("spec.namespace", &spec.namespace),
        ("spec.hosted.namespace", &hosted.namespace),
        ("spec.clusterName", &spec.cluster_name),
    ];
    for (field, name) in labels {
        if let Some(name) = name {
            Name::label(name).at(field)?;
        }
    }
    let subdomains = [
        ("spec.joinTokenSecret", &spec.join_token_secret),
        ("spec.imagePullSecret", &spec.image_pull_secret),
        ("spec.priorityClassName", &spec.priority_class_name),
        ("spec.hosted.kubeconfigSecret", &hosted.kubeconfig_secret),
        ("spec.proxy.secret", &proxy.secret),
    ];
    for (field, name) in subdomains {
        if let Some(name) = name {
            Name::subdomain(name).at(field)?;
        }
    }
    require(
        spec.proxy.is_none() || proxy.secret.is_some(),
        "spec.proxy.secret",
        "a name is required",
    )?;
    let is_role = |role: &String| {
        role.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
    };
    require(
        spec.cluster_role.iter().all(is_role),
        "spec.clusterRole",
        "use letters, digits, '-', '_', '.' and ':'",
    )
}

fn check_settings(spec: &AgentSpec) -> Result<(), Invalid> {
    for (index, broker) in spec.brokers.iter().flatten().enumerate() {
        broker
            .parse::<Address>()
            .at(format!("spec.brokers[{index}]"))?;
    }
    for (index, url) in spec.external_urls.iter().flatten().enumerate() {
        // The agent would split it at a comma.
        let is_url = url
            .strip_prefix("https://")
            .is_some_and(|rest| !rest.is_empty() && !rest.contains([',', ' ']));
        require(
            is_url,
            &format!("spec.externalUrls[{index}]"),
            "it must be an https:// URL",
        )?;
    }
    if let Some(claims) = &spec.claims {
        check_labels(claims).at("spec.claims")?;
    }
    if let Some(text) = &spec.give_up_after {
        parse_duration(text).at("spec.giveUpAfter")?;
    }
    Ok(())
}

fn check_pod(spec: &AgentSpec) -> Result<(), Invalid> {
    let is_image = |image: &String| !image.is_empty() && !image.contains(char::is_whitespace);
    require(
        spec.image.iter().all(is_image),
        "spec.image",
        "it must be an image reference",
    )?;
    let in_range = spec
        .replicas
        .is_none_or(|replicas| (1..=MAX_REPLICAS).contains(&replicas));
    require(
        in_range,
        "spec.replicas",
        format!("it must be from 1 to {MAX_REPLICAS}"),
    )?;
    if let Some(selector) = &spec.node_selector {
        check_labels(selector).at("spec.nodeSelector")?;
    }
    if let Some(value) = &spec.resources {
        check_shape::<ResourceRequirements>(value, "spec.resources")?;
    }
    if let Some(value) = &spec.affinity {
        check_shape::<Affinity>(value, "spec.affinity")?;
    }
    for (index, value) in spec.tolerations.iter().flatten().enumerate() {
        check_shape::<Toleration>(value, &format!("spec.tolerations[{index}]"))?;
    }
    for (index, value) in spec.host_aliases.iter().flatten().enumerate() {
        check_shape::<HostAlias>(value, &format!("spec.hostAliases[{index}]"))?;
    }
    Ok(())
}

/// Checks the shape. The values are for the API server to judge.
fn check_shape<T: Serialize + DeserializeOwned>(
    PodField(value): &PodField,
    field: &str,
) -> Result<(), Invalid> {
    let mut value = value.clone();
    // A quantity may be written as a number, which its Rust type may not read.
    for bound in ["requests", "limits"] {
        let Some(Value::Object(quantities)) = value.get_mut(bound) else {
            continue;
        };
        for quantity in quantities.values_mut() {
            if quantity.is_number() {
                *quantity = quantity.to_string().into();
            }
        }
    }
    let typed: T = serde_path_to_error::deserialize(&value).map_err(|error| {
        Invalid::new(
            format!("{field}.{}", error.path()),
            error.inner().to_string(),
        )
    })?;
    match unknown_field(&value, &json!(typed)) {
        Some(path) => Err(Invalid::new(format!("{field}{path}"), "no such field")),
        None => Ok(()),
    }
}

/// The path of something that was written and that reading dropped.
fn unknown_field(written: &Value, read: &Value) -> Option<String> {
    match written {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .find_map(|(key, value)| {
                let rest = read
                    .get(key)
                    .map_or(Some(String::new()), |read| unknown_field(value, read))?;
                Some(format!(".{key}{rest}"))
            }),
        Value::Array(items) => (items.iter().enumerate()).find_map(|(index, item)| {
            Some(format!("[{index}]{}", unknown_field(item, &read[index])?))
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agent(spec: Value) -> Agent {
        Agent::new("eu-1", serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn each_mistake_names_its_field() {
        let mistakes = [
            ("spec.mode", json!({"mode": "Remote"})),
            (
                "spec.hosted",
                json!({"hosted": {"kubeconfigSecret": "member"}}),
            ),
            ("spec.hosted.kubeconfigSecret", json!({"mode": "Hosted"})),
            ("spec.namespace", json!({"namespace": "Towline"})),
            (
                "spec.joinTokenSecret",
                json!({"joinTokenSecret": "other/token"}),
            ),
            ("spec.clusterRole", json!({"clusterRole": "a/b"})),
            ("spec.brokers[1]", json!({"brokers": ["a:1", "b"]})),
            ("spec.externalUrls[0]", json!({"externalUrls": ["eu-1"]})),
            (
                "spec.controllers[1]",
                json!({"controllers": ["*", "-workstatus"]}),
            ),
            ("spec.controllers", json!({"controllers": ["-execution"]})),
            ("spec.replicas", json!({"replicas": 0})),
            ("spec.image", json!({"image": ""})),
            ("spec.proxy.secret", json!({"proxy": {"noProxy": "a"}})),
            ("spec.giveUpAfter", json!({"giveUpAfter": "soon"})),
            (
                "spec.resources.limit",
                json!({"resources": {"limit": {"cpu": "1"}}}),
            ),
            (
                "spec.tolerations[0].key",
                json!({"tolerations": [{"key": 1}]}),
            ),
            (
                "spec.affinity.nodeAffinity.required",
                json!({"affinity": {"nodeAffinity": {"required": {}}}}),
            ),
        ];
        for (field, spec) in mistakes {
            assert_eq!(check(&agent(spec)).unwrap_err().field, field);
        }
        check(&agent(
            json!({"resources": {"limits": {"cpu": 0.5}}, "clusterRole": ""}),
        ))
        .unwrap();
    }

    #[test]
    fn a_misspelt_field_is_named() {
        let hosted = json!({"kubeconfigSecret": "member", "nameSpace": "pods"});
        for (parent, field, spec) in [
            ("spec", "clusterrole", json!({"clusterrole": "view"})),
            (
                "spec.hosted",
                "nameSpace",
                json!({"mode": "Hosted", "hosted": hosted}),
            ),
            (
                "spec.proxy",
                "noproxy",
                json!({"proxy": {"secret": "proxy", "noproxy": "a"}}),
            ),
        ] {
            let invalid = check(&agent(spec)).unwrap_err();
            assert!(
                invalid.field == parent && invalid.problem.contains(field),
                "{invalid}"
            );
        }
    }

    #[test]
    fn an_installed_agent_cannot_move_away_from_its_identity() {
        let mut moved = agent(json!({"namespace": "elsewhere"}));
        moved.status.get_or_insert_default().installation = check(&agent(json!({}))).ok();
        assert_eq!(check(&moved).unwrap_err().field, "spec.namespace");
    }
}
