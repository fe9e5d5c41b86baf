//! A client from its first check to its shutdown.

use std::time::Duration;

use zklock_runtime::{ConnectionState, ErrorKind};
use zklock_tests::{BRIEFLY, enqueue, kind};

use crate::store::{Running, Store};

on_both_stores!(
    a_check_connects_and_reports_the_lease,
    a_shutdown_fails_waiters_and_waits_for_bodies,
    a_dropped_client_lives_as_long_as_its_locks,
    namespaces_keep_clients_apart,
    the_default_timeout_applies_unless_the_call_has_its_own,
    a_full_client_fails_at_once_and_recovers,
);

const AMPLE: Duration = Duration::from_secs(30);

async fn a_check_connects_and_reports_the_lease(store: &Store) {
    let client = store.private_client("session_timeout = \"12s\"");
    let mut states = client.states();
    let health = client.check().await.unwrap();
    assert_eq!(health.lease, (!client.is_in_process()).then_some(Duration::from_secs(6)));
    assert_eq!([states.next().await, client.states().next().await], [Some(ConnectionState::Connected); 2]);
}

async fn a_shutdown_fails_waiters_and_waits_for_bodies(store: &Store) {
    let (client, other) = (store.private_client(""), store.private_client(""));
    let (lock, mut states) = (client.lock(&store.path), client.states());
    let running = Running::under(lock.clone()).await;
    let waiter = enqueue(lock.acquire()).await;

    assert_eq!(kind(client.shutdown(BRIEFLY).await), ErrorKind::Timeout);
    assert_eq!(
        [kind(waiter.await.unwrap()), kind(lock.acquire().await), kind(client.check().await)],
        [ErrorKind::Shutdown; 3]
    );
    assert_eq!(kind(other.lock(&store.path).try_acquire().await), ErrorKind::Timeout);
    running.lock.scope(lock.run(async {})).await.unwrap().expect("a running body may still re-enter");

    running.finish().await.unwrap();
    client.shutdown(AMPLE).await.unwrap();
    assert!(other.lock(&store.path).try_acquire().await.is_ok());
    assert_eq!([states.next().await, states.next().await], [Some(ConnectionState::Connected), None]);
    other.shutdown(AMPLE).await.unwrap();
}

async fn a_dropped_client_lives_as_long_as_its_locks(store: &Store) {
    let client = store.private_client("");
    let mut states = client.states();
    let guard = client.lock(&store.path).acquire().await.unwrap();
    drop(client);
    assert_eq!(kind(store.private_client("").lock(&store.path).try_acquire().await), ErrorKind::Timeout);
    drop(guard);
    assert_eq!([states.next().await, states.next().await], [Some(ConnectionState::Connected), None]);
}

async fn namespaces_keep_clients_apart(store: &Store) {
    let [eu, us, plain] = ["namespace = \"eu\"", "namespace = \"us\"", ""].map(|setting| store.private_client(setting));
    let held = eu.lock(&store.path).acquire().await.unwrap();
    assert!(held.path() == store.path && us.lock(&store.path).try_acquire().await.is_ok());
    assert_eq!(kind(plain.lock(format!("/eu{}", store.path)).try_acquire().await), ErrorKind::Timeout);
    assert!(eu.locks_under("/").await.unwrap().iter().any(|lock| lock.path == store.path));
}

async fn the_default_timeout_applies_unless_the_call_has_its_own(store: &Store) {
    let lock = store.private_client("default_timeout = \"0s\"").lock(&store.path);
    let held = lock.acquire().await.unwrap();
    assert_eq!(kind(lock.acquire().await), ErrorKind::Timeout);
    let patient = enqueue(lock.wait_forever().acquire()).await;
    drop(held);
    assert!(patient.await.unwrap().is_ok());
}

async fn a_full_client_fails_at_once_and_recovers(store: &Store) {
    let client = store.private_client("max_sessions = 2");
    let lock = |n: usize| client.lock(store.below(&format!("{n:0900}")));
    let attempts = futures_util::future::join_all((0..2000).map(|n| lock(n).acquire())).await;
    let (mut held, refused): (Vec<_>, Vec<_>) = attempts.into_iter().partition(Result::is_ok);
    let room_for = 2 * (768 * 1024 / (store.below("").len() + 900 + 64));
    assert_eq!(held.len(), room_for);
    assert!(refused.into_iter().all(|refused| kind(refused) == ErrorKind::Overloaded));
    held.pop().unwrap().unwrap().release().await;
    assert!(lock(0xFFFF).acquire().await.is_ok());
}
