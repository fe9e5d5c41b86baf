//! `mode` and `InterProcessReadWriteLock`.

use std::time::Duration;

use tokio::sync::oneshot;
use zklock_runtime::{ErrorKind, current};
use zklock_tests::{unique_path, within};

use crate::fleet::{assert_no_update_is_lost, client, curator, observer};
use crate::party::Party::{Ours, Theirs};
use crate::party::{Line, Request, assert_exclusive, assert_served_in_order, assert_waiting, try_once};

#[tokio::test]
async fn a_writer_of_either_side_excludes_readers_and_writers() {
    let (path, curator) = (unique_path("rw"), curator().await);
    let lock = client().await.lock(&path);
    assert_exclusive(lock.clone().write(), curator.write(&path)).await;
    assert_exclusive(lock.clone().write(), curator.read(&path)).await;
    assert_exclusive(lock.read(), curator.write(&path)).await;
}

#[tokio::test]
async fn readers_of_both_sides_overlap() {
    let path = unique_path("rw");
    let (ours, theirs) = (Ours(client().await.lock(&path).read()), Theirs(curator().await.read(&path)));
    for (first, second) in [(&ours, &theirs), (&theirs, &ours)] {
        let grant = first.request().granted().await;
        second.try_once().await.expect("a second reader is admitted").release().await;
        grant.release().await;
    }
}

#[tokio::test]
async fn a_mixed_queue_is_served_in_order_and_readers_starve_no_writer() {
    let (path, curator) = (unique_path("rw"), curator().await);
    let lock = client().await.lock(&path);
    let (our_read, our_write) = (|| Ours(lock.clone().read()), || Ours(lock.clone().write()));
    let (their_read, their_write) = (|| Theirs(curator.read(&path)), || Theirs(curator.write(&path)));
    let readers_first: [&[_]; 5] =
        [&[their_read(), our_read()], &[our_write()], &[our_read(), their_read()], &[their_write()], &[our_read()]];
    assert_served_in_order(Line::Lock(&path), &readers_first).await;
    let writers_first: [&[_]; 5] =
        [&[their_write()], &[our_write()], &[their_write()], &[their_read(), our_read()], &[our_write()]];
    assert_served_in_order(Line::Lock(&path), &writers_first).await;
}

#[tokio::test]
async fn a_mixed_fleet_of_writers_loses_no_update() {
    let (path, curator) = (unique_path("rw"), curator().await);
    let ours = [client().await.lock(&path).write(), client().await.lock(&path).write()];
    assert_no_update_is_lost(&ours, &[curator.write(&path), curator.write(&path)]).await;
}

#[tokio::test]
async fn a_curator_writer_that_has_downgraded_admits_our_readers_only() {
    let path = unique_path("rw");
    let ((read, write), lock) = (curator().await.read_write(&path), client().await.lock(&path));
    write.acquire().await;
    read.acquire().await;
    assert!(try_once(&lock.clone().read()).await.is_none());
    write.release().await;
    assert!(try_once(&lock.clone().read()).await.is_some());
    assert!(try_once(&lock.clone().write()).await.is_none());
    read.release().await;
    assert!(try_once(&lock.write()).await.is_some());
}

/// Curator 5.5 and later give the read node the write node's number. The test makes both, so that any version will do.
#[tokio::test]
async fn a_downgrade_node_keeps_our_queued_writer_out() {
    let (path, observer) = (unique_path("rw"), observer().await);
    observer.create(&path, b"").await;
    let write =
        observer.create_contender(&format!("{path}/_c_f0000000-0000-4000-8000-000000000000-__WRIT__"), b"").await;
    let request = Request::ours(&client().await.lock(&path).write());
    observer.wait_for_children(&path, 2).await;
    assert_waiting([&request]).await;

    let read = format!("{path}/_c_00000000-0000-4000-8000-000000000000-__READ__{}", &write[write.len() - 10..]);
    observer.create(&read, b"").await;
    observer.delete(&write).await;
    assert_waiting([&request]).await;
    observer.delete(&read).await;
    request.granted().await;
}

#[tokio::test]
async fn our_read_that_outlives_its_write_keeps_a_queued_curator_writer_out() {
    let path = unique_path("rw");
    let (theirs, lock) = (Theirs(curator().await.write(&path)), client().await.lock(&path));
    let (finish, finished) = oneshot::channel::<()>();
    let guard = lock.clone().write().acquire().await.unwrap();
    let (started, has_started) = oneshot::channel();
    let reader = tokio::spawn(guard.scope(lock.read().run(async {
        started.send(()).unwrap();
        finished.await.unwrap();
        current().unwrap().is_held()
    })));
    within("the read", has_started).await.unwrap();
    let request = theirs.request();
    observer().await.wait_for_children(&path, 2).await;

    drop(guard);
    assert_waiting([&request]).await;
    finish.send(()).unwrap();
    assert!(reader.await.unwrap().unwrap().unwrap());
    request.granted().await;
}

#[tokio::test]
async fn an_upgrade_fails_at_once_and_stands_in_no_curator_readers_way() {
    let path = unique_path("rw");
    let (theirs, lock) = (curator().await.read(&path), client().await.lock(&path));
    let reading = lock.clone().read().run(async {
        let error = lock.write().run(async {}).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WouldDeadlock);
        assert!(theirs.try_acquire(Duration::ZERO).await);
    });
    within("the upgrade fails", reading).await.unwrap();
}

#[tokio::test]
async fn our_writer_that_gives_up_lets_the_curator_reader_behind_it_in() {
    let (path, curator) = (unique_path("rw"), curator().await);
    curator.read(&path).acquire().await;
    let writer = tokio::spawn(client().await.lock(&path).write().acquire());
    observer().await.wait_for_children(&path, 2).await;
    let reader = Theirs(curator.read(&path));
    let request = reader.request();
    observer().await.wait_for_children(&path, 3).await;
    assert_waiting([&request]).await;
    writer.abort();
    request.granted().await;
}
