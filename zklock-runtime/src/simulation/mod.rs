//! A seeded, deterministic simulation of several processes, on the real engine and the real lock futures.
//!
//! Only time, the network and the server are models. A failure names its seed; `ZKLOCK_SEED=n` runs that one alone, and
//! `ZKLOCK_SCHEDULES=n` runs more of them.

mod callers;
mod executor;
mod ledger;
mod network;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use self::executor::{Executor, Flag, SimClock};
use self::ledger::{Ledger, Tally};
use self::network::{Network, Outage};
use crate::client::Client;
use crate::clock::{Clock, Moment};
use crate::hub::Hub;
use crate::lock::Wait;
use crate::queue::Settings;
use crate::session::Tuning;

const SESSION_TIMEOUT: Duration = Duration::from_secs(3);
const HORIZON: Duration = Duration::from_secs(600);

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// How bad a schedule is. Each level has the faults of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Weather {
    Cancels,
    Resets,
    Outages,
    Sabotage,
}

/// What the tasks of a schedule share.
#[derive(Clone)]
struct Stage {
    weather: Weather,
    clock: SimClock,
    executor: Executor,
    network: Rc<RefCell<Network>>,
    ledger: Rc<RefCell<Ledger>>,
}

struct Process {
    client: Client,
    woken: Arc<Flag>,
    due: Moment,
}

impl Process {
    fn new(index: usize, clock: &SimClock, seed: u64) -> Self {
        let tuning = Tuning {
            session_timeout: SESSION_TIMEOUT,
            connect_timeout: millis(4000),
            first_backoff: millis(50),
            longest_backoff: millis(1000),
            max_sessions: 2,
        };
        let (identity, root) = (format!("process {index}"), String::new());
        let settings = Settings { identity, root, linger: millis(20), watch_delay: millis(1), tuning, seed };
        let hub = Hub::driven("simulated", settings, Box::new(clock.clone()));
        Self {
            client: Client::with_hub(hub, String::new(), Wait::Forever, false),
            woken: Flag::raised(),
            due: Moment::NEVER,
        }
    }
}

impl Stage {
    /// Runs until `done`, or fails if that never comes.
    fn run(&self, processes: &mut [Process], rng: &mut Rng, what: &str, mut done: impl FnMut(&[Process]) -> bool) {
        for _ in 0..1_000_000 {
            let now = self.clock.now();
            let mut busy = self.executor.poll_one(rng);
            self.network.borrow_mut().serve(now);
            for (index, process) in processes.iter_mut().enumerate() {
                let events = self.network.borrow_mut().arrivals(index, now);
                if process.woken.take() || !events.is_empty() || process.due <= now {
                    let turn = process.client.0.hub.turn(events, &process.woken.clone().into());
                    process.due = turn.due;
                    turn.commands
                        .into_iter()
                        .for_each(|(id, command)| self.network.borrow_mut().send(index, id, command, now));
                    busy = true;
                }
            }
            if !busy {
                if done(processes) {
                    return;
                }
                let next = processes.iter().map(|process| process.due).chain([self.network.borrow().next_event()]);
                let next = next.fold(self.clock.next_alarm(), Moment::min);
                assert!(
                    next < Moment::default() + HORIZON,
                    "{what}; the server has {:?}",
                    self.network.borrow().tree.contents()
                );
                self.clock.advance(next);
            }
        }
        panic!("spinning, while waiting for: {what}");
    }

    async fn make_trouble(self, mut rng: Rng, processes: usize) {
        for _ in 0..rng.usize(1..12) {
            let pause = if rng.u8(..3) == 0 { 1_500_000 } else { 25_000 };
            self.clock.sleep(Duration::from_micros(rng.u64(..pause))).await;
            let (process, now) = (rng.usize(..processes), self.clock.now());
            let until = now + millis(rng.u64(..5000));
            let choices = [2, 5, 8, 12][self.weather as usize];
            match rng.usize(..choices) {
                0 => self.executor.cancel_one(&mut rng),
                1 => self.network.borrow_mut().revoke_one(),
                2..5 => self.network.borrow_mut().reset(process, now),
                5 => self.network.borrow_mut().cut(process, Outage::Silent, until),
                6 => self.network.borrow_mut().cut(process, Outage::NoQuorum, until),
                7 => self.network.borrow_mut().cut(process, Outage::Refusing, until),
                8 => self.network.borrow_mut().close_session(process, now),
                9 => self.network.borrow_mut().delete_node(),
                10 => self.network.borrow_mut().delete_empty_dirs(),
                _ => self.network.borrow_mut().exhaust_counter(),
            }
        }
    }
}

fn simulate(seed: u64, weather: Weather) -> Tally {
    let mut rng = Rng::with_seed(seed);
    let clock = SimClock::default();
    let network = Rc::new(RefCell::new(Network::new(rng.fork())));
    let stage = Stage { weather, clock, executor: Executor::default(), network, ledger: Rc::default() };
    let mut processes: Vec<_> =
        (0..rng.usize(1..5)).map(|index| Process::new(index, &stage.clock, rng.u64(..))).collect();
    let clients: Vec<_> = processes.iter().map(|process| process.client.clone()).collect();
    let has_rival = callers::spawn(&stage, &clients, &mut rng);
    stage.executor.spawn(false, stage.clone().make_trouble(rng.fork(), processes.len()));

    stage.run(&mut processes, &mut rng, "a call never ended", |_| stage.executor.is_empty());
    stage.run(&mut processes, &mut rng, "something was left behind", |processes| {
        let network = stage.network.borrow();
        let (nodes, watches) = network.tree.contents();
        // Curator leaves its empty directories to the server.
        let is_clean = network.tree.ephemerals().is_empty() && watches == 0 && (has_rival || nodes.is_empty());
        is_clean && processes.iter().all(|process| process.client.0.hub.update(|engine| engine.is_empty()))
    });
    for client in clients {
        stage.executor.spawn(false, async move { client.shutdown(HORIZON / 2).await.unwrap() });
    }
    stage.run(&mut processes, &mut rng, "a shutdown never ended", |_| stage.executor.is_empty());
    stage
        .ledger
        .borrow()
        .tally
        .iter()
        .chain(&stage.network.borrow().tally)
        .map(|(what, n)| (what.clone(), *n))
        .collect()
}

fn simulate_many(weather: Weather) -> Tally {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let seeds = setting("ZKLOCK_SEED").map_or(0..setting("ZKLOCK_SCHEDULES").unwrap_or(1000), |seed| seed..seed + 1);
    let mut total = Tally::new();
    for seed in seeds {
        let tally = std::panic::catch_unwind(|| simulate(seed, weather)).unwrap_or_else(|_| panic!("at seed {seed}"));
        tally.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count);
    }
    println!("{weather:?}: {total:?}");
    total
}

fn assert_reached(tally: &Tally, outcomes: &[&str]) {
    let kinds = ["Mutex", "Read", "Write", "Permit", "batch shared", "list", "re-entry", "scope", "guard"];
    let multis = ["first create done", "first create failed", "batch removal done", "batch removal failed"];
    for outcome in kinds.iter().chain(&multis).chain(outcomes) {
        assert!(tally.contains_key(*outcome), "no schedule reached {outcome}");
    }
}

#[test]
fn the_invariants_hold_under_cancels_and_timeouts() {
    assert_reached(&simulate_many(Weather::Cancels), &["Timeout", "Overrun", "downgrade"]);
}

#[test]
fn the_invariants_hold_under_lost_requests_and_replies() {
    assert_reached(&simulate_many(Weather::Resets), &["Timeout"]);
}

#[test]
fn the_invariants_hold_under_partitions_and_expiries() {
    assert_reached(&simulate_many(Weather::Outages), &["Lost", "Unavailable", "downgrade"]);
}

#[test]
fn the_invariants_hold_under_deleted_nodes_and_exhausted_counters() {
    assert_reached(&simulate_many(Weather::Sabotage), &["Lost", "excused"]);
}

#[test]
fn a_seed_decides_its_schedule() {
    for seed in 0..20 {
        assert_eq!(simulate(seed, Weather::Sabotage), simulate(seed, Weather::Sabotage));
    }
}
