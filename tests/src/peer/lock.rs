//! A lock in a peer's process.

use std::path::Path;
use std::time::{Duration, SystemTime};

use super::{Conversation, Message, Peer, Pending};

/// A lock of a [`Curator`](crate::Curator), [`Kazoo`](crate::Kazoo) or [`Zklock`](crate::Zklock) peer.
///
/// It belongs to a thread of its own there, which carries out its commands in order. A command is sent when its method
/// is called: keep the [`Pending`] to let it run in the background.
pub struct PeerLock {
    peer: Peer,
    name: String,
}

impl PeerLock {
    pub(super) fn define(peer: &Peer, definition: &[&str]) -> Self {
        let name = peer.with(Conversation::next_id).to_string();
        // A definition does no I/O, and a peer that cannot make one ends, which fails the next wait.
        drop(peer.call(&[&["define", &name], definition].concat(), drop));
        Self { peer: peer.clone(), name }
    }

    /// The read lock that was defined along with this write lock.
    pub(super) fn read_half(&self) -> Self {
        Self { peer: self.peer.clone(), name: format!("{}-read", self.name) }
    }

    /// Waits for the lock, and gives the time just after the grant.
    pub fn acquire(&self) -> Pending<SystemTime> {
        self.call("acquire", &[], |answer| answer.at)
    }

    /// Tells whether it got the lock within `timeout`. Zero tries once.
    pub fn try_acquire(&self, timeout: Duration) -> Pending<bool> {
        self.call("try", &[&timeout.as_millis().to_string()], |answer| answer.values == ["true"])
    }

    /// Releases the lock, or a semaphore's newest lease.
    pub fn release(&self) -> Pending<()> {
        self.call("release", &[], drop)
    }

    /// `times` times: takes the lock, adds one to the decimal number in `file`, and releases the lock.
    pub fn increment(&self, file: &Path, times: usize) -> Pending<()> {
        self.call("increment", &[file.to_str().expect("a UTF-8 path"), &times.to_string()], drop)
    }

    /// The contenders as the peer sees them, also while it waits: Curator's node paths, or kazoo's identifiers.
    pub fn participants(&self) -> Pending<Vec<String>> {
        self.call("participants", &[], |answer| answer.values)
    }

    /// Curator's `makeRevocable`, for a mutex, read or write lock. It only works before the acquire.
    pub fn make_revocable(&self) -> Pending<()> {
        self.call("revocable", &[], drop)
    }

    /// Waits until Curator reports that somebody has asked for this lock back. It keeps the lock.
    pub async fn revoke_requested(&self) {
        let request = || self.peer.events("revoke").into_iter().find(|event| event.values == [self.name.as_str()]);
        self.peer.wait_for("a request to revoke", request).await;
    }

    /// zklock's `once`, with an empty body. Tells whether that ran.
    pub fn once(&self, number: i64) -> Pending<bool> {
        self.call("once", &[&number.to_string()], |answer| answer.values == ["true"])
    }

    /// zklock's `once_per`, with an empty body. Tells whether that ran.
    pub fn once_per(&self, period: Duration) -> Pending<bool> {
        self.call("once-per", &[&period.as_millis().to_string()], |answer| answer.values == ["true"])
    }

    /// Has zklock take and release the mutex at `path` inside this lock, which it holds. An error is its kind's name.
    pub fn nest(&self, path: &str, timeout: Option<Duration>) -> Pending<()> {
        match timeout {
            Some(timeout) => self.call("nest", &[path, &timeout.as_millis().to_string()], drop),
            None => self.call("nest", &[path], drop),
        }
    }

    fn call<T>(&self, verb: &str, arguments: &[&str], decode: fn(Message) -> T) -> Pending<T> {
        self.peer.call(&[&[verb, &self.name], arguments].concat(), decode)
    }
}
