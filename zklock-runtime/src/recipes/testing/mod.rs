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

mod grant_log;
mod stand_in;

use std::sync::Arc;

use self::grant_log::GrantLog;
pub(crate) use self::grant_log::note_grant;
use self::stand_in::{Place, StandIn};
pub(crate) use self::stand_in::{check_for_escape, stand_in};
use crate::backend::memory::Memory;
use crate::client::Client;
use crate::config::ClientConfig;
use crate::engine::{Engine, Handle};
use crate::error::{ErrorKind, LockError};
use crate::held::LockGuard;
use crate::names::{GATE, LEASES, path};
use crate::protocol;
use crate::recipes::inspect::{ContenderNode, rank};
use crate::signal;

/// The error of a call on `path` that has failed with this kind, for testing how your code maps errors.
///
/// Its body counts as started for `Lost` and `Overrun`, and as not started for any other kind.
///
/// ```
/// use zklock_runtime::{ErrorKind, testing};
///
/// assert!(testing::lock_error(ErrorKind::Lost, "/accounts/7").body_started());
/// assert!(!testing::lock_error(ErrorKind::Denied, "/accounts/7").body_started());
/// ```
pub fn lock_error(kind: ErrorKind, path: &str) -> LockError {
    let body_started = matches!(kind, ErrorKind::Lost | ErrorKind::Overrun);
    LockError::new(kind, format!("{kind:?}, as a test has asked")).at(path).with_body_started(body_started)
}

/// An in-process store that stands in for every client name, in one test, until it is dropped.
///
/// It runs the same lock code as a ZooKeeper client does, but has no lease and no network. Its deadlines and its lock delay
/// follow the test's tokio clock, paused or not, so that runtime needs its timer. A blocking call's deadline runs in real time.
///
/// Work in a locked body's call chain keeps that body's store, wherever it runs. While any test has a store, a call from
/// outside every store may be a mistake, or a test against a real server:
///
/// | Caller | Result |
/// |---|---|
/// | A thread without a name, as from `std::thread::spawn` | The call fails with `Config`, which names [`wrap`](Self::wrap) |
/// | The same after [`init`](crate::init), or a named thread outside a runtime | It uses the real client, and prints one warning |
/// | A named thread in another runtime, as in a `#[tokio::test]` without a store | It uses the real client |
///
/// If the code under test starts threads that you cannot wrap, hand it a `Client` or a `Lock` that the test has made, or
/// call `init` with `connect = "in-process"`.
#[must_use = "the store is uninstalled when this is dropped; bind it with `let store = ...`"]
pub struct TestStore {
    _installed: StandIn,
    memory: Memory,
    grants: Arc<GrantLog>,
    client: Client,
    rival: Client,
}

impl TestStore {
    /// Installs a new, empty store for the current tokio runtime or, outside one, for the current thread.
    ///
    /// That covers the runtime's tasks and its blocking pool. Let any other thread in with [`wrap`](Self::wrap).
    pub fn install() -> Self {
        let memory = Memory::new();
        let [client, rival] = ["the code under test", "TestStore::hold"].map(|identity| {
            let config = ClientConfig::in_process(identity);
            let engine = Engine::in_process("default", config.settings(), memory.clone());
            Client(Handle::new(engine, String::new(), config.default_wait()))
        });
        let grants = Arc::<GrantLog>::default();
        grants.follow(&client.0, true);
        grants.follow(&rival.0, false);
        let place = Place::this_runtime().unwrap_or_else(Place::this_thread);
        Self { _installed: StandIn::install(place, client.clone()), memory, grants, client, rival }
    }

    /// Makes `work` use this store, on whichever thread it is called.
    ///
    /// A thread that is started without this is outside the store. Its lock calls fail with `Config` or, where a real
    /// client may be meant, print a warning.
    ///
    /// ```
    /// use zklock_runtime::testing::TestStore;
    ///
    /// let store = TestStore::install();
    /// let work = || zklock_runtime::client("default")?.lock("/index").run_blocking(|| ());
    /// std::thread::spawn(store.wrap(work)).join().unwrap().unwrap();
    /// assert_eq!(store.locked_paths(), ["/index"]);
    /// ```
    pub fn wrap<F: FnOnce() -> T, T>(&self, work: F) -> impl FnOnce() -> T + use<F, T> {
        let client = self.client.clone();
        move || {
            let _installed = StandIn::install(Place::this_thread(), client);
            work()
        }
    }

    /// The path of every lock that the code under test has been granted so far, released or not, oldest first.
    ///
    /// A path is there once for each call, and a list's paths are in byte order. Re-entries and the locks of the
    /// [`rival`](Self::rival) are left out.
    ///
    /// # Panics
    ///
    /// If the store has granted more than 1,000,000 locks, which is all that it remembers.
    pub fn locked_paths(&self) -> Vec<String> {
        let history = self.grants.history();
        history.expect("a `TestStore` remembers no more than 1,000,000 grants; install a new one between the steps")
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

    /// Whether anybody holds a lock of any kind at `path`. A lock in its lock delay counts.
    pub fn is_held(&self, path: &str) -> bool {
        !self.holders(path).is_empty()
    }

    /// Waits until a call has acquired `path`, and any other paths that it asked for, so that
    /// [`lose`](Self::lose) will reach it.
    pub async fn wait_until_held(&self, path: &str) {
        // Nobody will ever hold a path that is not valid.
        let path = &path::parse(path).unwrap_or_default();
        let has_its_grant = |holder: &ContenderNode| self.grants.is_held(path, holder.node.zxid);
        signal::until(&self.grants.changed, || self.holders(path).iter().any(has_its_grant).then_some(())).await;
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
        let error = (!available).then(|| protocol::unreachable("the test made its store unavailable"));
        self.client.0.engine.refuse_calls(error);
    }

    fn holders(&self, path: &str) -> Vec<ContenderNode> {
        let Ok(dir) = path::parse(path) else { return Vec::new() };
        let contenders = self.memory.edit(|tree| {
            let read = |dir: &str| {
                let nodes = tree.ephemerals().into_iter().filter(|(node, _)| path::parent(node) == Some(dir));
                nodes.filter_map(|(node, data)| ContenderNode::new(node, data)).collect()
            };
            rank(read(&dir), read(&format!("{dir}{LEASES}")), read(&format!("{dir}{GATE}")))
        });
        contenders.into_iter().filter(|entry| entry.is_holder).collect()
    }
}

impl std::fmt::Debug for TestStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TestStore").finish_non_exhaustive()
    }
}
