//! Random calls under random faults, at session timeouts from two ticks to twenty.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use crate::simulation::Tally;
use crate::simulation::callers::{self, Shape};
use crate::simulation::ensemble::{EnsembleConfig, SERVERS};
use crate::simulation::faults::{self, FaultLevel};
use crate::simulation::millis;
use crate::simulation::occupancy::Occupancy;
use crate::simulation::process::SimProcess;
use crate::simulation::rival::Rival;
use crate::simulation::world::{HORIZON, World};

const SCHEDULES: u64 = 150;
/// A schedule that hangs takes seconds to fail, so a test gives up after this many.
const MOST_FAILURES: usize = 4;
/// The callers' timeouts and the faults' lengths are chosen for about this. The tick is what varies.
const SESSION_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn random_config(rng: &mut Rng) -> EnsembleConfig {
    let ticks = rng.choice([2, 2, 2, 3, 4, 6, 10, 20]).unwrap();
    let config = EnsembleConfig::new(SESSION_TIMEOUT / ticks, ticks);
    EnsembleConfig {
        tick_phase: config.tick.mul_f64(rng.f64()),
        ping_delay: config.longest_ping_delay() * rng.u32(..=2) / 2,
        election: millis(rng.u64(50..600)),
        ..config
    }
}

fn simulate(seed: u64, level: FaultLevel) -> Tally {
    simulate_in(Occupancy::default(), seed, level)
}

fn simulate_in(occupancy: Occupancy, seed: u64, level: FaultLevel) -> Tally {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::with_jitter(random_config(&mut rng), rng.fork());
    let occupancy = Rc::new(RefCell::new(occupancy));
    world.run_for(world.ensemble.config.tick.mul_f64(rng.f64()));
    for _ in 0..rng.usize(1..5) {
        world.add_process(rng.usize(SERVERS));
    }
    let shapes = callers::spawn(&world, &occupancy, level, &mut rng);
    let has_rival = level < FaultLevel::Sabotage && shapes.contains(&Shape::ReadWrite);
    if has_rival {
        world.outside_tasks.spawn(Rival::new(&world).downgrade(occupancy.clone(), rng.fork()));
    }

    faults::inject_faults(&mut world, &occupancy, level, &mut rng);
    world.assert_drains();
    let has_shut_down = occupancy.borrow().tally.contains_key(callers::EARLY_SHUTDOWN);
    world.run_until("something was left behind", |world| {
        let history = world.ensemble.history.borrow();
        // Curator leaves its empty directories to the server, and so may a client that has shut down.
        let is_clean = if has_rival || has_shut_down {
            history.tree.ephemerals().is_empty()
        } else {
            history.tree.contents().0.is_empty()
        };
        is_clean
            && world.ensemble.watch_count() == 0
            && world.processes.iter().skip(has_shut_down.into()).all(SimProcess::is_empty)
    });
    for process in &world.processes {
        let client = process.runtime.client.clone();
        process.runtime.executor.spawn(async move { client.shutdown(HORIZON / 2).await.unwrap() });
    }
    world.run_until("a shutdown never ended", World::has_no_tasks);
    assert!(world.least_margin.is_enough(), "a lease ran too long: {}", world.least_margin);

    let mut tally = occupancy.borrow().tally.clone();
    tally.append(&mut world.ensemble.history.borrow_mut().tally);
    tally
}

fn simulate_many(level: FaultLevel) -> Tally {
    simulate_with(simulate, level)
}

/// Runs `simulate` for each seed, and adds up the tallies.
pub(super) fn simulate_with(simulate: fn(u64, FaultLevel) -> Tally, level: FaultLevel) -> Tally {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let all_seeds = 0..setting("SIMULATION_SCHEDULES").unwrap_or(SCHEDULES);
    let mut total = Tally::new();
    let mut failed = Vec::new();
    for seed in setting("SIMULATION_SEED").map_or(all_seeds, |seed| seed..seed + 1) {
        let Ok(tally) = std::panic::catch_unwind(|| simulate(seed, level)) else {
            eprintln!("That was seed {seed}.");
            failed.push(seed);
            assert!(failed.len() < MOST_FAILURES, "the first seeds that failed are {failed:?}");
            continue;
        };
        for (what, count) in tally {
            *total.entry(what).or_default() += count;
        }
    }
    assert!(failed.is_empty(), "{} schedules failed, with the seeds {failed:?}", failed.len());
    println!("{level:?}: {total:?}");
    total
}

fn assert_reached(tally: &Tally, outcomes: &[&str]) {
    let kinds = ["Mutex", "Read", "Write", "Permit", "batch shared", "list", "re-entry", "scope", "guard"];
    let multis = ["first create done", "first create failed", "batch removal done", "batch removal failed"];
    let shared_multis = ["shared write done", "shared write failed", "shared read"];
    let endings = ["detached", "second call of a request", "late write", "Shutdown", "nested call in a shutdown"];
    for outcome in kinds.iter().chain(&endings).chain(&multis).chain(&shared_multis).chain(outcomes) {
        assert!(tally.contains_key(*outcome), "no schedule reached {outcome}");
    }
}

#[test]
fn the_invariants_hold_under_cancels_and_timeouts() {
    assert_reached(&simulate_many(FaultLevel::Cancels), &["Timeout", "Overrun", "downgrade"]);
}

#[test]
fn the_invariants_hold_under_lost_requests_and_replies() {
    assert_reached(&simulate_many(FaultLevel::Resets), &["Timeout"]);
}

#[test]
fn the_invariants_hold_under_partitions_and_expiries() {
    assert_reached(&simulate_many(FaultLevel::Outages), &["Lost", "Unavailable", "downgrade", "election", "expiry"]);
}

#[test]
fn the_invariants_hold_under_paused_and_suspended_processes() {
    assert_reached(&simulate_many(FaultLevel::Pauses), &["Lost", "expiry", "excused by a pause"]);
}

#[test]
fn the_invariants_hold_under_throttled_requests_and_dropped_notifications() {
    assert_reached(&simulate_many(FaultLevel::Shedding), &["throttled", "notification dropped"]);
}

#[test]
fn the_invariants_hold_under_deleted_nodes_and_exhausted_counters() {
    assert_reached(&simulate_many(FaultLevel::Sabotage), &["Lost", "excused by sabotage"]);
}

/// The control for the lock delay.
#[test]
fn without_the_lock_delay_a_write_lands_under_the_next_holder() {
    let failure = (0..SCHEDULES).find_map(|seed| {
        std::panic::catch_unwind(|| simulate_in(Occupancy::without_lock_delay(), seed, FaultLevel::Cancels)).err()
    });
    let message = failure.expect("no schedule has failed").downcast::<String>().unwrap();
    assert!(message.contains("before a late write had landed"), "{message}");
}

/// In these rare schedules, a rollover meets a permit that was claimed ahead (twice) or a shutdown, and a directory is
/// made anew for a call that then gives up.
#[test]
fn the_invariants_hold_in_schedules_that_a_short_run_would_miss() {
    for seed in [1133, 2979, 2030, 4086] {
        simulate(seed, FaultLevel::Sabotage);
    }
}

#[test]
fn a_seed_decides_its_schedule() {
    for seed in 0..20 {
        assert_eq!(simulate(seed, FaultLevel::Sabotage), simulate(seed, FaultLevel::Sabotage));
    }
}
