//! The grant rule: who may hold a lock, as pure functions of the nodes on its path. Every release has to agree on it.
//!
//! In one directory, [`Kind::may_hold`] decides by the contenders with earlier numbers. A semaphore's permits lie in
//! another directory than the other kinds' nodes, and between the two [`Layout::goes_first`] decides by age.
//!
//! The queues grant by this rule, and inspection tells holders from waiters by it.

use std::sync::Arc;

use super::contender::{Contender, Kind, Marker, is_usable};
use super::uuids::is_at_gate;
use super::{LEASES, path};

impl Kind {
    /// Whether an earlier contender counts against this kind.
    pub(crate) fn minds(self, earlier: Marker) -> bool {
        !(self == Self::Read && earlier == Marker::Read)
    }

    /// How many contenders that it minds keep this kind from holding.
    pub(crate) fn limit(self) -> usize {
        if let Self::Permit(permits) = self { permits as usize } else { 1 }
    }

    /// Whether a node of this kind may hold the lock behind these contenders.
    ///
    /// Callers may disagree on a semaphore's limit, as during a deploy that changes it. The lowest applies, so that no
    /// holder's is exceeded.
    pub(crate) fn may_hold<'a>(self, earlier: impl IntoIterator<Item = &'a Contender>) -> bool {
        let (mut ahead, mut limit) = (0, self.limit());
        for other in earlier.into_iter().filter(|other| self.minds(other.marker)) {
            ahead += 1;
            limit = limit.min(other.limit.unwrap_or(limit));
            if ahead >= limit {
                return false;
            }
        }
        true
    }
}

/// Where a lock's nodes lie, as seen from its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    /// In the path's own directory.
    Direct,
    /// In `leases` below the path.
    Permits,
}

impl Layout {
    /// The directory of the other layout, given that of this one.
    pub(crate) fn other_dir(self, dir: &str) -> Arc<str> {
        match self {
            Self::Direct => [dir, LEASES].concat().into(),
            Self::Permits => path::parent(dir).unwrap_or("/").into(),
        }
    }

    /// The oldest node of the other layout among the children of [`Self::other_dir`].
    ///
    /// The other nodes there belong to a lock on a nested path: a mutex at `/a/leases` is no permit of `/a`, and the gate
    /// of `/a` is no mutex on `/a/locks`.
    pub(crate) fn oldest_other(self, children: &[String]) -> Option<Contender> {
        let is_other = |contender: &Contender| match self {
            Self::Direct => contender.marker == Marker::Lease,
            Self::Permits => contender.marker != Marker::Lease && !is_at_gate(&contender.name),
        };
        let others = children.iter().filter_map(|name| Contender::parse(name)).filter(is_other);
        // A number past the end of the counter may be negative, and yet is younger than any usable one.
        others.min_by_key(|other| (!is_usable(other.sequence), other.sequence, other.marker == Marker::Read))
    }

    /// Whether our node with this token is served before the other layout's node with that zxid.
    pub(crate) fn goes_first(self, token: i64, others_zxid: i64) -> bool {
        token < others_zxid || (token == others_zxid && self == Self::Direct)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_lowest_limit_of_a_permit_and_those_before_it_applies() {
        let permit = |limit| Contender::parse(&format!("{}0000000000", Kind::Permit(limit).node_prefix())).unwrap();
        assert!(Kind::Permit(3).may_hold(&[permit(3), permit(5)]));
        assert!(!Kind::Permit(3).may_hold(&[permit(2), permit(5)]));
        assert!(!Kind::Permit(2).may_hold(&[permit(3), permit(5)]));
    }

    fn listing(kinds: &[Kind], order: u64) -> Vec<Contender> {
        let name =
            |(n, kind): (usize, &Kind)| format!("_c_{:x}-{}{n:010}", order ^ (n as u64 * 77), kind.marker().text());
        let mut children: Vec<_> = kinds.iter().enumerate().map(name).chain(["stray".into()]).collect();
        fastrand::Rng::with_seed(order).shuffle(&mut children);
        Contender::in_order(&children)
    }

    fn admitted(kinds: &[Kind], order: u64) -> Vec<bool> {
        let listing = listing(kinds, order);
        kinds
            .iter()
            .zip(&listing)
            .map(|(kind, own)| kind.may_hold(listing.iter().take_while(|other| *other != own)))
            .collect()
    }

    fn kinds() -> impl Strategy<Value = Vec<Kind>> {
        prop::collection::vec(prop::sample::select(vec![Kind::Mutex, Kind::Latch, Kind::Read, Kind::Write]), 1..12)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_first_holds_alone_or_with_the_readers_right_behind_it(kinds in kinds(), order: u64) {
            let holders = kinds.iter().take_while(|kind| **kind == Kind::Read).count().max(1);
            prop_assert_eq!(admitted(&kinds, order), (0..kinds.len()).map(|n| n < holders).collect::<Vec<_>>());
        }

        #[test]
        fn a_semaphore_admits_its_first_permits(permits in 1..5u32, count in 1..9usize, order: u64) {
            let expected: Vec<_> = (0..count).map(|n| n < permits as usize).collect();
            prop_assert_eq!(admitted(&vec![Kind::Permit(permits); count], order), expected);
        }

        #[test]
        fn a_release_wakes_those_it_admits_and_at_most_one_more(kinds in kinds(), order: u64) {
            let (listing, before) = (listing(&kinds, order), admitted(&kinds, order));
            for released in (0..kinds.len()).filter(|&n| before[n]) {
                let mut rest = kinds.clone();
                rest.remove(released);
                let mut after = admitted(&rest, order);
                after.insert(released, true);
                let mut in_vain = 0;
                for n in (0..kinds.len()).filter(|&n| !before[n]) {
                    let obstacles: Vec<_> = listing[..n].iter().filter(|other| kinds[n].minds(other.marker)).collect();
                    let count = kinds[n].watched(obstacles.iter().rev().map(|other| other.marker));
                    let woken = obstacles.iter().rev().take(count).any(|other| **other == listing[released]);
                    prop_assert!(woken || !after[n]);
                    in_vain += usize::from(woken && !after[n]);
                }
                prop_assert!(in_vain <= 1);
            }
        }
    }
}
