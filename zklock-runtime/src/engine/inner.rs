//! The part of an engine that its mutex guards, and the steps that run under that mutex.

use std::any::Any;
use std::task::Waker;

use super::callers::{Callers, Deferred};
use crate::backend::memory::MemoryClient;
use crate::error::{ErrorKind, LockError};
use crate::protocol::{ConnectionState, Protocol};
use crate::time::Moment;

pub(super) struct Inner {
    pub(super) protocol: Protocol,
    pub(super) backend: Backend,
    pub(super) callers: Callers,
    /// The last state that the client's streams were given.
    pub(super) reported: Option<ConnectionState>,
    /// How many [`UnfinishedWork`](super::UnfinishedWork) values there are. Such work may take locks after a shutdown.
    pub(super) unfinished_work: usize,
    /// Whether the bodies of other clients may do so too, because all clients are being shut down together.
    pub(super) awaits_other_clients: bool,
    /// Set once the engine has failed.
    pub(super) failure: Option<LockError>,
}

pub(super) enum Backend {
    InProcess(MemoryClient),
    /// A driver calls [`Engine::turn`](super::Engine::turn) at `due`, or when it is woken.
    Driven {
        driver: Waker,
        due: Moment,
    },
}

impl Inner {
    /// Carries out all that follows from the inputs so far, or wakes the driver for what only it can do.
    pub(super) fn run_pending_steps(&mut self, deferred: &mut Deferred) {
        if let Backend::InProcess(connection) = &mut self.backend {
            // What other clients have caused comes first: a node may have been deleted under its waiter.
            let mut events = connection.exchange(Vec::new(), &mut deferred.wakers);
            loop {
                for (session, event) in events {
                    self.protocol.handle(session, event);
                }
                events = connection.exchange(self.protocol.take_commands(), &mut deferred.wakers);
                if events.is_empty() {
                    break;
                }
            }
        }
        self.apply_effects(deferred);
        if let Backend::Driven { driver, due } = &mut self.backend
            && (self.protocol.next_turn() < *due || self.protocol.is_finished())
        {
            *due = Moment::default();
            deferred.wakers.push(driver.clone());
        }
    }

    pub(super) fn apply_effects(&mut self, deferred: &mut Deferred) {
        for effect in self.protocol.poll_effects() {
            self.callers.apply(effect, deferred);
        }
    }

    pub(super) fn fail(&mut self, panic: &(dyn Any + Send), deferred: &mut Deferred) -> LockError {
        let cause =
            panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        let message = format!(
            "this client has stopped, because zklock panicked ({}); restart the process, and please report the bug",
            cause.unwrap_or("no message")
        );
        let error = LockError::new(ErrorKind::Unavailable, message);
        self.failure = Some(error.clone());
        self.callers.fail_all(&error, deferred);
        if let Backend::Driven { driver, .. } = &self.backend {
            deferred.wakers.push(driver.clone());
        }
        // No effect will clear the claims that have been released already.
        self.callers.claims.retain(|_, claim| !claim.is_released());
        self.end_unused_sessions(deferred);
        error
    }

    pub(super) fn end_unused_sessions(&mut self, deferred: &mut Deferred) {
        if let Backend::InProcess(connection) = &mut self.backend
            && self.callers.claims.is_empty()
        {
            connection.close_all(&mut deferred.wakers);
        }
    }
}
