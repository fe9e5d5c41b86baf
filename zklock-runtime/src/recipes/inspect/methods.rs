//! The methods that look at locks from outside: reading and following queues and marks, and removing a stuck holder.

use std::collections::HashSet;
use std::sync::Arc;

use crate::client::Client;
use crate::error::{ErrorKind, LockError};
use crate::lock::Lock;
use crate::recipes::inspect::{self, LockStatus, MarkList, MarkStatus, Participant, Watch};

impl Lock {
    /// The holders and then the waiters, of every kind and client; for several paths, one path after the other.
    ///
    /// # Errors
    ///
    /// `InvalidPath`, `Denied`, or `Unavailable` after `connect_timeout`.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// for participant in client.lock("/leader").participants().await? {
    ///     println!("{:?} holds: {}", participant.identity, participant.is_holder);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn participants(&self) -> Result<Vec<Participant>, LockError> {
        let client = self.checked_client()?;
        let mut all = Vec::new();
        for path in &self.distinct_paths() {
            all.extend(inspect::participants(&client, path).await?);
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
            asked.extend(inspect::revoke(&client, path).await?);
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
        match self.checked_client() {
            Ok(client) => inspect::watch_participants(client, self.distinct_paths()),
            Err(error) => Watch::failed(error),
        }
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
        inspect::force_release(&client, path, token.into()).await
    }

    /// Each path once, in the order written.
    fn distinct_paths(&self) -> Vec<Arc<str>> {
        let mut seen = HashSet::new();
        self.0.paths.iter().filter(|path| seen.insert(*path)).cloned().collect()
    }
}

impl Client {
    /// Every lock that has a holder or a waiter at or below `path` (`"/"` for all), other clients' too, by path.
    ///
    /// It walks the tree, so it is no snapshot, and it passes over the parts that ACLs hide.
    ///
    /// # Errors
    ///
    /// `InvalidPath`, `Unavailable`, or `Denied` if `path` itself is hidden.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// for lock in client.locks_under("/accounts").await? {
    ///     println!("{:?} has {} holders and waiters", lock.path, lock.participants.len());
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn locks_under(&self, path: &str) -> Result<Vec<LockStatus>, LockError> {
        inspect::locks_under(&self.0, path).await
    }

    /// The [mark](crate::Once) of every path at or below `path` (`"/"` for all) that has one, by path.
    ///
    /// A mark that cannot be read is an error in its place in the list.
    ///
    /// # Errors
    ///
    /// `InvalidPath`, `Unavailable`, or `Denied` if the directory of marks is hidden.
    pub async fn marks_under(&self, path: &str) -> Result<Vec<Result<MarkStatus, LockError>>, LockError> {
        self.list_marks(path).await?.read().await
    }

    /// The paths at or below `path` (`"/"` for all) that have a [mark](crate::Once), without reading those marks.
    ///
    /// # Errors
    ///
    /// As [`marks_under`](Self::marks_under).
    pub async fn list_marks(&self, path: &str) -> Result<MarkList, LockError> {
        MarkList::new(self.0.clone(), path).await
    }

    /// [`locks_under`](Self::locks_under) as a stream, in the way of [`Lock::watch`].
    ///
    /// It keeps a watch on every node at and below `path`, so give it no larger a tree than you need.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let mut jobs = client.watch_under("/jobs");
    /// while let Some(locks) = jobs.next().await {
    ///     println!("{} jobs are running", locks?.len());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn watch_under(&self, path: &str) -> Watch<Vec<LockStatus>> {
        inspect::watch_under(self.0.clone(), path)
    }
}
