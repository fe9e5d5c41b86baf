//! A job that every copy of a service schedules, and that runs once in each period however many copies there are.

use std::process::ExitCode;
use std::time::Duration;

use tokio::time::sleep;
use zklock_runtime::{ErrorKind, LockError, distributed_lock};

/// `"0s"` tries once and does not queue. `hold_at_most` keeps a run that hangs from blocking all later ones.
#[distributed_lock(path = "/jobs/report", once_per = "3s", timeout = "0s", hold_at_most = "1m", bind = lock)]
async fn write_report() -> Result<(), LockError> {
    // A run that was cut short is repeated under the same number, which makes it a good name for the result.
    println!("writing report {}", lock.run_number().unwrap_or_default());
    sleep(Duration::from_millis(500)).await; // Stands for the work.
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    loop {
        match write_report().await {
            Ok(()) => println!("done"),
            Err(error) => match error.kind() {
                ErrorKind::AlreadyDone => println!("skipped: this period is done"),
                // Only `Timeout` means that another copy is at it. An outage is `Unavailable`, and must not pass for that.
                ErrorKind::Timeout => println!("skipped: another copy is at it"),
                ErrorKind::Config | ErrorKind::Denied => {
                    eprintln!("scheduled_job: {error}");
                    return ExitCode::FAILURE;
                }
                _ => println!("failed: {error}"),
            },
        }
        // Calling several times in a period lets one copy make up for a run that another has failed.
        sleep(Duration::from_millis(500)).await;
    }
}
