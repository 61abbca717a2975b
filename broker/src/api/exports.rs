//! `ExportService`: the Services that clusters export, as users see them.

use std::{str::FromStr, sync::Arc};

use tonic::Request;
use towline_common::model::{AtField, exports::ServiceId};
use towline_proto::v1::{self, export_service_server::ExportService};

use super::{
    paging,
    request::{Reply, authenticated, optional, reply},
};
use crate::{agents::exports::Exports, state::State};

pub(crate) struct ExportApi {
    pub(crate) state: State,
    pub(crate) exports: Arc<Exports>,
}

#[tonic::async_trait]
impl ExportService for ExportApi {
    async fn list_services(
        &self,
        request: Request<v1::ListServicesRequest>,
    ) -> Reply<v1::ListServicesResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let workspace = caller.workspace(&self.state.fleet(), &request.workspace)?;
        let only = optional(&request.name, ServiceId::from_str).at("name")?;
        let after = optional(&request.page_token, ServiceId::from_str)
            .map_err(|_| paging::bad_token("pageToken"))?;
        let first = only.clone().or_else(|| after.clone()).unwrap_or_default();
        let services = self.exports.services(&workspace, &first);
        let services = services
            .filter(|(id, _)| Some(id) != after.as_ref())
            .take_while(|(id, _)| only.as_ref().is_none_or(|only| only == id));
        let (services, next_page_token) = paging::page(services, request.page_size);
        reply(v1::ListServicesResponse {
            services,
            next_page_token,
        })
    }
}
