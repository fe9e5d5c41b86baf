//! Recovery from the end of a directory's sequence counter: wait until the directory is empty, and then delete it.
//!
//! Meanwhile the queue creates no node. The next create makes the directory anew, with its counter at zero.

use super::{Queue, QueueStep, operation};
use crate::error::{ErrorKind, LockError};
use crate::messages::{Fault, Reply, Request, Response, SessionId, WatchId};
use crate::names::Contender;
use crate::protocol::Refusal;
use crate::protocol::context::Context;
use crate::protocol::session::{Grouping, Operation, Work};
use crate::time::Moment;

/// A contender with a number below this shows that somebody else has already reset the counter.
const FRESH: i64 = 1 << 30;

#[derive(Clone, Copy)]
pub(super) enum Rollover {
    /// The directory has to be listed and watched.
    Unsent,
    Watching {
        session: SessionId,
        watch: WatchId,
        since: Moment,
        /// Contenders have been seen, so a caller that only tries can be refused.
        occupied: bool,
    },
}

impl Rollover {
    pub(super) fn is_occupied(&self) -> bool {
        matches!(self, Self::Watching { occupied: true, .. })
    }
}

impl Queue {
    pub(in crate::protocol) fn is_in_rollover(&self) -> bool {
        self.rollover.is_some()
    }

    pub(super) fn advance_rollover(&mut self, cx: &mut Context<'_>) {
        // Without waiters there is nothing to wait for. The next one will find the counter as it is.
        if self.backlog.is_empty() && self.nodes.ungranted().is_empty() {
            self.end_rollover(cx);
        }
        let audit_interval = cx.settings.tuning.session_timeout / 2;
        if let Some(Rollover::Watching { session, since, .. }) = self.rollover
            && cx.now >= since + audit_interval
        {
            // The server may have dropped the watch in silence.
            self.restart_rollover(session, cx);
        }
        if let Some(Rollover::Unsent) = self.rollover
            && let Some((id, session)) = cx.sessions.open_any(cx.now)
            && session.admits(Work::FollowUp, self.id, cx.now)
        {
            let watch = session.new_watch();
            session.send(
                operation(self.id, Request::List(self.dir.clone(), Some(watch)), QueueStep::WatchForRollover),
                cx.now,
            );
            self.rollover = Some(Rollover::Watching { session: id, watch, since: cx.now, occupied: false });
        }
        if let Some(Rollover::Watching { since, .. }) = self.rollover {
            self.due = self.due.min(since + audit_interval);
        }
    }

    pub(super) fn on_rollover_response(&mut self, id: SessionId, response: Response, cx: &mut Context<'_>) {
        let Some(Rollover::Watching { session, occupied, .. }) = &mut self.rollover else { return };
        if *session != id {
            return;
        }
        match response {
            Ok(Reply::Children(children)) => {
                let contenders = Contender::in_order(&children);
                *occupied = !children.is_empty();
                if contenders.iter().any(|contender| (0..FRESH).contains(&contender.sequence)) {
                    self.end_rollover(cx);
                } else if contenders.len() < children.len() {
                    self.fail_rollover("it has children that are not lock nodes", cx);
                } else if let Some(session) = cx.sessions.ready(id).filter(|_| children.is_empty()) {
                    let delete = operation(self.id, Request::Delete(self.dir.clone()), QueueStep::DeleteForRollover);
                    session.send(Operation { grouping: Grouping::Alone, ..delete }, cx.now);
                }
            }
            // Somebody has come in between, which has fired the watch.
            Err(Fault::NotEmpty) => {}
            Err(Fault::Throttled) => self.restart_rollover(id, cx),
            Err(Fault::Refused(_)) => self.fail_rollover("this client may not delete it", cx),
            Err(Fault::TooManyChildren { .. }) => self.fail_rollover("it has too many children to list", cx),
            _ => self.end_rollover(cx),
        }
    }

    /// Starts from the listing again, if the rollover's watch is on this session.
    pub(super) fn restart_rollover(&mut self, id: SessionId, cx: &mut Context<'_>) {
        if matches!(self.rollover, Some(Rollover::Watching { session, .. }) if session == id) {
            self.end_rollover(cx);
            self.rollover = Some(Rollover::Unsent);
        }
    }

    fn end_rollover(&mut self, cx: &mut Context<'_>) {
        if let Some(Rollover::Watching { session, watch, .. }) = self.rollover.take()
            && let Some(session) = cx.sessions.get(session)
        {
            session.remove_watch(watch);
        }
    }

    fn fail_rollover(&mut self, why: &str, cx: &mut Context<'_>) {
        self.end_rollover(cx);
        let message = format!(
            "the directory {} has used up its sequence numbers and cannot be reset, because {why}; \
             delete it and create it again while nobody holds the lock",
            self.dir
        );
        self.refuse(|_, _| true, &Refusal::Failed(LockError::new(ErrorKind::Exhausted, message)), cx);
    }
}
