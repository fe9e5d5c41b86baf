//! A forked child has its parent's memory and sockets, but not zklock's thread. It must leave its parent's locks alone.

use std::process::Command;

use zklock_tests::{ClientBuilder, Server, Worker, patient_client, unique_path};

use crate::caller::Caller;
use crate::leftovers::assert_no_node_left;

/// Far below the calls' timeout of 10 s, and far above the pauses of a loaded machine.
const AT_ONCE_MS: u64 = 3000;

/// Reads the child's report of a call, and gives its outcome.
async fn prompt_outcome(forker: &mut Worker, call: &str) -> String {
    let line = forker.line().await;
    let [name, millis, outcome] = line.splitn(3, '|').collect::<Vec<_>>()[..] else { panic!("{line}") };
    assert!(name == call && millis.parse::<u64>().unwrap() < AT_ONCE_MS, "{line}");
    outcome.to_owned()
}

async fn the_child_is_refused_and_the_parent_keeps_its_lock(fate_of_guard: &str) {
    let server = Server::shared().await;
    let (link, observer, root) = (server.proxy(), server.observer().await, unique_path("fork"));
    let (config, path) = (ClientBuilder::new(&link.address()).text(), format!("{root}/lock"));
    let mut forker = Worker::spawn(Command::new(env!("CARGO_BIN_EXE_forker")).args([&config, &path, fate_of_guard]));

    forker.expect("child holds: false").await;
    for call in ["scope", "check", "same path", "free path", "new client"] {
        let outcome = prompt_outcome(&mut forker, call).await;
        assert!(outcome.starts_with("failed: ") && outcome.contains("fork"), "{call}: {outcome}");
    }
    forker.expect("child exited with Some(0)").await;

    let waiter = Caller::start(&patient_client(&server.address()).lock(&path));
    let nodes = observer.wait_for_children(&path, 2).await;
    // The parent's next call goes over the socket that it shared with the child, behind anything that the child sent.
    forker.send("report");
    forker.expect("parent holds: true").await;
    assert_eq!(observer.children(&path).await, nodes);
    assert!(!waiter.body.has_started());
    assert_eq!(link.accepted_connections(), 1);

    forker.send("release");
    waiter.finish().await;
    forker.wait_for_success().await;
    assert_no_node_left(&observer, &root).await;
}

#[tokio::test]
async fn a_forked_child_that_exits_neither_claims_nor_releases_its_parents_lock() {
    the_child_is_refused_and_the_parent_keeps_its_lock("keep").await;
}

#[tokio::test]
async fn a_forked_child_that_drops_the_guard_and_the_client_releases_nothing() {
    the_child_is_refused_and_the_parent_keeps_its_lock("drop").await;
}
