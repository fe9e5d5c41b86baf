//! One application process: a real client, its tasks, and the loop that `engine::driver` runs for it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::time::Duration;

use fastrand::Rng;

use super::clock::{SimClock, TimerTime};
use super::executor::Executor;
use super::millis;
use super::network::{Machine, Network};
use super::sockets::{Io, Sockets};
use crate::backend::tree::Owner;
use crate::client::Client;
use crate::config::{Settings, Tuning};
use crate::engine::{Engine, Handle};
use crate::messages::{Command, Event, SessionId};
use crate::time::{Moment, Wait};

/// Long against a round trip, and short against the callers' timeouts.
pub(super) const LOCK_DELAY: Duration = Duration::from_millis(50);

/// A time in which nothing of a process runs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pause {
    pub(super) length: Duration,
    pub(super) kind: PauseKind,
    pub(super) onset: Onset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PauseKind {
    /// A stopped process whose client crate first reads what waits in its socket, and so may keep its connection.
    FreezeThenRead,
    /// A stopped process whose client crate first notices that its connection has timed out.
    FreezeThenTimeOut,
    /// A suspended machine. Its timers do not count the pause, so only the lease's clock shows it.
    Suspend,
}

/// Where the pause catches the library's thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Onset {
    Now,
    /// The backend has read its next events, and the engine has not seen them.
    BeforeEvents,
    /// The backend has completed its next handshake, and the engine has not seen that.
    AfterHandshake,
    /// The engine has given its next commands, and the backend has not sent them.
    BeforeCommands,
}

/// What a process's tasks and the checks can see of its pauses.
#[derive(Debug, Default)]
pub(super) struct PauseRecord {
    pub(super) count: Cell<u64>,
    /// Set from the start of a pause until the process has had a turn and has run all its tasks. After a suspend, that
    /// waits for a timer or a packet, since nothing else tells the process that time has passed.
    pub(super) is_unaware: Cell<bool>,
}

/// What a process's tasks use.
#[derive(Clone)]
pub(super) struct Runtime {
    pub(super) client: Client,
    pub(super) clock: SimClock,
    pub(super) executor: Executor,
    pub(super) pauses: Rc<PauseRecord>,
}

pub(super) struct SimProcess {
    pub(super) host: Machine,
    pub(super) runtime: Runtime,
    pub(super) sockets: Sockets,
    driver: Arc<DriverWaker>,
    next_turn: TimerTime,
    unsent: Vec<(SessionId, Command)>,
    planned_pause: Option<Pause>,
    /// The end and the kind of the pause, until the process has run again.
    thaw: Option<(Moment, PauseKind)>,
    has_turned_since_pause: bool,
    /// Set when the engine has been given events, which may have extended a lease.
    has_new_leases: bool,
    /// Set once the client has shut down. The engine gets no more turns.
    is_finished: bool,
}

struct DriverWaker(AtomicBool);

impl Wake for DriverWaker {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl SimProcess {
    pub(super) fn new(host: Machine, servers: Vec<Machine>, session_timeout: Duration, seed: u64, now: Moment) -> Self {
        let tuning = Tuning {
            session_timeout,
            connect_timeout: millis(4000).max(session_timeout / 2),
            first_backoff: millis(50),
            longest_backoff: millis(1000),
            max_sessions: 2,
        };
        let (identity, root) = (format!("process {host}"), String::new());
        let settings = Settings {
            identity,
            identity_is_default: false,
            root,
            linger: millis(20),
            watch_delay: millis(20),
            lock_delay: LOCK_DELAY,
            tuning,
            seed,
        };
        let clock = SimClock::default();
        clock.advance(now);
        let engine = Engine::driven("simulated", settings, Box::new(clock.clone()));
        let client = Client(Handle::new(engine, String::new(), Wait::Forever));
        Self {
            host,
            runtime: Runtime { client, clock, executor: Executor::default(), pauses: Rc::default() },
            sockets: Sockets::new(servers, session_timeout),
            driver: Arc::new(DriverWaker(AtomicBool::new(true))),
            next_turn: TimerTime::NEVER,
            unsent: Vec::new(),
            planned_pause: None,
            thaw: None,
            has_turned_since_pause: true,
            has_new_leases: false,
            is_finished: false,
        }
    }

    fn engine(&self) -> &Engine {
        &self.runtime.client.0.engine
    }

    /// Whether the engine keeps nothing of any call.
    pub(super) fn is_empty(&self) -> bool {
        self.engine().update(|protocol| protocol.is_empty()).unwrap()
    }

    /// The end of each session's lease, if one may have moved since the last call.
    pub(super) fn take_new_leases(&mut self) -> Vec<(Owner, Moment)> {
        if self.is_paused() || !std::mem::take(&mut self.has_new_leases) {
            return Vec::new();
        }
        let leases = self.engine().update(|protocol| protocol.lease_ends()).unwrap();
        leases.into_iter().filter_map(|(id, end)| Some((self.sockets.session(id)?, end))).collect()
    }

    pub(super) fn is_paused(&self) -> bool {
        self.thaw.is_some()
    }

    /// Pauses the process at the pause's onset, unless it is paused already.
    pub(super) fn pause(&mut self, pause: Pause, now: Moment) {
        if !self.is_paused() {
            self.planned_pause = Some(pause);
            self.begin_pause_at(Onset::Now, now);
        }
    }

    /// Gives whether a pause was planned for this point.
    fn begin_pause_at(&mut self, onset: Onset, now: Moment) -> bool {
        let Some(Pause { length, kind, .. }) = self.planned_pause.take_if(|pause| pause.onset == onset) else {
            return false;
        };
        if kind == PauseKind::Suspend {
            self.runtime.clock.suspend(length);
        }
        (self.thaw, self.has_turned_since_pause) = (Some((now + length, kind)), false);
        self.runtime.pauses.count.update(|count| count + 1);
        self.runtime.pauses.is_unaware.set(true);
        true
    }

    pub(super) fn next_event(&self, network: &Network) -> Moment {
        if let Some((thaw, _)) = self.thaw {
            return thaw;
        }
        let timer = self.runtime.clock.next_ring(self.next_turn.min(self.sockets.next_timer()));
        timer.min(network.next_arrival(self.host))
    }

    /// Polls one task, and gives the engine a turn if one is due. Gives whether there was anything to do.
    pub(super) fn step(&mut self, network: &mut Network, rng: &mut Rng, now: Moment) -> bool {
        if self.thaw.is_some_and(|(thaw, _)| now < thaw) {
            return false;
        }
        let thawed_from = self.thaw.take().map(|(_, kind)| kind);
        self.runtime.clock.advance(now);
        let has_polled = self.runtime.executor.poll_one(rng);

        let mut io = Io { host: self.host, network, now, timer_time: self.runtime.clock.timer_time() };
        self.send_commands(&mut io);
        // Events that were read before a pause reach the engine before any that arrived during it.
        if self.sockets.events.is_empty() {
            if thawed_from == Some(PauseKind::FreezeThenTimeOut) {
                self.sockets.run_timers(&mut io);
            }
            self.sockets.read(&mut io);
            self.sockets.run_timers(&mut io);
        }

        let is_woken = self.driver.0.load(Ordering::Relaxed);
        if !self.is_finished && (is_woken || !self.sockets.events.is_empty() || self.next_turn <= io.timer_time) {
            self.turn(&mut io, rng);
            return true;
        }
        if !has_polled && self.has_turned_since_pause {
            self.runtime.pauses.is_unaware.set(false);
        }
        has_polled
    }

    fn turn(&mut self, io: &mut Io<'_>, rng: &mut Rng) {
        let has_events = !self.sockets.events.is_empty();
        let has_handshake = self.sockets.events.iter().any(|(_, event)| matches!(event, Event::Up { .. }));
        if (has_events && self.begin_pause_at(Onset::BeforeEvents, io.now))
            || (has_handshake && self.begin_pause_at(Onset::AfterHandshake, io.now))
        {
            return;
        }
        let mut events = std::mem::take(&mut self.sockets.events);
        // The ZooKeeper backend reports the replies of one read before its notifications. The in-process one does not.
        let is_connected = |(_, event): &(_, Event)| matches!(event, Event::Response(_) | Event::Fired { .. });
        if events.len() > 1 && events.iter().all(is_connected) && rng.bool() {
            events.sort_by_key(|(_, event)| matches!(event, Event::Fired { .. }));
        }
        self.driver.0.store(false, Ordering::Relaxed);
        let turn = self.engine().turn(events, &self.driver.clone().into());
        self.is_finished = turn.finished;
        let has_timer = !turn.finished && turn.due != Moment::NEVER;
        self.next_turn = if has_timer { io.timer_time.after(turn.due.since(io.now)) } else { TimerTime::NEVER };
        self.has_turned_since_pause = true;
        self.has_new_leases |= has_events;
        self.unsent = turn.commands;
        if !self.unsent.is_empty() && !self.begin_pause_at(Onset::BeforeCommands, io.now) {
            self.send_commands(io);
        }
    }

    fn send_commands(&mut self, io: &mut Io<'_>) {
        for (id, command) in self.unsent.drain(..) {
            self.sockets.execute(id, command, io);
        }
    }
}

impl Drop for SimProcess {
    fn drop(&mut self) {
        // After a failed assertion, the tasks' destructors could panic again and hide it.
        if !std::thread::panicking() {
            self.runtime.executor.clear();
        }
    }
}
