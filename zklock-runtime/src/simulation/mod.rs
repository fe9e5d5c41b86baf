//! A deterministic simulation of several processes and a ZooKeeper ensemble, on the real engine and lock futures.
//!
//! ```text
//! callers -> real Client and Engine -> backend -> network -> ensemble
//! `---------------- one process ------------'
//! ```
//!
//! Time, the network, the client's sockets and the servers are models. The ensemble follows ZooKeeper's source and
//! knows nothing of leases, so it can prove the lease wrong. Two checks watch every run: the `ledger` sees who is
//! inside which lock, and the `world` compares each lease with the leader's timer for its session.
//!
//! A random schedule that fails names its seed. `ZKLOCK_SEED=n` runs that one alone, `ZKLOCK_SCHEDULES=n` runs more of
//! them, and `ZKLOCK_FINE_GRID=1` searches a finer grid of timings.

mod backend;
mod callers;
mod clock;
mod ensemble;
mod executor;
mod ledger;
mod network;
mod packets;
mod probe;
mod process;
mod rival;
mod tests;
mod weather;
mod world;

use std::time::Duration;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}
