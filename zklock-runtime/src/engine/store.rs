//! The store's plain operations, on which recipes are built: single requests, watches and ephemeral nodes.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::Engine;
use super::inner::Inner;
use crate::error::{ErrorKind, LockError};
use crate::messages::{Fault, Reply, Request, Response, SessionId};
use crate::protocol::{Aspect, EphemeralId, EphemeralStatus, Protocol, QueryClass, QueryId};
use crate::signal::Flag;

impl Engine {
    /// Sends one request outside any lock. Gives `None` if the node does not exist.
    ///
    /// It fails once it has [stalled](Self::unless_stalled) for `connect_timeout`.
    pub(crate) async fn query(&self, request: Request) -> Result<Option<Reply>, LockError> {
        self.query_by(Protocol::query, request).await
    }

    pub(crate) async fn query_by(
        &self,
        submit: fn(&mut Protocol, Request) -> Result<QueryId, LockError>,
        request: Request,
    ) -> Result<Option<Reply>, LockError> {
        let (id, response) = self.submit_query(|inner| submit(&mut inner.protocol, request))?;
        self.await_response(id, response, QueryClass::Plain).await.map(Result::ok)
    }

    /// Sends one request on the session of a grant. It passes a shutdown, and has no time limit of its own.
    ///
    /// The server may carry the request out more than once, and the response is that of the last attempt. A refusal is
    /// the outer error.
    pub(crate) async fn query_as_holder(&self, session: SessionId, request: Request) -> Result<Response, LockError> {
        let (id, response) = self.submit_query(|inner| Ok(inner.protocol.query_as_holder(session, request)))?;
        self.await_response(id, response, QueryClass::AsHolder(session)).await
    }

    fn submit_query(
        &self,
        submit: impl FnOnce(&mut Inner) -> Result<QueryId, LockError>,
    ) -> Result<(QueryId, oneshot::Receiver<Response>), LockError> {
        let (sender, response) = oneshot::channel();
        self.update_inner(|inner| {
            let id = submit(inner)?;
            inner.callers.queries.insert(id, sender);
            Ok((id, response))
        })?
    }

    /// Cancels the query if this future is dropped, or if the query stalls and is not a holder's. A refusal is the outer error.
    async fn await_response(
        &self,
        id: QueryId,
        response: oneshot::Receiver<Response>,
        class: QueryClass,
    ) -> Result<Response, LockError> {
        struct CancelOnDrop<'a>(&'a Engine, Option<QueryId>);

        impl Drop for CancelOnDrop<'_> {
            fn drop(&mut self) {
                if let Some(id) = self.1 {
                    self.0.cancel_query(id);
                }
            }
        }

        let mut pending = CancelOnDrop(self, Some(id));
        let outcome = match class {
            QueryClass::AsHolder(_) => response.await.ok(),
            _ => self.unless_stalled(class, self.connect_timeout, response).await.and_then(Result::ok),
        };
        pending.1 = None;
        match outcome {
            Some(Err(Fault::Refused(error))) => Err(error),
            Some(response) => Ok(response),
            None => Err(self.cancel_query(id)),
        }
    }

    /// Runs `work`, which makes queries of `class`. Gives `None` once no query of that class has been served for `limit`.
    ///
    /// So the time for which `work` waits behind this client's other queries does not count.
    pub(crate) async fn unless_stalled<T>(
        &self,
        class: QueryClass,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        // The in-process store responds at once, and then no timer is needed.
        let (mut outcome, mut left) = (work.as_mut().now_or_never(), limit);
        while outcome.is_none() && !left.is_zero() {
            outcome = self.clock.within(left, work.as_mut()).await;
            if outcome.is_none() {
                left = limit.saturating_sub(self.update(|protocol| protocol.stalled_for(class)).unwrap_or(limit));
            }
        }
        outcome
    }

    /// Gives the reason why the query may have had no response.
    fn cancel_query(&self, id: QueryId) -> LockError {
        // Dropping the sender wakes its receiver, so it is done outside the mutex.
        let cancel = |inner: &mut Inner| {
            (inner.protocol.cancel_query(id), inner.callers.queries.remove(&id), inner.callers.watches.remove(&id))
        };
        match self.update_inner(cancel) {
            Ok((reason, _sender, _flags)) => reason,
            Err(failure) => failure,
        }
    }
}

/// Keeps a watch on the server. Dropping the ticket removes the watch.
pub(crate) struct WatchTicket {
    engine: Arc<Engine>,
    id: QueryId,
    has_fired: Arc<Flag>,
}

impl WatchTicket {
    /// Whether the node may have changed since it was read.
    pub(crate) fn is_outdated(&self) -> bool {
        self.has_fired.is_set()
    }
}

impl Drop for WatchTicket {
    fn drop(&mut self) {
        if !self.is_outdated() {
            self.engine.cancel_query(self.id);
        }
    }
}

impl Engine {
    /// Reads and watches a node, with the time limit of [`Self::query`]. Gives `None`, and sets no watch, if the node is
    /// missing.
    ///
    /// When the watch fires, the ticket becomes outdated and then `changes` is set. So an owner that first clears
    /// `changes` and then looks at its tickets misses nothing.
    pub(crate) async fn watch(
        self: &Arc<Self>,
        path: Arc<str>,
        aspect: Aspect,
        changes: &Arc<Flag>,
    ) -> Result<Option<(Reply, WatchTicket)>, LockError> {
        let has_fired = Arc::<Flag>::default();
        let (id, response) = self.submit_query(|inner| {
            let id = inner.protocol.watch(path, aspect)?;
            inner.callers.watches.insert(id, [has_fired.clone(), changes.clone()]);
            Ok(id)
        })?;
        let ticket = WatchTicket { engine: self.clone(), id, has_fired };
        let response = self.await_response(id, response, QueryClass::Watch).await?;
        Ok(response.ok().map(|reply| (reply, ticket)))
    }
}

/// Keeps a node on the server. Dropping it starts the delete, so it must not be dropped under a mutex.
pub(crate) struct EphemeralNode {
    engine: Arc<Engine>,
    id: EphemeralId,
    status: Arc<EphemeralStatus>,
}

impl Engine {
    /// Starts to create a node with `data` in `dir`. Its name is `prefix`, which has to be unique, and a number.
    ///
    /// Gives `None` if the client cannot be used, or has no room for the node.
    pub(crate) fn create_ephemeral(
        self: &Arc<Self>,
        dir: Arc<str>,
        prefix: String,
        data: Arc<str>,
    ) -> Option<EphemeralNode> {
        let (id, status) = self.update(|protocol| protocol.create_ephemeral(dir, prefix, data)).ok()??;
        Some(EphemeralNode { engine: self.clone(), id, status })
    }
}

impl EphemeralNode {
    /// The node's path, once it has been created. Nothing tells the owner if somebody else deletes the node.
    pub(crate) fn path(&self) -> Option<&Arc<str>> {
        self.status.path.get()
    }

    /// Set once the node will not be created, or has ended with its session.
    pub(crate) fn failure(&self) -> Option<ErrorKind> {
        self.status.failure.get().copied()
    }
}

impl Drop for EphemeralNode {
    fn drop(&mut self) {
        let _ = self.engine.update(|protocol| protocol.release_ephemeral(self.id));
    }
}
