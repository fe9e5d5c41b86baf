//! The mutex and `InterProcessMutex`.

use std::time::Duration;

use zklock_runtime::ErrorKind;
use zklock_tests::{Curator, Server, eventually, unique_path};

use crate::fleet::{assert_no_update_is_lost, client, curator, observer};
use crate::party::Party::{Ours, Theirs};
use crate::party::{Line, Request, assert_exclusive, assert_served_in_order, assert_waiting, try_once};

#[tokio::test]
async fn each_side_excludes_the_other() {
    let path = unique_path("mutex");
    assert_exclusive(client().await.lock(&path), curator().await.mutex(&path)).await;
}

#[tokio::test]
async fn a_mixed_queue_is_served_in_order() {
    let (path, curator, one, another) = (unique_path("mutex"), curator().await, client().await, client().await);
    let theirs = || [Theirs(curator.mutex(&path))];
    let (one, another) = (|| [Ours(one.lock(&path))], || [Ours(another.lock(&path))]);
    assert_served_in_order(Line::Lock(&path), &[&theirs(), &one(), &theirs(), &one(), &one(), &another()]).await;
    assert_served_in_order(Line::Lock(&path), &[&one(), &theirs(), &one(), &theirs(), &theirs(), &another()]).await;
}

#[tokio::test]
async fn a_mixed_fleet_loses_no_update() {
    let (path, curator, one, another) = (unique_path("mutex"), curator().await, client().await, client().await);
    let ours = [one.lock(&path), one.lock(&path), another.lock(&path), another.lock(&path).batched()];
    assert_no_update_is_lost(&ours, &[curator.mutex(&path), curator.mutex(&path)]).await;
}

#[tokio::test]
async fn a_curator_waiter_that_gives_up_lets_nobody_past_the_holder() {
    let (path, curator) = (unique_path("mutex"), curator().await);
    let (holder, quitter, lock) = (curator.mutex(&path), curator.mutex(&path), client().await.lock(&path));
    holder.acquire().await;
    let gave_up = quitter.try_acquire(Duration::from_secs(5));
    let quitter_node = observer().await.wait_for_children(&path, 2).await.remove(1);
    let request = Request::ours(&lock);
    assert!(!gave_up.await);
    assert!(!observer().await.wait_for_children(&path, 2).await.contains(&quitter_node));
    assert_waiting([&request]).await;
    holder.release().await;
    request.granted().await;
}

#[tokio::test]
async fn a_timeout_names_the_curator_holder_and_leaves_no_node() {
    let path = unique_path("mutex");
    let (holder, lock) = (curator().await.mutex(&path), client().await.lock(&path));
    holder.acquire().await;
    let node = observer().await.wait_for_children(&path, 1).await;
    observer().await.set_data(&format!("{path}/{}", node[0]), b"10.1.2.3").await;
    let error = lock.try_acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert!(error.to_string().contains("10.1.2.3"), "{error}");
    assert_eq!(observer().await.wait_for_children(&path, 1).await, node);
}

#[tokio::test]
async fn curator_stays_out_until_the_outermost_entry_has_ended() {
    let path = unique_path("mutex");
    let (theirs, lock) = (curator().await.mutex(&path), client().await.lock(&path));
    let outer = lock.run_confirmed(async {
        lock.run_confirmed(async {}).await.unwrap();
        theirs.try_acquire(Duration::ZERO).await
    });
    assert!(!outer.await.unwrap());
    assert!(theirs.try_acquire(Duration::ZERO).await);
}

#[tokio::test]
async fn what_a_crashed_curator_held_is_ours_once_its_session_ends() {
    let (mutex, semaphore, proxy) = (unique_path("mutex"), unique_path("permit"), Server::shared().await.proxy());
    let doomed = Curator::builder(&proxy.address()).session_timeout(Duration::from_secs(40)).start().await;
    doomed.mutex(&mutex).acquire().await;
    doomed.semaphore(&semaphore, 1).acquire().await;
    let client = client().await;
    let requests = [Request::ours(&client.lock(&mutex)), Request::ours(&client.lock(&semaphore).permits(1))];
    observer().await.wait_for_children(&mutex, 2).await;
    observer().await.wait_for_children(&format!("{semaphore}/leases"), 2).await;

    doomed.kill();
    assert_waiting(&requests).await;
    proxy.expire_sessions().await;
    for request in requests {
        request.granted().await;
    }
}

#[tokio::test]
async fn curator_carries_on_after_we_have_removed_the_idle_directory() {
    let path = unique_path("mutex");
    let (theirs, lock) = (curator().await.mutex(&path), client().await.lock(&path));
    let guard = lock.acquire().await.unwrap();
    assert!(!theirs.try_acquire(Duration::ZERO).await);
    drop(guard);
    eventually("the directory goes", || async { !observer().await.exists(&path).await }).await;
    theirs.acquire().await;
    assert!(try_once(&lock).await.is_none());
}
