//! What `WatchClusters` adds to a watch: facts, which change without a commit.

use std::{collections::BTreeSet, sync::Arc};

use tonic::Status;
use towline_common::model::{
    names::{Labels, Name},
    states::WatchEventType,
};
use towline_proto::v1;

use super::facts::{Endpoint, add_facts};
use crate::{
    agents::sessions::Sessions,
    api::{
        views::{clusters::cluster_view, metadata::name_only},
        watch::Watched,
    },
    fleet::{Fleet, Subject, records::Key, within},
    state::{FactsCursor, State},
};

pub(super) struct WatchedClusters {
    pub(super) state: State,
    pub(super) sessions: Arc<Sessions>,
    pub(super) facts: FactsCursor,
}

/// With the time of its last heartbeat, if its agent is connected here.
pub(super) fn live_view(sessions: &Sessions, fleet: &Fleet, key: &Key) -> Option<v1::Cluster> {
    let session = sessions.get(&key.host());
    let heard = session.map(|session| session.last_heard().time);
    Some(cluster_view(fleet, key, fleet.clusters.get(key)?, heard))
}

impl Watched for WatchedClusters {
    type Response = v1::WatchClustersResponse;

    fn key(subject: &Subject) -> Option<&Key> {
        if let Subject::Cluster(key) = subject {
            Some(key)
        } else {
            None
        }
    }

    fn names(fleet: &Fleet, workspace: &Name) -> Vec<Name> {
        within(&fleet.clusters, workspace, Name::default())
            .map(|(key, _)| key.name.clone())
            .collect()
    }

    fn labels<'a>(fleet: &'a Fleet, key: &Key) -> Option<&'a Labels> {
        fleet.clusters.get(key).map(|cluster| &cluster.meta.labels)
    }

    fn marker(step: WatchEventType) -> Self::Response {
        v1::WatchClustersResponse {
            r#type: step.to_string(),
            ..Default::default()
        }
    }

    fn change(&self, fleet: &Fleet, step: WatchEventType, key: &Key) -> Self::Response {
        let whole = match step {
            WatchEventType::Changed => live_view(&self.sessions, fleet, key),
            _ => None,
        };
        let cluster = whole.unwrap_or_else(|| v1::Cluster {
            metadata: name_only(key),
            ..Default::default()
        });
        v1::WatchClustersResponse {
            cluster: Some(cluster),
            ..Self::marker(step)
        }
    }

    fn resume_token(response: &mut Self::Response) -> &mut String {
        &mut response.resume_token
    }

    async fn complete(&self, responses: &mut [Self::Response]) -> Result<(), Status> {
        let clusters = responses.iter_mut().filter_map(|it| it.cluster.as_mut());
        add_facts(&self.state, clusters.collect(), Endpoint::Omitted).await
    }

    async fn changes_without_commit(&mut self) {
        self.facts.wait().await;
    }

    fn take_changed_without_commit(&mut self, fleet: &Fleet) -> Option<BTreeSet<Key>> {
        let hosts = self.facts.advance()?;
        let records = hosts.iter().flat_map(|host| fleet.records_of(host));
        Some(records.filter(|it| fleet.platform(it).is_some()).collect())
    }
}
