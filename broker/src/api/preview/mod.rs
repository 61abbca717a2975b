//! `PreviewService`.

mod diffing;

use tonic::{Request, Status};
use towline_common::model::{AtField, names::Name, states::Role};
use towline_proto::v1::{self, preview_service_server::PreviewService};

use super::{Api, Outbound, Reply, applying::Content, reply};
use crate::{
    fleet::records::AssignmentKey,
    render::{redact, render_redacted},
};

#[tonic::async_trait]
impl PreviewService for Api {
    type DiffWorksStream = Outbound<v1::DiffWorksResponse>;

    async fn render_work(
        &self,
        request: Request<v1::RenderWorkRequest>,
    ) -> Reply<v1::RenderWorkResponse> {
        let (caller, request) = self.open(request)?;
        let (fleet, key) = (
            self.0.ledger.fleet(),
            self.work_key(&caller, &request.workspace, &request.name)?,
        );
        let cluster = key.beside(&Name::cluster(&request.cluster).at("cluster")?);
        let latest = &fleet.work(&key)?.latest;
        fleet.cluster(&cluster)?;
        let recipe = fleet.recipe_for(&key, &cluster);
        let overrides = recipe
            .iter()
            .flat_map(|recipe| &recipe.overrides)
            .map(|index| *index as u32)
            .collect();
        let assignment = fleet
            .assignments
            .get(&AssignmentKey::new(&key, &cluster.name));
        let chosen = assignment.is_some_and(|assignment| !assignment.is_leaving());
        let mut spec = self.0.bundles.read(latest.digest, Ok).await?;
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
            Ok(spec.manifests)
        };
        // However small the template is, patches and values can make much of it.
        let manifests = self.0.bundles.heavy(show).await?;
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
        let (caller, request) = self.open(request)?;
        let tried = self
            .try_works(caller.clone(), request.works, Content::New)
            .await?;
        self.stream(|sink| diffing::run(self.clone(), caller, tried, request.live, sink))
    }
}
