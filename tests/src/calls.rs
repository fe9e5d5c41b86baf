//! Small tools for the lock calls that a test makes.

use std::fmt::Debug;
use std::time::Duration;

use tokio::task::JoinHandle;
use zklock_runtime::{Client, ConnectionState, ErrorKind, LockError};

use crate::{Proxy, wait_for_state, within};

/// For a wait that is meant to run out.
pub const BRIEFLY: Duration = Duration::from_millis(300);
/// For a lock call that is meant to time out. It fails with `Unavailable` instead if the server has not responded by then.
pub const UNTIL_ANSWERED: Duration = Duration::from_secs(2);

/// The kind of error with which a call failed.
#[track_caller]
pub fn kind<T: Debug>(result: Result<T, LockError>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// Polls a future once, so that it takes its place in the queue, and leaves the rest to a task.
pub async fn enqueue<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    let mut future = Box::pin(future);
    assert!(futures_util::future::poll_immediate(&mut future).await.is_none(), "it did not have to wait");
    tokio::spawn(future)
}

/// Asserts that `call` fails with this kind of error, and gives the error.
pub async fn assert_fails<T: Debug>(kind: ErrorKind, call: impl Future<Output = Result<T, LockError>>) -> LockError {
    let error = within("a prompt error", call).await.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// Resets the connection, and waits until the client has its session back.
pub async fn reconnect(client: &Client, proxy: &Proxy) {
    let mut states = client.states();
    within("the present state", states.next()).await;
    proxy.reset();
    wait_for_state(&mut states, ConnectionState::Reconnected).await;
}

/// A holder keeps its lock across a reconnect, and can then release it and take it again.
pub async fn assert_survives_a_reconnect(client: &Client, proxy: &Proxy, path: &str) {
    let lock = client.lock(path);
    let guard = within("the lock", lock.acquire()).await.unwrap();
    reconnect(client, proxy).await;
    assert_eq!(lock.participants().await.unwrap()[0].token, guard.token());
    assert!(guard.is_held());
    within("the release", guard.release()).await;
    assert!(lock.participants().await.unwrap().is_empty());
    within("the lock again", lock.run_confirmed(async {})).await.unwrap();
}
