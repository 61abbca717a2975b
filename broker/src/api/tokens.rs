//! `TokenService`.

use std::ops::Bound;

use tonic::{Request, Status};
use towline_common::model::{
    AtField,
    clock::{Time, parse_duration},
    token::{JoinToken, TokenSecret},
};
use towline_proto::v1::{self, token_service_server::TokenService};

use super::{Api, Reply, internal, paging, reply};
use crate::{
    auth::Caller,
    fleet::{records::Grant, tokens, views},
};

impl Api {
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
        let workspace = self.workspace(caller, workspace)?;
        let written = self
            .0
            .ledger
            .write(caller.intent(validate_only), move |tx| {
                let secret = TokenSecret::generate();
                let token = tokens::create(tx, &workspace, &secret, grant, ttl)?;
                Ok((
                    views::token(&secret.id(), &token, tx.now),
                    (!validate_only).then_some(secret),
                ))
            });
        written.await
    }
}

#[tonic::async_trait]
impl TokenService for Api {
    async fn create_join_token(
        &self,
        request: Request<v1::CreateJoinTokenRequest>,
    ) -> Reply<v1::CreateJoinTokenResponse> {
        let (caller, request) = self.open(request)?;
        let grant = Grant::join(request.grant.unwrap_or_default())?;
        let ca_fingerprint = self
            .0
            .ledger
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
                broker: self.0.advertised.clone(),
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
        let (caller, request) = self.open(request)?;
        let grant = Grant::access(request.grant.unwrap_or_default())?;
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
        let (caller, request) = self.open(request)?;
        let (fleet, workspace, now) = (
            self.0.ledger.fleet(),
            self.workspace(&caller, &request.workspace)?,
            Time::now(),
        );
        let found = fleet
            .tokens
            .range::<_, String>((Bound::Excluded(request.page_token), Bound::Unbounded));
        let found = found.filter(|(_, token)| token.workspace.as_ref() == Some(&workspace));
        let (tokens, next_page_token) = paging::page(
            found.map(|(id, token)| (id, views::token(id, token, now))),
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
        let (caller, request) = self.open(request)?;
        let workspace = self.workspace(&caller, &request.workspace)?;
        self.0
            .ledger
            .write(caller.intent(request.validate_only), move |tx| {
                tokens::revoke(tx, &workspace, &request.name)
            })
            .await?;
        reply(v1::RevokeTokenResponse {})
    }
}
