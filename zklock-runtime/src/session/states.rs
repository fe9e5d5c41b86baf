//! Connection states, for logs and dashboards.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::mpsc::error::TryRecvError;

use crate::signal::Listener;

/// How a client stands with ZooKeeper. To learn whether a lock is still held, ask [`HeldLock`](crate::HeldLock).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConnectionState {
    /// Connected for the first time.
    Connected,
    /// The connection broke. Holders keep their locks until the lease runs out.
    Suspended,
    /// The session expired, or the outage has outlasted the lease. The client keeps trying.
    Lost,
    /// Connected again, with the same session or a new one.
    Reconnected,
}

/// A [`Stream`](futures_core::Stream) of a client's states. See [`Client::states`](crate::Client::states).
pub struct ConnectionStates {
    /// Filled under the engine's mutex, to keep the order. It is never awaited, so no waker runs there.
    pub(crate) states: UnboundedReceiver<ConnectionState>,
    pub(crate) listener: Listener,
}

impl ConnectionStates {
    /// The next state, or `None` once the client has shut down. Cancel safe.
    pub async fn next(&mut self) -> Option<ConnectionState> {
        futures_util::StreamExt::next(self).await
    }
}

impl fmt::Debug for ConnectionStates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectionStates").finish_non_exhaustive()
    }
}

impl futures_core::Stream for ConnectionStates {
    type Item = ConnectionState;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.listener.arm(cx);
        match self.states.try_recv() {
            Err(TryRecvError::Empty) => Poll::Pending,
            next => Poll::Ready(next.ok()),
        }
    }
}
