//! What the in-process store and the `testing` feature add.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use zklock_runtime::testing::TestStore;
use zklock_runtime::*;
use zklock_tests::{enqueue, kind, within};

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
    // The overrun has kept its lock for the default delay.
    assert_eq!(start.elapsed().as_secs(), 4 * HOUR.as_secs() + 2);
}

#[test]
fn a_closure_keeps_the_store_of_its_chain_in_a_runtime_that_has_none() {
    let store = TestStore::install();
    let inner = || client("default")?.lock("/inner").run_blocking(|| ());
    let outer = client("default").unwrap().lock("/outer").run(async { current().unwrap().spawn_blocking(inner).await });
    tokio::runtime::Runtime::new().unwrap().block_on(outer).unwrap().unwrap().unwrap();
    assert_eq!(store.locked_paths(), ["/outer", "/inner"]);
}

#[test]
fn a_blocking_call_keeps_its_deadline_while_its_runtime_ends() {
    let (store, runtime) = (TestStore::install(), tokio::runtime::Runtime::new().unwrap());
    let _held = store.rival().lock("/busy").acquire_blocking().unwrap();
    let lock = client("default").unwrap().lock("/busy").timeout(Duration::from_millis(20));
    let ((report, reports), timer) = (std::sync::mpsc::channel(), runtime.handle().clone());
    runtime.spawn_blocking(move || {
        report.send(None).unwrap();
        // The end of the runtime's timer ends this sleep, with a panic.
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| timer.block_on(tokio::time::sleep(HOUR))));
        report.send(Some(kind(lock.run_blocking(|| ())))).unwrap();
    });
    assert_eq!(reports.recv(), Ok(None));
    drop(runtime);
    assert_eq!(reports.recv(), Ok(Some(ErrorKind::Timeout)));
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
async fn a_test_can_wait_for_each_holder_of_a_semaphore_and_force_its_loss() {
    let store = TestStore::install();
    let lock = client("default").unwrap().lock("/pool").permits(1);
    let mut callers = Vec::new();
    for _ in 0..5 {
        callers.push(enqueue(lock.run(std::future::pending::<()>())).await);
    }
    for caller in callers {
        within("a holder", store.wait_until_held("/pool")).await;
        assert!(store.lose("/pool"));
        assert_eq!(kind(within("the loss", caller).await.unwrap()), ErrorKind::Lost);
    }
}

#[tokio::test]
async fn a_test_sees_which_paths_were_locked_after_their_release() {
    let store = TestStore::install();
    let client = client("default").unwrap();
    let _other_process = store.hold("/busy").await.unwrap();
    job(Duration::ZERO).await.unwrap();
    client.lock_all(["/b", "/a"]).run(client.lock_all(["/a", "/c"]).run(async {})).await.unwrap().unwrap();
    client.lock("/busy").try_acquire().await.unwrap_err();
    job(Duration::ZERO).await.unwrap();
    assert_eq!(store.locked_paths(), ["/job", "/a", "/b", "/c", "/job"]);
}

#[tokio::test]
async fn a_wrapped_closure_uses_the_store_on_any_thread_and_in_its_own_runtime() {
    let store = TestStore::install();
    let _other_process = store.hold("/job").await.unwrap();
    let work = || {
        let try_job = || client("default").unwrap().lock("/job").timeout(Duration::ZERO);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        [kind(try_job().run_blocking(|| ())), kind(runtime.block_on(async { try_job().acquire().await }))]
    };
    assert_eq!(std::thread::spawn(store.wrap(work)).join().unwrap(), [ErrorKind::Timeout; 2]);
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

#[test]
fn a_hold_limit_outlives_the_runtime_that_started_it() {
    let _store = TestStore::install();
    let locks = [HOUR, Duration::from_millis(300)]
        .map(|limit| client("default").unwrap().lock(format!("/{limit:?}")).hold_at_most(limit));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let [long, short] = locks.map(|lock| runtime.block_on(lock.acquire()).unwrap());
    drop(runtime);
    tokio::runtime::Runtime::new().unwrap().block_on(within("the short limit to run out", short.lost()));
    assert!(long.is_held());
}

#[tokio::test(start_paused = true)]
async fn the_lock_delay_follows_a_paused_clock() {
    let (store, start) = (TestStore::install(), Instant::now());
    assert!(tokio::time::timeout(HOUR, job(2 * HOUR)).await.is_err());
    assert!(store.is_held("/job"));
    job(Duration::ZERO).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), HOUR.as_secs() + 2);
}

#[tokio::test]
async fn a_path_that_is_listed_twice_has_its_holder_once() {
    let _store = TestStore::install();
    let twice = client("default").unwrap().lock_all(["/a", "/b", "/a"]);
    let _guard = twice.acquire().await.unwrap();
    assert_eq!(twice.participants().await.unwrap().len(), 2);
    assert_eq!(twice.watch().next().await.unwrap().unwrap().len(), 2);
    assert_eq!(twice.revoke().await.unwrap(), 2);
}
