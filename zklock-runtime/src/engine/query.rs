//! Requests that belong to no lock, as futures.

use tokio::sync::oneshot;

use super::Engine;
use super::core::Core;
use crate::error::LockError;
use crate::messages::{Fault, Reply, Request};
use crate::protocol::{Protocol, QueryId};

impl Engine {
    /// One request outside any lock, bounded by `connect_timeout`. Gives `None` if the node does not exist.
    pub(crate) async fn query(&self, request: Request) -> Result<Option<Reply>, LockError> {
        self.query_by(Protocol::query, request).await
    }

    pub(super) async fn query_by(
        &self,
        submit: fn(&mut Protocol, Request) -> Result<QueryId, LockError>,
        request: Request,
    ) -> Result<Option<Reply>, LockError> {
        /// Withdraws the query if its future is dropped.
        struct Pending<'a>(&'a Engine, Option<QueryId>);

        impl Drop for Pending<'_> {
            fn drop(&mut self) {
                if let Some(id) = self.1 {
                    self.0.cancel_query(id);
                }
            }
        }

        let (sender, answer) = oneshot::channel();
        let id = self.update_core(|core| {
            let id = submit(&mut core.protocol, request)?;
            core.callers.queries.insert(id, sender);
            Ok::<_, LockError>(id)
        })??;
        let mut pending = Pending(self, Some(id));
        let answer = self.clock.within(self.connect_timeout, answer).await;
        pending.1 = None;
        match answer {
            Some(Ok(Err(Fault::Refused(error)))) => Err(error),
            Some(Ok(answer)) => Ok(answer.ok()),
            _ => Err(self.cancel_query(id)),
        }
    }

    /// Gives the reason why the query may have gone unanswered.
    pub(super) fn cancel_query(&self, id: QueryId) -> LockError {
        // Dropping the sender wakes its receiver, so it is done outside the mutex.
        let cancel = |core: &mut Core| {
            (core.protocol.cancel_query(id), core.callers.queries.remove(&id), core.callers.watches.remove(&id))
        };
        match self.update_core(cancel) {
            Ok((reason, _sender, _trigger)) => reason,
            Err(failure) => failure,
        }
    }
}
