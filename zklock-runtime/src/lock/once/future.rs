//! The future of a call that runs once. It drives an ordinary [`Locked`], and adds a stage on each side of the body.
//!
//! ```text
//! Unstarted -> Waiting -> Reading -> Running -> Marking -> Done
//! ```

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;

use super::plan::{Owed, Plan, Schedule};
use super::{Mark, Once};
use crate::error::{ErrorKind, LockError};
use crate::lock::call::{Call, Keeper};
use crate::lock::completion::ToCompletion;
use crate::lock::future::{Finished, LockedBody, confirm};
use crate::lock::holding::Holding;
use crate::lock::{CallersRuntime, Locked};

enum Stage<T> {
    Unstarted(Schedule, Mark),
    Waiting(Plan),
    /// The mutex is held, and the mark is being read or, for [`Mark::Before`], raised.
    Reading(BoxFuture<'static, Result<Option<Owed>, LockError>>, i64),
    Running(Option<Box<Owed>>),
    /// The body is done and destroyed, and its value waits for the mark.
    Marking(BoxFuture<'static, Result<(), LockError>>, Box<(T, Holding)>),
    Done,
}

pin_project! {
    #[must_use = "futures do nothing unless they are awaited"]
    pub(crate) struct Marked<F: Future> {
        // Declared first, so that the body is destroyed before `stage` lets go of the lock.
        #[pin]
        locked: Locked<F>,
        stage: Stage<F::Output>,
        is_failure: fn(&F::Output) -> bool,
        identity: Option<Arc<str>>,
    }
}

impl<F: Future> Marked<F> {
    pub(crate) fn new(once: Once, body: F, is_failure: fn(&F::Output) -> bool) -> Self {
        let stage = Stage::Unstarted(once.schedule, once.mark);
        let identity = once.lock.own_identity();
        Self { locked: Locked::new(once.lock.for_mark(), body), stage, is_failure, identity }
    }

    /// The same, for a caller that also waits for the release.
    pub(crate) fn confirmed(
        mut once: Once,
        body: F,
        is_failure: fn(&F::Output) -> bool,
    ) -> impl Future<Output = Result<F::Output, LockError>> {
        once.lock = once.lock.for_confirmed_release();
        let mut call = Box::pin(Self::new(once, body, is_failure));
        confirm(std::future::poll_fn(move |cx| call.as_mut().poll_body(cx)))
    }
}

impl<F: Future> LockedBody for Marked<F> {
    type Value = F::Output;

    fn call(self: Pin<&mut Self>) -> &mut Call {
        self.project().locked.call()
    }

    /// After a success, this also waits for the mark.
    fn poll_body(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Finished<F::Output>> {
        let mut this = self.project();
        loop {
            *this.stage = match this.stage {
                Stage::Unstarted(schedule, mark) => match Plan::new(*schedule, *mark, SystemTime::now()) {
                    Ok(plan) => Stage::Waiting(plan),
                    Err(problem) => {
                        if let Call::Unstarted(lock) = this.locked.as_mut().call() {
                            lock.refuse(problem);
                        }
                        Stage::Running(None)
                    }
                },
                Stage::Waiting(plan) => {
                    let call = this.locked.as_mut().call();
                    ready!(call.poll_wait(Keeper::Body, cx));
                    match call {
                        Call::Holding(holding) => {
                            Stage::Reading(plan.admit(holding.entry(), this.identity.take()).boxed(), plan.number)
                        }
                        // The call has failed, and `Locked` reports why.
                        _ => Stage::Running(None),
                    }
                }
                Stage::Reading(admission, number) => match ready!(admission.poll_unpin(cx)) {
                    Ok(owed) => {
                        if let Call::Holding(holding) = this.locked.as_mut().call() {
                            holding.view().set_run_number(*number);
                        }
                        Stage::Running(owed.map(Box::new))
                    }
                    Err(error) => {
                        this.locked.as_mut().turn_away(error);
                        Stage::Running(None)
                    }
                },
                Stage::Running(owed) => match (ready!(this.locked.as_mut().poll_body(cx)), owed.take()) {
                    (Ok(finished), Some(owed)) if !(this.is_failure)(&finished.0) => {
                        Stage::Marking(owed.raise().outcome().boxed(), Box::new(finished))
                    }
                    (finished, _) => {
                        *this.stage = Stage::Done;
                        return Poll::Ready(finished);
                    }
                },
                Stage::Marking(writing, _) => {
                    let written = ready!(writing.poll_unpin(cx));
                    let Stage::Marking(_, finished) = std::mem::replace(this.stage, Stage::Done) else { continue };
                    let (value, mut holding) = *finished;
                    let Err(cause) = written else { return Poll::Ready(Ok((value, holding))) };
                    let message = format!("the body has ended, but its run may not be marked as done: {cause}");
                    return Poll::Ready(Err(holding.end_with(LockError::new(ErrorKind::Lost, message))));
                }
                Stage::Done => return Poll::Pending,
            };
        }
    }
}

impl<F: Future> Future for Marked<F> {
    type Output = Result<F::Output, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_body(cx).map_ok(|(value, _released)| value)
    }
}

impl<F: Future<Output: Send> + Send + 'static> Marked<F> {
    /// A call whose body, once started, runs on and raises its mark though its caller is dropped.
    pub(crate) fn run_to_completion(
        once: Once,
        body: F,
        is_failure: fn(&F::Output) -> bool,
    ) -> impl Future<Output = Result<F::Output, LockError>> + Send {
        ToCompletion::new(once.lock.template, Self::new(once, body, is_failure), CallersRuntime::default())
    }

    /// The same, for a caller that also waits for the release, if it is still there by then.
    pub(crate) fn run_to_completion_confirmed(
        mut once: Once,
        body: F,
        is_failure: fn(&F::Output) -> bool,
    ) -> impl Future<Output = Result<F::Output, LockError>> + Send {
        once.lock = once.lock.for_confirmed_release();
        ToCompletion::new(once.lock.template, Self::new(once, body, is_failure), CallersRuntime::default()).confirmed()
    }
}
