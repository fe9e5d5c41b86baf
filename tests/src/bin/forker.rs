//! A process that forks while it holds a lock, for the fault tests.
//!
//! Its arguments are a config, a lock path, and `drop` or `keep`: what the child does with the guard that it inherits.
//! The child prints what its calls gave and exits. The parent then awaits a line, and reports on its own lock.

use std::time::{Duration, Instant};

use rustix::process::{WaitOptions, wait};
use zklock_runtime::{Client, Config, LockError, LockGuard};

/// Far above the time in which a call in the child has to fail.
const TIMEOUT: Duration = Duration::from_secs(10);

fn main() -> Result<(), LockError> {
    let [_, config, path, fate] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: forker CONFIG PATH drop|keep")
    };
    let config: Config = config.parse()?;
    let client = Client::new(&config, "default")?;
    block_on(client.check())?;
    let guard = block_on(client.lock(path).acquire())?;

    if fork() == Side::Child {
        report_on_calls(&config, &client, &guard);
        if fate == "drop" {
            drop((guard, client));
        }
        std::process::exit(0);
    }
    let (_, status) = wait(WaitOptions::empty()).expect("a child").expect("a blocking wait");
    println!("child exited with {:?}", status.exit_status());

    drop(std::io::stdin().lines().next());
    block_on(client.lock(format!("{path}-other")).run_confirmed(async {}))?;
    println!("parent holds: {}", guard.is_held());
    drop(std::io::stdin().lines().next());
    block_on(guard.release());
    Ok(())
}

fn report_on_calls(config: &Config, inherited: &Client, guard: &LockGuard) {
    let free = format!("{}-free", guard.path());
    println!("child holds: {}", guard.is_held());
    report("scope", guard.scope(async {}));
    report("check", inherited.check());
    report("same path", inherited.lock(guard.path()).timeout(TIMEOUT).run(async {}));
    report("free path", inherited.lock(&free).timeout(TIMEOUT).run(async {}));
    report("new client", async { Client::new(config, "default")?.lock(&free).timeout(TIMEOUT).run(async {}).await });
}

/// Prints the call's name, the milliseconds that it took, and its outcome.
fn report<T>(name: &str, call: impl Future<Output = Result<T, LockError>>) {
    let start = Instant::now();
    let outcome = block_on(async { tokio::time::timeout(2 * TIMEOUT, call).await });
    let outcome = match outcome {
        Ok(Ok(_)) => "ok".to_owned(),
        Ok(Err(error)) => format!("failed: {error}"),
        Err(_) => "hung".to_owned(),
    };
    println!("{name}|{}|{outcome}", start.elapsed().as_millis());
}

/// Each call has a runtime of its own, so that the child inherits none.
fn block_on<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime").block_on(future)
}

#[derive(PartialEq)]
enum Side {
    Parent,
    Child,
}

#[expect(unsafe_code, reason = "there is no safe fork")]
fn fork() -> Side {
    // SAFETY: the only other threads are zklock's, and the C library keeps its allocator usable in the child. That
    // zklock takes no mutex there that one of its threads held is what the test checks.
    match unsafe { libc::fork() } {
        -1 => panic!("cannot fork: {}", std::io::Error::last_os_error()),
        0 => Side::Child,
        _ => Side::Parent,
    }
}
