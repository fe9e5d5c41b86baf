//! A worker of which only one copy works at a time. Start several, end the active one, and a standby takes over.
//!
//! Its argument is the address at which this copy could be reached. The standbys print the address of their leader.

mod stop;

use std::process::ExitCode;
use std::time::Duration;

use tokio::time::sleep;
use tracing_subscriber::filter::LevelFilter;
use zklock_runtime::{ErrorKind, LockError, distributed_lock};

/// The standbys wait at the attribute. If the lock is lost, the body is dropped at the `.await` where it stands.
#[distributed_lock(path = "/workers/<name>", timeout = "forever", identity = address, bind = lock)]
async fn work(name: &str, address: &str) -> Result<(), LockError> {
    println!("active with token {}", lock.token());
    for batch in 1_u64.. {
        tokio::select! {
            () = sleep(Duration::from_secs(1)) => println!("finished batch {batch}"),
            // `zklock revoke /workers/mailer` moves the work to a standby.
            () = lock.revoke_requested() => break,
            // A body that returns hands over at once. One that is dropped keeps its lock for `lock_delay`.
            () = lock.shutdown_requested() => break,
        }
    }
    Ok(())
}

async fn work_or_stand_by(address: &str) -> Result<(), LockError> {
    loop {
        println!("standing by");
        match work("mailer", address).await {
            Ok(()) => println!("stepped down"),
            Err(error) if error.kind() == ErrorKind::Shutdown => return Ok(()),
            Err(error) if matches!(error.kind(), ErrorKind::Lost | ErrorKind::Unavailable) => eprintln!("{error}"),
            // Trying again would mend neither a bad configuration nor wrong credentials.
            Err(error) => return Err(error),
        }
    }
}

/// A real follower would send its requests to this address.
async fn follow_the_leader(own_address: &str) -> Result<(), LockError> {
    let mut election = zklock_runtime::client("default")?.lock("/workers/mailer").watch();
    let mut known = None;
    while let Some(participants) = election.next().await {
        let leader = match participants {
            // A request to step down overwrites the leader's address.
            Ok(all) => all.into_iter().find(|one| one.is_holder && !one.revoke_requested).map(|one| one.identity),
            // The stream carries on when ZooKeeper is back.
            Err(error) if error.kind() == ErrorKind::Unavailable => None,
            Err(error) => return Err(error),
        };
        if let Some(address) = leader.as_deref().filter(|address| leader != known && *address != own_address) {
            println!("following {address}");
        }
        known = leader;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_writer(std::io::stderr).init();
    let address = std::env::args().nth(1).unwrap_or_else(|| format!("process-{}", std::process::id()));
    let stop = async {
        stop::requested().await.expect("signals can be handled");
        zklock_runtime::shutdown(Duration::from_secs(5)).await
    };
    if let Err(error) = tokio::try_join!(stop, work_or_stand_by(&address), follow_the_leader(&address)) {
        eprintln!("singleton: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
