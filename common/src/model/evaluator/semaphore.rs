//! A semaphore for threads that serves them in order, so that one that comes back at once cannot
//! starve another.

use parking_lot::{Condvar, Mutex};

/// Lets a fixed number of jobs run at once, first come first served.
pub struct FairSemaphore {
    permits: u64,
    counts: Mutex<Counts>,
    released: Condvar,
}

/// Of permits, since the start.
struct Counts {
    requested: u64,
    released: u64,
}

impl FairSemaphore {
    pub const fn new(permits: u64) -> Self {
        Self {
            permits,
            counts: Mutex::new(Counts {
                requested: 0,
                released: 0,
            }),
            released: Condvar::new(),
        }
    }

    /// Blocks until there is a permit for `job`, so it is not for a runtime's worker.
    pub fn run<T>(&self, job: impl FnOnce() -> T) -> T {
        let _permit = self.acquire();
        job()
    }

    fn acquire(&self) -> Permit<'_> {
        let mut counts = self.counts.lock();
        let position = counts.requested;
        counts.requested += 1;
        self.released.wait_while(&mut counts, |counts| {
            position >= counts.released + self.permits
        });
        Permit(self)
    }
}

struct Permit<'a>(&'a FairSemaphore);

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.counts.lock().released += 1;
        self.0.released.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicU64, Ordering::SeqCst},
        thread,
    };

    use super::*;

    #[test]
    fn no_more_run_at_once_than_there_are_turns() {
        let semaphore = FairSemaphore::new(2);
        let running = AtomicU64::new(0);
        let job = || {
            let others = running.fetch_add(1, SeqCst);
            thread::yield_now();
            running.fetch_sub(1, SeqCst);
            others
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for _ in 0..50 {
                        assert!(semaphore.run(job) < 2);
                    }
                });
            }
        });
    }
}
