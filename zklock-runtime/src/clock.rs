//! Time, as an argument: the real clock, the caller's tokio clock, or a simulated one.

use std::future::Future;
use std::ops::Add;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use once_cell::sync::Lazy;
use tokio::runtime::Handle;

use crate::{os, thread};

/// A reading of one [`Clock`], in nanoseconds from that clock's origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub(crate) u64);

impl Moment {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}

/// A pending call of a waker. Dropping it cancels the call.
pub(crate) type Alarm = Box<dyn Send + Sync>;

pub(crate) trait Clock: Send + Sync {
    fn now(&self) -> Moment;

    /// Wakes `waker` after `delay`. Nobody has to poll anything for that, so it works for a future that is neglected.
    fn alarm(&self, delay: Duration, waker: &Waker) -> Alarm;
}

impl dyn Clock {
    /// Runs `future` for at most `limit`.
    pub(crate) async fn within<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        let bell = Arc::new(Bell::default());
        let _alarm = self.alarm(limit, &bell.clone().into());
        let mut future = pin!(future);
        std::future::poll_fn(|cx| {
            bell.task.register(cx.waker());
            match future.as_mut().poll(cx) {
                Poll::Ready(value) => Poll::Ready(Some(value)),
                Poll::Pending if bell.rung.load(Ordering::Acquire) => Poll::Ready(None),
                Poll::Pending => Poll::Pending,
            }
        })
        .await
    }
}

#[derive(Default)]
struct Bell {
    rung: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, Ordering::Release);
        self.task.wake();
    }
}

/// The clock of leases. It runs on while the machine is suspended, and its alarms ring on the library's thread.
pub(crate) struct SystemClock(pub(crate) &'static Handle);

impl Clock for SystemClock {
    fn now(&self) -> Moment {
        Moment::default() + os::uptime()
    }

    fn alarm(&self, delay: Duration, waker: &Waker) -> Alarm {
        alarm_on(self.0, delay, waker)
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
        match Handle::try_current().ok().as_ref().or_else(|| thread::runtime().ok()) {
            Some(runtime) => alarm_on(runtime, delay, waker),
            None => {
                // With no timer anywhere, giving up early is better than waiting for ever.
                waker.wake_by_ref();
                Box::new(())
            }
        }
    }
}

fn alarm_on(runtime: &Handle, delay: Duration, waker: &Waker) -> Alarm {
    let _context = runtime.enter();
    // A task that has spent its budget would be woken at once, which here means "the time is up".
    let mut sleep = Box::pin(tokio::task::coop::unconstrained(tokio::time::sleep(delay)));
    if sleep.as_mut().poll(&mut Context::from_waker(waker)).is_ready() {
        waker.wake_by_ref();
    }
    Box::new(sleep)
}
