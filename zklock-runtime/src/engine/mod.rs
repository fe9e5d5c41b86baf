//! The engine: one client's [`Protocol`], joined to a backend and a clock. It is the one place that runs effects.
//!
//! Callers work on the protocol from their own threads, under one mutex, so a hand-over within the process needs no
//! other thread. The in-process backend answers under that same mutex. ZooKeeper is served by the [`driver`], on the
//! library's [`thread`].
//!
//! Two rules keep that thread alive and its promises true:
//!
//! - No application code runs under the mutex, and none may unwind into the engine: see [`callers`].
//! - If zklock's own code panics, the engine has *failed*. The protocol, which may be half updated, is never used
//!   again, and its pending effects are dropped. Every holder is told at once, and every call fails. The session is
//!   left to expire, since bodies may still be running.

mod callers;
mod claim;
pub(crate) mod clock;
pub(crate) mod deadline;
pub(crate) mod driver;
mod handle;
mod inner;
mod states;
mod store;
pub(crate) mod task;
pub(crate) mod telemetry;
#[cfg(test)]
mod tests;
mod thread;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use self::callers::{Callers, Deferred};
pub(crate) use self::claim::{Claim, Ticket};
use self::clock::{CallerClock, Clock};
pub(crate) use self::handle::{Handle, shut_down};
use self::inner::{Backend, Inner};
pub use self::states::ConnectionStates;
use self::states::StateLog;
pub(crate) use self::store::{EphemeralNode, WatchTicket};
use self::thread::Process;
use crate::backend::memory::Memory;
use crate::config::Settings;
use crate::error::LockError;
use crate::messages::{Command, Event, SessionId};
use crate::protocol::{ClaimId, ConnectionState, Protocol, Refusal, Terms, Timing};
use crate::signal::{self, Flag, lock};
use crate::time::Moment;

pub(crate) struct Engine {
    pub(crate) name: Arc<str>,
    pub(crate) clock: Box<dyn Clock>,
    pub(crate) connect_timeout: Duration,
    pub(crate) lock_delay: Duration,
    /// The process in which its sessions live. `None` in-process, where a fork copies the whole store.
    process: Option<Process>,
    inner: Mutex<Inner>,
    states: Arc<StateLog>,
    is_shutting_down: Flag,
    #[cfg(feature = "metrics")]
    known_templates: telemetry::KnownTemplates,
}

/// See [`Engine::wait_for_work`]. Dropping it calls the engine, so no mutex may be held then.
pub(crate) struct UnfinishedWork(pub(crate) Arc<Engine>);

impl Drop for UnfinishedWork {
    fn drop(&mut self) {
        self.0.change_reasons_to_stay(|inner| inner.unfinished_work -= 1);
    }
}

/// What the driver is to do after an [`Engine::turn`].
pub(crate) struct Turn {
    pub(crate) commands: Vec<(SessionId, Command)>,
    pub(crate) due: Moment,
    pub(crate) finished: bool,
}

impl Engine {
    pub(crate) fn driven(name: &str, settings: Settings, clock: Box<dyn Clock>) -> Arc<Self> {
        let backend = Backend::Driven { driver: Waker::noop().clone(), due: Moment::NEVER };
        Arc::new(Self::new(name, settings, clock, backend))
    }

    pub(crate) fn in_process(name: &str, settings: Settings, memory: Memory) -> Arc<Self> {
        /// Makes the engine handle the events that another client's write has left for it.
        struct Poke(Weak<Engine>);

        impl Wake for Poke {
            fn wake(self: Arc<Self>) {
                if let Some(engine) = self.0.upgrade() {
                    let _ = engine.update(|_| ());
                }
            }
        }

        Arc::new_cyclic(|engine| {
            let connection = memory.attach(settings.identity.clone(), Arc::new(Poke(engine.clone())).into());
            Self::new(name, settings, Box::new(CallerClock), Backend::InProcess(connection))
        })
    }

    fn new(name: &str, settings: Settings, clock: Box<dyn Clock>, backend: Backend) -> Self {
        Self {
            name: name.into(),
            clock,
            connect_timeout: settings.tuning.connect_timeout,
            lock_delay: settings.lock_delay,
            process: matches!(backend, Backend::Driven { .. }).then(Process::this_one),
            inner: Mutex::new(Inner {
                protocol: Protocol::new(settings),
                backend,
                callers: Callers::default(),
                reported: None,
                unfinished_work: 0,
                awaits_other_clients: false,
                failure: None,
            }),
            states: Arc::default(),
            is_shutting_down: Flag::default(),
            #[cfg(feature = "metrics")]
            known_templates: Default::default(),
        }
    }

    pub(crate) fn is_in_process(&self) -> bool {
        self.process.is_none()
    }

    /// Whether this process is a fork of the one in which the sessions live.
    pub(crate) fn is_forked(&self) -> bool {
        self.process.is_some_and(|process| !process.is_this_one())
    }

    /// Runs `step` under the mutex, with the protocol's time set, and then runs what it has left for afterwards.
    fn enter<T>(&self, step: impl FnOnce(&mut Inner, &mut Deferred) -> T) -> Result<T, LockError> {
        // In a forked child the mutex may be held by a thread that no longer exists.
        if self.is_forked() {
            return Err(thread::forked());
        }
        let mut deferred = Deferred::default();
        let mut inner = lock(&self.inner);
        if let Some(failure) = &inner.failure {
            return Err(failure.clone());
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            inner.protocol.set_tracing(telemetry::wants_transitions());
            inner.protocol.set_time(self.clock.now());
            let value = step(&mut inner, &mut deferred);
            (value, inner.protocol.state(), inner.protocol.is_closed())
        }));
        let (result, state, has_ended) = match outcome {
            Ok((value, state, is_closed)) => (Ok(value), state, is_closed),
            Err(panic) => (Err(inner.fail(&*panic, &mut deferred)), Some(ConnectionState::Lost), true),
        };
        let change = states::change(inner.reported, state);
        if let Some(state) = change {
            inner.reported = change;
            self.states.push(state);
        }
        if has_ended {
            self.states.end();
        }
        drop(inner);

        if change.is_some() || has_ended {
            self.states.changed.notify_waiters();
        }
        deferred.run();
        if let Some(state) = change {
            self.states.announce(&self.name, state);
        }
        if let Err(error) = &result {
            signal::contain_panic(|| tracing::error!(client = &*self.name, %error, "the client has failed"));
        }
        result
    }

    /// Gives the protocol an input, and sets off all that follows. It is an error if the engine cannot be used.
    pub(crate) fn update<T>(&self, input: impl FnOnce(&mut Protocol) -> T) -> Result<T, LockError> {
        self.update_inner(|inner| input(&mut inner.protocol))
    }

    fn update_inner<T>(&self, input: impl FnOnce(&mut Inner) -> T) -> Result<T, LockError> {
        self.enter(|inner, deferred| {
            let value = input(inner);
            inner.run_pending_steps(deferred);
            value
        })
    }

    /// Hands over the backend's events, and gives its next commands. `waker` is woken if the next turn is due early.
    pub(crate) fn turn(&self, events: Vec<(SessionId, Event)>, waker: &Waker) -> Turn {
        let turn = self.enter(|inner, deferred| {
            for (session, event) in events {
                inner.protocol.handle(session, event);
            }
            let commands = inner.protocol.take_commands();
            inner.apply_effects(deferred);
            let turn = Turn { commands, due: inner.protocol.next_turn(), finished: inner.protocol.is_finished() };
            if let Backend::Driven { driver, due } = &mut inner.backend {
                driver.clone_from(waker);
                *due = turn.due;
            }
            turn
        });
        turn.unwrap_or(Turn { commands: Vec::new(), due: Moment::NEVER, finished: true })
    }

    /// Makes the engine fail, because its driver has panicked.
    fn fail(&self, panic: Box<dyn Any + Send>) {
        let _ = self.enter::<()>(|_, _| std::panic::resume_unwind(panic));
    }

    /// Puts a claim on `dir` into its queue. Its node shows `identity`, or else the client's.
    pub(crate) fn claim(
        self: &Arc<Self>,
        dir: Arc<str>,
        terms: Terms,
        identity: Option<Arc<str>>,
        loss_flag: Arc<Flag>,
    ) -> Ticket {
        let claim = Arc::new(Claim::new(dir, self.process, loss_flag));
        let mut id = None;
        let submitted = self.update_inner(|inner| {
            let id = *id.insert(inner.protocol.submit(&claim.dir, terms));
            if let Some(identity) = identity {
                inner.protocol.set_identity(&claim.dir, id, identity);
            }
            inner.callers.claims.insert(id, claim.clone());
        });
        if let Err(error) = submitted {
            claim.decide(Err(Refusal::Failed(error)));
        }
        Ticket { engine: self.clone(), id, claim }
    }

    /// Releases a claim at `end`, which the protocol's timers see to.
    fn release_after_delay(self: &Arc<Self>, dir: &Arc<str>, id: ClaimId, end: Moment) -> Result<(), LockError> {
        let end = self.update(|protocol| protocol.release_after_delay(dir, id, end))?;
        if self.is_in_process() {
            // No driver runs this store's timers, and the caller's runtime may be ending or may never run again.
            let engine = self.clone();
            drop(task::spawn(async move {
                engine.clock.sleep_unasked(end.since(engine.clock.now())).await;
                engine.update(|protocol| protocol.end_delays(end))
            }));
        }
        Ok(())
    }

    /// A failed engine deletes no node. In-process no timeout would either, so its last caller ends its sessions.
    fn release_after_failure(&self, id: ClaimId, claim: &Arc<Claim>) {
        claim.clear();
        if self.is_forked() {
            return;
        }
        let mut deferred = Deferred::default();
        deferred.claims.push(claim.clone());
        let mut inner = lock(&self.inner);
        inner.callers.claims.remove(&id);
        inner.end_unused_sessions(&mut deferred);
        drop(inner);
        deferred.run();
    }

    /// Fails all waiters and, until it is called with `None`, all new calls.
    pub(crate) fn refuse_calls(&self, error: Option<LockError>) {
        let _ = self.update(|protocol| protocol.refuse_calls(error));
    }

    /// Fails waiters and new calls for good, except for those that running bodies make.
    pub(crate) fn begin_shutdown(&self) {
        self.refuse_calls(Some(shut_down()));
        self.is_shutting_down.raise();
    }

    /// While this is set, running bodies can still take locks after a shutdown has closed the last session.
    pub(crate) fn set_may_reopen(&self, may_reopen: bool) {
        self.change_reasons_to_stay(|inner| inner.awaits_other_clients = may_reopen);
    }

    /// Makes a shutdown wait for some work, and lets that work take further locks, until the value is dropped.
    pub(crate) fn wait_for_work(self: &Arc<Self>) -> UnfinishedWork {
        self.change_reasons_to_stay(|inner| inner.unfinished_work += 1);
        UnfinishedWork(self.clone())
    }

    fn change_reasons_to_stay(&self, change: impl FnOnce(&mut Inner)) {
        let _ = self.update_inner(|inner| {
            change(inner);
            inner.protocol.set_may_reopen(inner.awaits_other_clients || inner.unfinished_work > 0);
        });
    }

    /// Completes once a shutdown has begun.
    pub(crate) async fn shutdown_requested(&self) {
        self.is_shutting_down.raised().await;
    }

    /// Completes once every session is closed after a shutdown, or there is no more that this process can do.
    pub(crate) async fn closed(&self) {
        let is_closed = || {
            let inner = lock(&self.inner);
            inner.failure.is_some() || (inner.protocol.is_closed() && inner.unfinished_work == 0)
        };
        if !self.is_forked() {
            signal::until(&self.states.changed, || is_closed().then_some(())).await;
        }
    }

    pub(crate) fn states(&self) -> ConnectionStates {
        self.states.subscribe()
    }

    /// `None` until a server has granted a session, and in-process.
    pub(crate) fn timing(&self) -> Option<Timing> {
        self.update(|protocol| protocol.timing()).ok().flatten()
    }
}
