//! Says what a folder's apply has done.

use towline_common::model::states::ApplyOutcome;
use towline_proto::v1;

use crate::{
    api::views::{
        clusters::cluster_view,
        sources::source_view,
        works::{work_metadata_view, work_view},
    },
    fleet::{
        Fleet, Tx,
        folder::{AppliedFolder, Folder},
        model::error::DecisionError,
        records::Key,
        work::draft::Draft,
    },
};

/// Without the results of the Works.
pub(super) fn respond(
    before: &Fleet,
    after: &Fleet,
    folder: &Folder,
    applied: &AppliedFolder,
) -> Result<v1::ApplyWorksResponse, DecisionError> {
    let mut response = v1::ApplyWorksResponse::default();
    for (draft, outcome) in folder.clusters.iter().zip(&applied.clusters) {
        let cluster = cluster_view(after, &draft.key, after.cluster(&draft.key)?, None);
        response.clusters.push(v1::AppliedCluster {
            cluster: Some(cluster),
            outcome: outcome.to_string(),
        });
    }
    for (draft, outcome) in folder.sources.iter().zip(&applied.sources) {
        response.sources.push(v1::ApplySourceResponse {
            source: Some(source_view(after, &draft.key, after.source(&draft.key)?)),
            outcome: outcome.to_string(),
        });
    }
    for key in &applied.pruned {
        let metadata = work_metadata_view(key, before.work(key)?);
        response.pruned.extend(metadata);
    }
    Ok(response)
}

/// `drafts` are those of `keys` that were applied, in the same order.
pub(super) fn work_results(
    tx: &Tx,
    keys: &[Key],
    drafts: &[Draft],
    folder: &AppliedFolder,
) -> Result<Vec<v1::ApplyWorkResponse>, DecisionError> {
    let mut applied = drafts.iter().zip(&folder.works).peekable();
    let mut results = Vec::with_capacity(keys.len());
    for key in keys {
        let outcome = folder
            .undrafted
            .get(key)
            .unwrap_or(&ApplyOutcome::Unchanged);
        let mut result = v1::ApplyWorkResponse {
            work: Some(work_view(tx, key, tx.work(key)?)),
            outcome: outcome.to_string(),
            warnings: Vec::new(),
        };
        if let Some((draft, outcome)) = applied.next_if(|(draft, _)| draft.key == *key) {
            result.outcome = outcome.to_string();
            result.warnings = draft.all_warnings(&tx.forecast);
        }
        results.push(result);
    }
    Ok(results)
}
