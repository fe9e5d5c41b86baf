//! Locks that last until the caller's transaction has committed.
//!
//! A call inside `keep_locks` first takes a guard on those of its paths that are not kept yet, and leaves that guard to
//! the [`Keeper`]. It then re-enters the kept locks like any nested call. So a second call on a path, sibling calls, the
//! lock delay and a loss all work as they do in an ordinary chain.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;

use crate::call::{
    Context, Frame, Frames, Guard, GuardOwner, Hold, OnLost, Options, Progress, Purpose, Reentry, acquire_directly,
    joined, reason_to_stop, timeout, until_reason_to_stop,
};
use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};
use crate::names::Kind;
use crate::signal::{Boxed, Flag, lock, race, until};
use crate::time::Wait;

/// Runs `future`, and keeps every lock that a call inside it takes until it has ended.
///
/// A locked fn releases its lock when it returns. If it has written through its caller's transaction, that is before the
/// commit, and the next holder reads the old data. Wrap the whole transaction in `keep_locks`, and the locks last as
/// PostgreSQL's transaction-level advisory locks do.
///
/// A second call on a kept path re-enters. The future may borrow. A `keep_locks` inside another leaves its locks to the
/// outer one. Locks are taken in the order of the calls, so two transactions can [deadlock](crate::Ring); one of them
/// then fails with `WouldDeadlock`. Where you know all the paths beforehand, a list is simpler and cannot deadlock.
///
/// Take the locks before the database connection, as below. A call that waits for a lock while it has a connection can
/// empty the pool, which the lock's holder then waits for. A call that runs [once](crate::Once) fails with `Config` here,
/// because it would be marked as done before the commit.
///
/// # Errors
///
/// `Lost`, if a kept lock is lost. The future is then dropped.
///
/// # Cancel safety
///
/// If this future is dropped, the kept locks stay for their [lock delay](crate::Lock::lock_delay). Inside a
/// [`shield`](crate::shield), it runs to its end once it has taken a lock.
///
/// # Examples
///
/// ```
/// use zklock_runtime::{LockError, distributed_lock, keep_locks};
/// # struct Pool;
/// # struct Transaction;
/// # impl Pool { async fn begin(&self) -> Transaction { Transaction } }
/// # impl Transaction { async fn commit(self) {} }
///
/// #[distributed_lock(path = "/accounts/<id>", timeout = "5s")]
/// async fn open_account(pool: &Pool, id: u64) -> Result<Transaction, LockError> {
///     let transaction = pool.begin().await;
///     // The account's rows are written here.
///     Ok(transaction)
/// }
///
/// async fn sign_up(pool: &Pool, id: u64) -> Result<(), LockError> {
///     keep_locks(async {
///         let transaction = open_account(pool, id).await?;
///         transaction.commit().await; // The account is still locked.
///         Ok(())
///     })
///     .await?
/// }
/// ```
pub fn keep_locks<F: Future>(future: F) -> impl Future<Output = Result<F::Output, LockError>> {
    let future = Box::pin(future);
    async {
        let context = Context::current();
        Keeping::inside(&context)
            .unwrap_or_else(|| Keeping::new(Keeper::new(context.frames.clone()), &context))
            .run(future)
            .await
    }
}

/// One running `keep_locks`. One inside another shares that one's keeper.
pub(super) struct Keeping {
    keeper: Arc<Keeper>,
    progress: Progress,
    /// The chain in which the future began. It stays in that chain on any task.
    frames: Frames,
    _holds: Vec<Arc<Hold>>,
}

impl Keeping {
    fn new(keeper: Arc<Keeper>, context: &Context) -> Self {
        let frames = keeper.with_outer_chain(&context.frames);
        Self { keeper, progress: Progress::NotStarted, _holds: Hold::of(&frames), frames }
    }

    /// Joins the `keep_locks` of `context`, if there is one that has not ended.
    pub(super) fn inside(context: &Context) -> Option<Self> {
        let keeper = Arc::downcast::<Keeper>(context.owner.clone()?).ok()?;
        keeper.add_user().then(|| Self::new(keeper, context))
    }

    /// Polls `future` for as long as the locks are held. As the later parameter, it is dropped before them.
    pub(super) async fn run<F: Future + Unpin>(mut self, mut future: F) -> Result<F::Output, LockError> {
        let keeper = self.keeper.clone();
        let kept_lock_is_lost = pin!(until(&keeper.loss_flag.raised, || keeper.loss()));
        let chain_has_to_stop = pin!(until_reason_to_stop(&self.frames));
        let mut stopped = pin!(race(kept_lock_is_lost, chain_has_to_stop));
        poll_fn(|cx| {
            self.check()?;
            self.progress = Progress::Polling;
            let context = Context { frames: self.frames.clone(), owner: Some(keeper.clone()), ..Context::current() };
            let polled = context.enter(|| future.poll_unpin(cx));
            self.progress = if polled.is_ready() { Progress::Returned } else { Progress::Suspended };
            self.check()?;
            match polled {
                Poll::Ready(value) => Poll::Ready(Ok(value)),
                Poll::Pending => stopped.poll_unpin(cx).map(|error| Err(error.with_body_started(true))),
            }
        })
        .await
    }

    fn check(&self) -> Result<(), LockError> {
        let reason = self.keeper.loss().or_else(|| reason_to_stop(self.frames.iter()));
        reason.map_or(Ok(()), |error| Err(error.with_body_started(self.progress != Progress::NotStarted)))
    }
}

impl Drop for Keeping {
    fn drop(&mut self) {
        let mut table = lock(&self.keeper.table);
        if self.progress == Progress::Suspended {
            let writers = table.guards.iter().map(Guard::frame).filter(|frame| frame.options.kind != Kind::Read);
            writers.flat_map(Frame::chain).for_each(|frame| frame.note_unfinished(table.lock_delay));
        }
        table.users -= 1;
        if table.users == 0 {
            let mut released = std::mem::take(&mut *table);
            drop(table);
            // The delay has been noted above, for the writers alone.
            for guard in &mut released.guards {
                (guard.progress, guard.lock_delay) = (self.progress, Duration::ZERO);
            }
        }
    }
}

/// Owns the guards of the calls inside a `keep_locks`.
struct Keeper {
    table: Mutex<Table>,
    /// Tells that a call has stopped taking its reserved paths, whether it has got them or not.
    reservation_ended: Notify,
    /// All the kept claims share this flag.
    loss_flag: Arc<Flag>,
    /// The chain around the `keep_locks`.
    outer: Frames,
}

/// A client, by its address, and a path.
type Key = (usize, Arc<str>);

fn key(client: &Arc<Handle>, path: &Arc<str>) -> Key {
    (Arc::as_ptr(client).addr(), path.clone())
}

#[derive(Default)]
struct Table {
    /// The hold of each kept path, or `None` while a call is taking it.
    paths: HashMap<Key, Option<Arc<Hold>>>,
    guards: Vec<Guard>,
    /// A few of the kept calls, such that every kept claim shares its fate with one of theirs.
    samples: Vec<Arc<Frame>>,
    /// The longest lock delay among the calls that have used a kept lock.
    lock_delay: Duration,
    /// How many `keep_locks` are running: the first one, and those inside it. The last one releases the locks.
    users: usize,
}

impl GuardOwner for Keeper {
    fn acquire(
        self: Arc<Self>,
        mut options: Options,
        mut context: Context,
    ) -> Boxed<'static, Result<Guard, LockError>> {
        Box::pin(async move {
            let client = options.client()?;
            options.validate()?;
            options.began = Some(client.engine.clock.now());
            context.frames = self.with_outer_chain(&context.frames);
            let _chain = Hold::of(&context.frames);

            // A path that is held further in than the `keep_locks` is simply re-entered.
            let inside = &context.frames[..context.frames.len() - self.outer.len()];
            let mut paths = options.sorted_paths();
            let path_count = paths.len();
            paths.retain(|path| !inside.iter().any(|frame| frame.holds(&client, path)));

            // First the keeper takes the paths that it lacks.
            let mut lent = Vec::new();
            let reservation = self.reserve(&client, &paths, &options).await?;
            if !reservation.paths.is_empty() {
                let guard =
                    acquire_directly(self.options_to_keep(&options, &reservation), context.clone(), Vec::new()).await?;
                lent.extend((0..reservation.paths.len()).map(|position| (guard.hold().clone(), position)));
                reservation.keep(guard);
                if reservation.paths.len() == path_count {
                    options.reentry = Reentry::OwnLocks;
                }
            }
            drop(reservation);
            lent.extend(self.lend(&client, &paths, options.lock_delay(&client)));

            // Then the call re-enters them. The kept locks are in no chain, so they are lent to it.
            acquire_directly(options, context, lent).await.map_err(|error| match error.kind() {
                ErrorKind::WouldDeadlock if paths.iter().any(|path| **path == *error.path()) => {
                    error.adding("`keep_locks` keeps the lock of an earlier call until its own end")
                }
                _ => error,
            })
        })
    }

    fn is_open(&self) -> bool {
        lock(&self.table).users > 0
    }

    fn holds_a_lock(&self) -> bool {
        !lock(&self.table).guards.is_empty()
    }

    fn frames(&self) -> Vec<Arc<Frame>> {
        lock(&self.table).guards.iter().map(|guard| guard.frame().clone()).collect()
    }
}

impl Keeper {
    fn new(outer: Frames) -> Arc<Self> {
        let table = Mutex::new(Table { users: 1, ..Table::default() });
        Arc::new(Self { table, reservation_ended: Notify::new(), loss_flag: Arc::default(), outer })
    }

    /// `frames`, joined with the chain around the `keep_locks`. As a rule they end with that chain already.
    fn with_outer_chain(&self, frames: &Frames) -> Frames {
        let mut outermost_first = frames.iter().rev();
        let is_inside =
            self.outer.iter().rev().all(|outer| outermost_first.next().is_some_and(|own| Arc::ptr_eq(own, outer)));
        if is_inside { frames.clone() } else { joined(frames.iter(), &self.outer) }
    }

    /// Counts a `keep_locks` inside the first one. Gives false if the locks have been released already.
    fn add_user(&self) -> bool {
        let mut table = lock(&self.table);
        table.users += usize::from(table.users > 0);
        table.users > 0
    }

    /// Reserves those of `paths` that are not kept yet, once no other call is taking one of them. A second node would
    /// wait for the first, which is never released.
    async fn reserve<'a>(
        &'a self,
        client: &'a Arc<Handle>,
        paths: &[Arc<str>],
        options: &Options,
    ) -> Result<Reservation<'a>, LockError> {
        let try_reserve = || {
            let mut table = lock(&self.table);
            if let Some(reserved) = paths.iter().find(|path| matches!(table.paths.get(&key(client, path)), Some(None)))
            {
                return Err(reserved);
            }
            let paths: Vec<_> =
                paths.iter().filter(|path| !table.paths.contains_key(&key(client, path))).cloned().collect();
            table.paths.extend(paths.iter().map(|path| (key(client, path), None)));
            Ok(Reservation { keeper: self, client, paths })
        };
        let path = match try_reserve() {
            Ok(reservation) => return Ok(reservation),
            Err(path) => path,
        };
        let (wait, reserved) = (options.wait(client), until(&self.reservation_ended, || try_reserve().ok()));
        let reservation = match wait {
            Wait::TRY => None,
            Wait::AtMost(limit) => client.engine.clock.within(limit, reserved).await,
            Wait::Forever => Some(reserved.await),
        };
        reservation.ok_or_else(|| timeout("another call in this `keep_locks` is still waiting for it", wait).at(path))
    }

    /// The options with which a call takes its reserved paths. The limits on its body do not apply to those.
    fn options_to_keep(&self, call: &Options, reservation: &Reservation<'_>) -> Options {
        let mut options = call.clone();
        options.paths.clone_from(&reservation.paths);
        (options.on_lost, options.hold_at_most) = (OnLost::Cancel, None);
        options.purpose = Purpose::Owner { outer: self.outer.clone(), loss_flag: self.loss_flag.clone() };
        options
    }

    /// Those of `paths` that are kept, for a call with this lock delay.
    fn lend(&self, client: &Arc<Handle>, paths: &[Arc<str>], lock_delay: Duration) -> Vec<(Arc<Hold>, usize)> {
        let mut table = lock(&self.table);
        table.lock_delay = table.lock_delay.max(lock_delay);
        let kept = |path| {
            let hold = table.paths.get(&key(client, path))?.as_ref()?;
            Some((hold.clone(), hold.frame.position(path)?))
        };
        paths.iter().filter_map(kept).collect()
    }

    /// While nothing is lost, this takes the same time however many locks are kept.
    fn loss(&self) -> Option<LockError> {
        let may_have_lost = |frame: &Arc<Frame>| frame.samples.iter().any(|claim| claim.may_share_a_loss(frame.now()));
        let may_have_lost = lock(&self.table).samples.iter().any(may_have_lost);
        if may_have_lost { self.frames().iter().find_map(|frame| frame.loss()) } else { None }
    }
}

/// The paths that one call is about to take for a `keep_locks`. Other calls wait for it, in place of queueing too.
struct Reservation<'a> {
    keeper: &'a Keeper,
    client: &'a Arc<Handle>,
    paths: Vec<Arc<str>>,
}

impl Reservation<'_> {
    /// Keeps the guard of the reserved paths, unless the `keep_locks` has ended meanwhile.
    fn keep(&self, guard: Guard) {
        let mut table = lock(&self.keeper.table);
        if table.users == 0 {
            return;
        }
        table.paths.extend(self.paths.iter().map(|path| (key(self.client, path), Some(guard.hold().clone()))));
        let is_sampled = |claim: &Arc<_>| {
            table.samples.iter().flat_map(|frame| &frame.samples).any(|sample| sample.shares_fate_with(claim))
        };
        if !guard.frame().samples.iter().all(is_sampled) {
            table.samples.push(guard.frame().clone());
        }
        table.guards.push(guard);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut table = lock(&self.keeper.table);
        for key in self.paths.iter().map(|path| key(self.client, path)) {
            if matches!(table.paths.get(&key), Some(None)) {
                table.paths.remove(&key);
            }
        }
        drop(table);
        self.keeper.reservation_ended.notify_waiters();
    }
}
