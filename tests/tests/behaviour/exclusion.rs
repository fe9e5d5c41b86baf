//! One holder, in order, within the deadline.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{join_all, poll_immediate};
use zklock_runtime::{ErrorKind, LockError, LockKind, current, distributed_lock};
use zklock_tests::{BRIEFLY, enqueue, kind};

use crate::store::{Room, Running, Store};

on_both_stores!(
    tasks_and_processes_exclude_each_other,
    futures_on_one_task_exclude_each_other,
    different_keys_do_not_exclude_each_other,
    nodes_are_served_in_order_with_rising_tokens,
    callers_beyond_the_bound_on_nodes_wait_locally_in_order,
    a_try_takes_a_free_lock_and_names_the_holder_of_a_busy_one,
    a_try_never_finds_its_clients_released_node_in_the_way,
    a_timeout_names_the_holder_and_never_runs_the_body,
    a_waiter_that_gives_up_lets_nobody_in,
    waiters_that_time_out_around_the_release_each_run_or_time_out,
    a_grant_that_nobody_collects_is_withdrawn,
    participants_are_listed_in_order_with_their_identities,
    a_bad_path_or_option_fails_before_the_body,
    every_value_names_a_lock_that_the_store_accepts,
    a_batch_shares_a_token_and_still_excludes,
    a_cancelled_body_ends_its_batch,
);

#[distributed_lock(path = "/<root>/<id>")]
async fn visit(root: &str, id: u64, room: &Room) -> Result<(), LockError> {
    room.visit().await;
    Ok(())
}

async fn tasks_and_processes_exclude_each_other(store: &Store) {
    let room = Room::default();
    let tasks = (0..40).map(|n| {
        let (root, room, theirs) = (store.path.clone(), room.clone(), store.rival.lock(store.below("1")));
        tokio::spawn(async move {
            if n % 2 == 0 { visit(&root[1..], 1, &room).await } else { theirs.run(room.visit()).await }
        })
    });
    join_all(tasks).await.into_iter().for_each(|ended| ended.unwrap().unwrap());
    assert_eq!(room.most(), 1);
}

async fn futures_on_one_task_exclude_each_other(store: &Store) {
    let room = Room::default();
    join_all((0..5).map(|_| visit(&store.path[1..], 1, &room))).await.into_iter().for_each(Result::unwrap);
    assert_eq!(room.most(), 1);
}

async fn different_keys_do_not_exclude_each_other(store: &Store) {
    let _one = store.rival.lock(store.below("1")).acquire().await.unwrap();
    let _parent = store.theirs().acquire().await.unwrap();
    assert!(visit(&store.path[1..], 2, &Room::default()).await.is_ok());
}

async fn nodes_are_served_in_order_with_rising_tokens(store: &Store) {
    let first = store.ours().acquire().await.unwrap();
    let served = Arc::new(Mutex::new(vec![(0, first.token())]));
    let mut waiters = Vec::new();
    for n in 1..8 {
        let (lock, served) = (if n % 3 == 0 { store.ours() } else { store.theirs() }, served.clone());
        waiters
            .push(enqueue(lock.run(async move { served.lock().unwrap().push((n, current().unwrap().token())) })).await);
        store.wait_for_participants(&store.path, n + 1).await;
    }
    drop(first);
    join_all(waiters).await;
    let served = served.lock().unwrap();
    assert!(
        served.len() == 8 && served.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].1 < pair[1].1),
        "{served:?}"
    );
}

async fn callers_beyond_the_bound_on_nodes_wait_locally_in_order(store: &Store) {
    let holder = store.theirs().acquire().await.unwrap();
    let served = Arc::new(Mutex::new(Vec::new()));
    let mut waiters = Vec::new();
    for n in 0..300 {
        let served = served.clone();
        waiters.push(enqueue(store.ours().run(async move { served.lock().unwrap().push(n) })).await);
    }
    store.wait_for_participants(&store.path, 17).await;
    assert_eq!(kind(store.ours().try_acquire().await), ErrorKind::Timeout);
    assert_eq!(store.ours().participants().await.unwrap().len(), 17);
    drop(holder);
    join_all(waiters).await;
    assert_eq!(*served.lock().unwrap(), (0..300).collect::<Vec<_>>());
}

async fn a_try_takes_a_free_lock_and_names_the_holder_of_a_busy_one(store: &Store) {
    let _held = store.ours().try_acquire().await.unwrap();
    for lock in [store.ours(), store.theirs()] {
        let error = lock.try_acquire().await.unwrap_err();
        assert_eq!((error.kind(), error.path(), error.body_started()), (ErrorKind::Timeout, &*store.path, false));
        assert!(error.to_string().contains("held by \"the code under test\""), "{error}");
    }
}

async fn a_try_never_finds_its_clients_released_node_in_the_way(store: &Store) {
    let mut tokens = Vec::new();
    for _ in 0..100 {
        tokens.push(store.ours().try_acquire().await.unwrap().token());
    }
    assert!(tokens.is_sorted_by(|a, b| a < b));
}

async fn a_timeout_names_the_holder_and_never_runs_the_body(store: &Store) {
    let _held = store.theirs().acquire().await.unwrap();
    let error = store.ours().timeout(Duration::from_secs(2)).run(async { unreachable!() }).await.unwrap_err();
    assert_eq!((error.kind(), error.body_started()), (ErrorKind::Timeout, false));
    assert!(error.to_string().contains("held by \"TestStore::hold\" after 2s"), "{error}");
}

async fn a_waiter_that_gives_up_lets_nobody_in(store: &Store) {
    for (second, third) in [(store.ours(), store.theirs()), (store.ours(), store.ours())] {
        let first = store.theirs().acquire().await.unwrap();
        store.wait_for_participants(&store.path, 1).await;
        let second = enqueue(second.acquire()).await;
        store.wait_for_participants(&store.path, 2).await;
        let mut third = enqueue(third.acquire()).await;
        store.wait_for_participants(&store.path, 3).await;
        second.abort();
        store.wait_for_participants(&store.path, 2).await;
        assert!(tokio::time::timeout(BRIEFLY, &mut third).await.is_err());
        drop(first);
        third.await.unwrap().unwrap().release().await;
    }
}

async fn waiters_that_time_out_around_the_release_each_run_or_time_out(store: &Store) {
    let (holder, room) = (store.theirs().acquire().await.unwrap(), Room::default());
    let waiters: Vec<_> = (0..200)
        .map(|n| {
            let (lock, room) = (store.ours().timeout(Duration::from_micros(1_950_000 + n * 500)), room.clone());
            tokio::spawn(lock.run(async move { room.visit().await }))
        })
        .collect();
    tokio::time::sleep(Duration::from_secs(2)).await;
    drop(holder);
    for error in join_all(waiters).await.into_iter().filter_map(|ended| ended.unwrap().err()) {
        assert_eq!((error.kind(), error.body_started()), (ErrorKind::Timeout, false), "{error}");
    }
    assert!(room.most() <= 1);
}

async fn a_grant_that_nobody_collects_is_withdrawn(store: &Store) {
    let first = store.theirs().acquire().await.unwrap();
    let mut neglected = pin!(store.ours().timeout(Duration::from_secs(2)).acquire());
    assert!(poll_immediate(&mut neglected).await.is_none());
    store.wait_for_participants(&store.path, 2).await;
    drop(first);
    let _next = store.theirs().acquire().await.unwrap();
    assert_eq!(kind(neglected.await), ErrorKind::Timeout);
}

async fn participants_are_listed_in_order_with_their_identities(store: &Store) {
    assert!(store.ours().participants().await.unwrap().is_empty());
    let holder = store.theirs().acquire().await.unwrap();
    let waiter = enqueue(store.ours().run(async { current().unwrap().token() })).await;
    store.wait_for_participants(&store.path, 2).await;
    let listed = store.ours().participants().await.unwrap();
    let summary: Vec<_> = listed.iter().map(|one| (&*one.identity, one.is_holder, one.kind)).collect();
    assert_eq!(summary, [("TestStore::hold", true, LockKind::Mutex), ("the code under test", false, LockKind::Mutex)]);
    assert_eq!(listed[0].token, holder.token());
    drop(holder);
    assert_eq!(listed[1].token, waiter.await.unwrap().unwrap());
}

async fn a_bad_path_or_option_fails_before_the_body(store: &Store) {
    let client = &store.client;
    for (lock, expected) in [
        (client.lock(store.below("")), ErrorKind::InvalidPath),
        (client.lock(store.below("x-lock-0000000001")), ErrorKind::InvalidPath),
        (client.lock(store.below(&"x".repeat(1024))), ErrorKind::InvalidPath),
        (client.lock_all([&*store.path, "relative"]), ErrorKind::InvalidPath),
        (client.lock_all([""; 0]), ErrorKind::InvalidPath),
        (store.ours().permits(0), ErrorKind::Config),
        (store.ours().read().batched(), ErrorKind::Config),
    ] {
        assert_eq!(kind::<()>(lock.run(async { unreachable!() }).await), expected, "{lock:?}");
    }
}

async fn every_value_names_a_lock_that_the_store_accepts(store: &Store) {
    let edges =
        [0, 0x1F, 0x20, 0x7E, 0x7F, 0x9F, 0xA0, 0xD7FF, 0xE000, 0xF8FF, 0xF900, 0xFFEF, 0xFFF0, 0x10000, 0x10FFFF];
    let values = edges.map(|code| char::from_u32(code).unwrap().to_string());
    for value in values.iter().map(String::as_str).chain([".", "..", "a/b", "%", "/"]) {
        let lock = store.client.lock(store.below(&zklock_runtime::encode_value(value)));
        let held = lock.acquire().await.unwrap();
        assert_eq!(held.path().matches('/').count(), store.path.matches('/').count() + 1);
        assert_eq!(kind(store.rival.lock(held.path()).try_acquire().await), ErrorKind::Timeout, "{value:?}");
    }
}

async fn a_batch_shares_a_token_and_still_excludes(store: &Store) {
    let (holder, room) = (store.theirs().acquire().await.unwrap(), Room::default());
    let served = Arc::new(Mutex::new(Vec::new()));
    let mut waiters = Vec::new();
    for n in 0..200 {
        let (served, room) = (served.clone(), room.clone());
        let body = async move {
            if n % 4 == 0 {
                room.visit().await;
            }
            served.lock().unwrap().push((n, current().unwrap().token()));
        };
        waiters.push(enqueue(store.ours().batched().run(body)).await);
    }
    store.wait_for_participants(&store.path, 2).await;
    let outsider = enqueue(store.theirs().run(async { current().unwrap().token() })).await;
    store.wait_for_participants(&store.path, 3).await;
    drop(holder);
    join_all(waiters).await;
    let outsider = outsider.await.unwrap().unwrap();

    let (order, mut tokens): (Vec<_>, Vec<_>) = served.lock().unwrap().iter().copied().unzip();
    assert_eq!((order, room.most()), ((0..200).collect(), 1));
    tokens.dedup();
    assert!(tokens.is_sorted() && tokens.len() < 200, "{tokens:?}");
    assert!(tokens[0] < outsider && outsider < tokens[1], "the other process comes after one slice");
}

async fn a_cancelled_body_ends_its_batch(store: &Store) {
    let lock = store.ours().batched();
    for _ in 0..20 {
        let first = Running::under(lock.clone()).await;
        let second = enqueue(lock.run(async { current().unwrap().token() })).await;
        first.task.abort();
        assert!(second.await.unwrap().unwrap() > first.lock.token());
    }
}
