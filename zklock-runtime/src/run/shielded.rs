//! A future whose locked bodies run to their end though its caller is dropped.
//!
//! The future lives in a box that the caller polls. If the caller drops it while a body is running, the box is handed to
//! a new task. Nothing in the box moves or restarts, so the bodies keep their chains and their borrows.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tracing::{Instrument, Span};

use crate::chain::{CallContext, RunningBodies};
use crate::engine::telemetry;
use crate::error::{ErrorKind, LockError};
use crate::signal::Listener;

/// Makes a call on `path` finish its body, as `on_cancel = "finish"` asks. It needs a tokio runtime.
pub(crate) fn run_to_completion<T, F>(
    path: Option<Arc<str>>,
    call: F,
) -> impl Future<Output = Result<T, LockError>> + Send + use<T, F>
where
    F: Future<Output = Result<T, LockError>> + Send + 'static,
{
    let mut call = Shielded::new(call, CallersRuntime::default());
    async move {
        if Handle::try_current().is_err() {
            let problem = "a body that outlives its caller needs a task to go on in; make the call in a tokio runtime";
            return Err(LockError::new(ErrorKind::Config, problem).at(&path.unwrap_or_default()));
        }
        (&mut call).await
    }
}

/// Where a future goes on when its caller is dropped. The simulation has an executor of its own.
pub(crate) trait Spawner<F>: Unpin {
    /// Notes where the caller is running.
    fn follow_caller(&mut self) {}

    fn spawn(&mut self, task: Detached<F>);
}

/// The tokio runtime and the span in which the future was last polled. The drop may come from outside both.
#[derive(Default)]
pub(crate) struct CallersRuntime(Option<(Handle, Span)>);

impl<F: Future + Send + 'static> Spawner<F> for CallersRuntime {
    fn follow_caller(&mut self) {
        if let Ok(runtime) = Handle::try_current() {
            self.0 = Some((runtime, Span::current()));
        }
    }

    /// Without a runtime, or if it has ended, the task is dropped at once. Its bodies are then cut short.
    fn spawn(&mut self, task: Detached<F>) {
        if let Some((runtime, span)) = self.0.take() {
            runtime.spawn(task.instrument(span));
        }
    }
}

pub(crate) struct Shielded<F, S: Spawner<F>> {
    /// `None` once the future has ended or panicked.
    future: Option<Pin<Box<F>>>,
    bodies: Arc<RunningBodies>,
    spawner: S,
}

impl<F, S: Spawner<F>> Shielded<F, S> {
    pub(crate) fn new(future: F, spawner: S) -> Self {
        Self { future: Some(Box::pin(future)), bodies: Arc::default(), spawner }
    }
}

impl<F: Future, S: Spawner<F>> Future for Shielded<F, S> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // The future is taken out for the poll, so that a panic destroys it and no task polls it again.
        let Some(mut future) = self.future.take() else { return Poll::Pending };
        let context = CallContext { shield: Some(self.bodies.clone()), ..CallContext::current() };
        let polled = context.enter(|| future.as_mut().poll(cx));
        if polled.is_pending() {
            self.future = Some(future);
            self.spawner.follow_caller();
        }
        polled
    }
}

impl<F, S: Spawner<F>> Drop for Shielded<F, S> {
    fn drop(&mut self) {
        let Some(future) = self.future.take() else { return };
        let mut calls = self.bodies.calls();
        calls.retain(|call| call.reason_to_stop().is_none());
        if !calls.is_empty() {
            let (bodies, body_ended) = (self.bodies.clone(), self.bodies.body_ended.listener());
            self.spawner.spawn(Detached {
                future,
                starved: bodies.clone().until_starved().boxed(),
                bodies,
                body_ended,
            });
            for call in calls {
                telemetry::body_detached(&call.client.engine.name, call.original().options.template, call.first_path());
            }
        }
    }
}

/// The task that polls a future whose caller has gone, until no body is running in it.
pub(crate) struct Detached<F> {
    future: Pin<Box<F>>,
    bodies: Arc<RunningBodies>,
    body_ended: Listener,
    starved: BoxFuture<'static, ()>,
}

impl<F: Future> Future for Detached<F> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.body_ended.arm(cx);
        let bodies = self.bodies.clone();
        let context = CallContext {
            shield: Some(bodies.clone()),
            detached_shield: Some(bodies.clone()),
            ..CallContext::default()
        };
        if bodies.is_empty() || context.enter(|| self.future.as_mut().poll(cx).is_ready()) || bodies.is_empty() {
            return Poll::Ready(());
        }
        // A refused call never ends. If the code that awaits it is what polls the running bodies, as a loop over a
        // stream of them is, they would keep their locks for ever. They are cut short instead.
        if bodies.has_refused_a_call.is_set() { self.starved.poll_unpin(cx) } else { Poll::Pending }
    }
}
