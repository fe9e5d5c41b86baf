//! kazoo in a Python process of its own.

use std::ffi::OsString;
use std::process::Command;

use super::{Peer, PeerLock};

/// One kazoo client. Its process is killed when this and its locks are dropped.
pub struct Kazoo {
    peer: Peer,
}

impl Kazoo {
    /// Starts the peer and waits until it is connected.
    pub async fn connect(connect: &str) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/kazoo_peer.py");
        Self { peer: Peer::start(Command::new(python()).env("PYTHONUTF8", "1").args([script, connect])).await }
    }

    /// A `Lock` with `extra_lock_patterns=["-lock-"]` and the identifier `kazoo`. It expects `path` to stay.
    pub fn lock(&self, path: &str) -> PeerLock {
        PeerLock::define(&self.peer, &[path])
    }
}

/// Debian's package serves the system's Python, which need not be the one on `PATH`.
fn python() -> OsString {
    let has_kazoo = |python: &OsString| {
        Command::new(python).args(["-c", "import kazoo"]).output().is_ok_and(|output| output.status.success())
    };
    let found = ["/usr/bin/python3", "python3"].map(OsString::from).into_iter().find(has_kazoo);
    found.expect("no python3 can import kazoo: install Debian's package python3-kazoo, or run `pip install kazoo`")
}
