//! Marks on real servers: under faults, with wrong clocks, behind ACLs, and beside Curator.

mod faults;
mod processes;
mod stored;

use zklock_runtime::{Client, ErrorKind, Lock};

/// `settings` are further lines of the client's table.
fn client(connect: &str, settings: &str) -> Client {
    Client::new(&format!("[clients.c]\nconnect = {connect:?}\n{settings}").parse().unwrap(), "c").unwrap()
}

/// Its session and its calls outlast whatever outage a test makes.
fn patient_client(connect: &str) -> Client {
    client(connect, "session_timeout = \"40s\"\nconnect_timeout = \"60s\"")
}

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
