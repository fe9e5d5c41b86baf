//! Requests that run whole or not at all, though their client hangs up.
//!
//! A *request* here is one that the application serves, not one to ZooKeeper. The calls inside know it as a [`UnitOfWork`].
//!
//! The request's future lives in a box that its caller polls. If the caller drops it after a lock has been granted inside,
//! the box is handed to a new task. Nothing in the box moves or restarts, so its bodies keep their locks and their borrows.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{self, Poll};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tracing::{Instrument, Span};

use super::keep::Keeping;
use crate::call::{Context, Frame, Guard, UnitOfWork, reason_to_stop};
use crate::engine::{Engine, UnfinishedWork, telemetry};
use crate::error::{ErrorKind, LockError};
use crate::lock::Lock;
use crate::signal::lock;

/// Runs `future` whole or not at all, even if the returned future is dropped.
///
/// A server drops a handler when its client hangs up, perhaps between charging a card and reserving the goods. Until a
/// call inside `future` has got its lock, such a drop drops `future` at once, so waiting stays cancellable. After that,
/// all of `future` runs to its end in a task, and its further calls wait and run as usual. So an endless loop belongs
/// outside the shield. A body that borrows, such as a `&self` method, finishes under its lock however long that takes.
///
/// [`shutdown`](crate::shutdown) waits for a request that has begun, and lets it take further locks. A loss,
/// `hold_at_most`, the end of the runtime and a timeout *inside* the shield still cut a body short.
///
/// The task runs on the caller's tokio runtime and in its tracing span, without its task-local values. It keeps the locks
/// of any body or `keep_locks` around the shield. A locked fn that then returns an `Err` draws a warning in the log.
/// Outside a runtime there is no task to go on in, so `future` is dropped.
///
/// With the feature `tower`, `ShieldLayer` does this for every request of a service.
///
/// # Examples
///
/// ```
/// use std::sync::Arc;
/// use zklock_runtime::{LockError, distributed_lock, shield};
///
/// struct Bank;
///
/// impl Bank {
///     #[distributed_lock(path = "/accounts/<id>", timeout = "5s")]
///     async fn withdraw(&self, id: u64) -> Result<(), LockError> {
///         Ok(())
///     }
/// }
///
/// async fn handle(bank: Arc<Bank>, id: u64) -> Result<(), LockError> {
///     shield(async move { bank.withdraw(id).await }).await
/// }
/// ```
pub fn shield<F: Future + Send + 'static>(future: F) -> impl Future<Output = F::Output> + Send {
    Shielded::new(future, CallersRuntime::default())
}

impl Lock {
    /// Like [`run`](Self::run), but a body that has started runs to its end under the lock even if this future is
    /// dropped. This is the attribute's `on_cancel = "finish"`.
    ///
    /// While its caller lives, the body runs in the caller's task. After that it carries on in a new task on the same
    /// runtime and in the same tracing span, without the caller's task-local values. It keeps the outer locks of its
    /// call chain too, and its value is dropped unseen, so the body should log its own errors. A loss, `hold_at_most`
    /// and the end of the runtime still stop it. For a body that borrows, use [`shield`](crate::shield).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future while it waits gives up its place in the queue, and the body never runs.
    ///
    /// # Errors
    ///
    /// As `run`, and `Config` outside a tokio runtime.
    pub fn run_to_completion<F>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + Send + use<F>
    where
        F: Future + Send + 'static,
    {
        run_to_completion(self.0.first_path().into(), self.run(body))
    }
}

/// Puts a shield around a call on `path`, as `on_cancel = "finish"` asks. It needs a tokio runtime.
pub(crate) fn run_to_completion<T, F>(
    path: String,
    call: F,
) -> impl Future<Output = Result<T, LockError>> + Send + use<T, F>
where
    F: Future<Output = Result<T, LockError>> + Send + 'static,
{
    let mut call = Shielded::new(call, CallersRuntime::default());
    async move {
        if Handle::try_current().is_err() {
            let problem = "a body that outlives its caller needs a task to go on in; make the call in a tokio runtime";
            return Err(LockError::new(ErrorKind::Config, problem).at(&path));
        }
        (&mut call).await
    }
}

/// What the calls inside one shield know of it.
#[derive(Default)]
struct Shield {
    /// The shield around this one. It has begun as soon as this one has.
    outer: OnceLock<Option<Arc<dyn UnitOfWork>>>,
    stage: Mutex<Stage>,
    is_abandoned: AtomicBool,
}

#[derive(Default)]
enum Stage {
    #[default]
    NotBegun,
    /// The first call that was granted, and the clients whose shutdown has to wait for the request.
    Begun(Arc<Frame>, Vec<UnfinishedWork>),
    Over,
}

impl Shield {
    fn outer(&self) -> Option<&Arc<dyn UnitOfWork>> {
        self.outer.get()?.as_ref()
    }

    fn first_grant(&self) -> Option<Arc<Frame>> {
        if let Stage::Begun(frame, _) = &*lock(&self.stage) { Some(frame.clone()) } else { None }
    }

    fn delays_shutdown_of(&self, engine: &Arc<Engine>) -> bool {
        let Stage::Begun(_, clients) = &*lock(&self.stage) else { return false };
        clients.iter().any(|work| Arc::ptr_eq(&work.0, engine))
    }
}

impl UnitOfWork for Shield {
    fn note_grant(&self, frame: &Arc<Frame>) {
        let engine = &frame.client.engine;
        if self.delays_shutdown_of(engine) {
            return;
        }
        let work = engine.wait_for_work();
        match &mut *lock(&self.stage) {
            stage @ Stage::NotBegun => *stage = Stage::Begun(frame.clone(), vec![work]),
            Stage::Begun(_, clients) => clients.push(work),
            Stage::Over => {}
        }
        if let Some(outer) = self.outer() {
            outer.note_grant(frame);
        }
    }

    fn has_begun(&self) -> bool {
        self.first_grant().is_some() || self.outer().is_some_and(|outer| outer.has_begun())
    }

    fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Acquire) || self.outer().is_some_and(|outer| outer.is_abandoned())
    }
}

/// A future that is polled inside its shield, by its caller or by a task.
struct InShield<F> {
    future: Pin<Box<F>>,
    shield: Arc<Shield>,
}

impl<F: Future> Future for InShield<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let mut context = Context::current();
        let outer = context.work.replace(self.shield.clone());
        self.shield.outer.get_or_init(|| outer);
        context.enter(|| self.future.poll_unpin(cx))
    }
}

impl<F> Drop for InShield<F> {
    fn drop(&mut self) {
        // Dropping the stage calls into the engines, which must not happen under a mutex.
        let stage = std::mem::replace(&mut *lock(&self.shield.stage), Stage::Over);
        drop(stage);
    }
}

/// A request whose caller has gone, and the locks around its shield, under which its code was written to run.
pub(crate) struct Detached<F> {
    request: InShield<F>,
    keeping: Option<Keeping>,
    guard: Guard,
}

impl<F: Future> Detached<F> {
    pub(crate) async fn run(self) {
        match self.keeping {
            Some(keeping) => drop(self.guard.run(keeping.run(self.request)).await),
            None => drop(self.guard.run(self.request).await),
        }
    }
}

/// Where a future goes on when its caller is dropped. The simulation has an executor of its own.
pub(crate) trait Spawner<F: Future>: Unpin {
    /// Notes where the caller is running.
    fn follow_caller(&mut self) {}

    fn spawn(&mut self, task: Detached<F>);
}

/// The tokio runtime and the span in which the future was last polled. The drop may come from outside both.
#[derive(Default)]
struct CallersRuntime(Option<(Handle, Span)>);

impl<F: Future + Send + 'static> Spawner<F> for CallersRuntime {
    fn follow_caller(&mut self) {
        if let Ok(runtime) = Handle::try_current() {
            self.0 = Some((runtime, Span::current()));
        }
    }

    /// Without a runtime, or if it has ended, the task is dropped at once. Its bodies are then cut short.
    fn spawn(&mut self, task: Detached<F>) {
        if let Some((runtime, span)) = self.0.take() {
            runtime.spawn(task.run().instrument(span));
        }
    }
}

/// The future that the caller has.
pub(crate) struct Shielded<F: Future, S: Spawner<F>> {
    /// `None` once the future has ended or panicked.
    request: Option<InShield<F>>,
    /// Where it was last polled.
    context: Context,
    spawner: S,
}

impl<F: Future, S: Spawner<F>> Shielded<F, S> {
    pub(crate) fn new(future: F, spawner: S) -> Self {
        let request = InShield { future: Box::pin(future), shield: Arc::default() };
        Self { request: Some(request), context: Context::default(), spawner }
    }
}

impl<F: Future, S: Spawner<F>> Future for Shielded<F, S> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        // The future is taken out for the poll, so that a panic destroys it and no task polls it again.
        let Some(mut request) = self.request.take() else { return Poll::Pending };
        let polled = request.poll_unpin(cx);
        if polled.is_pending() {
            (self.request, self.context) = (Some(request), Context::current());
            self.spawner.follow_caller();
        }
        polled
    }
}

impl<F: Future, S: Spawner<F>> Drop for Shielded<F, S> {
    fn drop(&mut self) {
        let Some(request) = self.request.take() else { return };
        let Some(frame) = request.shield.first_grant() else { return };
        // What has stopped the body around the shield stops the request too.
        if reason_to_stop(self.context.frames.iter()).is_some() {
            return;
        }
        request.shield.is_abandoned.store(true, Ordering::Release);
        let (keeping, guard) = (Keeping::inside(&self.context), Guard::share(self.context.frames.clone()));
        self.spawner.spawn(Detached { request, keeping, guard });
        telemetry::body_detached(&frame.client.engine.name, frame.options.template, frame.options.first_path());
    }
}

#[cfg(feature = "tower")]
pub use self::layer::{ShieldLayer, ShieldService};

#[cfg(feature = "tower")]
mod layer {
    use std::task::{Context, Poll};

    use futures_util::FutureExt;
    use futures_util::future::BoxFuture;

    /// A tower layer that wraps each request in a [`shield`](super::shield), for axum and tonic.
    ///
    /// It has to lie *inside* any layer that drops requests, such as a timeout. Builders differ in which layer that is:
    ///
    /// | Builder | The outermost layer | Write |
    /// |---|---|---|
    /// | axum's `Router` | The last | `router.layer(ShieldLayer::new()).layer(timeout)` |
    /// | tower's `ServiceBuilder`, tonic's `Server` | The first | `builder.layer(timeout).layer(ShieldLayer::new())` |
    ///
    /// tonic's own `Server::timeout` lies outside all layers.
    #[derive(Clone, Copy, Debug, Default)]
    #[non_exhaustive]
    pub struct ShieldLayer;

    impl ShieldLayer {
        /// Makes the layer.
        pub fn new() -> Self {
            Self
        }
    }

    impl<S> tower_layer::Layer<S> for ShieldLayer {
        type Service = ShieldService<S>;

        fn layer(&self, inner: S) -> ShieldService<S> {
            ShieldService(inner)
        }
    }

    /// The service that [`ShieldLayer`] makes.
    #[derive(Clone, Debug)]
    pub struct ShieldService<S>(S);

    impl<S, Request> tower_service::Service<Request> for ShieldService<S>
    where
        S: tower_service::Service<Request, Future: Send + 'static>,
    {
        type Response = S::Response;
        type Error = S::Error;
        type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

        fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
            self.0.poll_ready(cx)
        }

        fn call(&mut self, request: Request) -> Self::Future {
            super::shield(self.0.call(request)).boxed()
        }
    }
}
