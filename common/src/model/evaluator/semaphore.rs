//! A semaphore for threads that serves them in order, so that one that comes back at once cannot starve another.

use parking_lot::{Condvar, Mutex};

pub struct FairSemaphore {
    at_once: u64,
    counts: Mutex<Counts>,
    ended: Condvar,
}

struct Counts {
    asked: u64,
    ended: u64,
}

impl FairSemaphore {
    pub const fn new(at_once: u64) -> Self {
        Self {
            at_once,
            counts: Mutex::new(Counts { asked: 0, ended: 0 }),
            ended: Condvar::new(),
        }
    }

    /// Blocks until it is the turn of `job`, so it is not for a runtime's worker.
    pub fn run<T>(&self, job: impl FnOnce() -> T) -> T {
        let _turn = self.wait();
        job()
    }

    fn wait(&self) -> Turn<'_> {
        let mut counts = self.counts.lock();
        let ticket = counts.asked;
        counts.asked += 1;
        self.ended
            .wait_while(&mut counts, |counts| ticket >= counts.ended + self.at_once);
        Turn(self)
    }
}

struct Turn<'a>(&'a FairSemaphore);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.counts.lock().ended += 1;
        self.0.ended.notify_all();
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
        let turns = FairSemaphore::new(2);
        let running = AtomicU64::new(0);
        let job = || {
            let others = running.fetch_add(1, SeqCst);
            thread::yield_now();
            running.fetch_sub(1, SeqCst);
            others
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..50).for_each(|_| assert!(turns.run(job) < 2)));
            }
        });
    }
}
