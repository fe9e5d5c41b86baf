//! The wait-for graph: who is in whose way, by the notices that a search has met.
//!
//! Unless both are readers, a waiter cannot be granted while a holder has the lock, wherever it stands in the
//! queue and whether it has a node or not. So the order of a queue matters only between readers, and a waiting reader
//! says in its notice whether a writer is ahead of it.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::components::strong_components;
use super::resources::Resource;
use crate::names::{Access, Notice};

/// A place in [`WaitGraph::holders`].
pub(super) type HolderId = usize;

/// One wait, as the holder of one resource.
#[derive(Clone)]
pub(super) struct BlockedHolder {
    /// The directory of the lock that it holds.
    pub(super) dir: Arc<str>,
    pub(super) notice: Notice,
    /// The zxid of its first notice. The wait began before that.
    pub(super) since: i64,
}

impl BlockedHolder {
    pub(super) fn holds(&self) -> Resource {
        (self.dir.clone(), self.notice.holds_turn)
    }

    fn wants(&self) -> Resource {
        (self.notice.wants_dir.clone(), self.notice.wants_turn)
    }

    /// Whether its wait is for the reading holders of what it wants, or else whether it is for the other holders.
    fn waits_for(&self, readers: bool, scope: WaitScope) -> bool {
        let can_share = readers && self.notice.wants == Access::Read;
        !can_share && (scope == WaitScope::AllWaits || !self.has_deadline(readers))
    }

    /// Whether a timeout will end its wait for the reading holders, or else its wait for the other holders.
    pub(super) fn has_deadline(&self, behind_readers: bool) -> bool {
        self.notice.has_deadline || (behind_readers && self.notice.wants == Access::ReadBehindWriter)
    }

    /// The later a holder's first notice, the higher this is. The notices of one transaction have the same zxid.
    fn age_rank(&self) -> (i64, &str) {
        (self.since, &self.notice.wait)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WaitScope {
    AllWaits,
    UnlimitedWaits,
}

/// The waits of one scope, as edges between numbers.
///
/// The first vertices are the holders. Each further one is a *hub*, which leads to all the readers of a resource, or to
/// all its other holders. A holder leads to hubs only, so many waiters behind many readers take no more edges than holders.
struct Subgraph {
    edges: Vec<Vec<usize>>,
    /// Each vertex's place in `components`.
    component_of: Vec<usize>,
    /// Groups of holders that wait for each other, directly or not. A holder that is in no cycle has an empty one.
    components: Vec<Component>,
}

#[derive(Clone, Default)]
struct Component {
    newest: Option<HolderId>,
    /// The newest holder among those that hold another resource than `newest` does.
    runner_up: Option<HolderId>,
}

impl Subgraph {
    fn new(holders: &[BlockedHolder], scope: WaitScope) -> Self {
        let (mut edges, mut hubs) = (vec![Vec::new(); holders.len()], BTreeMap::new());
        for (id, holder) in holders.iter().enumerate() {
            let hub = *hubs.entry((holder.holds(), holder.notice.holds_as_reader)).or_insert(edges.len());
            edges.resize(edges.len().max(hub + 1), Vec::new());
            edges[hub].push(id);
        }
        for (id, holder) in holders.iter().enumerate() {
            let in_the_way = [false, true].into_iter().filter(|reads| holder.waits_for(*reads, scope));
            edges[id].extend(in_the_way.filter_map(|reads| hubs.get(&(holder.wants(), reads))));
        }

        let component_of = strong_components(&edges);
        let mut components = vec![Component::default(); edges.len()];
        let is_in_a_cycle = |id: &HolderId| edges[*id].iter().any(|hub| component_of[*hub] == component_of[*id]);
        let mut newest_first: Vec<_> = (0..holders.len()).filter(is_in_a_cycle).collect();
        newest_first.sort_by_key(|id| Reverse(holders[*id].age_rank()));
        for id in newest_first {
            let component = &mut components[component_of[id]];
            let newest = *component.newest.get_or_insert(id);
            if holders[id].holds() != holders[newest].holds() {
                component.runner_up.get_or_insert(id);
            }
        }
        Self { edges, component_of, components }
    }

    fn component(&self, id: HolderId) -> &Component {
        &self.components[self.component_of[id]]
    }

    /// The vertices of a shortest cycle, from this holder on.
    fn shortest_cycle(&self, id: HolderId) -> Option<Vec<usize>> {
        let (mut reached_from, mut next) = (BTreeMap::new(), VecDeque::from([id]));
        while !reached_from.contains_key(&id) {
            let from = next.pop_front()?;
            for &to in self.edges[from].iter().filter(|to| self.component_of[**to] == self.component_of[id]) {
                if let Entry::Vacant(entry) = reached_from.entry(to) {
                    entry.insert(from);
                    next.push_back(to);
                }
            }
        }
        let before = |vertex: &usize| reached_from.get(vertex).copied().filter(|_| *vertex != id);
        let mut cycle: Vec<_> = std::iter::successors(reached_from.get(&id).copied(), before).collect();
        cycle.reverse();
        Some(cycle)
    }
}

pub(super) struct WaitGraph {
    pub(super) holders: Vec<BlockedHolder>,
    wanted: BTreeSet<Resource>,
    all_waits: Subgraph,
    unlimited_waits: Subgraph,
}

impl WaitGraph {
    /// Takes one holder for each notice, and merges a wait's first notice with its acknowledgements.
    pub(super) fn new(notices: impl IntoIterator<Item = BlockedHolder>) -> Self {
        let (mut holders, mut ids) = (Vec::<BlockedHolder>::new(), BTreeMap::new());
        for holder in notices {
            let id = *ids.entry((holder.holds(), holder.notice.wait.clone())).or_insert(holders.len());
            if let Some(merged) = holders.get_mut(id) {
                merged.since = merged.since.min(holder.since);
                merged.notice.seen = merged.notice.seen.max(holder.notice.seen);
            } else {
                holders.push(holder);
            }
        }
        Self {
            wanted: holders.iter().map(BlockedHolder::wants).collect(),
            all_waits: Subgraph::new(&holders, WaitScope::AllWaits),
            unlimited_waits: Subgraph::new(&holders, WaitScope::UnlimitedWaits),
            holders,
        }
    }

    pub(super) fn is_wanted(&self, resource: &Resource) -> bool {
        self.wanted.contains(resource)
    }

    /// The zxid that this holder has to acknowledge, if it seems to be in a cycle.
    pub(super) fn to_acknowledge(&self, id: HolderId) -> Option<i64> {
        Some(self.holders[self.all_waits.component(id).newest?].since)
    }

    /// A confirmed cycle that starts at this holder.
    pub(super) fn cycle(&self, id: HolderId) -> Option<Vec<HolderId>> {
        self.confirmed_cycle(id, &self.all_waits)
    }

    /// The confirmed cycle of unlimited waits that this holder has to end by failing.
    ///
    /// Where cycles overlap, the newest holder of them all fails. So do the next newest for as long as they hold the same
    /// resource, since no shortest cycle has two of those. If a cycle remains, a later round ends that.
    pub(super) fn cycle_to_end(&self, id: HolderId) -> Option<Vec<HolderId>> {
        let (own, component) = (&self.holders[id], self.unlimited_waits.component(id));
        let is_among_newest = own.holds() == self.holders[component.newest?].holds()
            && component.runner_up.is_none_or(|other| self.holders[other].age_rank() <= own.age_rank());
        is_among_newest.then(|| self.confirmed_cycle(id, &self.unlimited_waits))?
    }

    /// The shortest cycle through this holder, if all of its waits have acknowledged the newest.
    fn confirmed_cycle(&self, id: HolderId, waits: &Subgraph) -> Option<Vec<HolderId>> {
        let mut cycle = waits.shortest_cycle(id)?;
        cycle.retain(|vertex| *vertex < self.holders.len());
        let newest = cycle.iter().map(|id| self.holders[*id].since).max()?;
        cycle.iter().all(|id| self.holders[*id].notice.seen >= newest).then_some(cycle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An unlimited wait that began at `since`, and has acknowledged everything.
    fn holder(holds: &str, wants: &str, since: i64) -> BlockedHolder {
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
        BlockedHolder { dir: holds.into(), notice, since }
    }

    fn changed(mut holder: BlockedHolder, change: impl FnOnce(&mut Notice)) -> BlockedHolder {
        change(&mut holder.notice);
        holder
    }

    /// The holders that are in a confirmed cycle, and those that fail.
    fn judge<const N: usize>(holders: [BlockedHolder; N]) -> (Vec<HolderId>, Vec<HolderId>) {
        let graph = WaitGraph::new(holders);
        let ids = || 0..graph.holders.len();
        (
            ids().filter(|id| graph.cycle(*id).is_some()).collect(),
            ids().filter(|id| graph.cycle_to_end(*id).is_some()).collect(),
        )
    }

    #[test]
    fn the_newest_wait_of_a_cycle_fails_and_no_newer_one_behind_it() {
        let holders = [holder("/a", "/b", 1), holder("/b", "/c", 3), holder("/c", "/a", 2), holder("/d", "/a", 4)];
        assert_eq!(WaitGraph::new(holders.clone()).cycle(1), Some(vec![1, 2, 0]));
        assert_eq!(judge(holders), (vec![0, 1, 2], vec![1]));
    }

    #[test]
    fn a_cycle_counts_once_all_have_acknowledged_its_newest_notice() {
        let (older, newer) = (changed(holder("/a", "/b", 1), |notice| notice.seen = 1), holder("/b", "/a", 2));
        assert_eq!(judge([older.clone(), newer.clone()]), (vec![], vec![]));
        assert_eq!(WaitGraph::new([older.clone(), newer.clone()]).to_acknowledge(0), Some(2));
        let acknowledgement = BlockedHolder { since: 3, ..changed(older.clone(), |notice| notice.seen = 2) };
        assert_eq!(judge([older, newer, acknowledgement]), (vec![0, 1], vec![1]));
    }

    #[test]
    fn nobody_fails_in_a_cycle_with_a_deadline() {
        let limited = changed(holder("/a", "/b", 1), |notice| notice.has_deadline = true);
        assert_eq!(judge([limited, holder("/b", "/a", 2)]), (vec![0, 1], vec![]));
    }

    #[test]
    fn a_reader_waits_for_a_reader_only_behind_a_writer() {
        let reader = changed(holder("/a", "/b", 1), |notice| notice.holds_as_reader = true);
        let with = |access| judge([reader.clone(), changed(holder("/b", "/a", 2), |notice| notice.wants = access)]);
        assert_eq!(with(Access::Read), (vec![], vec![]));
        assert_eq!(with(Access::ReadBehindWriter), (vec![0, 1], vec![]));
        assert_eq!(with(Access::ReadBehindUnlimitedWriter), (vec![0, 1], vec![1]));
    }

    #[test]
    fn of_overlapping_cycles_only_the_newest_wait_fails() {
        let holders = [holder("/r", "/m", 1), holder("/m", "/r", 2), holder("/r", "/m", 3)];
        assert_eq!(judge(holders), (vec![0, 1, 2], vec![2]));
    }

    #[test]
    fn the_newest_waits_fail_together_if_each_closes_a_cycle_of_its_own() {
        let holders = [holder("/r", "/m", 1), holder("/m", "/r", 2), holder("/r", "/m", 3), holder("/r", "/m", 4)];
        assert_eq!(judge(holders), (vec![0, 1, 2, 3], vec![2, 3]));
    }
}
