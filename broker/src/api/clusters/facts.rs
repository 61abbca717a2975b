//! Completes views of clusters with the facts that their records do not hold.

use tonic::Status;
use towline_common::model::names::Name;
use towline_proto::v1;

use crate::{api::status::unavailable, fleet::records::Key, state::State};

/// Read at once, which bounds the memory that their endpoints take.
const CLUSTERS_AT_ONCE: usize = 500;

/// Only one cluster's view has the endpoint, which is large.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Endpoint {
    Shown,
    Omitted,
}

/// The owner's record, and where its facts go. None until its agent has sent some.
fn place_for_facts(cluster: &mut v1::Cluster) -> Option<(Key, &mut v1::ClusterFacts)> {
    let metadata = cluster.metadata.as_ref()?;
    let key = Key {
        workspace: Name::label(&metadata.workspace).ok()?,
        name: Name::cluster(&metadata.name).ok()?,
    };
    Some((key.host(), cluster.status.as_mut()?.facts.as_mut()?))
}

pub(super) async fn add_facts(
    state: &State,
    clusters: Vec<&mut v1::Cluster>,
    endpoint: Endpoint,
) -> Result<(), Status> {
    let mut places: Vec<_> = clusters.into_iter().filter_map(place_for_facts).collect();
    for part in places.chunks_mut(CLUSTERS_AT_ONCE) {
        let hosts = part.iter().map(|(host, _)| host.clone()).collect();
        let stored = state.facts().read(hosts).await.map_err(unavailable)?;
        for (host, shown) in part {
            let Some(stored) = stored.get(host) else {
                continue;
            };
            shown.nodes = stored.nodes;
            shown.resources.clone_from(&stored.resources);
            shown.warnings.clone_from(&stored.warnings);
            if endpoint == Endpoint::Shown {
                shown.endpoint.clone_from(&stored.endpoint);
            }
        }
    }
    Ok(())
}

/// For the answer to a change, which must not fail once the change is made.
pub(super) async fn add_facts_if_readable(state: &State, clusters: Vec<&mut v1::Cluster>) {
    if let Err(error) = add_facts(state, clusters, Endpoint::Omitted).await {
        tracing::warn!(
            "an answer lacks some facts of clusters: {}",
            error.message()
        );
    }
}

pub(in crate::api) async fn add_facts_to_applied(state: &State, all: &mut [v1::AppliedCluster]) {
    let clusters = all.iter_mut().filter_map(|it| it.cluster.as_mut());
    add_facts_if_readable(state, clusters.collect()).await;
}
