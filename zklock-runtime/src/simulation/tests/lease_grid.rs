//! An exhaustive search over a grid of timings, for a lease that outlasts its session.
//!
//! Each case has one process with one call:
//!
//! 1. The process connects to a chosen server, at a chosen phase of the leader's pings and ticks.
//! 2. A gap opens between it and the leader: a pause or a stall, of a chosen start and length.
//! 3. When the gap is over, the lock is free for the call.
//! 4. At a chosen time after the grant, the process and its server are cut off for twice the session timeout.
//!
//! The body has to be gone T/20 before the leader can expire the session. The world also checks the lease each time it
//! is extended, which stands for a cut at every earlier moment and for every phase of the tick. In the end, the
//! call has to be over and its node has to be gone.

use std::rc::Rc;
use std::time::Duration;

use super::TICK;
use crate::simulation::ensemble::{EnsembleConfig, FIRST_LEADER, FOLLOWER, OBSERVER};
use crate::simulation::millis;
use crate::simulation::network::Machine;
use crate::simulation::probe::Probe;
use crate::simulation::process::{Onset, Pause, PauseKind};
use crate::simulation::rival::Rival;
use crate::simulation::world::{Margin, World};
use crate::time::Moment;

const PATH: &str = "/lock";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Gap {
    Pause(PauseKind, Onset),
    ClientToServer,
    ServerToClient,
    ServerToLeader,
    LeaderToServer,
    FrozenServer,
    FrozenLeader,
}

const GAPS: [Gap; 12] = [
    Gap::Pause(PauseKind::FreezeThenRead, Onset::Now),
    Gap::Pause(PauseKind::FreezeThenRead, Onset::BeforeEvents),
    Gap::Pause(PauseKind::FreezeThenRead, Onset::AfterHandshake),
    Gap::Pause(PauseKind::Suspend, Onset::Now),
    Gap::Pause(PauseKind::Suspend, Onset::BeforeCommands),
    Gap::Pause(PauseKind::Suspend, Onset::AfterHandshake),
    Gap::ClientToServer,
    Gap::ServerToClient,
    Gap::ServerToLeader,
    Gap::LeaderToServer,
    Gap::FrozenServer,
    Gap::FrozenLeader,
];

/// Where the call stands when the gap opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FirstCall {
    /// It waits behind a holder, who releases during the gap.
    Waiter,
    /// Its client is idle, and it starts when the gap is over.
    Newcomer,
    Holder,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    ticks: u32,
    server: Machine,
    gap: Gap,
    caller: FirstCall,
    /// When the process starts, in hundredths of a tick. The leader pings at 0, and again soon after 50.
    phase: u32,
    /// In hundredths of T, from the start of the process.
    gap_start: u32,
    /// In hundredths of T.
    gap_length: u32,
    /// In hundredths of T, from the grant or from the gap's end, whichever is later.
    cut: u32,
    ping_delay: Duration,
}

struct Grid {
    ticks: &'static [u32],
    callers: &'static [FirstCall],
    phases: &'static [u32],
    gap_starts: &'static [u32],
    gap_lengths: &'static [u32],
    cuts: &'static [u32],
}

const COARSE: Grid = Grid {
    ticks: &[2, 3, 20],
    callers: &[FirstCall::Waiter, FirstCall::Newcomer],
    phases: &[5, 30],
    gap_starts: &[34, 49],
    gap_lengths: &[24, 38, 65, 90],
    cuts: &[0],
};

/// The lease has least room at two ticks, after the longest gaps that a connection is kept through. The cut comes two
/// renewals after the grant, since either of them may precede the ping that reports the first.
const TIGHTEST: Grid = Grid {
    ticks: &[2],
    callers: &[FirstCall::Waiter, FirstCall::Holder],
    phases: &[1, 6, 12, 18, 24, 30, 36, 42, 48, 54],
    gap_starts: &[34],
    gap_lengths: &[30, 39, 49],
    cuts: &[35],
};

const FINE: Grid = Grid {
    ticks: &[2, 3, 4, 10, 20],
    callers: &[FirstCall::Waiter, FirstCall::Newcomer, FirstCall::Holder],
    phases: &[1, 15, 30, 49],
    gap_starts: &[1, 34, 41, 49],
    gap_lengths: &[8, 20, 30, 39, 49, 55, 65, 78, 90, 105],
    cuts: &[0, 35],
};

/// Replaces each case by one variant for each value.
fn vary<T: Copy>(cases: Vec<Case>, values: &[T], set: impl Fn(Case, T) -> Case) -> Vec<Case> {
    cases.into_iter().flat_map(|case| values.iter().map(|&value| set(case, value)).collect::<Vec<_>>()).collect()
}

impl Grid {
    fn cases(&self, server: Machine) -> Vec<Case> {
        let cases = vec![Case {
            ticks: 2,
            server,
            gap: GAPS[0],
            caller: FirstCall::Waiter,
            phase: 0,
            gap_start: 0,
            gap_length: 0,
            cut: 0,
            ping_delay: Duration::ZERO,
        }];
        let is_possible = |gap: &Gap| {
            server != FIRST_LEADER || !matches!(gap, Gap::ServerToLeader | Gap::LeaderToServer | Gap::FrozenServer)
        };
        let gaps: Vec<_> = GAPS.into_iter().filter(is_possible).collect();
        let cases = vary(cases, self.ticks, |case, ticks| Case {
            ticks,
            ping_delay: EnsembleConfig::new(TICK, ticks).longest_ping_delay(),
            ..case
        });
        let cases = vary(cases, &gaps, |case, gap| Case { gap, ..case });
        let cases = vary(cases, self.callers, |case, caller| Case { caller, ..case });
        let cases = vary(cases, self.phases, |case, phase| Case { phase, ..case });
        let cases = vary(cases, self.gap_starts, |case, gap_start| Case { gap_start, ..case });
        let cases = vary(cases, self.gap_lengths, |case, gap_length| Case { gap_length, ..case });
        vary(cases, self.cuts, |case, cut| Case { cut, ..case })
    }
}

struct CaseOutcome {
    least_margin: Margin,
    /// Whether the body was still alive when the leader had expired its session.
    is_overlap: bool,
}

impl Case {
    fn run(self) -> CaseOutcome {
        let phase = TICK * self.phase / 100;
        let config = EnsembleConfig {
            tick_phase: TICK - phase,
            ping_delay: self.ping_delay,
            ..EnsembleConfig::new(TICK, self.ticks)
        };
        let percent_of_timeout = |percent| config.session_timeout * percent / 100;
        let mut world = World::steady(config);
        world.run_for(phase);
        let process = world.add_process(self.server);
        let rival = Rival::new(&world);
        if self.caller == FirstCall::Waiter {
            rival.hold(PATH);
        }
        let mut probe = self.first_call(&world, process);
        world.run_for(percent_of_timeout(self.gap_start));

        let gap_end = self.open_gap(&mut world, process, percent_of_timeout(self.gap_length));
        world.run_for(gap_end.since(world.now) - millis(1));
        rival.release_all();
        world.run_for(millis(1));
        // A body that a suspend has caught is not polled again, but is dropped only when a timer or a packet comes.
        if probe.body_began.get().is_some_and(|began| began < gap_end) && probe.is_holding() {
            world
                .run_until("the process never woke", |world| !world.processes[process].runtime.pauses.is_unaware.get());
        }
        if !probe.is_holding() && probe.body_began.get().is_some() {
            probe = Probe::hold(&world, process, PATH);
        }
        world.run_until("the call never ended its wait", |_| probe.is_holding() || probe.is_over());
        // A holder that lost its lock in the gap learns of it here. A call may also give up in a long one.
        if probe.is_over() {
            probe = Probe::hold(&world, process, PATH);
            world.run_until("the lock was never granted", |_| probe.is_holding());
        }

        world.run_for(percent_of_timeout(self.cut));
        cut_off(world, process, &probe)
    }

    fn first_call(self, world: &World, process: usize) -> Rc<Probe> {
        let lock = world.processes[process].runtime.client.lock(PATH);
        Probe::start(world, process, lock, (self.caller == FirstCall::Newcomer).then_some(Duration::ZERO))
    }

    /// Gives the time at which the gap ends.
    fn open_gap(self, world: &mut World, process: usize, length: Duration) -> Moment {
        let (now, host) = (world.now, world.processes[process].host);
        match self.gap {
            Gap::Pause(kind, onset) => {
                if onset == Onset::AfterHandshake {
                    world.processes[process].sockets.dial_first(self.server);
                    world.reset_connections(process);
                }
                world.processes[process].pause(Pause { length, kind, onset }, now);
                world.run_until("the pause never began", |world| world.processes[process].is_paused());
            }
            Gap::ClientToServer => world.network.stall(host, self.server, now + length),
            Gap::ServerToClient => world.network.stall(self.server, host, now + length),
            Gap::ServerToLeader => world.network.stall(self.server, FIRST_LEADER, now + length),
            Gap::LeaderToServer => world.network.stall(FIRST_LEADER, self.server, now + length),
            Gap::FrozenServer => world.ensemble.freeze(self.server, now + length),
            Gap::FrozenLeader => world.ensemble.freeze(FIRST_LEADER, now + length),
        }
        world.now + length
    }
}

/// Cuts the holder off, and measures the time from the end of its body to the earliest expiry of its session.
fn cut_off(mut world: World, process: usize, probe: &Probe) -> CaseOutcome {
    let session = world.processes[process].sockets.first_session().unwrap();
    world.isolate_with_server(process, world.now + world.ensemble.config.session_timeout * 2);
    world.run_until("the holder never stopped", |_| probe.is_over());
    if let Some(expiry) = world.ensemble.earliest_expiry(session) {
        world.note_margin(probe.body_ended.get().unwrap(), expiry);
    }
    let is_overlap = !world.ensemble.history.borrow().sessions.contains(&session);
    world.assert_drains();
    CaseOutcome { least_margin: world.least_margin, is_overlap }
}

fn broad_grid() -> Grid {
    if std::env::var_os("SIMULATION_FINE_GRID").is_some() { FINE } else { COARSE }
}

fn search(grid: Grid, server: Machine) {
    let outcomes: Vec<_> = grid.cases(server).into_iter().map(|case| (case, case.run())).collect();
    let failures = outcomes.iter().filter(|(_, outcome)| !outcome.least_margin.is_enough()).count();
    let overlaps = outcomes.iter().filter(|(_, outcome)| outcome.is_overlap).count();
    let (case, worst) =
        outcomes.iter().min_by(|a, b| a.1.least_margin.share.total_cmp(&b.1.least_margin.share)).unwrap();
    let summary = format!(
        "of {} cases, {failures} have too small a margin and {overlaps} an overlap; the least is {}, in {case:?}",
        outcomes.len(),
        worst.least_margin,
    );
    assert!(failures == 0 && overlaps == 0, "{summary}");
    println!("{summary}");
}

#[test]
fn a_lease_through_a_follower_ends_before_the_session_can() {
    search(broad_grid(), FOLLOWER);
}

#[test]
fn a_lease_through_an_observer_ends_before_the_session_can() {
    search(broad_grid(), OBSERVER);
}

#[test]
fn a_lease_through_the_leader_ends_before_the_session_can() {
    search(broad_grid(), FIRST_LEADER);
}

#[test]
fn a_lease_ends_before_the_session_can_at_every_phase_of_the_tightest_timings() {
    search(TIGHTEST, FOLLOWER);
}

/// The assumption about the ping loop is needed, and the search is able to fail.
#[test]
fn the_search_finds_a_lease_that_is_too_long_when_pings_are_later_than_assumed() {
    let mut cases = COARSE.cases(FOLLOWER).into_iter().map(|case| Case { ping_delay: TICK, ..case });
    assert!(cases.any(|case| !case.run().least_margin.is_enough()));
}
