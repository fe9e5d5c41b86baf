//! The call chain, which owns locks: the entries whose bodies are being polled, outermost first.
//!
//! An [`Entry`] keeps locks, and the last reference to it releases them. Its [`View`] only describes them, so handles
//! to a view can go anywhere.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Wake;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::plan::{OnLost, PerPath, Plan};
use crate::client::Client;
use crate::clock::{Alarm, Moment};
use crate::error::{ErrorKind, LockError};
use crate::hub::Ticket;
use crate::queue::{Claim, Kind, Loss};
use crate::signal::{Listener, Signal, lock};

/// A reader takes one of a slot's turns, and any other re-entry takes them all.
pub(super) const ALL_TURNS: u32 = 1 << 28;

pub(super) type Chain = SmallVec<[Arc<Entry>; 2]>;

thread_local! {
    /// The entry whose body is being polled. A task that runs inside that poll, as in a `LocalSet`, inherits nothing.
    static CURRENT: RefCell<Option<(Arc<Entry>, Option<tokio::task::Id>)>> = const { RefCell::new(None) };
}

pub(super) fn current() -> Chain {
    let chain = CURRENT.try_with(|current| match &*current.borrow() {
        Some((entry, task)) if *task == tokio::task::try_id() => entry.chain(),
        _ => Chain::new(),
    });
    chain.unwrap_or_default()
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
    pub(super) turns: OnceLock<Arc<Semaphore>>,
}

impl Slot {
    pub(super) fn turns(&self) -> Arc<Semaphore> {
        self.turns.get_or_init(|| Arc::new(Semaphore::new(ALL_TURNS as usize))).clone()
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
    outer: SmallVec<[Arc<View>; 2]>,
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
    pub(super) fn slot(&self, path: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| &*slot.path == path)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Acquire)
    }

    /// Why this entry's own locks are no longer to be relied on; a loss counts only `if_lost`.
    fn own_trouble(&self, if_lost: bool, now: Moment) -> Option<LockError> {
        if let Some(loss) = self.slots.iter().filter(|_| if_lost).find_map(|slot| slot.loss(now)) {
            return Some(loss);
        }
        let (limit, _) = self.limit.filter(|(_, at)| now >= *at || self.overrun.load(Ordering::Acquire))?;
        let message = format!("held for longer than `hold_at_most` ({limit:?})");
        Some(LockError::new(ErrorKind::Overrun, message).at(self.written.first()?))
    }

    /// Why the body must not go on. With `strict`, its own `on_lost` does not excuse a loss.
    pub(super) fn trouble(&self, strict: bool) -> Option<LockError> {
        let now = self.now();
        let outer = self.outer.iter().find_map(|view| {
            view.own_trouble(
                view.on_lost == OnLost::Cancel,
                if view.client.is(&self.client) { now } else { view.now() },
            )
        });
        outer.or_else(|| self.own_trouble(strict || self.on_lost == OnLost::Cancel, now))
    }

    fn now(&self) -> Moment {
        self.client.0.hub.clock.now()
    }

    fn announce(&self) {
        let signal = lock(&self.signal).clone();
        signal.inspect(Signal::raise);
    }

    /// Listeners for all that can change [`Self::trouble`]: of this entry alone, or of its outer ones too.
    pub(super) fn listeners(&self, with_outer: bool) -> Vec<Listener> {
        let views = self.outer.iter().filter(|_| with_outer).map(|view| &**view).chain([self]);
        let listeners = views.flat_map(|view| {
            let own = lock(&view.signal).get_or_insert_default().listener();
            view.slots.iter().map(|slot| slot.claim.signal.listener()).chain([own])
        });
        listeners.collect()
    }

    pub(super) fn taint(&self) {
        let views = self.outer.iter().map(|view| &**view).chain([self]);
        views.flat_map(|view| &view.slots).for_each(|slot| slot.claim.taint());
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
    /// Dropped before `outer`: inner locks go first.
    pub(super) holds: PerPath<Hold>,
    outer: Chain,
}

impl Entry {
    pub(super) fn new(
        client: Client,
        plan: Plan,
        slots: PerPath<Slot>,
        holds: PerPath<Hold>,
        outer: Chain,
    ) -> Arc<Self> {
        Arc::new_cyclic(|entry| {
            let view = Arc::new(View {
                limit: plan.hold_at_most.map(|limit| (limit, client.0.hub.clock.now() + limit)),
                client,
                written: plan.paths,
                slots,
                outer: outer.iter().map(|entry| entry.view.clone()).collect(),
                on_lost: plan.on_lost,
                overrun: AtomicBool::new(false),
                ended: AtomicBool::new(false),
                signal: Mutex::new(None),
                entry: entry.clone(),
            });
            let alarm = view.limit.map(|(limit, _)| view.client.0.hub.clock.alarm(limit, &view.clone().into()));
            Self { view, _alarm: alarm, holds, outer }
        })
    }

    /// An entry for a scoped future. It joins the chain of the caller, and that of `self` where the two differ.
    pub(super) fn scope(self: &Arc<Self>) -> Arc<Self> {
        let mut chain = current();
        for entry in self.chain() {
            if !chain.iter().any(|known| Arc::ptr_eq(known, &entry)) {
                chain.push(entry);
            }
        }
        // A scope holds nothing, and a task that scopes its successor must not pile them up.
        chain.retain(|entry| !entry.view.slots.is_empty());
        Self::new(self.view.client.clone(), Plan::default(), PerPath::new(), PerPath::new(), chain)
    }

    fn chain(self: &Arc<Self>) -> Chain {
        let mut chain = self.outer.clone();
        chain.push(self.clone());
        chain
    }
}

impl Drop for Entry {
    /// Handles learn that the lock is over before the fields' destructors let anybody else have it.
    fn drop(&mut self) {
        self.view.ended.store(true, Ordering::Release);
        self.view.announce();
    }
}
