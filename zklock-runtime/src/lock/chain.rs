//! The call chain, which owns locks: a list of entries from the innermost call outwards.
//!
//! An [`Entry`] keeps locks, and the last reference to it releases them. Its [`View`] only describes them, so handles
//! to a view can go anywhere.

use std::cell::RefCell;
use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::OwnedSemaphorePermit;

use super::call::Keeper;
use super::held_path::HeldPath;
use super::view::View;
use super::{Lock, PerPath};
use crate::engine::clock::Alarm;
use crate::engine::{Handle, Ticket};
use crate::error::LockError;

/// A chain's innermost entry, which leads to the others.
pub(super) type Chain = Option<Arc<Entry>>;

/// The entry whose body is being polled, and the task that polls it.
struct Running {
    entry: Arc<Entry>,
    task: Option<tokio::task::Id>,
}

thread_local! {
    static RUNNING: RefCell<Option<Running>> = const { RefCell::new(None) };
}

/// The chain of the body that is being polled. Another task that runs inside that poll, as in a `LocalSet`, has none.
pub(super) fn current() -> Chain {
    let chain = RUNNING.try_with(|running| match &*running.borrow() {
        Some(running) if running.task == tokio::task::try_id() => Some(running.entry.clone()),
        _ => None,
    });
    chain.ok().flatten()
}

/// The client of the outermost call in the running chain that is on a test's store.
#[cfg(feature = "testing")]
pub(crate) fn test_client_of_chain() -> Option<Arc<Handle>> {
    let chain = current()?;
    chain.view.calls().filter(|call| call.client.grant_log().is_some()).last().map(|call| call.client.clone())
}

/// Runs `poll` as the body of `entry`.
pub(super) fn inside<T>(entry: &Arc<Entry>, poll: impl FnOnce() -> T) -> T {
    struct Restore(Option<Running>);

    impl Drop for Restore {
        fn drop(&mut self) {
            let _ = RUNNING.try_with(|running| running.replace(self.0.take()));
        }
    }

    let inner = Running { entry: entry.clone(), task: tokio::task::try_id() };
    let _restore = Restore(RUNNING.try_with(|running| running.replace(Some(inner))).ok().flatten());
    poll()
}

/// This path, as the innermost call that holds it has it.
pub(super) fn find<'a>(chain: &'a Chain, client: &Handle, path: &Arc<str>) -> Option<&'a HeldPath> {
    chain.as_ref()?.view.find(client, path)
}

/// Records in `error` that it arose inside the innermost body of `chain`, if there is one.
pub(super) fn note_enclosing(error: LockError, chain: &Chain) -> LockError {
    match chain {
        Some(entry) => error.inside(entry.view.call().first_path()),
        None => error,
    }
}

/// Records in `error` that it arose inside the locked body that is running, if there is one.
pub(crate) fn note_enclosing_body(error: LockError) -> LockError {
    note_enclosing(error, &current())
}

/// What keeps one path for an entry.
#[expect(dead_code, reason = "kept for its destructor")]
pub(super) enum Hold {
    Node(Ticket),
    /// Keeps the call's siblings out.
    Reentry(OwnedSemaphorePermit),
}

/// One link of a chain: a granted call, or a stand-in for a call of another chain that a scope has joined to this one.
pub(super) struct Entry {
    pub(super) view: Arc<View>,
    overrun_alarm: Option<Alarm>,
    holds: PerPath<Hold>,
    stands_for: Option<Arc<Entry>>,
    outer: Chain,
}

impl Entry {
    /// The entry of a granted call. It takes the written paths out of `lock`.
    pub(super) fn new(
        client: Arc<Handle>,
        lock: &mut Lock,
        keeper: Keeper,
        paths: PerPath<HeldPath>,
        holds: PerPath<Hold>,
        outer: Chain,
    ) -> Arc<Self> {
        let entry = Arc::new_cyclic(|entry| {
            let outer_view = outer.as_ref().map(|outer| outer.view.clone());
            let view = Arc::new(View::new(client, lock, keeper, paths, outer_view, entry.clone()));
            let overrun_alarm =
                lock.hold_at_most.map(|limit| view.client.engine.clock.alarm(limit, &view.clone().into()));
            Self { view, overrun_alarm, holds, stands_for: None, outer }
        });
        #[cfg(feature = "testing")]
        if let Some(log) = entry.view.client.grant_log() {
            for node in entry.view.own_nodes() {
                log.granted(&node.path, node.token);
            }
        }
        entry
    }

    /// The chain for a scoped future: the caller's chain, and inside it those calls of this chain that it lacks.
    pub(super) fn joined_to(self: Arc<Self>, caller: Chain) -> Arc<Self> {
        let Some(caller) = caller else { return self };
        let mut missing = Vec::new();
        let mut next = Some(&self);
        while let Some(link) = next {
            let call = link.stands_for.as_ref().unwrap_or(link);
            if !caller.view.contains(&call.view) {
                missing.push(call.clone());
            } else if link.stands_for.is_none() {
                // A chain that has a call also has all the calls around that one.
                break;
            }
            next = link.outer.as_ref();
        }
        missing.into_iter().rev().fold(caller, Self::stand_in)
    }

    fn stand_in(outer: Arc<Self>, call: Arc<Self>) -> Arc<Self> {
        let view = Arc::new(View::stand_in(call.view.clone(), outer.view.clone()));
        Arc::new(Self { view, overrun_alarm: None, holds: PerPath::new(), stands_for: Some(call), outer: Some(outer) })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // Handles learn that the lock is over before anybody else can have it, and inner locks go before outer ones.
        self.view.end();
        #[cfg(feature = "testing")]
        if let Some(log) = self.view.client.grant_log() {
            for node in self.view.own_nodes() {
                log.released(&node.path, node.token);
            }
        }
        self.overrun_alarm = None;
        self.holds.clear();
        drop_without_recursion(self, |entry| [entry.outer.take(), entry.stands_for.take()]);
    }
}

/// Drops the links that only `first` keeps alive in a loop, since a long chain would overflow the stack otherwise.
///
/// `detach` takes a link's references to other links. They are dropped last to first.
pub(super) fn drop_without_recursion<T>(first: &mut T, detach: impl Fn(&mut T) -> [Option<Arc<T>>; 2]) {
    let mut pending: SmallVec<[Arc<T>; 2]> = detach(first).into_iter().flatten().collect();
    while let Some(link) = pending.pop() {
        if let Some(mut link) = Arc::into_inner(link) {
            pending.extend(detach(&mut link).into_iter().flatten());
        }
    }
}
