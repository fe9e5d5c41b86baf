//! A deterministic simulation of several processes and a ZooKeeper ensemble, on the real engine and lock futures.
//!
//! ```text
//! callers -> real Client and Engine -> sockets -> network -> ensemble
//! `---------------- one process ------------'
//! ```
//!
//! Time, the network, the client's sockets and the servers are models. The ensemble follows ZooKeeper's source and
//! knows nothing of leases, so it can prove the lease wrong. Three checks watch the runs: `occupancy` sees who is
//! inside which lock, the `world` compares each lease with the leader's timer for its session, and every random
//! schedule has to end all its calls and delete all its nodes once its faults have stopped.
//!
//! A random schedule that fails names its seed. `SIMULATION_SEED=n` runs that one alone, `SIMULATION_SCHEDULES=n` runs
//! more of them, and `SIMULATION_FINE_GRID=1` searches a finer grid of timings.

mod callers;
mod clock;
mod ensemble;
mod executor;
mod faults;
mod network;
mod occupancy;
mod packets;
mod probe;
mod process;
mod rival;
mod sockets;
mod tests;
mod transaction;
mod world;

use std::collections::BTreeMap;
use std::time::Duration;

/// Names one TCP connection, between a client and a server or between a learner and its leader.
type ConnectionId = u64;
/// How often each thing has happened, by its name.
type Tally = BTreeMap<String, u64>;

/// The simulated callers share this read-write lock with the rival.
const READ_WRITE_PATH: &str = "/app/rw";

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}
