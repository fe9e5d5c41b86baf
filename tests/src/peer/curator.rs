//! Apache Curator in a JVM of its own.

use std::time::{Duration, SystemTime};

use super::{Peer, PeerLock, Pending};
use crate::java::{Jvm, Program};

/// The settings of a [`Curator`] peer.
#[must_use]
pub struct CuratorBuilder {
    connect: String,
    session_timeout: Duration,
    namespace: String,
    digest: String,
}

impl CuratorBuilder {
    /// The session timeout to ask for, 20 s by default.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.session_timeout = timeout;
        self
    }

    /// Curator's namespace, without a leading slash.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = namespace.to_owned();
        self
    }

    /// Digest credentials. The nodes that it creates stay open to all.
    pub fn digest(mut self, user: &str, password: &str) -> Self {
        self.digest = format!("{user}:{password}");
        self
    }

    /// Starts the peer and waits until it is connected.
    pub async fn start(self) -> Curator {
        let compile = || Program::compile("CuratorPeer", include_str!("../../peers/CuratorPeer.java"));
        let program = tokio::task::spawn_blocking(compile).await;
        let program = program.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let mut command = program.command(Jvm::Quick);
        command.args([self.connect, self.session_timeout.as_millis().to_string(), self.namespace]);
        Curator { peer: Peer::start(command.env("PEER_DIGEST", self.digest)).await }
    }
}

/// A change of Curator's connection state.
#[derive(Clone, Debug)]
pub struct CuratorState {
    /// `CONNECTED`, `SUSPENDED`, `RECONNECTED` or `LOST`.
    pub name: String,
    /// When Curator's listener heard of it.
    pub at: SystemTime,
}

/// One Curator client. Its process is killed when this and its locks are dropped.
pub struct Curator {
    peer: Peer,
}

impl Curator {
    /// The default settings, to be changed.
    pub fn builder(connect: &str) -> CuratorBuilder {
        let (connect, session_timeout) = (connect.to_owned(), Duration::from_secs(20));
        CuratorBuilder { connect, session_timeout, namespace: String::new(), digest: String::new() }
    }

    /// Starts a peer with the default settings.
    pub async fn connect(connect: &str) -> Self {
        Self::builder(connect).start().await
    }

    /// An `InterProcessMutex`.
    pub fn mutex(&self, path: &str) -> PeerLock {
        PeerLock::define(&self.peer, &["mutex", path])
    }

    /// The read lock and the write lock of one `InterProcessReadWriteLock`. They share a thread, so it can downgrade.
    pub fn read_write(&self, path: &str) -> (PeerLock, PeerLock) {
        let write = PeerLock::define(&self.peer, &["read-write", path]);
        (write.read_half(), write)
    }

    /// The read lock of a new `InterProcessReadWriteLock`.
    pub fn read(&self, path: &str) -> PeerLock {
        self.read_write(path).0
    }

    /// The write lock of a new `InterProcessReadWriteLock`.
    pub fn write(&self, path: &str) -> PeerLock {
        self.read_write(path).1
    }

    /// An `InterProcessSemaphoreV2`. Each acquire takes one more lease.
    pub fn semaphore(&self, path: &str, permits: usize) -> PeerLock {
        PeerLock::define(&self.peer, &["semaphore", path, &permits.to_string()])
    }

    /// An `InterProcessSemaphoreMutex`.
    pub fn semaphore_mutex(&self, path: &str) -> PeerLock {
        PeerLock::define(&self.peer, &["semaphore-mutex", path])
    }

    /// An `InterProcessMultiLock` of mutexes, which Curator takes in the order given.
    pub fn multi(&self, paths: &[&str]) -> PeerLock {
        PeerLock::define(&self.peer, &[&["multi"], paths].concat())
    }

    /// `Revoker.attemptRevoke` on a contender's node, such as one of [`PeerLock::participants`].
    pub fn revoke(&self, node: &str) -> Pending<()> {
        self.peer.call(&["revoke", node], drop)
    }

    /// Every connection state so far.
    pub fn states(&self) -> Vec<CuratorState> {
        let events = self.peer.events("state").into_iter();
        events.map(|event| CuratorState { name: event.values.concat(), at: event.at }).collect()
    }

    /// Waits until Curator has reported this [state](CuratorState::name), and tells when it first did.
    pub async fn wait_for_state(&self, name: &str) -> SystemTime {
        let reported = || self.states().into_iter().find(|state| state.name == name);
        self.peer.wait_for(&format!("the state {name}"), reported).await.at
    }

    /// Kills the process, as a crash would. Its nodes stay until its session expires.
    pub fn kill(&self) {
        self.peer.with(|conversation| conversation.worker.kill());
    }
}
