//! The lease: how long this process may be sure that the ensemble has not expired its session.
//!
//! A server that is cut off from its peers answers pings and reads, and a cut-off leader answers `sync` too, so only a
//! write proves a quorum. But a follower tells the leader that a session is alive only with its next ping reply. So:
//! note the time `s`; send `sync` and await it; then send any write. Once that succeeds, the session lasts until at
//! least `s + 0.55 T`, where `T` is the negotiated timeout. The lease runs to `s + T/2`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::clock::Moment;

/// Shared with holders, who compare it with the clock themselves.
#[derive(Default)]
pub(crate) struct Lease(AtomicU64);

impl Lease {
    pub(crate) fn end(&self) -> Moment {
        Moment(self.0.load(Ordering::Acquire))
    }

    pub(super) fn set_end(&self, end: Moment) {
        self.0.store(end.0, Ordering::Release);
    }
}

/// Every interval that follows from a session timeout.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing(pub(crate) Duration);

impl Timing {
    pub(crate) fn lease(self) -> Duration {
        self.0 / 2
    }

    /// From the end of the lease to the earliest expiry.
    pub(crate) fn margin(self) -> Duration {
        self.0 / 20
    }

    pub(super) fn renewal(self) -> Duration {
        self.0 / 6
    }

    /// How long a server may keep silent. Renewal plus twice this is within the lease, which leaves time for another.
    pub(super) fn patience(self) -> Duration {
        (self.0 / 10).max(Duration::from_millis(250))
    }

    /// The longest pause between dials while there is a lease to save.
    pub(super) fn hurried_backoff(self) -> Duration {
        self.0 / 40
    }
}
