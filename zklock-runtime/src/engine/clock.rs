//! Time, as an argument: the real clock, the caller's tokio clock, or a simulated one.

use std::cell::Cell;
use std::future::Future;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use once_cell::sync::Lazy;
use tokio::runtime::Handle;

use super::thread;
use crate::os;
use crate::signal::{Flag, lock};
use crate::time::Moment;

/// A pending call of a waker. Dropping it cancels the call.
pub(crate) type Alarm = Box<dyn Send + Sync>;

pub(crate) trait Clock: Send + Sync {
    fn now(&self) -> Moment;

    /// Wakes `waker` after `delay`. Nobody has to poll anything for that, so it works for a future that is neglected.
    fn alarm(&self, delay: Duration, waker: &Waker) -> Alarm;
}

impl dyn Clock {
    /// Completes after `delay`.
    pub(crate) async fn sleep(&self, delay: Duration) {
        self.start_timer(delay).await;
    }

    /// The same for a timer that the application has not asked for. Its runtime may have no timers, so this needs none.
    pub(crate) async fn sleep_unasked(&self, delay: Duration) {
        let own_timer = OwnTimer::unless_time_is_simulated();
        let timer = self.start_timer(delay);
        drop(own_timer);
        timer.await;
    }

    fn start_timer(&self, delay: Duration) -> impl Future<Output = ()> + use<> {
        let has_rung = Arc::new(Flag::default());
        let alarm = self.alarm(delay, &has_rung.clone().into());
        async move {
            has_rung.raised().await;
            drop(alarm);
        }
    }

    /// Runs `future` for at most `limit`. A future that is ready at once needs no timer.
    pub(crate) async fn within<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        match select(pin!(future), pin!(self.sleep(limit))).await {
            Either::Left((value, _)) => Some(value),
            Either::Right(_) => None,
        }
    }
}

/// The clock of leases. It runs on while the machine is suspended, and its alarms ring on the library's thread.
pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Moment {
        Moment::default() + os::uptime()
    }

    fn alarm(&self, delay: Duration, waker: &Waker) -> Alarm {
        alarm_on(thread::runtime().ok(), delay, waker)
    }
}

/// The clock of the in-process store: that of the caller's tokio runtime, so that a paused clock is obeyed.
pub(crate) struct CallerClock;

impl Clock for CallerClock {
    fn now(&self) -> Moment {
        static ORIGIN: Lazy<Instant> = Lazy::new(Instant::now);
        // A clock that was paused before the first reading lies before the origin.
        const HEAD_START: Duration = Duration::from_secs(365 * 24 * 3600);
        let origin = *ORIGIN;
        Moment::default() + (tokio::time::Instant::now().into_std() + HEAD_START).saturating_duration_since(origin)
    }

    fn alarm(&self, delay: Duration, waker: &Waker) -> Alarm {
        let Some(callers) = Handle::try_current().ok().filter(|_| !USES_OWN_TIMER.get()) else {
            return SystemClock.alarm(delay, waker);
        };
        let checked =
            Arc::new(CheckedAlarm { start: self.now(), delay, waker: waker.clone(), successor: Mutex::new(None) });
        Box::new((alarm_on(Some(&callers), delay, &checked.clone().into()), checked))
    }
}

/// A runtime that ends rings all its timers, due or not. So this waker checks the clock, and leaves any time that
/// remains to the library's thread.
struct CheckedAlarm {
    start: Moment,
    delay: Duration,
    waker: Waker,
    successor: Mutex<Option<Alarm>>,
}

impl Wake for CheckedAlarm {
    fn wake(self: Arc<Self>) {
        let remaining = self.delay.saturating_sub(CallerClock.now().since(self.start));
        if remaining.is_zero() {
            self.waker.wake_by_ref();
        } else {
            let successor = SystemClock.alarm(remaining, &self.waker);
            *lock(&self.successor) = Some(successor);
        }
    }
}

thread_local!(static USES_OWN_TIMER: Cell<bool> = const { Cell::new(false) });

/// While it lives, the alarms that this thread sets on a [`CallerClock`] ring on the library's thread.
///
/// Blocking calls need that. A runtime that is dropped stops its timer first, and then waits for its blocking pool.
pub(crate) struct OwnTimer {
    was_in_use: bool,
}

impl OwnTimer {
    pub(crate) fn for_this_thread() -> Self {
        Self { was_in_use: USES_OWN_TIMER.replace(true) }
    }

    /// The same, unless a test has paused or advanced the caller's clock, which only the caller's timer follows.
    fn unless_time_is_simulated() -> Option<Self> {
        let (before, callers, after) = (Instant::now(), tokio::time::Instant::now().into_std(), Instant::now());
        (before..=after).contains(&callers).then(Self::for_this_thread)
    }
}

impl Drop for OwnTimer {
    fn drop(&mut self) {
        USES_OWN_TIMER.set(self.was_in_use);
    }
}

fn alarm_on(runtime: Option<&Handle>, delay: Duration, waker: &Waker) -> Alarm {
    let Some(runtime) = runtime else {
        // With no timer anywhere, as in a forked child, giving up early is better than waiting for ever.
        waker.wake_by_ref();
        return Box::new(());
    };
    let _context = runtime.enter();
    // A task that has spent its budget would be woken at once, which here means "the time is up".
    let mut sleep = Box::pin(tokio::task::coop::unconstrained(tokio::time::sleep(delay)));
    if sleep.as_mut().poll(&mut Context::from_waker(waker)).is_ready() {
        waker.wake_by_ref();
    }
    Box::new(sleep)
}
