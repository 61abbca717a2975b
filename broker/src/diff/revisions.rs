//! Compares two revisions of a Work as they were written, before anything is rendered for a
//! cluster.

use towline_common::model::{
    bundle::Digest,
    manifest::{
        Differ, ObjectId,
        change::{Change, restarts},
        masking,
    },
    names::Labels,
    text::short_revision,
};
use towline_proto::v1::{Bundle, DiffRevisionsResponse, ObjectDiff, WorkSpec};

use super::{
    groups::in_batches,
    objects::{parse_or_null, without_text},
    settings::{Settings, SettingsError, archive_of, compare_settings},
};
use crate::{
    fleet::work::changes::{Versions, differing_objects},
    render::ManifestError,
};

const ONLY_HIDDEN: &str = "\\ They differ only in what is not shown\n";

/// Both sides were checked when they were applied, so each of these is a fault of the broker's.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RevisionsError {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Manifest(#[from] ManifestError),
}

/// One side of the comparison.
pub(crate) struct RevisionContent {
    pub(crate) bundle: Bundle,
    /// Such as `shop-1.2.3`. Empty without a chart.
    pub(crate) chart: String,
}

/// There is always a first message, and it is empty only if the two are the same. Without `from`,
/// all of `to` is new.
pub(crate) fn compare_revisions(
    from: Option<RevisionContent>,
    to: RevisionContent,
) -> Result<Vec<DiffRevisionsResponse>, RevisionsError> {
    let from = from.map(into_settings);
    let to = into_settings(to);
    let nothing = WorkSpec::default();
    let old = from.as_ref().map_or(&nothing, |from| &from.spec);
    let mut differ = Differ::default();
    let objects: Vec<_> = differing_objects(old, &to.spec)?
        .into_iter()
        .map(|(id, versions)| compare_object(id, &versions, &mut differ))
        .collect();
    let mut settings = compare_settings(from.as_ref(), &to)?;
    if settings.is_empty() && objects.is_empty() && *old != to.spec {
        settings = ONLY_HIDDEN.into();
    }
    let mut batches = in_batches(objects).into_iter();
    let first = DiffRevisionsResponse {
        settings,
        objects: batches.next().unwrap_or_default(),
    };
    let rest = batches.map(|objects| DiffRevisionsResponse {
        objects,
        ..Default::default()
    });
    Ok(std::iter::once(first).chain(rest).collect())
}

/// The archive's digest is salted, as a viewer may not read a chart's files.
fn into_settings(content: RevisionContent) -> Settings {
    let spec = content.bundle.spec.unwrap_or_default();
    let digest = Digest::of(&[archive_of(&spec), &content.bundle.salt[..]].concat());
    Settings {
        labels: Labels::new(),
        archive: format!("{}, {}", content.chart, short_revision(&digest.to_string())),
        spec,
    }
}

fn compare_object(id: ObjectId, versions: &Versions<'_>, differ: &mut Differ) -> ObjectDiff {
    let change = match (versions.old, versions.new) {
        (None, _) => Change::Create,
        (_, None) => Change::Prune,
        _ => Change::Change,
    };
    let mut before = parse_or_null(versions.old.unwrap_or_default());
    let mut after = parse_or_null(versions.new.unwrap_or_default());
    let restarts = change == Change::Change && restarts(&id, &before, &after);
    masking::mask(&mut before, &mut after);
    let mut diff = differ.unified(&before, &after);
    if diff.is_empty() {
        diff = ONLY_HIDDEN.into();
    }
    ObjectDiff {
        diff,
        restarts,
        ..without_text(id, change, String::new())
    }
}
