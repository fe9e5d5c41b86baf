//! A thread that escapes its test's `TestStore`. The registry is global, so the test has a process of its own.

use std::process::Command;

use zklock_runtime::testing::TestStore;
use zklock_runtime::{ErrorKind, LockError};

fn lock_on_this_thread() -> Result<(), LockError> {
    zklock_runtime::client("default")?.lock("/escape").run_blocking(|| ())
}

/// Set in the child process, whose standard error the parent reads.
const IS_CHILD: &str = "ESCAPE_TEST_CHILD";

#[test]
fn an_escaped_thread_is_refused_or_else_draws_one_warning() {
    if std::env::var_os(IS_CHILD).is_some() {
        return escape();
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    let output = child.env(IS_CHILD, "1").env_remove("ZKLOCK_CONFIG").env("ZKLOCK_CONNECT", "in-process").output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert_eq!(warnings.matches("outside any `TestStore`").count(), 1, "{warnings}");
}

fn escape() {
    let store = TestStore::install();
    let error = std::thread::spawn(lock_on_this_thread).join().unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("store.wrap"), "{error}");
    std::thread::spawn(store.wrap(lock_on_this_thread)).join().unwrap().unwrap();

    // After `init`, the real client may be meant.
    zklock_runtime::init("[clients.default]\nconnect = \"in-process\"".parse().unwrap()).unwrap();
    std::thread::spawn(|| lock_on_this_thread().and(lock_on_this_thread())).join().unwrap().unwrap();
    assert_eq!(store.locked_paths(), ["/escape"]);

    drop(store);
    std::thread::spawn(lock_on_this_thread).join().unwrap().unwrap();
}
