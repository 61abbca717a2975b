//! The agent's controllers, and the rights that two of them need beyond the agent's own.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    model::{Invalid, text::quote},
    string_enum,
};

string_enum! {
    /// A part of the agent that `--controllers` can switch off.
    pub enum Controller {
        ClusterStatus = "clusterStatus",
        Execution = "execution",
        WorkStatus = "workStatus",
        ServiceExport = "serviceExport",
        Tunnel = "tunnel",
    }
}

/// The controllers that the words of `--controllers` leave running. `field` is where the words were
/// written.
pub fn running_controllers(words: &[String], field: &str) -> Result<BTreeSet<Controller>, Invalid> {
    let mut on = BTreeSet::new();
    let mut off = BTreeSet::new();
    for (index, word) in words.iter().enumerate() {
        let unknown = |_| {
            let all = Controller::ALL
                .iter()
                .map(Controller::to_string)
                .collect::<Vec<_>>()
                .join(", ");
            let problem = format!(
                "{} is not '*', or one of {all} with or without '-'",
                quote(word)
            );
            Invalid::new(format!("{field}[{index}]"), problem)
        };
        if word == "*" {
            on.extend(Controller::ALL);
        } else if let Some(name) = word.strip_prefix('-') {
            off.insert(name.parse().map_err(unknown)?);
        } else {
            on.insert(word.parse().map_err(unknown)?);
        }
    }
    match (on.is_empty(), off.is_empty()) {
        (true, true) => Ok(Controller::ALL.iter().copied().collect()),
        (true, false) => Err(Invalid::new(
            field,
            "this switches nothing on; to run all the others, add '*'",
        )),
        (false, _) => Ok(&on - &off),
    }
}

/// Works get these rights too, and could widen their own with them. So `*` grants none: a
/// controller must be named.
pub(super) fn rules(words: &[String]) -> Vec<Value> {
    let has = |wanted: &str| words.iter().any(|word| word == wanted);
    let is_named = |name: Controller| has(name.as_str()) && !has(&format!("-{name}"));
    let mut rules = Vec::new();
    if is_named(Controller::ServiceExport) {
        let group = "multicluster.x-k8s.io";
        let all = ["get", "list", "watch", "create", "patch", "delete"];
        rules.extend([
            json!({
                "apiGroups": ["apiextensions.k8s.io"],
                "resources": ["customresourcedefinitions"],
                "resourceNames": [
                    format!("serviceexports.{group}"),
                    format!("serviceimports.{group}"),
                ],
                "verbs": ["get", "create", "patch"],
            }),
            json!({
                "apiGroups": [""],
                "resources": ["namespaces"],
                "verbs": ["get", "list", "watch"],
            }),
            json!({"apiGroups": [""], "resources": ["services"], "verbs": all}),
            json!({
                "apiGroups": ["discovery.k8s.io"],
                "resources": ["endpointslices"],
                "verbs": all,
            }),
            json!({
                "apiGroups": [group],
                "resources": ["serviceexports"],
                "verbs": ["get", "list", "watch"],
            }),
            json!({"apiGroups": [group], "resources": ["serviceimports"], "verbs": all}),
            json!({
                "apiGroups": [group],
                "resources": ["serviceexports/status", "serviceimports/status"],
                "verbs": ["patch"],
            }),
        ]);
    }
    if is_named(Controller::Tunnel) {
        rules.push(
            json!({"apiGroups": [""], "resources": ["users", "groups"], "verbs": ["impersonate"]}),
        );
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(list: &str) -> Vec<String> {
        list.split(',').map(Into::into).collect()
    }

    #[test]
    fn a_controller_that_is_switched_off_stays_off() {
        let running =
            running_controllers(&words("-workStatus,*,tunnel,-tunnel"), "controllers").unwrap();
        assert_eq!(
            running,
            [
                Controller::ClusterStatus,
                Controller::Execution,
                Controller::ServiceExport
            ]
            .into()
        );
    }

    #[test]
    fn only_a_controller_that_is_named_and_runs_gets_rights() {
        assert!(rules(&words("*")).is_empty() && rules(&words("*,tunnel,-tunnel")).is_empty());
        assert_eq!(
            rules(&words("*,tunnel"))[0]["verbs"],
            json!(["impersonate"])
        );
    }
}
