//! The parts of the benchmark. Each measures one thing and prints its part of the report.

pub(crate) mod features;
pub(crate) mod lock_delay;
pub(crate) mod ordinary;
pub(crate) mod round_trips;
pub(crate) mod setting;
pub(crate) mod throughput;
pub(crate) mod warm_up;
