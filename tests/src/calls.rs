//! Small tools for the lock calls that a test makes.

use std::time::Duration;

use tokio::task::JoinHandle;
use zklock_runtime::{ErrorKind, LockError};

/// For a wait that is meant to run out.
pub const BRIEFLY: Duration = Duration::from_millis(300);
/// For a lock call that is meant to time out. It fails with `Unavailable` instead if the server has not responded by then.
pub const UNTIL_ANSWERED: Duration = Duration::from_secs(2);

/// The kind of error with which a call failed.
#[track_caller]
pub fn kind<T: std::fmt::Debug>(result: Result<T, LockError>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// Polls a future once, so that it takes its place in the queue, and leaves the rest to a task.
pub async fn enqueue<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    let mut future = Box::pin(future);
    assert!(futures_util::future::poll_immediate(&mut future).await.is_none(), "it did not have to wait");
    tokio::spawn(future)
}
