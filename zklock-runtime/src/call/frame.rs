//! What is known of a granted call: which paths it holds, and whether its body may go on. Nothing here keeps a lock.

use std::collections::HashSet;
use std::future::pending;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::{select, select_all};
use tokio::sync::Notify;

use super::count_step;
use super::errors::lost;
use super::guard::Hold;
use super::options::{OnLost, Options};
use super::siblings::Siblings;
use crate::engine::{Claim, Handle};
use crate::error::{ErrorKind, LockError};
use crate::names::Kind;
use crate::signal::contained;
use crate::time::Moment;

/// The frames of a call chain, innermost first. In that order, dropping a long chain needs no deep recursion.
pub(crate) type Frames = Arc<[Arc<Frame>]>;

/// One path that a call holds.
pub(crate) struct HeldPath {
    pub(crate) path: Arc<str>,
    pub(crate) kind: Kind,
    /// The claim that has the node, and that node's kind. All re-entries share them.
    pub(crate) claim: Arc<Claim>,
    pub(crate) node_kind: Kind,
    /// For a re-entry, the siblings among which it has its turn.
    pub(crate) turn_among: Option<Arc<Siblings>>,
    /// The calls that re-enter this path directly inside this call. The first of them fills this in.
    pub(super) reentries: OnceLock<Arc<Siblings>>,
}

impl HeldPath {
    pub(crate) fn token(&self) -> i64 {
        self.claim.grant().expect("a path is held only once its claim has been granted").token
    }

    pub(crate) fn is_reentry(&self) -> bool {
        self.turn_among.is_some()
    }

    /// The `Lost` error, if the lock on this path is no longer held.
    pub(crate) fn loss(&self, now: Moment) -> Option<LockError> {
        count_step();
        self.claim.loss(now).map(|loss| lost(loss).at(&self.path))
    }
}

/// One granted call.
pub(crate) struct Frame {
    pub(crate) client: Arc<Handle>,
    pub(crate) options: Options,
    /// The distinct paths, in byte order.
    pub(crate) paths: Vec<HeldPath>,
    /// A few of the paths' claims, such that every claim [shares its fate](Claim::shares_fate_with) with one of them.
    pub(crate) samples: Vec<Arc<Claim>>,
    /// The chain around the call.
    pub(crate) outer: Frames,
    /// What keeps the call's locks, for as long as anything does.
    pub(crate) hold: Weak<Hold>,
    /// The number that the body gets from `run_number`.
    pub(crate) run_number: OnceLock<i64>,

    /// When `hold_at_most` runs out, and whether a timer has said so. In-process, each runtime has a clock of its own.
    hold_end: OnceLock<Moment>,
    has_overrun: AtomicBool,
    /// Work under this call did not return, so no batch may pass the call's token on.
    is_unfinished: AtomicBool,
    /// The end of the lock delay, or 0.
    delay_end: AtomicU64,
    /// Tells of an overrun, and of the release.
    pub(super) changed: Notify,
}

impl Frame {
    pub(super) fn new(
        client: Arc<Handle>,
        options: Options,
        paths: Vec<HeldPath>,
        outer: Frames,
        hold: Weak<Hold>,
    ) -> Self {
        let mut samples = Vec::<Arc<Claim>>::new();
        for held in &paths {
            if !samples.iter().any(|sample| sample.shares_fate_with(&held.claim)) {
                samples.push(held.claim.clone());
            }
        }
        Self {
            client,
            options,
            paths,
            samples,
            outer,
            hold,
            run_number: OnceLock::new(),
            hold_end: OnceLock::new(),
            has_overrun: AtomicBool::new(false),
            is_unfinished: AtomicBool::new(false),
            delay_end: AtomicU64::new(0),
            changed: Notify::new(),
        }
    }

    pub(crate) fn now(&self) -> Moment {
        self.client.engine.clock.now()
    }

    /// This frame, and then those around it.
    pub(crate) fn chain(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> + Clone {
        std::iter::once(self).chain(self.outer.iter())
    }

    /// Where `path` is in `self.paths`.
    pub(crate) fn position(&self, path: &str) -> Option<usize> {
        let compare = |held: &HeldPath| {
            count_step();
            (*held.path).cmp(path)
        };
        self.paths.binary_search_by(compare).ok()
    }

    pub(crate) fn holds(&self, client: &Handle, path: &str) -> bool {
        self.client.is(client) && self.position(path).is_some()
    }

    /// The paths for which this call has a node of its own.
    pub(crate) fn own_nodes(&self) -> impl Iterator<Item = &HeldPath> {
        self.paths.iter().filter(|held| !held.is_reentry())
    }

    /// Whether the locks have been released, or are just about to be.
    pub(crate) fn has_ended(&self) -> bool {
        self.hold.strong_count() == 0
    }

    /// While nothing is lost, this takes the same time however many paths there are.
    pub(crate) fn loss(&self) -> Option<LockError> {
        count_step();
        let now = self.now();
        self.samples.iter().find(|claim| claim.may_share_a_loss(now))?;
        self.paths.iter().find_map(|held| held.loss(now))
    }

    /// Starts the time that `hold_at_most` allows, unless it has started already.
    pub(crate) fn start_hold_limit(&self) {
        if let Some(limit) = self.options.hold_at_most {
            self.hold_end.get_or_init(|| self.now() + limit);
        }
    }

    fn overrun(&self) -> Option<LockError> {
        self.hold_end.get().filter(|end| self.now() >= **end || self.has_overrun.load(Ordering::Acquire))?;
        let message = format!("held for longer than `hold_at_most` ({:?})", self.options.hold_at_most?);
        Some(LockError::new(ErrorKind::Overrun, message).at(self.options.first_path()))
    }

    /// Why this call's locks cannot be relied on: a loss of its own, whatever its `on_lost`, or any reason to stop.
    pub(crate) fn reason_not_held(self: &Arc<Self>) -> Option<LockError> {
        self.loss().or_else(|| reason_to_stop(self.chain()))
    }

    /// Notes that work under this call did not return. Its locks are then released no sooner than `delay` from now.
    pub(crate) fn note_unfinished(&self, delay: Duration) {
        self.is_unfinished.store(true, Ordering::Release);
        if !delay.is_zero() {
            self.delay_end.fetch_max((self.now() + delay).0, Ordering::AcqRel);
        }
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.is_unfinished.load(Ordering::Acquire)
    }

    /// The end of the lock delay, unless there is none or it is over.
    pub(super) fn delay_end(&self) -> Option<Moment> {
        Some(Moment(self.delay_end.load(Ordering::Acquire))).filter(|end| end.0 != 0 && self.now() < *end)
    }

    /// Completes at the next loss, overrun or release. It counts from this call, not from its first poll.
    fn next_change(&self) -> impl Future<Output = ()> {
        let losses = self.samples.iter().map(|claim| &claim.loss_flag.raised);
        let notified = select_all(losses.chain([&self.changed]).map(|notify| Box::pin(notify.notified())));
        let overrun = async {
            let Some(end) = self.hold_end.get() else { return pending().await };
            self.client.engine.clock.sleep_unasked(end.since(self.now())).await;
            self.has_overrun.store(true, Ordering::Release);
            self.changed.notify_waiters();
        };
        async { drop(select(notified, pin!(overrun)).await) }
    }
}

/// Why a body under these frames must stop: a call has overrun, or has lost a lock and does not run on after a loss.
pub(crate) fn reason_to_stop<'a>(frames: impl IntoIterator<Item = &'a Arc<Frame>>) -> Option<LockError> {
    frames.into_iter().find_map(|frame| {
        let loss = if frame.options.on_lost == OnLost::Cancel { frame.loss() } else { None };
        loss.or_else(|| frame.overrun())
    })
}

/// Waits until there is a [`reason_to_stop`] among `frames`.
pub(crate) fn until_reason_to_stop(frames: &[Arc<Frame>]) -> impl Future<Output = LockError> + use<> {
    recheck_on_change(frames.to_vec(), |frames| reason_to_stop(frames))
}

/// Waits until `look` finds something. It looks again after each loss, overrun or release among `frames`.
pub(crate) async fn recheck_on_change<T>(frames: Vec<Arc<Frame>>, look: impl Fn(&[Arc<Frame>]) -> Option<T>) -> T {
    loop {
        let changes: Vec<_> = frames.iter().map(|frame| Box::pin(frame.next_change())).collect();
        match look(&frames) {
            Some(found) => return found,
            None if changes.is_empty() => pending().await,
            None => drop(contained(select_all(changes)).await),
        }
    }
}

/// One chain with the locks of two: the chain `outer`, and inside it those frames of `inner` that it lacks.
pub(crate) fn joined<'a>(inner: impl IntoIterator<Item = &'a Arc<Frame>>, outer: &Frames) -> Frames {
    let known: HashSet<_> = outer.iter().map(Arc::as_ptr).collect();
    let missing: Vec<_> = inner.into_iter().filter(|frame| !known.contains(&Arc::as_ptr(frame))).cloned().collect();
    if missing.is_empty() { outer.clone() } else { missing.into_iter().chain(outer.iter().cloned()).collect() }
}
