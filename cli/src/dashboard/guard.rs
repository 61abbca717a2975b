//! Keeps out other sites, and other users of this machine.

use std::net::{IpAddr, SocketAddr};

use http::{
    HeaderMap,
    header::{AUTHORIZATION, HOST, ORIGIN},
    uri::Authority,
};
use towline_common::model::crypto::{random, sha256};

/// The page holds the key in its origin's storage and sends it as a header. A cookie would go to every port of
/// localhost, and along with requests that other sites make.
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

    pub(super) fn has_key(&self, headers: &HeaderMap) -> bool {
        let shown = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        // Comparing hashes, the time taken says nothing about the key.
        shown.is_some_and(|shown| sha256(shown) == sha256(self.key.as_bytes()))
    }
}

/// A site can point its own name at loopback, so only loopback's names pass. The port is free, for `ssh -L`.
pub(super) fn is_own_site(headers: &HeaderMap) -> bool {
    let Some(authority) = headers
        .get(HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok())
    else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    (host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
        && headers
            .get(ORIGIN)
            .is_none_or(|origin| *origin == format!("http://{authority}"))
}
