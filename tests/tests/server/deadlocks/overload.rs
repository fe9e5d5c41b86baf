//! A deadlock ends although one of its clients is full, or has thousands of other waits.

use std::time::Instant;

use futures_util::future::{join_all, select_all, try_join_all};
use tokio::task::JoinHandle;
use zklock_runtime::{Client, ErrorKind, LockError, LockGuard};
use zklock_tests::{ClientBuilder, eventually, within};

use crate::load::under_load;
use crate::overload::rig::{BYSTANDERS, Rig, tally};

/// The outcome of a call, inside that of the scope around it.
type NestedOutcome = Result<Result<(), LockError>, LockError>;

/// Starts a wait for `path` in the call chain of `held`.
fn wait_inside(held: &LockGuard, client: &Client, path: &str) -> JoinHandle<NestedOutcome> {
    tokio::spawn(held.scope(client.lock(path).run(async {})))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_deadlock_ends_while_a_client_is_full() {
    under_load(async {
        let rig = Rig::start().await;
        let full = ClientBuilder::new(&rig.server.address()).patient().toml("max_sessions = 1").build();
        let (a, b) = (full.lock("/a").acquire().await.unwrap(), rig.other.lock("/b").acquire().await.unwrap());
        let first = wait_inside(&a, &full, "/b");
        rig.server.observer().await.wait_for_children("/b", 2).await;

        let mut ballast = Vec::new();
        for (count, padding) in [(850, 900), (40, 0)] {
            let take = |key: usize| full.lock(format!("/{key}{}", "x".repeat(padding))).acquire();
            let outcomes = within("the client to fill up", join_all((0..count).map(take))).await;
            assert!(tally(&outcomes).contains_key(&Some(ErrorKind::Overloaded)));
            ballast.extend(outcomes.into_iter().flatten());
        }

        let second = wait_inside(&b, &rig.other, "/a");
        assert_one_call_fails([(first, a), (second, b)]).await;
        assert!(ballast.iter().all(|guard| guard.is_held()));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn deadlocks_end_beside_ten_thousand_unrelated_waits() {
    under_load(async {
        const CROWD: u64 = 10_000;
        /// A search that met cycles only by luck would not end so many in time.
        const DEADLOCKS: u64 = 20;
        let rig = Rig::start().await;
        let [crowded, keeper] = [(); 2].map(|()| ClientBuilder::new(&rig.server.address()).patient().build());
        let take_all = |client: &Client, dir: &str, count: u64| {
            let calls: Vec<_> = (0..count).map(|key| client.lock(format!("{dir}/{key}")).acquire()).collect();
            async { within("the locks", try_join_all(calls)).await.unwrap() }
        };
        let wait_for_all = |held: &[LockGuard], client: &Client, dir: &str| -> Vec<_> {
            held.iter().enumerate().map(|(key, guard)| wait_inside(guard, client, &format!("{dir}/{key}"))).collect()
        };
        let (_wanted, held) = (take_all(&keeper, "/wanted", CROWD).await, take_all(&crowded, "/held", CROWD).await);
        let (a, b) = (take_all(&crowded, "/a", DEADLOCKS).await, take_all(&rig.other, "/b", DEADLOCKS).await);

        let (first, crowd) = (wait_for_all(&a, &crowded, "/b"), wait_for_all(&held, &crowded, "/wanted"));
        let has_queued = || async { rig.server.stats().await.ephemerals >= BYSTANDERS + 3 * (CROWD + DEADLOCKS) };
        eventually("the crowd to queue", has_queued).await;

        let (second, closed) = (wait_for_all(&b, &rig.other, "/a"), Instant::now());
        let deadlocks = first.into_iter().zip(a).zip(second.into_iter().zip(b));
        join_all(deadlocks.map(|(first, second)| assert_one_call_fails([first, second]))).await;
        println!("the last deadlock was over after {:?}", closed.elapsed());
        assert!(!crowd.iter().any(JoinHandle::is_finished));
    })
    .await;
}

/// One of the two calls fails, and the other is granted once the failed one's chain has let go of its lock.
async fn assert_one_call_fails(calls: [(JoinHandle<NestedOutcome>, LockGuard); 2]) {
    let (waits, mut guards): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    let (outcome, victim, mut others) = within("the deadlock to end", select_all(waits)).await;
    assert_eq!(outcome.unwrap().unwrap().unwrap_err().kind(), ErrorKind::WouldDeadlock);
    guards.remove(victim).release().await;
    within("the other call", others.remove(0)).await.unwrap().unwrap().unwrap();
}
