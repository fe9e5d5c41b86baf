//! The ZooKeeper store, on `zookeeper-client`'s plain operations.
//!
//! That crate's client is used for the life of one connection only. Its own reconnection backs off without a cap,
//! which outlasts a lease; replays old credentials; and expires a session that watches over 128 KiB of paths. So this
//! store polls the crate's task itself, drops it when the connection breaks, and resumes the session with a new one.
//! The task has begun to dial by then, so the server may see one connection that closes without a word.

mod blocking;
mod credentials;
mod dial;
mod ensemble;
mod handshake;
#[cfg(feature = "kerberos")]
mod kerberos;
mod link;
mod multi;
mod nagle;
mod operations;
mod server;
mod session_timeout;
#[cfg(feature = "tls")]
mod tls;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::dispatcher::{Dispatch, with_default};

use self::dial::{Dialled, Resumable};
pub(crate) use self::ensemble::Ensemble;
use self::link::Link;
use crate::messages::{Command, Event, SessionId};
use crate::signal::contain_panic;

pub(crate) struct ZooKeeper {
    ensemble: Arc<Ensemble>,
    sessions: BTreeMap<SessionId, ServerSession>,
}

/// One of a client's sessions, across the links that carry it in turn.
#[derive(Default)]
struct ServerSession {
    state: LinkState,
    resumable: Option<Resumable>,
    /// The index of the server last connected to. The next dial tries it last.
    last_server: Option<usize>,
    has_panicked: bool,
}

#[derive(Default)]
enum LinkState {
    #[default]
    Down,
    Dialing(BoxFuture<'static, Result<Dialled, Event>>),
    Up(Box<Link>),
    /// The dial or the link has panicked, which is yet to be reported.
    Panicked,
    Closing(BoxFuture<'static, ()>),
}

impl ZooKeeper {
    pub(crate) fn new(ensemble: Ensemble) -> Self {
        Self { ensemble: Arc::new(ensemble), sessions: BTreeMap::new() }
    }

    /// Starts a command. Call [`Self::poll`] afterwards.
    pub(crate) fn apply(&mut self, id: SessionId, command: Command) {
        let session = self.sessions.entry(id).or_default();
        session.guarded(|session| session.apply(command, &self.ensemble));
    }

    /// Does all the I/O that is possible now, and gives what came of it.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Vec<(SessionId, Event)> {
        let mut events = Vec::new();
        self.sessions.retain(|&id, session| {
            loop {
                // After a panic the session has a state that the next round reports.
                if let Some(polled) = session.guarded(|session| session.poll(cx, &mut |event| events.push((id, event))))
                {
                    return polled.is_pending();
                }
            }
        });
        events
    }
}

impl ServerSession {
    /// Runs the client crate's code, and gives up the connection if that panics.
    ///
    /// The crate can panic on a malformed reply, and it calls the application's log subscriber, which can panic too. In
    /// case it was the subscriber, the crate logs nothing for this session from then on.
    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let is_silenced = self.has_panicked;
        let work = AssertUnwindSafe(|| work(self));
        let outcome =
            if is_silenced { with_default(&Dispatch::none(), || catch_unwind(work)) } else { catch_unwind(work) };
        let payload = match outcome {
            Ok(value) => return Some(value),
            Err(payload) => payload,
        };
        self.has_panicked = true;
        let next = match self.state {
            LinkState::Closing(_) => LinkState::Closing(std::future::ready(()).boxed()),
            _ => LinkState::Panicked,
        };
        let broken = std::mem::replace(&mut self.state, next);
        contain_panic(|| drop(broken));
        contain_panic(|| drop(payload));
        None
    }

    fn apply(&mut self, command: Command, ensemble: &Arc<Ensemble>) {
        match (command, &mut self.state) {
            (Command::Dial { resume, limit }, _) => {
                if !resume {
                    self.resumable = None;
                }
                self.state =
                    LinkState::Dialing(ensemble.clone().dial(self.resumable.clone(), self.last_server, limit).boxed());
            }
            (Command::Send(request), LinkState::Up(link)) => link.send(request),
            (Command::Unwatch(watch), LinkState::Up(link)) => link.unwatch(watch),
            (Command::Send(_) | Command::Unwatch(_), _) => {}
            (Command::Close, state) => {
                if let LinkState::Up(link) =
                    std::mem::replace(state, LinkState::Closing(std::future::ready(()).boxed()))
                {
                    *state = LinkState::Closing(link.close().boxed());
                }
            }
        }
    }

    /// Ready once the session is closed.
    fn poll(&mut self, cx: &mut Context<'_>, report: &mut impl FnMut(Event)) -> Poll<()> {
        if let LinkState::Dialing(dial) = &mut self.state {
            match std::task::ready!(dial.poll_unpin(cx)) {
                Ok(Dialled { link, session, server, handshake_started }) => {
                    report(Event::Up { timeout: Some(link.session_timeout()), started: handshake_started });
                    (self.resumable, self.last_server) = (Some(session), Some(server));
                    self.state = LinkState::Up(Box::new(link));
                }
                Err(event) => {
                    report(event);
                    self.state = LinkState::Down;
                }
            }
        }
        match &mut self.state {
            LinkState::Up(link) => {
                if let Err(reason) = link.poll(cx, report) {
                    report(Event::Down(reason));
                    self.state = LinkState::Down;
                }
                Poll::Pending
            }
            LinkState::Panicked => {
                report(Event::Down("the server's reply was malformed, or a log subscriber panicked".into()));
                self.state = LinkState::Down;
                Poll::Pending
            }
            LinkState::Closing(closing) => closing.poll_unpin(cx).map(|()| report(Event::Closed)),
            LinkState::Down | LinkState::Dialing(_) => Poll::Pending,
        }
    }
}
