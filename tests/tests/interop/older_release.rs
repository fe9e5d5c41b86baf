//! This code beside release 0.2.0, as during a rolling upgrade.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use futures_util::future::{Either, join_all, select};
use tokio::time::sleep;
use zklock_tests::{PeerLock, Server, Zklock, eventually, unique_path, within};

use crate::fleet::{assert_no_update_is_lost, client, observer};
use crate::history::peer_of_older_release;
use crate::party::Party::{Ours, Theirs};
use crate::party::{Line, assert_exclusive, assert_served_in_order, try_once};

/// Long enough for both releases to look for a deadlock more than once. No event marks that they have found none.
const SEARCH: Duration = Duration::from_secs(3);
const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
const LONG_TIMEOUT: Duration = Duration::from_secs(600);

async fn old() -> Zklock {
    Zklock::connect(peer_of_older_release(), &Server::shared().await.address()).await
}

async fn new() -> Zklock {
    Zklock::connect(Path::new(env!("CARGO_BIN_EXE_zklock-peer")), &Server::shared().await.address()).await
}

async fn holding(peer: &Zklock, path: &str) -> PeerLock {
    let lock = peer.mutex(path);
    lock.acquire().await;
    lock
}

#[tokio::test]
async fn a_mutex_has_one_holder_and_one_queue() {
    let (old, path) = (old().await, unique_path("upgrade"));
    let lock = client().await.lock(&path);
    assert_exclusive(lock.clone(), old.mutex(&path)).await;
    let (ours, theirs) = (|| [Ours(lock.clone())], || [Theirs(old.mutex(&path))]);
    assert_served_in_order(Line::Lock(&path), &[&theirs(), &ours(), &theirs(), &ours(), &ours(), &theirs()]).await;
    assert_no_update_is_lost(&[lock.clone(), lock], &[old.mutex(&path), old.mutex(&path)]).await;
}

#[tokio::test]
async fn readers_overlap_and_writers_exclude() {
    let (old, path) = (old().await, unique_path("upgrade"));
    let lock = client().await.lock(&path);
    let (read, write) = (lock.clone().read(), lock.write());
    assert_exclusive(read.clone(), old.write(&path)).await;
    assert_exclusive(write.clone(), old.read(&path)).await;
    let readers = || [Theirs(old.read(&path)), Ours(read.clone())];
    let queue: [&[_]; 5] = [&readers(), &[Ours(write.clone())], &readers(), &[Theirs(old.write(&path))], &readers()];
    assert_served_in_order(Line::Lock(&path), &queue).await;
    assert_no_update_is_lost(&[write.clone(), write], &[old.write(&path), old.write(&path)]).await;
}

#[tokio::test]
async fn permits_count_against_one_limit() {
    let (old, path) = (old().await, unique_path("upgrade"));
    let (ours, theirs) = (client().await.lock(&path).permits(3), old.semaphore(&path, 3));
    theirs.acquire().await;
    let first = ours.acquire().await.unwrap();
    theirs.acquire().await;
    assert!(try_once(&ours).await.is_none());
    assert!(!theirs.try_acquire(Duration::ZERO).await);

    let waiter = theirs.acquire();
    observer().await.wait_for_children(&format!("{path}/leases"), 4).await;
    assert!(!waiter.is_done());
    first.release().await;
    waiter.await;
    theirs.release().await;
    within("the free permit", ours.run(async {})).await.unwrap();

    let path = unique_path("upgrade");
    let ours = client().await.lock(&path).permits(1);
    assert_no_update_is_lost(&[ours.clone(), ours], &[old.semaphore(&path, 1), old.semaphore(&path, 1)]).await;
}

#[tokio::test]
async fn each_release_honours_and_raises_the_others_mark() {
    let (old, new) = (old().await, new().await);
    for (first, second) in [(&old, &new), (&new, &old)] {
        let path = unique_path("upgrade");
        let (first, second) = (first.mutex(&path), second.mutex(&path));
        assert!(first.once(5).await);
        assert!(!second.once(5).await && !second.once(4).await);
        assert!(second.once(6).await);
        assert!(!first.once(6).await);
        assert!(first.once(7).await);
    }
}

#[tokio::test]
async fn a_day_that_one_release_has_run_is_done_for_the_other() {
    const DAY: Duration = Duration::from_secs(86_400);
    let today = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / DAY.as_secs();
    let (old, new) = (old().await, new().await);
    for (first, second) in [(&old, &new), (&new, &old)] {
        // The two calls are repeated if midnight falls between them.
        let runs = loop {
            let (path, day) = (unique_path("upgrade"), today());
            let runs = [first.mutex(&path).once_per(DAY).await, second.mutex(&path).once_per(DAY).await];
            if today() == day {
                break runs;
            }
        };
        assert_eq!(runs, [true, false]);
    }
}

/// Has each peer hold one lock and wait for the other's, in this order and with these timeouts. The call that fails first
/// keeps its outer lock for a while, which must not make the other see a deadlock. Gives the kind of that first error.
async fn deadlock(peers: [&Zklock; 2], timeouts: [Option<Duration>; 2]) -> String {
    let root = unique_path("upgrade");
    let paths = ["a", "b"].map(|name| format!("{root}/{name}"));
    let held = [holding(peers[0], &paths[0]).await, holding(peers[1], &paths[1]).await];
    let opening = Box::pin(held[0].nest(&paths[1], timeouts[0]).outcome());
    observer().await.wait_for_children(&paths[1], 2).await;
    let closing = Box::pin(held[1].nest(&paths[0], timeouts[1]).outcome());

    let (loser, (failure, other_call)) = match select(opening, closing).await {
        Either::Left(ended) => (0, ended),
        Either::Right(ended) => (1, ended),
    };
    sleep(SEARCH).await;
    held[loser].release().await;
    if let Err(kind) = other_call.await {
        // On a loaded machine, the short timeout can run out during the pause.
        assert!(kind == "Timeout" && timeouts[1 - loser] == Some(SHORT_TIMEOUT), "{kind}, with {timeouts:?}");
    }
    failure.unwrap_err()
}

#[tokio::test]
async fn a_deadlock_without_timeouts_fails_one_call() {
    let (old, new) = (old().await, new().await);
    let failures = tokio::join!(deadlock([&old, &new], [None; 2]), deadlock([&new, &old], [None; 2]));
    assert_eq!(<[_; 2]>::from(failures), ["WouldDeadlock"; 2]);
}

#[tokio::test]
async fn a_deadlock_with_timeouts_fails_one_call_by_the_first_timeout_at_the_latest() {
    let (old, new) = (old().await, new().await);
    let (short, long) = (Some(SHORT_TIMEOUT), Some(LONG_TIMEOUT));
    let mut deadlocks = Vec::new();
    for peers in [[&old, &new], [&new, &old]] {
        for timeouts in [[short, None], [None, short], [short, long], [long, short]] {
            deadlocks.push(deadlock(peers, timeouts));
        }
    }
    for failure in join_all(deadlocks).await {
        assert!(failure == "WouldDeadlock" || failure == "Timeout", "{failure}");
    }
}

/// `first` holds `a` and waits for `b`, `second` holds `b` and waits for `c`, and the holder of `c` waits for nothing.
async fn chain_of_waits(first: &Zklock, second: &Zklock, timeout: Option<Duration>) {
    let root = unique_path("upgrade");
    let [a, b, c] = ["a", "b", "c"].map(|name| format!("{root}/{name}"));
    let held = [holding(first, &a).await, holding(second, &b).await, holding(first, &c).await];
    let waits = (held[0].nest(&b, timeout), held[1].nest(&c, timeout));
    // A wait is published once somebody wants what the waiter holds.
    let follower = second.mutex(&a).acquire();
    for path in [&a, &b] {
        observer().await.wait_for_children(&format!("{path}%waits"), 1).await;
    }
    sleep(SEARCH).await;

    held[2].release().await;
    waits.1.await;
    held[1].release().await;
    waits.0.await;
    held[0].release().await;
    follower.await;
}

#[tokio::test]
async fn waits_that_form_no_cycle_raise_no_alarm() {
    let (old, new) = (old().await, new().await);
    tokio::join!(
        chain_of_waits(&old, &new, None),
        chain_of_waits(&new, &old, None),
        chain_of_waits(&old, &new, Some(LONG_TIMEOUT)),
        chain_of_waits(&new, &old, Some(LONG_TIMEOUT)),
    );
}

#[tokio::test]
async fn a_group_hands_its_shards_from_one_release_to_the_other_and_back() {
    let (path, dir) = (unique_path("upgrade"), tempfile::tempdir().unwrap());
    let wait_for_share = async |peer: &Zklock, count: usize| {
        let owners = || (0..8).filter_map(|shard| fs::read_to_string(dir.path().join(shard.to_string())).ok());
        let share = || owners().filter(|owner| *owner == peer.id().to_string()).count();
        eventually(&format!("a share of {count}"), || async { share() == count }).await;
    };
    let mut leaving = old().await;
    let mut work = leaving.share(&path, 8, dir.path());
    wait_for_share(&leaving, 8).await;
    for joining in [new().await, old().await] {
        let next_work = joining.share(&path, 8, dir.path());
        wait_for_share(&joining, 4).await;
        wait_for_share(&leaving, 4).await;
        leaving.shut_down().await;
        work.await;
        wait_for_share(&joining, 8).await;
        (leaving, work) = (joining, next_work);
    }
    leaving.shut_down().await;
    work.await;
}
