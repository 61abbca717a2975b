//! What is given twice: a key in a map, or a variable or a port in a list.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::{MAX_WARNINGS, items, split_api_version};
use crate::model::text::quote;

/// The keys that one document repeats with another value.
///
/// In a Kubernetes object the last value counts, as with kubectl. Anywhere else it is a mistake.
#[derive(Default)]
pub(super) struct DuplicateKeys {
    /// Those that no Kubernetes object has been seen to hold yet.
    open: Vec<DuplicateKey>,
    warnings: Vec<String>,
}

pub(super) struct DuplicateKey {
    key: String,
    /// None in JSON.
    pub(super) line: Option<usize>,
    ends_object: bool,
}

impl DuplicateKey {
    pub(super) fn problem(&self) -> String {
        let hint = if self.ends_object {
            "is a '---' missing between two objects?"
        } else {
            "keep one"
        };
        format!(
            "the key {} is given twice with different values; {hint}",
            quote(&self.key)
        )
    }
}

/// A map that is being read.
pub(super) struct OpenMap {
    pub(super) fields: Map<String, Value>,
    first_repeat: usize,
    has_second_kind: bool,
    /// The first of its own keys that has two values, as an index into the open repeats.
    own_repeat: Option<usize>,
}

impl DuplicateKeys {
    pub(super) fn open_map(&self) -> OpenMap {
        OpenMap {
            fields: Map::new(),
            first_repeat: self.open.len(),
            has_second_kind: false,
            own_repeat: None,
        }
    }

    pub(super) fn insert(
        &mut self,
        map: &mut OpenMap,
        key: String,
        value: Value,
        line: Option<usize>,
    ) {
        if let Some(earlier) = map.fields.get(&key) {
            map.has_second_kind |= key == "kind";
            if *earlier != value {
                map.own_repeat.get_or_insert(self.open.len());
                self.open.push(DuplicateKey {
                    key: key.clone(),
                    line,
                    ends_object: false,
                });
            }
        }
        map.fields.insert(key, value);
    }

    pub(super) fn close_map(&mut self, map: OpenMap) -> Result<Map<String, Value>, DuplicateKey> {
        if self.open.len() == map.first_repeat {
            return Ok(map.fields);
        }
        let text = |key| map.fields.get(key).and_then(Value::as_str);
        let Some((api_version, kind)) = text("apiVersion").zip(text("kind")) else {
            return Ok(map.fields);
        };
        // kubectl would silently drop the first of the two objects, and a Work would then prune it.
        if let Some(index) = map
            .own_repeat
            .filter(|_| map.has_second_kind && map.fields.contains_key("metadata"))
        {
            return Err(DuplicateKey {
                ends_object: true,
                ..self.open.swap_remove(index)
            });
        }
        let is_work = matches!(
            (split_api_version(api_version).0, kind),
            ("towline.dev", "Work" | "Cluster")
                | ("work.karmada.io", "Work")
                | ("work.open-cluster-management.io", "ManifestWork")
        );
        if is_work {
            return Err(self.open.swap_remove(map.first_repeat));
        }
        let room = MAX_WARNINGS.saturating_sub(self.warnings.len());
        let warning = |repeat: DuplicateKey| {
            let line = repeat
                .line
                .map(|line| format!(" on line {line}"))
                .unwrap_or_default();
            format!(
                "the key {} is given again{line}; the last value counts",
                quote(&repeat.key)
            )
        };
        self.warnings
            .extend(self.open.drain(map.first_repeat..).take(room).map(warning));
        Ok(map.fields)
    }

    /// Returns the document's warnings.
    pub(super) fn finish(self) -> Result<Vec<String>, DuplicateKey> {
        self.open.into_iter().next().map_or(Ok(self.warnings), Err)
    }
}

/// A warning for each variable and port that a container lists twice. Both items are stored, as with kubectl.
pub(super) fn duplicate_items(object: &Value) -> Vec<String> {
    let spec = &object["spec"];
    let job = spec.pointer("/jobTemplate/spec").unwrap_or(spec);
    let pod = job.pointer("/template/spec").unwrap_or(job);
    let mut warnings = Vec::new();
    for container in items(&pod["initContainers"]).chain(items(&pod["containers"])) {
        let variables = items(&container["env"]).filter_map(|variable| variable["name"].as_str());
        let ports = items(&container["ports"]).filter_map(|port| {
            Some(format!(
                "the port {}/{}",
                port["containerPort"].as_u64()?,
                port["protocol"].as_str().unwrap_or("TCP")
            ))
        });
        let mut seen = HashSet::new();
        for item in variables
            .map(|name| format!("the variable {}", quote(name)))
            .chain(ports)
        {
            if let Some(item) = seen.replace(item) {
                let name = quote(container["name"].as_str().unwrap_or_default());
                warnings.push(format!("container {name} lists {item} twice"));
            }
        }
    }
    warnings
}
