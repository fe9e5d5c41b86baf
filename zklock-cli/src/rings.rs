//! Deadlocks, as `zklock status` shows them.

use serde_json::{Value, json};
use zklock_runtime::{Ring, RingWait};

use crate::output::printable;

/// One line for each ring.
pub(crate) fn lines(rings: &[Ring]) -> String {
    rings.iter().map(|ring| format!("deadlock: {}\n", printable(&ring.to_string()))).collect()
}

/// Adds to a lock's JSON the rings that pass through its holders, if there are any.
pub(crate) fn add_to_json(lock: &mut Value, rings: &[Ring]) {
    let wait = |wait: &RingWait| {
        json!({
            "identity": wait.identity,
            "holds": wait.holds,
            "waits_for": wait.waits_for,
            "has_deadline": wait.has_deadline,
        })
    };
    let through = rings.iter().filter(|ring| ring.waits.iter().any(|wait| lock["path"] == wait.holds));
    let through: Vec<Value> = through.map(|ring| ring.waits.iter().map(wait).collect()).collect();
    if !through.is_empty() {
        lock["rings"] = through.into();
    }
}
