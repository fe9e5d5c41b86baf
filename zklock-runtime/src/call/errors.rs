//! What a call says when it gives up, or has lost its lock.

use super::acquire::Obstacle;
use crate::engine::Ticket;
use crate::error::{ErrorKind, LockError};
use crate::names::Kind;
use crate::protocol::{self, Holder, Loss, Refusal};
use crate::time::Wait;

/// The error of a wait that has been refused, or whose deadline has passed.
///
/// `was_contended` tells whether somebody was in the call's way at an earlier step.
pub(super) fn gave_up(obstacle: Obstacle<'_>, kind: Kind, wait: Wait, was_contended: bool) -> LockError {
    let refused = |ticket: &Ticket| {
        let refusal = match ticket.claim.outcome() {
            None => ticket.explain(),
            Some(Err(refusal)) => refusal.clone(),
            Some(Ok(_)) => return timeout("was granted, but the caller was not polled before its deadline", wait),
        };
        match refusal {
            Refusal::Failed(error) => error,
            // Whoever has the gate is only waiting for a permit too.
            Refusal::Busy(_) if matches!(obstacle, Obstacle::Gate(_)) => busy(Holder::Unknown, kind, wait),
            Refusal::Busy(holder) => busy(holder, kind, wait),
            // The server is not to blame for a request that was sent late because the call had to wait.
            Refusal::Unanswered if was_contended && wait != Wait::TRY => {
                timeout("still behind others that were in its way", wait)
            }
            Refusal::Unanswered => protocol::unreachable("no answer before the deadline"),
        }
    };
    match obstacle {
        Obstacle::Queue(ticket) | Obstacle::Gate(ticket) => refused(ticket),
        Obstacle::Sibling { .. } => timeout("another re-entry in this call chain has it", wait),
        Obstacle::SiblingsDelay => {
            timeout("another re-entry in this call chain was cut short, and keeps it for `lock_delay`", wait)
        }
    }
}

fn busy(holder: Holder, kind: Kind, wait: Wait) -> LockError {
    let is_own = matches!(holder, Holder::ThisClient(_));
    let identity = match holder {
        Holder::ThisClient(identity) | Holder::Other(identity) if !identity.is_empty() => Some(identity),
        _ => None,
    };
    let (cause, subject) = match (kind, &identity) {
        (Kind::Permit(permits), _) => (format!("no permit of {permits} is free"), "a holder"),
        (_, Some(identity)) => (format!("held by \"{identity}\""), "the holder"),
        (_, None) => ("held by somebody else".to_owned(), "the holder"),
    };
    if !is_own {
        return timeout(&cause, wait).held_by(identity);
    }
    let remedy = format!(
        "{subject} is this process, where another call is at work or was cut short and keeps the lock for `lock_delay`, \
         so try again later; only if that holder itself waits for this call, make the call inside its `scope`"
    );
    timeout_with_remedy(&cause, &remedy, wait).held_by(identity)
}

/// The `Timeout` of a call with this `wait`.
pub(crate) fn timeout(cause: &str, wait: Wait) -> LockError {
    let remedy = match wait {
        Wait::TRY => "try again later, or wait for it with a `timeout`",
        _ => "try again later, or raise `timeout`",
    };
    timeout_with_remedy(cause, remedy, wait)
}

fn timeout_with_remedy(cause: &str, remedy: &str, wait: Wait) -> LockError {
    let message = match wait {
        Wait::TRY | Wait::Forever => format!("{cause}; {remedy}"),
        Wait::AtMost(limit) => format!("{cause} after {limit:?}; {remedy}"),
    };
    LockError::new(ErrorKind::Timeout, message)
}

pub(super) fn lost(loss: Loss) -> LockError {
    let cause = match loss {
        Loss::LeaseLapsed => "ZooKeeper's quorum was out of reach for longer than the lease",
        Loss::SessionEnded => "its session ended",
        Loss::NodeDeleted => "somebody deleted its node",
        Loss::Unwatchable => "an ACL no longer lets this client read its node",
        Loss::EngineFailed => "zklock panicked, and this client has stopped",
        Loss::Forked => "this process was forked, and the lock is its parent's",
    };
    LockError::new(ErrorKind::Lost, format!("lost, because {cause}"))
}
