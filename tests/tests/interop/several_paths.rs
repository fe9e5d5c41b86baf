//! A list of paths and `InterProcessMultiLock`.

use std::time::Duration;

use zklock_runtime::ErrorKind;
use zklock_tests::{unique_path, within};

use crate::fleet::{assert_no_update_is_lost, client, curator, observer};
use crate::party::Party::{Ours, Theirs};
use crate::party::{Line, assert_exclusive, assert_served_in_order, try_once};

/// Three paths in byte order, which is the order that Curator has to be given.
fn paths() -> [String; 3] {
    let root = unique_path("accounts");
    ["10", "2", "3"].map(|id| format!("{root}/{id}"))
}

#[tokio::test]
async fn lists_that_share_a_path_exclude_each_other() {
    let ([a, b, c], curator, client) = (paths(), curator().await, client().await);
    assert_exclusive(client.lock_all([&a, &b]), curator.multi(&[&a, &b])).await;
    assert_exclusive(client.lock_all([&a, &b]), curator.multi(&[&b, &c])).await;
    assert_exclusive(client.lock_all([&c, &a]), curator.mutex(&c)).await;
    assert_exclusive(client.lock(&b), curator.multi(&[&a, &b])).await;
}

#[tokio::test]
async fn a_mixed_queue_is_served_in_order() {
    let ([a, b, _], curator, client) = (paths(), curator().await, client().await);
    let (ours, theirs) = (|| [Ours(client.lock_all([&b, &a]))], || [Theirs(curator.multi(&[&a, &b]))]);
    assert_served_in_order(Line::Lock(&a), &[&theirs(), &ours(), &theirs(), &ours()]).await;
    assert_served_in_order(Line::Lock(&a), &[&ours(), &theirs(), &ours(), &theirs()]).await;
}

#[tokio::test]
async fn a_mixed_fleet_neither_deadlocks_nor_loses_an_update() {
    let ([a, b, c], curator) = (paths(), curator().await);
    let ours = [client().await.lock_all([&b, &a]), client().await.lock_all([&c, &b, &a])];
    assert_no_update_is_lost(&ours, &[curator.multi(&[&a, &b]), curator.multi(&[&b, &c])]).await;
}

#[tokio::test]
async fn when_curator_holds_one_path_we_keep_none() {
    let (paths, curator, client) = (paths(), curator().await, client().await);
    let lock = client.lock_all(&paths);
    for busy in &paths {
        let holder = curator.mutex(busy);
        holder.acquire().await;
        assert!(try_once(&lock).await.is_none());
        let error = lock.clone().timeout(Duration::from_secs(2)).acquire().await.unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Timeout, busy.as_str()));
        for path in &paths {
            observer().await.wait_for_children(path, usize::from(path == busy)).await;
        }
        holder.release().await;
    }
}

#[tokio::test]
async fn when_one_node_is_deleted_curator_gets_all_the_paths() {
    let ([a, b, c], observer) = (paths(), observer().await);
    let theirs = curator().await.multi(&[&a, &b, &c]);
    let (started, has_started) = tokio::sync::oneshot::channel();
    let ours = tokio::spawn(client().await.lock_all(vec![a.clone(), b.clone(), c]).run(async {
        started.send(()).unwrap();
        std::future::pending::<()>().await;
    }));
    within("the body", has_started).await.unwrap();
    let waiting = theirs.acquire();
    observer.wait_for_children(&a, 2).await;
    assert!(!ours.is_finished());

    observer.delete(&format!("{b}/{}", observer.children(&b).await[0])).await;
    assert_eq!(within("the loss", ours).await.unwrap().unwrap_err().kind(), ErrorKind::Lost);
    waiting.await;
}
