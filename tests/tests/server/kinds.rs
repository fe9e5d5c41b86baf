//! Runs one scenario for every kind of lock at once, each on paths of its own.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::Barrier;
use zklock_runtime::{Client, Lock};
use zklock_tests::{Observer, eventually, unique_path};

use crate::caller::Caller;
use crate::leftovers::assert_no_node_left;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Kind {
    Mutex,
    Batched,
    Read,
    Write,
    /// A semaphore of one permit, so that one holder is enough to make the next caller wait.
    Permit,
    /// Two mutexes in one call.
    List,
}

const KINDS: [Kind; 6] = [Kind::Mutex, Kind::Batched, Kind::Read, Kind::Write, Kind::Permit, Kind::List];

/// Gives each kind a new resource, and runs the scenarios side by side. A failure names its kind.
pub(crate) async fn for_every_kind(scenario: impl AsyncFn(Resource)) {
    let run = async |kind| {
        if let Err(panic) = AssertUnwindSafe(scenario(Resource::new(kind))).catch_unwind().await {
            eprintln!("the kind of lock was {kind:?}");
            std::panic::resume_unwind(panic);
        }
    };
    join_all(KINDS.map(run)).await;
}

/// For a step that blocks its thread, and would otherwise hold up the other kinds.
pub(crate) async fn on_a_runtime_of_its_own<T: Send + 'static>(step: impl AsyncFnOnce() -> T + Send + 'static) -> T {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::spawn_blocking(move || runtime().block_on(step())).await.unwrap()
}

/// Lets the scenarios of [`for_every_kind`] share a step, such as a fault of the servers that they all use.
pub(crate) struct Together(Barrier);

impl Together {
    pub(crate) fn new() -> Self {
        Self(Barrier::new(KINDS.len()))
    }

    /// Waits until every scenario is here, lets one of them take `step`, and returns in all when that is done.
    pub(crate) async fn once(&self, step: impl AsyncFnOnce()) {
        if self.0.wait().await.is_leader() {
            step().await;
        }
        self.0.wait().await;
    }
}

/// Something that one kind of lock guards. All its nodes are below `root`.
#[derive(Clone)]
pub(crate) struct Resource {
    pub(crate) kind: Kind,
    pub(crate) root: String,
}

impl Resource {
    pub(crate) fn new(kind: Kind) -> Self {
        Self { kind, root: unique_path(&format!("{kind:?}")) }
    }

    /// Another resource of the same kind, below this one's root.
    pub(crate) fn part(&self, name: &str) -> Self {
        Self { kind: self.kind, root: format!("{}/{name}", self.root) }
    }

    /// The same resource, as it appears on the server to a client with this namespace.
    pub(crate) fn in_namespace(&self, namespace: &str) -> Self {
        Self { kind: self.kind, root: format!("/{namespace}{}", self.root) }
    }

    /// The lock's path, or the first of a list.
    pub(crate) fn path(&self) -> String {
        format!("{}/lock", self.root)
    }

    /// The lock that is put to the test.
    pub(crate) fn lock(&self, client: &Client) -> Lock {
        let lock = client.lock(self.path());
        match self.kind {
            Kind::Mutex => lock,
            Kind::Batched => lock.batched(),
            Kind::Read => lock.read(),
            Kind::Write => lock.write(),
            Kind::Permit => lock.permits(1),
            Kind::List => client.lock_all([self.path(), format!("{}/second", self.root)]),
        }
    }

    /// A lock that excludes [`lock`](Self::lock) and itself, and never shares a node.
    pub(crate) fn rival(&self, client: &Client) -> Lock {
        match self.kind {
            Kind::Batched => client.lock(self.path()),
            Kind::Read => client.lock(self.path()).write(),
            Kind::Mutex | Kind::Write | Kind::Permit | Kind::List => self.lock(client),
        }
    }

    /// How many nodes a call on a free lock creates.
    pub(crate) fn creates_per_call(&self) -> usize {
        if matches!(self.kind, Kind::Permit | Kind::List) { 2 } else { 1 }
    }

    /// The paths of one node for each contender, the holder's first.
    ///
    /// Each waiter for a permit has a node in the semaphore's gate. The holder has left the gate and has a lease.
    pub(crate) async fn queue(&self, observer: &Observer) -> Vec<String> {
        let nodes_in = async |dir: String| {
            observer.children(&dir).await.into_iter().map(|name| format!("{dir}/{name}")).collect::<Vec<_>>()
        };
        if self.kind != Kind::Permit {
            return nodes_in(self.path()).await;
        }
        let leases = nodes_in(format!("{}/leases", self.path())).await;
        leases.into_iter().take(1).chain(nodes_in(format!("{}/locks", self.path())).await).collect()
    }

    pub(crate) async fn wait_for_queue(&self, observer: &Observer, length: usize) -> Vec<String> {
        let found = std::cell::RefCell::new(Vec::new());
        eventually(&format!("{length} contenders for {}", self.path()), || async {
            found.replace(self.queue(observer).await);
            found.borrow().len() == length
        })
        .await;
        found.into_inner()
    }

    /// Takes the free lock, and waits until the holder is alone in the queue.
    pub(crate) async fn holder(&self, lock: &Lock, observer: &Observer) -> Caller {
        let holder = Caller::holding(lock).await;
        self.wait_for_queue(observer, 1).await;
        holder
    }

    /// Starts a call, and waits until it stands at the back of the queue.
    pub(crate) async fn waiter(&self, lock: &Lock, observer: &Observer) -> Caller {
        let length = self.queue(observer).await.len();
        let waiter = Caller::start(lock);
        self.wait_for_queue(observer, length + 1).await;
        assert!(!waiter.body.has_started());
        waiter
    }

    pub(crate) async fn assert_no_node_left(&self, observer: &Observer) {
        assert_no_node_left(observer, &self.root).await;
    }
}
