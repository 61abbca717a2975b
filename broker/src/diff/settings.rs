//! Compares all of a Work but its manifests.

use prost_reflect::DynamicMessage;
use serde_json::Value;
use towline_common::model::{
    bundle::Digest,
    manifest::{Differ, secret::REDACTED},
    names::Labels,
    proto_json::{DocumentError, as_structure, schema},
};
use towline_proto::v1::{From, Metadata, Override, Work, WorkSpec};

use crate::{fleet::records, render::redact};

#[derive(Debug, thiserror::Error)]
pub(crate) enum SettingsError {
    #[error(transparent)]
    Schema(#[from] DocumentError),
    #[error(transparent)]
    Transcode(#[from] prost::DecodeError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// One side of the comparison.
pub(crate) struct Settings {
    pub(super) labels: Labels,
    /// Its manifests are not shown. They say which overrides reach a Secret.
    pub(super) spec: WorkSpec,
    /// What is shown in place of its chart's archive.
    pub(super) archive: String,
}

impl Settings {
    /// `content` is from the bundle of the Work's latest revision.
    pub(crate) fn of(work: &records::Work, content: WorkSpec) -> Self {
        Self {
            labels: work.meta.labels.clone(),
            archive: Digest::of(archive_of(&content)).to_string(),
            spec: work.spec_with(content),
        }
    }
}

/// Empty without a chart.
pub(super) fn archive_of(spec: &WorkSpec) -> &[u8] {
    let chart = spec.from.as_ref().and_then(|from| from.helm.as_ref());
    chart.map_or(&[], |chart| &chart.archive)
}

/// Returns a unified diff.
pub(crate) fn compare_settings(
    before: Option<&Settings>,
    after: &Settings,
) -> Result<String, SettingsError> {
    let none = WorkSpec::default();
    let earlier = before.map_or(&none, |before| &before.spec);
    let old = match before {
        Some(before) => document(before, &after.spec, "before")?,
        None => Value::Null,
    };
    let new = document(after, earlier, "after")?;
    Ok(Differ::default().unified(&old, &new))
}

fn redacted_overrides(spec: &WorkSpec) -> Vec<Override> {
    if spec.overrides.is_empty() {
        return Vec::new();
    }
    let mut spec = spec.clone();
    redact(&mut spec);
    spec.overrides
}

/// Redacted, and marked where a hidden value is all that sets an override apart from one of the
/// `other` side's.
fn shown_overrides(spec: &WorkSpec, other: &WorkSpec, mark: &str) -> Vec<Override> {
    let mut shown = redacted_overrides(spec);
    let others_shown = redacted_overrides(other);
    for (shown, real) in shown.iter_mut().zip(&spec.overrides) {
        if !other.overrides.contains(real) && others_shown.contains(shown) {
            for patch in [
                &mut shown.merge_patch,
                &mut shown.json_patch,
                &mut shown.strategic_merge_patch,
                &mut shown.values,
            ] {
                *patch = patch.replace(REDACTED, &format!("{REDACTED} ({mark})"));
            }
        }
    }
    shown
}

/// With the chart's values redacted, and marked where they differ on the `other` side. Its archive
/// is only named.
fn shown_chart(side: &Settings, other: &WorkSpec, mark: &str) -> Option<From> {
    let content = &side.spec;
    let values_of = |spec: &WorkSpec| {
        let text = &spec.from.as_ref()?.helm.as_ref()?.values;
        serde_json::from_str::<Value>(text).ok()
    };
    let mut from = content.from.clone()?;
    let chart = from.helm.as_mut()?;
    let mut values = values_of(content).unwrap_or_default();
    hide_values(&mut values, &values_of(other).unwrap_or_default(), mark);
    chart.values = values.to_string();
    chart.archive.clear();
    chart.chart = format!("{} ({})", chart.chart, side.archive);
    Some(from)
}

fn hide_values(value: &mut Value, other: &Value, mark: &str) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                hide_values(field, &other[key], mark);
            }
        }
        _ if other.is_null() || value == other => *value = REDACTED.into(),
        _ => *value = format!("{REDACTED} ({mark})").into(),
    }
}

/// The Work as a user would write it.
fn document(side: &Settings, other: &WorkSpec, mark: &str) -> Result<Value, SettingsError> {
    let labels = Some(side.labels.clone()).filter(|labels| !labels.is_empty());
    let work = Work {
        metadata: labels.map(|labels| Metadata {
            labels,
            ..Metadata::default()
        }),
        spec: Some(WorkSpec {
            manifests: Vec::new(),
            overrides: shown_overrides(&side.spec, other, mark),
            from: shown_chart(side, other, mark),
            ..side.spec.clone()
        }),
        status: None,
    };
    let mut message = DynamicMessage::new(schema::<Work>()?);
    message.transcode_from(&work)?;
    let mut value = serde_json::to_value(message)?;
    as_structure(&mut value);
    Ok(value)
}
