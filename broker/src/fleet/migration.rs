//! Brings the Works of a store of format 1 up to format 2, in which revisions have outlines.

use std::sync::Arc;

use towline_common::model::bundle::Digest;
use towline_proto::v1::WorkSpec;

use super::{
    Fleet, Tx,
    draft::rules_of,
    records::{ContentSummary, Work},
};
use crate::render;

/// `read` gives the content of a bundle. A revision whose bundle is damaged stays without an outline.
pub(crate) fn add_outlines<E>(
    tx: &mut Tx,
    read: impl Fn(Digest) -> Result<Option<WorkSpec>, E>,
) -> Result<(), E> {
    let fleet = Fleet::clone(tx);
    for (key, stored) in fleet
        .works
        .iter()
        .filter(|(_, work)| work.latest.summary.is_none() && !work.is_blank())
    {
        let needed = fleet.revisions_in_use(key, &stored.earlier);
        let mut work = Work::clone(stored);
        let earlier = work
            .earlier
            .iter_mut()
            .filter(|revision| needed.contains(&revision.number));
        for revision in earlier.chain([&mut work.latest]) {
            revision.summary = read(revision.digest)?
                .as_ref()
                .and_then(outline)
                .map(Arc::new);
        }
        // Format 1 worked this out only when the next revision came.
        if fleet.has_completed(key, stored) {
            work.latest.complete();
        }
        tx.put_work(key, Some(work));
    }
    Ok(())
}

fn outline(content: &WorkSpec) -> Option<ContentSummary> {
    let id = |text: &String| {
        render::read_object(text, &content.default_namespace)
            .ok()
            .map(|(id, _)| id)
    };
    let ids = content
        .manifests
        .iter()
        .map(id)
        .collect::<Option<Vec<_>>>()?;
    let manifests = ids.iter().zip(content.manifests.iter().map(String::as_str));
    Some(ContentSummary::new(
        content,
        &rules_of(content).ok()?,
        manifests,
    ))
}
