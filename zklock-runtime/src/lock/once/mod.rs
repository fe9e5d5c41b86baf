//! Bodies that run once in the whole fleet: a layer on the mutex.
//!
//! A path has one stored *mark*, a number. A call takes the mutex as any other does, reads the mark, and runs its body
//! only if its own number is higher. It raises the mark after the body or before it, and in either case before the
//! release. Calls without a number pass through none of this.
//!
//! | File | Holds |
//! |---|---|
//! | [`plan`] | The call's number, and the decision whether it is due |
//! | [`ledger`] | The reads and writes of the mark, and why they are safe |
//! | [`future`] | The stages around the body |

mod future;
mod ledger;
mod plan;

use std::future::Future;
use std::time::Duration;

pub(crate) use self::future::Marked;
use self::ledger::Ledger;
use self::plan::Schedule;
use super::call::{Call, Keeper};
use super::{Lock, block_on, note_enclosing_body};
use crate::error::LockError;
use crate::inspect::unreadable;
use crate::names::Kind;

/// When a [`Once`] records its run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mark {
    /// When the body has succeeded. After an error, a panic, a loss or a crash, the next caller runs it again.
    #[default]
    After,
    /// Before the body starts. It never runs twice, so a run that fails is not made up.
    Before,
}

/// What the body of a [`Once`] returns: a `Result`, or `()` if it cannot fail.
pub trait Outcome {
    /// Whether the run has failed, so that its number is still due.
    fn is_failure(&self) -> bool;
}

impl<T, E> Outcome for Result<T, E> {
    fn is_failure(&self) -> bool {
        self.is_err()
    }
}

impl Outcome for () {
    fn is_failure(&self) -> bool {
        false
    }
}

/// A mutex whose body runs once in the whole fleet for each number, from [`Lock::once`] or [`Lock::once_per`].
///
/// Its path has a stored *mark*, the last number that is done. With the mutex held, the body runs only if the call's
/// number is higher, and gets it from [`run_number`](crate::HeldLock::run_number). Set the lock's other options first.
///
/// # Errors
///
/// Beside those of [`Lock::run`], each way to run it has these:
///
/// | Kind | Cause |
/// |---|---|
/// | `AlreadyDone` | The mark is at the call's number or above it |
/// | `Lost` | The body has run, and the mark could not be written |
/// | `Config` | It is no mutex on one path, the mark cannot be read, or the period starts over a minute after the server's time |
///
/// # Cancel safety
///
/// As for [`Lock`]. A write of the mark that has begun goes on, and the release waits for it.
///
/// # Examples
///
/// ```no_run
/// # async fn send_invoices() -> std::io::Result<()> { Ok(()) }
/// # async fn example(client: zklock_runtime::Client) -> Result<(), Box<dyn std::error::Error>> {
/// use std::time::Duration;
/// use zklock_runtime::ErrorKind;
///
/// let hourly = client.lock("/jobs/invoices").timeout(Duration::ZERO).once_per(Duration::from_secs(3600));
/// match hourly.run(send_invoices()).await {
///     Err(error) if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::AlreadyDone) => {}
///     outcome => outcome??,
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a handle takes no lock until it is run"]
pub struct Once {
    lock: Lock,
    schedule: Schedule,
    mark: Mark,
}

impl Once {
    /// When the run is recorded. The default is [`Mark::After`].
    pub fn mark(mut self, mark: Mark) -> Self {
        self.mark = mark;
        self
    }

    /// [`Lock::run`], if the number is due. It returns once the mark is written.
    pub fn run<F>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + use<F>
    where
        F: Future<Output: Outcome>,
    {
        Marked::new(self.clone(), body, Outcome::is_failure)
    }

    /// [`Lock::run_confirmed`], if the number is due.
    pub fn run_confirmed<F>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + use<F>
    where
        F: Future<Output: Outcome>,
    {
        Marked::confirmed(self.clone(), body, Outcome::is_failure)
    }

    /// [`Lock::run_to_completion`], if the number is due. A body that outlives its caller still raises the mark.
    pub fn run_to_completion<F>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + Send + use<F>
    where
        F: Future<Output: Outcome + Send> + Send + 'static,
    {
        Marked::run_to_completion(self.clone(), body, Outcome::is_failure)
    }

    /// [`Lock::run_blocking`], if the number is due.
    ///
    /// # Panics
    ///
    /// In async code, where blocking would stall the runtime.
    #[track_caller]
    pub fn run_blocking<T: Outcome>(&self, body: impl FnOnce() -> T) -> Result<T, LockError> {
        block_on(self.run(async { body() }))
    }
}

impl Lock {
    /// Runs a body once in the whole fleet for this number, such as a version or a scheduled time. See [`Once`].
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn migrate() -> std::io::Result<()> { Ok(()) }
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// // Every replica waits here until one of them has migrated.
    /// match client.lock("/schema").once(12).run(migrate()).await {
    ///     Err(error) if error.kind() == zklock_runtime::ErrorKind::AlreadyDone => {}
    ///     outcome => outcome??,
    /// }
    /// # Ok(()) }
    /// ```
    pub fn once(self, number: impl TryInto<i64>) -> Once {
        let schedule = number.try_into().map_or(Schedule::OutOfRange, Schedule::Number);
        Once { lock: self, schedule, mark: Mark::After }
    }

    /// [`once`](Self::once) with the start of the present period, in Unix milliseconds. Periods count from the epoch.
    ///
    /// This machine's clock picks the period, each time that a call starts. Missed periods are not made up.
    pub fn once_per(self, period: Duration) -> Once {
        Once { lock: self, schedule: Schedule::Period(period), mark: Mark::After }
    }

    /// Sets the path's mark, or with `None` removes it, so that the numbers above it are due. See [`Once`].
    ///
    /// It takes the mutex for that, so it waits for a run that is under way, within the [`timeout`](Self::timeout).
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run), and `WouldDeadlock` inside a run on the same path. After `Unavailable` the mark may or may
    /// not have been changed.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// client.lock("/schema").set_mark(Some(11)).await?; // The migration to 12 runs again.
    /// # Ok(()) }
    /// ```
    pub async fn set_mark(&self, number: Option<i64>) -> Result<(), LockError> {
        let mut call = Call::Unstarted(self.clone().for_mark());
        let granted = std::future::poll_fn(|cx| {
            std::task::ready!(call.poll_wait(Keeper::Body, cx));
            call.finish()
        });
        let mut holding = granted.await.map_err(note_enclosing_body)?;
        let entry = holding.entry();
        let written = async {
            let ledger = Ledger::new(entry, self.own_identity())?;
            let Some(number) = number else { return ledger.remove().outcome().await };
            let reading = ledger.read().await?;
            ledger.write(number, &reading).outcome().await
        };
        written.await.map_err(|error| holding.end_with(error))
    }

    /// The same lock, for a call that uses its mark.
    fn for_mark(mut self) -> Self {
        if self.kind != Kind::Mutex {
            self.refuse("only a mutex has a mark; remove `read`, `write` or `permits`");
        } else if self.paths.len() > 1 {
            self.refuse("a mark belongs to one path; give one, and take the other locks in the body");
        }
        self
    }
}
