//! The wait-for graph: who is in whose way, by the notices that a search has met.
//!
//! Unless both are readers, a waiter cannot be granted while a holder has the lock, wherever it stands in the
//! queue and whether it has a node or not. So the order of a queue matters only between readers, and a waiting reader
//! says in its notice whether a writer is ahead of it.

use std::collections::{BTreeMap, VecDeque};
use std::mem::replace;
use std::sync::Arc;

use crate::names::{Access, Notice};

/// What a call can hold or wait for: a lock, or the turn that the sibling re-entries of one call take among themselves.
///
/// It is the lock's directory, and then 0 for the lock itself or else the number of the turn.
pub(super) type Resource = (Arc<str>, u64);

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
    fn holds(&self) -> Resource {
        (self.dir.clone(), self.notice.holds_turn)
    }

    fn wants(&self) -> Resource {
        (self.notice.wants_dir.clone(), self.notice.wants_turn)
    }

    /// The notices of one transaction have the same zxid, so the names of the waits decide between those.
    fn is_newer_than(&self, other: &Self) -> bool {
        (self.since, &self.notice.wait) > (other.since, &other.notice.wait)
    }
}

pub(super) struct WaitGraph {
    pub(super) holders: Vec<BlockedHolder>,
    /// The holders, by what they hold and by the names of their waits.
    ids: BTreeMap<(Resource, Arc<str>), HolderId>,
    /// A group is all the readers of one resource, or all its other holders. Edges lead to groups, so that many waiters
    /// behind many readers do not need an edge for each pair.
    groups: Vec<Vec<HolderId>>,
    /// For each holder, the groups that it waits for.
    waits_for: Vec<Vec<usize>>,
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

        let mut groups = BTreeMap::<_, Vec<HolderId>>::new();
        for (id, holder) in holders.iter().enumerate() {
            groups.entry((holder.holds(), holder.notice.holds_as_reader)).or_default().push(id);
        }
        let (keys, groups): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
        let groups_in_the_way = |waiter: &BlockedHolder| {
            let group = |of_readers| keys.binary_search(&(waiter.wants(), of_readers)).ok();
            let readers = group(true).filter(|_| waiter.notice.wants != Access::Read);
            group(false).into_iter().chain(readers).collect()
        };
        let waits_for = holders.iter().map(groups_in_the_way).collect();
        Self { holders, ids, groups, waits_for }
    }

    pub(super) fn find(&self, held: Resource, wait: Arc<str>) -> Option<HolderId> {
        self.ids.get(&(held, wait)).copied()
    }

    /// The zxid that this holder has to acknowledge, if it seems to be in a cycle. No cycle through it has a newer notice.
    pub(super) fn to_acknowledge(&self, id: HolderId) -> Option<i64> {
        let reached_from = self.walk(id, |_| true);
        reached_from[id]?;
        let reached = self.holders.iter().zip(reached_from).filter(|(_, from)| from.is_some());
        reached.map(|(holder, _)| holder.since).max()
    }

    /// The shortest cycle from this holder on, if all of its waits have acknowledged the newest.
    pub(super) fn cycle(&self, id: HolderId) -> Option<Vec<HolderId>> {
        let cycle = self.shortest_cycle(id, |_| true)?;
        let newest = cycle.iter().map(|id| self.holders[*id].since).max()?;
        cycle.iter().all(|id| self.holders[*id].notice.seen >= newest).then_some(cycle)
    }

    /// A cycle that this holder has to end by failing: it is the newest in that cycle, and all have acknowledged it.
    pub(super) fn cycle_to_end(&self, id: HolderId) -> Option<Vec<HolderId>> {
        let own = &self.holders[id];
        self.shortest_cycle(id, |holder| !holder.is_newer_than(own) && holder.notice.seen >= own.since)
    }

    /// A shortest cycle from `start` on, among the holders that count.
    fn shortest_cycle(&self, start: HolderId, counts: impl Fn(&BlockedHolder) -> bool) -> Option<Vec<HolderId>> {
        let reached_from = self.walk(start, counts);
        let mut holder = reached_from[start]?;
        let mut cycle = vec![holder];
        while holder != start {
            holder = reached_from[holder]?;
            cycle.push(holder);
        }
        cycle.reverse();
        Some(cycle)
    }

    /// Walks breadth first from `start`, among the holders that count. Gives for each holder the one from which the walk
    /// has reached it. The walk reaches `start` itself only through a cycle.
    fn walk(&self, start: HolderId, counts: impl Fn(&BlockedHolder) -> bool) -> Vec<Option<HolderId>> {
        let mut reached_from = vec![None; self.holders.len()];
        let mut is_visited = vec![false; self.groups.len()];
        let mut pending = VecDeque::from([start]);
        while let Some(waiter) = pending.pop_front() {
            for &group in self.waits_for[waiter].iter().filter(|group| !replace(&mut is_visited[**group], true)) {
                for &holder in self.groups[group].iter().filter(|holder| counts(&self.holders[**holder])) {
                    reached_from[holder] = Some(waiter);
                    pending.push_back(holder);
                }
            }
        }
        reached_from
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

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
    fn deadlines_do_not_change_who_fails() {
        let limited = |holder| changed(holder, |notice| notice.has_deadline = true);
        let (older, newer) = (holder("/a", "/b", 1), holder("/b", "/a", 2));
        assert_eq!(judge([limited(older.clone()), newer.clone()]), (vec![0, 1], vec![1]));
        assert_eq!(judge([older, limited(newer)]), (vec![0, 1], vec![1]));
    }

    #[test]
    fn a_reader_waits_for_a_reader_only_behind_a_writer() {
        let reader = changed(holder("/a", "/b", 1), |notice| notice.holds_as_reader = true);
        let with = |access| judge([reader.clone(), changed(holder("/b", "/a", 2), |notice| notice.wants = access)]);
        assert_eq!(with(Access::Read), (vec![], vec![]));
        assert_eq!(with(Access::ReadBehindWriter), (vec![0, 1], vec![1]));
        assert_eq!(with(Access::ReadBehindUnlimitedWriter), (vec![0, 1], vec![1]));
    }

    #[test]
    fn one_wait_ends_all_the_cycles_that_it_has_closed() {
        let holders = [holder("/r", "/m", 1), holder("/r", "/m", 2), holder("/m", "/r", 3)];
        assert_eq!(judge(holders), (vec![0, 1, 2], vec![2]));
    }

    /// The newest wait may be one of release 0.2.0 with a timeout, which does not fail.
    #[test]
    fn a_cycle_does_not_wait_for_the_victim_of_another_that_overlaps_it() {
        let holders = [holder("/r", "/m", 1), holder("/m", "/r", 2), holder("/r", "/m", 3)];
        assert_eq!(judge(holders), (vec![0, 1, 2], vec![1, 2]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn each_victim_is_the_newest_of_a_real_cycle_and_no_cycle_is_left(
            waits in prop::collection::vec((0..5u8, 0..5u8), 1..10),
        ) {
            let new = |((holds, wants), since)| holder(&format!("/{holds}"), &format!("/{wants}"), since);
            let mut holders: Vec<_> = waits.into_iter().zip(1..).map(new).collect();
            let graph = WaitGraph::new(holders.clone());
            for (id, holder) in holders.iter_mut().enumerate() {
                holder.notice.seen = graph.to_acknowledge(id).unwrap_or(0);
            }

            let (graph, mut waiting) = (WaitGraph::new(holders.clone()), Vec::new());
            for (id, holder) in holders.iter().enumerate() {
                let Some(cycle) = graph.cycle_to_end(id) else {
                    waiting.push(holder);
                    continue;
                };
                prop_assert_eq!(cycle.iter().max(), Some(&id));
                for (waiter, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                    prop_assert_eq!(holders[*waiter].wants(), holders[*next].holds());
                }
            }
            while !waiting.is_empty() {
                let is_free = |waiter: &&BlockedHolder| waiting.iter().all(|other| other.holds() != waiter.wants());
                let granted = waiting.iter().position(is_free);
                waiting.remove(granted.expect("a cycle is left"));
            }
        }
    }
}
