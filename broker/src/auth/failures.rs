//! Slows an address that keeps presenting bad tokens. A valid token always works, as many clients share an address.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tonic::Status;

use crate::metrics::Metrics;

const WINDOW: Duration = Duration::from_secs(60);
const FREE_FAILURES: u32 = 20;
const MAX_ADDRESSES: usize = 65_536;
const PENALTY: Duration = Duration::from_secs(1);

pub(crate) struct Failures(Mutex<(Instant, HashMap<IpAddr, u32>)>);

impl Failures {
    pub(crate) fn new() -> Self {
        Self(Mutex::new((Instant::now(), HashMap::new())))
    }

    fn count(&self, remote: IpAddr) -> u32 {
        let (since, counts) = &mut *self.0.lock();
        if since.elapsed() > WINDOW || counts.len() >= MAX_ADDRESSES {
            (*since, *counts) = (Instant::now(), HashMap::new());
        }
        *counts
            .entry(remote)
            .and_modify(|count| *count = count.saturating_add(1))
            .or_insert(1)
    }

    /// Returns the refusal to send, late if the address is over the limit.
    pub(crate) async fn refuse(
        &self,
        remote: IpAddr,
        refusal: Status,
        metrics: &Metrics,
    ) -> Status {
        let failures = self.count(remote);
        if failures <= FREE_FAILURES {
            metrics.refused("token");
            tracing::info!(%remote, "refused a token: {}", refusal.message());
            return refusal;
        }
        metrics.refused("failed_tokens");
        tokio::time::sleep(PENALTY).await;
        Status::resource_exhausted(format!(
            "{}; this address is over the limit of {FREE_FAILURES} failed tokens a minute",
            refusal.message()
        ))
    }
}
