//! zklock in a process of its own, which may be of another release.

use std::path::Path;
use std::process::Command;

use super::{Peer, PeerLock, Pending};

/// One zklock client. Its process is killed when this and its locks are dropped.
pub struct Zklock {
    peer: Peer,
}

impl Zklock {
    /// Starts `program`, which is a build of `zklock-peer`, and waits until it is connected.
    pub async fn connect(program: &Path, connect: &str) -> Self {
        Self { peer: Peer::start(Command::new(program).arg(connect)).await }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.peer.with(|conversation| conversation.worker.id())
    }

    /// A mutex.
    pub fn mutex(&self, path: &str) -> PeerLock {
        PeerLock::define(&self.peer, &["mutex", path])
    }

    /// A read lock.
    pub fn read(&self, path: &str) -> PeerLock {
        PeerLock::define(&self.peer, &["read", path])
    }

    /// A write lock.
    pub fn write(&self, path: &str) -> PeerLock {
        PeerLock::define(&self.peer, &["write", path])
    }

    /// A semaphore. Each acquire takes one more permit.
    pub fn semaphore(&self, path: &str, permits: usize) -> PeerLock {
        PeerLock::define(&self.peer, &["semaphore", path, &permits.to_string()])
    }

    /// Works in a group until the shutdown. `dir` has a file for each running shard, with its owner's [`id`](Self::id).
    /// The process ends if it is given a shard that is running elsewhere.
    pub fn share(&self, path: &str, count: usize, dir: &Path) -> Pending<()> {
        self.peer.call(&["share", path, &count.to_string(), dir.to_str().expect("a UTF-8 path")], drop)
    }

    /// Shuts the client down.
    pub fn shut_down(&self) -> Pending<()> {
        self.peer.call(&["shutdown"], drop)
    }
}
