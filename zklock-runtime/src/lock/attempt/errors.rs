//! What an attempt says when it gives up.

use super::{Attempt, Step};
use crate::error::{ErrorKind, LockError};
use crate::lock::chain;
use crate::names::Kind;
use crate::protocol::{self, Holder, Refusal};
use crate::time::Wait;

impl Attempt {
    /// The error for giving up now.
    pub(in crate::lock) fn overdue(&self) -> LockError {
        let error = match &self.step {
            Some(Step::Gate(queued) | Step::Node { node: queued, .. }) => match queued.ticket.claim.outcome() {
                None => match (queued.ticket.explain(), &self.step) {
                    // Whoever has the gate is only waiting for a permit too.
                    (Refusal::Busy(_), Some(Step::Gate(_))) => self.busy(Holder::Unknown),
                    (refusal, _) => self.explain(refusal),
                },
                Some(Err(refusal)) => self.explain(refusal.clone()),
                Some(Ok(_)) => self.timeout("was granted, but the caller was not polled before its deadline"),
            },
            Some(Step::Siblings(_)) | None => self.timeout("another re-entry in this call chain has it"),
        };
        chain::note_enclosing(self.deadlock.note_ring(error), &self.outer)
    }

    pub(super) fn explain(&self, refusal: Refusal) -> LockError {
        match refusal {
            Refusal::Failed(error) => error.at(self.next_path()),
            Refusal::Busy(holder) => self.busy(holder),
            // The server is not to blame for a request that was sent late because the call had to wait.
            Refusal::Unanswered if self.was_contended && !self.is_try() => {
                self.timeout("still behind others that were in its way")
            }
            Refusal::Unanswered => protocol::unreachable("no answer before the deadline").at(self.next_path()),
        }
    }

    fn busy(&self, holder: Holder) -> LockError {
        let is_own = matches!(holder, Holder::ThisClient(_));
        let identity = match holder {
            Holder::ThisClient(identity) | Holder::Other(identity) if !identity.is_empty() => Some(identity),
            _ => None,
        };
        let obstacle = match (self.lock.kind, &identity) {
            (Kind::Permit(permits), _) => format!("no permit of {permits} is free"),
            (_, Some(identity)) => format!("held by \"{identity}\""),
            (_, None) => "held by somebody else".to_owned(),
        };
        let error = if is_own {
            let subject = if matches!(self.lock.kind, Kind::Permit(_)) { "a holder" } else { "the holder" };
            let remedy = format!(
                "{subject} is this process: if that is a guard or a body which waits for this call, make the call \
                 inside its `scope`, and otherwise try again later"
            );
            self.timeout_with_remedy(&obstacle, &remedy)
        } else {
            self.timeout(&obstacle)
        };
        error.held_by(identity)
    }

    fn timeout(&self, obstacle: &str) -> LockError {
        let remedy = match self.is_try() {
            true => "try again later, or wait for it with a `timeout`",
            false => "try again later, or raise `timeout`",
        };
        self.timeout_with_remedy(obstacle, remedy)
    }

    fn timeout_with_remedy(&self, obstacle: &str, remedy: &str) -> LockError {
        let message = match self.wait {
            Wait::AtMost(limit) if !limit.is_zero() => format!("{obstacle} after {limit:?}; {remedy}"),
            _ => format!("{obstacle}; {remedy}"),
        };
        LockError::new(ErrorKind::Timeout, message).at(self.next_path())
    }
}
