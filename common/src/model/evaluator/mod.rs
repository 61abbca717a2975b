//! Runs what users wrote (CEL, JSONPath and patches) so that it can neither stall nor end the
//! program.

mod panics;
mod semaphore;
mod threads;

pub use panics::{Panicked, abort_on_other_panics, guard};
pub use semaphore::FairSemaphore;

/// Costs are in about nanoseconds of an optimised build, and do not depend on the machine or its
/// load.
const MAX_COST: u64 = 40_000_000;
/// Up to here an evaluation needs no permit, and may stay on its thread.
const TRIVIAL_COST: u64 = 500_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it is over the cost limit")]
pub(crate) struct OverBudget;

/// Why an evaluation did not finish.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stopped {
    OverBudget,
    Panicked,
}

/// What one evaluation may still cost.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Budget {
    left: u64,
    is_trivial: bool,
}

impl Budget {
    const TRIVIAL: Self = Self {
        left: TRIVIAL_COST,
        is_trivial: true,
    };
    pub(crate) const FULL: Self = Self {
        left: MAX_COST,
        is_trivial: false,
    };

    /// Once this has failed, it fails for any cost above zero.
    pub(crate) fn spend(&mut self, cost: u64) -> Result<(), OverBudget> {
        if cost > self.left {
            self.left = 0;
            return Err(OverBudget);
        }
        self.left -= cost;
        Ok(())
    }

    pub(crate) fn is_trivial(self) -> bool {
        self.is_trivial
    }
}

/// Tries `evaluation` with a trivial budget, which is enough for most, and then with the full one,
/// under a permit.
pub(crate) fn run<T>(evaluation: impl Fn(Budget) -> Result<T, OverBudget>) -> Result<T, Stopped> {
    let outcome = match threads::run_trivial(|| guard(|| evaluation(Budget::TRIVIAL))) {
        Ok(Err(OverBudget)) => threads::run_costly(|| guard(|| evaluation(Budget::FULL))),
        outcome => outcome,
    };
    match outcome {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(OverBudget)) => Err(Stopped::OverBudget),
        Err(Panicked) => Err(Stopped::Panicked),
    }
}

/// For compiling, which the length of the text keeps to milliseconds. It waits for no permit, as a
/// connection may be waiting for it.
pub(crate) fn compile<T, E: From<Panicked>>(
    compilation: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    threads::run_trivial(|| guard(compilation))?
}
