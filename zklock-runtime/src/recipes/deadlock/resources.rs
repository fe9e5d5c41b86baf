//! What a waiting call holds, and what it waits for.
//!
//! A *resource* is a lock, or the turn that the sibling re-entries of one call take among themselves.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::{Claim, Ticket};
use crate::names::{Contender, Kind};
use crate::protocol::ClaimId;

/// A lock's directory, and 0 for the lock itself or else the number of a turn among its re-entries.
pub(super) type Resource = (Arc<str>, u64);

/// The contenders of some locks, in order, by the locks' directories.
pub(super) type ContenderListings = BTreeMap<Arc<str>, Vec<Contender>>;

/// Lists what a call chain holds. It is a function, because many waits may share one long chain.
pub(super) type HeldResources = Box<dyn Fn() -> Vec<HeldResource> + Send + Sync>;

/// A resource that a call chain keeps until its wait is over.
#[derive(Clone)]
pub(crate) struct HeldResource {
    pub(crate) claim: Arc<Claim>,
    pub(crate) kind: Kind,
    /// 0 for the lock itself.
    pub(crate) turn: u64,
    /// Whether the chain has taken the lock through another client than the one that waits.
    pub(crate) is_of_other_client: bool,
}

impl HeldResource {
    pub(super) fn resource(&self) -> Resource {
        (self.claim.dir.clone(), self.turn)
    }

    /// The name of the lock's node, unless that node is known to be gone.
    pub(super) fn node(&self) -> Option<&Arc<str>> {
        let grant = self.claim.outcome()?.as_ref().ok()?;
        (!self.claim.is_void()).then_some(&grant.node)
    }

    /// The other contenders for the lock, if the listing shows the lock's own node.
    ///
    /// That also shows that the lock is in the waiting client's store: a chain may hold locks of other clients.
    pub(super) fn rivals<'a>(&'a self, listings: &'a ContenderListings) -> Option<impl Iterator<Item = &'a Contender>> {
        let (listing, own) = (listings.get(&self.claim.dir)?, self.node()?);
        listing.iter().any(|node| node.name == *own).then(|| listing.iter().filter(move |node| node.name != *own))
    }
}

/// The resource that a call waits for.
pub(crate) struct WantedResource {
    /// The call's own claim or, if it waits for a turn, the claim that it would re-enter.
    pub(super) claim: Arc<Claim>,
    pub(super) claim_id: Option<ClaimId>,
    /// 0 for the lock itself.
    pub(super) turn: u64,
    /// Of the calls that wait for one turn, those with a lower number are ahead.
    pub(super) arrival: u64,
    pub(super) kind: Kind,
}

impl WantedResource {
    /// The lock in whose queue `ticket` keeps the call.
    pub(crate) fn node(ticket: &Ticket, kind: Kind) -> Self {
        Self { claim: ticket.claim.clone(), claim_id: ticket.id, turn: 0, arrival: 0, kind }
    }

    /// A turn to re-enter the lock that `claim` holds.
    pub(crate) fn turn(claim: Arc<Claim>, turn: u64, arrival: u64, kind: Kind) -> Self {
        Self { claim, claim_id: None, turn, arrival, kind }
    }

    pub(super) fn resource(&self) -> Resource {
        (self.claim.dir.clone(), self.turn)
    }
}
