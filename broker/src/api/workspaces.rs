//! `WorkspaceService`.

use std::{ops::Bound, sync::Arc};

use tonic::{Request, Status};
use towline_common::model::{
    AtField, crypto::random, names::Name, spec::health, states::ApplyOutcome,
};
use towline_proto::v1::{self, workspace_service_server::WorkspaceService};

use super::{
    paging,
    request::{Reply, authenticated, reply},
    views::auth::workspace_view,
};
use crate::{
    content::Forecaster,
    fleet::{
        assignment::health_rules::{old_agents_warning, set_health_rules},
        auth::{
            workspace_values::set_workspace_values,
            workspaces::{create_workspace, delete_workspace, set_kept_revisions},
        },
    },
    state::State,
    store::bundles::Bundles,
};

pub(crate) struct WorkspaceApi {
    pub(crate) state: State,
    pub(crate) bundles: Arc<Bundles>,
    pub(crate) forecaster: Forecaster,
}

#[tonic::async_trait]
impl WorkspaceService for WorkspaceApi {
    async fn create_workspace(
        &self,
        request: Request<v1::CreateWorkspaceRequest>,
    ) -> Reply<v1::CreateWorkspaceResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let name = Name::label(&request.name).at("name")?;
        let salt = random();
        let written = self
            .state
            .write(caller.intent(request.validate_only), move |tx| {
                create_workspace(tx, &name, salt)
                    .map(|workspace| workspace_view(tx, &name, &workspace))
            });
        reply(v1::CreateWorkspaceResponse {
            workspace: Some(written.await?),
        })
    }

    async fn list_workspaces(
        &self,
        request: Request<v1::ListWorkspacesRequest>,
    ) -> Reply<v1::ListWorkspacesResponse> {
        let fleet = self.state.fleet();
        let (_, request) = authenticated(&self.state, request)?;
        let after = paging::after(&request.page_token)?;
        let found = fleet
            .workspaces
            .range((Bound::Excluded(after), Bound::Unbounded));
        let (workspaces, next_page_token) = paging::page(
            found.map(|(name, workspace)| (name, workspace_view(&fleet, name, workspace))),
            request.page_size,
        );
        reply(v1::ListWorkspacesResponse {
            workspaces,
            next_page_token,
        })
    }

    async fn get_workspace(
        &self,
        request: Request<v1::GetWorkspaceRequest>,
    ) -> Reply<v1::GetWorkspaceResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let name = caller.workspace(&self.state.fleet(), &request.name)?;
        let fleet = self.state.fleet();
        reply(v1::GetWorkspaceResponse {
            workspace: Some(workspace_view(&fleet, &name, fleet.workspace(&name)?)),
        })
    }

    async fn configure_workspace(
        &self,
        request: Request<v1::ConfigureWorkspaceRequest>,
    ) -> Reply<v1::ConfigureWorkspaceResponse> {
        let (caller, mut request) = authenticated(&self.state, request)?;
        let name = caller.workspace(&self.state.fleet(), &request.name)?;
        let rules = request.health_rules.take().map(|list| list.rules);
        let validate = move || {
            if let Some(rules) = &rules {
                health::validate(rules)?;
            }
            Ok::<_, Status>(rules)
        };
        let rules = self.bundles.run_blocking(validate).await??;
        let intent = caller.intent(request.validate_only);
        let workspaces = [name.clone()];
        let written =
            self.forecaster
                .write_in(&workspaces, intent, request.confirm.into(), move |tx| {
                    let kept_revisions = request.kept_revisions;
                    let mut outcome = set_workspace_values(tx, &name, request)?;
                    if let Some(kept) = kept_revisions
                        && set_kept_revisions(tx, &name, kept)? == ApplyOutcome::Configured
                    {
                        outcome = ApplyOutcome::Configured;
                    }
                    if let Some(rules) = rules
                        && set_health_rules(tx, &name, rules)? == ApplyOutcome::Configured
                    {
                        outcome = ApplyOutcome::Configured;
                    }
                    let workspace = workspace_view(tx, &name, tx.workspace(&name)?);
                    let warnings = old_agents_warning(tx, &name).into_iter().collect();
                    Ok(v1::ConfigureWorkspaceResponse {
                        workspace: Some(workspace),
                        outcome: outcome.to_string(),
                        warnings,
                    })
                });
        reply(written.await?)
    }

    async fn delete_workspace(
        &self,
        request: Request<v1::DeleteWorkspaceRequest>,
    ) -> Reply<v1::DeleteWorkspaceResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let name = Name::label(&request.name).at("name")?;
        self.state
            .write(caller.intent(request.validate_only), move |tx| {
                delete_workspace(tx, &name)
            })
            .await?;
        reply(v1::DeleteWorkspaceResponse {})
    }
}
