//! Many holders of one lock cost no more listings and round trips than they need.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use zklock_runtime::{ErrorKind, Lock, LockError, LockGuard};
use zklock_tests::within;

use super::rig::{Rig, tally};
use crate::load::under_load;

/// What one lease's name takes in a listing.
const BYTES_PER_NAME: u64 = 60;

async fn acquire_at_once(lock: &Lock, callers: usize) -> Vec<Result<LockGuard, LockError>> {
    within("every call to end", (0..callers).map(|_| lock.acquire()).collect::<JoinSet<_>>().join_all()).await
}

/// Callers pass a semaphore's gate one by one, and each has to list the leases once.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn many_permits_are_held_for_one_listing_each() {
    under_load(async {
        const PERMITS: usize = 400;
        let rig = Rig::start().await;
        let guards = acquire_at_once(&rig.client.lock("/pool").permits(PERMITS as u32), PERMITS).await;
        assert_eq!(tally(&guards), [(None, PERMITS)].into());
        assert!(guards.iter().flatten().all(|guard| guard.is_held()));
        drop(guards);
        rig.wait_until_no_node_is_left().await;

        let (bytes, needed) = (rig.link.reply_bytes(), (PERMITS * PERMITS / 2) as u64 * BYTES_PER_NAME);
        println!("{bytes} bytes of replies, where the listings need {needed}");
        assert!(bytes < needed * 3 / 2, "{bytes} bytes of replies, where the listings need {needed}");
        rig.assert_bystanders_unharmed();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn thousands_of_tries_at_once_share_their_listings() {
    under_load(async {
        const TRIES: usize = 2000;
        let rig = Rig::start().await;
        for permits in [TRIES, 10] {
            let lock = rig.client.lock(format!("/pool-of-{permits}")).permits(permits as u32).timeout(Duration::ZERO);
            let bytes = rig.link.reply_bytes();
            let guards = acquire_at_once(&lock, TRIES).await;
            let outcomes = tally(&guards);
            drop(guards);
            rig.wait_until_no_node_is_left().await;

            // A listing for each try would take this much.
            let (bytes, unshared) = (rig.link.reply_bytes() - bytes, (TRIES * TRIES / 2) as u64 * BYTES_PER_NAME);
            let report = format!("{permits} permits: {outcomes:?}, {bytes} bytes of replies");
            println!("{report}");
            let count = |outcome| outcomes.get(&outcome).copied().unwrap_or(0);
            assert_eq!((count(None), count(Some(ErrorKind::Timeout))), (permits, TRIES - permits), "{report}");
            assert!(bytes < unshared / 10, "{report}");
            rig.assert_bystanders_unharmed();
        }
    })
    .await;
}

/// The link is so slow that the time on it outweighs that of a loaded machine.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn hundreds_of_readers_of_a_free_lock_are_granted_in_a_few_round_trips() {
    under_load(async {
        const READERS: usize = 400;
        const ROUND_TRIP: Duration = Duration::from_millis(600);
        let rig = Rig::with_round_trip(ROUND_TRIP).await;
        let start = Instant::now();
        let guards = acquire_at_once(&rig.client.lock("/catalogue").read(), READERS).await;

        let (round_trips, bytes) = (start.elapsed().div_duration_f64(ROUND_TRIP), rig.link.reply_bytes());
        println!("{round_trips:.1} round trips, {bytes} bytes of replies");
        assert_eq!(tally(&guards), [(None, READERS)].into());
        assert!(round_trips < 12.0 && bytes < 2000 * READERS as u64, "{round_trips:.1} round trips, {bytes} bytes");
        drop(guards);
        rig.wait_until_no_node_is_left().await;
        rig.assert_bystanders_unharmed();
    })
    .await;
}
