//! One connection to one server.

use std::collections::{BTreeMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, BoxFuture, MaybeDone, abortable, maybe_done};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use zookeeper_client::MultiWriteResult::Create;
use zookeeper_client::{self as zk, CreateMode, OneshotWatcher, SessionState};

use super::Ensemble;
use crate::error::{ErrorKind, LockError};
use crate::store::{DIR_MARK, Event, Fault, NodeData, Reply, Request, WatchId};

const CLOSE_LIMIT: Duration = Duration::from_secs(1);
const EPHEMERAL_ON_LOCAL_SESSION: i32 = -120;

type Response = Result<(Reply, Option<OneshotWatcher>), zk::Error>;

pub(super) struct Link {
    /// The crate's session task. It runs only while this link polls it.
    task: BoxFuture<'static, ()>,
    operations: Arc<Operations>,
    pending: VecDeque<(Option<WatchId>, MaybeDone<BoxFuture<'static, Response>>)>,
    /// The watches that are still wanted; without a handle until their request is answered.
    wanted: BTreeMap<WatchId, Option<AbortHandle>>,
    watchers: FuturesUnordered<Abortable<BoxFuture<'static, (WatchId, zk::WatchedEvent)>>>,
}

impl Link {
    pub(super) fn new(client: zk::Client, task: BoxFuture<'static, ()>, ensemble: Arc<Ensemble>) -> Self {
        let (pending, wanted, watchers) = Default::default();
        Self { task, operations: Arc::new(Operations { client, ensemble }), pending, wanted, watchers }
    }

    pub(super) fn session(&self) -> zk::SessionInfo {
        self.operations.client.session().clone()
    }

    pub(super) fn session_timeout(&self) -> Duration {
        self.operations.client.session_timeout()
    }

    pub(super) fn send(&mut self, request: Request) {
        let watch = match request {
            Request::List(_, watch) | Request::Read(_, watch) => watch,
            _ => None,
        };
        self.wanted.extend(watch.map(|watch| (watch, None)));
        let mut response = maybe_done(self.operations.clone().perform(request).boxed());
        // The first poll calls the crate, which queues the request there and then: the order is kept.
        let _ = response.poll_unpin(&mut Context::from_waker(Waker::noop()));
        self.pending.push_back((watch, response));
    }

    pub(super) fn unwatch(&mut self, watch: WatchId) {
        if let Some(Some(watcher)) = self.wanted.remove(&watch) {
            watcher.abort();
        }
    }

    /// Reports all that has arrived, replies first. Fails, with the reason, once the link is of no more use.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, report: &mut impl FnMut(Event)) -> Result<(), String> {
        let ended = self.task.poll_unpin(cx).is_ready();
        while let Some((watch, response)) = self.pending.front_mut() {
            let _ = response.poll_unpin(cx);
            let (watch, Some(response)) = (*watch, std::pin::Pin::new(response).take_output()) else { break };
            self.pending.pop_front();
            let (answer, watcher) = match response {
                Ok((reply, watcher)) => (Ok(reply), watcher),
                Err(error) => (Err(fault(error)?), None),
            };
            if let Some(watch) = watch {
                self.keep(watch, watcher);
            }
            report(Event::Answer(answer));
        }
        if self.pending.is_empty() {
            self.pending.shrink_to(64);
        }
        if ended || self.operations.client.state() != SessionState::SyncConnected {
            return Err("the connection broke".into());
        }
        while let Poll::Ready(Some(fired)) = self.watchers.poll_next_unpin(cx) {
            if let Ok((watch, event)) = fired {
                self.wanted.remove(&watch);
                report(Event::Fired { watch, deleted: event.event_type == zk::EventType::NodeDeleted });
            }
        }
        Ok(())
    }

    /// Dropping a watcher instead removes its watch from the server.
    fn keep(&mut self, watch: WatchId, watcher: Option<OneshotWatcher>) {
        if let (Some(_), Some(watcher)) = (self.wanted.remove(&watch), watcher) {
            let (fired, handle) = abortable(watcher.changed().map(move |event| (watch, event)).boxed());
            self.watchers.push(fired);
            self.wanted.insert(watch, Some(handle));
        }
    }

    /// The crate's task closes the session once the last clone of its client is gone.
    ///
    /// If the connection breaks first, the session is left to expire: the task would dial again, and a Kerberos login
    /// blocks the thread that polls it.
    pub(super) async fn close(self) {
        let Self { mut task, operations, pending, watchers, .. } = self;
        let state = operations.client.state_watcher();
        drop((operations, pending, watchers));
        let closed = std::future::poll_fn(move |cx| match task.poll_unpin(cx) {
            Poll::Pending if state.peek_state() == SessionState::SyncConnected => Poll::Pending,
            _ => Poll::Ready(()),
        });
        let _ = tokio::time::timeout(CLOSE_LIMIT, AssertUnwindSafe(closed).catch_unwind()).await;
    }
}

struct Operations {
    client: zk::Client,
    ensemble: Arc<Ensemble>,
}

impl Operations {
    async fn perform(self: Arc<Self>, request: Request) -> Response {
        let Self { client, ensemble } = &*self;
        let options = |mode: CreateMode| mode.with_acls(zk::Acls::new(&ensemble.acl));
        let node = |data, stat: zk::Stat| {
            Reply::Node(NodeData { data, zxid: stat.czxid, created_ms: stat.ctime, owner: stat.ephemeral_owner })
        };
        match request {
            Request::Sync => client.sync("/").await?,
            Request::Check(path) => {
                let mut multi = client.new_multi_writer();
                multi.add_check_version(&path, -1)?;
                multi.commit().await?;
            }
            Request::MakeDir { path, persistent } => {
                let (mode, data) =
                    if persistent { (CreateMode::Persistent, &[][..]) } else { (CreateMode::Container, DIR_MARK) };
                client.create(&path, data, &options(mode)).await?;
            }
            Request::Create(prefix) => {
                let options = options(CreateMode::EphemeralSequential);
                let (stat, sequence) = client.create(&prefix, ensemble.identity.as_bytes(), &options).await?;
                return Ok((Reply::Created { sequence: sequence.into_i64(), zxid: Some(stat.czxid) }, None));
            }
            Request::CreateFirst { dir, prefix } => {
                let mut multi = client.new_multi_writer();
                multi.add_create(&dir, DIR_MARK, &options(CreateMode::Container))?;
                multi.add_create(&prefix, ensemble.identity.as_bytes(), &options(CreateMode::EphemeralSequential))?;
                // Within a multi only the container has a valid stat, and one transaction has one zxid.
                let [Create { stat, .. }, Create { path, .. }] = &multi.commit().await?[..] else {
                    return Err(zk::Error::MarshallingError);
                };
                let sequence = path.strip_prefix(&*prefix).and_then(|number| number.parse().ok());
                let zxid = (!stat.is_invalid()).then_some(stat.czxid);
                return Ok((Reply::Created { sequence: sequence.ok_or(zk::Error::MarshallingError)?, zxid }, None));
            }
            Request::List(path, None) => return Ok((Reply::Children(client.list_children(&path).await?), None)),
            Request::List(path, Some(_)) => {
                let (children, watcher) = client.list_and_watch_children(&path).await?;
                return Ok((Reply::Children(children), Some(watcher)));
            }
            Request::Read(path, None) => {
                let (data, stat) = client.get_data(&path).await?;
                return Ok((node(data, stat), None));
            }
            Request::Read(path, Some(_)) => {
                let (data, stat, watcher) = client.get_and_watch_data(&path).await?;
                return Ok((node(data, stat), Some(watcher)));
            }
            Request::Write(path, data) => drop(client.set_data(&path, data, None).await?),
            Request::Delete(path) => client.delete(&path, None).await?,
            Request::DeleteAll(paths) => {
                let mut multi = client.new_multi_writer();
                paths.iter().try_for_each(|path| multi.add_delete(path, None))?;
                multi.commit().await?;
            }
        }
        Ok((Reply::Done, None))
    }
}

/// Tells a definite refusal from an unknown outcome, which breaks the link.
fn fault(error: zk::Error) -> Result<Fault, String> {
    let (kind, message) = match error {
        zk::Error::NoNode => return Ok(Fault::NoNode),
        zk::Error::NodeExists => return Ok(Fault::Exists),
        zk::Error::NotEmpty => return Ok(Fault::NotEmpty),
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
        unknown => return Err(format!("the connection broke ({unknown})")),
    };
    Ok(Fault::Refused(LockError::new(kind, message)))
}
