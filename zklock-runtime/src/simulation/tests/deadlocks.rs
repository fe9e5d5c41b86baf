//! Deadlocks: every cycle of waits is ended whatever its timeouts, and no call outside a cycle is ever failed.

mod crowds;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;

use super::TICK;
use crate::messages::Request;
use crate::simulation::ensemble::{EnsembleConfig, SERVERS};
use crate::simulation::faults::{self, FaultLevel};
use crate::simulation::millis;
use crate::simulation::occupancy::Occupancy;
use crate::simulation::process::{Runtime, SimProcess};
use crate::simulation::rival::Rival;
use crate::simulation::world::World;
use crate::{ErrorKind, Lock, LockError};

const SCHEDULES: u64 = 60;
/// Beside a crowd of other waits a cycle has to end, but no time is promised.
const IN_THE_END: Duration = Duration::from_secs(120);

/// The outcomes of nested calls, in the order in which they ended.
type Outcomes = Rc<RefCell<Vec<Result<(), LockError>>>>;

/// Processes at the default session timeout, each `delay` away from the servers.
fn world_of(processes: usize, delay: Duration) -> World {
    let mut world = World::steady(EnsembleConfig::new(TICK, 10));
    for process in 0..processes {
        world.add_process(process % SERVERS.len());
        world.shape_routes(process, delay, None);
    }
    world
}

fn runtime(world: &World, process: usize) -> Runtime {
    world.processes[process].runtime.clone()
}

/// Takes `outer`, and `inner` inside it after `pause`.
fn nest(runtime: &Runtime, outer: &str, pause: Duration, inner: &str, outcomes: &Outcomes) {
    nest_locks(runtime, runtime.client.lock(outer), pause, runtime.client.lock(inner), outcomes);
}

fn nest_locks(runtime: &Runtime, outer: Lock, pause: Duration, inner: Lock, outcomes: &Outcomes) {
    let (clock, outcomes) = (runtime.clock.clone(), outcomes.clone());
    runtime.executor.spawn(async move {
        let body = async {
            clock.sleep(pause).await;
            let outcome = inner.run(async {}).await;
            outcomes.borrow_mut().push(outcome);
        };
        outer.run(body).await.unwrap();
    });
}

fn failures(outcomes: &Outcomes) -> Vec<ErrorKind> {
    outcomes.borrow().iter().filter_map(|outcome| Some(outcome.as_ref().err()?.kind())).collect()
}

fn notices(world: &World) -> usize {
    world.ensemble.history.borrow().tree.ephemerals().iter().filter(|(node, _)| node.contains("__WAIT__")).count()
}

fn requests(world: &World) -> usize {
    world.processes.iter().map(|process| process.sockets.requests_sent).sum()
}

fn run_to_the_end(world: &mut World) {
    world.run_until("a call never ended", World::has_no_tasks);
    world.run_until("something was left behind", |world| {
        world.ensemble.history.borrow().tree.contents().0.is_empty() && world.processes.iter().all(SimProcess::is_empty)
    });
}

/// A call fails within `limit`, and no other does until all have ended.
fn assert_one_call_ends_the_cycle(world: &mut World, limit: Duration, outcomes: &Outcomes) {
    assert!(world.run_at_most(limit, |_| !failures(outcomes).is_empty()), "the cycle has not ended");
    run_to_the_end(world);
    assert_eq!(failures(outcomes), [ErrorKind::WouldDeadlock]);
}

#[test]
fn a_cycle_of_two_or_three_processes_ends_within_three_seconds_with_one_failure() {
    let mut slowest = Duration::ZERO;
    for (size, delay, lateness) in [2, 3].into_iter().flat_map(|size| {
        [1, 20].into_iter().flat_map(move |delay| [0, 70, 160, 900, 30_040].map(|lateness| (size, delay, lateness)))
    }) {
        let (mut world, outcomes) = (world_of(size, millis(delay)), Outcomes::default());
        let pause = |process: usize| millis(1000 + lateness * process as u64);
        for process in 0..size {
            let (outer, inner) = (format!("/{process}"), format!("/{}", (process + 1) % size));
            nest(&runtime(&world, process), &outer, pause(process), &inner, &outcomes);
        }
        world.run_for(pause(size - 1));
        let closed = world.now;
        assert!(world.run_at_most(millis(3000), |_| outcomes.borrow().len() == size), "{size}, {delay}, {lateness}");
        slowest = slowest.max(world.now.since(closed));
        assert_eq!(failures(&outcomes), [ErrorKind::WouldDeadlock]);
        run_to_the_end(&mut world);
    }
    println!("the slowest cycle was over after {slowest:?}");
}

#[test]
fn a_cycle_with_timeouts_ends_as_soon_as_one_without() {
    let time_to_end = |timeouts: [Option<Duration>; 2], lateness: u64| {
        let (mut world, outcomes) = (world_of(2, millis(5)), Outcomes::default());
        for (process, [from, to]) in [["/7", "/8"], ["/8", "/7"]].into_iter().enumerate() {
            let (runtime, pause) = (runtime(&world, process), millis(500 + lateness * process as u64));
            let inner = timeouts[process].into_iter().fold(runtime.client.lock(to), Lock::timeout);
            nest_locks(&runtime, runtime.client.lock(from), pause, inner, &outcomes);
        }
        let start = world.now;
        world.run_until("no call has failed", |_| !failures(&outcomes).is_empty());
        let time = world.now.since(start);
        assert_one_call_ends_the_cycle(&mut world, millis(1), &outcomes);
        time
    };
    let limit = Some(millis(5000));
    for lateness in [0, 70, 900, 2500] {
        let without = time_to_end([None, None], lateness);
        for timeouts in [[limit, limit], [limit, None], [None, limit]] {
            assert_eq!(time_to_end(timeouts, lateness), without, "{timeouts:?}, {lateness}");
        }
    }
}

#[test]
fn a_wait_that_has_timed_out_is_in_no_cycle() {
    let (mut world, outcomes) = (world_of(2, millis(1)), Outcomes::default());
    let (first, second) = (runtime(&world, 0), runtime(&world, 1));
    let call = first.client.lock("/a").run({
        let (clock, inner) = (first.clock.clone(), first.client.lock("/b").timeout(millis(2500)));
        async move {
            clock.sleep(millis(200)).await;
            assert!(inner.acquire().await.is_err_and(|error| error.kind() != ErrorKind::WouldDeadlock));
            clock.sleep(millis(5000)).await;
        }
    });
    first.executor.spawn(async { call.await.unwrap() });
    nest(&second, "/b", millis(3000), "/a", &outcomes);
    world.run_for(millis(100));
    nest(&second, "/a", Duration::ZERO, "/c", &outcomes);
    world.run_for(millis(2400));

    world.isolate_process(0, world.now + millis(3500));
    world.run_for(millis(3400));
    assert!(notices(&world) >= 2, "the notices do not look like a cycle");
    run_to_the_end(&mut world);
    assert_eq!(failures(&outcomes), []);
}

#[test]
fn a_notice_that_has_outlived_its_wait_is_no_cycle() {
    let (mut world, outcomes) = (world_of(2, millis(1)), Outcomes::default());
    let (first, second) = (runtime(&world, 0), runtime(&world, 1));
    first.executor.clone().spawn(async move {
        let clock: &dyn crate::engine::clock::Clock = &first.clock;
        let body = async {
            clock.within(millis(200), std::future::pending::<()>()).await;
            assert!(clock.within(millis(2500), first.client.lock("/b").acquire()).await.is_none());
            clock.within(millis(5000), std::future::pending::<()>()).await;
        };
        first.client.lock("/a").run(body).await.unwrap();
    });
    nest(&second, "/b", millis(3000), "/a", &outcomes);
    world.run_for(millis(100));
    nest(&second, "/a", Duration::ZERO, "/c", &outcomes);
    world.run_for(millis(2400));
    assert_eq!(notices(&world), 1);

    // The first process gives its wait up, and the delete of its notice does not arrive.
    world.isolate_process(0, world.now + millis(3500));
    world.run_for(millis(3400));
    assert!(notices(&world) >= 2, "the notices do not look like a cycle");
    run_to_the_end(&mut world);
    assert_eq!(failures(&outcomes), []);
}

#[test]
fn a_notice_that_somebody_deletes_is_published_again() {
    let (mut world, outcomes) = (world_of(2, millis(1)), Outcomes::default());
    let (first, second) = (runtime(&world, 0), runtime(&world, 1));
    nest(&first, "/a", millis(200), "/b", &outcomes);
    nest(&second, "/b", millis(3000), "/a", &outcomes);
    world.run_for(millis(100));
    nest(&second, "/a", Duration::ZERO, "/c", &outcomes);
    world.run_until("no notice was published", |world| notices(world) == 1);
    world.run_for(millis(100));

    let nodes = world.ensemble.history.borrow().tree.ephemerals();
    let (notice, _) = nodes.into_iter().find(|(node, _)| node.contains("__WAIT__")).unwrap();
    Rival::new(&world).write(Request::Delete(notice)).unwrap();
    assert_one_call_ends_the_cycle(&mut world, millis(7000), &outcomes);
}

#[test]
fn only_a_nested_call_that_has_waited_a_second_sends_more() {
    // The requests of a call that waits for five seconds, up to the given time.
    let requests_until = |time: u64, is_nested: bool| {
        let (mut world, outcomes) = (world_of(2, millis(1)), Outcomes::default());
        nest(&runtime(&world, 0), "/busy", millis(5000), "/x", &outcomes);
        world.run_for(millis(50));
        let waiter = runtime(&world, 1);
        nest(&waiter, "/own", millis(if is_nested { 50 } else { 6000 }), "/busy", &outcomes);
        if !is_nested {
            nest(&waiter, "/busy", Duration::ZERO, "/y", &outcomes);
        }
        world.run_for(millis(300));
        let before = requests(&world);
        world.run_for(millis(time - 300));
        requests(&world) - before
    };
    assert_eq!(requests_until(1000, true), requests_until(1000, false));
    let more = requests_until(4000, true) - requests_until(4000, false);
    assert!((10..=14).contains(&more), "{more} more requests in three seconds");
    assert!(requests_until(4000, false) <= 6);
}

#[test]
fn thousands_of_nested_waiters_stay_within_their_bounds_and_their_one_cycle_ends() {
    const WAITERS: usize = 2000;
    let (mut world, outcomes) = (world_of(3, millis(1)), Outcomes::default());
    let (crowd, other, rivals) = (runtime(&world, 0), runtime(&world, 1), runtime(&world, 2));
    nest(&other, "/hot", millis(15_000), "/key/1234", &outcomes);
    for key in 0..WAITERS {
        nest(&crowd, &format!("/key/{key}"), millis(2000), "/hot", &outcomes);
    }
    world.run_for(millis(1500));
    // Somebody wants each key, so all of them deserve a notice.
    for key in 0..WAITERS {
        let call = rivals.client.lock(format!("/key/{key}")).run(async {});
        rivals.executor.spawn(async { call.await.unwrap() });
    }
    world.run_for(millis(3500));

    let (before, mut most_notices) = (world.processes[0].sockets.requests_sent, 0);
    for _ in 0..20 {
        world.run_for(millis(450));
        most_notices = most_notices.max(notices(&world));
    }
    let sent = world.processes[0].sockets.requests_sent - before;
    assert!((100..=640).contains(&most_notices) && sent < 9000, "{most_notices} notices, {sent} requests");
    let started = world.now;
    nest(&crowd, "/free", Duration::ZERO, "/free/too", &outcomes);
    world.run_until("a free lock was never granted", |_| outcomes.borrow().len() == 1);
    assert!(world.now.since(started) < millis(100));

    assert_one_call_ends_the_cycle(&mut world, IN_THE_END, &outcomes);
}

#[test]
fn a_cycle_within_a_crowded_client_ends() {
    let (mut world, outcomes) = (world_of(2, millis(1)), Outcomes::default());
    let (crowd, rivals) = (runtime(&world, 0), runtime(&world, 1));
    nest(&crowd, "/cycle/a", millis(2000), "/cycle/b", &outcomes);
    nest(&crowd, "/cycle/b", millis(8000), "/cycle/a", &outcomes);
    for key in 0..2000 {
        nest(&crowd, &format!("/key/{key}"), millis(2000), "/cycle/a", &outcomes);
    }
    world.run_for(millis(5000));
    for key in 0..2000 {
        let call = rivals.client.lock(format!("/key/{key}")).run(async {});
        rivals.executor.spawn(async { call.await.unwrap() });
    }
    assert_one_call_ends_the_cycle(&mut world, IN_THE_END, &outcomes);
}

#[test]
fn a_cycle_of_four_hundred_calls_in_one_client_ends() {
    const SIZE: usize = 400;
    let (mut world, outcomes) = (world_of(1, millis(1)), Outcomes::default());
    for seat in 0..SIZE {
        let [left, right] = [seat, (seat + 1) % SIZE].map(|fork| format!("/forks/{fork}"));
        nest(&runtime(&world, 0), &left, millis(1000), &right, &outcomes);
    }
    assert_one_call_ends_the_cycle(&mut world, millis(20_000), &outcomes);
}

#[test]
fn many_cycles_through_one_writer_end_within_three_seconds() {
    const READERS: usize = 30;
    let (mut world, outcomes) = (world_of(2, millis(1)), Outcomes::default());
    let (first, second) = (runtime(&world, 0), runtime(&world, 1));
    let writer = first.client.lock("/shared").write();
    nest_locks(&first, first.client.lock("/mutex"), millis(500), writer, &outcomes);
    // The writer publishes its notice first, since somebody wants its mutex.
    world.run_for(millis(100));
    nest(&second, "/mutex", Duration::ZERO, "/other", &outcomes);
    for _ in 0..READERS {
        nest_locks(
            &second,
            second.client.lock("/shared").read(),
            millis(3000),
            second.client.lock("/mutex"),
            &outcomes,
        );
    }
    world.run_for(millis(3000));
    assert!(world.run_at_most(millis(3000), World::has_no_tasks), "{} calls have failed", failures(&outcomes).len());
    run_to_the_end(&mut world);
}

/// A path, and whether it is taken for reading.
type Use = (String, bool);

/// A call that waits, as the test itself knows it.
struct Waiter {
    holds: Vec<Use>,
    wants: Vec<Use>,
    is_waiting: bool,
    has_been_in_a_cycle: bool,
}

/// Finds cycles from the calls themselves. It knows no queue's order, so it may see too many, but never too few.
#[derive(Default)]
struct Oracle {
    waiters: Vec<Waiter>,
    written: BTreeSet<String>,
    /// For each call that has failed to end a cycle, whether it had a timeout.
    victims: Vec<bool>,
}

impl Oracle {
    fn add(&mut self, waiter: Waiter) -> usize {
        self.written.extend(waiter.wants.iter().filter(|(_, reads)| !reads).map(|(path, _)| path.clone()));
        self.waiters.push(waiter);
        for id in 0..self.waiters.len() {
            self.waiters[id].has_been_in_a_cycle |= self.is_in_a_cycle(id);
        }
        self.waiters.len() - 1
    }

    fn waits_for(&self, one: usize, other: usize) -> bool {
        let conflict = |wanted: &Use, held: &Use| wanted.0 == held.0 && self.written.contains(&held.0);
        let (waiter, holder) = (&self.waiters[one], &self.waiters[other]);
        (one != other && waiter.is_waiting && holder.is_waiting)
            && waiter.wants.iter().any(|wanted| holder.holds.iter().any(|held| conflict(wanted, held)))
    }

    fn is_in_a_cycle(&self, id: usize) -> bool {
        let (mut reached, mut next) = (BTreeSet::new(), vec![id]);
        while let Some(from) = next.pop() {
            next.extend((0..self.waiters.len()).filter(|to| self.waits_for(from, *to) && reached.insert(*to)));
        }
        reached.contains(&id)
    }
}

/// Random call chains on a few paths, of which `/rw` is a read-write lock.
#[derive(Clone)]
struct Chains {
    runtime: Runtime,
    oracle: Rc<RefCell<Oracle>>,
    level: FaultLevel,
}

impl Chains {
    /// A call on paths that the chain does not hold.
    fn plan(&self, holds: &[Use], rng: &mut Rng) -> (Lock, Vec<Use>) {
        let mut free: Vec<_> = ["/a", "/b", "/c", "/d", "/e", "/f", "/rw"].map(String::from).into();
        free.retain(|path| holds.iter().all(|(held, _)| held != path));
        rng.shuffle(&mut free);
        if let Some(path) = free.iter().take(2).find(|path| *path == "/rw") {
            let (lock, reads) = (self.runtime.client.lock(path), rng.u8(..3) > 0);
            return (if reads { lock.read() } else { lock.write() }, vec![(path.clone(), reads)]);
        }
        free.truncate(if rng.u8(..4) == 0 { 2 } else { 1 });
        free.sort();
        let lock = self.runtime.client.lock_all(&free);
        let lock = if free.len() == 1 && rng.u8(..4) == 0 { lock.batched() } else { lock };
        (lock, free.into_iter().map(|path| (path, false)).collect())
    }

    async fn call(&self, holds: Vec<Use>, depth: usize, mut rng: Rng) {
        struct Waiting<'a>(&'a RefCell<Oracle>, usize);

        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.borrow_mut().waiters[self.1].is_waiting = false;
            }
        }

        self.runtime.clock.sleep(millis(if rng.u8(..6) == 0 { rng.u64(..2500) } else { rng.u64(..60) })).await;
        let (lock, wants) = self.plan(&holds, &mut rng);
        let timeout = (rng.u8(..3) == 0).then(|| millis(rng.u64(1..8000)));
        let lock = timeout.into_iter().fold(lock, Lock::timeout);
        let id = self.oracle.borrow_mut().add(Waiter {
            holds: [&holds[..], &wants[..wants.len() - 1]].concat(),
            wants: wants.clone(),
            is_waiting: true,
            has_been_in_a_cycle: false,
        });
        let waiting = Waiting(&self.oracle, id);
        let body = async {
            drop(waiting);
            let holds = [holds, wants].concat();
            let branches = if depth < 2 { [0, 1, 1, 1, 2][rng.usize(..5)] } else { 0 };
            join_all((0..branches).map(|_| Box::pin(self.call(holds.clone(), depth + 1, rng.fork())))).await;
        };
        let Err(error) = lock.run(body).await else { return };
        match error.kind() {
            ErrorKind::WouldDeadlock => {
                let mut oracle = self.oracle.borrow_mut();
                assert!(oracle.waiters[id].has_been_in_a_cycle, "a false alarm: {error}");
                oracle.victims.push(timeout.is_some());
            }
            ErrorKind::Timeout => assert!(timeout.is_some(), "{error}"),
            ErrorKind::Lost | ErrorKind::Unavailable => {
                assert!(self.level >= FaultLevel::Outages || timeout.is_some(), "{error}");
            }
            _ => panic!("{error}"),
        }
    }
}

/// Gives the oracle's victims.
fn simulate(seed: u64, level: FaultLevel) -> Vec<bool> {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::with_jitter(EnsembleConfig::new(millis(500), 6), rng.fork());
    let oracle = Rc::new(RefCell::new(Oracle::default()));
    for _ in 0..rng.usize(1..5) {
        world.add_process(rng.usize(SERVERS));
    }
    for _ in 0..rng.usize(2..8) {
        let runtime = runtime(&world, rng.usize(..world.processes.len()));
        let (chains, rng) = (Chains { runtime: runtime.clone(), oracle: oracle.clone(), level }, rng.fork());
        runtime.executor.spawn_cancellable(async move { chains.call(Vec::new(), 0, rng).await });
    }
    // Most schedules are under way, and have published notices, before their first fault.
    world.run_for(millis(rng.u64(..1600)));
    faults::inject_faults(&mut world, &RefCell::new(Occupancy::default()), level, &mut rng);
    run_to_the_end(&mut world);
    oracle.take().victims
}

#[test]
fn random_chains_end_their_cycles_and_raise_no_false_alarm_under_every_fault() {
    use FaultLevel::*;
    let schedules = std::env::var("SIMULATION_SCHEDULES").map_or(SCHEDULES, |count| count.parse().unwrap());
    for level in [Cancels, Resets, Outages, Pauses, Shedding, Sabotage] {
        let simulate = |seed| {
            std::panic::catch_unwind(|| simulate(seed, level)).unwrap_or_else(|_| panic!("{level:?}, seed {seed}"))
        };
        let victims: Vec<_> = (0..schedules).flat_map(simulate).collect();
        println!("{level:?}: {} deadlocks ended in {schedules} schedules", victims.len());
        assert!(victims.contains(&true) && victims.contains(&false));
    }
}

/// In this rare schedule, the last node of a directory that another process has used is made by a create that is lost.
#[test]
fn a_directory_goes_after_a_lost_create() {
    simulate(2042, FaultLevel::Outages);
}
