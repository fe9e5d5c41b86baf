//! The futures that wrap a body. They are written by hand: an `async fn` would store the body twice.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;

use super::call::{Call, Keeper};
use super::holding::Holding;
use super::{Lock, note_enclosing_body};
use crate::error::LockError;

/// A body's value, and its lock, which is still held.
pub(super) type Finished<T> = Result<(T, Holding), LockError>;

/// A future that runs a body under a call's locks: a [`Locked`], or one that adds stages to it.
pub(super) trait LockedBody {
    type Value;

    fn call(self: Pin<&mut Self>) -> &mut Call;

    /// Ready once the body is destroyed.
    fn poll_body(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Finished<Self::Value>>;
}

/// Waits for the body, and then for the release of its lock.
pub(super) async fn confirm<T>(call: impl Future<Output = Finished<T>>) -> Result<T, LockError> {
    let (value, holding) = call.await?;
    holding.release().await;
    Ok(value)
}

pin_project! {
    /// Takes the lock, runs the body, and releases.
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct Locked<F> {
        // Declared first, so that it is destroyed before `call` releases the lock.
        #[pin]
        body: Option<F>,
        call: Call,
    }
}

impl<F: Future> Locked<F> {
    pub(crate) fn new(lock: Lock, body: F) -> Self {
        Self { body: Some(body), call: Call::Unstarted(lock) }
    }

    pub(super) fn scoped(holding: Result<Holding, LockError>, body: F) -> Self {
        Self { body: Some(body), call: holding.map_or_else(Call::Failed, Call::Holding) }
    }

    /// Fails a granted call before its body has started. The next poll reports `error`.
    pub(super) fn turn_away(self: Pin<&mut Self>, error: LockError) {
        let mut this = self.project();
        this.body.set(None);
        if let Call::Holding(holding) = this.call {
            *this.call = Call::Failed(holding.end_with(error));
        }
    }
}

impl<F: Future> LockedBody for Locked<F> {
    type Value = F::Output;

    fn call(self: Pin<&mut Self>) -> &mut Call {
        self.project().call
    }

    fn poll_body(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Finished<F::Output>> {
        let mut this = self.project();
        ready!(this.call.poll_wait(Keeper::Body, cx));
        let outcome = match (&mut *this.call, this.body.as_mut().as_pin_mut()) {
            (Call::Holding(holding), Some(body)) => ready!(holding.poll(body, cx)),
            (Call::Failed(error), _) => Err(error.clone()),
            _ => return Poll::Pending,
        };
        this.body.set(None);
        let holding = ready!(this.call.finish());
        Poll::Ready(outcome.and_then(|value| Ok((value, holding?))).map_err(note_enclosing_body))
    }
}

impl<F: Future> Future for Locked<F> {
    type Output = Result<F::Output, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_body(cx).map_ok(|(value, _released)| value)
    }
}

pin_project! {
    /// A [`Locked`] that waits for its release. It is a type of its own because it keeps the body's value meanwhile.
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct Confirmed<F: Future> {
        #[pin]
        locked: Locked<F>,
        releasing: Option<(Box<F::Output>, BoxFuture<'static, ()>)>,
    }
}

impl<F: Future> Confirmed<F> {
    pub(crate) fn new(lock: Lock, body: F) -> Self {
        Self { locked: Locked::new(lock.for_confirmed_release(), body), releasing: None }
    }
}

impl<F: Future> Future for Confirmed<F> {
    type Output = Result<F::Output, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (value, mut release) = match this.releasing.take() {
            Some(releasing) => releasing,
            None => {
                let (value, holding) = ready!(this.locked.poll_body(cx))?;
                (Box::new(value), holding.release().boxed())
            }
        };
        if release.poll_unpin(cx).is_pending() {
            *this.releasing = Some((value, release));
            return Poll::Pending;
        }
        Poll::Ready(Ok(*value))
    }
}
