//! Different kinds of lock on one path, and locks on paths that only look like a semaphore's directories.

use futures_util::future::join_all;
use zklock_runtime::{ErrorKind, Lock};
use zklock_tests::{BRIEFLY, enqueue, kind};

use crate::store::{Room, Store};

on_both_stores!(
    two_kinds_on_one_lock_are_refused,
    a_try_of_any_other_kind_finds_the_lock_busy,
    a_semaphore_and_a_mutex_wait_for_each_other,
    racing_kinds_take_turns,
    no_holders_limit_is_exceeded,
    nested_paths_with_a_semaphores_names_are_locks_of_their_own,
);

const KINDS: [fn(Lock) -> Lock; 4] = [|lock| lock, Lock::read, Lock::write, |lock| lock.permits(3)];

async fn a_try_of_any_other_kind_finds_the_lock_busy(store: &Store) {
    for (position, first) in KINDS.into_iter().enumerate() {
        let holder = first(store.theirs()).acquire().await.unwrap();
        for second in KINDS.into_iter().enumerate().filter(|(other, _)| *other != position).map(|(_, second)| second) {
            for lock in [store.ours(), store.theirs()] {
                let error = second(lock).try_acquire().await.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
                assert_eq!(error.holder(), Some("TestStore::hold"), "{error}");
            }
        }
        holder.release().await;
        store.wait_for_participants(&store.path, 0).await;
    }
}

async fn a_semaphore_and_a_mutex_wait_for_each_other(store: &Store) {
    for (first, second) in [(store.theirs(), store.ours().permits(3)), (store.theirs().permits(3), store.ours())] {
        let holder = first.acquire().await.unwrap();
        let mut waiter = enqueue(second.acquire()).await;
        assert!(tokio::time::timeout(BRIEFLY, &mut waiter).await.is_err());
        drop(holder);
        waiter.await.unwrap().unwrap().release().await;
    }
}

async fn racing_kinds_take_turns(store: &Store) {
    let room = Room::default();
    let locks = [store.ours(), store.theirs().permits(1), store.theirs().write(), store.ours().permits(1)];
    let visits = locks.iter().cycle().take(24).map(|lock| lock.run(room.visit()));
    assert!(join_all(visits).await.iter().all(Result::is_ok));
    assert_eq!(room.most(), 1);
}

async fn no_holders_limit_is_exceeded(store: &Store) {
    let strict = store.theirs().permits(2).acquire().await.unwrap();
    let second = store.ours().permits(5).try_acquire().await.unwrap();
    assert_eq!(kind(store.ours().permits(5).try_acquire().await), ErrorKind::Timeout);
    let mut third = enqueue(store.ours().permits(5).acquire()).await;
    assert!(tokio::time::timeout(BRIEFLY, &mut third).await.is_err());

    // Once the lower limit has gone, as at the end of a deploy, the higher one applies.
    strict.release().await;
    let third = third.await.unwrap().unwrap();
    let fourth = store.ours().permits(5).try_acquire().await.unwrap();
    drop((second, third, fourth));
}

async fn nested_paths_with_a_semaphores_names_are_locks_of_their_own(store: &Store) {
    let below = |name| store.rival.lock(store.below(name));
    for nested in [below("locks"), below("leases"), below("leases/7"), below("leases").permits(1)] {
        let nested = nested.acquire().await.unwrap();
        store.ours().try_acquire().await.unwrap().release().await;
        nested.release().await;
    }
    for nested in [below("leases").permits(1), below("locks").permits(1)] {
        let outer = store.ours().permits(1).acquire().await.unwrap();
        nested.try_acquire().await.unwrap().release().await;
        outer.release().await;
    }

    // A waiter passes the gate of the outer semaphore while the nested one is held, and then stands at that gate.
    let nested = below("locks").permits(2).acquire().await.unwrap();
    let outer = store.ours().permits(1).acquire().await.unwrap();
    let waiter = enqueue(store.ours().permits(1).acquire()).await;
    store.wait_for_participants(&store.path, 2).await;
    below("locks").permits(2).try_acquire().await.unwrap().release().await;
    drop((outer, nested));
    waiter.await.unwrap().unwrap().release().await;
}

async fn two_kinds_on_one_lock_are_refused(store: &Store) {
    use zklock_runtime::Lock;
    let kinds: [fn(Lock) -> Lock; 4] = [Lock::read, Lock::write, Lock::latch, |lock| lock.permits(2)];
    for (first, second) in (0..4).flat_map(|first| (0..4).map(move |second| (first, second))) {
        let outcome = kinds[second](kinds[first](store.ours())).run(async {}).await;
        let expected = if first == second { Ok(()) } else { Err(zklock_runtime::ErrorKind::Config) };
        assert_eq!(outcome.map_err(|error| error.kind()), expected, "{first} and {second}");
    }
}
