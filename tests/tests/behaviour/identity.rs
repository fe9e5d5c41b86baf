//! The identity that one call shows.

use futures_util::future::try_join_all;
use zklock_runtime::{ErrorKind, Lock};
use zklock_tests::{BRIEFLY, enqueue, eventually, within};

use crate::store::{Running, Store};

on_both_stores!(
    a_call_shows_its_own_identity_and_the_next_shows_the_clients,
    every_kind_of_lock_shows_it_on_every_path,
    a_refusal_names_the_identity_of_the_call_that_holds,
    batched_calls_share_a_node_only_if_they_show_the_same,
    calls_that_are_sent_together_each_show_their_own,
    a_holder_keeps_its_identity_through_each_revocation,
    the_holder_is_listed_first_when_kinds_or_limits_differ,
    a_bad_identity_is_refused_before_the_body_starts,
);

async fn shown(lock: &Lock) -> Vec<String> {
    lock.participants().await.unwrap().into_iter().map(|participant| participant.identity).collect()
}

async fn a_call_shows_its_own_identity_and_the_next_shows_the_clients(store: &Store) {
    let address = std::net::SocketAddr::from(([127, 0, 0, 1], 8080));
    let leader = Running::under(store.ours().identity(address)).await;
    let next = enqueue(store.ours().run(async {})).await;
    store.wait_for_participants(&store.path, 2).await;
    assert_eq!(shown(&store.theirs()).await, ["127.0.0.1:8080", "the code under test"]);
    leader.finish().await.unwrap();
    next.await.unwrap().unwrap();
}

async fn every_kind_of_lock_shows_it_on_every_path(store: &Store) {
    let kinds: [fn(Lock) -> Lock; 4] = [|lock| lock, Lock::read, Lock::write, |lock| lock.permits(2)];
    for (number, kind) in kinds.into_iter().enumerate() {
        let paths = ["a", "b"].map(|name| store.below(&format!("{name}{number}")));
        let lock = kind(store.client.lock_all(paths)).identity("東京 1");
        let _guard = lock.acquire().await.unwrap();
        let identities = shown(&lock).await;
        assert!(identities.len() >= 2 && identities.iter().all(|identity| identity == "東京 1"), "{identities:?}");
    }
}

async fn a_refusal_names_the_identity_of_the_call_that_holds(store: &Store) {
    let _guard = store.ours().identity("leader").acquire().await.unwrap();
    for lock in [store.theirs(), store.ours().identity("follower"), store.ours()] {
        assert_eq!(lock.try_acquire().await.unwrap_err().holder(), Some("leader"));
    }
    assert_eq!(store.ours().timeout(BRIEFLY).acquire().await.unwrap_err().holder(), Some("leader"));
}

async fn batched_calls_share_a_node_only_if_they_show_the_same(store: &Store) {
    let rival = store.theirs().acquire().await.unwrap();
    let mut calls = Vec::new();
    for identity in [Some("a"), Some("a"), Some("b"), None, Some("a")] {
        let batched = store.ours().batched();
        let (lock, outside) = (identity.map_or(batched.clone(), |own| batched.identity(own)), store.theirs());
        let expected = identity.unwrap_or("the code under test");
        calls.push(
            enqueue(lock.run(async move {
                let token = zklock_runtime::current().unwrap().token();
                let participants = outside.participants().await.unwrap();
                assert_eq!(participants.iter().find(|one| one.token == token).unwrap().identity, expected);
            }))
            .await,
        );
    }
    store.wait_for_participants(&store.path, 2).await;
    drop(rival);
    for call in calls {
        call.await.unwrap().unwrap();
    }
}

/// On ZooKeeper these creates share multis.
async fn calls_that_are_sent_together_each_show_their_own(store: &Store) {
    let identity = |number: usize| format!("{number:0256}");
    let lock = |number: usize| store.client.lock(store.below(&number.to_string())).identity(identity(number));
    let _guards = try_join_all((0..300).map(|number| lock(number).acquire())).await.unwrap();
    let locks = store.rival.locks_under(&store.path).await.unwrap();
    assert_eq!(locks.len(), 300);
    for lock in locks {
        assert_eq!(lock.participants[0].identity, identity(lock.path.rsplit('/').next().unwrap().parse().unwrap()));
    }
}

async fn a_holder_keeps_its_identity_through_each_revocation(store: &Store) {
    for (lock, identity) in [(store.ours(), "the code under test"), (store.ours().identity("leader"), "leader")] {
        let guard = lock.acquire().await.unwrap();
        let waiter = enqueue(store.theirs().acquire()).await;
        store.wait_for_participants(&store.path, 2).await;
        for _ in 0..3 {
            assert_eq!(store.theirs().revoke().await.unwrap(), 1);
            within("the request", guard.revoke_requested()).await;
            eventually("the identity to be back", || async { shown(&lock).await[0] == identity }).await;
            let participants = lock.participants().await.unwrap();
            let states: Vec<_> = participants.iter().map(|one| (one.is_holder, one.revoke_requested)).collect();
            assert_eq!(states, [(true, true), (false, false)]);
            let names_it = || async { store.theirs().try_acquire().await.unwrap_err().holder() == Some(identity) };
            eventually("a refusal to name the holder", names_it).await;
        }
        assert!(guard.is_held() && !waiter.is_finished());
        drop(guard);
        waiter.await.unwrap().unwrap().release().await;
    }
}

async fn the_holder_is_listed_first_when_kinds_or_limits_differ(store: &Store) {
    let lock = |lock: Lock, permits: Option<u32>| permits.into_iter().fold(lock, Lock::permits);
    for (held, wanted) in [(None, Some(3)), (Some(3), None), (Some(1), Some(3))] {
        let guard = lock(store.ours(), held).identity("holder").acquire().await.unwrap();
        let waiter = enqueue(lock(store.theirs(), wanted).identity("waiter").acquire()).await;
        store.wait_for_participants(&store.path, 2).await;
        let participants = store.ours().participants().await.unwrap();
        let states: Vec<_> = participants.iter().map(|one| (&*one.identity, one.is_holder)).collect();
        assert_eq!(states, [("holder", true), ("waiter", false)], "{held:?}, then {wanted:?}");
        guard.release().await;
        waiter.await.unwrap().unwrap().release().await;
    }
}

async fn a_bad_identity_is_refused_before_the_body_starts(store: &Store) {
    for bad in ["", "two\nlines", "__REVOKE__", &"x".repeat(257)] {
        let error = store.ours().identity(bad).run(async { unreachable!() }).await.unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Config, &*store.path));
        assert!(error.to_string().contains("`identity` must be 1 to 256 bytes"), "{error}");
        store.ours().identity(bad).identity("mended").run(async {}).await.unwrap();
    }
}
