//! Locks as callers see them: the handle, the futures that wrap a body, guards, and reentrancy.

mod acquire;
mod attempt;
mod chain;
mod future;
mod guard;
mod held;
mod holding;
mod participants;
mod plan;

use std::future::Future;
use std::time::Duration;

use self::acquire::Acquire;
pub(crate) use self::future::{Confirmed, Locked};
pub use self::guard::LockGuard;
pub use self::held::{FencingToken, HeldLock, current};
pub(crate) use self::participants::locks_under;
pub use self::participants::{LockKind, LockStatus, Participant};
#[cfg(feature = "testing")]
pub(crate) use self::participants::{Sighting, rank};
pub use self::plan::OnLost;
#[cfg(feature = "testing")]
pub(crate) use self::plan::{GATE, LEASES};
pub(crate) use self::plan::{Plan, Wait};
use crate::client::Client;
use crate::error::LockError;
use crate::path;
use crate::queue::Kind;

/// A lock on paths that are known only at run time, with the options of [`distributed_lock`](crate::distributed_lock).
///
/// Use the attribute where a whole function is the critical section. This handle holds nothing by itself, and can be
/// used any number of times, from any number of tasks.
///
/// # Cancel safety
///
/// Every future here can be dropped at any point. Its place in the queue, or its lock, is then released.
///
/// # Examples
///
/// ```no_run
/// # async fn example(id: u64) -> Result<(), zklock_runtime::LockError> {
/// use std::time::Duration;
///
/// let lock = zklock_runtime::client("default")?.lock(format!("/accounts/{id}")).timeout(Duration::from_secs(5));
/// let answer = lock.run(async { 42 }).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a handle takes no lock until it is run or acquired"]
pub struct Lock {
    client: Client,
    plan: Plan,
}

impl Lock {
    pub(crate) fn new(client: Client, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut plan = Plan::default();
        paths.into_iter().for_each(|path| plan.add_path(path::parse(path.as_ref())));
        Self { client, plan }
    }

    /// One deadline for connecting, retrying and queueing, not for the body. Zero tries once.
    ///
    /// Without it the client's `default_timeout` applies, and without that there is no limit.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.plan.wait = Some(Wait::AtMost(limit));
        self
    }

    /// Waits for a holder without limit, whatever the client's `default_timeout`.
    pub fn wait_forever(mut self) -> Self {
        self.plan.wait = Some(Wait::Forever);
        self
    }

    /// Makes it the shared side of a read-write lock.
    pub fn read(mut self) -> Self {
        self.plan.kind = Kind::Read;
        self
    }

    /// Makes it the exclusive side of a read-write lock.
    pub fn write(mut self) -> Self {
        self.plan.kind = Kind::Write;
        self
    }

    /// Makes it a semaphore. The limit is not stored, so all users of the path must give the same one.
    pub fn permits(mut self, permits: u32) -> Self {
        self.plan.kind = Kind::Permit(permits);
        self
    }

    /// Lets the callers in this process share a node for about 10 ms at a time. Only for a mutex on one path.
    pub fn batched(mut self) -> Self {
        self.plan.batched = true;
        self
    }

    /// With `false`, this call fails with `WouldDeadlock` if its call chain holds the lock already.
    pub fn reentrant(mut self, reentrant: bool) -> Self {
        self.plan.reentrant = reentrant;
        self
    }

    /// What happens to the body, and to its scoped futures, when the lock is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.plan.on_lost = on_lost;
        self
    }

    /// Drops the body that long after the grant, and fails with `Overrun`. A guard is only told.
    pub fn hold_at_most(mut self, limit: Duration) -> Self {
        self.plan.hold_at_most = Some(limit);
        self
    }

    /// The `template` of this lock's spans and metrics, such as `"/accounts/<id>"`. The default is `"unlabelled"`.
    pub fn label(mut self, template: &'static str) -> Self {
        self.plan.template = template;
        self
    }

    /// Runs `body` under the lock, as the attribute does.
    ///
    /// # Errors
    ///
    /// Any [`ErrorKind`](crate::ErrorKind). Only after `Lost` and `Overrun` can the body have started.
    pub fn run<F: Future>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + use<F> {
        Locked::new(Ok(self.client.clone()), self.plan.clone(), body)
    }

    /// Like [`run`](Self::run), but then waits until the server has deleted the node, for at most `connect_timeout`.
    ///
    /// # Errors
    ///
    /// As `run`. A release that is not confirmed in time is no error, and goes on in the background.
    pub fn run_confirmed<F: Future>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + use<F> {
        Confirmed::new(Ok(self.client.clone()), self.plan.clone(), body)
    }

    /// Waits for the lock, within the [`timeout`](Self::timeout), and keeps it until the guard is dropped.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run).
    pub fn acquire(&self) -> impl Future<Output = Result<LockGuard, LockError>> + Send + use<> {
        let mut acquire = Acquire::new(Ok(self.client.clone()), self.plan.clone(), true);
        std::future::poll_fn(move |cx| acquire.poll(cx).map_ok(LockGuard::new))
    }

    /// [`acquire`](Self::acquire) with a timeout of zero.
    ///
    /// # Errors
    ///
    /// `Timeout` if somebody is in the way, and otherwise as [`run`](Self::run).
    pub fn try_acquire(&self) -> impl Future<Output = Result<LockGuard, LockError>> + Send + use<> {
        self.clone().timeout(Duration::ZERO).acquire()
    }

    /// The holders and then the waiters, of every kind and client; for several paths, one path after the other.
    ///
    /// # Errors
    ///
    /// `InvalidPath`, `Denied`, or `Unavailable` after `connect_timeout`.
    pub async fn participants(&self) -> Result<Vec<Participant>, LockError> {
        self.plan.validate()?;
        let mut all = Vec::new();
        for path in &self.plan.paths {
            all.extend(participants::participants(&self.client, path).await?);
        }
        Ok(all)
    }

    /// Asks the present holders to let go, and gives how many were asked. They are free to ignore it.
    ///
    /// # Errors
    ///
    /// As [`participants`](Self::participants).
    pub async fn revoke(&self) -> Result<usize, LockError> {
        self.plan.validate()?;
        let mut asked = 0;
        for path in &self.plan.paths {
            asked += participants::revoke(&self.client, path).await?;
        }
        Ok(asked)
    }
}
