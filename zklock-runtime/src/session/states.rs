//! Connection states, for logs and dashboards.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::mpsc::UnboundedReceiver;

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
#[derive(Debug)]
pub struct ConnectionStates(pub(crate) UnboundedReceiver<ConnectionState>);

impl ConnectionStates {
    /// The next state, or `None` once the client has shut down. Cancel safe.
    pub async fn next(&mut self) -> Option<ConnectionState> {
        self.0.recv().await
    }
}

impl futures_core::Stream for ConnectionStates {
    type Item = ConnectionState;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_recv(cx)
    }
}
