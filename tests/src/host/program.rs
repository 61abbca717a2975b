//! The frame of a program that stands on the rig: signals, error reports and cleaning up.

use std::process::ExitCode;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Process, sandbox};

/// Runs `job` until it ends or a signal comes, and returns when all that it started is gone.
///
/// `is_done` says whether a signal is the expected way to end, rather than an interruption.
pub fn run(job: impl Future<Output = Result<()>>, is_done: impl Fn() -> bool) -> ExitCode {
    Process::hold_tails();
    let outcome = sandbox::background().block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::select! {
            outcome = job => return outcome.map(|()| true),
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        Ok(is_done())
    });
    sandbox::close();
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(130),
        Err(error) => {
            eprintln!("{}error: {error:#}", Process::hold_tails());
            ExitCode::FAILURE
        }
    }
}
