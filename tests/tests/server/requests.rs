//! The requests, watches and directories behind a call.

use std::time::Duration;

use futures_util::future::join_all;
use zklock_runtime::ErrorKind;
use zklock_tests::{BRIEFLY, ClientBuilder, Server, default_client, enqueue, eventually, kind, unique_path, within};

#[tokio::test]
async fn a_reentry_sends_nothing() {
    let proxy = Server::shared().await.proxy();
    let lock = default_client(&proxy.address()).lock(unique_path("reentry"));
    let body = lock.run(async {
        let before = proxy.total_requests();
        for _ in 0..1000 {
            lock.run(tokio::task::yield_now()).await.unwrap();
        }
        proxy.total_requests() - before
    });
    // The holder's own watch and a renewal may fall into the same time.
    assert!(body.await.unwrap() < 10);
}

#[tokio::test]
async fn a_call_on_a_new_key_sends_all_it_needs_before_any_reply() {
    let server = Server::shared().await;
    let (proxy, path) = (server.proxy(), format!("{}/a/b", unique_path("pipelined")));
    let client = ClientBuilder::new(&proxy.address()).set("session_timeout", "40s").build();
    client.check().await.unwrap();
    proxy.silence_replies();
    let call = enqueue(client.lock(&path).acquire()).await;
    server.observer().await.wait_for_children(&path, 1).await;
    eventually("the listing to be sent", || async { proxy.requests(zklock_tests::opcode::GET_CHILDREN) == 1 }).await;
    proxy.heal();
    let _held = call.await.unwrap().unwrap();
    assert_eq!(proxy.requests(zklock_tests::opcode::GET_CHILDREN), 1);
}

/// The deadline comes before the client takes the server's silence for an outage, which is after 4 s.
#[tokio::test]
async fn a_list_that_waited_for_one_path_times_out_while_its_next_request_is_on_its_way() {
    let (proxy, root) = (Server::shared().await.proxy(), unique_path("late"));
    let client = ClientBuilder::new(&proxy.address()).set("session_timeout", "40s").build();
    let first = client.lock(format!("{root}/a")).acquire().await.unwrap();
    let lock = |paths: &[&str]| client.lock_all(paths.iter().map(|path| format!("{root}/{path}")));
    let list = enqueue(lock(&["a", "b"]).timeout(Duration::from_secs(3)).acquire()).await;
    // After these round trips the list needs no further reply to take over the first path.
    for _ in 0..3 {
        client.check().await.unwrap();
    }
    proxy.silence_replies();
    drop(first);
    let unhindered = lock(&["c"]).timeout(BRIEFLY).acquire().await;
    assert_eq!([kind(list.await.unwrap()), kind(unhindered)], [ErrorKind::Timeout, ErrorKind::Unavailable]);
    proxy.heal();
}

#[tokio::test]
async fn each_waiter_watches_at_most_the_two_nodes_before_it() {
    let server = Server::shared().await;
    let (observer, path) = (server.observer().await, unique_path("herd"));
    let lock = || default_client(&server.address()).lock(&path);
    let holder = lock().acquire().await.unwrap();
    let mut waiters = Vec::new();
    for count in 2..8 {
        waiters.push(enqueue(lock().run(async {})).await);
        observer.wait_for_children(&path, count).await;
    }
    eventually("an owner and two successors to watch each node, and nobody the directory", || async {
        let watchers = server.watchers().await;
        let mut counts: Vec<_> =
            watchers.iter().filter(|(on, _)| on.starts_with(&path)).map(|(_, by)| by.len()).collect();
        counts.sort_unstable();
        counts == [1, 2, 3, 3, 3, 3, 3]
    })
    .await;
    drop(holder);
    assert!(join_all(waiters).await.into_iter().all(|ended| ended.unwrap().is_ok()));
}

#[tokio::test]
async fn a_waiter_whose_node_is_deleted_queues_again_and_lets_nobody_in() {
    let server = Server::shared().await;
    let (observer, path) = (server.observer().await, unique_path("deleted-waiter"));
    let lock = || default_client(&server.address()).lock(&path);
    let a = lock().acquire().await.unwrap();
    let mut b = enqueue(lock().acquire()).await;
    observer.wait_for_children(&path, 2).await;
    let mut c = enqueue(lock().acquire()).await;
    observer.wait_for_children(&path, 3).await;

    let node = lock().participants().await.unwrap().remove(1).node;
    assert!(observer.delete(&format!("{path}/{node}")).await);
    observer.wait_for_children(&path, 3).await;
    assert!(tokio::time::timeout(BRIEFLY, &mut c).await.is_err() && !b.is_finished());
    drop(a);
    let c = within("C's turn", c).await.unwrap().unwrap();
    assert!(tokio::time::timeout(BRIEFLY, &mut b).await.is_err());
    drop(c);
    assert!(within("B's turn", b).await.unwrap().is_ok());
}

#[tokio::test]
async fn nodes_and_watches_return_to_where_they_began() {
    let server = Server::start().await;
    let before = server.stats().await;
    let clients = [(); 2].map(|()| default_client(&server.address()));
    // Both clients contend for each key, and some give up, so either may be the last to leave a directory.
    let calls = (0..1000).map(|n| {
        let lock = clients[n % 2].lock(format!("/keys/{}/{}", n / 2 % 7, n / 2));
        let lock = if n % 3 == 0 { lock.timeout(Duration::from_millis(n as u64)) } else { lock };
        lock.run(tokio::time::sleep(Duration::from_millis(5)))
    });
    assert!(join_all(calls).await.iter().filter(|ended| ended.is_ok()).count() >= 666);
    eventually("the counts to be back", || async {
        let now = server.stats().await;
        (now.nodes, now.watches) == (before.nodes, before.watches)
    })
    .await;
    drop(clients);
}

#[tokio::test]
async fn a_chroot_and_a_namespace_are_made_and_stay() {
    let server = Server::shared().await;
    let (observer, chroot) = (server.observer().await, unique_path("chroot"));
    let client = ClientBuilder::new(&format!("{}{chroot}/prod", server.address())).set("namespace", "billing").build();
    let held = client.lock("/a/b").acquire().await.unwrap();
    assert_eq!(observer.children(&format!("{chroot}/prod/billing/a/b")).await.len(), 1);
    drop(held);
    client.shutdown(Duration::from_secs(30)).await.unwrap();
    assert!(observer.exists(&format!("{chroot}/prod/billing")).await);
    assert!(observer.children(&format!("{chroot}/prod/billing")).await.is_empty());
}

#[tokio::test]
async fn a_semaphore_waiter_that_loses_the_gate_withdraws_its_permit() {
    let server = Server::shared().await;
    let (observer, path) = (server.observer().await, unique_path("gate"));
    let (gate, leases) = (format!("{path}/locks"), format!("{path}/leases"));
    let lock = || default_client(&server.address()).lock(&path).permits(1);
    let holder = lock().acquire().await.unwrap();
    let waiter = enqueue(lock().acquire()).await;
    observer.wait_for_children(&leases, 2).await;

    // A Curator client that gets the gate counts every permit, so ours would keep it waiting for ever.
    let ours = observer.wait_for_children(&gate, 1).await.remove(0);
    observer.create_contender(&format!("{gate}/_c_curator-lock-"), b"").await;
    assert!(observer.delete(&format!("{gate}/{ours}")).await);
    observer.wait_for_children(&leases, 1).await;

    let next = observer.wait_for_children(&gate, 2).await.into_iter().find(|node| node.contains("curator")).unwrap();
    assert!(observer.delete(&format!("{gate}/{next}")).await);
    drop(holder);
    assert!(within("the permit", waiter).await.unwrap().is_ok());
}
