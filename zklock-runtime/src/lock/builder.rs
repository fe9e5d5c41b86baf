//! [`Lock`] and its options: what a call asks for.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use super::PerPath;
use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};
use crate::names::path::{self, Piece};
use crate::names::{Kind, check_identity};
use crate::time::Wait;

/// What happens to a body whose lock is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnLost {
    /// Drop it, and fail with [`Lost`](ErrorKind::Lost).
    #[default]
    Cancel,
    /// Let it run on without the lock, and return its value. Stopping is then its own job.
    Finish,
}

/// A lock on paths that are known only at run time, with the options of [`distributed_lock`](crate::distributed_lock).
///
/// Use the attribute where a whole function is the critical section. Otherwise get a `Lock` from
/// [`Client::lock`](crate::Client::lock), set its options, and choose how to take it:
///
/// | The work | Method |
/// |---|---|
/// | Async, and safe to drop at any `.await` | [`run`](Self::run) |
/// | Async, and must not stop when its caller does, like a commit in an HTTP handler | [`run_to_completion`](Self::run_to_completion) |
/// | Not async | [`run_blocking`](Self::run_blocking) |
/// | Does not fit in one block | [`acquire`](Self::acquire), [`try_acquire`](Self::try_acquire), [`acquire_blocking`](Self::acquire_blocking) |
///
/// The handle holds nothing by itself, and can be used any number of times, from any number of tasks.
///
/// # Cancel safety
///
/// Every future here can be dropped at any point. Its place in the queue is then given up. Its lock is released too,
/// after the body: `run` drops the body, and `run_to_completion` lets it end.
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
    /// An error here is reported when the call is first polled, so that the attribute converts errors in one place.
    pub(super) client: Result<Arc<Handle>, LockError>,
    /// As written, duplicates included.
    pub(super) paths: PerPath<Arc<str>>,
    extras: Option<Arc<Extras>>,
    pub(super) template: &'static str,
    pub(super) kind: Kind,
    /// `None` for the client's default.
    pub(super) wait: Option<Wait>,
    pub(super) batched: bool,
    pub(super) reentrant: bool,
    pub(super) on_lost: OnLost,
    pub(super) hold_at_most: Option<Duration>,
}

/// What few calls have. It is kept behind one pointer, so that it does not make the future of any call larger.
#[derive(Clone, Debug, Default)]
struct Extras {
    first_bad_path: Option<LockError>,
    identity: Option<Arc<str>>,
}

impl Lock {
    pub(crate) fn new(client: Arc<Handle>, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut lock = Self::without_paths(Ok(client));
        for path in paths {
            lock.add_path(path::parse(path.as_ref()));
        }
        lock
    }

    pub(crate) fn without_paths(client: Result<Arc<Handle>, LockError>) -> Self {
        Self {
            client,
            paths: PerPath::new(),
            extras: None,
            template: "unlabelled",
            kind: Kind::Mutex,
            wait: None,
            batched: false,
            reentrant: true,
            on_lost: OnLost::Cancel,
            hold_at_most: None,
        }
    }

    /// Adds the path that these pieces of a template make. Only the attribute calls this.
    #[doc(hidden)]
    pub fn __path(mut self, pieces: &[Piece<'_>]) -> Self {
        self.add_path(path::fill(pieces));
        self
    }

    fn add_path(&mut self, path: Result<Arc<str>, LockError>) {
        match path {
            Ok(path) => self.paths.push(path),
            Err(error) => _ = self.extras_mut().first_bad_path.get_or_insert(error),
        }
    }

    fn extras_mut(&mut self) -> &mut Extras {
        Arc::make_mut(self.extras.get_or_insert_default())
    }

    /// One deadline for connecting, retrying and queueing, not for the body. Zero tries once.
    ///
    /// Without it the client's `default_timeout` applies, and without that there is no limit.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.wait = Some(Wait::AtMost(limit));
        self
    }

    /// Waits for a holder without limit, whatever the client's `default_timeout`.
    pub fn wait_forever(mut self) -> Self {
        self.wait = Some(Wait::Forever);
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
        self.kind = Kind::Read;
        self
    }

    /// Makes it the exclusive side of a read-write lock. See [`read`](Self::read).
    pub fn write(mut self) -> Self {
        self.kind = Kind::Write;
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
        self.kind = Kind::Permit(permits);
        self
    }

    /// Lets the callers in this process share a node for about 10 ms at a time. Only for a mutex on one path.
    pub fn batched(mut self) -> Self {
        self.batched = true;
        self
    }

    /// With `false`, this call fails with `WouldDeadlock` if its call chain holds the lock already.
    pub fn reentrant(mut self, reentrant: bool) -> Self {
        self.reentrant = reentrant;
        self
    }

    /// What happens to the body, and to its scoped futures, when the lock is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.on_lost = on_lost;
        self
    }

    /// Drops the body that long after the grant, and fails with `Overrun`. A guard is only told.
    pub fn hold_at_most(mut self, limit: Duration) -> Self {
        self.hold_at_most = Some(limit);
        self
    }

    /// The `template` of this lock's spans and metrics, such as `"/accounts/<id>"`. The default is `"unlabelled"`.
    pub fn label(mut self, template: &'static str) -> Self {
        self.template = template;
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
        self.extras_mut().identity = Some(identity.to_string().into());
        self
    }

    /// `None` if the call shows the client's identity.
    pub(super) fn own_identity(&self) -> Option<Arc<str>> {
        self.extras.as_ref()?.identity.clone()
    }

    pub(super) fn first_path(&self) -> &str {
        self.paths.first().map_or("", |path| path)
    }

    /// Makes the call fail with a `Config` error when it is first polled.
    pub(super) fn refuse(&mut self, problem: &str) {
        if self.client.is_ok() {
            self.client = Err(LockError::new(ErrorKind::Config, problem));
        }
    }

    /// The same lock, for a call that will wait for its release.
    pub(super) fn for_confirmed_release(mut self) -> Self {
        if self.batched {
            self.refuse("a batched lock shares its node, so it cannot confirm a release");
        }
        self
    }

    /// Checks the paths, and the options against each other.
    pub(super) fn validate(&self) -> Result<(), LockError> {
        let extras = self.extras.as_deref();
        let (kind, problem) = if let Some(error) = extras.and_then(|extras| extras.first_bad_path.clone()) {
            return Err(error);
        } else if let Some(problem) = extras.and_then(|extras| check_identity(extras.identity.as_ref()?).err()) {
            (ErrorKind::Config, problem)
        } else if self.paths.is_empty() {
            (ErrorKind::InvalidPath, "the list of paths is empty; give at least one")
        } else if self.kind == Kind::Permit(0) {
            (ErrorKind::Config, "`permits` must be from 1 to 4,294,967,295")
        } else if self.batched && (self.kind != Kind::Mutex || self.paths.len() > 1) {
            (ErrorKind::Config, "only a mutex on one path can be batched; leave the order at its default")
        } else {
            return Ok(());
        };
        Err(LockError::new(kind, problem).at(self.first_path()))
    }
}
