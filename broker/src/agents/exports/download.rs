//! What one agent has yet to be told of its workspace. It is state, not a queue: a slow reader
//! skips to the latest.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::watch;
use towline_common::model::{
    AtField,
    bundle::Digest,
    exports::{RecordId, parse_inventory_entry, split_into_messages},
    names::Name,
};
use towline_proto::v1::{ExportRecord, SyncServicesResponse};

use super::{
    error::ExportError,
    records::{Records, changes},
    registry::Exports,
};

const MAX_HELD: usize = 200_000;
const CLUSTERS_PER_MESSAGE: usize = 500;

pub(crate) struct Download {
    workspace: Name,
    sent: Records,
    /// What the agent came with, and the broker can neither confirm nor deny yet.
    held: BTreeMap<RecordId, Digest>,
    /// Clusters that the agent waits to hear of, even if they export nothing.
    awaited: BTreeSet<Name>,
    records: watch::Receiver<Records>,
    settlements: watch::Receiver<()>,
}

impl Download {
    /// None unless a cluster of the workspace has a claim.
    pub(crate) fn new(exports: &Exports, workspace: &Name) -> Option<Self> {
        exports.read(workspace, |current| Self {
            workspace: workspace.clone(),
            sent: Records::new(),
            held: BTreeMap::new(),
            awaited: BTreeSet::new(),
            records: current.records.subscribe(),
            settlements: current.settlements.subscribe(),
        })
    }

    pub(crate) fn add_held(
        &mut self,
        held: &[ExportRecord],
        awaited: &[String],
    ) -> Result<(), ExportError> {
        for record in held {
            let (id, digest) =
                parse_inventory_entry(record).map_err(|invalid| invalid.within("held"))?;
            self.awaited.insert(id.cluster.clone());
            self.held.insert(id, digest);
        }
        for cluster in awaited {
            self.awaited.insert(Name::label(cluster).at("awaited")?);
        }
        if self.held.len().max(self.awaited.len()) > MAX_HELD {
            return Err(ExportError::TooManyHeld { limit: MAX_HELD });
        }
        Ok(())
    }

    /// The messages that bring the agent up to date, without the end of the batch.
    pub(crate) fn next_batch(&mut self, exports: &Exports) -> Vec<SyncServicesResponse> {
        // Both under one lock, so that no cluster counts as settled before its records are there.
        let view = exports.read(&self.workspace, |workspace| {
            self.settlements.mark_unchanged();
            let settled: BTreeSet<_> = self
                .awaited
                .extract_if(.., |cluster| workspace.is_settled(cluster))
                .collect();
            (self.records.borrow_and_update().clone(), settled)
        });
        let Some((current, settled)) = view else {
            return Vec::new();
        };

        let mut records = Vec::new();
        for (id, content) in changes(&self.sent, &current) {
            let Some(content) = content else {
                records.push(id.withdrawal());
                continue;
            };
            let held = self.held.remove(id);
            if held != Some(content.digest) {
                records.push(id.with_content(content));
            }
        }
        self.sent = current;
        if !settled.is_empty() {
            let gone = self
                .held
                .extract_if(.., |id, _| settled.contains(&id.cluster));
            records.extend(gone.map(|(id, _)| id.withdrawal()));
        }

        let mut messages = Vec::new();
        for records in split_into_messages(records) {
            messages.push(SyncServicesResponse {
                records,
                ..Default::default()
            });
        }
        let settled: Vec<_> = settled.iter().map(Name::to_string).collect();
        for clusters in settled.chunks(CLUSTERS_PER_MESSAGE) {
            messages.push(SyncServicesResponse {
                settled: clusters.to_vec(),
                ..Default::default()
            });
        }
        messages
    }

    /// Returns when there may be another batch.
    pub(crate) async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.records.changed() => {}
            Ok(()) = self.settlements.changed(), if !self.awaited.is_empty() => {}
            // The workspace's exports have gone, and with them the stream's claim.
            else => std::future::pending().await,
        }
    }
}
