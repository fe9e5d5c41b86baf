//! [`Lock`] and its options: what a call asks for.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::acquire::{LockOptions, Reentry};
use crate::chain::OnLost;
use crate::engine::Handle;
use crate::names::Kind;
use crate::names::path::{self, Piece};
use crate::time::Wait;

/// A lock on paths that are known only at run time. It takes the options of the [attribute](crate::distributed_lock).
///
/// Use the attribute where a whole function is the critical section. Otherwise get a `Lock` from
/// [`Client::lock`](crate::Client::lock), set its options, and choose how to take it:
///
/// | The work | Method |
/// |---|---|
/// | Async | [`run`](Self::run) |
/// | Async, and must not stop when its caller does | [`run_to_completion`](Self::run_to_completion) |
/// | Not async | [`run_blocking`](Self::run_blocking) |
/// | Does not fit in one block | [`acquire`](Self::acquire), [`try_acquire`](Self::try_acquire), [`acquire_blocking`](Self::acquire_blocking) |
///
/// The handle holds nothing by itself, and can be used any number of times, from any number of tasks.
///
/// # Cancel safety
///
/// Every future here can be dropped at any point. Its place in the queue is then given up. Its lock is released too,
/// after the body: `run` drops the body and waits out the [lock delay](Self::lock_delay), and `run_to_completion` lets
/// the body end.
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
pub struct Lock(pub(crate) LockOptions);

impl Lock {
    pub(crate) fn new(client: Arc<Handle>, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut options = LockOptions::new(Ok(client));
        for path in paths {
            options.add_path(path::parse(path.as_ref()));
        }
        Self(options)
    }

    /// Adds the path that these pieces of a template make. Only the attribute calls this.
    #[doc(hidden)]
    pub fn __path(mut self, pieces: &[Piece<'_>]) -> Self {
        self.0.add_path(path::fill(pieces));
        self
    }

    /// One deadline for connecting, retrying and queueing, not for the body. Zero tries once.
    ///
    /// Without it the client's `default_timeout` applies, and without that there is no limit.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.0.wait = Some(Wait::AtMost(limit));
        self
    }

    /// Waits for a holder without limit, whatever the client's `default_timeout`.
    pub fn wait_forever(mut self) -> Self {
        self.0.wait = Some(Wait::Forever);
        self
    }

    /// Makes it the shared side of a read-write lock. Readers overlap, and wait behind any writer that came first.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// client.lock("/catalogue").read().run(async { /* beside other readers */ }).await?;
    /// client.lock("/catalogue").write().run(async { /* alone */ }).await?;
    /// # Ok(()) }
    /// ```
    pub fn read(mut self) -> Self {
        self.0.kind = Kind::Read;
        self
    }

    /// Makes it the exclusive side of a read-write lock. See [`read`](Self::read).
    pub fn write(mut self) -> Self {
        self.0.kind = Kind::Write;
        self
    }

    /// Makes it a candidate in the election of a Curator `LeaderLatch`, with its [`identity`](Self::identity) as its id.
    ///
    /// A latch is a mutex whose nodes are named as Curator names them. It cannot be [revoked](Self::revoke) or
    /// [batched](Self::batched).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// client.lock("/leader").latch().identity("10.0.0.7:8080").run(async { /* lead */ }).await?;
    /// # Ok(()) }
    /// ```
    pub fn latch(mut self) -> Self {
        self.0.kind = Kind::Latch;
        self
    }

    /// Makes it a semaphore. Each caller applies its own limit, so all users of the path must give the same one.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// client.lock("/exports").permits(3).run(async { /* at most three in the whole fleet */ }).await?;
    /// # Ok(()) }
    /// ```
    pub fn permits(mut self, permits: u32) -> Self {
        self.0.kind = Kind::Permit(permits);
        self
    }

    /// Lets the callers in this process share a node for about 10 ms at a time. Only for a mutex on one path.
    pub fn batched(mut self) -> Self {
        self.0.batched = true;
        self
    }

    /// With `false`, this call fails with `WouldDeadlock` if its call chain holds the lock already.
    pub fn reentrant(mut self, reentrant: bool) -> Self {
        self.0.reentry = if reentrant { Reentry::Allowed } else { Reentry::Refused };
        self
    }

    /// What happens to the body, and to its scoped futures, when the lock is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.0.call.on_lost = on_lost;
        self
    }

    /// Drops the body that long after its start, and fails with `Overrun`. A guard is only told.
    pub fn hold_at_most(mut self, limit: Duration) -> Self {
        self.0.call.hold_at_most = Some(limit);
        self
    }

    /// How long the lock stays after a body has been cut short. The default is the client's `lock_delay`, which is 2 s.
    ///
    /// Dropping a body does not recall a `COMMIT` that it has sent, and the next holder must not read before that has
    /// landed. There is no delay after a return or a panic, for a reader, or for a dropped guard.
    pub fn lock_delay(mut self, delay: Duration) -> Self {
        self.0.call.lock_delay = Some(delay);
        self
    }

    /// The `template` of this lock's spans and metrics, such as `"/accounts/<id>"`. The default is `"unlabelled"`.
    pub fn label(mut self, template: &'static str) -> Self {
        self.0.call.template = template;
        self
    }

    /// The name of the calling function, which the default identity shows after the host and the process id.
    ///
    /// The attribute sets it, so that `zklock status` tells which function holds a lock. It has no effect if the client
    /// or the call has an [`identity`](Self::identity).
    pub fn function(mut self, name: &'static str) -> Self {
        self.0.function = Some(name);
        self
    }

    /// What this call's node shows to others in place of the client's `identity`, such as a leader's address.
    ///
    /// It has to be 1 to 256 bytes without control characters, and not `__REVOKE__`. Otherwise the call fails with
    /// `Config`. A re-entry makes no node, so it shows nothing. Batched calls share a node only if they show the same.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// client.lock("/leader").identity("10.0.0.7:8080").run(async { /* serve as the leader */ }).await?;
    /// # Ok(()) }
    /// ```
    pub fn identity(mut self, identity: impl Display) -> Self {
        self.0.set_identity(identity.to_string().into());
        self
    }

    pub(crate) fn first_path(&self) -> Option<Arc<str>> {
        self.0.call.paths.first().cloned()
    }

    /// The same lock, for a call that gives a guard.
    pub(crate) fn for_guard(mut self) -> Self {
        self.0.call.is_guard = true;
        self
    }

    /// The same lock, for a call that will wait for its release.
    pub(crate) fn for_confirmed_release(mut self) -> Self {
        if self.0.batched {
            self.0.refuse("a batched lock shares its node, so it cannot confirm a release");
        }
        self
    }
}
