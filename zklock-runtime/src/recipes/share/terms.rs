//! The check that all workers of a group have the same count of shards, and the same stored format.

use super::{RETRY_PAUSE, Share, retry};
use crate::{ErrorKind, LockError, LockGuard};

/// It names the version of everything that a group stores.
const PREFIX: &str = "zklock-share/1 shards=";
const MAX_WORKERS: usize = 1024;

/// States this worker's terms, and checks them against those of the workers that came before it.
///
/// The worker has to keep the guard until its last body has ended. Shard 3 of 16 and shard 19 of 32 are different
/// mutexes, but they cover the same data.
pub(super) async fn agree(share: &Share) -> Result<LockGuard, LockError> {
    let ours = format!("{PREFIX}{}", share.count);
    let lock = share.group_lock("terms").read().identity(&ours);
    let guard = retry(|| lock.acquire()).await?;
    loop {
        let mut earlier = retry(|| lock.participants()).await?;
        // A revocation may have erased a worker's terms.
        earlier.retain(|worker| worker.token < guard.token() && !worker.identity.is_empty());
        match earlier.iter().position(|worker| worker.identity != ours) {
            Some(0) => return Err(share.error(ErrorKind::Config, &disagreement(share.count, &earlier[0].identity))),
            // That worker is about to be refused, unless those before it leave first. Then its terms are the group's.
            Some(_) => tokio::time::sleep(RETRY_PAUSE).await,
            None if earlier.len() >= MAX_WORKERS => {
                let problem =
                    format!("the group already has {MAX_WORKERS} workers, which is the most that it can have");
                return Err(share.error(ErrorKind::Config, &problem));
            }
            None => return Ok(guard),
        }
    }
}

fn disagreement(count: u32, theirs: &str) -> String {
    match theirs.strip_prefix(PREFIX) {
        Some(other) => format!(
            "this worker has {count} shards, but the running workers have {other}; stop all of them before you change \
             the count"
        ),
        None => format!("the running workers state `{theirs}`, a format that this release of zklock does not know"),
    }
}
