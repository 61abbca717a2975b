//! `TokenService`.

use std::ops::Bound;

use tonic::{Request, Status};
use towline_common::model::{
    AtField,
    address::Address,
    clock::{Time, parse_duration},
    token::{JoinToken, TokenSecret},
};
use towline_proto::v1::{self, token_service_server::TokenService};

use super::{
    paging,
    request::{Reply, authenticated, reply},
    status::internal,
    views::auth::token_view,
};
use crate::{
    auth::Caller,
    fleet::{
        auth::tokens::{create_token, read_access_grant, read_join_grant, revoke_token},
        records::Grant,
    },
    state::State,
};

pub(crate) struct TokenApi {
    pub(crate) state: State,
    /// The address that goes into join tokens.
    pub(crate) advertised: Address,
}

impl TokenApi {
    /// A dry run returns no secret.
    async fn create_token(
        &self,
        caller: &Caller,
        workspace: &str,
        grant: Grant,
        ttl: &str,
        validate_only: bool,
    ) -> Result<(v1::Token, Option<TokenSecret>), Status> {
        let default_ttl = if matches!(grant, Grant::Join(_)) {
            "24h"
        } else {
            "720h"
        };
        let ttl = parse_duration(if ttl.is_empty() { default_ttl } else { ttl }).at("ttl")?;
        let workspace = caller.workspace(&self.state.fleet(), workspace)?;
        let written = self.state.write(caller.intent(validate_only), move |tx| {
            let secret = TokenSecret::generate();
            let token = create_token(tx, &workspace, &secret, grant, ttl)?;
            let view = token_view(&secret.id(), &token, tx.now);
            let secret = if validate_only { None } else { Some(secret) };
            Ok((view, secret))
        });
        Ok(written.await?)
    }
}

#[tonic::async_trait]
impl TokenService for TokenApi {
    async fn create_join_token(
        &self,
        request: Request<v1::CreateJoinTokenRequest>,
    ) -> Reply<v1::CreateJoinTokenResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let grant = read_join_grant(request.grant.unwrap_or_default())?;
        let ca_fingerprint = self
            .state
            .fleet()
            .authority
            .fingerprint()
            .map_err(internal)?;
        let (token, secret) = self
            .create_token(
                &caller,
                &request.workspace,
                grant,
                &request.ttl,
                request.validate_only,
            )
            .await?;
        let secret = secret.map(|secret| {
            JoinToken {
                broker: self.advertised.clone(),
                ca_fingerprint,
                secret,
            }
            .reveal()
        });
        reply(v1::CreateJoinTokenResponse {
            token: Some(token),
            secret: secret.unwrap_or_default(),
        })
    }

    async fn create_access_token(
        &self,
        request: Request<v1::CreateAccessTokenRequest>,
    ) -> Reply<v1::CreateAccessTokenResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let grant = read_access_grant(request.grant.unwrap_or_default())?;
        let (token, secret) = self
            .create_token(
                &caller,
                &request.workspace,
                grant,
                &request.ttl,
                request.validate_only,
            )
            .await?;
        reply(v1::CreateAccessTokenResponse {
            token: Some(token),
            secret: secret
                .map(|secret| secret.reveal_as_access())
                .unwrap_or_default(),
        })
    }

    async fn list_tokens(
        &self,
        request: Request<v1::ListTokensRequest>,
    ) -> Reply<v1::ListTokensResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let fleet = self.state.fleet();
        let workspace = caller.workspace(&self.state.fleet(), &request.workspace)?;
        let now = Time::now();
        let found = fleet
            .tokens
            .range::<_, String>((Bound::Excluded(request.page_token), Bound::Unbounded));
        let found = found.filter(|(_, token)| token.workspace.as_ref() == Some(&workspace));
        let (tokens, next_page_token) = paging::page(
            found.map(|(id, token)| (id, token_view(id, token, now))),
            request.page_size,
        );
        reply(v1::ListTokensResponse {
            tokens,
            next_page_token,
        })
    }

    async fn revoke_token(
        &self,
        request: Request<v1::RevokeTokenRequest>,
    ) -> Reply<v1::RevokeTokenResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let workspace = caller.workspace(&self.state.fleet(), &request.workspace)?;
        self.state
            .write(caller.intent(request.validate_only), move |tx| {
                revoke_token(tx, &workspace, &request.name)
            })
            .await?;
        reply(v1::RevokeTokenResponse {})
    }
}
