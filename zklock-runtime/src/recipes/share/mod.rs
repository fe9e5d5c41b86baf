//! Sharing out shards among the live workers.
//!
//! Safety rests on one thing alone: a shard's body runs under that shard's mutex. Everything else only decides who
//! asks for which mutex, so a stale or lost message can delay a shard, but cannot give it two owners.
//!
//! ```text
//! PATH/<shard>                  The shard's mutex.                                              member.rs
//! PATH/group/terms              A read lock for each worker. It states the count of shards.     terms.rs
//! PATH/group/members            A read lock for each worker. Its token is the member's id.      member.rs
//! PATH/group/coordinator        A mutex. Its holder watches the members and makes the plan.     coordinator.rs
//! PATH/group/assigned/<member>  The shards that the coordinator gives to that member.           board.rs
//! PATH/group/accepted/<member>  The member's copy, from which a new coordinator starts.         board.rs
//! ```
//!
//! A member watches only its own assignment, so a change costs requests only for the members whose shards move.

mod board;
mod coordinator;
mod member;
mod terms;

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, select};

use crate::{Client, ErrorKind, Lock, LockError};

const MAX_SHARDS: u32 = 16_384;
const DEFAULT_GRACE_PERIOD: Duration = Duration::from_secs(10);
/// The pause before a request is made again. It is short because the session has a backoff of its own.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The token of a member's node.
type MemberId = i64;
type Shards = BTreeSet<u32>;
/// The application's closure.
type Body = Arc<dyn Fn(u32) -> BoxFuture<'static, ()> + Send + Sync>;

/// A number of shards, to be shared out evenly among all workers that [`run`](Self::run) it. See [`Client::share`].
#[derive(Clone, Debug)]
#[must_use = "a worker joins the group only when it is run"]
pub struct Share {
    client: Client,
    path: Arc<str>,
    count: u32,
    grace_period: Duration,
}

impl Client {
    /// Shares the shards `0..count` out among all workers that make this call with the same `path`.
    ///
    /// Shard 7 is the ordinary mutex `{path}/7`, so it never has two owners, and [`current`](crate::current) gives its
    /// token. The live workers own equal shares, give or take one, and a join or a leave moves as few shards as it can.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn next_message(_: u32) {}
    /// # async fn handle(_: ()) {}
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let work = |partition: u32| async move {
    ///     let lock = zklock_runtime::current().expect("a shard's body holds its lock");
    ///     loop {
    ///         tokio::select! {
    ///             message = next_message(partition) => handle(message).await,
    ///             () = lock.revoke_requested() => return,
    ///         }
    ///     }
    /// };
    /// client.share("/partitions", 32).run(work).await?;
    /// # Ok(()) }
    /// ```
    pub fn share(&self, path: impl AsRef<str>, count: u32) -> Share {
        Share { client: self.clone(), path: path.as_ref().into(), count, grace_period: DEFAULT_GRACE_PERIOD }
    }
}

impl Share {
    /// How long a body may go on after it has been asked to stop, before it is dropped. The default is 10 s.
    pub fn grace_period(mut self, grace_period: Duration) -> Self {
        self.grace_period = grace_period;
        self
    }

    /// Joins the group, and runs `body` in a task of its own for each shard that this worker owns.
    ///
    /// When a shard has to move, or the client shuts down, its body sees
    /// [`revoke_requested`](crate::HeldLock::revoke_requested). A body that then returns hands the shard over at once.
    /// One that has not returned after the [grace period](Self::grace_period) is dropped, and the lock delay applies.
    /// A body that returns or panics unasked is started again after a pause, which grows from 0.1 s to 10 s.
    ///
    /// The worker rides out outages, and joins again after it has lost its session. The future gives `Ok` once the
    /// client has been [shut down](Client::shutdown) and every body has ended. Dropping it drops the bodies, and leaves
    /// the group.
    ///
    /// A worker whose count differs from that of the running workers logs one warning, and waits until they have all
    /// gone. It is in nobody's way meanwhile. So a rolling deploy changes the count, and two counts are never at work at once.
    ///
    /// # Errors
    ///
    /// `Config` if the count is not from 1 to 16,384, if the group already has 1,024 workers, or
    /// outside a tokio runtime. `InvalidPath` or `Denied`, as for a lock.
    ///
    /// # Panics
    ///
    /// If the tokio runtime has no timers.
    pub fn run<B, F>(&self, body: B) -> impl Future<Output = Result<(), LockError>> + Send + use<B, F>
    where
        B: Fn(u32) -> F + Send + Sync + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        self.clone().run_until_shutdown(Arc::new(move |shard| Box::pin(body(shard))))
    }

    async fn run_until_shutdown(self, body: Body) -> Result<(), LockError> {
        self.validate()?;
        loop {
            match member::take_part(&self, &body).await {
                Ok(()) => {
                    tracing::warn!(path = &*self.path, "this worker lost its place in the group, and joins again")
                }
                Err(error) if error.kind() == ErrorKind::Shutdown => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    fn validate(&self) -> Result<(), LockError> {
        if self.path.is_empty() {
            Err(self.error(ErrorKind::InvalidPath, "the path is empty; give one such as `/partitions`"))
        } else if !(1..=MAX_SHARDS).contains(&self.count) {
            let problem = format!("the count of shards is {}, but it must be from 1 to {MAX_SHARDS}", self.count);
            Err(self.error(ErrorKind::Config, &problem))
        } else if tokio::runtime::Handle::try_current().is_err() {
            Err(self.error(ErrorKind::Config, "each shard's body is a tokio task; call `run` inside a tokio runtime"))
        } else {
            Ok(())
        }
    }

    fn error(&self, kind: ErrorKind, problem: &str) -> LockError {
        LockError::new(kind, problem).at(&self.path)
    }

    fn group_path(&self, name: &str) -> String {
        format!("{}/group/{name}", self.path)
    }

    fn group_lock(&self, name: &str) -> Lock {
        self.client.lock(self.group_path(name)).wait_forever().label("<share>/group")
    }
}

/// Repeats a request for as long as it fails for a passing reason, and logs the first such failure.
async fn retry<T, F: Future<Output = Result<T, LockError>>>(request: impl Fn() -> F) -> Result<T, LockError> {
    let mut has_warned = false;
    loop {
        match request().await {
            Err(error) if error.is_transient() => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%error, "a request for sharing out shards failed, and is repeated until it succeeds");
                }
            }
            outcome => return outcome,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// The output of whichever future ends first. `first` wins a tie, and both are dropped before this returns.
async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    select(pin!(first), pin!(second)).await.factor_first().0
}

/// The next state of a watch. A watch carries on by itself after an outage, and ends when its client shuts down.
async fn next_state<T>(share: &Share, watch: &mut crate::Watch<T>) -> Result<T, LockError> {
    loop {
        match watch.next().await {
            Some(Err(error)) if error.is_transient() => tracing::warn!(%error, "cannot follow the group for now"),
            Some(state) => return state,
            None => return Err(share.error(ErrorKind::Shutdown, "the client has shut down")),
        }
    }
}
