//! What a caller and the engine share about one claim.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;

use super::Engine;
use super::thread::Process;
use crate::protocol::{ClaimId, Ending, Grant, Loss, Refusal};
use crate::signal::{self, Flag};
use crate::time::Moment;

/// One caller's request for the lock in one directory. The engine writes its fate here, and the caller reads it
/// without taking the engine's mutex. Each part is written once and never taken back.
pub(crate) struct Claim {
    pub(crate) dir: Arc<str>,
    /// The process whose session has the node. `None` in-process, where a fork copies the whole store.
    process: Option<Process>,
    /// Notifies its waiters after any of the fields below has changed.
    pub(crate) changed: Notify,
    /// Set at its loss. The claims of one call share this flag, so that the call need not look at each of them.
    pub(crate) loss_flag: Arc<Flag>,
    outcome: OnceLock<Result<Grant, Refusal>>,
    must_wait: AtomicBool,
    loss: OnceLock<Loss>,
    /// There has been a loss other than a lapse of the lease. After a mere lapse, the node may still keep others out.
    node_lost: AtomicBool,
    revoked: AtomicBool,
    /// Nothing of this claim is left on the server.
    cleared: AtomicBool,
    /// Its ticket has been dropped.
    released: AtomicBool,
}

impl Claim {
    pub(super) fn new(dir: Arc<str>, process: Option<Process>, loss_flag: Arc<Flag>) -> Self {
        let (changed, outcome, must_wait, loss, node_lost, revoked, cleared, released) = Default::default();
        Self { dir, process, changed, loss_flag, outcome, must_wait, loss, node_lost, revoked, cleared, released }
    }

    pub(crate) fn outcome(&self) -> Option<&Result<Grant, Refusal>> {
        self.outcome.get()
    }

    pub(crate) fn grant(&self) -> Option<&Grant> {
        self.outcome()?.as_ref().ok()
    }

    pub(crate) async fn until(&self, is_true: impl Fn(&Self) -> bool) {
        signal::until(&self.changed, || is_true(self).then_some(())).await;
    }

    /// When the granted lock's lease ends as things stand. [`Self::changed`] announces every other loss but a fork.
    fn lease_end(&self) -> Moment {
        self.grant().map_or(Moment::NEVER, |grant| grant.lease.end())
    }

    /// Whether checking one of two granted claims also checks the other: they have one loss flag and one lease.
    pub(crate) fn shares_fate_with(&self, other: &Self) -> bool {
        let lease = |claim: &Self| Some(Arc::as_ptr(&claim.grant()?.lease));
        Arc::ptr_eq(&self.loss_flag, &other.loss_flag) && lease(self) == lease(other)
    }

    /// False proves that no claim which shares this one's fate is lost.
    pub(crate) fn may_share_a_loss(&self, now: Moment) -> bool {
        self.loss(now).is_some() || self.loss_flag.is_set()
    }

    /// Why the granted lock is no longer held. It reads the lease itself, since the engine's timer may be late.
    pub(crate) fn loss(&self, now: Moment) -> Option<Loss> {
        if self.process.is_some_and(|process| !process.is_this_one()) {
            return Some(Loss::Forked);
        }
        if now >= self.lease_end() {
            // It is recorded, so that a renewal that lands just now cannot bring back a lock that was seen to be lost.
            let _ = self.loss.set(Loss::LeaseLapsed);
            self.loss_flag.set();
        }
        self.loss.get().copied()
    }

    /// Whether somebody has been in its way. Only a claim with `Terms::reports_wait` is told.
    pub(crate) fn must_wait(&self) -> bool {
        self.must_wait.load(Ordering::Acquire)
    }

    pub(crate) fn has_lost_node(&self) -> bool {
        self.node_lost.load(Ordering::Acquire)
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.load(Ordering::Acquire)
    }

    pub(crate) fn is_cleared(&self) -> bool {
        self.cleared.load(Ordering::Acquire)
    }

    pub(super) fn is_released(&self) -> bool {
        self.released.load(Ordering::Acquire)
    }

    /// The first decision stands.
    pub(super) fn decide(&self, outcome: Result<Grant, Refusal>) {
        let _ = self.outcome.set(outcome);
    }

    pub(super) fn report_wait(&self) {
        self.must_wait.store(true, Ordering::Release);
    }

    pub(super) fn lose(&self, loss: Loss) {
        if loss != Loss::LeaseLapsed {
            self.node_lost.store(true, Ordering::Release);
        }
        let _ = self.loss.set(loss);
    }

    pub(crate) fn revoke(&self) {
        self.revoked.store(true, Ordering::Release);
    }

    pub(super) fn clear(&self) {
        self.cleared.store(true, Ordering::Release);
    }
}

/// Keeps a claim in its queue, or keeps its lock. Dropping it starts the release.
pub(crate) struct Ticket {
    pub(super) engine: Arc<Engine>,
    /// `None` if the engine could not take the claim, and after the release.
    pub(crate) id: Option<ClaimId>,
    pub(crate) claim: Arc<Claim>,
}

impl Ticket {
    /// Releases the claim, but not before `delay_end`. A claim that has been lost counts as cut short.
    pub(crate) fn release(&mut self, ending: Ending, delay_end: Option<Moment>) {
        let Some(id) = self.id.take() else { return };
        self.claim.released.store(true, Ordering::Release);
        let released = match delay_end {
            Some(end) => self.engine.release_after_delay(&self.claim.dir, id, end),
            None => self.engine.update(|protocol| {
                let ending = if self.claim.loss(protocol.now()).is_some() { Ending::CutShort } else { ending };
                protocol.release(&self.claim.dir, id, ending);
            }),
        };
        if released.is_err() {
            self.engine.release_after_failure(id, &self.claim);
        }
    }

    /// Sets the watch on the granted node now, without the usual delay. If the engine has failed, the claim is lost anyway.
    pub(crate) fn watch_at_once(&self) {
        if let Some(id) = self.id {
            let _ = self.engine.update(|protocol| protocol.watch_at_once(&self.claim.dir, id));
        }
    }

    /// Why the claim has not been granted so far.
    pub(crate) fn explain(&self) -> Refusal {
        let explained = self.engine.update(|protocol| Some(protocol.explain(&self.claim.dir, self.id?)));
        explained.map_or_else(Refusal::Failed, |refusal| refusal.unwrap_or(Refusal::Unanswered))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.release(Ending::Clean, None);
    }
}
