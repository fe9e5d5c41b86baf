//! The requests that a holder makes under its lock.

use tokio::sync::oneshot;

use super::Engine;
use crate::error::LockError;
use crate::messages::{Answer, Fault, Request, SessionId};
use crate::protocol::QueryId;

/// Withdraws a query whose future is dropped.
struct Unanswered<'a>(&'a Engine, Option<QueryId>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.1 {
            self.0.cancel_query(id);
        }
    }
}

impl Engine {
    /// One request on the session of a grant. It passes a shutdown, and has no time limit of its own.
    ///
    /// It may be carried out more than once, and the answer is that to the last time. A refusal is the outer error.
    pub(crate) async fn query_as_holder(&self, session: SessionId, request: Request) -> Result<Answer, LockError> {
        let (sender, answer) = oneshot::channel();
        let id = self.update_core(|core| {
            let id = core.protocol.query_as_holder(session, request);
            core.callers.queries.insert(id, sender);
            id
        })?;
        let mut unanswered = Unanswered(self, Some(id));
        let answer = answer.await;
        unanswered.1 = None;
        match answer {
            Ok(Err(Fault::Refused(error))) => Err(error),
            Ok(answer) => Ok(answer),
            Err(_) => Err(self.cancel_query(id)),
        }
    }
}
