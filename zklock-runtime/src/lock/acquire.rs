//! An attempt under its deadline. Nothing here is generic, so each annotated function adds little code.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};

use super::attempt::Attempt;
use super::chain::{self, Chain, Entry, Hold, Slot};
use super::holding::Holding;
use super::plan::Plan;
use crate::client::Client;
use crate::clock::Alarm;
use crate::error::LockError;
use crate::signal::lock;
use crate::telemetry::CallRecord;

pub(super) struct Acquire {
    /// Until the first poll, which is when the call chain is known.
    unstarted: Option<(Result<Client, LockError>, Plan)>,
    is_guard: bool,
    waiting: Option<Waiting>,
    record: Option<CallRecord>,
}

struct Waiting {
    shared: Arc<Shared>,
    _alarm: Option<Alarm>,
}

/// The alarm can reach the attempt, so that a caller that is not being polled keeps nothing past its deadline.
struct Shared(Mutex<(Option<Result<Attempt, LockError>>, Waker)>);

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        let mut shared = lock(&self.0);
        let Some(Ok(attempt)) = shared.0.take_if(|attempt| attempt.is_ok()) else { return };
        shared.0 = Some(Err(attempt.overdue()));
        let caller = shared.1.clone();
        // Given up under the mutex: a caller that has its error must not find its own node in the way.
        drop(attempt);
        drop(shared);
        caller.wake();
    }
}

impl Drop for Waiting {
    /// The timer may hold on to `shared` for a moment, and the release has to start now.
    fn drop(&mut self) {
        let attempt = lock(&self.shared.0).0.take();
        drop(attempt);
    }
}

impl Acquire {
    pub(super) fn new(client: Result<Client, LockError>, plan: Plan, is_guard: bool) -> Self {
        Self { unstarted: Some((client, plan)), is_guard, waiting: None, record: None }
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Holding, LockError>> {
        let outcome = ready!(match self.unstarted.take() {
            Some((Ok(client), plan)) => self.start(client, plan, cx),
            Some((Err(error), plan)) => Poll::Ready(Err(error.at(plan.first_path()))),
            None => self.resume(cx),
        });
        self.waiting = None;
        let mut record = self.record.take();
        if let (Err(error), Some(record)) = (&outcome, &mut record) {
            record.end(Some(error));
        }
        #[cfg(feature = "testing")]
        if let Ok(entry) = &outcome
            && let Some(uptake) = entry.view.client.0.uptake.get()
        {
            entry.view.slots.iter().for_each(|slot| uptake.record(slot.token, Arc::<Entry>::downgrade(entry)));
        }
        Poll::Ready(outcome.map(|entry| Holding::new(entry, record)))
    }

    fn start(&mut self, client: Client, plan: Plan, cx: &mut Context<'_>) -> Poll<Result<Arc<Entry>, LockError>> {
        let outer = chain::current();
        if !self.is_guard
            && let Some((slot, turn)) = free_turn(&outer, &client, &plan)
        {
            return Poll::Ready(Ok(Entry::new(client, plan, [slot].into(), [turn].into(), outer)));
        }
        let (template, path) = (plan.template, plan.paths.first().cloned().unwrap_or_default());
        let mut attempt = Attempt::new(client, plan, self.is_guard, outer);
        let valid = attempt.validate();
        // A re-entry takes no lock, and is not counted as one.
        if valid.is_err() || !attempt.is_reentry() {
            self.record = Some(CallRecord::begin(&attempt.client().0.hub, template, &path));
        }
        valid?;
        if let Poll::Ready(outcome) = attempt.poll(cx) {
            return Poll::Ready(outcome);
        }
        let (client, limit) = (attempt.client().clone(), attempt.limit());
        let shared = Arc::new(Shared(Mutex::new((Some(Ok(attempt)), cx.waker().clone()))));
        let alarm = limit.map(|limit| client.0.hub.clock.alarm(limit, &shared.clone().into()));
        self.waiting = Some(Waiting { shared, _alarm: alarm });
        Poll::Pending
    }

    fn resume(&mut self, cx: &mut Context<'_>) -> Poll<Result<Arc<Entry>, LockError>> {
        let Some(waiting) = &self.waiting else { return Poll::Pending };
        let (attempt, waker) = &mut *lock(&waiting.shared.0);
        waker.clone_from(cx.waker());
        let outcome = match attempt {
            Some(Ok(attempt)) => ready!(attempt.poll(cx)),
            Some(Err(error)) => Err(error.clone()),
            None => return Poll::Pending,
        };
        *attempt = None;
        Poll::Ready(outcome)
    }
}

/// The plain re-entry, which needs no attempt: one path, the same kind, no sibling in the way. If the lock is lost, the
/// check before the body's first poll says so.
fn free_turn(outer: &Chain, client: &Client, plan: &Plan) -> Option<(Slot, Hold)> {
    let [path] = &plan.paths[..] else { return None };
    let held = chain::find(outer, client, path).filter(|held| held.kind == plan.kind && plan.reentrant)?;
    plan.validate().ok()?;
    let turn = Hold::Turn(held.try_turn(plan.kind)?);
    Some((Slot::new(path.clone(), plan.kind, held.token, held.claim.clone()), turn))
}
