//! Deleted nodes, overruns and revocation.

use std::time::Duration;

use zklock_runtime::{ErrorKind, OnLost, current};
use zklock_tests::{BRIEFLY, enqueue, kind};

use crate::store::{Running, Store};

on_both_stores!(
    a_holder_of_any_kind_whose_node_is_deleted_is_dropped,
    a_body_that_ends_after_the_loss_gives_no_value,
    a_body_left_to_finish_is_told_and_cannot_reenter,
    a_lost_holder_does_not_keep_its_own_process_waiting,
    losing_an_outer_lock_drops_inner_bodies_and_scoped_tasks,
    losing_an_inner_lock_leaves_the_outer_one,
    losing_one_path_of_a_list_loses_all,
    a_guard_is_told_and_its_scope_is_dropped,
    an_overrun_drops_the_body_and_its_scoped_tasks,
    a_blocked_body_sees_its_overrun_without_a_timer,
    a_revocation_reaches_the_holder_and_grants_nothing,
);

async fn a_holder_of_any_kind_whose_node_is_deleted_is_dropped(store: &Store) {
    let mutex = || store.ours();
    for lock in [mutex(), mutex().batched(), mutex().read(), mutex().write(), mutex().permits(2)] {
        let running = Running::under(lock).await;
        store.wait_for_participants(&store.path, 1).await;
        store.lose(&store.path).await;
        let error = running.stopped().await;
        assert_eq!((error.kind(), error.path()), (ErrorKind::Lost, &*store.path));
        assert!(error.to_string().contains("deleted its node"), "{error}");
    }
}

async fn a_body_that_ends_after_the_loss_gives_no_value(store: &Store) {
    let blocked = store.ours().run(async {
        let lock = current().unwrap();
        tokio::task::block_in_place(|| {
            tokio::runtime::Handle::current().block_on(async {
                store.lose(&store.path).await;
                lock.lost().await;
            });
        });
        "a value"
    });
    assert_eq!(kind(blocked.await), ErrorKind::Lost);
}

async fn a_body_left_to_finish_is_told_and_cannot_reenter(store: &Store) {
    let body = store.ours().on_lost(OnLost::Finish).run(async {
        let lock = current().unwrap();
        store.lose(&store.path).await;
        lock.lost().await;
        let reentry = store.ours().run(async {}).await.unwrap_err();
        let elsewhere = store.client.lock(store.below("other")).run(async {}).await;
        (lock.is_held(), reentry.kind(), reentry.body_started(), elsewhere.is_ok())
    });
    assert_eq!(body.await.unwrap(), (false, ErrorKind::Lost, false, true));
}

async fn a_lost_holder_does_not_keep_its_own_process_waiting(store: &Store) {
    let stuck = store.ours().acquire().await.unwrap();
    let next = enqueue(store.ours().acquire()).await;
    store.wait_for_participants(&store.path, 2).await;
    store.lose(&store.path).await;
    assert!(next.await.unwrap().unwrap().token() > stuck.token() && !stuck.is_held());
}

async fn losing_an_outer_lock_drops_inner_bodies_and_scoped_tasks(store: &Store) {
    let inner = store.client.lock(store.below("inner")).on_lost(OnLost::Finish);
    let running = Running::wrapped_in(|body| {
        let nested = store.ours().run(inner.run(body));
        async { nested.await? }
    })
    .await;
    let child = Running::wrapped_in(|body| running.lock.scope(body)).await;
    store.lose(&store.path).await;
    for error in [running.stopped().await, child.stopped().await] {
        assert_eq!((error.kind(), error.path()), (ErrorKind::Lost, &*store.path));
    }
}

async fn losing_an_inner_lock_leaves_the_outer_one(store: &Store) {
    let inner = store.below("inner");
    let outer = store.ours().run(async {
        let lost = store.client.lock(&inner).run(async {
            store.lose(&inner).await;
            std::future::pending::<()>().await;
        });
        (kind(lost.await), current().unwrap().is_held())
    });
    assert_eq!(outer.await.unwrap(), (ErrorKind::Lost, true));
}

async fn losing_one_path_of_a_list_loses_all(store: &Store) {
    let running = Running::under(store.client.lock_all([store.below("a"), store.below("b")])).await;
    store.lose(&store.below("b")).await;
    assert_eq!(running.stopped().await.path(), store.below("b"));
    assert!(store.rival.lock(store.below("a")).acquire().await.is_ok());
}

async fn a_guard_is_told_and_its_scope_is_dropped(store: &Store) {
    let guard = store.ours().acquire().await.unwrap();
    let child = Running::wrapped_in(|body| guard.scope(body)).await;
    assert!(guard.is_held());
    store.lose(&store.path).await;
    guard.lost().await;
    assert_eq!((guard.is_held(), child.stopped().await.kind()), (false, ErrorKind::Lost));
}

async fn an_overrun_drops_the_body_and_its_scoped_tasks(store: &Store) {
    let running = Running::under(store.ours().on_lost(OnLost::Finish).hold_at_most(Duration::from_secs(2))).await;
    let child = Running::wrapped_in(|body| running.lock.scope(body)).await;
    let _next = store.theirs().acquire().await.unwrap();
    assert!(running.is_destroyed() && child.is_destroyed());
    assert_eq!([running.stopped().await.kind(), child.stopped().await.kind()], [ErrorKind::Overrun; 2]);
}

async fn a_blocked_body_sees_its_overrun_without_a_timer(store: &Store) {
    let lock = store.ours().hold_at_most(BRIEFLY);
    let blocked = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(lock.run(async {
            while current().unwrap().is_held() {
                std::thread::sleep(Duration::from_millis(5));
            }
        }))
    });
    assert_eq!(kind(blocked.await.unwrap()), ErrorKind::Overrun);
}

async fn a_revocation_reaches_the_holder_and_grants_nothing(store: &Store) {
    assert_eq!(store.theirs().revoke().await.unwrap(), 0);
    let holder = store.ours().acquire().await.unwrap();
    let mut next = enqueue(store.theirs().acquire()).await;
    store.wait_for_participants(&store.path, 2).await;
    assert_eq!(store.theirs().revoke().await.unwrap(), 1);
    holder.revoke_requested().await;
    assert!(tokio::time::timeout(BRIEFLY, &mut next).await.is_err() && holder.is_held());

    // The holder has set its watch again.
    store.lose(&store.path).await;
    holder.lost().await;
    let next = next.await.unwrap().unwrap();
    assert!(tokio::time::timeout(BRIEFLY, next.revoke_requested()).await.is_err());
}
