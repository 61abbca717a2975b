//! Runs `ListImages`: asks each cluster which images its Works run, and passes the answers on as
//! they come.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use prost::Message;
use tokio::{task::JoinSet, time::timeout};
use tonic::Status;
use towline_common::model::{states::DiffProblem, text::clip};
use towline_proto::v1::{self, question::Errand};

use super::scope::Scope;
use crate::{
    agents::queries::{Queries, QueryError},
    api::{status::internal, streams::Sink},
    auth::Caller,
    fleet::{Fleet, assignment::redaction::redact_secrets, records::Key},
    state::State,
    store::bundles::Bundles,
};

const MAX_CONCURRENT_CLUSTERS: usize = 32;
/// For one cluster. Its agent has the objects at hand.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps a cluster's message under the 4 MiB that gRPC clients take by default.
const MAX_ANSWER_BYTES: usize = 3 << 20;
const MAX_TEXT_BYTES: usize = 1024;

/// Why a cluster's images are not listed.
#[derive(Debug, thiserror::Error)]
enum NoImages {
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error(
        "its agent's answer is over the limit of {} MiB; ask about one Work at a time",
        MAX_ANSWER_BYTES >> 20
    )]
    TooMany,
}

/// One call of `ListImages`.
pub(super) struct ImageListing {
    pub(super) state: State,
    pub(super) queries: Arc<Queries>,
    pub(super) bundles: Arc<Bundles>,
    pub(super) caller: Caller,
    pub(super) scope: Scope,
}

impl ImageListing {
    pub(super) async fn run(self, sink: Sink<v1::ListImagesResponse>) -> Result<(), Status> {
        let mut clusters = self.clusters().into_iter();
        let listing = Arc::new(self);
        let mut asked = JoinSet::new();
        loop {
            let room = MAX_CONCURRENT_CLUSTERS - asked.len();
            for cluster in clusters.by_ref().take(room) {
                asked.spawn(listing.clone().response_for(cluster));
            }
            let Some(answered) = asked.join_next().await else {
                return Ok(());
            };
            let response = answered.map_err(internal)??;
            // A large fleet can outlast the token.
            listing.caller.check_still_valid(&listing.state.fleet())?;
            sink.send(response).await?;
        }
    }

    fn clusters(&self) -> BTreeSet<Key> {
        let fleet = self.state.fleet();
        let assignments = self.scope.assignments(&fleet);
        assignments.map(|(at, _)| at.cluster.clone()).collect()
    }

    async fn response_for(self: Arc<Self>, cluster: Key) -> Result<v1::ListImagesResponse, Status> {
        let answer = self.ask(&cluster).await;
        let fleet = self.state.fleet();
        let bundles = self.bundles.clone();
        let bytes = answer.as_ref().map_or(0, Message::encoded_len);
        let read = move || {
            let answer = answer.map_err(NoImages::from);
            let images = answer.and_then(|it| read_images(&fleet, &self.scope, &cluster, it));
            respond(&fleet, &cluster, images)
        };
        Ok(bundles.run_blocking_if_large(bytes, read).await?)
    }

    async fn ask(&self, cluster: &Key) -> Result<v1::Answer, QueryError> {
        let work = self.scope.work.as_ref().map(|work| work.name.to_string());
        let question = Errand::ImageQuery(v1::ImageQuery {
            workspace: cluster.workspace.to_string(),
            work: work.unwrap_or_default(),
        });
        let answered = timeout(ANSWER_TIMEOUT, self.queries.ask(&cluster.host(), question)).await;
        answered.unwrap_or(Err(QueryError::NotAnswered(ANSWER_TIMEOUT)))
    }
}

/// A member is believed only about the Works that it has been given, and that were asked about.
fn read_images(
    fleet: &Fleet,
    scope: &Scope,
    cluster: &Key,
    answer: v1::Answer,
) -> Result<Vec<v1::RunningImage>, NoImages> {
    let assigned = fleet.assignments_on(cluster).map(|(at, _)| at);
    let works: BTreeSet<&str> = assigned
        .filter(|at| scope.names(at))
        .map(|at| &*at.work)
        .collect();
    let mut images = answer.images;
    images.retain(|image| works.contains(image.work.as_str()));
    let mut bytes = 0;
    for image in &mut images {
        for text in [
            &mut image.kind,
            &mut image.namespace,
            &mut image.name,
            &mut image.container,
            &mut image.image,
        ] {
            redact_secrets(fleet, cluster, text);
            *text = clip(text, MAX_TEXT_BYTES);
        }
        bytes += image.encoded_len();
        if bytes > MAX_ANSWER_BYTES {
            return Err(NoImages::TooMany);
        }
    }
    Ok(images)
}

fn respond(
    fleet: &Fleet,
    cluster: &Key,
    images: Result<Vec<v1::RunningImage>, NoImages>,
) -> v1::ListImagesResponse {
    let mut response = v1::ListImagesResponse {
        cluster: cluster.name.to_string(),
        ..Default::default()
    };
    match images {
        Ok(images) => response.images = images,
        Err(error) => {
            let problem = match &error {
                NoImages::Query(error) => error.problem(),
                NoImages::TooMany => DiffProblem::Unanswered,
            };
            response.problem = problem.to_string();
            response.message = error.to_string();
            redact_secrets(fleet, cluster, &mut response.message);
        }
    }
    response
}
