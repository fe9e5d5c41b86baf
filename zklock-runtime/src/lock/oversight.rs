//! What can be done with a [`Lock`] from outside: following its queue, and removing a stuck holder.

use super::{Lock, note_enclosing_body};
use crate::error::{ErrorKind, LockError};
use crate::inspect::{self, Participant, Watch};

impl Lock {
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
        let watch = match self.validate().and(self.client.clone()) {
            Ok(client) => inspect::watch_participants(client, self.paths.to_vec()),
            Err(error) => Watch::failed(error),
        };
        watch.with_errors_changed(note_enclosing_body)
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
        let client = self.validate().and(self.client.clone()).map_err(note_enclosing_body)?;
        let path = self.first_path();
        if self.paths.iter().any(|other| **other != *path) {
            let problem = "nodes on different paths can share a token; call `force_release` on a lock with one path";
            return Err(note_enclosing_body(LockError::new(ErrorKind::Config, problem).at(path)));
        }
        inspect::force_release(&client, path, token.into()).await.map_err(note_enclosing_body)
    }
}
