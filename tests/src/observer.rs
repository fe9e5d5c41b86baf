//! A plain ZooKeeper session, with which a test sees and changes what is on the server.

use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use zookeeper_client::{Acl, Acls, Client, CreateMode, Error, Stat};

use crate::wait::{retry, within};

/// A session lives on the runtime that connected it, and a test may block or end its own.
static SESSIONS: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("observers").enable_all().build();
    runtime.expect("cannot start the observers' runtime")
});

/// `/<name>-<random>`: a path that no other test uses.
pub fn unique_path(name: &str) -> String {
    format!("/{name}-{:016x}", fastrand::u64(..))
}

/// A session for assertions. Its reads see every earlier write, and its calls wait out an outage.
pub struct Observer {
    connect: String,
    digest: Option<String>,
    client: Mutex<Option<Client>>,
}

impl Observer {
    /// Connects to a server or an ensemble.
    pub async fn connect(connect: &str) -> Self {
        Self::open(connect, None).await
    }

    /// Connects with digest credentials.
    pub async fn connect_as(connect: &str, user: &str, password: &str) -> Self {
        Self::open(connect, Some(format!("{user}:{password}"))).await
    }

    /// The live session, for whatever the other methods do not offer.
    pub async fn client(&self) -> Client {
        self.run("connect for", "/", |client| async move { client.sync("/").await.map(|()| client.clone()) }).await
    }

    /// The names of a node's children, by the number that ends them and then by name. Empty if the node is missing.
    pub async fn children(&self, path: &str) -> Vec<String> {
        let list = |client: Client| async move {
            client.sync(path).await?;
            if_present(client.list_children(path).await)
        };
        let mut names = self.run("list", path, list).await.unwrap_or_default();
        names.sort_by_cached_key(|name| {
            let digits = &name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
            (digits.parse::<u64>().ok(), name.clone())
        });
        names
    }

    /// Waits until a node has exactly `count` children, and gives them as [`children`](Self::children) does.
    pub async fn wait_for_children(&self, path: &str, count: usize) -> Vec<String> {
        let names = retry(|| async {
            let names = self.children(path).await;
            if names.len() == count { Ok(names) } else { Err(names) }
        });
        names.await.unwrap_or_else(|names| panic!("waited in vain for {count} children of {path}; it has {names:?}"))
    }

    /// A node's data, or `None` if it is missing.
    pub async fn data(&self, path: &str) -> Option<Vec<u8>> {
        let read = |client: Client| async move {
            client.sync(path).await?;
            if_present(client.get_data(path).await)
        };
        self.run("read", path, read).await.map(|(data, _)| data)
    }

    /// A node's metadata, or `None` if it is missing.
    pub async fn stat(&self, path: &str) -> Option<Stat> {
        let stat = |client: Client| async move {
            client.sync(path).await?;
            client.check_stat(path).await
        };
        self.run("stat", path, stat).await
    }

    /// Whether a node exists.
    pub async fn exists(&self, path: &str) -> bool {
        self.stat(path).await.is_some()
    }

    /// A node's ACL.
    pub async fn acl(&self, path: &str) -> Vec<Acl> {
        let read = |client: Client| async move {
            client.sync(path).await?;
            client.get_acl(path).await
        };
        self.run("read the ACL of", path, read).await.0
    }

    /// Makes sure that a node exists with `data`. It and its missing parents are created persistent and open to all.
    pub async fn create(&self, path: &str, data: &[u8]) {
        let create = |client: Client| async move {
            let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
            if let Some((parent, _)) = path.rsplit_once('/').filter(|(parent, _)| !parent.is_empty()) {
                client.mkdir(parent, &options).await?;
            }
            match client.create(path, data, &options).await {
                Err(Error::NodeExists) => client.set_data(path, data, None).await.map(drop),
                outcome => outcome.map(drop),
            }
        };
        self.run("create", path, create).await;
    }

    /// Creates an ephemeral sequential node, whose parent must exist, and gives its path. It is not retried.
    pub async fn create_contender(&self, prefix: &str, data: &[u8]) -> String {
        let options = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
        match self.client().await.create(prefix, data, &options).await {
            Ok((_, sequence)) => format!("{prefix}{sequence}"),
            Err(error) => panic!("cannot create {prefix}: {error}"),
        }
    }

    /// Replaces the data of a node that exists.
    pub async fn set_data(&self, path: &str, data: &[u8]) {
        self.run("write", path, |client| async move { client.set_data(path, data, None).await }).await;
    }

    /// Deletes a node that has no children. Tells whether it was there.
    pub async fn delete(&self, path: &str) -> bool {
        self.run("delete", path, |client| async move { if_present(client.delete(path, None).await) }).await.is_some()
    }

    async fn open(connect: &str, digest: Option<String>) -> Self {
        let observer = Self { connect: connect.to_owned(), digest, client: Mutex::new(None) };
        observer.client().await;
        observer
    }

    async fn run<T, F>(&self, verb: &str, path: &str, operation: impl Fn(Client) -> F) -> T
    where
        F: Future<Output = Result<T, Error>>,
    {
        let what = format!("{verb} {path} on {}", self.connect);
        let attempts = retry(|| async {
            match operation(self.session().await?).await {
                Err(error) if is_outage(&error) => Err(error),
                outcome => Ok(outcome),
            }
        });
        within(&what, attempts).await.flatten().unwrap_or_else(|error| panic!("cannot {what}: {error}"))
    }

    async fn session(&self) -> Result<Client, Error> {
        let live = self.client.lock().unwrap().clone().filter(|client| !client.state().is_terminated());
        if let Some(client) = live {
            return Ok(client);
        }
        let mut connector = Client::connector()
            .with_session_timeout(Duration::from_secs(10))
            .with_connection_timeout(Duration::from_secs(3));
        if let Some(digest) = &self.digest {
            connector = connector.with_auth("digest", digest.as_bytes());
        }
        let connect = self.connect.clone();
        let client = SESSIONS.spawn(async move { connector.connect(&connect).await }).await.expect("no panic")?;
        *self.client.lock().unwrap() = Some(client.clone());
        Ok(client)
    }
}

fn is_outage(error: &Error) -> bool {
    use Error::{ClientClosed, ConnectionLoss, Custom, SessionExpired, SessionMoved, Timeout};
    matches!(error, ClientClosed | ConnectionLoss | Custom(_) | SessionExpired | SessionMoved | Timeout)
}

fn if_present<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::NoNode) => Ok(None),
        outcome => outcome.map(Some),
    }
}
