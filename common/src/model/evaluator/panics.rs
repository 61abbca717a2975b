//! A panic in an evaluator fails one evaluation. Any other ends the process, whose state can no
//! longer be trusted.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
};

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its evaluator met an internal error; write it another way")]
pub struct Panicked;

/// After an error, the caller must drop whatever `evaluation` was changing.
pub fn guard<T>(evaluation: impl FnOnce() -> T) -> Result<T, Panicked> {
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(evaluation));
    IS_GUARDED.set(was_guarded);
    outcome.map_err(|_| Panicked)
}

/// Installs the panic hook. Call it once, at the start of a program.
pub fn abort_on_other_panics() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !IS_GUARDED.get() {
            print(panic);
            std::process::abort();
        }
        // The message is left out, as it may quote a Secret.
        let place = panic.location().map(ToString::to_string);
        tracing::warn!(place, "an evaluator met an internal error");
    }));
}

#[cfg(test)]
mod tests {
    use std::{env, os::unix::process::ExitStatusExt, process::Command, thread};

    use super::*;

    const IS_CHILD: &str = "TOWLINE_TEST_PANICS";
    const SIGABRT: i32 = 6;

    /// The hook belongs to the process, so the test runs itself in another.
    #[test]
    fn a_guarded_panic_is_silent_and_any_other_aborts() {
        if env::var_os(IS_CHILD).is_some() {
            abort_on_other_panics();
            assert_eq!(guard(|| panic!("hunter2")), Err::<(), _>(Panicked));
            eprintln!("survived");
            let _aborts = thread::spawn(|| panic!("unguarded")).join();
            return;
        }
        let name = thread::current().name().unwrap().to_owned();
        let mut child = Command::new("sh");
        child
            .args(["-c", r#"ulimit -c 0; exec "$@""#, "sh"])
            .arg(env::current_exe().unwrap());
        let output = child
            .args(["--exact", &name, "--nocapture"])
            .env(IS_CHILD, "1")
            .output()
            .unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.signal(), Some(SIGABRT), "{log}");
        assert!(
            log.contains("survived") && log.contains("unguarded") && !log.contains("hunter2"),
            "{log}"
        );
    }
}
