//! Finds the vars and secrets without which a Work cannot be rendered.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_proto::v1::{Override, WorkSpec};

use super::{
    edit::Edit,
    variables::{in_workspace, variables_in},
};

/// Those that its manifests or its chart's values use without a default. For a spec that has been
/// inspected.
pub(crate) fn required_by_content(spec: &WorkSpec) -> BTreeSet<String> {
    let chart = spec.from.as_ref().and_then(|from| from.helm.as_ref());
    let texts = spec
        .manifests
        .iter()
        .chain(chart.map(|chart| &chart.values));
    let mut required = BTreeSet::new();
    for text in texts.filter(|text| text.contains("${")) {
        collect(
            &serde_json::from_str(text).unwrap_or_default(),
            &mut required,
        );
    }
    required
}

/// Those that an override of such a spec uses without a default.
pub(crate) fn required_by_override(entry: &Override) -> BTreeSet<String> {
    let mut required = BTreeSet::new();
    for value in Edit::read(entry).iter().flat_map(Edit::values) {
        collect(&value, &mut required);
    }
    required
}

/// Whether a variable is set by name, unlike a label or a claim.
pub(crate) fn is_var_or_secret(variable: &str) -> bool {
    let name = in_workspace(variable).unwrap_or(variable);
    name.starts_with("vars.") || name.starts_with("secrets.")
}

fn collect(value: &Value, required: &mut BTreeSet<String>) {
    match value {
        Value::String(text) => {
            let found = variables_in(text)
                .filter(|variable| variable.default.is_none() && is_var_or_secret(variable.name));
            required.extend(found.map(|variable| variable.name.to_owned()));
        }
        Value::Array(items) => {
            for item in items {
                collect(item, required);
            }
        }
        Value::Object(fields) => {
            for field in fields.values() {
                collect(field, required);
            }
        }
        _ => {}
    }
}
