//! How a survey reads nodes: straight from the server, or through the cache of a watch.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::engine::{Handle, WatchTicket};
use crate::error::LockError;
use crate::messages::{NodeData, Reply, Request};
use crate::protocol::Aspect;
use crate::signal::{Flag, lock};

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(super) client: &'a Handle,
    cache: Option<&'a ResponseCache>,
}

impl<'a> Reader<'a> {
    pub(crate) fn direct(client: &'a Handle) -> Self {
        Self { client, cache: None }
    }

    pub(super) fn through(client: &'a Handle, cache: &'a ResponseCache) -> Self {
        Self { client, cache: Some(cache) }
    }

    /// A missing directory has no children.
    pub(crate) async fn children(self, dir: Arc<str>) -> Result<Vec<String>, LockError> {
        let reply = match self.cache {
            Some(cache) => cache.list(self.client, dir).await?,
            None => self.client.engine.query(Request::List(dir, None)).await?,
        };
        Ok(if let Some(Reply::Children(children)) = reply { children } else { Vec::new() })
    }

    /// A node that has gone needs no watch, since the watch on its directory has fired.
    pub(crate) async fn node(self, path: Arc<str>) -> Result<Option<NodeData>, LockError> {
        let reply = match self.cache {
            Some(cache) => cache.read(self.client, (path, Aspect::Data)).await?,
            None => self.client.engine.query(Request::Read(path, None)).await?,
        };
        Ok(if let Some(Reply::Node(node)) = reply { Some(node) } else { None })
    }
}

type WatchedAspect = (Arc<str>, Aspect);
type Replies = HashMap<WatchedAspect, (Reply, WatchTicket)>;

/// The replies that the last survey got, each with its watch.
///
/// The next survey asks the server only for what is new or outdated, so a change costs a few requests however long the
/// queue is. What a survey does not use is forgotten at its end, and its watch is removed.
///
/// Dropping a ticket calls the engine, so no ticket is dropped under a mutex here.
#[derive(Default)]
pub(super) struct ResponseCache {
    /// Set when any of the watches fires.
    pub(super) changes: Arc<Flag>,
    /// What the present survey has used so far.
    used: Mutex<Replies>,
    /// What is left of the survey before it.
    unused: Mutex<Replies>,
    /// Replies that are not to be used again. Each one's watch stays until the new one is set, which saves removing it.
    invalidated: Mutex<Replies>,
}

impl ResponseCache {
    /// Makes the next survey read everything again.
    pub(super) fn invalidate(&mut self) {
        self.invalidated = std::mem::take(&mut self.used);
    }

    pub(super) fn begin_survey(&mut self) {
        self.changes.clear();
        std::mem::swap(&mut self.used, &mut self.unused);
    }

    pub(super) fn end_survey(&mut self) {
        self.unused = Mutex::default();
        self.invalidated = Mutex::default();
    }

    /// A missing directory is watched for its creation.
    async fn list(&self, client: &Handle, dir: Arc<str>) -> Result<Option<Reply>, LockError> {
        let existence = (dir.clone(), Aspect::Existence);
        if let Some(Reply::Exists(false)) = self.recall(&existence) {
            return Ok(None);
        }
        let listing = self.read(client, (dir, Aspect::Children)).await?;
        if listing.is_none()
            && let Some(Reply::Exists(true)) = self.read(client, existence).await?
        {
            // The directory was created between the two requests, and no watch will tell of its children.
            self.changes.raise();
        }
        Ok(listing)
    }

    async fn read(&self, client: &Handle, key: WatchedAspect) -> Result<Option<Reply>, LockError> {
        if let Some(reply) = self.recall(&key) {
            return Ok(Some(reply));
        }
        let watched = client.engine.watch(key.0.clone(), key.1, &self.changes).await?;
        Ok(watched.map(|(reply, ticket)| self.keep(key, reply, ticket)))
    }

    /// An earlier reply that still holds.
    fn recall(&self, key: &WatchedAspect) -> Option<Reply> {
        let used = lock(&self.used).remove(key);
        let (reply, ticket) = used.or_else(|| lock(&self.unused).remove(key))?;
        // A directory that exists is followed through its children.
        let is_of_use = !ticket.is_outdated() && !matches!(reply, Reply::Exists(true));
        is_of_use.then(|| self.keep(key.clone(), reply, ticket))
    }

    fn keep(&self, key: WatchedAspect, reply: Reply, ticket: WatchTicket) -> Reply {
        let invalidated = lock(&self.invalidated).remove(&key);
        let replaced = lock(&self.used).insert(key, (reply.clone(), ticket));
        drop((invalidated, replaced));
        reply
    }
}
