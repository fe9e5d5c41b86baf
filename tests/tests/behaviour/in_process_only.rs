//! What the in-process store and the `testing` feature add.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use zklock_runtime::testing::TestStore;
use zklock_runtime::*;
use zklock_tests::within;

use crate::store::{enqueue, kind};

#[distributed_lock(path = "/job", client = "any name", timeout = "1h", hold_at_most = "2h")]
async fn job(takes: Duration) -> Result<(), LockError> {
    tokio::time::sleep(takes).await;
    Ok(())
}

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn it_follows_a_paused_clock() {
    let (store, start) = (TestStore::install(), Instant::now());
    job(HOUR).await.unwrap();
    assert_eq!(kind(job(5 * HOUR).await), ErrorKind::Overrun);
    let _held = store.hold("/job").await.unwrap();
    assert_eq!(kind(job(HOUR).await), ErrorKind::Timeout);
    assert_eq!(start.elapsed().as_secs(), 4 * HOUR.as_secs());
}

#[test]
fn it_completes_inline_without_a_runtime() {
    let _store = TestStore::install();
    let call = client("default").unwrap().lock("/a").run(async { current().unwrap().token() });
    let token = futures_util::FutureExt::now_or_never(call).unwrap().unwrap();
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    assert!(
        since_epoch.abs_diff(Duration::from_nanos(i64::from(token) as u64)) < HOUR,
        "tokens start from the wall clock"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_test_can_wait_for_a_holder_on_any_thread_and_force_its_loss() {
    let store = TestStore::install();
    assert!(!store.is_held("/job") && !store.lose("/job"));
    let running = tokio::spawn(job(HOUR));
    within("a holder", store.wait_until_held("/job")).await;
    assert!(store.lose("/job"));
    assert_eq!(kind(within("the loss", running).await.unwrap()), ErrorKind::Lost);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_holder_outlasts_a_grant_that_its_caller_has_not_seen() {
    let store = TestStore::install();
    let held = store.hold("/job").await.unwrap();
    store.wait_until_held("/job").await;
    let running = enqueue(job(HOUR)).await;
    drop(held);
    within("a holder", store.wait_until_held("/job")).await;
    assert!(store.lose("/job"));
    assert_eq!(kind(within("the loss", running).await.unwrap()), ErrorKind::Lost);
}

#[tokio::test]
async fn an_unavailable_store_fails_waiters_and_new_calls() {
    let store = TestStore::install();
    let held = store.hold("/job").await.unwrap();
    let waiter = enqueue(job(Duration::ZERO)).await;
    store.set_available(false);
    assert_eq!([kind(waiter.await.unwrap()), kind(job(Duration::ZERO).await)], [ErrorKind::Unavailable; 2]);
    assert_eq!(kind(client("default").unwrap().check().await), ErrorKind::Unavailable);
    drop(held);
    store.set_available(true);
    job(Duration::ZERO).await.unwrap();
}

#[test]
fn tests_that_run_at_once_have_stores_of_their_own() {
    let both_hold = Arc::new(std::sync::Barrier::new(2));
    let tests = [both_hold.clone(), both_hold].map(|both_hold| {
        std::thread::spawn(move || {
            tokio::runtime::Runtime::new().unwrap().block_on(async {
                let _store = TestStore::install();
                let held = client("default").unwrap().lock("/same").try_acquire().await;
                both_hold.wait();
                held.is_ok()
            })
        })
    });
    assert!(tests.into_iter().all(|test| test.join().unwrap()));
}

#[test]
fn public_types_cross_threads() {
    fn shareable<T: Send + Sync + 'static>(_: Option<T>) {}
    fn sendable<T: Send>(_: T) {}

    shareable::<(Client, Config, Lock, LockGuard, HeldLock, LockError, ConnectionStates, TestStore)>(None);
    let _store = TestStore::install();
    let client = client("default").unwrap();
    let lock = client.lock("/a");
    shareable(Some(lock.run(async {})));
    sendable((lock.participants(), lock.revoke(), client.check(), client.locks_under("/"), shutdown(HOUR)));
}
