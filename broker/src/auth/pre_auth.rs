//! Bounds the connections that have not yet shown a valid credential, handshakes included.
//!
//! When it is full the oldest is dropped. An honest client is through in a moment, so one that holds connections open
//! cannot keep others out, even from the same address.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

/// Nobody is dropped sooner than this: a fleet that reconnects at once waits in the kernel's backlog instead.
const FAIR_STAY: Duration = Duration::from_secs(2);
/// While others are getting through, a slow handshake is more likely a busy network, and dropping it wastes its work.
const LONGEST_STAY: Duration = towline_common::runtime::net::HANDSHAKE_TIMEOUT;

#[derive(Clone)]
pub(crate) struct Lobby(Arc<Room>);

struct Room {
    capacity: usize,
    waiting: Mutex<Waiting>,
    vacancy: Notify,
}

#[derive(Default)]
struct Waiting {
    next: u64,
    last_admission: Option<Instant>,
    guests: BTreeMap<u64, (Instant, CancellationToken)>,
}

pub(crate) struct Ticket {
    room: Arc<Room>,
    number: u64,
    evicted: CancellationToken,
}

impl Lobby {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(Arc::new(Room {
            capacity,
            waiting: Mutex::default(),
            vacancy: Notify::new(),
        }))
    }

    pub(crate) async fn enter(&self) -> Ticket {
        loop {
            match self.try_enter(Instant::now()) {
                Ok(ticket) => return ticket,
                Err(until) => drop(tokio::time::timeout_at(until, self.0.vacancy.notified()).await),
            }
        }
    }

    fn try_enter(&self, now: Instant) -> Result<Ticket, Instant> {
        let waiting = &mut *self.0.waiting.lock();
        if waiting.guests.len() >= self.0.capacity
            && let Some(oldest) = waiting.guests.first_entry()
        {
            let came = oldest.get().0;
            let fair_until = (came.max(waiting.last_admission.unwrap_or(came)) + FAIR_STAY)
                .min(came + LONGEST_STAY);
            if fair_until > now {
                return Err(fair_until);
            }
            oldest.remove().1.cancel();
        }
        waiting.next += 1;
        let evicted = CancellationToken::new();
        waiting.guests.insert(waiting.next, (now, evicted.clone()));
        Ok(Ticket {
            room: self.0.clone(),
            number: waiting.next,
            evicted,
        })
    }
}

impl Ticket {
    fn admit(self) {
        self.room.waiting.lock().last_admission = Some(Instant::now());
    }

    pub(crate) fn evicted(&self) -> CancellationToken {
        self.evicted.clone()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.room.waiting.lock().guests.remove(&self.number);
        self.room.vacancy.notify_one();
    }
}

/// The other end of a connection.
#[derive(Clone)]
pub(crate) struct Remote {
    pub(crate) address: IpAddr,
    ticket: Arc<Mutex<Option<Ticket>>>,
}

impl Remote {
    pub(crate) fn new(address: IpAddr, ticket: Ticket) -> Self {
        Self {
            address,
            ticket: Arc::new(Mutex::new(Some(ticket))),
        }
    }

    /// It has shown a valid credential, and no longer counts against the limit for those that have not.
    pub(crate) fn admit(&self) {
        self.ticket
            .lock()
            .take()
            .into_iter()
            .for_each(Ticket::admit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_guest_stays_longer_while_others_get_through_but_not_for_ever() {
        let (lobby, came) = (Lobby::new(1), Instant::now());
        let slow = lobby.try_enter(came).ok().unwrap();
        let stay = |last_admission| {
            lobby.0.waiting.lock().last_admission = last_admission;
            lobby.try_enter(came).err().unwrap() - came
        };
        assert_eq!(stay(None), FAIR_STAY);
        assert_eq!(stay(Some(came + FAIR_STAY)), 2 * FAIR_STAY);
        assert_eq!(stay(Some(came + LONGEST_STAY)), LONGEST_STAY);
        assert!(!slow.evicted().is_cancelled());
        assert!(lobby.try_enter(came + LONGEST_STAY).is_ok() && slow.evicted().is_cancelled());
    }
}
