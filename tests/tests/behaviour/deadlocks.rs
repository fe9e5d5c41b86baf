//! Rings of nested waits end, and nothing else is taken for one.

use std::time::Duration;

use futures_util::future::{join, join_all, join3};
use tokio::sync::Barrier;
use tokio::time::sleep;
use zklock_runtime::{Client, ErrorKind, Lock, LockError};
use zklock_tests::{PATIENCE, UNTIL_ANSWERED, enqueue, eventually};

use crate::store::Store;

on_both_stores!(
    one_call_of_a_ring_fails_and_lists_it,
    a_ring_within_one_client_ends_also_when_batched,
    a_ring_of_batched_locks_across_two_clients_ends,
    one_of_two_opposite_transfers_fails_before_its_timeout,
    a_ring_ends_at_once_whichever_of_its_calls_has_a_timeout,
    a_ring_through_a_list_and_a_backlog_ends,
    a_ring_through_a_queued_writer_ends,
    a_ring_through_a_queued_writer_ends_before_that_writers_timeout,
    a_ring_through_a_siblings_turn_ends,
    a_chain_that_waits_for_itself_through_another_client_fails,
    a_ring_of_blocking_calls_ends_during_a_shutdown,
    separate_chains_readers_and_semaphores_form_no_ring,
    a_lock_in_its_lock_delay_is_in_no_ring,
    a_path_that_is_named_like_a_notice_is_an_ordinary_lock,
    a_lock_on_the_directory_of_some_notices_does_not_wait_for_them,
);

/// Long enough for a false alarm to show, since no event marks that none is coming.
const LONG_WAIT: Duration = Duration::from_millis(2500);

type Outcome = Result<(), LockError>;

/// Takes `outer` and, once all parties have met, `inner` inside it. Gives the inner call's outcome.
async fn nest(outer: Lock, met: &Barrier, inner: Lock) -> Outcome {
    let body = async {
        met.wait().await;
        inner.run(async {}).await
    };
    outer.run(body).await.unwrap()
}

#[track_caller]
fn the_only_failure(outcomes: impl IntoIterator<Item = Outcome>, kind: ErrorKind) -> String {
    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(matches!(&errors[..], [error] if error.kind() == kind && !error.body_started()), "{errors:?}");
    errors[0].to_string()
}

async fn one_call_of_a_ring_fails_and_lists_it(store: &Store) {
    let ([a, b, c, d], met) = (["a", "b", "c", "d"].map(|name| store.below(name)), Barrier::new(4));
    let (ours, theirs) = (|path| store.client.lock(path), |path| store.rival.lock(path));
    let outcomes = join_all([
        nest(ours(&a).identity("first"), &met, ours(&b)),
        nest(theirs(&b).identity("second"), &met, theirs(&c)),
        nest(theirs(&c).identity("third"), &met, theirs(&a)),
        // It waits for the ring without being in it.
        nest(ours(&d), &met, ours(&a)),
    ])
    .await;
    assert!(outcomes[3].is_ok());
    let message = the_only_failure(outcomes, ErrorKind::WouldDeadlock);
    for (identity, holds, wants) in [("first", &a, &b), ("second", &b, &c), ("third", &c, &a)] {
        assert!(message.contains(&format!("\"{identity}\" holds {holds} and waits for {wants}")), "{message}");
    }
}

async fn a_ring_within_one_client_ends_also_when_batched(store: &Store) {
    let ([a, b], met) = (["a", "b"].map(|name| store.client.lock(store.below(name)).batched()), Barrier::new(2));
    let outcomes = join_all([nest(a.clone(), &met, b.clone()), nest(b, &met, a)]).await;
    the_only_failure(outcomes, ErrorKind::WouldDeadlock);
}

async fn a_ring_of_batched_locks_across_two_clients_ends(store: &Store) {
    let (a, b) = (store.client.lock(store.below("a")).batched(), store.rival.lock(store.below("b")).batched());
    let met = Barrier::new(2);
    the_only_failure(join_all([nest(a.clone(), &met, b.clone()), nest(b, &met, a)]).await, ErrorKind::WouldDeadlock);
}

#[tokio::test(start_paused = true)]
async fn a_ring_through_a_sibling_writer_ends_though_the_reader_behind_it_is_polled_first() {
    let (store, met) = (Store::in_process("sibling-writer").await, Barrier::new(1));
    let [a, b] = ["a", "b"].map(|name| store.client.lock(store.below(name)));
    let after_yields = async |count: usize, lock: Lock| {
        for _ in 0..count {
            tokio::task::yield_now().await;
        }
        nest(store.client.lock(store.below(&count.to_string())), &met, lock).await
    };
    let holder = a.clone().read().run(after_yields(3, b.clone()));
    let reader = b.run(after_yields(2, a.clone().read()));
    let ring = a.clone().write().run(join3(holder, reader, after_yields(1, a.clone().write())));
    let (holder, reader, writer) = tokio::time::timeout(Duration::from_secs(3), ring).await.unwrap().unwrap();
    the_only_failure([holder.unwrap(), reader.unwrap(), writer], ErrorKind::WouldDeadlock);
}

#[tokio::test(start_paused = true)]
async fn in_process_a_ring_ends_by_the_paused_clock() {
    let (store, met, start) = (Store::in_process("paused").await, Barrier::new(2), tokio::time::Instant::now());
    let [a, b] = ["a", "b"].map(|name| store.client.lock(store.below(name)));
    let ring = join_all([nest(a.clone(), &met, b.clone()), nest(b, &met, a)]);
    the_only_failure(tokio::time::timeout(Duration::from_secs(3), ring).await.unwrap(), ErrorKind::WouldDeadlock);
    assert!(start.elapsed() > Duration::from_secs(1));
}

async fn one_of_two_opposite_transfers_fails_before_its_timeout(store: &Store) {
    let ([seven, eight], met) = (["7", "8"].map(|account| store.below(account)), Barrier::new(2));
    let transfer = |client: &Client, from: &str, to: &str| {
        nest(client.lock(from).timeout(PATIENCE), &met, client.lock(to).timeout(PATIENCE / 2))
    };
    let outcomes = join_all([transfer(&store.client, &seven, &eight), transfer(&store.rival, &eight, &seven)]).await;
    let message = the_only_failure(outcomes, ErrorKind::WouldDeadlock);
    assert!(message.contains(&format!("holds {eight} and waits for {seven}")), "{message}");
}

#[tokio::test(start_paused = true)]
async fn in_process_a_ring_with_timeouts_ends_as_soon_as_one_without() {
    let store = Store::in_process("as-soon").await;
    let time_to_end = async |limit: fn(Lock) -> Lock| {
        let (met, start) = (Barrier::new(2), tokio::time::Instant::now());
        let [seven, eight] = ["7", "8"].map(|account| limit(store.client.lock(store.below(account))));
        let outcomes = join_all([nest(seven.clone(), &met, eight.clone()), nest(eight, &met, seven)]).await;
        the_only_failure(outcomes, ErrorKind::WouldDeadlock);
        start.elapsed()
    };
    assert_eq!(time_to_end(|lock| lock.timeout(Duration::from_secs(5))).await, time_to_end(|lock| lock).await);
}

async fn a_ring_ends_at_once_whichever_of_its_calls_has_a_timeout(store: &Store) {
    let ring = async |name: &str, is_limited: [bool; 2]| {
        let ([a, b], met) =
            (["a", "b"].map(|path| store.client.lock(store.below(&[name, path].concat()))), Barrier::new(2));
        let limit =
            |lock: &Lock, is_limited| if is_limited { lock.clone().timeout(PATIENCE / 2) } else { lock.clone() };
        let calls = [nest(a.clone(), &met, limit(&b, is_limited[0])), nest(b, &met, limit(&a, is_limited[1]))];
        the_only_failure(join_all(calls).await, ErrorKind::WouldDeadlock);
    };
    join(ring("first", [true, false]), ring("second", [false, true])).await;
}

/// The ring is shown between the round in which its calls acknowledge it and the round in which one of them fails.
#[tokio::test(start_paused = true)]
async fn in_process_a_ring_is_shown_until_it_is_ended() {
    let store = Store::in_process("shown").await;
    let ([a, b], met) = (["a", "b"].map(|name| store.below(name)), Barrier::new(2));
    let limited = nest(store.client.lock(&a), &met, store.client.lock(&b).timeout(Duration::from_secs(8)));
    let unlimited = nest(store.client.lock(&b), &met, store.client.lock(&a));
    let onlooker = eventually("the ring to be shown", || async {
        let locks = store.rival.locks_under(&store.path).await.unwrap();
        let [ring] = &store.rival.rings(&locks).await.unwrap()[..] else { return false };
        let waits: Vec<_> = ring.waits.iter().map(|wait| (&wait.holds, &wait.waits_for, wait.has_deadline)).collect();
        assert_eq!(waits, [(&a, &b, true), (&b, &a, false)]);
        let shown: Vec<_> = locks.iter().map(|lock| (&lock.path, lock.participants.len())).collect();
        assert_eq!(shown, [(&a, 2), (&b, 2)], "a notice is no lock");
        true
    });
    let (limited, unlimited, ()) = join3(limited, unlimited, onlooker).await;
    the_only_failure([limited, unlimited], ErrorKind::WouldDeadlock);
}

async fn a_ring_through_a_list_and_a_backlog_ends(store: &Store) {
    let [a, b] = ["a", "b"].map(|name| store.below(name));
    let body = async {
        let list = tokio::spawn(store.rival.lock_all([&a, &b]).run(async {}));
        store.wait_for_participants(&b, 2).await;
        let crowd: Vec<_> = (0..20).map(|_| tokio::spawn(store.client.lock(&a).run(async {}))).collect();
        store.wait_for_participants(&a, 1 + 16).await;
        (store.client.lock(&a).run(async {}).await, list, crowd)
    };
    let (nested, list, crowd) = store.client.lock(&b).run(body).await.unwrap();
    the_only_failure([nested, list.await.unwrap()], ErrorKind::WouldDeadlock);
    assert!(join_all(crowd).await.into_iter().all(|outcome| outcome.unwrap().is_ok()));
}

async fn a_ring_through_a_queued_writer_ends(store: &Store) {
    end_a_ring_through(store, store.client.lock(store.below("shared")).write()).await;
}

async fn a_ring_through_a_queued_writer_ends_before_that_writers_timeout(store: &Store) {
    end_a_ring_through(store, store.client.lock(store.below("shared")).write().timeout(PATIENCE / 2)).await;
}

async fn end_a_ring_through(store: &Store, writer: Lock) {
    let ([shared, mutex], met) = (["shared", "mutex"].map(|name| store.below(name)), Barrier::new(3));
    let first = nest(store.client.lock(&shared).read(), &met, store.client.lock(&mutex));
    let second = nest(store.rival.lock(&mutex), &met, store.rival.lock(&shared).read());
    let writer = async {
        store.wait_for_participants(&shared, 1).await;
        let writer = enqueue(writer.run(async {})).await;
        store.wait_for_participants(&shared, 2).await;
        met.wait().await;
        writer.await.unwrap().unwrap();
    };
    let (first, second, ()) = join3(first, second, writer).await;
    the_only_failure([first, second], ErrorKind::WouldDeadlock);
}

async fn a_ring_through_a_siblings_turn_ends(store: &Store) {
    let ([a, b], met) = (["a", "b"].map(|name| store.client.lock(store.below(name))), Barrier::new(2));
    let branches = join_all([nest(a.clone(), &met, b.clone()), nest(b, &met, a.clone())]);
    the_only_failure(a.run(branches).await.unwrap(), ErrorKind::WouldDeadlock);
}

async fn a_chain_that_waits_for_itself_through_another_client_fails(store: &Store) {
    the_only_failure([nest(store.ours(), &Barrier::new(1), store.theirs()).await], ErrorKind::WouldDeadlock);
}

async fn a_ring_of_blocking_calls_ends_during_a_shutdown(store: &Store) {
    let client = store.private_client("");
    let [a, b] = ["a", "b"].map(|name| client.lock(store.below(name)));
    let met = std::sync::Arc::new(std::sync::Barrier::new(3));
    // These threads have no runtime.
    let threads = [(a.clone(), b.clone()), (b, a)].map(|(outer, inner)| {
        let met = met.clone();
        let body = move || {
            met.wait();
            inner.run_blocking(|| ())
        };
        std::thread::spawn(move || outer.run_blocking(body).unwrap())
    });
    tokio::task::spawn_blocking(move || met.wait()).await.unwrap();
    client.shutdown(PATIENCE).await.unwrap();
    the_only_failure(threads.map(|thread| thread.join().unwrap()), ErrorKind::WouldDeadlock);
}

async fn separate_chains_readers_and_semaphores_form_no_ring(store: &Store) {
    let ours = |name| store.client.lock(store.below(name));
    let theirs = |name| store.rival.lock(store.below(name));
    let met = Barrier::new(10);
    let hold = |lock: Lock| {
        lock.run(async {
            met.wait().await;
            sleep(LONG_WAIT).await;
        })
    };
    let holders = join_all([hold(ours("a")), hold(theirs("b")), hold(ours("pool").permits(2))]);
    let two_branches = ours("f").run(async {
        let first = ours("g").run(async {
            met.wait().await;
            ours("b").run(async {}).await.unwrap();
        });
        let (first, second) = join(first, nest(ours("h"), &met, ours("g"))).await;
        first.and(second)
    });
    let waiters = join_all([
        // Each client holds what the other waits for, but in a chain that waits for nothing.
        nest(ours("c").read(), &met, ours("b")),
        nest(theirs("c").read(), &met, theirs("a")),
        nest(ours("i"), &met, ours("c").write()),
        // The semaphore's other holder will free a permit.
        nest(theirs("pool").permits(2), &met, theirs("e")),
        nest(ours("e"), &met, ours("pool").permits(2)),
    ]);
    let (holders, two_branches, waiters) = join3(holders, two_branches, waiters).await;
    for outcome in holders.into_iter().chain([two_branches.unwrap()]).chain(waiters) {
        outcome.unwrap();
    }
}

/// The chain that held `/a` goes on to wait for `/b`, whose holder waits for `/a`. The end of the delay frees `/a`.
async fn a_lock_in_its_lock_delay_is_in_no_ring(store: &Store) {
    let ([outer, a, b], met) = (["outer", "a", "b"].map(|name| store.below(name)), Barrier::new(2));
    let first = store.client.lock(&outer).run(async {
        let (started, has_started) = tokio::sync::oneshot::channel();
        let cut_short = store.client.lock(&a).lock_delay(LONG_WAIT + Duration::from_secs(1)).run(async {
            started.send(()).unwrap();
            std::future::pending::<()>().await;
        });
        tokio::select! {
            outcome = cut_short => panic!("{outcome:?}"),
            _ = has_started => {}
        }
        met.wait().await;
        let start = std::time::Instant::now();
        store.client.lock(&b).run(async {}).await.unwrap();
        store.wait_for_participants(&a, 0).await;
        start.elapsed()
    });
    let (waited, second) = join(first, nest(store.rival.lock(&b), &met, store.rival.lock(&a))).await;
    second.unwrap();
    assert!(waited.unwrap() > Duration::from_secs(1), "the waits were too short to be searched");
}

async fn a_path_that_is_named_like_a_notice_is_an_ordinary_lock(store: &Store) {
    let path = store.below("_c_4f1c9e0b-6f0d-4a53-a3d1-c2b7e8f90a11-__WAIT__0000000000");
    let _child = store.client.lock(&path).acquire().await.unwrap();
    let _parent = store.theirs().try_acquire().await.unwrap();
    let locks = store.rival.locks_under(&store.path).await.unwrap();
    assert_eq!(locks.iter().map(|lock| &lock.path).collect::<Vec<_>>(), [&store.path, &path]);
}

async fn a_lock_on_the_directory_of_some_notices_does_not_wait_for_them(store: &Store) {
    let [a, b, notices] = ["a", "b", "a%waits"].map(|name| store.below(name));
    let held = store.client.lock(&a).acquire().await.unwrap();
    let _busy = store.rival.lock(&b).acquire().await.unwrap();
    // The first wait has a notice, because the second wants what it holds.
    let waits = join(held.scope(store.client.lock(&b).acquire()), store.rival.lock(&a).acquire());
    let neighbour = async {
        store.wait_for_notice(&a).await;
        // The notice is the first client's own, and foreign to the second.
        for (client, other) in [(&store.client, &store.rival), (&store.rival, &store.client)] {
            for lock in [client.lock(&notices), client.lock(&notices).read(), client.lock(&notices).write()] {
                let guard = lock.try_acquire().await.unwrap();
                let error = other.lock(&notices).write().timeout(UNTIL_ANSWERED).acquire().await.unwrap_err();
                assert!(error.kind() == ErrorKind::Timeout && !error.to_string().contains("zklock notice"), "{error}");
                guard.release().await;
            }
        }
    };
    tokio::select! {
        outcomes = waits => panic!("the waits ended early: {outcomes:?}"),
        () = neighbour => {}
    }
}
