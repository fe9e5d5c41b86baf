//! One caller's claim on one directory: what the engine and the caller share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::Kind;
use crate::clock::Moment;
use crate::error::LockError;
use crate::session::Lease;
use crate::signal::Signal;

/// Claims are served in the order of these.
pub(crate) type ClaimId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    /// Refused as soon as somebody is known to be in the way.
    Try,
    /// The caller withdraws it at a deadline of its own.
    Limited,
    /// Refused only after `connect_timeout` without a server.
    Unlimited,
}

#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    /// Somebody is in the way: this holder, where known.
    Busy(Option<String>),
    Failed(LockError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    LeaseLapsed,
    SessionEnded,
    NodeDeleted,
    Unwatchable,
}

pub(crate) struct Grant {
    pub(crate) token: i64,
    pub(super) lease: Arc<Lease>,
}

pub(crate) struct Claim {
    pub(super) dir: Arc<str>,
    pub(super) kind: Kind,
    pub(super) patience: Patience,
    pub(super) batched: bool,
    /// Raised after each change to the fields below.
    pub(crate) signal: Signal,
    pub(super) outcome: OnceLock<Result<Grant, Refusal>>,
    pub(super) loss: OnceLock<Loss>,
    /// The node itself is gone, which a lapse of the lease does not imply.
    pub(super) void: AtomicBool,
    pub(super) revoked: AtomicBool,
    /// Nothing of this claim is left on the server.
    pub(super) cleared: AtomicBool,
    tainted: AtomicBool,
}

impl Claim {
    pub(crate) fn new(dir: Arc<str>, kind: Kind, patience: Patience, batched: bool) -> Arc<Self> {
        let (signal, outcome, loss, void, revoked, cleared, tainted) = Default::default();
        Arc::new(Self { dir, kind, patience, batched, signal, outcome, loss, void, revoked, cleared, tainted })
    }

    pub(crate) fn outcome(&self) -> Option<&Result<Grant, Refusal>> {
        self.outcome.get()
    }

    /// Why the granted lock is no longer held. It reads the lease itself, as the engine's timer may be late.
    pub(crate) fn loss(&self, now: Moment) -> Option<Loss> {
        if let Some(Ok(grant)) = self.outcome.get()
            && now >= grant.lease.end()
        {
            // Recorded, so that a renewal that lands just now cannot bring back a lock that was seen to be lost.
            let _ = self.loss.set(Loss::LeaseLapsed);
        }
        self.loss.get().copied()
    }

    pub(crate) fn is_void(&self) -> bool {
        self.void.load(Ordering::Acquire)
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.load(Ordering::Acquire)
    }

    pub(crate) fn is_cleared(&self) -> bool {
        self.cleared.load(Ordering::Acquire)
    }

    /// Notes that work under this claim was cut short and may have requests in flight: its token must not be reused.
    pub(crate) fn taint(&self) {
        self.tainted.store(true, Ordering::Release);
    }

    pub(super) fn is_tainted(&self) -> bool {
        self.tainted.load(Ordering::Acquire)
    }
}
