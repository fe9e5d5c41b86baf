//! The simulated applications: random calls of every kind, and a Curator client that downgrades.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join, poll_immediate};

use super::ledger::Stay;
use super::{Stage, Weather, millis};
use crate::clock::Clock;
use crate::queue::{Contender, Kind};
use crate::store::{Reply, Request};
use crate::{Client, ErrorKind, HeldLock, Lock, LockError, current};

const READ_WRITE: &str = "/app/rw";
/// The owner of the Curator client's nodes. It has no link, and never expires.
const RIVAL: i64 = -1;

#[derive(Clone, Copy)]
enum Shape {
    Fifo,
    Batched,
    List,
    ManyKeys,
    ReadWrite,
    Semaphore,
}

/// Gives whether a Curator client takes part.
pub(super) fn spawn(stage: &Stage, clients: &[Client], rng: &mut Rng) -> bool {
    // Few shapes in one schedule make for more contention.
    let all = [Shape::Fifo, Shape::Batched, Shape::List, Shape::ManyKeys, Shape::ReadWrite, Shape::Semaphore];
    let shapes: Vec<_> = (0..rng.usize(1..4)).map(|_| all[rng.usize(..all.len())]).collect();
    let callers = if rng.u8(..12) == 0 { 40 } else { rng.usize(2..10) };
    for _ in 0..callers {
        let process = rng.usize(..clients.len());
        let caller = Caller { stage: stage.clone(), client: clients[process].clone(), process };
        let (shapes, mut rng) = (shapes.clone(), rng.fork());
        stage.executor.spawn(true, async move {
            for _ in 0..rng.usize(1..4) {
                caller.pause(&mut rng).await;
                caller.call(shapes[rng.usize(..shapes.len())], rng.fork()).await;
            }
        });
    }
    let has_rival = stage.weather < Weather::Sabotage && shapes.iter().any(|shape| matches!(shape, Shape::ReadWrite));
    if has_rival {
        stage.executor.spawn(false, downgrade(stage.clone(), rng.fork()));
    }
    has_rival
}

#[derive(Clone)]
struct Caller {
    stage: Stage,
    client: Client,
    process: usize,
}

struct Call {
    lock: Lock,
    paths: Vec<String>,
    kind: Kind,
    batched: bool,
    number: u64,
}

impl Caller {
    async fn pause(&self, rng: &mut Rng) {
        match rng.u8(..if self.stage.weather >= Weather::Outages { 12 } else { 30 }) {
            0 => self.stage.clock.sleep(millis(rng.u64(..5000))).await,
            1..5 => {}
            _ => self.stage.clock.sleep(Duration::from_micros(rng.u64(..8000))).await,
        }
    }

    fn plan(&self, shape: Shape, rng: &mut Rng) -> Call {
        let mut mutex = || format!("/app/m/{}", rng.u8(..3) / 2);
        let (paths, kind) = match shape {
            Shape::Fifo | Shape::Batched => (vec![mutex()], Kind::Mutex),
            Shape::List => (vec![mutex(), mutex()], Kind::Mutex),
            Shape::ManyKeys => (vec![format!("/app/k/{}", rng.u8(..60))], Kind::Mutex),
            Shape::ReadWrite => (vec![READ_WRITE.into()], if rng.bool() { Kind::Read } else { Kind::Write }),
            Shape::Semaphore => (vec!["/app/pool".into()], Kind::Permit(2)),
        };
        let (lock, batched) = (self.client.lock_all(&paths), matches!(shape, Shape::Batched));
        let lock = match kind {
            Kind::Mutex if batched => lock.batched(),
            Kind::Mutex => lock,
            Kind::Read => lock.read(),
            Kind::Write => lock.write(),
            Kind::Permit(permits) => lock.permits(permits),
        };
        Call { lock, paths, kind, batched, number: self.stage.ledger.borrow_mut().next_call() }
    }

    async fn call(&self, shape: Shape, mut rng: Rng) {
        let call = self.plan(shape, &mut rng);
        let timeout = [None, None, Some(0), Some(rng.u64(1..30)), Some(3000)][rng.usize(..5)].map(millis);
        let lock = timeout.into_iter().fold(call.lock.clone(), Lock::timeout);
        let lock = if rng.u8(..12) == 0 { lock.hold_at_most(millis(4)) } else { lock };
        let body = self.body(&call, rng.fork());
        let start = self.stage.clock.now();
        let result = match rng.u8(..10) {
            0 if !call.batched => lock.run_confirmed(body).await,
            1 => self.with_guard(&lock, body).await,
            2 if timeout.is_some() => {
                // Polled once and then neglected, it must not keep the others waiting beyond its deadline.
                let mut neglected = pin!(lock.acquire());
                if poll_immediate(&mut neglected).await.is_none() {
                    self.stage.clock.sleep(millis(4100)).await;
                    assert!(poll_immediate(neglected).await.is_some_and(|late| late.is_err()));
                }
                return;
            }
            _ => lock.run(body).await,
        };
        let Err(error) = result else { return };
        let stormy = self.stage.weather >= Weather::Outages;
        let waited = self.stage.clock.now().since(start);
        match error.kind() {
            ErrorKind::Overrun => {}
            ErrorKind::Lost => assert!(stormy, "{error}"),
            ErrorKind::Timeout => assert!(timeout.is_some_and(|limit| limit == waited || limit.is_zero()), "{error}"),
            ErrorKind::Unavailable => assert!(stormy || timeout.is_some_and(|limit| limit == waited), "{error}"),
            _ => panic!("{error}"),
        }
        self.stage.ledger.borrow_mut().count(&format!("{:?}", error.kind()));
    }

    async fn with_guard(&self, lock: &Lock, body: impl Future<Output = ()>) -> Result<(), LockError> {
        let guard = lock.acquire().await?;
        self.stage.ledger.borrow_mut().count("guard");
        guard.scope(body).await?;
        guard.release().await;
        Ok(())
    }

    async fn body(&self, call: &Call, mut rng: Rng) {
        struct Unfinished<'a>(&'a Stage, Option<i64>);

        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                self.1.inspect(|token| self.0.ledger.borrow_mut().spoil(*token));
            }
        }

        let stays = self.enter(call);
        let mut unfinished = Unfinished(&self.stage, Some(stays[0].token));
        self.pause(&mut rng).await;
        match rng.u8(..8) {
            0 => {
                let inside = Cell::new(false);
                join(self.reenter(call, &inside, rng.fork()), self.reenter(call, &inside, rng.fork())).await;
            }
            1 => {
                let (caller, stays, mut rng) = (self.clone(), stays.clone(), rng.fork());
                let child = current().unwrap().scope(async move {
                    let _stays = stays;
                    caller.pause(&mut rng).await;
                });
                self.stage.ledger.borrow_mut().count("scope");
                self.stage.executor.spawn(true, async { drop(child.await) });
            }
            _ => {}
        }
        unfinished.1 = None;
    }

    fn enter(&self, call: &Call) -> Vec<Rc<Stay>> {
        let mut ledger = self.stage.ledger.borrow_mut();
        let mut locks: Vec<_> = (0..call.paths.len()).map(|index| HeldLock::innermost(index).unwrap()).collect();
        locks.dedup_by_key(|lock| lock.token());
        if locks.len() > 1 {
            ledger.count("list");
        } else if self.stage.weather <= Weather::Resets && matches!(call.kind, Kind::Mutex | Kind::Write) {
            ledger.check_local_order(self.process, &call.paths[0], call.number);
        }
        let stay = |lock: &HeldLock| Stay {
            path: lock.path().into(),
            kind: call.kind,
            token: lock.token().into(),
            batched: call.batched,
        };
        locks.iter().map(|lock| ledger.enter(stay(lock), &self.stage.network.borrow())).collect()
    }

    async fn reenter(&self, call: &Call, inside: &Cell<bool>, mut rng: Rng) {
        let token = current().unwrap().token();
        let reentered = call.lock.run(async {
            assert_eq!(current().unwrap().token(), token);
            assert!(!inside.replace(true) || call.kind == Kind::Read, "sibling re-entries overlap");
            self.pause(&mut rng).await;
            inside.set(false);
        });
        match reentered.await {
            Ok(()) => self.stage.ledger.borrow_mut().count("re-entry"),
            Err(error) => assert!(!current().unwrap().is_held(), "{error}"),
        }
    }
}

/// Curator 5.5: a writer takes the read lock under its write node's number, and then lets go of the write lock.
async fn downgrade(stage: Stage, mut rng: Rng) {
    let apply = |request| stage.network.borrow_mut().tree.apply(RIVAL, "curator", request);
    stage.clock.sleep(millis(rng.u64(..30))).await;
    let Ok(Reply::Created { sequence, zxid: Some(zxid) }) =
        apply(Request::Create(format!("{READ_WRITE}/_c_rival-__WRIT__").into()))
    else {
        return;
    };
    let is_first =
        |reply| matches!(reply, Ok(Reply::Children(all)) if Contender::in_order(&all)[0].sequence == sequence);
    while !is_first(apply(Request::List(READ_WRITE.into(), None))) {
        stage.clock.sleep(millis(20)).await;
    }
    let stay = Stay { path: READ_WRITE.into(), kind: Kind::Write, token: zxid, batched: false };
    let writing = stage.ledger.borrow_mut().enter(stay, &stage.network.borrow());
    stage.clock.sleep(millis(rng.u64(..20))).await;

    let read_node = format!("{READ_WRITE}/_c_rival-__READ__{sequence:010}");
    apply(Request::MakeDir { path: read_node.as_str().into(), persistent: true }).unwrap();
    drop(writing);
    let reading =
        stage.ledger.borrow_mut().stay(Stay { path: READ_WRITE.into(), kind: Kind::Read, token: zxid, batched: false });
    apply(Request::Delete(format!("{READ_WRITE}/_c_rival-__WRIT__{sequence:010}").into())).unwrap();
    stage.ledger.borrow_mut().count("downgrade");
    stage.clock.sleep(millis(rng.u64(..20))).await;
    drop(reading);
    apply(Request::Delete(read_node.into())).unwrap();
}
