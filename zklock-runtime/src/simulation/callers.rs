//! The simulated applications: random calls of every kind.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{Either, join, poll_immediate, select};

use super::ensemble::TransactionLog;
use super::executor::Executor;
use super::faults::FaultLevel;
use super::occupancy::{Occupancy, Stay};
use super::process::{LOCK_DELAY, Runtime};
use super::world::{HORIZON, World};
use super::{READ_WRITE_PATH, millis};
use crate::call::{Context, Frame};
use crate::engine::clock::Clock;
use crate::names::Kind;
use crate::recipes::shield::{Detached, Shielded, Spawner};
use crate::{ErrorKind, HeldLock, Lock, LockError, current};

/// What the tally counts if the first process has shut down while its callers were at work.
pub(super) const EARLY_SHUTDOWN: &str = "early shutdown";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Fifo,
    Batched,
    List,
    ManyKeys,
    ReadWrite,
    Semaphore,
    /// A mutex that a body takes. Nothing is locked inside it, so no deadlock can arise.
    Nested,
}

/// Starts callers in the world's processes. Gives the shapes of call that they choose from.
pub(super) fn spawn(world: &World, occupancy: &Rc<RefCell<Occupancy>>, level: FaultLevel, rng: &mut Rng) -> Vec<Shape> {
    // Few shapes in one schedule make for more contention.
    let all = [Shape::Fifo, Shape::Batched, Shape::List, Shape::ManyKeys, Shape::ReadWrite, Shape::Semaphore];
    let mut shapes: Vec<_> = (0..rng.usize(1..4)).map(|_| all[rng.usize(..all.len())]).collect();
    let (callers, processes) = match rng.u8(..16) {
        0 => (40, world.processes.len()),
        // A process that is busy on many paths puts its operations into multis.
        1 => {
            shapes.extend([Shape::ManyKeys; 4]);
            (50, world.processes.len().min(2))
        }
        _ => (rng.usize(2..10), world.processes.len()),
    };
    let shutdown = Rc::new(Cell::new(if rng.u8(..3) == 0 { Shutdown::Planned } else { Shutdown::AtTheEnd }));
    for _ in 0..callers {
        let process = rng.usize(..processes);
        let runtime = &world.processes[process].runtime;
        let history = world.ensemble.history.clone();
        let shutdown = if process == 0 { shutdown.clone() } else { Rc::new(Cell::new(Shutdown::AtTheEnd)) };
        let caller =
            Application { process, runtime: runtime.clone(), level, occupancy: occupancy.clone(), history, shutdown };
        let (shapes, mut rng) = (shapes.clone(), rng.fork());
        runtime.executor.spawn_cancellable(async move {
            for _ in 0..rng.usize(1..4) {
                caller.dawdle(&mut rng).await;
                caller.call(shapes[rng.usize(..shapes.len())], &[], rng.fork()).await;
            }
        });
    }
    shapes
}

/// When a process shuts its client down. Only the first process may do so while its callers are at work.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shutdown {
    AtTheEnd,
    /// Around the time of its first nested call.
    Planned,
    Scheduled,
    Begun,
}

#[derive(Clone)]
struct Application {
    process: usize,
    runtime: Runtime,
    level: FaultLevel,
    occupancy: Rc<RefCell<Occupancy>>,
    history: Rc<RefCell<TransactionLog>>,
    shutdown: Rc<Cell<Shutdown>>,
}

struct PlannedCall {
    lock: Lock,
    paths: Vec<String>,
    kind: Kind,
    batched: bool,
    number: u64,
    /// How many pauses the process had had when the call began.
    earlier_pauses: u64,
    /// The stays of the body that makes this call. They last as long as this call's body, which may outlive that one.
    outer_stays: Vec<Rc<Stay>>,
}

impl Application {
    async fn dawdle(&self, rng: &mut Rng) {
        match rng.u8(..if self.level >= FaultLevel::Outages { 12 } else { 30 }) {
            0 => self.runtime.clock.sleep(millis(rng.u64(..5000))).await,
            1..5 => {}
            _ => self.runtime.clock.sleep(Duration::from_micros(rng.u64(..8000))).await,
        }
    }

    fn is_shutting_down(&self) -> bool {
        self.shutdown.get() == Shutdown::Begun
    }

    fn schedule_planned_shutdown(&self, mut rng: Rng) {
        if self.shutdown.get() != Shutdown::Planned {
            return;
        }
        self.shutdown.set(Shutdown::Scheduled);
        let caller = self.clone();
        self.runtime.executor.spawn(async move {
            caller.dawdle(&mut rng).await;
            caller.shutdown.set(Shutdown::Begun);
            caller.occupancy.borrow_mut().count(EARLY_SHUTDOWN);
            caller.runtime.client.shutdown(HORIZON).await.unwrap();
        });
    }

    fn was_paused(&self, call: &PlannedCall) -> bool {
        self.runtime.pauses.count.get() > call.earlier_pauses
    }

    fn plan(&self, shape: Shape, outer_stays: &[Rc<Stay>], rng: &mut Rng) -> PlannedCall {
        let mut mutex = || format!("/app/m/{}", rng.u8(..3) / 2);
        let (paths, kind) = match shape {
            Shape::Fifo | Shape::Batched => (vec![mutex()], Kind::Mutex),
            Shape::List => (vec![mutex(), mutex()], Kind::Mutex),
            Shape::ManyKeys => (vec![format!("/app/k/{}", rng.u8(..60))], Kind::Mutex),
            Shape::ReadWrite => (vec![READ_WRITE_PATH.into()], if rng.bool() { Kind::Read } else { Kind::Write }),
            Shape::Semaphore => (vec!["/app/pool".into()], Kind::Permit(2)),
            Shape::Nested => (vec![format!("/app/nested/{}", rng.u8(..2))], Kind::Mutex),
        };
        let (lock, batched) = (self.runtime.client.lock_all(&paths), matches!(shape, Shape::Batched));
        let lock = match kind {
            Kind::Mutex if batched => lock.batched(),
            Kind::Mutex => lock,
            Kind::Latch => lock.latch(),
            Kind::Read => lock.read(),
            Kind::Write => lock.write(),
            Kind::Permit(permits) => lock.permits(permits),
        };
        let (number, earlier_pauses) = (self.occupancy.borrow_mut().next_call(), self.runtime.pauses.count.get());
        PlannedCall { lock, paths, kind, batched, number, earlier_pauses, outer_stays: outer_stays.to_vec() }
    }

    async fn call(&self, shape: Shape, outer_stays: &[Rc<Stay>], mut rng: Rng) {
        let call = Rc::new(self.plan(shape, outer_stays, &mut rng));
        if shape == Shape::Nested && self.is_shutting_down() {
            self.occupancy.borrow_mut().count("nested call in a shutdown");
        }
        let timeout = [None, None, Some(0), Some(rng.u64(1..30)), Some(3000)][rng.usize(..5)].map(millis);
        let lock = timeout.into_iter().fold(call.lock.clone(), Lock::timeout);
        let lock = if rng.u8(..12) == 0 { lock.hold_at_most(millis(4)) } else { lock };
        let lock = if self.occupancy.borrow().skips_lock_delay { lock.lock_delay(Duration::ZERO) } else { lock };
        let body = self.body(&call, rng.fork());
        let start = self.runtime.clock.now();
        let result = match rng.u8(..10) {
            0 if !call.batched => lock.run_confirmed(body).await,
            1 => self.with_guard(&lock, body).await,
            2 if timeout.is_some() => {
                // Polled once and then neglected, it must not keep the others waiting beyond its deadline.
                let mut neglected = pin!(lock.acquire());
                if poll_immediate(&mut neglected).await.is_none() {
                    self.runtime.clock.sleep(millis(4100)).await;
                    assert!(
                        poll_immediate(neglected).await.is_some_and(|late| late.is_err()) || self.was_paused(&call)
                    );
                }
                return;
            }
            3..6 => self.to_completion(lock, call.clone(), rng.fork()).await,
            _ => lock.run(body).await,
        };
        let Err(error) = result else { return };
        let has_outages = self.level >= FaultLevel::Outages;
        let waited = self.runtime.clock.now().since(start);
        let is_on_time = |limit| limit == waited || (limit < waited && self.was_paused(&call));
        match error.kind() {
            ErrorKind::Overrun => {}
            ErrorKind::Lost => assert!(has_outages, "{error}"),
            ErrorKind::Timeout => assert!(timeout.is_some_and(|limit| is_on_time(limit) || limit.is_zero()), "{error}"),
            ErrorKind::Unavailable => {
                assert!(has_outages || timeout.is_some_and(is_on_time), "{error}, after {waited:?} of {timeout:?}")
            }
            ErrorKind::Shutdown => assert!(self.is_shutting_down() && shape != Shape::Nested, "{error}"),
            _ => panic!("{error}"),
        }
        self.occupancy.borrow_mut().count(&format!("{:?}", error.kind()));
    }

    async fn with_guard(&self, lock: &Lock, body: impl Future<Output = ()>) -> Result<(), LockError> {
        let guard = lock.acquire().await?;
        self.occupancy.borrow_mut().count("guard");
        guard.scope(body).await?;
        guard.release().await;
        Ok(())
    }

    async fn to_completion(&self, lock: Lock, call: Rc<PlannedCall>, mut rng: Rng) -> Result<(), LockError> {
        /// Checks that only a loss or an overrun cuts the body short.
        struct MustFinish(Option<HeldLock>);

        impl Drop for MustFinish {
            fn drop(&mut self) {
                let is_held = self.0.as_ref().is_some_and(HeldLock::is_held);
                assert!(!is_held || std::thread::panicking(), "{:?} was dropped with its caller", self.0);
            }
        }

        let hangs_up_after = rng.bool().then(|| Duration::from_micros(rng.u64(..40_000)));
        let (caller, is_outermost, rest) =
            (self.clone(), call.outer_stays.is_empty(), self.clone().rest_of_request(rng.fork()));
        let body = async move {
            let mut must_finish = MustFinish(current());
            caller.body(&call, rng).await;
            must_finish.0 = None;
        };
        let request = async move {
            lock.run(body).await?;
            if is_outermost {
                rest.await;
            }
            Ok(())
        };
        let call = Shielded::new(request, Detacher(self.runtime.executor.clone(), self.occupancy.clone()));
        let Some(delay) = hangs_up_after else { return call.await };
        match select(call, pin!(self.runtime.clock.sleep(delay))).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => Ok(()),
        }
    }

    /// What a shielded request does after its first call. Neither a hang-up nor a shutdown may keep it from its end.
    async fn rest_of_request(self, mut rng: Rng) {
        struct MustEnd;

        impl Drop for MustEnd {
            fn drop(&mut self) {
                assert!(std::thread::panicking(), "a request was dropped after its first lock");
            }
        }

        let must_end = MustEnd;
        self.dawdle(&mut rng).await;
        if let Err(error) = self.runtime.client.lock("/app/second").run(async {}).await {
            assert!(self.level >= FaultLevel::Outages && error.kind() != ErrorKind::Shutdown, "{error}");
        }
        std::mem::forget(must_end);
        self.occupancy.borrow_mut().count("second call of a request");
    }

    async fn body(&self, call: &PlannedCall, rng: Rng) {
        let stays = self.enter(call);
        let granted = Context::current().frames.first().cloned();
        let mut unfinished = Unfinished { caller: self, call, stays: &stays, granted };
        run_during(&call.outer_stays, run_during(&stays, self.work(call, &stays, rng))).await;
        unfinished.granted = None;
    }

    async fn work(&self, call: &PlannedCall, stays: &[Rc<Stay>], mut rng: Rng) {
        // A lease that a pause has made too long causes an overlap only if the body outlasts it.
        if self.was_paused(call) && rng.u8(..3) == 0 {
            self.runtime.clock.sleep(millis(2000)).await;
        }
        self.dawdle(&mut rng).await;
        match rng.u8(..8) {
            0 => {
                let inside = Cell::new(false);
                join(self.reenter(call, &inside, rng.fork()), self.reenter(call, &inside, rng.fork())).await;
            }
            1 => {
                let (caller, stays) = (self.clone(), stays.to_vec());
                let child = current().unwrap().scope(async move { run_during(&stays, caller.dawdle(&mut rng)).await });
                self.occupancy.borrow_mut().count("scope");
                self.runtime.executor.spawn_cancellable(async { drop(child.await) });
            }
            2 | 3 if call.outer_stays.is_empty() => {
                self.schedule_planned_shutdown(rng.fork());
                self.dawdle(&mut rng).await;
                Box::pin(self.call(Shape::Nested, stays, rng)).await;
            }
            _ => {}
        }
    }

    fn enter(&self, call: &PlannedCall) -> Vec<Rc<Stay>> {
        let mut occupancy = self.occupancy.borrow_mut();
        let mut locks: Vec<_> = (0..call.paths.len()).map(|index| HeldLock::innermost(index).unwrap()).collect();
        locks.dedup_by(|lock, other| lock.path() == other.path());
        if locks.len() > 1 {
            occupancy.count("list");
        } else if self.level <= FaultLevel::Resets && matches!(call.kind, Kind::Mutex | Kind::Write) {
            let step_backs = self.runtime.client.0.engine.update(|protocol| protocol.step_backs(&call.paths[0]));
            occupancy.check_local_order(self.process, &call.paths[0], call.number, step_backs.unwrap());
        }
        let stay = |lock: &HeldLock| {
            Stay::new(lock.path(), call.kind, lock.token().into(), call.batched, self.runtime.pauses.clone())
        };
        locks.iter().for_each(|lock| occupancy.check_late_writes(&stay(lock), self.runtime.clock.now()));
        locks.iter().map(|lock| occupancy.enter(stay(lock), &self.history.borrow().tree)).collect()
    }

    async fn reenter(&self, call: &PlannedCall, inside: &Cell<bool>, mut rng: Rng) {
        let token = current().unwrap().token();
        let reentered = call.lock.run(async {
            assert_eq!(current().unwrap().token(), token);
            assert!(!inside.replace(true) || call.kind == Kind::Read, "sibling re-entries overlap");
            self.dawdle(&mut rng).await;
            inside.set(false);
        });
        match reentered.await {
            Ok(()) => self.occupancy.borrow_mut().count("re-entry"),
            Err(error) => assert!(!current().unwrap().is_held(), "{error}"),
        }
    }
}

/// Tells the occupancy check of a body that is cut short.
struct Unfinished<'a> {
    caller: &'a Application,
    call: &'a PlannedCall,
    stays: &'a [Rc<Stay>],
    /// `None` once the body has returned.
    granted: Option<Arc<Frame>>,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let Some(granted) = &self.granted else { return };
        let mut occupancy = self.caller.occupancy.borrow_mut();
        occupancy.note_cut_short(&self.stays[0]);
        // No delay can protect a write under a lock that is lost.
        let is_lost = granted.chain().any(|call| call.paths.iter().any(|held| held.loss(call.now()).is_some()));
        if self.call.kind != Kind::Read && !is_lost {
            let lands = self.caller.runtime.clock.now() + LOCK_DELAY;
            self.stays.iter().chain(&self.call.outer_stays).for_each(|stay| occupancy.note_late_write(stay, lands));
        }
    }
}

/// Lets a body that has lost its caller go on in its process's executor.
struct Detacher(Executor, Rc<RefCell<Occupancy>>);

impl<F: Future + 'static> Spawner<F> for Detacher {
    fn spawn(&mut self, task: Detached<F>) {
        self.1.borrow_mut().count("detached");
        self.0.spawn(task.run());
    }
}

/// Runs work that needs the stays' locks, and checks before each poll that none of them has passed on.
async fn run_during(stays: &[Rc<Stay>], work: impl Future<Output = ()>) {
    let mut work = pin!(work);
    std::future::poll_fn(|cx| {
        for stay in stays {
            stay.assert_may_run();
        }
        work.as_mut().poll(cx)
    })
    .await;
}
