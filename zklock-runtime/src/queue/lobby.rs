//! The callers of one directory that have no node yet, in the order of their arrival.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Kind;
use super::claim::{Claim, ClaimId, Patience};

#[derive(Default)]
pub(super) struct Lobby {
    claims: BTreeMap<ClaimId, Arc<Claim>>,
    /// Those that will not wait for a holder, by kind, so that finding the ones to refuse is no scan.
    tries: BTreeMap<Kind, BTreeSet<ClaimId>>,
    pub(super) newest: ClaimId,
}

impl Lobby {
    pub(super) fn push(&mut self, id: ClaimId, claim: Arc<Claim>) {
        if claim.patience == Patience::Try {
            self.tries.entry(claim.kind).or_default().insert(id);
        }
        self.newest = self.newest.max(id);
        self.claims.insert(id, claim);
    }

    pub(super) fn take(&mut self, id: ClaimId) -> Option<Arc<Claim>> {
        let claim = self.claims.remove(&id)?;
        if let Some(tries) = self.tries.get_mut(&claim.kind) {
            tries.remove(&id);
        }
        Some(claim)
    }

    pub(super) fn first(&self) -> Option<(ClaimId, &Claim)> {
        self.iter().next()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ClaimId, &Claim)> {
        self.claims.iter().map(|(&id, claim)| (id, &**claim))
    }

    pub(super) fn tries(&self, of_kind: impl Fn(Kind) -> bool) -> Vec<ClaimId> {
        let kinds = self.tries.iter().filter(|(kind, ids)| !ids.is_empty() && of_kind(**kind));
        kinds.flat_map(|(_, ids)| ids).copied().collect()
    }
}
