//! What `share` promises, checked by the same tests on both stores.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tracing::Level;
use zklock_runtime::{ErrorKind, current};
use zklock_tests::{ClientBuilder, Group, Member, Trace, default_client, eventually, within};

use crate::store::Store;

on_both_stores!(
    workers_come_and_go_with_equal_shares_and_the_fewest_moves,
    workers_that_start_together_on_one_client_settle,
    spare_workers_stand_by,
    a_body_that_ignores_the_request_is_dropped_after_the_grace_period,
    a_body_that_returns_or_panics_unasked_is_started_again_after_a_growing_pause,
    dropping_the_call_leaves_the_group,
    a_worker_with_another_count_waits_until_the_last_body_has_ended,
    a_worker_with_another_count_waits_out_the_lock_delay,
    a_rolling_deploy_changes_the_count_and_a_waiting_worker_is_in_nobodys_way,
    a_bad_count_or_path_is_a_clear_error,
    lost_nodes_are_made_again,
);

async fn workers_come_and_go_with_equal_shares_and_the_fewest_moves(store: &Store) {
    let group = Group::new(&store.connect(), 32);
    let first = group.join();
    assert_eq!(group.settle_at(&[32]).await, 32);
    let second = group.join();
    assert_eq!(group.settle_at(&[16, 16]).await, 16);
    let third = group.join();
    assert_eq!(group.settle_at(&[11, 11, 10]).await, 10);
    let fourth = group.join();
    assert_eq!(group.settle_at(&[8; 4]).await, 8);

    second.shut_down().await;
    assert_eq!(group.settle_at(&[11, 11, 10]).await, 8);
    // The first worker is the coordinator, so its successor has to learn who owns what.
    let orphans = group.share_of(1);
    first.shut_down().await;
    assert_eq!(group.settle_at(&[16, 16]).await, orphans);
    fourth.shut_down().await;
    assert_eq!(group.settle_at(&[32]).await, 16);
    third.shut_down().await;
    group.assert_nothing_left().await;
}

/// They are more than the 16 waiters that a client queues on one path, and the shards fill more than one page.
async fn workers_that_start_together_on_one_client_settle(store: &Store) {
    let group = Group::new(&store.connect(), 1040);
    let client = group.client();
    let members: Vec<_> = (0..20).map(|_| group.join_with(client.clone())).collect();
    group.settle_at(&[52; 20]).await;
    for member in members {
        member.shut_down().await;
    }
    group.assert_nothing_left().await;
}

async fn spare_workers_stand_by(store: &Store) {
    let group = Group::new(&store.connect(), 1);
    let owner = group.join();
    group.settle_at(&[1]).await;
    let spare = group.join();
    group.wait_for_members(2).await;
    assert_eq!((group.settle_at(&[1]).await, group.share_of(1)), (0, 1));
    owner.shut_down().await;
    assert_eq!((group.settle_at(&[1]).await, group.share_of(2)), (1, 1));
    spare.shut_down().await;
}

async fn a_body_that_ignores_the_request_is_dropped_after_the_grace_period(store: &Store) {
    const GRACE: Duration = Duration::from_millis(400);
    const LOCK_DELAY: Duration = Duration::from_secs(2);
    let group = Group::new(&store.connect(), 2);
    let stubborn = group.start(group.client(), |share| share.grace_period(GRACE), |_| pending());
    group.settle_at(&[2]).await;
    let (start, newcomer) = (Instant::now(), group.join());
    group.settle_at(&[1, 1]).await;
    assert!(start.elapsed() >= GRACE + LOCK_DELAY, "the shard moved after {:?}", start.elapsed());
    stubborn.shut_down().await;
    group.settle_at(&[2]).await;
    newcomer.shut_down().await;
}

async fn a_body_that_returns_or_panics_unasked_is_started_again_after_a_growing_pause(store: &Store) {
    let (group, starts) = (Group::new(&store.connect(), 1), Arc::new(Mutex::new(Vec::new())));
    let noted = starts.clone();
    let body = move |_| {
        let mut starts = noted.lock().unwrap();
        starts.push(Instant::now());
        let attempt = starts.len();
        async move {
            match attempt {
                1 | 3 => {}
                2 => panic!("as the test has asked"),
                _ => current().unwrap().revoke_requested().await,
            }
        }
    };
    let member = group.start(group.client(), |share| share, body);
    eventually("the fourth start", || async { starts.lock().unwrap().len() == 4 }).await;
    member.shut_down().await;
    let starts = starts.lock().unwrap();
    for (pair, least) in starts.windows(2).zip([100, 200, 400]) {
        assert!(pair[1] - pair[0] >= Duration::from_millis(least), "{starts:?}");
    }
}

async fn dropping_the_call_leaves_the_group(store: &Store) {
    let group = Group::new(&store.connect(), 6);
    let leaving = group.join();
    group.settle_at(&[6]).await;
    let staying = group.join();
    group.settle_at(&[3, 3]).await;
    leaving.run.abort();
    assert_eq!((group.settle_at(&[6]).await, group.share_of(2)), (3, 6));
    staying.shut_down().await;
    group.assert_nothing_left().await;
}

async fn a_worker_with_another_count_waits_until_the_last_body_has_ended(store: &Store) {
    let (group, (finish, finished)) = (Group::new(&store.connect(), 4), tokio::sync::watch::channel(()));
    let slow_body = move |_| {
        let mut finished = finished.clone();
        async move { drop(finished.changed().await) }
    };
    let member = group.start(group.client(), |share| share.grace_period(Duration::MAX), slow_body);
    group.settle_at(&[4]).await;
    let newcomer = join_with_count(&group, 8).await;

    let leaving = tokio::spawn(member.shut_down());
    group.wait_for_members(0).await;
    assert_eq!(group.settle_at(&[4]).await, 0);
    drop(finish);
    leaving.await.unwrap();
    assert_eq!(group.settle_at(&[8]).await, 8);
    newcomer.shut_down().await;
}

/// The warnings of the workers that have found another count in this group.
fn warnings_about_the_count(group: &Group) -> Vec<Trace> {
    let is_about_it = |trace: &Trace| trace.field("path") == group.path && trace.field("message").contains("count");
    Trace::all().into_iter().filter(is_about_it).collect()
}

/// Starts a worker with another `count` than the group's, and returns once it waits.
async fn join_with_count(group: &Group, count: u32) -> Member {
    Trace::record(Level::WARN);
    let (mut other, earlier_warnings) = (group.clone(), warnings_about_the_count(group).len());
    other.count = count;
    let member = other.join();
    eventually("a warning", || async {
        assert!(!member.run.is_finished(), "the worker has given up");
        warnings_about_the_count(group).len() > earlier_warnings
    })
    .await;
    member
}

async fn a_worker_with_another_count_waits_out_the_lock_delay(store: &Store) {
    let group = Group::new(&store.connect(), 1);
    let member = group.join();
    group.settle_at(&[1]).await;
    // Shard 1 of 2 is another mutex than shard 0 of 1, but it covers some of the same data.
    let newcomer = join_with_count(&group, 2).await;
    let cut = Instant::now();
    member.run.abort();
    eventually("a shard to start", || async { group.share_of(2) > 0 }).await;
    assert!(cut.elapsed() >= Duration::from_secs(2), "{:?}", cut.elapsed());
    newcomer.shut_down().await;
}

async fn a_rolling_deploy_changes_the_count_and_a_waiting_worker_is_in_nobodys_way(store: &Store) {
    let group = Group::new(&store.connect(), 8);
    let first_old = group.join();
    group.settle_at(&[8]).await;
    let first_new = join_with_count(&group, 3).await;
    let second_old = group.join();
    group.settle_at(&[4, 4]).await;
    first_old.shut_down().await;
    group.settle_at(&[8]).await;
    let second_new = join_with_count(&group, 3).await;
    join_with_count(&group, 5).await.shut_down().await;
    assert_eq!(group.shares(), [8]);

    second_old.shut_down().await;
    group.settle_at(&[2, 1]).await;
    let warnings = warnings_about_the_count(&group);
    let counts: Vec<_> = warnings.iter().map(|trace| (trace.field("count"), trace.field("running_count"))).collect();
    assert_eq!(counts, [("3", "8"), ("3", "8"), ("5", "8")]);
    tokio::join!(first_new.shut_down(), second_new.shut_down());
}

async fn a_bad_count_or_path_is_a_clear_error(store: &Store) {
    let client = Group::new(&store.connect(), 1).client();
    for (path, count, kind, cause) in [
        ("/shards", 0, ErrorKind::Config, "is 0, but it must be from 1 to 16384"),
        ("/shards", 16_385, ErrorKind::Config, "is 16385, but it must be from 1 to 16384"),
        ("", 1, ErrorKind::InvalidPath, "empty"),
        ("shards", 1, ErrorKind::InvalidPath, "shards"),
        ("/shards/", 1, ErrorKind::InvalidPath, "/shards/"),
    ] {
        let run = client.share(path, count).run(|_| async { panic!("a body ran") });
        let error = within("the error", run).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
    }
}

async fn lost_nodes_are_made_again(store: &Store) {
    let (group, operator) = (Group::new(&store.connect(), 4), Group::new(&store.connect(), 1).client());
    let mut members = vec![group.join(), group.join()];
    for name in ["0", "group/assigned", "group/coordinator", "group/members", "group/terms"] {
        group.settle_at(&[2, 2]).await;
        let dir = format!("{}/{name}", group.path);
        let nodes = async || operator.locks_under(&dir).await.unwrap();
        let total = async || nodes().await.iter().map(|status| status.participants.len()).sum::<usize>();
        let expected = if name == "0" { 1 } else { 2 };
        eventually("the nodes", || async { total().await == expected }).await;
        let status = nodes().await.remove(0);
        assert!(operator.lock(&status.path).force_release(status.participants[0].token).await.unwrap());
        eventually(&format!("a new node in {name}"), || async { total().await == expected }).await;
    }
    members.push(group.join());
    eventually("three shares", || async { group.shares() == [2, 1, 1] }).await;
    for member in members {
        member.shut_down().await;
    }
}

#[tokio::test]
async fn in_process_a_group_has_room_for_1024_workers() {
    let group = Group::new("in-process", 2);
    let terms = group.client().lock(format!("{}/group/terms", group.path)).read().identity("zklock-share/1 shards=2");
    let _others = try_join_all((0..1023).map(|_| terms.clone().wait_forever().acquire())).await.unwrap();
    let last = group.join();
    group.settle_at(&[2]).await;
    let error = within("the refusal", group.join().run).await.unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("1024 workers"), "{error}");
    last.shut_down().await;
}

#[test]
fn in_process_outside_a_tokio_runtime_the_error_says_so() {
    let run = default_client("in-process").share("/shards", 2).run(|_| async {});
    let error = run.now_or_never().unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("tokio runtime"), "{error}");
}

#[tokio::test]
async fn in_process_a_worker_whose_client_is_full_still_hands_shards_over() {
    // At this length of path, one session has room for about 800 shards.
    let mut group = Group::new("in-process", 1000);
    group.path += &"x".repeat(900 - group.path.len());
    let join = || group.join_with(ClientBuilder::new("in-process").toml("max_sessions = 1").build());
    let first = join();
    eventually("the first worker to be full", || async { group.share_of(1) > 750 }).await;
    let second = join();
    group.settle_at(&[500, 500]).await;
    tokio::join!(first.shut_down(), second.shut_down());
}
