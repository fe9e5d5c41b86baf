//! A single call whose progress a test can follow.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::clock::SimClock;
use super::world::World;
use crate::engine::clock::Clock;
use crate::time::Moment;
use crate::{ErrorKind, Lock};

#[derive(Debug, Default)]
pub(super) struct Probe {
    pub(super) body_began: Cell<Option<Moment>>,
    /// When the body was destroyed, whether it had returned or not.
    pub(super) body_ended: Cell<Option<Moment>>,
    pub(super) result: RefCell<Option<Result<(), ErrorKind>>>,
}

impl Probe {
    /// Starts a call on `path` whose body never returns.
    pub(super) fn hold(world: &World, process: usize, path: &str) -> Rc<Self> {
        Self::start(world, process, world.processes[process].runtime.client.lock(path), None)
    }

    /// Starts a call whose body takes `length`, if that is given, and otherwise never returns.
    pub(super) fn start(world: &World, process: usize, lock: Lock, length: Option<Duration>) -> Rc<Self> {
        let runtime = &world.processes[process].runtime;
        let probe = Rc::new(Self::default());
        let (observed, clock) = (probe.clone(), runtime.clock.clone());
        runtime.executor.spawn(async move {
            let result = lock.run(observed.body(&clock, length)).await;
            observed.result.replace(Some(result.map_err(|error| error.kind())));
        });
        probe
    }

    async fn body(&self, clock: &SimClock, length: Option<Duration>) {
        struct NoteEnd<'a>(&'a Probe, &'a SimClock);

        impl Drop for NoteEnd<'_> {
            fn drop(&mut self) {
                self.0.body_ended.set(Some(self.1.now()));
            }
        }

        self.body_began.set(Some(clock.now()));
        let _note_end = NoteEnd(self, clock);
        match length {
            Some(length) => clock.sleep(length).await,
            None => std::future::pending().await,
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        self.body_began.get().is_some() && self.body_ended.get().is_none()
    }

    pub(super) fn is_over(&self) -> bool {
        self.result.borrow().is_some()
    }
}
