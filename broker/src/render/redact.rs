//! Hides what a reader may not see: Secrets from viewers, and clusters' secrets from everybody.

use serde_json::Value;
use towline_common::model::manifest::{
    ObjectId, masking,
    secret::{self, REDACTED},
};
use towline_proto::v1::{Match, WorkSpec};

use super::{Recipe, render, substitute::is_secret};

/// Takes a secret's place while rendering, which refuses a redaction. It is valid base64, for a Secret's `data`.
const PLACEHOLDER: &str = "TowlineStandInSecret";

/// Hides from a viewer the values of Secrets, in the manifests and in the overrides that may reach one.
pub(crate) fn redact(spec: &mut WorkSpec) {
    let mut secrets = Vec::new();
    for text in &mut spec.manifests {
        rewrite(text, |object| {
            if secret::redact(object) {
                secrets.extend(ObjectId::of(object, &spec.default_namespace));
            }
        });
    }
    for each in &mut spec.overrides {
        let target = Target::of(&each.r#match.clone().unwrap_or_default(), &secrets);
        rewrite(&mut each.merge_patch, |patch| {
            target.hide_at(&mut Vec::new(), patch)
        });
        rewrite(&mut each.json_patch, |steps| target.hide_operations(steps));
    }
}

/// Renders without ever reading the value of a cluster's secret.
pub(crate) fn render_redacted(template: &WorkSpec, recipe: &Recipe) -> Result<WorkSpec, String> {
    let mut recipe = recipe.clone();
    recipe
        .values
        .iter_mut()
        .filter(|(variable, _)| is_secret(variable))
        .for_each(|(_, value)| *value = PLACEHOLDER.into());
    let mut spec = render(template, &recipe)?;
    for text in spec
        .manifests
        .iter_mut()
        .filter(|text| text.contains(PLACEHOLDER))
    {
        *text = text.replace(PLACEHOLDER, REDACTED);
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

/// What an override is for, and so how much of its patch is hidden.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    Secrets,
    /// Any kind, though the Work has no Secret that it fits now.
    PerhapsSecrets,
    ConfigMaps,
    /// These may hold a Secret, or be a slip for one.
    Others,
}

impl Target {
    fn of(matcher: &Match, secrets: &[ObjectId]) -> Self {
        if secret::is_secret_kind(&matcher.kind) || secrets.iter().any(|id| id.fits(matcher)) {
            Self::Secrets
        } else if secret::may_reach_secret(matcher) {
            Self::PerhapsSecrets
        } else if matcher.kind == "ConfigMap" {
            Self::ConfigMaps
        } else {
            Self::Others
        }
    }

    fn hides(self, path: &[String]) -> bool {
        let passes_data = || path.iter().any(|step| secret::is_data_field(step));
        match self {
            Self::Secrets => secret::is_hidden(path),
            Self::PerhapsSecrets => {
                passes_data() || path.len() > 1 && path[0] == "metadata" && secret::is_hidden(path)
            }
            Self::ConfigMaps => path
                .first()
                .is_some_and(|field| secret::is_string_data_field(field)),
            Self::Others => passes_data(),
        }
    }

    fn hide_operations(self, steps: &mut Value) {
        let Value::Array(steps) = steps else { return };
        // A value can be put anywhere first, and moved into place.
        let may_move = matches!(self, Self::Secrets | Self::PerhapsSecrets)
            && steps.iter().any(|step| step.get("from").is_some());
        for step in steps {
            let pointer = step["path"].as_str().unwrap_or_default();
            let mut path = pointer.split('/').skip(1).map(String::from).collect();
            match step.get_mut("value") {
                Some(value) if may_move => secret::hide(value),
                Some(value) => self.hide_at(&mut path, value),
                None => {}
            }
        }
    }

    /// `value` is to go at `path` in an object.
    fn hide_at(self, path: &mut Vec<String>, value: &mut Value) {
        secret::redact_embedded(value);
        self.hide_fields(path, value);
    }

    fn hide_fields(self, path: &mut Vec<String>, value: &mut Value) {
        match value {
            _ if self.hides(path) => secret::hide(value),
            Value::Object(fields) => {
                if self == Self::Secrets {
                    secret::hide_swallowed_values(fields);
                }
                for (key, field) in fields {
                    path.push(key.clone());
                    self.hide_fields(path, field);
                    path.pop();
                }
            }
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.hide_fields(path, item)),
            _ => {}
        }
    }
}
