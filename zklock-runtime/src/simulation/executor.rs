//! Simulated time, and tasks that are polled only when woken, in a seeded order.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::clock::{Alarm, Clock, Moment};
use crate::signal::lock;

#[derive(Clone, Default)]
pub(super) struct SimClock(Arc<Mutex<Timers>>);

#[derive(Default)]
struct Timers {
    now: Moment,
    alarms: BTreeMap<(Moment, u64), Waker>,
    last_id: u64,
}

impl SimClock {
    pub(super) fn next_alarm(&self) -> Moment {
        lock(&self.0).alarms.first_key_value().map_or(Moment::NEVER, |((at, _), _)| *at)
    }

    pub(super) fn advance(&self, to: Moment) {
        let mut timers = lock(&self.0);
        timers.now = timers.now.max(to);
        let later = timers.alarms.split_off(&(to, u64::MAX));
        let due = std::mem::replace(&mut timers.alarms, later);
        drop(timers);
        due.into_values().for_each(Waker::wake);
    }

    pub(super) async fn sleep(&self, span: Duration) {
        (self as &(dyn Clock + 'static)).within(span, std::future::pending::<()>()).await;
    }
}

impl Clock for SimClock {
    fn now(&self) -> Moment {
        lock(&self.0).now
    }

    fn alarm(&self, delay: Duration, waker: &Waker) -> Alarm {
        struct Cancel(SimClock, (Moment, u64));

        impl Drop for Cancel {
            fn drop(&mut self) {
                let waker = lock(&self.0.0).alarms.remove(&self.1);
                drop(waker);
            }
        }

        let mut timers = lock(&self.0);
        timers.last_id += 1;
        let key = (timers.now + delay, timers.last_id);
        timers.alarms.insert(key, waker.clone());
        Box::new(Cancel(self.clone(), key))
    }
}

pub(super) struct Flag(AtomicBool);

impl Flag {
    pub(super) fn raised() -> Arc<Self> {
        Arc::new(Self(AtomicBool::new(true)))
    }

    pub(super) fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Task {
    future: LocalBoxFuture<'static, ()>,
    woken: Arc<Flag>,
    cancellable: bool,
}

#[derive(Clone, Default)]
pub(super) struct Executor(Rc<RefCell<Vec<Task>>>);

impl Executor {
    pub(super) fn spawn(&self, cancellable: bool, future: impl Future<Output = ()> + 'static) {
        self.0.borrow_mut().push(Task { future: future.boxed_local(), woken: Flag::raised(), cancellable });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Gives whether any task was ready.
    pub(super) fn poll_one(&self, rng: &mut Rng) -> bool {
        let Some(mut task) = self.take_one(rng, |task| task.woken.0.load(Ordering::Relaxed)) else { return false };
        task.woken.take();
        if task.future.poll_unpin(&mut Context::from_waker(&task.woken.clone().into())).is_pending() {
            self.0.borrow_mut().push(task);
        }
        true
    }

    pub(super) fn cancel_one(&self, rng: &mut Rng) {
        drop(self.take_one(rng, |task| task.cancellable));
    }

    fn take_one(&self, rng: &mut Rng, eligible: impl Fn(&Task) -> bool) -> Option<Task> {
        let mut tasks = self.0.borrow_mut();
        let candidates: Vec<_> = (0..tasks.len()).filter(|&index| eligible(&tasks[index])).collect();
        Some(tasks.swap_remove(rng.choice(candidates)?))
    }
}
