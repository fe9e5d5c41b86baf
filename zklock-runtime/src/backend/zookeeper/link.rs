//! One connection to one server.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, BoxFuture, MaybeDone, abortable, maybe_done};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use zookeeper_client::{self as zk, OneshotWatcher, SessionState};

use super::Ensemble;
use super::operations::{CrateResult, Operations, fault};
use crate::messages::{Event, Request, WatchId};

const CLOSE_LIMIT: Duration = Duration::from_secs(1);

pub(super) struct Link {
    /// The crate's session task. It runs only while this link polls it.
    task: BoxFuture<'static, ()>,
    operations: Arc<Operations>,
    pending: VecDeque<(Option<WatchId>, MaybeDone<BoxFuture<'static, CrateResult>>)>,
    /// The watches that are still wanted; without a handle until their request is answered.
    wanted: BTreeMap<WatchId, Option<AbortHandle>>,
    watchers: FuturesUnordered<Abortable<BoxFuture<'static, (WatchId, zk::WatchedEvent)>>>,
}

impl Link {
    pub(super) fn new(client: zk::Client, task: BoxFuture<'static, ()>, ensemble: Arc<Ensemble>) -> Self {
        let (pending, wanted, watchers) = Default::default();
        Self { task, operations: Arc::new(Operations::new(client, ensemble)), pending, wanted, watchers }
    }

    pub(super) fn session(&self) -> zk::SessionInfo {
        self.operations.client.session().clone()
    }

    pub(super) fn session_timeout(&self) -> Duration {
        self.operations.client.session_timeout()
    }

    pub(super) fn send(&mut self, request: Request) {
        let watch = request.watch();
        self.wanted.extend(watch.map(|watch| (watch, None)));
        let mut result = maybe_done(self.operations.clone().perform(request).boxed());
        // The first poll calls the crate, which queues the request there and then: the order is kept.
        let _ = result.poll_unpin(&mut Context::from_waker(Waker::noop()));
        self.pending.push_back((watch, result));
    }

    pub(super) fn unwatch(&mut self, watch: WatchId) {
        if let Some(Some(watcher)) = self.wanted.remove(&watch) {
            watcher.abort();
        }
    }

    /// Reports all that has arrived, replies first. Fails, with the reason, once the link is of no more use.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, report: &mut impl FnMut(Event)) -> Result<(), String> {
        let ended = self.task.poll_unpin(cx).is_ready();
        while let Some((watch, result)) = self.pending.front_mut() {
            let _ = result.poll_unpin(cx);
            let (watch, Some(result)) = (*watch, std::pin::Pin::new(result).take_output()) else { break };
            self.pending.pop_front();
            let (response, watcher) = match result {
                Ok((reply, watcher)) => (Ok(reply), watcher),
                Err(error) => (Err(fault(error).map_err(|unknown| format!("the connection broke ({unknown})"))?), None),
            };
            if let Some(watch) = watch {
                self.keep(watch, watcher);
            }
            report(Event::Response(response));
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
        let _ = tokio::time::timeout(CLOSE_LIMIT, closed).await;
    }
}
