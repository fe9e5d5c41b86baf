//! The state of a connection, as users see it.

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
