//! Towline's command line: an ordinary client of the broker's public gRPC API.

mod args;
mod client;
mod commands;
mod dashboard;
mod document;
mod error;
mod global;
mod invocations;
mod qualified_name;
mod terminal;
mod traces;
mod view;
mod waiting;
mod watch;

use std::{ffi::OsString, process::ExitCode};

use clap::{CommandFactory, FromArgMatches};
use tokio::runtime::{self, Runtime};
use towline_common::runtime::trace_context;
use tracing::Instrument;

use crate::{
    commands::Cli,
    error::{Error, Result},
};

/// Runs the command in the process's arguments. The status is 0 for success, 1 for failure and 2
/// for wrong usage. For `diff` it is 1 for differences, and 2 for any error. It is 3 if a question
/// to many clusters was answered by only some.
pub fn main() -> ExitCode {
    towline_common::model::evaluator::abort_on_other_panics();
    let lines = match invocations::split(std::env::args_os().collect()) {
        Ok(lines) => lines,
        Err(error) => return ExitCode::from(report(&error, 1)),
    };
    // All are parsed first, so that wrong usage changes nothing. One that fails then does not stop
    // the others.
    let commands: Vec<Parsed> = lines.into_iter().map(parse).collect();
    let exporter = traces::start();
    let mut status = 0;
    for command in commands {
        let failure_status = command.cli.failure_status();
        let Err(error) = run(command) else { continue };
        status = status.max(report(&error, failure_status));
        if matches!(error, Error::Unreachable(_)) {
            break;
        }
    }
    if let Some(exporter) = exporter {
        traces::finish(exporter);
    }
    ExitCode::from(status)
}

struct Parsed {
    /// Such as `apply`.
    name: String,
    cli: Cli,
}

/// Ends the program on wrong usage, and after printing help.
fn parse(line: Vec<OsString>) -> Parsed {
    let matches = Cli::command().get_matches_from(line);
    Parsed {
        name: matches.subcommand_name().unwrap_or_default().to_owned(),
        cli: Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()),
    }
}

/// Prints the error, and returns the exit status: `failure_status`, unless the error has its own.
fn report(error: &Error, failure_status: u8) -> u8 {
    match error {
        Error::Differences => return 1,
        Error::Signalled(number) => return 128 + number,
        _ => {}
    }
    terminal::note_lines(&format!("error: {error}"));
    if matches!(error, Error::Unreachable(_)) {
        terminal::note(
            "Check that the broker is running, at the address in `towline config get-contexts`.",
        );
    }
    match error {
        Error::Usage(_) | Error::WrongKind(_) => 2,
        Error::Partial(_) => 3,
        _ => failure_status,
    }
}

/// A command blocks its thread while it reads, parses or prints, for however long that takes. The
/// worker answers the broker's pings meanwhile, or the broker would close the connection.
fn runtime() -> Result<Runtime> {
    let mut builder = runtime::Builder::new_multi_thread();
    let built = builder.worker_threads(1).enable_all().build();
    built.map_err(|error| Error::failed(format!("cannot start: {error}")))
}

fn run(command: Parsed) -> Result<()> {
    let runtime = runtime()?;
    let span = traces::command_span(&command.name);
    let outcome = runtime.block_on(commands::run(command.cli).instrument(span.clone()));
    if outcome
        .as_ref()
        .is_err_and(|error| !matches!(error, Error::Differences))
    {
        trace_context::mark_failed(&span);
    }
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        os::unix::net::UnixStream,
        time::Duration,
    };

    #[test]
    fn a_connection_is_served_while_the_command_blocks() {
        let (mut broker, connection) = UnixStream::pair().unwrap();
        connection.set_nonblocking(true).unwrap();
        // It only keeps a failure from being a hang.
        broker
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let mut answer = [0; 4];
        super::runtime().unwrap().block_on(async {
            let mut connection = tokio::net::UnixStream::from_std(connection).unwrap();
            tokio::spawn(async move {
                let (mut pings, mut answers) = connection.split();
                tokio::io::copy(&mut pings, &mut answers).await
            });
            broker.write_all(b"ping").unwrap();
            broker.read_exact(&mut answer).unwrap();
        });
        assert_eq!(&answer, b"ping");
    }
}
