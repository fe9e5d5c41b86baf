//! Which member is to own which shard.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{MemberId, Shards};

pub(super) type Assignment = BTreeMap<MemberId, Shards>;

/// Gives `members` equal shares of `0..count`, give or take one, and moves as few shards from the old plan as it can.
///
/// The old plan may lack shards, or give one to two members, as happens when its coordinator left in the middle of a change.
pub(super) fn rebalance(mut old: Assignment, members: &[MemberId], count: u32) -> Assignment {
    let mut unowned: Shards = (0..count).collect();
    let mut shares = Vec::new();
    for &member in members {
        let mut kept = old.remove(&member).unwrap_or_default();
        kept.retain(|shard| unowned.remove(shard));
        shares.push((member, kept));
    }
    // The remainder goes to those who own the most, since they can keep it without a move.
    shares.sort_by_key(|(member, shards)| (Reverse(shards.len()), *member));
    let quota = |rank: usize| count as usize / members.len() + usize::from(rank < count as usize % members.len());
    for (rank, (_, shards)) in shares.iter_mut().enumerate() {
        let surplus = shards.len().saturating_sub(quota(rank));
        unowned.extend((0..surplus).filter_map(|_| shards.pop_last()));
    }
    for (rank, (_, shards)) in shares.iter_mut().enumerate() {
        let deficit = quota(rank) - shards.len();
        shards.extend((0..deficit).filter_map(|_| unowned.pop_first()));
    }
    shares.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_even_and_complete(plan: &Assignment, count: u32) {
        let mut all: Vec<u32> = plan.values().flatten().copied().collect();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..count));
        let sizes = || plan.values().map(Shards::len);
        assert!(sizes().max().unwrap() - sizes().min().unwrap() <= 1, "{plan:?}");
    }

    #[test]
    fn a_join_moves_only_the_smallest_share_and_a_leave_only_the_leavers_shards() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [1, 2, 7, 32, 100, 1024] {
            let (mut members, mut plan) = (vec![0], rebalance(Assignment::new(), &[0], count));
            for newcomer in 1..200 {
                let fewest_moves = if members.len() == 1 || rng.u8(..5) < 3 {
                    members.push(newcomer);
                    count as usize / members.len()
                } else {
                    plan[&members.remove(rng.usize(..members.len()))].len()
                };
                let next = rebalance(plan.clone(), &members, count);
                assert_even_and_complete(&next, count);
                let gained = |(member, shards): (_, &Shards)| {
                    shards.difference(plan.get(member).unwrap_or(&Shards::new())).count()
                };
                assert_eq!(next.iter().map(gained).sum::<usize>(), fewest_moves);
                plan = next;
            }
        }
    }

    #[test]
    fn a_plan_that_was_left_half_done_is_mended() {
        let old =
            Assignment::from([(1, Shards::from([0, 1, 2, 9])), (2, Shards::from([2, 3])), (7, Shards::from([4]))]);
        let plan = rebalance(old, &[1, 2], 6);
        assert_eq!(plan, Assignment::from([(1, Shards::from([0, 1, 2])), (2, Shards::from([3, 4, 5]))]));
        assert_eq!(rebalance(plan, &[], 6), Assignment::new());
    }
}
