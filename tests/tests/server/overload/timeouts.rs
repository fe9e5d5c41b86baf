//! Callers that give up leave no work behind that could pile up.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;
use zklock_runtime::{ErrorKind, Lock};
use zklock_tests::within;

use super::rig::{Rig, Shape, tally};
use crate::load::under_load;

/// The callers' kind of lock, and that of the holder in their way.
const BLOCKED: [(&str, Shape, Shape); 5] = [
    ("mutex", |lock| lock, |lock| lock),
    ("batched", Lock::batched, |lock| lock),
    ("read", Lock::read, Lock::write),
    ("write", Lock::write, Lock::read),
    ("permit", |lock| lock.permits(1), |lock| lock.permits(1)),
];

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn thousands_of_callers_behind_another_processs_holder_all_time_out_on_few_nodes() {
    under_load(async {
        const CALLERS: usize = 5000;
        let rig = Rig::start().await;
        for (name, shape, holders_shape) in BLOCKED {
            let path = format!("/busy/{name}");
            let holder = holders_shape(rig.other.lock(&path)).acquire().await.unwrap();
            let (lock, bytes) = (shape(rig.client.lock(&path)).timeout(Duration::from_secs(2)), rig.link.reply_bytes());
            let load = async {
                let calls: JoinSet<_> = (0..CALLERS).map(|_| lock.run(async {})).collect();
                // The unrelated call is made as the first deadlines pass.
                sleep(Duration::from_secs(2)).await;
                let unrelated = rig.client.lock("/free").timeout(Duration::from_secs(5)).run(async {}).await;
                (within("every call to end", calls.join_all()).await, unrelated)
            };
            let ((outcomes, unrelated), peak) = rig.with_peak_nodes(load).await;
            drop(holder);
            rig.wait_until_no_node_is_left().await;

            let (outcomes, bytes) = (tally(&outcomes), rig.link.reply_bytes() - bytes);
            let report =
                format!("{name}: {outcomes:?}, {peak} nodes, {bytes} bytes of replies, unrelated: {unrelated:?}");
            println!("{report}");
            assert_eq!(outcomes, [(Some(ErrorKind::Timeout), CALLERS)].into(), "{report}");
            assert!(peak < 100 && bytes < 1000 * CALLERS as u64 && unrelated.is_ok(), "{report}");
            rig.assert_bystanders_unharmed();
        }
    })
    .await;
}

/// Lets 64 tasks call again and again with timeouts of 5 to 20 ms, on a link whose round trip takes 400 ms.
///
/// `path` is given the number of the task and that of its call.
async fn short_timeouts_leave_no_more_nodes_than_callers(path: fn(u64, u64) -> String) {
    const TASKS: u64 = 64;
    let rig = Rig::with_round_trip(Duration::from_millis(400)).await;
    let (end, requests) = (Instant::now() + Duration::from_secs(4), rig.link.total_requests());
    let keep_calling = |task| {
        let (client, mut rng) = (rig.client.clone(), fastrand::Rng::with_seed(task));
        async move {
            let mut calls = 0;
            while Instant::now() < end {
                let timeout = Duration::from_millis(rng.u64(5..=20));
                if let Err(error) = client.lock(path(task, calls)).timeout(timeout).run(async {}).await {
                    assert!(matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Unavailable), "{error}");
                }
                calls += 1;
            }
            calls
        }
    };
    let load = async {
        let calls = within("every task to end", (0..TASKS).map(keep_calling).collect::<JoinSet<_>>().join_all()).await;
        rig.wait_until_no_node_is_left().await;
        calls.iter().sum::<u64>()
    };
    let (calls, peak) = rig.with_peak_nodes(load).await;

    let report = format!("{calls} calls, {peak} nodes, {} requests", rig.link.total_requests() - requests);
    println!("{report}");
    // A caller may have one node in use, and one that it has left and that is being deleted.
    assert!(calls > 10 * TASKS && peak <= 2 * TASKS, "{report}");
    rig.assert_bystanders_unharmed();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn short_timeouts_on_one_path_of_a_slow_server_leave_few_nodes() {
    under_load(async {
        short_timeouts_leave_no_more_nodes_than_callers(|_, _| "/hot".into()).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn short_timeouts_on_a_path_for_each_task_leave_few_nodes() {
    under_load(async {
        short_timeouts_leave_no_more_nodes_than_callers(|task, _| format!("/own/{task}")).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn short_timeouts_on_ever_new_paths_leave_few_nodes() {
    under_load(async {
        short_timeouts_leave_no_more_nodes_than_callers(|task, call| format!("/new/{task}-{call}")).await;
    })
    .await;
}

/// Each waiter that times out passes the semaphore's gate to the next, whose deadline comes before its first listing.
#[tokio::test]
async fn waiters_that_time_out_in_quick_succession_all_get_timeout() {
    under_load(async {
        const WAITERS: usize = 10;
        let rig = Rig::with_round_trip(Duration::from_millis(10)).await;
        for (name, shape, holders_shape) in BLOCKED {
            let path = format!("/busy/{name}");
            let _holder = holders_shape(rig.other.lock(&path)).acquire().await.unwrap();
            let (lock, mut calls) = (shape(rig.client.lock(&path)).timeout(Duration::from_secs(2)), JoinSet::new());
            for _ in 0..WAITERS {
                calls.spawn(lock.run(async {}));
                sleep(Duration::from_millis(1)).await;
            }
            let outcomes = tally(&within("every call to end", calls.join_all()).await);
            assert_eq!(outcomes, [(Some(ErrorKind::Timeout), WAITERS)].into(), "{name}");
        }
        rig.wait_until_no_node_is_left().await;
    })
    .await;
}
