//! An attempt under its deadline.
//!
//! The deadline's alarm withdraws the attempt by itself, so that a call which nobody polls keeps no place in a queue
//! past its deadline. The caller and the alarm may run on different threads. Whichever needs the attempt takes it out
//! of the mutex and works on it outside, because polling or dropping an attempt runs application code: it wakes
//! other tasks, and logs.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use super::attempt::Attempt;
use super::chain::Entry;
use crate::engine::clock::Alarm;
use crate::error::LockError;
use crate::signal::lock;

pub(super) struct Waiting {
    shared: Arc<Shared>,
    _alarm: Option<Alarm>,
}

/// What the caller and the alarm share.
struct Shared(Mutex<State>);

struct State {
    /// `None` while one side is working on it, and after its end.
    attempt: Option<Box<Attempt>>,
    /// The alarm has rung. If the caller had the attempt at that moment, the caller withdraws it.
    deadline_passed: bool,
    /// Left by the alarm once it has withdrawn the attempt. A caller that has its error must not find its own node
    /// in the way, so this is not set any earlier.
    error: Option<LockError>,
    caller: Option<Waker>,
}

impl Waiting {
    pub(super) fn new(attempt: Attempt, caller: &Waker) -> Self {
        let (engine, limit) = (attempt.engine().clone(), attempt.limit());
        let state = State {
            attempt: Some(Box::new(attempt)),
            deadline_passed: false,
            error: None,
            caller: Some(caller.clone()),
        };
        let shared = Arc::new(Shared(Mutex::new(state)));
        let alarm = limit.map(|limit| engine.clock.alarm(limit, &shared.clone().into()));
        Self { shared, _alarm: alarm }
    }

    /// Once this is ready, nothing is left of the attempt but the entry that it gives.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Arc<Entry>, LockError>> {
        let caller = cx.waker().clone();
        let mut state = lock(&self.shared.0);
        let (attempt, error) = (state.attempt.take(), state.error.take());
        let earlier_caller = state.caller.replace(caller);
        drop(state);
        drop(earlier_caller);

        let Some(mut attempt) = attempt else { return error.map_or(Poll::Pending, |error| Poll::Ready(Err(error))) };
        if let Poll::Ready(outcome) = attempt.poll(cx) {
            return Poll::Ready(outcome);
        }
        let mut state = lock(&self.shared.0);
        if state.deadline_passed {
            drop(state);
            return Poll::Ready(Err(attempt.overdue()));
        }
        state.attempt = Some(attempt);
        Poll::Pending
    }
}

impl Drop for Waiting {
    /// The timer may hold on to `shared` for a moment, and the release has to start now.
    fn drop(&mut self) {
        let mut state = lock(&self.shared.0);
        let leftovers = (state.attempt.take(), state.caller.take());
        drop(state);
        drop(leftovers);
    }
}

/// The deadline's alarm.
impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        let mut state = lock(&self.0);
        state.deadline_passed = true;
        let attempt = state.attempt.take();
        drop(state);
        if let Some(attempt) = attempt {
            let _report = Report { shared: &self, error: attempt.overdue() };
            drop(attempt);
        }
    }
}

/// Gives the caller its error when dropped, so also when withdrawing the attempt has met a panic in application code.
struct Report<'a> {
    shared: &'a Shared,
    error: LockError,
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.0);
        state.error = Some(self.error.clone());
        let caller = state.caller.take();
        drop(state);
        if let Some(caller) = caller {
            caller.wake();
        }
    }
}
