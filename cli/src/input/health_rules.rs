//! Reads a workspace's health rules.

use std::path::Path;

use serde_json::{Value, json};
use towline_common::model::{AtField, Invalid, proto_json, spec};
use towline_proto::v1;

use super::source;

const SHAPE: &str =
    "it must be one list of rules, each with `match` and `health`; `[]` removes them all";

pub(crate) fn read(path: &Path) -> Result<Vec<v1::HealthRule>, Invalid> {
    if path.is_dir() {
        return Err(Invalid::new(
            path.display().to_string(),
            "it is a folder; give one file",
        ));
    }
    let source = source::read(&[path.to_owned()])?.remove(0);
    // An empty file is more often a failed step of a pipeline than a wish to remove every rule.
    let [rules @ Value::Array(_)] = &source.documents()?[..] else {
        return Err(Invalid::new(&source.name, SHAPE));
    };
    let workspace: v1::Workspace =
        proto_json::read(json!({"healthRules": rules})).at(&source.name)?;
    spec::health::validate(&workspace.health_rules).at(&source.name)?;
    Ok(workspace.health_rules)
}
