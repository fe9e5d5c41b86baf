//! One worker's time in the group, from joining to leaving, and the tasks that run its shards' bodies.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::board::{self, Board};
use super::{Body, MemberId, Shards, Share, coordinator, next_state, race, retry, terms};
use crate::{ErrorKind, HeldLock, Lock, LockError, LockGuard};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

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

/// Dropping this drops every body.
struct ShardTasks {
    share: Share,
    body: Body,
    terms: Arc<LockGuard>,
    /// The tasks of the assigned shards, and those that are still stopping.
    tasks: JoinSet<Result<(), LockError>>,
    /// Dropping a sender asks that shard's task to stop.
    assigned: BTreeMap<u32, watch::Sender<()>>,
}

impl ShardTasks {
    fn new(share: &Share, body: &Body, terms: &Arc<LockGuard>) -> Self {
        let (share, body, terms) = (share.clone(), body.clone(), terms.clone());
        Self { share, body, terms, tasks: JoinSet::new(), assigned: BTreeMap::new() }
    }

    /// Starts the shards that are new, and asks all others than `shards` to stop.
    fn keep_exactly(&mut self, shards: &Shards) {
        self.assigned.retain(|shard, _| shards.contains(shard));
        for &shard in shards {
            self.assigned.entry(shard).or_insert_with(|| {
                let (sender, assignment) = watch::channel(());
                let Share { client, path, grace_period, .. } = &self.share;
                let lock = client.lock(format!("{path}/{shard}")).wait_forever().label("<share>/<shard>");
                let (body, terms) = (self.body.clone(), self.terms.clone());
                self.tasks.spawn(ShardTask { shard, lock, body, grace_period: *grace_period, assignment, terms }.run());
                sender
            });
        }
    }

    /// Waits for an error that trying again cannot mend, such as an ACL that forbids a shard. Cancel safe.
    async fn failure(&mut self) -> LockError {
        while let Some(ended) = self.tasks.join_next().await {
            if let Ok(Err(error)) = ended {
                return error;
            }
        }
        std::future::pending().await
    }

    async fn stop_all(mut self) {
        self.assigned.clear();
        while self.tasks.join_next().await.is_some() {}
    }
}

struct ShardTask {
    shard: u32,
    lock: Lock,
    body: Body,
    grace_period: Duration,
    /// Nothing is ever sent. The channel is closed when the shard has to stop.
    assignment: watch::Receiver<()>,
    /// No worker with another count may start while this task lives.
    terms: Arc<LockGuard>,
}

impl ShardTask {
    async fn run(mut self) -> Result<(), LockError> {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let (held, start) = (OnceLock::new(), Instant::now());
            let outcome = AssertUnwindSafe(self.run_body(&held)).catch_unwind().await;
            let is_shutting_down = held.get().is_some_and(|held| held.shutdown_requested().now_or_never().is_some());
            if is_shutting_down || self.assignment.has_changed().is_err() {
                return Ok(());
            }
            let cause = match outcome {
                Ok(Ok(())) => "its body returned".to_owned(),
                Ok(Err(error)) if error.is_transient() => error.to_string(),
                Ok(Err(error)) => return Err(error),
                Err(_) => "its body panicked".to_owned(),
            };
            if start.elapsed() > LONGEST_BACKOFF {
                backoff = FIRST_BACKOFF;
            }
            let path = held.get().map(HeldLock::path);
            tracing::warn!(shard = self.shard, path, cause, ?backoff, "a shard stopped unasked, and is started again");
            if tokio::time::timeout(backoff, self.assignment.changed()).await.is_ok() {
                return Ok(());
            }
            backoff = (backoff * 2).min(LONGEST_BACKOFF);
        }
    }

    /// Waits for the mutex and runs the body, until it ends or has to stop. `held` is set when the body starts.
    async fn run_body(&mut self, held: &OnceLock<HeldLock>) -> Result<(), LockError> {
        let work = async {
            let guard = self.lock.acquire().await?;
            held.get_or_init(|| HeldLock::clone(&guard));
            // If the body is cut short, the terms around it stay for its lock delay too.
            self.terms.scope(async { guard.scope(async { (self.body)(self.shard).await }).await }).await?
        };
        let must_stop = async {
            let _closed = self.assignment.changed().await;
            if let Some(lock) = held.get() {
                lock.request_revoke();
                sleep(self.grace_period).await;
                tracing::warn!(path = lock.path(), "a shard's body did not return in its grace period, and is dropped");
            }
            Ok(())
        };
        // The whole call is dropped, and not the body within it, so that the lock delay applies.
        race(must_stop, work).await
    }
}
