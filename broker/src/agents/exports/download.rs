//! What one agent has yet to be told of its workspace. It is state, not a queue: a slow reader skips to the latest.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::watch;
use tonic::Status;
use towline_common::model::{
    AtField,
    bundle::Digest,
    exports::{RecordId, in_messages, read_held},
    names::Name,
};
use towline_proto::v1::{ExportRecord, SyncServicesResponse};

use super::{Exports, Records, changes};

const MAX_HELD: usize = 200_000;
const CLUSTERS_A_MESSAGE: usize = 500;

pub(crate) struct Download {
    workspace: Name,
    sent: Records,
    /// What the agent came with, and the broker can neither confirm nor deny yet.
    held: BTreeMap<RecordId, Digest>,
    awaited: BTreeSet<Name>,
    records: watch::Receiver<Records>,
    settlements: watch::Receiver<()>,
}

impl Download {
    /// None unless a cluster of the workspace has a claim.
    pub(crate) fn new(exports: &Exports, workspace: &Name) -> Option<Self> {
        exports.read(workspace, |board| Self {
            workspace: workspace.clone(),
            sent: Records::new(),
            held: BTreeMap::new(),
            awaited: BTreeSet::new(),
            records: board.records.subscribe(),
            settlements: board.settlements.subscribe(),
        })
    }

    pub(crate) fn agent_has(
        &mut self,
        held: &[ExportRecord],
        awaited: &[String],
    ) -> Result<(), Status> {
        for record in held {
            let (id, digest) = read_held(record).map_err(|invalid| invalid.within("held"))?;
            self.awaited.insert(id.cluster.clone());
            self.held.insert(id, digest);
        }
        for cluster in awaited {
            self.awaited.insert(Name::label(cluster).at("awaited")?);
        }
        if self.held.len().max(self.awaited.len()) > MAX_HELD {
            return Err(Status::resource_exhausted(format!(
                "the agent holds more than the limit of {MAX_HELD} records"
            )));
        }
        Ok(())
    }

    /// The messages that bring the agent up to date, without the end of the batch.
    pub(crate) fn batch(&mut self, exports: &Exports) -> Vec<SyncServicesResponse> {
        // Both under one lock, so that no cluster counts as settled before its records are there.
        let view = exports.read(&self.workspace, |board| {
            self.settlements.mark_unchanged();
            let settled: BTreeSet<_> = self
                .awaited
                .extract_if(.., |cluster| board.is_settled(cluster))
                .collect();
            (self.records.borrow_and_update().clone(), settled)
        });
        let Some((current, settled)) = view else {
            return Vec::new();
        };

        let mut records: Vec<_> = changes(&self.sent, &current)
            .filter_map(|(id, content)| match content {
                Some(content) => {
                    (self.held.remove(id) != Some(content.digest)).then(|| id.holding(content))
                }
                None => Some(id.withdrawn()),
            })
            .collect();
        self.sent = current;
        if !settled.is_empty() {
            records.extend(
                self.held
                    .extract_if(.., |id, _| settled.contains(&id.cluster))
                    .map(|(id, _)| id.withdrawn()),
            );
        }
        let settled: Vec<_> = settled.iter().map(Name::to_string).collect();
        let settled = settled
            .chunks(CLUSTERS_A_MESSAGE)
            .map(|settled| SyncServicesResponse {
                settled: settled.to_vec(),
                ..Default::default()
            });
        let records = in_messages(records).into_iter();
        records
            .map(|records| SyncServicesResponse {
                records,
                ..Default::default()
            })
            .chain(settled)
            .collect()
    }

    /// Returns when there may be another batch.
    pub(crate) async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.records.changed() => {}
            Ok(()) = self.settlements.changed(), if !self.awaited.is_empty() => {}
            // The board has gone, and with it the stream's claim.
            else => std::future::pending().await,
        }
    }
}
