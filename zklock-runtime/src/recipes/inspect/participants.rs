//! What can be done with a [`Lock`] from outside: reading and following its queue, and removing a stuck holder.

use std::collections::HashSet;
use std::sync::Arc;

use crate::error::{ErrorKind, LockError};
use crate::lock::Lock;
use crate::recipes::inspect::{self, Participant, Watch};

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
