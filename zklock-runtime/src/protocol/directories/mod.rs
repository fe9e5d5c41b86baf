//! Lock directories: which of them have to be made along with a node, and which are idle.
//!
//! The server reaps containers too slowly for a stream of new keys, so clients remove them: see [`sweep`].

mod forecast;
mod sweep;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::forecast::Forecast;
use self::sweep::Idle;
pub(super) use self::sweep::Sweep;
use crate::messages::{Request, SessionId};
use crate::names::path;
use crate::time::Moment;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// What we believe of a directory on the server. It only saves requests: anybody may remove an empty one at any time.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Belief {
    /// We have sent no request for it, so it is not ours to remove.
    #[default]
    Untouched,
    Exists,
    /// We made it, so nobody else is likely to be in it.
    MadeByUs,
    /// We have asked for it to be removed, or a request that would have made it has failed.
    Missing,
}

#[derive(Default)]
struct Directory {
    /// The queues and directories that use this one.
    users: usize,
    /// Changes with each new user, which cancels a sweep.
    epoch: u64,
    belief: Belief,
}

pub(super) struct Directories {
    /// The chroot and namespace, which are made if missing and never removed.
    root: String,
    /// How long an unused directory is kept for the next call.
    linger: Duration,
    known: BTreeMap<Arc<str>, Directory>,
    /// Unused directories, each with the moment since when it has been so.
    idle: VecDeque<(Moment, Idle)>,
    /// Those to remove with a request each, since one that is in use would spoil a batch.
    doubtful: VecDeque<Idle>,
    /// The bytes of the sweeps in flight on each session.
    sweeping: BTreeMap<SessionId, usize>,
    last_epoch: u64,
    pub(super) forecast: Forecast,
    next_warning: Moment,
}

impl Directories {
    pub(super) fn new(root: String, linger: Duration) -> Self {
        Self {
            root,
            linger,
            known: BTreeMap::new(),
            idle: VecDeque::new(),
            doubtful: VecDeque::new(),
            sweeping: BTreeMap::new(),
            last_epoch: 0,
            forecast: Forecast::default(),
            next_warning: Moment::default(),
        }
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
                known.users += 1;
                known.epoch = self.last_epoch;
                return;
            }
            self.known.insert(dir.into(), Directory { users: 1, epoch: self.last_epoch, belief: Belief::Untouched });
        }
    }

    /// One of the users of `dir` has gone.
    pub(super) fn leave(&mut self, dir: &str, now: Moment) {
        for dir in ancestry(dir) {
            let is_root = self.is_root(dir);
            let Some(known) = self.known.get_mut(dir) else { return };
            known.users -= 1;
            if known.users > 0 || is_root {
                return;
            }
            if known.belief != Belief::Untouched {
                self.idle.push_back((now, Idle { dir: dir.into(), epoch: known.epoch }));
                self.drop_outdated_idle_entries();
                return;
            }
            self.known.remove(dir);
        }
    }

    /// A directory that is used again leaves an outdated entry behind, and during an outage no sweep removes those.
    fn drop_outdated_idle_entries(&mut self) {
        if self.idle.len() > 2 * self.known.len() + 64 {
            self.idle.retain(|(_, idle)| self.known.get(&idle.dir).is_some_and(|known| known.epoch == idle.epoch));
        }
    }

    /// The requests that make the levels of `dir` that are not believed to exist, outermost first.
    pub(super) fn make_missing(&mut self, dir: &str) -> Vec<(Arc<str>, Request)> {
        self.make(dir, |belief| matches!(belief, Belief::Untouched | Belief::Missing))
    }

    /// The requests that make every level of `dir`, outermost first.
    pub(super) fn make_all(&mut self, dir: &str) -> Vec<(Arc<str>, Request)> {
        self.make(dir, |_| true)
    }

    fn make(&mut self, dir: &str, is_needed: impl Fn(Belief) -> bool) -> Vec<(Arc<str>, Request)> {
        let mut requests = Vec::new();
        for dir in ancestry(dir) {
            let persistent = self.is_root(dir);
            let Some(known) = self.known.get_mut(dir).filter(|known| is_needed(known.belief)) else { break };
            if known.belief != Belief::MadeByUs {
                known.belief = Belief::Exists;
            }
            let path = Arc::<str>::from(dir);
            requests.push((path.clone(), Request::MakeDir { path, persistent }));
        }
        requests.reverse();
        requests
    }

    pub(super) fn on_made(&mut self, dir: &str) {
        self.believe(dir, Belief::MadeByUs);
    }

    /// A request that would have made `dir` was not carried out.
    pub(super) fn on_not_made(&mut self, dir: &str) {
        self.believe(dir, Belief::Missing);
    }

    fn believe(&mut self, dir: &str, belief: Belief) {
        if let Some(known) = self.known.get_mut(dir) {
            known.belief = belief;
        }
    }
}

/// `dir` and its ancestors, innermost first.
fn ancestry(dir: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(dir), |dir| path::parent(dir))
}
