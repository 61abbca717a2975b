//! Fails a test whose program has logged a panic. A task's panic ends no process, so nothing else
//! would show it.

use std::thread;

/// From the first line of a Rust panic: `thread 'main' (7) panicked at src/main.rs:2:5:`.
const MARK: &str = " panicked at ";
/// Enough for the message and the top of a backtrace.
const LINES: usize = 20;

/// The first panic in a log.
pub(crate) fn find(log: &str) -> Option<String> {
    let start = log[..log.find(MARK)?]
        .rfind('\n')
        .map_or(0, |newline| newline + 1);
    Some(
        log[start..]
            .lines()
            .take(LINES)
            .collect::<Vec<_>>()
            .join("\n"),
    )
}

/// For a `Drop`, which has no other way to fail.
pub(crate) fn fail(program: &str, panic: &str) {
    let complaint = format!("{program} logged a panic:\n{panic}");
    // A second panic would abort every test.
    if thread::panicking() {
        eprintln!("{complaint}")
    } else {
        panic!("{complaint}")
    }
}
