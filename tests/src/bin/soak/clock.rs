//! The clock that all processes of one machine share.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A reading of the shared clock.
pub(crate) type Time = Duration;

pub(crate) fn now() -> Time {
    clock_gettime(ClockId::Monotonic).try_into().expect("the monotonic clock is not negative")
}
