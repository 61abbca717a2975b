//! `PreviewService`.

mod comparison;
mod diffing;
mod rendering;
mod revisions;

use std::sync::Arc;

use comparison::Baseline;
use tokio_util::sync::CancellationToken;
use tonic::Request;
use towline_common::model::{AtField, names::Name};
use towline_proto::v1::{self, preview_service_server::PreviewService};

use crate::{
    agents::queries::Queries,
    api::{
        apply::Applier,
        request::{Reply, authenticated, reply},
        streams::{self, Outbound},
    },
    content::ContentMaker,
    fleet::records::AssignmentKey,
    scheduler::Scheduler,
    state::State,
    store::bundles::Bundles,
};

#[derive(Clone)]
pub(crate) struct PreviewApi {
    pub(crate) state: State,
    pub(crate) bundles: Arc<Bundles>,
    pub(crate) queries: Arc<Queries>,
    pub(crate) applier: Applier,
    pub(crate) maker: Arc<ContentMaker>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) stop: CancellationToken,
}

#[tonic::async_trait]
impl PreviewService for PreviewApi {
    type DiffWorksStream = Outbound<v1::DiffWorksResponse>;
    type DiffRevisionsStream = Outbound<v1::DiffRevisionsResponse>;

    async fn render_work(
        &self,
        request: Request<v1::RenderWorkRequest>,
    ) -> Reply<v1::RenderWorkResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let fleet = self.state.fleet();
        let key = caller.work_key(&fleet, &request.workspace, &request.name)?;
        let cluster = Name::cluster(&request.cluster).at("cluster")?;
        let at = AssignmentKey::new(&key, &cluster);
        reply(rendering::show(self, &fleet, &at, caller.role).await?)
    }

    async fn diff_revisions(
        &self,
        request: Request<v1::DiffRevisionsRequest>,
    ) -> Reply<Self::DiffRevisionsStream> {
        let (caller, request) = authenticated(&self.state, request)?;
        let messages = revisions::compare(self, &caller, &request).await?;
        streams::spawn(&self.stop, |sink| async move {
            for message in messages {
                sink.send(message).await?;
            }
            Ok(())
        })
    }

    async fn diff_works(
        &self,
        request: Request<v1::DiffWorksRequest>,
    ) -> Reply<Self::DiffWorksStream> {
        let (caller, request) = authenticated(&self.state, request)?;
        let is_live = request.live;
        let dry_run = self.applier.dry_run_folder(caller.clone(), request).await?;
        let baseline = if is_live {
            Baseline::Live
        } else {
            Baseline::Stored
        };
        streams::spawn(&self.stop, |sink| {
            diffing::run(self.clone(), caller, dry_run, baseline, sink)
        })
    }
}
