//! Hides what a reader may not see: Secrets from viewers, and clusters' secrets from everybody.

use serde_json::Value;
use towline_common::manifest::{
    masking,
    secret::{self, HIDDEN, REDACTED, may_reach_secret},
};
use towline_proto::v1::WorkSpec;

use super::{Recipe, render, substitute::is_secret};

/// Takes a secret's place while rendering, which refuses a redaction. It is valid base64, for a Secret's `data`.
const STAND_IN: &str = "TowlineStandInSecret";

/// Hides from a viewer the values of Secrets, in the manifests and in the overrides that may reach one.
pub(crate) fn redact(spec: &mut WorkSpec) {
    for text in spec.manifests.iter_mut().filter(|text| text.contains(r#""kind":"Secret""#)) {
        rewrite(text, |object| {
            secret::redact(object);
        });
    }
    for each in spec.overrides.iter_mut().filter(|each| each.r#match.as_ref().is_none_or(may_reach_secret)) {
        rewrite(&mut each.merge_patch, |patch| hide_at("", patch));
        rewrite(&mut each.json_patch, hide_operations);
    }
}

/// Renders without ever reading the value of a cluster's secret.
pub(crate) fn render_redacted(template: &WorkSpec, recipe: &Recipe) -> Result<WorkSpec, String> {
    let mut recipe = recipe.clone();
    recipe
        .values
        .iter_mut()
        .filter(|(variable, _)| is_secret(variable))
        .for_each(|(_, value)| *value = STAND_IN.into());
    let mut spec = render(template, &recipe)?;
    for text in spec.manifests.iter_mut().filter(|text| text.contains(STAND_IN)) {
        *text = text.replace(STAND_IN, REDACTED);
        rewrite(text, masking::forget_paths);
    }
    Ok(spec)
}

/// Text that cannot be read cannot be shown in part either.
fn rewrite(text: &mut String, change: impl FnOnce(&mut Value)) {
    if !text.is_empty() {
        let mut value = serde_json::from_str(text).ok();
        value.as_mut().map(change);
        *text = value.unwrap_or(REDACTED.into()).to_string();
    }
}

fn hide_operations(steps: &mut Value) {
    let Value::Array(steps) = steps else { return };
    // A value can be put anywhere first, and moved into place.
    let may_move = steps.iter().any(|step| step.get("from").is_some());
    for step in steps {
        let path = step["path"].as_str().unwrap_or_default().to_owned();
        match step.get_mut("value") {
            Some(value) if may_move => hide(value),
            Some(value) => hide_at(&path, value),
            None => {}
        }
    }
}

/// `value` is to go at `path` in a Secret.
fn hide_at(path: &str, value: &mut Value) {
    for hidden in HIDDEN {
        if path.starts_with(hidden) {
            hide(value);
        } else if let Some(part) = hidden.strip_prefix(path).and_then(|rest| value.pointer_mut(rest)) {
            hide(part);
        }
    }
}

fn hide(value: &mut Value) {
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.values_mut().for_each(hide),
        _ => *value = REDACTED.into(),
    }
}
