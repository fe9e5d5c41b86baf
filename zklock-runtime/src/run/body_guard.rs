//! The locks of an ordinary body or of a scoped future.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use super::locked::BodyLocks;
use crate::chain::{BodyRegistration, CallContext, Guard, Hold, KeptLocks, Progress};
use crate::error::LockError;
use crate::signal::{self, Listener};

/// A guard, with what is needed to poll a body under it.
pub struct BodyGuard {
    pub(crate) guard: Guard,
    role: Role,
    /// Whether the body has returned an error.
    pub(crate) has_failed: bool,
    /// The `keep_locks` in which the body was made, or else first polled. The body stays inside that one on any task.
    kept: Weak<KeptLocks>,
    shielded: Option<BodyRegistration>,
    /// They wake the body at a loss or an overrun of its own call, or of any call in its chain.
    listeners: Vec<Listener>,
    listens_to_chain: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The body of the call that has taken the locks.
    Body,
    /// A scoped future. `in_body` is false if only a `LockGuard` is around it.
    Scope,
}

impl BodyGuard {
    pub(crate) fn new(guard: Guard) -> Self {
        let (has_failed, kept, shielded, listeners, listens_to_chain) = Default::default();
        Self { guard, role: Role::Body, has_failed, kept, shielded, listeners, listens_to_chain }
    }

    /// A share in the locks of `hold`, and in those of the chain that is running.
    pub(crate) fn scope(hold: Arc<Hold>) -> Self {
        let CallContext { chain: caller, kept, .. } = CallContext::current();
        let lock_delay = hold.call.lock_delay();
        let mut guard = Guard::new(hold.joined_to(caller), None);
        guard.least_delay = lock_delay;
        Self { role: Role::Scope, kept, ..Self::new(guard) }
    }

    /// Records in `error` whether the body had started, and which body is around it.
    pub(super) fn note_what_has_run(&self, error: LockError) -> LockError {
        self.guard.note_what_has_run(error)
    }

    /// Logs nothing: a subscriber may block, and the body has to be dropped first.
    fn check(&self) -> Result<(), LockError> {
        let reason = match (self.role, self.guard.progress) {
            // `on_lost = "finish"` lets a body run on without its lock, but not begin without it.
            (Role::Body, Progress::NotStarted) => self.guard.call().reason_not_held(),
            _ => self.guard.call().reason_to_stop(),
        };
        reason.map_or(Ok(()), |error| Err(self.note_what_has_run(error)))
    }

    /// A body that the body around it polls directly leaves the outer locks to that one, which is dropped with them.
    fn listen(&mut self, cx: &mut Context<'_>) {
        let outer = self.guard.hold.outer().map(Arc::as_ptr);
        let poller = CallContext::read(|context| context.chain.as_ref().map(Arc::as_ptr)).flatten();
        let to_chain = poller != outer || self.shielded.is_some();
        if self.listeners.is_empty() || self.listens_to_chain != to_chain {
            let call = self.guard.call();
            self.listeners = if to_chain { call.chain_listeners() } else { call.original().own_listeners().collect() };
            self.listens_to_chain = to_chain;
        }
        signal::arm_all(&mut self.listeners, cx);
        self.shielded.iter_mut().for_each(|registration| registration.note_poll(cx));
    }
}

impl BodyLocks for BodyGuard {
    fn has_started(&self) -> bool {
        self.guard.progress != Progress::NotStarted
    }

    fn before_poll(&mut self) -> Result<CallContext, LockError> {
        self.check()?;
        if !self.has_started() {
            self.guard.hold.start_hold_limit();
            CallContext::read(|context| {
                self.shielded = context.shield.as_ref().map(|shield| shield.register(self.guard.call().clone()));
                if self.kept.strong_count() == 0 {
                    self.kept.clone_from(&context.kept);
                }
            });
        }
        self.guard.progress = Progress::Polling;
        Ok(CallContext { chain: Some(self.guard.hold.clone()), kept: self.kept.clone(), ..CallContext::default() })
    }

    fn after_poll(&mut self, has_failed: Poll<bool>, cx: &mut Context<'_>) -> Result<(), LockError> {
        self.has_failed = has_failed == Poll::Ready(true);
        self.guard.progress = match has_failed {
            Poll::Pending => Progress::Suspended,
            Poll::Ready(true) if CallContext::detached_shield().is_some() => Progress::FailedUnseen,
            Poll::Ready(_) => Progress::Returned,
        };
        if has_failed.is_pending() {
            self.listen(cx);
        }
        self.check()
    }
}
