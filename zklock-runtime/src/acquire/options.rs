//! What a call asks for, and the checks on that.

use std::sync::Arc;
use std::time::Duration;

use crate::chain::{CallOptions, HeldPath, PerPath};
use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};
use crate::names::{Kind, check_identity};
use crate::time::{Moment, Wait};

/// Whether a call may re-enter a path that its chain holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reentry {
    Allowed,
    Refused,
    /// The call has just taken its paths on behalf of a `keep_locks`, so the locks that it re-enters are its own.
    OwnLocks,
}

#[derive(Clone, Debug)]
pub(crate) struct LockOptions {
    /// An error here is reported when the call is first polled, so that the attribute converts errors in one place.
    pub(crate) client: Result<Arc<Handle>, LockError>,
    pub(crate) call: CallOptions,
    pub(crate) kind: Kind,
    /// `None` for the client's default.
    pub(crate) wait: Option<Wait>,
    pub(crate) batched: bool,
    pub(crate) reentry: Reentry,
    pub(crate) function: Option<&'static str>,
    rare: Option<Arc<RareOptions>>,
}

/// What few calls have. It is kept behind one pointer, so that it does not make the future of any call larger.
#[derive(Clone, Debug, Default)]
struct RareOptions {
    first_bad_path: Option<LockError>,
    identity: Option<Arc<str>>,
}

impl LockOptions {
    /// A mutex with no path yet.
    pub(crate) fn new(client: Result<Arc<Handle>, LockError>) -> Self {
        let call = CallOptions { template: "unlabelled", ..CallOptions::default() };
        Self {
            client,
            call,
            kind: Kind::Mutex,
            wait: None,
            batched: false,
            reentry: Reentry::Allowed,
            function: None,
            rare: None,
        }
    }

    pub(crate) fn add_path(&mut self, path: Result<Arc<str>, LockError>) {
        match path {
            Ok(path) => self.call.paths.push(path),
            Err(error) => _ = self.rare_mut().first_bad_path.get_or_insert(error),
        }
    }

    fn rare_mut(&mut self) -> &mut RareOptions {
        Arc::make_mut(self.rare.get_or_insert_default())
    }

    pub(crate) fn set_identity(&mut self, identity: Arc<str>) {
        self.rare_mut().identity = Some(identity);
    }

    /// `None` if the call shows the client's identity.
    pub(crate) fn own_identity(&self) -> Option<Arc<str>> {
        self.rare.as_ref()?.identity.clone()
    }

    pub(crate) fn first_path(&self) -> &str {
        self.call.first_path()
    }

    /// The distinct paths in byte order. Everybody takes them in that order, which rules out a deadlock between lists.
    pub(crate) fn sorted_paths(&self) -> PerPath<Arc<str>> {
        let mut paths = self.call.paths.clone();
        paths.sort_unstable();
        paths.dedup();
        paths
    }

    pub(super) fn wait(&self, client: &Handle) -> Wait {
        self.wait.unwrap_or(client.default_wait)
    }

    /// When a call that starts now has to give up. A try does not wait for a holder, but it does wait for the server.
    pub(super) fn deadline(&self, client: &Handle) -> Option<Moment> {
        let limit = match self.wait(client) {
            Wait::AtMost(Duration::ZERO) => client.engine.connect_timeout,
            Wait::AtMost(limit) => limit,
            Wait::Forever => return None,
        };
        Some(client.engine.clock.now() + limit)
    }

    /// Makes the call fail with a `Config` error when it is first polled.
    pub(crate) fn refuse(&mut self, problem: &str) {
        if self.client.is_ok() {
            self.client = Err(LockError::new(ErrorKind::Config, problem));
        }
    }

    /// The error with which the call fails, before it asks for any lock, if its options have this problem.
    pub(crate) fn refusal(&self, problem: &str) -> LockError {
        let error = self.client.as_ref().err().cloned().unwrap_or_else(|| LockError::new(ErrorKind::Config, problem));
        error.at(self.first_path())
    }

    /// Checks the paths, and the options against each other.
    pub(crate) fn validate(&self) -> Result<(), LockError> {
        let rare = self.rare.as_deref();
        let (kind, problem) = if let Some(error) = rare.and_then(|rare| rare.first_bad_path.clone()) {
            return Err(error);
        } else if let Some(problem) = rare.and_then(|rare| check_identity(rare.identity.as_ref()?).err()) {
            (ErrorKind::Config, problem)
        } else if self.call.paths.is_empty() {
            (ErrorKind::InvalidPath, "the list of paths is empty; give at least one")
        } else if self.kind == Kind::Permit(0) {
            (ErrorKind::Config, "`permits` must be from 1 to 4,294,967,295")
        } else if self.batched && (self.kind != Kind::Mutex || self.call.paths.len() > 1) {
            (ErrorKind::Config, "only a mutex on one path can be batched; leave the order at its default")
        } else {
            return Ok(());
        };
        Err(LockError::new(kind, problem).at(self.first_path()))
    }

    /// Checks that the call may re-enter `held`. If not, it would wait for its own chain.
    pub(super) fn check_reentry(&self, held: &HeldPath) -> Result<(), LockError> {
        let problem = match (held.kind, self.kind) {
            _ if self.reentry == Reentry::OwnLocks => return Ok(()),
            _ if self.reentry == Reentry::Refused => "this call chain holds it already, and the call is not reentrant",
            // While a body waits for its parallel work, rayon runs other jobs on the same thread. Nothing tells such a
            // job from a call that the body makes.
            _ if rayon_core::current_thread_index().is_some() => {
                "a body on this thread holds it, and the thread belongs to rayon's pool, where work stealing can run an \
                 unrelated job inside that body; take the lock outside the pool, or if the body itself makes this \
                 call, call a fn without the lock instead"
            }
            (Kind::Read, Kind::Write) => "a read lock cannot be upgraded; take the write lock first",
            (Kind::Write, Kind::Read) => return Ok(()),
            (held, wanted) if held.marker() == wanted.marker() => return Ok(()),
            _ => "this call chain holds it as another kind of lock; use one kind for each path",
        };
        Err(LockError::new(ErrorKind::WouldDeadlock, problem).at(&held.path))
    }
}
