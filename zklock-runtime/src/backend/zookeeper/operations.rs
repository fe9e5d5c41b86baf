//! Each request as a call of the client crate, and the crate's errors as faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use zookeeper_client::{self as zk, CreateMode, OneshotWatcher};

use super::Ensemble;
use crate::error::{ErrorKind, LockError};
use crate::messages::{DIR_MARK, Fault, NodeData, Reply, Request};
use crate::names::path;

const EPHEMERAL_ON_LOCAL_SESSION: i32 = -120;

pub(super) type CrateResult = Result<(Reply, Option<OneshotWatcher>), zk::Error>;

pub(super) struct Operations {
    pub(super) client: zk::Client,
    pub(super) ensemble: Arc<Ensemble>,
    has_seen_container: AtomicBool,
}

impl Operations {
    pub(super) fn new(client: zk::Client, ensemble: Arc<Ensemble>) -> Self {
        Self { client, ensemble, has_seen_container: AtomicBool::new(false) }
    }

    pub(super) fn options(&self, mode: CreateMode) -> zk::CreateOptions<'_> {
        mode.with_acls(zk::Acls::new(&self.ensemble.acl))
    }

    /// The request is queued by the first poll, so nothing may be awaited before the crate is called.
    pub(super) async fn perform(self: Arc<Self>, request: Request) -> CrateResult {
        let Self { client, ensemble, .. } = &*self;
        match request {
            Request::Sync => client.sync("/").await?,
            Request::Check(path) => {
                let mut multi = client.new_multi_writer();
                multi.add_check_version(&path, -1)?;
                multi.commit().await?;
            }
            Request::MakeDir { path, persistent: true } => {
                client.create(&path, &[], &self.options(CreateMode::Persistent)).await?;
            }
            Request::MakeDir { path, persistent: false } => self.make_container(&path).await?,
            Request::Create(node) => {
                let options = self.options(CreateMode::EphemeralSequential);
                let (stat, sequence) = client.create(&node.prefix, node.data(&ensemble.identity), &options).await?;
                return Ok((Reply::Created { sequence: sequence.into_i64(), zxid: Some(stat.czxid) }, None));
            }
            Request::CreateFirst { .. } => return Ok((self.write_one(request).await?, None)),
            Request::Fenced { node, path, change } => return Ok((self.fenced(&node, &path, &change).await?, None)),
            Request::WriteAll(requests) => return Ok((Reply::Each(self.write_all(&requests).await?), None)),
            Request::ReadAll(requests) => return Ok((Reply::Each(self.read_all(&requests).await?), None)),
            Request::List(path, None) => return Ok((Reply::Children(client.list_children(&path).await?), None)),
            Request::List(path, Some(_)) => {
                let (children, watcher) = client.list_and_watch_children(&path).await?;
                return Ok((Reply::Children(children), Some(watcher)));
            }
            Request::ListOwn(dir) => {
                // The server gives every path that begins with these characters.
                let paths = client.list_ephemerals(&dir).await?;
                let children = paths.iter().filter(|node| path::parent(node).unwrap_or("/") == &*dir);
                let names = children.filter_map(|node| node.rsplit('/').next()).map(str::to_owned);
                return Ok((Reply::Children(names.collect()), None));
            }
            Request::Read(path, None) => {
                let (data, stat) = client.get_data(&path).await?;
                return Ok((node(data, stat), None));
            }
            Request::Read(path, Some(_)) => {
                let (data, stat, watcher) = client.get_and_watch_data(&path).await?;
                return Ok((node(data, stat), Some(watcher)));
            }
            Request::Exists(path, _) => {
                let (stat, watcher) = client.check_and_watch_stat(&path).await?;
                return Ok((Reply::Exists(stat.is_some()), Some(watcher)));
            }
            Request::Write(path, data) => drop(client.set_data(&path, &data, None).await?),
            Request::Delete(path) => client.delete(&path, None).await?,
            Request::DeleteAll(paths) => {
                let mut multi = client.new_multi_writer();
                paths.iter().try_for_each(|path| multi.add_delete(path, None))?;
                multi.commit().await?;
            }
        }
        Ok((Reply::Done, None))
    }

    /// Makes a container that the server will reap even if this process dies before it has created a node there.
    ///
    /// The server reaps only containers that have had a child, so the same transaction creates one and deletes it.
    async fn make_container(&self, path: &str) -> Result<(), zk::Error> {
        let container = self.options(CreateMode::Container);
        // A server that lacks containers says so only outside a multi, so a connection's first ones go by themselves.
        if !self.has_seen_container.load(Ordering::Relaxed) {
            let made = self.client.create(path, DIR_MARK, &container).await;
            self.has_seen_container.fetch_or(matches!(made, Ok(_) | Err(zk::Error::NodeExists)), Ordering::Relaxed);
            return made.map(drop);
        }
        let child = path::join(path, "zklock-probe");
        let mut multi = self.client.new_multi_writer();
        multi.add_create(path, DIR_MARK, &container)?;
        multi.add_create(&child, &[], &container)?;
        multi.add_delete(&child, None)?;
        multi.commit().await?;
        Ok(())
    }
}

pub(super) fn node(data: Vec<u8>, stat: zk::Stat) -> Reply {
    // The server's `cversion` counts one for each child's creation and one for its deletion.
    let next_sequence = i64::from(stat.cversion.wrapping_add(stat.num_children).cast_unsigned() / 2);
    let child_count = stat.num_children.try_into().unwrap_or(0);
    Reply::Node(NodeData {
        data,
        version: stat.version,
        zxid: stat.czxid,
        created_ms: stat.ctime,
        owner: stat.ephemeral_owner,
        next_sequence,
        child_count,
    })
}

/// Tells a definite refusal from an unknown outcome, which breaks the link.
pub(super) fn fault(error: zk::Error) -> Result<Fault, zk::Error> {
    let (kind, message) = match error {
        zk::Error::NoNode => return Ok(Fault::NoNode),
        zk::Error::NodeExists => return Ok(Fault::Exists),
        zk::Error::NotEmpty => return Ok(Fault::NotEmpty),
        zk::Error::Throttled => return Ok(Fault::Throttled),
        zk::Error::NoAuth => {
            (ErrorKind::Denied, "an ACL forbids this; check the client's credentials and the ACLs along the path")
        }
        zk::Error::InvalidAcl => (
            ErrorKind::Denied,
            "the server rejects the client's `acl`; its schemes must be known, and `auth` needs a login",
        ),
        zk::Error::QuotaExceeded => (ErrorKind::Overloaded, "a ZooKeeper quota on the path is used up; raise it"),
        zk::Error::NoChildrenForEphemerals => {
            (ErrorKind::InvalidPath, "the path runs through an ephemeral node; choose another")
        }
        zk::Error::BadArguments(_) => (ErrorKind::InvalidPath, "the server refuses the path; choose another"),
        zk::Error::Unimplemented => (ErrorKind::Config, "the server lacks an operation; use ZooKeeper 3.6 or later"),
        zk::Error::UnexpectedErrorCode(EPHEMERAL_ON_LOCAL_SESSION) => {
            (ErrorKind::Config, "the server allows no ephemeral nodes; set its `localSessionsUpgradingEnabled=true`")
        }
        unknown => return Err(unknown),
    };
    Ok(Fault::Refused(LockError::new(kind, message)))
}
