//! `PreviewService`.

mod diffing;

use std::sync::Arc;

use diffing::Baseline;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status};
use towline_common::model::{AtField, names::Name, states::Role};
use towline_proto::v1::{self, preview_service_server::PreviewService};

use crate::{
    agents::queries::Queries,
    api::{
        apply::{Applier, ContentSource},
        request::{Reply, authenticated, reply},
        streams::{self, Outbound},
    },
    fleet::{assignment::recipe::latest_recipe, records::AssignmentKey},
    render::{redact, render_redacted},
    state::State,
    store::bundles::Bundles,
};

#[derive(Clone)]
pub(crate) struct PreviewApi {
    pub(crate) state: State,
    pub(crate) bundles: Arc<Bundles>,
    pub(crate) queries: Arc<Queries>,
    pub(crate) applier: Applier,
    pub(crate) stop: CancellationToken,
}

#[tonic::async_trait]
impl PreviewService for PreviewApi {
    type DiffWorksStream = Outbound<v1::DiffWorksResponse>;

    async fn render_work(
        &self,
        request: Request<v1::RenderWorkRequest>,
    ) -> Reply<v1::RenderWorkResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let fleet = self.state.fleet();
        let key = caller.work_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let cluster = key.beside(&Name::cluster(&request.cluster).at("cluster")?);
        let latest = &fleet.work(&key)?.latest;
        fleet.cluster(&cluster)?;
        let recipe = latest_recipe(&fleet, &key, &cluster);
        let overrides = recipe
            .iter()
            .flat_map(|recipe| &recipe.overrides)
            .map(|index| *index as u32)
            .collect();
        let assignment = fleet
            .assignments
            .get(&AssignmentKey::new(&key, &cluster.name));
        let chosen = assignment.is_some_and(|assignment| !assignment.is_leaving());
        let mut spec = self
            .bundles
            .with_stored_spec(latest.digest, std::convert::identity)
            .await?;
        let show = move || {
            if let Some(recipe) = recipe {
                spec = render_redacted(&spec, &recipe).map_err(|problem| {
                    Status::failed_precondition(format!(
                        "it cannot be rendered for {:?}: {problem}",
                        cluster.name
                    ))
                })?;
            }
            if caller.role == Role::Viewer {
                redact(&mut spec);
            }
            Ok::<_, Status>(spec.manifests)
        };
        // However small the template is, patches and values can make much of it.
        let manifests = self.bundles.run_blocking(show).await??;
        reply(v1::RenderWorkResponse {
            manifests,
            revision: latest.number,
            chosen,
            overrides,
        })
    }

    async fn diff_works(
        &self,
        request: Request<v1::DiffWorksRequest>,
    ) -> Reply<Self::DiffWorksStream> {
        let (caller, request) = authenticated(&self.state, request)?;
        let dry_run = self
            .applier
            .dry_run(caller.clone(), request.works, ContentSource::New)
            .await?;
        let baseline = if request.live {
            Baseline::Live
        } else {
            Baseline::Stored
        };
        streams::spawn(&self.stop, |sink| {
            diffing::run(self.clone(), caller, dry_run, baseline, sink)
        })
    }
}
