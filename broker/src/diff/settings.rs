//! Compares all of a Work but its manifests.

use prost_reflect::DynamicMessage;
use serde_json::Value;
use towline_common::model::{
    document::{as_structure, schema},
    manifest::{Differ, secret::REDACTED},
};
use towline_proto::v1::{Metadata, Override, Work, WorkSpec};

use crate::{fleet::records, render::redact};

pub(crate) struct Settings<'a> {
    pub(crate) work: &'a records::Work,
    /// From its bundle.
    pub(crate) overrides: Vec<Override>,
}

pub(crate) fn compare_settings(
    before: Option<&Settings<'_>>,
    after: &Settings<'_>,
) -> Result<String, String> {
    let earlier = before.map_or(&[][..], |before| &before.overrides);
    let old = before
        .map(|before| document(before.work, shown(earlier, &after.overrides, "before")))
        .transpose()?;
    let new = document(after.work, shown(&after.overrides, earlier, "after"))?;
    Ok(Differ::default().unified(&old.unwrap_or_default(), &new))
}

/// Redacted, and marked where a hidden value is all that sets an override apart from one of the `others`.
fn shown(overrides: &[Override], others: &[Override], mark: &str) -> Vec<Override> {
    let [mut shown, others_shown] = [overrides, others].map(|overrides| {
        let mut spec = WorkSpec {
            overrides: overrides.to_vec(),
            ..WorkSpec::default()
        };
        redact(&mut spec);
        spec.overrides
    });
    for (shown, real) in shown.iter_mut().zip(overrides) {
        if !others.contains(real) && others_shown.contains(shown) {
            for patch in [&mut shown.merge_patch, &mut shown.json_patch] {
                *patch = patch.replace(REDACTED, &format!("{REDACTED} ({mark})"));
            }
        }
    }
    shown
}

fn document(work: &records::Work, overrides: Vec<Override>) -> Result<Value, String> {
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
    let mut message = DynamicMessage::new(schema::<Work>().map_err(|error| error.to_string())?);
    message
        .transcode_from(&work)
        .map_err(|error| error.to_string())?;
    let mut value = serde_json::to_value(message).map_err(|error| error.to_string())?;
    as_structure(&mut value);
    Ok(value)
}
