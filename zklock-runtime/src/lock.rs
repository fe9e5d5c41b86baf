//! [`Lock`]: a call's options, and the plain ways to take it. The recipes add further ways.

use std::fmt::{self, Display};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;

use crate::call::{Finished, Hooks, Locked, OnLost, Options, Purpose, Reentry, acquire};
use crate::engine::Handle;
use crate::error::LockError;
use crate::held::LockGuard;
use crate::names::Kind;
use crate::names::path::{self, Piece};
use crate::recipes;
use crate::signal::race;
use crate::time::Wait;

/// The recipes that take part in every call.
static HOOKS: Hooks = Hooks {
    on_grant: |_frame| {
        #[cfg(feature = "testing")]
        recipes::testing::note_grant(_frame);
    },
    on_wait: |wait| {
        Box::pin(async move {
            race(pin!(recipes::deadlock::until_chosen_as_victim(wait)), pin!(recipes::hang::report(wait))).await
        })
    },
};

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
/// The handle holds nothing by itself, and can be used any number of times, from any number of tasks. Options that the
/// attribute would refuse together, such as [`write`](Self::write) and [`permits`](Self::permits), fail the call with `Config`.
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
#[derive(Clone)]
#[must_use = "a handle takes no lock until it is run or acquired"]
pub struct Lock(pub(crate) Options);

impl Lock {
    pub(crate) fn new(
        client: Result<Arc<Handle>, LockError>,
        paths: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let mut options = Options::new(client, &HOOKS);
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
    /// Without it the client's `default_timeout` applies. Without that there is no limit, and a call that has waited for
    /// 10 s logs a warning.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.0.wait = Some(Wait::AtMost(limit));
        self
    }

    /// Waits for a holder without limit, whatever the client's `default_timeout`. The wait logs no warning.
    pub fn wait_forever(mut self) -> Self {
        self.0.wait = Some(Wait::Forever);
        self
    }

    /// Makes it the shared side of a read-write lock. Readers overlap, and wait behind any writer that came first.
    pub fn read(mut self) -> Self {
        self.0.set_kind(Kind::Read);
        self
    }

    /// Makes it the exclusive side of a read-write lock. See [`read`](Self::read).
    pub fn write(mut self) -> Self {
        self.0.set_kind(Kind::Write);
        self
    }

    /// Makes it a candidate in the election of a Curator `LeaderLatch`, with its [`identity`](Self::identity) as its id.
    ///
    /// A latch is a mutex whose nodes are named as Curator names them. It cannot be [revoked](Self::revoke) or
    /// [batched](Self::batched).
    pub fn latch(mut self) -> Self {
        self.0.set_kind(Kind::Latch);
        self
    }

    /// Makes it a semaphore, with at most so many holders in the whole fleet. If callers give different limits, the lowest
    /// among the holders and waiters applies. So a raised limit takes effect once the old holders have gone.
    pub fn permits(mut self, permits: u32) -> Self {
        self.0.set_kind(Kind::Permit(permits));
        self
    }

    /// Lets the callers in this process share a node and its token, for about 10 ms at a time.
    ///
    /// Processes are served in order, and so are the callers within one. A body that is cut short, panics or loses the lock
    /// ends the batch. Only a mutex on one path can be batched, and not with [`run_confirmed`](Self::run_confirmed).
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
        self.0.on_lost = on_lost;
        self
    }

    /// Drops the body that long after its start, and fails with `Overrun`. A guard is only told.
    pub fn hold_at_most(mut self, limit: Duration) -> Self {
        self.0.hold_at_most = Some(limit);
        self
    }

    /// How long the lock stays after a body has been cut short. The default is the client's `lock_delay`, which is 2 s.
    ///
    /// Dropping a body does not recall a `COMMIT` that it has sent, and the next holder must not read before that has
    /// landed. There is no delay after a return or a panic, for a reader, or for a dropped guard.
    pub fn lock_delay(mut self, delay: Duration) -> Self {
        self.0.lock_delay = Some(delay);
        self
    }

    /// The `template` of this lock's spans and metrics, such as `"/accounts/<id>"`. The default is `"unlabelled"`.
    pub fn label(mut self, template: &'static str) -> Self {
        self.0.template = template;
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
    pub fn identity(mut self, identity: impl Display) -> Self {
        self.0.identity = Some(identity.to_string().into());
        self
    }

    /// Waits for the lock, runs `body` under it and releases it, as the attribute does.
    ///
    /// The body is dropped if the lock is lost, and also if this future is dropped. The lock then stays for its
    /// [`lock_delay`](Self::lock_delay).
    ///
    /// # Errors
    ///
    /// Any [`ErrorKind`](crate::ErrorKind). Only after `Lost` and `Overrun` can the body have started.
    pub fn run<F: Future>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + use<F> {
        Locked::new(self.0.clone(), body, |_| false).map_ok(Finished::release)
    }

    /// Like [`run`](Self::run), but then waits until the server has deleted the node, for at most `connect_timeout`.
    ///
    /// Another process that is then told to start does not find this call's node in its way.
    /// To let the body outlive its caller too, write `shield(lock.run_confirmed(body))`.
    ///
    /// # Errors
    ///
    /// As `run`. A release that is not confirmed in time is no error, and goes on in the background.
    pub fn run_confirmed<F: Future>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + use<F> {
        Locked::new(self.clone().for_confirmed_release().0, body, |_| false).and_then(Finished::confirm_release)
    }

    /// Waits for the lock, within the [`timeout`](Self::timeout), and keeps it until the [guard](LockGuard) is dropped.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run).
    pub fn acquire(&self) -> impl Future<Output = Result<LockGuard, LockError>> + Send + use<> {
        acquire(self.clone().for_guard().0).map_ok(LockGuard::new)
    }

    /// [`acquire`](Self::acquire) with a timeout of zero.
    ///
    /// # Errors
    ///
    /// `Timeout` if somebody is in the way, and otherwise as [`run`](Self::run).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// use zklock_runtime::ErrorKind;
    ///
    /// match client.lock("/jobs/cleanup").try_acquire().await {
    ///     Ok(_guard) => println!("cleaning up"),
    ///     Err(error) if error.kind() == ErrorKind::Timeout => println!("{:?} is at it", error.holder()),
    ///     Err(error) => return Err(error),
    /// }
    /// # Ok(()) }
    /// ```
    pub fn try_acquire(&self) -> impl Future<Output = Result<LockGuard, LockError>> + Send + use<> {
        self.clone().timeout(Duration::ZERO).acquire()
    }

    /// The same lock, for a call that gives a guard.
    pub(crate) fn for_guard(mut self) -> Self {
        self.0.purpose = Purpose::Guard;
        self
    }

    /// The same lock, for a call that will wait for its release.
    pub(crate) fn for_confirmed_release(mut self) -> Self {
        if self.0.batched {
            self.0.refuse("a batched lock shares its node, so it cannot confirm a release");
        }
        self
    }

    /// The client, if the options are sound.
    pub(crate) fn checked_client(&self) -> Result<Arc<Handle>, LockError> {
        let client = self.0.client()?;
        self.0.validate().map(|()| client)
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").field("paths", &self.0.paths).field("kind", &self.0.kind).finish_non_exhaustive()
    }
}
