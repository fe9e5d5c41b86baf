//! The timer of a job that every replica repeats.
//!
//! When a run is due, every replica queues for the job's mutex. The first makes the run, and the others find it done. If
//! the run fails or its replica dies, the next in line finds it still due. So the replicas share nothing but the mark.

use std::convert::Infallible;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;

use super::handle::{Once, Outcome};
use super::period::{Period, Periods};
use super::plan::Plan;
use crate::call::Context;
use crate::engine::{Handle, shut_down};
use crate::error::{ErrorKind, LockError};
use crate::names::mark::unix_milliseconds;
use crate::signal::race;
use crate::time::Moment;

/// The pause after a run's first failure, and between the tries in an outage.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A timer does not follow a wall clock that is stepped, so a sleep looks at that clock this often.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What the body of [`Once::repeat`] returns: a `Result` whose error can be logged, or `()` if it cannot fail.
#[diagnostic::on_unimplemented(
    message = "a body that is repeated cannot return `{Self}`",
    note = "return a `Result` whose error implements `Display`, or `()` if the run cannot fail"
)]
pub trait RepeatOutcome {
    /// The error, if the run has failed.
    fn error(&self) -> Option<&dyn Display>;
}

impl<T, E: Display> RepeatOutcome for Result<T, E> {
    fn error(&self) -> Option<&dyn Display> {
        self.as_ref().err().map(|error| error as &dyn Display)
    }
}

impl RepeatOutcome for () {
    fn error(&self) -> Option<&dyn Display> {
        None
    }
}

impl Once {
    /// Runs `body` each time that the schedule fires, or once in each period, on one of all the replicas that call this.
    ///
    /// It needs no timer of yours, and asks nothing of ZooKeeper between runs. It gives `Ok` once the client has been
    /// [shut down](crate::Client::shutdown) and a run that is under way has ended. The lock's `timeout` does not apply:
    /// a replica stands by for as long as another is at work, so limit a run with [`hold_at_most`](crate::Lock::hold_at_most).
    ///
    /// | Event | What happens |
    /// |---|---|
    /// | The path has no mark yet | The first run is the *next* one. That start is recorded as a mark |
    /// | A run returns `Err`, panics or is lost | A warning, and further tries until one succeeds or the next run is due. The next replica in line tries after 1 s, and each replica's own pause doubles from 1 s to 10 min |
    /// | A run's replica dies | The next in line makes the run, once the session has expired |
    /// | Runs were missed, in an outage or during a long run | The latest is made up, once |
    /// | The mark is another job's, or the clock is far ahead | A warning, and further tries as after a failure |
    /// | The wall clock is stepped | It follows within a second |
    ///
    /// With [`Mark::Before`](crate::Mark::Before), a run that has started is never tried again.
    ///
    /// # Errors
    ///
    /// `Config` if the schedule, the zone or the lock's options are wrong, for a [number](crate::Lock::once), and inside
    /// `keep_locks`. `InvalidPath`, `Denied` or `Config` if its first use of the lock fails so. Later errors of the lock are only
    /// logged.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops this replica's timer, and cuts its run short as for [`Lock`](crate::Lock).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn send_invoices() -> std::io::Result<()> { Ok(()) }
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// client.lock("/jobs/invoices").schedule("0 3 * * MON").zone("Europe/Berlin").repeat(send_invoices).await?;
    /// # Ok(()) }
    /// ```
    pub fn repeat<B, F>(&self, body: B) -> impl Future<Output = Result<(), LockError>> + use<B, F>
    where
        B: FnMut() -> F,
        F: Future<Output: RepeatOutcome>,
    {
        let once = Self { lock: self.lock.clone().for_mark().wait_forever(), is_repeated: true, ..self.clone() };
        async move {
            let client = once.lock.checked_client()?;
            let Err(error) = Replica { once, client, is_in_outage: false }.serve(body).await;
            if error.kind() == ErrorKind::Shutdown { Ok(()) } else { Err(error) }
        }
    }
}

/// One call of `repeat`.
struct Replica {
    once: Once,
    client: Arc<Handle>,
    /// An outage is logged only once.
    is_in_outage: bool,
}

/// What has come of one try.
enum Try {
    /// This replica or another has made the run.
    Done,
    /// The try has failed at this moment.
    Failed(Moment),
    /// ZooKeeper could not serve the call, so the body has not started.
    Outage,
}

impl Replica {
    async fn serve<F>(mut self, mut body: impl FnMut() -> F) -> Result<Infallible, LockError>
    where
        F: Future<Output: RepeatOutcome>,
    {
        if Context::current().open_owner().is_some() {
            let problem = "`keep_locks` would never release the job's lock; use it inside the body";
            return Err(self.once.lock.0.refusal(problem));
        }
        self.record_start().await?;
        loop {
            let (_, period) = self.present_period()?;
            let mut pause = SHORTEST_PAUSE;
            while period.includes(wall_clock()) {
                let next_try = match self.try_run(&mut body, period).await? {
                    Try::Done => Moment::NEVER,
                    Try::Outage => self.now() + SHORTEST_PAUSE,
                    Try::Failed(at) => {
                        let next_try = at + pause;
                        pause = (pause * 2).min(LONGEST_PAUSE);
                        next_try
                    }
                };
                self.sleep_until(next_try, period).await?;
            }
            // Runs that outlast their periods follow each other without a sleep.
            tokio::task::yield_now().await;
        }
    }

    /// Gives a path that has no mark the number of the present period, so that all later ones are due.
    async fn record_start(&mut self) -> Result<(), LockError> {
        let (periods, first) = self.present_period()?;
        // A clock that is far ahead must not block the runs of the other replicas.
        let number = |server_time| periods.at(server_time).map_or(first.number, |there| there.number.min(first.number));
        loop {
            let recording = self.once.lock.change_mark(|access| access.set_if_missing(number));
            match unless_shut_down(&self.client, recording).await {
                Err(error) if is_outage(&error) => self.note_outage(&error),
                outcome => return outcome,
            }
            self.sleep(SHORTEST_PAUSE).await?;
        }
    }

    async fn try_run<F>(&mut self, body: &mut impl FnMut() -> F, period: Period) -> Result<Try, LockError>
    where
        F: Future<Output: RepeatOutcome>,
    {
        let outcome = match self.once.clone().run_and_mark(Run::of(body)).await {
            Ok(finished) if finished.value.is_failure() => {
                // The lock is kept for the shortest pause, or the replicas in line would all try at once.
                let failed_at = self.now();
                self.sleep_until(failed_at + SHORTEST_PAUSE, period).await?;
                Try::Failed(failed_at)
            }
            Ok(_) => Try::Done,
            Err(error) if error.kind() == ErrorKind::AlreadyDone => Try::Done,
            Err(error) if error.kind() == ErrorKind::Shutdown => return Err(error),
            Err(error) if is_outage(&error) => {
                self.note_outage(&error);
                return Ok(Try::Outage);
            }
            Err(error) => {
                tracing::warn!(path = error.path(), %error, "a run has failed");
                Try::Failed(self.now())
            }
        };
        self.is_in_outage = false;
        Ok(outcome)
    }

    fn note_outage(&mut self, error: &LockError) {
        if !std::mem::replace(&mut self.is_in_outage, true) {
            tracing::warn!(path = error.path(), %error, "a job cannot use its lock for now, and tries each second");
        }
    }

    /// The zone is looked up each time, so that a service that runs for months follows new zone data.
    fn present_period(&self) -> Result<(Periods, Period), LockError> {
        let refusal = |problem: &str| self.once.lock.0.refusal(problem);
        match Plan::new(&self.once.numbering, SystemTime::now()).map_err(|problem| refusal(&problem))? {
            Plan::Period { periods, present, .. } => Ok((periods, present)),
            Plan::Number(_) => Err(refusal("a number runs only once; `repeat` needs `schedule` or `once_per`")),
        }
    }

    /// Returns at `deadline`, or as soon as the wall clock has left `period`.
    async fn sleep_until(&self, deadline: Moment, period: Period) -> Result<(), LockError> {
        loop {
            let (remaining, time) = (deadline.since(self.now()), wall_clock());
            if remaining.is_zero() || !period.includes(time) {
                return Ok(());
            }
            let rest_of_period = Duration::from_millis(period.end.abs_diff(time));
            self.sleep(remaining.min(rest_of_period).min(CLOCK_CHECK_INTERVAL)).await?;
        }
    }

    /// Fails with `Shutdown` as soon as one begins.
    async fn sleep(&self, length: Duration) -> Result<(), LockError> {
        let engine = &self.client.engine;
        match engine.clock.within(length, engine.shutdown_requested()).await {
            Some(()) => Err(shut_down()),
            None => Ok(()),
        }
    }

    fn now(&self) -> Moment {
        self.client.engine.clock.now()
    }
}

/// A run that has ended, with its warning if it has failed.
struct Run(Option<String>);

impl Run {
    async fn of<F: Future<Output: RepeatOutcome>>(body: &mut impl FnMut() -> F) -> Self {
        let error_text = async { body().await.error().map(ToString::to_string) };
        Self(match AssertUnwindSafe(error_text).catch_unwind().await {
            Ok(error_text) => error_text.map(|text| format!("a run has failed: {text:?}")),
            Err(_panic) => Some("a run has failed: its body panicked".to_owned()),
        })
    }
}

impl Outcome for Run {
    fn is_failure(&self) -> bool {
        self.0.is_some()
    }

    fn __warning(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }
}

/// Ends a wait for the job's mutex at a shutdown. Inside another lock's body, the shutdown itself would let it go on.
pub(super) async fn unless_shut_down<T>(
    client: &Handle,
    wait: impl Future<Output = Result<T, LockError>>,
) -> Result<T, LockError> {
    race(pin!(client.engine.shutdown_requested().map(|()| Err(shut_down()))), pin!(wait)).await
}

fn is_outage(error: &LockError) -> bool {
    error.is_transient() && !error.body_started()
}

fn wall_clock() -> i64 {
    unix_milliseconds(SystemTime::now())
}
