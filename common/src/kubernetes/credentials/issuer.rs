//! Trades a refresh token for new tokens at an OpenID Connect issuer.

use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use rustls::ClientConfig;
use serde::Deserialize;
use serde_json::Value;
use tonic::body::Body;

use super::{
    error::{CredentialError, OidcError},
    files::data_or_file,
    headers::{basic, percent_encode},
};
use crate::{
    kubernetes::{
        blocking::run_blocking,
        dial::{Pool, Route},
        kubeconfig::AuthProvider,
        proxy,
        tls::{Authorities, Tls},
    },
    model::text::causes,
};

const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 10;
/// OAuth's own. Any other word of an issuer's could quote a token.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

/// The issuer's answer to a refresh.
#[derive(Deserialize)]
pub(super) struct Grant {
    pub(super) id_token: Option<String>,
    pub(super) refresh_token: Option<String>,
}

pub(super) async fn refresh(
    provider: &AuthProvider,
    refresh_token: &str,
) -> Result<Grant, OidcError> {
    let entry = |key: &str| provider.config.get(key).map_or("", String::as_str);
    let required = |key| match entry(key) {
        "" => Err(OidcError::Missing(key)),
        value => Ok(value),
    };
    if refresh_token.is_empty() {
        return Err(OidcError::Missing("refresh-token"));
    }
    let url = required("idp-issuer-url")?;
    let client_id = percent_encode(required("client-id")?);
    let client_secret = percent_encode(entry("client-secret"));
    let authority_data = entry("idp-certificate-authority-data").to_owned();
    let authority_file = entry("idp-certificate-authority").to_owned();
    let issuer =
        run_blocking(move || Issuer::trusting(&authority_data, Path::new(&authority_file)));
    let issuer = issuer
        .await
        .map_err(|error| OidcError::Settings(Box::new(error)))?;
    let exchange = async {
        let endpoint = issuer.token_endpoint(url).await?;
        issuer
            .grant(
                &endpoint,
                &client_id,
                &client_secret,
                &percent_encode(refresh_token),
            )
            .await
    };
    match tokio::time::timeout(REFRESH_TIMEOUT, exchange).await {
        Ok(outcome) => outcome,
        Err(_elapsed) => Err(OidcError::TimedOut(REFRESH_TIMEOUT)),
    }
}

struct Issuer(Arc<ClientConfig>);

impl Issuer {
    fn trusting(data: &str, file: &Path) -> Result<Self, CredentialError> {
        let pem = data_or_file("idp-certificate-authority", data, file)?;
        let authorities = pem.map_or(Authorities::System, Authorities::Pem);
        let tls = Tls {
            authorities,
            identity: None,
        };
        Ok(Self(tls.config()?))
    }

    async fn token_endpoint(&self, issuer_url: &str) -> Result<String, OidcError> {
        let mut url = format!(
            "{}/.well-known/openid-configuration",
            issuer_url.trim_end_matches('/')
        );
        for _ in 0..MAX_REDIRECTS {
            let response = self.send(Request::get(&url), String::new()).await?;
            let location = response
                .headers()
                .get(header::LOCATION)
                .and_then(|value| value.to_str().ok());
            let status = response.status();
            let no_endpoint = OidcError::NoEndpoint(status.as_u16());
            if let Some(location) = location
                && status.is_redirection()
            {
                url = redirected(&url, location).ok_or(no_endpoint)?;
                continue;
            }
            let document: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            return match document["token_endpoint"].as_str() {
                Some(endpoint) if status == StatusCode::OK => Ok(endpoint.into()),
                _ => Err(no_endpoint),
            };
        }
        Err(OidcError::EndlessRedirects)
    }

    /// The arguments are percent-encoded. Issuers differ on where the client is named, so both
    /// places are tried.
    async fn grant(
        &self,
        endpoint: &str,
        id: &str,
        secret: &str,
        refresh_token: &str,
    ) -> Result<Grant, OidcError> {
        let post = || {
            Request::post(endpoint)
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        };
        let mut form = format!("grant_type=refresh_token&refresh_token={refresh_token}");
        let login = basic(id, secret).map_err(|error| OidcError::Settings(Box::new(error)))?;
        let mut response = self
            .send(post().header(header::AUTHORIZATION, login), form.clone())
            .await?;
        if !response.status().is_success() {
            form += &format!("&client_id={id}");
            if !secret.is_empty() {
                form += &format!("&client_secret={secret}");
            }
            response = self.send(post(), form).await?;
        }
        if response.status().is_success() {
            return serde_json::from_slice(response.body()).map_err(|_| OidcError::NoIdToken);
        }
        let refusal: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let code = ERROR_CODES
            .into_iter()
            .find(|code| refusal["error"] == *code)
            .unwrap_or("no OAuth error code");
        Err(OidcError::Refused {
            status: response.status().as_u16(),
            code,
        })
    }

    async fn send(
        &self,
        request: http::request::Builder,
        body: String,
    ) -> Result<Response<Bytes>, OidcError> {
        let unreachable =
            |error: &(dyn std::error::Error + 'static)| OidcError::Unreachable(causes(error));
        let request = request
            .header(header::ACCEPT, "application/json")
            .header(header::USER_AGENT, "towline");
        let request = request
            .body(Body::new(Full::new(Bytes::from(body))))
            .map_err(|error| unreachable(&error))?;
        let proxy = proxy::from_environment(request.uri()).map_err(|error| unreachable(&error))?;
        let pool = Pool::new(
            Route {
                proxy,
                ..Route::default()
            },
            self.0.clone(),
        );
        let (head, body) = pool
            .send(request)
            .await
            .map_err(|error| unreachable(&error))?
            .into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES)
            .collect()
            .await
            .map_err(|error| unreachable(&*error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

/// None for a step down from HTTPS: the document says where the refresh token goes.
fn redirected(from: &str, location: &str) -> Option<String> {
    let from: Uri = from.parse().ok()?;
    let scheme = from.scheme_str()?;
    if location.starts_with('/') {
        return Some(format!("{scheme}://{}{location}", from.authority()?));
    }
    (scheme == "http" || location.starts_with("https://")).then(|| location.to_owned())
}
