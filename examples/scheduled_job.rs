//! A job that every copy of a service schedules, and that runs on one of them each time, however many there are.

mod stop;

use std::time::Duration;

use tracing_subscriber::filter::LevelFilter;
use zklock_runtime::LockError;

/// After an `Err` or a crash, a run is made again under the same number. So that is a good name for its result.
async fn write_report() -> std::io::Result<()> {
    let number = zklock_runtime::current().and_then(|lock| lock.run_number()).unwrap_or_default();
    println!("writing report {number}");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), LockError> {
    tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_writer(std::io::stderr).init();
    // `hold_at_most` keeps a run that hangs from blocking all later ones.
    let lock = zklock_runtime::client("default")?.lock("/jobs/report").hold_at_most(Duration::from_secs(60));
    // This is every third second. "0 3 * * MON" would be 03:00 on Mondays.
    let job = lock.schedule("*/3 * * * * *").zone("UTC").repeat(write_report);
    let stop = async {
        stop::requested().await.expect("signals can be handled");
        zklock_runtime::shutdown(Duration::from_secs(5)).await
    };
    tokio::try_join!(job, stop).map(drop)
}
