//! Deadlocks, as `zklock status` shows them.
//!
//! A deadlock is ended just after it has been confirmed. So one shows here for long only if the call that has to fail
//! is frozen, or is of release 0.2.0 and leaves the deadlock to a timeout.

use serde_json::{Value, json};
use zklock_runtime::{Ring, RingWait};

use crate::output::printable;

/// One line for each cycle.
pub(super) fn lines(cycles: &[Ring]) -> String {
    cycles.iter().map(|cycle| format!("deadlock: {}\n", printable(&cycle.to_string()))).collect()
}

/// Adds to a lock's JSON the cycles that pass through its holders, if there are any.
pub(super) fn add_to_json(lock: &mut Value, cycles: &[Ring]) {
    let wait = |wait: &RingWait| {
        json!({
            "identity": wait.identity,
            "holds": wait.holds,
            "waits_for": wait.waits_for,
            "has_deadline": wait.has_deadline,
        })
    };
    let through = cycles.iter().filter(|cycle| cycle.waits.iter().any(|wait| lock["path"] == wait.holds));
    let through: Vec<Value> = through.map(|cycle| cycle.waits.iter().map(wait).collect()).collect();
    if !through.is_empty() {
        lock["rings"] = through.into();
    }
}
