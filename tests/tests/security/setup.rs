//! A client's files on disk, and what every refusal has to look like.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;
use tracing::Level;
use zklock_runtime::{Client, Config, ErrorKind};
use zklock_tests::{Proxy, Trace, assert_fails, eventually, unique_path};

/// A directory with a `zklock.toml` and the files that it names.
pub(crate) struct Deployment(TempDir);

impl Deployment {
    /// `toml` is a whole file whose last table is the default client's. It gets `connect` in place of its own.
    pub(crate) fn new(toml: &str, connect: &str) -> Self {
        Trace::record(Level::TRACE);
        let lines = toml.lines().filter(|line| !line.starts_with("connect ="));
        let mut toml = lines.map(|line| format!("{line}\n")).collect::<String>() + &format!("connect = {connect:?}\n");
        if !toml.contains("session_timeout") {
            toml += "session_timeout = \"40s\"\n";
        }
        // Far beyond the tests' patience, so that an error that waits for it fails them.
        toml += "connect_timeout = \"1h\"\n";
        let deployment = Self(TempDir::new().unwrap());
        deployment.write("zklock.toml", &toml);
        deployment
    }

    /// A default client with these keys.
    pub(crate) fn with_keys(keys: &str, connect: &str) -> Self {
        Self::new(&format!("[clients.default]\n{keys}"), connect)
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Replaces the file in one step, as a secret store does.
    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.file("next"), text).unwrap();
        fs::rename(self.file("next"), self.file(name)).unwrap();
    }

    pub(crate) fn config(&self) -> Config {
        Config::from_file(self.file("zklock.toml")).unwrap()
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(&self.config(), "default").unwrap()
    }
}

/// A try, a wait of an hour and a wait without limit all fail with `Denied`. Gives the last message.
pub(crate) async fn assert_denied(client: &Client, path: &str) -> String {
    let (lock, mut message) = (client.lock(path), String::new());
    for lock in [lock.clone().timeout(Duration::ZERO), lock.clone().timeout(Duration::from_secs(3600)), lock] {
        let error = assert_fails(ErrorKind::Denied, lock.run(async { panic!("the body ran") })).await;
        assert_eq!((error.path(), error.body_started()), (path, false));
        message = error.to_string();
    }
    message
}

/// The client, which connects through `proxy`, is denied and then stops dialling. Gives the message.
pub(crate) async fn assert_turned_away(client: &Client, proxy: &Proxy) -> String {
    let message = assert_denied(client, &unique_path("refused")).await;
    assert_fails(ErrorKind::Denied, client.check()).await;
    let dials = proxy.accepted_connections();
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!(proxy.accepted_connections(), dials, "the client goes on dialling");
    message
}

/// Ends the client's session, and waits until it has another.
pub(crate) async fn replace_session(proxy: &Proxy) {
    let sessions = proxy.sessions().len();
    proxy.expire_sessions().await;
    eventually("a new session", || async { proxy.sessions().len() > sessions }).await;
}
