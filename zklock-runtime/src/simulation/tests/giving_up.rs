//! Callers who give up after a fixed time, as under a timeout layer. One hang-up among them costs one lock delay.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::TICK;
use crate::Lock;
use crate::engine::clock::Clock;
use crate::simulation::ensemble::{EnsembleConfig, FOLLOWER};
use crate::simulation::millis;
use crate::simulation::probe::Probe;
use crate::simulation::world::World;
use crate::time::Moment;

const LOCK_DELAY: Duration = Duration::from_secs(2);
const GIVE_UP_AFTER: Duration = Duration::from_secs(1);
const RUNS: u64 = 40;

/// Calls on one key, which arrive at random.
#[derive(Clone, Copy)]
struct Load {
    processes: usize,
    calls_a_second: f64,
    body: Duration,
    options: fn(Lock) -> Lock,
}

const BUSY_KEY: Load = Load { processes: 1, calls_a_second: 18.0, body: millis(40), options: |lock| lock };

/// When each body began, and when it returned, unless it was cut short.
type Bodies = Rc<RefCell<Vec<(Moment, Option<Moment>)>>>;

struct Scene {
    world: World,
    load: Load,
    bodies: Bodies,
    rng: Rng,
}

impl Scene {
    fn new(load: Load, seed: u64) -> Self {
        let mut world = World::steady(EnsembleConfig::new(TICK, 10));
        for _ in 0..load.processes {
            world.add_process(FOLLOWER);
        }
        Self { world, load, bodies: Bodies::default(), rng: Rng::with_seed(seed) }
    }

    fn lock(&self, process: usize) -> Lock {
        (self.load.options)(self.world.processes[process].runtime.client.lock("/key").lock_delay(LOCK_DELAY))
    }

    /// Starts a call that is dropped after `GIVE_UP_AFTER`.
    fn call(&self, process: usize, length: Duration) {
        let runtime = &self.world.processes[process].runtime;
        let (lock, clock, bodies) = (self.lock(process), runtime.clock.clone(), self.bodies.clone());
        runtime.executor.spawn(async move {
            let body = async {
                let position = bodies.borrow().len();
                bodies.borrow_mut().push((clock.now(), None));
                clock.sleep(length).await;
                bodies.borrow_mut()[position].1 = Some(clock.now());
            };
            (&clock as &(dyn Clock + 'static)).within(GIVE_UP_AFTER, lock.run(body)).await;
        });
    }

    fn apply_load_for(&mut self, span: Duration) {
        let end = self.world.now + span;
        while self.world.now < end {
            let process = self.rng.usize(..self.load.processes);
            self.call(process, self.load.body);
            self.world.run_for(Duration::from_secs_f64(-(1.0 - self.rng.f64()).ln() / self.load.calls_a_second));
        }
    }
}

/// Lets one caller hang up under the load, and gives how many bodies are cut short in all.
fn bodies_cut_short(load: Load, seed: u64) -> usize {
    let mut scene = Scene::new(load, seed);
    scene.call(0, GIVE_UP_AFTER * 2);
    scene.world.run_for(GIVE_UP_AFTER);
    let hang_up = scene.world.now;
    scene.apply_load_for(LOCK_DELAY * 5 / 2);
    scene.world.assert_drains();

    let bodies = scene.bodies.borrow();
    assert!(bodies[1].0 >= hang_up + LOCK_DELAY, "the delay was cut short");
    for pair in bodies.windows(2) {
        assert!(pair[1].0 >= pair[0].1.unwrap_or(pair[0].0 + LOCK_DELAY), "two bodies overlap: {pair:?}");
    }
    bodies.iter().filter(|(_, returned)| returned.is_none()).count()
}

#[track_caller]
fn assert_delays_in_nine_runs_of_ten(most: usize, load: Load) {
    let counts: Vec<_> = (0..RUNS).map(|seed| bodies_cut_short(load, seed)).collect();
    println!("bodies cut short in each run: {counts:?}");
    assert!(counts.iter().filter(|count| **count > most).count() as u64 <= RUNS / 10);
}

#[test]
fn one_hang_up_costs_one_delay_in_one_process() {
    assert_delays_in_nine_runs_of_ten(1, BUSY_KEY);
}

#[test]
fn one_hang_up_costs_one_delay_in_four_processes() {
    assert_delays_in_nine_runs_of_ten(1, Load { processes: 4, ..BUSY_KEY });
}

#[test]
fn one_hang_up_costs_one_delay_when_most_waiters_have_no_node() {
    assert_delays_in_nine_runs_of_ten(1, Load { calls_a_second: 60.0, body: millis(12), ..BUSY_KEY });
}

#[test]
fn one_hang_up_costs_one_delay_when_the_calls_own_timeout_comes_just_before_the_drop() {
    assert_delays_in_nine_runs_of_ten(1, Load { options: |lock| lock.timeout(millis(990)), ..BUSY_KEY });
}

#[test]
fn one_hang_up_costs_one_delay_for_batched_callers() {
    assert_delays_in_nine_runs_of_ten(1, Load { options: Lock::batched, ..BUSY_KEY });
}

/// The caller that holds the gate cannot step back, and may have little time left when a permit comes free.
#[test]
fn one_hang_up_costs_at_most_two_delays_for_a_semaphore() {
    assert_delays_in_nine_runs_of_ten(2, Load { options: |lock| lock.permits(1), ..BUSY_KEY });
}

#[test]
fn a_patient_caller_is_served_while_others_keep_giving_up() {
    for processes in [1, 4] {
        let mut scene = Scene::new(Load { processes, calls_a_second: 50.0, ..BUSY_KEY }, 0);
        scene.apply_load_for(GIVE_UP_AFTER * 3);
        let patient = Probe::start(&scene.world, 0, scene.lock(0), Some(Duration::ZERO));
        scene.apply_load_for(GIVE_UP_AFTER * 2 + LOCK_DELAY);
        assert_eq!(patient.result.take(), Some(Ok(())));
    }
}

/// The first waiter is as old at its turn as those were who gave up.
#[test]
fn callers_stay_in_order_after_a_single_one_has_given_up_and_once_the_others_are_long_gone() {
    for (gave_up, pause) in [(1, Duration::ZERO), (5, Duration::from_secs(6))] {
        let mut scene = Scene::new(BUSY_KEY, 0);
        Probe::start(&scene.world, 0, scene.lock(0), Some(GIVE_UP_AFTER * 2 + pause));
        scene.world.run_for(millis(100));
        (0..gave_up).for_each(|_| scene.call(0, Duration::ZERO));
        scene.world.run_for(millis(900) + pause);
        let first = Probe::start(&scene.world, 0, scene.lock(0), Some(millis(1)));
        scene.world.run_for(millis(800));
        let second = Probe::start(&scene.world, 0, scene.lock(0), Some(millis(1)));
        scene.world.assert_drains();
        assert!(first.body_began.get().unwrap() < second.body_began.get().unwrap());
    }
}

/// A list whose first path is busy takes its claim on the second back after a round trip. `first` waits as long.
#[test]
fn callers_stay_in_order_after_lists_have_taken_their_claims_back() {
    const ROUND_TRIP: Duration = millis(100);
    let mut scene = Scene::new(Load { processes: 2, ..BUSY_KEY }, 0);
    scene.world.set_delay(0, ROUND_TRIP / 2);
    let [client, other] = [0, 1].map(|process| scene.world.processes[process].runtime.client.clone());
    Probe::start(&scene.world, 1, other.lock("/busy"), Some(GIVE_UP_AFTER * 4));
    let holder = Probe::start(&scene.world, 0, scene.lock(0), Some(GIVE_UP_AFTER));
    scene.world.run_until("the key was never granted", |_| holder.is_holding());
    for _ in 0..4 {
        Probe::start(&scene.world, 0, client.lock_all(["/busy", "/key"]), Some(Duration::ZERO));
    }
    scene.world.run_for(GIVE_UP_AFTER - ROUND_TRIP * 11 / 10);
    let [first, second] = [(); 2].map(|()| {
        let call = Probe::start(&scene.world, 0, scene.lock(0), Some(millis(1)));
        scene.world.run_for(ROUND_TRIP * 6 / 10);
        call
    });
    scene.world.assert_drains();
    assert!(first.body_began.get().unwrap() < second.body_began.get().unwrap());
    assert_eq!(client.0.engine.update(|protocol| protocol.step_backs("/key")).unwrap(), 0);
}
