//! One face for both stores, and the small tools that the tests share.

use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OnceCell, oneshot};
use tokio::task::JoinHandle;
use zklock_runtime::testing::TestStore;
use zklock_runtime::{Client, HeldLock, Lock, LockError, current};
use zklock_tests::{ClientBuilder, Observer, Server, eventually, unique_path};

pub(crate) struct Store {
    /// This test's own lock path, and the parent of any others.
    pub(crate) path: String,
    /// The client that the attribute uses.
    pub(crate) client: Client,
    /// Stands for another process.
    pub(crate) rival: Client,
    backend: Backend,
}

enum Backend {
    InProcess(TestStore),
    ZooKeeper(&'static Server, Observer),
}

impl Store {
    pub(crate) async fn in_process(test: &str) -> Self {
        let store = TestStore::install();
        let (client, rival) = (zklock_runtime::client("default").unwrap(), store.rival().clone());
        Self { path: unique_path(test), client, rival, backend: Backend::InProcess(store) }
    }

    /// All these tests share the global client, each from a runtime of its own.
    pub(crate) async fn zookeeper(test: &str) -> Self {
        static REGISTERED: OnceCell<()> = OnceCell::const_new();
        let server = Server::shared().await;
        let config = ClientBuilder::new(&server.address()).set("identity", "the code under test").config();
        REGISTERED.get_or_init(|| async { zklock_runtime::init(config).unwrap() }).await;
        let client = zklock_runtime::client("default").unwrap();
        let rival = ClientBuilder::new(&server.address()).set("identity", "TestStore::hold").build();
        client.check().await.and(rival.check().await).unwrap();
        Self { path: unique_path(test), client, rival, backend: Backend::ZooKeeper(server, server.observer().await) }
    }

    pub(crate) fn ours(&self) -> Lock {
        self.client.lock(&self.path)
    }

    pub(crate) fn theirs(&self) -> Lock {
        self.rival.lock(&self.path)
    }

    pub(crate) fn below(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    /// The `connect` setting of clients outside the registry.
    pub(crate) fn connect(&self) -> String {
        match &self.backend {
            Backend::InProcess(_) => "in-process".to_owned(),
            Backend::ZooKeeper(server, _) => server.address(),
        }
    }

    /// A client outside the registry. Such clients see each other, but in-process they do not see the other two.
    pub(crate) fn private_client(&self, settings: &str) -> Client {
        ClientBuilder::new(&self.connect()).toml(settings).build()
    }

    /// Deletes the holder's node.
    pub(crate) async fn lose(&self, path: &str) {
        match &self.backend {
            Backend::InProcess(store) => assert!(store.lose(path)),
            Backend::ZooKeeper(_, observer) => {
                let holder = self.rival.lock(path).participants().await.unwrap().remove(0);
                let dir = if holder.node.contains("lease-") { "/leases" } else { "" };
                assert!(observer.delete(&format!("{path}{dir}/{}", holder.node)).await);
            }
        }
    }

    pub(crate) async fn wait_for_participants(&self, path: &str, count: usize) {
        let lock = self.rival.lock(path);
        eventually(&format!("{count} participants"), || async { lock.participants().await.unwrap().len() == count })
            .await;
    }

    /// Waits until the holder of `path` has published its deadlock notice. In-process, only the time tells.
    pub(crate) async fn wait_for_notice(&self, path: &str) {
        match &self.backend {
            Backend::InProcess(_) => tokio::time::sleep(Duration::from_secs(2)).await,
            Backend::ZooKeeper(_, observer) => drop(observer.wait_for_children(&format!("{path}%waits"), 1).await),
        }
    }

    pub(crate) async fn assert_nothing_left(&self) {
        eventually("no lock to be left", || async { self.rival.locks_under(&self.path).await.unwrap().is_empty() })
            .await;
        if let Backend::ZooKeeper(_, observer) = &self.backend {
            eventually("the directories to go", || async {
                // Otherwise each test would wait for the seconds for which an idle directory is kept.
                self.client.remove_idle_directories();
                self.rival.remove_idle_directories();
                !observer.exists(&self.path).await
            })
            .await;
        }
    }
}

/// Counts how many are inside at once.
#[derive(Clone, Default)]
pub(crate) struct Room(Arc<(AtomicUsize, AtomicUsize)>);

impl Room {
    pub(crate) async fn visit(&self) {
        let (inside, most) = &*self.0;
        most.fetch_max(inside.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        tokio::time::sleep(Duration::from_millis(1)).await;
        inside.fetch_sub(1, Ordering::SeqCst);
    }

    pub(crate) fn visit_blocking(&self) {
        let (inside, most) = &*self.0;
        most.fetch_max(inside.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        std::thread::sleep(Duration::from_millis(1));
        inside.fetch_sub(1, Ordering::SeqCst);
    }

    pub(crate) fn most(&self) -> usize {
        self.0.1.load(Ordering::SeqCst)
    }
}

/// Runs a closure when dropped.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// A body on a task of its own that has started, and runs until it is told to end.
pub(crate) struct Running {
    pub(crate) lock: HeldLock,
    pub(crate) task: JoinHandle<Result<(), LockError>>,
    destroyed: Arc<AtomicBool>,
    end: oneshot::Sender<()>,
}

pub(crate) type Body = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;

impl Running {
    pub(crate) async fn under(lock: Lock) -> Self {
        Self::wrapped_in(|body| lock.run(body)).await
    }

    pub(crate) async fn wrapped_in<F>(wrap: impl FnOnce(Body) -> F) -> Self
    where
        F: Future<Output = Result<(), LockError>> + Send + 'static,
    {
        let ((started, lock), (end, told)) = (oneshot::channel(), oneshot::channel());
        let destroyed = Arc::new(AtomicBool::new(false));
        let flag = destroyed.clone();
        let task = tokio::spawn(wrap(Box::pin(async move {
            let _local = OnDrop(|| flag.store(true, Ordering::SeqCst));
            started.send(current().unwrap()).unwrap();
            let _ = told.await;
        })));
        Self { lock: lock.await.expect("the body starts"), task, destroyed, end }
    }

    pub(crate) fn is_destroyed(&self) -> bool {
        self.destroyed.load(Ordering::SeqCst)
    }

    pub(crate) async fn finish(self) -> Result<(), LockError> {
        drop(self.end);
        self.task.await.unwrap()
    }

    /// The error with which it stops unasked.
    pub(crate) async fn stopped(mut self) -> LockError {
        let error = (&mut self.task).await.unwrap().unwrap_err();
        assert!(self.is_destroyed() && error.body_started() && !self.lock.is_held(), "{error}");
        error
    }
}
