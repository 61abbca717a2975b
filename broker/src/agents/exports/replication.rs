//! Each broker follows every other, and hears from it only the agents that are connected there.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use imbl::ordmap::DiffItem;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use towline_common::{
    model::{AtField, exports::split_into_messages},
    runtime::backoff::Backoff,
};
use towline_proto::v1::FollowExportsResponse;

use super::{
    error::ExportError,
    records::{Records, changes},
    registry::{ClusterExports, ExporterGuard, Exports, LocalExports},
    upload::Upload,
    workspace::Exporter,
};
use crate::{
    agents::peers::{PeerError, Peers},
    fleet::records::Key,
    state::State,
};

const RETRY_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(250),
    most: Duration::from_secs(4),
};
/// A peer that stops or restarts has left the list, or is back, before this many.
const FAILURES_BEFORE_WARNING: u32 = 8;

/// What to tell a peer that knows `old`.
pub(crate) fn updates_for_peer(
    old: &LocalExports,
    new: &LocalExports,
) -> Vec<FollowExportsResponse> {
    let mut messages = Vec::new();
    for item in old.diff(new) {
        match item {
            DiffItem::Update {
                old: (_, old),
                new: (_, new),
            } if old.exporter.session == new.exporter.session => {
                push_batch(&mut messages, &old.records, new)
            }
            DiffItem::Add(_, new) | DiffItem::Update { new: (_, new), .. } => {
                push_batch(&mut messages, &Records::new(), new)
            }
            DiffItem::Remove(_, old) => messages.push(FollowExportsResponse {
                ended: true,
                ..message_about(&old.exporter)
            }),
        }
    }
    messages
}

/// At least one message, as the last one ends the batch.
fn push_batch(messages: &mut Vec<FollowExportsResponse>, known: &Records, new: &ClusterExports) {
    let records = changes(known, &new.records).map(|(id, content)| match content {
        Some(content) => id.with_content(content),
        None => id.withdrawal(),
    });
    let mut parts = split_into_messages(records);
    let last = parts.pop().unwrap_or_default();
    for records in parts {
        messages.push(FollowExportsResponse {
            records,
            ..message_about(&new.exporter)
        });
    }
    messages.push(FollowExportsResponse {
        records: last,
        complete: true,
        ..message_about(&new.exporter)
    });
}

fn message_about(exporter: &Exporter) -> FollowExportsResponse {
    FollowExportsResponse {
        workspace: exporter.cluster.workspace.to_string(),
        cluster: exporter.cluster.name.to_string(),
        identity: exporter.identity.clone(),
        session: exporter.session,
        ..Default::default()
    }
}

#[derive(Debug, thiserror::Error)]
enum FollowError {
    #[error("{}", .0.explain())]
    Peer(#[from] PeerError),
    #[error(transparent)]
    Export(#[from] ExportError),
}

/// One cluster, as a peer hears it.
struct Relayed<'a> {
    session: u64,
    /// None if a later session speaks for it.
    claim: Option<ExporterGuard<'a>>,
    upload: Upload,
}

/// Copies what the other brokers' agents export into this broker's [`Exports`].
#[derive(Clone)]
pub(crate) struct Follower {
    pub(crate) state: State,
    pub(crate) peers: Arc<Peers>,
    pub(crate) exports: Arc<Exports>,
}

impl Follower {
    /// Keeps one task for each peer.
    pub(crate) async fn run(&self) -> Infallible {
        let mut commits = self.state.subscribe();
        let mut following = HashMap::new();
        loop {
            let peers = self.peers.ids(&self.state.fleet());
            following.retain(|id, _| peers.contains(id));
            for id in peers {
                if !following.contains_key(&id) {
                    let task = tokio::spawn(self.clone().keep_following(id.clone()));
                    following.insert(id.clone(), AbortOnDropHandle::new(task));
                }
            }
            if commits.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    async fn keep_following(self, peer: String) {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let Err(error) = self.follow(&peer).await;
            let has_worked = started.elapsed() > 4 * RETRY_BACKOFF.most;
            failures = if has_worked { 1 } else { failures + 1 };
            if failures == FAILURES_BEFORE_WARNING {
                tracing::warn!(%peer, "cannot follow the Services exported through a peer: {error}");
            }
            sleep(RETRY_BACKOFF.half_jitter(failures)).await;
        }
    }

    async fn follow(&self, peer: &str) -> Result<Infallible, FollowError> {
        let mut updates = self.peers.follow_exports(peer).await?;
        let mut clusters = HashMap::new();
        loop {
            self.apply(updates.next().await?, &mut clusters)?;
        }
    }

    fn apply<'a>(
        &'a self,
        update: FollowExportsResponse,
        clusters: &mut HashMap<Key, Relayed<'a>>,
    ) -> Result<(), ExportError> {
        let key = Key::parse_host(&update.workspace, &update.cluster).at("cluster")?;
        let known = clusters.get(&key);
        if update.ended || known.is_some_and(|relayed| relayed.session != update.session) {
            clusters.remove(&key);
        }
        if update.ended
            || self
                .state
                .fleet()
                .revocations
                .contains_key(&update.identity)
        {
            return Ok(());
        }
        let relayed = clusters.entry(key.clone()).or_insert_with(|| {
            // The peer has applied its own limit.
            let upload = Upload::new(key.name.clone(), Records::new(), usize::MAX / 2);
            let exporter = Exporter {
                cluster: key,
                identity: update.identity,
                session: update.session,
                is_local: false,
            };
            let claim = self.exports.claim(exporter).map(|(claim, _)| claim);
            Relayed {
                session: update.session,
                claim,
                upload,
            }
        });
        for record in update.records {
            relayed.upload.add(record)?;
        }
        if update.complete
            && let Some(claim) = &relayed.claim
        {
            claim.publish(relayed.upload.complete()?);
        }
        Ok(())
    }
}
