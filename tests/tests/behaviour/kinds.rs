//! Read-write locks, semaphores and lists of paths.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use tokio::sync::Barrier;
use zklock_runtime::{ErrorKind, FencingToken, LockError, LockGuard, LockKind, current, distributed_lock};
use zklock_tests::{BRIEFLY, enqueue, kind};

use crate::store::{Room, Running, Store};

on_both_stores!(
    readers_overlap_beyond_the_bound_on_waiting_nodes,
    write_read_write_are_served_in_that_order,
    a_waiting_writer_keeps_later_readers_out,
    a_read_that_outlives_its_write_keeps_the_next_writer_out,
    reentered_readers_overlap,
    a_semaphore_admits_its_permits_and_no_more,
    any_returned_permit_admits_the_first_waiter,
    tries_on_a_semaphore_succeed_while_permits_remain,
    a_semaphores_holders_are_reported_through_every_hand_over,
    waiters_that_give_up_in_a_row_behind_a_busy_semaphore_all_time_out,
    lists_in_opposite_orders_do_not_deadlock,
    a_list_has_a_token_for_each_path_in_written_order,
    a_list_takes_all_or_none,
    a_list_that_loses_a_path_while_waiting_queues_again,
);

async fn readers_overlap_beyond_the_bound_on_waiting_nodes(store: &Store) {
    let all_inside = Barrier::new(60);
    let readers = (0..60).map(|n| if n % 2 == 0 { store.ours() } else { store.theirs() }.read().run(all_inside.wait()));
    assert!(join_all(readers).await.iter().all(Result::is_ok));
}

async fn write_read_write_are_served_in_that_order(store: &Store) {
    let first = store.ours().write().acquire().await.unwrap();
    let reader = enqueue(store.theirs().read().acquire()).await;
    store.wait_for_participants(&store.path, 2).await;
    let mut writer = enqueue(store.ours().write().acquire()).await;
    store.wait_for_participants(&store.path, 3).await;
    drop(first);
    let reader = reader.await.unwrap().unwrap();
    assert!(tokio::time::timeout(BRIEFLY, &mut writer).await.is_err());
    drop(reader);
    assert!(writer.await.unwrap().is_ok());
}

async fn a_waiting_writer_keeps_later_readers_out(store: &Store) {
    let reader = store.ours().read().acquire().await.unwrap();
    store.theirs().read().try_acquire().await.unwrap().release().await;
    let writer = enqueue(store.theirs().write().acquire()).await;
    store.wait_for_participants(&store.path, 2).await;
    assert_eq!(kind(store.ours().read().try_acquire().await), ErrorKind::Timeout);
    drop(reader);
    assert!(writer.await.unwrap().is_ok());
}

async fn a_read_that_outlives_its_write_keeps_the_next_writer_out(store: &Store) {
    let reader = store.ours().write().run(store.ours().read().acquire()).await.unwrap().unwrap();
    let mut writer = enqueue(store.theirs().write().acquire()).await;
    assert!(tokio::time::timeout(BRIEFLY, &mut writer).await.is_err() && reader.is_held());
    drop(reader);
    assert!(writer.await.unwrap().is_ok());
}

async fn reentered_readers_overlap(store: &Store) {
    for outer in [store.ours().read(), store.ours().write()] {
        let (both_inside, read) = (Barrier::new(2), store.ours().read());
        let (a, b) = outer.run(join(read.run(both_inside.wait()), read.run(both_inside.wait()))).await.unwrap();
        assert!(a.is_ok() && b.is_ok());
    }
}

async fn a_semaphore_admits_its_permits_and_no_more(store: &Store) {
    let locks = || [store.ours().permits(3), store.theirs().permits(3)].into_iter().cycle();
    let (all_inside, room) = (Barrier::new(3), Room::default());
    assert!(join_all(locks().take(3).map(|lock| lock.run(all_inside.wait()))).await.iter().all(Result::is_ok));
    let visits =
        locks().take(30).map(|lock| lock.run(join(room.visit(), tokio::time::sleep(Duration::from_millis(20)))));
    assert!(join_all(visits).await.iter().all(Result::is_ok));
    assert!(room.most() <= 3);
}

async fn any_returned_permit_admits_the_first_waiter(store: &Store) {
    for returned in 0..3 {
        let mut held = Vec::new();
        for _ in 0..3 {
            held.push(store.theirs().permits(3).acquire().await.unwrap());
        }
        store.wait_for_participants(&store.path, 3).await;
        let first = enqueue(store.ours().permits(3).acquire()).await;
        store.wait_for_participants(&store.path, 4).await;
        let mut second = enqueue(store.theirs().permits(3).acquire()).await;
        assert!(tokio::time::timeout(BRIEFLY, &mut second).await.is_err() && !first.is_finished());

        held.remove(returned).release().await;
        let first = first.await.unwrap().unwrap();
        assert!(tokio::time::timeout(BRIEFLY, &mut second).await.is_err());
        let expected = [true, true, true, false].map(|holds| (LockKind::Semaphore, holds));
        zklock_tests::eventually("three holders and a waiter", || async {
            store.ours().participants().await.unwrap().iter().map(|one| (one.kind, one.is_holder)).eq(expected)
        })
        .await;
        drop(first);
        drop((second.await.unwrap().unwrap(), held));
        store.wait_for_participants(&store.path, 0).await;
    }
}

async fn tries_on_a_semaphore_succeed_while_permits_remain(store: &Store) {
    let locks = [store.ours().permits(4), store.theirs().permits(4)];
    let held = join_all(locks.iter().cycle().take(4).map(|lock| lock.try_acquire())).await;
    assert!(held.iter().all(Result::is_ok), "{held:?}");
    let error = locks[0].try_acquire().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Timeout && error.to_string().contains("no permit of 4 is free"), "{error}");
}

/// All callers share one session, so nothing but the permits' names tells whose permit is whose.
async fn a_semaphores_holders_are_reported_through_every_hand_over(store: &Store) {
    for permits in [1, 2] {
        let lock = store.ours().permits(permits);
        let mut holders = VecDeque::new();
        for _ in 0..permits {
            holders.push_back(lock.acquire().await.unwrap());
        }
        // Nothing polls these unless the test does, so each stays at the gate, without a permit, until then.
        let mut waiters: VecDeque<_> = (0..4).map(|_| Box::pin(lock.acquire())).collect();
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));

        while let Some(mut next) = waiters.pop_front() {
            let tokens: Vec<_> = holders.iter().map(|holder| holder.token()).collect();
            let has_its_permit = || async {
                let all = lock.participants().await.unwrap();
                let reported: Vec<_> = all.iter().filter(|one| one.is_holder).map(|one| one.token).collect();
                assert_eq!(reported, tokens, "{all:#?}");
                all.iter().any(|one| !one.is_holder && one.node.contains("lease-"))
            };
            while !has_its_permit().await {
                assert!(next.as_mut().now_or_never().is_none());
            }
            assert_eq!(store.theirs().revoke().await.unwrap(), holders.len());
            join_all(holders.iter().map(|holder| holder.revoke_requested())).await;
            holders.pop_front().unwrap().release().await;
            holders.push_back(next.await.unwrap());
        }
        join_all(holders.into_iter().map(LockGuard::release)).await;
    }
}

/// Each that gives up lets the next through the gate, a moment before that one's own deadline.
async fn waiters_that_give_up_in_a_row_behind_a_busy_semaphore_all_time_out(store: &Store) {
    let _busy = store.theirs().permits(1).acquire().await.unwrap();
    let waiter = |n: u64| tokio::spawn(store.ours().permits(1).timeout(Duration::from_millis(2000 + n)).acquire());
    let kinds: Vec<_> = join_all((0..10).map(waiter)).await.into_iter().map(|waiter| kind(waiter.unwrap())).collect();
    assert_eq!(kinds, [ErrorKind::Timeout; 10]);
}

#[distributed_lock(path = ["/<root>/<from>", "/<root>/<to>"], bind = (source, target))]
async fn transfer(root: &str, from: u8, to: u8, room: &Room) -> Result<[FencingToken; 3], LockError> {
    room.visit().await;
    assert!(source.path().ends_with(&format!("/{from}")) && target.path().ends_with(&format!("/{to}")));
    Ok([source.token(), target.token(), current().unwrap().token()])
}

async fn lists_in_opposite_orders_do_not_deadlock(store: &Store) {
    let (room, theirs) = (Room::default(), store.rival.lock_all([store.below("2"), store.below("1")]));
    let ours = join_all((0..20).map(|n| transfer(&store.path[1..], 1 + n % 2, 2 - n % 2, &room)));
    let (ours, theirs) = join(ours, join_all((0..10).map(|_| theirs.run(room.visit())))).await;
    assert!(ours.iter().all(Result::is_ok) && theirs.iter().all(Result::is_ok));
    assert_eq!(room.most(), 1);
}

async fn a_list_has_a_token_for_each_path_in_written_order(store: &Store) {
    let [source, target, innermost] = transfer(&store.path[1..], 2, 1, &Room::default()).await.unwrap();
    assert!(target < source && innermost == source);
    let [source, target, _] = transfer(&store.path[1..], 1, 1, &Room::default()).await.unwrap();
    assert_eq!(source, target);
}

async fn a_list_takes_all_or_none(store: &Store) {
    let _busy = store.rival.lock(store.below("b")).acquire().await.unwrap();
    for limit in [Duration::ZERO, Duration::from_secs(2)] {
        let error =
            store.client.lock_all([store.below("b"), store.below("a")]).timeout(limit).acquire().await.unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Timeout, &*store.below("b")));
        assert!(store.client.lock(store.below("a")).try_acquire().await.is_ok());
    }
}

async fn a_list_that_loses_a_path_while_waiting_queues_again(store: &Store) {
    let busy = store.rival.lock(store.below("b")).acquire().await.unwrap();
    let list = enqueue(Running::under(store.client.lock_all([store.below("a"), store.below("b")]))).await;
    store.wait_for_participants(&store.below("b"), 2).await;
    store.lose(&store.below("a")).await;
    let intruder = store.rival.lock(store.below("a")).acquire().await.unwrap();
    drop(busy);
    store.wait_for_participants(&store.below("a"), 2).await;
    assert!(!list.is_finished());
    drop(intruder);
    list.await.unwrap().finish().await.unwrap();
}
