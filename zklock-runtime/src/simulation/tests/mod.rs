//! What the simulation checks.

mod deadlocks;
mod giving_up;
mod large_responses;
mod lease_grid;
mod liveness;
mod marks;
mod overload;
mod random;
mod watching;

use std::time::Duration;

/// `tickTime`, as shipped.
const TICK: Duration = Duration::from_secs(2);
