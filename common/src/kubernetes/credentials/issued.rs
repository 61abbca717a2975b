//! A credential that expires, and when to renew it.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use crate::kubernetes::tls::Identity;

/// The most by which a credential is renewed ahead of its expiry.
pub(super) const EXPIRY_MARGIN: Duration = Duration::from_secs(10);

/// What a plugin or an identity provider gave.
#[derive(Clone)]
pub(super) struct Issued {
    pub(super) token: String,
    pub(super) identity: Option<Identity>,
    /// None if it is good until it is refused.
    pub(super) renew_at: Option<Instant>,
    pub(super) expiry: Option<Timestamp>,
}

/// A little ahead of `expiry`, so that no request is sent with a credential's last moment.
pub(super) fn renewal_time(expiry: Timestamp) -> Option<Instant> {
    let life = Duration::try_from(expiry.duration_since(Timestamp::now())).unwrap_or_default();
    Instant::now().checked_add(life - (life / 10).min(EXPIRY_MARGIN))
}
