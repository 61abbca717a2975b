//! Finds likely mistakes that kubectl would let pass too.

use std::collections::HashSet;

use serde_json::Value;

use super::value::items;
use crate::model::text::quote;

/// A warning for each variable and port that a container lists twice. Both items are stored, as
/// with kubectl.
pub(super) fn duplicate_items(object: &Value) -> Vec<String> {
    let spec = &object["spec"];
    let job = spec.pointer("/jobTemplate/spec").unwrap_or(spec);
    let pod = job.pointer("/template/spec").unwrap_or(job);
    let mut warnings = Vec::new();
    for container in items(&pod["initContainers"]).chain(items(&pod["containers"])) {
        let variables = items(&container["env"]).filter_map(describe_variable);
        let ports = items(&container["ports"]).filter_map(describe_port);
        let mut seen = HashSet::new();
        for item in variables.chain(ports) {
            if let Some(duplicate) = seen.replace(item) {
                let name = quote(container["name"].as_str().unwrap_or_default());
                warnings.push(format!("container {name} lists {duplicate} twice"));
            }
        }
    }
    warnings
}

fn describe_variable(variable: &Value) -> Option<String> {
    let name = variable["name"].as_str()?;
    Some(format!("the variable {}", quote(name)))
}

fn describe_port(port: &Value) -> Option<String> {
    let number = port["containerPort"].as_u64()?;
    let protocol = port["protocol"].as_str().unwrap_or("TCP");
    Some(format!("the port {number}/{protocol}"))
}
