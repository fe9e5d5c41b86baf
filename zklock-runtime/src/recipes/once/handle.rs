//! Bodies that run once in the whole fleet.

use std::fmt;
use std::ops::Deref;
use std::time::{Duration, SystemTime};

use futures_util::{FutureExt, TryFutureExt};

use super::access::run_number;
use super::period::{self, MONTH, YEAR};
use super::plan::{Mark, Numbering, PendingMark, Plan};
use super::repeat::unless_shut_down;
use crate::call::{Context, Finished, Guard, Purpose, acquire, reason_to_stop};
use crate::error::{ErrorKind, LockError};
use crate::held::{HeldLock, LockGuard};
use crate::lock::Lock;
use crate::names::Kind;
use crate::recipes::blocking::block_on;
use crate::recipes::shield::run_to_completion;

/// What the body of a [`Once`] returns: a `Result`, or `()` if it cannot fail.
#[diagnostic::on_unimplemented(
    message = "a body that runs once cannot return `{Self}`, which does not say whether the run has failed",
    label = "any value of this type would mark the run as done",
    note = "return a `Result`, whose `Err` leaves the run due, or `()` if the run cannot fail"
)]
pub trait Outcome {
    /// Whether the run has failed, so that its number is still due.
    fn is_failure(&self) -> bool;

    /// What is logged if the run has failed. Only `repeat`, whose errors no caller sees, says more than this.
    #[doc(hidden)]
    fn __warning(&self) -> &str {
        "a run has failed"
    }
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

/// A mutex whose body runs once in the whole fleet for each number, from [`Lock::schedule`], [`Lock::once_per`] or
/// [`Lock::once`].
///
/// Its path has a stored *mark*, the last number that is done. With the mutex held, the body runs only if the call's
/// number is higher, and gets it from [`run_number`](crate::HeldLock::run_number). Set the lock's other options first.
///
/// Call [`run`](Self::run) from a timer of your own, or let [`repeat`](Self::repeat) be the timer. A body that returns `Err`
/// is logged as a warning, and counts as `failed`.
///
/// # Marks
///
/// The mark is written before the release, in one transaction with a check that the holder's node exists. The call returns
/// only when it knows the outcome of that write, and fails if there is none within the lease plus `connect_timeout`. The
/// mark is read after the wait that `timeout` limits, and that read may take up to `connect_timeout`. A call costs two more
/// round trips than a plain lock, one more to raise the mark, and one more if the path has no mark yet.
///
/// Marks are persistent nodes in `/zklock.marks` below the client's [root](crate::Client::root), where the client needs the
/// permissions `cdr`. The limit of 100,000 cannot count the first runs that other clients have under way, so the root can
/// exceed it by that many. The in-process store keeps marks only in memory.
///
/// Keep to one unit on each path. If the mark is in milliseconds and you pass seconds, the call fails with `Config`. A mark
/// that you [set by hand](Lock::set_mark) for a period or a schedule has to be one of that job's numbers.
///
/// # Errors
///
/// Beside those of [`Lock::run`], each way to run it has these:
///
/// | Kind | Cause |
/// |---|---|
/// | `AlreadyDone` | The mark is at the call's number or above it |
/// | `Lost` | The body has run, and the mark could not be written |
/// | `WouldDeadlock` | The call is inside a run on the same path |
/// | `Denied` | The client may not read or write the mark. The body has not started |
/// | `Overloaded` | The path has no mark yet, and the root has 100,000 |
/// | `Config` | The lock is no mutex on one path, the schedule or the zone is wrong, the mark cannot be read or is another job's, or the period starts over a minute after the server's time |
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
    pub(crate) lock: Lock,
    pub(super) numbering: Numbering,
    pub(super) mark: Mark,
    /// Whether `repeat` makes the call. Its number is then picked after the wait for the mutex, which may be long.
    pub(super) is_repeated: bool,
}

impl Once {
    /// The period of one calendar month, for [`Lock::once_per`]. `3 * Once::MONTH` is a quarter.
    ///
    /// As a length of time it is an average month, which is what `humantime` makes of `"1month"`.
    pub const MONTH: Duration = MONTH;

    /// The period of one calendar year, in the way of [`MONTH`](Self::MONTH).
    pub const YEAR: Duration = YEAR;

    fn new(lock: Lock, numbering: Numbering) -> Self {
        Self { lock, numbering, mark: Mark::After, is_repeated: false }
    }

    /// The time zone of a schedule, or of a period of whole days, weeks, months or years, such as `"Europe/Berlin"`.
    ///
    /// A schedule has to have one, and the default of a period is the [machine's](Self::machine_zone). A call fails with
    /// `Config` if the machine does not know the name. Other periods count from midnight UTC, so a call also fails if its
    /// zone would shift them, as Singapore's would shift 12 hours. Such a job needs a [schedule](Lock::schedule).
    pub fn zone(mut self, name: impl AsRef<str>) -> Self {
        match &mut self.numbering {
            Numbering::Period { zone, .. } | Numbering::Schedule { zone, .. } => *zone = Some(name.as_ref().into()),
            _ => {
                self.numbering =
                    Numbering::Invalid("a number has no time zone; use `schedule` or `once_per`, or remove `zone`");
            }
        }
        self
    }

    /// The name of this machine's time zone, or its present offset if it has no name.
    ///
    /// That is the zone in the variable `TZ`, or else the one that the machine is set to, or else UTC.
    ///
    /// # Errors
    ///
    /// `Config` if `TZ` is set, and cannot be read as a time zone.
    pub fn machine_zone() -> Result<String, LockError> {
        let zone = period::machine_zone().map_err(|problem| LockError::new(ErrorKind::Config, problem))?;
        Ok(zone.iana_name().map_or_else(|| format!("UTC{}", zone.to_offset(jiff::Timestamp::now())), str::to_owned))
    }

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
        self.clone().run_and_mark(body).map_ok(Finished::release)
    }

    /// [`Lock::run_confirmed`], if the number is due.
    pub fn run_confirmed<F>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + use<F>
    where
        F: Future<Output: Outcome>,
    {
        let once = Self { lock: self.lock.clone().for_confirmed_release(), ..self.clone() };
        once.run_and_mark(body).and_then(Finished::confirm_release)
    }

    /// [`Lock::run_to_completion`], if the number is due. A body that outlives its caller still raises the mark.
    pub fn run_to_completion<F>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + Send + use<F>
    where
        F: Future<Output: Outcome + Send> + Send + 'static,
    {
        run_to_completion(self.lock.0.first_path().into(), self.run(body))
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

    /// [`Lock::acquire`], if the number is due. Only [`complete`](OnceGuard::complete) marks the run as done.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn migrate() -> std::io::Result<()> { Ok(()) }
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let run = client.lock("/schema").once(12).acquire().await?;
    /// run.scope(migrate()).await??;
    /// run.complete().await?;
    /// # Ok(()) }
    /// ```
    pub fn acquire(&self) -> impl Future<Output = Result<OnceGuard, LockError>> + Send + use<> {
        let once = Self { lock: self.lock.clone().for_guard(), ..self.clone() };
        once.acquire_if_due().map_ok(|(guard, pending_mark)| OnceGuard { guard: LockGuard::new(guard), pending_mark })
    }

    /// Takes the mutex and reads the mark. Gives the guard, and the mark if that is still to be raised.
    async fn acquire_if_due(self) -> Result<(Guard, Option<Box<PendingMark>>), LockError> {
        let options = self.lock.for_mark().0;
        let mut plan = Plan::new(&self.numbering, SystemTime::now()).map_err(|problem| options.refusal(&problem))?;
        let runs_a_body = matches!(options.purpose, Purpose::Body);
        if self.mark == Mark::After && runs_a_body && Context::current().open_owner().is_some() {
            return Err(options.refusal(
                "inside `keep_locks` the run would be marked as done before its commit; put `keep_locks` and the \
                 transaction inside the body that runs once",
            ));
        }
        let guard = if self.is_repeated {
            let client = options.client()?;
            let guard = unless_shut_down(&client, acquire(options)).await?;
            plan = Plan::new(&self.numbering, SystemTime::now()).unwrap_or(plan);
            guard
        } else {
            acquire(options).await?
        };
        match plan.admit(guard.hold().clone(), self.mark).await {
            Ok((number, pending_mark)) => {
                guard.frame().run_number.get_or_init(|| number);
                Ok((guard, pending_mark.map(Box::new)))
            }
            Err(error) => Err(guard.fail(error)),
        }
    }

    /// Runs `body` if the number is due, and raises the mark if the body succeeds.
    pub(crate) fn run_and_mark<F: Future<Output: Outcome>>(
        self,
        body: F,
    ) -> impl Future<Output = Result<Finished<F::Output>, LockError>> {
        self.acquire_if_due().boxed().and_then(|(guard, pending_mark)| {
            guard.run(body).and_then(|finished| Box::pin(mark_if_done(finished, pending_mark)))
        })
    }
}

async fn mark_if_done<T: Outcome>(
    mut finished: Finished<T>,
    pending_mark: Option<Box<PendingMark>>,
) -> Result<Finished<T>, LockError> {
    if finished.value.is_failure() {
        finished.guard.report_failed_body(finished.value.__warning());
        return Ok(finished);
    }
    match raise_mark(pending_mark).await {
        Ok(()) => Ok(finished),
        Err(error) => Err(finished.guard.fail(error)),
    }
}

/// Records a run whose work is over. The write goes on even if this future is dropped.
async fn raise_mark(pending_mark: Option<Box<PendingMark>>) -> Result<(), LockError> {
    let Some(pending_mark) = pending_mark else { return Ok(()) };
    pending_mark.raise().await.map_err(|cause| {
        LockError::new(ErrorKind::Lost, format!("the body has ended, but its run may not be marked as done: {cause}"))
    })
}

/// The mutex of a run that is due, from [`Once::acquire`]. It dereferences to a [`LockGuard`].
///
/// Dropping it releases the lock and leaves the number due, unless the run was marked [before](Mark::Before).
#[must_use = "the lock is released, and the run is not marked, when the guard is dropped"]
pub struct OnceGuard {
    guard: LockGuard,
    pending_mark: Option<Box<PendingMark>>,
}

impl OnceGuard {
    /// Marks the run as done, and then [releases](LockGuard::release) the lock.
    ///
    /// # Errors
    ///
    /// `Lost` or `Overrun` if the lock has not lasted, and then the run is not marked. `Lost` too if the mark could not
    /// be written.
    ///
    /// # Cancel safety
    ///
    /// A write of the mark that has begun goes on, and the release waits for it.
    pub async fn complete(self) -> Result<(), LockError> {
        let guard = self.guard.into_finished();
        let marked = match reason_to_stop(guard.frame().chain()) {
            Some(error) => Err(error),
            None => raise_mark(self.pending_mark).await,
        };
        match marked {
            Ok(()) => guard.release().await,
            Err(error) => return Err(guard.fail(error)),
        }
        Ok(())
    }

    /// [Releases](LockGuard::release) the lock without marking the run.
    pub async fn release(self) {
        drop(self.pending_mark);
        self.guard.release().await;
    }
}

impl Deref for OnceGuard {
    type Target = LockGuard;

    fn deref(&self) -> &LockGuard {
        &self.guard
    }
}

impl fmt::Debug for OnceGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OnceGuard").field(&self.guard.locks()).finish()
    }
}

impl HeldLock {
    /// The number for which the body runs [once](crate::Once), or `None` if it is an ordinary call.
    ///
    /// It is the same in every attempt at that run, so it serves as an idempotency key.
    pub fn run_number(&self) -> Option<i64> {
        run_number(&self.frame, self.path())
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
        let numbering = number
            .try_into()
            .map_or(Numbering::Invalid("the number for `once` does not fit an `i64`"), Numbering::Number);
        Once::new(self, numbering)
    }

    /// Runs a body once in the whole fleet in each period. See [`Once`].
    ///
    /// A period of whole days, [months](Once::MONTH) or [years](Once::YEAR) follows the calendar of a [zone](Once::zone),
    /// and its number is its first date at 00:00 UTC. The number of any other period is its start. Numbers are in Unix
    /// milliseconds. Periods count from the start of 1970, except that weeks start on Monday.
    ///
    /// This machine's clock picks the period, each time that a call starts. A call that starts in the last second of its
    /// period (or the last hundredth, if that is shorter) and finds it done waits for the next period, and runs for that.
    /// Periods that are over are not made up.
    pub fn once_per(self, period: Duration) -> Once {
        Once::new(self, Numbering::Period { length: period, zone: None })
    }

    /// Runs a body once in the whole fleet each time that a cron expression fires in a [zone](Once::zone). See [`Once`].
    ///
    /// For example, `.schedule("0 3 * * MON").zone("Europe/Berlin")` fires on Mondays at 03:00 in Berlin.
    ///
    /// The expression has the five fields of crontab(5), or six with the seconds first, or is `@hourly`, `@daily`,
    /// `@weekly`, `@monthly` or `@yearly`. As in cron, either day field may match if neither starts with `*`. Beyond
    /// cron, `L` is the last day of the month, `FRI#2` is its second Friday, and `?` in a day field means `*`.
    ///
    /// A call's number is the latest time at which the schedule has fired, in Unix milliseconds. So the first call after
    /// an outage makes up the latest run, once. A call that comes just early is treated as for [`once_per`](Self::once_per).
    ///
    /// When the clocks change, a job at fixed times runs once: just after a missing hour, and in the first of a repeated
    /// one. A job whose minute or hour starts with `*`, such as `*/15 * * * *`, fires whenever the wall clock matches.
    pub fn schedule(self, expression: impl AsRef<str>) -> Once {
        let numbering = Numbering::Schedule { expression: expression.as_ref().into(), zone: None };
        Once::new(self, numbering)
    }

    /// The same lock, for a call that uses its mark.
    pub(super) fn for_mark(mut self) -> Self {
        if self.0.kind != Kind::Mutex {
            self.0.refuse("only a mutex has a mark; remove `read`, `write` or `permits`");
        } else if self.0.paths.len() > 1 {
            self.0.refuse("a mark belongs to one path; give one, and take the other locks in the body");
        }
        self
    }
}
