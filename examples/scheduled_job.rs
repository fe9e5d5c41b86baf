//! A job that every copy of a service schedules, and that skips its run when another copy is at it.

use std::process::ExitCode;
use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval, sleep};
use zklock_runtime::{ErrorKind, LockError, distributed_lock};

/// `"0s"` tries once and does not queue. `hold_at_most` keeps a run that hangs from blocking all later ones.
#[distributed_lock(path = "/jobs/report", timeout = "0s", hold_at_most = "1m")]
async fn write_report() -> Result<(), LockError> {
    println!("writing the report");
    sleep(Duration::from_secs(2)).await; // Stands for the work.
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut schedule = interval(Duration::from_secs(3));
    schedule.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        schedule.tick().await;
        match write_report().await {
            Ok(()) => println!("done"),
            // Only `Timeout` means that another copy is at it. An outage is `Unavailable`, and must not pass for that.
            Err(error) if error.kind() == ErrorKind::Timeout => println!("skipped: another copy is at it"),
            Err(error) if matches!(error.kind(), ErrorKind::Config | ErrorKind::Denied) => {
                eprintln!("scheduled_job: {error}");
                return ExitCode::FAILURE;
            }
            Err(error) => println!("failed: {error}"),
        }
    }
}
