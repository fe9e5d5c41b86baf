//! What a long call chain keeps so that it need not be walked.
//!
//! Every call asks two things of its chain: whether it holds a path, and whether a body may go on. Walking the chain for
//! each answer would make a deep recursion, or re-entering each path of a long list, quadratic. So each link of a long
//! chain has a summary, which is made on first use from that of the link around it:
//!
//! - The [`Index`] finds a path or a call. It shares most of its memory with the outer link's index.
//! - The [`Verdict`] is the result of the last check for losses and overruns. It stands until a lease or a
//!   `hold_at_most` that it relied on runs out, or until a claim or an alarm anywhere in the chain signals a change.

use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Waker};

use smallvec::SmallVec;

use super::held_path::HeldPath;
use super::persistent_map::PersistentMap;
use super::relay::Relay;
use super::view::View;
use crate::engine::{Engine, Handle};
use crate::error::LockError;
use crate::signal::{Listener, lock};
use crate::time::Moment;

/// A chain of up to this many paths is walked, which costs less than making its summary. In this crate's own
/// tests it is short, so that the simulation meets summaries all the time.
const LONGEST_WALK: usize = if cfg!(test) { 2 } else { 32 };

pub(super) struct Summary {
    index: OnceLock<Index>,
    /// Woken by each change that could overturn a verdict. All the summaries of a chain share it.
    changes: Arc<Relay>,
    verdict: Mutex<Option<Verdict>>,
    /// They wake `changes`, on behalf of the calls that this link [covers](covered_calls).
    listeners: Mutex<Option<Vec<Listener>>>,
}

impl Summary {
    pub(super) fn if_needed(chain_size: usize, outer: Option<&View>) -> Option<Box<Self>> {
        (chain_size > LONGEST_WALK).then(|| {
            let outer = outer.and_then(|outer| outer.summary.as_ref());
            let changes = outer.map_or_else(Arc::default, |outer| outer.changes.clone());
            Box::new(Self { index: OnceLock::new(), changes, verdict: Mutex::new(None), listeners: Mutex::new(None) })
        })
    }

    /// Listens for every change that could overturn a verdict which was given after the listener was armed.
    pub(super) fn listener(&self) -> Listener {
        self.changes.listener()
    }

    /// The release of this link's own locks must not void the verdicts of the links around it.
    pub(super) fn stop_listening(&self) {
        *lock(&self.listeners) = Some(Vec::new());
    }

    fn listen(&self, link: &Arc<View>) {
        let relay = Waker::from(self.changes.clone());
        let mut listeners = lock(&self.listeners);
        let listeners = listeners.get_or_insert_with(|| {
            let mut listeners = Vec::new();
            for call in covered_calls(link) {
                listeners.extend(call.own_nodes().map(|node| node.claim.signal.listener()));
                listeners.extend(call.hold_limit.map(|_| call.listener()));
            }
            listeners
        });
        for listener in listeners {
            listener.arm(&mut Context::from_waker(&relay));
        }
    }
}

/// The links from this one outwards that have a summary.
fn summarised(link: &Arc<View>) -> impl Iterator<Item = (&Arc<View>, &Summary)> {
    link.links().map_while(|link| Some((link, link.summary.as_deref()?)))
}

/// The calls that a link's summary adds to the outer link's, outermost first: its own, or all if it is the first.
fn covered_calls(link: &Arc<View>) -> impl Iterator<Item = &Arc<View>> {
    let follows_summary = link.outer.as_ref().is_some_and(|outer| outer.summary.is_some());
    let calls: SmallVec<[_; 1]> = link.calls().take(if follows_summary { 1 } else { usize::MAX }).collect();
    calls.into_iter().rev()
}

/// The paths and calls of a chain. Clients and calls are known by their addresses, which the chain keeps in use.
#[derive(Clone, Default)]
pub(super) struct Index {
    paths: PersistentMap<(usize, Arc<str>), HeldPath>,
    calls: PersistentMap<usize, ()>,
}

impl Index {
    pub(super) fn find(&self, client: &Handle, path: &Arc<str>) -> Option<&HeldPath> {
        self.paths.get(&(std::ptr::from_ref(client).addr(), path.clone()))
    }

    pub(super) fn contains(&self, call: &Arc<View>) -> bool {
        self.calls.get(&Arc::as_ptr(call).addr()).is_some()
    }

    fn add(&mut self, call: &Arc<View>) {
        self.calls.insert(Arc::as_ptr(call).addr(), ());
        for held in &call.paths {
            self.paths.insert((Arc::as_ptr(&call.client).addr(), held.path.clone()), held.alias());
        }
    }
}

/// The index of the chain that ends in `link`, if that chain is long.
pub(super) fn index(link: &Arc<View>) -> Option<&Index> {
    let mut unindexed = Vec::new();
    let mut index = None;
    for (link, summary) in summarised(link) {
        index = summary.index.get();
        if index.is_some() {
            break;
        }
        unindexed.push((link, summary));
    }
    for (link, summary) in unindexed.into_iter().rev() {
        let mut extended = index.cloned().unwrap_or_default();
        for call in covered_calls(link) {
            extended.add(call);
        }
        index = Some(summary.index.get_or_init(|| extended));
    }
    index
}

#[derive(Clone, Default)]
pub(super) struct Verdict {
    pub(super) reason_to_stop: Option<LockError>,
    /// The innermost call's loss, even if its `on_lost` lets it run on.
    pub(super) innermost_loss: Option<LockError>,
    /// How many changes had been signalled before the check.
    changes: u64,
    /// When the verdict runs out, on the clock of each client in the chain.
    expiries: SmallVec<[(Arc<Engine>, Moment); 1]>,
}

impl Verdict {
    fn stands(&self, changes: u64) -> bool {
        // A fork is the one loss that neither a clock nor a signal tells of.
        let is_in_force =
            |(engine, expiry): &(Arc<Engine>, Moment)| engine.clock.now() < *expiry && !engine.is_forked();
        self.changes >= changes && self.expiries.iter().all(is_in_force)
    }

    fn add(&mut self, call: &View) {
        let now = call.now();
        // These come first. They record a lease that has run out, so that a renewal cannot bring it back below.
        self.innermost_loss = call.loss(now);
        self.reason_to_stop = call.own_reason_to_stop(now).or(self.reason_to_stop.take());

        // A lease or limit that has run out is part of the verdict for good, and does not make it expire.
        let leases = call.paths.iter().map(|held| held.claim.lease_end());
        let expiry = leases.chain(call.hold_limit.map(|limit| limit.ends)).filter(|end| now < *end).min();
        let Some(expiry) = expiry else { return };
        match self.expiries.iter_mut().find(|(engine, _)| Arc::ptr_eq(engine, &call.client.engine)) {
            Some((_, earliest)) => *earliest = expiry.min(*earliest),
            None => self.expiries.push((call.client.engine.clone(), expiry)),
        }
    }
}

/// The present verdict on the chain that ends in `link`, if that chain is long.
pub(super) fn verdict(link: &Arc<View>) -> Option<Verdict> {
    let changes = link.summary.as_ref()?.changes.wakes();
    let mut outdated = SmallVec::<[_; 1]>::new();
    let mut verdict = Verdict { changes, ..Verdict::default() };
    for (link, summary) in summarised(link) {
        let kept = lock(&summary.verdict).clone();
        if let Some(kept) = kept.filter(|kept| kept.stands(changes)) {
            verdict = Verdict { changes, ..kept };
            break;
        }
        outdated.push((link, summary));
    }
    for (link, summary) in outdated.into_iter().rev() {
        // Listening comes first, so that no change can slip in between it and the check.
        summary.listen(link);
        for call in covered_calls(link) {
            verdict.add(call);
        }
        *lock(&summary.verdict) = Some(verdict.clone());
    }
    Some(verdict)
}
