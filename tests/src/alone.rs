//! Runs a test in a process of its own.

use std::process::Command;
use std::time::Duration;

use crate::{PATIENCE, Worker};

const ROLE: &str = "TEST_RUNS_ALONE";
/// Longer than a test's own waits, so that their messages come first. It ends a test that has deadlocked.
const BOUND: Duration = PATIENCE.saturating_mul(3);

/// Starts this test binary again for the calling test alone, and runs `test` there.
///
/// All clients of a process share zklock's thread, the log subscriber and the metrics recorder. This is for a test that
/// overloads or breaks one of these.
pub async fn in_own_process(test: impl Future<Output = ()>) {
    if std::env::var_os(ROLE).is_some() {
        return test.await;
    }
    let thread = std::thread::current();
    let name = thread.name().expect("a test's thread has the name of the test");
    let mut command = Command::new(std::env::current_exe().expect("cannot locate this executable"));
    let mut process = Worker::spawn(command.args(["--exact", "--nocapture", name]).env(ROLE, "1"));
    let result = loop {
        match process.line_within(BOUND).await {
            Some(line) if line.starts_with("test result:") => break line,
            Some(line) => println!("{line}"),
            None => process.fail(&format!("did not finish {name} within {BOUND:?}")),
        }
    };
    if !result.contains(" 1 passed;") {
        process.fail(&format!("did not pass {name}: {result}"));
    }
    process.wait_for_success().await;
}
