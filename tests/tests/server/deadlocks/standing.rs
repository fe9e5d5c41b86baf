//! Deadlocks that stand, because the call that has to fail does not.

use zklock_tests::{PATIENCE, Server, default_client, enqueue, eventually, store_notice, unique_path, within};

#[tokio::test]
async fn a_ring_is_shown_and_nobody_fails_in_place_of_its_newest_call() {
    let (server, root) = (Server::shared().await, unique_path("standing"));
    let (client, other) = (default_client(&server.address()), default_client(&server.address()));
    let observer = server.observer().await;
    let [shared, mutex] = ["shared", "mutex"].map(|name| format!("{root}/{name}"));

    // A reader holds the mutex. A writer with a timeout keeps it from joining another reader, who wants the mutex.
    let reading = other.lock(&shared).read().acquire().await.unwrap();
    let held = client.lock(&mutex).acquire().await.unwrap();
    let writer = enqueue(other.lock(&shared).write().timeout(PATIENCE).acquire()).await;
    observer.wait_for_children(&shared, 2).await;
    let reader = tokio::spawn(held.scope(client.lock(&shared).read().run(async {})));
    let _contender = tokio::spawn(other.lock(&mutex).run(async {}));
    observer.wait_for_children(&format!("{mutex}%waits"), 1).await;
    store_notice(&observer, "another process", (&shared, "read"), &mutex, false).await;

    let shown = || async {
        let rings = client.rings(&client.locks_under(&root).await.unwrap()).await.unwrap();
        let waits = rings.into_iter().flat_map(|ring| ring.waits);
        let mut waits: Vec<_> = waits.map(|wait| (wait.holds, wait.waits_for, wait.has_deadline)).collect();
        waits.sort();
        waits
    };
    eventually("the ring to be shown", || async { !shown().await.is_empty() }).await;
    // No event marks that a failure is not coming. This is the time of several rounds.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    assert_eq!(shown().await, [(mutex.clone(), shared.clone(), true), (shared.clone(), mutex.clone(), false)]);

    writer.abort();
    within("the reader", reader).await.unwrap().unwrap().unwrap();
    assert!(reading.is_held() && shown().await.is_empty());
}
