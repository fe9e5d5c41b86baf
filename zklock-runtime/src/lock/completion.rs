//! A body that runs to its end though its caller is dropped: `on_cancel = "finish"`.
//!
//! The whole call, body and locks, lives in a box that the caller polls. If the caller drops it while the body is
//! running, the box is handed to a new task. Nothing in it moves or restarts, so it keeps its chain, and the body is
//! still destroyed before the release.

use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::runtime::Handle;
use tracing::{Instrument, Span};

use super::call::Call;
use super::future::{Finished, LockedBody, confirm};
use super::{Lock, Locked};
use crate::engine::telemetry;
use crate::error::LockError;

/// Where a call goes on when its caller is dropped. The simulation has an executor of its own.
pub(crate) trait Executor<C>: Unpin {
    /// Notes where the caller is running. Gives false if there is nowhere to go on.
    fn follow_caller(&mut self) -> bool;

    fn spawn(&mut self, call: Pin<Box<C>>);
}

/// The tokio runtime and the span in which the call was last polled. The drop may come from outside both.
#[derive(Default)]
pub(crate) struct CallersRuntime(Option<(Handle, Span)>);

impl<C: Future + Send + 'static> Executor<C> for CallersRuntime {
    fn follow_caller(&mut self) -> bool {
        if let Ok(runtime) = Handle::try_current() {
            self.0 = Some((runtime, Span::current()));
        }
        self.0.is_some()
    }

    /// A runtime that has ended drops the task at once, which releases the lock.
    fn spawn(&mut self, call: Pin<Box<C>>) {
        if let Some((runtime, span)) = self.0.take() {
            runtime.spawn(async { drop(call.await) }.instrument(span));
        }
    }
}

impl<F: Future> Locked<F> {
    /// A call whose body, once started, goes on in `executor` if its caller is dropped.
    pub(crate) fn run_to_completion(
        lock: Lock,
        body: F,
        executor: impl Executor<Self>,
    ) -> impl Future<Output = Result<F::Output, LockError>> {
        ToCompletion::new(lock.template, Self::new(lock, body), executor)
    }

    /// The same, for a caller that also waits for the release, if it is still there by then.
    pub(crate) fn run_to_completion_confirmed(
        lock: Lock,
        body: F,
        executor: impl Executor<Self>,
    ) -> impl Future<Output = Result<F::Output, LockError>> {
        ToCompletion::new(lock.template, Self::new(lock.for_confirmed_release(), body), executor).confirmed()
    }
}

pub(super) struct ToCompletion<C: LockedBody, E: Executor<C>> {
    /// `None` once the call has ended, or its body has panicked.
    call: Option<Pin<Box<C>>>,
    template: &'static str,
    executor: E,
}

impl<C: LockedBody, E: Executor<C>> ToCompletion<C, E> {
    pub(super) fn new(template: &'static str, call: C, executor: E) -> Self {
        Self { call: Some(Box::pin(call)), template, executor }
    }

    pub(super) fn confirmed(mut self) -> impl Future<Output = Result<C::Value, LockError>> {
        confirm(poll_fn(move |cx| self.poll_body(cx)))
    }

    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Finished<C::Value>> {
        // The call is taken out for the poll, so that a panic destroys it and no task polls the broken body again.
        let Some(mut call) = self.call.take() else { return Poll::Pending };
        if !self.executor.follow_caller()
            && let Call::Unstarted(lock) = call.as_mut().call()
        {
            lock.refuse("a body that outlives its caller needs a task to go on in; make the call in a tokio runtime");
        }
        let polled = call.as_mut().poll_body(cx);
        if polled.is_pending() {
            self.call = Some(call);
        }
        polled
    }
}

impl<C: LockedBody, E: Executor<C>> Future for ToCompletion<C, E> {
    type Output = Result<C::Value, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().poll_body(cx).map_ok(|(value, _released)| value)
    }
}

impl<C: LockedBody, E: Executor<C>> Drop for ToCompletion<C, E> {
    fn drop(&mut self) {
        let Some(mut call) = self.call.take() else { return };
        let Call::Holding(holding) = call.as_mut().call() else { return };
        if holding.detach() {
            let view = holding.view().clone();
            self.executor.spawn(call);
            telemetry::body_detached(&view.client.engine.name, self.template, view.first_path());
        }
    }
}
