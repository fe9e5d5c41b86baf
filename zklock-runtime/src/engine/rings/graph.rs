//! Who is in whose way, by the notices that a search has met.
//!
//! A waiter cannot be granted while a holder of another kind than two readers has the lock, wherever it stands in the
//! queue and whether it has a node or not. So the order of a queue matters only between readers, and a waiting reader
//! says in its notice whether a writer is ahead of it.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::components::strong_components;
use crate::names::{Access, Notice};

/// A lock's directory, and 0 for the lock itself or else a turn among its re-entries.
pub(super) type Resource = (Arc<str>, u64);
/// A place in [`Graph::links`].
pub(super) type LinkId = usize;

/// One wait, as the holder of one resource.
#[derive(Clone)]
pub(super) struct Link {
    /// The directory of the lock that it holds.
    pub(super) dir: Arc<str>,
    pub(super) notice: Notice,
    /// The zxid of its first notice. The wait began before that.
    pub(super) since: i64,
}

impl Link {
    pub(super) fn holds(&self) -> Resource {
        (self.dir.clone(), self.notice.holds_turn)
    }

    fn wants(&self) -> Resource {
        (self.notice.wants_dir.clone(), self.notice.wants_turn)
    }

    /// Whether this link waits for a holder of what it wants, if that holder reads or if it does not.
    fn waits_for(&self, holder_reads: bool, scope: Scope) -> bool {
        let may_end = match (self.notice.wants, holder_reads) {
            (Access::Read, true) => return false,
            (Access::ReadBehindWriter, true) => true,
            _ => self.notice.has_deadline,
        };
        scope == Scope::AllWaits || !may_end
    }

    /// The later a link's first notice, the higher this is. The notices of one transaction have the same zxid.
    fn age_rank(&self) -> (i64, &str) {
        (self.since, &self.notice.wait)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    AllWaits,
    UnlimitedWaits,
}

/// The waits of one scope, as edges between numbers.
///
/// The first vertices are the links. Each further one is a *hub*, which leads to all the readers of a resource, or to
/// all its other holders. A link leads to hubs only, so many waiters behind many readers take no more edges than links.
struct Waits {
    edges: Vec<Vec<usize>>,
    /// Each vertex's place in `tangles`.
    tangle_of: Vec<usize>,
    /// Groups of links that wait for each other, directly or not. A link that is in no ring has an empty one.
    tangles: Vec<Tangle>,
}

#[derive(Clone, Default)]
struct Tangle {
    newest: Option<LinkId>,
    /// The newest link among those that hold another resource than `newest` does.
    runner_up: Option<LinkId>,
}

impl Waits {
    fn new(links: &[Link], scope: Scope) -> Self {
        let (mut edges, mut hubs) = (vec![Vec::new(); links.len()], BTreeMap::new());
        for (id, link) in links.iter().enumerate() {
            let hub = *hubs.entry((link.holds(), link.notice.holds_as_reader)).or_insert(edges.len());
            edges.resize(edges.len().max(hub + 1), Vec::new());
            edges[hub].push(id);
        }
        for (id, link) in links.iter().enumerate() {
            let in_the_way = [false, true].into_iter().filter(|reads| link.waits_for(*reads, scope));
            edges[id].extend(in_the_way.filter_map(|reads| hubs.get(&(link.wants(), reads))));
        }

        let tangle_of = strong_components(&edges);
        let mut tangles = vec![Tangle::default(); edges.len()];
        let is_in_a_ring = |id: &LinkId| edges[*id].iter().any(|hub| tangle_of[*hub] == tangle_of[*id]);
        let mut newest_first: Vec<_> = (0..links.len()).filter(is_in_a_ring).collect();
        newest_first.sort_by_key(|id| Reverse(links[*id].age_rank()));
        for id in newest_first {
            let tangle = &mut tangles[tangle_of[id]];
            let newest = *tangle.newest.get_or_insert(id);
            if links[id].holds() != links[newest].holds() {
                tangle.runner_up.get_or_insert(id);
            }
        }
        Self { edges, tangle_of, tangles }
    }

    fn tangle(&self, id: LinkId) -> &Tangle {
        &self.tangles[self.tangle_of[id]]
    }

    /// The vertices of a shortest ring, from this link on.
    fn shortest_ring(&self, id: LinkId) -> Option<Vec<usize>> {
        let (mut reached_from, mut next) = (BTreeMap::new(), VecDeque::from([id]));
        while !reached_from.contains_key(&id) {
            let from = next.pop_front()?;
            for &to in self.edges[from].iter().filter(|to| self.tangle_of[**to] == self.tangle_of[id]) {
                if let Entry::Vacant(entry) = reached_from.entry(to) {
                    entry.insert(from);
                    next.push_back(to);
                }
            }
        }
        let before = |vertex: &usize| reached_from.get(vertex).copied().filter(|_| *vertex != id);
        let mut ring: Vec<_> = std::iter::successors(reached_from.get(&id).copied(), before).collect();
        ring.reverse();
        Some(ring)
    }
}

pub(super) struct Graph {
    pub(super) links: Vec<Link>,
    wanted: BTreeSet<Resource>,
    all_waits: Waits,
    unlimited_waits: Waits,
}

impl Graph {
    /// Takes one link for each notice, and merges a wait's first notice with its acknowledgements.
    pub(super) fn new(notices: impl IntoIterator<Item = Link>) -> Self {
        let (mut links, mut ids) = (Vec::<Link>::new(), BTreeMap::new());
        for link in notices {
            let id = *ids.entry((link.holds(), link.notice.wait.clone())).or_insert(links.len());
            if let Some(merged) = links.get_mut(id) {
                merged.since = merged.since.min(link.since);
                merged.notice.seen = merged.notice.seen.max(link.notice.seen);
            } else {
                links.push(link);
            }
        }
        Self {
            wanted: links.iter().map(Link::wants).collect(),
            all_waits: Waits::new(&links, Scope::AllWaits),
            unlimited_waits: Waits::new(&links, Scope::UnlimitedWaits),
            links,
        }
    }

    pub(super) fn is_wanted(&self, resource: &Resource) -> bool {
        self.wanted.contains(resource)
    }

    /// The zxid that this link has to acknowledge, if it seems to be in a ring.
    pub(super) fn to_acknowledge(&self, id: LinkId) -> Option<i64> {
        Some(self.links[self.all_waits.tangle(id).newest?].since)
    }

    /// A confirmed ring that starts at this link.
    pub(super) fn ring(&self, id: LinkId) -> Option<Vec<LinkId>> {
        self.confirmed_ring(id, &self.all_waits)
    }

    /// The confirmed ring of unlimited waits that this link has to end by failing.
    ///
    /// Where rings overlap, the newest link of them all fails. So do the next newest for as long as they hold the same
    /// resource, since no shortest ring has two of those. If a ring remains, a later round ends that.
    pub(super) fn ring_to_end(&self, id: LinkId) -> Option<Vec<LinkId>> {
        let (own, tangle) = (&self.links[id], self.unlimited_waits.tangle(id));
        let is_among_newest = own.holds() == self.links[tangle.newest?].holds()
            && tangle.runner_up.is_none_or(|other| self.links[other].age_rank() <= own.age_rank());
        is_among_newest.then(|| self.confirmed_ring(id, &self.unlimited_waits))?
    }

    /// The shortest ring through this link, if all of its waits have acknowledged the newest.
    fn confirmed_ring(&self, id: LinkId, waits: &Waits) -> Option<Vec<LinkId>> {
        let mut ring = waits.shortest_ring(id)?;
        ring.retain(|vertex| *vertex < self.links.len());
        let newest = ring.iter().map(|id| self.links[*id].since).max()?;
        ring.iter().all(|id| self.links[*id].notice.seen >= newest).then_some(ring)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An unlimited wait that began at `since`, and has acknowledged everything.
    fn link(holds: &str, wants: &str, since: i64) -> Link {
        let notice = Notice {
            wait: since.to_string().into(),
            seen: 99,
            has_deadline: false,
            holds_as_reader: false,
            holds_turn: 0,
            wants: Access::Exclusive,
            wants_turn: 0,
            wants_dir: wants.into(),
            identity: String::new(),
        };
        Link { dir: holds.into(), notice, since }
    }

    fn changed(mut link: Link, change: impl FnOnce(&mut Notice)) -> Link {
        change(&mut link.notice);
        link
    }

    /// The links that are in a confirmed ring, and those that fail.
    fn judge<const N: usize>(links: [Link; N]) -> (Vec<LinkId>, Vec<LinkId>) {
        let graph = Graph::new(links);
        let ids = || 0..graph.links.len();
        (
            ids().filter(|id| graph.ring(*id).is_some()).collect(),
            ids().filter(|id| graph.ring_to_end(*id).is_some()).collect(),
        )
    }

    #[test]
    fn the_newest_wait_of_a_ring_fails_and_no_newer_one_behind_it() {
        let links = [link("/a", "/b", 1), link("/b", "/c", 3), link("/c", "/a", 2), link("/d", "/a", 4)];
        assert_eq!(Graph::new(links.clone()).ring(1), Some(vec![1, 2, 0]));
        assert_eq!(judge(links), (vec![0, 1, 2], vec![1]));
    }

    #[test]
    fn a_ring_counts_once_all_have_acknowledged_its_newest_notice() {
        let (older, newer) = (changed(link("/a", "/b", 1), |notice| notice.seen = 1), link("/b", "/a", 2));
        assert_eq!(judge([older.clone(), newer.clone()]), (vec![], vec![]));
        assert_eq!(Graph::new([older.clone(), newer.clone()]).to_acknowledge(0), Some(2));
        let acknowledgement = Link { since: 3, ..changed(older.clone(), |notice| notice.seen = 2) };
        assert_eq!(judge([older, newer, acknowledgement]), (vec![0, 1], vec![1]));
    }

    #[test]
    fn nobody_fails_in_a_ring_with_a_deadline() {
        let limited = changed(link("/a", "/b", 1), |notice| notice.has_deadline = true);
        assert_eq!(judge([limited, link("/b", "/a", 2)]), (vec![0, 1], vec![]));
    }

    #[test]
    fn a_reader_waits_for_a_reader_only_behind_a_writer() {
        let holder = changed(link("/a", "/b", 1), |notice| notice.holds_as_reader = true);
        let with = |access| judge([holder.clone(), changed(link("/b", "/a", 2), |notice| notice.wants = access)]);
        assert_eq!(with(Access::Read), (vec![], vec![]));
        assert_eq!(with(Access::ReadBehindWriter), (vec![0, 1], vec![]));
        assert_eq!(with(Access::ReadBehindUnlimitedWriter), (vec![0, 1], vec![1]));
    }

    #[test]
    fn of_overlapping_rings_only_the_newest_wait_fails() {
        let links = [link("/r", "/m", 1), link("/m", "/r", 2), link("/r", "/m", 3)];
        assert_eq!(judge(links), (vec![0, 1, 2], vec![2]));
    }

    #[test]
    fn the_newest_waits_fail_together_if_each_closes_a_ring_of_its_own() {
        let links = [link("/r", "/m", 1), link("/m", "/r", 2), link("/r", "/m", 3), link("/r", "/m", 4)];
        assert_eq!(judge(links), (vec![0, 1, 2, 3], vec![2, 3]));
    }
}
