//! Towline's command line: an ordinary client of the broker's public gRPC API.

mod args;
mod client;
mod commands;
mod dashboard;
mod document;
mod error;
mod follow;
mod global;
mod input;
mod terminal;
mod view;
mod waiting;

use std::process::ExitCode;

use clap::Parser;

use crate::{
    commands::Cli,
    error::{Error, Result},
};

/// Runs the command in the process's arguments. The status is 0 for success, 1 for failure and 2 for wrong usage.
/// For `diff` it is 1 for differences, and 2 for any error.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let is_diff = cli.is_diff();
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::Differences) => ExitCode::from(1),
        Err(error) => {
            terminal::note_lines(&format!("error: {error}"));
            if matches!(error, Error::Unreachable(_)) {
                terminal::note("Check that the broker is running, at the address in `towline config get-contexts`.");
            }
            ExitCode::from(if is_diff || matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::failed(format!("cannot start: {error}")))?;
    let outcome = runtime.block_on(commands::run(cli));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
