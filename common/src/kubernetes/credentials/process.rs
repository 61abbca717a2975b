//! Runs a plugin's process, with bounds on its time and its output.

use std::{
    io::{self, Read},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use super::error::PluginError;

const MAX_OUTPUT_BYTES: usize = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long output is awaited after the exit. A helper that the plugin leaves running may hold the
/// pipe open for ever.
const OUTPUT_AFTER_EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether a person is there to answer the plugin.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Attendance {
    AtTerminal,
    /// The plugin gets a process group, so that what it started is killed with it.
    Unattended,
}

/// Blocks.
pub(super) fn output(
    mut command: Command,
    attendance: Attendance,
    timeout: Duration,
) -> Result<Vec<u8>, PluginError> {
    if attendance == Attendance::Unattended {
        command.process_group(0);
    }
    let mut child = command.stdout(Stdio::piped()).spawn().map_err(cannot_run)?;
    let outcome = collect(&mut child, timeout);
    if matches!(child.try_wait(), Ok(None)) {
        let pid = Pid::from_raw(child.id() as i32);
        let killed = match attendance {
            Attendance::AtTerminal => kill(pid, Signal::SIGKILL),
            Attendance::Unattended => killpg(pid, Signal::SIGKILL),
        };
        // One that has changed its user cannot be killed, and so is not waited for.
        if killed.is_ok() {
            child.wait().map_err(cannot_run)?;
        }
    }
    outcome
}

fn cannot_run(error: io::Error) -> PluginError {
    PluginError::CannotRun(error.kind())
}

fn collect(child: &mut Child, timeout: Duration) -> Result<Vec<u8>, PluginError> {
    let stdout = child.stdout.take().ok_or(PluginError::BadOutput)?;
    let pieces = read_on_thread(stdout).map_err(cannot_run)?;
    let started = Instant::now();
    let mut exited = None;
    let mut output = Vec::new();
    loop {
        match child.try_wait().map_err(cannot_run)? {
            Some(status) if !status.success() => return Err(PluginError::Failed(status)),
            Some(_) => exited = exited.or_else(|| Some(Instant::now())),
            None if started.elapsed() > timeout => return Err(PluginError::TimedOut(timeout)),
            None => {}
        }
        match pieces.recv_timeout(POLL_INTERVAL) {
            Ok(piece) => output.extend(piece),
            Err(RecvTimeoutError::Disconnected) if exited.is_some() => return Ok(output),
            Err(RecvTimeoutError::Disconnected) => thread::sleep(POLL_INTERVAL),
            Err(RecvTimeoutError::Timeout) => {}
        }
        if output.len() > MAX_OUTPUT_BYTES {
            return Err(PluginError::BadOutput);
        }
        if exited.is_some_and(|time| time.elapsed() > OUTPUT_AFTER_EXIT_TIMEOUT) {
            return Ok(output);
        }
    }
}

/// The thread ends when the pipe closes, or has more for a receiver that is gone.
fn read_on_thread(mut pipe: impl Read + Send + 'static) -> io::Result<Receiver<Vec<u8>>> {
    let (sender, receiver) = mpsc::sync_channel(4);
    thread::Builder::new()
        .name("plugin output".into())
        .spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                if sender.send(buffer[..length].to_vec()).is_err() {
                    return;
                }
            }
        })?;
    Ok(receiver)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(script: &str, timeout: Duration) -> Result<Vec<u8>, PluginError> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).stderr(Stdio::null());
        output(command, Attendance::Unattended, timeout)
    }

    #[test]
    fn a_plugin_that_hangs_fails_or_floods_is_an_error() {
        let long = Duration::from_secs(60);
        assert!(matches!(
            run("sleep 600; true", Duration::from_millis(100)),
            Err(PluginError::TimedOut(_))
        ));
        assert!(matches!(
            run("echo token; exit 3", long),
            Err(PluginError::Failed(_))
        ));
        assert!(matches!(run("yes", long), Err(PluginError::BadOutput)));
    }

    #[test]
    fn a_helper_that_holds_the_pipe_is_not_waited_for() {
        assert_eq!(
            run(
                "echo token; (sleep 10; echo late) &",
                Duration::from_secs(60)
            )
            .unwrap(),
            b"token\n"
        );
    }
}
