//! A private lock store for each of your tests, with no server and no configuration.
//!
//! ```
//! use zklock_runtime::testing::TestStore;
//! use zklock_runtime::{ErrorKind, LockError, distributed_lock};
//!
//! #[distributed_lock(path = "/jobs/<name>", timeout = "0s")]
//! async fn run_job(name: &str) -> Result<(), LockError> {
//!     Ok(())
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), LockError> {
//! let store = TestStore::install();
//! let _other_process = store.hold("/jobs/report").await?;
//! assert_eq!(run_job("report").await.unwrap_err().kind(), ErrorKind::Timeout);
//! # Ok(()) }
//! ```

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::Poll;
use std::thread::ThreadId;

use tokio::runtime::Handle;

use crate::client::Client;
use crate::config::ClientConfig;
use crate::error::LockError;
use crate::hub::Hub;
use crate::lock::{GATE, LEASES, LockGuard, Sighting, rank};
use crate::signal::{Signal, lock};
use crate::store::memory::Memory;
use crate::{path, queue};

static STAND_INS: Mutex<Vec<(Test, Client)>> = Mutex::new(Vec::new());
static EVER_INSTALLED: AtomicBool = AtomicBool::new(false);

/// Each `#[tokio::test]` has a runtime of its own, which covers all its tasks and threads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Test {
    Runtime(tokio::runtime::Id),
    Thread(ThreadId),
}

fn identities() -> impl Iterator<Item = Test> {
    let runtime = Handle::try_current().ok().map(|runtime| Test::Runtime(runtime.id()));
    runtime.into_iter().chain([Test::Thread(std::thread::current().id())])
}

pub(crate) fn stand_in() -> Option<Client> {
    if !EVER_INSTALLED.load(Ordering::Acquire) {
        return None;
    }
    let stand_ins = lock(&STAND_INS);
    identities().find_map(|own| stand_ins.iter().rfind(|(test, _)| *test == own)).map(|(_, client)| client.clone())
}

/// The grants that have reached their callers. The nodes do not show this, and it decides what deleting one does: a
/// caller that has not seen its grant yet just queues again.
#[derive(Default)]
pub(crate) struct Uptake {
    grants: Mutex<Vec<(i64, Weak<dyn Send + Sync>)>>,
    changed: Signal,
}

impl Uptake {
    /// The grant with this token counts for as long as `holder` lives.
    pub(crate) fn record(&self, token: i64, holder: Weak<dyn Send + Sync>) {
        let mut grants = lock(&self.grants);
        grants.retain(|(_, holder)| holder.strong_count() > 0);
        grants.push((token, holder));
        drop(grants);
        self.changed.raise();
    }

    fn includes(&self, token: i64) -> bool {
        lock(&self.grants).iter().any(|(granted, holder)| *granted == token && holder.strong_count() > 0)
    }
}

/// An in-process store that stands in for every client name, in one test, until it is dropped.
#[must_use = "the store is uninstalled when this is dropped; bind it with `let store = ...`"]
pub struct TestStore {
    memory: Memory,
    uptake: Arc<Uptake>,
    client: Client,
    rival: Client,
}

impl TestStore {
    /// Installs a new, empty store for the current tokio runtime or, outside one, for the current thread.
    pub fn install() -> Self {
        let (memory, uptake) = (Memory::new(), Arc::<Uptake>::default());
        let make = |identity| {
            let config = ClientConfig::in_process(identity);
            let hub = Hub::in_process("default", config.settings(), memory.clone());
            let client = Client::with_hub(hub, String::new(), config.default_wait(), true);
            client.0.uptake.get_or_init(|| uptake.clone());
            client
        };
        let (client, rival) = (make("the code under test"), make("TestStore::hold"));
        lock(&STAND_INS).extend(identities().next().map(|test| (test, client.clone())));
        EVER_INSTALLED.store(true, Ordering::Release);
        Self { memory, uptake, client, rival }
    }

    /// A client that acts as another process would, for taking any kind of lock or asking for one back.
    pub fn rival(&self) -> &Client {
        &self.rival
    }

    /// Takes the mutex at `path` as another process would, and keeps it until the guard is dropped.
    ///
    /// # Errors
    ///
    /// `InvalidPath`.
    pub async fn hold(&self, path: &str) -> Result<LockGuard, LockError> {
        self.rival.lock(path).acquire().await
    }

    /// Whether anybody holds a lock of any kind at `path`.
    pub fn is_held(&self, path: &str) -> bool {
        !self.holders(path).is_empty()
    }

    /// Waits until a call has acquired `path`, and any other paths that it asked for, so that
    /// [`lose`](Self::lose) will reach it.
    pub async fn wait_until_held(&self, path: &str) {
        let mut listener = self.uptake.changed.listener();
        std::future::poll_fn(|cx| {
            self.memory.observe(cx.waker());
            listener.arm(cx);
            let acquired = self.holders(path).iter().any(|holder| self.uptake.includes(holder.node.zxid));
            if acquired { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Makes whoever holds `path` lose it, as if an operator had deleted their nodes. Gives whether anybody did.
    ///
    /// A call that is still acquiring queues again instead.
    pub fn lose(&self, path: &str) -> bool {
        let holders = self.holders(path);
        self.memory.edit(|tree| holders.iter().filter(|holder| tree.delete(&holder.path).is_ok()).count() > 0)
    }

    /// While unavailable, waiters and new calls fail at once with `Unavailable`. Holders keep their locks.
    pub fn set_available(&self, available: bool) {
        let error = (!available).then(|| queue::unreachable("the test made its store unavailable"));
        self.client.0.hub.update(|engine| engine.bar(error));
    }

    fn holders(&self, path: &str) -> Vec<Sighting> {
        let Ok(dir) = path::parse(path) else { return Vec::new() };
        let contenders = self.memory.edit(|tree| {
            let read = |dir: &str| {
                let nodes = tree.ephemerals().into_iter().filter(|(node, _)| path::parent(node) == Some(dir));
                nodes.filter_map(|(node, data)| Sighting::new(node, data)).collect()
            };
            rank(read(&dir), read(&format!("{dir}{LEASES}")), read(&format!("{dir}{GATE}")))
        });
        contenders.into_iter().filter(|(_, holds)| *holds).map(|(sighting, _)| sighting).collect()
    }
}

impl Drop for TestStore {
    fn drop(&mut self) {
        lock(&STAND_INS).retain(|(_, client)| !client.is(&self.client));
    }
}

impl std::fmt::Debug for TestStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TestStore").finish_non_exhaustive()
    }
}
