//! `order = "batched"` beside other processes.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::time::Duration;

use tokio::task::JoinSet;
use zklock_runtime::current;
use zklock_tests::{eventually, unique_path};

use crate::fleet::{client, curator};
use crate::party::Party::{Ours, Theirs};

#[derive(Default)]
struct Tally {
    bodies: AtomicUsize,
    last_token: AtomicI64,
    /// Bodies that had the node of the one before.
    handed_over: AtomicUsize,
}

#[tokio::test]
async fn a_busy_process_starves_neither_curator_nor_another_client() {
    let (path, curator) = (unique_path("hot"), curator().await);
    let (busy, tally, mut callers) = (client().await.lock(&path).batched(), Arc::new(Tally::default()), JoinSet::new());
    for _ in 0..16 {
        let (busy, tally) = (busy.clone(), tally.clone());
        callers.spawn(async move {
            loop {
                let body = async {
                    let token = i64::from(current().unwrap().token());
                    tally.handed_over.fetch_add(usize::from(tally.last_token.swap(token, SeqCst) == token), SeqCst);
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    tally.bodies.fetch_add(1, SeqCst);
                };
                busy.run(body).await.unwrap();
            }
        });
    }

    let other = client().await.lock(&path);
    for party in [Theirs(curator.mutex(&path)), Ours(other.clone()), Ours(other.batched())] {
        for _ in 0..5 {
            let before = tally.handed_over.load(SeqCst);
            eventually("the busy process batches", || async { tally.handed_over.load(SeqCst) > before }).await;
            let grant = party.request().granted().await;
            let bodies = tally.bodies.load(SeqCst);
            tokio::time::sleep(Duration::from_millis(30)).await;
            assert_eq!(tally.bodies.load(SeqCst), bodies, "a batch ran while another process held the lock");
            grant.release().await;
        }
    }
    assert!(callers.try_join_next().is_none(), "a busy caller failed");
}
