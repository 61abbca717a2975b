//! Brings the Works of a store of format 1 up to format 2, in which revisions have summaries.

use std::sync::Arc;

use towline_common::model::bundle::Digest;
use towline_proto::v1::WorkSpec;

use super::{draft::policy_rules, revisions::revisions_in_use, summary::summarize};
use crate::{
    fleet::{
        model::{fleet::Fleet, tx::Tx},
        records::{ContentSummary, Work},
        status::work::latest_has_completed,
    },
    render,
};

/// `read` gives the content of a bundle. A revision whose bundle is damaged stays without a
/// summary.
pub(crate) fn add_summaries<E>(
    tx: &mut Tx,
    read: impl Fn(Digest) -> Result<Option<WorkSpec>, E>,
) -> Result<(), E> {
    let fleet = Fleet::clone(tx);
    for (key, stored) in &fleet.works {
        if stored.latest.summary.is_some() || stored.is_blank() {
            continue;
        }
        let needed = revisions_in_use(&fleet, key, &stored.earlier);
        let mut work = Work::clone(stored);
        let earlier = work
            .earlier
            .iter_mut()
            .filter(|revision| needed.contains(&revision.number));
        for revision in earlier.chain([&mut work.latest]) {
            let content = read(revision.digest)?;
            revision.summary = content.as_ref().and_then(summary_of).map(Arc::new);
        }
        // Format 1 worked this out only when the next revision came.
        if latest_has_completed(&fleet, key, stored) {
            work.latest.complete();
        }
        tx.put_work(key, Some(work));
    }
    Ok(())
}

/// None if the content can no longer be read.
pub(crate) fn summary_of(content: &WorkSpec) -> Option<ContentSummary> {
    let mut ids = Vec::new();
    for text in &content.manifests {
        let (id, _) = render::read_object(text, &content.default_namespace).ok()?;
        ids.push(id);
    }
    let manifests = ids.iter().zip(content.manifests.iter().map(String::as_str));
    Some(summarize(content, &policy_rules(content).ok()?, manifests))
}
