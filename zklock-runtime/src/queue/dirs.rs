//! Lock directories: making them along with a node, and removing them when idle.
//!
//! The server reaps containers too slowly for a stream of new keys, so clients remove them. Any zklock client removes
//! an empty directory that bears zklock's mark, so the last one out cleans up. Others' directories stay.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::world::Purpose;
use crate::clock::Moment;
use crate::path;
use crate::session::{Session, trim};
use crate::store::{Answer, DIR_MARK, Reply, Request};

#[derive(Clone, Copy)]
pub(super) enum SweepStep {
    ReadMark,
    Remove,
}

#[derive(Default)]
struct Dir {
    /// Queues and directories that use this one.
    users: usize,
    /// Changes with each new user, which cancels a sweep.
    epoch: u64,
    /// A guess that saves a request. Anybody may remove an empty directory at any moment.
    exists: bool,
    ever_requested: bool,
    ours: bool,
}

pub(super) struct Dirs {
    /// The chroot and namespace: made if missing, never removed.
    root: String,
    pub(super) linger: Duration,
    known: BTreeMap<Arc<str>, Dir>,
    idle: VecDeque<(Moment, Arc<str>, u64)>,
    last_epoch: u64,
}

impl Dirs {
    pub(super) fn new(root: String, linger: Duration) -> Self {
        Self { root, linger, known: BTreeMap::new(), idle: VecDeque::new(), last_epoch: 0 }
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    fn is_root(&self, dir: &str) -> bool {
        self.root.strip_prefix(dir).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    pub(super) fn enter(&mut self, dir: &str) {
        for dir in ancestry(dir) {
            self.last_epoch += 1;
            if let Some(known) = self.known.get_mut(dir) {
                (known.users, known.epoch) = (known.users + 1, self.last_epoch);
                return;
            }
            self.known.insert(dir.into(), Dir { users: 1, epoch: self.last_epoch, ..Dir::default() });
        }
    }

    pub(super) fn leave(&mut self, dir: &str, now: Moment) {
        for dir in ancestry(dir) {
            let is_root = self.is_root(dir);
            let Some(known) = self.known.get_mut(dir) else { return };
            known.users -= 1;
            if known.users > 0 || is_root {
                return;
            } else if known.ever_requested {
                return self.idle.push_back((now, dir.into(), known.epoch));
            }
            self.known.remove(dir);
        }
    }

    /// The requests that make `dir`, outermost first: for the levels not believed to exist, or for `all`.
    pub(super) fn make(&mut self, dir: &str, all: bool) -> Vec<(Arc<str>, Request)> {
        let mut requests = Vec::new();
        for dir in ancestry(dir) {
            let persistent = self.is_root(dir);
            let Some(known) = self.known.get_mut(dir).filter(|known| all || !known.exists) else { break };
            (known.exists, known.ever_requested) = (true, true);
            let path = Arc::<str>::from(dir);
            requests.push((path.clone(), Request::MakeDir { path, persistent }));
        }
        requests.reverse();
        requests
    }

    pub(super) fn on_made(&mut self, dir: &str) {
        if let Some(known) = self.known.get_mut(dir) {
            known.ours = true;
        }
    }

    pub(super) fn next_sweep(&self) -> Moment {
        self.idle.front().map_or(Moment::NEVER, |(since, ..)| *since + self.linger)
    }

    pub(super) fn sweep(&mut self, session: &mut Session<Purpose>, now: Moment) {
        while self.next_sweep() <= now
            && let Some((_, dir, epoch)) = self.idle.pop_front()
        {
            match self.known.get_mut(&dir).filter(|known| known.epoch == epoch) {
                Some(known) if known.ours => {
                    (known.exists, known.ours) = (false, false);
                    session.send(Request::Delete(dir.clone()), Purpose::Sweep(dir, epoch, SweepStep::Remove));
                }
                Some(_) => {
                    session.send(Request::Read(dir.clone(), None), Purpose::Sweep(dir, epoch, SweepStep::ReadMark))
                }
                None => {}
            }
        }
        trim(&mut self.idle);
    }

    pub(super) fn on_answer(&mut self, dir: Arc<str>, epoch: u64, step: SweepStep, answer: Answer) {
        let Some(known) = self.known.get_mut(&dir).filter(|known| known.epoch == epoch) else { return };
        if matches!((step, answer), (SweepStep::ReadMark, Ok(Reply::Node(node))) if node.data == DIR_MARK) {
            known.ours = true;
            return self.idle.push_front((Moment::default(), dir, epoch));
        }
        self.known.remove(&dir);
        // The parent has been idle for as long as this one, so it is due at once or with the next in line.
        if let Some(parent) = path::parent(&dir) {
            self.leave(parent, Moment::default());
        }
    }

    /// A link broke, perhaps with sweeps in flight.
    pub(super) fn sweep_again(&mut self) {
        let unused = self.known.iter().filter(|(dir, known)| known.users == 0 && !self.is_root(dir));
        self.idle = unused.map(|(dir, known)| (Moment::default(), dir.clone(), known.epoch)).collect();
    }
}

/// `dir` and its ancestors, innermost first.
fn ancestry(dir: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(dir), |dir| path::parent(dir))
}
