//! `BrokerService`: the calls about the broker as a whole.

use tonic::Request;
use towline_common::{VERSION, model::clock::Time};
use towline_proto::v1::{self, broker_service_server::BrokerService};

use super::{
    request::{Reply, authenticated, reply},
    status::internal,
};
use crate::{
    fleet::model::{error::DecisionError, event::Event},
    state::State,
};

pub(crate) struct BrokerApi {
    pub(crate) state: State,
}

#[tonic::async_trait]
impl BrokerService for BrokerApi {
    async fn get_info(&self, request: Request<v1::GetInfoRequest>) -> Reply<v1::GetInfoResponse> {
        let (caller, _) = authenticated(&self.state, request)?;
        let authority = self.state.fleet().authority.clone();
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
        let (caller, request) = authenticated(&self.state, request)?;
        let next = self
            .state
            .fleet()
            .authority
            .rotated(Time::now())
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
        let written = self
            .state
            .write(caller.intent(request.validate_only), move |tx| {
                if tx.authority.generation() + 1 != next.generation() {
                    return Err(DecisionError::CaAlreadyRotated);
                }
                tx.put_authority(next);
                tx.record_action(event);
                Ok(response)
            });
        reply(written.await?)
    }
}
