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

/// After this many new keys in a row, the next one is expected to be new as well.
const NEW_KEY_STREAK: u32 = 4;
/// Directories removed in one request.
const SWEEP_BATCH: usize = 64;

/// A directory, as it was when it fell idle.
pub(super) type Idle = (Arc<str>, u64);

#[derive(Clone)]
pub(super) enum Sweep {
    ReadMark(Idle),
    Remove(Vec<Idle>),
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
    /// We made it, so nobody else is likely to be in it.
    ours: bool,
}

pub(super) struct Dirs {
    /// The chroot and namespace: made if missing, never removed.
    root: String,
    pub(super) linger: Duration,
    known: BTreeMap<Arc<str>, Dir>,
    idle: VecDeque<(Moment, Idle)>,
    /// Those to remove with a request each, since one that is in use would spoil a batch.
    doubtful: Vec<Idle>,
    last_epoch: u64,
    new_keys: u32,
}

impl Dirs {
    pub(super) fn new(root: String, linger: Duration) -> Self {
        Self {
            root,
            linger,
            known: BTreeMap::new(),
            idle: VecDeque::new(),
            doubtful: Vec::new(),
            last_epoch: 0,
            new_keys: 0,
        }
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
                return self.idle.push_back((now, (dir.into(), known.epoch)));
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

    /// Notes whether a key's own directory turned out to be new.
    pub(super) fn on_key(&mut self, was_new: bool) {
        self.new_keys = if was_new { self.new_keys.saturating_add(1) } else { 0 };
    }

    pub(super) fn expects_new_key(&self) -> bool {
        self.new_keys >= NEW_KEY_STREAK
    }

    /// Somewhat after the first is due, so that a stream of them is removed in batches.
    pub(super) fn next_sweep(&self) -> Moment {
        match self.idle.front() {
            _ if !self.doubtful.is_empty() => Moment::default(),
            Some((since, _)) => *since + (self.linger + self.linger / 8),
            None => Moment::NEVER,
        }
    }

    /// The directory, unless it has been used since it fell idle.
    fn still_idle(&mut self, (dir, epoch): &Idle) -> Option<&mut Dir> {
        self.known.get_mut(dir).filter(|known| known.epoch == *epoch)
    }

    pub(super) fn sweep(&mut self, session: &mut Session<Purpose>, now: Moment) {
        if now < self.next_sweep() {
            return;
        }
        let mut ours = Vec::new();
        while self.idle.front().is_some_and(|(since, _)| *since + self.linger <= now)
            && let Some((_, idle)) = self.idle.pop_front()
        {
            match self.still_idle(&idle) {
                Some(known) if known.ours => ours.push(idle),
                Some(_) => session.send(Request::Read(idle.0.clone(), None), Purpose::Sweep(Sweep::ReadMark(idle))),
                None => {}
            }
        }
        trim(&mut self.idle);
        for batch in ours.chunks(SWEEP_BATCH).chain(std::mem::take(&mut self.doubtful).chunks(1)) {
            let forget = |known: &mut Dir| (known.exists, known.ours) = (false, false);
            let batch: Vec<_> =
                batch.iter().filter(|idle| self.still_idle(idle).map(forget).is_some()).cloned().collect();
            let request = match &batch[..] {
                [] => continue,
                [(dir, _)] => Request::Delete(dir.clone()),
                _ => Request::DeleteAll(batch.iter().map(|(dir, _)| dir.clone()).collect()),
            };
            session.send(request, Purpose::Sweep(Sweep::Remove(batch)));
        }
    }

    pub(super) fn on_answer(&mut self, sweep: Sweep, answer: Answer) {
        match (sweep, answer) {
            (Sweep::ReadMark(idle), Ok(Reply::Node(node))) if node.data == DIR_MARK => self.doubtful.push(idle),
            (Sweep::ReadMark(idle), _) => self.drop_idle(&idle),
            (Sweep::Remove(batch), Err(_)) if batch.len() > 1 => self.doubtful.extend(batch),
            (Sweep::Remove(batch), _) => batch.iter().for_each(|idle| self.drop_idle(idle)),
        }
    }

    fn drop_idle(&mut self, idle: &Idle) {
        if self.still_idle(idle).is_some() {
            self.known.remove(&idle.0);
            // The parent has been idle for as long as this one, so it is due at once or with the next in line.
            path::parent(&idle.0).inspect(|parent| self.leave(parent, Moment::default()));
        }
    }

    /// A link broke, perhaps with sweeps in flight.
    pub(super) fn sweep_again(&mut self) {
        let unused = self.known.iter().filter(|(dir, known)| known.users == 0 && !self.is_root(dir));
        self.idle = unused.map(|(dir, known)| (Moment::default(), (dir.clone(), known.epoch))).collect();
    }
}

/// `dir` and its ancestors, innermost first.
fn ancestry(dir: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(dir), |dir| path::parent(dir))
}
