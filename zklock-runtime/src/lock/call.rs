//! The states of one call, and the way from its first poll to its grant.
//!
//! ```text
//! Unstarted -> Waiting -> Holding -> Done
//!                    `--> Failed --> Done
//! ```
//!
//! A call that is decided in its first poll, as a re-entry usually is, skips `Waiting`.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::Lock;
use super::attempt::Attempt;
use super::chain::{self, Chain, Entry, Hold};
use super::held_path::HeldPath;
use super::holding::Holding;
use super::waiting::Waiting;
use crate::engine::Handle;
use crate::engine::telemetry::CallRecord;
use crate::error::LockError;

/// What will keep the lock once it is granted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keeper {
    Body,
    /// A guard may outlive the body that took it, so it joins that body's chain only if it re-enters.
    Guard,
}

pub(super) enum Call {
    /// The call chain is not known until the first poll.
    Unstarted(Lock),
    Waiting(Waiting, Option<CallRecord>),
    Holding(Holding),
    Failed(LockError),
    Done,
}

impl Call {
    /// Ready once the call has stopped waiting.
    pub(super) fn poll_wait(&mut self, keeper: Keeper, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Unstarted(_) => {
                if let Self::Unstarted(lock) = std::mem::replace(self, Self::Done) {
                    *self = Self::start(lock, keeper, cx);
                }
            }
            Self::Waiting(waiting, record) => {
                let outcome = ready!(waiting.poll(cx));
                *self = Self::decided(outcome, record.take());
            }
            Self::Holding(_) | Self::Failed(_) | Self::Done => {}
        }
        if matches!(self, Self::Waiting(..)) { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Ends a call that has stopped waiting, and gives its locks or its error. It stays pending if asked again.
    pub(super) fn finish(&mut self) -> Poll<Result<Holding, LockError>> {
        match std::mem::replace(self, Self::Done) {
            Self::Holding(holding) => Poll::Ready(Ok(holding)),
            Self::Failed(error) => Poll::Ready(Err(error)),
            Self::Unstarted(_) | Self::Waiting(..) | Self::Done => Poll::Pending,
        }
    }

    fn start(mut lock: Lock, keeper: Keeper, cx: &mut Context<'_>) -> Self {
        let client = match &lock.client {
            Ok(client) => client.clone(),
            Err(error) => return Self::Failed(error.clone().at(lock.first_path())),
        };
        let outer = chain::current();
        if keeper == Keeper::Body
            && let Some((path, hold)) = reenter_at_once(&outer, &client, &lock)
        {
            let entry = Entry::new(client, &mut lock, keeper, [path].into(), [hold].into(), outer);
            return Self::Holding(Holding::new(entry, None));
        }

        let mut attempt = Attempt::new(client, lock, keeper, outer);
        let valid = attempt.validate();
        // A re-entry takes no lock, and is not counted as one.
        let record = (valid.is_err() || !attempt.is_reentry()).then(|| attempt.begin_record());
        let polled = match valid {
            Ok(()) => attempt.poll(cx),
            Err(error) => Poll::Ready(Err(error)),
        };
        match polled {
            Poll::Ready(outcome) => {
                drop(attempt);
                Self::decided(outcome, record)
            }
            Poll::Pending => Self::Waiting(Waiting::new(attempt, cx.waker()), record),
        }
    }

    fn decided(outcome: Result<Arc<Entry>, LockError>, record: Option<CallRecord>) -> Self {
        match outcome {
            Ok(entry) => Self::Holding(Holding::new(entry, record)),
            Err(error) => {
                if let Some(mut record) = record {
                    record.end(Some(&error));
                }
                Self::Failed(error)
            }
        }
    }
}

/// The plain re-entry, which needs no attempt: one path, the same kind, and no sibling in the way. If the lock is lost,
/// the check before the body's first poll says so.
fn reenter_at_once(outer: &Chain, client: &Handle, lock: &Lock) -> Option<(HeldPath, Hold)> {
    let [path] = &lock.paths[..] else { return None };
    let held = chain::find(outer, client, path).filter(|held| held.kind == lock.kind && lock.reentrant)?;
    lock.validate().ok()?;
    let hold = Hold::Reentry(held.try_reenter(lock.kind)?);
    Some((held.reentered_as(lock.kind), hold))
}
