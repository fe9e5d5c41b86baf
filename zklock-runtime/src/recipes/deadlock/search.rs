//! Reading the notices that lead on from some locks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::graph::{BlockedHolder, WaitGraph};
use crate::engine::Engine;
use crate::error::{ErrorKind, LockError};
use crate::messages::{Reply, Request};
use crate::names::{Contender, Notice, path};
use crate::protocol::Protocol;

/// So many reads are in flight at once, which leaves room for other queries.
const WIDTH: usize = 64;
/// A search ends when it has met so many notices.
const MAX_NOTICES: usize = 2048;

/// The contenders of some locks, in order, by the locks' directories.
pub(super) type Listings = BTreeMap<Arc<str>, Vec<Contender>>;

/// Notices by their nodes' paths, or `None` for a node that is no notice. They never change, so each is read once.
pub(super) type KnownNotices = BTreeMap<Arc<str>, Option<BlockedHolder>>;

/// Sends reads, and counts them.
pub(super) struct Reader<'a> {
    engine: &'a Engine,
    pub(super) reads: u32,
}

impl<'a> Reader<'a> {
    pub(super) fn new(engine: &'a Engine) -> Self {
        Self { engine, reads: 0 }
    }

    /// The replies in order. What the server refuses, as for an ACL, counts as missing.
    pub(super) async fn read(&mut self, requests: Vec<Request>) -> Result<Vec<Option<Reply>>, LockError> {
        let engine = self.engine;
        let ask = |request: &Request| {
            let query = engine.query_by(Protocol::query_for_body, request.clone());
            async {
                match query.await {
                    Err(error) if !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Shutdown) => Ok(None),
                    outcome => outcome,
                }
            }
        };
        let mut replies = Vec::new();
        for some in requests.chunks(WIDTH) {
            self.reads += some.len() as u32;
            replies.extend(try_join_all(some.iter().map(ask).collect::<Vec<_>>()).await?);
        }
        Ok(replies)
    }

    /// The contenders of the locks in `dirs`.
    pub(super) async fn list(&mut self, dirs: BTreeSet<Arc<str>>) -> Result<Listings, LockError> {
        let listings = self.children(dirs.iter().cloned().collect()).await?;
        Ok(dirs.into_iter().zip(listings).map(|(dir, children)| (dir, Contender::in_order(&children))).collect())
    }

    async fn children(&mut self, dirs: Vec<Arc<str>>) -> Result<Vec<Vec<String>>, LockError> {
        let replies = self.read(dirs.into_iter().map(|dir| Request::List(dir, None)).collect()).await?;
        let children = |reply| if let Some(Reply::Children(children)) = reply { children } else { Vec::new() };
        Ok(replies.into_iter().map(children).collect())
    }

    /// Follows the notices from the holders of the locks in `starts` to all that those wait for. Afterwards `known` has
    /// the notices that it met.
    ///
    /// It follows the notices that it has found before it takes further starts. So a search that reaches its bound has
    /// seen some cycles whole, and not a part of each.
    pub(super) async fn search(
        &mut self,
        starts: impl IntoIterator<Item = Arc<str>>,
        known: &mut KnownNotices,
    ) -> Result<WaitGraph, LockError> {
        let (mut pending, mut visited) = (VecDeque::from_iter(starts), BTreeSet::new());
        let (mut met, mut holders) = (KnownNotices::new(), Vec::new());
        while !pending.is_empty() && met.len() < MAX_NOTICES {
            let unvisited = std::iter::from_fn(|| pending.pop_front()).filter(|dir| visited.insert(dir.clone()));
            let mut nodes = self.notices_beside(unvisited.take(WIDTH).collect()).await?;
            nodes.truncate(MAX_NOTICES - met.len());
            self.learn(&nodes, known).await?;
            for (_, node) in nodes {
                let holder = known.remove(&node).flatten();
                if let Some(holder) = &holder {
                    pending.push_front(holder.notice.wants_dir.clone());
                    holders.push(holder.clone());
                }
                met.insert(node, holder);
            }
        }
        *known = met;
        Ok(WaitGraph::new(holders))
    }

    /// The notices about the holders of the locks in `dirs`, each as its lock's directory and its own path.
    async fn notices_beside(&mut self, dirs: Vec<Arc<str>>) -> Result<Vec<(Arc<str>, Arc<str>)>, LockError> {
        let listings = self.children(dirs.iter().map(|dir| Notice::directory(dir)).collect()).await?;
        let mut nodes = Vec::new();
        for (dir, listing) in dirs.into_iter().zip(listings) {
            let paths = Notice::in_order(&listing).into_iter().map(|name| path::join(&Notice::directory(&dir), name));
            nodes.extend(paths.map(|path| (dir.clone(), path)));
        }
        Ok(nodes)
    }

    /// Reads those of the nodes that are not known yet.
    async fn learn(&mut self, nodes: &[(Arc<str>, Arc<str>)], known: &mut KnownNotices) -> Result<(), LockError> {
        let new: Vec<_> = nodes.iter().filter(|(_, node)| !known.contains_key(node)).cloned().collect();
        let replies = self.read(new.iter().map(|(_, node)| Request::Read(node.clone(), None)).collect()).await?;
        for ((dir, path), reply) in new.into_iter().zip(replies) {
            if let Some(Reply::Node(node)) = reply {
                let holder = Notice::parse(&node.data).map(|notice| BlockedHolder { dir, notice, since: node.zxid });
                known.insert(path, holder);
            }
        }
        Ok(())
    }
}
