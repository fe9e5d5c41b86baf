//! The one future that polls a body. It is written by hand, because an `async fn` would store the body twice.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use futures_util::FutureExt;
use pin_project_lite::pin_project;

use super::acquire::acquire;
use super::context::Context;
use super::frame::{Frame, reason_to_stop, until_reason_to_stop};
use super::guard::{Guard, Progress};
use super::options::Options;
use crate::error::LockError;
use crate::signal::Boxed;

/// The value of a body that has returned and been destroyed, and its locks, which are still held.
pub struct Finished<T> {
    pub(crate) value: T,
    pub(crate) guard: Guard,
}

impl<T> Finished<T> {
    /// Drops the locks, which starts their release, and gives the value.
    pub fn release(self) -> T {
        self.value
    }

    /// Releases, and gives the value once the server has deleted the nodes.
    pub(crate) fn confirm_release(self) -> impl Future<Output = Result<T, LockError>> {
        self.guard.release().boxed().map(|()| Ok(self.value))
    }
}

pin_project! {
    /// Awaits a guard, and then polls the body `F` for as long as the locks are held.
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct Locked<F: Future> {
        // The body is declared first, so that it is destroyed before its locks are released.
        #[pin]
        body: Option<F>,
        phase: Phase,
        // Tells whether the body's value is an error.
        is_failure: fn(&F::Output) -> bool,
    }
}

enum Phase {
    Acquiring(Boxed<'static, Result<Guard, LockError>>),
    Running(Box<Running>),
    Done,
}

impl<F: Future> Locked<F> {
    /// Takes the locks that `options` names, and runs `body` under them.
    pub(crate) fn new(options: Options, body: F, is_failure: fn(&F::Output) -> bool) -> Self {
        Self { body: Some(body), phase: Phase::Acquiring(acquire(options)), is_failure }
    }
}

impl Guard {
    /// Runs `body` under this guard.
    pub(crate) fn run<F: Future>(self, body: F) -> Locked<F> {
        Locked { body: Some(body), phase: Running::phase(self), is_failure: |_| false }
    }
}

impl<F: Future> Future for Locked<F> {
    type Output = Result<Finished<F::Output>, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let outcome = loop {
            match (&mut *this.phase, this.body.as_mut().as_pin_mut()) {
                (Phase::Acquiring(acquire), _) => match ready!(acquire.poll_unpin(cx)) {
                    Ok(guard) => *this.phase = Running::phase(guard),
                    Err(error) => break Err(error),
                },
                (Phase::Running(running), Some(body)) => {
                    let outcome = ready!(running.poll(body, cx));
                    let has_started = running.guard.progress != Progress::NotStarted;
                    break outcome.map_err(|error| error.with_body_started(has_started));
                }
                _ => return Poll::Pending,
            }
        };

        this.body.set(None);
        let phase = std::mem::replace(this.phase, Phase::Done);
        let value = outcome?;
        let Phase::Running(running) = phase else { unreachable!("only a body that is running gives a value") };
        let mut guard = running.guard;
        if (this.is_failure)(&value) && Context::current().work.is_some_and(|work| work.is_abandoned()) {
            guard.report_failed_body("body failed after its caller was dropped");
        }
        Poll::Ready(Ok(Finished { value, guard }))
    }
}

struct Running {
    guard: Guard,
    /// How many of the guard's frames are [watched](Self::frames_to_watch), and the wait for one of them to stop the body.
    stop: Option<(usize, Boxed<'static, LockError>)>,
}

impl Running {
    fn phase(guard: Guard) -> Phase {
        Phase::Running(Box::new(Self { guard, stop: None }))
    }

    /// Polls the body if its locks are held. An error means that the body has to be dropped.
    fn poll<F: Future>(&mut self, body: Pin<&mut F>, cx: &mut task::Context<'_>) -> Poll<Result<F::Output, LockError>> {
        let poller = Context::current();
        let watched = self.frames_to_watch(&poller);
        match self.guard.progress {
            Progress::NotStarted => self.start(&poller)?,
            _ => check(&self.guard.frames[..watched])?,
        }
        self.guard.progress = Progress::Polling;
        let context =
            Context { frames: self.guard.frames.clone(), owner: self.guard.owner.clone(), work: None, ..poller };
        match context.enter(|| body.poll(cx)) {
            Poll::Pending => self.suspend(watched, cx).map(Err),
            Poll::Ready(value) => {
                self.guard.progress = Progress::Returned;
                // A body that returns after a loss has done some of its work without the lock, so its call fails too.
                Poll::Ready(check(&self.guard.frames).map(|()| value))
            }
        }
    }

    /// How many of the guard's first frames have to be checked around each poll.
    ///
    /// A body leaves the outer frames to the body that has made its call, if that one polls it and can be dropped with it.
    /// The poller is that body if it has the very list of frames that the call began in.
    fn frames_to_watch(&self, poller: &Context) -> usize {
        let is_polled_by_caller = self.guard.is_of_its_call && Arc::ptr_eq(&self.guard.frame().outer, &poller.frames);
        if is_polled_by_caller && !poller.is_blocking { 1 } else { self.guard.frames.len() }
    }

    /// What has to happen before the body's first poll.
    fn start(&mut self, poller: &Context) -> Result<(), LockError> {
        if self.guard.is_of_its_call {
            // `on_lost = "finish"` lets a body run on without its lock, but not begin without it.
            self.guard.frame().reason_not_held().map_or(Ok(()), Err)?;
            self.guard.frame().start_hold_limit();
        } else {
            check(&self.guard.frames)?;
        }
        self.guard.owner = self.guard.owner.take().filter(|owner| owner.is_open()).or_else(|| poller.owner.clone());
        if let (Some(work), Some(frame)) = (&poller.work, self.guard.frames.first()) {
            work.note_grant(frame);
        }
        Ok(())
    }

    /// Has the task woken when the body has to stop, and is ready if it has to stop now.
    fn suspend(&mut self, watched: usize, cx: &mut task::Context<'_>) -> Poll<LockError> {
        self.guard.progress = Progress::Suspended;
        if let Err(error) = check(&self.guard.frames[..watched]) {
            return Poll::Ready(error);
        }
        self.stop.take_if(|(count, _)| *count != watched);
        let frames = &self.guard.frames[..watched];
        let (_, stop) = self.stop.get_or_insert_with(|| (watched, Box::pin(until_reason_to_stop(frames))));
        stop.poll_unpin(cx)
    }
}

/// Fails if a body under `frames` has to stop. It logs nothing: a subscriber may block, and the body has to be dropped first.
fn check(frames: &[Arc<Frame>]) -> Result<(), LockError> {
    reason_to_stop(frames).map_or(Ok(()), Err)
}
