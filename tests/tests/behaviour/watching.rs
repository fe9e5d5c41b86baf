//! Following a lock's participants, and removing one by force.

use std::time::Duration;

use futures_util::future::{poll_immediate, try_join_all};
use zklock_runtime::{ErrorKind, Lock, Participant, Watch};
use zklock_tests::{BRIEFLY, enqueue, kind};

use crate::store::{Running, Store};

on_both_stores!(
    a_watch_follows_every_kind_of_lock_from_before_its_directory_exists,
    a_watch_starts_with_the_present_participants_and_is_silent_until_they_change,
    a_watch_outlasts_its_directory,
    a_slow_reader_gets_the_newest_state,
    a_watch_on_several_paths_lists_one_after_the_other,
    a_watch_on_a_tree_sees_locks_come_and_go_at_any_depth,
    a_shutdown_ends_a_watch_and_is_not_held_up_by_it,
    a_watch_on_a_bad_path_gives_the_error_and_ends,
    dropping_a_watch_leaves_the_holders_own_watch_in_place,
    a_process_with_a_full_share_of_the_queue_may_have_more_waiters,
    force_release_deletes_the_node_with_the_token_and_never_the_next,
    force_release_picks_one_of_several_holders,
    force_release_keeps_to_its_own_path,
);

/// Reads until the identities are these. A holder's ends in `!`.
async fn until(watch: &mut Watch<Vec<Participant>>, wanted: &[&str]) {
    while shown(&watch.next().await.unwrap().unwrap()) != wanted {}
}

fn shown(participants: &[Participant]) -> Vec<String> {
    participants.iter().map(|one| format!("{}{}", one.identity, if one.is_holder { "!" } else { "" })).collect()
}

async fn a_watch_follows_every_kind_of_lock_from_before_its_directory_exists(store: &Store) {
    let kinds: [fn(Lock) -> Lock; 3] = [|lock| lock, Lock::write, |lock| lock.permits(1)];
    for (number, kind) in kinds.into_iter().enumerate() {
        let path = store.below(&format!("{number}/deep"));
        let (lock, mut watch) = (kind(store.client.lock(&path)), store.rival.lock(&path).watch());
        assert_eq!(watch.next().await.unwrap().unwrap(), []);
        let first = lock.clone().identity("a").acquire().await.unwrap();
        until(&mut watch, &["a!"]).await;
        let second = enqueue(lock.clone().identity("b").acquire()).await;
        until(&mut watch, &["a!", "b"]).await;
        drop(first);
        let second = second.await.unwrap().unwrap();
        until(&mut watch, &["b!"]).await;
        assert_eq!(lock.revoke().await.unwrap(), 1);
        while !watch.next().await.unwrap().unwrap()[0].revoke_requested {}
        drop(second);
        until(&mut watch, &[]).await;
    }
}

async fn a_watch_starts_with_the_present_participants_and_is_silent_until_they_change(store: &Store) {
    let _first = store.ours().read().identity("a").acquire().await.unwrap();
    let _second = store.ours().read().identity("b").acquire().await.unwrap();
    let mut watch = store.theirs().watch();
    let present = watch.next().await.unwrap().unwrap();
    assert_eq!(shown(&present), ["a!", "b!"]);
    assert_eq!(present, store.theirs().participants().await.unwrap());
    // This changes the directory's children, and not the participants.
    let _below = store.client.lock(store.below("other")).acquire().await.unwrap();
    assert!(tokio::time::timeout(BRIEFLY, watch.next()).await.is_err());
}

async fn a_watch_outlasts_its_directory(store: &Store) {
    let mut watch = store.theirs().watch();
    for _ in 0..3 {
        let guard = store.ours().identity("a").acquire().await.unwrap();
        until(&mut watch, &["a!"]).await;
        drop(guard);
        store.assert_nothing_left().await;
        until(&mut watch, &[]).await;
    }
}

async fn a_slow_reader_gets_the_newest_state(store: &Store) {
    // One client both writes and watches, so the notifications come before the replies to its writes.
    let mut watch = store.ours().watch();
    let first = store.ours().identity("first").acquire().await.unwrap();
    until(&mut watch, &["first!"]).await;
    first.release().await;
    for round in 0..50 {
        store.ours().identity(round).run_confirmed(async {}).await.unwrap();
    }
    let guard = store.ours().identity("left half read").acquire().await.unwrap();
    let _ = poll_immediate(watch.next()).await;
    guard.release().await;
    let _guard = store.ours().identity("newest").acquire().await.unwrap();
    assert_eq!(shown(&watch.next().await.unwrap().unwrap()), ["newest!"]);
}

async fn a_watch_on_several_paths_lists_one_after_the_other(store: &Store) {
    let mut watch = store.rival.lock_all([store.below("b"), store.below("a")]).watch();
    let _a = store.client.lock(store.below("a")).identity("a").acquire().await.unwrap();
    until(&mut watch, &["a!"]).await;
    let _b = store.client.lock(store.below("b")).identity("b").acquire().await.unwrap();
    until(&mut watch, &["b!", "a!"]).await;
}

async fn a_watch_on_a_tree_sees_locks_come_and_go_at_any_depth(store: &Store) {
    let mut watch = store.rival.watch_under(&store.path);
    let mut until = async |wanted: &[&str]| {
        let wanted: Vec<_> = wanted.iter().map(|name| store.below(name)).collect();
        while !watch.next().await.unwrap().unwrap().iter().map(|lock| &lock.path).eq(&wanted) {}
    };
    until(&[]).await;
    let deep = store.client.lock(store.below("a/b/c")).acquire().await.unwrap();
    until(&["a/b/c"]).await;
    let permit = store.client.lock(store.below("s")).permits(2).acquire().await.unwrap();
    until(&["a/b/c", "s"]).await;
    drop(deep);
    until(&["s"]).await;
    drop(permit);
    until(&[]).await;
}

async fn a_shutdown_ends_a_watch_and_is_not_held_up_by_it(store: &Store) {
    let client = store.private_client("");
    let [mut read, mut neglected] = [(); 2].map(|()| client.lock(&store.path).watch());
    until(&mut read, &[]).await;
    until(&mut neglected, &[]).await;
    let reader = enqueue(async move { read.next().await }).await;
    client.shutdown(Duration::from_secs(30)).await.unwrap();
    assert!(reader.await.unwrap().is_none());
    assert!(neglected.next().await.is_none() && neglected.next().await.is_none());
}

async fn a_watch_on_a_bad_path_gives_the_error_and_ends(store: &Store) {
    let mut watch = store.client.lock("/a//b").watch();
    assert_eq!(kind(watch.next().await.unwrap()), ErrorKind::InvalidPath);
    assert!(watch.next().await.is_none());
    assert_eq!(kind(store.client.watch_under("/a//b").next().await.unwrap()), ErrorKind::InvalidPath);
}

/// The server keeps one watch for each session and node, so the holder and the stream share it.
async fn dropping_a_watch_leaves_the_holders_own_watch_in_place(store: &Store) {
    let holder = Running::under(store.ours().identity("a")).await;
    for _ in 0..20 {
        until(&mut store.ours().watch(), &["a!"]).await;
    }
    store.theirs().revoke().await.unwrap();
    holder.lock.revoke_requested().await;
    holder.finish().await.unwrap();
}

async fn a_process_with_a_full_share_of_the_queue_may_have_more_waiters(store: &Store) {
    let holder = store.theirs().acquire().await.unwrap();
    let flagged = async |count| {
        store.wait_for_participants(&store.path, count).await;
        let participants = store.theirs().participants().await.unwrap();
        (0..count).filter(|&place| participants[place].more_may_wait).collect::<Vec<_>>()
    };
    let mut calls = Vec::new();
    for _ in 0..15 {
        calls.push(enqueue(store.ours().run(async {})).await);
    }
    calls.push(enqueue(store.theirs().run(async {})).await);
    assert_eq!(flagged(17).await, [0; 0]);
    for _ in 0..5 {
        calls.push(enqueue(store.ours().run(async {})).await);
    }
    assert_eq!(flagged(18).await, [17]);
    drop(holder);
    assert!(try_join_all(calls).await.unwrap().iter().all(Result::is_ok));
}

async fn force_release_deletes_the_node_with_the_token_and_never_the_next(store: &Store) {
    let stuck = Running::under(store.ours()).await;
    let (token, next) = (stuck.lock.token(), enqueue(store.theirs().acquire()).await);
    store.wait_for_participants(&store.path, 2).await;
    assert!(store.theirs().force_release(token).await.unwrap());
    assert_eq!(stuck.stopped().await.kind(), ErrorKind::Lost);
    let next = next.await.unwrap().unwrap();
    assert!(!store.theirs().force_release(token).await.unwrap());
    assert_eq!(store.theirs().participants().await.unwrap()[0].token, next.token());
}

async fn force_release_picks_one_of_several_holders(store: &Store) {
    for lock in [store.client.lock(store.below("r")).read(), store.client.lock(store.below("s")).permits(3)] {
        let [first, second, third] =
            [lock.acquire().await, lock.acquire().await, lock.acquire().await].map(Result::unwrap);
        assert!(lock.force_release(i64::from(second.token())).await.unwrap());
        second.lost().await;
        let holders = lock.participants().await.unwrap().into_iter().filter(|one| one.is_holder);
        assert_eq!(holders.map(|one| one.token).collect::<Vec<_>>(), [first.token(), third.token()]);
    }
}

async fn force_release_keeps_to_its_own_path(store: &Store) {
    let paths: Vec<_> = (0..40).map(|number| store.below(&number.to_string())).collect();
    let guards = try_join_all(paths.iter().map(|path| store.client.lock(path).acquire())).await.unwrap();
    let token = guards[20].token();
    assert_eq!(kind(store.rival.lock_all(&paths).force_release(token).await), ErrorKind::Config);
    assert!(!store.theirs().force_release(token).await.unwrap());
    assert!(store.rival.lock(&paths[20]).force_release(token).await.unwrap());
    let left = store.rival.locks_under(&store.path).await.unwrap();
    assert!(left.len() == 39 && left.iter().all(|lock| lock.path != paths[20]));
}
