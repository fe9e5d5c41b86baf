//! Waiting for the lock, and saying for whom.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use zklock_runtime::{Client, Lock, LockGuard};

use crate::arguments::{RunOptions, Timeout};
use crate::failure::Failure;
use crate::output::{identity, say};

/// A free lock is usually granted before this, and then costs no listing.
const FIRST_LOOK: Duration = Duration::from_millis(100);
/// Each look reads every node in the queue, so they thin out.
const RAREST_LOOK: Duration = Duration::from_secs(60);

pub(super) struct Grant {
    pub(super) guard: LockGuard,
    pub(super) lease: Duration,
    /// From the news of a loss to the earliest grant to anybody else.
    pub(super) stop_margin: Duration,
}

pub(super) async fn for_lock(client: &Client, options: &RunOptions) -> Result<Grant, Failure> {
    let guard = tokio::select! {
        biased;
        guard = lock(client, options).acquire() => guard?,
        never = announce_holders(client, &options.paths), if !options.quiet => match never {},
    };
    // Only now, so that `--timeout` alone bounds the wait for a server.
    let health = client.check().await?;
    Ok(Grant { guard, lease: health.lease.unwrap_or_default(), stop_margin: health.stop_margin.unwrap_or_default() })
}

fn lock(client: &Client, options: &RunOptions) -> Lock {
    let lock = client.lock_all(&options.paths);
    let lock = match options.permits {
        Some(permits) => lock.permits(permits),
        None if options.read => lock.read(),
        None if options.write => lock.write(),
        None => lock,
    };
    match options.timeout {
        Some(Timeout::After(limit)) => lock.timeout(limit),
        Some(Timeout::Forever) => lock.wait_forever(),
        None => lock,
    }
}

async fn announce_holders(client: &Client, paths: &[String]) -> Infallible {
    let (mut pause, mut said) = (FIRST_LOOK, HashMap::new());
    loop {
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(RAREST_LOOK);
        for path in paths {
            // The acquire reports whatever is wrong.
            let queue = client.lock(path).participants().await.unwrap_or_default();
            let holders: Vec<_> = queue.iter().filter(|one| one.is_holder).map(identity).collect();
            let named = match &holders[..] {
                // Where nobody waits, the holder may be this process.
                all if all.is_empty() || all.len() == queue.len() => continue,
                [first, second, rest @ ..] if rest.len() > 1 => format!("{first}, {second} and {} more", rest.len()),
                few => few.join(", "),
            };
            if said.get(path) != Some(&named) {
                say(&format!("waiting for {path}, held by {named}"));
                said.insert(path, named);
            }
        }
    }
}
