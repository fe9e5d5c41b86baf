//! A stream of a lock's participants catches up after every fault, and follows as many nodes as it promises.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;

use super::TICK;
use super::random::{random_config, simulate_with};
use crate::simulation::Tally;
use crate::simulation::ensemble::{EnsembleConfig, FOLLOWER, SERVERS};
use crate::simulation::faults::{self, FaultLevel};
use crate::simulation::millis;
use crate::simulation::occupancy::Occupancy;
use crate::simulation::probe::Probe;
use crate::simulation::world::World;
use crate::{ErrorKind, Watch};

/// All that a stream has given.
type Items<T> = Rc<RefCell<Vec<Result<T, ErrorKind>>>>;

fn follow<T: 'static>(world: &World, process: usize, mut watch: Watch<T>) -> Items<T> {
    let items = Items::default();
    let given = items.clone();
    world.processes[process].runtime.executor.spawn(async move {
        while let Some(item) = watch.next().await {
            given.borrow_mut().push(item.map_err(|error| error.kind()));
        }
    });
    items
}

fn simulate(seed: u64, level: FaultLevel) -> Tally {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::with_jitter(random_config(&mut rng), rng.fork());
    let [watcher, worker] = [(); 2].map(|()| world.add_process(rng.usize(SERVERS)));
    let items = follow(&world, watcher, world.processes[watcher].runtime.client.lock("/leader").watch());
    let lock = world.processes[worker].runtime.client.lock("/leader");
    let calls: Vec<_> =
        (0..8).map(|_| Probe::start(&world, worker, lock.clone(), Some(millis(rng.u64(..900))))).collect();
    faults::inject_faults(&mut world, &RefCell::new(Occupancy::default()), level, &mut rng);
    world.run_until("a call never ended", |_| calls.iter().all(|call| call.is_over()));

    world.run_until("the stream has not caught up", |world| {
        world.ensemble.history.borrow().tree.ephemerals().is_empty() && items.borrow().last() == Some(&Ok(Vec::new()))
    });
    // A fault may still be under way, and cost the last holder its lock.
    let is_shown = |_: &World| matches!(items.borrow().last(), Some(Ok(all)) if all.iter().any(|one| one.is_holder));
    let mut last_holder = Probe::hold(&world, worker, "/leader");
    world.run_until("the stream has missed the last holder", |world| {
        if last_holder.is_over() {
            last_holder = Probe::hold(world, worker, "/leader");
        }
        last_holder.is_holding() && is_shown(world)
    });

    let items = items.borrow();
    assert!(items.windows(2).all(|pair| pair[0] != pair[1]), "an item was given twice in a row");
    assert!(items.iter().all(|item| matches!(item, Ok(_) | Err(ErrorKind::Unavailable))), "{items:?}");
    Tally::from([("items".into(), items.len() as u64)])
}

#[test]
fn a_stream_catches_up_after_every_fault() {
    assert!(simulate_with(simulate, FaultLevel::Sabotage)["items"] > 0);
}

#[test]
fn a_stream_follows_nearly_as_many_nodes_as_its_bound_and_is_refused_beyond_it() {
    const BOUND: usize = 1000;
    let mut world = World::steady(EnsembleConfig::new(TICK, 2));
    let [watcher, worker] = [(); 2].map(|()| world.add_process(FOLLOWER));
    world.processes[watcher].runtime.client.0.engine.update(|protocol| protocol.set_watches_left(BOUND)).unwrap();
    let timeout = world.ensemble.config.session_timeout;
    // Each lock is a directory and a node.
    let hold = |world: &World, key: usize, length| {
        Probe::start(world, worker, world.processes[worker].runtime.client.lock(format!("/keys/{key}")), length)
    };
    let locks = BOUND * 2 / 5;
    let holders: Vec<_> = (0..locks).map(|key| hold(&world, key, None)).collect();
    world.run_until("a lock was never granted", |_| holders.iter().all(|holder| holder.is_holding()));
    let items = follow(&world, watcher, world.processes[watcher].runtime.client.watch_under("/keys"));
    let counts =
        || -> Vec<_> { items.borrow().iter().map(|item| item.as_ref().map(Vec::len).map_err(|kind| *kind)).collect() };
    world.run_for(timeout * 3);
    assert_eq!(counts(), [Ok(locks)]);

    for key in locks..2 * locks {
        hold(&world, key, Some(timeout));
    }
    world.run_until("the bound was never met", |_| counts().last() == Some(&Err(ErrorKind::Overloaded)));
    world.run_until("the stream never recovered", |_| counts().last() == Some(&Ok(locks)));
}
