//! What the protocol wants done in this process. It only describes it: the engine does it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::claim::{ClaimId, Grant, Loss, Refusal};
use super::session::trim;
use super::{NodeId, QueryId};
use crate::error::LockError;
use crate::messages::{Response, SessionId};

pub(crate) enum Effect {
    Granted(ClaimId, Grant),
    Refused(ClaimId, Refusal),
    /// Somebody is in the way of a claim that has asked to be told.
    MustWait(ClaimId),
    Lost(ClaimId, Loss),
    /// Somebody has asked the holder to let go.
    Revoked(ClaimId),
    /// The claim has been released, and nothing of it is left on the server.
    Cleared(ClaimId),
    Responded(QueryId, Response),
    /// What a watch has read may have changed. The watch has ended.
    Outdated(QueryId),
    Log(Note),
}

/// Something for the log.
pub(crate) enum Note {
    NoConnection { session: SessionId, reason: String },
    OtherKindOfLock { dir: Arc<str>, node: Arc<str> },
    RevocationIgnored { dir: Arc<str> },
    UndeletableNode { dir: Arc<str>, error: LockError },
    SessionTransition { session: SessionId, from: &'static str, to: &'static str },
    NodeTransition { dir: Arc<str>, node: NodeId, from: &'static str, to: &'static str },
}

#[derive(Default)]
pub(super) struct Effects {
    pending: VecDeque<Effect>,
    /// Whether anybody may be listening for transitions.
    pub(super) traces: bool,
    /// The directory of each waiter that has stepped back.
    #[cfg(test)]
    pub(super) step_backs: Vec<Arc<str>>,
}

impl Effects {
    pub(super) fn push(&mut self, effect: Effect) {
        self.pending.push_back(effect);
    }

    pub(super) fn log(&mut self, note: Note) {
        self.push(Effect::Log(note));
    }

    pub(super) fn trace(&mut self, note: impl FnOnce() -> Note) {
        if self.traces {
            self.log(note());
        }
    }

    /// The buffer is kept for the next step, unless a burst has made it large.
    pub(super) fn take(&mut self) -> impl Iterator<Item = Effect> {
        trim(&mut self.pending);
        self.pending.drain(..)
    }
}
