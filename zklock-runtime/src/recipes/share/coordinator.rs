//! The one member of a group that makes the plan, and tells each member its shards.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::board::{self, Board};
use super::{MemberId, RETRY_PAUSE, Shards, Share, next_state, race, retry};
use crate::{ErrorKind, HeldLock, LockError};

/// Which member is to own which shard.
type Assignment = BTreeMap<MemberId, Shards>;

/// Queues for the role, and coordinates whenever it has it. Only an error ends this.
pub(super) async fn stand_by(share: &Share) -> Result<Infallible, LockError> {
    let role = share.group_lock("coordinator");
    loop {
        let guard = retry(|| role.acquire()).await?;
        match race(guard.lost().map(Ok::<_, LockError>), async { match coordinate(share).await? {} }).await {
            // This worker's client is too full to publish the plan, so the next worker takes the role.
            Err(error) if error.kind() == ErrorKind::Overloaded => {
                drop(guard);
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            outcome => outcome?,
        }
    }
}

async fn coordinate(share: &Share) -> Result<Infallible, LockError> {
    let mut plan = accepted_plan(share).await?;
    let mut boards = BTreeMap::<MemberId, Board>::new();
    let mut membership = share.group_lock("members").watch();
    loop {
        // If the node of an assignment is lost, the same plan is published again.
        let change = race(next_state(share, &mut membership).map(Some), any_lost(&boards).map(|()| None)).await;
        if let Some(members) = change {
            let members: Vec<MemberId> = members?.iter().map(|member| member.token.into()).collect();
            plan = rebalance(plan, &members, share.count);
            boards.retain(|member, _| plan.contains_key(member));
            for member in members {
                boards.entry(member).or_insert_with(|| Board::new(share, &format!("assigned/{member}")));
            }
        }
        let writes: Vec<_> =
            boards.values_mut().zip(plan.values()).map(|(board, shards)| board.publish(shards)).collect();
        try_join_all(writes).await?;
    }
}

/// The shards that the members have accepted from earlier coordinators.
async fn accepted_plan(share: &Share) -> Result<Assignment, LockError> {
    let (path, mut plan) = (share.group_path("accepted"), Assignment::new());
    for status in retry(|| share.client.locks_under(&path)).await? {
        if let Some(member) = status.path.rsplit('/').next().and_then(|name| name.parse().ok()) {
            board::read_into(plan.entry(member).or_default(), &status.participants, share.count);
        }
    }
    Ok(plan)
}

async fn any_lost(boards: &BTreeMap<MemberId, Board>) {
    let mut losses: FuturesUnordered<_> = boards.values().flat_map(Board::nodes).map(HeldLock::lost).collect();
    if losses.next().await.is_none() {
        std::future::pending().await
    }
}

/// Gives `members` equal shares of `0..count`, give or take one, and moves as few shards from the old plan as it can.
///
/// The old plan may lack shards, or give one to two members, as happens when its coordinator left in the middle of a change.
fn rebalance(mut old: Assignment, members: &[MemberId], count: u32) -> Assignment {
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
