//! The callers of one directory that have no node yet, in the order in which they get one.

use std::collections::{BTreeMap, BTreeSet};

use super::QueuedClaim;
use crate::names::Kind;
use crate::protocol::{ClaimId, Patience};

#[derive(Default)]
pub(super) struct Backlog {
    callers: BTreeMap<ClaimId, QueuedClaim>,
    /// The place and the id of each caller.
    order: BTreeSet<(ClaimId, ClaimId)>,
    /// The callers that will not wait for a holder.
    pub(super) tries: ClaimsByKind,
    /// The callers without a deadline, which an outage has to end.
    unlimited: BTreeSet<ClaimId>,
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.callers.is_empty()
    }

    pub(super) fn push(&mut self, caller: QueuedClaim) {
        match caller.terms.patience {
            Patience::Try => self.tries.insert(caller),
            Patience::Unlimited => drop(self.unlimited.insert(caller.id)),
            Patience::Limited => {}
        }
        self.order.insert((caller.place, caller.id));
        self.callers.insert(caller.id, caller);
    }

    pub(super) fn remove(&mut self, id: ClaimId) {
        let Some(caller) = self.callers.remove(&id) else { return };
        self.order.remove(&(caller.place, id));
        self.unlimited.remove(&id);
        self.tries.remove(id);
    }

    pub(super) fn get(&self, id: ClaimId) -> Option<QueuedClaim> {
        self.callers.get(&id).copied()
    }

    pub(super) fn first(&self) -> Option<QueuedClaim> {
        self.get(self.order.first()?.1)
    }

    pub(super) fn first_unlimited(&self) -> Option<QueuedClaim> {
        self.get(*self.unlimited.first()?)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = QueuedClaim> {
        self.callers.values().copied()
    }
}

/// A set of claims that is grouped by kind, so that finding those of the kinds that are blocked takes no search.
#[derive(Default)]
pub(super) struct ClaimsByKind(BTreeMap<Kind, BTreeSet<ClaimId>>);

impl ClaimsByKind {
    pub(super) fn insert(&mut self, caller: QueuedClaim) {
        self.0.entry(caller.terms.kind).or_default().insert(caller.id);
    }

    pub(super) fn remove(&mut self, claim: ClaimId) {
        self.0.retain(|_, claims| {
            claims.remove(&claim);
            !claims.is_empty()
        });
    }

    /// The claims of the kinds that `is_chosen` picks.
    pub(super) fn of_kinds(&self, is_chosen: impl Fn(Kind) -> bool) -> Vec<ClaimId> {
        self.0.iter().filter(|(kind, _)| is_chosen(**kind)).flat_map(|(_, claims)| claims).copied().collect()
    }
}
