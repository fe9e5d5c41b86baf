//! The ZooKeeper store, on `zookeeper-client`'s plain operations.
//!
//! That crate's client is used for the life of one connection only. Its own reconnection backs off without a cap,
//! which outlasts a lease; replays old credentials; and expires a session that watches over 128 KiB of paths. So this
//! store polls the crate's task itself, drops it when the connection breaks, and resumes the session with a new one.
//! The task has begun to dial by then, so the server may see one connection that closes without a word.

mod dial;
#[cfg(feature = "kerberos")]
mod kerberos;
mod link;
#[cfg(feature = "tls")]
mod tls;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use zookeeper_client::SessionInfo;

pub(crate) use self::dial::Ensemble;
use self::link::Link;
use super::{Command, Event, SessionId};

pub(crate) struct ZooKeeper {
    ensemble: Arc<Ensemble>,
    slots: BTreeMap<SessionId, Slot>,
}

#[derive(Default)]
struct Slot {
    phase: Phase,
    session: Option<SessionInfo>,
    /// The index of the host last connected to. The next dial tries it last.
    host: Option<usize>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Down,
    Dialing(BoxFuture<'static, Result<(Link, usize), Event>>),
    Up(Box<Link>),
    Closing(BoxFuture<'static, ()>),
}

impl ZooKeeper {
    pub(crate) fn new(ensemble: Ensemble) -> Self {
        Self { ensemble: Arc::new(ensemble), slots: BTreeMap::new() }
    }

    /// Starts a command. Call [`Self::poll`] afterwards.
    pub(crate) fn apply(&mut self, session: SessionId, command: Command) {
        let slot = self.slots.entry(session).or_default();
        match (command, &mut slot.phase) {
            (Command::Dial { resume, patience }, _) => {
                slot.session = slot.session.take().filter(|_| resume);
                let dial = self.ensemble.clone().dial(slot.session.clone(), slot.host, patience);
                let malformed = |_| Err(Event::Down("the server's greeting was malformed".into()));
                let dial = AssertUnwindSafe(dial).catch_unwind().map(move |dialled| dialled.unwrap_or_else(malformed));
                slot.phase = Phase::Dialing(dial.boxed());
            }
            (Command::Send(request), Phase::Up(link)) => link.send(request),
            (Command::Unwatch(watch), Phase::Up(link)) => link.unwatch(watch),
            (Command::Send(_) | Command::Unwatch(_), _) => {}
            (Command::Close, phase) => {
                *phase = Phase::Closing(match std::mem::take(phase) {
                    Phase::Up(link) => link.close().boxed(),
                    _ => std::future::ready(()).boxed(),
                });
            }
        }
    }

    /// Does all the I/O that is possible now, and gives what came of it.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Vec<(SessionId, Event)> {
        let mut events = Vec::new();
        self.slots.retain(|&session, slot| slot.poll(cx, &mut |event| events.push((session, event))).is_pending());
        events
    }
}

impl Slot {
    /// Ready once the session is closed.
    fn poll(&mut self, cx: &mut Context<'_>, report: &mut impl FnMut(Event)) -> Poll<()> {
        if let Phase::Dialing(dial) = &mut self.phase {
            match std::task::ready!(dial.poll_unpin(cx)) {
                Ok((link, host)) => {
                    report(Event::Up { timeout: Some(link.session_timeout()) });
                    (self.session, self.host) = (Some(link.session()), Some(host));
                    self.phase = Phase::Up(Box::new(link));
                }
                Err(event) => {
                    report(event);
                    self.phase = Phase::Down;
                }
            }
        }
        match &mut self.phase {
            Phase::Up(link) => {
                // The crate trusts the server's replies. A panic of its must not stop the thread that ends leases.
                let polled = catch_unwind(AssertUnwindSafe(|| link.poll(cx, report)));
                if let Err(reason) = polled.unwrap_or_else(|_| Err("the server's reply was malformed".into())) {
                    report(Event::Down(reason));
                    self.phase = Phase::Down;
                }
                Poll::Pending
            }
            Phase::Closing(closing) => closing.poll_unpin(cx).map(|()| report(Event::Closed)),
            Phase::Down | Phase::Dialing(_) => Poll::Pending,
        }
    }
}
