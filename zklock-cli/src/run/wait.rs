//! Waiting for the lock, and saying for whom.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use zklock_runtime::{Client, HeldLock, Lock, LockError, LockGuard};

use super::once::{self, Run};
use crate::arguments::{RunOptions, Timeout};
use crate::failure::Failure;
use crate::output::{identity, say};

/// A free lock is usually granted before this, and then costs no listing.
const FIRST_LOOK: Duration = Duration::from_millis(100);
/// Each look reads every node in the queue, so they thin out.
const RAREST_LOOK: Duration = Duration::from_secs(60);

pub(super) struct Grant {
    /// One for each path, in the order written.
    pub(super) locks: Vec<HeldLock>,
    pub(super) keeper: Keeper,
    pub(super) lease: Duration,
    /// From the news of a loss to the earliest grant to anybody else.
    pub(super) stop_margin: Duration,
}

/// What keeps the locks.
pub(super) enum Keeper {
    Guard { _guard: Box<LockGuard> },
    Once(Run),
}

impl Grant {
    /// The lock of the first path. It is held for as long as all the others are.
    pub(super) fn first(&self) -> &HeldLock {
        &self.locks[0]
    }
}

pub(super) async fn for_lock(client: &Client, options: &RunOptions) -> Result<Grant, Failure> {
    let (locks, keeper) = tokio::select! {
        biased;
        taken = take(lock(client, options), options) => taken?,
        never = announce_holders(client, &options.paths), if !options.quiet && !options.skip_ok => match never {},
    };
    // Only now, so that `--timeout` alone bounds the wait for a server.
    let health = client.check().await?;
    Ok(Grant {
        locks,
        keeper,
        lease: health.lease.unwrap_or_default(),
        stop_margin: health.stop_margin.unwrap_or_default(),
    })
}

async fn take(lock: Lock, options: &RunOptions) -> Result<(Vec<HeldLock>, Keeper), LockError> {
    if let Some(once) = once::requested(&lock, options) {
        let (locks, run) = Run::begin(once).await?;
        return Ok((locks, Keeper::Once(run)));
    }
    let guard = lock.acquire().await?;
    Ok((guard.locks().to_vec(), Keeper::Guard { _guard: Box::new(guard) }))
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
