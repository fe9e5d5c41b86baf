//! The one member of a group that makes the plan, and tells each member its shards.

use std::collections::BTreeMap;
use std::convert::Infallible;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::board::{self, Board};
use super::plan::{Assignment, rebalance};
use super::{MemberId, RETRY_PAUSE, Share, next_state, race, retry};
use crate::{ErrorKind, HeldLock, LockError};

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
