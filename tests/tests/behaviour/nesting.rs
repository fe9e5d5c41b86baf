//! What a nested call's error says, and nested calls during a shutdown.

use std::time::Duration;

use zklock_runtime::{ErrorKind, LockError, current, distributed_lock};
use zklock_tests::{BRIEFLY, enqueue, kind};

use crate::store::{Running, Store};

on_both_stores!(
    a_nested_timeout_that_is_passed_up_speaks_of_its_own_call_alone,
    an_error_outside_body_says_that_nothing_was_done,
    a_running_body_takes_further_locks_during_a_shutdown,
    a_nested_call_that_is_waiting_outlasts_the_start_of_a_shutdown,
    a_call_that_waits_for_its_own_process_is_told_of_scope,
    a_handle_cloned_from_a_guard_keeps_nothing,
    calls_nest_no_deeper_than_1000,
);

#[distributed_lock(path = "/<root>/ledger", timeout = wait)]
async fn book(root: &str, wait: Duration) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(path = "/<root>/card")]
async fn charge_and_book(root: &str, wait: Duration) -> Result<(), LockError> {
    book(root, wait).await?;
    Ok(())
}

async fn a_nested_timeout_that_is_passed_up_speaks_of_its_own_call_alone(store: &Store) {
    let _busy = store.rival.lock(store.below("ledger")).acquire().await.unwrap();
    for wait in [Duration::ZERO, Duration::from_secs(2)] {
        let error = charge_and_book(&store.path[1..], wait).await.unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Timeout, &*store.below("ledger")));
        assert!(!error.body_started());
        assert_eq!(error.holder(), Some("TestStore::hold"));
    }
}

async fn an_error_outside_body_says_that_nothing_was_done(store: &Store) {
    let guard = store.theirs().acquire().await.unwrap();
    let timeout = store.ours().try_acquire().await.unwrap_err();
    store.lose(&store.path).await;
    guard.lost().await;
    for error in [timeout, guard.scope(async {}).await.unwrap_err()] {
        assert!(!error.body_started(), "{error}");
    }

    let running = Running::under(store.ours()).await;
    store.lose(&store.path).await;
    let lost = running.stopped().await;
    assert!(lost.body_started() && lost.holder().is_none());
}

async fn a_running_body_takes_further_locks_during_a_shutdown(store: &Store) {
    let client = store.private_client("");
    let further = || client.lock(store.below("further"));
    let (started, has_started) = tokio::sync::oneshot::channel();
    let body = client.lock(&store.path).run(async {
        let lock = current().unwrap();
        assert!(tokio::time::timeout(BRIEFLY, lock.shutdown_requested()).await.is_err());
        started.send(()).unwrap();
        lock.shutdown_requested().await;
        for nested in [further(), further().write(), further().permits(2), further().timeout(Duration::ZERO)] {
            nested.run(async {}).await?;
        }
        let blocking = further();
        lock.spawn_blocking(move || blocking.run_blocking(|| ())).await??;
        assert_eq!(kind(tokio::spawn(further().run(async {})).await.unwrap()), ErrorKind::Shutdown);
        further().acquire().await.map(drop)
    });
    let shutdown = async {
        has_started.await.unwrap();
        client.shutdown(Duration::from_secs(50)).await
    };
    let (body, shutdown) = tokio::join!(body, shutdown);
    body.unwrap().and(shutdown).unwrap();
}

async fn a_nested_call_that_is_waiting_outlasts_the_start_of_a_shutdown(store: &Store) {
    let (client, other) = (store.private_client(""), store.private_client(""));
    let busy = other.lock(store.below("busy")).acquire().await.unwrap();
    let body = enqueue(client.lock(&store.path).run(client.lock(busy.path()).run(async {}))).await;
    let queue = other.lock(busy.path());
    zklock_tests::eventually("the nested call to wait", || async { queue.participants().await.unwrap().len() == 2 })
        .await;
    assert_eq!(kind(client.shutdown(BRIEFLY).await), ErrorKind::Timeout);
    drop(busy);
    body.await.unwrap().unwrap().unwrap();
    client.shutdown(Duration::from_secs(30)).await.unwrap();
}

async fn a_call_that_waits_for_its_own_process_is_told_of_scope(store: &Store) {
    for lock in [store.ours(), store.ours().write(), store.ours().permits(1)] {
        let guard = lock.acquire().await.unwrap();
        for wait in [Duration::ZERO, Duration::from_secs(1)] {
            let error = lock.clone().timeout(wait).run(async {}).await.unwrap_err();
            let message = error.to_string();
            assert!(message.contains("holder is this process") && message.contains("`scope`"), "{message}");
            assert!(message.find("try again later").unwrap() < message.find("`scope`").unwrap(), "{message}");
            assert!(!message.contains("`timeout`"), "{message}");
            assert_eq!(error.holder(), Some("the code under test"));
        }
        guard.release().await;
    }
    let _theirs = store.theirs().acquire().await.unwrap();
    assert!(!store.ours().try_acquire().await.unwrap_err().to_string().contains("this process"));
}

async fn a_handle_cloned_from_a_guard_keeps_nothing(store: &Store) {
    let guard = store.ours().acquire().await.unwrap();
    let clone = zklock_runtime::HeldLock::clone(&guard);
    assert_eq!(clone.token(), guard.token());
    drop(guard);
    assert!(!clone.is_held());
}

async fn calls_nest_no_deeper_than_1000(store: &Store) {
    let mut guard = store.ours().acquire().await.unwrap();
    for _ in 1..1000 {
        guard = guard.scope(store.ours().acquire()).await.unwrap().unwrap();
    }
    assert_eq!(kind(guard.scope(store.ours().acquire()).await.unwrap()), ErrorKind::Overloaded);
}
