//! Overload stays with the calls that cause it.
//!
//! These tests count nodes, requests, bytes and kinds of error, at sizes that an unoptimised build bears. The benchmark
//! measures time and memory.

pub(crate) mod rig;
mod shared_locks;
mod slow_link;
mod slow_responses;
mod timeouts;
mod waiting_for_marks;
