//! The call chain owns the lock.

use std::time::Duration;

use futures_util::future::join_all;
use zklock_runtime::{ErrorKind, FencingToken, LockError, current, distributed_lock};
use zklock_tests::{BRIEFLY, enqueue, kind};

use crate::store::{Room, Running, Store};

on_both_stores!(
    recursion_reenters_with_the_same_token,
    a_lock_is_reentered_through_another_one,
    sibling_reentries_exclude_each_other,
    a_sibling_waits_under_its_timeout,
    siblings_count_for_lock_ordering,
    a_spawned_task_inherits_nothing,
    a_task_polled_inside_the_body_inherits_nothing,
    a_scope_reenters_the_whole_chain,
    the_node_stays_until_scoped_children_have_ended,
    an_entry_keeps_its_turn_until_its_children_have_ended,
    a_guard_is_reentered_only_through_its_scope,
    a_guard_does_not_keep_the_unrelated_body_that_took_it,
    a_call_that_is_not_reentrant_and_a_mix_of_kinds_fail_at_once,
    another_client_does_not_reenter,
);

async fn token() -> FencingToken {
    current().unwrap().token()
}

#[distributed_lock(path = "/<root>", timeout = "0s", bind = lock)]
async fn descend(root: &str, depth: usize) -> Result<Vec<FencingToken>, LockError> {
    let mut tokens = if depth == 0 { Vec::new() } else { Box::pin(descend(root, depth - 1)).await? };
    tokens.push(lock.token());
    Ok(tokens)
}

async fn recursion_reenters_with_the_same_token(store: &Store) {
    let tokens = descend(&store.path[1..], 30).await.unwrap();
    assert_eq!(tokens, [tokens[0]; 31]);
}

async fn a_lock_is_reentered_through_another_one(store: &Store) {
    let (outer, other) = (store.ours(), store.client.lock(store.below("other")));
    let nested = outer.run(async {
        let (between, again) = other.run(async { (token().await, outer.run(token()).await.unwrap()) }).await.unwrap();
        assert!(token().await == again && again != between);
    });
    nested.await.unwrap();
}

async fn sibling_reentries_exclude_each_other(store: &Store) {
    for lock in [store.ours(), store.ours().write(), store.ours().permits(3)] {
        let room = Room::default();
        let siblings = lock.run(join_all((0..4).map(|_| lock.run(room.visit())))).await.unwrap();
        assert!(siblings.iter().all(Result::is_ok));
        assert_eq!(room.most(), 1);
    }
}

async fn a_sibling_waits_under_its_timeout(store: &Store) {
    let siblings = store.ours().run(async {
        let _first = store.ours().acquire().await.unwrap();
        for limit in [Duration::ZERO, BRIEFLY] {
            assert_eq!(kind(store.ours().timeout(limit).run(async {}).await), ErrorKind::Timeout);
        }
    });
    siblings.await.unwrap();
}

async fn siblings_count_for_lock_ordering(store: &Store) {
    let [a, b] = ["a", "b"].map(|name| store.client.lock(store.below(name)));
    let both = store.client.lock_all([store.below("b"), store.below("a")]);
    // If the list took the node of `b` before its turn at `a`, each sibling would wait for the other.
    let one_by_one = a.run(async {
        tokio::time::sleep(BRIEFLY).await;
        b.run(async {}).await
    });
    let (first, second) = a.run(futures_util::future::join(one_by_one, both.run(async {}))).await.unwrap();
    assert!(first.unwrap().is_ok() && second.is_ok());
}

async fn a_spawned_task_inherits_nothing(store: &Store) {
    let lock = store.ours();
    let spawned = async { tokio::spawn(async move { (current().is_some(), kind(lock.try_acquire().await)) }).await };
    assert_eq!(store.ours().run(spawned).await.unwrap().unwrap(), (false, ErrorKind::Timeout));
}

async fn a_task_polled_inside_the_body_inherits_nothing(store: &Store) {
    let local = tokio::task::LocalSet::new();
    let spawned = local.run_until(async { tokio::task::spawn_local(async { current().is_some() }).await });
    assert!(!store.ours().run(spawned).await.unwrap().unwrap());
}

async fn a_scope_reenters_the_whole_chain(store: &Store) {
    let (outer, inner) = (store.ours(), store.client.lock(store.below("inner")));
    let nested = outer.run(async {
        let (expected, outer) = (token().await, outer.clone());
        let child = async { tokio::spawn(current().unwrap().scope(outer.run(token()))).await };
        assert_eq!(inner.run(child).await.unwrap().unwrap().unwrap().unwrap(), expected);
    });
    nested.await.unwrap();
}

async fn the_node_stays_until_scoped_children_have_ended(store: &Store) {
    let spawn_child = async { Running::wrapped_in(|body| current().unwrap().scope(body)).await };
    let child = store.ours().run(spawn_child).await.unwrap();
    assert!(child.lock.is_held());
    assert_eq!(kind(store.ours().try_acquire().await), ErrorKind::Timeout);
    let next = enqueue(store.theirs().acquire()).await;
    child.finish().await.unwrap();
    assert!(next.await.unwrap().is_ok());
}

async fn an_entry_keeps_its_turn_until_its_children_have_ended(store: &Store) {
    let lock = store.ours().timeout(Duration::ZERO);
    let nested = lock.run(async {
        let child = lock.run(async { Running::wrapped_in(|body| current().unwrap().scope(body)).await }).await.unwrap();
        assert_eq!(kind(lock.run(async {}).await), ErrorKind::Timeout);
        child.finish().await.unwrap();
        lock.run(async {}).await
    });
    nested.await.unwrap().unwrap();
}

async fn a_guard_is_reentered_only_through_its_scope(store: &Store) {
    let other = store.client.lock(store.below("other"));
    let body = other.run(async {
        let guard = store.ours().acquire().await.unwrap();
        assert_eq!(kind(store.ours().try_acquire().await), ErrorKind::Timeout);
        let inside = async { (store.ours().run(token()).await.unwrap(), other.run(token()).await.unwrap()) };
        assert_eq!(guard.scope(inside).await.unwrap(), (guard.token(), token().await));
    });
    body.await.unwrap();
}

async fn a_guard_does_not_keep_the_unrelated_body_that_took_it(store: &Store) {
    let guard = store.ours().run(store.client.lock(store.below("other")).acquire()).await.unwrap().unwrap();
    assert!(store.ours().try_acquire().await.is_ok() && guard.is_held());
}

async fn a_call_that_is_not_reentrant_and_a_mix_of_kinds_fail_at_once(store: &Store) {
    let mutex = || store.ours();
    for (outer, inner) in [
        (mutex(), mutex().reentrant(false)),
        (mutex().read(), mutex().write()),
        (mutex(), mutex().read()),
        (mutex().write(), mutex()),
        (mutex(), mutex().permits(1)),
        (mutex().permits(1), mutex()),
    ] {
        assert_eq!(kind(outer.run(inner.run(async {})).await.unwrap()), ErrorKind::WouldDeadlock, "{inner:?}");
    }
}

async fn another_client_does_not_reenter(store: &Store) {
    assert_eq!(kind(store.ours().run(store.theirs().try_acquire()).await.unwrap()), ErrorKind::Timeout);
}
