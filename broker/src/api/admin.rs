//! `WorkspaceService` and `BrokerService`: the calls about workspaces, and the broker as a whole.

use std::ops::Bound;

use tonic::Request;
use towline_common::{
    VERSION,
    model::{AtField, crypto::random, names::Name, spec::health, states::Outcome},
};
use towline_proto::v1::{
    self, broker_service_server::BrokerService, workspace_service_server::WorkspaceService,
};

use super::{Api, Reply, internal, paging, reply};
use crate::fleet::{FleetError, events::Event, health_rules, views, workspaces};

#[tonic::async_trait]
impl WorkspaceService for Api {
    async fn create_workspace(
        &self,
        request: Request<v1::CreateWorkspaceRequest>,
    ) -> Reply<v1::CreateWorkspaceResponse> {
        let (caller, request) = self.open(request)?;
        let (name, salt) = (Name::label(&request.name).at("name")?, random());
        let written = self
            .0
            .ledger
            .write(caller.intent(request.validate_only), move |tx| {
                workspaces::create(tx, &name, salt)
                    .map(|workspace| views::workspace(tx, &name, &workspace))
            });
        reply(v1::CreateWorkspaceResponse {
            workspace: Some(written.await?),
        })
    }

    async fn list_workspaces(
        &self,
        request: Request<v1::ListWorkspacesRequest>,
    ) -> Reply<v1::ListWorkspacesResponse> {
        let (fleet, request) = (self.0.ledger.fleet(), self.open(request)?.1);
        let found = fleet.workspaces.range((
            Bound::Excluded(paging::after(&request.page_token)?),
            Bound::Unbounded,
        ));
        let (workspaces, next_page_token) = paging::page(
            found.map(|(name, workspace)| (name, views::workspace(&fleet, name, workspace))),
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
        let (caller, request) = self.open(request)?;
        let name = self.workspace(&caller, &request.name)?;
        let fleet = self.0.ledger.fleet();
        reply(v1::GetWorkspaceResponse {
            workspace: Some(views::workspace(&fleet, &name, fleet.workspace(&name)?)),
        })
    }

    async fn configure_workspace(
        &self,
        request: Request<v1::ConfigureWorkspaceRequest>,
    ) -> Reply<v1::ConfigureWorkspaceResponse> {
        let (caller, request) = self.open(request)?;
        let name = self.workspace(&caller, &request.name)?;
        let rules = request.health_rules.map(|list| list.rules);
        let validate = move || {
            rules.as_deref().map_or(Ok(()), health::validate)?;
            Ok(rules)
        };
        let rules = self.0.bundles.heavy(validate).await?;
        let written = self
            .0
            .ledger
            .write(caller.intent(request.validate_only), move |tx| {
                let outcome = match rules {
                    Some(rules) => health_rules::set(tx, &name, rules)?,
                    None => Outcome::Unchanged,
                };
                let workspace = views::workspace(tx, &name, tx.workspace(&name)?);
                let warnings = health_rules::warning(tx, &name).into_iter().collect();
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
        let (caller, request) = self.open(request)?;
        let name = Name::label(&request.name).at("name")?;
        self.0
            .ledger
            .write(caller.intent(request.validate_only), move |tx| {
                workspaces::delete(tx, &name)
            })
            .await?;
        reply(v1::DeleteWorkspaceResponse {})
    }
}

#[tonic::async_trait]
impl BrokerService for Api {
    async fn get_info(&self, request: Request<v1::GetInfoRequest>) -> Reply<v1::GetInfoResponse> {
        let (caller, _) = self.open(request)?;
        let authority = self.0.ledger.fleet().authority.clone();
        reply(v1::GetInfoResponse {
            version: VERSION.into(),
            broker_id: authority.broker_id.clone(),
            user: caller.user,
            role: caller.role.to_string(),
            workspace: caller.home.as_deref().unwrap_or_default().into(),
            ca_bundle: authority.bundle(),
        })
    }

    async fn rotate_ca(
        &self,
        request: Request<v1::RotateCaRequest>,
    ) -> Reply<v1::RotateCaResponse> {
        let (caller, request) = self.open(request)?;
        let next = self
            .0
            .ledger
            .fleet()
            .authority
            .rotated(towline_common::model::clock::Time::now())
            .map_err(internal)?;
        let response = v1::RotateCaResponse {
            ca_bundle: next.bundle(),
            fingerprint: hex::encode(next.fingerprint().map_err(internal)?),
        };
        let event = Event::new(
            "CaRotated",
            format!(
                "generation {}, fingerprint {}",
                next.generation(),
                response.fingerprint
            ),
        );
        let written = self.0.ledger.write(caller.intent(request.validate_only), move |tx| {
            if tx.authority.generation() + 1 != next.generation() {
                return Err(FleetError::Conflict(
                    "the CA was rotated by somebody else just now; there is no need to rotate it again".into(),
                ));
            }
            tx.put_authority(next);
            tx.record(event);
            Ok(response)
        });
        reply(written.await?)
    }
}
