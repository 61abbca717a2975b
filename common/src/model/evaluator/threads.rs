//! Keeps evaluations from holding up a runtime's workers, although their callers are not async.
//!
//! The calling task stays on its thread, and the worker's other tasks move to a new one. So a
//! runtime needs a blocking thread to spare for each task that may evaluate at once.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use tokio::runtime::{Handle, RuntimeFlavor};

use super::semaphore::FairSemaphore;

static COSTLY_EVALUATIONS: FairSemaphore = FairSemaphore::new(2);

/// Trivial evaluations add up over the objects of a Work. They may take this much of a worker in
/// each [`USAGE_INTERVAL`].
const WORKER_TIME_LIMIT: Duration = Duration::from_millis(10);
const USAGE_INTERVAL: Duration = Duration::from_millis(100);

/// A thread's time in trivial evaluations, in the current interval.
#[derive(Clone, Copy)]
struct Usage {
    since: Instant,
    spent: Duration,
}

thread_local! {
    static USAGE: Cell<Option<Usage>> = const { Cell::new(None) };
}

pub(super) fn run_costly<T>(job: impl FnOnce() -> T) -> T {
    run_off_worker(|| COSTLY_EVALUATIONS.run(job))
}

pub(super) fn run_trivial<T>(job: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let current = USAGE
        .get()
        .filter(|usage| start - usage.since < USAGE_INTERVAL);
    let usage = current.unwrap_or(Usage {
        since: start,
        spent: Duration::ZERO,
    });
    let outcome = if usage.spent < WORKER_TIME_LIMIT {
        job()
    } else {
        run_off_worker(job)
    };
    USAGE.set(Some(Usage {
        spent: usage.spent + start.elapsed(),
        ..usage
    }));
    outcome
}

fn run_off_worker<T>(job: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(job),
        _ => job(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    };

    use super::*;

    /// Each of several tasks repeats `evaluate` without yielding, until a later task has run on the
    /// only worker.
    fn lets_another_task_run(evaluate: fn()) -> bool {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .build()
            .unwrap();
        let has_run = Arc::new(AtomicBool::new(false));
        let deadline = Instant::now() + Duration::from_secs(30);
        let task = |has_run: Arc<AtomicBool>| async move {
            while !has_run.load(SeqCst) && Instant::now() < deadline {
                evaluate();
            }
            has_run.load(SeqCst)
        };
        let tasks: Vec<_> = (0..6)
            .map(|_| runtime.spawn(task(has_run.clone())))
            .collect();
        runtime.spawn(async move { has_run.store(true, SeqCst) });
        tasks
            .into_iter()
            .all(|task| runtime.block_on(task).unwrap())
    }

    fn work() {
        std::thread::sleep(Duration::from_micros(200));
    }

    #[test]
    fn more_costly_evaluations_than_turns_hold_up_no_other_task() {
        assert!(lets_another_task_run(|| run_costly(work)));
    }

    #[test]
    fn nor_does_a_long_run_of_trivial_ones() {
        assert!(lets_another_task_run(|| run_trivial(work)));
    }

    #[tokio::test]
    async fn a_runtime_of_one_thread_evaluates_on_it() {
        assert_eq!(run_costly(|| 1), 1);
    }
}
