//! What one call asks for.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::error::{ErrorKind, LockError};
use crate::queue::Kind;

/// Below a semaphore's path, as in Curator: the mutex that lines callers up, and the permits.
pub(crate) const GATE: &str = "/locks";
pub(crate) const LEASES: &str = "/leases";

/// One item for each path. Most calls have one path, and then this needs no allocation.
pub(super) type PerPath<T> = SmallVec<[T; 1]>;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// Zero tries once.
    AtMost(Duration),
    Forever,
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// As written, duplicates included.
    pub(crate) paths: PerPath<Arc<str>>,
    pub(crate) bad_path: Option<LockError>,
    pub(crate) template: &'static str,
    pub(crate) kind: Kind,
    /// `None` for the client's default.
    pub(crate) wait: Option<Wait>,
    pub(crate) batched: bool,
    pub(crate) reentrant: bool,
    pub(crate) on_lost: OnLost,
    pub(crate) hold_at_most: Option<Duration>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            paths: PerPath::new(),
            bad_path: None,
            template: "unlabelled",
            kind: Kind::Mutex,
            wait: None,
            batched: false,
            reentrant: true,
            on_lost: OnLost::Cancel,
            hold_at_most: None,
        }
    }
}

impl Plan {
    pub(crate) fn add_path(&mut self, path: Result<Arc<str>, LockError>) {
        match path {
            Ok(path) => self.paths.push(path),
            Err(error) => drop(self.bad_path.get_or_insert(error)),
        }
    }

    pub(super) fn first_path(&self) -> &str {
        self.paths.first().map_or("", |path| path)
    }

    pub(super) fn validate(&self) -> Result<(), LockError> {
        let (kind, problem) = if let Some(error) = &self.bad_path {
            return Err(error.clone());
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
}
