//! What keeps locks: a [`Hold`] for each granted call, and a [`Guard`] for each piece of work under a chain of those.

use std::sync::Arc;
use std::time::Duration;

use super::context::{Context, GuardOwner};
use super::frame::{Frame, Frames, joined};
use super::siblings::SiblingTurn;
use crate::engine::Ticket;
use crate::engine::telemetry::CallRecord;
use crate::error::LockError;
use crate::protocol::Ending;

/// What keeps one path for a call.
pub(super) enum PathHold {
    Node(Ticket),
    /// A turn among the siblings, and the hold that has been re-entered.
    Reentry(SiblingTurn, Arc<Hold>),
}

/// Keeps the locks of one call. Dropping the last reference releases them.
pub(crate) struct Hold {
    pub(crate) frame: Arc<Frame>,
    pub(super) paths: Vec<PathHold>,
}

impl Hold {
    /// The holds of those frames that have not ended.
    pub(crate) fn of(frames: &[Arc<Frame>]) -> Vec<Arc<Self>> {
        frames.iter().filter_map(|frame| frame.hold.upgrade()).collect()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // Handles learn that the lock is over before anybody else can have it.
        self.frame.changed.notify_waiters();
        let (is_unfinished, delay_end) = (self.frame.is_unfinished(), self.frame.delay_end());
        let ending = if is_unfinished { Ending::CutShort } else { Ending::Clean };
        for path in self.paths.drain(..) {
            match path {
                PathHold::Node(mut ticket) => ticket.release(ending, delay_end),
                // What has been re-entered may have been lent by an owner, and is then in no guard's chain.
                PathHold::Reentry(turn, reentered) if is_unfinished => {
                    let end = delay_end.unwrap_or_default();
                    reentered.frame.note_unfinished(end.since(self.frame.now()));
                    turn.delay_successors(end);
                }
                PathHold::Reentry(..) => {}
            }
        }
    }
}

/// How far the work under a guard has got. It decides what dropping the guard does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// No body has been polled. This is also the state of a `LockGuard`, whose work zklock does not see.
    NotStarted,
    /// The body is being polled. A guard that is dropped in this state is dropped by the body's panic.
    Polling,
    /// The body is waiting. A guard that is dropped in this state has been cut short, so the lock delay applies.
    Suspended,
    Returned,
}

/// A share in the locks of a whole chain: that of a body, of a scoped future, or of a `LockGuard`.
pub(crate) struct Guard {
    pub(crate) progress: Progress,
    /// How long the locks stay if the work is cut short.
    pub(crate) lock_delay: Duration,
    pub(super) frames: Frames,
    /// The work stays inside this owner on any task.
    pub(super) owner: Option<Arc<dyn GuardOwner>>,
    /// Whether the guard is that of the call which has made the first frame, and not a further share.
    pub(super) is_of_its_call: bool,
    /// `None` for a re-entry or a scope, which take no lock and are not counted as one.
    pub(super) record: Option<CallRecord>,
    /// Innermost first, which is the order of their release.
    holds: Vec<Arc<Hold>>,
}

impl Guard {
    /// The guard of a call that has just been granted.
    pub(super) fn of_call(hold: &Arc<Hold>, owner: Option<Arc<dyn GuardOwner>>) -> Self {
        let mut guard = Self::share(hold.frame.chain().cloned().collect());
        (guard.owner, guard.is_of_its_call) = (owner, true);
        guard
    }

    /// A further share in those of `frames` that have not ended.
    pub(crate) fn share(frames: Frames) -> Self {
        let holds = Hold::of(&frames);
        Self {
            progress: Progress::NotStarted,
            lock_delay: frames.first().map_or(Duration::ZERO, |frame| frame.options.lock_delay(&frame.client)),
            frames: holds.iter().map(|hold| hold.frame.clone()).collect(),
            owner: None,
            is_of_its_call: false,
            record: None,
            holds,
        }
    }

    /// A share in the chain of `frame`, and in the chain that is running. `None` if the former has ended.
    pub(crate) fn scope(frame: &Arc<Frame>) -> Option<Self> {
        let _holds = frame.chain().map(|frame| frame.hold.upgrade()).collect::<Option<Vec<_>>>()?;
        let caller = Context::current();
        let mut guard = Self::share(joined(frame.chain(), &caller.frames));
        guard.lock_delay = guard.lock_delay.max(frame.options.lock_delay(&frame.client));
        guard.owner = caller.owner;
        Some(guard)
    }

    /// The hold of the innermost call. The guard of a call always has one.
    pub(crate) fn hold(&self) -> &Arc<Hold> {
        &self.holds[0]
    }

    pub(crate) fn frame(&self) -> &Arc<Frame> {
        &self.hold().frame
    }

    /// Releases, and makes `error` the outcome of the call. It is for an error that comes before or after the body.
    pub(crate) fn fail(mut self, error: LockError) -> LockError {
        let error = error.at(self.frame().options.first_path());
        let error = error.with_body_started(self.progress != Progress::NotStarted);
        self.progress = Progress::Returned;
        if let Some(mut record) = self.record.take() {
            record.end(&error);
        }
        error
    }

    /// Logs `warning`, and counts the call as failed, because its body's error might otherwise go unnoticed.
    pub(crate) fn report_failed_body(&mut self, warning: &str) {
        let Frame { client, options, .. } = &**self.frame();
        tracing::warn!(
            client = &*client.engine.name,
            template = options.template,
            path = options.first_path(),
            "{warning}"
        );
        if let Some(record) = &mut self.record {
            record.body_failed();
        }
    }

    /// Releases at once, and gives a wait for the server to have deleted the nodes.
    ///
    /// The wait lasts at most `connect_timeout`, after any lock delay.
    pub(crate) fn release(self) -> impl Future<Output = ()> + Send + use<> {
        let frame = self.frame().clone();
        drop(self);
        async move {
            let engine = &frame.client.engine;
            let delay = frame.delay_end().map_or(Duration::ZERO, |end| end.since(frame.now()));
            let all_deleted = async {
                for held in frame.own_nodes() {
                    held.claim.until(|claim| claim.is_cleared()).await;
                }
            };
            if engine.clock.within(delay.saturating_add(engine.connect_timeout), all_deleted).await.is_none() {
                tracing::warn!(client = &*engine.name, "a release is not confirmed yet; it goes on in the background");
            }
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.progress != Progress::Returned {
            let delay = if self.progress == Progress::Suspended { self.lock_delay } else { Duration::ZERO };
            self.frames.iter().for_each(|frame| frame.note_unfinished(delay));
        }
        if let Some(record) = &mut self.record {
            match (self.frames[0].reason_not_held(), self.progress) {
                (Some(error), _) => record.end(&error),
                (None, Progress::NotStarted | Progress::Returned) => record.complete(),
                // A record counts its call as cancelled unless it is told otherwise.
                (None, Progress::Polling | Progress::Suspended) => {}
            }
        }
    }
}
