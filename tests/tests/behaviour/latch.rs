//! A latch is a mutex with other node names.

use futures_util::future::join_all;
use tokio::sync::Barrier;
use zklock_runtime::testing::TestStore;
use zklock_runtime::{ErrorKind, Lock, LockError, LockKind, Participant, distributed_lock};
use zklock_tests::{enqueue, kind};

use crate::store::Store;

#[tokio::test]
async fn the_attribute_takes_a_latch_under_the_identity_that_it_is_given() {
    #[distributed_lock(path = "/leader", mode = "latch", identity = "rust.internal:9090")]
    async fn lead(store: &TestStore) -> Result<Vec<Participant>, LockError> {
        store.rival().lock("/leader").participants().await
    }

    let candidates = lead(&TestStore::install()).await.unwrap();
    let shown: Vec<_> = candidates.iter().map(|one| (one.kind, &*one.identity, one.is_holder)).collect();
    assert_eq!(shown, [(LockKind::Latch, "rust.internal:9090", true)]);
}

on_both_stores!(
    candidates_lead_one_at_a_time_in_order_under_their_identities,
    a_latch_and_any_other_kind_exclude_each_other,
    a_nested_call_re_enters_a_latch,
    a_deadlock_through_latches_ends,
    a_latch_cannot_be_revoked_but_can_be_broken,
);

async fn candidates_lead_one_at_a_time_in_order_under_their_identities(store: &Store) {
    let first = store.ours().latch().identity("first").acquire().await.unwrap();
    let second = enqueue(store.theirs().latch().identity("second").acquire()).await;
    store.wait_for_participants(&store.path, 2).await;
    let third = enqueue(store.ours().latch().identity("third").acquire()).await;
    store.wait_for_participants(&store.path, 3).await;

    let candidates = store.theirs().latch().participants().await.unwrap();
    let shown: Vec<_> = candidates.iter().map(|one| (&*one.identity, one.is_holder)).collect();
    assert_eq!(shown, [("first", true), ("second", false), ("third", false)]);
    assert!(candidates.iter().all(|one| one.kind == LockKind::Latch && one.node.contains("-latch-")));
    assert!(!second.is_finished());

    let first_token = first.token();
    first.release().await;
    let second = second.await.unwrap().unwrap();
    assert!(second.token() > first_token && !third.is_finished());
    second.release().await;
    third.await.unwrap().unwrap().release().await;
}

async fn a_latch_and_any_other_kind_exclude_each_other(store: &Store) {
    let others: [fn(Lock) -> Lock; 4] = [|mutex| mutex, Lock::read, Lock::write, |lock| lock.permits(3)];
    for other in others {
        for (holder, newcomer) in
            [(store.ours().latch(), other(store.theirs())), (other(store.ours()), store.theirs().latch())]
        {
            let guard = holder.acquire().await.unwrap();
            assert_eq!(kind(newcomer.try_acquire().await), ErrorKind::Timeout);
            guard.release().await;
            newcomer.acquire().await.unwrap().release().await;
        }
    }
}

async fn a_nested_call_re_enters_a_latch(store: &Store) {
    let latch = store.ours().latch();
    let inner = latch.run(async { latch.participants().await.unwrap().len() });
    assert_eq!(latch.run(inner).await.unwrap().unwrap(), 1);
}

async fn a_deadlock_through_latches_ends(store: &Store) {
    let met = Barrier::new(2);
    let calls = [(&store.client, "a", "b"), (&store.rival, "b", "a")].map(|(client, outer, inner)| {
        let (inner, met) = (client.lock(store.below(inner)).latch(), &met);
        client.lock(store.below(outer)).latch().run(async move {
            met.wait().await;
            inner.run(async {}).await
        })
    });
    let failures: Vec<_> = join_all(calls).await.into_iter().filter_map(|outer| outer.unwrap().err()).collect();
    assert!(matches!(&failures[..], [error] if error.kind() == ErrorKind::WouldDeadlock), "{failures:?}");
}

async fn a_latch_cannot_be_revoked_but_can_be_broken(store: &Store) {
    let leader = store.ours().latch().identity("leader").acquire().await.unwrap();
    for asker in [store.theirs().latch(), store.theirs()] {
        assert_eq!(kind(asker.revoke().await), ErrorKind::Config);
    }
    assert_eq!(store.theirs().participants().await.unwrap()[0].identity, "leader");
    assert!(store.theirs().force_release(leader.token()).await.unwrap());
    leader.lost().await;
}
