//! What a call asks for, and the checks on that.

use std::sync::Arc;
use std::time::Duration;

use super::context::Hooks;
use super::frame::{Frames, HeldPath};
use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};
use crate::names::{Kind, check_identity};
use crate::signal::Flag;
use crate::time::{Moment, Wait};

/// What happens to a body whose lock is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnLost {
    /// Drop it, and fail with [`Lost`](ErrorKind::Lost).
    #[default]
    Cancel,
    /// Let it run on without the lock, and return its value. Stopping is then its own job.
    Finish,
}

/// Whether a call may re-enter a path that its chain holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reentry {
    Allowed,
    Refused,
    /// A [`GuardOwner`](super::GuardOwner) has just taken the paths for this very call.
    OwnLocks,
}

/// Who gets a call's guard.
#[derive(Clone)]
pub(crate) enum Purpose {
    /// The call's body, which runs inside the caller's chain.
    Body,
    /// The application. Its guard may outlive the caller's chain, so it keeps that chain only if it re-enters.
    Guard,
    /// A [`GuardOwner`](super::GuardOwner), which runs inside the frames `outer`. All its locks set one flag when lost.
    Owner { outer: Frames, loss_flag: Arc<Flag> },
}

#[derive(Clone)]
pub(crate) struct Options {
    /// An error here is reported when the call is first polled, so that the attribute converts errors in one place.
    client: Result<Arc<Handle>, LockError>,
    /// The first bad path or option. It is reported in the same way.
    problem: Option<LockError>,
    /// The paths as written, duplicates included.
    pub(crate) paths: Vec<Arc<str>>,
    pub(crate) kind: Kind,
    /// `None` for the client's default, as for `lock_delay` and `identity`.
    pub(crate) wait: Option<Wait>,
    pub(crate) lock_delay: Option<Duration>,
    pub(crate) identity: Option<Arc<str>>,
    pub(crate) batched: bool,
    pub(crate) reentry: Reentry,
    pub(crate) on_lost: OnLost,
    pub(crate) hold_at_most: Option<Duration>,
    /// The label of the call's spans and metrics.
    pub(crate) template: &'static str,
    /// The calling function, which the default identity names.
    pub(crate) function: Option<&'static str>,
    pub(crate) purpose: Purpose,
    /// When the call began, if that was before it asks for its locks.
    pub(crate) began: Option<Moment>,
    pub(crate) hooks: &'static Hooks,
}

impl Options {
    /// A mutex with no path yet.
    pub(crate) fn new(client: Result<Arc<Handle>, LockError>, hooks: &'static Hooks) -> Self {
        Self {
            client,
            problem: None,
            paths: Vec::new(),
            kind: Kind::Mutex,
            wait: None,
            lock_delay: None,
            identity: None,
            batched: false,
            reentry: Reentry::Allowed,
            on_lost: OnLost::Cancel,
            hold_at_most: None,
            template: "unlabelled",
            function: None,
            purpose: Purpose::Body,
            began: None,
            hooks,
        }
    }

    pub(crate) fn add_path(&mut self, path: Result<Arc<str>, LockError>) {
        match path {
            Ok(path) => self.paths.push(path),
            Err(error) => _ = self.problem.get_or_insert(error),
        }
    }

    /// If the last of two kinds simply won, callers who meant the first could overlap.
    pub(crate) fn set_kind(&mut self, kind: Kind) {
        if self.kind != Kind::Mutex && self.kind.marker() != kind.marker() {
            self.refuse("a lock is of one kind; keep one of `read`, `write`, `latch` and `permits`");
        }
        self.kind = kind;
    }

    /// Makes the call fail with a `Config` error when it is first polled.
    pub(crate) fn refuse(&mut self, problem: &str) {
        self.problem = Some(self.refusal(problem));
    }

    /// The error with which the call fails if its options have this problem. An earlier problem comes first.
    pub(crate) fn refusal(&self, problem: &str) -> LockError {
        let earlier = self.client().err().or_else(|| self.problem.clone());
        earlier.unwrap_or_else(|| LockError::new(ErrorKind::Config, problem).at(self.first_path()))
    }

    pub(crate) fn client(&self) -> Result<Arc<Handle>, LockError> {
        self.client.clone().map_err(|error| error.at(self.first_path()))
    }

    /// The first path as written, which errors and logs name.
    pub(crate) fn first_path(&self) -> &str {
        self.paths.first().map_or("", |path| path)
    }

    /// The distinct paths in byte order. Everybody takes them in that order, which rules out a deadlock between lists.
    pub(crate) fn sorted_paths(&self) -> Vec<Arc<str>> {
        let mut paths = self.paths.clone();
        paths.sort_unstable();
        paths.dedup();
        paths
    }

    pub(crate) fn wait(&self, client: &Handle) -> Wait {
        self.wait.unwrap_or(client.default_wait)
    }

    /// How long the locks stay after the body has been cut short. A reader has no write that could land late.
    pub(crate) fn lock_delay(&self, client: &Handle) -> Duration {
        if self.kind == Kind::Read { Duration::ZERO } else { self.lock_delay.unwrap_or(client.engine.lock_delay) }
    }

    /// How long the call may take to get its locks. A try does not wait for a holder, but it does wait for the server.
    pub(crate) fn time_limit(&self, client: &Handle) -> Option<Duration> {
        match self.wait(client) {
            Wait::TRY => Some(client.engine.connect_timeout),
            Wait::AtMost(limit) => Some(limit),
            Wait::Forever => None,
        }
    }

    /// Checks the paths, and the options against each other.
    pub(crate) fn validate(&self) -> Result<(), LockError> {
        let (kind, problem) = if let Some(error) = &self.problem {
            return Err(error.clone());
        } else if let Some(Err(problem)) = self.identity.as_deref().map(check_identity) {
            (ErrorKind::Config, problem)
        } else if self.paths.is_empty() {
            (ErrorKind::InvalidPath, "the list of paths is empty; give at least one")
        } else if self.kind == Kind::Permit(0) {
            (ErrorKind::Config, "`permits` must be from 1 to 4,294,967,295")
        } else if self.batched && (self.kind != Kind::Mutex || self.paths.len() > 1) {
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
