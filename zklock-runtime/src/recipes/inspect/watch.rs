//! Following locks as they change.
//!
//! A [`Watch`] repeats an ordinary survey whenever something that the last one read is outdated, and gives the result
//! if it differs. It works only while it is polled. Changes that come meanwhile set one flag, so nothing piles up
//! behind a slow reader.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};

use super::reader::{Reader, ResponseCache};
use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};
use crate::messages::Request;
use crate::time::Moment;

/// The pause after `Unavailable`. It is short because the session has a backoff of its own.
const PAUSE_IN_OUTAGE: Duration = Duration::from_millis(100);
/// The pause after an error that somebody has to mend, such as `Denied`.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);

/// A [`Stream`](futures_core::Stream) of the state of locks: the present one, and then the newest after each change.
///
/// [`Lock::watch`](crate::Lock::watch) and [`Client::watch_under`](crate::Client::watch_under) make one. It starts when
/// it is first polled, and dropping it removes its watches. States that come and go between two reads are skipped.
///
/// | Event | The stream gives |
/// |---|---|
/// | A reconnection, or a new session | The new state, if it differs |
/// | No server answers for `connect_timeout` | `Unavailable` once, and the state when a server answers again |
/// | An ACL hides a node, or the client would watch over 100,000 | `Denied` or `Overloaded` once, and the state when that is mended |
/// | A bad path or option | That error, and then its end |
/// | The client shuts down | Its end |
///
/// A state is news from a moment ago, and no proof that somebody holds a lock now. A change costs one listing and a read of
/// each new node. Since a server can drop a watch in silence, everything is also read again once in each session timeout.
#[must_use = "a watch does nothing until it is polled"]
pub struct Watch<T>(BoxStream<'static, Result<T, LockError>>);

impl<T> Watch<T> {
    /// The next state, or `None` once the client has shut down. Cancel safe.
    pub async fn next(&mut self) -> Option<Result<T, LockError>> {
        self.0.next().await
    }
}

/// Reads the state at these paths.
pub(super) type Survey<T> = for<'a> fn(Reader<'a>, &'a [Arc<str>]) -> BoxFuture<'a, Result<T, LockError>>;

impl<T: Clone + PartialEq + Send + 'static> Watch<T> {
    pub(super) fn new(client: Arc<Handle>, paths: Vec<Arc<str>>, survey: Survey<T>) -> Self {
        let watcher = Watcher {
            client,
            paths,
            survey,
            cache: ResponseCache::default(),
            watch_state: WatchState::New,
            given: None,
        };
        let states = stream::unfold(watcher, |mut watcher| async move { Some((watcher.next().await?, watcher)) });
        Self(states.fuse().boxed())
    }

    pub(crate) fn failed(error: LockError) -> Self {
        Self(stream::iter([Err(error)]).boxed())
    }
}

impl<T> futures_core::Stream for Watch<T> {
    type Item = Result<T, LockError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}

struct Watcher<T> {
    client: Arc<Handle>,
    paths: Vec<Arc<str>>,
    survey: Survey<T>,
    cache: ResponseCache,
    watch_state: WatchState,
    /// The last item, which is not given twice in a row.
    given: Option<Result<T, ErrorKind>>,
}

#[derive(Clone, Copy)]
enum WatchState {
    New,
    /// The watches are set. A server may drop one in silence, as it does if the client may not read the node when the
    /// watch fires. So everything is read again at `audit`, a session timeout after that was last done.
    Following {
        audit: Moment,
    },
    /// The last survey has failed, and the next comes after this pause.
    Retrying(Duration),
    /// The engine has failed.
    Ended,
}

impl<T: Clone + PartialEq> Watcher<T> {
    async fn next(&mut self) -> Option<Result<T, LockError>> {
        loop {
            let engine = &self.client.engine;
            match self.watch_state {
                WatchState::New => {}
                WatchState::Following { audit: Moment::NEVER } => self.cache.changes.raised().await,
                WatchState::Following { audit } => {
                    engine.clock.within(audit.since(engine.clock.now()), self.cache.changes.raised()).await;
                }
                WatchState::Retrying(pause) => {
                    engine.clock.within(pause, engine.shutdown_requested()).await;
                }
                WatchState::Ended => return None,
            }
            let state = self.newest_state().await;
            if let Err(error) = &state {
                let is_outage = error.kind() == ErrorKind::Unavailable;
                self.watch_state = WatchState::Retrying(if is_outage { PAUSE_IN_OUTAGE } else { PAUSE_AFTER_REFUSAL });
                match self.client.engine.update(|protocol| protocol.is_shutting_down()) {
                    Ok(false) => {}
                    Ok(true) => return None,
                    Err(failure) => {
                        self.watch_state = WatchState::Ended;
                        return Some(Err(failure));
                    }
                }
            }
            let item = Some(state.clone().map_err(|error| error.kind()));
            if item != self.given {
                self.given = item;
                return Some(state);
            }
        }
    }

    /// The reader may have left a survey half done for long, so one that a change has overtaken is repeated. That is
    /// done only once, or a busy lock would never be reported.
    async fn newest_state(&mut self) -> Result<T, LockError> {
        {
            let state = self.take_survey().await?;
            if !self.cache.changes.is_set() {
                return Ok(state);
            }
        }
        self.take_survey().await
    }

    async fn take_survey(&mut self) -> Result<T, LockError> {
        let engine = &self.client.engine;
        let is_audit = !matches!(self.watch_state, WatchState::Following { audit } if engine.clock.now() < audit);
        if is_audit {
            // A follower may lag, and a caller that has just taken a lock expects to see it.
            engine.query(Request::Sync).await.map_err(|error| error.at(self.paths.first().map_or("", |path| path)))?;
            self.cache.invalidate();
        }
        self.cache.begin_survey();
        let state = (self.survey)(Reader::through(&self.client, &self.cache), &self.paths).await;
        self.cache.end_survey();
        if is_audit {
            let audit = engine.timing().map_or(Moment::NEVER, |timing| engine.clock.now() + timing.0);
            self.watch_state = WatchState::Following { audit };
        }
        state
    }
}
