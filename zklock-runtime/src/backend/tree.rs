//! ZooKeeper's data model in memory: nodes, sequence counters, ephemeral owners and one-shot watches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::messages::{Change, DIR_MARK, Event, Fault, NodeData, Reply, Request, Response, WatchId};
use crate::names::path;

/// A session, as the tree knows it.
pub(crate) type Owner = i64;

struct Znode {
    stat: NodeData,
    children: BTreeSet<String>,
    data_watches: Vec<(Owner, WatchId)>,
    child_watches: Vec<(Owner, WatchId)>,
}

#[derive(Default)]
pub(crate) struct Tree {
    nodes: BTreeMap<Arc<str>, Znode>,
    watched: BTreeMap<(Owner, WatchId), Arc<str>>,
    /// The watches on nodes that do not exist.
    awaited: BTreeMap<Arc<str>, Vec<(Owner, WatchId)>>,
    zxid: i64,
    /// Notifications that the user of the tree has yet to deliver.
    pub(crate) fired: Vec<(Owner, Event)>,
}

impl Tree {
    pub(crate) fn new() -> Self {
        // Tokens rise across restarts of the process, since no write takes less than a nanosecond.
        Self::starting_at(wall_clock().as_nanos() as i64)
    }

    pub(crate) fn starting_at(zxid: i64) -> Self {
        let mut tree = Self { zxid, ..Self::default() };
        tree.insert("/".into(), &[], 0);
        tree
    }

    pub(crate) fn apply(&mut self, owner: Owner, identity: &str, request: Request) -> Response {
        match request {
            Request::Sync => Ok(Reply::Done),
            Request::Check(path) => self.node(&path).map(|_| Reply::Done),
            Request::MakeDir { path, persistent } => {
                self.create(path, if persistent { &[] } else { DIR_MARK }, 0).map(|()| Reply::Done)
            }
            Request::Create(node) => {
                let sequence = self.node(split(&node.prefix).0)?.stat.next_sequence;
                self.create(format!("{}{sequence:010}", node.prefix).into(), node.data(identity), owner)?;
                Ok(Reply::Created { sequence, zxid: Some(self.zxid) })
            }
            Request::CreateFirst { dir, node } => {
                self.create(dir, DIR_MARK, 0)?;
                self.apply(owner, identity, Request::Create(node))
            }
            Request::List(path, watch) => {
                let node = self.watch(path, owner, watch, |node| &mut node.child_watches)?;
                Ok(Reply::Children(node.children.iter().cloned().collect()))
            }
            Request::ListOwn(dir) => {
                let is_own = |name: &&String| {
                    self.nodes.get(&path::join(&dir, name)).is_some_and(|node| node.stat.owner == owner)
                };
                let children = self.nodes.get(&dir).into_iter().flat_map(|node| &node.children);
                Ok(Reply::Children(children.filter(is_own).cloned().collect()))
            }
            Request::Read(path, watch) => {
                Ok(Reply::Node(self.watch(path, owner, watch, |node| &mut node.data_watches)?.stat.clone()))
            }
            Request::Exists(path, watch) => {
                let exists = self.watch(path.clone(), owner, Some(watch), |node| &mut node.data_watches).is_ok();
                if !exists {
                    self.awaited.entry(path.clone()).or_default().push((owner, watch));
                    self.watched.insert((owner, watch), path);
                }
                Ok(Reply::Exists(exists))
            }
            Request::Write(path, data) => {
                let node = self.node(&path)?;
                node.stat.data = data.to_vec();
                node.stat.version = node.stat.version.wrapping_add(1);
                let watches = std::mem::take(&mut node.data_watches);
                self.fire(watches, false);
                Ok(Reply::Done)
            }
            Request::Delete(path) => self.delete(&path).map(|()| Reply::Done),
            Request::DeleteAll(paths) => {
                paths.iter().try_for_each(|path| self.check_empty(path))?;
                paths.iter().try_for_each(|path| self.delete(path)).map(|()| Reply::Done)
            }
            Request::Fenced { node, path, change } => {
                self.node(&node)?;
                self.change(path, change)
            }
            Request::WriteAll(requests) => Ok(Reply::Each(self.write_all(owner, identity, requests))),
            Request::ReadAll(requests) => {
                Ok(Reply::Each(requests.into_iter().map(|request| self.apply(owner, identity, request)).collect()))
            }
        }
    }

    /// Only the first step of each change can fail, so it is all or nothing.
    fn change(&mut self, path: Arc<str>, change: Change) -> Response {
        match change {
            Change::Create(data) => self.create(path, &data, 0)?,
            Change::Replace(data) => self.delete(&path).and_then(|()| self.create(path, &data, 0))?,
            Change::Remove => self.delete(&path)?,
            Change::Rehearse(data) => {
                self.create(path.clone(), &data, 0)?;
                let node = self.node(&path)?.stat.clone();
                return self.delete(&path).map(|()| Reply::Node(node));
            }
        }
        Ok(Reply::Done)
    }

    /// The writes of one group do not depend on each other, so each can be checked before any is applied.
    fn write_all(&mut self, owner: Owner, identity: &str, requests: Vec<Request>) -> Vec<Response> {
        let failure =
            requests.iter().enumerate().find_map(|(index, request)| Some((index, self.check(request).err()?)));
        if let Some((failed, fault)) = failure {
            let fault_at = |index| if index == failed { fault.clone() } else { Fault::RolledBack };
            return (0..requests.len()).map(|index| Err(fault_at(index))).collect();
        }
        let apply = |request| {
            // Each node that a request creates takes the next zxid, and the transaction is to have one for all.
            let before = self.zxid;
            if matches!(request, Request::CreateFirst { .. }) {
                self.zxid -= 1;
            }
            let response = self.apply(owner, identity, request);
            self.zxid = before;
            response
        };
        let responses = requests.into_iter().map(apply).collect();
        self.zxid += 1;
        responses
    }

    fn check(&mut self, write: &Request) -> Result<(), Fault> {
        match write {
            Request::Create(node) => self.node(split(&node.prefix).0).map(drop),
            Request::CreateFirst { dir, .. } if self.nodes.contains_key(dir) => Err(Fault::Exists),
            Request::CreateFirst { dir, .. } => self.node(split(dir).0).map(drop),
            Request::Delete(path) => self.check_empty(path),
            _ => Ok(()),
        }
    }

    pub(crate) fn unwatch(&mut self, owner: Owner, watch: WatchId) {
        let Some(path) = self.watched.remove(&(owner, watch)) else { return };
        if let Some(node) = self.nodes.get_mut(&path) {
            node.data_watches.retain(|set| *set != (owner, watch));
            node.child_watches.retain(|set| *set != (owner, watch));
        } else if let Some(watches) = self.awaited.get_mut(&path) {
            watches.retain(|set| *set != (owner, watch));
            if watches.is_empty() {
                self.awaited.remove(&path);
            }
        }
    }

    pub(crate) fn unwatch_all(&mut self, owner: Owner) {
        let watches: Vec<_> = self.watched.range((owner, 0)..(owner + 1, 0)).map(|(set, _)| set.1).collect();
        watches.into_iter().for_each(|watch| self.unwatch(owner, watch));
    }

    pub(crate) fn end_session(&mut self, owner: Owner) {
        self.unwatch_all(owner);
        for (path, _) in self.ephemerals().into_iter().filter(|(_, stat)| stat.owner == owner) {
            let _ = self.delete(&path);
        }
    }

    /// Oldest first.
    pub(crate) fn ephemerals(&self) -> Vec<(Arc<str>, NodeData)> {
        let owned = self.nodes.iter().filter(|(_, node)| node.stat.owner != 0);
        let mut ephemerals: Vec<_> = owned.map(|(path, node)| (path.clone(), node.stat.clone())).collect();
        ephemerals.sort_by_key(|(_, stat)| stat.zxid);
        ephemerals
    }

    fn check_empty(&mut self, path: &str) -> Result<(), Fault> {
        self.node(path)?.children.is_empty().then_some(()).ok_or(Fault::NotEmpty)
    }

    pub(crate) fn delete(&mut self, path: &str) -> Result<(), Fault> {
        self.check_empty(path)?;
        if let Some(node) = self.nodes.remove(path) {
            self.fire(node.data_watches, true);
            self.fire(node.child_watches, true);
        }
        let (parent, name) = split(path);
        let parent = self.node(parent)?;
        parent.children.remove(name);
        parent.stat.child_count = parent.children.len();
        let watches = std::mem::take(&mut parent.child_watches);
        self.fire(watches, false);
        Ok(())
    }

    fn create(&mut self, path: Arc<str>, data: &[u8], owner: Owner) -> Result<(), Fault> {
        let (parent, name) = split(&path);
        let parent = self.node(parent)?;
        if !parent.children.insert(name.to_owned()) {
            return Err(Fault::Exists);
        }
        parent.stat.child_count = parent.children.len();
        // Like the server's, the counter sticks at its end.
        parent.stat.next_sequence = (parent.stat.next_sequence + 1).min(i32::MAX.into());
        let watches = std::mem::take(&mut parent.child_watches);
        self.fire(watches, false);
        if let Some(watches) = self.awaited.remove(&path) {
            self.fire(watches, false);
        }
        self.insert(path, data, owner);
        Ok(())
    }

    fn insert(&mut self, path: Arc<str>, data: &[u8], owner: Owner) {
        self.zxid += 1;
        let created_ms = wall_clock().as_millis() as i64;
        let stat = NodeData {
            data: data.to_vec(),
            version: 0,
            zxid: self.zxid,
            created_ms,
            owner,
            next_sequence: 0,
            child_count: 0,
        };
        let (children, data_watches, child_watches) = Default::default();
        self.nodes.insert(path, Znode { stat, children, data_watches, child_watches });
    }

    fn node(&mut self, path: &str) -> Result<&mut Znode, Fault> {
        self.nodes.get_mut(path).ok_or(Fault::NoNode)
    }

    fn watch(
        &mut self,
        path: Arc<str>,
        owner: Owner,
        watch: Option<WatchId>,
        watches: fn(&mut Znode) -> &mut Vec<(Owner, WatchId)>,
    ) -> Result<&Znode, Fault> {
        let node = self.nodes.get_mut(&path).ok_or(Fault::NoNode)?;
        if let Some(watch) = watch {
            watches(node).push((owner, watch));
            self.watched.insert((owner, watch), path);
        }
        Ok(node)
    }

    fn fire(&mut self, watches: Vec<(Owner, WatchId)>, deleted: bool) {
        for (owner, watch) in watches {
            self.watched.remove(&(owner, watch));
            self.fired.push((owner, Event::Fired { watch, deleted }));
        }
    }
}

#[cfg(test)]
impl Tree {
    pub(crate) fn set_sequence(&mut self, dir: &str, next: i64) {
        if let Ok(dir) = self.node(dir) {
            dir.stat.next_sequence = next;
        }
    }

    /// Every node but the root, and the number of watches.
    pub(crate) fn contents(&self) -> (Vec<Arc<str>>, usize) {
        (self.nodes.keys().skip(1).cloned().collect(), self.watched.len())
    }
}

fn split(path: &str) -> (&str, &str) {
    (path::parent(path).unwrap_or("/"), path.rsplit('/').next().unwrap_or(path))
}

fn wall_clock() -> std::time::Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
