//! What a namespace's ResourceQuotas leave for pods.

use serde::Deserialize;
use serde_json::Value;
use towline_common::model::{manifest::items, quantity::Quantity};

use super::shape::Shape;
use crate::facts::{
    amounts::{Amounts, QuantityMap},
    constraints::{Requirement, Selector},
};

/// One resource of one ResourceQuota.
pub(super) struct Allowance {
    namespace: String,
    quota: String,
    /// Such as `pods`, `requests.cpu` or `limits.memory`.
    resource: String,
    scopes: Vec<String>,
    scope_selector: Vec<Requirement>,
    pub(super) hard: i128,
    pub(super) used: i128,
}

/// A quota has several names for some resources.
fn plain_name(resource: &str) -> String {
    match resource {
        "count/pods" => "pods".into(),
        "cpu" | "memory" | "ephemeral-storage" => format!("requests.{resource}"),
        _ if resource.starts_with("hugepages-") => format!("requests.{resource}"),
        _ => resource.into(),
    }
}

impl Allowance {
    pub(super) fn all_in(namespace: &str, policies: &[Value]) -> Vec<Self> {
        let amounts =
            |map: &Value| Amounts::read(&QuantityMap::deserialize(map).unwrap_or_default());
        let mut allowances = Vec::new();
        for quota in policies.iter().filter(|it| it["kind"] == "ResourceQuota") {
            let used = amounts(&quota["status"]["used"]);
            let selector =
                Selector::deserialize(&quota["spec"]["scopeSelector"]).unwrap_or_default();
            for (resource, hard) in amounts(&quota["spec"]["hard"]).0 {
                let scopes = items(&quota["spec"]["scopes"]).filter_map(Value::as_str);
                allowances.push(Self {
                    namespace: namespace.into(),
                    quota: quota["metadata"]["name"]
                        .as_str()
                        .unwrap_or_default()
                        .into(),
                    scopes: scopes.map(String::from).collect(),
                    scope_selector: selector.match_expressions.clone(),
                    hard,
                    used: used.0.get(&resource).copied().unwrap_or_default(),
                    resource: plain_name(&resource),
                });
            }
        }
        allowances
    }

    pub(super) fn describe(&self) -> String {
        format!("{} of quota {}", self.resource, self.quota)
    }

    /// The resource whose requests it limits, if it does.
    pub(super) fn requested(&self) -> Option<&str> {
        self.resource.strip_prefix("requests.")
    }

    /// Its whole name, if it bounds limits.
    pub(super) fn limited(&self) -> Option<&str> {
        self.resource
            .starts_with("limits.")
            .then_some(&self.resource)
    }

    /// What one pod takes of it. A pod that must name the resource, and does not, takes more than there is.
    pub(super) fn charge(&self, shape: &Shape) -> i128 {
        if shape.namespace != self.namespace || !self.covers(shape) {
            return 0;
        }
        let (amounts, resource, as_limit) = match self.resource.split_once('.') {
            None if self.resource == "pods" => return Quantity::ONE.milli,
            Some(("requests", resource)) => (&shape.requests, resource, false),
            Some(("limits", resource)) => (&shape.pod.limits(), resource, true),
            _ => return 0,
        };
        if matches!(resource, "cpu" | "memory") && !shape.pod.names_everywhere(resource, as_limit) {
            return self.hard + 1;
        }
        amounts.0.get(resource).copied().unwrap_or_default()
    }

    fn covers(&self, shape: &Shape) -> bool {
        let asks_for = |resource| shape.requests.0.get(resource).is_some_and(|it| *it > 0);
        let is_best_effort = !asks_for("cpu") && !asks_for("memory");
        let is_terminating = shape.constraints.active_deadline_seconds.is_some();
        let class = Some(&*shape.constraints.priority_class_name).filter(|it| !it.is_empty());
        let is_in = |scope: &str| match scope {
            "BestEffort" => is_best_effort,
            "NotBestEffort" => !is_best_effort,
            "Terminating" => is_terminating,
            "NotTerminating" => !is_terminating,
            "PriorityClass" => class.is_some(),
            _ => false,
        };
        let meets = |it: &Requirement| match it.key.as_str() {
            "PriorityClass" => it.is_met_by(class),
            scope => is_in(scope),
        };
        self.scopes.iter().all(|scope| is_in(scope)) && self.scope_selector.iter().all(meets)
    }
}
