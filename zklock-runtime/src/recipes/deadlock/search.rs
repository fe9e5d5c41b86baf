//! Reading the notices that lead on from some locks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::graph::{BlockedHolder, WaitGraph};
use super::resources::ContenderListings;
use super::ring::Ring;
use crate::engine::{Engine, Handle};
use crate::error::{ErrorKind, LockError};
use crate::messages::{Reply, Request};
use crate::names::{Contender, Notice, path};
use crate::protocol::Protocol;

/// So many reads are in flight at once, which leaves room for other queries.
const WIDTH: usize = 64;
/// A search meets at most so many notices, and lists at most so many directories beyond those at which it starts.
const MAX_NOTICES: usize = 2048;

/// Notices by their nodes' paths, or `None` for a node that is no notice. They never change, so each is read once.
pub(super) type KnownNotices = BTreeMap<Arc<str>, Option<BlockedHolder>>;

/// Sends reads, and counts them.
pub(super) struct CountingReader<'a> {
    engine: &'a Engine,
    pub(super) reads: u32,
}

impl<'a> CountingReader<'a> {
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
    pub(super) async fn list(&mut self, dirs: Vec<Arc<str>>) -> Result<ContenderListings, LockError> {
        let listings = self.children(dirs.clone()).await?;
        Ok(dirs.into_iter().zip(listings).map(|(dir, children)| (dir, Contender::in_order(&children))).collect())
    }

    async fn children(&mut self, dirs: Vec<Arc<str>>) -> Result<Vec<Vec<String>>, LockError> {
        let replies = self.read(dirs.into_iter().map(|dir| Request::List(dir, None)).collect()).await?;
        let children = |reply| if let Some(Reply::Children(children)) = reply { children } else { Vec::new() };
        Ok(replies.into_iter().map(children).collect())
    }

    /// Follows the notices from the holders of the locks in `dirs` to all that those wait for. Afterwards `known` has
    /// the notices that it met.
    pub(super) async fn search(
        &mut self,
        mut dirs: Vec<Arc<str>>,
        known: &mut KnownNotices,
    ) -> Result<WaitGraph, LockError> {
        let mut visited = BTreeSet::new();
        dirs.retain(|dir| visited.insert(dir.clone()));
        let (mut met, mut holders) = (KnownNotices::new(), Vec::new());
        while !dirs.is_empty() {
            let listings = self.children(dirs.iter().map(|dir| Notice::directory(dir)).collect()).await?;
            let mut nodes = Vec::new();
            for (dir, listing) in std::mem::take(&mut dirs).into_iter().zip(listings) {
                let notices = Notice::in_order(&listing).into_iter();
                let paths = notices.map(|node| (dir.clone(), path::join(&Notice::directory(&dir), node)));
                nodes.extend(paths.take(MAX_NOTICES - met.len() - nodes.len()));
            }
            self.learn(&nodes, known).await?;
            for (_, node) in nodes {
                let holder = known.remove(&node).flatten();
                if let Some(holder) = &holder {
                    holders.push(holder.clone());
                    if visited.insert(holder.notice.wants_dir.clone()) {
                        dirs.push(holder.notice.wants_dir.clone());
                    }
                }
                met.insert(node, holder);
            }
        }
        *known = met;
        Ok(WaitGraph::new(holders))
    }

    /// Reads those of the nodes that are not known yet. Each is given as its lock's directory and its own path.
    async fn learn(&mut self, nodes: &[(Arc<str>, Arc<str>)], known: &mut KnownNotices) -> Result<(), LockError> {
        let new: Vec<_> = nodes.iter().filter(|(_, node)| !known.contains_key(node)).cloned().collect();
        let replies = self.read(new.iter().map(|(_, node)| Request::Read(node.clone(), None)).collect()).await?;
        for ((dir, node), reply) in new.into_iter().zip(replies) {
            if let Some(Reply::Node(data)) = reply {
                known.insert(
                    node,
                    Notice::parse(&data.data).map(|notice| BlockedHolder { dir, notice, since: data.zxid }),
                );
            }
        }
        Ok(())
    }
}

/// The confirmed cycles through the holders of the locks in `dirs`. Each wait that is in any appears in at least one.
pub(crate) async fn cycles_through(client: &Handle, dirs: Vec<Arc<str>>) -> Result<Vec<Ring>, LockError> {
    client.engine.query(Request::Sync).await?;
    let asked: BTreeSet<_> = dirs.iter().cloned().collect();
    let graph = CountingReader::new(&client.engine).search(dirs, &mut KnownNotices::new()).await?;
    let (mut cycles, mut shown) = (Vec::new(), BTreeSet::new());
    for (id, holder) in graph.holders.iter().enumerate() {
        if asked.contains(&holder.dir)
            && !shown.contains(&id)
            && let Some(cycle) = graph.cycle(id)
        {
            cycles.push(Ring::new(&graph, &cycle, &client.locate("", "")));
            shown.extend(cycle);
        }
    }
    Ok(cycles)
}
