//! Joins a client's engine to its store and its clock.
//!
//! Callers work on the engine from their own threads, under one mutex, so a hand-over within the process needs no
//! other thread. The in-process store answers under that same mutex. ZooKeeper is served by the [`driver`](crate::driver).

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::clock::{CallerClock, Clock, Moment};
use crate::error::LockError;
use crate::queue::{Claim, ClaimId, Deferred, Engine, Refusal, Settings};
use crate::session::{ConnectionState, ConnectionStates};
use crate::signal::{self, Signal, lock};
use crate::store::memory::{Connection, Memory};
use crate::store::{Command, Event, Fault, Reply, Request, SessionId};
use crate::telemetry;

pub(crate) struct Hub {
    pub(crate) name: Arc<str>,
    pub(crate) clock: Box<dyn Clock>,
    pub(crate) connect_timeout: Duration,
    state: Mutex<State>,
    /// Raised when the connection state changes, and when the shutdown is complete.
    changed: Signal,
}

struct State {
    engine: Engine,
    store: Store,
    reported: Option<ConnectionState>,
    subscribers: Vec<mpsc::UnboundedSender<ConnectionState>>,
}

enum Store {
    Inline(Connection),
    /// Somebody calls [`Hub::turn`], at `due` or when woken.
    Driven {
        waker: Waker,
        due: Moment,
    },
}

/// What the driver is to do after a [`Hub::turn`].
pub(crate) struct Turn {
    pub(crate) commands: Vec<(SessionId, Command)>,
    pub(crate) due: Moment,
    pub(crate) finished: bool,
}

impl Hub {
    pub(crate) fn driven(name: &str, settings: Settings, clock: Box<dyn Clock>) -> Arc<Self> {
        Arc::new(Self::new(name, settings, clock, Store::Driven { waker: Waker::noop().clone(), due: Moment::NEVER }))
    }

    pub(crate) fn in_process(name: &str, settings: Settings, memory: Memory) -> Arc<Self> {
        struct Mail(Weak<Hub>);

        impl Wake for Mail {
            fn wake(self: Arc<Self>) {
                self.0.upgrade().inspect(|hub| hub.update(|_| ()));
            }
        }

        Arc::new_cyclic(|hub| {
            let connection = memory.attach(settings.identity.clone(), Arc::new(Mail(hub.clone())).into());
            Self::new(name, settings, Box::new(CallerClock), Store::Inline(connection))
        })
    }

    fn new(name: &str, settings: Settings, clock: Box<dyn Clock>, store: Store) -> Self {
        let connect_timeout = settings.tuning.connect_timeout;
        let state = State { engine: Engine::new(settings), store, reported: None, subscribers: Vec::new() };
        Self { name: name.into(), clock, connect_timeout, state: Mutex::new(state), changed: Signal::default() }
    }

    /// Acts on the engine and sets off all that follows.
    pub(crate) fn update<T>(&self, act: impl FnOnce(&mut Engine) -> T) -> T {
        let mut guard = self.enter();
        let State { engine, store, .. } = &mut *guard;
        let result = act(engine);
        let mut wakers = Vec::new();
        if let Store::Inline(connection) = store {
            // What other clients have caused comes first: a node may have been deleted under its waiter.
            let mut events = connection.exchange(Vec::new(), &mut wakers);
            loop {
                events.into_iter().for_each(|(session, event)| engine.handle(session, event));
                events = connection.exchange(engine.take_commands(), &mut wakers);
                if events.is_empty() {
                    break;
                }
            }
        }
        let mut deferred = engine.settle();
        if let Store::Driven { waker, due } = store
            && (engine.next_turn() < *due || engine.is_finished())
        {
            *due = Moment::default();
            wakers.push(waker.clone());
        }
        deferred.wakers = wakers;
        self.leave(guard, deferred);
        result
    }

    /// Hands over the store's events. `waker` is woken if a caller makes the next turn due early.
    pub(crate) fn turn(&self, events: Vec<(SessionId, Event)>, waker: &Waker) -> Turn {
        let mut guard = self.enter();
        let State { engine, store, .. } = &mut *guard;
        events.into_iter().for_each(|(session, event)| engine.handle(session, event));
        let commands = engine.take_commands();
        let deferred = engine.settle();
        let turn = Turn { commands, due: engine.next_turn(), finished: engine.is_finished() };
        if let Store::Driven { waker: driver, due } = store {
            driver.clone_from(waker);
            *due = turn.due;
        }
        self.leave(guard, deferred);
        turn
    }

    fn enter(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        state.engine.set_time(self.clock.now());
        state
    }

    fn leave(&self, mut state: MutexGuard<'_, State>, mut deferred: Deferred) {
        use ConnectionState::{Connected, Lost, Reconnected, Suspended};
        let change = match (state.reported, state.engine.state()) {
            (Some(Suspended | Lost), Some(Connected)) => Some(Reconnected),
            (Some(Reconnected), Some(Connected)) | (Some(Lost), _) => None,
            (old, new) => new.filter(|_| new != old),
        };
        if let Some(new) = change {
            state.reported = change;
            state.subscribers.retain(|subscriber| subscriber.send(new).is_ok());
            telemetry::set_connection_gauge(&self.name, new);
            let name = self.name.clone();
            deferred.chores.push(Box::new(move || telemetry::log_connection(&name, new)));
        }
        if state.engine.is_finished() {
            state.subscribers.clear();
        }
        if change.is_some() || state.engine.is_finished() {
            deferred.signals.push(self.changed.clone());
        }
        drop(state);
        deferred.run();
    }

    pub(crate) fn states(&self) -> ConnectionStates {
        let (subscriber, states) = mpsc::unbounded_channel();
        let mut state = lock(&self.state);
        if !state.engine.is_finished() {
            let _ = state.reported.map(|current| subscriber.send(current));
            state.subscribers.retain(|subscriber| !subscriber.is_closed());
            state.subscribers.push(subscriber);
        }
        ConnectionStates { states, listener: self.changed.listener() }
    }

    pub(crate) async fn finished(&self) {
        signal::until(vec![self.changed.listener()], || lock(&self.state).engine.is_finished().then_some(())).await;
    }

    /// Never blocks: it is asked at process exit, when the mutex may be held by a thread that will not run again.
    pub(crate) fn may_have_pending_release(&self) -> bool {
        self.state.try_lock().map_or(true, |state| state.engine.has_pending_release())
    }

    pub(crate) fn claim(self: &Arc<Self>, claim: Arc<Claim>) -> Ticket {
        Ticket { id: self.update(|engine| engine.submit(&claim)), hub: self.clone(), claim }
    }

    /// One request outside any lock, bounded by `connect_timeout`. Gives `None` if the node does not exist.
    pub(crate) async fn query(&self, request: Request) -> Result<Option<Reply>, LockError> {
        struct Open<'a>(&'a Hub, u64);

        impl Drop for Open<'_> {
            fn drop(&mut self) {
                self.0.update(|engine| engine.cancel_query(self.1));
            }
        }

        let (responder, answer) = oneshot::channel();
        let open = Open(self, self.update(|engine| engine.query(request, responder))?);
        match self.clock.within(self.connect_timeout, answer).await {
            Some(Ok(Err(Fault::Refused(error)))) => Err(error),
            Some(Ok(answer)) => Ok(answer.ok()),
            _ => Err(self.update(|engine| engine.cancel_query(open.1))),
        }
    }
}

/// A claim that is in its queue or granted. Dropping it starts the release.
pub(crate) struct Ticket {
    hub: Arc<Hub>,
    id: ClaimId,
    pub(crate) claim: Arc<Claim>,
}

impl Ticket {
    pub(crate) fn explain(&self) -> Refusal {
        self.hub.update(|engine| engine.explain(self.id, &self.claim))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.hub.update(|engine| engine.release(self.id, &self.claim));
    }
}
