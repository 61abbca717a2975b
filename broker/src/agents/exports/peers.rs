//! Each broker follows every other, and hears from it only the agents that are connected there.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use imbl::ordmap::DiffItem;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use towline_common::{
    model::{AtField, exports::in_messages},
    runtime::{backoff::Backoff, refusal::explain},
};
use towline_proto::v1::{
    FollowExportsRequest, FollowExportsResponse,
    peer_export_service_client::PeerExportServiceClient,
};

use super::{Claim, Heard, Records, Speaker, Upload, Word, changes};
use crate::{Broker, fleet::records::Key};

const RETRY: Backoff = Backoff {
    first: Duration::from_millis(250),
    most: Duration::from_secs(4),
};

/// What to tell a peer that knows `old`.
pub(crate) fn news(old: &Heard, new: &Heard) -> Vec<FollowExportsResponse> {
    let about = |Word { speaker, .. }: &Word| FollowExportsResponse {
        workspace: speaker.cluster.workspace.to_string(),
        cluster: speaker.cluster.name.to_string(),
        identity: speaker.identity.clone(),
        session: speaker.session,
        ..Default::default()
    };
    let batch = |known: &Records, word: &Word| {
        let records = changes(known, &word.records).map(|(id, content)| {
            content.map_or_else(|| id.withdrawn(), |content| id.holding(content))
        });
        let mut parts = in_messages(records);
        let last = FollowExportsResponse {
            records: parts.pop().unwrap_or_default(),
            complete: true,
            ..about(word)
        };
        parts
            .into_iter()
            .map(|records| FollowExportsResponse {
                records,
                ..about(word)
            })
            .chain([last])
            .collect()
    };
    let batches = old.diff(new).map(|item| match item {
        DiffItem::Update {
            old: (_, old),
            new: (_, new),
        } if old.speaker.session == new.speaker.session => batch(&old.records, new),
        DiffItem::Add(_, word) | DiffItem::Update { new: (_, word), .. } => {
            batch(&Records::new(), word)
        }
        DiffItem::Remove(_, word) => vec![FollowExportsResponse {
            ended: true,
            ..about(word)
        }],
    });
    batches.flatten().collect()
}

pub(super) async fn follow_all(broker: &Arc<Broker>) -> Infallible {
    let (mut fleets, mut following) = (broker.ledger.subscribe(), HashMap::new());
    loop {
        let peers = broker.peers(&broker.ledger.fleet());
        following.retain(|id, _| peers.contains(id));
        for id in peers {
            following.entry(id.clone()).or_insert_with(|| {
                AbortOnDropHandle::new(tokio::spawn(keep_following(broker.clone(), id)))
            });
        }
        if fleets.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

async fn keep_following(broker: Arc<Broker>, peer: String) {
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let Err(status) = follow(&broker, &peer).await;
        failures = if started.elapsed() > 4 * RETRY.most {
            1
        } else {
            failures + 1
        };
        // A peer that stops or restarts has left the list, or is back, before this.
        if failures == 8 {
            tracing::warn!(%peer, "cannot follow the Services exported through a peer: {}", explain(&status));
        }
        sleep(RETRY.half_jitter(failures)).await;
    }
}

/// One cluster, as a peer hears it.
struct Relayed<'a> {
    session: u64,
    /// None if a later session speaks for it.
    claim: Option<Claim<'a>>,
    upload: Upload,
}

async fn follow(broker: &Broker, peer: &str) -> Result<Infallible, Status> {
    let mut client = PeerExportServiceClient::new(broker.dial_peer(peer).await?);
    let mut inbound = client
        .follow_exports(FollowExportsRequest {})
        .await?
        .into_inner();
    let mut clusters = HashMap::<Key, Relayed<'_>>::new();
    while let Some(message) = inbound.message().await? {
        let FollowExportsResponse {
            workspace,
            cluster,
            identity,
            session,
            records,
            complete,
            ended,
        } = message;
        let key = Key::host_named(&workspace, &cluster).at("cluster")?;
        if ended
            || clusters
                .get(&key)
                .is_some_and(|relayed| relayed.session != session)
        {
            clusters.remove(&key);
        }
        if ended || broker.ledger.fleet().revocations.contains_key(&identity) {
            continue;
        }
        let relayed = clusters.entry(key.clone()).or_insert_with(|| {
            // The peer has applied its own limit.
            let upload = Upload::new(key.name.clone(), Records::new(), usize::MAX / 2);
            let claim = broker.exports.claim(Speaker {
                cluster: key,
                identity,
                session,
                is_local: false,
            });
            Relayed {
                session,
                claim: claim.map(|(claim, _)| claim),
                upload,
            }
        });
        records
            .into_iter()
            .try_for_each(|record| relayed.upload.add(record))?;
        if let Some(claim) = relayed.claim.as_ref().filter(|_| complete) {
            claim.publish(relayed.upload.whole()?);
        }
    }
    Err(Status::unavailable("the peer ended the stream"))
}
