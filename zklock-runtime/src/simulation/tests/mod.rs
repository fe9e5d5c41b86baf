//! What the simulation checks.

mod lease_grid;
mod liveness;
mod marks;
mod overload;
mod random;
mod rings;
mod watching;

use std::time::Duration;

/// `tickTime`, as shipped.
const TICK: Duration = Duration::from_secs(2);
