//! Keeps out other sites, and other users of this machine.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    extract::{Request, State},
    http::{
        HeaderMap, HeaderValue,
        header::{AUTHORIZATION, HOST, ORIGIN},
        uri::Authority,
    },
    middleware::Next,
    response::Response,
};
use towline_common::model::crypto::{random, sha256};

use super::response::Rejection;

const SECURITY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// The page holds the key in its origin's storage and sends it as a header. A cookie would go to
/// every port of localhost, and along with requests that other sites make.
pub(super) struct Guard {
    key: String,
}

impl Guard {
    pub(super) fn new() -> Self {
        Self {
            key: hex::encode(random::<24>()),
        }
    }

    /// The key is in the fragment, which a browser sends to no server.
    pub(super) fn login_url(&self, address: SocketAddr) -> String {
        format!("http://{address}/#key={}", self.key)
    }

    fn has_key(&self, headers: &HeaderMap) -> bool {
        let shown = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        // Comparing hashes, the time taken says nothing about the key.
        shown.is_some_and(|shown| sha256(shown) == sha256(self.key.as_bytes()))
    }
}

/// A site can point its own name at loopback, so only loopback's names pass. The port is free, for
/// `ssh -L`.
fn is_own_site(headers: &HeaderMap) -> bool {
    let Some(authority) = headers
        .get(HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok())
    else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let is_own_origin = |origin: &HeaderValue| *origin == format!("http://{authority}");
    is_loopback && headers.get(ORIGIN).is_none_or(is_own_origin)
}

pub(super) async fn require_own_site(request: Request, next: Next) -> Result<Response, Rejection> {
    if !is_own_site(request.headers()) {
        return Err(Rejection::ForeignSite);
    }
    Ok(next.run(request).await)
}

pub(super) async fn require_key(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Result<Response, Rejection> {
    if !guard.has_key(request.headers()) {
        return Err(Rejection::WrongKey);
    }
    Ok(next.run(request).await)
}

pub(super) async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
