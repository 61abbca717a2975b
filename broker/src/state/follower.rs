//! On a shared store: the thread that reads what other brokers have committed, when it hears of that
//! or a request asks.

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::{
    published::{Observers, Published},
    queue::Outcome,
};
use crate::store::LockMode;

/// The calls for the follower's next read. They all share it.
#[derive(Default)]
pub(super) struct Refreshes {
    calls: Mutex<Calls>,
    called: Condvar,
}

#[derive(Default)]
struct Calls {
    next: Option<watch::Sender<Option<Outcome>>>,
    is_stopped: bool,
}

impl Refreshes {
    /// Gives the outcome of a read that starts after this call.
    pub(super) fn request(&self) -> watch::Receiver<Option<Outcome>> {
        let mut calls = self.calls.lock();
        self.called.notify_one();
        calls.next.get_or_insert_default().subscribe()
    }

    pub(super) fn stop(&self) {
        self.calls.lock().is_stopped = true;
        self.called.notify_one();
    }

    /// None once it has been stopped.
    fn wait(&self) -> Option<watch::Sender<Option<Outcome>>> {
        let mut calls = self.calls.lock();
        let is_idle = |calls: &mut Calls| calls.next.is_none() && !calls.is_stopped;
        self.called.wait_while(&mut calls, is_idle);
        let next = calls.next.take();
        next.filter(|_| !calls.is_stopped)
    }
}

/// Blocks until `refreshes` is stopped. A failure that only a restart mends is left to the writer,
/// which meets it when it renews the lease.
pub(super) fn follow(published: &Published, refreshes: &Refreshes, observers: &Observers<'_>) {
    while let Some(callers) = refreshes.wait() {
        let followed = published.follow(LockMode::NoLock, observers);
        let outcome = followed.map_err(|error| observers.report_failure(error));
        callers.send_replace(Some(outcome));
    }
}
