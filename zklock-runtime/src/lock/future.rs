//! The futures that wrap a body. They are written by hand: an `async fn` would store the body twice.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;

use super::acquire::Acquire;
use super::holding::Holding;
use super::plan::Plan;
use crate::client::Client;
use crate::error::{ErrorKind, LockError};

/// A body's value, and its lock, which is still held.
type Finished<T> = Result<(T, Option<Holding>), LockError>;

enum Stage {
    Acquiring(Acquire),
    Running(Holding),
    Failed(LockError),
    Done,
}

pin_project! {
    /// Takes the lock, runs the body, and releases.
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct Locked<F> {
        // Declared first, so that it is destroyed before `stage` releases the lock.
        #[pin]
        body: Option<F>,
        stage: Stage,
    }
}

impl<F: Future> Locked<F> {
    pub(crate) fn new(client: Result<Client, LockError>, plan: Plan, body: F) -> Self {
        Self { body: Some(body), stage: Stage::Acquiring(Acquire::new(client, plan, false)) }
    }

    pub(super) fn scoped(holding: Result<Holding, LockError>, body: F) -> Self {
        Self { body: Some(body), stage: holding.map_or_else(Stage::Failed, Stage::Running) }
    }

    /// Ready once the body is destroyed.
    fn poll_body(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Finished<F::Output>> {
        let mut this = self.project();
        if let Stage::Acquiring(acquire) = this.stage {
            *this.stage = ready!(acquire.poll(cx)).map_or_else(Stage::Failed, Stage::Running);
        }
        let outcome = match (&mut *this.stage, this.body.as_mut().as_pin_mut()) {
            (Stage::Running(holding), Some(body)) => ready!(holding.poll(body, cx)),
            (Stage::Failed(error), _) => Err(error.clone()),
            _ => return Poll::Pending,
        };
        this.body.set(None);
        let holding = match std::mem::replace(this.stage, Stage::Done) {
            Stage::Running(holding) => Some(holding),
            _ => None,
        };
        Poll::Ready(outcome.map(|value| (value, holding)))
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
    pub(crate) fn new(client: Result<Client, LockError>, plan: Plan, body: F) -> Self {
        let conflict =
            || LockError::new(ErrorKind::Config, "a batched lock shares its node, so it cannot confirm a release");
        let client = client.and_then(|client| if plan.batched { Err(conflict()) } else { Ok(client) });
        Self { locked: Locked::new(client, plan, body), releasing: None }
    }
}

impl<F: Future> Future for Confirmed<F> {
    type Output = Result<F::Output, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (value, mut release) = match this.releasing.take() {
            Some(releasing) => releasing,
            None => match ready!(this.locked.poll_body(cx))? {
                (value, Some(holding)) => (Box::new(value), holding.release().boxed()),
                (value, None) => return Poll::Ready(Ok(value)),
            },
        };
        if release.poll_unpin(cx).is_pending() {
            *this.releasing = Some((value, release));
            return Poll::Pending;
        }
        Poll::Ready(Ok(*value))
    }
}
