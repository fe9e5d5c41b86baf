//! Lock directories: which of them have to be made along with a node, and which are idle.
//!
//! The server reaps containers too slowly for a stream of new keys, so clients remove them: see [`sweep`].

mod forecast;
mod sweep;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::forecast::Forecast;
#[cfg(test)]
pub(super) use self::sweep::MAX_IDLE_DIRECTORIES;
pub(super) use self::sweep::Sweep;
use crate::messages::{Fault, Request, Response, SessionId};
use crate::names::path;
use crate::time::Moment;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// What we last knew of a directory on the server. It only saves requests: anybody may remove an empty one at any time.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Presence {
    /// We have sent no request for the directory, so it is not ours to remove.
    #[default]
    Untouched,
    Exists,
    /// We made the directory, so it bears zklock's mark.
    MadeByUs,
    /// We or a later user may have removed the directory, or a request that would have made it has failed.
    MaybeMissing,
}

/// Who has created the last node in a directory, as far as we know, and where that left its sequence counter.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum LastUse {
    /// The directory is only the parent of others, or it is to be removed whoever has used it.
    #[default]
    Unknown,
    Ours {
        next_sequence: i64,
    },
    Others {
        next_sequence: i64,
    },
}

#[derive(Default)]
struct Directory {
    /// How many queues and directories use this one.
    users: usize,
    /// Changes with each new user, which cancels a sweep.
    epoch: u64,
    /// When the directory is to be swept, if it has no users.
    due: Moment,
    presence: Presence,
    last_use: LastUse,
    /// Whether its last listing showed a child with the name of a semaphore's directory of permits.
    has_leases: bool,
}

/// A directory, as it was when it fell idle.
#[derive(Clone)]
struct Idle {
    dir: Arc<str>,
    epoch: u64,
}

#[derive(Default)]
pub(super) struct Directories {
    /// The chroot and namespace, which are made if missing and never removed.
    root: String,
    /// How long an unused directory is kept for the next call.
    linger: Duration,
    known: BTreeMap<Arc<str>, Directory>,
    /// The unused directories that wait for their sweep, by their `due` and `epoch`.
    idle: BTreeMap<(Moment, u64), Arc<str>>,
    /// The directories that are to be deleted in batches.
    to_delete: VecDeque<Idle>,
    /// The directories of a batch that has failed. Each gets a request of its own, since one of them is not empty.
    to_delete_singly: VecDeque<Idle>,
    /// The bytes of the sweeps in flight on each session.
    bytes_in_flight: BTreeMap<SessionId, usize>,
    last_epoch: u64,
    pub(super) forecast: Forecast,
    next_warning: Moment,
}

impl Directories {
    pub(super) fn new(root: String, linger: Duration) -> Self {
        Self { root, linger, ..Self::default() }
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub(super) fn stop_lingering(&mut self) {
        self.linger = Duration::ZERO;
    }

    /// Whether a warning about a directory's contents may be logged now. There is at most one a minute.
    pub(super) fn take_warning(&mut self, now: Moment) -> bool {
        let is_due = now >= self.next_warning;
        if is_due {
            self.next_warning = now + WARNING_INTERVAL;
        }
        is_due
    }

    fn is_root(&self, dir: &str) -> bool {
        path::is_at_or_below(&self.root, dir)
    }

    /// A queue has come into use in `dir`.
    pub(super) fn enter(&mut self, dir: &str) {
        for dir in ancestry(dir) {
            self.last_epoch += 1;
            if let Some(known) = self.known.get_mut(dir) {
                self.idle.remove(&(known.due, known.epoch));
                known.users += 1;
                known.epoch = self.last_epoch;
                // We are its last user again, even if the response to our create gets lost.
                known.last_use = LastUse::Unknown;
                return;
            }
            self.known.insert(dir.into(), Directory { users: 1, epoch: self.last_epoch, ..Directory::default() });
        }
    }

    /// The queue in `dir` has gone out of use.
    pub(super) fn leave(&mut self, dir: &str, now: Moment) {
        self.remove_user(dir, now + self.linger);
    }

    /// If that was the last user of `dir`, the directory is swept at `due`.
    fn remove_user(&mut self, dir: &str, due: Moment) {
        for dir in ancestry(dir) {
            let is_root = self.is_root(dir);
            let Some(known) = self.known.get_mut(dir) else { return };
            known.users -= 1;
            if known.users > 0 || is_root {
                return;
            }
            if known.presence != Presence::Untouched {
                let idle = Idle { dir: dir.into(), epoch: known.epoch };
                return self.schedule(idle, due);
            }
            self.known.remove(dir);
        }
    }

    fn schedule(&mut self, idle: Idle, due: Moment) {
        if let Some(known) = self.still_idle(&idle) {
            known.due = due;
            self.idle.insert((due, idle.epoch), idle.dir);
        }
    }

    /// The directory, unless it has been used since it fell idle.
    fn still_idle(&mut self, idle: &Idle) -> Option<&mut Directory> {
        self.known.get_mut(&idle.dir).filter(|known| known.epoch == idle.epoch)
    }

    /// The requests that make the levels of `dir` that may be missing, outermost first.
    pub(super) fn make_missing(&mut self, dir: &str) -> Vec<(Arc<str>, Request)> {
        self.make(dir, |presence| matches!(presence, Presence::Untouched | Presence::MaybeMissing))
    }

    /// The requests that make every level of `dir`, outermost first.
    pub(super) fn make_all(&mut self, dir: &str) -> Vec<(Arc<str>, Request)> {
        self.make(dir, |_| true)
    }

    fn make(&mut self, dir: &str, is_needed: impl Fn(Presence) -> bool) -> Vec<(Arc<str>, Request)> {
        let mut requests = Vec::new();
        for dir in ancestry(dir) {
            let persistent = self.is_root(dir);
            let Some(known) = self.known.get_mut(dir).filter(|known| is_needed(known.presence)) else { break };
            if known.presence != Presence::MadeByUs {
                known.presence = Presence::Exists;
            }
            let path = Arc::<str>::from(dir);
            requests.push((path.clone(), Request::MakeDir { path, persistent }));
        }
        requests.reverse();
        requests
    }

    /// Takes the response to a request that makes `dir`.
    pub(super) fn on_make_response(&mut self, dir: &str, response: &Response) {
        match response {
            Ok(_) => self.on_made(dir),
            // The next try then begins at this level. If each try began at the top, a server that carries out only the
            // first request of a burst would never get to the node.
            Err(Fault::Throttled) => self.on_not_made(dir),
            Err(_) => {}
        }
    }

    pub(super) fn on_made(&mut self, dir: &str) {
        self.set_presence(dir, Presence::MadeByUs);
    }

    /// A request that would have made `dir` was not carried out.
    pub(super) fn on_not_made(&mut self, dir: &str) {
        self.set_presence(dir, Presence::MaybeMissing);
    }

    /// A node of ours with this number has been created in `dir`.
    pub(super) fn on_node_created(&mut self, dir: &str, sequence: i64) {
        if let Some(known) = self.known.get_mut(dir) {
            known.last_use = LastUse::Ours { next_sequence: sequence + 1 };
        }
    }

    /// Whether `dir` had a child named `leases` when we last listed it.
    pub(super) fn has_leases(&self, dir: &str) -> bool {
        self.known.get(dir).is_some_and(|known| known.has_leases)
    }

    pub(super) fn set_has_leases(&mut self, dir: &str, has_leases: bool) {
        if let Some(known) = self.known.get_mut(dir) {
            known.has_leases = has_leases;
        }
    }

    fn set_presence(&mut self, dir: &str, presence: Presence) {
        if let Some(known) = self.known.get_mut(dir) {
            known.presence = presence;
        }
    }
}

/// `dir` and its ancestors, innermost first.
fn ancestry(dir: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(dir), |dir| path::parent(dir))
}
