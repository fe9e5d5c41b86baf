//! One machine's tasks, which are polled only when woken, in a seeded order.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake};

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

type TaskId = u64;

#[derive(Clone, Default)]
pub(super) struct Executor(Rc<RefCell<Tasks>>);

#[derive(Default)]
struct Tasks {
    all: BTreeMap<TaskId, Task>,
    woken: Arc<Mutex<Vec<TaskId>>>,
    last_id: TaskId,
}

struct Task {
    future: LocalBoxFuture<'static, ()>,
    waker: Arc<TaskWaker>,
    is_cancellable: bool,
}

struct TaskWaker {
    id: TaskId,
    is_listed: AtomicBool,
    woken: Arc<Mutex<Vec<TaskId>>>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if !self.is_listed.swap(true, Ordering::Relaxed) {
            self.woken.lock().unwrap().push(self.id);
        }
    }
}

impl Executor {
    pub(super) fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        self.add(future.boxed_local(), false);
    }

    /// Spawns a task that [`Self::cancel_one`] may drop.
    pub(super) fn spawn_cancellable(&self, future: impl Future<Output = ()> + 'static) {
        self.add(future.boxed_local(), true);
    }

    fn add(&self, future: LocalBoxFuture<'static, ()>, is_cancellable: bool) {
        let mut tasks = self.0.borrow_mut();
        tasks.last_id += 1;
        let id = tasks.last_id;
        let waker = Arc::new(TaskWaker { id, is_listed: AtomicBool::new(false), woken: tasks.woken.clone() });
        waker.wake_by_ref();
        tasks.all.insert(id, Task { future, waker, is_cancellable });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.borrow().all.is_empty()
    }

    /// Gives whether any task had been woken.
    pub(super) fn poll_one(&self, rng: &mut Rng) -> bool {
        let Some(id) = self.take_woken(rng) else { return false };
        let task = self.0.borrow_mut().all.remove(&id);
        if let Some(mut task) = task {
            task.waker.is_listed.store(false, Ordering::Relaxed);
            if task.future.poll_unpin(&mut Context::from_waker(&task.waker.clone().into())).is_pending() {
                self.0.borrow_mut().all.insert(id, task);
            }
        }
        true
    }

    fn take_woken(&self, rng: &mut Rng) -> Option<TaskId> {
        let tasks = self.0.borrow();
        let mut woken = tasks.woken.lock().unwrap();
        let count = woken.len();
        (count > 0).then(|| woken.swap_remove(rng.usize(..count)))
    }

    pub(super) fn cancel_one(&self, rng: &mut Rng) {
        let mut tasks = self.0.borrow_mut();
        let candidates: Vec<_> = tasks.all.iter().filter(|(_, task)| task.is_cancellable).map(|(id, _)| *id).collect();
        let task = rng.choice(candidates).and_then(|id| tasks.all.remove(&id));
        drop(tasks);
        drop(task);
    }

    /// Drops every task. Tasks refer to their executor, so they would otherwise never be freed.
    pub(super) fn clear(&self) {
        let tasks = std::mem::take(&mut self.0.borrow_mut().all);
        drop(tasks);
    }
}
