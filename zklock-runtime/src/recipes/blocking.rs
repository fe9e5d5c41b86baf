//! Locks in code that is not async, and blocking work under a lock.
//!
//! A blocking call is the async call, polled on a thread that parks in between.

use std::panic::{catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Wake, Waker};
use std::thread::{self, Thread};

use tokio::runtime::Handle;
use tracing::Span;

use crate::call::{Context, Finished, Frame, Guard, recheck_on_change};
use crate::engine::clock::OwnTimer;
use crate::error::{ErrorKind, LockError};
use crate::held::{HeldLock, LockGuard};
use crate::lock::Lock;
use crate::signal::lock;

impl Lock {
    /// Blocks this thread until it has the lock, calls `body` under it, and releases it. It needs no tokio runtime.
    /// This is the attribute's `blocking = true`.
    ///
    /// Lock calls that `body` makes on this thread re-enter. Nothing can stop a blocking body, so a long one should
    /// check [`is_held`](crate::HeldLock::is_held) between its steps. A call occupies its thread while it waits, so on
    /// tokio's blocking pool give it a timeout if the holder needs that pool too.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run). If the body returns after a loss or an overrun, the call fails with that error.
    /// A re-entry on a thread of rayon's pool fails with `WouldDeadlock`, because work stealing can run an unrelated job
    /// inside a body. In the destructor of a thread-local, the call fails with `Config` if tokio's own have gone already.
    ///
    /// # Panics
    ///
    /// In async code, where blocking would stall the runtime. Call it from
    /// [`HeldLock::spawn_blocking`](crate::HeldLock::spawn_blocking) or tokio's `spawn_blocking` there.
    #[track_caller]
    pub fn run_blocking<T>(&self, body: impl FnOnce() -> T) -> Result<T, LockError> {
        block_on(self.run(async { body() }))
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
}

impl HeldLock {
    /// Starts `work` on tokio's blocking pool at once, and keeps the locks of the call chain until it has returned.
    ///
    /// With tokio's own `spawn_blocking`, the lock passes on when the body is dropped, while the thread runs on. Here
    /// the locks stay, whatever becomes of the body or of the returned future. The closure is part of the call chain,
    /// so its blocking lock calls re-enter.
    ///
    /// A closure that has not begun when the lock is lost never begins. One that has cannot be stopped, so a long one
    /// should check [`is_held`](Self::is_held) between its steps.
    ///
    /// # Errors
    ///
    /// `Lost` or `Overrun`, if the closure was not begun or has returned too late: see [`LockError::body_started`].
    /// `Config` outside a tokio runtime, and `Shutdown` if the runtime ends before the closure begins.
    ///
    /// # Panics
    ///
    /// If the closure panics, so does the returned future.
    ///
    /// # Examples
    ///
    /// ```
    /// use zklock_runtime::distributed_lock;
    ///
    /// #[distributed_lock(path = "/reports/<id>", bind = lock)]
    /// async fn save(id: u64, report: String) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    ///     lock.spawn_blocking(move || std::fs::write(format!("/mnt/reports/{id}"), report)).await??;
    ///     Ok(())
    /// }
    /// ```
    pub fn spawn_blocking<F, T>(&self, work: F) -> impl Future<Output = Result<T, LockError>> + Send + use<F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let frame = self.frame.clone();
        let tasks = self.join_chain("spawn_blocking").and_then(|guard| {
            let queued = Arc::new(QueuedClosure { frame: frame.clone(), work: Mutex::new(Some((work, guard))) });
            let runtime = Handle::try_current().map_err(|_| {
                let message = "`spawn_blocking` needs tokio's blocking pool; call it in a runtime";
                LockError::new(ErrorKind::Config, message).at(frame.options.first_path())
            })?;
            let withdrawal = runtime.spawn(queued.clone().withdraw_after_loss());
            let (pending_withdrawal, span) = (withdrawal.abort_handle(), Span::current());
            let run = runtime.spawn_blocking(move || {
                let work = queued.take()?;
                pending_withdrawal.abort();
                let call = work.map(|(work, guard)| guard.run(async { work() }));
                Some(call.and_then(|call| span.in_scope(|| block_on(call))).map(Finished::release))
            });
            Ok((run, withdrawal))
        });
        async move {
            let (run, withdrawal) = tasks?;
            let outcome = match run.await {
                Ok(Some(outcome)) => Some(outcome),
                Ok(None) => withdrawal.await.ok().flatten().map(Err),
                Err(failure) => failure.try_into_panic().ok().map(|panic| resume_unwind(panic)),
            };
            outcome.unwrap_or_else(|| {
                let message = "the runtime ended before the closure of `spawn_blocking` began";
                Err(LockError::new(ErrorKind::Shutdown, message).at(frame.options.first_path()))
            })
        }
    }
}

/// A closure that waits for a thread of the blocking pool.
struct QueuedClosure<F> {
    /// The call that has asked for it.
    frame: Arc<Frame>,
    /// The closure comes first, so that it is dropped before its locks even if it never runs.
    work: Mutex<Option<(F, Guard)>>,
}

impl<F> QueuedClosure<F> {
    /// Gives `None` if the closure has been taken already.
    fn take(&self) -> Option<Result<(F, Guard), LockError>> {
        let work = lock(&self.work).take()?;
        // Nothing can stop the closure once it has begun, so it does not begin after a loss, whatever `on_lost` says.
        Some(self.frame.reason_not_held().map_or(Ok(work), Err))
    }

    /// Frees the locks as soon as the closure can no longer begin. The pool may be full of callers that wait for them.
    async fn withdraw_after_loss(self: Arc<Self>) -> Option<LockError> {
        recheck_on_change(self.frame.chain().cloned().collect(), |_| self.frame.reason_not_held()).await;
        self.take()?.err()
    }
}

/// Blocks this thread until `call` is ready.
///
/// # Panics
///
/// In async code, whether or not the call would have had to wait, so that the first test finds the mistake.
#[track_caller]
pub fn block_on<T>(call: impl Future<Output = Result<T, LockError>>) -> Result<T, LockError> {
    // Tokio's timers panic in that state, and a panic in a thread-local's destructor aborts the process.
    if Handle::try_current().is_err_and(|cause| cause.is_thread_local_destroyed()) {
        let problem = "a lock cannot be taken in the destructor of a thread-local that outlives tokio's; take it \
                       before the thread ends";
        return Err(LockError::new(ErrorKind::Config, problem));
    }
    assert!(
        may_block(),
        "a blocking lock call was made from async code, where it would stall the runtime; \
         await an async lock, or make the call inside `spawn_blocking`"
    );
    let wakeup = Arc::new(Wakeup { thread: thread::current(), is_due: AtomicBool::new(false) });
    let waker = Waker::from(wakeup.clone());
    let _own_timer = OwnTimer::for_this_thread();
    let mut call = pin!(call);
    loop {
        let context = Context { is_blocking: true, ..Context::current() };
        if let Poll::Ready(outcome) = context.enter(|| call.as_mut().poll(&mut task::Context::from_waker(&waker))) {
            return outcome;
        }
        while !wakeup.is_due.swap(false, Ordering::Acquire) {
            thread::park();
        }
    }
}

/// Tokio tells a thread that runs async code from one of its blocking pool only by the panic of its blocking calls.
fn may_block() -> bool {
    Handle::try_current().is_err() || catch_unwind(|| drop(tokio::sync::Mutex::new(()).blocking_lock())).is_ok()
}

/// The flag keeps a wake-up that other code on the thread, by parking, would swallow.
struct Wakeup {
    thread: Thread,
    is_due: AtomicBool,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.is_due.store(true, Ordering::Release);
        self.thread.unpark();
    }
}
