//! What a caller and the engine share about a watch that belongs to no lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot;

use super::Engine;
use super::callers::Aftermath;
use crate::error::LockError;
use crate::messages::{Fault, Reply};
use crate::protocol::{Aspect, QueryId};
use crate::signal::{self, Signal};

/// Whether any of one caller's watches has fired.
#[derive(Default)]
pub(crate) struct Changes {
    is_pending: AtomicBool,
    signal: Signal,
}

impl Changes {
    pub(crate) fn is_pending(&self) -> bool {
        self.is_pending.load(Ordering::SeqCst)
    }

    pub(crate) fn set_pending(&self, is_pending: bool) {
        self.is_pending.store(is_pending, Ordering::SeqCst);
    }

    pub(crate) async fn wait(&self) {
        signal::until(vec![self.signal.listener()], || self.is_pending().then_some(())).await;
    }
}

/// Where the engine writes that one watch has fired.
pub(super) struct Trigger {
    has_fired: AtomicBool,
    changes: Arc<Changes>,
}

impl Trigger {
    /// The watch's own flag is set first. A caller that clears the common one and then reads it misses nothing.
    pub(super) fn fire(&self, aftermath: &mut Aftermath) {
        self.has_fired.store(true, Ordering::SeqCst);
        self.changes.set_pending(true);
        aftermath.signals.push(self.changes.signal.clone());
    }
}

/// Keeps a watch on the server. Dropping it removes the watch.
pub(crate) struct WatchTicket {
    engine: Arc<Engine>,
    id: QueryId,
    trigger: Arc<Trigger>,
}

impl WatchTicket {
    /// Whether what was read may have changed since.
    pub(crate) fn is_outdated(&self) -> bool {
        self.trigger.has_fired.load(Ordering::SeqCst)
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
    /// Reads and watches a node, within `connect_timeout`. Gives `None`, and sets no watch, if the node is missing.
    pub(crate) async fn watch(
        self: &Arc<Self>,
        path: Arc<str>,
        aspect: Aspect,
        changes: &Arc<Changes>,
    ) -> Result<Option<(Reply, WatchTicket)>, LockError> {
        let trigger = Arc::new(Trigger { has_fired: AtomicBool::new(false), changes: changes.clone() });
        let (sender, answer) = oneshot::channel();
        let id = self.update_core(|core| {
            let id = core.protocol.watch(path, aspect)?;
            core.callers.queries.insert(id, sender);
            core.callers.watches.insert(id, trigger.clone());
            Ok::<_, LockError>(id)
        })??;
        let ticket = WatchTicket { engine: self.clone(), id, trigger };
        match self.clock.within(self.connect_timeout, answer).await {
            Some(Ok(Err(Fault::Refused(error)))) => Err(error),
            Some(Ok(answer)) => Ok(answer.ok().map(|reply| (reply, ticket))),
            _ => Err(self.cancel_query(id)),
        }
    }
}
