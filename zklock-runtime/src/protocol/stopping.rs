//! Releases that take effect later, and what a shutdown and the exit of the process do about them.
//!
//! Dropping a body does not recall the requests that it has sent, such as a `COMMIT`. So the claim of a body that was
//! cut short stays in its queue for the lock delay, exactly as if the body were still running. It keeps waiters out,
//! and keeps a shutdown from closing its session.
//!
//! A body that is still running when a shutdown gives up is known to be slow, so the lock delay is too short for it. If
//! it is cut short, it keeps its lock for a session timeout, as it would after a crash. The exit does not wait for that.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Protocol;
use super::claim::{ClaimId, Ending, Refusal};
use super::queue::Queue;
use crate::error::{ErrorKind, LockError};
use crate::time::Moment;

#[derive(Default)]
pub(super) struct Delays {
    /// The directory of each claim whose release is delayed, by the moment at which the delay ends.
    releases: BTreeMap<(Moment, ClaimId), Arc<str>>,
    /// The end of the last delay that an exit waits for.
    last_awaited_end: Moment,
    has_shutdown_given_up: bool,
}

impl Delays {
    pub(super) fn next_end(&self) -> Moment {
        self.releases.keys().next().map_or(Moment::NEVER, |(end, _)| *end)
    }
}

impl Protocol {
    /// Releases a claim whose body was cut short, but not before `end`. Gives the moment at which that will happen.
    pub(crate) fn release_after_delay(&mut self, dir: &Arc<str>, claim: ClaimId, mut end: Moment) -> Moment {
        let as_after_crash = self.now + self.timing().map_or(self.settings.tuning.session_timeout, |timing| timing.0);
        if self.delays.has_shutdown_given_up && end < as_after_crash {
            end = as_after_crash;
        } else {
            self.delays.last_awaited_end = self.delays.last_awaited_end.max(end);
        }
        self.delays.releases.insert((end, claim), dir.clone());
        end
    }

    /// Carries out the releases that are due by `time`. The in-process store calls this itself, since it has no driver.
    pub(crate) fn end_delays(&mut self, time: Moment) {
        while let Some(first) = self.delays.releases.first_entry().filter(|first| first.key().0 <= time) {
            let ((_, claim), dir) = first.remove_entry();
            self.release(&dir, claim, Ending::CutShort);
        }
    }

    /// A shutdown has reached its deadline. Every body that runs from now on has outlasted it, or is nested in one.
    pub(crate) fn on_shutdown_given_up(&mut self) {
        self.delays.has_shutdown_given_up = true;
    }

    /// The process is exiting, so nothing is granted any more, not even to a running body.
    ///
    /// Gives the end of the last lock delay that the exit has to wait for.
    pub(crate) fn begin_exit(&mut self) -> Moment {
        let error = LockError::new(ErrorKind::Shutdown, "the process is exiting and takes no more locks");
        self.refuse_calls(Some(error.clone()));
        self.is_exiting = true;
        let (queues, _, mut cx) = self.parts();
        let refusal = Refusal::Failed(error);
        queues.change_all(|queue| queue.refuse(|_, _| true, &refusal, &mut cx));
        self.delays.last_awaited_end
    }

    /// Makes the idle directories due for removal at once. Gives whether they and all released nodes are gone.
    ///
    /// A release that is delayed until `deadline` or later does not count. Neither do the directories while there is no
    /// connection, since the server's reaper removes them in the end.
    pub(crate) fn clean_up_by(&mut self, deadline: Moment) -> bool {
        self.directories.expire_idle();
        let is_sweeping = self.directories.has_unswept() && self.sessions.iter().any(|(_, session)| session.is_ready());
        let is_releasing = self.queues.iter().any(Queue::has_pending_release) || self.ephemerals.has_pending_release();
        !is_sweeping && !is_releasing && self.delays.next_end() >= deadline
    }
}
