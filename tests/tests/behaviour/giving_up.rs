//! Callers who give up: a waiter that is about to do so too lets later callers go first. A `shutdown` that gives up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use zklock_runtime::{ErrorKind, current};
use zklock_tests::{ClientBuilder, enqueue, kind, unique_path};

use crate::store::{Running, Store};

on_both_stores!(
    a_waiter_as_old_as_those_who_gave_up_goes_after_a_later_caller_of_another_process,
    a_body_that_outlasts_the_shutdown_keeps_its_lock_for_a_session_timeout_once_it_is_cut_short,
);

/// So long that a loaded machine still keeps the steps of a test apart.
const GIVE_UP_AFTER: Duration = Duration::from_secs(6);

async fn a_waiter_as_old_as_those_who_gave_up_goes_after_a_later_caller_of_another_process(store: &Store) {
    let holder = Running::under(store.ours()).await;
    let token = || async { current().unwrap().token() };
    let impatient = tokio::spawn(join_all([(); 2].map(|()| timeout(GIVE_UP_AFTER, store.ours().run(token())))));
    store.wait_for_participants(&store.path, 3).await;
    let old = enqueue(store.ours().run(token())).await;
    store.wait_for_participants(&store.path, 4).await;
    sleep(GIVE_UP_AFTER / 2).await;
    let young = enqueue(store.theirs().run(token())).await;
    store.wait_for_participants(&store.path, 5).await;

    assert!(impatient.await.unwrap().iter().all(Result::is_err));
    holder.finish().await.unwrap();
    assert!(young.await.unwrap().unwrap() < old.await.unwrap().unwrap());
}

/// 18 calls a second at random, with bodies of 40 ms, whose callers give up after 1 s. The first body outlasts its caller.
async fn bodies_cut_short_in_process(clients: usize, seed: u64) -> usize {
    let (path, mut rng) = (unique_path("hang-up"), fastrand::Rng::with_seed(seed));
    let clients: Vec<_> = (0..clients).map(|_| ClientBuilder::new("in-process").build()).collect();
    let (unfinished, mut calls) = (Arc::new(AtomicUsize::new(0)), Vec::new());
    for number in 0..120 {
        let unfinished = unfinished.clone();
        let call = clients[rng.usize(..clients.len())].lock(&path).run(async move {
            unfinished.fetch_add(1, Ordering::Relaxed);
            sleep(Duration::from_millis(if number == 0 { 2000 } else { 40 })).await;
            unfinished.fetch_sub(1, Ordering::Relaxed);
        });
        calls.push(tokio::spawn(timeout(Duration::from_secs(1), call)));
        sleep(Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / 18.0)).await;
    }
    join_all(calls).await;
    unfinished.load(Ordering::Relaxed)
}

#[tokio::test(start_paused = true)]
async fn in_process_one_hang_up_on_a_busy_key_costs_one_delay_in_nine_runs_of_ten() {
    for clients in [1, 4] {
        let mut counts = Vec::new();
        for seed in 0..20 {
            counts.push(bodies_cut_short_in_process(clients, seed).await);
        }
        assert!(counts.iter().filter(|count| **count == 1).count() >= 18, "{clients} clients: {counts:?}");
    }
}

async fn a_body_that_outlasts_the_shutdown_keeps_its_lock_for_a_session_timeout_once_it_is_cut_short(store: &Store) {
    let [stopping, next] = ["session_timeout = '6s'\nlock_delay = '10ms'", ""].map(|toml| store.private_client(toml));
    let running = Running::under(stopping.lock(&store.path)).await;
    assert_eq!(kind(stopping.shutdown(Duration::from_millis(10)).await), ErrorKind::Timeout);
    let cut_short = Instant::now();
    running.task.abort();
    next.lock(&store.path).run(async {}).await.unwrap();
    assert!(cut_short.elapsed() >= Duration::from_secs(6), "{:?}", cut_short.elapsed());
    next.shutdown(Duration::from_secs(30)).await.unwrap();
}
