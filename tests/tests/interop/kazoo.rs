//! The mutex and kazoo's `Lock`, in a directory that was created beforehand.

use std::time::Duration;

use zklock_tests::{PATIENCE, unique_path};

use crate::fleet::{IDENTITY, assert_no_update_is_lost, client, kazoo, observer};
use crate::party::Party::{Ours, Theirs};
use crate::party::{Line, assert_exclusive, assert_served_in_order};

async fn directory() -> String {
    let path = unique_path("kazoo");
    observer().await.create(&path, b"").await;
    path
}

#[tokio::test]
async fn each_side_excludes_the_other() {
    let path = directory().await;
    assert_exclusive(client().await.lock(&path), kazoo().await.lock(&path)).await;
}

#[tokio::test]
async fn a_mixed_queue_is_served_in_order() {
    let (path, kazoo, client) = (directory().await, kazoo().await, client().await);
    let (ours, theirs) = (|| [Ours(client.lock(&path))], || [Theirs(kazoo.lock(&path))]);
    assert_served_in_order(Line::Lock(&path), &[&theirs(), &ours(), &theirs(), &ours(), &ours()]).await;
    assert_served_in_order(Line::Lock(&path), &[&ours(), &theirs(), &ours(), &theirs(), &theirs()]).await;
}

#[tokio::test]
async fn a_mixed_fleet_loses_no_update() {
    let (path, kazoo) = (directory().await, kazoo().await);
    let ours = [client().await.lock(&path), client().await.lock(&path)];
    assert_no_update_is_lost(&ours, &[kazoo.lock(&path), kazoo.lock(&path)]).await;
}

#[tokio::test]
async fn kazoo_lists_our_identity() {
    let path = directory().await;
    let _guard = client().await.lock(&path).acquire().await.unwrap();
    assert_eq!(kazoo().await.lock(&path).participants().await, [IDENTITY]);
}

#[tokio::test]
async fn a_directory_that_was_created_beforehand_stays() {
    let (path, client) = (directory().await, client().await);
    let (created, theirs) = (observer().await.stat(&path).await.unwrap().czxid, kazoo().await.lock(&path));
    assert!(theirs.try_acquire(Duration::ZERO).await);
    theirs.release().await;
    client.lock(&path).run(async {}).await.unwrap();
    // A shutdown removes every idle directory that it may.
    client.shutdown(PATIENCE).await.unwrap();
    assert_eq!(observer().await.stat(&path).await.map(|stat| stat.czxid), Some(created));
    assert!(theirs.try_acquire(Duration::ZERO).await);
}
