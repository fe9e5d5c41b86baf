//! Call chains that are too long to be walked behave as short ones do.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use zklock_runtime::{ErrorKind, Lock, LockGuard, OnLost, current};
use zklock_tests::kind;

use crate::store::{Room, Running, Store};

on_both_stores!(
    a_loss_of_any_path_of_a_long_list_reaches_its_body_and_its_scopes,
    a_loss_or_an_overrun_at_the_far_end_reaches_a_scope,
    a_blocked_body_sees_the_overrun_of_a_long_list_without_a_timer,
    a_long_list_that_may_finish_is_told_and_runs_on,
    siblings_exclude_each_other_at_any_distance,
    a_scope_joins_two_long_chains,
);

const LONG: usize = 50;

fn long_list(store: &Store, name: &str) -> Lock {
    store.client.lock_all((0..LONG).map(|n| store.below(&format!("{name}{n}"))))
}

/// A guard that has re-entered `lock` many times, and alone keeps it.
async fn deep_inside(lock: &Lock) -> LockGuard {
    let mut guard = lock.acquire().await.unwrap();
    let again = zklock_runtime::client("default").unwrap().lock(guard.path());
    for _ in 0..LONG {
        guard = guard.scope(again.acquire()).await.unwrap().unwrap();
    }
    guard
}

async fn a_loss_of_any_path_of_a_long_list_reaches_its_body_and_its_scopes(store: &Store) {
    let running = Running::under(long_list(store, "p")).await;
    let inner = store.client.lock(store.below("p7"));
    let child = Running::wrapped_in(|body| running.lock.scope(inner.run(body)).map(Result::flatten)).await;
    // A revocation is a change too, and must not use up the listener that a later loss needs.
    assert_eq!(store.rival.lock(store.below("p0")).revoke().await.unwrap(), 1);
    running.lock.revoke_requested().await;
    assert!(child.lock.is_held());

    store.lose(&store.below("p0")).await;
    for error in [child.stopped().await, running.stopped().await] {
        assert_eq!((error.kind(), error.path()), (ErrorKind::Lost, &*store.below("p0")));
    }
}

async fn a_loss_or_an_overrun_at_the_far_end_reaches_a_scope(store: &Store) {
    let guard = deep_inside(&store.ours()).await;
    let child = Running::wrapped_in(|body| guard.scope(body)).await;
    store.lose(&store.path).await;
    guard.lost().await;
    assert_eq!(child.stopped().await.kind(), ErrorKind::Lost);

    let guard = deep_inside(&store.ours().hold_at_most(Duration::from_secs(3))).await;
    let child = Running::wrapped_in(|body| guard.scope(body)).await;
    assert_eq!(child.stopped().await.kind(), ErrorKind::Overrun);
}

async fn a_blocked_body_sees_the_overrun_of_a_long_list_without_a_timer(store: &Store) {
    let list = long_list(store, "p").hold_at_most(Duration::from_secs(1));
    let blocked = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(list.run(async {
            let start = std::time::Instant::now();
            while current().unwrap().is_held() {
                assert!(start.elapsed() < Duration::from_secs(20), "the overrun goes unnoticed");
                std::thread::sleep(Duration::from_millis(5));
            }
        }))
    });
    assert_eq!(kind(blocked.await.unwrap()), ErrorKind::Overrun);
}

async fn a_long_list_that_may_finish_is_told_and_runs_on(store: &Store) {
    let body = long_list(store, "p").on_lost(OnLost::Finish).run(async {
        store.lose(&store.below("p9")).await;
        current().unwrap().lost().await;
        let reenter = |name| store.client.lock(store.below(name)).run(async {});
        (kind(reenter("p9").await), reenter("p8").await.is_ok())
    });
    assert_eq!(body.await.unwrap(), (ErrorKind::Lost, true));
}

async fn siblings_exclude_each_other_at_any_distance(store: &Store) {
    let (room, shared) = (Room::default(), store.client.lock(store.below("p7")));
    let between = ["a", "b"].map(|name| store.client.lock(store.below(name)));
    let visits = || join_all((0..10).map(|_| shared.run(room.visit())));
    let siblings = async { tokio::join!(visits(), between[0].run(visits()), between[1].run(visits())) };
    let (near, far, other) = long_list(store, "p").run(siblings).await.unwrap();
    assert!(near.iter().chain(&far.unwrap()).chain(&other.unwrap()).all(Result::is_ok));
    assert_eq!(room.most(), 1);
}

async fn a_scope_joins_two_long_chains(store: &Store) {
    let (guard, list) = (deep_inside(&store.ours()).await, long_list(store, "p").acquire().await.unwrap());
    let both = store.client.lock_all([store.path.clone(), store.below("p7")]).timeout(Duration::ZERO);
    let start_child = async { Running::wrapped_in(|body| guard.scope(both.run(body)).map(Result::flatten)).await };
    let child = list.scope(start_child).await.unwrap();
    assert_eq!(child.lock.token(), guard.token());
    drop((guard, list));
    assert_eq!(kind(store.rival.lock(store.below("p9")).try_acquire().await), ErrorKind::Timeout);
    store.lose(&store.path).await;
    assert_eq!(child.stopped().await.kind(), ErrorKind::Lost);
}
