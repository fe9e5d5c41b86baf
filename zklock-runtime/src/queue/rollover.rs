//! Recovery from the end of a directory's sequence counter: wait until the directory is empty, then delete it.

use std::sync::Arc;

use super::Contender;
use super::world::{Purpose, World};
use crate::error::{ErrorKind, LockError};
use crate::store::{Answer, Fault, Reply, Request, SessionId, WatchId};

/// A contender with a number below this shows that somebody else has already reset the counter.
const FRESH: i64 = 1 << 30;

#[derive(Clone, Copy)]
pub(super) enum RolloverStep {
    List,
    Remove,
}

#[derive(Default)]
pub(super) struct Rollover {
    /// The session that has a request or a watch out.
    pub(super) session: Option<SessionId>,
    watch: Option<WatchId>,
    /// Contenders were seen, so a caller that will not wait can be told.
    pub(super) occupied: bool,
}

impl Rollover {
    pub(super) fn advance(&mut self, dir: &Arc<str>, world: &mut World) {
        if self.session.is_none()
            && let Some((id, session)) = world.sessions.open(0, world.now).filter(|(_, session)| session.is_ready())
        {
            let purpose = Purpose::Rollover(dir.clone(), RolloverStep::List);
            (self.session, self.watch) = (Some(id), Some(session.watch(|w| Request::List(dir.clone(), w), purpose)));
        }
    }

    /// Gives the outcome, once there is one.
    pub(super) fn on_answer(
        &mut self,
        dir: &Arc<str>,
        step: RolloverStep,
        answer: Answer,
        world: &mut World,
    ) -> Option<Result<(), LockError>> {
        match (step, answer) {
            (RolloverStep::List, Ok(Reply::Children(children))) => {
                let contenders = Contender::in_order(&children);
                if contenders.iter().any(|contender| (0..FRESH).contains(&contender.sequence)) {
                    return Some(Ok(()));
                } else if contenders.len() < children.len() {
                    return Some(Err(exhausted(dir, "it has children that are not lock nodes")));
                }
                self.occupied = !children.is_empty();
                if let Some(session) = self.session.and_then(|id| world.sessions.ready(id)).filter(|_| !self.occupied) {
                    session.send(Request::Delete(dir.clone()), Purpose::Rollover(dir.clone(), RolloverStep::Remove));
                }
                None
            }
            // Somebody came in between, which has fired the watch.
            (_, Err(Fault::NotEmpty)) => None,
            (_, Err(Fault::Refused(_))) => Some(Err(exhausted(dir, "this client may not delete it"))),
            _ => Some(Ok(())),
        }
    }

    pub(super) fn end(self, world: &mut World) {
        if let Some((session, watch)) = self.session.and_then(|id| world.sessions.get(id)).zip(self.watch) {
            session.unwatch(watch);
        }
    }
}

fn exhausted(dir: &str, why: &str) -> LockError {
    let message = format!(
        "the directory {dir} has used up its sequence numbers and cannot be reset, because {why}; \
         delete it and create it again while nobody holds the lock"
    );
    LockError::new(ErrorKind::Exhausted, message)
}
