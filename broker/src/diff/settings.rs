//! Compares all of a Work but its manifests.

use prost_reflect::DynamicMessage;
use serde_json::Value;
use towline_common::model::{
    manifest::{Differ, secret::REDACTED},
    proto_json::{DocumentError, as_structure, schema},
};
use towline_proto::v1::{Metadata, Override, Work, WorkSpec};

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
pub(crate) struct Settings<'a> {
    pub(crate) work: &'a records::Work,
    /// From its bundle.
    pub(crate) overrides: Vec<Override>,
}

/// Returns a unified diff.
pub(crate) fn compare_settings(
    before: Option<&Settings<'_>>,
    after: &Settings<'_>,
) -> Result<String, SettingsError> {
    let earlier = before.map_or(&[][..], |before| &before.overrides);
    let old = match before {
        Some(before) => document(
            before.work,
            shown_overrides(earlier, &after.overrides, "before"),
        )?,
        None => Value::Null,
    };
    let new = document(
        after.work,
        shown_overrides(&after.overrides, earlier, "after"),
    )?;
    Ok(Differ::default().unified(&old, &new))
}

fn redacted(overrides: &[Override]) -> Vec<Override> {
    let mut spec = WorkSpec {
        overrides: overrides.to_vec(),
        ..WorkSpec::default()
    };
    redact(&mut spec);
    spec.overrides
}

/// Redacted, and marked where a hidden value is all that sets an override apart from one of the
/// `others`.
fn shown_overrides(overrides: &[Override], others: &[Override], mark: &str) -> Vec<Override> {
    let mut shown = redacted(overrides);
    let others_shown = redacted(others);
    for (shown, real) in shown.iter_mut().zip(overrides) {
        if !others.contains(real) && others_shown.contains(shown) {
            for patch in [&mut shown.merge_patch, &mut shown.json_patch] {
                *patch = patch.replace(REDACTED, &format!("{REDACTED} ({mark})"));
            }
        }
    }
    shown
}

/// The Work as a user would write it.
fn document(work: &records::Work, overrides: Vec<Override>) -> Result<Value, SettingsError> {
    let labels = Some(work.meta.labels.clone()).filter(|labels| !labels.is_empty());
    let work = Work {
        metadata: labels.map(|labels| Metadata {
            labels,
            ..Metadata::default()
        }),
        spec: Some(WorkSpec {
            overrides,
            ..WorkSpec::clone(&work.spec)
        }),
        status: None,
    };
    let mut message = DynamicMessage::new(schema::<Work>()?);
    message.transcode_from(&work)?;
    let mut value = serde_json::to_value(message)?;
    as_structure(&mut value);
    Ok(value)
}
