//! Keeps workers with different counts of shards, or different stored formats, from being at work together.
//!
//! Shard 3 of 16 and shard 19 of 32 are different mutexes, but they cover the same data. So each worker states its terms
//! in a node, and starts only if all earlier nodes state the same. The terms of the oldest node are the group's.

use futures_util::TryFutureExt;
use futures_util::stream::{self, StreamExt, TryStreamExt};

use super::{RETRY_PAUSE, Share, next_state, retry};
use crate::messages::Request;
use crate::names::{Contender, REVOKE, path};
use crate::recipes::inspect::Reader;
use crate::{ErrorKind, Lock, LockError, LockGuard};

/// It names the version of everything that a group stores.
const PREFIX: &str = "zklock-share/1 shards=";
const MAX_WORKERS: usize = 1024;
/// This keeps a worker's reads from holding up the other workers of its client.
const CONCURRENT_READS: usize = 16;

/// Waits until the group's terms are this worker's. The worker has to keep the guard until its last body has ended.
pub(super) async fn agree(share: &Share) -> Result<LockGuard, LockError> {
    let ours = format!("{PREFIX}{}", share.count);
    let lock = share.group_lock("terms").read().identity(&ours);
    let mut has_warned = false;
    loop {
        let guard = retry(|| lock.acquire()).await?;
        let Some(theirs) = other_terms_of_group(share, &guard, &ours).await? else { return Ok(guard) };
        // A worker waits without a node, which would keep later workers with the group's count from starting.
        guard.release().await;
        let Some(running_count) = theirs.strip_prefix(PREFIX) else {
            let problem =
                format!("the running workers state `{theirs}`, a format that this release of zklock does not know");
            return Err(share.error(ErrorKind::Config, &problem));
        };
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(
                path = &*share.path,
                count = share.count,
                running_count,
                "the running workers have another count of shards, so this worker waits until they have all gone"
            );
        }
        wait_until_gone(share, &lock, &theirs).await?;
    }
}

/// The group's terms, or `None` if the worker that holds `guard` may start.
async fn other_terms_of_group(share: &Share, guard: &LockGuard, ours: &str) -> Result<Option<String>, LockError> {
    let read = || EarlierWorkers::read(share, guard).map_err(|error| error.at(guard.path()));
    loop {
        let EarlierWorkers { mut terms, fill_the_group } = retry(read).await?;
        match terms.iter().position(|theirs| theirs != ours) {
            // A revocation hides a worker's terms until that worker has written them back.
            Some(first) if terms[first].as_bytes() == REVOKE => tokio::time::sleep(RETRY_PAUSE).await,
            Some(0) => return Ok(Some(terms.swap_remove(0))),
            // That worker is about to withdraw, unless those before it leave first. Then its terms are the group's.
            Some(_) => tokio::time::sleep(RETRY_PAUSE).await,
            None if fill_the_group => {
                let problem =
                    format!("the group already has {MAX_WORKERS} workers, which is the most that it can have");
                return Err(share.error(ErrorKind::Config, &problem));
            }
            None => return Ok(None),
        }
    }
}

/// Returns once the group's terms are no longer `theirs`.
async fn wait_until_gone(share: &Share, lock: &Lock, theirs: &str) -> Result<(), LockError> {
    let mut watch = lock.watch();
    loop {
        let workers = next_state(share, &mut watch).await?;
        if workers.iter().find(|worker| !worker.identity.is_empty()).is_none_or(|oldest| oldest.identity != theirs) {
            return Ok(());
        }
    }
}

/// The workers whose nodes are older than ours.
struct EarlierWorkers {
    /// Oldest first. Of a full group only the oldest is read, so that a worker past the limit hears of it at once.
    terms: Vec<String>,
    fill_the_group: bool,
}

impl EarlierWorkers {
    async fn read(share: &Share, ours: &LockGuard) -> Result<Self, LockError> {
        let (client, token) = (&share.client.0, i64::from(ours.token()));
        let (reader, dir) = (Reader::direct(client), &client.locate(ours.path(), ""));
        let data_if_earlier = |worker: Contender| async move {
            let node = reader.node(path::join(dir, &worker.name)).await?;
            Ok::<_, LockError>(node.filter(|node| node.zxid < token).map(|node| node.data))
        };

        // The server that answers may lag behind the one that made our node.
        client.engine.query(Request::Sync).await?;
        let mut workers = Contender::in_order(&reader.children(dir.clone()).await?);
        let fill_the_group = match workers.get(MAX_WORKERS - 1) {
            Some(last_admitted) => data_if_earlier(last_admitted.clone()).await?.is_some(),
            None => false,
        };
        if fill_the_group {
            workers.truncate(1);
        }
        let found: Vec<_> = stream::iter(workers).map(data_if_earlier).buffered(CONCURRENT_READS).try_collect().await?;
        let terms = found.into_iter().flatten().map(|data| String::from_utf8_lossy(&data).into()).collect();
        Ok(Self { terms, fill_the_group })
    }
}
