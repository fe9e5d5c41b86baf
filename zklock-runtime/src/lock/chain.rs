//! The call chain, which owns locks: the entries whose bodies are being polled.
//!
//! An [`Entry`] keeps locks, and the last reference to it releases them. Its [`View`] only describes them, so handles
//! to a view can go anywhere.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Wake;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::plan::{OnLost, PerPath, Plan};
use crate::client::Client;
use crate::clock::{Alarm, Moment};
use crate::error::{ErrorKind, LockError};
use crate::hub::Ticket;
use crate::queue::{Claim, Kind, Loss};
use crate::signal::{Listener, Signal, lock};

const ALL_TURNS: u32 = 1 << 28;

/// A chain's innermost entry, which leads to the others.
pub(super) type Chain = Option<Arc<Entry>>;

thread_local! {
    /// The entry whose body is being polled. A task that runs inside that poll, as in a `LocalSet`, inherits nothing.
    static CURRENT: RefCell<Option<(Arc<Entry>, Option<tokio::task::Id>)>> = const { RefCell::new(None) };
}

pub(super) fn current() -> Chain {
    let chain = CURRENT.try_with(|current| match &*current.borrow() {
        Some((entry, task)) if *task == tokio::task::try_id() => Some(entry.clone()),
        _ => None,
    });
    chain.ok().flatten()
}

/// The innermost slot for this path.
pub(super) fn find<'a>(chain: &'a Chain, client: &Client, path: &str) -> Option<&'a Slot> {
    let views = chain.as_ref()?.view.chain().filter(|view| view.client.is(client));
    views.flat_map(|view| &view.slots[..]).find(|slot| &*slot.path == path)
}

/// Runs `poll` as the body of `entry`.
pub(super) fn inside<T>(entry: &Arc<Entry>, poll: impl FnOnce() -> T) -> T {
    struct Restore(Option<(Arc<Entry>, Option<tokio::task::Id>)>);

    impl Drop for Restore {
        fn drop(&mut self) {
            let _ = CURRENT.try_with(|current| current.replace(self.0.take()));
        }
    }

    let outer = CURRENT.try_with(|current| current.replace(Some((entry.clone(), tokio::task::try_id()))));
    let _restore = Restore(outer.ok().flatten());
    poll()
}

/// One path of an entry.
pub(super) struct Slot {
    pub(super) path: Arc<str>,
    pub(super) kind: Kind,
    pub(super) token: i64,
    /// Shared by all re-entries.
    pub(super) claim: Arc<Claim>,
    /// Makes the re-entries directly below this one exclude each other.
    turns: OnceLock<Arc<Semaphore>>,
}

impl Slot {
    /// The turns of this slot's re-entries, and how many one of this kind needs: a reader one, any other all.
    pub(super) fn turns(&self, kind: Kind) -> (Arc<Semaphore>, u32) {
        let turns = self.turns.get_or_init(|| Arc::new(Semaphore::new(ALL_TURNS as usize)));
        (turns.clone(), if kind == Kind::Read { 1 } else { ALL_TURNS })
    }

    pub(super) fn try_turn(&self, kind: Kind) -> Option<OwnedSemaphorePermit> {
        let (turns, count) = self.turns(kind);
        turns.try_acquire_many_owned(count).ok()
    }

    pub(super) fn new(path: Arc<str>, kind: Kind, token: i64, claim: Arc<Claim>) -> Self {
        Self { path, kind, token, claim, turns: OnceLock::new() }
    }

    pub(super) fn loss(&self, now: Moment) -> Option<LockError> {
        let cause = match self.claim.loss(now)? {
            Loss::LeaseLapsed => "ZooKeeper's quorum was out of reach for longer than the lease",
            Loss::SessionEnded => "its session ended",
            Loss::NodeDeleted => "somebody deleted its node",
            Loss::Unwatchable => "an ACL no longer lets this client read its node",
        };
        Some(LockError::new(ErrorKind::Lost, format!("lost, because {cause}")).at(&self.path))
    }
}

/// What keeps one slot for an entry.
#[expect(dead_code, reason = "kept for its destructor")]
pub(super) enum Hold {
    Node(Ticket),
    Turn(OwnedSemaphorePermit),
}

pub(super) struct View {
    pub(super) client: Client,
    /// The paths as written. Empty for a scope, which only passes its chain on.
    pub(super) written: PerPath<Arc<str>>,
    pub(super) slots: PerPath<Slot>,
    outer: Option<Arc<View>>,
    /// For a scope, in place of `outer`: all the views of the chains that it has joined, innermost first.
    joined: Vec<Arc<View>>,
    pub(super) on_lost: OnLost,
    /// `hold_at_most`, and when it is reached.
    limit: Option<(Duration, Moment)>,
    overrun: AtomicBool,
    ended: AtomicBool,
    /// Raised when one of those two is set. Made for the first listener, which a short body never has.
    signal: Mutex<Option<Signal>>,
    pub(super) entry: Weak<Entry>,
}

impl View {
    /// This view and all around it, innermost first.
    pub(super) fn chain(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        let (mut next, mut joined) = (Some(self), [].iter());
        std::iter::from_fn(move || {
            let Some(view) = next else { return joined.next() };
            (next, joined) = (view.outer.as_ref(), view.joined.iter());
            Some(view)
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Acquire)
    }

    /// Why the body must not go on. With `strict`, its own `on_lost` does not excuse a loss.
    pub(super) fn trouble(self: &Arc<Self>, strict: bool) -> Option<LockError> {
        let own_now = self.now();
        for view in self.chain() {
            let now = if view.client.is(&self.client) { own_now } else { view.now() };
            if (view.on_lost == OnLost::Cancel || (strict && Arc::ptr_eq(view, self)))
                && let Some(lost) = view.slots.iter().find(|slot| slot.claim.loss(now).is_some())
            {
                return lost.loss(now);
            } else if let Some((limit, at)) = view.limit
                && (now >= at || view.overrun.load(Ordering::Acquire))
            {
                let message = format!("held for longer than `hold_at_most` ({limit:?})");
                return Some(LockError::new(ErrorKind::Overrun, message).at(view.written.first()?));
            }
        }
        None
    }

    fn now(&self) -> Moment {
        self.client.0.hub.clock.now()
    }

    fn announce(&self) {
        let signal = lock(&self.signal).clone();
        signal.inspect(Signal::raise);
    }

    /// Listeners for all that can change [`Self::trouble`]: of this entry alone, or of its outer ones too.
    pub(super) fn listeners(self: &Arc<Self>, with_outer: bool) -> Vec<Listener> {
        let views = self.chain().take(if with_outer { usize::MAX } else { 1 });
        let listeners = views.flat_map(|view| {
            let own = lock(&view.signal).get_or_insert_default().listener();
            view.slots.iter().map(|slot| slot.claim.signal.listener()).chain([own])
        });
        listeners.collect()
    }

    pub(super) fn taint(self: &Arc<Self>) {
        self.chain().flat_map(|view| &view.slots).for_each(|slot| slot.claim.taint());
    }
}

/// The alarm of `hold_at_most`.
impl Wake for View {
    fn wake(self: Arc<Self>) {
        self.overrun.store(true, Ordering::Release);
        self.announce();
    }
}

pub(super) struct Entry {
    pub(super) view: Arc<View>,
    _alarm: Option<Alarm>,
    /// Dropped before the entries around it: inner locks go first.
    pub(super) holds: PerPath<Hold>,
    _outer: Chain,
    _joined: Vec<Arc<Entry>>,
}

impl Entry {
    pub(super) fn new(
        client: Client,
        plan: Plan,
        slots: PerPath<Slot>,
        holds: PerPath<Hold>,
        outer: Chain,
    ) -> Arc<Self> {
        Self::build(client, plan, slots, holds, outer, Vec::new())
    }

    #[inline]
    fn build(
        client: Client,
        plan: Plan,
        slots: PerPath<Slot>,
        holds: PerPath<Hold>,
        outer: Chain,
        joined: Vec<Arc<Self>>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|entry| {
            let view = Arc::new(View {
                limit: plan.hold_at_most.map(|limit| (limit, client.0.hub.clock.now() + limit)),
                client,
                written: plan.paths,
                slots,
                outer: outer.as_ref().map(|entry| entry.view.clone()),
                joined: joined.iter().map(|entry| entry.view.clone()).collect(),
                on_lost: plan.on_lost,
                overrun: AtomicBool::new(false),
                ended: AtomicBool::new(false),
                signal: Mutex::new(None),
                entry: entry.clone(),
            });
            let alarm = view.limit.map(|(limit, _)| view.client.0.hub.clock.alarm(limit, &view.clone().into()));
            Self { view, _alarm: alarm, holds, _outer: outer, _joined: joined }
        })
    }

    /// An entry for a scoped future. It joins the chain of the caller, and that of `self` where the two differ.
    pub(super) fn scope(self: &Arc<Self>) -> Arc<Self> {
        let caller = current();
        let callers: Vec<_> = caller.iter().flat_map(|entry| entry.view.chain()).collect();
        let own = self.view.chain().filter(|view| !callers.iter().any(|known| Arc::ptr_eq(known, view)));
        // A scope holds nothing, and a task that scopes its successor must not pile them up.
        let holding = own.chain(callers.iter().copied()).filter(|view| !view.slots.is_empty());
        let joined = holding.filter_map(|view| view.entry.upgrade()).collect();
        Self::build(self.view.client.clone(), Plan::default(), PerPath::new(), PerPath::new(), None, joined)
    }
}

impl Drop for Entry {
    /// Handles learn that the lock is over before the fields' destructors let anybody else have it.
    fn drop(&mut self) {
        self.view.ended.store(true, Ordering::Release);
        self.view.announce();
    }
}
