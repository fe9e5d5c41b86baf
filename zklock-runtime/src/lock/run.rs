//! What can be done with a [`Lock`]: run a body, take a guard, or look at its queue.

use std::future::{Future, poll_fn};
use std::time::Duration;

use super::call::{Call, Keeper};
use super::{CallersRuntime, Confirmed, Lock, LockGuard, Locked, block_on, note_enclosing_body};
use crate::error::LockError;
use crate::inspect::{self, Participant};

impl Lock {
    /// Waits for the lock, runs `body` under it and releases it, as the attribute does.
    ///
    /// The body is dropped if the lock is lost, and also if this future is dropped. Where a caller can go away in the
    /// middle of a write, as in an HTTP handler, use [`run_to_completion`](Self::run_to_completion).
    ///
    /// # Errors
    ///
    /// Any [`ErrorKind`](crate::ErrorKind). Only after `Lost` and `Overrun` can the body have started.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let token = client.lock("/reports/7").run(async { zklock_runtime::current().map(|lock| lock.token()) }).await?;
    /// # Ok(()) }
    /// ```
    pub fn run<F: Future>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + use<F> {
        Locked::new(self.clone(), body)
    }

    /// Like [`run`](Self::run), but then waits until the server has deleted the node, for at most `connect_timeout`.
    ///
    /// # Errors
    ///
    /// As `run`. A release that is not confirmed in time is no error, and goes on in the background.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// client.lock("/imports").run_confirmed(async { /* stage one */ }).await?;
    /// // Another process that is told to start stage two now does not find our node in its way.
    /// # Ok(()) }
    /// ```
    pub fn run_confirmed<F: Future>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + use<F> {
        Confirmed::new(self.clone(), body)
    }

    /// Like [`run`](Self::run), but a body that has started runs to its end under the lock even if this future is
    /// dropped. This is the attribute's `on_cancel = "finish"`.
    ///
    /// A web server drops a handler when its client hangs up. With `run`, the lock then passes on while a request that
    /// the body had already sent, such as a `COMMIT`, may still be in flight.
    ///
    /// While its caller lives, the body runs in the caller's task. After that it carries on in a new task on the same
    /// runtime and in the same tracing span, without the caller's task-local values. It keeps the outer locks of its
    /// call chain too, and its value is dropped. A loss, `hold_at_most` and the end of the runtime still stop it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future while it waits gives up its place in the queue, and the body never runs.
    ///
    /// # Errors
    ///
    /// As `run`, and `Config` outside a tokio runtime.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn commit(id: u64) {}
    /// # async fn example(client: zklock_runtime::Client, id: u64) -> Result<(), zklock_runtime::LockError> {
    /// client.lock(format!("/accounts/{id}")).run_to_completion(async move { commit(id).await }).await?;
    /// # Ok(()) }
    /// ```
    pub fn run_to_completion<F>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + Send + use<F>
    where
        F: Future + Send + 'static,
    {
        Locked::run_to_completion(self.clone(), body, CallersRuntime::default())
    }

    /// Blocks this thread until it has the lock, calls `body` under it, and releases it. It needs no tokio runtime.
    /// This is the attribute's `blocking = true`.
    ///
    /// Lock calls that `body` makes on this thread re-enter. Nothing can stop a blocking body, so a long one should
    /// check [`is_held`](crate::HeldLock::is_held) between its steps.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run). If the body returns after a loss or an overrun, the call fails with that error.
    ///
    /// # Panics
    ///
    /// In async code, where blocking would stall the runtime. Call it from
    /// [`HeldLock::spawn_blocking`](crate::HeldLock::spawn_blocking) or tokio's `spawn_blocking` there.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # fn example(client: zklock_runtime::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// client.lock("/files/index").run_blocking(|| std::fs::write("/mnt/shared/index", "…"))??;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn run_blocking<T>(&self, body: impl FnOnce() -> T) -> Result<T, LockError> {
        block_on(self.run(async { body() }))
    }

    /// Waits for the lock, within the [`timeout`](Self::timeout), and keeps it until the guard is dropped.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let guard = client.lock("/leader").acquire().await?;
    /// guard.scope(async { /* dropped if the lock is lost */ }).await?;
    /// drop(guard);
    /// # Ok(()) }
    /// ```
    pub fn acquire(&self) -> impl Future<Output = Result<LockGuard, LockError>> + Send + use<> {
        let mut call = Call::Unstarted(self.clone());
        poll_fn(move |cx| {
            std::task::ready!(call.poll_wait(Keeper::Guard, cx));
            call.finish().map(|outcome| outcome.map(LockGuard::new).map_err(note_enclosing_body))
        })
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

    /// [`acquire`](Self::acquire) for code that is not async: it blocks this thread. It needs no tokio runtime.
    ///
    /// Calls that the thread makes while it has the guard do not re-enter. For those, use
    /// [`run_blocking`](Self::run_blocking).
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run).
    ///
    /// # Panics
    ///
    /// In async code, where blocking would stall the runtime.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # fn compact_one_segment() -> bool { false }
    /// # fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let guard = client.lock("/compaction").acquire_blocking()?;
    /// while guard.is_held() && compact_one_segment() {}
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn acquire_blocking(&self) -> Result<LockGuard, LockError> {
        block_on(self.acquire())
    }

    /// The holders and then the waiters, of every kind and client; for several paths, one path after the other.
    ///
    /// # Errors
    ///
    /// `InvalidPath`, `Denied`, or `Unavailable` after `connect_timeout`.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// for participant in client.lock("/leader").participants().await? {
    ///     println!("{:?} holds: {}", participant.identity, participant.is_holder);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn participants(&self) -> Result<Vec<Participant>, LockError> {
        let client = self.validate().and(self.client.clone()).map_err(note_enclosing_body)?;
        let mut all = Vec::new();
        for path in &self.paths {
            all.extend(inspect::participants(&client, path).await.map_err(note_enclosing_body)?);
        }
        Ok(all)
    }

    /// Asks the present holders to let go, and gives how many were asked. They are free to ignore it.
    ///
    /// A holder hears of it through [`revoke_requested`](crate::HeldLock::revoke_requested).
    ///
    /// # Errors
    ///
    /// As [`participants`](Self::participants).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let leader = client.lock("/leader");
    /// leader.revoke().await?;
    /// let guard = leader.acquire().await?;
    /// # Ok(()) }
    /// ```
    pub async fn revoke(&self) -> Result<usize, LockError> {
        let client = self.validate().and(self.client.clone()).map_err(note_enclosing_body)?;
        let mut asked = 0;
        for path in &self.paths {
            asked += inspect::revoke(&client, path).await.map_err(note_enclosing_body)?;
        }
        Ok(asked)
    }
}
