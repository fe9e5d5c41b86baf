//! One path that a call holds, and the exclusion among the calls that re-enter it.

use std::future::Future;
use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use once_cell::sync::Lazy;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use tokio::task::coop::unconstrained;

use super::count_step;
use super::relay::Relay;
use crate::engine::Claim;
use crate::error::{ErrorKind, LockError};
use crate::names::Kind;
use crate::protocol::Loss;
use crate::signal::{Listener, lock};
use crate::time::Moment;

/// A re-entering reader takes one of these shares, and any other re-entry takes them all.
const ALL_SHARES: u32 = 1 << 28;

pub(super) struct HeldPath {
    pub(super) path: Arc<str>,
    pub(super) kind: Kind,
    pub(super) token: i64,
    /// Shared by all re-entries.
    pub(super) claim: Arc<Claim>,
    /// Whether the node belongs to a call further out in the chain.
    pub(super) is_reentry: bool,
    /// Makes *siblings*, the re-entries directly inside this call, exclude each other. Made for the first of them.
    shares: OnceLock<Arc<Semaphore>>,
}

impl HeldPath {
    pub(super) fn new(path: Arc<str>, kind: Kind, token: i64, claim: Arc<Claim>) -> Self {
        Self { path, kind, token, claim, is_reentry: false, shares: OnceLock::new() }
    }

    /// The same node, as a call that has re-entered it holds it.
    pub(super) fn reentered_as(&self, kind: Kind) -> Self {
        Self { is_reentry: true, ..Self::new(self.path.clone(), kind, self.token, self.claim.clone()) }
    }

    /// A copy through which a call re-enters just as through the original.
    pub(super) fn alias(&self) -> Self {
        Self { is_reentry: self.is_reentry, shares: self.shares().clone().into(), ..self.reentered_as(self.kind) }
    }

    fn shares(&self) -> &Arc<Semaphore> {
        self.shares.get_or_init(|| Arc::new(Semaphore::new(ALL_SHARES as usize)))
    }

    /// A number, never 0, for what the re-entries directly inside this call take turns at.
    pub(super) fn turn(&self) -> u64 {
        // The number is published, and an address should not be.
        static HASHER: Lazy<RandomState> = Lazy::new(RandomState::new);
        HASHER.hash_one(Arc::as_ptr(self.shares())).max(1)
    }

    /// Gives `None` if a sibling is in the way.
    pub(super) fn try_reenter(&self, kind: Kind) -> Option<OwnedSemaphorePermit> {
        self.shares().clone().try_acquire_many_owned(shares_for(kind)).ok()
    }

    pub(super) fn wait_for_siblings(&self, kind: Kind) -> SiblingWait {
        let relay = Arc::new(Relay::default());
        // A task that has spent its budget would otherwise join the line later than its number says.
        let shares = Box::pin(unconstrained(self.shares().clone().acquire_many_owned(shares_for(kind))));
        SiblingWait { shares, arrival: 0, listener: relay.listener(), relay: relay.into() }
    }

    pub(super) fn loss(&self, now: Moment) -> Option<LockError> {
        count_step();
        self.claim.loss(now).map(|loss| self.loss_error(loss))
    }

    #[cold]
    fn loss_error(&self, loss: Loss) -> LockError {
        let cause = match loss {
            Loss::LeaseLapsed => "ZooKeeper's quorum was out of reach for longer than the lease",
            Loss::SessionEnded => "its session ended",
            Loss::NodeDeleted => "somebody deleted its node",
            Loss::Unwatchable => "an ACL no longer lets this client read its node",
            Loss::EngineFailed => "zklock panicked, and this client has stopped",
            Loss::Forked => "this process was forked, and the lock is its parent's",
        };
        LockError::new(ErrorKind::Lost, format!("lost, because {cause}")).at(&self.path)
    }
}

fn shares_for(kind: Kind) -> u32 {
    if kind == Kind::Read { 1 } else { ALL_SHARES }
}

/// A re-entry's place in the line of its siblings.
pub(super) struct SiblingWait {
    shares: Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>> + Send + Sync>>,
    /// The first poll joins the line, and sets this.
    arrival: u64,
    /// Tokio's semaphore clones wakers under its mutex, and stops waking at one that panics. It gets this one instead.
    relay: Waker,
    listener: Listener,
}

impl SiblingWait {
    /// Of two siblings, the one with the lower number is ahead.
    pub(super) fn arrival(&self) -> u64 {
        self.arrival
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<OwnedSemaphorePermit> {
        static ARRIVALS: Mutex<u64> = Mutex::new(0);

        self.listener.arm(cx);
        // Taking a number and joining the line are one step.
        let mut arrivals = (self.arrival == 0).then(|| lock(&ARRIVALS));
        if let Some(arrivals) = &mut arrivals {
            **arrivals += 1;
            self.arrival = **arrivals;
        }
        let shares = self.shares.as_mut().poll(&mut Context::from_waker(&self.relay));
        shares.map(|shares| shares.expect("nothing closes the semaphore"))
    }
}
