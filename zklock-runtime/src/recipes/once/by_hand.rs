//! Changing a path's mark by hand, so that other numbers are due.

use std::time::Duration;

use super::access::MarkAccess;
use crate::call::acquire;
use crate::error::LockError;
use crate::lock::Lock;
use crate::recipes::inspect;

impl Lock {
    /// Sets the path's mark, or with `None` removes it, so that the numbers above it are due. See [`Once`](crate::Once).
    ///
    /// It takes the mutex for that, so it waits for a run that is under way, within the [`timeout`](Self::timeout).
    /// To repeat run 12, set the mark to 11.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run), `WouldDeadlock` inside a run on the same path, and `Overloaded` if the root has no room for
    /// a new mark. After `Unavailable` the mark may or may not have been changed.
    pub async fn set_mark(&self, number: Option<i64>) -> Result<(), LockError> {
        match number {
            Some(number) => self.change_mark(|access| access.set(number)).await,
            None => self.remove_mark(None).await.map(drop),
        }
    }

    /// Removes the path's mark, so that any number is due, and tells whether it has removed one.
    ///
    /// With `older_than`, it removes only a mark that was set at least that long ago, by the clocks of both this machine
    /// and the server. It takes the mutex for the removal, as [`set_mark`](Self::set_mark) does.
    ///
    /// # Errors
    ///
    /// As [`set_mark`](Self::set_mark).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let thirty_days = std::time::Duration::from_secs(30 * 24 * 3600);
    /// for path in client.list_marks("/reports").await?.paths() {
    ///     client.lock(path).remove_mark(Some(thirty_days)).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn remove_mark(&self, older_than: Option<Duration>) -> Result<bool, LockError> {
        let Some(age) = older_than else { return self.change_mark(MarkAccess::remove).await };
        // A first read without the mutex keeps this call out of the way of the jobs whose marks are recent.
        let (client, path) = (self.clone().for_mark().checked_client()?, self.0.first_path());
        let found = inspect::read_mark(&client, path.to_string()).await;
        match found.map_err(|error| error.at(path))? {
            Some(Ok(mark)) if mark.at.elapsed().is_ok_and(|elapsed| elapsed >= age) => {
                self.change_mark(|access| access.remove_if_older(age)).await
            }
            _ => Ok(false),
        }
    }

    pub(super) async fn change_mark<T, F>(&self, change: impl FnOnce(MarkAccess) -> F) -> Result<T, LockError>
    where
        F: Future<Output = Result<T, LockError>>,
    {
        let guard = acquire(self.clone().for_mark().0).await?;
        let changed = async { change(MarkAccess::new(guard.hold().clone())?).await };
        changed.await.map_err(|error| guard.fail(error))
    }
}
