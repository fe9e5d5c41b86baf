//! The one future that polls a body. It is written by hand, because an `async fn` would store the body twice.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::IsFailure;
use crate::chain::CallContext;
use crate::error::LockError;

/// The locks under which a body runs. An error from either check means that the body has to be dropped.
pub(crate) trait BodyLocks {
    /// Whether any work has been done under these locks.
    fn has_started(&self) -> bool;

    /// Checks that the body may be polled, and gives the context in which to poll it.
    fn before_poll(&mut self) -> Result<CallContext, LockError>;

    /// Checks that the locks have lasted through the poll. A body that is pending is woken if they are lost later.
    ///
    /// `has_failed` is ready if the body has returned, and then tells whether its value is an error.
    fn after_poll(&mut self, has_failed: Poll<bool>, cx: &mut Context<'_>) -> Result<(), LockError>;
}

/// The value of a body that has returned and been destroyed, and its locks, which are still held.
pub struct Finished<T, L> {
    pub(crate) value: T,
    pub(crate) locks: L,
}

impl<T, L> Finished<T, L> {
    /// Drops the locks, which starts their release, and gives the value.
    pub fn release(self) -> T {
        self.value
    }
}

pin_project! {
    /// Awaits the locks from `A`, and then polls the body `F` for as long as they are held.
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct Locked<A, L, F: Future> {
        // The body is declared first, so that it is destroyed before its locks are released.
        #[pin]
        body: Option<F>,
        #[pin]
        phase: Phase<A, L>,
        is_failure: IsFailure<F::Output>,
    }
}

pin_project! {
    #[project = PhaseProjection]
    #[project_replace = OwnedPhase]
    enum Phase<A, L> {
        Acquiring { #[pin] acquire: A },
        Running { locks: L },
        Done,
    }
}

impl<A, L, F: Future> Locked<A, L, F> {
    pub(crate) fn new(acquire: A, body: F, is_failure: IsFailure<F::Output>) -> Self {
        Self { body: Some(body), phase: Phase::Acquiring { acquire }, is_failure }
    }
}

impl<A, L, F> Future for Locked<A, L, F>
where
    A: Future<Output = Result<L, LockError>>,
    L: BodyLocks,
    F: Future,
{
    type Output = Result<Finished<F::Output, L>, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let has_started = matches!(&*this.phase, Phase::Running { locks } if locks.has_started());
        if !has_started && let Some(shield) = CallContext::detached_shield() {
            // A shield goes on only for the bodies that are running. This call gives way to them, and never ends: an
            // error could make its caller drop those bodies.
            this.body.set(None);
            this.phase.set(Phase::Done);
            shield.has_refused_a_call.set();
        }

        let outcome = loop {
            match (this.phase.as_mut().project(), this.body.as_mut().as_pin_mut()) {
                (PhaseProjection::Acquiring { acquire }, _) => match ready!(acquire.poll(cx)) {
                    Ok(locks) => this.phase.set(Phase::Running { locks }),
                    Err(error) => break Err(error),
                },
                (PhaseProjection::Running { locks }, Some(body)) => {
                    break ready!(poll_body(body, locks, *this.is_failure, cx));
                }
                _ => return Poll::Pending,
            }
        };

        this.body.set(None);
        match (outcome, this.phase.project_replace(Phase::Done)) {
            (Ok(value), OwnedPhase::Running { locks }) => Poll::Ready(Ok(Finished { value, locks })),
            (Ok(_), _) => unreachable!("a body is polled only while its phase is `Running`"),
            (Err(error), _) => Poll::Ready(Err(error)),
        }
    }
}

fn poll_body<F: Future>(
    body: Pin<&mut F>,
    locks: &mut impl BodyLocks,
    is_failure: IsFailure<F::Output>,
    cx: &mut Context<'_>,
) -> Poll<Result<F::Output, LockError>> {
    let polled = locks.before_poll()?.enter(|| body.poll(cx));
    let has_failed = match &polled {
        Poll::Ready(value) => Poll::Ready(is_failure(value)),
        Poll::Pending => Poll::Pending,
    };
    // A body that returns after a loss has done some of its work without the lock, so its call fails too.
    locks.after_poll(has_failed, cx)?;
    polled.map(Ok)
}
