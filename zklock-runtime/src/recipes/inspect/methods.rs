//! The methods that look at locks from outside: reading and following queues, and removing a stuck holder.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::reader::Reader;
use super::{ContenderNode, LockKind, LockStatus, Participant, Watch};
use super::{as_participants, parse_top, participant, participants, survey, survey_after_sync, walk};
use crate::client::Client;
use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};
use crate::lock::Lock;
use crate::messages::Request;
use crate::names::REVOKE;

impl Lock {
    /// The holders and then the waiters, of every kind and client; for several paths, one path after the other.
    ///
    /// # Errors
    ///
    /// `InvalidPath`, `Denied`, or `Unavailable` after `connect_timeout`.
    pub async fn participants(&self) -> Result<Vec<Participant>, LockError> {
        let client = self.checked_client()?;
        let mut all = Vec::new();
        for path in &self.distinct_paths() {
            all.extend(participants(&client, path).await?);
        }
        Ok(all)
    }

    /// Asks the present holders to let go, and gives how many were asked. They are free to ignore it.
    ///
    /// A holder hears of it through [`revoke_requested`](crate::HeldLock::revoke_requested).
    ///
    /// # Errors
    ///
    /// As [`participants`](Self::participants), and `Config` if the holder is a [latch](Self::latch).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let leader = client.lock("/leader");
    /// leader.revoke().await?;
    /// let guard = leader.acquire().await?;
    /// # Ok(()) }
    /// ```
    pub async fn revoke(&self) -> Result<usize, LockError> {
        Ok(self.revoke_and_list().await?.len())
    }

    /// Like [`revoke`](Self::revoke), but gives the holders that were asked, as they were just before the request.
    ///
    /// # Errors
    ///
    /// As [`participants`](Self::participants).
    pub async fn revoke_and_list(&self) -> Result<Vec<Participant>, LockError> {
        let client = self.checked_client()?;
        let mut asked = Vec::new();
        for path in &self.distinct_paths() {
            asked.extend(revoke(&client, path).await?);
        }
        Ok(asked)
    }

    /// The [`participants`](Self::participants) as a stream: the present ones, then the newest state after each change.
    ///
    /// It uses watches, and carries on across reconnections, new sessions and a lock that is not in use. [`Watch`] says
    /// what it gives after an error. With [`identity`](Self::identity), this is how followers find their leader.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let mut election = client.lock("/leader").watch();
    /// while let Some(participants) = election.next().await {
    ///     let leader = participants?.into_iter().find(|participant| participant.is_holder);
    ///     println!("the leader is {:?}", leader.map(|leader| leader.identity));
    /// }
    /// # Ok(()) }
    /// ```
    pub fn watch(&self) -> Watch<Vec<Participant>> {
        let client = match self.checked_client() {
            Ok(client) => client,
            Err(error) => return Watch::failed(error),
        };
        Watch::new(client, self.distinct_paths(), |reader, paths| {
            Box::pin(async move {
                let mut all = Vec::new();
                for path in paths {
                    all.extend(as_participants(survey(reader, path).await.map_err(|error| error.at(path))?.0));
                }
                Ok(all)
            })
        })
    }

    /// Deletes the node that has this token, be it a holder's or a waiter's. Gives whether there was one.
    ///
    /// This is for a stuck holder that ignores [`revoke`](Self::revoke). No other node is touched, so a call that comes
    /// late cannot hit the next holder. The calls of one batch share a node.
    ///
    /// **It breaks mutual exclusion.** The next waiter is granted at once, while the old holder may still be at work. A
    /// zklock holder is stopped as soon as it hears of the deletion, and a Curator holder never hears of it. Only the
    /// [`FencingToken`](crate::FencingToken) keeps their writes apart.
    ///
    /// # Errors
    ///
    /// As [`participants`](Self::participants), and `Config` for several paths, since a token is unique only within one.
    /// After `Unavailable` the node may or may not be gone, and it is safe to call again.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let lock = client.lock("/jobs/backup");
    /// if let Some(stuck) = lock.participants().await?.iter().find(|participant| participant.identity == "db1:4410") {
    ///     lock.force_release(stuck.token).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn force_release(&self, token: impl Into<i64>) -> Result<bool, LockError> {
        let client = self.checked_client()?;
        let path = self.0.first_path();
        if self.distinct_paths().len() > 1 {
            let problem = "nodes on different paths can share a token; call `force_release` on a lock with one path";
            return Err(LockError::new(ErrorKind::Config, problem).at(path));
        }
        let token = token.into();
        // A permit can share its token with a node at the gate. Permits come first, and only one node is deleted.
        let found = survey_after_sync(&client, path).await?.into_iter().find(|entry| entry.node.zxid == token);
        let Some(found) = found else { return Ok(false) };
        // A node's name is never used again, so the delete cannot hit a later node, however late it arrives.
        // If the node has gone by now, that may be the work of this very request, sent again after a lost reply.
        client.engine.query(Request::Delete(found.path)).await.map_err(|error| error.at(path))?;
        Ok(true)
    }

    /// Each path once, in the order written.
    fn distinct_paths(&self) -> Vec<Arc<str>> {
        let mut seen = HashSet::new();
        self.0.paths.iter().filter(|path| seen.insert(*path)).cloned().collect()
    }
}

async fn revoke(client: &Handle, path: &str) -> Result<Vec<Participant>, LockError> {
    let mut holders = survey_after_sync(client, path).await?;
    holders.retain(|entry| entry.is_holder);
    if holders.iter().any(|holder| holder.kind == LockKind::Latch) {
        let message = "a latch cannot be revoked, because a waiting Curator `LeaderLatch` would stop watching its \
                       leader and never lead; stop the leader's process, or break the lock";
        return Err(LockError::new(ErrorKind::Config, message).at(path));
    }
    let ask = |holder: ContenderNode| async move {
        let written = client.engine.query(Request::Write(holder.path.clone(), REVOKE.into())).await;
        Ok(written.map_err(|error| error.at(path))?.map(|_| participant(holder)))
    };
    Ok::<_, LockError>(try_join_all(holders.into_iter().map(ask)).await?.into_iter().flatten().collect())
}

impl Client {
    /// Every lock that has a holder or a waiter at or below `path` (`"/"` for all), other clients' too, by path.
    ///
    /// It walks the tree, so it is no snapshot, and it passes over the parts that ACLs hide.
    ///
    /// # Errors
    ///
    /// `InvalidPath`, `Unavailable`, or `Denied` if `path` itself is hidden.
    pub async fn locks_under(&self, path: &str) -> Result<Vec<LockStatus>, LockError> {
        let top = parse_top(path)?;
        self.0.engine.query(Request::Sync).await.map_err(|error| error.at(&top))?;
        walk(Reader::direct(&self.0), &top).await
    }

    /// [`locks_under`](Self::locks_under) as a stream, in the way of [`Lock::watch`].
    ///
    /// It keeps a watch on every node at and below `path`, so give it no larger a tree than you need.
    pub fn watch_under(&self, path: &str) -> Watch<Vec<LockStatus>> {
        match parse_top(path) {
            Ok(top) => Watch::new(self.0.clone(), vec![top], |reader, tops| Box::pin(walk(reader, &tops[0]))),
            Err(error) => Watch::failed(error),
        }
    }
}
