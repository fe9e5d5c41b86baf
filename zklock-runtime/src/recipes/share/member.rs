//! One worker's time in the group, from joining to leaving.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;

use super::board::{self, Board};
use super::shard::ShardTasks;
use super::{Body, MemberId, Shards, Share, coordinator, next_state, race, retry, terms};
use crate::{ErrorKind, LockError};

/// Gives `Ok` if the worker has lost its place and may join again. In any case, every body has ended by then.
pub(super) async fn take_part(share: &Share, body: &Body) -> Result<(), LockError> {
    let terms = Arc::new(terms::agree(share).await?);
    let members = share.group_lock("members").read();
    let membership = retry(|| members.acquire()).await?;
    let mut tasks = ShardTasks::new(share, body, &terms);

    let shutdown = membership.shutdown_requested().map(|()| Err(share.error(ErrorKind::Shutdown, "it has shut down")));
    let loss = race(membership.lost(), terms.lost()).map(Ok);
    let duties = race(follow_assignments(share, membership.token().into(), &mut tasks), coordinator::stand_by(share));
    let outcome = race(race(shutdown, loss), async { match duties.await? {} }).await;

    // The others queue for this worker's shards now, and get each as soon as its body has returned.
    drop(membership);
    tasks.stop_all().await;
    outcome
}

async fn follow_assignments(share: &Share, id: MemberId, tasks: &mut ShardTasks) -> Result<Infallible, LockError> {
    let mut assignments = share.group_lock(&format!("assigned/{id}")).watch();
    let (mut shards, mut accepted) = (Shards::new(), Board::new(share, &format!("accepted/{id}")));
    loop {
        let nodes = race(next_state(share, &mut assignments), tasks.failure().map(Err)).await?;
        // Between two coordinators there are no nodes, and the worker keeps the shards that it has.
        if !nodes.is_empty() {
            board::read_into(&mut shards, &nodes, share.count);
            tasks.keep_exactly(&shards);
            match accepted.publish(&shards).await {
                // The copy only saves a new coordinator some moves, and the next assignment may free the room for it.
                Err(error) if error.kind() == ErrorKind::Overloaded => {}
                outcome => outcome?,
            }
        }
    }
}
