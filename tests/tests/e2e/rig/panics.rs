//! A panic in a program's log fails the test, whatever the program's exit status.

use std::{env, path::PathBuf};

use towline_tests::{Process, prelude::*};

/// Makes this test program log a real panic, and then succeed.
const PANIC_AND_SUCCEED: [&str; 3] = [
    "--exact",
    "rig::panics::a_panic_of_the_test_itself_stays_its_own",
    "--nocapture",
];

fn this_program() -> PathBuf {
    env::current_exe().expect("this program has a path")
}

#[tokio::test]
#[should_panic(expected = "the server logged a panic:\nthread '")]
async fn a_panic_of_a_server_fails_the_test_even_after_a_restart() {
    let server = Process::spawn(
        "the server",
        this_program(),
        Options::new().args(PANIC_AND_SUCCEED),
    )
    .unwrap();
    assert!(server.exited().await.unwrap().success());
    server.set_options(Options::new().args(["--list"]));
    server.start().unwrap();
    assert!(server.exited().await.unwrap().success());
}

#[tokio::test]
#[should_panic(expected = "--nocapture` logged a panic:\nthread '")]
async fn a_panic_of_a_command_fails_the_test() {
    Command::new(this_program())
        .args(PANIC_AND_SUCCEED)
        .ok()
        .await
        .unwrap();
}

/// A second panic, while the first unwinds, would abort every test.
#[tokio::test]
#[should_panic(expected = "the test's own")]
async fn a_panic_of_the_test_itself_stays_its_own() {
    let mut running = Command::new("sh")
        .args(["-c", "echo \"thread 'main' panicked at a.rs\" >&2"])
        .spawn()
        .unwrap();
    running.wait_for("a.rs").await.unwrap();
    panic!("the test's own");
}
