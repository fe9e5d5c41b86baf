//! What is known of a call's locks and of the chain around it: which paths are held, and whether a body may go on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Wake;
use std::time::Duration;

use super::call::Keeper;
use super::chain::{Entry, drop_without_recursion};
use super::held_path::HeldPath;
use super::summary::{self, Summary};
use super::{Lock, OnLost, PerPath, count_step};
use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};
use crate::signal::{Listener, Signal, lock};
use crate::time::Moment;

pub(super) struct View {
    pub(super) client: Arc<Handle>,
    pub(super) keeper: Keeper,
    /// The paths as written, duplicates included.
    pub(super) written: PerPath<Arc<str>>,
    /// The distinct paths, in byte order.
    pub(super) paths: PerPath<HeldPath>,
    pub(super) on_lost: OnLost,
    pub(super) hold_limit: Option<HoldLimit>,
    pub(super) entry: Weak<Entry>,
    /// Set just before the body of a call that runs once.
    run_number: OnceLock<i64>,

    pub(super) outer: Option<Arc<View>>,
    /// Set in the view of a stand-in, which has no paths of its own.
    stands_for: Option<Arc<View>>,
    /// How many paths the calls of this chain hold, re-entries included.
    chain_size: usize,
    /// Set if the chain is too long to be walked.
    pub(super) summary: Option<Box<Summary>>,

    /// Every claim of this chain is tainted.
    tainted: AtomicBool,
    overrun: AtomicBool,
    ended: AtomicBool,
    /// Raised when `overrun` or `ended` is set. Made for the first listener, which a short body never has.
    signal: Mutex<Option<Signal>>,
}

/// A call's `hold_at_most`.
#[derive(Clone, Copy)]
pub(super) struct HoldLimit {
    length: Duration,
    pub(super) ends: Moment,
}

impl View {
    pub(super) fn new(
        client: Arc<Handle>,
        lock: &mut Lock,
        keeper: Keeper,
        paths: PerPath<HeldPath>,
        outer: Option<Arc<Self>>,
        entry: Weak<Entry>,
    ) -> Self {
        let mut view = Self::link(client, paths.len(), outer);
        view.hold_limit = lock.hold_at_most.map(|length| HoldLimit { length, ends: view.now() + length });
        view.written = std::mem::take(&mut lock.paths);
        (view.keeper, view.paths, view.on_lost, view.entry) = (keeper, paths, lock.on_lost, entry);
        view
    }

    pub(super) fn stand_in(call: Arc<Self>, outer: Arc<Self>) -> Self {
        let mut view = Self::link(call.client.clone(), call.paths.len(), Some(outer));
        view.stands_for = Some(call);
        view
    }

    /// A view with no paths yet, inside `outer`.
    #[inline]
    fn link(client: Arc<Handle>, paths: usize, outer: Option<Arc<Self>>) -> Self {
        count_step();
        let chain_size = paths + outer.as_ref().map_or(0, |outer| outer.chain_size);
        Self {
            client,
            keeper: Keeper::Body,
            written: PerPath::new(),
            paths: PerPath::new(),
            on_lost: OnLost::Cancel,
            hold_limit: None,
            entry: Weak::new(),
            run_number: OnceLock::new(),
            summary: Summary::if_needed(chain_size, outer.as_deref()),
            outer,
            stands_for: None,
            chain_size,
            tainted: AtomicBool::new(false),
            overrun: AtomicBool::new(false),
            ended: AtomicBool::new(false),
            signal: Mutex::new(None),
        }
    }

    /// The view of the call that this link is, or stands in for.
    pub(super) fn call(self: &Arc<Self>) -> &Arc<Self> {
        self.stands_for.as_ref().unwrap_or(self)
    }

    /// This link and all around it, innermost first.
    pub(super) fn links(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(Some(self), |link| {
            count_step();
            link.outer.as_ref()
        })
    }

    /// The calls of this chain, innermost first.
    pub(super) fn calls(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        self.links().map(Self::call)
    }

    pub(super) fn first_path(&self) -> &str {
        self.written.first().map_or("", |path| path)
    }

    /// Where `path` is in `self.paths`.
    pub(super) fn position(&self, path: &str) -> Option<usize> {
        let compare = |held: &HeldPath| {
            count_step();
            (*held.path).cmp(path)
        };
        self.paths.binary_search_by(compare).ok()
    }

    /// The paths for which this call has a node of its own.
    pub(super) fn own_nodes(&self) -> impl Iterator<Item = &HeldPath> {
        self.paths.iter().filter(|held| !held.is_reentry)
    }

    /// This path, as the innermost call of the chain that holds it has it.
    pub(super) fn find(self: &Arc<Self>, client: &Handle, path: &Arc<str>) -> Option<&HeldPath> {
        for link in self.links() {
            let call = link.call();
            if call.client.is(client)
                && let Some(position) = call.position(path)
            {
                return Some(&call.paths[position]);
            } else if let Some(index) = link.outer.as_ref().and_then(summary::index) {
                return index.find(client, path);
            }
        }
        None
    }

    pub(super) fn set_run_number(&self, number: i64) {
        let _ = self.run_number.set(number);
    }

    /// The number for which this call, or one that it has re-entered, runs once on `path`.
    pub(super) fn run_number(self: &Arc<Self>, path: &str) -> Option<i64> {
        let mut calls = self.calls().filter(|call| call.client.is(&self.client) && call.position(path).is_some());
        calls.find_map(|call| call.run_number.get().copied())
    }

    /// Whether `call` is one of this chain's calls.
    pub(super) fn contains(self: &Arc<Self>, call: &Arc<Self>) -> bool {
        for link in self.links() {
            if Arc::ptr_eq(link.call(), call) {
                return true;
            } else if let Some(index) = link.outer.as_ref().and_then(summary::index) {
                return index.contains(call);
            }
        }
        false
    }

    /// Why a body in this chain must stop: a call has overrun, or has lost a lock and does not run on after a loss.
    pub(super) fn reason_to_stop(self: &Arc<Self>) -> Option<LockError> {
        match summary::verdict(self) {
            Some(verdict) => verdict.reason_to_stop,
            None => self.walk_for_reason_to_stop(self.now()),
        }
    }

    /// Why this call's locks cannot be relied on: any reason to stop, or a loss of its own, whatever its `on_lost`.
    pub(super) fn reason_not_held(self: &Arc<Self>) -> Option<LockError> {
        if let Some(verdict) = summary::verdict(self) {
            return verdict.innermost_loss.or(verdict.reason_to_stop);
        }
        let now = self.now();
        let excused_loss = if self.on_lost == OnLost::Finish { self.loss(now) } else { None };
        excused_loss.or_else(|| self.walk_for_reason_to_stop(now))
    }

    fn walk_for_reason_to_stop(self: &Arc<Self>, own_now: Moment) -> Option<LockError> {
        self.calls().find_map(|call| {
            let now = if call.client.is(&self.client) { own_now } else { call.now() };
            call.own_reason_to_stop(now)
        })
    }

    /// [`Self::reason_to_stop`] for this call alone.
    pub(super) fn own_reason_to_stop(&self, now: Moment) -> Option<LockError> {
        let loss = if self.on_lost == OnLost::Cancel { self.loss(now) } else { None };
        loss.or_else(|| self.overrun(now))
    }

    pub(super) fn loss(&self, now: Moment) -> Option<LockError> {
        self.paths.iter().find_map(|held| held.loss(now))
    }

    fn overrun(&self, now: Moment) -> Option<LockError> {
        let limit = self.hold_limit.filter(|limit| now >= limit.ends || self.overrun.load(Ordering::Acquire))?;
        let message = format!("held for longer than `hold_at_most` ({:?})", limit.length);
        Some(LockError::new(ErrorKind::Overrun, message).at(self.first_path()))
    }

    pub(super) fn now(&self) -> Moment {
        self.client.engine.clock.now()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Acquire)
    }

    /// Tells every handle that the call's locks are about to be released.
    pub(super) fn end(&self) {
        if let Some(summary) = &self.summary {
            summary.stop_listening();
        }
        self.ended.store(true, Ordering::Release);
        self.announce();
    }

    fn announce(&self) {
        let signal = lock(&self.signal).clone();
        if let Some(signal) = signal {
            signal.raise();
        }
    }

    /// Listens for this call's overrun, and for its end.
    pub(super) fn listener(&self) -> Listener {
        count_step();
        lock(&self.signal).get_or_insert_default().listener()
    }

    /// Listeners for every loss and overrun of this call, and for its end.
    pub(super) fn own_listeners(self: &Arc<Self>) -> Vec<Listener> {
        self.listeners_for(std::iter::once(self))
    }

    /// Listeners for every loss and overrun in this chain, and for this call's end.
    pub(super) fn chain_listeners(self: &Arc<Self>) -> Vec<Listener> {
        self.listeners_for(self.calls())
    }

    fn listeners_for<'a>(&self, calls: impl Iterator<Item = &'a Arc<Self>>) -> Vec<Listener> {
        // A summary learns of a change through its own listeners. A task that is woken before it has, and asks it,
        // would go back to sleep. So the task listens to the summary.
        if let Some(summary) = &self.summary {
            return vec![summary.listener(), self.listener()];
        }
        let mut listeners = Vec::new();
        for call in calls {
            listeners.extend(call.paths.iter().map(|held| held.claim.signal.listener()));
            listeners.push(call.listener());
        }
        listeners
    }

    /// Notes that work in this chain was cut short, so that no batch passes its tokens on.
    pub(super) fn taint(self: &Arc<Self>) {
        for link in self.links().take_while(|link| !link.tainted.load(Ordering::Acquire)) {
            for held in &link.call().paths {
                count_step();
                held.claim.taint();
            }
            link.tainted.store(true, Ordering::Release);
        }
    }
}

/// The alarm of `hold_at_most`.
impl Wake for View {
    fn wake(self: Arc<Self>) {
        self.overrun.store(true, Ordering::Release);
        self.announce();
    }
}

impl Drop for View {
    fn drop(&mut self) {
        drop_without_recursion(self, |view| [view.outer.take(), view.stands_for.take()]);
    }
}
