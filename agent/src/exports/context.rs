//! The state through which the parts of `exports` talk to each other.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};
use towline_common::runtime::backoff::Backoff;

use super::{catalog::Catalog, offer::Offer, served::Served};
use crate::member::Member;

pub(super) const RETRY: Backoff = Backoff {
    first: Duration::from_millis(200),
    most: Duration::from_secs(30),
};

/// What the parts share.
pub(super) struct Context {
    pub(super) member: Member,
    pub(super) resync: Duration,
    /// None while the member cannot be read. The agent then says nothing, which the broker counts
    /// as silence.
    pub(super) offer: watch::Sender<Option<Arc<Offer>>>,
    pub(super) catalog: watch::Sender<Catalog>,
    pub(super) served: watch::Sender<Served>,
    /// A watch has found that its kind is not served.
    pub(super) lacks_crd: Notify,
}

/// Fewer failures in a row are not logged: a race with a watch, or a cut stream, mends itself.
pub(super) const FAILURES_TO_REPORT: u32 = 3;
