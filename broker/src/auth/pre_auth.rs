//! Bounds the connections that have not yet shown a valid credential, handshakes included.
//!
//! When it is full the oldest is dropped. An honest client is through in a moment, so one that
//! holds connections open cannot keep others out, even from the same address.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

/// Nobody is dropped sooner than this: a fleet that reconnects at once waits in the kernel's
/// backlog instead.
const MIN_EVICTION_DELAY: Duration = Duration::from_secs(2);
/// While others are getting through, a slow handshake is more likely a busy network, and dropping
/// it wastes its work.
const MAX_EVICTION_DELAY: Duration = towline_common::runtime::net::HANDSHAKE_TIMEOUT;

#[derive(Clone)]
pub(crate) struct PreAuthLimiter(Arc<Shared>);

struct Shared {
    capacity: usize,
    waiting: Mutex<Waiting>,
    vacancy: Notify,
}

#[derive(Default)]
struct Waiting {
    last_number: u64,
    last_admission: Option<Instant>,
    /// By the number of their permit, and so oldest first.
    connections: BTreeMap<u64, Unauthenticated>,
}

struct Unauthenticated {
    accepted: Instant,
    evicted: CancellationToken,
}

/// One connection's place among those that have not authenticated. Dropping it frees the place.
pub(crate) struct Permit {
    shared: Arc<Shared>,
    number: u64,
    evicted: CancellationToken,
}

impl PreAuthLimiter {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(Arc::new(Shared {
            capacity,
            waiting: Mutex::default(),
            vacancy: Notify::new(),
        }))
    }

    pub(crate) async fn acquire(&self) -> Permit {
        loop {
            match self.try_acquire(Instant::now()) {
                Ok(permit) => return permit,
                Err(until) => {
                    // Either way there may be room.
                    drop(tokio::time::timeout_at(until, self.0.vacancy.notified()).await);
                }
            }
        }
    }

    /// The error says when the oldest connection may be evicted.
    fn try_acquire(&self, now: Instant) -> Result<Permit, Instant> {
        let waiting = &mut *self.0.waiting.lock();
        if waiting.connections.len() >= self.0.capacity
            && let Some(oldest) = waiting.connections.first_entry()
        {
            let accepted = oldest.get().accepted;
            let last_progress = accepted.max(waiting.last_admission.unwrap_or(accepted));
            let evict_at = (last_progress + MIN_EVICTION_DELAY).min(accepted + MAX_EVICTION_DELAY);
            if evict_at > now {
                return Err(evict_at);
            }
            oldest.remove().evicted.cancel();
        }
        waiting.last_number += 1;
        let evicted = CancellationToken::new();
        let connection = Unauthenticated {
            accepted: now,
            evicted: evicted.clone(),
        };
        waiting.connections.insert(waiting.last_number, connection);
        Ok(Permit {
            shared: self.0.clone(),
            number: waiting.last_number,
            evicted,
        })
    }
}

impl Permit {
    fn admit(self) {
        self.shared.waiting.lock().last_admission = Some(Instant::now());
    }

    /// Cancelled when the connection must close to make room.
    pub(crate) fn evicted(&self) -> CancellationToken {
        self.evicted.clone()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.shared.waiting.lock().connections.remove(&self.number);
        self.shared.vacancy.notify_one();
    }
}

/// The other end of a connection.
#[derive(Clone)]
pub(crate) struct Remote {
    pub(crate) address: IpAddr,
    permit: Arc<Mutex<Option<Permit>>>,
}

impl Remote {
    pub(crate) fn new(address: IpAddr, permit: Permit) -> Self {
        Self {
            address,
            permit: Arc::new(Mutex::new(Some(permit))),
        }
    }

    /// It has shown a valid credential, and no longer counts against the limit for those that have
    /// not.
    pub(crate) fn admit(&self) {
        if let Some(permit) = self.permit.lock().take() {
            permit.admit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_guest_stays_longer_while_others_get_through_but_not_for_ever() {
        let limiter = PreAuthLimiter::new(1);
        let accepted = Instant::now();
        let slow = limiter.try_acquire(accepted).ok().unwrap();
        let stay = |last_admission| {
            limiter.0.waiting.lock().last_admission = last_admission;
            limiter.try_acquire(accepted).err().unwrap() - accepted
        };
        assert_eq!(stay(None), MIN_EVICTION_DELAY);
        assert_eq!(
            stay(Some(accepted + MIN_EVICTION_DELAY)),
            2 * MIN_EVICTION_DELAY
        );
        assert_eq!(
            stay(Some(accepted + MAX_EVICTION_DELAY)),
            MAX_EVICTION_DELAY
        );
        assert!(!slow.evicted().is_cancelled());
        assert!(
            limiter.try_acquire(accepted + MAX_EVICTION_DELAY).is_ok()
                && slow.evicted().is_cancelled()
        );
    }
}
