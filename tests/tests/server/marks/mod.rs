//! Marks on real servers: under faults, with wrong clocks, behind ACLs, and beside Curator.

mod faults;
mod limit;
mod processes;
mod repeat;
mod stored;

use zklock_runtime::{ErrorKind, Lock};

/// The node of the mark of `path`, which has no `%`, for a client without a namespace.
fn mark_node(path: &str) -> String {
    format!("/zklock.marks/{}", path[1..].replace('/', "%2F"))
}

/// Whether an empty body runs for this number. Any error but `AlreadyDone` is a panic.
async fn runs(lock: Lock, number: i64) -> bool {
    match zklock_tests::within("a call that runs once", lock.once(number).run(async {})).await {
        Ok(()) => true,
        Err(error) if error.kind() == ErrorKind::AlreadyDone => false,
        Err(error) => panic!("{error}"),
    }
}
