//! Rings of waits between processes, and their notices under faults.

use zklock_tests::{Server, default_client, eventually, patient_client, unique_path, within};

use crate::leftovers::assert_no_node_left;
use crate::processes::{LONG_SESSION, contender};

#[tokio::test]
async fn a_ring_of_two_or_three_processes_ends_with_one_failure() {
    let server = Server::shared().await;
    for size in [2, 3] {
        let (root, mut workers) = (unique_path("ring"), Vec::new());
        for place in 0..size {
            let mut worker = contender(&server.address(), LONG_SESSION, &root).await;
            worker.send(&format!("nest {place} {}", (place + 1) % size));
            worker.expect("holding").await;
            workers.push(worker);
        }
        for worker in &mut workers {
            worker.send("go-on");
        }
        let mut lines = Vec::new();
        for worker in &mut workers {
            lines.push(worker.line().await);
        }
        lines.retain(|line| line != "done");
        assert_eq!(lines, ["failed: WouldDeadlock, body started: false"]);
        assert_no_node_left(&server.observer().await, &root).await;
    }
}

#[tokio::test]
async fn a_notice_goes_with_its_waiter_after_a_lost_reply_and_across_an_outage() {
    let (server, root) = (Server::shared().await, unique_path("notice"));
    let (proxy, observer) = (server.proxy(), server.observer().await);
    let (client, rival) = (patient_client(&proxy.address()), default_client(&server.address()));
    let [a, b, notices] = ["a", "b", "a%waits"].map(|name| format!("{root}/{name}"));
    let busy = rival.lock(&b).acquire().await.unwrap();
    let held = client.lock(&a).acquire().await.unwrap();
    let waiter = tokio::spawn(held.scope(client.lock(&b).acquire()));
    observer.wait_for_children(&b, 2).await;

    // The notice is published once somebody wants what the waiter holds.
    proxy.lose_next_create_reply();
    let next = tokio::spawn(rival.lock(&a).run(async {}));
    proxy.wait_for_lost_create().await;
    observer.wait_for_children(&notices, 1).await;

    proxy.refuse();
    waiter.abort();
    assert!(waiter.await.unwrap_err().is_cancelled());
    assert_eq!(observer.children(&notices).await.len(), 1);
    proxy.heal();
    eventually("the notice and its directory to go", || async { !observer.exists(&notices).await }).await;
    assert!(held.is_held());
    drop((held, busy));
    within("the next holder", next).await.unwrap().unwrap();
    assert_no_node_left(&observer, &root).await;
}
