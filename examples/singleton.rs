//! A worker of which only one copy works at a time. Start several, end the active one, and a standby takes over.

use std::process::ExitCode;
use std::time::Duration;

use tokio::time::sleep;
use zklock_runtime::{ErrorKind, LockError, distributed_lock};

/// The standbys wait at the attribute. If the lock is lost, the body is dropped at the `.await` where it stands.
#[distributed_lock(path = "/workers/<name>", timeout = "forever", bind = lock)]
async fn work(name: &str) -> Result<(), LockError> {
    println!("active with token {}", lock.token());
    for batch in 1_u64.. {
        tokio::select! {
            () = sleep(Duration::from_secs(1)) => println!("finished batch {batch}"),
            // `zklock revoke /workers/mailer` moves the work to a standby.
            () = lock.revoke_requested() => break,
        }
    }
    Ok(())
}

async fn work_or_stand_by() -> Result<(), LockError> {
    loop {
        println!("standing by");
        match work("mailer").await {
            Ok(()) => println!("stepped down on request"),
            Err(error) if matches!(error.kind(), ErrorKind::Lost | ErrorKind::Unavailable) => eprintln!("{error}"),
            // Trying again would mend neither a bad configuration nor wrong credentials.
            Err(error) => return Err(error),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = tokio::select! {
        biased;
        // Dropping `work` releases the lock, so a standby need not wait for this session to expire.
        _ = tokio::signal::ctrl_c() => Ok(()),
        outcome = work_or_stand_by() => outcome,
    };
    if let Err(error) = outcome.and(zklock_runtime::shutdown(Duration::from_secs(5)).await) {
        eprintln!("singleton: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
